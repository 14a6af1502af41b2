//! The paths of the three metrics APIs.

use flotilla_api::autoscaling::metric::APIS;
use percent_encoding::percent_decode_str;

/// A path that stays inside one of those APIs, however a server decodes it. Absent parts are empty.
#[derive(Debug, PartialEq)]
pub struct MetricsPath<'a> {
    pub whole: &'a str,
    pub group: &'a str,
    pub version: &'a str,
    pub namespace: &'a str,
    pub resource: &'a str,
    pub name: &'a str,
    /// The name of a custom metric.
    pub subresource: &'a str,
}

impl<'a> MetricsPath<'a> {
    /// Each resource of `metrics.k8s.io`, its kind, and whether it is namespaced.
    pub const RESOURCE_KINDS: [(&'static str, &'static str, bool); 2] =
        [("nodes", "NodeMetrics", false), ("pods", "PodMetrics", true)];

    pub fn parse(path: &'a str) -> Option<Self> {
        let whole = path.strip_suffix('/').unwrap_or(path);
        let mut segments = whole.strip_prefix("/apis/")?.split('/');
        let group = segments.next()?;
        let (_, versions) = APIS.iter().find(|(known, _)| *known == group)?;
        let is_plain = |segment: &str| {
            let decoded = percent_decode_str(segment).decode_utf8_lossy();
            !["", ".", ".."].contains(&&*decoded) && !decoded.contains(['/', '\\', ';', '?', '#'])
        };
        segments.clone().all(is_plain).then_some(())?;
        let version =
            segments.next().map_or(Some(""), |given| versions.contains(&given).then_some(given))?;
        let segments = Vec::from_iter(segments);
        let (namespace, rest) = match &segments[..] {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        let [resource, name, subresource] =
            [0, 1, 2].map(|index| rest.get(index).copied().unwrap_or_default());
        // `watch/namespaces/…` is an old way to ask for a stream.
        (rest.len() <= 3 && resource != "watch").then_some(Self {
            whole,
            group,
            version,
            namespace,
            resource,
            name,
            subresource,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_split_as_an_apiserver_would_or_else_refused() {
        for (path, expected) in [
            ("metrics.k8s.io", Some(":::")),
            ("metrics.k8s.io/v1beta1/", Some(":::")),
            ("metrics.k8s.io/v1beta1/nodes/a", Some(":nodes:a:")),
            ("metrics.k8s.io/v1beta1/namespaces/shop/pods", Some("shop:pods::")),
            ("custom.metrics.k8s.io/v1beta2/namespaces/shop/pods/*/rps", Some("shop:pods:*:rps")),
            ("metrics.k8s.io/v1/nodes", None),
            ("metrics.k8s.io/v1beta1/namespaces//pods", None),
            ("metrics.k8s.io/v1beta1/namespaces/shop/../bank/pods", None),
            ("metrics.k8s.io/v1beta1/namespaces/shop/%2e%2E%2fbank", None),
            ("metrics.k8s.io/v1beta1/watch/pods", None),
            ("metrics.k8s.io.example/v1beta1/pods", None),
            ("apps/v1/deployments", None),
        ] {
            let path = format!("/apis/{path}");
            let parts = MetricsPath::parse(&path)
                .map(|own| [own.namespace, own.resource, own.name, own.subresource].join(":"));
            assert_eq!(parts.as_deref(), expected, "{path}");
        }
    }
}
