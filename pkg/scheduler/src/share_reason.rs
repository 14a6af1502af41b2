//! Why a cluster got its share. The text is formatted only on request, since formatting it for a
//! thousand clusters costs more than the decision.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum ShareReason {
    Whole,
    /// It goes with another object, which is there.
    Follows(String),
    NoReplicas,
    Minimum,
    TooFewForMinimums,
    /// A spread constraint did not need the cluster.
    NotNeeded,
    Unweighted {
        keeps_replicas: bool,
    },
    Weighted(Part),
    ByRoom {
        had: i32,
        room: i32,
        tier: usize,
        is_spare: bool,
    },
    /// A complete division, with the part that static weights would give it now.
    Standing(Option<Part>),
    /// What an earlier decision said.
    Earlier(String),
}

/// One static weight's part of the replicas.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub total: i32,
    pub weight: i64,
    pub sum: i128,
}

impl Part {
    pub fn exact(self) -> f64 {
        f64::from(self.total) * self.weight as f64 / self.sum as f64
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self { total, weight, sum }, exact) = (self, (self.exact() * 100.0).round() / 100.0);
        write!(f, "{total} replicas × weight {weight} of {sum} = {exact}")
    }
}

impl fmt::Display for ShareReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const STANDING: &str = "all replicas are placed, and move only on a rebalance";
        match self {
            Self::Whole => f.write_str("gets a whole copy"),
            Self::Follows(leader) => write!(f, "it goes with {leader}"),
            Self::NoReplicas => f.write_str("there are no replicas to share"),
            Self::TooFewForMinimums => {
                f.write_str("the replicas are too few to give every cluster its minimum")
            }
            Self::Minimum => f.write_str("it has its policy's minimum for each cluster"),
            Self::NotNeeded => f.write_str("not needed within the spread constraints"),
            Self::Unweighted { keeps_replicas: false } => {
                f.write_str("no static weight matches it")
            }
            Self::Unweighted { keeps_replicas: true } => f.write_str(
                "no static weight matches it, so its replicas move at the next rebalance",
            ),
            Self::Weighted(part) => part.fmt(f),
            Self::ByRoom { had, room, tier, is_spare } => {
                write!(f, "had {had} and room for {room} more")?;
                if *tier > 0 {
                    write!(f, ", in overflow group {tier}")?;
                }
                f.write_str(if *is_spare { ", but others sufficed" } else { "" })
            }
            Self::Standing(Some(part)) => write!(f, "{part}, but {STANDING}"),
            Self::Standing(None) => f.write_str(STANDING),
            Self::Earlier(words) => write!(f, "when last placed: {words}"),
        }
    }
}
