//! `flotilla console`.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use flotilla_console::LocalConsole;
use flotilla_link::Route;
use flotilla_local::StopSignals;

use crate::{flags::HubArgs, serve, terminal::say};

#[derive(clap::Args)]
pub struct Args {
    /// An address on loopback; port 0 picks a free one
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0", value_parser = loopback)]
    listen: SocketAddr,
    #[command(flatten)]
    hub: HubArgs,
}

pub fn loopback(text: &str) -> Result<SocketAddr> {
    let address: SocketAddr = text.parse().ok().context("it must be like 127.0.0.1:8080")?;
    ensure!(
        address.ip().is_loopback(),
        "it must be on loopback, since the console acts with your credentials in plain HTTP; \
         forward the port with ssh -L, or give the hub --console-url"
    );
    Ok(address)
}

pub async fn run(args: Args) -> Result<()> {
    let mut signals = StopSignals::catch()?;
    let serve = async {
        let console = start(args.listen, "--listen", args.hub.route().await?).await?;
        say(format_args!(
            "Open the console. The link works once, and Ctrl-C stops it.\n\n    {}\n",
            console.link()
        ));
        Ok(console.run().await?)
    };
    signals.or(serve).await.unwrap_or(Ok(()))
}

pub async fn start(address: SocketAddr, flag: &str, hub: Route) -> Result<LocalConsole> {
    let listener = serve::bind(address, flag).await?;
    let announce =
        |link: &str| say(format_args!("A browser has signed in. Another can use {link}"));
    LocalConsole::new(listener, hub, announce).await.context("cannot use the hub")
}
