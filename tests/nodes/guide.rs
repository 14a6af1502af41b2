//! Running the commands that a page of the docs gives.

use std::{fs, os::unix::fs::symlink, path::PathBuf, time::Duration};

use tokio::{process::Command, time::timeout};

use crate::harness::*;

/// That of the docs' own `helm --timeout`.
const LIMIT: Duration = Duration::from_secs(600);

/// A reader with a folder of their own, and a kubeconfig for one cluster.
pub struct Reader<'a> {
    pub folder: PathBuf,
    cluster: &'a Cluster,
}

impl<'a> Reader<'a> {
    pub fn new(name: &str, cluster: &'a Cluster) -> Self {
        let folder = folder(name);
        symlink(source("deploy"), folder.join("deploy")).unwrap();
        Self { folder, cluster }
    }

    /// Runs the one block of shell that contains `marker`, with the reader's own words in place of the page's.
    #[track_caller]
    pub fn follow(&self, page: &str, marker: &str, own_words: &[(&str, &str)]) {
        let text = fs::read_to_string(source(page)).unwrap();
        let blocks = shell_blocks(&text);
        let [block] = blocks.filter(|block| block.contains(marker)).collect::<Vec<_>>()[..] else {
            panic!("{page} must have one block with {marker:?}");
        };
        let script = own_words.iter().fold(block.to_owned(), |script, (pages, own)| {
            assert_contains(&script, pages);
            script.replace(pages, own)
        });
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", &script]).current_dir(&self.folder);
        bash.env("KUBECONFIG", &self.cluster.kubeconfig)
            .env("HOME", &self.folder)
            .kill_on_drop(true);
        let output = block_on(async { timeout(LIMIT, bash.output()).await }).unwrap().unwrap();
        let pods = || self.cluster.try_kubectl("get pods --all-namespaces").stdout;
        assert!(
            output.status.success(),
            "{script}\n{}\n{}",
            String::from_utf8_lossy(&output.stderr),
            pods()
        );
    }
}
