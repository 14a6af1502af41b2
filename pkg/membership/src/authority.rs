//! How a cluster that registers comes to trust the hub: it fetches the hub's authorities, which are
//! public, and keeps those whose hash it was given.

use flotilla_link::{Route, certificates, full, pem_bundle, relay};
use http::{Request, Uri};
use k8s_openapi::api::{
    core::v1::ConfigMap,
    rbac::v1::{Role, RoleBinding},
};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use x509_parser::{certificate::X509Certificate, prelude::FromDer};

use crate::{Error, Result, apiserver::Apiserver, namespace::system_metadata};

const NAMESPACE: &str = "kube-public";
const NAME: &str = "flotilla-hub-ca";
const PATH: &str = "/api/v1/namespaces/kube-public/configmaps/flotilla-hub-ca";
const HASH_PREFIX: &str = "sha256:";

/// The hash of a certificate's public key, in the form that kubeadm and karmadactl use.
fn hash(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
    Some(format!("{HASH_PREFIX}{}", hex::encode(digest(&SHA256, certificate.public_key().raw))))
}

pub fn parse_hash(text: &str) -> Result<String> {
    let digits = text.strip_prefix(HASH_PREFIX).and_then(|digits| hex::decode(digits).ok());
    let is_valid = digits.is_some_and(|bytes| bytes.len() == SHA256.output_len());
    is_valid.then(|| text.to_ascii_lowercase()).ok_or(Error::HashMalformed)
}

/// Publishes the authorities that `route` trusts, and returns their hashes.
pub(crate) async fn publish(hub: &Apiserver, route: &Route) -> Result<Vec<String>> {
    let Some(roots) = &route.config.root_cert else { return Ok(Vec::new()) };
    let metadata = system_metadata(Some(NAMESPACE), NAME);
    let map = json!({"metadata": metadata, "data": {"ca.crt": pem_bundle(roots)}});
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [NAME], "verbs": ["get"]});
    let rbac = "rbac.authorization.k8s.io";
    let binding = json!({
        "metadata": metadata,
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": NAME},
        "subjects": [{"apiGroup": rbac, "kind": "User", "name": "system:anonymous"}],
    });
    hub.ensure::<ConfigMap>(&map).await?;
    hub.ensure::<Role>(&json!({"metadata": metadata, "rules": [rule]})).await?;
    hub.ensure::<RoleBinding>(&binding).await?;
    // During a rotation, the new key has two certificates.
    let mut hashes = Vec::from_iter(roots.iter().filter_map(|root| hash(root)));
    hashes.dedup();
    Ok(hashes)
}

/// The published authorities that have one of `hashes`. Whoever answers is not yet trusted, so
/// the request carries no credential.
pub(crate) async fn fetch(route: &Route, hashes: &[String]) -> Result<Vec<Vec<u8>>> {
    let mut unverified = route.anonymous();
    unverified.config.accept_invalid_certs = true;
    // Or else the system's roots are loaded, which a small image may lack.
    unverified.config.root_cert = Some(Vec::new());
    let hub = Apiserver::hub(&unverified)?;
    let (link, mut request) = (hub.client.link(), Request::new(full("")));
    *request.uri_mut() = Uri::from_static(PATH);
    let read = async {
        let response = link.send(request).await.map_err(|error| error.to_string())?;
        if !response.status().is_success() {
            return Err(relay::read_failure(response).await);
        }
        let map: Value = relay::read_json(response.into_body()).await.unwrap_or_default();
        let bundle =
            map["data"]["ca.crt"].as_str().and_then(|bundle| certificates(bundle.as_bytes()));
        bundle.ok_or("its answer holds no certificate".into())
    };
    let read = tokio::time::timeout(link.timeout() * 2, read).await;
    let mut roots =
        read.unwrap_or_else(|_| Err("it did not answer".into())).map_err(Error::NoAuthority)?;
    roots.retain(|root| hash(root).is_some_and(|hash| hashes.contains(&hash)));
    if roots.is_empty() { Err(Error::HashMismatch) } else { Ok(roots) }
}
