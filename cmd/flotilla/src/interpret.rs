//! `flotilla interpret`: what scripts, or the built-in rules, make of an object. It needs no hub.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use flotilla_actions::documents::{Document, type_of};
use flotilla_api::{
    MetaExt, RawObject, ResourceInterpreterCustomization as Customization,
    binding::{ClusterReport, TargetCluster},
    group_of,
    work::Health,
};
use flotilla_interpreter::{Definition, Interpreter, Report, lua, replicas};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    files,
    flags::GoStyleBool,
    terminal::{AlreadyReported, Format, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// ResourceInterpreterCustomizations, and the kind's CRD if it matters; - is standard input [default: the built-in rules alone]
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Read folders within folders too
    #[arg(short = 'R', long, go_switch = false)]
    recursive: bool,
    /// Only check that each script compiles and defines its function
    #[arg(long, go_switch = false, requires = "filename", conflicts_with = "operation")]
    check: bool,
    /// What to ask [default: all that needs only one object]
    #[arg(long, ignore_case = true)]
    operation: Option<Operation>,
    /// The object as a member has it
    #[arg(long, value_name = "FILE")]
    observed_file: Option<PathBuf>,
    /// The object as the hub has it
    #[arg(long, value_name = "FILE")]
    desired_file: Option<PathBuf>,
    /// For AggregateStatus, the members' reports as in a binding's aggregatedStatus
    #[arg(long, value_name = "FILE")]
    status_file: Option<PathBuf>,
    /// For ReviseReplica, one cluster's share
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(0..))]
    desired_replica: Option<i32>,
    /// How to print the results
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

#[derive(ValueEnum, Clone, Copy)]
#[value(rename_all = "verbatim")]
enum Operation {
    InterpretReplica,
    InterpretComponent,
    InterpretHealth,
    InterpretStatus,
    InterpretDependency,
    ReviseReplica,
    Retain,
    AggregateStatus,
}

pub fn run(args: &Args) -> Result<()> {
    let (mut scripts, mut definitions) = (Vec::new(), Vec::new());
    for Document { origin, value } in files::objects(&args.filename, args.recursive)? {
        match value["kind"].as_str() {
            Some("ResourceInterpreterCustomization") => {
                scripts.push(Arc::new(Customization::deserialize(value).context(origin)?));
            }
            Some("CustomResourceDefinition") => {
                definitions.push(Definition::decode(value).context(origin)?)
            }
            _ => bail!("{origin}: -f takes scripts and CRDs; give an object with --observed-file"),
        }
    }
    if args.check {
        return check(&scripts);
    }
    let (observed, desired) = (one_object(&args.observed_file)?, one_object(&args.desired_file)?);
    let object = desired.as_ref().or(observed.as_ref());
    let object =
        object.context("give an object with --observed-file or --desired-file, or use --check")?;
    let (api_version, kind) = type_of(object);
    let group = group_of(api_version);
    let definition = definitions.into_iter().find(|crd| crd.group == group && crd.kind == kind);
    let has_scripts = !scripts.is_empty();
    let interpreter = Interpreter::new(api_version, kind, scripts, definition.map(Arc::new));
    let is_targeted = has_scripts == interpreter.has_extensions();
    ensure!(is_targeted, "no script has {kind} in {api_version} as its target");

    let of_one_object = &Operation::value_variants()[..Operation::ReviseReplica as usize];
    let mut results = serde_json::Map::new();
    for operation in args.operation.as_ref().map_or(of_one_object, std::slice::from_ref) {
        let result = evaluate(*operation, args, &interpreter, object, observed.as_ref())?;
        results.extend(result.as_object().cloned().unwrap_or_default());
    }
    args.output.print(&results)
}

