//! Reading the Secret in which Helm records a release.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use flotilla_api::keys::annotation;
use flotilla_control::Key;
use flotilla_policy::helm::copy_name;
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// The statuses in which a release runs hooks without its policies, each with its hook event.
pub const PENDING: [(&str, &str); 4] = [
    ("pending-install", "pre-install"),
    ("pending-upgrade", "pre-upgrade"),
    ("pending-rollback", "pre-rollback"),
    ("uninstalling", "post-delete"),
];
/// A Secret holds 1 MiB, and charts compress by less than this.
const MAX_RELEASE_BYTES: u64 = 32 << 20;
/// With the limits on each, this bounds the memory that one release can take.
const MAX_POLICIES: usize = 200;
const POLICY_VERSION: &str = "policy.karmada.io/v1alpha1";
const ROLLOUT_VERSION: &str = "flotilla.io/v1alpha1";

#[derive(Deserialize)]
struct Release {
    info: Value,
    #[serde(default)]
    manifest: String,
    #[serde(default)]
    hooks: Vec<Hook>,
}

#[derive(Deserialize)]
struct Hook {
    #[serde(default)]
    events: Vec<String>,
}

pub struct Author {
    pub user: String,
    pub groups: Vec<String>,
}

fn is_pending(secret: &Value) -> bool {
    let labels = &secret["metadata"]["labels"];
    labels["owner"] == "helm" && PENDING.iter().any(|(status, _)| labels["status"] == *status)
}

/// Who wrote a release, if it is pending. An admission policy keeps these annotations from being forged.
pub fn author(secret: &Value) -> Option<Author> {
    let note = |key| secret["metadata"]["annotations"][key].as_str();
    let groups =
        note(annotation::GROUPS).unwrap_or_default().split('\n').filter(|group| !group.is_empty());
    let user = note(annotation::USER).filter(|user| is_pending(secret) && !user.is_empty())?;
    Some(Author { user: user.into(), groups: groups.map(Into::into).collect() })
}

