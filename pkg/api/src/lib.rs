//! The API of Flotilla: Karmada's kinds and its own as Rust types, with their well-known names.
//!
//! ```text
//! template + PropagationPolicy ──▶ ResourceBinding ──▶ one Work per Cluster
//! ```
//!
//! Each kind implements [`kube::Resource`]. Structs gain fields as the API grows, so build them
//! with `new` or `..Default::default()`. As with any library on `k8s-openapi`, the final program
//! selects that crate's Kubernetes version feature.

#![deny(missing_docs)]
#![allow(
    clippy::duplicated_attributes,
    reason = "it mistakes two printer columns of one type for a repeat"
)]

pub mod agent;
pub mod autoscaling;
pub mod binding;
pub mod capacity;
pub mod cluster;
pub mod condition;
mod crds;
pub mod customization;
pub mod drift;
pub mod endpoints;
pub mod ingress;
pub mod keys;
mod meta;
pub mod names;
mod object;
pub mod overrides;
pub mod placement;
pub mod policy;
pub mod quantity;
pub mod quota;
mod raw;
pub mod rebalancer;
pub mod remedy;
pub mod rollout;
mod rules;
pub mod search;
pub mod selector;
pub mod service;
pub mod size;
pub mod taint_policy;
pub mod tenant;
pub mod webhook;
pub mod work;

pub use autoscaling::{FederatedHPA, cron::CronFederatedHPA};
pub use binding::{ClusterResourceBinding, ResourceBinding};
pub use cluster::Cluster;
pub use crds::crds;
pub use customization::ResourceInterpreterCustomization;
pub use ingress::MultiClusterIngress;
pub use meta::MetaExt;
pub use object::{ObjectId, group_of};
pub use overrides::{ClusterOverridePolicy, OverridePolicy};
pub use policy::{ClusterPropagationPolicy, PropagationPolicy};
pub use quota::FederatedResourceQuota;
pub use raw::RawObject;
pub use rebalancer::WorkloadRebalancer;
pub use remedy::Remedy;
pub use rollout::{ClusterRolloutPolicy, ResourceSnapshot, RolloutPolicy, RolloutRevision};
pub use search::ResourceRegistry;
pub use service::MultiClusterService;
pub use taint_policy::ClusterTaintPolicy;
pub use tenant::Tenant;
pub use webhook::ResourceInterpreterWebhookConfiguration;
pub use work::Work;
