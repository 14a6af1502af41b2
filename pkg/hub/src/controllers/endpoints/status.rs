//! A MultiClusterService's conditions, which say what the members have applied.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_api::{
    Cluster, MetaExt, MultiClusterService, ObjectId, Work,
    condition::{self, APPLIED, Condition, ENDPOINTS_DISPATCHED, SERVICE_APPLIED},
};
use flotilla_control::{Key, Result};
use flotilla_planner::{View, endpoints::SharedPorts};

use super::{EndpointsController, participants::Participants};
use crate::messages::{first_few, shortened};

/// What keeps a condition from holding. Each entry starts with a cluster's name.
#[derive(Default)]
struct Obstacles {
    failed: Vec<String>,
    awaited: BTreeSet<String>,
}

impl Obstacles {
    /// The last report counts whichever version it is of, or each change of an endpoint would
    /// cost two writes of the status.
    fn check(&mut self, cluster: &Cluster, work: Option<&Work>) {
        let name = cluster.metadata.name();
        match work.and_then(|work| work.condition(APPLIED)) {
            _ if !cluster.is_ready() => {}
            None => drop(self.awaited.insert(name.into())),
            Some(applied) if applied.holds() => {}
            Some(applied) => self.failed.push(format!("{name}: {}", shortened(&applied.message))),
        }
    }

    /// `remark` follows the message of a condition that holds.
    fn condition(self, type_: &str, done: String, remark: &str) -> Condition {
        if !self.failed.is_empty() {
            Condition::new(type_, false, &format!("{type_}Failed"), first_few(&self.failed))
        } else if !self.awaited.is_empty() {
            let message = format!("it waits for {}", first_few(&Vec::from_iter(self.awaited)));
            Condition::new(type_, false, "Pending", message)
        } else {
            Condition::new(type_, true, &format!("{type_}Succeed"), done + remark)
        }
    }
}

impl EndpointsController {
    /// `ports` is `None` without a Service.
    pub(super) async fn report(
        &self,
        declared: &MultiClusterService,
        service: &ObjectId,
        participants: &Participants,
        ports: Option<&SharedPorts>,
    ) -> Result<()> {
        let Participants { providers, consumers, skipped } = participants;
        let clusters = providers.iter().map(|own| &own.cluster).chain(consumers);
        let clusters = BTreeMap::from_iter(clusters.map(|own| (own.metadata.name(), own)));
        let unready = clusters.iter().filter(|(_, cluster)| !cluster.is_ready());
        let unready =
            unready.map(|(name, _)| ("SyncServiceFailed", format!("{name} (it is not Ready)")));
        let skipped =
            skipped.iter().map(|(name, (reason, why))| (*reason, format!("{name} ({why})")));
        let (reasons, skipped): (Vec<_>, Vec<_>) = skipped.chain(unready).unzip();
        let remark = match skipped.is_empty() {
            true => String::new(),
            false => format!("; skipped: {}", first_few(&skipped)),
        };

        let (mut applied, mut dispatched) = <(Obstacles, Obstacles)>::default();
        let (key, children) = (Key::from(service), self.caches.children(service));
        for (name, cluster) in &clusters {
            applied.check(cluster, children.work_in(name).map(|work| &**work));
        }
        providers.iter().for_each(|own| dispatched.check(&own.cluster, own.collector.as_deref()));
        for provider in providers.iter().filter(|own| own.slices().is_some()) {
            for consumer in participants.consumers_of(provider) {
                let delivery = self.works.delivery(&key, provider.name(), consumer.metadata.name());
                dispatched.check(consumer, delivery.as_deref());
            }
        }
        dispatched.failed.extend(shared_address(participants));
        let problem = match ports {
            None => Some(format!("the hub has no Service named {} in this namespace", key.name)),
            Some(SharedPorts { missing: Some(port), .. }) => {
                Some(format!("spec.ports: the Service has no port {port}"))
            }
            _ if providers.is_empty() => Some(format!("it has no provider{remark}")),
            _ if consumers.is_empty() => Some(format!("it has no consumer{remark}")),
            _ => None,
        };
        if ports.is_none() {
            applied.failed = Vec::from_iter(problem.clone());
        }
        dispatched.failed.splice(0..0, problem);

        let ready = || providers.iter().filter(|own| own.cluster.is_ready());
        let serving = ready().filter(|own| {
            let mut endpoints = own.slices().into_iter().flatten().flat_map(|own| &own.endpoints);
            endpoints.any(|endpoint| endpoint.conditions.ready != Some(false))
        });
        let sources = match Vec::from_iter(serving.map(|own| own.name())) {
            none if none.is_empty() => "no provider has a ready Pod".into(),
            names => format!("the consumers have the endpoints of {}", first_few(&names)),
        };
        let holders =
            Vec::from_iter(clusters.iter().filter(|(_, own)| own.is_ready()).map(|(name, _)| name));
        let holders = format!("the Service is in {}", first_few(&holders));
        let mut status = declared.status.clone().unwrap_or_default();
        let mut events = Vec::new();
        for (new, event) in [
            (applied.condition(SERVICE_APPLIED, holders, &remark), "SyncService"),
            (dispatched.condition(ENDPOINTS_DISPATCHED, sources, &remark), "DispatchEndpointSlice"),
        ] {
            let old = condition::find(&status.conditions, &new.type_);
            if old.is_none_or(|old| old.reason != new.reason) && new.reason != "Pending" {
                events.push((event, new.holds(), new.message.clone()));
            }
            let observed_generation = declared.metadata.generation;
            condition::set(&mut status.conditions, Condition { observed_generation, ..new });
        }
        let old = declared.status.as_ref();
        if old == Some(&status) {
            return Ok(());
        }
        self.caches.services.replace_status(&declared.metadata, &status).await?;
        for (event, holds, message) in events {
            match holds {
                true => self.events.confirm(declared, &format!("{event}Succeed"), &message),
                false => self.events.warn(declared, &format!("{event}Failed"), &message),
            }
        }
        let was_said = |text: &str| {
            old.iter().flat_map(|old| &old.conditions).any(|own| own.message.contains(text))
        };
        for (reason, skipped) in
            reasons.iter().zip(&skipped).take(5).filter(|(_, text)| !was_said(text))
        {
            self.events.warn(declared, reason, &format!("it skips {skipped}"));
        }
        Ok(())
    }
}

/// Two providers with a Pod at one address have Pod networks that overlap.
fn shared_address(participants: &Participants) -> Option<String> {
    let mut holders = BTreeMap::new();
    participants.providers.iter().filter(|own| own.cluster.is_ready()).find_map(|provider| {
        let slices = provider.slices()?.iter().filter(|slice| slice.address_type != "FQDN");
        let mut addresses = slices.flat_map(|own| &own.endpoints).flat_map(|own| &own.addresses);
        addresses.find_map(|address| {
            let other = holders
                .insert(address, provider.name())
                .filter(|other| *other != provider.name())?;
            let address = shortened(address);
            Some(format!(
                "{other} and {} both have an endpoint at {address}, so their Pod networks overlap",
                provider.name()
            ))
        })
    })
}
