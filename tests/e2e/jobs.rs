//! A Job runs once, and goes when it is deleted.

use serde_json::json;

use crate::harness::{manifests::*, *};

#[test]
fn a_finished_job_is_not_created_again_but_a_namesake_is() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("once"));
    hub.apply(ns, &with_policy(job("task", "task"), on(&["edge"])));
    hub.until_condition("Job", ns, "task", "Complete", "True");
    edge.kubectl("-n once delete job/task");
    hub.patch("-n once pp/task", json!({"spec": on(&["edge", "member1"])}));
    let (works, work) = Hub::work_key("edge", "Job", ns, "task");
    let lost = hub.get("Work", &works, &work);
    hub.kubectl(&format!("-n {works} delete work/{work} --wait=false"));
    hub.until("Work", &works, &work, |new| {
        uid(new) != uid(&lost) && condition(new, "Applied")["status"] == "True"
    });
    assert!([edge, &fleet.member1].iter().all(|member| member.get("Job", ns, "task").is_null()));

    hub.pipe("replace --force -n once", &[job("task", "task")]).ok();
    for member in [edge, &fleet.member1] {
        member.until("Job", ns, "task", |copy| copy["status"]["succeeded"] == 1);
    }
}

#[test]
fn a_deletion_that_names_no_propagation_policy_takes_the_copy_and_orphaning_does_not() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("cascade"));
    hub.apply(
        ns,
        &[
            policy_for_all(&job("", ""), on(&["edge"])),
            job("plain", "broken"),
            job("kept", "broken"),
        ],
    );
    ["plain-job", "kept-job"].iter().for_each(|binding| hub.until_fully_applied(ns, binding));
    hub.kubectl("-n cascade delete job/kept --cascade=orphan");
    hub.kubectl("delete --raw /apis/batch/v1/namespaces/cascade/jobs/plain");
    edge.until_gone("Job", ns, "plain");
    hub.until_gone("Job", ns, "plain");
    assert!(is_managed(&edge.get("Job", ns, "kept")));
}
