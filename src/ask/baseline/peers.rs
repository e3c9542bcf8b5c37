//! Like runs on different hosts, held against each other. That needs no model, so it sees smaller losses.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Expected, Likeness, NoisePrior, PeerBand};
use crate::model::profile::LARGE_SIZE;
use crate::model::scenario::Case;

/// Fewer like runs than this set no threshold.
pub const MIN_PEERS: usize = 5;
/// Runs are peers only if their predictions are within this factor.
const SAME_PREDICTION: f64 = 1.01;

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

impl NoisePrior {
    /// Of the figure that a case is judged on.
    pub fn of(case: &Case) -> Self {
        if case.sizes[case.largest_row()] >= LARGE_SIZE { Self::LARGE } else { Self::SMALL }
    }
}

/// The places of like cases that did not fail. Those that the model predicts otherwise are kept apart,
/// so that neither crossing a spine nor the model's error in that is held against a run.
pub fn pools(cases: &[&Case], expected: &[Expected]) -> Vec<Vec<usize>> {
    let mut kinds = BTreeMap::<Likeness, Vec<usize>>::new();
    for (place, case) in cases.iter().enumerate() {
        if case.failed.is_none() && expected[place].busbw_gbs > 0.0 {
            kinds.entry(Likeness::of_figure(case)).or_default().push(place);
        }
    }
    let gbs = |place: &usize| expected[*place].busbw_gbs;
    let mut pools = Vec::new();
    for mut places in kinds.into_values() {
        places.sort_by(|a, b| gbs(a).total_cmp(&gbs(b)));
        pools.extend(
            places.chunk_by(|a, b| gbs(b) <= gbs(a) * SAME_PREDICTION).map(<[usize]>::to_vec),
        );
    }
    for pool in pools.iter_mut() {
        pool.sort_unstable();
    }
    pools.sort();
    pools
}

/// The busbw of every run of some cases, repeats and all.
pub fn figures(cases: &[&Case], pool: &[usize]) -> Vec<f64> {
    pool.iter()
        .flat_map(|&place| cases[place].runs())
        .map(|run| run.0)
        .filter(|&gbs| gbs > 0.0)
        .collect()
}

pub fn peers(cases: &[&Case], expected: &[Expected], margin: Option<f64>) -> Vec<Peers> {
    let compare = |mut pool: Vec<usize>| {
        pool.retain(|&place| cases[place].hosts.is_some() && cases[place].measured().is_some());
        let figures = Some(figures(cases, &pool)).filter(|all| all.len() >= MIN_PEERS)?;
        let band = PeerBand::of(figures, NoisePrior::of(cases[pool[0]])).with_margin(margin);
        let outlier = |&place: &usize| {
            let case = cases[place];
            let measured_gbs = case.measured().filter(|&gbs| gbs < band.floor)?;
            Some(Outlier { case: case.index, hosts: case.hosts.clone()?, measured_gbs })
        };
        let mut outliers: Vec<Outlier> = pool.iter().filter_map(outlier).collect();
        outliers.sort_by(|a, b| a.measured_gbs.total_cmp(&b.measured_gbs));
        Some(Peers {
            cases: pool.iter().map(|&place| cases[place].index).collect(),
            median_gbs: band.median,
            spread_percent: 100.0 * band.spread,
            threshold_gbs: band.floor,
            outliers,
        })
    };
    pools(cases, expected).into_iter().filter_map(compare).collect()
}
