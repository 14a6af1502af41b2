//! A Job or a Pod that has run to its end is never created again.

use std::{collections::HashMap, sync::Arc};

use flotilla_api::{MetaExt, ObjectId, Work, keys::annotation};
use flotilla_control::Key;
use flotilla_interpreter::jobs;
use parking_lot::Mutex;

use crate::{copies::Copies, desired::DesiredObject, observed::Observed, work_status::last_report};

/// By Work, the finished copies that the member may no longer have. A clean-up may be quicker than
/// the write of their status, most of all while an agent is cut off.
#[derive(Clone, Default)]
pub struct FinishedCopies(Arc<Mutex<HashMap<Key, Arc<Observed>>>>);

impl FinishedCopies {
    pub fn remember(&self, work: Key, id: &ObjectId, copy: &Arc<Observed>) {
        if is_finished(id, copy) {
            self.0.lock().insert(work, copy.clone());
        }
    }

    pub fn forget(&self, work: &Key) {
        self.0.lock().remove(work);
    }

    /// The copy of an earlier template with the same name does not count.
    pub fn get(&self, work: &Work) -> Option<Arc<Observed>> {
        let finished = self.0.lock().get(&Key::of(&work.metadata)).cloned();
        finished.filter(|copy| work.template_uid().is_some() && is_of_template(copy, work))
    }
}

fn is_finished(id: &ObjectId, copy: &Observed) -> bool {
    jobs::can_finish(id) && jobs::has_finished(id, &copy.whole()["status"])
}

fn is_of_template(copy: &Observed, work: &Work) -> bool {
    work.template_uid().is_none_or(|uid| copy.managed.template_uid.as_deref() == Some(uid))
}

/// Whether the object is only reported on, and never written.
pub fn is_only_observed(copies: &Copies, work: &Work, wanted: &DesiredObject) -> bool {
    let is_gone = || {
        let live = copies.get(wanted);
        live.is_none_or(|copy| copy.is_deleting || !is_of_template(&copy, work))
    };
    work.metadata.annotation(annotation::OBSERVE_ONLY).is_some()
        || (wanted.has_finished && is_gone())
}

pub fn has_finished(copies: &Copies, work: &Work, wanted: &DesiredObject) -> bool {
    let id = &wanted.id;
    let was_reported = || {
        let status = last_report(work, id).and_then(|report| report.status.as_ref());
        status.is_some_and(|status| jobs::has_finished(id, &status.to_value()))
    };
    let is_seen = || {
        let copy = copies.own(work, wanted);
        copy.is_some_and(|copy| is_of_template(&copy, work) && is_finished(id, &copy))
    };
    jobs::can_finish(id) && (was_reported() || is_seen())
}
