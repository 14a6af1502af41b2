//! Which requests the gateway answers itself.

use flotilla_api::{
    names::{CA_BUNDLE_PATH, CLUSTERS_PATH, CONSOLE_PATH, CONVERSION_PATH, REPORTS_PATH},
    search::{CACHE_PATH, PROXYING_PATH, TEXT_PATH},
};
use flotilla_link::MetricsPath;
use http::Method;
use strum::VariantNames;

/// Where the apiserver posts AdmissionReviews.
pub const ADMISSION_PATH: &str = "/flotilla/admission";
/// Like the apiserver's `/version`, it is open to anyone.
pub const VERSION_PATH: &str = "/flotilla/version";

/// The name of each handler, so that a test of who may use which can tell that it has them all.
pub const ROUTES: &[&str] = Target::VARIANTS;

/// The handler that a request goes to.
#[derive(Debug, PartialEq, VariantNames)]
pub enum Target<'a> {
    Apiserver,
    Admission,
    Console,
    Conversion,
    Version,
    CaBundle,
    Discovery,
    Metrics(MetricsPath<'a>),
    Proxy { cluster: &'a str, path: &'a str },
    AllClustersProxy { path: &'a str },
    GlobalProxy { name: &'a str, path: &'a str },
    SearchCache { path: &'a str },
    SearchText,
    Tunnel { cluster: &'a str },
    Doctor { cluster: &'a str },
    Report { namespace: &'a str, name: &'a str },
}

pub fn target<'a>(method: &Method, path: &'a str) -> Target<'a> {
    let subresource = path.strip_prefix(CLUSTERS_PATH).and_then(|rest| rest.split_once('/'));
    let report = path.strip_prefix(REPORTS_PATH).and_then(|rest| rest.split_once("/reports/"));
    let report = report.filter(|(namespace, _)| !namespace.is_empty() && !namespace.contains('/'));
    let proxying = path.strip_prefix(PROXYING_PATH).and_then(|rest| rest.split_once('/'));
    match (method, path, subresource) {
        _ if is_console(path) => Target::Console,
        (&Method::GET, TEXT_PATH, _) => Target::SearchText,
        (&Method::GET, ..) if let Some(path) = below(path, CACHE_PATH) => {
            Target::SearchCache { path }
        }
        _ if let Some((name, rest)) = proxying
            && let Some(path) = below(rest, "proxy") =>
        {
            Target::GlobalProxy { name, path }
        }
        (&Method::POST, ..) if let Some((namespace, name)) = report => {
            Target::Report { namespace, name }
        }
        (&Method::POST, ADMISSION_PATH, _) => Target::Admission,
        (&Method::POST, ..) if path.starts_with(CONVERSION_PATH) => Target::Conversion,
        (&Method::GET, "/apis" | "/apis/", _) => Target::Discovery,
        (&Method::GET, ..) if let Some(path) = MetricsPath::parse(path) => Target::Metrics(path),
        (&Method::GET, VERSION_PATH, _) => Target::Version,
        (&Method::GET, CA_BUNDLE_PATH, _) => Target::CaBundle,
        (&Method::GET, _, Some((cluster, "tunnel"))) => Target::Tunnel { cluster },
        (&Method::GET, _, Some((cluster, "doctor"))) => Target::Doctor { cluster },
        (.., Some((cluster, rest))) => match (cluster, below(rest, "proxy")) {
            ("*" | "%2A" | "%2a", Some(path)) => Target::AllClustersProxy { path },
            (_, Some(path)) => Target::Proxy { cluster, path },
            (_, None) => Target::Apiserver,
        },
        (.., None) => Target::Apiserver,
    }
}

pub fn is_console(path: &str) -> bool {
    below(path, CONSOLE_PATH).is_some()
}

/// What follows the whole segments of `parent`.
fn below<'a>(path: &'a str, parent: &str) -> Option<&'a str> {
    path.strip_prefix(parent).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clusters_own_subresources_stay_with_the_gateway() {
        let cases = [
            ("edge", Target::Apiserver),
            ("edge/status", Target::Apiserver),
            ("edge/proxying", Target::Apiserver),
            ("edge/tunnel/x", Target::Apiserver),
            ("edge/tunnel", Target::Tunnel { cluster: "edge" }),
            ("%2A/proxy/api", Target::AllClustersProxy { path: "/api" }),
            ("edge/proxy", Target::Proxy { cluster: "edge", path: "" }),
            ("edge/proxy/api/v1", Target::Proxy { cluster: "edge", path: "/api/v1" }),
        ];
        for (rest, expected) in cases {
            assert_eq!(target(&Method::GET, &format!("{CLUSTERS_PATH}{rest}")), expected, "{rest}");
        }
    }
}
