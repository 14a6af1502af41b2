//! The apiserver's configuration for encryption at rest.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::rand::{SystemRandom, generate};
use serde_json::{Value, json};

use crate::Result;

/// What an earlier release's configuration may lack. An override may give each cluster its own
/// password, and a snapshot may be of a Secret.
const LATER_RESOURCES: [&str; 3] = [
    "overridepolicies.policy.karmada.io",
    "clusteroverridepolicies.policy.karmada.io",
    "resourcesnapshots.flotilla.io",
];

/// Works are included because they carry copies of Secrets.
pub(crate) fn new_config() -> Result<String> {
    let key: [u8; 32] =
        generate(&SystemRandom::new()).map_err(|_| rcgen::Error::RingUnspecified)?.expose();
    let provider =
        json!({"secretbox": {"keys": [{"name": "key1", "secret": BASE64_STANDARD.encode(key)}]}});
    let resources = [&["secrets", "works.work.karmada.io"][..], &LATER_RESOURCES].concat();
    let config = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": resources, "providers": [provider]}],
    });
    Ok(config.to_string())
}

/// `config` with the later resources encrypted as its Secrets are, if they were left out. Those that are
/// stored in the clear stay readable.
pub(crate) fn upgraded(config: &str) -> Option<String> {
    let mut config: Value = serde_saphyr::from_str(config).ok()?;
    let entries = config.get_mut("resources")?.as_array_mut()?;
    let entry_for = |names: &[&str]| {
        entries.iter().find(|entry| {
            let mut listed = entry["resources"].as_array().into_iter().flatten();
            listed.any(|name| names.iter().any(|wanted| name == wanted))
        })
    };
    let is_missing = |name: &&str| {
        let whole_group = format!("*.{}", name.split_once('.').unwrap_or_default().1);
        entry_for(&[name, &whole_group, "*.*"]).is_none()
    };
    let missing = Vec::from_iter(LATER_RESOURCES.into_iter().filter(is_missing));
    if missing.is_empty() {
        return None;
    }
    let mut providers = entry_for(&["secrets"])?["providers"].as_array()?.clone();
    if !providers.iter().any(|provider| provider.get("identity").is_some()) {
        providers.push(json!({"identity": {}}));
    }
    entries.push(json!({"resources": missing, "providers": providers}));
    Some(config.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_configuration_gains_the_later_resources_once_and_under_the_same_key() {
        let key = json!({"secretbox": {"keys": [{"name": "key1", "secret": "c2VjcmV0"}]}});
        let earlier =
            json!({"resources": ["secrets", "works.work.karmada.io"], "providers": [key]});
        let once = upgraded(&json!({"resources": [earlier]}).to_string()).unwrap();
        let added = json!({"resources": LATER_RESOURCES, "providers": [key, {"identity": {}}]});
        assert_eq!(once, json!({"resources": [earlier, added]}).to_string());
        assert_eq!(upgraded(&once), None);
        assert_eq!(upgraded(&new_config().unwrap()), None);
    }
}
