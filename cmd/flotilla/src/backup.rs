//! `flotilla backup` and `restore`, for a hub that `up` runs.

use std::path::PathBuf;

use anyhow::{Context, Result};
use flotilla_local::{StopSignals, backup};

use crate::{
    terminal::{one_line, quoted, say},
    up::{DataDirArgs, ProgramArgs},
};

#[derive(clap::Args)]
pub struct Args {
    /// The backup. It holds the hub's keys and every member's credentials
    file: PathBuf,
    #[command(flatten)]
    data: DataDirArgs,
    #[command(flatten)]
    programs: ProgramArgs,
}

pub async fn save(args: Args) -> Result<()> {
    let root = args.data.root()?;
    let sources = args.programs.sources();
    let saved = StopSignals::catch()?.or(backup::save(&root, &args.file, &sources)).await;
    saved.context("interrupted; nothing was written")??;
    say(format_args!("Saved {}. Keep it as you would the hub's keys.", args.file.display()));
    Ok(())
}

pub async fn restore(args: Args) -> Result<()> {
    let (root, sources) = (args.data.root()?, args.programs.sources());
    let restored = StopSignals::catch()?.or(backup::restore(&args.file, &root, &sources)).await;
    let time = one_line(&restored.context("interrupted; nothing was written")??);
    say(format_args!(
        "Restored the hub as it was at {time}. Start it with your usual flags:\n\n    flotilla up --data-dir {}\n\n\
         Whatever the members got since then is left alone. `flotilla drift` lists the copies that differ.\n\
         Repeat each `flotilla revoke` and `flotilla rotate-ca` that you ran since then.",
        quoted(&root)
    ));
    Ok(())
}
