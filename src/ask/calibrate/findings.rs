//! What a calibration found.

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use super::links::PriorShift;
use super::{Fitted, site_profile};
use crate::ask::accuracy::{Ratios, errors_of};
use crate::ask::fit::problem::{CURVE_SCALE, FitRun, PEAK_SCALE};
use crate::ask::fit::solve;
use crate::ask::fit::surrogate::Surrogate;
use crate::base::error::Result;
use crate::base::units::{Bytes, trimmed};
use crate::model::profile::{Errors, LARGE_SIZE, Profile, RANGE_Z};
use crate::model::scenario::Scenario;
use crate::sim::predict::{LoneCase, Model, Trial};

/// A parameter is determined when the runs leave less than this part of the uncertainty of it.
const DETERMINED: f64 = 0.7;
/// A parameter looks like a fault when it is this many of its spreads on the slow side.
const FAULTY: f64 = 2.5;
/// A run looks like a fault when the shipped fit is this far above it.
const FAR_BELOW_PERCENT: f64 = 35.0;
const MAX_RANKS_ON_CURVES: usize = 128;

/// A site's parameters, and how well they predict.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Calibration {
    /// The scenario's name.
    pub name: Option<String>,
    /// Every parameter of the site's hardware.
    pub parameters: Vec<Estimate>,
    /// The error on the site's runs before calibrating.
    pub before: Errors,
    /// The error afterwards, each run predicted by a fit that left it out.
    pub after: Errors,
    /// The runs.
    pub runs: Vec<RunError>,
    /// The measurement that would teach most.
    pub next: Option<NextRun>,
    /// What was not used, and what looks like a fault.
    pub warnings: Vec<String>,
    /// The text of the profile.
    pub profile: String,
}

/// One parameter.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Estimate {
    /// Its key in the profile.
    pub name: String,
    /// What it stands for.
    pub meaning: String,
    /// `us`, `GB/s` or `ratio`.
    pub unit: String,
    /// Its value before calibrating.
    pub prior: f64,
    /// `determined`, or `not determined`, in which case there is no value and no interval.
    pub status: String,
    /// Its best value.
    pub value: Option<f64>,
    /// The lower end of its 90% interval.
    pub low: Option<f64>,
    /// The upper end.
    pub high: Option<f64>,
    /// It is so slow that the site may have a fault.
    pub looks_faulty: bool,
}

/// One run, at its largest size.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RunError {
    /// Its place in the scenario.
    pub case: usize,
    /// The operation.
    pub op: String,
    /// The nodes.
    pub nodes: usize,
    /// The GPUs on each.
    pub gpus_per_node: usize,
    /// The busbw measured.
    pub measured_gbs: f64,
    /// 100 x (predicted / measured - 1), before calibrating.
    pub before_percent: f64,
    /// The same, by a fit that left this run out.
    pub after_percent: f64,
    /// The others cannot explain it, so it was not fitted.
    pub set_aside: bool,
}

/// The run about which the parameters are most uncertain.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct NextRun {
    /// The run.
    #[serde(flatten)]
    pub run: Trial,
    /// Half the 90% interval of its time, from the parameters alone.
    pub doubt_percent: f64,
}

pub(super) fn report(
    fitted: &Fitted,
    scenario: &Scenario,
    shifts: &[PriorShift],
    mut warnings: Vec<String>,
    model: Model,
) -> Result<Calibration> {
    let problem = &fitted.problem;
    let both = |(run, logs): (&FitRun, &Vec<f64>)| {
        Ok((ratios(run, model)?, ratios(run, Model::new(model.catalog, &problem.profile(logs)))?))
    };
    let compared: Vec<(Ratios, Ratios)> =
        problem.runs.par_iter().zip(&fitted.left_out).map(both).collect::<Result<_>>()?;
    let (before, after): (Vec<Ratios>, Vec<Ratios>) = compared.into_iter().unzip();
    let run_error = |(place, run): (usize, &FitRun)| {
        let case = run.case();
        let percent = |ratios: &Ratios| 100.0 * (ratios[ratios.len() - 1].1 - 1.0);
        RunError {
            case: case.index,
            op: case.op.name().into(),
            nodes: case.nodes,
            gpus_per_node: case.gpus.len(),
            measured_gbs: run.rows[run.rows.len() - 1].1,
            before_percent: percent(&before[place]),
            after_percent: percent(&after[place]),
            set_aside: fitted.wild.contains(&place),
        }
    };
    let runs: Vec<RunError> = problem.runs.iter().enumerate().map(run_error).collect();
    warnings.extend(
        runs.iter()
            .filter(|run| run.set_aside)
            .map(|run| format!("case {} is set aside: the other runs cannot explain it", run.case)),
    );
    let colliding = problem.runs.iter().filter(|run| run.lone_case.has_collisions());
    warnings.extend(colliding.map(|run| {
        format!(
            "case {} counts towards the error but sets no parameter: its time depends on which of its flows collide on hashed uplinks",
            run.case().index
        )
    }));
    let is_low = |run: &&RunError| !run.set_aside && run.before_percent > FAR_BELOW_PERCENT;
    let low = runs
        .iter()
        .zip(&problem.runs)
        .filter(|(_, run)| run.rows[run.rows.len() - 1].0 >= LARGE_SIZE)
        .map(|own| own.0)
        .filter(is_low);
    warnings.extend(low.take(5).map(|run| {
        format!(
            "case {} is far below what healthy sites measure: that looks like a fault",
            run.case
        )
    }));
    let parameters: Vec<Estimate> = (0..problem.parameters.len())
        .map(|parameter| estimate(fitted, parameter, shifts, model))
        .collect();
    warnings.extend(parameters.iter().filter(|own| own.looks_faulty).map(|own| {
        let value = own.value.map_or("far off".into(), |value| trimmed(value, 3));
        format!(
            "{} is {value} where healthy sites have about {}: that looks like a fault. Run `railcast diagnose` before this profile sets any threshold",
            own.name, trimmed(own.prior, 3)
        )
    }));
    Ok(Calibration {
        name: scenario.name.clone(),
        profile: site_profile::text(fitted, &parameters, &after, model),
        parameters,
        before: errors_of(&before),
        after: errors_of(&after),
        runs,
        next: next_run(fitted, scenario, model),
        warnings,
    })
}

