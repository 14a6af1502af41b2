//! Telling an edited list entry from an added one.
//!
//! Changing the key of an entry, such as a port number, replaces our entry with one that the
//! editor owns. Applying again would leave both. An entry counts as such a stray only where one of
//! ours is missing, and it has the same name, the same other fields, or the very same place.

use serde_json::{Map, Value};

use super::{covers, has_key, items, keyed};

/// The path in `set`, which holds every manager's fields, of each stray entry in `live`.
pub fn find(manifest: &Value, live: &Value, set: &Value) -> Vec<Vec<String>> {
    let mut found = Vec::new();
    let mut descend = |name: &str, wanted: &Value, live: &Value| {
        let paths = find(wanted, live, &set[name]).into_iter();
        found.extend(paths.map(|path| [vec![name.to_owned()], path].concat()));
    };
    match (manifest, set) {
        (Value::Object(fields), Value::Object(_)) => {
            fields
                .iter()
                .for_each(|(name, wanted)| descend(&format!("f:{name}"), wanted, &live[name]));
        }
        (Value::Array(wanted), Value::Object(set)) => {
            let mut foreign = Vec::new();
            let mut missing: Vec<_> = wanted.iter().enumerate().collect();
            for entry in live_entries(live, set) {
                match missing.iter().position(|(_, wanted)| has_key(wanted, &entry.key)) {
                    Some(index) => descend(entry.name, missing.remove(index).1, entry.item),
                    None => foreign.push(entry),
                }
            }
            let is_same_length = wanted.len() == items(live).len();
            for (index, wanted) in missing {
                let in_place =
                    || foreign.iter().position(|entry| is_same_length && entry.index == index);
                let alike = foreign.iter().position(|entry| entry.resembles(wanted));
                if let Some(stray) = alike.or_else(in_place) {
                    found.push(vec![foreign.remove(stray).name.into()]);
                }
            }
        }
        _ => {}
    }
    found
}

struct Entry<'a> {
    index: usize,
    item: &'a Value,
    key: Value,
    /// Its name in the field set.
    name: &'a str,
}

fn live_entries<'a>(
    live: &'a Value,
    set: &'a Map<String, Value>,
) -> impl Iterator<Item = Entry<'a>> {
    items(live).iter().enumerate().filter_map(|(index, item)| {
        let (name, key, _) = keyed(set).find(|(_, key, _)| covers(item, key))?;
        Some(Entry { index, item, key, name })
    })
}

impl Entry<'_> {
    fn resembles(&self, wanted: &Value) -> bool {
        let fields = wanted.as_object().into_iter().flatten();
        let others: Vec<_> = fields.filter(|(name, _)| self.key.get(name).is_none()).collect();
        let is_same = |(name, value): &(&String, &Value)| covers(&self.item[name], value);
        others.iter().any(|field| field.0 == "name" && is_same(field))
            || (!others.is_empty() && others.iter().all(is_same))
    }
}
