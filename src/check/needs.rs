//! The least hardware that would bring a target in range.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::baseline::Expected;
use crate::ceiling::Ceiling;
use crate::cluster::Cluster;
use crate::predict::{Model, overrides};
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
    let attempt = |changes: &[&(&str, Value)]| {
        let set: BTreeMap<String, Value> =
            changes.iter().map(|(key, value)| (key.to_string(), value.clone())).collect();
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
        (Ceiling::of(changed, &nodes[own].nodes, &cluster, changed.sizes[changed.largest_row()])?
            .busbw_gbs
            >= target)
            .then_some(())?;
        let expected = Expected::of(changed, &model.predict_all(&company).ok()?[own]);
        (expected.high_gbs >= target).then_some(Need {
            set,
            busbw_gbs: expected.busbw_gbs,
            high_gbs: expected.high_gbs,
        })
    };
    let (rails, gpus) = (&case.setup.rails, case.setup.node.gpus);
    // Beyond one for each GPU, NICs help only in whole sets.
    let counts = (rails.count() + 1..=(NICS_PER_GPU * gpus).min(MAX_PER_NODE))
        .filter(|count| *count <= gpus || count % gpus == 0);
    let counts: Vec<(&str, Value)> = counts.map(|count| ("rails.count", count.into())).collect();
    let rates = RATES.iter().filter(|&&rate| f64::from(rate) > rails.rate.gbit_s());
    let rates: Vec<(&str, Value)> =
        rates.map(|rate| ("rails.rate", format!("{rate}G").into())).collect();
    // If more of both would not do, nothing less will, and that takes only two runs to learn.
    let plenty = counts.iter().find(|(_, count)| count.as_u64() >= Some(gpus as u64));
    let ample: Vec<&(&str, Value)> = plenty.into_iter().chain(rates.last()).collect();
    if attempt(&ample).is_none() && counts.last().is_none_or(|most| attempt(&[most]).is_none()) {
        return Vec::new();
    }
    let mut needs: Vec<Need> = [&counts, &rates]
        .iter()
        .filter_map(|changes| changes.iter().find_map(|change| attempt(&[change])))
        .collect();
    if needs.is_empty() {
        needs.extend(
            rates.iter().find_map(|rate| counts.iter().find_map(|count| attempt(&[count, rate]))),
        );
    }
    needs
}
