//! A good and a bad revision, with a fault at their transitions.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use fastrand::Rng;
use flotilla_control::Query;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    Finally,
    edit::{Editor, in_hub},
    fault::{Fault, Process},
    model::MEMBERS,
    number,
};
use crate::harness::{manifests::*, *};

/// A fault lasts this long, and a new leader takes longer still to come.
const FAULT_TIME: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(50);

/// Each member is a stage, in the order of [`MEMBERS`]. The last needs an approval.
fn policy(web: &Value) -> Value {
    let soak = json!({"soak": "1s"});
    let stages = [("near", soak.clone()), ("far", soak), ("ship", json!({"approval": true}))];
    with_spec(rollout("web", &[web], &stages), json!({"unreachable": "Wait"}))
}

/// In a long run, the leader is killed at every transition, and half of them get another fault too.
#[test]
fn no_fault_sends_a_revision_past_its_stage_or_repeats_a_stage() {
    let (first, faults) = (number("FLOTILLA_TEST_SEED", 2), number("FLOTILLA_TEST_FAULTS", 3));
    // A round takes several times as long as one of the other faults.
    let rounds = number("FLOTILLA_TEST_ROUNDS", 1).div_ceil(10);
    let ha_hub = ha_hub();
    let editor = Editor::new(&ha_hub, ha_hub.namespace("faults-rollout"));
    let web = |image: &str| with_image(deployment("web", 1), image);
    let [template, placement] = with_policy(web("good:0"), tolerant(json!({})));
    [template, placement].into_iter().for_each(|object| editor.put(object));
    ha_hub.hub.until_health(editor.namespace, "web-deployment", "Healthy");
    editor.put(policy(&web("")));
    ha_hub.hub.object("RolloutPolicy", editor.namespace, "web").until_condition("Ready", "True");

    let mut kills = 0;
    for seed in first..first + rounds {
        let (mut random, good) = (Rng::with_seed(seed), format!("good:{seed}1"));
        for (image, is_good) in [(good.clone(), true), (format!("broken:{seed}"), false)] {
            let (run, is_over) = (
                Run { editor: &editor, image, is_good, history: Mutex::default() },
                AtomicBool::new(false),
            );
            thread::scope(|scope| {
                scope.spawn(|| run.observe(&is_over));
                let _even_on_failure = Finally(&is_over);
                editor.put(web(&run.image));
                kills += run.drive(&mut random, faults);
                until(|| {
                    run.images().is_some_and(|images| images.iter().all(|image| *image == good))
                });
            });
            run.check();
        }
        eprintln!("rollouts of seed {seed} passed");
    }
    eprintln!("{kills} kills at rollouts' transitions");
    assert!(kills > 0);
}

struct Run<'a> {
    editor: &'a Editor<'a>,
    image: String,
    is_good: bool,
    /// Which members had the image, each time that this changed.
    history: Mutex<Vec<[bool; 3]>>,
}

impl Run<'_> {
    /// The last stage is read first, so that no stage can seem to be ahead of an earlier one.
    fn images(&self) -> Option<[String; 3]> {
        let mut images = <[String; 3]>::default();
        for (image, member) in images.iter_mut().zip(self.editor.ha_hub.members()).rev() {
            let (api, query) =
                (member.api("Deployment")?, Query::named(self.editor.namespace, "web"));
            let copies: Vec<Value> = block_on(api.list(&query)).ok()?;
            *image = text(&container(&copies[0])["image"]).into();
        }
        Some(images)
    }

    fn observe(&self, is_over: &AtomicBool) {
        while !is_over.load(Ordering::Relaxed) {
            if let Some(images) = self.images() {
                let mut history = self.history.lock();
                history.push(images.map(|image| image == self.image));
                history.dedup();
            }
            thread::sleep(POLL);
        }
    }

    fn edit_policy(&self, patch: Value) {
        in_hub(self.editor.ha_hub, "RolloutPolicy", async |api| {
            let seen = json!({"namespace": self.editor.namespace, "name": "web"});
            api.patch(&serde_json::from_value(seen).unwrap(), patch.clone()).await.map(drop)
        });
    }

    fn status(&self) -> Value {
        let status = Mutex::new(Value::Null);
        in_hub(self.editor.ha_hub, "RolloutPolicy", async |api| {
            let policy: Option<Value> = api.get(self.editor.namespace, "web").await?;
            *status.lock() = policy.unwrap()["status"].take();
            Ok(())
        });
        status.into_inner()
    }

    /// Follows the rollout to its end. Returns how often it killed the leader.
    fn drive(&self, random: &mut Rng, faults: u64) -> usize {
        let (ha_hub, mut seen, mut kills) = (self.editor.ha_hub, BTreeSet::new(), 0);
        let state = |status: &Value| {
            let clusters = status["clusters"].as_array().unwrap().iter();
            let revisions = Value::from_iter(clusters.map(|cluster| cluster["revision"].clone()));
            format!("{} {revisions} {}", status["revision"], status["conditions"][0]["reason"])
        };
        self.edit_policy(json!({"spec": {"progressDeadline": "10m"}}));
        let end = if self.is_good { "Complete" } else { "RolledBack" };
        let mut status = until_it(|| self.status(), |status| status["phase"] == "Progressing");
        loop {
            seen.insert(state(&status));
            if random.u64(..10) < faults {
                let other = random.bool().then(|| Fault::random(random)).filter(|_| faults >= 10);
                eprintln!("at {}: the leader is killed, and {other:?}", state(&status));
                thread::scope(|scope| {
                    scope
                        .spawn(|| other.iter().for_each(|fault| fault.inflict(ha_hub, FAULT_TIME)));
                    Fault::Kill(Process::Leader).inflict(ha_hub, FAULT_TIME);
                });
                kills += 1;
            }
            let is_in_canary = status["stages"][0]["revision"] == status["revision"];
            match text(&status["phase"]) {
                phase if phase == end => return kills,
                "WaitingForApproval" => {
                    assert!(self.history.lock().iter().all(|has| !has[2]), "ship did not wait");
                    let approval = format!("{}/system:admin", status["revision"]);
                    self.edit_policy(json!({"metadata": {"annotations": {"approval.flotilla.io/ship": approval}}}));
                }
                _ if is_in_canary && !self.is_good => {
                    until(|| self.history.lock().iter().any(|has| has[0]));
                    self.edit_policy(json!({"spec": {"progressDeadline": "1s"}}));
                }
                phase => assert_eq!(phase, "Progressing", "{status}"),
            }
            status = until_it(|| self.status(), |status| !seen.contains(&state(status)));
        }
    }

    /// The image reached the members in order and left none or, if it is bad, came to the first and went.
    fn check(&self) {
        let history = self.history.lock();
        let counts =
            Vec::from_iter(history.iter().map(|has| has.iter().take_while(|has| **has).count()));
        let is_in_order =
            history.iter().zip(&counts).all(|(has, count)| !has[*count..].contains(&true));
        let is_right = match self.is_good {
            true => counts.is_sorted(),
            false => [0, 1, 0].windows(counts.len()).any(|part| part == counts),
        };
        assert!(is_in_order && is_right, "{} in {MEMBERS:?}: {history:?}", self.image);
    }
}
