//! The command lines of the stock programs.

use std::{
    env,
    ffi::OsString,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use super::{AUDIT_POLICY_FILE, DIRECT_KUBECONFIG, ENCRYPTION_FILE, FRONT_PROXY_NAME, Role};
use crate::{DataDir, programs::ETCD};

const HUB_CONTROLLERS: &str = "garbagecollector,namespace,serviceaccount-token,csrsigning,csrcleaner,tokencleaner,clusterrole-aggregation,ttl-after-finished";
const BARE_CONTROLLERS: &str = "garbagecollector,namespace,serviceaccount,serviceaccount-token,root-ca-cert-publisher,clusterrole-aggregation";
const WORKLOAD_CONTROLLERS: &str = "deployment,replicaset,statefulset,daemonset,job,cronjob,disruption,endpoint,endpointslice,\
     pvc-protection,pv-protection";
/// Admission plugins that wait on a controller which only a full member runs.
const CONTROLLER_PLUGINS: &str = "ServiceAccount,StorageObjectInUseProtection";
/// Those that would judge or fill in a template by the hub's classes, when each member has its own.
const CLASS_PLUGINS: &str =
    "PersistentVolumeClaimResize,Priority,RuntimeClass,DefaultStorageClass,DefaultIngressClass";
/// With both families the hub takes any member's Service. Nothing is ever sent to these addresses.
const HUB_SERVICE_RANGES: &str = "10.96.0.0/12,fd00:10:96::/108";

/// The apiserver's socket to etcd, in the programs' working directory, which only the owner can enter.
/// Over TLS, the many handshakes would cost etcd seconds at each start. etcd insists on a port.
pub const ETCD_SOCKET: &str = "client.sock:0";

/// For an apiserver whose etcd cannot be asked for a watch's progress. With streaming lists, it
/// would fail every watch that gives no resourceVersion.
pub const NO_STREAMING_LISTS: &str = "--feature-gates=WatchList=false";

/// Stops an apiserver from reading all of etcd every five minutes, to compare it with its cache. That
/// is most of what an idle hub would cost. `None` for a version that would refuse the flag. Blocks.
pub fn no_cache_checks(apiserver: &Path) -> Option<String> {
    const GATE: &str = "DetectCacheInconsistency";
    let help =
        Command::new(apiserver).env_clear().arg("--help").stdin(Stdio::null()).output().ok()?;
    let has_gate = String::from_utf8_lossy(&help.stdout).contains(GATE);
    has_gate.then(|| format!("--feature-gates={GATE}=false"))
}

/// A program's whole environment.
pub fn environment(program: &str) -> Vec<(&'static str, OsString)> {
    // These tune the runtime of any Go program, and change nothing else.
    let tuning = ["GOGC", "GOMAXPROCS", "GOMEMLIMIT"]
        .into_iter()
        .filter_map(|name| Some((name, env::var_os(name)?)));
    // Before 3.5, etcd does not start on Arm without this.
    let is_etcd_on_arm = program == ETCD && cfg!(target_arch = "aarch64");
    tuning.chain(is_etcd_on_arm.then(|| ("ETCD_UNSUPPORTED_ARCH", "arm64".into()))).collect()
}

fn flags(dir: &DataDir, values: &[(&str, &str)], files: &[(&str, &str)]) -> Vec<String> {
    let values = values.iter().map(|(flag, value)| format!("--{flag}={value}"));
    values
        .chain(files.iter().map(|(flag, file)| format!("--{flag}={}", dir.path(file).display())))
        .collect()
}

pub fn etcd(dir: &DataDir, port: u16, peer_port: u16) -> Vec<String> {
    let (url, peer_url) =
        (format!("https://127.0.0.1:{port}"), format!("https://127.0.0.1:{peer_port}"));
    let values = [
        ("name", "flotilla"),
        ("listen-client-urls", &format!("{url},unix://{ETCD_SOCKET}")),
        ("advertise-client-urls", &url),
        ("listen-peer-urls", &peer_url),
        ("initial-advertise-peer-urls", &peer_url),
        ("initial-cluster", &format!("flotilla={peer_url}")),
        // Loopback is open to every local user, so both ports demand a certificate.
        ("client-cert-auth", "true"),
        ("peer-client-cert-auth", "true"),
        ("enable-grpc-gateway", "false"),
        ("logger", "zap"),
        ("snapshot-count", "10000"),
        ("quota-backend-bytes", "8589934592"),
    ];
    let files = [
        ("data-dir", "etcd"),
        ("cert-file", "pki/etcd.crt"),
        ("key-file", "pki/etcd.key"),
        ("trusted-ca-file", "pki/etcd-ca.crt"),
        ("peer-cert-file", "pki/etcd.crt"),
        ("peer-key-file", "pki/etcd.key"),
        ("peer-trusted-ca-file", "pki/etcd-ca.crt"),
    ];
    flags(dir, &values, &files)
}

pub fn apiserver(dir: &DataDir, role: Role, port: u16) -> Vec<String> {
    let (port, etcd) = (port.to_string(), format!("unix://{ETCD_SOCKET}"));
    let mut values = vec![
        ("etcd-servers", etcd.as_str()),
        ("secure-port", &port),
        ("bind-address", "127.0.0.1"),
        ("advertise-address", "127.0.0.1"),
        ("endpoint-reconciler-type", "none"),
        ("authorization-mode", "RBAC"),
        ("allow-privileged", "true"),
        ("profiling", "false"),
        // Otherwise open watches hold a shutdown up for a minute.
        ("shutdown-send-retry-after", "true"),
        ("service-account-issuer", "https://kubernetes.default.svc.cluster.local"),
        (
            "service-cluster-ip-range",
            if role == Role::Hub { HUB_SERVICE_RANGES } else { "10.112.0.0/16" },
        ),
        ("requestheader-allowed-names", FRONT_PROXY_NAME),
        ("requestheader-username-headers", "X-Remote-User"),
        ("requestheader-group-headers", "X-Remote-Group"),
        ("requestheader-uid-headers", "X-Remote-Uid"),
        ("requestheader-extra-headers-prefix", "X-Remote-Extra-"),
    ];
    values.push(match role {
        Role::Hub => ("enable-bootstrap-token-auth", "true"),
        // A sandbox's member has few clients, and queueing them costs an idle machine's CPU.
        _ => ("enable-priority-and-fairness", "false"),
    });
    if role == Role::Hub {
        // In MiB. The oldest file is deleted, so the log takes 250 MiB at most.
        values.extend([("audit-log-maxsize", "50"), ("audit-log-maxbackup", "4")]);
    }
    let disabled = match role {
        Role::Hub => format!("{CONTROLLER_PLUGINS},{CLASS_PLUGINS}"),
        Role::BareMember => CONTROLLER_PLUGINS.into(),
        Role::Member => String::new(),
    };
    values.push(("disable-admission-plugins", &disabled));
    let mut files = vec![
        ("encryption-provider-config", ENCRYPTION_FILE),
        ("tls-cert-file", "pki/apiserver.crt"),
        ("tls-private-key-file", "pki/apiserver.key"),
        ("client-ca-file", "pki/ca.crt"),
        ("service-account-key-file", "pki/service-account.pub"),
        ("service-account-signing-key-file", "pki/service-account.key"),
        ("requestheader-client-ca-file", "pki/front-proxy-ca.crt"),
        ("proxy-client-cert-file", "pki/front-proxy.crt"),
        ("proxy-client-key-file", "pki/front-proxy.key"),
    ];
    if role == Role::Hub {
        files.extend([
            ("audit-policy-file", AUDIT_POLICY_FILE),
            ("audit-log-path", "logs/audit.log"),
        ]);
    }
    flags(dir, &values, &files)
}

pub fn controller_manager(dir: &DataDir, role: Role, signing: Option<Duration>) -> Vec<String> {
    let controllers = match role {
        Role::Hub => HUB_CONTROLLERS.into(),
        Role::BareMember => BARE_CONTROLLERS.into(),
        Role::Member => format!("{BARE_CONTROLLERS},{WORKLOAD_CONTROLLERS}"),
    };
    let signing = signing.map(|duration| format!("{}ms", duration.as_millis()));
    let mut values = vec![
        ("controllers", controllers.as_str()),
        ("secure-port", "0"),
        ("leader-elect", "false"),
        ("kube-api-qps", "200"),
        ("kube-api-burst", "400"),
    ];
    values.extend(signing.as_deref().map(|duration| ("cluster-signing-duration", duration)));
    let files = [
        ("kubeconfig", DIRECT_KUBECONFIG),
        ("root-ca-file", "pki/ca.crt"),
        ("service-account-private-key-file", "pki/service-account.key"),
        // Client certificates only: a serving certificate from this authority could pose as the hub.
        ("cluster-signing-kube-apiserver-client-cert-file", "pki/signer.crt"),
        ("cluster-signing-kube-apiserver-client-key-file", "pki/ca.key"),
    ];
    flags(dir, &values, &files)
}
