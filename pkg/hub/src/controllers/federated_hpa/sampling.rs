//! One round's requests to the members: one to each, for all autoscalers of a namespace.

use std::{collections::HashMap, sync::Arc};

use flotilla_api::{Cluster, FederatedHPA, MetaExt, group_of};
use flotilla_autoscaler::{
    ClusterSamples, Failure, Metric,
    sample::{Query, Readiness, Sample, Samples, Source},
};
use flotilla_control::Key;
use flotilla_interpreter::links::Link;
use flotilla_planner::{Template, autoscaling};
use flotilla_policy::labels;
use flotilla_sync::SampleRequest;
use futures::{FutureExt, future::join_all};

use crate::{ClusterClients, messages::shortened, state::Caches};

type Target = Result<Arc<Template>, Failure>;

/// For each autoscaler, its samples. Each waits only for its own workload's clusters.
pub fn start<'a>(
    caches: &Caches,
    clients: &'a ClusterClients,
    readiness: Readiness,
    autoscalers: &[Arc<FederatedHPA>],
    targets: &[Target],
) -> Vec<impl Future<Output = Result<Vec<ClusterSamples>, Failure>> + use<'a>> {
    let namespace = autoscalers.first().map_or("", |own| own.metadata.namespace());
    let mut requests = HashMap::<String, (Option<Arc<Cluster>>, Vec<Query>)>::new();
    // Each of an autoscaler's clusters, with its share and the position of its query there.
    let mut enlist = |(autoscaler, target): (&Arc<FederatedHPA>, &Target)| {
        let template = target.as_ref().map_err(Failure::clone)?;
        let metrics =
            Vec::from_iter(autoscaler.spec.metrics_or_default().iter().filter_map(Metric::of));
        let needs_pods = metrics.iter().any(Metric::needs_pods);
        let mut shares = autoscaling::shares(caches, template)?;
        if needs_pods {
            check_selectors(template, &shares, targets)?;
        }
        if metrics.iter().any(|metric| matches!(metric.source, Source::External(_))) {
            shares.extend(autoscaling::unused_clusters(caches, template, &shares));
        }
        let mut positions = Vec::new();
        for share in shares {
            let known = || (caches.clusters.get(&Key::new("", &share.cluster)), Vec::new());
            let (cluster, queries) = requests.entry(share.cluster.clone()).or_insert_with(known);
            let sources = metrics
                .iter()
                .map(|metric| source_in(cluster.as_deref(), &metric.source))
                .collect();
            positions.push((share.cluster, share.replicas, queries.len()));
            queries.push(Query { selector: share.selector.filter(|_| needs_pods), sources });
        }
        Ok(positions)
    };
    let enlisted: Vec<Result<_, Failure>> =
        autoscalers.iter().zip(targets).map(&mut enlist).collect();
    let replies =
        HashMap::<_, _>::from_iter(requests.into_iter().map(|(name, (cluster, queries))| {
            let request = SampleRequest { namespace: namespace.into(), queries, readiness };
            let reply = async move {
                let cluster = cluster.ok_or("it has left the federation")?;
                clients.sample(&cluster, request).await.map(Arc::new).map_err(|error| error.message)
            };
            (name, reply.boxed().shared())
        }));
    let await_own = |positions: Result<Vec<(String, i32, usize)>, Failure>| {
        let each = |(cluster, share, position): (String, i32, usize)| {
            let reply = replies.get(&cluster)?.clone();
            Some(reply.map(move |reply| ClusterSamples {
                cluster,
                share,
                samples: reply.map(|all| own_part(&all, position)),
            }))
        };
        let all = positions.map(|positions| join_all(positions.into_iter().filter_map(each)));
        async move { Ok(all?.await) }
    };
    enlisted.into_iter().map(await_own).collect()
}

fn own_part(all: &[Samples], position: usize) -> Samples {
    let shorten = |sample: &Result<Sample, String>| sample.clone().map_err(|why| shortened(&why));
    all.get(position).into_iter().flatten().map(shorten).collect()
}

fn check_selectors(
    template: &Template,
    shares: &[autoscaling::Share],
    targets: &[Target],
) -> Result<(), Failure> {
    let Some(selector) = shares
        .first()
        .and_then(|first| first.selector.as_ref())
        .filter(|_| shares.iter().all(|own| own.selector.is_some()))
    else {
        return Err(Failure::inactive(
            "InvalidSelector",
            format!("{} has no selector for its Pods", template.id()),
        ));
    };
    let is_selected = |other: &&Arc<Template>| {
        other.metadata.uid != template.metadata.uid
            && matches!(other.link.as_deref(), Some(Link::Workload(pod)) if labels::match_map(selector, Some(pod)))
    };
    match targets.iter().flatten().find(is_selected) {
        Some(other) => Err(Failure::inactive(
            "AmbiguousSelector",
            format!("its selector also matches the Pods of {}", other.id()),
        )),
        None => Ok(()),
    }
}

/// Names an Object metric's resource as that cluster serves it.
fn source_in(cluster: Option<&Cluster>, source: &Source) -> Source {
    let mut source = source.clone();
    if let Source::Object { object, resource, .. } = &mut source {
        let group = group_of(&object.api_version);
        let apis = cluster
            .iter()
            .flat_map(|own| own.api_enablements())
            .filter(|api| group_of(&api.group_version) == group);
        let served = apis.flat_map(|api| &api.resources).find(|own| own.kind == object.kind);
        *resource = served.map(|own| format!("{}.{group}", own.name).trim_end_matches('.').into());
    }
    source
}
