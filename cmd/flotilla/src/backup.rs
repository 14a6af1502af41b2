//! `flotilla backup` and `restore`, for a hub that `up` or the chart runs.

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use flotilla_api::names::SYSTEM_NAMESPACE;
use flotilla_chart::Release;
use flotilla_local::{StopSignals, backup};

use crate::{
    flags::OwnClusterArgs,
    init::release,
    terminal::{one_line, quoted, say},
    up::{DataDirArgs, ProgramArgs},
};

const AFTER_A_RESTORE: &str = "Whatever the members got since then is left alone. `flotilla drift` lists the copies that differ.\n\
    Repeat each `flotilla revoke` and `flotilla rotate-ca` that you ran since then.";

#[derive(clap::Args)]
#[command(mut_arg("kubeconfig", |flag| flag.requires("release")), mut_arg("context", |flag| flag.requires("release")))]
pub struct Args {
    /// The backup. It holds the hub's keys and every member's credentials
    file: PathBuf,
    #[command(flatten)]
    data: DataDirArgs,
    /// In place of a data directory, the Helm release of a hub in Kubernetes. That of `init` is flotilla
    #[arg(long, value_name = "NAME", conflicts_with = "data_dir")]
    release: Option<String>,
    /// The release's namespace
    #[arg(short, long, value_name = "NAME", default_value = SYSTEM_NAMESPACE, requires = "release")]
    namespace: String,
    #[command(flatten)]
    cluster: OwnClusterArgs,
    #[command(flatten)]
    programs: ProgramArgs,
}

impl Args {
    async fn release(&self) -> Result<Option<Release>> {
        let Some(name) = &self.release else { return Ok(None) };
        release(name, &self.namespace, &self.cluster, &self.programs).await.map(Some)
    }
}

pub async fn save(args: Args) -> Result<()> {
    let save = async {
        match args.release().await? {
            Some(release) => flotilla_chart::backup(&release, &args.file).await?,
            None => backup::save(&args.data.root()?, &args.file, &args.programs.sources()).await?,
        }
        anyhow::Ok(())
    };
    StopSignals::catch()?.or(save).await.context("interrupted; nothing was written")??;
    say(format_args!("Saved {}. Keep it as you would the hub's keys.", args.file.display()));
    Ok(())
}

pub async fn restore(args: Args) -> Result<()> {
    let release = args.release().await?;
    let mut signals = StopSignals::catch()?;
    let (time, next) = if let Some(release) = release {
        let restored =
            signals.or(flotilla_chart::restore(&release, &args.file, &|line| say(line))).await;
        (
            restored.context("interrupted; run this again")??,
            "Start it by setting the chart's value restoring=false.".into(),
        )
    } else {
        let (root, sources) = (args.data.root()?, args.programs.sources());
        let restored = signals.or(backup::restore(&args.file, &root, &sources)).await;
        let next = format!(
            "Start it with your usual flags:\n\n    flotilla up --data-dir {}",
            quoted(&root)
        );
        (restored.context("interrupted; nothing was written")??, next)
    };
    say(format_args!(
        "Restored the hub as it was at {}. {next}\n\n{AFTER_A_RESTORE}",
        one_line(&time)
    ));
    Ok(())
}

/// Runs in the Pods that `restore --release` makes.
pub fn receive(folder: &Path) -> Result<()> {
    let received = flotilla_chart::volume::receive(io::stdin().lock(), folder);
    received.with_context(|| format!("cannot fill {}", folder.display()))
}
