//! Why a reconcile failed, and whether the Work's status should say so.

use flotilla_api::keys::label::POD_SECURITY_ENFORCE;
use flotilla_api::{ObjectId, keys::annotation::CONFLICT_RESOLUTION};
use flotilla_control::Error;
use flotilla_interpreter::lua;

/// A failure that is often transient is reported only after this many tries.
const QUIET_TRIES: u32 = 4;

/// Why an object is not as its Work says.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Request(#[from] Error),
    #[error("the manifest {0}")]
    Manifest(&'static str),
    #[error("the member does not serve {kind} in {api_version}")]
    NotServed { api_version: String, kind: String },
    #[error(
        "it already exists in the member and {0}; to take it over, set conflictResolution: Overwrite in its policy, or annotate it in the hub with {CONFLICT_RESOLUTION}=overwrite"
    )]
    Conflict(&'static str),
    #[error("the Work {0} already manages it")]
    OtherWork(String),
    #[error("it is being deleted in the member, and will be created again once it is gone")]
    Terminating,
    #[error("it waits for {0}, which it refers to")]
    Awaits(ObjectId),
    #[error(
        "it waits for the member's Namespace {namespace} to be as strict as the hub's; label it there with {POD_SECURITY_ENFORCE}={level}, or annotate it in the hub with {CONFLICT_RESOLUTION}=overwrite"
    )]
    PodSecurity { namespace: String, level: &'static str },
    #[error("{0}, so it may hold something")]
    Unreadable(String),
    #[error("an interpreter webhook has yet to respond")]
    AwaitsWebhook,
    #[error(transparent)]
    Script(#[from] lua::Error),
}

/// A failure, and the object that it concerns.
#[derive(Debug, thiserror::Error)]
#[error("{object}: {failure}")]
pub struct Problem {
    object: String,
    failure: Failure,
}

impl Problem {
    pub fn of<F: Into<Failure>>(object: impl ToString) -> impl FnOnce(F) -> Self {
        move |failure| Self { object: object.to_string(), failure: failure.into() }
    }

    pub fn is_conflict(&self) -> bool {
        matches!(self.failure, Failure::Conflict(_))
    }

    /// Whether the same manifest may well be accepted later.
    pub fn is_transient(&self) -> bool {
        match &self.failure {
            Failure::Request(error) => {
                error.code().is_some_and(|code| matches!(code, 404 | 409 | 429 | 500..))
            }
            Failure::Script(error) => error.is_transient,
            Failure::NotServed { .. }
            | Failure::Awaits(_)
            | Failure::PodSecurity { .. }
            | Failure::AwaitsWebhook
            | Failure::Terminating => true,
            _ => false,
        }
    }

    pub fn is_worth_reporting(&self, earlier_tries: u32) -> bool {
        match &self.failure {
            // An outage is reported on the Cluster, and says nothing about the object.
            Failure::Request(Error::Unreachable(_)) | Failure::AwaitsWebhook => false,
            // A race with another writer, or with the object's own Namespace or CRD.
            Failure::Request(error) if matches!(error.code(), Some(404 | 409 | 429)) => {
                earlier_tries >= QUIET_TRIES
            }
            Failure::NotServed { .. } | Failure::Awaits(_) | Failure::PodSecurity { .. } => {
                earlier_tries >= QUIET_TRIES
            }
            _ => true,
        }
    }
}
