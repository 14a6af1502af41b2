//! Generated Pod templates, and the kinds that have one.

use serde_json::{Value, json};

use super::dice::Dice;
use crate::harness::manifests::merged;

fn env(dice: &Dice) -> Value {
    let variable = |name: &str| {
        let from = dice.pick(json!([
            {"fieldRef": {"fieldPath": "metadata.name"}},
            {"secretKeyRef": {"name": "login", "key": dice.word(), "optional": dice.maybe(true)}},
            {"configMapKeyRef": {"name": "settings", "key": dice.word()}},
        ]));
        dice.pick(json!([{"name": name, "value": dice.text()}, {"name": name, "valueFrom": from}]))
    };
    let names = if dice.may_repeat { &["A", "B", "A", "C", "A"][..] } else { &["A", "B", "C"] };
    dice.some(names.iter().copied().map(variable).collect())
}

fn ports(dice: &Dice) -> Value {
    let second_name = if dice.may_repeat { 80 } else { 81 };
    dice.some(json!([
        {"name": "http", "containerPort": 80},
        {"name": "metrics", "containerPort": second_name},
        {"name": "dns", "containerPort": 53, "protocol": "UDP"},
        {"name": "dns-tcp", "containerPort": 53, "protocol": "TCP"},
    ]))
}

fn probe(dice: &Dice) -> Value {
    let handler = dice.pick(json!([
        {"httpGet": {"path": dice.maybe("/ready"), "port": dice.pick(json!([80, "http"]))}},
        {"exec": {"command": ["true"]}},
        {"tcpSocket": {"port": 80}},
        {"grpc": {"port": 90}},
    ]));
    merged(handler, json!({"periodSeconds": dice.maybe(3), "initialDelaySeconds": dice.maybe(0)}))
}

fn container(dice: &Dice, name: &str) -> Value {
    let requests =
        json!({"cpu": dice.pick(json!(["100m", 0.5, "1"])), "memory": dice.maybe("0.5Gi")});
    let stop = dice.pick(json!([{"exec": {"command": ["true"]}}, {"sleep": {"seconds": 1}}]));
    let mounts = json!([{"name": "data", "mountPath": "/a"}, {"name": "data", "mountPath": "/b", "subPath": dice.maybe("b")}]);
    json!({
        "name": name,
        "image": dice.pick(json!(["nginx", "nginx:1", "mirror.test/nginx:2"])),
        "args": dice.maybe(json!([dice.text(), dice.text()])),
        "env": env(dice),
        "envFrom": dice.maybe(json!([{"configMapRef": {"name": dice.word()}}])),
        "ports": dice.maybe(ports(dice)),
        "resources": dice.maybe(json!({"requests": requests, "limits": dice.maybe(json!({"cpu": 2}))})),
        "readinessProbe": dice.maybe(probe(dice)),
        "lifecycle": dice.maybe(json!({"preStop": stop})),
        "volumeMounts": dice.maybe(dice.some(mounts)),
        "securityContext": dice.maybe(json!({"runAsUser": dice.maybe(0), "readOnlyRootFilesystem": dice.maybe(false)})),
    })
}

