//! JSON to Lua and back.

use mlua::{Error, Lua, Result, Table};
use serde_json::{Map, Value};

const MAX_DEPTH: usize = 100;
/// A table can be in a result many times over, so the state's own limit does not bound its size.
const MAX_BYTES: usize = 16 << 20;

pub fn to_lua(lua: &Lua, value: &Value) -> Result<mlua::Value> {
    Ok(match value {
        Value::Null => mlua::Nil,
        Value::Bool(flag) => mlua::Value::Boolean(*flag),
        Value::Number(number) => mlua::Value::Number(number.as_f64().unwrap_or_default()),
        Value::String(text) => mlua::Value::String(lua.create_string(text)?),
        Value::Array(items) => {
            let table = lua.create_table()?;
            (1..)
                .zip(items)
                .try_for_each(|(index, item)| table.raw_set(index, to_lua(lua, item)?))?;
            mlua::Value::Table(table)
        }
        Value::Object(fields) => {
            let table = lua.create_table()?;
            fields
                .iter()
                .try_for_each(|(key, field)| table.raw_set(key.as_str(), to_lua(lua, field)?))?;
            mlua::Value::Table(table)
        }
    })
}

/// An empty table could be a map or a list. It takes the type of an empty value at the same
/// place in one of `models`, and is otherwise left out.
pub fn from_lua(value: &mlua::Value, models: &[&Value]) -> Result<Value> {
    read(value, models, MAX_DEPTH, &mut { MAX_BYTES })
}

fn read(value: &mlua::Value, models: &[&Value], depth: usize, budget: &mut usize) -> Result<Value> {
    let size = value.as_string().map_or(0, |text| text.as_bytes().len()) + 16;
    *budget = budget.checked_sub(size).ok_or_else(|| Error::runtime("its result is too large"))?;
    Ok(match value {
        mlua::Value::Nil => Value::Null,
        mlua::Value::Boolean(flag) => (*flag).into(),
        mlua::Value::Integer(number) => (*number).into(),
        mlua::Value::Number(number) if (*number as i64) as f64 == *number => {
            (*number as i64).into()
        }
        mlua::Value::Number(number) if number.is_finite() => (*number).into(),
        mlua::Value::String(text) => text.to_string_lossy().into(),
        mlua::Value::Table(_) if depth == 0 => {
            return Err(Error::runtime("its result holds itself, or is nested too deeply"));
        }
        mlua::Value::Table(table) => read_table(table, models, depth - 1, budget)?,
        other => {
            let kind =
                if other.is_number() { "number that is not finite" } else { other.type_name() };
            return Err(Error::runtime(format!("its result holds a {kind}")));
        }
    })
}

fn read_table(table: &Table, models: &[&Value], depth: usize, budget: &mut usize) -> Result<Value> {
    let count = table.pairs::<mlua::Value, mlua::Value>().count();
    if count == 0 {
        let is_empty = |model: &&&Value| {
            model.as_object().is_some_and(Map::is_empty)
                || model.as_array().is_some_and(Vec::is_empty)
        };
        return Ok(models.iter().find(is_empty).map_or(Value::Null, |model| (*model).clone()));
    }
    if table.raw_len() == count {
        let models: Vec<_> = models.iter().filter_map(|model| model.as_array()).flatten().collect();
        let mut items = Vec::new();
        for item in table.sequence_values::<mlua::Value>() {
            let item = read(&item?, &models, depth, budget)?;
            items.extend((!item.is_null()).then_some(item));
        }
        return Ok(items.into());
    }
    let mut fields = Map::new();
    for pair in table.pairs::<mlua::Value, mlua::Value>() {
        let (key, field) = pair?;
        let Value::String(key) = read(&key, &[], 0, budget).unwrap_or_default() else {
            return Err(Error::runtime("its result has a table that is neither a list nor a map"));
        };
        let models: Vec<_> = models.iter().filter_map(|model| model.get(&key)).collect();
        let field = read(&field, &models, depth, budget)?;
        fields.extend((!field.is_null()).then_some((key, field)));
    }
    Ok(fields.into())
}
