//! Why is it slow?

mod advice;
mod locate;
mod rank;
mod suspects;

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;

pub use advice::Advice;
pub use locate::Culprit;

use crate::baseline::{Expected, FALSE_REJECT, Likeness, Suite, peers};
use crate::calibrate::LinkTests;
use crate::error::{Error, Result};
use crate::import::Clue;
use crate::predict::{self, Model, Trial};
use crate::scenario::{Case, Scenario};
use rank::Inquiry;

/// Advice is sought for at most this many kinds of case.
const MOST_ADVISED: usize = 24;
/// Causes are sought for at most this many culprits.
const MOST_EXPLAINED: usize = 16;
/// An RDMA test below this share of a healthy rate is evidence of a slow rail.
const SLOW_LINK: f64 = 0.85;

/// What is wrong with a cluster, if anything.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The scenario's name.
    pub name: Option<String>,
    /// `slow`; else `failed` if a run did; else `inconsistent` if one is above its ceiling; else `healthy`.
    pub verdict: String,
    /// The cases that are slow, against the model or against their peers.
    pub slow_cases: Vec<usize>,
    /// Each run, beside its prediction for the design.
    pub runs: Vec<Effect>,
    /// Likeliest first; empty unless it is slow. With culprits, each one's likeliest cause.
    pub causes: Vec<Cause>,
    /// From runs on different hosts: the parts that the slow ones share.
    pub culprits: Vec<Culprit>,
    /// Settings that would beat a healthy result.
    pub advice: Vec<Advice>,
    /// Runs that failed or cannot be, and targets that a healthy cluster would miss.
    pub remarks: Vec<String>,
}

/// One explanation of the slow runs.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Cause {
    /// A kind of fault, `pxn-skew`, `ecmp-collision`, `oversubscription`, `pfc-spreading` or `unexplained`.
    pub cause: String,
    /// Where it is, and how severe.
    #[serde(rename = "where")]
    pub place: String,
    /// Its weight among the causes that were tried, from 0 to 1.
    pub probability: f64,
    /// The overrides that simulate it.
    pub set: Vec<String>,
    /// What it would do to each run that was weighed, slowest first.
    pub effects: Vec<Effect>,
    /// The most that mending it could gain in any of them.
    pub gain_percent: f64,
    /// Causes that give the same figures in these runs.
    pub tied_with: Vec<String>,
    /// What logs, topology and counters say of it.
    pub evidence: Vec<String>,
    /// How to look for it directly.
    pub check: String,
    /// The run that would part it from its rivals, if one would.
    pub next_test: Option<NextTest>,
}

/// One run under a cause.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Effect {
    /// The case.
    pub case: usize,
    /// The busbw that the cause would give.
    pub busbw_gbs: f64,
    /// The busbw measured.
    pub measured_gbs: f64,
    /// The busbw predicted for the design.
    pub healthy_gbs: f64,
}

/// A run that tells causes apart.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct NextTest {
    /// The run.
    #[serde(flatten)]
    pub run: Trial,
    /// What it would measure under this cause.
    pub busbw_gbs: f64,
    /// What it would measure under each rival that it rules out.
    pub rivals: BTreeMap<String, f64>,
}

struct Run<'a> {
    case: &'a Case,
    measured: f64,
    expected: Expected,
    is_slow: bool,
}

impl Run<'_> {
    fn effect(&self, busbw_gbs: f64) -> Effect {
        Effect {
            case: self.case.index,
            busbw_gbs,
            measured_gbs: self.measured,
            healthy_gbs: self.expected.busbw_gbs,
        }
    }
}

impl Cause {
    fn unexplained(probability: f64, effects: Vec<Effect>) -> Self {
        Self {
            cause: "unexplained".into(),
            place: "no simulated cause fits these runs well".into(),
            probability,
            set: Vec::new(),
            gain_percent: rank::most_gain(&effects),
            effects,
            tied_with: Vec::new(),
            evidence: Vec::new(),
            check: "hold `railcast describe` against the hardware, then run each NIC alone and add one at a time".into(),
            next_test: None,
        }
    }
}

