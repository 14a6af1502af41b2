//! What may cross between a user and a member. Neither is trusted with the other's credentials.

use flotilla_api::names::{group_in_member, user_in_member};
use flotilla_link::relay::IMPERSONATE_USER;
use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode, Uri,
    header::{AUTHORIZATION, COOKIE, LOCATION, SEC_WEBSOCKET_PROTOCOL, SET_COOKIE},
};
use percent_encoding::percent_decode_str;

use crate::{
    authorize::{Refusal, User},
    headers::{IMPERSONATE_PREFIX, WEBSOCKET_BEARER, exact_value, remove_all, websocket_protocols},
};

const IMPERSONATE_GROUP: HeaderName = HeaderName::from_static("impersonate-group");
/// The member adds one of these by itself.
const IMPLIED_GROUPS: [&str; 2] = ["system:authenticated", "system:unauthenticated"];

/// The path and query to ask the member for, byte for byte as the caller gave them.
pub fn target(path: &str, query: Option<&str>) -> Result<Uri, Refusal> {
    let path = if path.is_empty() { "/" } else { path };
    let target = query.map_or_else(|| path.into(), |query| format!("{path}?{query}"));
    let uri = Uri::builder().path_and_query(target).build().ok().filter(|_| !climbs(path));
    uri.ok_or_else(|| Refusal(StatusCode::BAD_REQUEST, "the path must have no dot segments".into()))
}

/// A front end that resolves dot segments would let one escape the endpoint's path.
fn climbs(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    decoded.split(['/', '\\']).any(|segment| matches!(segment.split(';').next(), Some("." | "..")))
}

pub fn own_groups(user: &User) -> impl Iterator<Item = &String> {
    user.groups.iter().filter(|group| !IMPLIED_GROUPS.contains(&group.as_str()))
}

/// Removes the caller's credentials and identity headers, and impersonates the authenticated user.
pub fn impersonate(headers: &mut HeaderMap, user: &User) -> Result<(), Refusal> {
    let protocols: Vec<_> = websocket_protocols(headers)
        .filter(|protocol| !protocol.starts_with(WEBSOCKET_BEARER))
        .collect();
    let protocols = exact_value(&protocols.join(", "));
    remove_all(headers, |name| {
        [AUTHORIZATION, COOKIE, SEC_WEBSOCKET_PROTOCOL].contains(name)
            || name.as_str().starts_with(IMPERSONATE_PREFIX)
    });
    headers.extend(protocols.map(|protocols| (SEC_WEBSOCKET_PROTOCOL, protocols)));

    let names = own_groups(user).map(|group| (IMPERSONATE_GROUP, group_in_member(group)));
    for (header, name) in names.chain([(IMPERSONATE_USER, user_in_member(&user.username))]) {
        let unfit = || Refusal(StatusCode::FORBIDDEN, format!("{name:?} does not fit in a header"));
        headers.append(header, exact_value(name).ok_or_else(unfit)?);
    }
    Ok(())
}

/// Sanitizes a member's response, so that it cannot affect the caller's session with the hub. `base` is
/// the path of the member's proxy.
pub fn response(status: StatusCode, headers: &mut HeaderMap, base: &str) -> Result<(), Refusal> {
    let refusal = |message: &str| Refusal(StatusCode::BAD_GATEWAY, message.into());
    if status == StatusCode::UNAUTHORIZED {
        return Err(refusal(
            "the member answered 401; unless that came from a Pod or a node, the federation's account has gone: join or register the cluster again",
        ));
    }
    headers.remove(SET_COOKIE);
    // Clients follow a redirect with their token, to any host, or to any path of the hub.
    if let Some(location) = headers.remove(LOCATION) {
        let is_inside = |target: &&str| {
            let path = target.split(['?', '#']).next().unwrap_or_default();
            path.starts_with('/') && !path.starts_with("//") && !climbs(path)
        };
        let inside = location.to_str().ok().filter(is_inside);
        match inside.and_then(|target| HeaderValue::try_from(format!("{base}{target}")).ok()) {
            Some(location) => drop(headers.insert(LOCATION, location)),
            None if status.is_redirection() => {
                return Err(refusal("the member redirects elsewhere"));
            }
            None => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn a_path_goes_on_as_it_is_unless_it_climbs() {
        let uri = target("/a%2Fb/..c", Some("command=a%20b&command=..")).ok().unwrap();
        assert_eq!(uri, "/a%2Fb/..c?command=a%20b&command=..");
        assert_eq!(target("", None).ok().unwrap(), "/");
        for path in ["/..", "/a/./b", "/%2e%2E/b", "/a%2f..%2fb", "/a%5c..", "/..;x/b"] {
            assert!(target(path, None).is_err(), "{path}");
        }
    }

    #[test]
    fn the_member_hears_only_the_hubs_word_on_who_is_calling() {
        let protocols = "base64url.bearer.authorization.k8s.io.c2VjcmV0, v5.channel.k8s.io";
        let mut sent = headers(&[
            ("accept", "*/*"),
            ("authorization", "Bearer secret"),
            ("cookie", "session=secret"),
            ("impersonate-user", "root"),
            ("impersonate-group", "system:masters"),
            ("impersonate-extra-scopes", "all"),
            ("sec-websocket-protocol", protocols),
        ]);
        let groups = vec!["sre".into(), "system:authenticated".into()];
        assert!(impersonate(&mut sent, &User { username: "ada".into(), groups }).is_ok());
        let expected = [
            ("accept", "*/*"),
            ("impersonate-user", "ada"),
            ("impersonate-group", "sre"),
            ("sec-websocket-protocol", "v5.channel.k8s.io"),
        ];
        assert_eq!(sent, headers(&expected));
        for username in ["", "admin ", "a\nb"] {
            let user = User { username: username.into(), groups: vec![] };
            assert!(impersonate(&mut sent, &user).is_err());
        }
    }

    #[test]
    fn an_administrator_has_no_system_name_in_a_member() {
        let (mut sent, groups) = (HeaderMap::new(), vec!["system:masters".into()]);
        assert!(impersonate(&mut sent, &User { username: "system:admin".into(), groups }).is_ok());
        let expected =
            [("impersonate-user", "flotilla:admin"), ("impersonate-group", "flotilla:admins")];
        assert_eq!(sent, headers(&expected));
    }

    #[test]
    fn a_redirect_stays_inside_the_member() {
        let mut inside = headers(&[("location", "/logs/?a=..")]);
        assert!(response(StatusCode::FOUND, &mut inside, "/base").is_ok());
        assert_eq!(inside[LOCATION], "/base/logs/?a=..");
        for location in ["https://evil.invalid/", "//evil.invalid", "/../secrets", "../secrets"] {
            let mut outside = headers(&[("location", location)]);
            assert!(response(StatusCode::FOUND, &mut outside, "/base").is_err(), "{location}");
        }
    }
}
