//! `flotilla taint`, `cordon` and `uncordon`.

use anyhow::{Context, Result, bail, ensure};
use flotilla_api::{
    cluster::{Taint, TaintEffect},
    keys::taint::{NOT_READY, UNREACHABLE},
};
use flotilla_policy::taints;

use super::{Hub, rebalance};
use crate::{
    flags::{GoStyleBool, HubArgs, cluster_name},
    terminal::say,
};

#[derive(clap::Args)]
pub struct CordonArgs {
    #[arg(value_parser = cluster_name)]
    cluster: String,
    /// Check everything and write nothing
    #[arg(long, go_switch = false)]
    dry_run: bool,
    #[command(flatten)]
    hub: HubArgs,
}

#[derive(clap::Args)]
#[command(
    override_usage = "flotilla taint cluster <NAME> <KEY[=VALUE]:EFFECT | KEY[:EFFECT]->... [OPTIONS]"
)]
pub struct TaintArgs {
    /// The cluster, then each taint to add, or with a final `-` to remove. The effects are NoSchedule and NoExecute
    #[arg(required = true, value_name = "WORDS")]
    words: Vec<String>,
    /// Replace a taint that has the same key and effect
    #[arg(long, go_switch = false)]
    overwrite: bool,
    /// Check everything and write nothing
    #[arg(long, go_switch = false)]
    dry_run: bool,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn cordon(args: CordonArgs, is_cordoned: bool) -> Result<()> {
    let edit = |own| Ok(if is_cordoned { taints::cordoned(own) } else { taints::uncordoned(own) });
    let outcome = if is_cordoned { "cordoned" } else { "uncordoned" };
    let hub = Hub::connect(&args.hub).await?;
    edit_taints(&hub, &args.cluster, args.dry_run, outcome, edit).await?;
    if !is_cordoned {
        rebalance::suggest(&hub, &args.cluster).await;
    }
    Ok(())
}

pub async fn taint(args: TaintArgs) -> Result<()> {
    let (cluster, changes) = parse(&args.words)?;
    let adds = changes.iter().any(|change| matches!(change, Change::Add(_)));
    let edit = |taints| changed(taints, &changes, args.overwrite);
    let outcome = if adds { "tainted" } else { "untainted" };
    edit_taints(&Hub::connect(&args.hub).await?, &cluster, args.dry_run, outcome, edit).await
}

pub(super) async fn edit_taints(
    hub: &Hub,
    name: &str,
    dry_run: bool,
    outcome: &str,
    edit: impl Fn(Vec<Taint>) -> Result<Vec<Taint>>,
) -> Result<()> {
    let edit = |taints| edit(taints).map_err(|error| error.to_string());
    let remark = if dry_run { " (dry run)" } else { "" };
    match flotilla_actions::taints::edit(&hub.client, name, dry_run, edit).await? {
        true => say(format_args!("cluster/{name} {outcome}{remark}")),
        false => say(format_args!("cluster/{name} already {outcome}")),
    }
    Ok(())
}

enum Change {
    Add(Taint),
    /// With any effect, if none is given.
    Remove {
        key: String,
        effect: Option<TaintEffect>,
    },
}

/// Takes `cluster NAME`, `cluster/NAME` or a bare name, and then the changes.
fn parse(words: &[String]) -> Result<(String, Vec<Change>)> {
    let is_type =
        |word: &str| ["cluster", "clusters"].contains(&word.split('.').next().unwrap_or_default());
    let (name, changes) = match words {
        [kind, name, _, ..] if is_type(kind) && !kind.contains('/') => (name.as_str(), &words[2..]),
        [first, _, ..] => match first.split_once('/') {
            Some((kind, name)) if is_type(kind) => (name, &words[1..]),
            _ => (first.as_str(), &words[1..]),
        },
        _ => bail!(
            "give a cluster and a taint, such as: flotilla taint cluster edge gpu=none:NoSchedule"
        ),
    };
    Ok((cluster_name(name)?, changes.iter().map(|word| parse_change(word)).collect::<Result<_>>()?))
}

fn parse_change(word: &str) -> Result<Change> {
    let spec = word.strip_suffix('-').unwrap_or(word);
    let (pair, effect) = match spec.split_once(':') {
        Some((pair, "NoSchedule")) => (pair, Some(TaintEffect::NoSchedule)),
        Some((pair, "NoExecute")) => (pair, Some(TaintEffect::NoExecute)),
        Some((_, other)) => bail!("{other:?} is not an effect: use NoSchedule or NoExecute"),
        None => (spec, None),
    };
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    ensure!(
        ![NOT_READY, UNREACHABLE].contains(&key) || effect == Some(TaintEffect::NoExecute),
        "{key}:NoSchedule follows the cluster's readiness, so the hub would undo that"
    );
    if spec != word {
        return Ok(Change::Remove { key: key.into(), effect });
    }
    let effect =
        effect.with_context(|| format!("{word:?} needs an effect, such as {word}:NoSchedule"))?;
    let value = (!value.is_empty()).then(|| value.into());
    Ok(Change::Add(Taint { key: key.into(), value, effect, time_added: None }))
}

fn is_same(one: &Taint, other: &Taint) -> bool {
    (&one.key, one.effect) == (&other.key, other.effect)
}

fn changed(mut taints: Vec<Taint>, changes: &[Change], overwrite: bool) -> Result<Vec<Taint>> {
    for change in changes {
        match change {
            Change::Add(new) => match taints.iter_mut().find(|old| is_same(old, new)) {
                None => taints.push(new.clone()),
                Some(old) if old.value == new.value => {}
                Some(old) if overwrite => *old = new.clone(),
                Some(_) => bail!(
                    "the cluster has the taint {}:{} with another value; add --overwrite",
                    new.key,
                    new.effect.as_str()
                ),
            },
            Change::Remove { key, effect } => {
                let is_meant = |old: &mut Taint| {
                    old.key == *key && effect.is_none_or(|effect| effect == old.effect)
                };
                let removed = taints.extract_if(.., is_meant).count();
                ensure!(removed > 0, "the cluster has no such taint: {key}");
            }
        }
    }
    Ok(taints)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_change_the_taints_or_say_why_not() {
        let cases = [
            ("cluster edge b:NoExecute", Ok("a=1:NoSchedule b=:NoExecute")),
            ("clusters/edge a- x.io/b=2:NoSchedule", Ok("x.io/b=2:NoSchedule")),
            ("edge a=1:NoSchedule", Ok("a=1:NoSchedule")),
            ("cluster a:NoSchedule-", Ok("")),
            ("cluster edge a=2:NoSchedule", Err("--overwrite")),
            ("cluster edge a:NoExecute-", Err("no such taint")),
            ("cluster edge b=2", Err("needs an effect")),
            ("cluster edge b:PreferNoSchedule", Err("not an effect")),
            ("cluster edge cluster.karmada.io/not-ready-", Err("readiness")),
            ("edge", Err("give a cluster and a taint")),
        ];
        let show = |Taint { key, value, effect, .. }| {
            format!("{key}={}:{}", value.unwrap_or_default(), effect.as_str())
        };
        for (line, expected) in cases {
            let before =
                vec![Taint { key: "a".into(), value: Some("1".into()), ..Taint::default() }];
            let words: Vec<_> = line.split(' ').map(String::from).collect();
            let after = parse(&words).and_then(|(_, changes)| changed(before, &changes, false));
            let shown = after.map(|after| Vec::from_iter(after.into_iter().map(show)).join(" "));
            match expected {
                Ok(taints) => assert_eq!(shown.expect(line), taints),
                Err(part) => {
                    let error = shown.expect_err(line);
                    assert!(error.to_string().contains(part), "{line}: {error}")
                }
            }
        }
    }
}
