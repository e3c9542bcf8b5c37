//! The inverse question: the least hardware that meets every target.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::grid::{PointSetting, SweepGrid};
use super::hardware::Hardware;
use super::upgrades;
use crate::ask::baseline::Expected;
use crate::ask::step::Step;
use crate::base::error::{Error, Result};
use crate::model::scenario::{MAX_PER_NODE, PriceList, Scenario};
use crate::sim::predict::Model;

/// A design must beat every lesser one by this factor to be the best for its money.
const BETTER: f64 = 1.005;

/// Designs, held against a scenario's targets.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Search {
    /// The scenario's name.
    pub name: Option<String>,
    /// In the order of a sweep; then any with more uplinks or a larger NVLink domain.
    pub designs: Vec<Design>,
    /// The least design that brings every target in range: the cheapest, or else that of least NIC rate.
    pub least_in_range: Option<usize>,
    /// The least of those with the fewest targets out of range.
    pub nearest: Option<usize>,
    /// The least for which every target is safe.
    pub least_safe: Option<usize>,
    /// The designs that no lesser one matches, least first.
    pub best_for_the_money: Vec<usize>,
    /// For a job: the slowdown that is allowed. That is then the one target, and case 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub within_percent: Option<f64>,
    /// For a job: the least of the designs that train the most tokens a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fastest: Option<usize>,
    /// For a job, where GPUs have a price: the design that trains the most tokens for its cost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub most_tokens_for_the_money: Option<usize>,
}

/// One design.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Design {
    /// The name of its `[[variant]]`.
    pub variant: Option<String>,
    /// The keys that were set.
    pub set: Map<String, Value>,
    /// What it is made of.
    pub hardware: Option<Hardware>,
    /// The cases whose target is above their range.
    pub out_of_range: Vec<usize>,
    /// Whether every target is below its range.
    pub safe: bool,
    /// The least, over the targets, of 100 x predicted / target.
    pub worst_percent: Option<f64>,
    /// The geometric mean of the same.
    pub mean_percent: Option<f64>,
    /// A job's step on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<Step>,
    /// How much longer a token takes than in the scenario as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slowdown_percent: Option<f64>,
    /// The most that is, whether the job overlaps perfectly or not at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub most_slowdown_percent: Option<f64>,
    /// The job's tokens a second, over the cost of the network and of its GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens_per_s_per_cost: Option<f64>,
    /// Why it could not be run.
    pub error: Option<String>,
}

/// With nothing to vary, it tries from one rail to two for each GPU; and with each count,
/// the uplinks and NVLink domains that lift a ceiling.
pub fn search(
    scenario: &Scenario,
    vary: &[String],
    variants: &[String],
    prices: Option<&PriceList>,
    model: Model,
) -> Result<Search> {
    if scenario.runnable_cases()?.iter().all(|case| case.target_gbs.is_none()) {
        return Err(Error::bad_input(
            "there is no target to meet; give a case `target_gbs`, or add --targets TABLE",
        ));
    }
    let usual =
        [format!("rails.count=1..{}", (2 * scenario.setup.node.gpus).clamp(4, MAX_PER_NODE))];
    let is_default = vary.is_empty() && variants.is_empty();
    let grid = SweepGrid::new(scenario, if is_default { &usual } else { vary }, Some(variants))?;
    let upgraded = if is_default { upgrades::worth_trying(&grid, model.seed) } else { Vec::new() };
    let setting = |index: usize| match index.checked_sub(grid.count()) {
        Some(extra) => grid.setting(upgraded[extra].0).and(&upgraded[extra].1),
        None => grid.setting(index),
    };
    let count = grid.count() + upgraded.len();
    Search::among(scenario, count, setting, model, |setting, model| {
        judge(&grid, setting, prices, model)
    })
}

impl Search {
    /// Judges so many settings, and picks among them.
    pub(super) fn among<'a>(
        scenario: &Scenario,
        count: usize,
        setting: impl Fn(usize) -> PointSetting<'a> + Sync,
        model: Model,
        judge: impl Fn(&PointSetting, Model) -> Result<Design> + Sync,
    ) -> Result<Self> {
        let designs = SweepGrid::each(0..count, model, |index, model| {
            let setting = &setting(index);
            let design = judge(setting, model).unwrap_or_else(|error| Design {
                error: Some(error.message().into()),
                ..Design::default()
            });
            Design {
                variant: setting.variant.map(|variant| variant.name.clone()),
                set: setting.keys(),
                ..design
            }
        })?;
        if designs.iter().all(|design| design.error.is_some()) {
            judge(&setting(0), model)?;
        }
        // Of two ways to run a job on the same hardware, the quicker comes first.
        let size = |place: usize| {
            let own = designs[place].hardware.as_ref()?;
            Some((
                own.cost,
                own.nic_gbit_s,
                own.switches,
                own.cables,
                designs[place].slowdown_percent.map(|own| (10.0 * own).round()),
            ))
        };
        let mut order: Vec<usize> =
            (0..designs.len()).filter(|&place| designs[place].error.is_none()).collect();
        order
            .sort_by(|&a, &b| size(a).partial_cmp(&size(b)).expect("prices and rates are numbers"));
        let mut best_for_the_money = Vec::new();
        let mut best = 0.0;
        for &place in &order {
            if let Some(mean) = designs[place].mean_percent.filter(|&mean| mean > best * BETTER) {
                best_for_the_money.push(place);
                best = mean;
            }
        }
        Ok(Self {
            name: scenario.name.clone(),
            least_in_range: order
                .iter()
                .copied()
                .find(|&place| designs[place].out_of_range.is_empty()),
            nearest: order.iter().copied().min_by_key(|&place| designs[place].out_of_range.len()),
            least_safe: order.iter().copied().find(|&place| designs[place].safe),
            best_for_the_money,
            within_percent: None,
            fastest: None,
            most_tokens_for_the_money: None,
            designs,
        })
    }
}

fn judge(
    grid: &SweepGrid,
    setting: &PointSetting,
    prices: Option<&PriceList>,
    model: Model,
) -> Result<Design> {
    let cases = grid.cases(setting)?;
    let wanted: Vec<_> =
        cases.iter().filter(|case| case.target_gbs.is_some() || case.is_concurrent()).collect();
    let rows = setting.seeded(model)?.predict_all(&wanted)?;
    let mut judged: Vec<(usize, f64, Expected)> = wanted
        .iter()
        .zip(&rows)
        .filter_map(|(case, rows)| Some((case.index, case.target_gbs?, Expected::of(case, rows))))
        .collect();
    judged.retain(|(_, _, own)| own.busbw_gbs > 0.0);
    if judged.is_empty() {
        return Err(Error::bad_input("no case with a target sends anything"));
    }
    let percents = judged.iter().map(|(_, target, own)| 100.0 * own.busbw_gbs / target);
    Ok(Design {
        hardware: Some(Hardware::of(&cases, prices)?),
        out_of_range: judged
            .iter()
            .filter(|(_, target, own)| *target > own.high_gbs)
            .map(|own| own.0)
            .collect(),
        safe: judged.iter().all(|(_, target, own)| *target < own.low_gbs),
        worst_percent: percents.clone().reduce(f64::min),
        mean_percent: Some((percents.map(f64::ln).sum::<f64>() / judged.len() as f64).exp()),
        ..Design::default()
    })
}
