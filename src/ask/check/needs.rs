//! The least hardware that would bring a target in range.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::ask::baseline::Expected;
pub use crate::model::ceiling::Upgrade;
use crate::model::scenario::{Case, MAX_PER_NODE, Scenario, Statistic, overrides};
use crate::sim::predict::{Model, WhatIf};

/// More NICs than this for each GPU are not tried.
const MAX_NICS_PER_GPU: usize = 4;

/// A change to the scenario, and what the case would then measure.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Need {
    /// The keys to set, as for `--set`.
    pub set: BTreeMap<String, Value>,
    /// The busbw predicted with them.
    pub busbw_gbs: f64,
    /// The upper end of its range, which reaches the target.
    pub high_gbs: f64,
    #[serde(skip)]
    pub(crate) upgrade: Upgrade,
}

impl Need {
    /// The change as `KEY=VALUE` overrides.
    pub fn overrides(&self) -> Vec<String> {
        overrides(&self.set)
    }
}

/// One case under upgrades, each of which is simulated at most once.
struct Attempts<'a> {
    scenario: &'a Scenario,
    case: &'a Case,
    target: f64,
    model: Model<'a>,
    made: Vec<(Upgrade, Option<Need>)>,
}

/// The least uplinks that would do; or else the fewest rails and the slowest rate; or else both
/// kinds together. After those comes the smallest NVLink domain that would do. SHARP comes before
/// them all, since InfiniBand switches may have it already.
pub fn find(scenario: &Scenario, case: &Case, target: f64, model: Model) -> Vec<Need> {
    if case.nodes <= case.setup.node.nvlink_domain_nodes {
        return Vec::new();
    }
    let mut attempts = Attempts { scenario, case, target, model: model.plain(), made: Vec::new() };
    let uplinks = uplink_upgrades(case);
    let mut needs = Vec::from_iter(attempts.least(Upgrade::default(), &uplinks));
    if needs.is_empty() {
        needs = attempts.rails_with(Upgrade::default());
    }
    if needs.is_empty()
        && let Some(&widest) = uplinks.last()
    {
        needs = attempts.rails_with(widest);
    }
    let domains = Upgrade::larger_domains(&case.setup, case.nodes);
    needs.extend(attempts.least(Upgrade::default(), &domains));
    // Between two nodes, a tree already sends each byte only once.
    if case.op.reduces() && case.nodes > 2 && !case.setup.fabric.sharp {
        needs.splice(..0, attempts.attempt(Upgrade::with_sharp()));
    }
    needs
}

/// One tier at a time, and then both.
fn uplink_upgrades(case: &Case) -> Vec<Upgrade> {
    let leaves = Upgrade::more_leaf_uplinks(&case.setup);
    let spines = Upgrade::more_spine_uplinks(&case.setup);
    let sites = Upgrade::more_site_links(&case.setup);
    let mut upgrades = [&Upgrade::faster_uplinks(&case.setup)[..], &spines, &leaves].concat();
    for leaf in leaves {
        upgrades.extend(spines.iter().map(|spine| spine.and(leaf)));
    }
    let widest = upgrades.last().copied();
    upgrades.extend(&sites);
    upgrades.extend(widest.iter().flat_map(|widest| sites.iter().map(|site| site.and(*widest))));
    upgrades
}

impl Attempts<'_> {
    /// The first of some upgrades that would do on top of `base`. If the last would not, nothing
    /// less will, and that takes only one run to learn.
    fn least(&mut self, base: Upgrade, upgrades: &[Upgrade]) -> Option<Need> {
        self.attempt(base.and(*upgrades.last()?))?;
        self.first(base, upgrades)
    }

    fn first(&mut self, base: Upgrade, upgrades: &[Upgrade]) -> Option<Need> {
        upgrades.iter().find_map(|&upgrade| self.attempt(base.and(upgrade)))
    }

    /// The fewest rails, and the slowest rate; if neither alone does, both together.
    fn rails_with(&mut self, base: Upgrade) -> Vec<Need> {
        let gpus = self.case.setup.node.gpus;
        let rates = Upgrade::faster_rails(&self.case.setup);
        let mut counts = Vec::new();
        let mut plenty = None;
        let most = (MAX_NICS_PER_GPU * gpus).min(MAX_PER_NODE);
        for count in self.case.setup.rails.count() + 1..=most {
            // Beyond one for each GPU, NICs help only in whole sets.
            if count <= gpus || count % gpus == 0 {
                counts.push(Upgrade::to_count(count));
            }
            if count % gpus == 0 && plenty.is_none() {
                plenty = Some(Upgrade::to_count(count));
            }
        }
        // If more of both would not do, nothing less will, and that takes only two runs to learn.
        let ample = plenty.iter().chain(rates.last()).copied().fold(base, Upgrade::and);
        if self.attempt(ample).is_none()
            && counts.last().is_none_or(|&most| self.attempt(base.and(most)).is_none())
        {
            return Vec::new();
        }
        let mut needs = Vec::from_iter(self.first(base, &counts));
        needs.extend(self.first(base, &rates));
        if needs.is_empty() {
            needs.extend(rates.iter().find_map(|&rate| self.first(base.and(rate), &counts)));
        }
        needs
    }

    fn attempt(&mut self, upgrade: Upgrade) -> Option<Need> {
        if let Some((_, need)) = self.made.iter().find(|made| made.0 == upgrade) {
            return need.clone();
        }
        let need = self.simulate(upgrade);
        self.made.push((upgrade, need.clone()));
        need
    }

    /// A change that the scenario cannot take, such as more rails than its switches have ports, is
    /// no answer. One whose ceiling is too low is not simulated.
    fn simulate(&self, upgrade: Upgrade) -> Option<Need> {
        let set = upgrade.keys();
        let mut what_if = WhatIf::new(self.scenario, self.case, &set).ok()?;
        if self.case.statistic == Statistic::Largest {
            what_if = what_if.at_sizes(&[self.case.sizes[self.case.largest_row()]]);
        }
        if what_if.ceiling(self.model.seed).ok()??.busbw_gbs < self.target {
            return None;
        }
        let expected = Expected::of(what_if.case(), &what_if.predict(self.model).ok()?);
        if expected.high_gbs < self.target {
            return None;
        }
        Some(Need { set, busbw_gbs: expected.busbw_gbs, high_gbs: expected.high_gbs, upgrade })
    }
}
