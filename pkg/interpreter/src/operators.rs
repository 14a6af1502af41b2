//! The custom resources of well-known operators. What can be said as data is in the two YAML files.

pub mod path;
pub mod ray;
pub mod state;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::LazyLock};

use flotilla_api::{binding::Dependency, quantity::Quantity};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Definition, dependencies,
    json::{self, group_kind},
    replicas, retain, status,
};

static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let read =
        |text| serde_saphyr::from_str::<Vec<Rule>>(text).expect("the built-in rules are tested");
    [include_str!("operators/rules.yaml"), include_str!("operators/workloads.yaml")]
        .into_iter()
        .flat_map(read)
        .collect()
});

/// The fields are described at the top of `rules.yaml`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Rule {
    groups: Vec<String>,
    kinds: Vec<String>,
    having: Vec<String>,
    with: Option<String>,
    stateful: bool,
    stateless: bool,
    awaits_status: bool,
    ready: Option<Ready>,
    inputs: Vec<Input>,
    pod_fields: Vec<String>,
    namespace_at: Option<String>,
    replicas: Option<Replicas>,
    summed: Vec<String>,
    joined: Vec<String>,
    earliest: Vec<String>,
    latest: Vec<String>,
    theirs: Vec<Vec<String>>,
    identity: Vec<Vec<String>>,
    filled_in: Vec<String>,
    unreported: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Replicas {
    field: String,
    default: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Ready {
    conditions: Vec<String>,
    unless_conditions: Vec<String>,
    unless_flags: Vec<String>,
    unless_values: BTreeMap<String, String>,
    phases: Vec<String>,
    phases_of_any_generation: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Input {
    api_version: Option<String>,
    kind: String,
    at: Vec<String>,
    prefix: String,
    names: Vec<String>,
    when: Option<String>,
    namespace_at: Option<String>,
}

/// The rules that apply to one object.
pub struct Rules(Vec<&'static Rule>);

impl Rules {
    pub fn of(object: &Value, definition: Option<&Definition>) -> Self {
        let (group, kind) = group_kind(object);
        let has = |field: &String| {
            !object["spec"][field].is_null()
                || definition.is_some_and(|crd| crd.has_spec_field(object, field))
        };
        let applies = |rule: &&Rule| {
            rule.groups.iter().any(|pattern| path::is_match(pattern, group))
                && (rule.kinds.is_empty()
                    || rule.kinds.iter().any(|pattern| path::is_match(pattern, kind)))
                && (rule.having.is_empty() || rule.having.iter().any(has))
                && rule.with.iter().all(|pattern| !path::find(object, pattern).is_empty())
        };
        Self(RULES.iter().filter(applies).collect())
    }

    pub fn is_stateful(&self) -> bool {
        self.0.iter().any(|rule| rule.stateful)
    }

    pub fn is_stateless(&self) -> bool {
        self.0.iter().any(|rule| rule.stateless)
    }

    pub fn awaits_status(&self) -> bool {
        self.0.iter().any(|rule| rule.awaits_status)
    }

    /// `None` if no rule says.
    pub fn is_ready(&self, object: &Value) -> Option<bool> {
        let (ready, status) =
            (self.0.iter().find_map(|rule| rule.ready.as_ref())?, &object["status"]);
        let is_in = |phases: &[String]| phases.iter().any(|phase| status["phase"] == *phase);
        let is_ready = status::is_current(object, status)
            && (ready.phases.is_empty() || is_in(&ready.phases))
            && ready.conditions.iter().all(|type_| status::holds_now(object, type_))
            && !ready.unless_conditions.iter().any(|type_| json::holds(status, type_))
            && !ready.unless_flags.iter().any(|flag| status[flag] == true);
        let is_broken = ready.unless_values.iter().any(|(pattern, bad)| {
            path::find(status, pattern).iter().any(|value| value.as_str() == Some(bad))
        });
        Some(!is_broken && (is_ready || is_in(&ready.phases_of_any_generation)))
    }

    pub fn inputs(&self, object: &Value) -> Vec<Dependency> {
        let named =
            self.0.iter().flat_map(|rule| &rule.inputs).flat_map(|input| input.find(object));
        let of_pods = self.0.iter().flat_map(|rule| {
            let namespace = rule
                .namespace_at
                .as_ref()
                .map(|at| path::find(object, at).first().and_then(|name| name.as_str()));
            let pods = rule
                .pod_fields
                .iter()
                .filter(move |_| namespace != Some(None))
                .flat_map(|at| path::find(object, at));
            pods.flat_map(dependencies::of_pod).map(move |own| Dependency {
                namespace: namespace.flatten().map(Into::into),
                ..own
            })
        });
        named.chain(of_pods).collect()
    }

    /// The first of its Pod specs.
    pub fn pod<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        self.0
            .iter()
            .flat_map(|rule| &rule.pod_fields)
            .find_map(|at| path::find(object, at).first().copied())
    }

    pub fn replicas(&self, object: &Value) -> Option<i32> {
        let count = match group_kind(object) {
            ("kubeflow.org", "Notebook") => Some(1),
            ray::SERVICE => Some(ray::count(object)),
            _ => self.replicas_field().and_then(|Replicas { field, default }| {
                match &object["spec"][field] {
                    Value::Null => *default,
                    given => given.as_i64(),
                }
            }),
        };
        count.map(replicas::clamp)
    }

    pub fn set_replicas(&self, object: &mut Value, count: i32) {
        if group_kind(object) == ray::SERVICE {
            ray::set_count(object, count);
        } else if let Some(Replicas { field, .. }) = self.replicas_field() {
            json::insert(object, "/spec", field, count);
        }
    }

    fn replicas_field(&self) -> Option<&'static Replicas> {
        self.0.iter().find_map(|rule| rule.replicas.as_ref())
    }

    /// Gives one cluster's status the counts, lists and times of them `all`.
    pub fn combine(&self, status: &mut Value, all: &[&Value]) {
        for rule in &self.0 {
            let mut sums = BTreeMap::<_, Vec<_>>::new();
            for (steps, value) in rule
                .summed
                .iter()
                .flat_map(|pattern| all.iter().flat_map(|own| path::fields(own, pattern)))
            {
                sums.entry(steps).or_default().push(value);
            }
            for (steps, values) in sums {
                sum(&values).into_iter().for_each(|total| json::set(status, &steps, total));
            }
            for field in &rule.joined {
                let items =
                    Vec::from_iter(all.iter().flat_map(|own| json::items(&own[field])).cloned());
                if !items.is_empty() {
                    json::set(status, &[field], items.into());
                }
            }
            // A time of ending stays absent while the cluster that is furthest behind has none.
            for (fields, is_latest) in [(&rule.earliest, false), (&rule.latest, true)] {
                for field in fields {
                    let times = all.iter().filter_map(|own| own[field].as_str());
                    let time = if is_latest { times.max() } else { times.min() };
                    if let Some(own) = status.get_mut(field).filter(|own| own.is_string()) {
                        *own = time.into();
                    }
                }
            }
        }
    }

    pub fn retain(&self, desired: &mut Value, observed: &Value) {
        let theirs = self.0.iter().flat_map(|rule| rule.theirs.iter().chain(&rule.identity));
        theirs.for_each(|steps| copy(steps, observed, desired));
        let filled = self.0.iter().flat_map(|rule| &rule.filled_in).map(String::as_str);
        ray::keep_workers(desired, observed);
        retain::fill_lists(desired, observed, &Vec::from_iter(filled));
    }

    pub fn identity(&self, observed: &Value) -> Option<Value> {
        let mut identity = Value::Null;
        let fields = self.0.iter().flat_map(|rule| &rule.identity);
        fields.for_each(|steps| copy(steps, observed, &mut identity));
        identity.is_object().then_some(identity)
    }

    pub fn trim(&self, mut status: Value) -> Value {
        let fields = self.0.iter().flat_map(|rule| &rule.unreported).map(String::as_str);
        json::remove(&mut status, "", &Vec::from_iter(fields));
        status
    }
}

/// `None` unless all are counts, or all are quantities.
fn sum(values: &[&Value]) -> Option<Value> {
    if values.iter().all(|value| value.is_i64()) {
        let total = values.iter().map(|value| json::number(value)).fold(0, i64::saturating_add);
        return Some(replicas::clamp(total).into());
    }
    let mut total = Quantity::default();
    for value in values {
        total += Quantity::deserialize(*value).ok()?;
    }
    Some(total.to_string().into())
}

/// Copies one field, if `from` has it.
fn copy(steps: &[String], from: &Value, to: &mut Value) {
    if let Some(value) = steps.iter().try_fold(from, |parent, step| parent.get(step)) {
        json::set(to, &Vec::from_iter(steps.iter().map(String::as_str)), value.clone());
    }
}

impl Input {
    fn find(&self, object: &Value) -> Vec<Dependency> {
        let first = |pattern: &str| path::find(object, pattern).first().copied();
        if self.when.iter().any(|flag| first(flag) != Some(&Value::Bool(true))) {
            return Vec::new();
        }
        let mut references: Vec<_> = self.names.iter().map(|name| Value::from(&**name)).collect();
        references.extend(self.at.iter().flat_map(|at| path::find(object, at)).cloned());
        let elsewhere = self.namespace_at.as_deref().and_then(first).unwrap_or(&Value::Null);
        let api_version = self.api_version(object);
        let dependency = |reference: &Value| {
            let name = reference.as_str().or(reference["name"].as_str());
            let name = name.filter(|name| !name.is_empty())?;
            let kind = reference["kind"].as_str().unwrap_or(&self.kind);
            Some(Dependency {
                namespace: reference["namespace"].as_str().or(elsewhere.as_str()).map(Into::into),
                ..dependencies::named(&api_version, kind, &format!("{}{name}", self.prefix))
            })
        };
        references.iter().filter_map(dependency).collect()
    }

    fn api_version(&self, object: &Value) -> String {
        let own = object["apiVersion"].as_str().unwrap_or_default();
        match self.api_version.as_deref() {
            None => "v1".into(),
            Some("own") => own.into(),
            Some("parent") => own.split_once('.').map_or(own, |(_, parent)| parent).into(),
            Some(given) => given.into(),
        }
    }
}
