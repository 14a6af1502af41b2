//! Restoring a backup into a release that was installed with `restoring=true`, and so runs nothing.
//!
//! An empty Secret of certificates comes first, and the keys come last. In between, the chart's Job
//! refuses to make keys, so no hub starts on half of a restore, and the restore may be run again.

mod members;

use std::{fs, path::Path, time::Duration};

use flotilla_api::MetaExt;
use flotilla_control::{Api, Partial};
use flotilla_local::{
    backup::{Unpacked, restore_member},
    programs::KUBECTL,
};
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, StatefulSet},
        core::v1::{PersistentVolumeClaim, Pod, Secret},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use self::members::EtcdMember;
use crate::{
    Error, Progress, Release, Result,
    pods::{self, text},
    volume,
};

/// In the Secret of keys. The chart passes it to `serve --restore-id`.
const RESTORE_ID: &str = "restore-id";
const POLL: Duration = Duration::from_millis(500);
/// Long enough to provision a volume and pull an image.
const POD_TIMEOUT: Duration = Duration::from_secs(600);

/// Returns when the backup was taken.
pub async fn restore(release: &Release, file: &Path, progress: Progress<'_>) -> Result<String> {
    let folder = tempfile::Builder::new().permissions(volume::private()).tempdir()?;
    let backup = Unpacked::open(file, folder.path())?;
    let mut keys = backup.keys()?;
    let (etcd, serve) =
        (release.get::<StatefulSet>("etcd").await?, release.get::<Deployment>("serve").await?);
    if etcd.is_null() {
        return Err(release.lacks("StatefulSet", "etcd"));
    }
    if etcd["spec"]["replicas"] != 0 || serve["spec"]["replicas"] != 0 {
        return Err(Error::NotRestoring);
    }
    members::check_version(&etcd, backup.etcd)?;
    let members = members::of(&etcd, &serve["spec"]["template"]["spec"]["containers"][0]);
    begin(release, &members).await?;

    // All at once, so that the scheduler spreads their volumes as it would etcd's.
    let (claims, pods) = (release.client.of::<PersistentVolumeClaim>(), release.client.of::<Pod>());
    for member in &members {
        match claims.create(&member.claim).await {
            Err(error) if !error.is_conflict() => {
                Err(Error::request("create etcd's claim")(error))?
            }
            _ => remove(&pods, &member.pod).await?,
        }
        pods.create(&member.pod).await.map_err(Error::request("create a Pod"))?;
    }
    for member in &members {
        progress(&format!("filling the volume of {}", member.name));
        tokio::select! {
            filled = fill(release, &backup, member) => filled?,
            never = pods::report(release, progress) => match never {},
        }
    }

    keys.insert(RESTORE_ID.into(), Uuid::new_v4().to_string());
    let metadata = json!({"namespace": release.namespace, "name": release.part("keys")});
    let secret = json!({"metadata": metadata, "immutable": true, "stringData": keys});
    release
        .client
        .of::<Secret>()
        .create(&secret)
        .await
        .map_err(Error::request("store the keys"))?;
    Ok(backup.time)
}

/// Fails if anything of another hub is in the way.
async fn begin(release: &Release, members: &[EtcdMember]) -> Result<()> {
    let certificates = release.get::<Secret>("certificates").await?;
    for (part, is_there) in [
        ("keys", release.get::<Secret>("keys").await?.is_object()),
        ("certificates", certificates["data"].is_object()),
    ] {
        if is_there {
            return Err(Error::Exists(format!("Secret {}", release.part(part))));
        }
    }
    if certificates.is_object() {
        return Ok(());
    }
    for member in members {
        let (claims, name) =
            (release.client.of::<PersistentVolumeClaim>(), text(&member.claim["metadata"]["name"]));
        let found = claims.get::<Partial>(&release.namespace, name).await;
        if found.map_err(Error::request("read etcd's claim"))?.is_some() {
            return Err(Error::Exists(format!("PersistentVolumeClaim {name}")));
        }
    }
    let empty =
        json!({"metadata": {"namespace": release.namespace, "name": release.part("certificates")}});
    release
        .client
        .of::<Secret>()
        .create(&empty)
        .await
        .map(drop)
        .map_err(Error::request("create a Secret"))
}

async fn fill(release: &Release, backup: &Unpacked, member: &EtcdMember) -> Result<()> {
    restore_member(backup, "data", &member.flags, &release.sources).await?;
    let data = backup.folder.join("data");
    let packed = volume::pack(&data)?;
    fs::remove_dir_all(data)?;

    let (pods, name) = (release.client.of::<Pod>(), text(&member.pod["metadata"]["name"]));
    until(&pods, &member.pod, |pod| pod["status"]["phase"] != "Pending").await?;
    let mut attach = release.client_program(KUBECTL, "--context").await?;
    attach.args(["attach", "--stdin", "--quiet", name]).stdin(packed).kill_on_drop(true);
    Error::check(KUBECTL, attach.output().await?)?;
    let ended = until(&pods, &member.pod, |pod| pod["status"]["phase"] != "Running").await?;
    if ended["status"]["phase"] != "Succeeded" {
        let state = &ended["status"]["containerStatuses"][0]["state"]["terminated"];
        let problem =
            flotilla_link::one_line(state["message"].as_str().unwrap_or("it was stopped"));
        return Err(Error::Volume { name: name.into(), problem });
    }
    remove(&pods, &member.pod).await
}

async fn remove(pods: &Api, pod: &Value) -> Result<()> {
    let found = until(pods, pod, |_| true).await?;
    if let Ok(Partial { metadata }) = serde_json::from_value(found)
        && !metadata.is_deleting()
    {
        let any_version = ObjectMeta { resource_version: None, ..metadata };
        pods.delete(&any_version).await.map_err(Error::request("delete a Pod"))?;
    }
    until(pods, pod, Value::is_null).await.map(drop)
}

/// Waits until the Pod passes `test`. One that is absent is null.
async fn until(pods: &Api, pod: &Value, test: impl Fn(&Value) -> bool) -> Result<Value> {
    let [namespace, name] = ["namespace", "name"].map(|field| text(&pod["metadata"][field]));
    let deadline = Instant::now() + POD_TIMEOUT;
    while Instant::now() < deadline {
        let found = pods.get(namespace, name).await.map_err(Error::request("read a Pod"))?;
        let found = found.unwrap_or_default();
        if test(&found) {
            return Ok(found);
        }
        sleep(POLL).await;
    }
    Err(Error::Volume { name: name.into(), problem: "it is taking too long".into() })
}
