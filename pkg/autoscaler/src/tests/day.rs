//! A simulated day: the load rises and falls once, with noise. Pods take time to start, readings
//! lag, and one of three clusters is cut off now and then.

use std::f64::consts::TAU;

use super::*;

const STEPS: usize = 24 * 60 * 4;
const SEEDS: u64 = 4;
/// Each cluster's part of the load.
const TRAFFIC: [f64; 3] = [0.5, 0.3, 0.2];
/// How many decisions it takes until a new Pod is ready.
const START_STEPS: usize = 3;
/// A change that is undone within this many steps, which is 15 minutes, is an oscillation.
const OSCILLATION_STEPS: usize = 60;

/// In thousandths of a CPU: enough for 10 Pods at night, and for 90 at noon.
fn load(step: usize) -> f64 {
    25_000.0 - 20_000.0 * (TAU * step as f64 / STEPS as f64).cos()
}

#[test]
fn the_replicas_follow_a_days_load_without_oscillating() {
    for (seed, is_divided) in (0..SEEDS).flat_map(|seed| [(seed, true), (seed, false)]) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut scaled = Scaled::new(if is_divided { 10 } else { 4 }, json!({}));
        scaled.workload.is_divided = is_divided;
        let share = |replicas: i32, cluster: usize| {
            if is_divided { (replicas + 2 - cluster as i32) / 3 } else { replicas }
        };
        let mut counts = vec![scaled.workload.replicas; START_STEPS];
        let (mut changes, mut outage) = (Vec::<(usize, i32)>::new(), 0);
        for step in 0..STEPS {
            outage = if random.usize(..1000) == 0 { random.u32(4..40) } else { outage.max(1) - 1 };
            let (before, started) =
                (scaled.workload.replicas, *counts[step..].iter().min().unwrap());
            let clusters = Vec::from_iter(TRAFFIC.iter().enumerate().map(|(cluster, part)| {
                let (wanted, ready) = (share(before, cluster), share(started, cluster));
                let usage = load(step.saturating_sub(2)) * part * (0.95 + random.f64() / 10.0);
                match cluster == 1 && outage > 0 {
                    true => silence(wanted),
                    false => answer(
                        wanted,
                        pods(ready as u32, usage / f64::from(ready), (wanted - ready) as u32, 0),
                    ),
                }
            }));
            let after = scaled.step(&clusters);
            counts.push(after);
            let context =
                format!("seed {seed}, divided {is_divided}, step {step}: {before} to {after}");
            assert!(outage == 0 || after >= before, "a cut caused a scale-down; {context}");
            let capacity: i32 = (0..3).map(|cluster| share(after, cluster)).sum();
            let ratio = load(step) / (500.0 * f64::from(capacity));
            assert!((0.7..1.2).contains(&ratio), "the load is {ratio} of the target; {context}");
            if after != before {
                let direction = (after - before).signum();
                let is_undone = |(when, earlier): &(usize, i32)| {
                    *earlier != direction && step - when < OSCILLATION_STEPS
                };
                assert!(!changes.last().is_some_and(is_undone), "it oscillates; {context}");
                changes.push((step, direction));
            }
        }
        let turns = changes.windows(2).filter(|pair| pair[0].1 != pair[1].1).count();
        assert_eq!(turns, 1, "seed {seed}, divided {is_divided}: {changes:?}");
    }
}
