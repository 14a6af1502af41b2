//! A template means what it would mean in one cluster: generated manifests and edits go straight
//! to one apiserver and through the hub to another, and the two objects must agree.
//!
//! A seed fixes a round's manifests. `hack/differential.sh` runs many rounds, or replays one.

mod compare;
mod dice;
mod kinds;
mod pods;

use std::{env, thread};

use flotilla_api::{ObjectId, names};
use serde_json::{Value, json};

use self::{
    dice::{Dice, without_nulls},
    kinds::{KINDS, Kind},
};
use crate::harness::{manifests::*, *};

/// Which version of its manifest an object has.
const VERSION: &str = "differential.test/version";

/// The kubectl commands that create and then edit an object.
const TOOLS: [[&str; 2]; 3] = [
    ["apply --openapi-patch=false"; 2],
    ["create", "replace"],
    ["apply --server-side --force-conflicts"; 2],
];

struct Subject {
    kind: &'static Kind,
    name: String,
    namespace: String,
    seed: u64,
    index: usize,
    tool: [&'static str; 2],
}

#[test]
fn a_copy_equals_the_same_manifest_applied_directly() {
    let number =
        |name, usual| env::var(name).map_or(usual, |text: String| text.parse::<u64>().unwrap());
    let (first, rounds) = (number("FLOTILLA_TEST_SEED", 1), number("FLOTILLA_TEST_ROUNDS", 1));
    let fleet = exclusive_federation(&["member1"]);
    for seed in first..first + rounds {
        eprintln!("seed {seed}");
        let (accepted, all) = play(&fleet, seed, number("FLOTILLA_TEST_EDITS", 2));
        eprintln!("seed {seed} passed; {accepted} of {all} manifests were valid");
    }
}

/// Returns how many manifests the apiservers accepted, and how many there were.
fn play(fleet: &Federation, seed: u64, edits: u64) -> (usize, usize) {
    let (hub, direct) = (&fleet.hub, &fleet.member2);
    let namespace = format!("differential-{seed}");
    fleet.namespace(&namespace);
    direct.create_namespace(&namespace);
    let subjects = subjects(seed, &namespace);
    let firsts = Vec::from_iter(subjects.iter().map(|subject| subject.manifest(0)));
    let policy = cluster_policy(&namespace, &Vec::from_iter(&firsts), on(&["member1"]));
    hub.apply("", std::slice::from_ref(&policy));

    let mut accepted = 0;
    for version in 0..=edits {
        let refusals = thread::scope(|scope| {
            let sending = [&hub.0, direct].map(|to| scope.spawn(|| send(to, &subjects, version)));
            sending.map(|thread| thread.join().unwrap())
        });
        let mut differences = Vec::new();
        for subject in &subjects {
            let expected = subject.read(direct);
            accepted += usize::from(version_of(&expected) == version.to_string());
            let found = subject.differences(fleet, &expected).into_iter();
            let id = format!("{} {} by {:?}", subject.kind.name, subject.name, subject.tool);
            differences.extend(found.map(|difference| format!("{id}: {difference}")));
        }
        let ([by_hub, by_cluster], differences) = (refusals, differences.join("\n"));
        assert!(
            differences.is_empty(),
            "seed {seed}, edit {version}:\n{differences}\nThe hub said:\n{by_hub}The cluster said:\n{by_cluster}"
        );
    }

    for cluster in [&hub.0, direct] {
        cluster.pipe("delete --wait=false", &firsts).ok();
    }
    for subject in &subjects {
        until_it(|| subject.read(&fleet.member1), Value::is_null);
    }
    hub.pipe("delete", &[policy]).ok();
    for cluster in [&hub.0, direct] {
        cluster.kubectl(&format!("delete namespace/{namespace} --wait=false"));
    }
    let all = subjects.len() * (edits as usize + 1);
    assert!(accepted * 4 > all * 3, "only {accepted} of {all} manifests were valid");
    (accepted, all)
}

fn subjects(seed: u64, namespace: &str) -> Vec<Subject> {
    let mut random = fastrand::Rng::with_seed(seed);
    let kinds = KINDS.iter().flat_map(|kind| std::iter::repeat_n(kind, kind.count));
    let subject = |(index, kind): (usize, &'static Kind)| Subject {
        kind,
        name: kind.object_name(&format!("d{seed}x{index}")),
        namespace: if kind.is_namespaced { namespace.into() } else { String::new() },
        seed: random.u64(..),
        index,
        tool: TOOLS[random.usize(..TOOLS.len())],
    };
    kinds.enumerate().map(subject).collect()
}

/// An edit may be refused, as one to an immutable field is. Then both apiservers must refuse it.
/// Returns the refusals.
fn send(cluster: &Cluster, subjects: &[Subject], version: u64) -> String {
    let mut refusals = String::new();
    for tool in TOOLS {
        let own = subjects.iter().filter(|subject| subject.tool == tool);
        let manifests = Vec::from_iter(own.map(|subject| subject.manifest(version)));
        let command = tool[usize::from(version > 0)];
        let outcome = cluster.pipe(&format!("{command} --validate=false"), &manifests);
        refusals += &outcome.stderr;
        if version == 0 {
            outcome.ok();
        }
    }
    refusals
}

fn version_of(object: &Value) -> &str {
    text(&object["metadata"]["annotations"][VERSION])
}

impl Subject {
    fn manifest(&self, version: u64) -> Value {
        let may_repeat = !self.tool[0].contains("--server-side");
        let dice = Dice::new(self.seed, version, &self.name, self.index, may_repeat);
        let metadata = json!({
            "name": self.name,
            "namespace": self.kind.is_namespaced.then_some(&self.namespace),
            // Without a label, a Job or a ReplicationController takes its Pods', which no marked object does.
            "labels": {"part-of": "differential", "tier": dice.maybe(dice.word())},
            "annotations": {VERSION: version.to_string(), "note": dice.maybe(dice.text())},
        });
        let header = json!({"apiVersion": self.kind.api_version, "kind": self.kind.name, "metadata": metadata});
        without_nulls(merged((self.kind.generate)(&dice), header))
    }

    fn read(&self, cluster: &Cluster) -> Value {
        cluster.get(self.kind.name, &self.namespace, &self.name)
    }

    /// Waits until the member has the template's version or has refused it, and compares.
    fn differences(&self, fleet: &Federation, expected: &Value) -> Vec<String> {
        let template = self.read(&fleet.hub);
        let version = version_of(&template);
        if version != version_of(expected) {
            return vec!["only one of the hub and the cluster took the edit".into()];
        }
        let name = names::work(&ObjectId::of(&template).unwrap());
        let refusal = || {
            let work = fleet.hub.get("Work", "karmada-es-member1", &name);
            let applied = condition(&work, "Applied");
            let is_current = applied["observedGeneration"] == work["metadata"]["generation"];
            (is_current && applied["status"] == "False").then(|| applied["message"].to_string())
        };
        let outcome = || {
            let copy = self.read(&fleet.member1);
            if version_of(&copy) == version { Ok(copy) } else { Err((&self.name, refusal())) }
        };
        match until_it(outcome, |outcome| !matches!(outcome, Err((_, None)))) {
            Ok(copy) => compare::differences(expected, &copy),
            Err((_, refusal)) => Vec::from_iter(refusal),
        }
    }
}
