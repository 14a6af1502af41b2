//! Reading Karmada. Nothing here writes.

use flotilla_api::{MetaExt, Work, keys::annotation, names::SYSTEM_NAMESPACE};
use flotilla_control::{Client, Partial, Query, Resource, discovery::Catalog};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Namespace},
    jiff::Timestamp,
};
use tokio::time::{Duration, sleep};

use crate::{
    Error, Inventory, PARALLEL_REQUESTS, Result, activity, error::failed, inventory, object::Object,
};

/// Longer than the pause between two renewals of a leader's Lease.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(3);

pub struct Source {
    client: Client,
    catalog: Catalog,
    /// What tells this Karmada from another.
    pub id: String,
}

impl Source {
    pub async fn open(client: Client) -> Result<Self> {
        let catalog = Catalog::fetch(&client).await.map_err(failed("use Karmada"))?;
        let work = Resource::of::<Work>();
        catalog.exact(&work.api_version, &work.kind).ok_or(Error::NotKarmada)?;
        let system = client.of::<Namespace>().get::<Partial>("", SYSTEM_NAMESPACE).await;
        let system = system.map_err(failed("read Karmada's namespaces"))?;
        if system.is_some_and(|namespace| namespace.metadata.annotation(annotation::HUB).is_some())
        {
            return Err(Error::SourceIsFlotilla);
        }
        catalog.preferred("cluster.karmada.io", "Cluster").ok_or(Error::NoClusters)?;
        let id = flotilla_sync::cluster_id(&client).await;
        let id = id.map_err(failed("read Karmada's namespaces"))?;
        Ok(Self { client, catalog, id })
    }

    /// What shows that Karmada's controllers or agents still run.
    pub async fn signs_of_life(&self) -> Result<Vec<String>> {
        let first = self.sample().await?;
        sleep(SAMPLE_INTERVAL).await;
        Ok(activity::signs(&first, &self.sample().await?, Timestamp::now()))
    }

    async fn sample(&self) -> Result<activity::ActivitySample> {
        // The components may be installed in any namespace.
        let leases = self.client.of::<Lease>().list(&Query::default()).await;
        let leases = leases.map_err(failed("list Karmada's Leases"))?;
        let metrics = self.client.get_text("/metrics").await;
        let metrics = metrics.map_err(failed("read the metrics of Karmada's apiserver"))?;
        let kinds = self.catalog.served.iter().map(|served| &served.resource);
        let has_controller = activity::has_controller(&metrics, kinds);
        Ok(activity::ActivitySample { leases, has_controller })
    }

    /// `hub` is what the hub serves. Each kind is read in the version that the hub prefers.
    pub async fn read(&self, hub: &Catalog) -> Result<Inventory> {
        let kinds = self.catalog.served.iter().filter(|served| {
            let Resource { kind, .. } = &served.resource;
            let preferred = hub.preferred(served.resource.group(), kind);
            let shared =
                preferred.and_then(|own| self.catalog.exact(&own.resource.api_version, kind));
            shared.or(self.catalog.preferred(served.resource.group(), kind)) == Some(served)
                && served.supports(&["list", "create"])
                && inventory::is_worth_reading(&served.resource)
        });
        let lists = stream::iter(kinds).map(|served| self.list(&served.resource));
        let objects = lists.buffered(PARALLEL_REQUESTS).try_concat().await?;
        Inventory::classify(objects, hub, &self.catalog.unreadable)
    }

    async fn list(&self, resource: &Resource) -> Result<Vec<Object>> {
        let listed = self.client.api(resource.clone()).list_whole(&Query::default()).await;
        let listed = listed.map_err(failed(format!("list Karmada's {}", resource.label())))?;
        listed.into_iter().filter_map(|value| Object::new(resource, value)).collect()
    }
}
