//! A hub that the Helm chart runs in a host cluster. Internal to Flotilla.

mod backup;
mod error;
mod install;
mod pods;
mod restore;
pub mod volume;

use std::{collections::BTreeMap, ffi::OsString};

use flotilla_control::{Client, Query};
use flotilla_local::{keyring::Files, programs::Sources};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde_json::Value;
use tokio::{process::Command, task::spawn_blocking};

pub use backup::backup;
pub use error::{Error, Result};
pub use install::{Gateway, Install, install, uninstall};
pub use restore::restore;

/// Takes each line that a person may want to see.
pub type Progress<'a> = &'a dyn Fn(&str);

/// A Helm release of the hub's chart, which need not exist yet.
pub struct Release {
    pub name: String,
    pub namespace: String,
    /// For the host cluster.
    pub client: Client,
    /// Those that `client` was made from. kubectl and Helm read them too, so no credential is copied.
    pub kubeconfig: Option<OsString>,
    pub context: Option<String>,
    pub sources: Sources,
}

impl Release {
    /// The name of one of the chart's objects, such as `etcd`.
    fn part(&self, part: &str) -> String {
        format!("{}-{part}", self.name)
    }

    /// Null if the release has no such part.
    async fn get<K>(&self, part: &str) -> Result<Value>
    where
        K: kube::Resource<DynamicType = (), Scope: 'static>,
    {
        let name = self.part(part);
        let found = self.client.of::<K>().get(&self.namespace, &name).await;
        Ok(found
            .map_err(Error::request(format!("read the {} {name}", K::kind(&()))))?
            .unwrap_or_default())
    }

    async fn files(&self, part: &str) -> Result<Files> {
        let data = self.get::<Secret>(part).await?["data"].take();
        let data: BTreeMap<String, ByteString> =
            serde_json::from_value(data).map_err(|_| self.lacks("Secret", part))?;
        Ok(data
            .into_iter()
            .map(|(name, bytes)| (name, String::from_utf8_lossy(&bytes.0).into()))
            .collect())
    }

    fn lacks(&self, kind: &str, part: &str) -> Error {
        Error::NoHub(format!("{kind} {}/{}", self.namespace, self.part(part)))
    }

    /// Selects the release's objects. `more` is empty, or a further term after a comma.
    fn query(&self, more: &str) -> Query {
        let labels = format!(
            "app.kubernetes.io/name=flotilla,app.kubernetes.io/instance={}{more}",
            self.name
        );
        Query { labels, ..Query::namespace(&self.namespace) }
    }

    /// The program, which is installed if it is nowhere.
    async fn program(&self, name: &'static str) -> Result<Command> {
        let sources = self.sources.clone();
        let found = spawn_blocking(move || Ok(sources.ensure(&[name])?.path(name)?.to_owned()));
        match found
            .await
            .unwrap_or_else(|error| Err(flotilla_local::Error::Install(error.to_string())))
        {
            Err(flotilla_local::Error::Install(cause)) => Err(Error::Program { name, cause }),
            path => Ok(Command::new(path?)),
        }
    }

    /// kubectl or Helm, in the release's namespace. They spell the flag for a context differently.
    async fn client_program(&self, name: &'static str, context_flag: &str) -> Result<Command> {
        let mut command = self.program(name).await?;
        command.arg(format!("--namespace={}", self.namespace));
        command.args(self.context.iter().map(|context| format!("{context_flag}={context}")));
        command.envs(self.kubeconfig.iter().map(|file| ("KUBECONFIG", file)));
        Ok(command)
    }
}