/// Predicted over measured busbw. A large job's curve is slow to simulate, so it gives only its end.
fn ratios(run: &FitRun, model: Model) -> Result<Ratios> {
    let first = if run.case().ranks() > MAX_RANKS_ON_CURVES { run.rows.len() - 1 } else { 0 };
    let ratio = |row: usize| {
        Ok((
            run.rows[row].0,
            run.measured_us(row) / run.lone_case.estimate(run.rows[row].0, model)?.micros(),
        ))
    };
    (first..run.rows.len()).map(ratio).collect()
}

fn estimate(fitted: &Fitted, place: usize, shifts: &[PriorShift], model: Model) -> Estimate {
    let parameter = &fitted.problem.parameters[place];
    let log = fitted.logs[place];
    let sigma = fitted.covariance[(place, place)].sqrt();
    let prior =
        model.profile.values.get(&parameter.key).copied().unwrap_or(parameter.prior.log.exp());
    let slowness = (log - prior.ln()) / parameter.spec.spread
        * if parameter.spec.is_speed(parameter.name) { -1.0 } else { 1.0 };
    // A parameter that the runs have pulled far from its prior is no longer held by it.
    let spread_before = parameter.prior.spread.max((log - parameter.prior.log).abs() / 2.0);
    let determined = sigma < DETERMINED * spread_before
        || shifts.iter().any(|shift| shift.parameter == parameter.name);
    let at = |z: f64| {
        determined.then(|| {
            (log + z * sigma).clamp(parameter.prior.bounds[0], parameter.prior.bounds[1]).exp()
        })
    };
    Estimate {
        name: parameter.key.clone(),
        meaning: parameter.spec.meaning.clone(),
        unit: parameter.spec.prior.unit.clone(),
        prior,
        status: if determined { "determined" } else { "not determined" }.into(),
        value: at(0.0),
        low: at(-RANGE_Z),
        high: at(RANGE_Z),
        looks_faulty: slowness > FAULTY,
    }
}

/// Where the uncertainty of the parameters is greatest against the noise of one run.
fn next_run(fitted: &Fitted, scenario: &Scenario, model: Model) -> Option<NextRun> {
    let probe = scenario.probe().ok()?;
    let profiles: Vec<Profile> = (0..fitted.logs.len())
        .map(|parameter| fitted.problem.profile(&Surrogate::nudged(&fitted.logs, parameter)))
        .collect();
    let uncertainty = |run: Trial| {
        let case = probe.case_with(0, &run.keys()).ok()?;
        let size = Bytes(run.size_bytes);
        let lone_case = LoneCase::new(&case, model.catalog, model.seed).ok()?;
        (!lone_case.has_collisions()).then_some(())?;
        let log_time = |profile: &Profile| {
            model.check_in().ok()?;
            Some(lone_case.estimate(size, Model::new(model.catalog, profile)).ok()?.micros().ln())
        };
        let here = log_time(&fitted.problem.profile(&fitted.logs))?;
        let slope = |(parameter, profile): (usize, &Profile)| {
            Some((parameter, (log_time(profile)? - here) / Surrogate::NUDGE))
        };
        let sigma = solve::variance(
            &fitted.covariance,
            &profiles.iter().enumerate().map(slope).collect::<Option<Vec<_>>>()?,
        )
        .sqrt();
        Some((
            sigma / if size >= LARGE_SIZE { PEAK_SCALE } else { CURVE_SCALE },
            NextRun { run, doubt_percent: 100.0 * RANGE_Z * sigma },
        ))
    };
    let mut trials = Trial::on_hardware_of(probe.cases[0].as_ref().ok()?);
    trials.retain(|trial| trial.env.len() < 2);
    let uncertainties: Vec<(f64, NextRun)> =
        trials.into_par_iter().filter_map(uncertainty).collect();
    uncertainties.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}
