//! `flotilla revoke`.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use flotilla_api::names::SYSTEM_NAMESPACE;
use flotilla_control::Client;
use flotilla_gateway::Revocation;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    credentials::{self, Credential},
    flags::HubArgs,
    serve::revocations::{LABEL, SERIAL, USER},
    terminal::{note, one_line, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// Revoke every certificate that this user has now. One that is issued later works
    #[arg(long, value_name = "NAME", required_unless_present = "serial", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// Revoke the one certificate with this serial number, as `flotilla credentials` or `openssl x509 -serial` prints it
    #[arg(long, value_name = "HEX", conflicts_with = "user", value_parser = serial)]
    serial: Option<String>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let hub = Client::new(&args.hub.route().await?)?;
    let serial = args.serial.as_deref().and_then(Revocation::of_serial);
    let is_meant = |own: &Credential| {
        args.user.as_ref() == Some(&own.user) || Revocation::of_serial(&own.serial) == serial
    };
    let listed = credentials::list(&hub).await.unwrap_or_default();
    let is_listed = listed.iter().any(is_meant);
    if let Some(Revocation::Serial(start)) = serial.as_ref().filter(|_| !is_listed)
        && let Some(whole) = listed.iter().find(|own| own.serial.starts_with(start))
    {
        bail!("give the whole serial number, such as {}", whole.serial);
    }
    let (key, value, what) = match (args.user, args.serial) {
        (Some(user), _) => (USER, user, "the certificates of"),
        (None, serial) => (SERIAL, serial.unwrap_or_default(), "the certificate"),
    };
    let metadata = json!({"namespace": SYSTEM_NAMESPACE, "generateName": "revocation-", "labels": {LABEL: key}});
    let record = json!({"metadata": metadata, "immutable": true, "data": {key: value}});
    let stored = hub.of::<ConfigMap>().create(&record).await;
    let stored = stored.context("cannot store the revocation")?;
    // Times are in whole seconds, and a certificate that is issued next must not count as older.
    sleep(Duration::from_secs(1)).await;
    let name = stored["metadata"]["name"].as_str().unwrap_or_default();
    let line = format!("revoked {what} {value} (ConfigMap {SYSTEM_NAMESPACE}/{name})");
    say(one_line(&line));
    if !is_listed {
        note(
            "warning: `flotilla credentials` lists no such certificate, so check the spelling; deleting that ConfigMap undoes this",
        );
    }
    Ok(())
}

fn serial(text: &str) -> Result<String> {
    Revocation::of_serial(text).map(|_| text.into()).context("it must be hexadecimal")
}
