//! Filling in `${cluster.NAME}`, `${cluster.NAME:-DEFAULT}`, `${secret.KEY}` and `${secret.KEY:base64}`.
//!
//! Each string is filled in by itself and in one pass, so a value can neither change the shape of a
//! rule nor name another variable.

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::{Cluster, MetaExt, ObjectId, overrides::Overriders};
use serde_json::{Value, json};

const OPENING: &str = "${cluster.";
const SECRET_OPENING: &str = "${secret.";

#[derive(Clone, Copy)]
pub struct Variables<'a> {
    pub cluster: &'a Cluster,
    /// A Secret and its `data`. Without one, `${secret.…}` is text like any other.
    pub secret: Option<(&'a ObjectId, &'a Value)>,
}

impl Variables<'_> {
    pub fn fill_in(self, rule: &Overriders) -> Result<Overriders, String> {
        let mut rule = json!(rule);
        self.fill_strings(&mut rule, false)?;
        serde_json::from_value(rule).map_err(|error| error.to_string())
    }

    /// A Secret goes only into a `value`, since errors quote the other fields.
    fn fill_strings(self, part: &mut Value, is_value: bool) -> Result<(), String> {
        match part {
            Value::String(text) => {
                *text =
                    Self { secret: self.secret.filter(|_| is_value), ..self }.fill_text(text)?;
            }
            Value::Array(items) => {
                items.iter_mut().try_for_each(|item| self.fill_strings(item, is_value))?
            }
            Value::Object(map) => {
                map.iter_mut().try_for_each(|(key, field)| {
                    self.fill_strings(field, is_value || key == "value")
                })?;
            }
            _ => {}
        }
        Ok(())
    }

    fn fill_text(self, text: &str) -> Result<String, String> {
        let Some((id, data)) = self.secret else { return fill_cluster(text, self.cluster) };
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once(SECRET_OPENING) {
            // The key may itself hold a `${cluster.…}`.
            let mut closings = after.match_indices('}').map(|(at, _)| at).enumerate();
            let (_, end) = closings
                .find(|(earlier, at)| after[..*at].matches(OPENING).count() == *earlier)
                .ok_or("a ${secret.…} lacks its closing brace")?;
            filled += &fill_cluster(before, self.cluster)?;
            filled += &secret_value(&fill_cluster(&after[..end], self.cluster)?, id, data)?;
            rest = &after[end + 1..];
        }
        Ok(filled + &fill_cluster(rest, self.cluster)?)
    }
}

fn secret_value(variable: &str, id: &ObjectId, data: &Value) -> Result<String, String> {
    let key = variable.strip_suffix(":base64").unwrap_or(variable);
    let encoded = data[key].as_str().ok_or_else(|| format!("{id} has no key {key:?}"))?;
    if key != variable {
        return Ok(encoded.into());
    }
    let text = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    text.ok_or_else(|| {
        format!("the key {key:?} of {id} is not text; use {SECRET_OPENING}{key}:base64}}")
    })
}

fn fill_cluster(mut rest: &str, cluster: &Cluster) -> Result<String, String> {
    let mut filled = String::new();
    while let Some((before, after)) = rest.split_once(OPENING) {
        let (inside, after) =
            after.split_once('}').ok_or("a ${cluster.…} lacks its closing brace")?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(a, b)| (a, Some(b)));
        let value = value_of(name, cluster)?.filter(|text| !text.is_empty()).or(default);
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
