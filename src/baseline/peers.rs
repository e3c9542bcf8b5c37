//! Like runs on different hosts, held against each other. That needs no model, so it sees smaller losses.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use statrs::statistics::{Data, Median, OrderStatistics};

use super::{Expected, Likeness, suite_z};
use crate::scenario::Case;

const FEWEST_PEERS: usize = 5;
/// Reruns of one case differ by this much, however alike some figures happen to be.
pub const LEAST_SPREAD: f64 = 0.012;
/// Turns a median absolute deviation into a normal distribution's standard deviation.
pub const MAD_TO_SIGMA: f64 = 1.4826;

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

struct Run<'a> {
    case: &'a Case,
    measured_gbs: f64,
    /// The logarithm of measured over predicted.
    standing: f64,
}

/// Each run is taken over its own prediction, so crossing a leaf is not held against it.
pub fn peers(cases: &[&Case], expected: &[Expected], false_reject: f64) -> Vec<Peers> {
    let mut groups = BTreeMap::<Likeness, Vec<Run>>::new();
    for (&case, expected) in cases.iter().zip(expected) {
        let counts = case.hosts.is_some() && case.failed.is_none() && expected.busbw_gbs > 0.0;
        if let Some(measured_gbs) = case.measured().filter(|_| counts) {
            let standing = (measured_gbs / expected.busbw_gbs).ln();
            groups.entry(Likeness::of(case)).or_default().push(Run {
                case,
                measured_gbs,
                standing,
            });
        }
    }
    groups.retain(|_, runs| runs.len() >= FEWEST_PEERS);
    let z = suite_z(groups.values().map(Vec::len).sum(), false_reject);
    let compare = |runs: Vec<Run>| {
        let (centre, sigma) =
            healthy_part(&runs.iter().map(|run| run.standing).collect::<Vec<_>>());
        let (mut slow, rest): (Vec<&Run>, Vec<&Run>) =
            runs.iter().partition(|run| run.standing < centre - z * sigma);
        slow.sort_by(|a, b| a.standing.total_cmp(&b.standing));
        let median_gbs =
            Data::new(rest.iter().map(|run| run.measured_gbs).collect::<Vec<_>>()).median();
        let outlier = |run: &Run| Outlier {
            case: run.case.index,
            hosts: run.case.hosts.clone().unwrap_or_default(),
            measured_gbs: run.measured_gbs,
        };
        Peers {
            cases: runs.iter().map(|run| run.case.index).collect(),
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
