//! The tasks of one registration. A session keeps its cached Works through any outage of the hub.

use std::{convert::Infallible, sync::Arc};

use flotilla_control::{Client, Store};
use flotilla_link::RouteError;
use flotilla_sync::Probing;
use k8s_openapi::api::core::v1::Secret;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info, info_span};

use crate::{Registration, heartbeat, renewal, supervisor::WorkerSupervisor, tunnel};

pub struct Session {
    hub: Client,
    registration: watch::Sender<Registration>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Session {
    pub fn start(
        registration: Registration,
        member: &Client,
        secrets: &Arc<Store<Secret>>,
        probing: Probing,
    ) -> Result<Self, RouteError> {
        let (hub, cluster) = (Client::new(&registration.hub)?, registration.cluster.clone());
        info!(cluster, hub = registration.hub.endpoint(), "the agent is starting");
        let supervisor = WorkerSupervisor::new(&hub, member, &registration, probing);
        let (registration, current) = watch::channel(registration);
        let (secrets, member) = (secrets.clone(), member.clone());
        let (link, span) = (hub.clone(), info_span!("agent", cluster));
        let task = async move {
            let redialled = Notify::new();
            tokio::select! {
                never = supervisor.run() => never,
                never = heartbeat::run(&link, &cluster, |contact| supervisor.set(contact)) => never,
                never = tunnel::keep_open(link.link(), &member, current.clone(), &redialled) => never,
                never = renewal::run(&link, &secrets, current, &redialled) => never,
            }
        };
        let task = tokio::spawn(task.instrument(span));
        Ok(Self { hub, registration, _task: AbortOnDropHandle::new(task) })
    }

    pub fn is_for(&self, other: &Registration) -> bool {
        self.registration.borrow().certificate.user == other.certificate.user
    }

    /// Switches to a new certificate, which leaves open streams alone, or to a new route to the hub.
    pub fn follow(&self, new: Registration) -> Result<(), RouteError> {
        let old = self.registration.borrow().clone();
        if old.access != new.access || old.certificate != new.certificate {
            self.hub.link().reroute(&new.hub, old.access != new.access)?;
        }
        self.registration.send_replace(new);
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.hub.link().close();
    }
}
