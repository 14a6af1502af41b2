//! Seeded fault injection: edits and faults at random, and then checks against a model.
//!
//! A seed fixes a round's edits, faults and their order; only the timing is the machine's.
//! `hack/faults.sh` runs many rounds, or replays one.

mod check;
mod data;
mod edit;
mod fault;
mod model;
mod newcomers;
mod rollout;

use std::{
    collections::BTreeMap,
    env,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::Value;

pub use self::fault::expire_watches;
use self::{
    check::Ledger,
    data::{Databases, Mistake},
    edit::{Edit, Editor},
    fault::Fault,
    model::{APPS, MEMBERS, Model, Placement},
    newcomers::{Newcomers, WorkGate},
};
use crate::harness::*;

const EDITS_PER_FAULT: usize = 2;
/// A cluster leaves in one round of so many.
const ROUNDS_PER_UNJOIN: u64 = 3;

#[derive(Debug)]
enum Step {
    Edit(Edit),
    Mistake(Mistake),
    /// It goes on beside the later steps.
    Fault(Fault, Duration),
    /// The leader is killed as it delivers new templates, and stays dead for this long.
    Newcomers(Duration),
    Rest(Duration),
}

#[test]
fn members_end_as_the_model_says_and_nothing_is_deleted_unasked() {
    let (first, rounds) = (number("FLOTILLA_TEST_SEED", 2), number("FLOTILLA_TEST_ROUNDS", 2));
    let faults = number("FLOTILLA_TEST_FAULTS", 3);
    let (ha_hub, mut tally) = (ha_hub(), BTreeMap::<_, usize>::new());
    ha_hub.restart_with("--resource-eviction-rate=20");
    let editor = Editor::new(&ha_hub, ha_hub.namespace("faults"));
    let namespace = ha_hub.namespace("faults-data");
    let (data_editor, mut with_data) =
        (Editor { namespace, versions: Default::default(), ..editor }, 0);
    let namespace = ha_hub.namespace("faults-new");
    let new_editor = Editor { namespace, versions: Default::default(), ..editor };
    let gate = WorkGate::install(&ha_hub);
    for seed in first..first + rounds {
        let (mut random, began) = (Rng::with_seed(seed), Instant::now());
        let mut model = Model::random(&mut random);
        // The workloads with data draw from a sequence of their own.
        let mut careless = Rng::with_seed(!seed);
        let steps = history(&mut random, &mut careless, faults);
        let databases = Databases::create(&data_editor, Placement::random(&mut careless));
        eprintln!("seed {seed}: {steps:?}");
        for step in &steps {
            if let Step::Fault(fault, _) = step {
                *tally.entry(fault.to_string()).or_default() += 1;
            }
        }
        *tally.entry("Kill Leader Delivering".into()).or_default() += 1;
        let mut newcomers = Newcomers::expect(&new_editor, &gate, seed);
        let recovery = play(&editor, &databases, &mut newcomers, &mut model, &steps);
        newcomers.assert_none_leaks();
        // Only the members that the hub dials, since an agent would have to be registered again.
        let departed = (seed % ROUNDS_PER_UNJOIN == 0).then(|| careless.usize(..2));
        if let Some(member) = departed {
            let fault = Fault::random(&mut careless);
            *tally.entry(fault.to_string()).or_default() += 1;
            unjoin(&editor, &mut model, member, &fault);
        }
        with_data += databases.assert_none_is_lost();
        databases.delete(departed);
        if let Some(member) = departed.map(|index| ha_hub.members()[index]) {
            let join = format!("join {} --wait=2m", member.name);
            until_success(|| ha_hub.hub.flotilla(&join, Some(member.joining_kubeconfig())));
        }
        eprintln!("seed {seed} passed in {:.0?}, with recovery in {recovery:.1?}", began.elapsed());
    }
    eprintln!("{} faults: {tally:?}", tally.values().sum::<usize>());
    eprintln!("{with_data} objects held data");
    assert!(with_data > 0);
}

fn number(variable: &str, usual: u64) -> u64 {
    env::var(variable).map_or(usual, |text| text.parse().unwrap())
}

fn history(random: &mut Rng, careless: &mut Rng, faults: u64) -> Vec<Step> {
    let mut steps = Vec::new();
    for _ in 0..faults {
        // Some outlast the leader's Lease, an agent's grace and a link's timeout.
        let fault = Fault::random(random);
        steps.push(Step::Fault(fault, Duration::from_millis(random.u64(500..13_000))));
        steps.push(Step::Mistake(Mistake::random(careless)));
        for _ in 0..EDITS_PER_FAULT {
            steps.push(Step::Edit(Edit::random(random)));
            steps.push(Step::Rest(Duration::from_millis(random.u64(..600))));
        }
    }
    // Early in the round, so that other faults meet the recovery.
    let outage = Duration::from_millis(random.u64(500..13_000));
    steps.insert(random.usize(..=steps.len() / 3), Step::Newcomers(outage));
    steps
}

/// Returns the time from the end of the last fault until the members were right.
fn play(
    editor: &Editor,
    databases: &Databases,
    newcomers: &mut Newcomers,
    model: &mut Model,
    steps: &[Step],
) -> Duration {
    let (ha_hub, is_over) = (editor.ha_hub, AtomicBool::new(false));
    editor.set_all(model);
    ha_hub.until_whole();
    let ledger = Mutex::new(Ledger::new(model, check::until_converged(editor, model)));
    let recovery = thread::scope(|scope| {
        for member in 0..MEMBERS.len() {
            let (ledger, is_over) = (&ledger, &is_over);
            scope.spawn(move || check::observe(editor, databases, member, ledger, is_over));
        }
        let _even_on_failure = Finally(&is_over);
        thread::scope(|faults| {
            let mut newcomers = Some(newcomers);
            for step in steps {
                match step {
                    Step::Fault(fault, lasting) => {
                        drop(faults.spawn(|| fault.inflict(ha_hub, *lasting)))
                    }
                    Step::Newcomers(outage) => {
                        let newcomers = newcomers.take().unwrap();
                        faults.spawn(|| newcomers.arrive(*outage));
                    }
                    Step::Mistake(mistake) => databases.make(mistake),
                    Step::Rest(time) => thread::sleep(*time),
                    Step::Edit(edit) => {
                        edit.play(editor, model, &ledger);
                        ledger.lock().follow(model);
                    }
                }
            }
        });
        let healed = Instant::now();
        check::until_converged(editor, model);
        let recovery = healed.elapsed();
        ha_hub.until_whole();
        check::until_quiet(editor, model);
        databases.until_resumed(model);
        recovery
    });
    let deleted = ledger.lock().wrongly_deleted();
    assert!(deleted.is_empty(), "deleted, though no edit asked for that: {deleted:?}");
    recovery
}

/// Deletes a Cluster during a fault. The other templates go first, since the model does not say
/// where replicas end up once a cluster has left and come back.
fn unjoin(editor: &Editor, model: &mut Model, member: usize, fault: &Fault) {
    let ha_hub = editor.ha_hub;
    (0..APPS).for_each(|app| Edit::Delete(app).play(editor, model, &Mutex::default()));
    check::until_converged(editor, model);
    eprintln!("{} leaves during {fault:?}", MEMBERS[member]);
    thread::scope(|scope| {
        scope.spawn(|| fault.inflict(ha_hub, Duration::from_secs(2)));
        editor.delete("Cluster", "", MEMBERS[member]);
    });
    let clusters = ha_hub.hub.client.of::<flotilla_api::Cluster>();
    until(|| {
        block_on(clusters.get::<Value>("", MEMBERS[member])).is_ok_and(|found| found.is_none())
    });
}

struct Finally<'a>(&'a AtomicBool);

impl Drop for Finally<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
