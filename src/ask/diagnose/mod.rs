//! Why is it slow?

mod advice;
mod given;
mod locate;
mod outliers;
mod rank;
mod suspects;

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;

pub use advice::Advice;
pub use locate::{Culprit, rail_of};
pub use outliers::OddRun;
pub use rank::{log_density, log_sum};
pub use suspects::suspects_in_node;

use crate::ask::baseline::{Expected, Likeness, Rule};
use crate::ask::check::{MeasuredVerdict, Settled};
use crate::base::error::{Error, Result};
use crate::model::cause::CauseKind;
use crate::model::scenario::{Case, Scenario};
use crate::read::Clue;
use crate::read::LinkTests;
use crate::sim::predict::{self, Evidence, Model, Trial};
use rank::CauseSearch;

const HEALTHY: &str = "healthy";
/// Advice is sought for at most this many kinds of case.
const MAX_ADVISED: usize = 24;
/// Causes are sought for at most this many culprits.
const MAX_EXPLAINED: usize = 16;
/// An RDMA test below this share of a healthy rate is evidence of a slow rail.
const SLOW_LINK: f64 = 0.85;

/// What is wrong with a cluster, if anything.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The scenario's name.
    pub name: Option<String>,
    /// `slow`; else `failed` if a run did; else `undecided` if a run is slow only on hardware that was guessed; else `inconsistent` if one is above its ceiling; else `healthy`.
    pub verdict: String,
    /// The cases that are slow, against the model or against their peers.
    pub slow_cases: Vec<usize>,
    /// Each run, beside its prediction for the design.
    pub runs: Vec<Effect>,
    /// Proven faults, then other hardware, then the likeliest; empty if it is healthy. With culprits, each one's likeliest cause.
    pub causes: Vec<Cause>,
    /// From runs on different hosts: the parts that the slow ones share.
    pub culprits: Vec<Culprit>,
    /// Settings that would beat a healthy result.
    pub advice: Vec<Advice>,
    /// Runs that failed or cannot be, and targets that a healthy cluster would miss.
    pub remarks: Vec<String>,
    /// The cases that are slow on some plausible hardware and healthy on another.
    pub undecided_cases: Vec<usize>,
    /// Runs that are far slower than their peers, and that no culprit explains.
    pub outliers: Vec<OddRun>,
}

/// One explanation of the slow runs.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Cause {
    /// A kind of fault, `pxn-skew`, `ecmp-collision`, `oversubscription`, `pfc-spreading`, `other-hardware` or `unexplained`.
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
    /// The most that fixing it could gain in any of them.
    pub gain_percent: f64,
    /// Causes that give the same figures in these runs.
    pub tied_with: Vec<String>,
    /// What logs, topology and counters say of it.
    pub evidence: Vec<String>,
    /// How to look for it directly.
    pub check: String,
    /// The run that would part it from its rivals, if one would.
    pub next_test: Option<NextTest>,
    /// A run's own log proves it, so the other causes are sought on top of it.
    pub proven: bool,
    /// The slow runs are outside what the model was validated on, so half the weight is kept for its own error.
    pub extrapolated: bool,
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
    /// Where it ran.
    pub hosts: Vec<String>,
    /// The files that hold its measurement.
    pub logs: Vec<String>,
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

#[derive(Clone)]
struct DiagnosedRun<'a> {
    case: &'a Case,
    measured: f64,
    expected: Expected,
    rule: Rule,
    is_slow: bool,
    /// It is slow only on some of the plausible hardware.
    is_undecided: bool,
    /// The model has been checked on runs like it.
    is_validated: bool,
}

impl Diagnosis {
    /// Whether no run is slow, failed, undecided or above its ceiling.
    pub fn is_healthy(&self) -> bool {
        self.verdict == HEALTHY
    }
}

impl DiagnosedRun<'_> {
    fn effect(&self, busbw_gbs: f64) -> Effect {
        Effect {
            case: self.case.index,
            busbw_gbs,
            measured_gbs: self.measured,
            healthy_gbs: self.expected.busbw_gbs,
            hosts: self.case.hosts.clone().unwrap_or_default(),
            logs: self.case.files.logs.clone(),
        }
    }
}

impl Cause {
    /// Its `cause`, unless that has been changed to one that railcast does not know.
    pub fn kind(&self) -> Option<CauseKind> {
        CauseKind::from_name(&self.cause)
    }

    pub(crate) fn is(&self, kind: CauseKind) -> bool {
        self.kind() == Some(kind)
    }

