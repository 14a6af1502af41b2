//! What the built-in kinds refer to.

use flotilla_api::{binding::Dependency, endpoints::SERVICE_NAME, names, selector::LabelSelector};
use serde_json::Value;

use crate::{
    json::{group_kind, items, text},
    operators::path,
    pod,
};

/// Each kind, and where a Pod spec names one.
const IN_A_POD: [(&str, &str); 15] = [
    ("ServiceAccount", "serviceAccountName"),
    ("ConfigMap", "*ontainers.env.valueFrom.configMapKeyRef.name"),
    ("ConfigMap", "*ontainers.envFrom.configMapRef.name"),
    ("ConfigMap", "volumes.configMap.name"),
    ("ConfigMap", "volumes.projected.sources.configMap.name"),
    ("Secret", "*ontainers.env.valueFrom.secretKeyRef.name"),
    ("Secret", "*ontainers.envFrom.secretRef.name"),
    ("Secret", "imagePullSecrets.name"),
    ("Secret", "volumes.secret.secretName"),
    ("Secret", "volumes.azureFile.secretName"),
    ("Secret", "volumes.projected.sources.secret.name"),
    ("Secret", "volumes.*.secretRef.name"),
    ("Secret", "volumes.csi.nodePublishSecretRef.name"),
    ("PersistentVolumeClaim", "volumes.persistentVolumeClaim.claimName"),
    ("ServiceAccount", "serviceAccount"),
];

pub fn named(api_version: &str, kind: &str, name: &str) -> Dependency {
    let (api_version, kind) = (api_version.into(), kind.into());
    Dependency { api_version, kind, name: Some(name.into()), ..Dependency::default() }
}

fn at(object: &Value, kind: &str, pattern: &str) -> Vec<Dependency> {
    let names = path::find(object, pattern).into_iter().filter_map(Value::as_str);
    names.filter(|name| !name.is_empty()).map(|name| named("v1", kind, name)).collect()
}

pub fn of_pod(spec: &Value) -> Vec<Dependency> {
    let mut found = Vec::new();
    for dependency in IN_A_POD.iter().flat_map(|(kind, pattern)| at(spec, kind, pattern)) {
        // Every namespace already has these two objects.
        let is_everywhere = [("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")]
            .contains(&(&dependency.kind, dependency.name.as_deref().unwrap_or_default()));
        if !is_everywhere && !found.contains(&dependency) {
            found.push(dependency);
        }
    }
    found
}

pub fn of(object: &Value) -> Vec<Dependency> {
    match group_kind(object) {
        ("networking.k8s.io", "Ingress") => at(object, "Secret", "spec.tls.secretName"),
        ("multicluster.x-k8s.io", "ServiceImport") => {
            let service = names::derived_service(text(&object["metadata"]["name"]));
            let match_labels = [(SERVICE_NAME.into(), service.clone())].into();
            let slices = Dependency {
                name: None,
                label_selector: Some(LabelSelector { match_labels, ..LabelSelector::default() }),
                ..named("discovery.k8s.io/v1", "EndpointSlice", "")
            };
            vec![named("v1", "Service", &service), slices]
        }
        _ => {
            let mut found = pod::spec(object).map(of_pod).unwrap_or_default();
            // A StatefulSet's controller makes the claims that its templates name.
            for claim in items(&object["spec"]["volumeClaimTemplates"]) {
                let own = named("v1", "PersistentVolumeClaim", text(&claim["metadata"]["name"]));
                found.retain(|dependency| *dependency != own);
            }
            found
        }
    }
}
