//! Workloads with data, the mistakes that operators make over them, and the check that none is lost.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use flotilla_control::{Error, Query};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    edit::{Editor, placement_rules},
    model::{MEMBERS, Model, Placement, Want},
};
use crate::harness::{manifests::*, *};

const CLAIM: &str = "PersistentVolumeClaim";
const KINDS: [&str; 2] = [CLAIM, "StatefulSet"];

#[derive(Debug)]
pub enum Mistake {
    Place(Placement),
    MistypeCluster,
    DeletePolicy,
    DropDependencies,
    /// The Deployment that mounts the claim, whose own template lives on.
    DeleteWorkload,
}

impl Mistake {
    pub fn random(random: &mut Rng) -> Self {
        match random.u8(..8) {
            0..4 => Self::Place(Placement::random(random)),
            4 => Self::MistypeCluster,
            5 => Self::DeletePolicy,
            6 => Self::DropDependencies,
            _ => Self::DeleteWorkload,
        }
    }
}

/// A StatefulSet whose claims go with it, and a Deployment with a claim, under one policy.
pub struct Databases<'a> {
    editor: &'a Editor<'a>,
    /// By member, kind and name, the UID of each object that has held data.
    seen: Mutex<BTreeMap<(usize, &'static str, String), String>>,
    lost: Mutex<BTreeSet<String>>,
}

fn templates() -> [Value; 3] {
    [stateful_set("db", 2), mounting(deployment("app", 1), "files"), claim("files")]
}

impl<'a> Databases<'a> {
    pub fn create(editor: &'a Editor<'a>, placement: Placement) -> Self {
        let databases = Self { editor, seen: Mutex::default(), lost: Mutex::default() };
        templates().into_iter().for_each(|template| editor.put(template));
        databases.make(&Mistake::Place(placement));
        databases
    }

    pub fn make(&self, mistake: &Mistake) {
        let (editor, [db, app, _]) = (self.editor, templates());
        let govern = |placement: Value, with_dependencies: bool| {
            let spec = json!({"placement": placement, "propagateDeps": with_dependencies});
            // So that a taint moves them too.
            let options = json!({"flotilla.io/move-stateful": "true"});
            editor.put(annotated(policy("data", &[&db, &app], spec), options));
        };
        match *mistake {
            Mistake::Place(placement) => {
                editor.put(app.clone());
                govern(placement_rules(placement), true);
            }
            Mistake::MistypeCluster => govern(on(&["naer"])["placement"].take(), true),
            Mistake::DropDependencies => govern(json!({}), false),
            Mistake::DeletePolicy => editor.delete("PropagationPolicy", editor.namespace, "data"),
            Mistake::DeleteWorkload => editor.delete("Deployment", editor.namespace, "app"),
        }
    }

    /// Binds a member's claims, as its storage would, and notes whatever held data and is gone.
    pub fn observe(&self, member: usize) -> Result<(), Error> {
        for kind in KINDS {
            let api = self.editor.ha_hub.members()[member].api(kind).unwrap();
            let mut objects: Vec<Value> =
                block_on(api.list(&Query::namespace(self.editor.namespace)))?;
            objects.retain(|object| !is_deleting(object));
            for (place, known) in
                self.seen.lock().iter().filter(|(place, _)| (place.0, place.1) == (member, kind))
            {
                if objects.iter().all(|object| uid(object) != known) {
                    self.lost.lock().insert(format!("{kind} {} in {}", place.2, MEMBERS[member]));
                }
            }
            for object in objects {
                if kind == CLAIM && object["status"]["phase"] != "Bound" {
                    let metadata = serde_json::from_value(object["metadata"].clone()).unwrap();
                    // The version makes this fail if the claim has been deleted since.
                    let bound = json!({"status": {"phase": "Bound"}});
                    if block_on(api.patch_at(&metadata, "/status", bound)).is_err() {
                        continue;
                    }
                }
                let place = (member, kind, name_of(&object).into());
                self.seen.lock().insert(place, uid(&object).into());
            }
        }
        Ok(())
    }

    /// Whatever went before, a sound policy must bring a managed copy to each cluster that it chooses.
    pub fn until_resumed(&self, model: &Model) {
        let everywhere = Placement::Named { members: [true; 3], bears_outages: false };
        self.make(&Mistake::Place(everywhere));
        for (index, member) in self.editor.ha_hub.members().into_iter().enumerate() {
            if model.want_under(everywhere, index) != Want::Nothing {
                for (kind, name) in [("StatefulSet", "db"), (CLAIM, "files")] {
                    member.until(kind, self.editor.namespace, name, is_managed);
                }
            }
        }
    }

    /// Returns how many objects held data.
    pub fn assert_none_is_lost(&self) -> usize {
        (0..MEMBERS.len())
            .for_each(|member| drop(until_it(|| self.observe(member), Result::is_ok)));
        let lost = self.lost.lock();
        assert!(lost.is_empty(), "data was lost, though its template lives: {lost:?}");
        self.seen.lock().len()
    }

    /// Deletes the templates, which must take every copy along but those of a member that has left.
    pub fn delete(self, departed: Option<usize>) {
        let (editor, namespace) = (self.editor, self.editor.namespace);
        for template in templates() {
            editor.delete(text(&template["kind"]), namespace, name_of(&template));
        }
        for (index, member) in editor.ha_hub.members().into_iter().enumerate() {
            if departed == Some(index) {
                let delete = format!("-n {namespace} delete sts,deploy,pvc --all");
                until_success(|| member.try_kubectl(&delete));
            }
            member.until_gone("Deployment", namespace, "app");
            member.until_gone("StatefulSet", namespace, "db");
            // After its apiserver was killed, a member's garbage collector may leave a Pod that holds the claim.
            member.kubectl(&format!("-n {namespace} delete replicasets,pods --all --wait=false"));
            member.until_gone(CLAIM, namespace, "files");
            // Kubernetes leaves the claim of a replica that was scaled away.
            member.kubectl(&format!("-n {namespace} delete pvc --all"));
        }
    }
}
