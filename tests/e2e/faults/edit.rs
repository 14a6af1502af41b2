//! What users do while the faults go on.

use std::{
    fmt::Debug,
    sync::atomic::{AtomicI64, Ordering},
};

use fastrand::Rng;
use flotilla_control::{Api, Error, Partial};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    check::Ledger,
    model::{APPS, App, MEMBERS, Model, Placement, REPLICAS, is_deployment, name},
};
use crate::harness::{manifests::*, *};

/// The label that carries a template's version.
pub const VERSION: &str = "version";
const HUB_KINDS: [&str; 11] = [
    "PersistentVolumeClaim",
    "StatefulSet",
    "ConfigMap",
    "Secret",
    "Deployment",
    "PropagationPolicy",
    "OverridePolicy",
    "RolloutPolicy",
    "Cluster",
    "ResourceBinding",
    "Work",
];

/// Its numbers are those of an app and of a member.
#[derive(Debug)]
pub enum Edit {
    /// Also brings a deleted template back.
    Change(usize),
    Delete(usize),
    Recreate(usize),
    Place(usize, Placement),
    RecreatePolicy(usize),
    ToggleOverride(usize),
    ToggleLabel(usize),
    Taint(Option<usize>),
    LoseBinding(usize),
    LoseWork(usize, usize),
    SpoilCopy(usize, usize),
    DeleteCopy(usize, usize),
}

impl Edit {
    pub fn random(random: &mut Rng) -> Self {
        let (app, member) = (random.usize(..APPS), random.usize(..3));
        match random.u8(..16) {
            0..3 => Self::Change(app),
            3 => Self::Delete(app),
            4 => Self::Recreate(app),
            5..8 => Self::Place(app, Placement::random(random)),
            8 => Self::RecreatePolicy(app),
            9 => Self::ToggleOverride(app),
            10 => Self::ToggleLabel(member),
            11 => Self::Taint((random.u8(..4) > 0).then_some(member)),
            12 => Self::LoseBinding(app),
            13 => Self::LoseWork(app, member),
            14 => Self::SpoilCopy(app, member),
            _ => Self::DeleteCopy(app, member),
        }
    }

    pub fn play(&self, editor: &Editor, model: &mut Model, ledger: &Mutex<Ledger>) {
        let namespace = editor.namespace;
        match *self {
            Self::Change(app) => {
                model.apps[app].exists = true;
                editor.put_template(app);
            }
            Self::Delete(app) => {
                model.apps[app].exists = false;
                editor.delete(kind(app), namespace, &name(app));
            }
            Self::Recreate(app) => {
                Self::Delete(app).play(editor, model, ledger);
                ledger.lock().follow(model);
                Self::Change(app).play(editor, model, ledger);
            }
            Self::Place(app, placement) => {
                model.apps[app].placement = placement;
                editor.put_policy(app, placement);
            }
            Self::RecreatePolicy(app) => {
                editor.delete("PropagationPolicy", namespace, &name(app));
                editor.put_policy(app, model.apps[app].placement);
            }
            Self::ToggleOverride(app) => {
                model.apps[app].is_overridden ^= true;
                editor.put_override(app, model.apps[app].is_overridden);
            }
            Self::ToggleLabel(member) => {
                model.labelled[member] ^= true;
                editor.put_cluster(member, model);
            }
            // One at a time, since the model must pass through every state that the hub can see.
            Self::Taint(tainted) => {
                if let Some(member) = model.tainted.take() {
                    editor.put_cluster(member, model);
                }
                ledger.lock().follow(model);
                model.tainted = tainted;
                tainted.into_iter().for_each(|member| editor.put_cluster(member, model));
            }
            Self::LoseBinding(app) => {
                let binding = format!("{}-{}", name(app), kind(app).to_lowercase());
                editor.delete("ResourceBinding", namespace, &binding);
            }
            Self::LoseWork(app, member) => {
                let work =
                    editor.ha_hub.hub.work(MEMBERS[member], kind(app), namespace, &name(app));
                editor.delete("Work", &work.namespace, &work.name);
            }
            Self::SpoilCopy(app, member) => editor.in_member(member, app, async |api, copy| {
                let spoilt = json!({"metadata": {"labels": {VERSION: "spoilt"}}});
                api.patch(&copy.metadata, spoilt).await.map(drop)
            }),
            Self::DeleteCopy(app, member) => {
                ledger.lock().pardon(kind(app), app, member);
                editor.in_member(member, app, async |api, copy| {
                    api.delete(&copy.metadata).await.map(drop)
                });
            }
        }
    }
}

pub fn kind(app: usize) -> &'static str {
    if is_deployment(app) { "Deployment" } else { "ConfigMap" }
}

pub fn placement_rules(placement: Placement) -> Value {
    let named = |members: [bool; 3]| json!({"clusterNames": Vec::from_iter((0..3).filter(|index| members[*index]).map(|index| MEMBERS[index]))});
    match placement {
        Placement::Labelled => {
            json!({"clusterAffinity": {"labelSelector": {"matchLabels": {"chosen": "true"}}}})
        }
        Placement::Named { members, bears_outages } => {
            let tolerations =
                bears_outages.then(|| json!([{"operator": "Exists", "effect": "NoSchedule"}]));
            json!({"clusterAffinity": named(members), "clusterTolerations": tolerations})
        }
        Placement::Divided { without } => json!({
            "clusterAffinity": named([0, 1, 2].map(|index| index != without)),
            "clusterTolerations": [{"operator": "Exists"}],
            "replicaScheduling": {"replicaSchedulingType": "Divided"},
        }),
    }
}

