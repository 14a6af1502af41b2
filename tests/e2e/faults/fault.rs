//! What goes wrong.

use std::{fmt, thread::sleep, time::Duration};

use fastrand::Rng;
use flotilla_local::{programs, sandbox::proxy::Proxy};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::edit::in_hub;
use crate::harness::*;

const WATCHED: [&str; 4] = [
    "works.work.karmada.io",
    "resourcebindings.work.karmada.io",
    "propagationpolicies.policy.karmada.io",
    "clusters.cluster.karmada.io",
];

#[derive(Debug)]
pub enum Fault {
    Kill(Process),
    Pause(Process),
    Cut(Road),
    Freeze(Road),
    DropReplies(Road),
    /// Of one of the hub's kinds, for every controller and the agent.
    ExpireWatches(&'static str),
}

#[derive(Debug)]
pub enum Process {
    Leader,
    Replica(usize),
    Agent,
    HubApiserver(usize),
    HubEtcd(usize),
    MemberApiserver(usize),
    MemberEtcd(usize),
}

#[derive(Debug)]
pub enum Road {
    ToMember,
    FromAgent,
    ToHubApiserver(usize),
}

/// Its kind, without saying which one of several it strikes.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let whole = format!("{self:?}");
        let words = whole.split(['(', ')']).filter(|word| word.starts_with(char::is_uppercase));
        f.write_str(&Vec::from_iter(words).join(" "))
    }
}

impl Fault {
    pub fn random(random: &mut Rng) -> Self {
        let (of_two, of_three) = (random.usize(..2), random.usize(..3));
        let process = match random.u8(..10) {
            0..3 => Process::Leader,
            3 => Process::Replica(of_two),
            4 | 5 => Process::Agent,
            6 => Process::HubApiserver(of_two),
            7 => Process::HubEtcd(of_three),
            8 => Process::MemberApiserver(of_three),
            _ => Process::MemberEtcd(of_three),
        };
        let road = match random.u8(..3) {
            0 => Road::ToMember,
            1 => Road::FromAgent,
            _ => Road::ToHubApiserver(of_two),
        };
        match random.u8(..12) {
            0..4 => Self::Kill(process),
            4..7 => Self::Pause(process),
            7 => Self::Cut(road),
            8 => Self::Freeze(road),
            9 | 10 => Self::DropReplies(road),
            _ => Self::ExpireWatches(WATCHED[random.usize(..WATCHED.len())]),
        }
    }

    /// Returns once it is over. Two faults of the same part run one after the other.
    pub fn inflict(&self, ha_hub: &HaHub, lasting: Duration) {
        match self {
            Self::Kill(process) => process.signal(ha_hub, Signal::KILL, lasting),
            Self::Pause(process) => process.signal(ha_hub, Signal::STOP, lasting),
            Self::Cut(road) => road.spoil(ha_hub, |proxy| proxy.set_open(false), lasting),
            Self::Freeze(road) => road.spoil(ha_hub, Proxy::freeze_all, lasting),
            Self::DropReplies(road) => road.spoil(ha_hub, Proxy::drop_replies, lasting),
            Self::ExpireWatches(resource) => expire_watches(ha_hub, resource),
        }
    }
}

impl Process {
    fn signal(&self, ha_hub: &HaHub, signal: Signal, lasting: Duration) {
        let service = match *self {
            Self::Leader => leader(ha_hub),
            Self::Replica(index) => &ha_hub.replicas[index].service,
            Self::Agent => &ha_hub.agent,
            Self::HubApiserver(index) => &ha_hub.apiservers[index].service,
            Self::HubEtcd(index) => &ha_hub.etcds[index],
            Self::MemberApiserver(index) => {
                return in_member(ha_hub, index, programs::APISERVER, signal, lasting);
            }
            Self::MemberEtcd(index) => {
                return in_member(ha_hub, index, programs::ETCD, signal, lasting);
            }
        };
        let mut service = service.hold();
        service.revive();
        service.daemon.signal(signal);
        sleep(lasting);
        service.daemon.signal(Signal::CONT);
    }
}

/// The replica that leads or, if none does, the first.
pub fn leader(ha_hub: &HaHub) -> &Service {
    &acting_leader(ha_hub).unwrap_or(&ha_hub.replicas[0]).service
}

pub fn acting_leader(ha_hub: &HaHub) -> Option<&Replica> {
    ha_hub.replicas.iter().find(|replica| !replica.service.is_held() && replica.leads())
}

/// A member's own supervisor starts a killed program again.
fn in_member(ha_hub: &HaHub, index: usize, program: &str, signal: Signal, lasting: Duration) {
    static TURNS: [Mutex<()>; 3] = [const { Mutex::new(()) }; 3];
    let (_turn, plane) = (TURNS[index].lock(), &ha_hub.members()[index].sandbox.plane);
    let send = |signal| {
        let pid = || plane.pid(program).and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
        until(|| pid().is_some_and(|pid| kill_process(pid, signal).is_ok()));
    };
    send(signal);
    sleep(lasting);
    send(Signal::CONT);
}

impl Road {
    fn spoil(&self, ha_hub: &HaHub, how: impl Fn(&Proxy), lasting: Duration) {
        static TURNS: [Mutex<()>; 4] = [const { Mutex::new(()) }; 4];
        let (proxy, _turn) = match *self {
            Self::ToHubApiserver(index) => (&ha_hub.replicas[index].proxy, TURNS[index].lock()),
            Self::ToMember => (ha_hub.far.proxy(), TURNS[2].lock()),
            Self::FromAgent => (&ha_hub.agent_proxy, TURNS[3].lock()),
        };
        how(proxy);
        sleep(lasting);
        proxy.set_open(true);
    }
}

/// A change to a CRD has each apiserver end its watches and start a new cache, to which their
/// versions are too old.
pub fn expire_watches(ha_hub: &HaHub, resource: &str) {
    in_hub(ha_hub, "CustomResourceDefinition", async |api| {
        let mut crd: Value = api.get("", resource).await?.unwrap();
        let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        schema["description"] = json!(format!("{}.", text(&schema["description"])));
        api.update(&crd).await.map(drop)
    });
}
