//! A simulated fleet, and what the step function does to it.

mod model;
mod table;

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::{
    Cluster, MetaExt,
    cluster::ClusterStatus,
    condition::{Condition, READY},
    keys::annotation,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, from_value, json};

use crate::{CheckResult, Content, Health, Inputs, NewRevision, Reason, Report, Rollout, step};

/// One cluster, which applies each revision at once.
#[derive(Default)]
struct Member {
    tier: &'static str,
    is_down: bool,
    is_idle: bool,
    replicas: i64,
    /// By revision. It is healthy on the others.
    trouble: BTreeMap<u32, Health>,
    check: Option<CheckResult>,
}

struct Fleet {
    rollout: Rollout,
    members: BTreeMap<String, Member>,
    leading_since: Timestamp,
    now: Timestamp,
    again_at: Option<Timestamp>,
    obstacle: Option<(Reason, String)>,
    events: Vec<&'static str>,
}

/// A stage of the clusters that have its name for their tier.
fn stage(name: &str, mut rules: Value) -> Value {
    rules["name"] = name.into();
    rules["clusters"] = json!({"labelSelector": {"matchLabels": {"tier": name}}});
    rules
}

impl Fleet {
    /// `a` is the canary, `b` and `c` are stores, and `d` is in no tier. All hold revision 1.
    fn new(spec: Value) -> Self {
        let mut fleet = Self::before_the_policy(spec);
        fleet.edit(NewRevision { objects: 1, is_delivered: true, ..NewRevision::default() });
        fleet.events.clear();
        fleet
    }

    fn before_the_policy(mut spec: Value) -> Self {
        spec["resourceSelectors"] = json!([]);
        let tiers = [("a", "canary"), ("b", "stores"), ("c", "stores"), ("d", "")];
        Self {
            rollout: from_value(json!({"metadata": {"name": "shop"}, "spec": spec})).unwrap(),
            members: tiers
                .map(|(name, tier)| (name.into(), Member { tier, ..Member::default() }))
                .into(),
            leading_since: Timestamp::UNIX_EPOCH,
            now: "2026-01-01T12:00:00Z".parse().unwrap(),
            again_at: None,
            obstacle: None,
            events: Vec::new(),
        }
    }

    fn member(&mut self, name: &str) -> &mut Member {
        self.members.entry(name.into()).or_default()
    }

    fn clusters(&self) -> Vec<Arc<Cluster>> {
        let cluster = |(name, member): (&String, &Member)| {
            let mut cluster = Cluster::new(name, Default::default());
            cluster.metadata.set_label("tier", Some(member.tier));
            let conditions = vec![Condition::new(READY, !member.is_down, "", "")];
            cluster.status = Some(ClusterStatus { conditions, ..ClusterStatus::default() });
            Arc::new(cluster)
        };
        self.members.iter().map(cluster).collect()
    }

    /// Takes one step, and returns whether the status changed.
    fn step(&mut self, content: Content) -> bool {
        let clusters = self.clusters();
        let report = |(cluster, (name, member)): (&Arc<Cluster>, (&String, &Member))| {
            let revision = self.rollout.revision_in(cluster);
            let report = Report {
                revision,
                unreachable: member.is_down.then(|| "it is not Ready".into()),
                health: member.trouble.get(&revision).cloned().unwrap_or_default(),
                object: None,
                runs_workload: !member.is_idle,
                replicas: member.replicas,
                check: member.check.clone(),
            };
            (name.clone(), report)
        };
        let reports = &clusters.iter().zip(&self.members).map(report).collect();
        let (rollout, leading_since, now) = (&self.rollout, self.leading_since, self.now);
        let clusters = &clusters;
        let next = step(&Inputs {
            rollout,
            content,
            clusters,
            reports,
            obstacle: self.obstacle.clone(),
            leading_since,
            now,
        });
        self.events.extend(next.events.iter().map(|event| event.reason));
        self.again_at = next.again_at;
        std::mem::replace(&mut self.rollout.status, next.status) != self.rollout.status
    }

    /// Steps until nothing changes. Returns each cluster's revision, and the Ready condition's reason.
    fn run(&mut self) -> String {
        assert!((0..50).any(|_| !self.step(Content::Unchanged)), "the steps never end");
        self.summary()
    }

    fn summary(&self) -> String {
        let revisions = self.rollout.status.clusters.iter().map(|own| own.revision.to_string());
        format!("{} {}", String::from_iter(revisions), self.rollout.ready().unwrap().reason)
    }

    fn message(&self) -> &str {
        &self.rollout.ready().unwrap().message
    }

    fn edit(&mut self, new: NewRevision) -> String {
        self.step(Content::New(new));
        self.run()
    }

    fn release(&mut self) -> String {
        self.edit(NewRevision { objects: 1, ..NewRevision::default() })
    }

    fn after(&mut self, seconds: i64) -> String {
        self.now += SignedDuration::from_secs(seconds);
        self.run()
    }

    fn break_in(&mut self, cluster: &str, revision: u32) {
        let trouble = Health::Unhealthy("web is not healthy".into());
        self.member(cluster).trouble.insert(revision, trouble);
    }

    fn approve(&mut self, stage: &str, revision: u32) {
        let key = format!("{}{stage}", annotation::APPROVAL_PREFIX);
        self.rollout.metadata.set_annotation(&key, Some(&format!("{revision}/ada")));
    }

    fn ask(&mut self, action: &str, to: Option<u32>) {
        self.now += SignedDuration::from_secs(1);
        let (revision, time) = (self.rollout.status.revision, self.now.to_string());
        let request =
            json!({"action": action, "revision": revision, "toRevision": to, "time": time});
        self.rollout
            .metadata
            .set_annotation(annotation::ROLLOUT_REQUEST, Some(&request.to_string()));
    }
}
