//! Keeps the plurals in the admission policy for policies' authors current as kinds come and go.

use std::sync::Arc;

use flotilla_control::{Client, Reconciler, Requeue, Result};
use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicy;

use crate::{InstallError, Manager, admission::authors, install, state::TemplateCaches};

struct AdmissionPolicyController {
    hub: Client,
    templates: Arc<TemplateCaches>,
}

pub fn register(manager: &mut Manager) {
    let templates = manager.shared::<TemplateCaches>();
    let controller =
        AdmissionPolicyController { hub: manager.client.clone(), templates: templates.clone() };
    manager
        .controller("admission_policies", controller)
        .watches(&templates.catalog_changes, |_, (), queue| queue.add("authors"));
}

impl Reconciler for AdmissionPolicyController {
    type Key = &'static str;

    async fn reconcile(&self, _: &'static str) -> Result<Requeue> {
        let catalog = self.templates.discovery.current();
        let wanted = catalog.and_then(|catalog| authors::admission_policy(&catalog).ok());
        let Some(wanted) = wanted else { return Ok(None) };
        match install::apply(self.hub.of::<ValidatingAdmissionPolicy>(), &wanted).await {
            Err(InstallError::Refused { cause, .. }) => Err(cause),
            _ => Ok(None),
        }
    }
}
