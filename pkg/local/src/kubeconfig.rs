//! Writing kubeconfigs.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::pki::Leaf;

/// A kubeconfig with one context and everything inline.
pub struct Kubeconfig<'a> {
    pub name: &'a str,
    pub server: &'a str,
    pub ca: &'a str,
    pub user: &'a Leaf,
    pub proxy_url: Option<&'a str>,
}

impl Kubeconfig<'_> {
    pub fn to_yaml(&self) -> String {
        let (name, encode) = (self.name, |pem: &str| BASE64_STANDARD.encode(pem));
        let mut cluster =
            json!({"server": self.server, "certificate-authority-data": encode(self.ca)});
        if let Some(url) = self.proxy_url {
            cluster["proxy-url"] = url.into();
        }
        let user = json!({"client-certificate-data": encode(&self.user.certificate), "client-key-data": encode(&self.user.key)});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "users": [{"name": name, "user": user}],
        });
        // Each value stays on one line, as kubectl writes it and scripts expect.
        let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
        // JSON is YAML too.
        serde_saphyr::to_string_with_options(&config, options)
            .unwrap_or_else(|_| config.to_string())
    }
}
