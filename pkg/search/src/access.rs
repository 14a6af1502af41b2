//! Asking a member whether a caller may see what the hub has cached of it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use flotilla_api::names::ADMIN_GROUP;
use flotilla_control::{Error, Resource};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::core::Status;
use parking_lot::Mutex;
use serde_json::json;

use crate::{Clients, User, members::Target, within_timeout};

/// A lost right holds after this. Without it, each search would wait for the slowest link.
const LIFETIME: Duration = Duration::from_secs(10);

/// A user, a Cluster's UID, a resource and a namespace.
type Question = (User, String, Resource, String);

#[derive(Default)]
pub struct Reviews {
    answers: Mutex<HashMap<Question, (bool, Instant)>>,
}

impl Reviews {
    pub fn forget_expired(&self) {
        self.answers.lock().retain(|_, (_, asked)| asked.elapsed() < LIFETIME);
    }

    pub async fn check(
        &self,
        clients: &Clients,
        user: &User,
        target: &Target,
    ) -> Result<(), Error> {
        // The cache was read with the rights of this very group.
        if user.groups.iter().any(|group| group == ADMIN_GROUP) {
            return Ok(());
        }
        let Target { member, resource, namespace, .. } = target;
        let question = (user.clone(), member.uid().to_owned(), resource.clone(), namespace.clone());
        let known = self.answers.lock().get(&question).copied();
        let is_allowed = match known.filter(|(_, asked)| asked.elapsed() < LIFETIME) {
            Some((is_allowed, _)) => is_allowed,
            None => {
                let right = json!({"verb": "list", "group": resource.group(), "resource": resource.plural, "namespace": namespace});
                let groups = [&user.groups[..], &["system:authenticated".into()]].concat();
                let review = json!({"spec": {"user": user.name, "groups": groups, "resourceAttributes": right}});
                let reviews = clients
                    .member(member.name(), &User::administrator())?
                    .of::<SubjectAccessReview>();
                let asked = Instant::now();
                let is_allowed =
                    within_timeout(reviews.create(&review)).await?["status"]["allowed"] == true;
                self.answers.lock().insert(question, (is_allowed, asked));
                is_allowed
            }
        };
        let scope = if namespace.is_empty() {
            "all namespaces".into()
        } else {
            format!("the namespace {namespace}")
        };
        let message = format!("{} may not list {} in {scope} there", user.name, resource.plural);
        if is_allowed {
            Ok(())
        } else {
            Err(Error::Api(Box::new(Status::failure(&message, "Forbidden").with_code(403))))
        }
    }
}
