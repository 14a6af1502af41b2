//! The random choices behind one version of one manifest.

use std::cell::RefCell;

use fastrand::Rng;
use serde_json::{Value, json};

/// The lower node ports, which an apiserver leaves to those who ask for one.
const STATIC_NODE_PORTS: usize = 30000;

pub struct Dice {
    seed: u64,
    random: RefCell<Rng>,
    pub name: String,
    index: usize,
    /// Server-side apply refuses a list that repeats a key.
    pub may_repeat: bool,
}

impl Dice {
    pub fn new(seed: u64, version: u64, name: &str, index: usize, may_repeat: bool) -> Self {
        let random = RefCell::new(Rng::with_seed(seed.wrapping_add(version)));
        Self { seed, random, name: name.into(), index, may_repeat }
    }

    /// Dice that fall the same in every version, for the fields that cannot change.
    pub fn fixed(&self) -> Self {
        Self::new(!self.seed, 0, &self.name, self.index, self.may_repeat)
    }

    pub fn below(&self, limit: usize) -> usize {
        self.random.borrow_mut().usize(..limit)
    }

    pub fn flag(&self) -> bool {
        self.below(2) == 0
    }

    /// One item of a JSON list.
    pub fn pick(&self, mut choices: Value) -> Value {
        let index = self.below(choices.as_array().unwrap().len());
        choices[index].take()
    }

    /// The value or null.
    pub fn maybe(&self, value: impl Into<Value>) -> Value {
        if self.flag() { value.into() } else { Value::Null }
    }

    /// Some items of a JSON list, in any order. At least one.
    pub fn some(&self, mut choices: Value) -> Value {
        let items = choices.as_array_mut().unwrap();
        self.random.borrow_mut().shuffle(items);
        items.truncate(1 + self.below(items.len()));
        choices
    }

    pub fn word(&self) -> Value {
        self.pick(json!(["red", "green", "blue"]))
    }

    pub fn text(&self) -> Value {
        self.pick(json!(["", "true", "007", "null", "a: b\n  c\n", "<é & ü>", "$(A):${B}", " x "]))
    }

    pub fn selector(&self) -> Value {
        self.pick(json!([
            {},
            {"matchLabels": {"app": self.word(), "tier": self.maybe("web")}},
            {"matchExpressions": [{"key": "app", "operator": "In", "values": [self.word()]}]},
        ]))
    }

    /// A node port that no other object of the round asks for. `nth` is 0, 1 or 2.
    pub fn node_port(&self, nth: usize) -> usize {
        STATIC_NODE_PORTS + self.index * 3 + nth
    }
}

/// Generators write null for a field that the manifest is to lack.
pub fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let present = fields.into_iter().filter(|(_, value)| !value.is_null());
            present.map(|(name, value)| (name, without_nulls(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        scalar => scalar,
    }
}