    fn unexplained(probability: f64, effects: Vec<Effect>) -> Self {
        Self {
            cause: CauseKind::Unexplained.into(),
            place: "no simulated cause fits these runs well".into(),
            probability,
            set: Vec::new(),
            gain_percent: rank::most_gain(&effects),
            effects,
            tied_with: Vec::new(),
            evidence: Vec::new(),
            check: "compare what `railcast describe` prints with the real hardware".into(),
            next_test: None,
            proven: false,
            extrapolated: false,
        }
    }
}

pub fn diagnose(
    settled: &Settled,
    clues: &[Clue],
    tests: &LinkTests,
    model: Model,
) -> Result<Diagnosis> {
    let scenario = &settled.scenario;
    let design = scenario.with_proven_faults();
    let model = model.plain();
    let cases = design.runnable_cases()?;
    if cases.iter().all(|case| case.measured().is_none() && case.failed.is_none()) {
        return Err(Error::bad_input(
            "there is no measurement to diagnose; give logs, or a case with `measured_gbs`",
        ));
    }
    let mut runs = Vec::new();
    let mut remarks = Vec::new();
    for (place, (&case, expected)) in cases.iter().zip(&settled.expected).enumerate() {
        let verdict = settled.verdict_on_figure(case, expected);
        remarks.extend(remark(case, expected, verdict, settled));
        let stretches = settled.slow_sizes.get(&case.index).into_iter().flatten();
        remarks.extend(stretches.map(|own| format!("{} {own}", case.name())));
        let counts = case.failed.is_none() && expected.busbw_gbs > 0.0;
        let Some(median) = case.measured().filter(|_| counts) else { continue };
        let slowest = case.runs().into_iter().map(|run| run.0).fold(median, f64::min);
        let rule = settled.rule(case);
        let threshold = rule.threshold_gbs(expected);
        runs.push(DiagnosedRun {
            case,
            // Of unstable runs, it is the slowest that needs a cause.
            measured: if median < threshold || slowest >= threshold { median } else { slowest },
            expected: expected.clone(),
            rule,
            is_slow: slowest < threshold,
            is_undecided: verdict == Some(MeasuredVerdict::Undecided),
            is_validated: settled.judged_row(place, case).evidence != Evidence::Extrapolated,
        });
    }
    let (culprits, outliers) = outliers::by_contrast(&mut runs, &scenario.setup);
    let inquiry = CauseSearch { design: &design, clues: &all_clues(scenario, clues, tests), model };
    let (mut causes, unaccounted) = given::proven_faults(&runs, &inquiry);
    causes.extend(given::other_hardware(&runs, settled));
    causes.extend(sought_causes(&unaccounted, &culprits, &outliers, &inquiry));

    let mut seen = BTreeSet::new();
    let advised = cases
        .iter()
        .enumerate()
        .filter(|(_, case)| advice::suits(case) && seen.insert(Likeness::with_devices(case)));
    let healthy = design.without_faults();
    let advice = advised
        .take(MAX_ADVISED)
        .flat_map(|(place, case)| {
            advice::advice(&healthy, case, &settled.rows(place, case)[case.largest_row()], model)
        })
        .collect();
    let cases_that = |holds: fn(&DiagnosedRun) -> bool| -> Vec<usize> {
        runs.iter().filter(|run| holds(run)).map(|run| run.case.index).collect()
    };
    let mut slow_cases = cases_that(|run| run.is_slow && !run.is_undecided);
    let undecided_cases = cases_that(|run| run.is_undecided);
    slow_cases.extend(
        settled.slow_sizes.keys().filter(|case| undecided_cases.binary_search(case).is_err()),
    );
    slow_cases.sort_unstable();
    slow_cases.dedup();
    let verdict = if !slow_cases.is_empty() {
        "slow"
    } else if cases.iter().any(|case| case.failed.is_some()) {
        "failed"
    } else if !undecided_cases.is_empty() {
        "undecided"
    } else if runs.iter().any(|run| run.measured > run.expected.ceiling_gbs) {
        "inconsistent"
    } else {
        HEALTHY
    };
    remarks.extend(crate::ask::check::unjudged(scenario).iter().map(ToString::to_string));
    let down =
        scenario.provenance().unused_ports.iter().filter_map(|own| own.strip_suffix(": down"));
    let down: Vec<&str> = down.filter(|_| scenario.setup.assumes("rails.count")).collect();
    if !down.is_empty() {
        remarks
            .push(format!("these ports are down, and may be meant as rails: {}", down.join(", ")));
    }
    remarks.extend(predict::note_on_trials(&cases));
    Ok(Diagnosis {
        name: scenario.name.clone(),
        verdict: verdict.into(),
        slow_cases,
        runs: runs.iter().map(|run| run.effect(run.expected.busbw_gbs)).collect(),
        causes,
        culprits,
        advice,
        remarks,
        undecided_cases,
        outliers,
    })
}

