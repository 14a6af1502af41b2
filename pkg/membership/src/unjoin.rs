use std::time::Duration;

use flotilla_api::{
    Cluster, MetaExt, Work,
    keys::{annotation, finalizer},
    names,
};
use flotilla_link::Route;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use crate::{Error, Progress, Result, account::Account, side::Side};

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
    let account = match &member {
        Some(member) => {
            request
                .account_to_remove(
                    Account { member, cluster: name, namespace: namespace.into(), hub: &hub_id },
                    cluster.as_ref(),
                )
                .await?
        }
        None => None,
    };
    if cluster.is_none() && account.is_none() {
        return Err(Error::NotJoined(name.clone()));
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
        // Once the Cluster is gone, this is how a second run knows the account for ours.
        if let Some(account) = &account {
            account.claim(true).await?;
        }
        request.delete_cluster(&hub, cluster, progress).await?;
    }
    match account {
        Some(account) => account.remove(request.force, progress).await?,
        None if member.is_some() => {}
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

    /// A Cluster with an ID shows that a join made the account, in this very member. Otherwise
    /// the account must name this hub, or the user must insist.
    async fn account_to_remove<'a>(
        &self,
        account: Account<'a>,
        cluster: Option<&Cluster>,
    ) -> Result<Option<Account<'a>>> {
        if let Some(own) = account.find_own().await? {
            return Ok(Some(own));
        }
        match (account.hubs().await?, cluster) {
            (None, _) => Ok(None),
            (Some(_), Some(cluster)) => Ok(cluster.spec.id.is_some().then_some(account)),
            (Some(_), None) if self.force => Ok(Some(account)),
            (Some(_), None) => Err(Error::UnclaimedAccount(self.name.clone())),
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
            hub.edit(
                &api,
                &cluster.metadata,
                |_| json!({"metadata": {"annotations": {annotation::KEEP_RESOURCES: "true"}}}),
            )
            .await?;
        } else if !cluster.is_ready() {
            progress(&format!("{name} is not Ready, so what was placed in it stays there"));
        }
        hub.delete(&api, &cluster.metadata).await?;
        if hub.await_gone(&api, &cluster.metadata, self.wait).await? {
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
            hub.edit(&hub.client.of::<Work>(), &work.metadata, without(finalizer::WORK)).await?;
            work.subjects().iter().for_each(|object| progress(&format!("left behind: {object}")));
        }
        hub.edit(&api, &cluster.metadata, without(finalizer::CLUSTER)).await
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
