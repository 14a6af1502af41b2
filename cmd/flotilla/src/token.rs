//! `flotilla token`.

use std::{net::IpAddr, time::Duration};

use anyhow::Result;
use flotilla_link::{Route, one_line};
use flotilla_membership::token;

use crate::{
    flags::{GoStyleBool, HubArgs, positive_duration},
    terminal::{note, quoted, say, table},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token for one cluster, and print the command that registers it
    Create(CreateArgs),
    /// List the tokens, without their secret halves
    List(HubArgs),
    /// Revoke tokens. An agent that registered with one is not affected
    Delete {
        /// Whole tokens, or their first six characters
        #[arg(required = true, value_name = "ID")]
        tokens: Vec<String>,
        #[command(flatten)]
        hub: HubArgs,
    },
}

#[derive(clap::Args)]
pub struct CreateArgs {
    /// The name that the cluster will have in the federation
    cluster: String,
    /// How long the token lasts. It works once
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = positive_duration)]
    ttl: Duration,
    /// The hub's address as the cluster reaches it [default: the kubeconfig's]
    #[arg(long, value_name = "HOST:PORT")]
    hub_address: Option<String>,
    /// A note for `token list`
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    description: String,
    /// karmadactl's flag. With false, just the token is printed
    #[arg(long, go_switch = true, hide = true)]
    print_register_command: bool,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Create(args) => create(args).await?,
        Command::List(hub) => {
            let mut table = table(["ID", "CLUSTER", "EXPIRES", "USED", "DESCRIPTION"]);
            for token in token::list(&hub.route().await?).await? {
                let used = if token.is_used { "yes" } else { "no" };
                let row = [&token.id, &token.cluster, &token.expires, used, &token.description];
                table.add_row(row.map(one_line));
            }
            say(table.trim_fmt());
        }
        Command::Delete { tokens, hub } => {
            let hub = hub.route().await?;
            for token in tokens {
                say(format_args!("deleted the token {}", token::delete(&hub, &token).await?));
            }
        }
    }
    Ok(())
}

/// Only the command goes to standard output, so that it can be piped.
async fn create(args: CreateArgs) -> Result<()> {
    let hub = args.hub.route().await?;
    let public = args.hub_address.as_deref().map_or(Ok(hub.clone()), Route::to)?;
    let issued = token::create(&hub, &args.cluster, args.ttl, &args.description).await?;
    if !args.print_register_command {
        say(issued.token.expose());
        return Ok(());
    }
    let mut words = vec![public.endpoint()];
    let mut flag = |name: &str, value: &str| words.extend([name.into(), value.into()]);
    flag("--cluster-name", &args.cluster);
    flag("--token", issued.token.expose());
    issued.ca_hashes.iter().for_each(|hash| flag("--discovery-token-ca-cert-hash", hash));
    public.config.tls_server_name.iter().for_each(|name| flag("--tls-server-name", name));
    say(format_args!("flotilla register {}", Vec::from_iter(words.iter().map(quoted)).join(" ")));

    let ttl = humantime::format_duration(args.ttl);
    let cluster = &args.cluster;
    note(format_args!("Run that within {ttl}, with a kubeconfig for {cluster}. It works once."));
    note(
        "Add --agent-image IMAGE for the agent's Deployment, or --no-deploy to run the agent yourself.",
    );
    if issued.replaces_agent {
        note(
            "The cluster is already registered: its present agent's certificate will stop working.",
        );
    }
    let host = public.config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback()) {
        note("That address leads to the hub only from this machine; --hub-address gives another.");
    }
    Ok(())
}
