//! `flotilla version`.

use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_control::Client;
use flotilla_gateway::VERSION_PATH;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Hub;
use crate::{
    flags::{GoStyleBool, HubArgs},
    terminal::{Format, note, one_line, say},
};

const TIMEOUT: Duration = Duration::from_secs(5);
const JSON: &str = "application/json";

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask the hub
    #[arg(long, go_switch = false)]
    client: bool,
    /// Print the versions as data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    hub: HubArgs,
}

/// It succeeds without a hub, as karmadactl's does, since scripts run it to check an install.
pub async fn run(args: Args) -> Result<()> {
    let mut versions = json!({"client": env!("CARGO_PKG_VERSION")});
    if !args.client {
        match timeout(TIMEOUT, ask(&args.hub)).await.context("it does not answer").flatten() {
            Ok((server, kubernetes)) => {
                (versions["server"], versions["kubernetes"]) = (server.into(), kubernetes);
            }
            Err(error) => note(format_args!("warning: the hub's version is unknown: {error:#}")),
        }
    }
    if let Some(format) = args.output {
        return format.print(&versions);
    }
    for (heading, key) in [("Client", "client"), ("Server", "server"), ("Kubernetes", "kubernetes")]
    {
        if let Some(version) = versions[key].as_str() {
            say(format_args!("{heading}: {}", one_line(version)));
        }
    }
    Ok(())
}

async fn ask(hub: &HubArgs) -> Result<(String, Value)> {
    let Hub { client, .. } = Hub::connect(hub).await?;
    let own = of_hub(&client).await?;
    let own = own.context("the kubeconfig does not lead to a Flotilla gateway")?;
    Ok((own, client.get_json::<Value>("/version", JSON).await?["gitVersion"].take()))
}

/// `None` if an apiserver answers in place of a gateway.
pub async fn of_hub(hub: &Client) -> Result<Option<String>> {
    match hub.get_json::<Value>(VERSION_PATH, JSON).await {
        Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(None),
        answer => Ok(answer?["version"].as_str().map(Into::into)),
    }
}
