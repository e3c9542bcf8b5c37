//! What changed between folders of runs, since when, and what differs in how they were run.

mod noise;
mod series;

use std::ops::Range;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::ask::check::{Standing, facts};
use crate::ask::describe::{Difference, differences};
use crate::base::error::{Error, Result};
use crate::base::units::{Bytes, whereabouts};
use crate::model::scenario::{Case, Scenario};
use crate::sim::predict::Model;
use noise::{RunNoise, median};
use series::BenchmarkHistory;

/// How folders of runs differ, from the first to the last.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Changes {
    /// Those that are beyond noise and last to the end.
    pub changes: Vec<Change>,
    /// In hardware, versions and settings, where both folders show them.
    pub differences: Vec<Difference>,
    /// The folders, in order.
    pub folders: Vec<String>,
    /// Each benchmark that two or more of them hold.
    pub tracks: Vec<Track>,
    /// The runs that failed in the last folder, and in none before it.
    pub new_failures: Vec<String>,
    /// Losses that passed, and runs that had nothing to be compared with.
    pub remarks: Vec<String>,
    /// The least change that would be reported of one run's large sizes.
    pub detects_percent: f64,
}

/// A change in one benchmark, over a range of sizes.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Change {
    /// The operation.
    pub op: String,
    /// Its nodes.
    pub nodes: usize,
    /// The GPUs that it uses on each.
    pub gpus_per_node: usize,
    /// Empty if the folders ran it on different hosts.
    pub hosts: Vec<String>,
    /// The smallest size that changed.
    pub from_bytes: u64,
    /// The largest.
    pub to_bytes: u64,
    /// In busbw, from before `since` to the last folder. Negative is slower.
    pub change_percent: f64,
    /// The first folder that shows it.
    pub since: String,
    /// What the model expects of the `differences`, if there are any.
    pub expected_percent: Option<f64>,
    /// The logs of the last folder.
    pub logs: Vec<String>,
}

/// One benchmark through the folders.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Track {
    /// The operation.
    pub op: String,
    /// Its nodes.
    pub nodes: usize,
    /// The GPUs that it uses on each.
    pub gpus_per_node: usize,
    /// Empty if the folders ran it on different hosts.
    pub hosts: Vec<String>,
    /// The sizes that all its runs have.
    pub sizes_bytes: Vec<u64>,
    /// For each folder, the busbw at each size; null where the folder lacks it.
    pub busbw_gbs: Vec<Option<Vec<f64>>>,
}

impl Changes {
    /// Whether anything got slower, or began to fail.
    pub fn is_worse(&self) -> bool {
        !self.new_failures.is_empty() || self.changes.iter().any(|own| own.change_percent < 0.0)
    }
}

/// `folders` are in order, each with its name.
pub fn changes(folders: &[(String, &Scenario)], model: Model) -> Result<Changes> {
    let scenarios: Vec<&Scenario> = folders.iter().map(|own| own.1).collect();
    let (all, unmatched) = series::matched(&scenarios);
    let new_failures = series::new_failures(&scenarios);
    if all.is_empty() && new_failures.is_empty() {
        return Err(Error::bad_input(
            "no two of the folders hold a run of the same operation, nodes, GPUs and size",
        ));
    }
    let noise = RunNoise::of(&all);
    let first = scenarios[0];
    let last = scenarios[scenarios.len() - 1];
    let mut found = Changes {
        changes: Vec::new(),
        differences: hardware_differences(first, last)?,
        folders: folders.iter().map(|own| own.0.clone()).collect(),
        tracks: all.iter().map(|series| series.track(folders.len())).collect(),
        new_failures: new_failures.iter().map(|case| name(case)).collect(),
        remarks: unmatched
            .iter()
            .map(|case| format!("{} is in only one folder", name(case)))
            .collect(),
        detects_percent: noise.detects_percent(),
    };
    let has_other_hardware = !found.differences.is_empty();
    for series in &all {
        let before = series.runs[0].case;
        let after = series.runs[series.runs.len() - 1].case;
        let own = run_differences(before, after);
        // A default in one folder and a fact in the other would show as a change that never was.
        let is_modelled =
            (has_other_hardware || !own.is_empty()) && before.setup.assumed == after.setup.assumed;
        for difference in own {
            if !found.differences.contains(&difference) {
                found.differences.push(difference);
            }
        }
        for rows in noise.changed_ranges(series, series.runs.len() - 1) {
            let sizes = &series.sizes[rows.clone()];
            let expected = is_modelled.then(|| expected_percent(before, after, sizes, model));
            let change = change(series, rows, &noise, &found.folders);
            found.changes.push(Change { expected_percent: expected.flatten(), ..change });
        }
        found.remarks.extend(passing_losses(series, &noise, &found.folders));
    }
    Ok(found)
}

