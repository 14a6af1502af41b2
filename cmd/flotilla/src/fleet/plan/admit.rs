//! What the hub would store for each object of the files: validated, defaulted, and merged with
//! the version that it has. Every request is a dry run.

use std::{collections::BTreeMap, io::Write, process::Stdio};

use anyhow::{Context, Result, bail, ensure};
use flotilla_api::{ObjectId, group_of};
use flotilla_control::{Api, Partial, discovery::Catalog};
use flotilla_insight::plan::Input;
use flotilla_policy::moved;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::{
    documents::{Document, type_of},
    fleet::{Hub, get_object, kubectl::Kubectl, list_of},
    terminal::note,
};

const PARALLEL_REQUESTS: usize = 8;
/// The namespace for the dry run of an object whose own namespace is created by the same files.
const STAND_IN: &str = "default";

struct ResolvedDocument {
    document: Document,
    id: ObjectId,
    /// `None` for a kind whose CRD comes with the same files.
    api: Option<Api>,
}

/// `namespace` is the one that the user chose, if any.
pub async fn all(
    hub: &Hub,
    catalog: &Catalog,
    documents: Vec<Document>,
    namespace: Option<&str>,
) -> Result<Vec<Input>> {
    let is_crd = |document: &&Document| document.value["kind"] == "CustomResourceDefinition";
    let crds = Vec::from_iter(documents.iter().filter(is_crd).cloned());
    let mut inputs = Vec::<ResolvedDocument>::new();
    for document in documents {
        let origin = document.origin.clone();
        let input = locate(hub, catalog, &crds, document, namespace).context(origin)?;
        // If the files have an object twice, kubectl keeps the later version.
        inputs.retain(|earlier| earlier.id != input.id);
        inputs.push(input);
    }
    let tried = stream::iter(&inputs).map(|input| async {
        let tried = try_new(input, &inputs).await;
        tried.with_context(|| format!("{}: {}", input.document.origin, input.id))
    });
    let tried: Vec<_> = tried.buffered(PARALLEL_REQUESTS).try_collect().await?;
    let existing =
        inputs.iter().zip(&tried).filter(|(_, tried)| matches!(tried, DryRunResult::Exists(_)));
    let mut merged = merge(hub, &Vec::from_iter(existing.map(|(input, _)| input))).await?;
    let admit = |(ResolvedDocument { document, id, .. }, tried)| {
        let (mut object, is_edit) = match tried {
            DryRunResult::New(object) => (object, true),
            DryRunResult::Exists(live) => {
                let object =
                    merged.remove(&id).with_context(|| format!("kubectl left out {id}"))?;
                let is_edit = object != live;
                (object, is_edit)
            }
        };
        // Policies see an object in the version that the hub prefers, and no dry run converts it.
        let preferred = catalog.preferred(&id.group, &id.kind).filter(|_| is_edit);
        let version = preferred.map(|served| served.resource.api_version.as_str());
        if let Some(version) = version.filter(|version| object["apiVersion"] != *version) {
            note(format_args!(
                "warning: {id} is sent as {version}, so its fields may differ from the diff"
            ));
            object["apiVersion"] = version.into();
        }
        Ok(Input { origin: document.origin, object, is_edit })
    };
    inputs.into_iter().zip(tried).map(admit).collect()
}

fn locate(
    hub: &Hub,
    catalog: &Catalog,
    crds: &[Document],
    mut document: Document,
    chosen: Option<&str>,
) -> Result<ResolvedDocument> {
    let object = &mut document.value;
    let (api_version, kind) = type_of(object);
    let served = catalog.exact(api_version, kind).map(|served| &served.resource);
    let mut specs = crds.iter().map(|crd| &crd.value["spec"]);
    let defined =
        specs.find(|spec| spec["group"] == group_of(api_version) && spec["names"]["kind"] == kind);
    let is_namespaced = (served.map(|served| served.is_namespaced))
        .or(defined.map(|spec| spec["scope"] == "Namespaced"))
        .with_context(|| format!("the hub does not serve {kind} in {api_version}"))?;
    let api = served.map(|resource| hub.client.api(resource.clone()));
    let written = object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty());
    if let Some((written, chosen)) = written.zip(chosen).filter(|_| is_namespaced) {
        ensure!(
            written == chosen,
            "the object is in the namespace {written}, but --namespace is {chosen}"
        );
    }
    let namespace = written.or(chosen).unwrap_or(&hub.route.config.default_namespace);
    object["metadata"]["namespace"] = json!(is_namespaced.then_some(namespace));
    let id = ObjectId::of(object).context("this is not a Kubernetes object")?;
    Ok(ResolvedDocument { document, id, api })
}

