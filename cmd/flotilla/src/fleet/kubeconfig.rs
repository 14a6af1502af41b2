//! `flotilla kubeconfig`: a route to a member, a credential for a user, or both.

use std::time::Duration;

use anyhow::{Result, ensure};
use flotilla_link::kubeconfig;
use flotilla_membership::user::{self, User};
use serde_json::json;

use super::Hub;
use crate::{
    credentials::{self, Credential},
    flags::{self, HubArgs, cluster_name, namespace_name},
    terminal::{Format, note},
};

/// Kubernetes signs no certificate with a shorter lifetime.
const MIN_LIFETIME: Duration = Duration::from_secs(600);

const ALL: &str = "*";

#[derive(clap::Args)]
pub struct Args {
    /// The member to reach through the hub, or * for all of them as one [default: the hub itself]
    #[arg(value_parser = cluster_or_all, required_unless_present_any = ["user", "group", "ttl", "oidc_issuer", "oidc_client_id"])]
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
    /// Sign in at this OpenID provider, through `kubectl oidc-login`. The file then holds no credential
    #[arg(long, value_name = "URL", conflicts_with = "user", requires = "oidc_client_id", value_parser = issuer)]
    oidc_issuer: Option<String>,
    /// The client that the provider knows the hub as
    #[arg(long, value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// A further scope to ask the provider for, such as groups; may be repeated
    #[arg(long, value_name = "SCOPE", requires = "oidc_issuer", value_delimiter = ',')]
    oidc_scope: Vec<String>,
    /// The default namespace in the file [default: the context's]
    #[arg(short, long, value_name = "NAME", value_parser = namespace_name)]
    namespace: Option<String>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let hub = Hub::connect(&args.hub).await?;
    let mut route = hub.route.clone();
    if let Some(cluster) = &args.cluster {
        if cluster != ALL {
            hub.check_exists(cluster).await?;
        }
        route.config.cluster_url = hub.proxy_url(cluster).parse()?;
    }
    if let Some(name) = args.user {
        let user = User { name, groups: args.group };
        let (credential, expires) = user::certify(&hub.client, &user, args.ttl).await?;
        route = route.with_certificate(&credential.certificate, &credential.key);
        // The proxy's password belongs to the issuer too, so the new user must not get it.
        route.proxy = None;
        let serial = flotilla_gateway::serial_number(&credential.certificate).unwrap_or_default();
        let User { name: user, groups } = user;
        let advice = format!(
            "{user} may do what RoleBindings allow, until {expires} or `flotilla revoke --serial {serial}`."
        );
        credentials::record(
            &hub.client,
            &Credential { serial, user, groups, expires, revoked: false },
        )
        .await?;
        note(advice);
    }
    if let Some((issuer, client)) = args.oidc_issuer.zip(args.oidc_client_id) {
        let mut words = vec![
            "oidc-login".into(),
            "get-token".into(),
            format!("--oidc-issuer-url={issuer}"),
            format!("--oidc-client-id={client}"),
        ];
        words.extend(args.oidc_scope.iter().map(|scope| format!("--oidc-extra-scope={scope}")));
        let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "kubectl", "args": words, "interactiveMode": "IfAvailable"});
        (route.config.auth_info, route.proxy) =
            (serde_json::from_value(json!({"exec": exec}))?, None);
    }
    if let Some(namespace) = args.namespace {
        route.config.default_namespace = namespace;
    }
    let name =
        args.cluster.as_deref().map_or("flotilla", |name| if name == ALL { "fleet" } else { name });
    Format::Yaml.print(&kubeconfig::render(name, &route))
}

fn cluster_or_all(text: &str) -> Result<String> {
    if text == ALL { Ok(text.into()) } else { cluster_name(text) }
}

/// The gateway passes these on in headers.
fn subject_name(text: &str) -> Result<String> {
    let is_plain = !text.is_empty() && text.trim() == text && !text.contains(char::is_control);
    ensure!(is_plain, "it must be one line of text, with no space at either end");
    Ok(text.into())
}

fn issuer(text: &str) -> Result<String> {
    ensure!(text.starts_with("https://"), "Kubernetes takes only an https URL");
    Ok(text.into())
}

fn lifetime(text: &str) -> Result<Duration> {
    let lifetime = flags::duration(text)?;
    ensure!(lifetime >= MIN_LIFETIME, "it must be 10m or more");
    Ok(lifetime)
}
