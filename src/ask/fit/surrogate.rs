//! A quick stand-in for simulating one point again and again.
//!
//! While the bottleneck stays the same, a call's time is a sum of costs, each in proportion to a parameter or
//! to its inverse. A surrogate model holds one such sum for each regime that has been met, and takes the longest.

/// Each parameter, and then its inverse.
pub struct Powers(Vec<f64>);

impl Powers {
    pub fn new(logs: &[f64]) -> Self {
        Self(logs.iter().flat_map(|log| [log.exp(), (-log).exp()]).collect())
    }
}

#[derive(Clone)]
struct Regime {
    fixed: f64,
    /// Which power, and what it is multiplied by.
    costs: Vec<(usize, f64)>,
}

#[derive(Clone, Default)]
pub struct Surrogate(Vec<Regime>);

impl Regime {
    fn time(&self, powers: &Powers) -> f64 {
        self.costs.iter().fold(self.fixed, |time, &(power, factor)| time + factor * powers.0[power])
    }
}

impl Surrogate {
    /// The change in a parameter's logarithm by which its share of the time is found.
    pub const NUDGE: f64 = 0.01;

    /// A smaller part of the time is left out.
    pub const LEAST_SHARE: f64 = 1e-3;

    pub fn nudged(logs: &[f64], parameter: usize) -> Vec<f64> {
        let mut logs = logs.to_vec();
        logs[parameter] += Self::NUDGE;
        logs
    }

    /// Adds the regime in which the time is `here`, and `near` with each parameter nudged. Those that are
    /// longer here by more than `allowed` are wrong, and go.
    pub fn add(&mut self, powers: &Powers, here: f64, near: &[(usize, f64)], allowed: f64) {
        self.0.retain(|regime| regime.time(powers) <= here * (1.0 + allowed));
        let cost = |&(parameter, time): &(usize, f64)| {
            let (power, growth) = if time > here {
                (2 * parameter, Self::NUDGE.exp_m1())
            } else {
                (2 * parameter + 1, (-Self::NUDGE).exp_m1())
            };
            // No cost is more than the whole time; what seems so is a jump in the simulation.
            let share = ((time - here) / growth).min(here);
            (share > Self::LEAST_SHARE * here).then(|| (power, share / powers.0[power]))
        };
        let mut regime = Regime { fixed: 0.0, costs: near.iter().filter_map(cost).collect() };
        regime.fixed = here - regime.time(powers);
        self.0.push(regime);
    }

    pub fn time(&self, powers: &Powers) -> f64 {
        self.0.iter().map(|regime| regime.time(powers)).fold(1e-6, f64::max)
    }

    /// How the time's logarithm changes with the logarithm of each parameter that it depends on.
    pub fn slopes(&self, powers: &Powers) -> Vec<(usize, f64)> {
        let longest = self.0.iter().max_by(|a, b| a.time(powers).total_cmp(&b.time(powers)));
        let time = self.time(powers);
        let slope = |&(power, factor): &(usize, f64)| {
            (power / 2, [1.0, -1.0][power % 2] * factor * powers.0[power] / time)
        };
        longest.into_iter().flat_map(|regime| &regime.costs).map(slope).collect()
    }
}
