//! Acceptance thresholds: the least that a healthy cluster should measure.

mod alike;
mod band;
mod curve;
mod expected;
mod fleet;
mod frozen;
mod likeness;
mod peers;
mod policy;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

pub use alike::{first_alike, predict_alike, predict_each_kind_once};
pub use band::{MAD_TO_SIGMA, MIN_SPREAD, NoisePrior, PeerBand};
pub use curve::{SlowSizes, slow_sizes};
pub use expected::{Expected, judged_row};
pub use fleet::freeze;
pub use frozen::{FROZEN_MARK, Frozen};
pub use likeness::{Likeness, nic_choice};
pub use peers::{MIN_PEERS, Outlier, Peers, peers, pools};
pub use policy::{Policy, Rule};

use crate::base::error::name_of;
use crate::base::units::Bytes;
use crate::model::cluster::Roster;
use crate::model::operation::Operator;
use crate::model::scenario::{Case, Nic, Scenario};
use crate::sim::predict::{Model, Prediction, classes};

/// Thresholds for a scenario's cases.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Baseline {
    /// The scenario's name.
    pub name: Option<String>,
    /// How often a healthy cluster fails one or more of them, from 0 to 1.
    pub false_reject: f64,
    /// One for each case that sends anything, and is not among `withheld`.
    pub results: Vec<Threshold>,
    /// Like runs on different hosts, compared with each other.
    pub peers: Vec<Peers>,
    /// The GPUs in each node.
    pub gpus: usize,
    /// The cases that get no threshold, because the description does not explain their runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<Withheld>,
    /// How far below its reference each threshold is, from 0 to 1, if that was given in place of `false_reject`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub margin: Option<f64>,
    /// The least that `ib_write_bw` should give on one rail, in Gb/s, where the rails have RDMA.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rail_threshold_gbit_s: Option<f64>,
    /// Whether the rails reach GPU memory directly.
    #[serde(skip)]
    pub(crate) has_gdr: bool,
    /// What a file of frozen thresholds would hold.
    #[serde(skip)]
    pub(crate) frozen: Frozen,
}

/// A case that gets no threshold.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Withheld {
    /// Its place in the scenario.
    pub case: usize,
    /// Where it ran.
    pub hosts: Vec<String>,
    /// The files that hold its measurement.
    pub logs: Vec<String>,
    /// Why it gets none.
    pub reason: String,
}

/// One case's threshold.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Threshold {
    /// The prediction for the size that its statistic picks.
    #[serde(flatten)]
    pub prediction: Prediction,
    /// `largest`, `peak` or `mean`.
    pub statistic: String,
    /// The sizes that the statistic is of.
    pub sizes_bytes: Vec<u64>,
    /// The predictions, by that statistic.
    pub expected: Expected,
    /// The least busbw that passes. It holds the whole margin.
    pub threshold_gbs: f64,
    /// The smallest loss that it catches on a typical cluster.
    pub detects_loss_percent: f64,
    /// The smallest loss that it catches on one at the top of the range.
    pub surely_detects_loss_percent: f64,
    /// The busbw measured, by that statistic.
    pub measured_gbs: Option<f64>,
    /// Whether that reaches the threshold. A run that failed does not, nor do repeats of which one is slow.
    pub passes: Option<bool>,
    /// The library's settings for this case, as `NAME=VALUE`.
    pub env: Vec<String>,
    /// The GPUs that take part on each node.
    pub use_gpus: Vec<usize>,
    /// The first case that differs from this one only in its hosts, or in which NICs it names; mostly itself.
    pub like_case: usize,
    /// Where it ran.
    pub hosts: Vec<String>,
    /// The files that hold its measurement.
    pub logs: Vec<String>,
    /// `model`, or `fleet` for one that was set from the site's own runs.
    pub basis: String,
    /// The busbw that the margin is taken from: the prediction, or the median of those runs.
    pub reference_gbs: f64,
    /// The library, such as `nccl` or `rccl`.
    pub library: String,
    /// The data type, as nccl-tests' `-d` takes it.
    pub dtype: String,
    /// The operator, as its `-o` takes it, where the operation has one.
    pub redop: Option<String>,
    /// The size of its row as nccl-tests prints that, rounded down to whole blocks.
    pub printed_bytes: u64,
}

/// What thresholds are set from: the design's cases, and all else by their places.
pub struct ThresholdBasis<'a> {
    pub scenario: &'a Scenario,
    pub cases: Vec<&'a Case>,
    pub expected: &'a [Expected],
    pub roster: &'a Roster,
    /// By case, why one gets no threshold.
    pub unexplained: BTreeMap<usize, String>,
}

