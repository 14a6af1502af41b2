//! What the hub would store for each object of some files: validated, defaulted, and merged with
//! the version that it has. Every request is a dry run.

use std::collections::BTreeMap;

use flotilla_api::{ObjectId, group_of};
use flotilla_control::{Api, Client, Partial, discovery::Catalog};
use flotilla_insight::plan::Input;
use flotilla_policy::moved;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::{
    Error, Result,
    documents::{Document, type_of},
    require,
};

const PARALLEL_REQUESTS: usize = 8;
/// The namespace for the dry run of an object whose own namespace is created by the same files.
const STAND_IN: &str = "default";

/// Where an object goes that names no namespace.
#[derive(Clone, Copy)]
pub enum Namespace<'a> {
    /// The user asked for it, so no object may name another.
    Chosen(&'a str),
    Default(&'a str),
}

/// A document, and where the hub serves it.
pub struct Manifest {
    pub document: Document,
    pub id: ObjectId,
    /// `None` for a kind whose CRD comes with the same files.
    api: Option<Api>,
}

impl Manifest {
    pub(crate) fn api(&self) -> Result<&Api> {
        let Self { document, id, api } = self;
        let why = "its kind is new, so apply it again now that the hub has its CRD";
        api.as_ref().ok_or_else(|| Error::Invalid(format!("{}: {id}: {why}", document.origin)))
    }

    pub(crate) fn refused(&self, mut source: flotilla_control::Error) -> Error {
        // The refusal of a patch quotes the whole patched object, which may be a Secret.
        if let flotilla_control::Error::Api(status) = &mut source
            && status.message.contains("patch: Invalid value: ")
        {
            status.message = status.message.rsplit("\": ").next().unwrap_or_default().into();
        }
        Error::About { subject: format!("{}: {}", self.document.origin, self.id), source }
    }
}

pub fn locate(
    hub: &Client,
    catalog: &Catalog,
    documents: Vec<Document>,
    namespace: Namespace,
) -> Result<Vec<Manifest>> {
    let is_crd = |document: &&Document| document.value["kind"] == "CustomResourceDefinition";
    let crds = Vec::from_iter(documents.iter().filter(is_crd).cloned());
    let mut manifests = Vec::<Manifest>::new();
    for document in documents {
        let manifest = locate_one(hub, catalog, &crds, document, namespace)?;
        // Of an object that the files have twice, the later version counts, and the earlier place.
        match manifests.iter_mut().find(|earlier| earlier.id == manifest.id) {
            Some(earlier) => *earlier = manifest,
            None => manifests.push(manifest),
        }
    }
    Ok(manifests)
}

fn locate_one(
    hub: &Client,
    catalog: &Catalog,
    crds: &[Document],
    mut document: Document,
    namespace: Namespace,
) -> Result<Manifest> {
    let Document { origin, value: object } = &mut document;
    let (api_version, kind) = type_of(object);
    let served = catalog.exact(api_version, kind).map(|served| &served.resource);
    let mut specs = crds.iter().map(|crd| &crd.value["spec"]);
    let defined =
        specs.find(|spec| spec["group"] == group_of(api_version) && spec["names"]["kind"] == kind);
    let unserved = format!("{origin}: the hub does not serve {kind} in {api_version}");
    let is_namespaced = (served.map(|served| served.is_namespaced))
        .or(defined.map(|spec| spec["scope"] == "Namespaced"))
        .ok_or(Error::Invalid(unserved))?;
    let api = served.map(|resource| hub.api(resource.clone()));
    let written = object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty());
    if let (Some(written), Namespace::Chosen(chosen), true) = (written, namespace, is_namespaced) {
        require(written == chosen, || {
            format!(
                "{origin}: the object is in the namespace {written}, but --namespace is {chosen}"
            )
        })?;
    }
    let (Namespace::Chosen(other) | Namespace::Default(other)) = namespace;
    object["metadata"]["namespace"] = json!(is_namespaced.then_some(written.unwrap_or(other)));
    let unnamed = || Error::Invalid(format!("{origin}: this is not a Kubernetes object"));
    let id = ObjectId::of(object).ok_or_else(unnamed)?;
    Ok(Manifest { document, id, api })
}