/// The JSON patch that names the requester in a pending release. A write that leaves the release
/// unchanged, such as a controller's, must not give it the writer's rights.
pub fn author_patch(request: &Value) -> Option<Value> {
    let (new, old, requester) = (&request["object"], &request["oldObject"], &request["userInfo"]);
    if !is_pending(new) || (is_pending(old) && old["data"] == new["data"]) {
        return None;
    }
    let groups = Vec::<String>::deserialize(&requester["groups"]).unwrap_or_default();
    let mut notes = new["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    notes.insert(annotation::USER.into(), requester["username"].clone());
    notes.insert(annotation::GROUPS.into(), groups.join("\n").into());
    Some(json!({"op": "add", "path": "/metadata/annotations", "value": notes}))
}

fn decode(secret: &Value) -> Option<Release> {
    // Helm encodes it once, and the Secret again.
    let stored = BASE64_STANDARD.decode(secret["data"]["release"].as_str()?).ok()?;
    let compressed = BASE64_STANDARD.decode(stored).ok()?;
    let mut text = Vec::new();
    GzDecoder::new(&compressed[..]).take(MAX_RELEASE_BYTES).read_to_end(&mut text).ok()?;
    serde_json::from_slice(&text).ok()
}

pub fn is_override(policy: &Value) -> bool {
    policy["kind"].as_str().is_some_and(|kind| kind.ends_with("OverridePolicy"))
}

/// The copies of a release's policies, overrides first. There are none unless a hook needs them.
pub fn hook_policies(secret: &Value) -> Vec<Value> {
    let needs_copies = |release: &Release| {
        let mut due = PENDING.iter().filter(|(status, _)| release.info["status"] == *status);
        due.any(|(_, event)| {
            release.hooks.iter().flat_map(|hook| &hook.events).any(|name| name == event)
        })
    };
    let Some(release) = decode(secret).filter(needs_copies) else { return Vec::new() };
    let objects = policies_in(&release, secret);
    let mut copies =
        Vec::from_iter(objects.iter().filter_map(|object| copy(object, &secret["metadata"])));
    copies.sort_by_key(|copy| !is_override(copy));
    let count = copies.partition_point(is_override);
    let (overrides, policies) = copies.split_at_mut(count);
    // The chart's own overrides may not exist, and their copies must be seen before any hook is sent.
    for policy in policies {
        let namespace = &policy["metadata"]["namespace"];
        let beside = overrides.iter().filter(|other| other["metadata"]["namespace"] == *namespace);
        let names = beside.filter_map(|other| other["metadata"]["name"].as_str());
        let names = Vec::from_iter(names.map(String::from));
        let listed = &mut policy["spec"]["dependentOverrides"];
        let mut others = Vec::<String>::deserialize(&*listed).unwrap_or_default();
        others.retain(|name| !names.contains(&copy_name(name)));
        *listed = [names, others].concat().into();
    }
    copies
}

/// A release's propagation and override policies, each namespaced one with its namespace.
pub fn policies(secret: &Value) -> Vec<Value> {
    decode(secret).map(|release| policies_in(&release, secret)).unwrap_or_default()
}

/// The namespaces and names of a release's rollout policies.
pub fn rollouts(secret: &Value) -> Vec<Key> {
    let key = |policy: Value| {
        let own = policy["metadata"]["namespace"].as_str().filter(|name| !name.is_empty());
        let namespace = match policy["kind"].as_str()? {
            "RolloutPolicy" => own.or(secret["metadata"]["namespace"].as_str())?,
            "ClusterRolloutPolicy" => "",
            _ => return None,
        };
        Some(Key::new(namespace, policy["metadata"]["name"].as_str()?))
    };
    let release = decode(secret);
    release.iter().flat_map(|own| documents(own, ROLLOUT_VERSION)).filter_map(key).collect()
}

fn documents<'a>(release: &'a Release, api_version: &'a str) -> impl Iterator<Item = Value> + 'a {
    let texts = release.manifest.split("\n---").filter(move |text| text.contains(api_version));
    let objects = texts.take(MAX_POLICIES).filter_map(parse_policy);
    objects.filter(move |object| object["apiVersion"] == api_version)
}

fn policies_in(release: &Release, secret: &Value) -> Vec<Value> {
    let complete = |mut policy: Value| {
        let kind = policy["kind"].as_str()?;
        let own = policy["metadata"]["namespace"].as_str().filter(|name| !name.is_empty());
        let namespace = match kind {
            "PropagationPolicy" | "OverridePolicy" => {
                own.or(secret["metadata"]["namespace"].as_str())
            }
            "ClusterPropagationPolicy" | "ClusterOverridePolicy" => None,
            _ => return None,
        };
        let namespace = json!(namespace);
        policy["metadata"].as_object_mut()?.insert("namespace".into(), namespace);
        Some(policy)
    };
    documents(release, POLICY_VERSION).filter_map(complete).collect()
}

fn parse_policy(document: &str) -> Option<Value> {
    let options = serde_saphyr::options! {
        // Aliases let a few lines expand to any size.
        budget: serde_saphyr::budget! { max_total_scalar_bytes: 256 << 10, max_nodes: 10_000 },
    };
    serde_saphyr::from_str_with_options(document, options).ok()
}

fn copy(object: &Value, release: &Value) -> Option<Value> {
    let (kind, own) = (object["kind"].as_str()?, &object["metadata"]);
    let (home, secret) = (release["namespace"].as_str()?, release["name"].as_str()?);
    let mut options: Map<_, _> = own["annotations"].as_object().cloned().unwrap_or_default();
    options.retain(|key, _| key.starts_with("flotilla.io/"));
    options.insert(annotation::HELM_RELEASE.into(), format!("{home}/{secret}").into());
    let mut metadata = json!({"name": copy_name(own["name"].as_str()?), "annotations": options});
    if let Some(namespace) = own["namespace"].as_str() {
        metadata["namespace"] = namespace.into();
    }
    let mut spec = object["spec"].as_object()?.clone();
    spec.retain(|field, _| !["preemption", "activationPreference"].contains(&field.as_str()));
    Some(json!({"apiVersion": POLICY_VERSION, "kind": kind, "metadata": metadata, "spec": spec}))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};

    use super::*;

    const MANIFEST: &str = "---
# Source: shop/templates/policies.yaml
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: shop}
spec: {preemption: Always, dependentOverrides: [site, theirs]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: policy.karmada.io/v1alpha1}
---
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata: {name: site}
spec: {}
---
apiVersion: flotilla.io/v1alpha1
kind: RolloutPolicy
metadata: {name: stages}
";

    fn secret(status: &str, event: &str) -> Value {
        let release = json!({"info": {"status": status}, "manifest": MANIFEST, "hooks": [{"events": [event]}]});
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(release.to_string().as_bytes()).unwrap();
        let data = BASE64_STANDARD.encode(BASE64_STANDARD.encode(encoder.finish().unwrap()));
        let labels = json!({"owner": "helm", "status": status});
        json!({"metadata": {"namespace": "shop", "name": "v1", "labels": labels}, "data": {"release": data}})
    }

    #[test]
    fn policies_are_copied_only_for_a_hook_that_runs_without_them() {
        for (status, event, count) in [
            ("pending-install", "pre-install", 2),
            ("pending-install", "post-install", 0),
            ("pending-upgrade", "pre-install", 0),
            ("uninstalling", "post-delete", 2),
            ("deployed", "pre-install", 0),
        ] {
            assert_eq!(hook_policies(&secret(status, event)).len(), count, "{status} {event}");
        }
        let copies = hook_policies(&secret("pending-install", "pre-install"));
        assert_eq!(copies[0]["metadata"]["name"], "helm-hooks.site");
        assert_eq!(copies[1]["metadata"]["namespace"], "shop");
        assert_eq!(rollouts(&secret("pending-install", "")), [Key::new("shop", "stages")]);
        assert_eq!(copies[1]["spec"], json!({"dependentOverrides": ["helm-hooks.site", "theirs"]}));
    }

    #[test]
    fn a_policy_whose_aliases_expand_without_bound_is_not_read() {
        let mut text = format!("a0: &a0 {}\n", "x".repeat(1000));
        for level in 1..=3 {
            assert!(parse_policy(&text).is_some(), "{level}");
            let items = vec![format!("*a{}", level - 1); 10].join(", ");
            text += &format!("a{level}: &a{level} [{items}]\n");
        }
        assert_eq!(parse_policy(&text), None);
    }

    #[test]
    fn only_whoever_makes_a_release_pending_or_changes_it_is_its_author() {
        let new = secret("pending-install", "pre-install");
        for (old, is_author) in [
            (Value::Null, true),
            (secret("deployed", "pre-install"), true),
            (secret("pending-install", "test"), true),
            (new.clone(), false),
        ] {
            let request = json!({"object": new, "oldObject": old, "userInfo": {"username": "ada"}});
            assert_eq!(author_patch(&request).is_some(), is_author);
        }
    }
}
