//! Finds the same benchmark in each folder.

use std::collections::{BTreeMap, BTreeSet};

use super::Track;
use super::noise::median;
use crate::base::units::{Bytes, short_host};
use crate::model::operation::Op;
use crate::model::scenario::{Case, Scenario};

/// One benchmark, in two or more folders.
pub struct BenchmarkHistory<'a> {
    /// Empty if they differ from folder to folder.
    pub hosts: Vec<String>,
    /// Those that every run has, in order.
    pub sizes: Vec<Bytes>,
    /// In the order of the folders.
    pub runs: Vec<DatedRun<'a>>,
}

pub struct DatedRun<'a> {
    pub folder: usize,
    pub case: &'a Case,
    /// The logarithm of its busbw at each size.
    pub levels: Vec<f64>,
}

/// The operation, nodes, GPUs a node, ranks a group, and bytes an element.
type BenchmarkShape = (Op, usize, usize, usize, u64);
/// A case and its folder.
type PlacedRun<'a> = (usize, &'a Case);

fn shape(case: &Case) -> BenchmarkShape {
    (case.op, case.nodes, case.gpus.len(), case.group_size(), case.data_type.bytes)
}

fn hosts(case: &Case) -> BTreeSet<String> {
    case.hosts.iter().flatten().map(|host| short_host(host)).collect()
}

fn placed<'a>(folders: &[&'a Scenario]) -> Vec<PlacedRun<'a>> {
    let of = |(folder, scenario): (usize, &&'a Scenario)| {
        scenario.cases.iter().flatten().map(move |case| (folder, case))
    };
    folders.iter().enumerate().flat_map(of).collect()
}

fn grouped<'a, K: Ord>(
    cases: Vec<PlacedRun<'a>>,
    key: impl Fn(&'a Case) -> K,
) -> Vec<Vec<PlacedRun<'a>>> {
    let mut groups = BTreeMap::<K, Vec<PlacedRun>>::new();
    for own in cases {
        groups.entry(key(own.1)).or_default().push(own);
    }
    groups.into_values().collect()
}

/// Settings and GPUs that differ within a folder tell benchmarks apart. Those that differ only between folders are a change.
fn by_settings(group: Vec<PlacedRun>) -> Vec<Vec<PlacedRun>> {
    let settings = |case: &Case| (case.settings(), case.gpus.clone());
    let differ =
        |pair: &[PlacedRun]| pair[0].0 == pair[1].0 && settings(pair[0].1) != settings(pair[1].1);
    if group.windows(2).any(differ) { grouped(group, settings) } else { vec![group] }
}

/// The series, and the runs that are in none. A run whose hosts never recur is held against like runs on others.
pub fn matched<'a>(folders: &[&'a Scenario]) -> (Vec<BenchmarkHistory<'a>>, Vec<&'a Case>) {
    let mut cases = placed(folders);
    cases.retain(|(_, case)| case.failed.is_none() && case.measured() > Some(0.0));
    let mut all = Vec::new();
    let mut left = Vec::new();
    for group in grouped(cases, |case| (shape(case), hosts(case))).into_iter().flat_map(by_settings)
    {
        match BenchmarkHistory::of(&group, group[0].1.hosts.clone().unwrap_or_default()) {
            Some(series) => all.push(series),
            None => left.extend(group),
        }
    }
    left.sort_by_key(|own| own.0);
    let mut unmatched = Vec::new();
    for group in grouped(left, shape).into_iter().flat_map(by_settings) {
        match BenchmarkHistory::of(&group, Vec::new()) {
            Some(series) => all.push(series),
            None => unmatched.extend(group.iter().map(|own| own.1)),
        }
    }
    (all, unmatched)
}

/// Those of the last folder that did not fail on the same hosts before.
pub fn new_failures<'a>(folders: &[&'a Scenario]) -> Vec<&'a Case> {
    let failed = placed(folders).into_iter().filter(|(_, case)| case.failure_or_hang().is_some());
    let (last, earlier): (Vec<PlacedRun>, Vec<PlacedRun>) =
        failed.partition(|own| own.0 + 1 == folders.len());
    let known: BTreeSet<_> = earlier.iter().map(|(_, case)| (shape(case), hosts(case))).collect();
    last.into_iter()
        .map(|own| own.1)
        .filter(|case| !known.contains(&(shape(case), hosts(case))))
        .collect()
}

impl<'a> BenchmarkHistory<'a> {
    /// `cases` are in the order of their folders. Several in one folder count by their median.
    fn of(cases: &[PlacedRun<'a>], hosts: Vec<String>) -> Option<Self> {
        let by_size = |in_folder: &[PlacedRun<'a>]| {
            let mut levels = BTreeMap::<Bytes, Vec<f64>>::new();
            for (_, case) in in_folder {
                for (row, &size) in case.sizes.iter().enumerate() {
                    if let Some(gbs) = case.measured_at(row).filter(|&gbs| gbs > 0.0) {
                        levels.entry(size).or_default().push(gbs.ln());
                    }
                }
            }
            (in_folder[0], levels)
        };
        let folders: Vec<_> = cases.chunk_by(|a, b| a.0 == b.0).map(by_size).collect();
        let is_in_all = |size: &Bytes| folders.iter().all(|own| own.1.contains_key(size));
        let sizes: Vec<Bytes> = folders[0].1.keys().copied().filter(is_in_all).collect();
        let runs: Vec<DatedRun> = folders
            .iter()
            .map(|&((folder, case), ref levels)| DatedRun {
                folder,
                case,
                levels: sizes.iter().map(|size| median(levels[size].clone())).collect(),
            })
            .collect();
        (runs.len() > 1 && !sizes.is_empty()).then_some(Self { hosts, sizes, runs })
    }

    pub fn track(&self, folders: usize) -> Track {
        let mut busbw_gbs = vec![None; folders];
        for run in &self.runs {
            busbw_gbs[run.folder] = Some(run.levels.iter().map(|level| level.exp()).collect());
        }
        let case = self.runs[0].case;
        Track {
            op: case.op.name().into(),
            nodes: case.nodes,
            gpus_per_node: case.gpus.len(),
            hosts: self.hosts.clone(),
            sizes_bytes: self.sizes.iter().map(|size| size.0).collect(),
            busbw_gbs,
        }
    }
}
