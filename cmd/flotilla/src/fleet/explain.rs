//! `flotilla explain`: why an object is, or is not, in each cluster.

mod account;
mod tree;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use flotilla_api::names;
use flotilla_control::Query;
use flotilla_planner::{Template, View};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use self::account::Account;
use super::{Hub, kubectl, reader::Reader};
use crate::terminal::{Format, say};

#[derive(clap::Args)]
#[command(
    override_usage = "flotilla explain KIND/NAME [OPTIONS]\n       flotilla explain TYPE[.FIELD] [KUBECTL_ARGS]",
    mut_arg("for_kubectl", |arg| arg.value_name("WHAT").help("An object, such as deploy/web; or a type, for `kubectl explain`"))
)]
pub struct Args {
    /// The object's namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// json or yaml
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<String>,
    #[command(flatten)]
    rest: kubectl::Args,
}

pub async fn run(Args { namespace, output, mut rest }: Args) -> Result<()> {
    let words =
        Vec::from_iter(rest.for_kubectl.iter().map(|word| word.to_string_lossy().into_owned()));
    let is_flag = |word: &str| word.starts_with('-');
    let (kind, name) = match &words[..] {
        [first, others @ ..]
            if !is_flag(first)
                && let Some(object) = first.split_once('/') =>
        {
            ensure!(
                others.is_empty(),
                "explain takes one object, and does not know {:?}",
                others[0]
            );
            object
        }
        [kind, name] if !is_flag(kind) && !is_flag(name) => (kind.as_str(), name.as_str()),
        _ => {
            rest.for_kubectl.extend(output.map(|format| format!("--output={format}").into()));
            return kubectl::run("explain", rest).await;
        }
    };
    ensure!(
        rest.cluster.is_none(),
        "an object is explained for all clusters at once; leave out -C"
    );
    let format = output
        .map(|it| Format::from_str(&it, false).ok().context("--output takes json or yaml"))
        .transpose()?;

    let hub = Hub::connect(&rest.hub).await?;
    let namespace = namespace.as_ref().unwrap_or(&hub.route.config.default_namespace);
    let account = investigate(&hub, kind, namespace, name).await?;
    match format {
        Some(format) => say(format.render(&json!(account))?),
        None => say(tree::of(&account).to_string().trim_end()),
    }
    Ok(())
}

async fn investigate(hub: &Hub, kind: &str, namespace: &str, name: &str) -> Result<Account> {
    let mut reader = Reader::new(&hub.client).await?;
    let [resource] = reader.catalog.resolve(kind)[..] else {
        bail!("the hub has no single type named {kind:?}")
    };
    let place = if resource.is_namespaced {
        format!(" in the namespace {namespace}")
    } else {
        String::new()
    };
    let found = hub.client.api(resource.clone()).get(namespace, name).await?;
    let found =
        found.with_context(|| format!("the hub has no {} named {name:?}{place}", resource.kind))?;
    let template = Template::decode(found)?;
    let id = template.id();

    // An object in any namespace may need this one, and any may hold capacity.
    let mut copy = reader.rules("").await?;
    if !reader.forbidden.is_empty() && id.namespace.is_some() {
        reader.forbidden.clear();
        copy = reader.rules(namespace).await?;
    }
    for name in [names::work(&id), names::fallback(&id)] {
        reader.works(&Query::named("", &name), &mut copy).await?;
    }
    let now = Timestamp::now();
    let decide = |copy: &flotilla_planner::Snapshot| {
        copy.load(&id.group, &id.kind)?;
        copy.decide(&template, now)
    };
    let can_decide = reader.forbidden.is_empty() && flotilla_policy::is_within_reach(&id);
    let turn = if can_decide { Some(reader.with_kinds(&mut copy, decide).await?) } else { None };
    let turn = turn.filter(|_| reader.forbidden.is_empty());
    reader.forbidden.dedup();
    Ok(Account::new(&copy, &template, turn.as_ref(), reader.forbidden))
}
