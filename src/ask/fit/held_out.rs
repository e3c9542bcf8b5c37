//! The fits that each leave out one publisher, or one generation of GPU.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::bands::{Residual, bands};
use super::problem::{FitRun, Problem};
use crate::ask::accuracy::{self, Ratios, System};
use crate::base::error::Result;
use crate::model::profile::{HeldOutFit, LARGE_SIZE, Profile, rounded};
use crate::sim::predict::{self, Model};

/// Some systems, and how a fit that never saw them does on them.
struct Group {
    name: String,
    systems: BTreeSet<usize>,
    profile: Profile,
    ratios: Vec<Ratios>,
    residuals: Vec<Residual>,
}

/// The whole profile, given the logarithms of the best fit to all systems.
pub fn complete(problem: &Problem, logs: &[f64], systems: &[System]) -> Result<Profile> {
    let by_publisher = groups(problem, true, |run| accuracy::publisher(&systems[run.system].0))?;
    let by_generation = groups(problem, false, |run| &run.case().setup.node.gpu.family)?;
    let bands_without = |left_out: &BTreeSet<usize>| {
        let [usual, strange] = [&by_publisher, &by_generation].map(|groups| {
            let all = groups.iter().flat_map(|group| &group.residuals);
            Vec::from_iter(all.filter(|own| !left_out.contains(&own.system)).copied())
        });
        bands(&usual, &strange)
    };
    let mut whole = profile_of(problem, logs, &BTreeSet::new());
    whole.bands = bands_without(&BTreeSet::new());
    let record = |group: &Group| {
        let errors = accuracy::errors_of(&group.ratios);
        let seen = |key: &String| group.profile.validated_nodes.get(key).copied().unwrap_or(0);
        let fit = HeldOutFit {
            systems: group.systems.iter().map(|&system| systems[system].0.clone()).collect(),
            peak_percent: errors.peak_percent.map(rounded),
            curve_percent: errors.curve_percent.map(rounded),
            values: group.profile.values.values().copied().collect(),
            bands: bands_without(&group.systems).into_values().collect(),
            validated_nodes: whole.validated_nodes.keys().map(seen).collect(),
        };
        (group.name.clone(), fit)
    };
    let [left_out, generation_left_out] =
        [&by_publisher, &by_generation].map(|groups| groups.iter().map(record).collect());
    Ok(Profile { left_out, generation_left_out, ..whole })
}

fn profile_of(problem: &Problem, logs: &[f64], left_out: &BTreeSet<usize>) -> Profile {
    let mut profile = problem.profile(logs);
    for value in profile.values.values_mut() {
        *value = rounded(*value);
    }
    let is_seen = |run: &&FitRun| !run.lone_case.departs() && !left_out.contains(&run.system);
    for case in problem.runs.iter().filter(is_seen).map(FitRun::case) {
        let most = profile.validated_nodes.entry(predict::domain_key(case)).or_default();
        *most = case.nodes.max(*most);
    }
    profile
}

fn groups<'a>(
    problem: &'a Problem,
    with_curves: bool,
    name_of: impl Fn(&'a FitRun) -> &'a str,
) -> Result<Vec<Group>> {
    let mut members = BTreeMap::<&str, BTreeSet<usize>>::new();
    for run in &problem.runs {
        members.entry(name_of(run)).or_default().insert(run.system);
    }
    let leave_out = |(name, systems): (&str, BTreeSet<usize>)| {
        let logs = problem.solve(|point| !systems.contains(&problem.runs[point.run].system));
        let profile = profile_of(problem, &logs, &systems);
        let model = Model::new(problem.catalog, &profile);
        let runs = problem.runs.par_iter().filter(|run| systems.contains(&run.system));
        let scored: Vec<(Ratios, Vec<Residual>)> =
            runs.map(|run| score(run, with_curves, model)).collect::<Result<_>>()?;
        let (ratios, residuals): (Vec<_>, Vec<_>) = scored.into_iter().unzip();
        Ok(Group { name: name.into(), systems, profile, ratios, residuals: residuals.concat() })
    };
    Vec::from_iter(members).into_par_iter().with_max_len(1).map(leave_out).collect()
}

/// One run, simulated in full.
fn score(run: &FitRun, with_curve: bool, model: Model) -> Result<(Ratios, Vec<Residual>)> {
    let last = run.rows.len() - 1;
    let is_familiar = predict::unfamiliarity(model.profile, run.case()) < 1.0;
    let at_row = |row: usize| {
        let (size, measured) = run.rows[row];
        let ratio = measured / run.lone_case.predict(size, model)?.busbw_gbs;
        let kinds = predict::kinds_of(run.case(), size);
        let is_peak = row == last && size >= LARGE_SIZE;
        Ok((
            (size, 1.0 / ratio),
            Residual { system: run.system, kinds, is_peak, is_familiar, ratio },
        ))
    };
    (if with_curve { 0 } else { last }..=last).map(at_row).collect()
}
