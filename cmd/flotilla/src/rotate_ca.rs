//! `flotilla rotate-ca`.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use flotilla_local::{DataDir, keyring::Files, pki::rotation};

use crate::{terminal::say, up::DataDirArgs};

const STARTED: &str = "From its next start, the hub signs with new authorities, and still trusts the earlier ones.\n\
    Agents follow by themselves. Once they have, and users have new kubeconfigs, run this again with --finish.";
const FINISHED: &str =
    "From its next start, the hub trusts only its newest authorities. Take a new backup then.";

#[derive(clap::Args)]
pub struct Args {
    /// End the overlap: nothing that the earlier authorities signed works any more
    #[arg(long)]
    finish: bool,
    #[command(flatten)]
    data: DataDirArgs,
    /// In place of a data directory, a folder with the files of the chart's Secret NAME-keys
    #[arg(long, value_name = "DIR", conflicts_with = "data_dir")]
    keys_dir: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let (folder, dir) = match &args.keys_dir {
        Some(folder) => (folder.clone(), None),
        None => {
            let root = args.data.root()?;
            ensure!(root.join("format").exists(), flotilla_local::Error::NoData(root));
            ensure!(!DataDir::is_in_use(&root), "the hub is running; stop it first");
            (root.join("pki"), Some(DataDir::open(&root)?))
        }
    };
    let mut files = Files::new();
    for name in rotation::FILES {
        let path = folder.join(name);
        let text = fs::read_to_string(&path);
        files.insert(name.into(), text.with_context(|| format!("cannot read {}", path.display()))?);
    }
    let writes = if args.finish { rotation::finish(&files)? } else { rotation::start(&files)? };
    for (name, text) in writes {
        match &dir {
            Some(dir) => drop(dir.write(&format!("pki/{name}"), &text)?),
            None => fs::write(folder.join(&name), text)
                .with_context(|| format!("cannot write {name}"))?,
        }
    }
    say(if args.finish { FINISHED } else { STARTED });
    Ok(())
}
