//! The files that `serve` takes its credentials from, and noticing that they were replaced.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use flotilla_gateway::{Credentials, FrontProxy, KeyPair};
use flotilla_link::kubeconfig;
use tokio::{sync::watch::Sender, time::sleep};
use tracing::warn;

use crate::flags::read;

/// Reading them again works for every way of replacing a file, a mounted Secret's included.
const POLL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct FileArgs {
    /// An administrator's kubeconfig for the apiserver
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// The context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The gateway's serving certificate
    #[arg(long, value_name = "FILE")]
    tls_cert_file: PathBuf,
    /// The key of that certificate
    #[arg(long, value_name = "FILE")]
    tls_private_key_file: PathBuf,
    /// The authorities of that certificate. Agents take them on, so list a new one here before you use it
    #[arg(long, value_name = "FILE")]
    tls_ca_file: Option<PathBuf>,
    /// A front-proxy certificate that the apiserver trusts. Without one the gateway takes tokens only
    #[arg(long, value_name = "FILE", requires_all = ["proxy_client_key_file", "client_ca_file"])]
    proxy_client_cert_file: Option<PathBuf>,
    /// The key of the front-proxy certificate
    #[arg(long, value_name = "FILE", requires = "proxy_client_cert_file")]
    proxy_client_key_file: Option<PathBuf>,
    /// The authorities of the users' client certificates
    #[arg(long, value_name = "FILE", requires = "proxy_client_cert_file")]
    client_ca_file: Option<PathBuf>,
}

/// All that was read, to tell whether anything changed.
#[derive(PartialEq)]
pub struct LoadedFiles(Vec<Vec<u8>>, KeyPair, Option<FrontProxy>);

impl FileArgs {
    pub async fn load(&self) -> Result<(Credentials, LoadedFiles)> {
        let apiserver = kubeconfig::load(Some(&self.kubeconfig), self.context.as_deref()).await?;
        let serving = read_pair(&self.tls_cert_file, &self.tls_private_key_file)?;
        let front_proxy =
            match (&self.proxy_client_cert_file, &self.proxy_client_key_file, &self.client_ca_file)
            {
                (Some(certificate), Some(key), Some(ca)) => Some(FrontProxy {
                    identity: read_pair(certificate, key)?,
                    client_ca: read(ca)?,
                }),
                _ => None,
            };
        let user = &apiserver.config.auth_info;
        let named =
            [&user.client_certificate, &user.client_key].into_iter().flatten().map(Path::new);
        let mut files =
            Vec::from_iter(named.chain([&*self.kubeconfig]).filter_map(|file| read(file).ok()));
        files.extend(apiserver.config.root_cert.iter().flatten().cloned());
        let serving_ca = self.tls_ca_file.as_deref().map(read).transpose()?;
        files.extend(serving_ca.clone());
        let contents = LoadedFiles(files, serving.clone(), front_proxy.clone());
        Ok((Credentials { serving, serving_ca, front_proxy, apiserver }, contents))
    }

    pub async fn watch(&self, mut known: LoadedFiles, renewals: Sender<Credentials>) -> Infallible {
        let mut has_warned = false;
        loop {
            sleep(POLL).await;
            let loaded = self.load().await;
            let had_warned = std::mem::replace(&mut has_warned, loaded.is_err());
            match loaded {
                Ok((credentials, contents)) if contents != known => {
                    known = contents;
                    renewals.send_replace(credentials);
                }
                Err(error) if !had_warned => {
                    warn!(error = format!("{error:#}"), "going on with the earlier certificates")
                }
                _ => {}
            }
        }
    }
}

fn read_pair(certificate: &Path, key: &Path) -> Result<KeyPair> {
    Ok(KeyPair { certificate: read(certificate)?, key: read(key)? })
}