pub fn diagnose(
    scenario: &Scenario,
    clues: &[Clue],
    tests: &LinkTests,
    model: Model,
) -> Result<Diagnosis> {
    let (design, model) = (scenario.without_faults(), model.plain());
    let cases = design.runnable_cases()?;
    if cases.iter().all(|case| case.measured().is_none() && case.failed.is_none()) {
        return Err(Error::bad_input(
            "there is no measurement to diagnose; give logs, or a case with `measured_gbs`",
        ));
    }
    let predictions = model.predict_all(&cases)?;
    let expected: Vec<Expected> =
        cases.iter().zip(&predictions).map(|(case, rows)| Expected::of(case, rows)).collect();
    let suite = Suite::of(&cases, FALSE_REJECT);
    let mut runs = Vec::new();
    for (&case, expected) in cases.iter().zip(&expected) {
        let counts = case.failed.is_none() && expected.busbw_gbs > 0.0;
        if let Some(measured) = case.measured().filter(|_| counts) {
            let is_slow = measured < suite.threshold_gbs(expected);
            runs.push(Run { case, measured, expected: expected.clone(), is_slow });
        }
    }
    let outliers: BTreeSet<usize> = peers(&cases, &expected, FALSE_REJECT)
        .iter()
        .flat_map(|peers| &peers.outliers)
        .map(|own| own.case)
        .collect();
    let culprits = culprits(&mut runs, &outliers, scenario);
    let inquiry = Inquiry { design: &design, clues: &all_clues(scenario, clues, tests), model };
    let mut causes = Vec::new();
    for culprit in culprits.iter().take(MOST_EXPLAINED) {
        let own: Vec<&Run> =
            runs.iter().filter(|run| culprit.cases.contains(&run.case.index)).collect();
        let place = [&culprit.name]
            .into_iter()
            .chain(&culprit.or)
            .cloned()
            .collect::<Vec<_>>()
            .join(" or ");
        let likeliest = inquiry.causes(&own).into_iter().next();
        causes.extend(likeliest.map(|cause| Cause { place, ..cause }));
    }
    let is_explained =
        |run: &&Run| culprits.iter().any(|culprit| culprit.cases.contains(&run.case.index));
    let rest: Vec<&Run> = runs.iter().filter(|run| !is_explained(run)).collect();
    if rest.iter().any(|run| run.is_slow) {
        causes.extend(inquiry.causes(&rest));
    }
    let mut seen = BTreeSet::new();
    let advised = cases
        .iter()
        .filter(|case| advice::suits(case) && seen.insert(Likeness::with_devices(case)))
        .take(MOST_ADVISED);
    let advice = advised
        .flat_map(|case| {
            advice::advice(&design, case, &predictions[case.index][case.largest_row()], model)
        })
        .collect();
    let verdict = match () {
        () if !causes.is_empty() => "slow",
        () if cases.iter().any(|case| case.failed.is_some()) => "failed",
        () if runs.iter().any(|run| run.measured > run.expected.ceiling_gbs) => "inconsistent",
        () => "healthy",
    };
    Ok(Diagnosis {
        name: scenario.name.clone(),
        verdict: verdict.into(),
        slow_cases: runs.iter().filter(|run| run.is_slow).map(|run| run.case.index).collect(),
        runs: runs.iter().map(|run| run.effect(run.expected.busbw_gbs)).collect(),
        causes,
        culprits,
        advice,
        remarks: cases
            .iter()
            .zip(&expected)
            .filter_map(|(case, expected)| remark(case, expected))
            .chain(predict::note_on_trials(&cases))
            .collect(),
    })
}

/// A run that only its peers call slow counts if it shares a part with another, because one odd run is luck.
fn culprits(runs: &mut [Run], outliers: &BTreeSet<usize>, scenario: &Scenario) -> Vec<Culprit> {
    let hosted = runs.iter().filter(|run| run.case.hosts.is_some());
    let hosted: Vec<(&Case, bool)> =
        hosted.map(|run| (run.case, run.is_slow || outliers.contains(&run.case.index))).collect();
    let mut culprits = locate::locate(&hosted, &scenario.setup);
    let slow: BTreeSet<usize> =
        runs.iter().filter(|run| run.is_slow).map(|run| run.case.index).collect();
    culprits.retain(|own| own.cases.len() > 1 || slow.contains(&own.cases[0]));
    let blamed: BTreeSet<usize> = culprits.iter().flat_map(|own| &own.cases).copied().collect();
    runs.iter_mut().for_each(|run| run.is_slow |= blamed.contains(&run.case.index));
    culprits
}

/// With the scenario's own faults, and what RDMA tests say.
fn all_clues(scenario: &Scenario, clues: &[Clue], tests: &LinkTests) -> Vec<Clue> {
    let mut clues = clues.to_vec();
    clues.extend(scenario.setup.faults.iter().map(|fault| Clue {
        cause: fault.kind,
        supports: true,
        text: "the scenario lists this fault".into(),
    }));
    let shares = tests.shares(&scenario.setup);
    for (share, name) in &shares {
        let text = format!("RDMA on {name} gives {:.0}% of a healthy rate", 100.0 * share);
        // One good rail clears no other.
        clues.extend(
            (*share < SLOW_LINK || shares.len() >= scenario.setup.rails.count()).then_some(Clue {
                cause: "slow-rail",
                supports: *share < SLOW_LINK,
                text,
            }),
        );
    }
    clues
}

fn remark(case: &Case, expected: &Expected) -> Option<String> {
    let (index, Expected { high_gbs, ceiling_gbs, .. }) = (case.index, expected);
    Some(match (&case.failed, case.measured(), case.target_gbs) {
        (Some(why), ..) => format!("case {index} failed: {}", crate::error::excerpt(why)),
        _ if expected.busbw_gbs == 0.0 => return None,
        (_, Some(gbs), _) if gbs > *ceiling_gbs => format!(
            "case {index} measured {gbs:.2}, above its ceiling of {ceiling_gbs:.2}: the log or the description is wrong"
        ),
        (_, _, Some(target)) if target > *ceiling_gbs => format!(
            "case {index}: the expectation is wrong. No software reaches {target:.2}; the ceiling is {ceiling_gbs:.2}"
        ),
        (_, _, Some(target)) if target > *high_gbs => format!(
            "case {index}: the expectation is too high. Healthy clusters reach {high_gbs:.2}, not {target:.2}"
        ),
        _ => return None,
    })
}
