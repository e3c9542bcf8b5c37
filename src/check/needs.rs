//! The least hardware that would bring a target in range.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::baseline::Expected;
use crate::ceiling::Ceiling;
use crate::cluster::Cluster;
use crate::predict::{Keys, Model, overrides};
use crate::scenario::{Case, MAX_PER_NODE, Scenario, Statistic};

/// The port speeds on sale, in Gb/s.
const RATES: [u32; 7] = [25, 50, 100, 200, 400, 800, 1600];
/// More NICs than this for each GPU are not tried.
const NICS_PER_GPU: usize = 4;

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

/// More rails, faster ones, or both.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Upgrade {
    count: Option<usize>,
    gbit_s: Option<u32>,
}

impl Upgrade {
    pub fn to_count(count: usize) -> Self {
        Self { count: Some(count), gbit_s: None }
    }

    /// The least that is as good as both.
    pub fn and(self, other: Self) -> Self {
        Self { count: self.count.max(other.count), gbit_s: self.gbit_s.max(other.gbit_s) }
    }

    pub fn keys(self) -> Keys {
        let count = self.count.map(|count| ("rails.count".into(), count.into()));
        let rate = self.gbit_s.map(|rate| ("rails.rate".into(), format!("{rate}G").into()));
        count.into_iter().chain(rate).collect()
    }
}

impl fmt::Display for Upgrade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.count.iter().try_for_each(|count| write!(f, "{count} "))?;
        f.write_str(if self.count == Some(1) { "rail" } else { "rails" })?;
        self.gbit_s.iter().try_for_each(|rate| write!(f, " of {rate}G"))
    }
}

impl Need {
    /// The change as `KEY=VALUE` overrides.
    pub fn overrides(&self) -> Vec<String> {
        overrides(&self.set)
    }
}

/// The fewest rails that would do, and the slowest rate; if neither alone does, both together.
pub fn find(scenario: &Scenario, case: &Case, target: f64, model: Model) -> Vec<Need> {
    if case.nodes <= case.setup.node.nvlink_domain_nodes {
        return Vec::new();
    }
    let model = model.plain();
    // A change that the scenario cannot take, such as more rails than its switches have ports, is no answer.
    let attempt = |upgrade: Upgrade| {
        let set = upgrade.keys();
        let company = scenario.company(case);
        let own = company.iter().position(|member| member.index == case.index)?;
        let mut company: Vec<Case> = company
            .iter()
            .map(|member| scenario.what_if(member.index, &overrides(&set)).ok())
            .collect::<Option<_>>()?;
        if let [alone] = &mut company[..]
            && alone.statistic == Statistic::Largest
        {
            alone.sizes = vec![alone.sizes[alone.largest_row()]];
        }
        let (company, changed): (Vec<&Case>, _) = (company.iter().collect(), &company[own]);
        let (cluster, nodes) = Cluster::hosting(&company, model.seed).ok()?;
        let largest = changed.sizes[changed.largest_row()];
        if Ceiling::of(changed, &nodes[own].nodes, &cluster, largest)?.busbw_gbs < target {
            return None;
        }
        let expected = Expected::of(changed, &model.predict_all(&company).ok()?[own]);
        (expected.high_gbs >= target).then_some(Need {
            set,
            busbw_gbs: expected.busbw_gbs,
            high_gbs: expected.high_gbs,
            upgrade,
        })
    };
    let (rails, gpus) = (&case.setup.rails, case.setup.node.gpus);
    // Beyond one for each GPU, NICs help only in whole sets.
    let counts = (rails.count() + 1..=(NICS_PER_GPU * gpus).min(MAX_PER_NODE))
        .filter(|count| *count <= gpus || count % gpus == 0);
    let counts: Vec<Upgrade> = counts.map(Upgrade::to_count).collect();
    let rates = RATES.into_iter().filter(|&rate| f64::from(rate) > rails.rate.gbit_s());
    let rates: Vec<Upgrade> =
        rates.map(|rate| Upgrade { count: None, gbit_s: Some(rate) }).collect();
    // If more of both would not do, nothing less will, and that takes only two runs to learn.
    let plenty = counts.iter().find(|own| own.count >= Some(gpus));
    let ample =
        plenty.into_iter().chain(rates.last()).copied().fold(Upgrade::default(), Upgrade::and);
    if attempt(ample).is_none() && counts.last().is_none_or(|&most| attempt(most).is_none()) {
        return Vec::new();
    }
    let mut needs: Vec<Need> = [&counts, &rates]
        .iter()
        .filter_map(|upgrades| upgrades.iter().copied().find_map(attempt))
        .collect();
    if needs.is_empty() {
        needs.extend(
            rates.iter().find_map(|&rate| counts.iter().find_map(|count| attempt(count.and(rate)))),
        );
    }
    needs
}
