//! Downloading the programs' own releases, checked against the checksums that they publish.

use std::{
    env,
    error::Error,
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use flate2::read::GzDecoder;
use indicatif::{ProgressBar, ProgressStyle};
use ring::digest::{Context, SHA256};
use tracing::info;
use ureq::{
    Agent,
    tls::{RootCerts, TlsConfig},
};

use super::{ETCD, ETCDCTL, ETCDUTL, HELM, HELM_VERSION, KUBERNETES_VERSION};

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(3600);

/// The base URLs of the projects' releases.
#[derive(Clone, Default)]
pub struct Releases {
    pub kubernetes: String,
    pub etcd: String,
    pub helm: String,
}

impl Releases {
    pub(super) fn from_environment() -> Self {
        let url = |variable, official: &str| {
            env::var(variable).as_deref().unwrap_or(official).trim_end_matches('/').into()
        };
        Self {
            kubernetes: url("FLOTILLA_KUBERNETES_MIRROR", "https://dl.k8s.io/release"),
            etcd: url("FLOTILLA_ETCD_MIRROR", "https://github.com/etcd-io/etcd/releases/download"),
            helm: url("FLOTILLA_HELM_MIRROR", "https://get.helm.sh"),
        }
    }

    /// Returns the folder that holds the programs.
    pub(super) fn download(
        &self,
        names: &[&str],
        etcd_version: &str,
        folder: &Path,
    ) -> Result<PathBuf, String> {
        let architecture = match (env::consts::OS, env::consts::ARCH) {
            ("linux", "x86_64") => "amd64",
            ("linux", "aarch64") => "arm64",
            (os, architecture) => {
                return Err(format!("Kubernetes publishes no servers for {os} on {architecture}"));
            }
        };
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(flotilla_link::crypto_provider());
        let agent = Agent::config_builder()
            .tls_config(tls.build())
            .timeout_connect(Some(RESPONSE_TIMEOUT))
            .timeout_recv_response(Some(RESPONSE_TIMEOUT))
            .timeout_recv_body(Some(DOWNLOAD_TIMEOUT))
            .build()
            .into();
        for name in names {
            self.download_one(&agent, name, etcd_version, architecture, folder)
                .map_err(|cause| format!("downloading {name} failed: {cause}"))?;
        }
        Ok(folder.into())
    }

    fn download_one(
        &self,
        agent: &Agent,
        name: &str,
        etcd_version: &str,
        architecture: &str,
        folder: &Path,
    ) -> Result<(), Box<dyn Error>> {
        fs::create_dir_all(folder)?;
        let program = folder.join(name);
        if [ETCD, ETCDCTL, ETCDUTL].contains(&name) {
            let base = format!("{}/v{etcd_version}", self.etcd);
            let release = format!("etcd-v{etcd_version}-linux-{architecture}");
            let archive = format!("{release}.tar.gz");
            let sums = get_text(agent, &format!("{base}/SHA256SUMS"))?;
            let sum = sums.lines().find(|line| line.ends_with(&archive));
            let sum = sum.ok_or("SHA256SUMS does not list the archive")?;
            get_verified(agent, &format!("{base}/{archive}"), sum, &folder.join(&archive))?;
            extract(&folder.join(&archive), &Path::new(&release).join(name), &program)?;
        } else if name == HELM {
            let archive = format!("helm-v{HELM_VERSION}-linux-{architecture}.tar.gz");
            let (url, file) = (format!("{}/{archive}", self.helm), folder.join(&archive));
            get_verified(agent, &url, &get_text(agent, &format!("{url}.sha256sum"))?, &file)?;
            extract(&file, Path::new(&format!("linux-{architecture}/helm")), &program)?;
        } else {
            let base = format!("{}/v{KUBERNETES_VERSION}", self.kubernetes);
            let url = format!("{base}/bin/linux/{architecture}/{name}");
            get_verified(agent, &url, &get_text(agent, &format!("{url}.sha256"))?, &program)?;
        }
        File::open(&program)?.sync_all()?;
        Ok(fs::set_permissions(&program, Permissions::from_mode(0o755))?)
    }
}

pub(super) fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}

fn get_text(agent: &Agent, url: &str) -> Result<String, ureq::Error> {
    agent.get(url).call()?.body_mut().read_to_string()
}

/// `sum_line` starts with the file's SHA-256 in hex.
fn get_verified(
    agent: &Agent,
    url: &str,
    sum_line: &str,
    target: &Path,
) -> Result<(), Box<dyn Error>> {
    let name = target.file_name().unwrap_or_default().to_string_lossy().into_owned();
    info!("downloading {name}");
    let body = agent.get(url).call()?.into_body();
    let progress = ProgressBar::new(body.content_length().unwrap_or_default())
        .with_style(style("{msg:32} {wide_bar} {bytes}/{total_bytes} {eta}"))
        .with_message(name);
    let (mut source, mut file) = (progress.wrap_read(body.into_reader()), File::create(target)?);
    let (mut digest, mut buffer) = (Context::new(&SHA256), vec![0; 1 << 16]);
    while let length @ 1.. = source.read(&mut buffer)? {
        digest.update(&buffer[..length]);
        file.write_all(&buffer[..length])?;
    }
    progress.finish_and_clear();
    let published = sum_line.split_whitespace().next().unwrap_or_default();
    if hex::encode(digest.finish()).eq_ignore_ascii_case(published) {
        Ok(())
    } else {
        Err("its checksum is not the published one".into())
    }
}

fn extract(archive: &Path, member: &Path, target: &Path) -> Result<(), Box<dyn Error>> {
    for entry in tar::Archive::new(GzDecoder::new(File::open(archive)?)).entries()? {
        let mut entry = entry?;
        if entry.path()? == member {
            io::copy(&mut entry, &mut File::create(target)?)?;
            return Ok(());
        }
    }
    Err(format!("the archive lacks {}", member.display()).into())
}
