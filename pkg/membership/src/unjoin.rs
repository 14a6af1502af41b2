use std::{
    collections::{BTreeMap, VecDeque, btree_map::Entry},
    sync::Once,
    time::Duration,
};

use flotilla_api::{
    Cluster, ObjectId, Work,
    keys::{annotation, finalizer},
    names,
};
use flotilla_control::meta::without_finalizer;
use flotilla_link::Route;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use crate::{
    Error, Progress, Result,
    account::Account,
    apiserver::{Apiserver, poll},
};

/// A request to take a cluster out of the federation.
pub struct Unjoin {
    pub name: String,
    pub hub: Route,
    /// With it, the hub's account is removed from the member too.
    pub member: Option<Route>,
    /// Whether `member` is just the kubeconfig's current context, which may lead to any cluster.
    pub is_member_guessed: bool,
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
    let (hub, name) = (Apiserver::hub(&request.hub)?, &request.name);
    let cluster = hub.cluster(name).await?;
    if cluster.as_ref().is_some_and(Cluster::is_pull) {
        return Err(Error::IsPull(name.clone()));
    }
    let hub_id = hub.hub_id().await?;
    let member = request.checked_member(cluster.as_ref(), progress).await?;
    let secret_ref = cluster.as_ref().and_then(|cluster| cluster.spec.secret_ref.as_ref());
    let recorded = secret_ref.map(|secret| secret.namespace.as_str());
    let namespace = request.namespace.as_deref().or(recorded).unwrap_or(names::CLUSTER_NAMESPACE);
    let (mut own, mut unclaimed) = (Vec::new(), None);
    if let Some(member) = &member {
        let named = Account { member, cluster: name, namespace: namespace.into(), hub: &hub_id };
        // A Cluster with an ID shows that a join made the account, in this very member.
        let is_vouched_for = recorded == Some(namespace)
            && cluster.as_ref().is_some_and(|cluster| cluster.spec.id.is_some());
        own = named.find_own().await?;
        if own.iter().all(|account| account.namespace != namespace) && named.hubs().await?.is_some()
        {
            if is_vouched_for {
                own.push(named);
            } else if cluster.is_none() && own.is_empty() {
                request.check_confirmed()?;
                unclaimed = Some(named);
            }
        }
    }
    if cluster.is_none() && own.is_empty() && unclaimed.is_none() {
        return Err(Error::NotJoined(name.clone()));
    }
    if request.dry_run {
        return request.report_dry_run(&hub, cluster.as_ref(), progress).await;
    }

    if let Some(cluster) = &cluster {
        // Once the Cluster is gone, this is how a second run recognizes the account as ours.
        for account in &own {
            account.claim(true).await?;
        }
        request.delete_cluster(&hub, cluster, progress).await?;
    }
    for account in own {
        account.release(progress).await?;
    }
    if let Some(account) = unclaimed {
        account.release_unclaimed(progress).await?;
    }
    if member.is_none() {
        progress(&format!(
            "the ServiceAccount {namespace}/karmada-{name} and its role stay in the member; --cluster-kubeconfig removes them"
        ));
    }
    progress(&format!("{name} has left"));
    Ok(())
}

impl Unjoin {
    pub(crate) async fn report_dry_run(
        &self,
        hub: &Apiserver,
        cluster: Option<&Cluster>,
        progress: Progress<'_>,
    ) -> Result<()> {
        let mut works = self.works(hub).await?;
        works.retain(|work| !work.is_plumbing());
        let may_delete = !self.keep_resources && cluster.is_some_and(Cluster::is_ready);
        let staying = staying(&works);
        let goes = |work: &&Work| {
            may_delete
                && work.spec.preserve_resources_on_deletion != Some(true)
                && !work.subjects().iter().any(|id| staying.contains_key(id))
        };
        for (id, why) in staying.iter().filter(|_| may_delete) {
            progress(&format!("would stay, unmanaged: {id}, {why}"));
        }
        let (name, going, all) = (&self.name, works.iter().filter(goes).count(), works.len());
        progress(&format!(
            "{name} can leave; the objects of {going} of its {all} Works would be withdrawn (dry run: nothing was written)"
        ));
        Ok(())
    }

