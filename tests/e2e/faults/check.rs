//! The checks: the members are as the model says, nothing else was deleted, no version went back,
//! and writes have stopped.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, Ordering},
    thread::sleep,
    time::Duration,
};

use flotilla_control::{Error, Query};
use serde_json::{Value, json};

use super::{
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
pub type Copies = BTreeMap<Place, Value>;

/// The copies that some edit of the round allowed to be deleted.
#[derive(Default)]
pub struct Pardons(BTreeSet<Place>);

impl Pardons {
    pub fn add(&mut self, kind: &'static str, app: usize, member: usize) {
        self.0.insert((member, kind, name(app)));
    }

    pub fn add_unwanted(&mut self, model: &Model) {
        for (app, member) in
            pairs().filter(|(app, member)| model.want(*app, *member) == Want::Nothing)
        {
            kinds(app).for_each(|kind| self.add(kind, app, member));
        }
    }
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
        let api = editor.citadel.members()[member].api(kind).unwrap();
        let listed: Vec<Value> = block_on(api.list(&Query::namespace(editor.namespace)))?;
        copies.extend(
            listed.into_iter().map(|it| ((member, kind, text(&it["metadata"]["name"]).into()), it)),
        );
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
                Want::AsItWas => continue,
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
                found.push(format!(
                    "{kind} {} in {} is {held}, and should be {wanted}",
                    name(app),
                    MEMBERS[member]
                ));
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
pub fn until_quiet(editor: &Editor, model: &Model) -> Copies {
    let citadel = editor.citadel;
    let hubs = citadel.apiservers.iter().map(|it| &it.direct.0);
    let apiservers = Vec::from_iter(hubs.chain(citadel.members().map(|it| &**it)));
    let writes = || Vec::from_iter(apiservers.iter().map(|it| it.writes(&WRITTEN)));
    let mut last = Copies::new();
    let unrest = || {
        let before = writes();
        sleep(QUIET);
        last = copies(editor).unwrap();
        let (mut found, after) = (divergences(editor, model, &last), writes());
        found
            .extend((after != before).then(|| format!("writes went from {before:?} to {after:?}")));
        let trail =
            [citadel.hub.list("Work", ""), citadel.hub.list("ResourceBinding", editor.namespace)]
                .concat();
        let is_unfinished = |it: &&Value| it["metadata"]["deletionTimestamp"].is_string();
        found.extend(
            trail
                .iter()
                .filter(is_unfinished)
                .map(|it| format!("{} is still being deleted", it["metadata"]["name"])),
        );
        found
    };
    until_it(unrest, Vec::is_empty);
    last
}

/// A copy that was deleted and made again has another UID.
pub fn wrongly_deleted(before: &Copies, after: &Copies, pardons: &Pardons) -> Vec<String> {
    let is_lost = |(place, copy): &(&Place, &Value)| after.get(place).map(uid) != Some(uid(copy));
    let lost = before.iter().filter(is_lost).filter(|(place, _)| !pardons.0.contains(place));
    lost.map(|((member, kind, name), _)| format!("{kind} {name} in {}", MEMBERS[*member])).collect()
}

pub fn no_version_goes_back(editor: &Editor, is_over: &AtomicBool) {
    let mut highest = BTreeMap::new();
    while !is_over.load(Ordering::Relaxed) {
        for (place, copy) in
            (0..MEMBERS.len()).flat_map(|member| copies_in(editor, member).unwrap_or_default())
        {
            if let Ok(version) = text(&copy["metadata"]["labels"][VERSION]).parse::<i64>() {
                let earlier = highest.insert(place.clone(), version);
                assert!(
                    earlier <= Some(version),
                    "{place:?} went from version {earlier:?} back to {version}"
                );
            }
        }
        sleep(SAMPLING);
    }
}
