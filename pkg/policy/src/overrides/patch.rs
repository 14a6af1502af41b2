//! JSON Patch's add, remove and replace, with the negative indices that Karmada's policies use.

use flotilla_api::overrides::Operator;
use serde_json::Value;

pub fn apply(
    document: &mut Value,
    path: &str,
    operator: Operator,
    value: Option<&Value>,
) -> Result<(), String> {
    let (parent, last) = (path.rsplit_once('/').filter(|_| path.starts_with('/')))
        .ok_or_else(|| format!("the path {path:?} does not begin with /"))?;
    let (key, value) = (unescape(last), value.cloned().unwrap_or_default());
    let missing = || format!("there is nothing at {path}");
    match (find(document, parent)?, operator) {
        (Value::Object(map), Operator::Add) => drop(map.insert(key, value)),
        (Value::Object(map), Operator::Remove) => drop(map.remove(&key).ok_or_else(missing)?),
        (Value::Object(map), Operator::Replace) => *map.get_mut(&key).ok_or_else(missing)? = value,
        (Value::Array(list), Operator::Add) if key == "-" => list.push(value),
        (Value::Array(list), Operator::Add) => {
            list.insert(index(&key, list.len() + 1).ok_or_else(missing)?, value);
        }
        (Value::Array(list), _) => {
            let index = index(&key, list.len()).ok_or_else(missing)?;
            match operator {
                Operator::Remove => drop(list.remove(index)),
                _ => list[index] = value,
            }
        }
        _ => return Err(format!("{parent} is neither a map nor a list, so it cannot hold {path}")),
    }
    Ok(())
}

pub fn find<'a>(document: &'a mut Value, path: &str) -> Result<&'a mut Value, String> {
    let found = path.split('/').skip(1).try_fold(document, |parent, step| match parent {
        Value::Array(list) => index(step, list.len()).and_then(|index| list.get_mut(index)),
        other => other.get_mut(unescape(step)),
    });
    found.ok_or_else(|| format!("there is nothing at {path}"))
}

fn unescape(step: &str) -> String {
    step.replace("~1", "/").replace("~0", "~")
}

fn index(step: &str, length: usize) -> Option<usize> {
    let index: isize = step.parse().ok()?;
    let from_start = if index < 0 { length } else { 0 }.checked_add_signed(index)?;
    (from_start < length).then_some(from_start)
}