    pub(crate) async fn checked_member(
        &self,
        cluster: Option<&Cluster>,
        progress: Progress<'_>,
    ) -> Result<Option<Apiserver>> {
        let Some(route) = &self.member else { return Ok(None) };
        let member = Apiserver::member(route)?;
        let known_id = cluster.and_then(|cluster| cluster.spec.id.as_ref());
        match member.cluster_id().await {
            Ok(id) if known_id.is_some_and(|known| *known != id) => {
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

    /// Once the Cluster is gone, only the user can confirm that an account without our ID is ours.
    fn check_confirmed(&self) -> Result<()> {
        if self.is_member_guessed {
            Err(Error::MemberUnconfirmed(self.name.clone()))
        } else if self.force {
            Ok(())
        } else {
            Err(Error::UnclaimedAccount(self.name.clone()))
        }
    }

    /// Returns whether the Cluster went in time.
    async fn await_leaving(
        &self,
        hub: &Apiserver,
        cluster: &Cluster,
        progress: Progress<'_>,
    ) -> Result<bool> {
        let (name, warned) = (&self.name, Once::new());
        let warning = format!("{name} is not Ready, so whatever is still in it stays there");
        let warn_unless_ready = |cluster: &Cluster| {
            if !cluster.is_ready() {
                warned.call_once(|| progress(&warning));
            }
        };
        warn_unless_ready(cluster);
        let gone = poll(self.wait, || async {
            let found = hub.get::<Cluster>("", name).await?;
            let same = found.filter(|found| found.metadata.uid == cluster.metadata.uid);
            Ok(same.inspect(warn_unless_ready).is_none().then_some(()))
        });
        Ok(gone.await?.is_some())
    }

    async fn works(&self, hub: &Apiserver) -> Result<Vec<Work>> {
        hub.list(&names::execution_namespace(&self.name)).await
    }

    pub(crate) async fn delete_cluster(
        &self,
        hub: &Apiserver,
        cluster: &Cluster,
        progress: Progress<'_>,
    ) -> Result<()> {
        if self.keep_resources {
            let patch = json!({"metadata": {"annotations": {annotation::KEEP_RESOURCES: "true"}}});
            hub.edit::<Cluster>(&cluster.metadata, |_| patch.clone()).await?;
        }
        let staying = staying(&self.works(hub).await?);
        hub.delete::<Cluster>(&cluster.metadata).await?;
        for (id, why) in staying.iter().filter(|_| !self.keep_resources) {
            progress(&format!("stays, unmanaged: {id}, {why}"));
        }
        if self.await_leaving(hub, cluster, progress).await? {
            return Ok(());
        }

        let works = self.works(hub).await?;
        if !self.force {
            return Err(Error::StillLeaving { name: self.name.clone(), reason: holdup(&works) });
        }
        let without = |finalizer| move |object: &ObjectMeta| without_finalizer(object, finalizer);
        for work in &works {
            hub.edit::<Work>(&work.metadata, without(finalizer::WORK)).await?;
            work.subjects().iter().for_each(|object| progress(&format!("left behind: {object}")));
        }
        hub.edit::<Cluster>(&cluster.metadata, without(finalizer::CLUSTER)).await
    }
}

/// The objects that hold data and those that they need, which a leaving cluster keeps, with why.
fn staying(works: &[Work]) -> BTreeMap<ObjectId, String> {
    let keeps_data = |work: &&Work| (work.holds_data() || work.is_retained()) && !work.is_purged();
    let data = works.iter().filter(keeps_data).map(|work| (work, "which holds data".to_owned()));
    let (mut unvisited, mut staying) = (VecDeque::from_iter(data), BTreeMap::new());
    while let Some((work, why)) = unvisited.pop_front() {
        for id in work.subjects() {
            if let Entry::Vacant(entry) = staying.entry(id) {
                let (needs, why_needed) = (work.needs(), format!("which {} needs", entry.key()));
                let needed = works
                    .iter()
                    .filter(|other| other.subjects().iter().any(|id| needs.contains(id)));
                unvisited.extend(needed.map(|other| (other, why_needed.clone())));
                entry.insert(why.clone());
            }
        }
    }
    staying
}

fn holdup(works: &[Work]) -> String {
    let failure = works.iter().filter_map(Work::applied_condition).find(|applied| !applied.holds());
    match (works.len(), failure) {
        (0, _) => "the hub is clearing up its execution namespace".into(),
        (count, Some(failure)) => format!("{count} of its Works remain ({})", failure.message),
        (count, None) => format!("{count} of its Works remain"),
    }
}
