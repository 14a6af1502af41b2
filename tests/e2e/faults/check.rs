//! The checks: the members are as the model says, nothing else was deleted, no version went back,
//! and writes have stopped.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, Ordering},
    thread::sleep,
    time::Duration,
};

use flotilla_control::{Error, Query};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    data::Databases,
    edit::{Editor, VERSION, kind},
    model::{APPS, MEMBERS, Model, Want, is_deployment, name},
};
use crate::harness::*;

const KINDS: [&str; 3] = ["ConfigMap", "Deployment", "Secret"];
const WRITTEN: [&str; 9] = [
    "configmaps",
    "deployments",
    "secrets",
    "namespaces",
    "works",
    "resourcebindings",
    "propagationpolicies",
    "overridepolicies",
    "clusters",
];
/// Three probes, and the longest that a status is held back.
const QUIET: Duration = Duration::from_secs(3);
const SAMPLING: Duration = Duration::from_millis(500);

/// A member's index, a kind and a name.
type Place = (usize, &'static str, String);
type Copies = BTreeMap<Place, Value>;

/// Keeps count of the copies that were deleted, and of the deletions that edits asked for.
#[derive(Default)]
pub struct Ledger {
    last_seen: Copies,
    unwanted: BTreeSet<Place>,
    /// How many more deletions were seen than asked for.
    excess: BTreeMap<Place, i32>,
}

impl Ledger {
    pub fn new(model: &Model, copies: Copies) -> Self {
        Self { last_seen: copies, unwanted: unwanted(model), excess: BTreeMap::new() }
    }

    pub fn pardon(&mut self, kind: &'static str, app: usize, member: usize) {
        *self.excess.entry((member, kind, name(app))).or_default() -= 1;
    }

    /// Each copy that the model has just stopped wanting may be deleted once, however late.
    pub fn follow(&mut self, model: &Model) {
        let earlier = std::mem::replace(&mut self.unwanted, unwanted(model));
        for place in self.unwanted.difference(&earlier) {
            *self.excess.entry(place.clone()).or_default() -= 1;
        }
    }

    /// Takes in what one member holds. A copy that was made again has another UID.
    fn observe(&mut self, member: usize, copies: Copies) {
        for (place, old) in self.last_seen.extract_if(.., |place, _| place.0 == member) {
            let new = copies.get(&place);
            let version =
                |copy: &Value| text(&copy["metadata"]["labels"][VERSION]).parse::<i64>().ok();
            if let Some((old, new)) = version(&old).zip(new.and_then(version)) {
                assert!(old <= new, "{place:?} went from version {old} back to {new}");
            }
            if new.map(uid) != Some(uid(&old)) {
                let excess = self.excess.entry(place.clone()).or_default();
                // While nobody wants it, deleting it is never wrong.
                *excess += i32::from(!self.unwanted.contains(&place) || *excess < 0);
            }
        }
        self.last_seen.extend(copies);
    }

    pub fn wrongly_deleted(&self) -> Vec<String> {
        let wrong = self.excess.iter().filter(|(_, excess)| **excess > 0);
        wrong
            .map(|((member, kind, name), _)| format!("{kind} {name} in {}", MEMBERS[*member]))
            .collect()
    }
}

fn unwanted(model: &Model) -> BTreeSet<Place> {
    let pairs = pairs()
        .filter(|(app, member)| matches!(model.want(*app, *member), Want::Nothing | Want::Either));
    pairs.flat_map(|(app, member)| kinds(app).map(move |kind| (member, kind, name(app)))).collect()
}

fn pairs() -> impl Iterator<Item = (usize, usize)> {
    (0..APPS).flat_map(|app| (0..MEMBERS.len()).map(move |member| (app, member)))
}

fn kinds(app: usize) -> impl Iterator<Item = &'static str> {
    [kind(app)].into_iter().chain(is_deployment(app).then_some("Secret"))
}

