//! A Job runs once, and goes when it is deleted.

use serde_json::json;

use crate::harness::{manifests::*, *};

#[test]
fn a_finished_job_is_not_created_again_but_a_namesake_is() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("once"));
    hub.propagate(ns, job("task", "task"), on(&["edge"]));
    hub.object("Job", ns, "task").until_condition("Complete", "True");
    edge.kubectl("-n once delete job/task");
    hub.patch("-n once pp/task", json!({"spec": on(&["edge", "member1"])}));
    let work = hub.work("edge", "Job", ns, "task");
    let lost = work.get();
    hub.kubectl(&format!("delete {} --wait=false", work.target()));
    work.until_replaced(&lost, "Applied");
    assert!([edge, &fleet.member1].iter().all(|member| !member.has("Job", ns, "task")));

    hub.pipe("replace --force -n once", &[job("task", "task")]).ok();
    for member in [edge, &fleet.member1] {
        member.object("Job", ns, "task").until_field("/status/succeeded", 1);
    }
}

#[test]
fn a_deletion_that_names_no_propagation_policy_takes_the_copy_and_orphaning_does_not() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("cascade"));
    let policy = policy_for_all(&job("", ""), on(&["edge"]));
    hub.apply(ns, &[policy, job("plain", "broken"), job("kept", "broken")]);
    ["plain-job", "kept-job"].iter().for_each(|binding| hub.until_fully_applied(ns, binding));
    hub.kubectl("-n cascade delete job/kept --cascade=orphan");
    hub.kubectl("delete --raw /apis/batch/v1/namespaces/cascade/jobs/plain");
    edge.until_gone("Job", ns, "plain");
    hub.until_gone("Job", ns, "plain");
    assert!(is_managed(&edge.get("Job", ns, "kept")));
}
