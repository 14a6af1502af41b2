//! What a section reads the hub through.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_api::{MetaExt, ObjectId, ResourceBinding, Tenant};
use flotilla_control::{Client, Query, Resource, typed};
use flotilla_insight::{
    Reader,
    status::{FleetStatus, status},
    subscriptions::Subscriptions,
    tenants,
};
use flotilla_planner::Binding;
use flotilla_rollout::Rollout;
use maud::{Markup, html};
use serde_json::json;
use tokio::{
    sync::watch::Sender,
    time::{sleep, timeout},
};

use crate::{
    error::{Kind, Result},
    session::Session,
};

/// A team's namespaces are read one by one, so only this many are shown together.
pub const MAX_NAMESPACES: usize = 20;
/// Each access review is a line in the audit log.
const REVIEW_PERIOD: Duration = Duration::from_secs(30);
const TENANTS_PERIOD: Duration = Duration::from_secs(5);

/// For ages, and for what cannot be watched.
const REFRESH_PERIOD: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// Changes that come together are taken together. Slow work gets a longer pause.
const MIN_PAUSE: Duration = Duration::from_millis(30);
const MAX_PAUSE: Duration = Duration::from_millis(300);

/// It remembers what is read through it.
#[derive(Clone)]
pub struct Context {
    pub session: Arc<Session>,
    pub subscriptions: Arc<Subscriptions>,
}

impl Context {
    pub fn new(session: &Arc<Session>) -> Self {
        Self {
            session: session.clone(),
            subscriptions: Arc::new(Subscriptions::new(&session.cache)),
        }
    }

    /// Waits until the work that began with this context at that time should be done again.
    pub async fn outdated<T>(&self, began: Instant, outcome: &Result<T>) {
        let is_unavailable = outcome.as_ref().is_err_and(|error| error.kind == Kind::Unavailable);
        sleep((began.elapsed() * 2).clamp(MIN_PAUSE, MAX_PAUSE)).await;
        let limit = if is_unavailable { RETRY_DELAY } else { REFRESH_PERIOD };
        let _ = timeout(limit, self.subscriptions.changed()).await;
    }

    pub fn hub(&self) -> &Client {
        &self.session.client
    }

