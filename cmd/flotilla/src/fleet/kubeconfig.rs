//! `flotilla kubeconfig`: a route to a member, a credential for a user, or both.

use std::time::Duration;

use anyhow::{Result, ensure};
use flotilla_link::kubeconfig;
use flotilla_membership::user::{self, User};

use super::Hub;
use crate::{
    flags::{self, HubArgs, cluster_name},
    terminal::{Format, note},
};

/// Kubernetes signs no certificate with a shorter lifetime.
const MIN_LIFETIME: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Args {
    /// The member to reach through the hub [default: the hub itself]
    #[arg(value_parser = cluster_name, required_unless_present_any = ["user", "group", "ttl"])]
    cluster: Option<String>,
    /// Issue a certificate for this user, in place of your own credentials. `flotilla revoke` ends it early
    #[arg(long, value_name = "NAME", value_parser = subject_name)]
    user: Option<String>,
    /// A group of that user; may be repeated
    #[arg(long, value_name = "GROUP", requires = "user", value_parser = subject_name)]
    group: Vec<String>,
    /// How long that certificate lasts, if the hub's signer allows as much
    #[arg(long, value_name = "DURATION", default_value = "30d", requires = "user", value_parser = lifetime)]
    ttl: Duration,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let hub = Hub::connect(&args.hub).await?;
    let mut route = hub.route.clone();
    if let Some(cluster) = &args.cluster {
        hub.check_exists(cluster).await?;
        route.config.cluster_url = hub.proxy_url(cluster).parse()?;
    }
    if let Some(name) = args.user {
        let user = User { name, groups: args.group };
        let (credential, expires) = user::certify(&hub.client, &user, args.ttl).await?;
        route = route.with_certificate(&credential.certificate, &credential.key);
        // The proxy's password belongs to the issuer too, so the new user must not get it.
        route.proxy = None;
        let serial = flotilla_gateway::serial_number(&credential.certificate).unwrap_or_default();
        note(format_args!(
            "{} may do what RoleBindings allow, until {expires} or `flotilla revoke --serial {serial}`.",
            user.name
        ));
    }
    let name = args.cluster.as_deref().unwrap_or("flotilla");
    Format::Yaml.print(&kubeconfig::render(name, &route))
}

/// The gateway passes these on in headers.
fn subject_name(text: &str) -> Result<String> {
    let is_plain = !text.is_empty() && text.trim() == text && !text.contains(char::is_control);
    ensure!(is_plain, "it must be one line of text, with no space at either end");
    Ok(text.into())
}

fn lifetime(text: &str) -> Result<Duration> {
    let lifetime = flags::duration(text)?;
    ensure!(lifetime >= MIN_LIFETIME, "it must be 10m or more");
    Ok(lifetime)
}
