//! What each cluster's Works are under a rollout policy. `a` is the canary, and soaks for a minute.

use std::sync::Arc;

use flotilla_api::{MetaExt, Work, keys::annotation};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, from_value, json};

use super::hub::{Hub, divided, on, workload};
use crate::{View, render::cluster_of, rollouts};

const CLUSTERS: [&str; 3] = ["a", "b", "c"];

/// Its Pods read the ConfigMap `config`.
fn web(image: &str, replicas: i32, config: &str) -> Value {
    let container =
        json!({"name": "app", "image": image, "envFrom": [{"configMapRef": {"name": config}}]});
    workload(json!({"replicas": replicas}), json!({"containers": [container]}))
}

fn selectors(kinds: &[&str]) -> Value {
    let version = |kind| match kind {
        "Deployment" => "apps/v1",
        "Job" => "batch/v1",
        _ => "v1",
    };
    kinds.iter().map(|kind| json!({"apiVersion": version(*kind), "kind": kind})).collect()
}

struct Release {
    hub: Hub,
    now: Timestamp,
}

impl Release {
    /// Deployments, Jobs and claims go to `placement`, and `web` has brought `cfg` along.
    fn new(placement: Value) -> Self {
        let mut hub = Hub::with("Deployment", "web", web("v1", 3, "cfg"));
        hub.put("ConfigMap", "cfg", json!({"data": {"v": "1"}}));
        let mut release = Self { hub, now: Timestamp::UNIX_EPOCH + SignedDuration::from_hours(1) };
        release.place(placement);
        release.hub.settle();
        let stages = json!([{"name": "canary", "clusters": {"clusterNames": ["a"]}, "soak": "1m"}]);
        let spec =
            json!({"resourceSelectors": selectors(&["Deployment", "Job"]), "stages": stages});
        let policy = json!({"metadata": release.hub.metadata("stages"), "spec": spec});
        release.hub.store.rollouts.push(Arc::new(from_value(policy).unwrap()));
        let before = release.manifests();
        assert_eq!((&*release.run(), release.manifests()), ("Complete", before));
        release
    }

    fn place(&mut self, mut spec: Value) {
        spec["resourceSelectors"] = selectors(&["Deployment", "Job", "PersistentVolumeClaim"]);
        spec["propagateDeps"] = true.into();
        self.hub.govern_all(spec);
    }

    fn manifests(&self) -> Vec<Value> {
        self.hub.store.works().map(|work| work.spec.workload.manifests[0].to_value()).collect()
    }

