//! Writing the members' reports to a binding and its template.

use std::sync::Arc;

use flotilla_api::{MetaExt, ObjectId, RawObject};
use flotilla_control::{Requeue, Result};
use flotilla_interpreter::status;

use crate::{Hub, aggregate, bind::Binding, propagate::Trail, render};

impl Hub {
    pub(crate) async fn report(self: Arc<Self>, id: ObjectId) -> Result<Requeue> {
        let trail = self.trail(&id);
        let Some(binding) = trail.binding() else { return Ok(None) };
        let works: Vec<_> = trail
            .works
            .iter()
            .map(Arc::as_ref)
            .filter(|work| render::is_from_binding(work) && !work.metadata.is_deleting())
            .collect();
        let verdict = self.verdicts.lock().get(&id).cloned();
        let status = aggregate::status(binding, &works, verdict);
        if status != binding.status {
            self.bindings
                .of(binding.metadata.namespace())
                .replace_status(&binding.metadata, &status)
                .await?;
        }
        self.report_to_template(binding, &trail).await?;
        Ok(None)
    }

    async fn report_to_template(&self, binding: &Binding, trail: &Trail) -> Result<()> {
        let Some(store) = self.templates.watched(&trail.id.group, &trail.id.kind) else {
            return Ok(());
        };
        let Some(template) =
            self.templates.get(&trail.id).filter(|template| binding.is_for(template))
        else {
            return Ok(());
        };
        let report_from = |cluster: &str| {
            let work = trail
                .work_in(cluster)
                .filter(|work| work.template_uid() == Some(template.metadata.uid()))?;
            work.manifest_statuses().first()?.status.as_ref().map(RawObject::to_value)
        };
        let reports: Vec<_> = (binding.spec.clusters.iter())
            .map(|target| status::Report {
                share: target.replicas,
                status: report_from(&target.name),
            })
            .collect();
        let changes = status::fold(&template.with_status(), &reports);
        if changes.is_empty() {
            Ok(())
        } else {
            store.patch_status(&template.metadata, changes.into()).await
        }
    }
}
