use flotilla_link::message::abridge;
use kube::core::Status;

/// Several causes must fit in one message.
const MAX_CAUSE_CHARS: usize = 400;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A request failed. The message is one line, and holds no request or reply body.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The apiserver answered with an error.
    #[error("{}", .0.message)]
    Api(Box<Status>),
    /// No answer came, so nothing is known about the request's effect.
    #[error("{0}")]
    Unreachable(String),
    #[error("the reply could not be understood: {0}")]
    Decode(String),
    #[error("{0:?} cannot be the name of an object")]
    Name(String),
    #[error("the object is nested more than {} levels deep", flotilla_api::size::MAX_DEPTH)]
    TooDeep,
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Api(status) => Some(status.code),
            _ => None,
        }
    }

    /// The object changed or already exists.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// The apiserver no longer has the version that a watch or a list's next page asked for.
    pub(crate) fn is_expired(&self) -> bool {
        self.code() == Some(410)
    }

    /// The server or the connection failed, so the request itself may be valid.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_)) || matches!(self.code(), Some(429 | 500..))
    }

    /// The apiserver or its etcd will not store an object of this size.
    pub fn is_too_large(&self) -> bool {
        // etcd's refusals arrive as internal errors, and only the message identifies them.
        let is_etcds = |text: &str| text.contains("too large") || text.contains("larger than max");
        matches!(self, Self::Api(status) if status.code == 413 || (status.code == 500 && is_etcds(&status.message)))
    }

    /// The object was not created, because its namespace is being deleted.
    pub fn is_namespace_terminating(&self) -> bool {
        let Self::Api(status) = self else { return false };
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        causes.any(|cause| cause.reason == "NamespaceTerminating")
    }

    /// The apiserver reports that this object does not exist. A 404 from a proxy, or for a kind
    /// that is not served, does not count.
    pub fn is_absent(&self, name: &str) -> bool {
        matches!(self, Self::Api(status) if status.code == 404 && status.details.as_ref().is_some_and(|d| d.name == name))
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(mut status) = error else {
            return Self::Unreachable(flotilla_link::describe(&error));
        };
        status.message = match flotilla_link::one_line(&with_short_causes(&status)) {
            _ if status.code == 401 => {
                "the apiserver does not accept the credentials (401 Unauthorized)".into()
            }
            empty if empty.is_empty() => {
                format!("the server answered with HTTP status {}", status.code)
            }
            line => line,
        };
        Self::Api(status)
    }
}

/// Each cause may quote a whole Pod template, which would crowd out the others.
fn with_short_causes(status: &Status) -> String {
    let causes = status.details.iter().flat_map(|details| &details.causes);
    let long = causes.filter(|cause| cause.message.len() > MAX_CAUSE_CHARS);
    long.fold(status.message.clone(), |message, cause| {
        message.replacen(&cause.message, &abridge(&cause.message, MAX_CAUSE_CHARS), 1)
    })
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        // serde quotes the offending value, which may be a secret.
        let message = error.to_string();
        let unquoted: Vec<_> = match (message.split_once('"'), message.rsplit_once('"')) {
            (Some((before, _)), Some((_, after))) => vec![before, after],
            _ => vec![&message],
        };
        Self::Decode(unquoted.join("…"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_refusal_keeps_each_of_its_causes() {
        let causes = ["field is immutable", "must be positive", "may not be set"]
            .map(|why| format!("Invalid value: {}: {why}", "x".repeat(3000)));
        let details = causes.each_ref().map(|message| serde_json::json!({"message": message}));
        let status = serde_json::json!({"code": 422, "message": causes.join(", "), "details": {"causes": details}});
        let error = Error::from(kube::Error::Api(serde_json::from_value(status).unwrap()));
        for why in ["field is immutable", "must be positive", "may not be set"] {
            assert!(error.to_string().contains(why), "{error}");
        }
    }
}
