//! The apiserver's configuration for encryption at rest.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::rand::{SystemRandom, generate};
use serde_json::{Value, json};

use crate::Result;

/// An override may give each cluster its own password.
const OVERRIDES: [&str; 2] =
    ["overridepolicies.policy.karmada.io", "clusteroverridepolicies.policy.karmada.io"];

/// Works are included because they carry copies of Secrets.
pub(crate) fn new_config() -> Result<String> {
    let key: [u8; 32] =
        generate(&SystemRandom::new()).map_err(|_| rcgen::Error::RingUnspecified)?.expose();
    let provider =
        json!({"secretbox": {"keys": [{"name": "key1", "secret": BASE64_STANDARD.encode(key)}]}});
    let resources = [&["secrets", "works.work.karmada.io"][..], &OVERRIDES].concat();
    let config = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": resources, "providers": [provider]}],
    });
    Ok(config.to_string())
}

/// `config` with the overrides encrypted as its Secrets are, if they were left out. Those that are
/// stored in the clear stay readable.
pub(crate) fn with_overrides(config: &str) -> Option<String> {
    let mut config: Value = serde_saphyr::from_str(config).ok()?;
    let entries = config.get_mut("resources")?.as_array_mut()?;
    let entry_for = |names: &[&str]| {
        entries.iter().find(|entry| {
            let mut listed = entry["resources"].as_array().into_iter().flatten();
            listed.any(|name| names.iter().any(|wanted| name == wanted))
        })
    };
    let is_missing = |name: &&str| entry_for(&[name, "*.policy.karmada.io", "*.*"]).is_none();
    let missing = Vec::from_iter(OVERRIDES.into_iter().filter(is_missing));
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
    fn an_earlier_configuration_gains_the_overrides_once_and_under_the_same_key() {
        let key = json!({"secretbox": {"keys": [{"name": "key1", "secret": "c2VjcmV0"}]}});
        let earlier =
            json!({"resources": ["secrets", "works.work.karmada.io"], "providers": [key]});
        let upgraded = with_overrides(&json!({"resources": [earlier]}).to_string()).unwrap();
        let added = json!({"resources": OVERRIDES, "providers": [key, {"identity": {}}]});
        assert_eq!(upgraded, json!({"resources": [earlier, added]}).to_string());
        assert_eq!(with_overrides(&upgraded), None);
        assert_eq!(with_overrides(&new_config().unwrap()), None);
    }
}
