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
    let (hub, templates) = (manager.client.clone(), manager.shared::<TemplateCaches>());
    manager
        .controller(
            "admission_policies",
            AdmissionPolicyController { hub, templates: templates.clone() },
        )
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
