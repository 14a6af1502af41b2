//! What one Secret of the checkpoint holds. It leaves out all that changes often and that no repair needs.

use std::{io::Read, sync::Arc};

use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};
use flotilla_api::{
    Cluster, RawObject, ResourceInterpreterCustomization as Customization,
    ResourceInterpreterWebhookConfiguration as Configuration, Work,
};
use flotilla_control::Key;
use flotilla_interpreter::jobs;
use flotilla_link::SecretData;
use k8s_openapi::ByteString;
use ring::digest::SHA256;
use serde::{Deserialize, Serialize};

use crate::NAME;

/// The JSON, gzipped. Another format takes another key.
const KEY: &str = "v1.json.gz";
/// Far more than any Work.
const MAX_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    Cluster {
        user: String,
        cluster: Box<Cluster>,
        customizations: Vec<Customization>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        webhooks: Vec<Configuration>,
    },
    Work {
        work: Box<Work>,
        finished: Option<RawObject>,
    },
}

impl Entry {
    pub fn of_cluster(
        user: &str,
        cluster: &Cluster,
        customizations: &[Arc<Customization>],
        webhooks: &[Arc<Configuration>],
    ) -> Self {
        let (metadata, spec) = (cluster.metadata.clone(), cluster.spec.clone());
        let mut cluster = Box::new(Cluster { metadata, spec, status: None });
        cluster.metadata.resource_version = None;
        let customizations = customizations.iter().map(|each| Customization::clone(each)).collect();
        let webhooks = webhooks.iter().map(|each| Configuration::clone(each)).collect();
        Self::Cluster { user: user.into(), cluster, customizations, webhooks }
    }

    pub fn of_work(work: &Work, finished: Option<RawObject>) -> Self {
        let mut work = Box::new(work.clone());
        work.metadata.resource_version = None;
        if let Some(status) = &mut work.status {
            status.drift.clear();
            for report in &mut status.manifest_statuses {
                let id = report.identifier.id();
                report.status.take_if(|status| !jobs::has_finished(&id, &status.to_value()));
                report.health = None;
            }
        }
        Self::Work { work, finished }
    }

    pub fn decode(data: &SecretData) -> Option<Self> {
        let text = GzDecoder::new(&data.get(KEY)?.0[..]).take(MAX_BYTES);
        serde_json::from_str(&std::io::read_to_string(text).ok()?).ok()
    }

    pub fn into_finished(self) -> Option<RawObject> {
        match self {
            Self::Work { finished, .. } => finished,
            Self::Cluster { .. } => None,
        }
    }
}

/// A Secret's data, for an entry's JSON.
pub fn encode(text: &[u8]) -> SecretData {
    let mut packed = Vec::new();
    // Nothing can fail in memory.
    let _ = GzEncoder::new(text, Compression::fast()).read_to_end(&mut packed);
    [(KEY.into(), ByteString(packed))].into()
}

/// An entry has UIDs that only its readers know, so the digest betrays no password in it.
pub fn digest(text: &[u8]) -> String {
    hex::encode(&ring::digest::digest(&SHA256, text).as_ref()[..16])
}

/// The name of a Work's Secret, or with `None` that of the Cluster's.
pub fn name(work: Option<&Key>) -> String {
    match work {
        Some(work) => format!("{NAME}-work-{}", digest(work.to_string().as_bytes())),
        None => format!("{NAME}-cluster"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn stored(kind: &str, version: &str, status: Value) -> Vec<u8> {
        let identifier =
            json!({"ordinal": 0, "version": "v1", "kind": kind, "resource": "", "name": "a"});
        let work = json!({
            "metadata": {"name": "a", "resourceVersion": version},
            "spec": {"workload": {"manifests": [{"kind": kind, "data": {"password": "hunter2"}}]}},
            "status": {"manifestStatuses": [{"identifier": identifier, "status": status}]},
        });
        serde_json::to_vec(&Entry::of_work(&serde_json::from_value(work).unwrap(), None)).unwrap()
    }

    #[test]
    fn only_the_status_of_a_finished_run_changes_an_entry() {
        for (kind, phase, is_same) in
            [("Widget", "Succeeded", true), ("Pod", "Running", true), ("Pod", "Succeeded", false)]
        {
            let before = stored(kind, "1", json!({"phase": "Pending"}));
            assert_eq!(
                before == stored(kind, "2", json!({"phase": phase})),
                is_same,
                "{kind} {phase}"
            );
        }
    }

    #[test]
    fn an_entry_reads_back_whole_or_not_at_all() {
        let text = stored("Secret", "1", Value::Null);
        let mut data = encode(&text);
        assert_eq!(serde_json::to_vec(&Entry::decode(&data).unwrap()).unwrap(), text);
        data.values_mut().for_each(|packed| packed.0.truncate(packed.0.len() - 1));
        assert!(Entry::decode(&data).is_none() && Entry::decode(&SecretData::new()).is_none());
    }
}
