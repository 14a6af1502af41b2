//! Routes from kubeconfig files, and back.

use std::{env, path::Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use serde_json::{Value, json};

use crate::{Proxy, Route, RouteError, pem_bundle};

const NOT_A_KUBECONFIG: &str = "it is not a kubeconfig, but some other kind of object";

/// Loads a context, by default the current one. Without a path, `KUBECONFIG` or `~/.kube/config` is read.
pub async fn load(path: Option<&Path>, context: Option<&str>) -> Result<Route, RouteError> {
    let from_environment = || env::var("KUBECONFIG").ok().filter(|paths| !paths.is_empty());
    let origin = (path.map(|path| path.display().to_string()).or_else(from_environment))
        .unwrap_or_else(|| "~/.kube/config".into());
    let unusable = |problem: String| RouteError::Kubeconfig { origin: origin.clone(), problem };
    let explain = |error| match error {
        KubeconfigError::ReadConfig(cause, path) => RouteError::ReadKubeconfig { path, cause },
        // The parser's own message quotes the input, which holds keys and tokens.
        KubeconfigError::Parse(error) => unusable(match error.location() {
            Some(at) => format!("it is malformed at line {}, column {}", at.line(), at.column()),
            None => "it is malformed".into(),
        }),
        KubeconfigError::KindMismatch | KubeconfigError::ApiVersionMismatch => {
            unusable(NOT_A_KUBECONFIG.into())
        }
        other => unusable(other.to_string()),
    };
    let mut file = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(explain)?;
    if file.kind.as_deref().is_some_and(|kind| !["", "Config"].contains(&kind)) {
        return Err(unusable(NOT_A_KUBECONFIG.into()));
    }

    let current = file.current_context.as_deref().filter(|name| !name.is_empty());
    let known = match Vec::from_iter(file.contexts.iter().map(|context| context.name.as_str())) {
        names if names.is_empty() => "it defines no context".into(),
        names => format!("its contexts are: {}", names.join(", ")),
    };
    let no_current = || unusable(format!("it has no current context ({known})"));
    let name = context.or(current).ok_or_else(no_current)?;
    let chosen = (file.contexts.iter().find(|context| context.name == name))
        .and_then(|context| context.context.as_ref())
        .ok_or_else(|| RouteError::NoContext {
            origin: origin.clone(),
            name: name.into(),
            known,
        })?;
    let options = KubeConfigOptions { context: Some(name.into()), ..KubeConfigOptions::default() };

    let cluster = (file.clusters.iter_mut().find(|cluster| cluster.name == chosen.cluster))
        .and_then(|cluster| cluster.cluster.as_mut())
        .ok_or_else(|| unusable(format!("it has no cluster {:?}", chosen.cluster)))?;
    // Handle the proxy here, because kube lets NO_PROXY cancel an explicit proxy.
    let proxy_url = cluster.proxy_url.take().filter(|url| !url.is_empty());
    let proxy = proxy_url.as_deref().map(Proxy::parse).transpose();
    let proxy = proxy.map_err(|error| unusable(error.to_string()))?;
    if let Some(server) = cluster.server.as_mut().filter(|server| !server.contains("://")) {
        server.insert_str(0, "https://");
    }
    let config = Config::from_custom_kubeconfig(file, &options).await.map_err(explain)?;
    // The address is shown in messages, and stored where more people can read it.
    if config.cluster_url.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        return Err(unusable("its server's URL must not hold a user or password".into()));
    }
    Ok(Route { proxy, ..Route::new(config) })
}

/// The other contexts with the same user as `context`. Rancher writes one for each route to a cluster.
pub fn contexts_of_same_user(path: Option<&Path>, context: Option<&str>) -> Vec<String> {
    let file = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from).unwrap_or_default();
    let chosen = context.or(file.current_context.as_deref());
    let users = (file.contexts.iter())
        .filter_map(|named| Some((named.name.as_str(), named.context.as_ref()?.user.as_ref()?)));
    let (own, others): (Vec<_>, Vec<_>) = users.partition(|(name, _)| Some(*name) == chosen);
    let same = others.into_iter().filter(|(_, user)| own.iter().any(|(_, own)| own == user));
    same.map(|(name, _)| name.into()).collect()
}

/// The route that a Pod has to its own cluster, if this process is in one.
pub fn in_cluster() -> Option<Route> {
    Config::incluster().ok().map(Route::new)
}

/// A kubeconfig with one context, `name`, that takes `route`. It holds the route's credentials.
pub fn render(name: &str, route: &Route) -> Value {
    let config = &route.config;
    let bundle = config.root_cert.as_deref().map(|roots| BASE64_STANDARD.encode(pem_bundle(roots)));
    let mut cluster = json!({
        "server": route.endpoint(),
        "certificate-authority-data": bundle,
        "insecure-skip-tls-verify": config.accept_invalid_certs.then_some(true),
        "tls-server-name": config.tls_server_name,
        "proxy-url": route.proxy.as_ref().map(Proxy::url_with_credentials),
    });
    if let Some(fields) = cluster.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": config.default_namespace}}],
        "users": [{"name": name, "user": config.auth_info}],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn failure(text: &str, context: Option<&str>) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        load(Some(file.path()), context).await.err().unwrap().to_string()
    }

    #[track_caller]
    fn assert_says_without_secret(message: &str, expected: &str) {
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }

    #[tokio::test]
    async fn a_malformed_file_is_named_by_line_and_never_quoted() {
        let text = "users:\n- name: a\n  user: {token: hunter2\nclusters: [";
        let message = failure(text, None).await;
        assert_says_without_secret(&message, "at line");
        assert!(!message.contains('\n'), "{message}");
    }

    #[tokio::test]
    async fn a_credential_plugins_output_is_never_quoted() {
        for script in ["echo hunter2; exit 1", "echo '[hunter2'"] {
            let version = "client.authentication.k8s.io/v1";
            let exec = json!({"apiVersion": version, "command": "sh", "args": ["-c", script]});
            let mut config = Config::new("http://127.0.0.1:1".parse().unwrap());
            config.auth_info = serde_json::from_value(json!({"exec": exec})).unwrap();
            let message = crate::Link::new(&Route::new(config)).err().unwrap().to_string();
            assert_says_without_secret(&message, "credential plugin");
        }
    }

    #[tokio::test]
    async fn a_password_in_the_servers_url_is_refused_and_never_quoted() {
        let text = "contexts: [{name: a, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: 'https://u:hunter2@host'}}]";
        assert_says_without_secret(&failure(text, Some("a")).await, "user or password");
    }

    #[tokio::test]
    async fn an_unknown_context_lists_the_known_ones() {
        let text = "contexts: [{name: prod, context: {cluster: c}}]";
        let message = failure(text, Some("edge")).await;
        let expected = r#"it has no context "edge" (its contexts are: prod)"#;
        assert!(message.ends_with(expected), "{message}");
    }
}