/// Makes each edit exactly once, through whichever apiserver is up. Every write has a
/// precondition, so one that arrives late cannot undo the next.
pub struct Editor<'a> {
    pub ha_hub: &'a HaHub,
    pub namespace: &'a str,
    pub versions: [AtomicI64; APPS],
}

impl<'a> Editor<'a> {
    pub fn new(ha_hub: &'a HaHub, namespace: &'a str) -> Self {
        // Discovery is done now, while every apiserver answers.
        for kind in HUB_KINDS.into_iter().chain(["CustomResourceDefinition"]) {
            for apiserver in &ha_hub.apiservers {
                apiserver.direct.api(kind).unwrap();
            }
        }
        for member in ha_hub.members() {
            member.apply(namespace, &[empty_map("bystander")]);
        }
        let editor = Self { ha_hub, namespace, versions: Default::default() };
        (0..APPS)
            .filter(|app| is_deployment(*app))
            .for_each(|app| editor.put(secret(&name(app), "x")));
        editor
    }

    pub fn set_all(&self, model: &Model) {
        (0..MEMBERS.len()).for_each(|member| self.put_cluster(member, model));
        for (app, App { placement, is_overridden, .. }) in model.apps.into_iter().enumerate() {
            self.put_override(app, is_overridden);
            self.put_policy(app, placement);
            self.put_template(app);
        }
    }

    fn template(&self, app: usize) -> Value {
        match is_deployment(app) {
            true => reading_secret(deployment(&name(app), REPLICAS as i32), &name(app)),
            false => empty_map(&name(app)),
        }
    }

    fn put_template(&self, app: usize) {
        let version = self.versions[app].fetch_add(1, Ordering::Relaxed) + 1;
        self.put(labelled(self.template(app), json!({VERSION: version.to_string()})));
    }

    fn put_policy(&self, app: usize, placement: Placement) {
        let spec = json!({"propagateDeps": true, "placement": placement_rules(placement)});
        self.put(policy(&name(app), &[&self.template(app)], spec));
    }

    fn put_override(&self, app: usize, is_wanted: bool) {
        if !is_wanted {
            return self.delete("OverridePolicy", self.namespace, &name(app));
        }
        let selector = json!({"apiVersion": self.template(app)["apiVersion"], "kind": kind(app), "name": name(app)});
        self.put(selecting(overriding(&name(app), adding_label("overridden", "true")), selector));
    }

    fn put_cluster(&self, member: usize, model: &Model) {
        in_hub(self.ha_hub, "Cluster", async |api| {
            let mut cluster: Value = api.get("", MEMBERS[member]).await?.unwrap();
            cluster["metadata"]["labels"] = json!({"chosen": model.labelled[member].to_string()});
            let mut taints = cluster["spec"]["taints"].as_array().cloned().unwrap_or_default();
            taints.retain(|taint| taint["key"] != "repair");
            if model.tainted == Some(member) {
                taints.push(json!({"key": "repair", "effect": "NoExecute"}));
            }
            cluster["spec"]["taints"] = taints.into();
            api.update(&cluster).await.map(drop)
        });
    }

    pub fn put(&self, mut object: Value) {
        object["metadata"]["namespace"] = self.namespace.into();
        in_hub(self.ha_hub, text(&object["kind"]), async |api| {
            let Some(mut stored) = api.get::<Value>(self.namespace, name_of(&object)).await? else {
                return api.create(&object).await.map(drop);
            };
            if is_deleting(&stored) {
                return Err(Error::Unreachable("its predecessor has yet to go".into()));
            }
            stored.as_object_mut().unwrap().remove("spec");
            api.update(&merged(stored, object.clone())).await.map(drop)
        });
    }

    pub fn delete(&self, kind: &str, namespace: &str, name: &str) {
        in_hub(self.ha_hub, kind, async |api| match api.get::<Partial>(namespace, name).await? {
            Some(found) => api.delete(&found.metadata).await.map(drop),
            None => Ok(()),
        });
    }

    pub fn has(&self, kind: &str, namespace: &str, name: &str) -> bool {
        in_hub(self.ha_hub, kind, async |api| {
            Ok(api.get::<Partial>(namespace, name).await?.is_some())
        })
    }

    /// Acts on an app's copy, if the member has one.
    fn in_member(
        &self,
        member: usize,
        app: usize,
        act: impl AsyncFn(&Api, Partial) -> Result<(), Error>,
    ) {
        let api = self.ha_hub.members()[member].api(kind(app)).unwrap();
        let attempt = async || match api.get(self.namespace, &name(app)).await? {
            Some(copy) => act(&api, copy).await,
            None => Ok(()),
        };
        until_it(|| block_on(attempt()), Result::is_ok).unwrap();
    }
}

/// Tries a request until it succeeds.
pub fn in_hub<T: Debug>(
    ha_hub: &HaHub,
    kind: &str,
    request: impl AsyncFn(Api) -> Result<T, Error>,
) -> T {
    let mut apiservers = ha_hub.apiservers.iter().cycle();
    let attempt = || {
        let apiserver = apiservers.next().filter(|apiserver| !apiserver.service.is_held())?;
        Some(block_on(request(apiserver.direct.api(kind)?)))
    };
    until_it(attempt, |outcome| matches!(outcome, Some(Ok(_)))).unwrap().unwrap()
}
