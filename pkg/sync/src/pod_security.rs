//! Delays a workload while the member's Namespace has a weaker Pod Security level than the hub's.

use flotilla_api::keys::label::POD_SECURITY_ENFORCE;
use flotilla_api::{MetaExt, ObjectId, Work, keys::annotation};
use flotilla_control::{Client, Partial};
use flotilla_interpreter::{data, pod, pod_security::Level};
use k8s_openapi::api::core::v1::Namespace;

use crate::{ExecutionSpace, desired::DesiredObject, problem::Failure, work_status::is_applied};

pub async fn check(
    space: &ExecutionSpace,
    member: &Client,
    work: &Work,
    wanted: &DesiredObject,
) -> Result<(), Failure> {
    // An operator may turn any custom resource into Pods.
    let runs_pods =
        pod::spec_pointer(&wanted.manifest).is_some() || data::is_custom(&wanted.id.group);
    let Some(namespace) = wanted.id.namespace.as_deref().filter(|_| runs_pods) else {
        return Ok(());
    };
    let level = level_to_check(space, work, namespace);
    if level == Level::Privileged {
        return Ok(());
    }
    match member.of::<Namespace>().get::<Partial>("", namespace).await? {
        Some(own) if Level::parse(own.metadata.label(POD_SECURITY_ENFORCE)) < level => {
            Err(Failure::PodSecurity { namespace: namespace.into(), level: level.as_str() })
        }
        _ => Ok(()),
    }
}

/// The level that the member should enforce, or `Privileged` if it is known to do so already.
fn level_to_check(space: &ExecutionSpace, work: &Work, namespace: &str) -> Level {
    match space.works_about(&ObjectId::of_namespace(namespace)).next() {
        Some(sent) if is_applied(&sent) => Level::Privileged,
        // The Namespace's Work has the cluster's overrides, and any later edit.
        Some(sent) => {
            let manifest =
                sent.spec.workload.manifests.first().map(|raw| raw.to_value()).unwrap_or_default();
            Level::parse(manifest["metadata"]["labels"][POD_SECURITY_ENFORCE].as_str())
        }
        None => Level::parse(work.metadata.annotation(annotation::POD_SECURITY)),
    }
}
