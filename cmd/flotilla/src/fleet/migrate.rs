//! `flotilla migrate`: check everything, say what was found, and only then write.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use flotilla_control::Client;
use flotilla_insight::{phrases::shares, plan::plan_import};
use flotilla_link::kubeconfig;
use flotilla_migration::{Inventory, Omission, Preflight, Source, Transfer, migrated_at};

use super::{Hub, plan::print, version};
use crate::{
    flags::{GoStyleBool, HubArgs, positive_duration},
    terminal::{one_line, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// An administrator's kubeconfig for Karmada, which is only read
    #[arg(long, value_name = "FILE")]
    from_kubeconfig: PathBuf,
    /// Karmada's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    from_context: Option<String>,
    /// List what would be copied, what is not supported and what would change in a member, and write nothing
    #[arg(long, go_switch = false)]
    dry_run: bool,
    /// Go on although something is not supported, or would change in a member
    #[arg(long, go_switch = false)]
    accept_differences: bool,
    /// Go on if some clusters are not Ready after --wait. Their objects are taken over when they are
    #[arg(long, go_switch = false)]
    allow_unready: bool,
    /// How long to wait for the clusters to be Ready, and again for their objects to be taken over
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = positive_duration)]
    wait: Duration,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let karmada = kubeconfig::load(Some(&args.from_kubeconfig), args.from_context.as_deref()).await;
    let karmada = Client::new(&karmada.context("Karmada (--from-kubeconfig)")?)?;
    let hub = Hub::connect(&args.hub).await?;
    let source = Source::open(karmada).await?;
    let mut reader = hub.reader().await?;
    let version = version::of_hub(&hub.client).await?;
    version.context("the hub's kubeconfig must lead to Flotilla's gateway")?;

    if let Some(time) = migrated_at(&hub.client, &source.id).await? {
        let time = one_line(&time);
        say(format_args!(
            "This Karmada was migrated into the hub at {time}; nothing is left to do."
        ));
        return Ok(());
    }

    // Check this first, so that Karmada's objects no longer change when they are read.
    let alive = source.signs_of_life().await?.join("; ");
    let advice = "stop karmada-controller-manager first, then karmada-scheduler, karmada-descheduler and each karmada-agent, and let their Leases run out";
    ensure!(args.dry_run || alive.is_empty(), "Karmada is still at work ({alive}): {advice}");
    let inventory = source.read(&reader.catalog).await?;
    let preflight = Preflight::run(&hub.client, &reader.catalog, &inventory).await?;
    describe(&inventory, args.dry_run);
    section("The hub holds something else under these names:", &preflight.clashes);
    section("The hub would refuse these:", &preflight.refusals);
    ensure!(
        preflight.clashes.is_empty() && preflight.refusals.is_empty(),
        "nothing was written; edit those objects, or use a new hub. Deleting a template or a Cluster would withdraw its workloads from the members"
    );
    section(
        "The hub's Kubernetes would drop or change a field of these, and so would their copies:",
        &preflight.losses,
    );
    let diff = plan_import(&mut reader, inventory.as_released(&preflight)?).await?;
    say(print::render(&diff, true)?);

    let differs = !inventory.unsupported.is_empty()
        || !preflight.losses.is_empty()
        || !diff.changes.is_empty();
    if args.dry_run {
        if differs {
            say("To migrate with these differences, add --accept-differences.");
        }
        if !alive.is_empty() {
            say(format_args!("Karmada is still at work ({alive}). Before you migrate, {advice}."));
        }
        say("This was a dry run: nothing was written.");
        return Ok(());
    }
    ensure!(
        !differs || args.accept_differences,
        "nothing was written, because of the differences above; --accept-differences migrates with them"
    );
    let transfer = Transfer {
        hub: &hub.client,
        inventory: &inventory,
        source_id: &source.id,
        timeout: args.wait,
        allows_unready: args.allow_unready,
        progress: &|line| say(line),
    };
    transfer.run(&preflight).await?;
    say("The hub has taken over. Leave Karmada's controllers stopped.");
    Ok(())
}

fn describe(inventory: &Inventory, lists_each: bool) {
    let lines = inventory.copies().map(|(id, binding)| match binding {
        Some(binding) if !binding.spec.clusters.is_empty() => {
            format!("{id} in {}", shares(&binding.spec.clusters))
        }
        _ => id.to_string(),
    });
    let lines = Vec::from_iter(lines);
    let works = inventory.works().count();
    let total = format!("To copy: {} objects and {works} Works.", lines.len());
    match lists_each && !lines.is_empty() {
        true => section(&total, &lines),
        false => say(format_args!("{total}\n")),
    }
    let explained = |all: &[Omission]| {
        Vec::from_iter(all.iter().map(|omission| format!("{}: {}", omission.what, omission.why)))
    };
    section("Left out:", &explained(&inventory.skipped));
    section("Not supported:", &explained(&inventory.unsupported));
    section(
        "These Pull clusters need Flotilla's agent. Once they are copied, register each under the same name:",
        &inventory.pull_clusters(),
    );
}

fn section(heading: &str, lines: &[impl AsRef<str>]) {
    if !lines.is_empty() {
        say(heading);
        lines.iter().for_each(|line| say(format_args!("  {}", one_line(line.as_ref()))));
        say("");
    }
}