    pub async fn reader(&self) -> Result<Reader<'_>> {
        Ok(Reader::cached(self.hub(), &self.subscriptions).await?)
    }

    /// Only decides what to offer. The hub decides what is done.
    pub async fn may(
        &self,
        verb: &str,
        resource: &Resource,
        namespace: &str,
        name: &str,
    ) -> Result<bool> {
        let (group, plural, hub) = (resource.group(), &resource.plural, self.hub().clone());
        let action = json!({"verb": verb, "group": group, "resource": plural, "namespace": namespace, "name": name});
        let review = self.subscriptions.poll(action.to_string(), REVIEW_PERIOD, move || {
            let (hub, action) = (hub.clone(), action.clone());
            async move { hub.is_allowed(&action).await }
        });
        Ok(review.await?)
    }

    /// All Tenants or, for a user who may not list them, that user's own.
    pub async fn tenants(&self) -> Result<Vec<Arc<Tenant>>> {
        let (api, hub) = (self.hub().of::<Tenant>(), self.hub().clone());
        match self.subscriptions.list(api, &Query::default(), typed).await {
            Err(error) if error.code() == Some(403) => {}
            listed => return Ok(listed?),
        }
        let own = self.subscriptions.poll("tenants".into(), TENANTS_PERIOD, move || {
            let hub = hub.clone();
            async move { tenants::own(&hub).await }
        });
        Ok(own.await?)
    }

    /// The namespaces of a user who cannot see the whole fleet.
    pub async fn own_namespaces(&self) -> Result<Option<Vec<String>>> {
        if self.may("list", &Resource::of::<ResourceBinding>(), "", "").await? {
            return Ok(None);
        }
        let tenants = self.tenants().await?;
        let statuses = tenants.iter().flat_map(|tenant| &tenant.status);
        let mut names = BTreeSet::from_iter(statuses.flat_map(|own| own.namespaces.clone()));
        if names.is_empty() {
            names.insert(self.session.route.config.default_namespace.clone());
        }
        Ok(Some(Vec::from_iter(names)))
    }

    /// The lists that cover a namespace or, if that is empty, all that the user has. `None` is the whole hub.
    pub async fn scopes(&self, namespace: &str) -> Result<Vec<Option<String>>> {
        Ok(match self.own_namespaces().await? {
            // Even for one namespace, so that all pages share one watch.
            None => vec![None],
            Some(_) if !namespace.is_empty() => vec![Some(namespace.into())],
            Some(own) => own.into_iter().take(MAX_NAMESPACES).map(Some).collect(),
        })
    }

    /// A notice, if the user has more namespaces than are read together.
    pub async fn omission(&self, namespace: &str) -> Result<Markup> {
        let count = self.own_namespaces().await?.map_or(0, |own| own.len());
        Ok(html! {
            @if namespace.is_empty() && count > MAX_NAMESPACES {
                p .notice .warning { "This covers the first " (MAX_NAMESPACES) " of your " (count) " namespaces. Choose a namespace to see another." }
            }
        })
    }

    /// The fleet's status, and the resources that it lacks because the user may not list them.
    /// All of a user's pages share it, since a team's is made by the hub.
    pub async fn status(&self, namespace: &str) -> Result<(FleetStatus, BTreeSet<String>)> {
        let (session, own) = (self.session.clone(), namespace.to_owned());
        let follow = |sender: Sender<_>| async move {
            loop {
                let (context, began) = (Self::new(&session), Instant::now());
                let status = context.read_status(&own).await;
                let outcome = status.as_ref().map(drop).map_err(Clone::clone);
                sender.send_replace(Some(status));
                context.outdated(began, &outcome).await;
            }
        };
        self.subscriptions.get(format!("status {namespace}"), REFRESH_PERIOD, follow).await
    }

    async fn read_status(&self, namespace: &str) -> Result<(FleetStatus, BTreeSet<String>)> {
        let (mut fleet, mut unread) = (None::<FleetStatus>, BTreeSet::new());
        let scopes = if namespace.is_empty() {
            self.scopes("").await?
        } else {
            vec![Some(namespace.into())]
        };
        for scope in scopes {
            let mut reader = self.reader().await?;
            let own = status(&mut reader, scope.as_deref()).await?;
            require_bindings(&reader, scope.as_deref())?;
            unread.extend(reader.forbidden);
            match &mut fleet {
                Some(fleet) => fleet.merge(own),
                None => fleet = Some(own),
            }
        }
        Ok((fleet.unwrap_or_default(), unread))
    }

    /// Those in a namespace or, if that is empty, all that the user has.
    pub async fn bindings(&self, namespace: &str) -> Result<Vec<Arc<Binding>>> {
        let (mut reader, mut all) = (self.reader().await?, Vec::new());
        for scope in self.scopes(namespace).await? {
            all.extend(reader.bindings(scope.as_deref()).await?);
            require_bindings(&reader, scope.as_deref())?;
        }
        all.retain(|own| ["", own.metadata.namespace()].contains(&namespace));
        Ok(all)
    }

    pub async fn binding(&self, id: &ObjectId) -> Result<Option<Arc<Binding>>> {
        let all = self.bindings(id.namespace.as_deref().unwrap_or_default()).await?;
        Ok(all.into_iter().find(|own| own.spec.resource.name == id.name && own.subject() == *id))
    }

    /// The policies that can see a namespace or, if that is empty, all that the user has.
    pub async fn rollouts(&self, namespace: &str) -> Result<Vec<Arc<Rollout>>> {
        let (mut reader, mut all) = (self.reader().await?, Vec::<Arc<Rollout>>::new());
        for scope in self.scopes(namespace).await? {
            all.extend(reader.rollouts(scope.as_deref().unwrap_or_default()).await?);
        }
        if reader.forbidden.iter().any(|resource| resource == "rolloutpolicies") {
            return Err(Kind::Forbidden.error("you may not list RolloutPolicies here"));
        }
        all.retain(|own| {
            namespace.is_empty() || ["", namespace].contains(&own.metadata.namespace())
        });
        all.sort_by_key(|own| (own.metadata.namespace.clone(), own.metadata.name.clone()));
        all.dedup_by(|a, b| a.metadata.uid == b.metadata.uid);
        Ok(all)
    }
}

/// Otherwise a user would be told that there are no objects, and no problems.
fn require_bindings(reader: &Reader, namespace: Option<&str>) -> Result<()> {
    if !reader.forbidden.iter().any(|resource| resource == "resourcebindings") {
        return Ok(());
    }
    let namespace = namespace.unwrap_or_default();
    Err(Kind::Forbidden.error(format!(
        "you may not list what runs in the namespace {namespace}. An administrator can add your group to a Tenant."
    )))
}
