//! Backing a release up, into the same kind of file as a data directory.

use std::{ffi::OsStr, fs, path::Path, process::Stdio};

use flotilla_local::{
    backup::{Draft, run},
    process::spawn,
    programs::{ETCDCTL, KUBECTL, MinorVersion},
};
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{
    Error, Release, Result,
    pods::{is_ready, text},
};

pub async fn backup(release: &Release, file: &Path) -> Result<()> {
    let draft = Draft::begin(file)?;
    let (keys, certificates) = (release.files("keys").await?, release.files("certificates").await?);
    let credentials = tempfile::Builder::new().permissions(crate::volume::private()).tempdir()?;
    for (files, name) in [
        (&keys, "etcd-ca.crt"),
        (&certificates, "etcd-client.crt"),
        (&certificates, "etcd-client.key"),
    ] {
        fs::write(credentials.path().join(name), files.get(name).map_or("", String::as_str))?;
    }
    let pods = release
        .client
        .of::<Pod>()
        .list::<Value>(&release.query(",app.kubernetes.io/component=etcd"))
        .await;
    let pod = pods.map_err(Error::request("list etcd's Pods"))?.into_iter().find(is_ready);
    let pod = text(&pod.ok_or(Error::NoEtcd)?["metadata"]["name"]).to_owned();

    let etcd = Etcd { release, pod, credentials };
    // This read needs a quorum, so the member has every write so far.
    etcd.run(&["--command-timeout=30s", "endpoint", "health"]).await?;
    let status =
        etcd.run(&["--command-timeout=30s", "endpoint", "status", "--write-out=json"]).await?;
    let status: Value = serde_json::from_slice(&status).unwrap_or_default();
    let version = MinorVersion::parse(text(&status[0]["Status"]["version"]));
    let version =
        version.ok_or(Error::Failed { program: ETCDCTL, message: "it gave no version".into() })?;
    etcd.run(&["snapshot".as_ref(), "save".as_ref(), draft.snapshot().as_os_str()]).await?;
    Ok(draft.finish_with(&keys, version)?)
}

struct Etcd<'a> {
    release: &'a Release,
    pod: String,
    credentials: TempDir,
}

impl Etcd<'_> {
    /// Runs etcdctl through a port-forward of its own, since kubectl may end with a reset connection.
    async fn run(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
        let mut etcdctl = self.release.program(ETCDCTL).await?;
        let mut kubectl = self.release.client_program(KUBECTL, "--context").await?;
        kubectl.args([
            "port-forward",
            "--address=127.0.0.1",
            &format!("pod/{}", self.pod),
            ":2379",
        ]);
        kubectl.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut forward, mut line) = (spawn(kubectl).await?, String::new());
        if let Some(output) = &mut forward.stdout {
            BufReader::new(output).read_line(&mut line).await?;
        }
        // The line is like `Forwarding from 127.0.0.1:41234 -> 2379`.
        let Some(address) = line.split(' ').nth(2) else {
            return Error::check(KUBECTL, forward.wait_with_output().await?)
                .and(Err(Error::NoEtcd));
        };
        etcdctl.current_dir(&self.credentials).arg(format!("--endpoints=https://{address}"));
        etcdctl.args([
            "--cacert=etcd-ca.crt",
            "--cert=etcd-client.crt",
            "--key=etcd-client.key",
            "--dial-timeout=30s",
        ]);
        Ok(run(etcdctl.args(arguments)).await?)
    }
}
