//! The flags that several commands share. They are karmadactl's, and a few more.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{self, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use flotilla_api::names;
use flotilla_link::{Proxy, Route, RouteError, certificates, kubeconfig, parse_timeout};

const HUB: &str = "the hub (--kubeconfig)";
const MEMBER: &str = "the member (--cluster-kubeconfig)";

/// karmadactl's switches also come as `--flag=true` and `--flag=false`.
pub trait GoStyleBool {
    fn go_switch(self, default: bool) -> Self;
}

impl GoStyleBool for clap::Arg {
    fn go_switch(self, default: bool) -> Self {
        self.action(clap::ArgAction::Set)
            .num_args(0..=1)
            .require_equals(true)
            .value_name("BOOL")
            .default_value(if default { "true" } else { "false" })
            .default_missing_value("true")
            .hide_default_value(!default)
            .hide_possible_values(true)
    }
}

/// Validates a cluster's name, because the name becomes part of paths.
pub fn cluster_name(text: &str) -> Result<String> {
    ensure!(names::is_valid_cluster(text), "a cluster's name has {}", names::CLUSTER_RULE);
    Ok(text.into())
}

pub fn namespace_name(text: &str) -> Result<String> {
    let name = text.trim();
    let is_valid = flotilla_api::names::is_dns_label(name);
    ensure!(is_valid, "it must be at most 63 lower-case letters, digits and inner hyphens");
    Ok(name.into())
}

pub fn duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(text).ok().context("give a duration, such as 90s, 10m or 1h30m")
}

pub fn positive_duration(text: &str) -> Result<Duration> {
    let duration = duration(text)?;
    ensure!(!duration.is_zero(), "it must be more than zero");
    Ok(duration)
}

pub fn read(file: &Path) -> Result<Vec<u8>> {
    fs::read(file).with_context(|| format!("cannot read {}", file.display()))
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "The hub")]
pub struct HubArgs {
    /// The hub's kubeconfig [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE", alias = "karmada-config")]
    kubeconfig: Option<PathBuf>,
    /// The hub's context [default: the current one]
    #[arg(long, value_name = "NAME", alias = "context")]
    karmada_context: Option<String>,
    /// A user to impersonate in the hub
    #[arg(long, value_name = "USER", alias = "as")]
    karmada_as: Option<String>,
    /// A group to impersonate in the hub; may be repeated
    #[arg(long, value_name = "GROUP", alias = "as-group", requires = "karmada_as")]
    karmada_as_group: Vec<String>,
    /// A UID to impersonate in the hub
    #[arg(long, value_name = "UID", alias = "as-uid", requires = "karmada_as")]
    karmada_as_uid: Option<String>,
}

impl HubArgs {
    pub async fn route(&self) -> Result<Route> {
        let loaded = kubeconfig::load(self.kubeconfig.as_deref(), self.karmada_context.as_deref());
        let mut route = loaded.await.context(HUB)?;
        let user = &mut route.config.auth_info;
        if self.karmada_as.is_some() {
            user.impersonate.clone_from(&self.karmada_as);
            user.impersonate_groups = Some(self.karmada_as_group.clone());
            user.impersonate_uid.clone_from(&self.karmada_as_uid);
        }
        // So that a kubeconfig made from this route works in any folder.
        let files = [&mut user.client_certificate, &mut user.client_key, &mut user.token_file];
        for file in files.into_iter().flatten() {
            *file = path::absolute(&file)?.display().to_string();
        }
        Ok(route)
    }

    /// The same choices, as kubectl spells them.
    pub fn for_kubectl(&self) -> Vec<OsString> {
        let groups =
            self.karmada_as_group.iter().map(|group| ("--as-group=", Some(group.as_ref())));
        let flags = [
            ("--kubeconfig=", self.kubeconfig.as_ref().map(|file| file.as_os_str())),
            ("--context=", self.karmada_context.as_ref().map(AsRef::as_ref)),
            ("--as=", self.karmada_as.as_ref().map(AsRef::as_ref)),
            ("--as-uid=", self.karmada_as_uid.as_ref().map(AsRef::as_ref)),
        ];
        let given = flags.into_iter().chain(groups);
        given
            .filter_map(|(flag, value)| Some([flag.as_ref(), value?].into_iter().collect()))
            .collect()
    }
}

/// The cluster that a command runs in, or for.
#[derive(clap::Args)]
pub struct OwnClusterArgs {
    /// An administrator's kubeconfig for the cluster [default: $KUBECONFIG, the Pod's own account, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The cluster's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl OwnClusterArgs {
    pub async fn route(&self) -> Result<Route, RouteError> {
        let is_chosen = self.kubeconfig.is_some()
            || self.context.is_some()
            || env::var_os("KUBECONFIG").is_some();
        match (!is_chosen).then(kubeconfig::in_cluster).flatten() {
            Some(own) => Ok(own),
            None => kubeconfig::load(self.kubeconfig.as_deref(), self.context.as_deref()).await,
        }
    }
}

/// Values that may hold a secret are not parsed by clap, whose errors would quote them.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "The way there")]
pub struct LinkArgs {
    /// The http, https or socks5 proxy to go through, with any user and password. It replaces a kubeconfig's proxy-url
    #[arg(long, value_name = "URL", env = "FLOTILLA_PROXY_URL", hide_env_values = true)]
    proxy_url: Option<String>,
    /// A header for the proxy's CONNECT request; may be repeated. @FILE gives one for each line. Its value is kept in a Secret
    #[arg(long, value_name = "NAME=VALUE")]
    proxy_header: Vec<String>,
    /// The authorities of an https proxy's certificate [default: the system's]
    #[arg(long, value_name = "FILE")]
    proxy_ca: Option<PathBuf>,
    /// How soon a dead connection is replaced; raise it for a slow link [default: 20s]
    #[arg(long, value_name = "DURATION", value_parser = parse_timeout)]
    link_timeout: Option<Duration>,
}

