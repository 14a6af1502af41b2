//! `flotilla purge`: deleting on purpose a copy that stayed in a cluster which is no longer chosen.

use anyhow::{Context, Result, ensure};
use flotilla_api::{
    MetaExt, ObjectId, Work,
    condition::{self, SETTLED},
    keys::annotation,
    names,
};
use flotilla_control::{Query, typed};
use flotilla_insight::Reader;
use flotilla_planner::render::cluster_of;
use serde_json::{Value, json};

use super::Hub;
use crate::{
    flags::{GoStyleBool, HubArgs, cluster_name},
    terminal::{one_line, say},
};

#[derive(clap::Args)]
#[command(
    after_help = "`flotilla status` lists such copies as Retained or InUse. A copy in a chosen cluster is never purged."
)]
pub struct Args {
    /// The object, such as pvc/data
    #[arg(value_name = "KIND/NAME", required_unless_present = "all", conflicts_with = "all")]
    object: Option<String>,
    /// The cluster to delete it from
    #[arg(short = 'C', long, value_name = "NAME", value_parser = cluster_name)]
    cluster: String,
    /// The object's namespace [default: the context's, or with --all every namespace]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Delete every copy that is Retained in the cluster
    #[arg(long, go_switch = false)]
    all: bool,
    /// Show what would be deleted, and write nothing
    #[arg(long, go_switch = false)]
    dry_run: bool,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let (hub, cluster) = (Hub::connect(&args.hub).await?, args.cluster.as_str());
    let mut reader = hub.reader().await?;
    hub.check_exists(cluster).await?;
    let query = Query::namespace(&names::execution_namespace(cluster));
    let mut works = reader.list(hub.client.of::<Work>(), &query, typed::<Work>).await?;
    let may_list = reader.forbidden.is_empty();
    ensure!(may_list, "a purge needs the right to list and patch the Works of {cluster}");
    if let Some(object) = &args.object {
        let namespace = args.namespace.as_ref().unwrap_or(&hub.route.config.default_namespace);
        let id = resolve(&reader, object, namespace)?;
        works.retain(|work| work.subjects().contains(&id));
        let work =
            works.first().with_context(|| format!("the hub has no copy of {id} in {cluster}"))?;
        ensure!(
            work.is_retained() || work.is_purged() || is_in_use(&hub, work, &id).await?,
            "{id} is not left over in {cluster}; to remove it, first edit its policy or delete it in the hub"
        );
    } else {
        let is_in_namespace =
            |id: &ObjectId| args.namespace.is_none() || id.namespace == args.namespace;
        works.retain(|work| work.is_retained() && work.subjects().iter().all(is_in_namespace));
        if works.is_empty() {
            say(format_args!("Nothing is retained in {cluster}."));
        }
    }
    for work in &works {
        if !args.dry_run {
            let marks =
                json!({annotation::WITHDRAW: "a user purged it", annotation::PURGE: "true"});
            // The patch fails if the cluster was chosen again meanwhile.
            let patch = json!({"metadata": {"annotations": marks}});
            let patched = hub.client.of::<Work>().patch(&work.metadata, patch).await;
            patched.with_context(|| format!("cannot purge the Work {}", work.metadata.name()))?;
        }
        let verb = if args.dry_run { "would" } else { "will" };
        for id in work.subjects() {
            say(format_args!("{id} {verb} be deleted from {cluster}"));
        }
        let manifests = work.spec.workload.manifests.iter();
        for claims in manifests.flat_map(|manifest| kept_claims(&manifest.to_value())) {
            say(one_line(&format!(
                "Its claims {claims} stay, as in any cluster; delete them with `flotilla delete -C {cluster}`"
            )));
        }
    }
    Ok(())
}

/// The names of the claims that Kubernetes keeps when it deletes this object.
fn kept_claims(manifest: &Value) -> Vec<String> {
    let (spec, name) = (&manifest["spec"], manifest["metadata"]["name"].as_str());
    let keeps = manifest["kind"] == "StatefulSet"
        && spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] != "Delete";
    let templates = spec["volumeClaimTemplates"].as_array().filter(|_| keeps).into_iter().flatten();
    let pattern =
        |claim: &Value| Some(format!("{}-{}-*", claim["metadata"]["name"].as_str()?, name?));
    templates.filter_map(pattern).collect()
}

fn resolve(reader: &Reader, object: &str, namespace: &str) -> Result<ObjectId> {
    let (kind, name) = object.split_once('/').context("give the object as KIND/NAME")?;
    let resource = reader.resolve(kind)?;
    let namespace = resource.is_namespaced.then_some(namespace);
    Ok(ObjectId::new(&resource.api_version, &resource.kind, namespace, name))
}

/// Whether a copy stays only because another one in its cluster relies on it.
async fn is_in_use(hub: &Hub, work: &Work, id: &ObjectId) -> Result<bool> {
    let key = match id.namespace {
        Some(_) => annotation::BINDING_NAME,
        None => annotation::CLUSTER_BINDING_NAME,
    };
    let Some(name) = work.metadata.annotation(key) else { return Ok(false) };
    let Some(binding) = hub.binding(id, name).await? else { return Ok(false) };
    let unsettled = condition::find(&binding.status.conditions, SETTLED);
    Ok(unsettled.is_some_and(|condition| condition.reason == "InUse")
        && !binding.targets().contains(cluster_of(work)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stateful_sets_claims_outlast_it_unless_its_policy_deletes_them() {
        for (when_deleted, expected) in [("Retain", &["data-db-*"][..]), ("Delete", &[])] {
            let spec = json!({
                "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
                "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted},
            });
            let set = json!({"kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec});
            assert_eq!(kept_claims(&set), expected);
        }
    }
}
