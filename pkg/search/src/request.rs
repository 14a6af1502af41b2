//! What a request to a Kubernetes API asks for.

use flotilla_control::{Query, Resource};
use http::{HeaderMap, header::ACCEPT};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::{Result, bad_request};

const JSON: &str = "application/json";

/// The parts of a resource's path, decoded. Absent ones are empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourcePath {
    pub api_version: String,
    pub namespace: String,
    pub plural: String,
    pub name: String,
    /// All that follows the name, still encoded, such as `/log`.
    pub subresource: String,
    /// The one member that is meant, if the caller has named it.
    pub(crate) cluster: Option<String>,
    /// Whether it has the old prefix `watch/`.
    is_watch: bool,
}

impl ResourcePath {
    /// `None` for discovery, and any other path that names no resource.
    pub fn parse(path: &str) -> Option<Self> {
        let segments = Vec::from_iter(path.strip_prefix('/')?.split('/'));
        let (api_version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => (version.to_string(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return None,
        };
        let watched = rest.strip_prefix(&["watch"]);
        let (namespace, rest) = match watched.unwrap_or(rest) {
            ["namespaces", namespace, rest @ ..]
                if !matches!(rest, [] | ["" | "status" | "finalize"]) =>
            {
                (*namespace, rest)
            }
            rest => ("", rest),
        };
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Some(Self {
            api_version,
            namespace: decoded(namespace),
            plural: decoded(rest.first().filter(|plural| !plural.is_empty())?),
            name: decoded(rest.get(1).unwrap_or(&"")),
            subresource: rest.iter().skip(2).map(|segment| format!("/{segment}")).collect(),
            cluster: None,
            is_watch: watched.is_some(),
        })
    }

    /// A member refuses a namespace that its kind cannot have, so the scope need not be known.
    pub(crate) fn resource(&self, kind: &str) -> Resource {
        let (api_version, plural) = (self.api_version.clone(), self.plural.clone());
        Resource { api_version, kind: kind.into(), plural, is_namespaced: true }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Options {
    pub label_selector: String,
    pub field_selector: String,
    pub limit: u64,
    #[serde(rename = "continue")]
    pub next: String,
    pub resource_version: String,
    pub timeout_seconds: String,
    pub allow_watch_bookmarks: String,
    pub include_object: String,
    pub send_initial_events: String,
    watch: String,
}

#[derive(Clone)]
pub struct ResourceRequest {
    pub path: ResourcePath,
    pub(crate) options: Options,
    /// The forms of JSON that the caller accepts, such as a Table.
    pub(crate) accept: String,
    /// Whether it is from a command that lists a workload's Pods next, by their labels alone.
    will_pick_a_pod: bool,
}

impl ResourceRequest {
    pub fn new(mut path: ResourcePath, query: &str, headers: &HeaderMap) -> Result<Self> {
        let malformed = |error| bad_request(format!("the query is malformed: {error}"));
        // A subresource has parameters of its own.
        let query = if path.subresource.is_empty() { query } else { "" };
        let mut options: Options = serde_urlencoded::from_str(query).map_err(malformed)?;
        if path.is_watch && !path.name.is_empty() {
            options.field_selector = format!("metadata.name={}", std::mem::take(&mut path.name));
        }
        let accepted = headers.get_all(ACCEPT).iter().filter_map(|list| list.to_str().ok());
        let accepted = accepted.flat_map(|list| list.split(',')).map(str::trim);
        let accept =
            Vec::from_iter(accepted.filter(|form| form.starts_with(JSON)).chain([JSON])).join(",");
        let command =
            headers.get("kubectl-command").and_then(|own| own.to_str().ok()?.rsplit(' ').next());
        let will_pick_a_pod = matches!(command, Some("exec" | "attach" | "logs" | "port-forward"));
        Ok(Self { path, options, accept, will_pick_a_pod })
    }

    /// Takes the `@CLUSTER` off a name, and off the end of a selector into which kubectl has put that name.
    /// Some kinds allow an @ in a name, so it counts only before a member's name.
    pub(crate) fn split_cluster(&mut self, is_member: impl Fn(&str) -> bool) -> Result<()> {
        let Options { field_selector, label_selector, .. } = &mut self.options;
        for text in [&mut self.path.name, field_selector, label_selector] {
            if let Some((name, cluster)) =
                text.rsplit_once('@').filter(|(_, cluster)| is_member(cluster))
            {
                self.path.cluster = Some(cluster.into());
                *text = name.into();
            }
        }
        match &self.path.cluster {
            Some(cluster) if self.will_pick_a_pod && self.path.plural != "pods" => {
                Err(bad_request(format!(
                    "kubectl would go on to pick a Pod in any cluster; name a Pod, or use `flotilla kubeconfig {cluster}`"
                )))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn is_watch(&self) -> bool {
        self.path.name.is_empty() && (self.path.is_watch || is_true(&self.options.watch))
    }

    pub(crate) fn wants_table(&self) -> bool {
        self.accept.split(',').next().is_some_and(|first| first.contains("as=Table"))
    }

    /// The path of this list or watch in one namespace of a member.
    pub(crate) fn collection(
        &self,
        namespace: &str,
        more: &[(&str, &str)],
    ) -> flotilla_control::Result<String> {
        let Options { label_selector, field_selector, include_object, .. } = &self.options;
        let query = Query {
            labels: label_selector.clone(),
            fields: field_selector.clone(),
            ..Query::namespace(namespace)
        };
        self.path
            .resource("")
            .query_path(&query, &[more, &[("includeObject", include_object)]].concat())
    }
}

pub(crate) fn is_true(parameter: &str) -> bool {
    !["", "0", "false"].contains(&parameter.to_lowercase().as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_split_as_an_apiserver_would() {
        for (path, expected) in [
            ("/api/v1/pods", Some("v1::pods::")),
            ("/api/v1/pods/", Some("v1::pods::")),
            ("/api/v1/namespaces/shop", Some("v1::namespaces:shop:")),
            ("/api/v1/namespaces/shop/finalize", Some("v1::namespaces:shop:/finalize")),
            ("/api/v1/watch/namespaces/shop/pods", Some("v1:shop:pods::")),
            (
                "/apis/apps/v1/namespaces/shop/deployments/web%40eu/scale",
                Some("apps/v1:shop:deployments:web@eu:/scale"),
            ),
            ("/api/v1/nodes/a/proxy/a%2Fb/", Some("v1::nodes:a:/proxy/a%2Fb/")),
            ("/apis/apps/v1/", None),
            ("/apis/apps", None),
            ("/openapi/v3/api/v1", None),
            ("", None),
        ] {
            let parts = ResourcePath::parse(path).map(|own| {
                [own.api_version, own.namespace, own.plural, own.name, own.subresource].join(":")
            });
            assert_eq!(parts.as_deref(), expected, "{path}");
        }
    }
}
