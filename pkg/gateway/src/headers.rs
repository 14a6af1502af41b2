//! Which headers cross the gateway.

use std::{collections::BTreeMap, net::IpAddr};

use http::{HeaderMap, HeaderName, HeaderValue, header::SEC_WEBSOCKET_PROTOCOL};

use crate::identity::Identity;

pub const IMPERSONATE_PREFIX: &str = "impersonate-";
pub const WEBSOCKET_BEARER: &str = "base64url.bearer.authorization.k8s.io.";

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
/// The key of the user's extra, escaped as a header's name must be.
const CREDENTIAL_ID: &str = "authentication.kubernetes.io%2fcredential-id";

/// The headers in which a front proxy tells the apiserver who is calling.
#[derive(Clone)]
pub struct IdentityHeaders {
    user: HeaderName,
    group: HeaderName,
    uid: HeaderName,
    credential_id: Option<HeaderName>,
    /// Lower-case prefixes of every header that the apiserver would believe.
    reserved: Vec<String>,
}

impl IdentityHeaders {
    /// The namespace and name of the ConfigMap in which an apiserver publishes these names.
    pub const SOURCE: (&str, &str) = ("kube-system", "extension-apiserver-authentication");

    /// Reads that ConfigMap's data. Whatever it lacks has its conventional `X-Remote-` name.
    pub fn from_published(data: &BTreeMap<String, String>) -> Self {
        let names = |key: &str| -> Vec<HeaderName> {
            let json = data.get(&format!("requestheader-{key}"));
            let listed = json.and_then(|json| serde_json::from_str::<Vec<String>>(json).ok());
            listed.iter().flatten().filter_map(|name| name.trim().parse().ok()).collect()
        };
        let all =
            ["username-headers", "group-headers", "uid-headers", "extra-headers-prefix"].map(names);
        let first = |names: &[HeaderName], usual| {
            names.first().cloned().unwrap_or(HeaderName::from_static(usual))
        };
        let extra_prefix = first(&all[3], "x-remote-extra-");
        let published = all.iter().flatten().map(HeaderName::to_string);
        Self {
            user: first(&all[0], "x-remote-user"),
            group: first(&all[1], "x-remote-group"),
            uid: first(&all[2], "x-remote-uid"),
            credential_id: format!("{extra_prefix}{CREDENTIAL_ID}").parse().ok(),
            reserved: published.chain(["x-remote-".into(), "x-real-ip".into()]).collect(),
        }
    }

    /// The header that names the user.
    pub fn user(&self) -> &HeaderName {
        &self.user
    }

    /// Turns a client's headers into the apiserver's: only the gateway says who is calling, and from where.
    pub(crate) fn rewrite(
        &self,
        headers: &mut HeaderMap,
        identity: Option<&Identity>,
        peer: IpAddr,
    ) {
        remove_all(headers, |name| {
            name == FORWARDED_FOR
                || self.reserved.iter().any(|prefix| name.as_str().starts_with(prefix))
        });
        if let Ok(address) = HeaderValue::try_from(peer.to_canonical().to_string()) {
            headers.insert(FORWARDED_FOR, address);
        }
        if let Some(identity) = identity {
            headers.insert(&self.user, identity.user.clone());
            headers.extend(identity.groups.iter().map(|group| (self.group.clone(), group.clone())));
            headers.extend(identity.uid.clone().map(|uid| (self.uid.clone(), uid)));
            headers.extend(
                self.credential_id.clone().map(|name| (name, identity.credential_id.clone())),
            );
        }
    }
}

pub fn remove_all(headers: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName) -> bool) {
    for name in Vec::from_iter(headers.keys().filter(|name| is_unwanted(name)).cloned()) {
        headers.remove(name);
    }
}

/// `None` unless the name would arrive unchanged. HTTP trims a value, which would turn
/// `system:masters ` into somebody else.
pub fn exact_value(name: &str) -> Option<HeaderValue> {
    let is_exact = !name.is_empty() && name.trim() == name;
    HeaderValue::from_bytes(name.as_bytes()).ok().filter(|_| is_exact)
}

pub fn websocket_protocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lists =
        headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_the_apiserver_would_believe_is_stripped() {
        let published = [("requestheader-group-headers".into(), r#"["X-Team"]"#.into())].into();
        let mut headers = HeaderMap::new();
        for name in
            ["x-team", "x-remote-user", "x-remote-extra-scopes", "x-forwarded-for", "authorization"]
        {
            headers.insert(name, HeaderValue::from_static("forged"));
        }
        let names = IdentityHeaders::from_published(&published);
        names.rewrite(&mut headers, None, [127, 0, 0, 1].into());
        assert_eq!(headers.len(), 2);
        assert!(headers["authorization"] == "forged" && headers[FORWARDED_FOR] == "127.0.0.1");
    }
}