fn template(dice: &Dice, restart_policy: &str) -> Value {
    let source = dice.pick(json!([
        {"emptyDir": {}},
        {"emptyDir": {"medium": "Memory"}},
        {"configMap": {"name": "settings", "defaultMode": dice.maybe(256)}},
        {"secret": {"secretName": "login"}},
        {"persistentVolumeClaim": {"claimName": "data"}},
        {"projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}},
    ]));
    let (second_ip, second_secret) =
        if dice.may_repeat { ("192.0.2.1", "a") } else { ("192.0.2.2", "b") };
    let aliases =
        json!([{"ip": "192.0.2.1", "hostnames": ["x"]}, {"ip": second_ip, "hostnames": ["y"]}]);
    let apart = json!([{"topologyKey": "zone", "labelSelector": dice.selector()}]);
    let spread = json!([{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": dice.selector()}]);
    let spec = json!({
        "restartPolicy": restart_policy,
        "containers": dice.some(json!([container(dice, "app"), container(dice, "helper")])),
        "initContainers": dice.maybe(json!([{"name": "init", "image": "busybox", "env": env(dice), "restartPolicy": dice.maybe("Always")}])),
        "volumes": [merged(source, json!({"name": "data"}))],
        "hostAliases": dice.maybe(dice.some(aliases)),
        "imagePullSecrets": dice.maybe(dice.some(json!([{"name": "a"}, {"name": second_secret}]))),
        "nodeSelector": dice.maybe(json!({"disk": dice.word(), "zone": dice.maybe("a")})),
        "tolerations": dice.maybe(json!([{"key": "gpu", "operator": "Exists", "effect": dice.maybe("NoSchedule")}])),
        "affinity": dice.maybe(json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}})),
        "topologySpreadConstraints": dice.maybe(spread),
        "serviceAccountName": dice.maybe(dice.word()),
        "automountServiceAccountToken": dice.maybe(false),
        "terminationGracePeriodSeconds": dice.maybe(5),
        "securityContext": dice.maybe(json!({"fsGroup": dice.maybe(7), "seccompProfile": dice.maybe(json!({"type": "RuntimeDefault"}))})),
    });
    let labels = json!({"app": dice.name, "track": dice.maybe(dice.word())});
    json!({"metadata": {"labels": labels, "annotations": dice.maybe(json!({"sum": dice.text()}))}, "spec": spec})
}

fn controller(dice: &Dice, more: Value) -> Value {
    let spec = json!({
        "selector": {"matchLabels": {"app": dice.name}},
        "template": template(dice, "Always"),
        "minReadySeconds": dice.maybe(5),
    });
    json!({"spec": merged(spec, more)})
}

fn replicas(dice: &Dice) -> Value {
    dice.maybe(dice.below(4))
}

pub fn deployment(dice: &Dice) -> Value {
    let rolling =
        json!({"maxSurge": dice.pick(json!([1, "50%"])), "maxUnavailable": dice.maybe(0)});
    let strategy = dice.pick(json!([null, {"type": "Recreate"}, {"rollingUpdate": rolling}]));
    let more = json!({"replicas": replicas(dice), "strategy": strategy, "paused": dice.maybe(true), "revisionHistoryLimit": dice.maybe(0)});
    controller(dice, more)
}

pub fn stateful_set(dice: &Dice) -> Value {
    let fixed = dice.fixed();
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let partition = json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 1}});
    let more = json!({
        "replicas": replicas(dice),
        "serviceName": "db",
        "podManagementPolicy": fixed.maybe("Parallel"),
        "volumeClaimTemplates": fixed.maybe(json!([{"metadata": {"name": "own"}, "spec": claim}])),
        "updateStrategy": dice.pick(json!([null, {"type": "OnDelete"}, partition])),
        "persistentVolumeClaimRetentionPolicy": dice.maybe(json!({"whenScaled": "Delete"})),
        "ordinals": dice.maybe(json!({"start": 1})),
    });
    controller(dice, more)
}

pub fn daemon_set(dice: &Dice) -> Value {
    let surge = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    controller(
        dice,
        json!({"updateStrategy": dice.pick(json!([null, {"type": "OnDelete"}, surge]))}),
    )
}

pub fn replica_set(dice: &Dice) -> Value {
    controller(dice, json!({"replicas": replicas(dice)}))
}

pub fn replication_controller(dice: &Dice) -> Value {
    let mut controller = replica_set(dice);
    controller["spec"]["selector"] = json!({"app": dice.name});
    controller
}

fn job_spec(dice: &Dice, fixed: &Dice) -> Value {
    let rule = json!({"action": "FailJob", "onExitCodes": {"operator": "In", "values": [2]}});
    let mode = fixed.pick(json!([
        {},
        {"completions": 4},
        {"completions": 4, "completionMode": "Indexed"},
        {"podFailurePolicy": {"rules": [rule]}},
    ]));
    let spec = json!({
        "template": template(fixed, "Never"),
        "backoffLimit": fixed.maybe(0),
        "parallelism": dice.maybe(dice.below(6)),
        "suspend": dice.maybe(dice.flag()),
        "activeDeadlineSeconds": dice.maybe(600),
    });
    merged(spec, mode)
}

pub fn job(dice: &Dice) -> Value {
    json!({"spec": job_spec(dice, &dice.fixed())})
}

pub fn cron_job(dice: &Dice) -> Value {
    let job = merged(job_spec(dice, dice), json!({"ttlSecondsAfterFinished": dice.maybe(60)}));
    json!({"spec": {
        "schedule": dice.pick(json!(["@daily", "5 4 * * *"])),
        "timeZone": dice.maybe("Etc/UTC"),
        "concurrencyPolicy": dice.maybe("Forbid"),
        "successfulJobsHistoryLimit": dice.maybe(0),
        "jobTemplate": {"spec": job},
    }})
}

pub fn pod(dice: &Dice) -> Value {
    let mut spec = template(&dice.fixed(), "OnFailure")["spec"].take();
    // Neither apiserver fills it in, and a projected token needs it.
    spec["serviceAccountName"] = "default".into();
    spec["containers"][0]["image"] = dice.pick(json!(["nginx:1", "nginx:2"]));
    json!({"spec": spec})
}