fn name(case: &Case) -> String {
    let place = whereabouts(case.hosts.as_deref().unwrap_or_default(), &case.files.logs);
    format!("{} on {} x {} ({place})", case.op.name(), case.nodes, case.gpus.len())
}

fn percent(log_ratio: f64) -> f64 {
    100.0 * log_ratio.exp_m1()
}

fn change(
    series: &BenchmarkHistory,
    rows: Range<usize>,
    noise: &RunNoise,
    folders: &[String],
) -> Change {
    let shifts: Vec<f64> =
        (0..series.runs.len()).map(|run| noise.shift(series, run, rows.clone())).collect();
    let last = shifts.len() - 1;
    let bound = noise.bound(&series.sizes[rows.clone()]);
    let shows_it = |run: &usize| shifts[*run] * shifts[last].signum() > bound;
    let since = (1..=last).rev().take_while(shows_it).last().unwrap_or(last);
    let case = series.runs[last].case;
    Change {
        op: case.op.name().into(),
        nodes: case.nodes,
        gpus_per_node: case.gpus.len(),
        hosts: series.hosts.clone(),
        from_bytes: series.sizes[rows.start].0,
        to_bytes: series.sizes[rows.end - 1].0,
        change_percent: percent(shifts[last] - median(shifts[..since].to_vec())),
        since: folders[series.runs[since].folder].clone(),
        expected_percent: None,
        logs: case.files.logs.clone(),
    }
}

/// Losses in a middle folder that the last one does not have.
fn passing_losses(series: &BenchmarkHistory, noise: &RunNoise, folders: &[String]) -> Vec<String> {
    let last = series.runs.len() - 1;
    let loss = |run: usize| {
        let has_passed = |rows: &Range<usize>| {
            noise.shift(series, run, rows.clone()) < 0.0
                && noise.shift(series, last, rows.clone())
                    > -noise.bound(&series.sizes[rows.clone()])
        };
        let rows = noise.changed_ranges(series, run).into_iter().rfind(has_passed)?;
        Some(format!(
            "{} was {:.0}% slower in {}, and has recovered",
            name(series.runs[run].case),
            -percent(noise.shift(series, run, rows)),
            folders[series.runs[run].folder]
        ))
    };
    (1..last).filter_map(loss).collect()
}

fn expected_percent(before: &Case, after: &Case, sizes: &[Bytes], model: Model) -> Option<f64> {
    let at_sizes = |case: &Case| Case { sizes: sizes.to_vec(), measured_us: None, ..case.clone() };
    let rows = model.plain().predict_all(&[&at_sizes(before), &at_sizes(after)]).ok()?;
    let ratios =
        rows[0].iter().zip(&rows[1]).map(|(old, new)| (new.busbw_gbs / old.busbw_gbs).ln());
    Some(percent(ratios.sum::<f64>() / sizes.len() as f64)).filter(|percent| percent.is_finite())
}

/// What one folder shows and the other does not is no difference.
fn hardware_differences(first: &Scenario, last: &Scenario) -> Result<Vec<Difference>> {
    let mut all = if first.setup.assumed == last.setup.assumed {
        differences(first, last)?.differences
    } else {
        let known = |scenario| {
            facts(scenario).into_iter().filter(|fact| fact.standing != Standing::Guessed)
        };
        let pairs = known(first).filter_map(|old| {
            let new = known(last).find(|new| new.key == old.key && new.value != old.value)?;
            Some(Difference { key: old.key, first: old.value, second: new.value })
        });
        pairs.collect()
    };
    // Each run has its own library, and the fabric is sized to whichever jobs a folder holds.
    all.retain(|own| {
        let is_of_jobs = ["nodes", "leaves", "spines", "cores"].contains(&own.key.as_str());
        !(own.key.starts_with("library") || (is_of_jobs && first.setup.fabric.nodes.is_none()))
    });
    Ok(all)
}

fn run_differences(before: &Case, after: &Case) -> Vec<Difference> {
    let mut all = Vec::new();
    let mut add = |key: String, [first, second]: [Value; 2]| {
        if first != second {
            all.push(Difference { key, first, second });
        }
    };
    let both = [before, after];
    if both.iter().all(|case| !case.setup.assumes("library.version")) {
        add("library.version".into(), both.map(|case| case.setup.library.version.clone().into()));
    }
    let names: std::collections::BTreeSet<&String> =
        both.iter().flat_map(|case| case.setup.library.env.keys()).collect();
    for name in names {
        let value =
            |case: &Case| case.setup.library.env.get(name).map(|own| own.value.clone()).into();
        add(format!("library.env.{name}"), both.map(value));
    }
    let faults =
        |case: &Case| case.proven_faults.iter().map(|fault| fault.kind.to_string()).collect();
    add("faults".into(), both.map(faults));
    all
}
