use std::{error::Error, io, iter, path::PathBuf, sync::Arc, time::Duration};

use kube::client::AuthError;

use crate::dial::DialError;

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
    // A malformed name may be a misplaced secret, so it is not quoted.
    #[error("a proxy header needs a name of letters, digits and `-_.`")]
    ProxyHeaderName,
    #[error("the proxy header {0:?} needs a value on one line")]
    ProxyHeaderValue(String),
    #[error("{0} is unusable: {1}")]
    Environment(&'static str, String),
    #[error("the link timeout must be a duration between 1s and 1h, such as 20s")]
    Timeout,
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

/// A request got no answer.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(transparent)]
    Dial(#[from] Arc<DialError>),
    #[error("the connection to {peer} broke: {cause}")]
    Broken { peer: String, cause: String },
    #[error("its tunnel already carries {0} requests")]
    Full(usize),
    #[error("no reply within {}", humantime::format_duration(*.0))]
    Silence(Duration),
    #[error("{0}")]
    Credentials(String),
    #[error("{0}")]
    Refused(String),
    #[error("the request needs a path")]
    Path,
    #[error("the link was closed")]
    Closed,
}

impl LinkError {
    /// For a server that is neither a member nor a hub, so that advice about their flags does not fit.
    pub fn without_advice(&self) -> String {
        match self {
            Self::Dial(error) => error.problem(),
            other => other.to_string(),
        }
    }

    pub(crate) fn broken(peer: &str, error: &hyper::Error) -> Self {
        Self::Broken { peer: peer.into(), cause: describe(error) }
    }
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
