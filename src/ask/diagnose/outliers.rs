//! Holds runs against each other. A part is blamed only by contrast with runs that do better without it.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;
use statrs::statistics::{Data, Median, OrderStatistics};

use super::DiagnosedRun;
use super::locate::{Culprit, locate};
use crate::ask::baseline::{Expected, Likeness, peers};
use crate::model::scenario::{Case, Setup};

/// Where all like runs fall short, one stands out if it gives less than this share of the better ones.
const STANDS_OUT: f64 = 0.8;

/// A run that is far slower than like runs on other hosts.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct OddRun {
    /// Its place in the scenario.
    pub case: usize,
    /// Where it ran.
    pub hosts: Vec<String>,
    /// The files that hold its measurement.
    pub logs: Vec<String>,
    /// Its busbw.
    pub measured_gbs: f64,
    /// How many like runs do not stand out.
    pub peers: usize,
    /// Their median busbw.
    pub peers_gbs: f64,
}

/// The culprits, and the runs that stand out with no culprit. Both become slow, whatever the hardware.
pub fn by_contrast(runs: &mut [DiagnosedRun], setup: &Setup) -> (Vec<Culprit>, Vec<OddRun>) {
    let hosted: Vec<&DiagnosedRun> = runs.iter().filter(|run| run.case.hosts.is_some()).collect();
    let (cases, expected): (Vec<&Case>, Vec<Expected>) =
        hosted.iter().map(|run| (run.case, run.expected.clone())).unzip();
    let groups = peers(&cases, &expected, None);
    let behind_peers: BTreeSet<usize> =
        groups.iter().flat_map(|own| &own.outliers).map(|own| own.case).collect();

    let mut kinds = BTreeMap::<Likeness, Vec<&DiagnosedRun>>::new();
    for run in hosted.iter() {
        kinds.entry(Likeness::of(run.case)).or_default().push(run);
    }
    let share = |run: &DiagnosedRun| run.measured / run.expected.busbw_gbs;
    let some_run_is_healthy = hosted.iter().any(|run| !run.is_slow);
    let mut contrasted = BTreeSet::new();
    let mut odd_runs = Vec::new();
    for like in kinds.values() {
        let better =
            Data::new(like.iter().map(|run| share(run)).collect::<Vec<_>>()).upper_quartile();
        let (odd, typical): (Vec<&DiagnosedRun>, Vec<&DiagnosedRun>) =
            like.iter().partition(|run| share(run) < STANDS_OUT * better);
        let has_contrast =
            if like.len() > 1 { like.iter().any(|run| !run.is_slow) } else { some_run_is_healthy };
        let slow = like
            .iter()
            .filter(|run| run.is_slow && has_contrast && (like.len() > 1 || !run.is_undecided));
        contrasted.extend(slow.chain(&odd).map(|run| run.case.index));
        let peers_gbs =
            Data::new(typical.iter().map(|run| run.measured).collect::<Vec<_>>()).median();
        odd_runs.extend(odd.iter().filter(|run| run.is_slow).map(|run| OddRun {
            case: run.case.index,
            hosts: run.case.hosts.clone().unwrap_or_default(),
            logs: run.case.files.logs.clone(),
            measured_gbs: run.measured,
            peers: typical.len(),
            peers_gbs,
        }));
    }

    let is_behind =
        |case: &Case| contrasted.contains(&case.index) || behind_peers.contains(&case.index);
    let mut culprits =
        locate(&cases.iter().map(|&case| (case, is_behind(case))).collect::<Vec<_>>(), setup);
    // A run that only its peers call slow counts if it shares a part with another, because one odd run is chance.
    let slow: BTreeSet<usize> =
        hosted.iter().filter(|run| run.is_slow).map(|run| run.case.index).collect();
    culprits.retain(|own| {
        own.cases.len() > 1 || (slow.contains(&own.cases[0]) && contrasted.contains(&own.cases[0]))
    });
    let mut blamed: BTreeSet<usize> = culprits.iter().flat_map(|own| &own.cases).copied().collect();
    odd_runs.retain(|odd| !blamed.contains(&odd.case));
    blamed.extend(odd_runs.iter().map(|odd| odd.case));
    for run in runs.iter_mut().filter(|run| blamed.contains(&run.case.index)) {
        run.is_slow = true;
        run.is_undecided = false;
    }
    (culprits, odd_runs)
}
