//! Installing the chart that is built into this program, with Helm.

mod gateway;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use flotilla_control::Query;
use flotilla_local::programs::HELM;
use include_dir::{Dir, include_dir};
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, Secret},
    storage::v1::StorageClass,
};
use serde_json::Value;
use tokio::process::Command;

pub use self::gateway::Gateway;
use crate::{Error, Progress, Release, Result, pods};

static CHART: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../deploy/charts/hub");

/// A request to install a hub, or to change one. A value that it lacks stays as it is.
pub struct Install {
    /// The chart's values that flags gave, other than the gateway's.
    pub values: Value,
    pub gateway: Gateway,
    /// Helm's `--values` and `--set`, which override those.
    pub files: Vec<PathBuf>,
    pub settings: Vec<String>,
    pub timeout: Duration,
    pub dry_run: bool,
}

/// Returns the administrator's kubeconfig, unless no hub was started.
pub async fn install(
    release: &Release,
    request: &Install,
    progress: Progress<'_>,
) -> Result<Option<String>> {
    let has_data = release.get::<Secret>("keys").await?.is_object();
    let folder = tempfile::tempdir()?;
    CHART.extract(&folder)?;
    let upgrade = |values| request.command(release, folder.path(), values);

    // Only Helm can say what the earlier values and the new ones come to.
    let rendered =
        run(upgrade(request.values.clone()).await?.args(["--dry-run=client", "--output=json"]))
            .await?;
    let rendered: Value = serde_json::from_slice(&rendered).unwrap_or_default();
    let (known, is_new) = (&rendered["config"], rendered["version"] == 1);
    let runs_a_hub = known["restoring"] != true && known["mode"] != "serve-only";
    if is_new && runs_a_hub && !has_data {
        let class = known["etcd"]["storage"]["className"].as_str();
        check_storage(release, class.filter(|name| !name.is_empty())).await?;
    }
    let mut nodes = None;
    if is_new && known["mode"] != "serve-only" {
        let listed = release.client.of::<Node>().list(&Query::default()).await;
        nodes = Some(listed.map_err(Error::request("list the nodes"))?);
    }
    let mut values = request.values.clone();
    values["gateway"] = request.gateway.values(&known["gateway"], nodes.as_deref())?;
    if has_data {
        progress(&format!("keeping the keys and the data of the hub in {}", release.namespace));
    }

    let mut upgrade = upgrade(values).await?;
    if request.dry_run {
        run(upgrade.arg("--dry-run=server")).await?;
        progress("the hub can be installed (dry run: nothing was written)");
        return Ok(None);
    }
    let timeout = format!("--timeout={}ms", request.timeout.as_millis());
    let Release { namespace, name, .. } = release;
    progress(&format!("installing the Helm release {namespace}/{name}, and waiting for its Pods"));
    tokio::select! {
        output = run(upgrade.args(["--wait", "--wait-for-jobs", &timeout])) => output?,
        never = pods::report(release, progress) => match never {},
    };
    match runs_a_hub {
        true => Ok(release.files("certificates").await?.remove("kubeconfig")),
        false => Ok(None),
    }
}

impl Install {
    async fn command(&self, release: &Release, chart: &Path, values: Value) -> Result<Command> {
        let values_file = chart.join("flags.json");
        fs::write(&values_file, values.to_string())?;
        let mut command = helm(release).await?;
        command.args(["upgrade", &release.name]).arg(chart);
        command.args(["--install", "--create-namespace", "--reset-then-reuse-values"]);
        for file in [&values_file].into_iter().chain(&self.files) {
            command.arg("--values").arg(file);
        }
        command.args(self.settings.iter().map(|setting| format!("--set={setting}")));
        Ok(command)
    }
}

/// The keys and etcd's volumes stay, since Helm does not own them.
pub async fn uninstall(release: &Release, dry_run: bool) -> Result<()> {
    let mut command = helm(release).await?;
    command.args(["uninstall", &release.name, "--wait"]).args(dry_run.then_some("--dry-run"));
    match run(&mut command).await {
        Err(Error::Failed { message, .. }) if message.contains("release: not found") => {
            Err(Error::NoHub(format!("Helm release {}/{}", release.namespace, release.name)))
        }
        done => done.map(drop),
    }
}

/// Helm is left to end by itself after Ctrl-C. If it were killed, the release would stay locked.
async fn helm(release: &Release) -> Result<Command> {
    release.client_program(HELM, "--kube-context").await
}

async fn run(helm: &mut Command) -> Result<Vec<u8>> {
    match Error::check(HELM, helm.output().await?) {
        Err(Error::Failed { message, .. }) if message.contains("image: none is published") => {
            Err(Error::NoImage)
        }
        output => output,
    }
}

/// Without storage, the install would only wait until its time is up.
async fn check_storage(release: &Release, class: Option<&str>) -> Result<()> {
    let (client, all) = (&release.client, Query::default());
    let classes = client.of::<StorageClass>().list::<Value>(&all).await;
    let classes = classes.map_err(Error::request("list the StorageClasses"))?;
    let Some(name) = class else {
        let is_default = |class: &Value| {
            class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"]
                == "true"
        };
        return classes.iter().any(is_default).then_some(()).ok_or(Error::NoStorageClass);
    };
    if classes.iter().any(|class| class["metadata"]["name"] == name) {
        return Ok(());
    }
    // Volumes that were made by hand may name a class that has no object.
    let volumes = client.of::<PersistentVolume>().list::<Value>(&all).await;
    let volumes = volumes.map_err(Error::request("list the volumes"))?;
    let has_volume = volumes.iter().any(|volume| volume["spec"]["storageClassName"] == name);
    has_volume.then_some(()).ok_or_else(|| Error::UnknownStorageClass(name.into()))
}