/// Each culprit's likeliest cause, then the causes of the slow runs that are left.
fn sought_causes(
    runs: &[DiagnosedRun],
    culprits: &[Culprit],
    outliers: &[OddRun],
    inquiry: &CauseSearch,
) -> Vec<Cause> {
    let mut causes = Vec::new();
    for culprit in culprits.iter().take(MAX_EXPLAINED) {
        let own: Vec<&DiagnosedRun> = runs
            .iter()
            .filter(|run| run.is_slow && culprit.cases.contains(&run.case.index))
            .collect();
        let names: Vec<&str> =
            [&culprit.name].into_iter().chain(&culprit.or).map(String::as_str).collect();
        if !own.is_empty() {
            causes.extend(
                inquiry
                    .causes(&own)
                    .into_iter()
                    .next()
                    .map(|cause| Cause { place: names.join(" or "), ..cause }),
            );
        }
    }
    let is_explained = |run: &&DiagnosedRun| {
        culprits.iter().any(|culprit| culprit.cases.contains(&run.case.index))
    };
    let mut rest: Vec<&DiagnosedRun> = runs.iter().filter(|run| !is_explained(run)).collect();
    // An outlier has a trouble of its own, which must not blur the one that the others share.
    let is_typical = |run: &&DiagnosedRun| outliers.iter().all(|odd| odd.case != run.case.index);
    if rest.iter().any(|run| run.is_slow && is_typical(run)) {
        rest.retain(is_typical);
    }
    if rest.iter().any(|run| run.is_slow) {
        causes.extend(inquiry.causes(&rest));
    }
    causes
}

/// With the scenario's own faults, and what RDMA tests say.
fn all_clues(scenario: &Scenario, clues: &[Clue], tests: &LinkTests) -> Vec<Clue> {
    let mut clues = clues.to_vec();
    clues.extend(scenario.setup.faults.iter().map(|fault| Clue {
        cause: fault.kind.into(),
        supports: true,
        log: None,
        text: "the scenario lists this fault".into(),
    }));
    let shares = tests.shares(&scenario.setup).into_iter();
    let shares = Vec::from_iter(shares.filter_map(|(_, nic)| Some((nic.share?, nic.name))));
    for (share, name) in &shares {
        let text = format!("RDMA on {name} gives {:.0}% of a healthy rate", 100.0 * share);
        // One good rail clears no other.
        if *share < SLOW_LINK || shares.len() >= scenario.setup.rails.count() {
            clues.push(Clue {
                cause: CauseKind::SlowRail,
                supports: *share < SLOW_LINK,
                log: None,
                text,
            });
        }
    }
    clues
}

fn remark(
    case: &Case,
    expected: &Expected,
    verdict: Option<MeasuredVerdict>,
    settled: &Settled,
) -> Option<String> {
    let name = case.name();
    let Expected { high_gbs, ceiling_gbs, .. } = expected;
    let is_undecided = settled
        .uncertainties
        .get(&case.index)
        .is_some_and(|uncertainty| uncertainty.is_of_target());
    let target = case.target_gbs.filter(|&target| !is_undecided && case.measured() < Some(target));
    let runs = case.runs();
    Some(match (&case.failed, verdict, target) {
        (Some(why), ..) => format!("{name} failed: {}", crate::base::error::excerpt(why)),
        _ if !case.notes.is_empty() => format!("{name}: {}", case.notes.join("; ")),
        _ if expected.busbw_gbs == 0.0 => return None,
        (_, Some(MeasuredVerdict::Inconsistent), _) => format!(
            "{name} measured {:.2}, above its ceiling of {ceiling_gbs:.2}: the log or the scenario is wrong",
            runs.iter().map(|run| run.0).fold(0.0, f64::max)
        ),
        (_, Some(MeasuredVerdict::Unstable), _) => {
            let (gbs, log) = runs.iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
            format!(
                "{name} is unstable: the median of its {} runs passes, but {log} measured {gbs:.2}",
                runs.len()
            )
        }
        (_, _, Some(target)) if target > *ceiling_gbs => format!(
            "{name}: the expectation is wrong. No software reaches {target:.2}; the ceiling is {ceiling_gbs:.2}"
        ),
        (_, _, Some(target)) if target > *high_gbs => format!(
            "{name}: the expectation is too high. Healthy clusters reach {high_gbs:.2}, not {target:.2}"
        ),
        _ => return None,
    })
}
