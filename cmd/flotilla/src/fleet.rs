//! The commands that work across the fleet, through the hub alone.

pub mod apply;
pub mod doctor;
pub mod drain;
pub mod drift;
pub mod events;
pub mod explain;
pub mod get;
pub mod kubeconfig;
pub mod kubectl;
mod logs;
pub mod migrate;
pub mod plan;
pub mod promote;
pub mod purge;
pub mod rebalance;
pub mod rollout;
pub mod search;
pub mod status;
pub mod taint;
pub mod tenant;
mod top;
pub mod version;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use flotilla_api::{
    Cluster, ClusterPropagationPolicy, ClusterResourceBinding, ObjectId, PropagationPolicy,
    ResourceBinding, names,
};
use flotilla_control::{Api, Client, Error, Partial, Query};
use flotilla_insight::{
    Reader,
    phrases::{first_few, named},
    tenants,
};
use flotilla_link::Route;
use flotilla_planner::Binding;
use kube::Resource;
use serde_json::{Value, json};

use crate::{
    flags::HubArgs,
    terminal::{note, one_line},
};

const NAMES_SHOWN: usize = 10;

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
pub enum Scope {
    /// The hub
    #[value(alias = "hub")]
    Karmada,
    Members,
    All,
}

/// A connection to the hub, with the flags that selected it.
pub struct Hub {
    args: HubArgs,
    route: Route,
    client: Client,
}

impl Hub {
    async fn connect(args: &HubArgs) -> Result<Self> {
        let route = args.route().await?;
        Ok(Self { args: args.clone(), client: Client::new(&route)?, route })
    }

    async fn reader(&self) -> Result<Reader<'_>> {
        let warn = |warning: &str| note(one_line(&format!("warning: {warning}")));
        Ok(Reader::new(&self.client, warn).await?)
    }

    async fn cluster(&self, name: &str) -> Result<Cluster> {
        Ok(flotilla_actions::taints::find(&self.client, name).await?)
    }

    /// The clusters of the user's own Tenants. `None` if the user is in no Tenant.
    async fn tenant_clusters(&self) -> Option<BTreeSet<String>> {
        let tenants = tenants::visible(&self.client).await.ok().filter(|all| !all.is_empty())?;
        let statuses = tenants.into_iter().flat_map(|tenant| tenant.status.clone());
        Some(statuses.flat_map(|status| status.clusters).map(|own| own.name).collect())
    }

    /// Every cluster's name or, for a user who may not list Clusters, those of the user's Tenants.
    async fn cluster_names(&self) -> Result<BTreeSet<String>, Error> {
        let all = Query { metadata_only: true, ..Query::default() };
        match self.client.of::<Cluster>().list::<Partial>(&all).await {
            Err(refusal) if refusal.code() == Some(403) => {
                self.tenant_clusters().await.ok_or(refusal)
            }
            listed => Ok(listed?.into_iter().filter_map(|cluster| cluster.metadata.name).collect()),
        }
    }

    /// Fails if the cluster is known not to exist, or not to be the team's. A proxy user may lack the right to read Clusters.
    async fn check_exists(&self, name: &str) -> Result<()> {
        match self.cluster(name).await {
            Err(error)
                if error.chain().find_map(|cause| cause.downcast_ref().and_then(Error::code))
                    == Some(403) => {}
            found => return found.map(drop),
        }
        let Some(own) = self.tenant_clusters().await.filter(|own| !own.contains(name)) else {
            return Ok(());
        };
        // A binding besides the Tenant's may let the user in.
        let reply = self.client.through_proxy(name).get_text("/version").await;
        ensure!(
            reply.err().and_then(|error| error.code()) != Some(403),
            "no Tenant of yours has a cluster named {name}, so you may not reach it; yours are: {}",
            first_few(&Vec::from_iter(own), NAMES_SHOWN)
        );
        Ok(())
    }

    /// The binding called `name`, in the scope of its template.
    async fn binding(&self, template: &ObjectId, name: &str) -> Result<Option<Binding>> {
        Ok(match &template.namespace {
            Some(namespace) => self.client.of::<ResourceBinding>().get(namespace, name).await?,
            None => self.client.of::<ClusterResourceBinding>().get("", name).await?,
        })
    }

    /// The object that a word such as `deploy/web` names.
    async fn template(&self, word: &str, namespace: &str) -> Result<(ObjectId, Value)> {
        let (kind, name) = word
            .split_once('/')
            .with_context(|| format!("give {word:?} as KIND/NAME, such as deploy/web"))?;
        let resource = self.reader().await?.resolve(kind)?;
        let found: Option<Value> = self.client.api(resource.clone()).get(namespace, name).await?;
        let found = found.and_then(|object| Some((ObjectId::of(&object)?, object)));
        found.with_context(|| format!("the hub has no {}", named(&resource, namespace, name)))
    }

    /// The clusters that have a template's copies, or are to have them.
    async fn clusters_with(&self, template: &ObjectId) -> Result<BTreeSet<String>> {
        for name in [names::binding(template), names::fallback(template)] {
            if let Some(binding) =
                self.binding(template, &name).await?.filter(|own| own.subject() == *template)
            {
                let reported =
                    binding.status.aggregated_status.iter().map(|report| &*report.cluster_name);
                return Ok(binding.targets().into_iter().chain(reported).map(Into::into).collect());
            }
        }
        Ok(BTreeSet::new())
    }

    fn proxy_url(&self, cluster: &str) -> String {
        format!("{}{}", self.route.endpoint(), names::cluster_path(cluster, "proxy"))
    }
}

async fn get_object(api: &Api, id: &ObjectId) -> Result<Option<Value>> {
    Ok(api.get(id.namespace.as_deref().unwrap_or_default(), &id.name).await?)
}

fn list_of(items: &[Value]) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

/// A policy that sends one object to `clusters`, or to all clusters if that is empty.
fn policy_for(api_version: &str, object: &ObjectId, clusters: &[String]) -> Value {
    let kind = match object.namespace {
        Some(_) => PropagationPolicy::kind(&()),
        None => ClusterPropagationPolicy::kind(&()),
    };
    let mut policy = json!({
        "apiVersion": PropagationPolicy::api_version(&()),
        "kind": kind,
        "metadata": {"name": names::generated_policy(api_version, object)},
        "spec": {
            "resourceSelectors": [{"apiVersion": api_version, "kind": object.kind, "name": object.name}],
            "placement": {},
        },
    });
    if let Some(namespace) = &object.namespace {
        policy["metadata"]["namespace"] = json!(namespace);
        policy["spec"]["resourceSelectors"][0]["namespace"] = json!(namespace);
    }
    if !clusters.is_empty() {
        policy["spec"]["placement"] = json!({"clusterAffinity": {"clusterNames": clusters}});
    }
    policy
}
