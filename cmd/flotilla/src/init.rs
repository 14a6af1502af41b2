//! `flotilla init` and `deinit`: the hub's chart, under the flags of karmadactl's commands.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    pin::pin,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::PossibleValuesParser;
use flotilla_api::names::SYSTEM_NAMESPACE;
use flotilla_chart::{Gateway, Install, Release};
use flotilla_control::Client;
use flotilla_local::{StopSignals, pki, programs};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::time::timeout;

use crate::{
    flags::{GoStyleBool, OwnClusterArgs, positive_duration},
    fleet::version,
    terminal::{note, quoted, say},
    up::ProgramArgs,
};

const RELEASE: &str = "flotilla";
const CANCELLATION: Duration = Duration::from_secs(10);
const KUBECONFIG: &str = "karmada-apiserver.config";

#[derive(clap::Args)]
struct HostArgs {
    /// The hub's namespace in the host cluster
    #[arg(short, long, value_name = "NAME", default_value = SYSTEM_NAMESPACE)]
    namespace: String,
    #[command(flatten)]
    cluster: OwnClusterArgs,
    #[command(flatten)]
    programs: ProgramArgs,
    /// Check the request, and write nothing
    #[arg(long, go_switch = false)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct InitArgs {
    /// Flotilla's image, which a first run needs
    #[arg(long, value_name = "IMAGE")]
    image: Option<String>,
    /// The hub's port on the nodes [default: 32443]
    #[arg(short, long, value_name = "PORT")]
    port: Option<u16>,
    /// The names by which users reach the nodes, separated by commas. The first goes into the kubeconfig
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = pki::check_host)]
    cert_external_dns: Vec<String>,
    /// Their addresses [default: those of the first nodes]
    #[arg(long, value_name = "ADDRESSES", value_delimiter = ',', value_parser = pki::check_host)]
    cert_external_ip: Vec<String>,
    /// With 3, every other program runs twice. It cannot change later [default: 1]
    #[arg(long, value_name = "COUNT", value_parser = PossibleValuesParser::new(["1", "3"]))]
    etcd_replicas: Option<String>,
    /// etcd's data is always in a PersistentVolumeClaim
    #[arg(long, value_name = "MODE", value_parser = ["PVC"])]
    etcd_storage_mode: Option<String>,
    /// The StorageClass of etcd's data [default: the cluster's default]
    #[arg(long, value_name = "NAME")]
    storage_classes_name: Option<String>,
    /// The size of each etcd volume [default: 10Gi]
    #[arg(long, value_name = "SIZE")]
    etcd_pvc_size: Option<String>,
    /// A mirror of the images of etcd, kube-apiserver and kube-controller-manager
    #[arg(long, value_name = "REGISTRY", alias = "kube-image-registry")]
    private_image_registry: Option<String>,
    /// The Secrets with which to pull the images, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    image_pull_secrets: Vec<String>,
    /// Any value of the chart, as Helm's --set takes it; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// A file of the chart's values; may be repeated
    #[arg(short = 'f', long, value_name = "FILE")]
    values: Vec<PathBuf>,
    /// The folder for the administrator's kubeconfig, karmada-apiserver.config [default: ~/.config/flotilla]
    #[arg(short = 'd', long, value_name = "DIR")]
    karmada_data: Option<PathBuf>,
    /// How long the Pods have to turn ready
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = positive_duration)]
    timeout: Duration,
    #[command(flatten)]
    host: HostArgs,
}

impl InitArgs {
    /// Only those that were given, so that a second run keeps the others.
    fn chart_values(&self) -> Value {
        let secrets =
            Vec::from_iter(self.image_pull_secrets.iter().map(|name| json!({"name": name})));
        let mode =
            self.etcd_replicas.as_ref().map(|count| if count == "3" { "ha" } else { "single" });
        let mut values = json!({});
        for (path, value) in [
            ("image", json!(self.image)),
            ("imagePullSecrets", json!(secrets)),
            ("mode", json!(mode)),
            ("etcd.storage.className", json!(self.storage_classes_name)),
            ("etcd.storage.size", json!(self.etcd_pvc_size)),
            ("registry", json!(self.private_image_registry)),
        ] {
            if !value.is_null() && value != json!([]) {
                *path.split('.').fold(&mut values, |parent, key| &mut parent[key]) = value;
            }
        }
        values
    }
}

