//! Moving etcd's data to a later minor version. A copy is converted, and the original stays as the backup.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::task::spawn_blocking;
use tracing::info;

use super::{ETCD_VERSION_FILE, Plane, flags};
use crate::{
    DataDir, Error, Result, ports,
    programs::{ETCD, MinorVersion, version_of},
};

const DATA: &str = "etcd/member";
/// Inside `etcd`, which may be a file system of its own, so that a rename puts the copy in place.
const STAGING: &str = "etcd/upgrade";
/// Holds the copy's version, from when it is complete.
const CONVERTED: &str = "etcd/upgrade/converted";
const METRICS_TIMEOUT: Duration = Duration::from_secs(5);

/// The version of the data in `root`, or the one that it has once an interrupted upgrade is finished.
pub fn etcd_version(root: &Path) -> Option<MinorVersion> {
    let read = |name| MinorVersion::parse(&fs::read_to_string(root.join(name)).ok()?);
    read(CONVERTED).or_else(|| read(ETCD_VERSION_FILE))
}

impl Plane {
    /// Brings the data to the version of this plane's etcd.
    pub(super) async fn upgrade_etcd(&mut self) -> Result<()> {
        finish(&self.dir)?;
        let program = self.programs.path(ETCD)?.to_owned();
        // An etcd that cannot report its version will fail to start, with a better message.
        let Some((found, _)) = version_of(ETCD, &program) else { return Ok(()) };
        let record = self.dir.read_or_create(ETCD_VERSION_FILE, || Ok(format!("{found}\n")))?;
        let mut steps = self.programs.etcd_steps.clone();
        steps.push(program.clone());
        let reached = MinorVersion::parse(&record)
            .map(|stored| (stored, steps.iter().fold(stored, |version, _| version.next())));
        match reached {
            Some((stored, _)) if stored == found => Ok(()),
            Some(_) if !self.dir.path(DATA).exists() => {
                self.dir.write(ETCD_VERSION_FILE, &format!("{found}\n")).map(drop)
            }
            Some((stored, reached)) if reached == found => {
                info!("upgrading the data from etcd {stored} to {found}");
                let converted = self.convert_copy(&steps, found).await;
                finish(&self.dir)?;
                converted.map_err(|cause| Error::EtcdUpgrade { stored, cause: cause.into() })
            }
            _ => Err(Error::EtcdVersion { stored: record.trim().into(), found, program }),
        }
    }

    async fn convert_copy(&mut self, steps: &[PathBuf], version: MinorVersion) -> Result<()> {
        let (data, staging) = (self.dir.path(DATA), self.dir.path(STAGING));
        copy_tree(&data, &staging.join("member")).map_err(Error::file("copy", &data))?;
        for program in steps {
            let metrics_url = format!("http://127.0.0.1:{}", ports::pick()?);
            let mut arguments = flags::etcd(&self.dir, ports::pick()?, ports::pick()?);
            arguments.retain(|flag| {
                !["--data-dir=", "--snapshot-count="].iter().any(|own| flag.starts_with(own))
            });
            arguments.push(format!("--data-dir={}", staging.display()));
            // So that the next version need not replay the log of the one before this.
            arguments.push("--snapshot-count=1".into());
            arguments.push(format!("--listen-metrics-urls={metrics_url}"));
            let is_converted =
                || async { metrics(&metrics_url).await.is_some_and(|text| has_converted(&text)) };
            let outcome = self.start_from(program, ETCD, arguments)?.until(is_converted).await;
            self.stop().await;
            outcome?;
        }
        self.dir.write(CONVERTED, &format!("{version}\n")).map(drop)
    }
}

