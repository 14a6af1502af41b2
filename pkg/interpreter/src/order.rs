//! Which objects a member needs before others.

use flotilla_api::ObjectId;
use petgraph::{algo::toposort, graph::DiGraph};
use serde_json::Value;

/// Whether `object` exists only inside `container`: it is in that Namespace, or of that CRD's group.
pub fn is_inside(object: &ObjectId, container: &ObjectId) -> bool {
    if container.is_namespace() {
        object.namespace.as_ref() == Some(&container.name)
    } else {
        container.is_crd()
            && container.name.split_once('.').is_some_and(|(_, group)| group == object.group)
    }
}

/// The indices of `manifests` in an order in which they can be created. Remove them in reverse.
pub fn for_apply(manifests: &[Value]) -> Vec<usize> {
    let ids: Vec<_> = manifests.iter().map(ObjectId::of).collect();
    let mut graph = DiGraph::<usize, ()>::new();
    // The sort yields unrelated nodes last to first, so this keeps their written order.
    let nodes: Vec<_> = (0..ids.len()).rev().map(|index| graph.add_node(index)).collect();
    for &first in &nodes {
        for &then in &nodes {
            if let (Some(container), Some(object)) = (&ids[graph[first]], &ids[graph[then]])
                && is_inside(object, container)
            {
                graph.add_edge(first, then, ());
            }
        }
    }
    match toposort(&graph, None) {
        Ok(sorted) => sorted.into_iter().map(|node| graph[node]).collect(),
        // A cycle needs manifests that no member accepts, so let the member report the error.
        Err(_) => (0..ids.len()).collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn namespaces_and_crds_precede_their_contents() {
        let manifests = [
            json!({"apiVersion": "x.io/v1", "kind": "Widget", "metadata": {"name": "w", "namespace": "shop"}}),
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}),
            json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.x.io"}}),
        ];
        assert_eq!(for_apply(&manifests), [1, 2, 0]);
    }
}
