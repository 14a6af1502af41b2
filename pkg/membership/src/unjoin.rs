use std::time::Duration;

use flotilla_api::{
    Cluster, MetaExt, Work,
    keys::{annotation, finalizer},
    names,
};
use flotilla_control::{Api, Partial};
use flotilla_link::Route;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use crate::{
    Error, Progress, Result,
    account::Account,
    side::{Side, poll},
};

/// How long a write is retried while the hub's controllers keep changing its object.
const CONFLICT_WAIT: Duration = Duration::from_secs(10);

pub struct Unjoin {
    pub name: String,
    pub hub: Route,
    /// With it, the hub's account is removed from the member too.
    pub member: Option<Route>,
    /// Where the credentials live. By default, where the Cluster says.
    pub namespace: Option<String>,
    /// Leaves what was placed in the member there, unmanaged.
    pub keep_resources: bool,
    /// How long the hub has to withdraw what it placed.
    pub wait: Duration,
    /// After that wait, abandons whatever remains.
    pub force: bool,
    pub dry_run: bool,
}

pub async fn unjoin(request: &Unjoin, progress: Progress<'_>) -> Result<()> {
    let (hub, name) = (Side::hub(&request.hub)?, &request.name);
    let cluster = hub.clusters().await?.into_iter().find(|cluster| cluster.metadata.name() == name);
    let hub_id = hub.hub_id().await?;
    let member = request.checked_member(cluster.as_ref(), progress).await?;
    let recorded = cluster
        .as_ref()
        .and_then(|cluster| Some(cluster.spec.secret_ref.as_ref()?.namespace.as_str()));
    let namespace = request.namespace.as_deref().or(recorded).unwrap_or(names::CLUSTER_NAMESPACE);
    let account = member.as_ref().map(|member| Account { member, cluster: name, namespace });
    // Without the Cluster, only an account that an interrupted run left behind is ours to remove.
    match (&cluster, &account) {
        (Some(_), _) => {}
        (None, Some(account)) if account.is_used_by(&hub_id).await? => {}
        (None, _) => return Err(Error::NotJoined(name.clone())),
    }
    if request.dry_run {
        let count = request.works(&hub).await?.len();
        let fate = if request.keep_resources { "stay in the member" } else { "be withdrawn" };
        progress(&format!(
            "{name} can leave; the objects of its {count} Works would {fate} (dry run: nothing was written)"
        ));
        return Ok(());
    }

    if let Some(cluster) = &cluster {
        request.delete_cluster(&hub, cluster, progress).await?;
    }
    match account {
        Some(account) => account.remove(&hub_id, progress).await?,
        None => progress(&format!(
            "the ServiceAccount {namespace}/karmada-{name} and its role stay in the member; --cluster-kubeconfig removes them"
        )),
    }
    progress(&format!("{name} has left"));
    Ok(())
}

impl Unjoin {
    async fn checked_member(
        &self,
        cluster: Option<&Cluster>,
        progress: Progress<'_>,
    ) -> Result<Option<Side>> {
        let Some(member) = self.member.as_ref().map(Side::member).transpose()? else {
            return Ok(None);
        };
        match member.cluster_id().await {
            Ok(id)
                if cluster
                    .and_then(|cluster| cluster.spec.id.as_ref())
                    .is_some_and(|known| *known != id) =>
            {
                Err(Error::WrongMember(self.name.clone()))
            }
            Ok(_) => Ok(Some(member)),
            Err(error) if self.force => {
                progress(&error.to_string());
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    async fn works(&self, hub: &Side) -> Result<Vec<Work>> {
        hub.list(&hub.client.of::<Work>(), &names::execution_namespace(&self.name)).await
    }

    async fn delete_cluster(
        &self,
        hub: &Side,
        cluster: &Cluster,
        progress: Progress<'_>,
    ) -> Result<()> {
        let (api, name) = (hub.client.of::<Cluster>(), &self.name);
        if self.keep_resources {
            edit(
                hub,
                &api,
                &cluster.metadata,
                |_| json!({"metadata": {"annotations": {annotation::KEEP_RESOURCES: "true"}}}),
            )
            .await?;
        } else if !cluster.is_ready() {
            progress(&format!("{name} is not Ready, so what was placed in it stays there"));
        }
        hub.delete(&api, &cluster.metadata).await?;
        let is_gone = || async {
            let found: Option<Partial> = hub.get(&api, "", name).await?;
            Ok(found.is_none_or(|found| found.metadata.uid != cluster.metadata.uid).then_some(()))
        };
        if poll(self.wait, is_gone).await?.is_some() {
            return Ok(());
        }

        let works = self.works(hub).await?;
        if !self.force {
            return Err(Error::StillLeaving { name: name.clone(), reason: holdup(&works) });
        }
        let without = |finalizer: &'static str| {
            move |object: &ObjectMeta| {
                let rest: Vec<_> = object
                    .finalizers
                    .iter()
                    .flatten()
                    .filter(|other| *other != finalizer)
                    .collect();
                json!({"metadata": {"finalizers": rest}})
            }
        };
        for work in &works {
            edit(hub, &hub.client.of::<Work>(), &work.metadata, without(finalizer::WORK)).await?;
            work.subjects().iter().for_each(|object| progress(&format!("left behind: {object}")));
        }
        edit(hub, &api, &cluster.metadata, without(finalizer::CLUSTER)).await
    }
}

fn holdup(works: &[Work]) -> String {
    let failure = works.iter().filter_map(Work::applied_condition).find(|applied| !applied.holds());
    match (works.len(), failure) {
        (0, _) => "the hub is clearing up its execution namespace".into(),
        (count, Some(failure)) => format!("{count} of its Works remain ({})", failure.message),
        (count, None) => format!("{count} of its Works remain"),
    }
}

/// Patches the newest version of an object, unless it is gone.
async fn edit(
    hub: &Side,
    api: &Api,
    object: &ObjectMeta,
    patch: impl Fn(&ObjectMeta) -> Value,
) -> Result<()> {
    let what = format!("the {} {}", api.resource().kind, object.name());
    let attempt = || async {
        let found = hub.get::<Partial>(api, object.namespace(), object.name()).await?;
        let Some(Partial { metadata }) = found.filter(|found| found.metadata.uid == object.uid)
        else {
            return Ok(Some(()));
        };
        match api.patch(&metadata, patch(&metadata)).await {
            Err(error) if error.is_conflict() || error.is_absent(object.name()) => Ok(None),
            patched => patched.map(|_| Some(())).map_err(hub.failed(format!("update {what}"))),
        }
    };
    poll(CONFLICT_WAIT, attempt)
        .await?
        .ok_or_else(|| Error::Timeout(format!("{what} to stop changing")))
}