fn copies_in(editor: &Editor, member: usize) -> Result<Copies, Error> {
    let mut copies = Copies::new();
    for kind in KINDS {
        let api = editor.ha_hub.members()[member].api(kind).unwrap();
        let listed: Vec<Value> = block_on(api.list(&Query::namespace(editor.namespace)))?;
        for copy in listed {
            copies.insert((member, kind, name_of(&copy).into()), copy);
        }
    }
    Ok(copies)
}

fn copies(editor: &Editor) -> Result<Copies, Error> {
    (0..MEMBERS.len()).try_fold(Copies::new(), |mut all, member| {
        all.extend(copies_in(editor, member)?);
        Ok(all)
    })
}

fn divergences(editor: &Editor, model: &Model, copies: &Copies) -> Vec<String> {
    let mut found = Vec::new();
    for (app, member) in pairs() {
        for kind in kinds(app) {
            let copy = copies.get(&(member, kind, name(app)));
            let essence = |copy: &Value| match kind {
                "Secret" => copy["data"]["password"].clone(),
                _ => json!([
                    copy["metadata"]["labels"][VERSION],
                    copy["metadata"]["labels"]["overridden"],
                    copy["spec"]["replicas"]
                ]),
            };
            let version = editor.versions[app].load(Ordering::Relaxed).to_string();
            let wanted = match model.want(app, member) {
                Want::AsItWas | Want::Either => continue,
                Want::Nothing => None,
                Want::Replicas(_) if kind == "Secret" => Some(json!("eA==")),
                Want::Replicas(count) => Some(json!([
                    version,
                    model.apps[app].is_overridden.then_some("true"),
                    is_deployment(app).then_some(count)
                ])),
            };
            let [wanted, held] = [wanted, copy.map(essence)].map(Option::unwrap_or_default);
            if wanted != held {
                let (name, member) = (name(app), MEMBERS[member]);
                found.push(format!("{kind} {name} in {member} is {held}, and should be {wanted}"));
            }
        }
    }
    found
}

pub fn until_converged(editor: &Editor, model: &Model) -> Copies {
    let mut last = Copies::new();
    let compare = || {
        sleep(SAMPLING);
        last = copies(editor)?;
        Ok::<_, Error>(divergences(editor, model, &last))
    };
    until_it(compare, |found| found.as_ref().is_ok_and(Vec::is_empty)).unwrap();
    last
}

/// Waits for a spell without a write to the hub or a member, at whose end all is right and no
/// deletion or move is unfinished.
pub fn until_quiet(editor: &Editor, model: &Model) {
    let ha_hub = editor.ha_hub;
    let hubs = ha_hub.apiservers.iter().map(|apiserver| &apiserver.direct.0);
    let apiservers = Vec::from_iter(hubs.chain(ha_hub.members().map(|member| &**member)));
    let writes = || Vec::from_iter(apiservers.iter().map(|apiserver| apiserver.writes(&WRITTEN)));
    let unrest = || {
        let before = writes();
        sleep(QUIET);
        let last = copies(editor).unwrap();
        let (mut found, after) = (divergences(editor, model, &last), writes());
        found
            .extend((after != before).then(|| format!("writes went from {before:?} to {after:?}")));
        let works = ha_hub.hub.list("Work", "");
        for object in [works, ha_hub.hub.list("ResourceBinding", editor.namespace)].concat() {
            if is_deleting(&object) && condition(&object, "Withdrawn")["reason"] != "HoldsData" {
                found.push(format!("{} is still being deleted", name_of(&object)));
            }
        }
        found
    };
    until_it(unrest, Vec::is_empty);
}

/// Looks at a member twice a second, and once more at the end.
pub fn observe(
    editor: &Editor,
    databases: &Databases,
    member: usize,
    ledger: &Mutex<Ledger>,
    is_over: &AtomicBool,
) {
    loop {
        let is_last = is_over.load(Ordering::Relaxed);
        match databases.observe(member).and_then(|()| copies_in(editor, member)) {
            Ok(copies) => ledger.lock().observe(member, copies),
            Err(error) => assert!(!is_last, "{error}"),
        }
        if is_last {
            return;
        }
        sleep(SAMPLING);
    }
}
