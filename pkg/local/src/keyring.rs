//! The keys and certificates of a hub whose programs run in Pods of their own, by file name.

use std::collections::BTreeMap;

use flotilla_api::names::ADMIN_GROUP;

use crate::{
    Result, encryption,
    kubeconfig::Kubeconfig,
    pki::{self, Authority, rotation},
    plane::FRONT_PROXY_NAME,
    programs::{APISERVER, ETCD},
};

pub type Files = BTreeMap<String, String>;

/// The names by which each program is reached.
pub struct Hosts {
    pub gateway: Vec<String>,
    pub apiserver: Vec<String>,
    pub etcd: Vec<String>,
}

/// All that must last as long as the hub's data.
pub fn new_keys() -> Result<Files> {
    let signing_key = pki::new_key()?;
    let mut files = Files::from([
        ("encryption.json".into(), encryption::new_config()?),
        ("service-account.pub".into(), pki::public_key(&signing_key)?),
        ("service-account.key".into(), signing_key),
    ]);
    for name in rotation::AUTHORITIES {
        let key = pki::new_key()?;
        files.insert(format!("{name}.crt"), pki::self_signed(name, &key)?);
        files.insert(format!("{name}.key"), key);
    }
    Ok(files)
}

/// All the files that the programs read, with new certificates, and an administrator's kubeconfig that leads to `url`.
pub fn certificates(keys: &Files, hosts: &Hosts, url: &str) -> Result<Files> {
    let (ca, etcd_ca) = (Authority::read("ca", keys)?, Authority::read("etcd-ca", keys)?);
    let user = &ca.client("system:admin", Some(ADMIN_GROUP))?;
    let kubeconfig =
        Kubeconfig { name: "flotilla", server: url, ca: &ca.certificate, user, proxy_url: None };
    // The keys cannot be edited, and this copy may cover more kinds.
    let config = rotation::file(keys, "encryption.json")?;
    let config = encryption::upgraded(config).unwrap_or_else(|| config.into());
    let mut files = Files::from([
        ("kubeconfig".into(), kubeconfig.to_yaml()),
        ("encryption.json".into(), config),
        ("signer.crt".into(), ca.own_certificate()),
    ]);
    // No Pod mounts the Secret of keys. It is immutable, so after a rotation a kubelet that has
    // cached it would give the earlier keys even to new Pods.
    for name in [
        "ca.crt",
        "ca.key",
        "etcd-ca.crt",
        "front-proxy-ca.crt",
        "service-account.key",
        "service-account.pub",
    ] {
        files.insert(name.into(), rotation::file(keys, name)?.into());
    }
    for (name, leaf) in [
        ("etcd", etcd_ca.peer(ETCD, &hosts.etcd)?),
        ("etcd-client", etcd_ca.client(APISERVER, None)?),
        ("apiserver", ca.server(APISERVER, &hosts.apiserver)?),
        ("controller-manager", ca.client("system:kube-controller-manager", None)?),
        ("gateway", ca.server("flotilla", &hosts.gateway)?),
        ("serve", ca.client("system:flotilla", Some("system:masters"))?),
        ("front-proxy", Authority::read("front-proxy-ca", keys)?.client(FRONT_PROXY_NAME, None)?),
    ] {
        files.insert(format!("{name}.crt"), leaf.certificate);
        files.insert(format!("{name}.key"), leaf.key);
    }
    Ok(files)
}
