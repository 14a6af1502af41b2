use std::{error::Error, io, iter, path::PathBuf, time::Duration};

use http::StatusCode;
use kube::client::AuthError;

/// The settings for reaching an apiserver are unusable.
#[derive(Debug, thiserror::Error)]
pub enum RouteError {
    #[error("cannot read the kubeconfig {}: {cause}", path.display())]
    ReadKubeconfig { path: PathBuf, cause: io::Error },
    #[error("the kubeconfig {origin} is unusable: {problem}")]
    Kubeconfig { origin: String, problem: String },
    #[error("the kubeconfig {origin} is unusable: it has no context {name:?} ({known})")]
    NoContext { origin: String, name: String, known: String },
    #[error("the proxy URL {0}")]
    ProxyUrl(&'static str),
    #[error("the proxy header {0:?} is not a valid HTTP header")]
    ProxyHeader(String),
    #[error("the apiserver's address must be a URL such as https://host:6443")]
    Endpoint,
    #[error("the Secret has no usable {0}")]
    SecretKey(&'static str),
    #[error("{0:?} is not a valid TLS server name")]
    ServerName(String),
    #[error("the certificates are unusable: {0}")]
    Tls(String),
    #[error("the credentials are unusable: {0}")]
    Credentials(String),
}

/// A connection could not be made. Each variant names the hop that failed.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: io::Error },
    #[error("cannot connect to the proxy {proxy}: {cause}")]
    ProxyConnect { proxy: String, cause: io::Error },
    #[error("TLS with the proxy {proxy} failed: {cause}")]
    ProxyTls { proxy: String, cause: io::Error },
    #[error("the proxy {proxy} answered {status} to CONNECT {address}")]
    ProxyRefused { proxy: String, address: String, status: StatusCode },
    #[error("the proxy {proxy} opened no tunnel to {address}: {cause}")]
    ProxyProtocol { proxy: String, address: String, cause: String },
    #[error("TLS with {address} failed: {cause}")]
    Tls { address: String, cause: io::Error },
    #[error("no answer from {peer} within {}s", waited.as_secs())]
    Timeout { peer: String, waited: Duration },
}

/// One line for a failed request: the hop that failed if one did, else the innermost cause.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = iter::successors(Some(error), |error| (*error).source());
    // These two quote what a credential plugin printed.
    let plugin_failure = causes.clone().find_map(|cause| match cause.downcast_ref()? {
        AuthError::AuthExecRun { out, .. } => {
            Some(format!("the kubeconfig's credential plugin failed ({})", out.status))
        }
        AuthError::AuthExecParse(_) => {
            Some("the kubeconfig's credential plugin printed no valid ExecCredential".into())
        }
        _ => None,
    });
    plugin_failure.unwrap_or_else(|| causes.last().unwrap_or(error).to_string())
}