enum DryRunResult {
    New(Value),
    /// With the hub's present version.
    Exists(Value),
}

async fn try_new(
    ResolvedDocument { document, id, api }: &ResolvedDocument,
    inputs: &[ResolvedDocument],
) -> Result<DryRunResult> {
    let unchecked = |why| {
        note(format_args!(
            "warning: {id} is taken as written, without the hub's checks and defaults: {why}"
        ));
        Ok(DryRunResult::New(document.value.clone()))
    };
    let Some(api) = api else { return unchecked("its kind is new") };
    let namespace = id.namespace.as_deref().unwrap_or_default();
    if let Some(live) = get_object(api, id).await? {
        return Ok(DryRunResult::Exists(live));
    }
    let is_namespace_new =
        inputs.iter().any(|other| other.id.is_namespace() && other.id.name == namespace);
    match api.try_create_strictly(&document.value).await {
        Err(error) if error.code() == Some(404) && is_namespace_new => {}
        tried => return Ok(DryRunResult::New(tried?)),
    }
    if api.get::<Partial>(STAND_IN, &id.name).await?.is_some() {
        return unchecked("its namespace is new");
    }
    let tried =
        api.try_create_strictly(&moved(document.value.clone(), namespace, STAND_IN)).await?;
    Ok(DryRunResult::New(moved(tried, STAND_IN, namespace)))
}

/// Only kubectl knows how its apply merges a file with an existing object.
async fn merge(hub: &Hub, inputs: &[&ResolvedDocument]) -> Result<BTreeMap<ObjectId, Value>> {
    if inputs.is_empty() {
        return Ok(BTreeMap::new());
    }
    let kubectl = Kubectl::find(hub).await?;
    let error = match dry_apply(&kubectl, inputs)? {
        Ok(merged) => return Ok(merged),
        Err(error) => error,
    };
    for input in inputs {
        if let Err(why) = dry_apply(&kubectl, &[input])? {
            bail!("{}: {}: {why}", input.document.origin, input.id);
        }
    }
    bail!(error)
}

/// The inner error is why the objects were refused.
fn dry_apply(
    kubectl: &Kubectl,
    inputs: &[&ResolvedDocument],
) -> Result<Result<BTreeMap<ObjectId, Value>, String>> {
    let items = Vec::from_iter(inputs.iter().map(|input| input.document.value.clone()));
    let list = list_of(&items).to_string();
    let mut command = kubectl.command(None, "apply");
    command.args(["--dry-run=server", "--output=json", "--show-managed-fields", "--filename=-"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().context("cannot run kubectl")?;
    let mut stdin = child.stdin.take().context("kubectl has no input")?;
    // If kubectl stops reading, its own error says why.
    std::thread::spawn(move || drop(stdin.write_all(list.as_bytes())));
    let output = child.wait_with_output()?;
    if !output.status.success() {
        return Ok(Err(cause(&String::from_utf8_lossy(&output.stderr))));
    }
    let mut listed: Value =
        serde_json::from_slice(&output.stdout).context("kubectl did not list the objects")?;
    let objects = match listed["kind"] == "List" {
        true => serde_json::from_value(listed["items"].take())?,
        false => vec![listed],
    };
    let with_id = |object| Some((ObjectId::of(&object)?, object));
    Ok(Ok(objects.into_iter().filter_map(with_id).collect()))
}

/// kubectl's complaint without the patch and the object that it quotes, which may be a Secret.
fn cause(stderr: &str) -> String {
    let text = stderr.rsplit("\nfor: ").next().unwrap_or_default();
    let lines = text.lines().filter(|line| !line.starts_with("Warning: "));
    let text = Vec::from_iter(lines).join(" ");
    let quotes_object = text.contains("patch: Invalid value: ");
    let separator = if quotes_object { "\": " } else { "\"STDIN\": " };
    text.rsplit(separator).next().unwrap_or_default().trim().into()
}
