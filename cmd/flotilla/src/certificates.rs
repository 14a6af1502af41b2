//! `flotilla certificates`, which the hub's chart runs. Helm's own functions cannot put a user into a
//! group, renew anything, or remember a key when a GitOps tool renders the chart.

use anyhow::{Context, Result, ensure};
use flotilla_control::{Client, Partial};
use flotilla_local::{
    keyring::{self, Files, Hosts},
    pki,
};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde_json::{Value, json};

use crate::{flags::OwnClusterArgs, terminal::say};

#[derive(clap::Args)]
pub struct Args {
    /// The Secrets are NAME-keys, which is made once, and NAME-certificates, which is replaced
    name: String,
    /// Their namespace
    #[arg(short, long, value_name = "NAME")]
    namespace: String,
    /// The hub's address, for the administrator's kubeconfig
    #[arg(long, value_name = "URL")]
    url: String,
    /// The gateway's names and addresses, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = pki::check_host)]
    gateway_hosts: Vec<String>,
    /// Those of the apiserver
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = pki::check_host)]
    apiserver_hosts: Vec<String>,
    /// Those of etcd's members
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = pki::check_host)]
    etcd_hosts: Vec<String>,
    #[command(flatten)]
    cluster: OwnClusterArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let route = args.cluster.route().await.context("the cluster (--kubeconfig)")?;
    let (secrets, namespace) = (Client::new(&route)?.of::<Secret>(), &args.namespace);
    let [keys_name, name] = ["keys", "certificates"].map(|part| format!("{}-{part}", args.name));
    let secret = |name: &str, files: Files| -> Value {
        let data = files.into_iter().map(|(file, text)| (file, json!(ByteString(text.into()))));
        json!({"metadata": {"namespace": namespace, "name": name}, "data": Value::from_iter(data)})
    };
    let unusable = |name: &str| format!("cannot use the Secret {namespace}/{name}");

    let issued = secrets.get::<Partial>(namespace, &name).await.with_context(|| unusable(&name))?;
    let stored = secrets.get::<Secret>(namespace, &keys_name).await;
    let keys = match stored.with_context(|| unusable(&keys_name))? {
        Some(Secret { data, .. }) => {
            let text =
                |(file, bytes): (_, ByteString)| (file, String::from_utf8_lossy(&bytes.0).into());
            data.into_iter().flatten().map(text).collect()
        }
        None => {
            ensure!(
                issued.is_none(),
                "the Secret {keys_name} is gone, and new keys would not open the hub's data: restore it, finish `flotilla restore`, or delete {name} and etcd's volumes to begin anew"
            );
            let keys = keyring::new_keys()?;
            let mut lasting = secret(&keys_name, keys.clone());
            lasting["immutable"] = true.into();
            secrets.create(&lasting).await.with_context(|| unusable(&keys_name))?;
            say(format_args!("made the Secret {keys_name}; back it up together with etcd"));
            keys
        }
    };

    let hosts = Hosts {
        gateway: args.gateway_hosts,
        apiserver: args.apiserver_hosts,
        etcd: args.etcd_hosts,
    };
    let files =
        keyring::certificates(&keys, &hosts, &args.url).with_context(|| unusable(&keys_name))?;
    let written = match issued {
        Some(old) => secrets.patch(&old.metadata, secret(&name, files)).await,
        None => secrets.create(&secret(&name, files)).await,
    };
    written.with_context(|| unusable(&name))?;
    say(format_args!("the Secret {name} has new certificates, which last a year"));
    Ok(())
}
