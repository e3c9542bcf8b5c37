//! Like runs on different hosts, held against each other. That needs no model, so it sees smaller losses.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use statrs::statistics::{Data, Median, OrderStatistics};

use super::{Expected, suite_z};
use crate::operation::Op;
use crate::scenario::Case;
use crate::units::Bytes;

const FEWEST_PEERS: usize = 5;
/// Reruns of one case differ by this much, however alike some figures happen to be.
const LEAST_SPREAD: f64 = 0.012;
/// Turns a median absolute deviation into a normal distribution's standard deviation.
const MAD_TO_SIGMA: f64 = 1.4826;

/// Runs of one kind on different hosts.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Peers {
    /// Their places in the scenario.
    pub cases: Vec<usize>,
    /// The median busbw of those that are not slow.
    pub median_gbs: f64,
    /// Their standard deviation, in percent of that.
    pub spread_percent: f64,
    /// The least that one of them should measure, going by the others.
    pub threshold_gbs: f64,
    /// Those below it, slowest first.
    pub outliers: Vec<Outlier>,
}

/// A run that is slower than its peers.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Outlier {
    /// Its place in the scenario.
    pub case: usize,
    /// Where it ran.
    pub hosts: Vec<String>,
    /// Its busbw.
    pub measured_gbs: f64,
}

/// All that makes a run what it is, but for its hosts and its choice of NICs.
pub fn likeness(case: &Case) -> (Op, usize, usize, &[Bytes], Option<&str>, Vec<String>) {
    let mut settings = case.settings();
    settings.retain(|setting| !setting.starts_with("NCCL_IB_HCA="));
    settings.push(case.changes.clone());
    let algorithm = case.algorithm.as_ref().map(|name| name.value.as_str());
    (case.op, case.nodes, case.gpus.len(), &case.sizes, algorithm, settings)
}

/// Each run is taken over its own prediction, so crossing a leaf is not held against it.
pub fn peers(cases: &[&Case], expected: &[Expected], false_reject: f64) -> Vec<Peers> {
    let mut groups = BTreeMap::<_, Vec<(&Case, f64, f64)>>::new();
    for (&case, expected) in
        cases.iter().zip(expected).filter(|(case, own)| case.hosts.is_some() && own.busbw_gbs > 0.0)
    {
        let run = case
            .measured()
            .filter(|_| case.failed.is_none())
            .map(|gbs| (case, gbs, (gbs / expected.busbw_gbs).ln()));
        groups.entry(likeness(case)).or_default().extend(run);
    }
    groups.retain(|_, runs| runs.len() >= FEWEST_PEERS);
    let z = suite_z(groups.values().map(Vec::len).sum(), false_reject);
    let compare = |runs: Vec<(&Case, f64, f64)>| {
        let (centre, sigma) = healthy_part(&runs.iter().map(|run| run.2).collect::<Vec<_>>());
        let (mut slow, rest): (Vec<_>, Vec<_>) =
            runs.iter().partition(|run| run.2 < centre - z * sigma);
        slow.sort_by(|a: &&(&Case, f64, f64), b| a.2.total_cmp(&b.2));
        let median_gbs = Data::new(rest.iter().map(|run| run.1).collect::<Vec<_>>()).median();
        let outlier = |&(case, measured_gbs, _): &(&Case, f64, f64)| Outlier {
            case: case.index,
            hosts: case.hosts.clone().unwrap_or_default(),
            measured_gbs,
        };
        Peers {
            cases: runs.iter().map(|run| run.0.index).collect(),
            median_gbs,
            spread_percent: 100.0 * sigma,
            threshold_gbs: median_gbs * (-z * sigma).exp(),
            outliers: slow.into_iter().map(outlier).collect(),
        }
    };
    groups.into_values().map(compare).collect()
}

/// The centre and spread of the upper cluster. One bad node in four spoils half the pairs, so the
/// search starts from the top and widens.
fn healthy_part(logs: &[f64]) -> (f64, f64) {
    let mut part = (Data::new(logs.to_vec()).upper_quartile(), 2.0 * LEAST_SPREAD);
    for _ in 0..4 {
        let kept: Vec<f64> =
            logs.iter().copied().filter(|&log| log >= part.0 - 3.5 * part.1).collect();
        let centre = Data::new(kept.clone()).median();
        let deviation =
            Data::new(kept.iter().map(|log| (log - centre).abs()).collect::<Vec<_>>()).median();
        // Few runs understate their spread.
        part = (
            centre,
            (MAD_TO_SIGMA * deviation).max(LEAST_SPREAD) * (1.0 + 3.0 / kept.len() as f64),
        );
    }
    part
}
