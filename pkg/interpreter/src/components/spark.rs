//! A SparkApplication's driver and executors, sized as Spark sizes their Pods.

use flotilla_api::binding::Component;
use serde_json::{Map, Value, json};

use crate::{
    json::{fields, number, text},
    pod, replicas,
};

const DEFAULT_MEMORY_MIB: f64 = 1024.0;
const MIN_OVERHEAD_MIB: f64 = 384.0;

pub fn components(spec: &Value) -> Vec<Component> {
    let (dynamic, instances) =
        (&spec["dynamicAllocation"], spec["executor"]["instances"].as_i64().unwrap_or(1));
    let at_first = number(&dynamic["initialExecutors"]).max(number(&dynamic["minExecutors"]));
    let executors = if dynamic["enabled"] == true { instances.max(at_first) } else { instances };
    let part = |(role, count): (&str, i64)| {
        let own = &spec[role];
        let selector = Map::from_iter(
            fields(&spec["nodeSelector"])
                .chain(fields(&own["nodeSelector"]))
                .map(|(key, value)| (key.clone(), value.clone())),
        );
        let pod = json!({
            "nodeSelector": selector, "affinity": own["affinity"], "tolerations": own["tolerations"],
            "priorityClassName": own["priorityClassName"], "containers": [{"resources": {"requests": requests(spec, own)}}],
        });
        Component {
            name: role.into(),
            replicas: replicas::clamp(count),
            replica_requirements: pod::requirements(&pod),
        }
    };
    [("driver", 1), ("executor", executors)].map(part).into()
}

fn requests(spec: &Value, role: &Value) -> Value {
    let heap = mebibytes(&role["memory"]).unwrap_or(DEFAULT_MEMORY_MIB);
    let is_jvm = ["Java", "Scala"].contains(&text(&spec["type"]));
    let factor =
        text(&spec["memoryOverheadFactor"]).parse().unwrap_or(if is_jvm { 0.1 } else { 0.4 });
    let overhead =
        mebibytes(&role["memoryOverhead"]).unwrap_or((heap * factor).floor().max(MIN_OVERHEAD_MIB));
    let cpu = role.get("coreRequest").or(role.get("cores")).cloned().unwrap_or(1.into());
    let mut requests =
        json!({"cpu": cpu, "memory": format!("{}Mi", (heap + overhead).ceil() as u32)});
    if let Some(name) = role["gpu"]["name"].as_str() {
        requests[name] = number(&role["gpu"]["quantity"]).into();
    }
    requests
}

/// Spark's units are binary, in either case, and a bare number is mebibytes.
fn mebibytes(size: &Value) -> Option<f64> {
    let size = size.as_str()?.trim().to_lowercase();
    let (number, unit) = size.split_at(size.find(char::is_alphabetic).unwrap_or(size.len()));
    let power = match unit.trim_end_matches(['i', 'b']) {
        "" if unit == "b" => -2,
        "k" => -1,
        "" | "m" => 0,
        "g" => 1,
        "t" => 2,
        _ => return None,
    };
    Some(number.parse::<f64>().ok()? * 1024_f64.powi(power))
}
