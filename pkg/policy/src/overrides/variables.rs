//! Filling in `${cluster.NAME}` and `${cluster.NAME:-DEFAULT}`.
//!
//! Each string is filled in by itself, so a value can never change the shape of a rule.

use flotilla_api::{Cluster, MetaExt, overrides::Overriders};
use serde_json::{Value, json};

const OPENING: &str = "${cluster.";

pub fn fill_in(rule: &Overriders, cluster: &Cluster) -> Result<Overriders, String> {
    let mut rule = json!(rule);
    fill_strings(&mut rule, cluster)?;
    serde_json::from_value(rule).map_err(|error| error.to_string())
}

fn fill_strings(value: &mut Value, cluster: &Cluster) -> Result<(), String> {
    match value {
        Value::String(text) => *text = fill_text(text, cluster)?,
        Value::Array(items) => items.iter_mut().try_for_each(|it| fill_strings(it, cluster))?,
        Value::Object(map) => map.values_mut().try_for_each(|it| fill_strings(it, cluster))?,
        _ => {}
    }
    Ok(())
}

fn fill_text(mut rest: &str, cluster: &Cluster) -> Result<String, String> {
    let mut filled = String::new();
    while let Some((before, after)) = rest.split_once(OPENING) {
        let (inside, after) =
            after.split_once('}').ok_or("a ${cluster.…} lacks its closing brace")?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(a, b)| (a, Some(b)));
        let value = value_of(name, cluster)?.filter(|it| !it.is_empty()).or(default);
        let lacking =
            || format!("the cluster has no value for {OPENING}{name}}}, and no default is given");
        filled.extend([before, value.ok_or_else(lacking)?]);
        rest = after;
    }
    Ok(filled + rest)
}

fn value_of<'a>(name: &str, cluster: &'a Cluster) -> Result<Option<&'a str>, String> {
    let spec = &cluster.spec;
    Ok(match (name, name.strip_prefix("labels.")) {
        (_, Some(key)) => cluster.metadata.label(key),
        ("name", _) => Some(cluster.metadata.name()),
        ("region", _) => spec.region.as_deref(),
        ("provider", _) => spec.provider.as_deref(),
        ("zone", _) => spec.zones.first().or(spec.zone.as_ref()).map(String::as_str),
        _ => {
            return Err(format!(
                "{OPENING}{name}}} is not a variable: there are name, region, zone, provider and labels.KEY"
            ));
        }
    })
}
