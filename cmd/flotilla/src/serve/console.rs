//! The console behind single sign-on, which the gateway serves.

use std::{env, net::Ipv4Addr, path::PathBuf};

use anyhow::{Context, Result};
use flotilla_console::OpenIdConfig;
use flotilla_gateway::Console;
use flotilla_link::{Route, certificates};
use tokio::net::TcpListener;

use crate::flags;

const SECRET_VARIABLE: &str = "FLOTILLA_CONSOLE_CLIENT_SECRET";

#[derive(clap::Args)]
#[command(next_help_heading = "The console")]
pub struct ConsoleArgs {
    /// Serve the console to browsers that reach the gateway at this URL, such as https://hub.example.com:5443
    #[arg(long, value_name = "URL", requires_all = ["console_oidc_issuer", "console_oidc_client_id"])]
    console_url: Option<String>,
    /// The OpenID provider at which they sign in. The apiserver must accept its ID tokens
    #[arg(long, value_name = "URL", requires = "console_url")]
    console_oidc_issuer: Option<String>,
    /// The console's client there. If it has a secret, put that in $FLOTILLA_CONSOLE_CLIENT_SECRET
    #[arg(long, value_name = "ID", requires = "console_url")]
    console_oidc_client_id: Option<String>,
    /// The scopes to ask for besides openid, such as email,groups
    #[arg(long, value_name = "SCOPES", value_delimiter = ',', requires = "console_url")]
    console_oidc_scope: Vec<String>,
    /// The authority of the provider's certificate [default: the machine's]
    #[arg(long, value_name = "FILE", requires = "console_url")]
    console_oidc_ca_file: Option<PathBuf>,
}

pub struct GatewayConsole {
    pub service: Console,
    /// The gateway must serve this too. The console's own requests come there, as any user's would.
    pub listener: TcpListener,
}

impl ConsoleArgs {
    pub async fn build(&self) -> Result<Option<GatewayConsole>> {
        let (Some(url), Some(issuer), Some(client_id)) =
            (&self.console_url, &self.console_oidc_issuer, &self.console_oidc_client_id)
        else {
            return Ok(None);
        };
        let read_roots = |file: &PathBuf| {
            certificates(&flags::read(file)?)
                .with_context(|| format!("{} holds no certificate", file.display()))
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let mut gateway = Route::to(&listener.local_addr()?.to_string())?;
        // This process holds that socket, and its certificate need not name loopback.
        gateway.config.accept_invalid_certs = true;
        gateway.config.disable_compression = true;
        let secret = env::var(SECRET_VARIABLE).ok().filter(|secret| !secret.trim().is_empty());
        let config = OpenIdConfig {
            url: url.clone(),
            issuer: issuer.clone(),
            client_id: client_id.clone(),
            client_secret: secret.map(|secret| secret.trim().into()),
            scopes: self.console_oidc_scope.clone(),
            roots: self.console_oidc_ca_file.as_ref().map(read_roots).transpose()?,
            gateway,
        };
        let service =
            flotilla_console::with_single_sign_on(config).context("cannot serve the console")?;
        Ok(Some(GatewayConsole { service, listener }))
    }
}