fn check(scripts: &[Arc<Customization>]) -> Result<()> {
    ensure!(!scripts.is_empty(), "the files hold no ResourceInterpreterCustomization");
    let mut has_failed = false;
    for script in scripts {
        let has_source = |operation: &lua::Operation| operation.source(script).is_some();
        for operation in lua::Operation::ALL.into_iter().filter(has_source) {
            let failure = lua::check(script, operation).err();
            let verdict = failure.as_ref().map_or("ok", |error| &error.cause);
            say(format_args!("{} {}: {verdict}", script.metadata.name(), operation.function()));
            has_failed |= failure.is_some();
        }
    }
    if has_failed { Err(AlreadyReported.into()) } else { Ok(()) }
}

fn one_object(file: &Option<PathBuf>) -> Result<Option<Value>> {
    let Some(file) = file else { return Ok(None) };
    let mut objects = files::objects(std::slice::from_ref(file), false)?;
    let count = objects.len();
    ensure!(count == 1, "{} must hold one object, and has {count}", file.display());
    let Document { origin, value } = objects.remove(0);
    check_counts(&value).context(origin)?;
    Ok(Some(value))
}

/// The built-in rules rely on an apiserver to refuse a count that is not a number, and no
/// apiserver has checked a file.
fn check_counts(object: &Value) -> Result<()> {
    if replicas::count(object).is_none() {
        return Ok(());
    }
    for field in ["replicas", "parallelism", "completions"] {
        let count = &object["spec"][field];
        let is_valid = count.is_null() || count.is_u64();
        ensure!(is_valid, "spec.{field} must be a whole number, not {count}");
    }
    Ok(())
}

fn evaluate(
    operation: Operation,
    args: &Args,
    interpreter: &Interpreter,
    desired: &Value,
    observed: Option<&Value>,
) -> Result<Value> {
    let in_member = observed.unwrap_or(desired);
    Ok(match operation {
        Operation::InterpretReplica => {
            let demand = interpreter.demand(desired)?;
            json!({"replicas": demand.replicas, "requirements": demand.requirements})
        }
        Operation::InterpretComponent => {
            json!({"components": interpreter.demand(desired)?.components})
        }
        Operation::InterpretHealth => json!({"health": interpreter.health(in_member)?}),
        Operation::InterpretStatus => json!({"status": interpreter.reflect(in_member)?}),
        Operation::InterpretDependency => {
            json!({"dependencies": interpreter.dependencies(desired)?})
        }
        Operation::ReviseReplica => {
            let replicas = args.desired_replica.context("ReviseReplica needs --desired-replica")?;
            let target = TargetCluster { name: String::new(), replicas: Some(replicas) };
            let mut revised = desired.clone();
            interpreter.assign(&mut revised, "", &[target], "")?;
            json!({"revised": revised})
        }
        Operation::Retain => {
            let observed = observed.filter(|_| args.desired_file.is_some());
            let observed = observed.context("Retain needs --desired-file and --observed-file")?;
            json!({"retained": interpreter.retain(desired, Some(observed))?})
        }
        Operation::AggregateStatus => {
            let items = read_reports(args)?;
            let report = |item: &ClusterReport| Report {
                cluster: item.cluster_name.clone(),
                share: None,
                status: item.status.as_ref().map(RawObject::to_value).unwrap_or_default(),
                is_well: item.applied && item.health == Some(Health::Healthy),
                is_undecided: item.applied && item.health == Some(Health::Unknown),
            };
            let reports = Vec::from_iter(items.iter().map(report));
            json!({"status": interpreter.aggregate(desired, &reports, &items)?})
        }
    })
}

/// One report in each document, or a list of them.
fn read_reports(args: &Args) -> Result<Vec<ClusterReport>> {
    let file = args.status_file.as_ref().context("AggregateStatus needs --status-file")?;
    let mut reports = Vec::new();
    for Document { origin, value } in files::values(file)? {
        let list = if value.is_array() { value } else { json!([value]) };
        reports.extend(Vec::<ClusterReport>::deserialize(list).context(origin)?);
    }
    Ok(reports)
}
