//! Keeping add-ons' webhooks, APIServices, admission policies and flow control from acting on the hub.
//!
//! [`inert`] gives each its harmless form. The gateway rewrites an object that calls a Service which
//! only members have, before it is stored. The leader's `addon` controller handles objects that a
//! policy claims, and writes that the gateway could not read or never saw.

mod conversion;

use flotilla_api::group_of;
use flotilla_control::{Api, Client, Error, Resource, Result};
use flotilla_interpreter::inert::{self, InertFacts, KINDS, Kind};
use k8s_openapi::api::core::v1::Service;
use serde_json::Value;

/// Each Service costs a request. The controller checks the rest.
const MAX_SERVICES: usize = 32;

/// Rewrites add-ons' objects. Every replica has one, for its gateway.
pub struct AddonRewriter {
    client: Client,
    relay_secret: conversion::SecretCache,
    converters: conversion::Cache,
}

/// The kind that a path is about, and the object's name unless it is the collection's.
fn target(path: &str) -> Option<(usize, Option<&str>)> {
    KINDS.iter().enumerate().find_map(|(index, (kind, api_version, _, plural))| {
        let rest = path.strip_prefix("/apis/")?.strip_prefix(api_version)?.strip_prefix('/')?;
        let name = match rest.strip_prefix(plural)? {
            "" => None,
            rest => Some(rest.strip_prefix('/').filter(|name| !name.contains('/'))?),
        };
        matches!(kind, Kind::Webhooks | Kind::ApiService | Kind::Crd).then_some((index, name))
    })
}

/// No Pod runs in the hub, so only an ExternalName or selectorless Service is reachable.
pub(crate) fn is_reachable(service: &Value) -> bool {
    service["spec"]["type"] == "ExternalName" || service["spec"]["selector"].is_null()
}

pub(crate) fn api(client: &Client, index: usize) -> Api {
    let (_, api_version, kind, plural) = KINDS[index];
    let (api_version, kind, plural) = (api_version.into(), kind.into(), plural.into());
    client.api(Resource { api_version, kind, plural, is_namespaced: false })
}

impl AddonRewriter {
    pub fn new(client: Client) -> Self {
        Self { client, relay_secret: Default::default(), converters: Default::default() }
    }

    /// Whether a request's body may need to be [rewritten](Self::rewrite).
    pub fn concerns(method: &str, path: &str, content_type: &str) -> bool {
        ["POST", "PUT", "PATCH"].contains(&method)
            && ["json", "yaml"].iter().any(|format| content_type.contains(format))
            && !content_type.contains("json-patch")
            && target(path).is_some()
    }

    /// The body to send in place of one that would have the hub call a Service of the members.
    pub async fn rewrite(
        &self,
        path: &str,
        content_type: &str,
        body: &[u8],
    ) -> Result<Option<Vec<u8>>> {
        // Clients send JSON even as an apply patch.
        let written = serde_json::from_slice::<Value>(body).ok();
        let (Some((index, name)), Some(written)) = (target(path), written) else { return Ok(None) };
        let (kind, mut body) = (KINDS[index].0, written.clone());
        match name.filter(|_| content_type.contains("merge-patch")) {
            Some(name) if kind != Kind::Webhooks => {
                let stored =
                    api(&self.client, index).get::<Value>("", name).await?.unwrap_or_default();
                let Some(mut wanted) = inert::patched(kind, &stored, &written) else {
                    return Ok(None);
                };
                let facts = self.facts(kind, &wanted).await?;
                inert::make_inert(kind, &mut wanted, &facts);
                inert::redirect(kind, &mut body, &stored, &wanted);
            }
            _ => {
                // A webhook may be inert because of its policy, which only the controller knows.
                if kind != Kind::Webhooks {
                    inert::restore(kind, &mut body);
                }
                let facts = self.facts(kind, &body).await?;
                inert::make_inert(kind, &mut body, &facts);
            }
        }
        Ok((body != written).then(|| body.to_string().into_bytes()))
    }

    /// The facts that do not depend on a policy. `object` must be in its original form.
    pub(crate) async fn facts(&self, kind: Kind, object: &Value) -> Result<InertFacts> {
        let mut facts = InertFacts::default();
        for (namespace, name) in inert::services(kind, object).into_iter().take(MAX_SERVICES) {
            match self.client.of::<Service>().get::<Value>(&namespace, &name).await {
                Ok(Some(service)) if is_reachable(&service) => {}
                Ok(_) | Err(Error::Name(_)) => facts.unreachable.push((namespace, name)),
                Err(error) => return Err(error),
            }
        }
        if kind == Kind::Crd && !facts.unreachable.is_empty() {
            facts.relay =
                self.relay(object["metadata"]["name"].as_str().unwrap_or_default()).await?;
        }
        Ok(facts)
    }
}

pub(crate) fn param_kind(policy: &Value) -> Option<(&str, &str)> {
    let param_kind = &policy["spec"]["paramKind"];
    Some((group_of(param_kind["apiVersion"].as_str()?), param_kind["kind"].as_str()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_readable_write_of_an_object_that_calls_services_is_looked_at() {
        let (json, services) = ("application/json", "/apis/apiregistration.k8s.io/v1/apiservices");
        for (method, rest, content_type, expected) in [
            ("POST", "", json, true),
            ("PATCH", "/v1.a", "application/apply-patch+yaml", true),
            ("PATCH", "/v1.a", "application/strategic-merge-patch+json", true),
            ("PATCH", "/v1.a", "application/json-patch+json", false),
            ("PUT", "/v1.a", "application/vnd.kubernetes.protobuf", false),
            ("PUT", "/v1.a/status", json, false),
            ("DELETE", "/v1.a", json, false),
        ] {
            let path = format!("{services}{rest}");
            assert_eq!(
                AddonRewriter::concerns(method, &path, content_type),
                expected,
                "{method} {rest}"
            );
        }
        assert!(!AddonRewriter::concerns("POST", "/api/v1/namespaces/a/secrets", json));
    }
}
