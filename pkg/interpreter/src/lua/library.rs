//! The `kube` module.

use flotilla_api::quantity::Quantity;
use mlua::{Lua, Table, Variadic};
use serde_json::json;

use super::convert::{from_lua, to_lua};
use crate::{dependencies, pod};

pub fn kube(lua: &Lua) -> mlua::Result<Table> {
    let requirements = |lua: &Lua, template: mlua::Value| {
        to_lua(lua, &json!(pod::requirements(&from_lua(&template, &[])?["spec"])))
    };
    let dependencies = |lua: &Lua, (template, namespace): (mlua::Value, Option<String>)| {
        let namespace = Some(namespace.filter(|name| !name.is_empty()).unwrap_or("default".into()));
        let mut found = dependencies::of_pod(&from_lua(&template, &[])?["spec"]);
        found.iter_mut().for_each(|dependency| dependency.namespace.clone_from(&namespace));
        if found.is_empty() { Ok(mlua::Nil) } else { to_lua(lua, &json!(found)) }
    };
    let add = |_: &Lua, amounts: Variadic<Option<String>>| {
        let mut sum = Quantity::default();
        for amount in amounts {
            sum += quantity(amount)?;
        }
        Ok(sum.to_string())
    };
    let as_number = |_: &Lua, amount: Option<String>| match quantity(amount)?.millis() {
        ..0 => Err(mlua::Error::runtime("a quantity cannot be negative")),
        millis => Ok(millis as f64 / 1000.0),
    };
    lua.create_table_from([
        ("accuratePodRequirements", lua.create_function(requirements)?),
        ("getPodDependencies", lua.create_function(dependencies)?),
        ("resourceAdd", lua.create_function(add)?),
        ("getResourceQuantity", lua.create_function(as_number)?),
    ])
}

fn quantity(text: Option<String>) -> mlua::Result<Quantity> {
    let text = text.filter(|text| !text.is_empty());
    text.map_or(Ok(Quantity::default()), |text| text.parse().map_err(mlua::Error::runtime))
}