/// `judged` gives the row that a case is judged on.
pub fn thresholds(
    basis: &ThresholdBasis,
    judged: impl Fn(usize) -> Prediction,
    policy: &Policy,
    model: Model,
) -> Baseline {
    let ThresholdBasis { scenario, cases, expected, roster, unexplained } = basis;
    let mut firsts = BTreeMap::new();
    let threshold = |place: usize| {
        let case = cases[place];
        let expected = &expected[place];
        let rule = policy.rule(case, roster);
        let threshold_gbs = rule.threshold_gbs(expected);
        let reference_gbs = rule.reference_gbs(expected);
        let is_of_fleet =
            rule.is_frozen() && policy.frozen_for(case, roster).is_some_and(|own| own.runs > 0);
        let is_offered = expected.busbw_gbs > 0.0 && !unexplained.contains_key(&case.index);
        let slowest = case.runs().into_iter().map(|run| run.0).reduce(f64::min);
        let best_gbs =
            if is_of_fleet { reference_gbs.powi(2) / threshold_gbs } else { expected.high_gbs };
        let prediction = is_offered.then(|| judged(place))?;
        Some(Threshold {
            printed_bytes: case
                .op
                .printed_size(case.group_size(), case.data_type, Bytes(prediction.size_bytes))
                .0,
            hosts: case.hosts.clone().unwrap_or_default(),
            logs: case.files.logs.clone(),
            prediction,
            statistic: expected.statistic.clone(),
            sizes_bytes: case.sizes.iter().map(|size| size.0).collect(),
            threshold_gbs,
            detects_loss_percent: 100.0 * (1.0 - threshold_gbs / reference_gbs),
            surely_detects_loss_percent: 100.0 * (1.0 - threshold_gbs / best_gbs),
            measured_gbs: case.measured(),
            passes: case.failed.as_ref().map(|_| false).or(slowest.map(|gbs| gbs >= threshold_gbs)),
            env: case
                .settings()
                .into_iter()
                .chain(case.algorithm.iter().map(|name| format!("NCCL_ALGO={}", name.value)))
                .collect(),
            use_gpus: case.gpus.iter().map(|gpu| gpu.index()).collect(),
            like_case: case.hosts.as_ref().map_or(case.index, |_| {
                *firsts.entry((Likeness::of(case), &case.gpus)).or_insert(case.index)
            }),
            expected: expected.clone(),
            basis: if is_of_fleet { "fleet" } else { "model" }.into(),
            reference_gbs,
            library: case.setup.library.name.clone(),
            dtype: case.data_type.name.into(),
            redop: case.op.reduces().then(|| name_of(case.operator, &Operator::NAMES).into()),
        })
    };
    let withheld = |case: &&Case| {
        Some(Withheld {
            case: case.index,
            reason: unexplained.get(&case.index)?.clone(),
            hosts: case.hosts.clone().unwrap_or_default(),
            logs: case.files.logs.clone(),
        })
    };
    Baseline {
        name: scenario.name.clone(),
        false_reject: policy.false_reject,
        results: (0..cases.len()).filter_map(threshold).collect(),
        peers: peers(cases, expected, policy.margin),
        gpus: scenario.setup.node.gpus,
        withheld: cases.iter().filter_map(withheld).collect(),
        margin: policy.margin,
        rail_threshold_gbit_s: rail_threshold_gbit_s(scenario, policy, model),
        frozen: Frozen::default(),
        has_gdr: scenario.setup.rails.gdr,
    }
}

/// A lone write is limited by the slowest NIC's port or by its slot. A guessed rate gives no threshold.
fn rail_threshold_gbit_s(scenario: &Scenario, policy: &Policy, model: Model) -> Option<f64> {
    let setup = &scenario.setup;
    let parameter = |name: &str| model.profile.value(model.catalog, classes(setup), name);
    let gbit_s = |nic: &Nic| {
        let slot = nic.pcie.unwrap_or(setup.node.pcie).gbit_s() * parameter("pcie_efficiency");
        slot.min(nic.rate.gbit_s() * parameter("nic_efficiency"))
    };
    let least = setup.rails.nics.iter().map(gbit_s).reduce(f64::min)?;
    let margin = policy.margin.unwrap_or(NoisePrior::LARGE.least_margin);
    (setup.rails.link.rdma && !setup.assumes("rails.rate")).then_some(least * (1.0 - margin))
}
