//! Storing equal values only once.

use std::{collections::HashSet, hash::Hash, sync::Arc};

use parking_lot::Mutex;

pub struct Interner<T>(Mutex<HashSet<Arc<T>>>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Eq + Hash> Interner<T> {
    pub fn share(&self, value: T) -> Arc<T> {
        let mut known = self.0.lock();
        if let Some(shared) = known.get(&value) {
            return shared.clone();
        }
        // Evicting only when the table is full, and leaving it half empty, keeps the amortized cost constant.
        if known.len() == known.capacity() {
            known.retain(|shared| Arc::strong_count(shared) > 1);
            let in_use = known.len();
            known.shrink_to(in_use * 2);
            known.reserve(in_use);
        }
        let shared = Arc::new(value);
        known.insert(shared.clone());
        shared
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shared_while_it_is_in_use_and_then_forgotten() {
        let interner = Interner::default();
        let kept = interner.share(0);
        (1..10_000).for_each(|number| drop(interner.share(number)));
        assert!(Arc::ptr_eq(&kept, &interner.share(0)));
        assert!(interner.0.lock().len() < 10);
    }
}
