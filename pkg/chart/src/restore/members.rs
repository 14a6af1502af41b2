//! What a restore makes for each member of etcd, worked out from the chart's StatefulSet.

use flotilla_local::programs::MinorVersion;
use serde_json::{Value, json};

use crate::{
    Error, Result,
    pods::{items, text},
};

/// Those of etcd's flags that its data records.
const MEMBERSHIP: [&str; 4] =
    ["--name=", "--initial-cluster=", "--initial-cluster-token=", "--initial-advertise-peer-urls="];

pub struct EtcdMember {
    pub name: String,
    pub flags: Vec<String>,
    /// As the StatefulSet would create it.
    pub claim: Value,
    /// It writes what it reads to the claim's volume.
    pub pod: Value,
}

/// `serve` is that Deployment's container, which has Flotilla's image.
pub fn of(etcd: &Value, serve: &Value) -> Vec<EtcdMember> {
    let (template, namespace) = (&etcd["spec"]["template"], &etcd["metadata"]["namespace"]);
    let container = &template["spec"]["containers"][0];
    let command = || items(&container["command"]).map(text);
    let flag = |prefix| command().find_map(|word| word.strip_prefix(prefix)).unwrap_or_default();
    let member = |name: &str| {
        let claim = &etcd["spec"]["volumeClaimTemplates"][0];
        let volume = text(&claim["metadata"]["name"]);
        let claim_name = format!("{volume}-{name}");
        let mut labels = template["metadata"]["labels"].clone();
        let claim = json!({"metadata": {"namespace": namespace, "name": claim_name, "labels": labels}, "spec": claim["spec"]});

        labels["app.kubernetes.io/component"] = "restore".into();
        let mut spec = template["spec"].clone();
        for constraint in spec["topologySpreadConstraints"].as_array_mut().into_iter().flatten() {
            constraint["labelSelector"] = json!({"matchLabels": labels});
        }
        spec["restartPolicy"] = "Never".into();
        spec["terminationGracePeriodSeconds"] = 1.into();
        spec["volumes"] =
            json!([{"name": volume, "persistentVolumeClaim": {"claimName": claim_name}}]);
        spec["containers"] = json!([{
            "name": "restore",
            "image": serve["image"],
            "command": ["flotilla", "receive", flag("--data-dir=")],
            "stdin": true,
            "stdinOnce": true,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "resources": container["resources"],
            "securityContext": container["securityContext"],
            "volumeMounts": Vec::from_iter(items(&container["volumeMounts"]).filter(|mount| mount["name"] == volume)),
        }]);
        let pod = json!({"metadata": {"namespace": namespace, "name": format!("{name}-restore"), "labels": labels}, "spec": spec});
        let flags =
            MEMBERSHIP.map(|prefix| prefix.to_owned() + &flag(prefix).replace("$(POD_NAME)", name));
        EtcdMember { name: name.into(), flags: flags.into(), claim, pod }
    };
    flag("--initial-cluster=")
        .split(',')
        .filter_map(|entry| Some(member(entry.split_once('=')?.0)))
        .collect()
}

/// etcd opens the data of its own minor version and of the one before. Only the image's tag tells which it is.
pub fn check_version(etcd: &Value, backup: MinorVersion) -> Result<()> {
    let image = text(&etcd["spec"]["template"]["spec"]["containers"][0]["image"]);
    let tag = image.split('@').next().and_then(|name| name.rsplit_once(':'));
    match tag.and_then(|(_, tag)| MinorVersion::parse(tag.trim_start_matches('v'))) {
        Some(chart) if chart != backup && chart != backup.next() => {
            Err(Error::EtcdVersion { backup, chart })
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backup_needs_its_own_etcd_or_the_next() {
        for (image, backup, fits) in [
            ("registry.example/etcd:3.6.5-0", "3.6", true),
            ("registry.example/etcd:v3.6.5@sha256:00", "3.5", true),
            ("registry.example/etcd:v3.6.5@sha256:00", "3.4", false),
            ("registry.example:5000/etcd:3.5.16", "3.6", false),
            ("registry.example:5000/etcd", "3.4", true),
        ] {
            let etcd = json!({"spec": {"template": {"spec": {"containers": [{"image": image}]}}}});
            assert_eq!(
                check_version(&etcd, MinorVersion::parse(backup).unwrap()).is_ok(),
                fits,
                "{image} {backup}"
            );
        }
    }
}
