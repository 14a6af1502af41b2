//! What each member should hold. It shares no code with the product.

use fastrand::Rng;

pub const APPS: usize = 6;
pub const MEMBERS: [&str; 3] = ["near", "far", "ship"];
pub const REPLICAS: i64 = 2;

pub struct Model {
    pub apps: [App; APPS],
    /// Which members have the label that [`Placement::Labelled`] selects.
    pub labelled: [bool; 3],
    /// The one with a NoExecute taint.
    pub tainted: Option<usize>,
}

/// A ConfigMap or, at an odd index, a Deployment with a Secret.
#[derive(Clone, Copy)]
pub struct App {
    pub exists: bool,
    pub placement: Placement,
    pub is_overridden: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Placement {
    Named {
        members: [bool; 3],
        bears_outages: bool,
    },
    Labelled,
    /// Equally between all members but one, whatever their taints.
    Divided {
        without: usize,
    },
}

#[derive(Debug, PartialEq)]
pub enum Want {
    Replicas(i64),
    Nothing,
    /// The only chosen member is tainted, so the copies stay wherever they happened to be.
    AsItWas,
    /// No member is chosen. The copies go if a label did that, and stay if the policy did, and a
    /// hub that was away cannot tell which came last.
    Either,
}

pub fn name(app: usize) -> String {
    format!("app-{app}")
}

pub fn is_deployment(app: usize) -> bool {
    app % 2 == 1
}

impl Placement {
    pub fn random(random: &mut Rng) -> Self {
        match random.u8(..5) {
            0 => Self::Labelled,
            1 => Self::Divided { without: random.usize(..3) },
            _ => {
                let chosen = random.u8(1..8);
                Self::Named {
                    members: [1, 2, 4].map(|bit| chosen & bit != 0),
                    bears_outages: random.bool(),
                }
            }
        }
    }
}

impl Model {
    pub fn random(random: &mut Rng) -> Self {
        let apps = [(); APPS].map(|()| App {
            exists: true,
            placement: Placement::random(random),
            is_overridden: false,
        });
        Self { apps, labelled: [(); 3].map(|()| random.bool()), tainted: None }
    }

    pub fn want(&self, app: usize, member: usize) -> Want {
        let App { exists, placement, .. } = self.apps[app];
        if exists { self.want_under(placement, member) } else { Want::Nothing }
    }

    pub fn want_under(&self, placement: Placement, member: usize) -> Want {
        let (chosen, tainted, replicas) = match placement {
            Placement::Named { members, .. } => (members, self.tainted, REPLICAS),
            Placement::Labelled => (self.labelled, self.tainted, REPLICAS),
            Placement::Divided { without } => {
                ([0, 1, 2].map(|index| index != without), None, REPLICAS / 2)
            }
        };
        let is_fit = |member: usize| chosen[member] && tainted != Some(member);
        match is_fit(member) {
            true => Want::Replicas(replicas),
            false if !chosen.contains(&true) => Want::Either,
            false if !(0..3).any(is_fit) => Want::AsItWas,
            false => Want::Nothing,
        }
    }
}
