use flotilla_hub::controllers::rebalancer;
use serde_json::json;

use crate::environment::run;

#[test]
fn a_rebalancer_stamps_each_binding_reports_a_missing_one_and_expires() {
    let hub = run(&[rebalancer::register]);
    let ns = hub.namespace("rebalanced");
    let workload = |name| json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": ns, "name": name});
    hub.create(ns, &[json!({"kind": "ResourceBinding", "metadata": {"name": "web-deployment"}, "spec": {"resource": workload("web")}})]);
    let spec = json!({"workloads": [workload("absent"), workload("web")]});
    let rebalancer =
        json!({"kind": "WorkloadRebalancer", "metadata": {"name": "now"}, "spec": spec});
    hub.create("", &[rebalancer]);

    let done = hub.object("WorkloadRebalancer", "", "now").until_set("/status");
    let results = &done["status"]["observedWorkloads"];
    assert_eq!([&results[0]["result"], &results[1]["result"]], ["Failed", "Successful"]);
    let binding = hub.get("ResourceBinding", ns, "web-deployment");
    assert_eq!(binding["spec"]["rescheduleTriggeredAt"], done["metadata"]["creationTimestamp"]);
    hub.patch("workloadrebalancer/now", json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    hub.until_gone("WorkloadRebalancer", "", "now");
}