    /// Runs both controllers and the members, where only the image `bad` is unhealthy. Returns the reason of Ready.
    fn run(&mut self) -> String {
        for _ in 0..12 {
            self.hub.run();
            self.follow_deletions();
            for work in Vec::from_iter(self.hub.store.works().cloned()) {
                let (cluster, id) = (cluster_of(&work), work.subjects().remove(0));
                let is_bad =
                    work.spec.workload.manifests[0].to_value().to_string().contains(r#""bad""#);
                if self.hub.store.templates.contains_key(&id) && work.applied_condition().is_none()
                {
                    let health = if is_bad { "Unhealthy" } else { "Healthy" };
                    self.hub.report(
                        cluster,
                        &id.name,
                        json!({"health": health, "status": {}}),
                        &[],
                    );
                }
            }
            if !self.hub.store.rollouts.is_empty() {
                self.hub.store.step_rollout(0, self.now, |_| {}).unwrap();
            }
        }
        let ready = self.hub.store.rollouts.first().and_then(|rollout| rollout.ready());
        ready.map(|ready| ready.reason.clone()).unwrap_or_default()
    }

    /// Does for deleted templates what the propagation controller does.
    fn follow_deletions(&mut self) {
        let store = &mut self.hub.store;
        let named =
            Vec::from_iter(store.works().flat_map(|work| [work.subjects(), work.needs()].concat()));
        for id in Vec::from_iter(named.into_iter().filter(|id| !store.templates.contains_key(id))) {
            let children = store.children(&id);
            let unwanted = |work: &&Arc<Work>| !rollouts::deleted::is_kept(store, &id, work);
            let unwanted = Vec::from_iter(children.works.iter().filter(unwanted));
            let restored = rollouts::deleted::restore(store, &children).writes;
            unwanted.into_iter().for_each(|work| store.remove_work(work));
            restored.into_iter().for_each(|(_, work)| store.add_work(work));
        }
    }

    /// Lets a soak and a deadline pass.
    fn wait(&mut self) -> String {
        self.run();
        self.now += SignedDuration::from_hours(1);
        self.run()
    }

    fn each(&self, name: &str, pointer: &str) -> String {
        let children = self.hub.children(name);
        let value = |cluster| {
            let manifest = children.work_in(cluster)?.spec.workload.manifests[0].to_value();
            Some(manifest.pointer(pointer)?.to_string().replace('"', ""))
        };
        CLUSTERS.map(|cluster| value(cluster).unwrap_or("-".into())).join(" ")
    }

    fn images(&self) -> String {
        self.each("web", "/spec/template/spec/containers/0/image")
    }

    fn delete(&mut self, name: &str) {
        self.hub.store.templates.retain(|id, _| id.name != name);
    }
}

#[test]
fn a_template_a_dependency_and_an_override_are_staged_and_no_other_work_is_written() {
    let mut release = Release::new(on(&CLUSTERS));
    let others = |release: &Release| ["web", "cfg"].map(|name| release.hub.work("b", name));
    let before = others(&release);
    release.hub.put("Deployment", "web", web("v2", 3, "cfg"));
    release.hub.put("ConfigMap", "cfg", json!({"data": {"v": "2"}}));
    assert_eq!((&*release.run(), &*release.images()), ("Soaking", "v2 v1 v1"));
    assert_eq!((&*release.each("cfg", "/data/v"), others(&release)), ("2 1 1", before));
    assert_eq!((&*release.wait(), &*release.images()), ("Complete", "v2 v2 v2"));

    let before = others(&release);
    let label = json!({"labelsOverrider": [{"operator": "add", "value": {"x": "y"}}]});
    release.hub.add_override("site", "c", label);
    release.run();
    assert_eq!(release.each("web", "/metadata/labels/x"), "- - -");
    release.wait();
    assert_eq!((&*release.each("web", "/metadata/labels/x"), others(&release)), ("- - y", before));
}

#[test]
fn scaling_and_failover_act_at_once_with_each_clusters_own_revision() {
    let mut release = Release::new(divided(&["a", "b"]));
    release.hub.put("Deployment", "web", web("bad", 4, "cfg"));
    release.run();
    assert_eq!([release.images(), release.each("web", "/spec/replicas")], ["bad v1 -", "2 2 -"]);
    release.place(divided(&["a", "c"]));
    assert_eq!((&*release.wait(), &*release.images()), ("RolledBack", "v1 - v1"));
    release.hub.put("Deployment", "web", web("bad", 6, "cfg"));
    assert_eq!((&*release.run(), &*release.each("web", "/spec/replicas")), ("RolledBack", "3 - 3"));
    let pending = rollouts::pending(
        &release.hub.store,
        release.hub.template("web"),
        &release.hub.binding("web"),
    );
    assert!(pending.is_some_and(|pending| pending.has_failed));

    // The fix must not look failed for the moment before it becomes a revision.
    release.hub.put("Deployment", "web", web("v2", 6, "cfg"));
    let pending = rollouts::pending(
        &release.hub.store,
        release.hub.template("web"),
        &release.hub.binding("web"),
    );
    assert!(pending.is_some_and(|pending| !pending.has_failed));
}

#[test]
fn a_deleted_dependency_stays_and_is_sent_for_as_long_as_a_revision_needs_it() {
    let mut release = Release::new(on(&["a", "b"]));
    release.hub.put("ConfigMap", "cfg2", json!({}));
    release.hub.put("Deployment", "web", web("bad", 3, "cfg2"));
    release.delete("cfg");
    release.run();
    assert_eq!(release.hub.copies(), "a/cfg a/cfg2 a/web=3 b/cfg b/web=3");
    assert_eq!(release.hub.work("b", "web").prerequisites()[0].name, "cfg");
    release.place(on(&CLUSTERS));
    assert_eq!(release.wait(), "RolledBack");
    assert_eq!(release.hub.copies(), "a/cfg a/web=3 b/cfg b/web=3 c/cfg c/web=3");

    release.hub.put("Deployment", "web", web("v2", 3, "cfg2"));
    assert_eq!(release.wait(), "Complete");
    assert_eq!(release.hub.copies(), "a/cfg2 a/web=3 b/cfg2 b/web=3 c/cfg2 c/web=3");
    // A deletion alone needs no stages.
    release.delete("web");
    release.run();
    assert!(!release.hub.copies().contains("web"));
}

#[test]
fn a_rollback_takes_back_only_what_its_revision_brought_and_no_data_or_finished_job() {
    let mut release = Release::new(on(&["a", "b"]));
    release.hub.put("PersistentVolumeClaim", "old", json!({}));
    release.run();
    let rollout = Arc::make_mut(&mut release.hub.store.rollouts[0]);
    rollout.spec.resource_selectors =
        from_value(selectors(&["Deployment", "Job", "PersistentVolumeClaim"])).unwrap();
    release.hub.put("PersistentVolumeClaim", "new", json!({}));
    release.hub.put("Deployment", "extra", web("bad", 1, "cfg"));
    release.hub.put("Job", "migrate", web("v1", 1, "cfg"));
    release.run();
    let bound = super::hub::condition("HoldsData", "True", "HoldsData");
    release.hub.report("a", "new", json!({"health": "Healthy"}), &[bound]);
    let done = json!({"conditions": [{"type": "Complete", "status": "True"}]});
    release.hub.report("a", "migrate", json!({"health": "Healthy", "status": done}), &[]);
    assert_eq!(release.wait(), "RolledBack");
    assert_eq!(release.hub.copies(), "a/cfg a/migrate=1 a/new! a/old a/web=3 b/cfg b/old b/web=3");
}

#[test]
fn what_an_earlier_revision_names_outlasts_the_policy_too() {
    let mut release = Release::new(on(&["a", "b"]));
    release.hub.put("ConfigMap", "cfg2", json!({}));
    release.hub.put("Deployment", "web", web("bad", 3, "cfg2"));
    release.delete("cfg");
    assert_eq!(release.wait(), "RolledBack");
    release.hub.store.rollouts.clear();
    release.run();
    assert_eq!(release.hub.copies(), "a/cfg a/web=3 b/cfg b/web=3");
    release.hub.put("Deployment", "web", web("v2", 3, "cfg2"));
    release.run();
    assert_eq!(release.hub.copies(), "a/cfg2 a/web=3 b/cfg2 b/web=3");
}

#[test]
fn an_edit_is_still_staged_after_a_time_without_a_policy_or_without_a_cluster() {
    let mut release = Release::new(on(&CLUSTERS));
    release.hub.delete_policy("all");
    release.hub.put("Deployment", "web", web("bad", 3, "cfg"));
    assert_eq!(release.run(), "Complete");
    release.place(on(&CLUSTERS));
    assert_eq!((&*release.wait(), &*release.images()), ("RolledBack", "v1 v1 v1"));

    let mut release = Release::new(on(&CLUSTERS));
    release.place(on(&["mars"]));
    release.hub.put("Deployment", "extra", web("v1", 1, "cfg"));
    assert_eq!(release.wait(), "Unschedulable");
    release.place(on(&CLUSTERS));
    assert_eq!((&*release.run(), &*release.each("extra", "/spec/replicas")), ("Soaking", "1 - -"));
}

#[test]
fn a_running_object_that_is_selected_and_changed_at_once_pauses_on_failure_and_keeps_its_old_copy()
{
    let mut release = Release::new(on(&["a", "b"]));
    let select = |release: &mut Release, kind| {
        let rollout = Arc::make_mut(&mut release.hub.store.rollouts[0]);
        rollout.spec.resource_selectors = from_value(selectors(&[kind])).unwrap();
    };
    select(&mut release, "ConfigMap");
    release.run();
    select(&mut release, "Deployment");
    release.hub.put("Deployment", "web", web("bad", 3, "cfg"));
    assert_eq!((&*release.wait(), &*release.images()), ("Failed", "bad v1 -"));
    release.place(super::hub::directly("c"));
    release.run();
    assert_eq!(release.images(), "bad v1 -");
}

#[test]
fn a_workload_that_restarts_on_change_does_so_stage_by_stage() {
    let mut release = Release::new(on(&CLUSTERS));
    let mut asking = web("v1", 3, "cfg");
    asking["metadata"] = json!({"annotations": {annotation::RESTART_ON_CHANGE: "true"}});
    release.hub.put("Deployment", "web", asking);
    release.wait();
    let hashes = |release: &Release| {
        let all =
            release.each("web", "/spec/template/metadata/annotations/flotilla.io~1config-hash");
        Vec::from_iter(all.split(' ').map(String::from))
    };
    let (before, content) = (hashes(&release), release.hub.work("a", "web").metadata);
    release.hub.put("ConfigMap", "cfg", json!({"data": {"v": "bad"}}));
    release.run();
    let during = hashes(&release);
    assert!(before[0] != "-" && during[0] != before[0] && during[1..] == before[1..]);
    // Otherwise the Deployment's earlier health would count for this revision.
    let key = annotation::ROLLOUT_CONTENT;
    assert_ne!(release.hub.work("a", "web").metadata.annotation(key), content.annotation(key));
    assert_eq!((&*release.wait(), hashes(&release)), ("RolledBack", before));
}

#[test]
fn without_its_policy_each_cluster_stays_as_it_is_until_the_next_edit() {
    let mut release = Release::new(on(&CLUSTERS));
    release.hub.put("Deployment", "web", web("v2", 3, "cfg"));
    release.hub.put("Deployment", "extra", web("v1", 1, "cfg"));
    release.run();
    let policy = release.hub.store.rollouts.remove(0);
    release.hub.put("Deployment", "web", web("v2", 5, "cfg"));
    release.run();
    assert_eq!([release.images(), release.each("web", "/spec/replicas")], ["v2 v1 v1", "5 5 5"]);
    assert_eq!(release.each("extra", "/spec/replicas"), "1 - -");

    // A new policy finds the members at odds with the template, and so takes it through the stages.
    let mut again = Arc::unwrap_or_clone(policy);
    (again.metadata.uid, again.status) = (Some("again".into()), Default::default());
    release.hub.store.rollouts.push(Arc::new(again));
    assert_eq!((&*release.run(), &*release.images()), ("Soaking", "v2 v1 v1"));
    release.hub.store.rollouts.clear();
    release.hub.put("Deployment", "web", web("v3", 5, "cfg"));
    release.run();
    assert_eq!(release.images(), "v3 v3 v3");
    assert_eq!(release.hub.binding("web").metadata.annotation(annotation::ROLLOUT_PENDING), None);
}
