//! Keeping one slow script from taking the threads and the memory that every other kind needs.
//!
//! A call first gets a small budget, which ordinary scripts never use up. A call that uses it up is
//! run again with the full budget, unless its script has exceeded that too often.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Mutex, PoisonError},
    time::Duration,
};

/// Calls of one script that may have the full budget at once. More fail, since waiting would hold their threads.
const MAX_SLOW_CALLS: u32 = 2;
/// A script that uses up the full budget this often in a row does not get it again.
const MAX_FAILURES: u32 = 3;

pub const TIMED_OUT: &str = "it ran for more than 1s";
pub const OUT_OF_MEMORY: &str = "it used more than 64 MiB";

/// The limits on one call of a script.
#[derive(Clone, Copy)]
pub struct Budget {
    pub time: Duration,
    /// Unlike the time limit, this does not depend on how busy the machine is.
    pub instructions: u64,
    /// Beyond what the arguments take.
    pub bytes: usize,
}

pub const FULL: Budget =
    Budget { time: Duration::from_secs(1), instructions: u64::MAX, bytes: 64 << 20 };
const SMALL: Budget = Budget { instructions: 500_000, bytes: 2 << 20, ..FULL };
/// Still enough for the objects on which a script that keeps failing does work.
const LEAST: Budget = Budget { time: Duration::from_millis(50), ..SMALL };

/// The part of a budget that a call used up.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Limit {
    #[error("{TIMED_OUT}")]
    Time,
    #[error("{TIMED_OUT}")]
    Instructions,
    #[error("{OUT_OF_MEMORY}")]
    Memory,
}

/// Why a call was stopped or not run.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum BudgetError {
    #[error("{0}")]
    Exceeded(Limit),
    #[error("it is slow, and two such calls were already running")]
    Busy,
    #[error("{0} three times in a row, so it gets no time for slow calls until it is edited")]
    KeepsExceeding(Limit),
}

#[derive(Clone, Copy, Default, PartialEq)]
struct ScriptRecord {
    slow_calls: u32,
    failures: u32,
    last_limit: Option<Limit>,
}

/// Has entries only for scripts that are slow now, or whose last slow call failed.
static RECORDS: Mutex<BTreeMap<u64, ScriptRecord>> = Mutex::new(BTreeMap::new());

fn update<T>(key: u64, change: impl FnOnce(&mut ScriptRecord) -> T) -> T {
    let mut records = RECORDS.lock().unwrap_or_else(PoisonError::into_inner);
    let mut record = records.remove(&key).unwrap_or_default();
    let result = change(&mut record);
    if record != ScriptRecord::default() {
        records.insert(key, record);
    }
    result
}

impl ScriptRecord {
    fn keeps_exceeding(&self) -> Option<Limit> {
        self.last_limit.filter(|_| self.failures >= MAX_FAILURES)
    }

    fn fail(&mut self, limit: Limit) -> BudgetError {
        (self.failures, self.last_limit) = (self.failures.saturating_add(1), Some(limit));
        BudgetError::Exceeded(limit)
    }

    fn admit(&mut self, limit: Limit) -> Result<(), BudgetError> {
        match self.keeps_exceeding() {
            Some(limit) => Err(BudgetError::KeepsExceeding(limit)),
            None if limit == Limit::Time => Err(self.fail(limit)),
            None if self.slow_calls >= MAX_SLOW_CALLS => Err(BudgetError::Busy),
            None => {
                self.slow_calls += 1;
                Ok(())
            }
        }
    }
}

/// Runs `call` once or twice. `script` is a value that any edit of the script changes.
pub fn within<T>(
    script: impl Hash,
    call: impl Fn(Budget) -> Result<T, Limit>,
) -> Result<T, BudgetError> {
    let mut hasher = DefaultHasher::new();
    script.hash(&mut hasher);
    let key = hasher.finish();
    let first = update(key, |record| record.keeps_exceeding()).map_or(SMALL, |_| LEAST);
    match call(first) {
        Ok(result) => return Ok(result),
        Err(limit) => update(key, |record| record.admit(limit))?,
    }
    let outcome = call(FULL);
    update(key, |record| {
        record.slow_calls -= 1;
        if outcome.is_ok() {
            (record.failures, record.last_limit) = (0, None);
        }
        outcome.map_err(|limit| record.fail(limit))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_full(budget: Budget) -> bool {
        budget.instructions == FULL.instructions
    }

    #[test]
    fn only_two_calls_of_a_script_are_slow_at_once() {
        // Each call with the full budget makes the next while it runs.
        fn nested(script: &str, depth: u32) -> Result<u32, BudgetError> {
            within(script, |budget| match is_full(budget) {
                true => Ok(nested(script, depth + 1).unwrap_or(depth)),
                false => Err(Limit::Instructions),
            })
        }
        assert_eq!([nested("heavy", 1), nested("heavy", 1)], [Ok(2), Ok(2)]);
    }

    #[test]
    fn a_success_with_the_full_budget_forgives_earlier_failures() {
        let call = |ends: bool| {
            within("uneven", |budget| (ends && is_full(budget)).then_some(()).ok_or(Limit::Memory))
        };
        let outcomes = [false, false, true, false, false, false, true].map(|ends| call(ends).err());
        let failed = Some(BudgetError::Exceeded(Limit::Memory));
        let for_good = Some(BudgetError::KeepsExceeding(Limit::Memory));
        assert_eq!(outcomes, [failed, failed, None, failed, failed, failed, for_good]);
    }
}
