//! Keeping the record of drift, and saying whether a Work's copies are in sync.

use std::collections::HashMap;

use flotilla_api::{
    MetaExt, Work,
    condition::{Condition, IN_SYNC, RESTORED},
    drift::{Drift, DriftedField},
    keys::annotation::{DRIFT, DRIFT_IGNORE},
};
use flotilla_control::Key;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use parking_lot::Mutex;
use serde_json::Value;

use crate::{desired::DesiredObject, fields, ownership};

/// Together these keep the record under 40 KiB.
const MAX_RECORDS: usize = 10;
const MAX_FIELDS: usize = 10;

/// Whether a Work's copies are left as they are found.
pub fn is_only_reported(work: &Work) -> bool {
    work.is_unverified() || work.metadata.annotation(DRIFT) == Some("report")
}

/// How `live`, or its absence, differs from `merged`. `None` if no value does.
pub fn find(
    work: &Work,
    wanted: &DesiredObject,
    merged: &Value,
    live: Option<&Value>,
) -> Option<Drift> {
    let changes = live.map(|live| fields::changes(merged, live)).unwrap_or_default();
    // After a restore our own fields count too, since they show that the member is ahead. A
    // Secret's stringData is never stored, so it always seems to differ.
    let is_edit = |(field, is_ours): &(DriftedField, bool)| !is_ours && field.path != "/stringData";
    let edits = changes.into_iter().filter(|change| is_edit(change) || work.is_unverified());
    let mut fields = Vec::from_iter(edits.map(|(field, _)| field));
    fields.retain(|field| !is_sent_record(&field.path));
    // Our labels and annotations change with every version and say least, so they go last.
    fields.sort_by_key(|field| field.path.starts_with("/metadata"));
    let more = fields.drain(fields.len().min(MAX_FIELDS)..).count();
    (live.is_none() || !fields.is_empty()).then(|| Drift {
        identifier: wanted.identifier(),
        time: Timestamp::from_second(Timestamp::now().as_second()).ok().map(Time),
        count: 1,
        repaired: !is_only_reported(work),
        deleted: live.is_none(),
        more_fields: more.try_into().ok().filter(|more| *more > 0),
        fields,
    })
}

/// The worker's own annotations derive from other fields, and an earlier release's copy lacks some.
fn is_sent_record(path: &str) -> bool {
    let key = path.strip_prefix("/metadata/annotations/");
    key.is_some_and(|key| ownership::SENT_RECORDS.contains(&&*key.replace("~1", "/")))
}

/// Drift records not yet written to a Work's status, as while an agent is cut off. Each entry is
/// the whole list, so that writing it is idempotent.
#[derive(Default)]
pub struct DriftLog(Mutex<HashMap<Key, Vec<Drift>>>);

impl DriftLog {
    pub fn of(&self, work: &Work) -> Vec<Drift> {
        let unwritten = self.0.lock().get(&Key::of(&work.metadata)).cloned();
        unwritten.unwrap_or_else(|| work.drift().to_vec())
    }

    pub fn record(&self, work: &Work, mut new: Drift) {
        let mut records = self.of(work);
        if let Some(index) = records.iter().position(|old| old.is_like(&new)) {
            let old = records.remove(index);
            // Drift that is only reported is found again by every reconcile.
            let is_known = !new.repaired && old.fields == new.fields;
            if is_known && work.condition(IN_SYNC).is_some() {
                return;
            }
            new.count = old.count.saturating_add(1);
        }
        records.push(new);
        records.drain(..records.len().saturating_sub(MAX_RECORDS));
        self.0.lock().insert(Key::of(&work.metadata), records);
    }

    pub fn forget(&self, work: &Key) {
        self.0.lock().remove(work);
    }
}

/// Why a copy is not simply as its manifest says.
pub enum UnresolvedDrift {
    Unrepaired(Drift),
    /// Another writer undoes each repair. Holds the last drift, if it is known.
    Contested(Option<Drift>),
}

impl UnresolvedDrift {
    pub fn condition(&self, work: &Work) -> Condition {
        let (reason, message) = match self {
            Self::Unrepaired(drift) if work.is_unverified() => {
                let advice = "apply a newer template, or let `flotilla drift --repair` put the backup's version back";
                let what = drift.summary();
                (RESTORED, format!("the copy is not as in the backup ({what}): {advice}"))
            }
            Self::Unrepaired(drift) => {
                ("Drifted", format!("{}, and drift is only reported", drift.summary()))
            }
            Self::Contested(last) => {
                let what =
                    last.as_ref().map_or(String::new(), |drift| format!(" ({})", drift.summary()));
                let advice =
                    format!("stop that writer, or list the field in the policy's {DRIFT_IGNORE}");
                let message =
                    format!("each repair is undone{what}, so repairs are slowed: {advice}");
                ("Contested", message)
            }
        };
        let condition = Condition::new(IN_SYNC, false, reason, message);
        Condition { observed_generation: work.metadata.generation, ..condition }
    }
}