impl LinkArgs {
    pub fn apply(&self, mut route: Route) -> Result<Route> {
        route.timeout = self.link_timeout;
        if let Some(url) = &self.proxy_url {
            route.proxy = Some(Proxy::parse(url)?);
        }
        if let Some(file) = &self.proxy_ca {
            let proxy = route.proxy.as_mut().filter(|proxy| proxy.speaks_tls());
            let proxy = proxy.context("--proxy-ca needs an https proxy (--proxy-url)")?;
            let no_certificate =
                || format!("{} holds no PEM certificate (--proxy-ca)", file.display());
            proxy.roots = Some(certificates(&read(file)?).with_context(no_certificate)?);
        }
        for header in self.headers()? {
            let proxy = route.proxy.as_mut().filter(|proxy| proxy.takes_headers());
            let proxy =
                proxy.context("--proxy-header needs an http or https proxy (--proxy-url)")?;
            let pair = header.split_once([':', '=']).filter(|(name, _)| !name.contains(' '));
            let (name, value) =
                pair.context("--proxy-header takes NAME=VALUE, or 'NAME: VALUE'")?;
            proxy.add_header(name, value.trim_matches(' ').as_bytes())?;
        }
        Ok(route)
    }

    fn headers(&self) -> Result<Vec<String>> {
        let mut headers = Vec::new();
        for given in &self.proxy_header {
            let Some(file) = given.strip_prefix('@') else {
                headers.push(given.clone());
                continue;
            };
            let text = String::from_utf8(read(file.as_ref())?).ok();
            let text =
                text.with_context(|| format!("{file} is not UTF-8 text (--proxy-header)"))?;
            let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
            headers.extend(lines.filter(|line| !line.is_empty()).map(String::from));
        }
        Ok(headers)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "The member")]
pub struct MemberArgs {
    /// An administrator's kubeconfig for the member [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub cluster_kubeconfig: Option<PathBuf>,
    /// The member's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    cluster_context: Option<String>,
    #[command(flatten)]
    pub link: LinkArgs,
}

impl MemberArgs {
    pub async fn route(&self, default_context: Option<&str>) -> Result<Route> {
        let context = self.cluster_context.as_deref().or(default_context);
        let loaded = kubeconfig::load(self.cluster_kubeconfig.as_deref(), context);
        self.link.apply(loaded.await.context(MEMBER)?)
    }

    /// Routes from the kubeconfig's other contexts for the same user, skipping any that fail to load.
    pub async fn other_routes(&self) -> Vec<Route> {
        let (file, mut routes) = (self.cluster_kubeconfig.as_deref(), Vec::new());
        for context in kubeconfig::contexts_of_same_user(file, self.cluster_context.as_deref()) {
            let loaded = kubeconfig::load(file, Some(&context)).await.ok();
            routes.extend(loaded.and_then(|route| self.link.apply(route).ok()));
        }
        routes
    }

    /// Uses the context with the cluster's name, or else the current one, and reports that as a guess.
    pub async fn route_or_guess(&self, cluster: &str) -> Result<(Route, bool)> {
        let named = self.route(Some(cluster)).await;
        match named.as_ref().err().and_then(anyhow::Error::downcast_ref) {
            Some(RouteError::NoContext { .. }) => Ok((self.route(None).await?, true)),
            _ => Ok((named?, false)),
        }
    }
}

/// What a cluster says of itself when it joins.
#[derive(clap::Args)]
pub struct LocationArgs {
    /// Who runs the cluster's machines, for policies to select by
    #[arg(long, value_name = "NAME")]
    pub cluster_provider: Option<String>,
    /// The cluster's region, for policies to select by
    #[arg(long, value_name = "NAME")]
    pub cluster_region: Option<String>,
    /// The cluster's zones, separated by commas, for policies to select by
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub cluster_zones: Vec<String>,
    /// Lend only these namespaces, separated by commas. The hub then places nothing else there [default: as before, or else all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = namespace_name)]
    pub namespaces: Vec<String>,
}

/// Moves flags that stand before the verb to just after it, since kubectl and karmadactl take them in either place.
pub fn verb_first(cli: &clap::Command, mut arguments: Vec<OsString>) -> Vec<OsString> {
    let (mut command, mut start, mut index) = (cli, 1, 1);
    while let Some(word) = arguments.get(index).and_then(|word| word.to_str()) {
        if let Some(verb) = command.find_subcommand(word) {
            arguments[start..=index].rotate_right(1);
            (command, start, index) = (verb, start + 1, index + 1);
        } else if command.has_subcommands()
            && word.starts_with('-')
            && !["-h", "--help"].contains(&word)
        {
            // As for kubectl, a flag here takes the next word unless it has its value, as in `-nshop`.
            let has_value = word.contains('=') || (!word.starts_with("--") && word.len() > 2);
            index += if has_value { 1 } else { 2 };
        } else {
            break;
        }
    }
    arguments
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn flags_may_stand_before_the_verb() {
        let words = |line| Vec::from_iter(format!("flotilla {line}").split(' ').map(Into::into));
        for (given, expected) in [
            ("--kubeconfig=a -n logs logs web -C edge", "logs --kubeconfig=a -n logs web -C edge"),
            ("-nshop get pods", "get -nshop pods"),
            (
                "--context a token --kubeconfig b create ship",
                "token create --context a --kubeconfig b ship",
            ),
            ("get -n status pods", "get -n status pods"),
            ("--help get", "--help get"),
            ("--version", "--version"),
        ] {
            assert_eq!(verb_first(&crate::Cli::command(), words(given)), words(expected));
        }
    }
}