/// Puts a complete copy in the original's place, and removes any other. It may be cut short anywhere.
fn finish(dir: &DataDir) -> Result<()> {
    let (data, staging) = (dir.path(DATA), dir.path(STAGING));
    if let Some(version) = dir.read(CONVERTED)? {
        let (copy, stored) = (staging.join("member"), dir.read(ETCD_VERSION_FILE)?);
        let name = format!("etcd/backup-{}", stored.unwrap_or_default().trim());
        let swap = || {
            if data.exists() {
                let backup = free_path(dir, &name);
                fs::create_dir_all(&backup)?;
                fs::rename(&data, backup.join("member"))?;
                File::open(&backup)?.sync_all()?;
                info!(backup = %backup.display(), "the data from before the upgrade is kept");
            }
            fs::rename(&copy, &data)?;
            File::open(dir.path("etcd"))?.sync_all()
        };
        if copy.exists() {
            swap().map_err(Error::file("replace", &data))?;
        }
        dir.write(ETCD_VERSION_FILE, &version)?;
    }
    match fs::remove_dir_all(&staging) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(Error::file("remove", &staging)),
    }
}

/// Somebody who went back to a copy of an earlier backup still has that one.
fn free_path(dir: &DataDir, name: &str) -> PathBuf {
    let (mut path, mut number) = (dir.path(name), 1);
    while path.join("member").exists() {
        number += 1;
        path = dir.path(&format!("{name}-{number}"));
    }
    path
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() {
        fs::create_dir_all(to)?;
        fs::set_permissions(to, fs::metadata(from)?.permissions())?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy_tree(&from.join(&name), &to.join(&name))?;
        }
    } else {
        fs::copy(from, to)?;
    }
    File::open(to)?.sync_all()
}

async fn metrics(base_url: &str) -> Option<String> {
    let url = format!("{base_url}/metrics");
    let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(METRICS_TIMEOUT));
    let agent = ureq::Agent::from(config.build());
    let get = move || agent.get(url).call().ok()?.body_mut().read_to_string().ok();
    spawn_blocking(get).await.ok()?
}

/// etcd raises its cluster's version to its own once it has replayed its log and leads.
fn has_converted(metrics: &str) -> bool {
    let version = |metric: &str| {
        let mut set =
            metrics.lines().filter(|line| line.starts_with(metric) && line.ends_with(" 1"));
        MinorVersion::parse(set.next_back()?.split('"').nth(1)?)
    };
    version("etcd_server_version{").is_some_and(|own| version("etcd_cluster_version{") == Some(own))
        && metrics.lines().any(|line| line == "etcd_server_is_leader 1")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_ends_when_the_cluster_has_the_servers_version() {
        let metrics = |cluster: &str, leads: u8| {
            format!(
                "etcd_cluster_version{{cluster_version=\"{cluster}\"}} 1\netcd_server_is_leader {leads}\netcd_server_version{{server_version=\"3.5.16\"}} 1\n"
            )
        };
        assert!(has_converted(&metrics("3.5", 1)));
        assert!(
            ![metrics("3.4", 1), metrics("3.5", 0), String::new()].iter().any(|m| has_converted(m))
        );
    }

    #[test]
    fn an_upgrade_that_is_cut_short_leaves_the_old_data_or_the_new_and_its_backup() {
        let (old, new) = (("etcd/member/db", "old"), ("etcd/upgrade/member/db", "new"));
        let (done, kept) = ((CONVERTED, "3.6"), ("etcd/backup-3.4/member/db", "old"));
        for (files, expected) in [
            (vec![old, new], "old 3.4"),
            (vec![old, new, done], "new 3.6 old"),
            (vec![kept, new, done], "new 3.6 old"),
            (vec![kept, (old.0, "new"), done], "new 3.6 old"),
        ] {
            let root = tempfile::tempdir().unwrap();
            let dir = DataDir::open(root.path()).unwrap();
            for (name, text) in files.iter().chain(&[(ETCD_VERSION_FILE, "3.4")]) {
                fs::create_dir_all(dir.path(name).parent().unwrap()).unwrap();
                dir.write(name, text).unwrap();
            }
            let foreseen = etcd_version(root.path());
            finish(&dir).unwrap();
            let found = [old.0, ETCD_VERSION_FILE, kept.0].map(|name| dir.read(name).unwrap());
            assert_eq!(Vec::from_iter(found.into_iter().flatten()).join(" "), expected);
            assert!(!dir.path(STAGING).exists() && foreseen == etcd_version(root.path()));
        }
    }
}