#[derive(clap::Args)]
pub struct DeinitArgs {
    /// Do not ask first
    #[arg(short, long, go_switch = false)]
    force: bool,
    #[command(flatten)]
    host: HostArgs,
}

pub async fn release(
    name: &str,
    namespace: &str,
    cluster: &OwnClusterArgs,
    programs: &ProgramArgs,
) -> Result<Release> {
    let route = cluster.route().await.context("the host cluster (--kubeconfig)")?;
    let client = Client::new(&route)?;
    let hub = version::of_hub(&client).await.context("the host cluster (--kubeconfig)")?;
    ensure!(
        hub.is_none(),
        "the kubeconfig leads to a Flotilla hub, which runs no Pods; give that of the host cluster (--kubeconfig)"
    );
    Ok(Release {
        name: name.into(),
        namespace: namespace.into(),
        client,
        kubeconfig: cluster.kubeconfig.clone().map(Into::into),
        context: cluster.context.clone(),
        sources: programs.sources(),
    })
}

pub async fn init(args: InitArgs) -> Result<()> {
    let HostArgs { namespace, cluster, programs, dry_run } = &args.host;
    let folder =
        args.karmada_data.clone().or_else(|| programs::user_folder("XDG_CONFIG_HOME", ".config"));
    let folder = folder.context("HOME is not set; give --karmada-data")?;
    let release = release(RELEASE, namespace, cluster, programs).await?;
    let unwritable = || format!("cannot write to {} (--karmada-data)", folder.display());
    // Before the install, so that it does not end with nowhere to put the kubeconfig.
    let draft = (!dry_run).then(|| draft_in(&folder)).transpose().with_context(unwritable)?;
    let request = Install {
        values: args.chart_values(),
        gateway: Gateway {
            port: args.port,
            names: args.cert_external_dns.clone(),
            addresses: args.cert_external_ip.clone(),
        },
        files: args.values.clone(),
        settings: args.set.clone(),
        timeout: args.timeout,
        dry_run: *dry_run,
    };
    let progress = |line: &str| say(line);
    let mut install = pin!(flotilla_chart::install(&release, &request, &progress));
    let Some(installed) = StopSignals::catch()?.or(&mut install).await else {
        // Helm got the Ctrl-C too, and needs its output read until it has unlocked the release.
        let _ = timeout(CANCELLATION, install).await;
        bail!("interrupted; run this again to finish");
    };
    let kubeconfig = installed?;
    let Some((kubeconfig, mut draft)) = kubeconfig.zip(draft) else { return Ok(()) };
    let file = folder.join(KUBECONFIG);
    draft.write_all(kubeconfig.as_bytes()).with_context(unwritable)?;
    if fs::read(&file).is_ok_and(|old| old != kubeconfig.as_bytes()) {
        // It may be all that leads to another hub.
        let (_, kept) = tempfile::Builder::new()
            .prefix(&format!("{KUBECONFIG}."))
            .tempfile_in(&folder)?
            .keep()?;
        fs::rename(&file, &kept).with_context(unwritable)?;
        say(format_args!("the earlier kubeconfig is now {}", kept.display()));
    }
    draft.persist(&file).with_context(unwritable)?;
    say(format_args!(
        "Flotilla is ready. To use it:\n\n    export KUBECONFIG={}",
        quoted(std::path::absolute(file)?)
    ));
    Ok(())
}

fn draft_in(folder: &Path) -> io::Result<NamedTempFile> {
    fs::create_dir_all(folder)?;
    NamedTempFile::new_in(folder).map_err(|error| error.kind().into())
}

pub async fn deinit(args: DeinitArgs) -> Result<()> {
    let HostArgs { namespace, cluster, programs, dry_run } = &args.host;
    let release = release(RELEASE, namespace, cluster, programs).await?;
    flotilla_chart::uninstall(&release, true).await?;
    if *dry_run {
        say("the hub can be removed (dry run: nothing was written)");
        return Ok(());
    }
    if !args.force {
        note(format_args!(
            "Stop the hub in {namespace}? Its data and its members' workloads stay. [y/N]"
        ));
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was removed");
    }
    flotilla_chart::uninstall(&release, false).await?;
    say(format_args!(
        "Removed the hub. Its keys and etcd's volumes stay in {namespace}, and `flotilla init` uses them again. Give it the same flags as before."
    ));
    Ok(())
}
