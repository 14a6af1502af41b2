//! Random edits, failures, restarts and changes of the fleet, checked against a record of our own.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use flotilla_api::rollout::RevisionResult;
use jiff::{SignedDuration, Timestamp};
use serde_json::{from_value, json};

use super::{Fleet, stage};
use crate::{CheckResult, Content, NewRevision};

const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const TIERS: [&str; 3] = ["canary", "stores", ""];
const SOAK: SignedDuration = SignedDuration::from_secs(60);

/// What the test has seen for itself, apart from the status.
#[derive(Default)]
struct Record {
    /// Since when each revision has been healthy in some cluster of each tier.
    healthy: BTreeMap<(u32, &'static str), Timestamp>,
    approved: BTreeSet<u32>,
    /// The revisions that are unhealthy wherever they run.
    bad: BTreeSet<u32>,
    /// Those that have nothing which the stable revision lacks.
    reverts: BTreeSet<u32>,
}

impl Record {
    fn observe(&mut self, fleet: &Fleet) {
        for (cluster, member) in fleet.clusters().iter().zip(fleet.members.values()) {
            let revision = fleet.rollout.revision_in(cluster);
            if !member.is_down && !member.trouble.contains_key(&revision) {
                self.healthy.entry((revision, member.tier)).or_insert(fleet.now);
            }
        }
    }

    fn check(&self, fleet: &Fleet, story: &str) {
        let status = &fleet.rollout.status;
        for (cluster, (name, member)) in fleet.clusters().iter().zip(&fleet.members) {
            let revision = fleet.rollout.revision_in(cluster);
            let story = || format!("{story}: {name} has {revision}: {status:#?}");
            let record = status.history.iter().find(|record| record.revision == revision);
            assert!(
                record.is_some_and(|own| own.result != RevisionResult::RolledBack),
                "{}",
                story()
            );
            if self.reverts.contains(&revision) || member.tier == "canary" {
                continue;
            }
            let has_soaked = |tier| {
                self.healthy.get(&(revision, tier)).is_some_and(|since| *since + SOAK <= fleet.now)
            };
            let stage = fleet.rollout.stage_status(fleet.rollout.stage_of(cluster)).unwrap();
            assert!(revision <= stage.revision, "{}", story());
            assert!(!self.bad.contains(&revision), "{}", story());
            assert!(has_soaked("canary") && self.approved.contains(&revision), "{}", story());
            assert!(member.tier == "stores" || has_soaked("stores"), "{}", story());
        }
    }
}

fn disturb(fleet: &mut Fleet, record: &mut Record, random: &mut Rng) -> Content {
    let (name, latest) = (NAMES[random.usize(..NAMES.len())], fleet.rollout.status.revision);
    match random.u8(..40) {
        0 | 1 => {
            let is_within_stable = random.u8(..8) == 0;
            if is_within_stable {
                record.reverts.insert(latest + 1);
            } else if random.u8(..3) == 0 {
                record.bad.insert(latest + 1);
            }
            return Content::New(NewRevision {
                objects: 1,
                is_within_stable,
                ..Default::default()
            });
        }
        2 => return Content::Changing,
        3 => fleet.break_in(name, latest),
        4 => fleet.member(name).is_down = true,
        5..9 => fleet.member(name).is_down = false,
        9 => fleet.member(name).tier = TIERS[random.usize(..3)],
        10 => drop(fleet.members.remove(name)),
        11..14 => {
            fleet.approve("stores", latest);
            record.approved.insert(latest);
        }
        14 => fleet.ask(["Resume", "Undo"][random.usize(..2)], None),
        15 => fleet.rollout.spec.paused = random.u8(..3) == 0,
        16 => {
            // A new leader has only what was stored.
            fleet.rollout.status = from_value(json!(fleet.rollout.status)).unwrap();
            fleet.leading_since = fleet.now;
        }
        17 => fleet.member(name).replicas += 1,
        18..22 => fleet.member(name).check = Some(CheckResult::Passed),
        22..32 => fleet.now += SignedDuration::from_secs(random.i64(1..90)),
        _ => {}
    }
    for revision in record.bad.iter().copied() {
        let names = Vec::from_iter(fleet.members.keys().cloned());
        names.iter().for_each(|name| fleet.break_in(name, revision));
    }
    Content::Unchanged
}

#[test]
fn no_cluster_gets_a_revision_early_and_every_run_ends_or_says_what_it_waits_for() {
    let mut endings = BTreeSet::new();
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let mut canary = json!({"soak": "1m"});
        canary["check"] = json!(random.bool().then(|| json!({})));
        let stores = json!({"soak": "1m", "approval": true, "maxConcurrent": random.u8(1..3)});
        let on_failure = ["Rollback", "Rollback", "Pause"][random.usize(..3)];
        let mut fleet = Fleet::new(json!({
            "stages": [stage("canary", canary), stage("stores", stores)],
            "progressDeadline": "2m",
            "maxFailures": random.u8(..2),
            "onFailure": on_failure,
            "unreachable": if random.bool() { "Skip" } else { "Wait" },
            "revisionHistoryLimit": random.u8(..3),
        }));
        let mut record = Record { reverts: [1].into(), ..Record::default() };
        for turn in 0..150 {
            let content = disturb(&mut fleet, &mut record, &mut random);
            record.observe(&fleet);
            fleet.step(content);
            record.check(&fleet, &format!("seed {seed}, step {turn}"));
        }
        // Left alone, it needs nothing but its own timers.
        for _ in 0..20 {
            fleet.run();
            fleet.now = fleet.again_at.unwrap_or(fleet.now);
        }
        assert_eq!(fleet.again_at, None, "seed {seed}");
        endings.insert(fleet.rollout.ready().unwrap().reason.clone());
    }
    let stated = ["Failed", "Paused", "StageEmpty", "Unreachable", "WaitingForApproval"];
    let expected = stated.into_iter().chain(["Complete", "RolledBack"]).map(String::from);
    assert_eq!(endings, expected.collect());
}
