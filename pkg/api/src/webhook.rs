//! `config.karmada.io/v1alpha1`: HTTPS services that say what a kind means.

use std::borrow::Cow;

use k8s_openapi::{
    ByteString, ClusterResourceScope,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{CustomResource, CustomResourceExt, Resource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::rules;

/// Webhooks that take the place of the built-in rules for some kinds. It has no spec and no status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResourceInterpreterWebhookConfiguration {
    /// Its metadata.
    pub metadata: ObjectMeta,
    /// The webhooks.
    pub webhooks: Vec<Webhook>,
}

/// kube derives only kinds that have a spec, so this one lends its names and its schema.
mod with_spec {
    use super::*;

    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "config.karmada.io", version = "v1alpha1", category = "karmada-io")]
    #[kube(kind = "ResourceInterpreterWebhookConfiguration", root = "Configuration")]
    pub struct Fields {
        /// The webhooks.
        #[schemars(length(max = 100))]
        #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
        webhooks: Vec<Webhook>,
    }
}

impl ResourceInterpreterWebhookConfiguration {
    /// The kind's definition.
    pub fn crd() -> CustomResourceDefinition {
        let mut crd = with_spec::Configuration::crd();
        for root in crate::crds::schemas(&mut crd) {
            *root =
                root.properties.take().and_then(|mut own| own.remove("spec")).unwrap_or_default();
            root.description =
                Some("Webhooks that take the place of the built-in rules for some kinds.".into());
        }
        crd
    }
}

impl Resource for ResourceInterpreterWebhookConfiguration {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind(none: &()) -> Cow<'_, str> {
        with_spec::Configuration::kind(none)
    }

    fn group(none: &()) -> Cow<'_, str> {
        with_spec::Configuration::group(none)
    }

    fn version(none: &()) -> Cow<'_, str> {
        with_spec::Configuration::version(none)
    }

    fn plural(none: &()) -> Cow<'_, str> {
        with_spec::Configuration::plural(none)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// One webhook.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules::webhook()))]
pub struct Webhook {
    /// A DNS name of at least three parts, such as `workloads.example.com`.
    #[schemars(length(max = 253), pattern(rules::QUALIFIED_NAME))]
    pub name: String,
    /// How to reach it.
    pub client_config: ClientConfig,
    /// What it is asked about. Any one rule is enough.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub rules: Vec<WebhookRule>,
    /// How long a call may take. The default is 10.
    #[schemars(range(min = 1, max = 30))]
    pub timeout_seconds: Option<u32>,
    /// The versions of ResourceInterpreterContext that it reads. They must include `v1alpha1`.
    #[schemars(length(max = 16), inner(length(max = 63)))]
    pub interpreter_context_versions: Vec<String>,
}

/// A URL or a Service.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules::webhook_client()))]
pub struct ClientConfig {
    /// An https URL, without user, query or fragment.
    #[schemars(length(max = 2048))]
    pub url: Option<String>,
    /// A Service.
    pub service: Option<ServiceReference>,
    /// The PEM certificates that the webhook's must chain to. Without them, the system's.
    #[schemars(with = "Option<String>", extend("format" = "byte"))]
    pub ca_bundle: Option<ByteString>,
}

/// A path at one port of a Service.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceReference {
    /// Its namespace.
    #[schemars(pattern(rules::NAMESPACE))]
    pub namespace: String,
    /// Its name.
    #[schemars(pattern(rules::NAMESPACE))]
    pub name: String,
    /// The path. The default is `/`.
    #[schemars(pattern("^(/[^?# ]*)?$"))]
    pub path: Option<String>,
    /// The port. The default is 443.
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
}

/// Some operations on some kinds. In each list, `*` matches all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules::webhook_rule()))]
pub struct WebhookRule {
    /// The operations, such as InterpretReplica.
    #[schemars(length(min = 1, max = 8), inner(length(max = 32), pattern(rules::OPERATION)))]
    pub operations: Vec<String>,
    /// The API groups. The core group is the empty string.
    #[schemars(length(min = 1))]
    pub api_groups: Vec<String>,
    /// The versions, without their group.
    #[schemars(length(min = 1))]
    pub api_versions: Vec<String>,
    /// The kinds.
    #[schemars(length(min = 1))]
    pub kinds: Vec<String>,
}
