//! `flotilla credentials`, and the record that `flotilla kubeconfig --user` keeps for it.

use anyhow::{Context, Result};
use flotilla_api::names::SYSTEM_NAMESPACE;
use flotilla_control::{Client, Query};
use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    flags::HubArgs,
    serve::revocations,
    terminal::{Format, one_line, say, table},
};

const LABEL: &str = "flotilla.io/credential";
const KEY: &str = "credential.json";

#[derive(clap::Args)]
pub struct Args {
    /// Only this user's
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Print them as data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    hub: HubArgs,
}

/// A client certificate that the hub has issued. Its key is never stored.
#[derive(Serialize, Deserialize)]
pub struct Credential {
    pub serial: String,
    pub user: String,
    pub groups: Vec<String>,
    pub expires: Timestamp,
    #[serde(default)]
    pub revoked: bool,
}

/// Also deletes the records of the certificates that have expired.
pub async fn record(hub: &Client, credential: &Credential) -> Result<()> {
    let name = format!("credential-{}", credential.serial);
    let metadata = json!({"namespace": SYSTEM_NAMESPACE, "name": name, "labels": {LABEL: "true"}});
    let record = json!({"metadata": metadata, "immutable": true, "data": {KEY: json!(credential).to_string()}});
    hub.of::<ConfigMap>().create(&record).await.context("cannot record the certificate")?;
    for old in records(hub, LABEL).await? {
        if read(&old).is_some_and(|old| old.expires < Timestamp::now()) {
            hub.of::<ConfigMap>().delete(&old.metadata).await?;
        }
    }
    Ok(())
}

async fn records(hub: &Client, label: &str) -> Result<Vec<ConfigMap>> {
    let query = Query { labels: label.into(), ..Query::namespace(SYSTEM_NAMESPACE) };
    hub.of::<ConfigMap>()
        .list(&query)
        .await
        .context("cannot list the credentials, which takes an administrator")
}

fn read(record: &ConfigMap) -> Option<Credential> {
    serde_json::from_str(record.data.as_ref()?.get(KEY)?).ok()
}

/// Those that have not expired, by user.
pub async fn list(hub: &Client) -> Result<Vec<Credential>> {
    let stored = records(hub, revocations::LABEL).await?;
    let revocations = Vec::from_iter(stored.iter().filter_map(revocations::read));
    let current = |record: &ConfigMap| {
        let own = read(record).filter(|own| own.expires >= Timestamp::now())?;
        let issued = record.metadata.creation_timestamp.as_ref()?.0.as_second();
        let revoked =
            revocations.iter().any(|it| it.applies_to(own.user.as_bytes(), &own.serial, issued));
        Some(Credential { revoked, ..own })
    };
    let mut all = Vec::from_iter(records(hub, LABEL).await?.iter().filter_map(current));
    all.sort_by(|a, b| (&a.user, a.expires).cmp(&(&b.user, b.expires)));
    Ok(all)
}

pub async fn run(args: Args) -> Result<()> {
    let mut all = list(&Client::new(&args.hub.route().await?)?).await?;
    all.retain(|own| args.user.as_ref().is_none_or(|user| *user == own.user));
    if let Some(format) = args.output {
        return format.print(&all);
    }
    let mut rows = table(["USER", "GROUPS", "SERIAL", "EXPIRES", "STATE"]);
    for Credential { serial, user, groups, expires, revoked } in &all {
        let state = if *revoked { "revoked" } else { "valid" };
        rows.add_row([user, &groups.join(","), serial, &expires.to_string(), state].map(one_line));
    }
    say(if all.is_empty() { "No certificate is on record.".into() } else { rows.trim_fmt() });
    Ok(())
}
