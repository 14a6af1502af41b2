//! Seeded fault injection: edits and faults at random, and then three checks against a model.
//!
//! A seed fixes a round's edits, faults and their order; only the timing is the machine's.
//! `hack/faults.sh` runs many rounds, or replays one.

mod check;
mod edit;
mod fault;
mod model;

use std::{
    collections::BTreeMap,
    env,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use parking_lot::Mutex;

pub use self::fault::expire_watches;
use self::{
    check::Ledger,
    edit::{Edit, Editor},
    fault::Fault,
    model::{MEMBERS, Model},
};
use crate::harness::*;

const EDITS_PER_FAULT: usize = 2;

#[derive(Debug)]
enum Step {
    Edit(Edit),
    /// It goes on beside the later steps.
    Fault(Fault, Duration),
    Rest(Duration),
}

#[test]
fn members_end_as_the_model_says_and_nothing_is_deleted_unasked() {
    let number =
        |name, usual| env::var(name).map_or(usual, |text: String| text.parse::<u64>().unwrap());
    let (first, rounds) = (number("FLOTILLA_TEST_SEED", 1), number("FLOTILLA_TEST_ROUNDS", 3));
    let faults = number("FLOTILLA_TEST_FAULTS", 3);
    let (citadel, mut tally) = (citadel(), BTreeMap::<_, usize>::new());
    citadel.restart_with("--resource-eviction-rate=20");
    let editor = Editor::new(&citadel, citadel.namespace("faults"));
    for seed in first..first + rounds {
        let (mut random, began) = (Rng::with_seed(seed), Instant::now());
        let model = Model::random(&mut random);
        let steps = history(&mut random, faults);
        eprintln!("seed {seed}: {steps:?}");
        for step in &steps {
            if let Step::Fault(fault, _) = step {
                *tally.entry(fault.to_string()).or_default() += 1;
            }
        }
        let recovery = play(&editor, model, &steps);
        eprintln!("seed {seed} passed in {:.0?}, with recovery in {recovery:.1?}", began.elapsed());
    }
    eprintln!("{} faults: {tally:?}", tally.values().sum::<usize>());
}

fn history(random: &mut Rng, faults: u64) -> Vec<Step> {
    let mut steps = Vec::new();
    for _ in 0..faults {
        // Some outlast the leader's Lease, an agent's grace and a link's timeout.
        steps.push(Step::Fault(
            Fault::random(random),
            Duration::from_millis(random.u64(500..13_000)),
        ));
        for _ in 0..EDITS_PER_FAULT {
            steps.extend([
                Step::Edit(Edit::random(random)),
                Step::Rest(Duration::from_millis(random.u64(..600))),
            ]);
        }
    }
    steps
}

/// Returns the time from the end of the last fault until the members were right.
fn play(editor: &Editor, mut model: Model, steps: &[Step]) -> Duration {
    let (citadel, is_over) = (editor.citadel, AtomicBool::new(false));
    editor.set_all(&model);
    citadel.until_whole();
    let ledger = Mutex::new(Ledger::new(&model, check::until_converged(editor, &model)));
    let recovery = thread::scope(|scope| {
        for member in 0..MEMBERS.len() {
            let (ledger, is_over) = (&ledger, &is_over);
            scope.spawn(move || check::observe(editor, member, ledger, is_over));
        }
        let _even_on_failure = Finally(&is_over);
        thread::scope(|faults| {
            for step in steps {
                match step {
                    Step::Fault(fault, lasting) => {
                        drop(faults.spawn(|| fault.inflict(citadel, *lasting)))
                    }
                    Step::Rest(time) => thread::sleep(*time),
                    Step::Edit(edit) => {
                        edit.play(editor, &mut model, &ledger);
                        ledger.lock().follow(&model);
                    }
                }
            }
        });
        let healed = Instant::now();
        check::until_converged(editor, &model);
        let recovery = healed.elapsed();
        citadel.until_whole();
        check::until_quiet(editor, &model);
        recovery
    });
    let deleted = ledger.lock().wrongly_deleted();
    assert!(deleted.is_empty(), "deleted, though no edit asked for that: {deleted:?}");
    recovery
}

struct Finally<'a>(&'a AtomicBool);

impl Drop for Finally<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
