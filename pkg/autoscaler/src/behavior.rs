//! How fast replicas may change: the stabilization windows, and the limits on the rate.

use flotilla_api::autoscaling::{Behavior, ScalingPolicy, ScalingRules, ScalingUnit, SelectPolicy};

use crate::{Settings, history::History, proposal::Tolerance};

/// Without a `behavior`, one step may always reach this many replicas.
const SMALL_STEP: i32 = 4;

/// A `behavior`, completed.
pub struct Rules {
    pub up: Direction,
    pub down: Direction,
    is_given: bool,
}

pub struct Direction {
    pub window: i64,
    tolerance: f64,
    select: SelectPolicy,
    policies: Vec<ScalingPolicy>,
}

impl Direction {
    fn new(given: Option<&ScalingRules>, default: ScalingRules, settings: &Settings) -> Self {
        let rules = given.unwrap_or(&default);
        let window = rules.stabilization_window_seconds.or(default.stabilization_window_seconds);
        Self {
            window: window.map_or(settings.downscale_window.as_secs() as i64, i64::from),
            tolerance: rules
                .tolerance
                .map_or(settings.tolerance, |own| own.millis() as f64 / 1000.0),
            select: rules.select_policy.unwrap_or_default(),
            policies: if rules.policies.is_empty() { &default } else { rules }.policies.clone(),
        }
    }

    /// How many replicas may be added now or, if `sign` is -1, removed.
    fn step(&self, current: i32, sign: i64, history: &History) -> i64 {
        let allowed = self.policies.iter().map(|policy| {
            let change = history.change_within(policy.period_seconds.into());
            let (start, value) = ((i64::from(current) - change).max(0), i64::from(policy.value));
            let step = match policy.type_ {
                ScalingUnit::Pods => value,
                ScalingUnit::Percent => start.saturating_mul(value).saturating_add(99) / 100,
            };
            step - sign * change
        });
        let selected = match self.select {
            SelectPolicy::Max => allowed.max(),
            SelectPolicy::Min => allowed.min(),
            SelectPolicy::Disabled => None,
        };
        selected.unwrap_or_default().max(0)
    }
}

impl Rules {
    pub fn new(behavior: Option<&Behavior>, settings: &Settings) -> Self {
        let (up, down) = behavior
            .map(|own| (own.scale_up.as_ref(), own.scale_down.as_ref()))
            .unwrap_or_default();
        Self {
            up: Direction::new(up, ScalingRules::default_up(), settings),
            down: Direction::new(down, ScalingRules::default_down(), settings),
            is_given: behavior.is_some(),
        }
    }

    pub fn tolerance(&self) -> Tolerance {
        Tolerance { down: self.down.tolerance, up: self.up.tolerance }
    }

    pub fn longest_window(&self) -> i64 {
        self.up.window.max(self.down.window)
    }

    /// 0 if the rate is not limited by time.
    pub fn longest_period(&self) -> i64 {
        let policies = self.up.policies.iter().chain(&self.down.policies).filter(|_| self.is_given);
        policies.map(|policy| policy.period_seconds.into()).max().unwrap_or_default()
    }

    /// Moves `current` only as far as every proposal in the window agrees.
    pub fn stabilize(&self, current: i32, history: &History) -> i32 {
        let lowest = history.recommended_within(self.up.window).min().unwrap_or(current);
        let highest = history.recommended_within(self.down.window).max().unwrap_or(current);
        current.max(lowest).min(highest)
    }

    /// The fewest and the most replicas that the rate allows now.
    pub fn reach(&self, current: i32, history: &History) -> (i32, i32) {
        if !self.is_given {
            return (0, current.saturating_mul(2).max(SMALL_STEP));
        }
        let end = |direction: &Direction, sign: i64| {
            (i64::from(current) + sign * direction.step(current, sign, history))
                .clamp(0, i32::MAX.into()) as i32
        };
        (end(&self.down, -1), end(&self.up, 1))
    }
}
