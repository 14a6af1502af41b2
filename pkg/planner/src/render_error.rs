use flotilla_api::ObjectId;
use flotilla_interpreter::lua;
use flotilla_policy::overrides;

/// An error in the user's objects that keeps a Work from being created or updated.
#[derive(Clone, Debug, PartialEq)]
pub struct RenderError {
    /// The one cluster that it concerns, or `None` for all.
    pub cluster: Option<String>,
    /// The reason in the Rendered condition.
    pub reason: &'static str,
    /// The kind and name of the policy or customization to correct.
    pub culprit: String,
    pub cause: String,
    /// The dependencies whose edit may fix the error.
    pub involved: Vec<ObjectId>,
}

impl RenderError {
    pub fn new(reason: &'static str, culprit: &impl ToString, cause: String) -> Self {
        Self { cluster: None, reason, culprit: culprit.to_string(), cause, involved: Vec::new() }
    }
}

impl std::fmt::Display for RenderError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}: {}", self.culprit, self.cause)?;
        self.cluster.iter().try_for_each(|cluster| write!(f, " (for cluster {cluster})"))
    }
}

impl From<overrides::Error> for RenderError {
    fn from(error: overrides::Error) -> Self {
        Self::new("OverrideFailed", &error.policy, error.cause)
    }
}

impl From<lua::Error> for RenderError {
    fn from(error: lua::Error) -> Self {
        let cause = format!("{}: {}", error.step, error.cause);
        Self::new("ScriptFailed", &error.culprit, cause)
    }
}
