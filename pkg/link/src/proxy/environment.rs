//! The proxy that `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` select, by kubectl's rules.

use std::{env, net::IpAddr};

use http::Uri;
use ipnet::IpNet;

use crate::{Proxy, RouteError};

pub fn proxy_for(endpoint: &Uri) -> Result<Option<Proxy>, RouteError> {
    let var = |name: &str| {
        let names = [name.to_owned(), name.to_lowercase()];
        names.iter().find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
    };
    let (name, default_port) = match endpoint.scheme_str() {
        Some("http") => ("HTTP_PROXY", 80),
        _ => ("HTTPS_PROXY", 443),
    };
    let (host, port) = (endpoint.host().unwrap_or_default(), endpoint.port_u16());
    let is_exempt =
        is_exempt(host, port.unwrap_or(default_port), &var("NO_PROXY").unwrap_or_default());
    let Some(url) = var(name).filter(|_| !is_exempt) else { return Ok(None) };
    let parsed = Proxy::parse(&if url.contains("://") { url } else { format!("http://{url}") });
    parsed.map(Some).map_err(|error| RouteError::Environment(name, error.to_string()))
}

fn is_exempt(host: &str, port: u16, no_proxy: &str) -> bool {
    let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
    let ip = host.parse::<IpAddr>().ok();
    let covers = |entry: &str| {
        if let Ok(network) = entry.parse::<IpNet>() {
            return ip.is_some_and(|ip| network.contains(&ip));
        }
        // The colons of a bare IPv6 address introduce no port.
        let with_port = entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err());
        let (name, only_port) = with_port.map_or((entry, None), |(name, port)| (name, Some(port)));
        let is_named = match (name.trim_matches(['[', ']']).parse::<IpAddr>(), ip) {
            (Ok(listed), ip) => ip == Some(listed),
            (Err(_), Some(_)) => false,
            (Err(_), None) => match name.strip_prefix("*.").or(name.strip_prefix('.')) {
                Some(domain) => host.ends_with(&format!(".{domain}")),
                None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
            },
        };
        entry == "*" || (is_named && only_port.is_none_or(|only| only == port.to_string()))
    };
    host == "localhost"
        || ip.is_some_and(|ip| ip.is_loopback())
        || no_proxy.to_ascii_lowercase().split(',').map(str::trim).any(covers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_means_what_it_does_to_kubectl() {
        let cases = [
            ("127.0.0.1", "", true),
            ("[::1]", "", true),
            ("localhost", "", true),
            ("corp.test", ",", false),
            ("corp.test", "*", true),
            ("corp.test", "other, Corp.Test", true),
            ("a.corp.test", "corp.test", true),
            ("acorp.test", "corp.test", false),
            ("corp.test", ".corp.test", false),
            ("a.corp.test", ".corp.test,", true),
            ("a.corp.test", "*.corp.test", true),
            ("corp.test", "corp.test:6443", true),
            ("corp.test", "corp.test:443", false),
            ("10.1.2.3", "10.0.0.0/8", true),
            ("10.1.2.3", "10.1.2.3:6443", true),
            ("10.1.2.3", "2.3", false),
            ("[2001:db8::1]", "2001:db8::1", true),
            ("[2001:db8::1]", "[2001:db8::1]:6443", true),
            ("[2001:db8::1]", "2001:db8::/32", true),
            ("[2001:db8::1]", "2001:db8::2", false),
        ];
        for (host, no_proxy, expected) in cases {
            assert_eq!(is_exempt(host, 6443, no_proxy), expected, "{host} in {no_proxy:?}");
        }
    }
}