enum Outcome {
    New(Value),
    /// It is new, and could not be tried, for this reason.
    Unchecked(&'static str),
    /// With the hub's present version.
    Exists(Value),
}

/// The new objects have been tried. The caller merges those that exist.
pub struct DryRun<'a>(Vec<(&'a Manifest, Outcome)>);

pub struct Admitted {
    pub inputs: Vec<Input>,
    /// Where the inputs may differ from what the hub would store.
    pub warnings: Vec<String>,
}

impl<'a> DryRun<'a> {
    pub async fn of(manifests: &'a [Manifest]) -> Result<Self> {
        let tried = stream::iter(manifests).map(async |own| {
            let outcome = try_new(own, manifests).await;
            outcome.map(|outcome| (own, outcome)).map_err(|error| own.refused(error))
        });
        Ok(Self(tried.buffered(PARALLEL_REQUESTS).try_collect().await?))
    }

    /// Each with the hub's present version.
    pub fn existing(&self) -> impl Iterator<Item = (&'a Manifest, &Value)> {
        self.0.iter().filter_map(|(manifest, outcome)| match outcome {
            Outcome::Exists(live) => Some((*manifest, live)),
            _ => None,
        })
    }

    /// `merged` has what each existing object would become.
    pub fn finish(
        self,
        catalog: &Catalog,
        mut merged: BTreeMap<ObjectId, Value>,
    ) -> Result<Admitted> {
        let (mut inputs, mut warnings) = (Vec::new(), Vec::new());
        for (Manifest { document, id, .. }, outcome) in self.0 {
            let (mut object, is_edit) = match outcome {
                Outcome::New(object) => (object, true),
                Outcome::Unchecked(why) => {
                    warnings.push(format!(
                        "{id} is taken as written, without the hub's checks and defaults: {why}"
                    ));
                    (document.value.clone(), true)
                }
                Outcome::Exists(live) => {
                    let missing = || Error::Invalid(format!("the dry run left out {id}"));
                    let object = merged.remove(id).ok_or_else(missing)?;
                    let is_edit = object != live;
                    (object, is_edit)
                }
            };
            // Policies see an object in the version that the hub prefers, and no dry run converts it.
            let preferred = catalog.preferred(&id.group, &id.kind).filter(|_| is_edit);
            let version = preferred.map(|served| served.resource.api_version.as_str());
            if let Some(version) = version.filter(|version| object["apiVersion"] != *version) {
                warnings.push(format!(
                    "{id} is sent as {version}, so its fields may differ from the diff"
                ));
                object["apiVersion"] = version.into();
            }
            inputs.push(Input { origin: document.origin.clone(), object, is_edit });
        }
        Ok(Admitted { inputs, warnings })
    }
}

async fn try_new(
    Manifest { document, id, api }: &Manifest,
    all: &[Manifest],
) -> flotilla_control::Result<Outcome> {
    let Some(api) = api else { return Ok(Outcome::Unchecked("its kind is new")) };
    let namespace = id.namespace.as_deref().unwrap_or_default();
    if let Some(live) = api.get(namespace, &id.name).await? {
        return Ok(Outcome::Exists(live));
    }
    let is_namespace_new =
        all.iter().any(|other| other.id.is_namespace() && other.id.name == namespace);
    match api.try_create_strictly(&document.value).await {
        Err(error) if error.code() == Some(404) && is_namespace_new => {}
        tried => return Ok(Outcome::New(tried?)),
    }
    if api.get::<Partial>(STAND_IN, &id.name).await?.is_some() {
        return Ok(Outcome::Unchecked("its namespace is new"));
    }
    let tried =
        api.try_create_strictly(&moved(document.value.clone(), namespace, STAND_IN)).await?;
    Ok(Outcome::New(moved(tried, STAND_IN, namespace)))
}
