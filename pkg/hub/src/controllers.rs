//! Every controller. Each module has a `register` function, which says what the controller watches.

pub mod addon;
pub mod admission_policy;
pub mod agent_csr;
pub mod binding_status;
pub mod cluster;
pub mod cron_hpa;
pub mod encryption;
pub mod endpoints;
pub mod federated_hpa;
pub mod helm_hooks;
pub mod metrics;
pub mod policy;
pub mod policy_status;
pub mod propagation;
pub mod quota;
pub mod rebalancer;
pub mod registry;
pub mod remedy;
pub mod rollout;
pub mod service_import;
pub mod template_watches;
pub mod tenant;
pub mod work;

use crate::Manager;

pub fn register_all(manager: &mut Manager) {
    addon::register(manager);
    admission_policy::register(manager);
    agent_csr::register(manager);
    binding_status::register(manager);
    cluster::register(manager);
    cron_hpa::register(manager);
    encryption::register(manager);
    endpoints::register(manager);
    federated_hpa::register(manager);
    helm_hooks::register(manager);
    metrics::register(manager);
    policy::register(manager);
    policy_status::register(manager);
    propagation::register(manager);
    quota::register(manager);
    rebalancer::register(manager);
    registry::register(manager);
    remedy::register(manager);
    rollout::register(manager);
    service_import::register(manager);
    template_watches::register(manager);
    tenant::register(manager);
    work::register(manager);
}
