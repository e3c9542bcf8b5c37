//! What is given before any cause is sought: faults that a log proves, other hardware than assumed, and the runs.

use std::collections::BTreeMap;

use super::rank::{CauseSearch, most_gain};
use super::suspects::suspects;
use super::{Cause, DiagnosedRun, Effect};
use crate::ask::baseline::{Expected, Likeness};
use crate::ask::check::{Possibility, Settled};
use crate::base::error::folded;
use crate::model::cause::CauseKind;
use crate::model::scenario::FaultKind;
use crate::model::scenario::Keys;
use crate::model::scenario::{Case, Scenario, overrides};

/// A cause for each kind of fault that the log of a slow run proves; and the runs, of which those
/// that such a fault fully explains are no longer slow.
pub fn proven_faults<'a>(
    runs: &[DiagnosedRun<'a>],
    inquiry: &CauseSearch,
) -> (Vec<Cause>, Vec<DiagnosedRun<'a>>) {
    let mut runs = runs.to_vec();
    let mut with_fault = BTreeMap::new();
    let mut by_kind = BTreeMap::<FaultKind, Cause>::new();
    for run in runs.iter_mut().filter(|run| run.is_slow && !run.case.proven_faults.is_empty()) {
        let case = run.case;
        let kinds: Vec<FaultKind> = case.proven_faults.iter().map(|fault| fault.kind).collect();
        let expected =
            with_fault.entry((Likeness::with_devices(case), kinds.clone())).or_insert_with(|| {
                let rows = inquiry.model.what_if(inquiry.design, case, &Keys::new(), None);
                rows.map_or(run.expected.clone(), |rows| Expected::of(case, &rows))
            });
        for kind in kinds {
            let cause = by_kind.entry(kind).or_insert_with(|| Cause {
                cause: kind.into(),
                place: "as its own log shows".into(),
                set: vec![format!("fault=[{{ kind = '{kind}' }}]")],
                check: suspects(case, false)
                    .into_iter()
                    .find(|own| own.cause == kind.into())
                    .map_or("", |own| own.check)
                    .into(),
                proven: true,
                ..Cause::unexplained(1.0, Vec::new())
            });
            let place =
                case.files.read.get(&kind.name().replace('-', "_")).or(case.files.logs.first());
            cause.evidence.extend(place.map(|place| format!("{place}: {}", what_it_shows(kind))));
            cause.effects.push(run.effect(expected.busbw_gbs));
            cause.gain_percent = most_gain(&cause.effects);
        }
        // A frozen threshold is for a healthy run, so it is scaled by what the fault takes.
        let left =
            if run.rule.is_frozen() { expected.busbw_gbs / run.expected.busbw_gbs } else { 1.0 };
        run.is_slow = run.measured < left * run.rule.threshold_gbs(expected);
    }
    (by_kind.into_values().collect(), runs)
}

fn what_it_shows(kind: FaultKind) -> &'static str {
    match kind {
        FaultKind::TcpFallback => "NCCL connects by sockets, and not by RDMA",
        FaultKind::GdrOff => "no connection uses GPUDirect RDMA (GDR)",
        _ => "NCCL has no NVLS channels, though other runs have",
    }
}

/// The plausible hardware on which most of the undecided runs would be healthy.
pub fn other_hardware(runs: &[DiagnosedRun], settled: &Settled) -> Option<Cause> {
    let undecided = || {
        runs.iter()
            .filter(|run| run.is_undecided)
            .map(|run| (run, &settled.uncertainties[&run.case.index]))
    };
    let (first_run, first) = undecided().next()?;
    let mut excused = BTreeMap::<Vec<String>, Vec<(&DiagnosedRun, &Possibility)>>::new();
    for (run, uncertainty) in undecided() {
        for own in uncertainty.excuses() {
            excused.entry(overrides(&own.set)).or_default().push((run, own));
        }
    }
    // Of those that excuse as many, the likeliest; they come in that order.
    let in_order = undecided()
        .take(16)
        .flat_map(|(_, uncertainty)| uncertainty.excuses())
        .map(|own| overrides(&own.set));
    let best = in_order
        .reduce(|best, next| if excused[&next].len() > excused[&best].len() { next } else { best });
    let (place, effects): (String, Vec<Effect>) = match &best {
        Some(set) => (
            set.join(" "),
            excused[set].iter().map(|(run, own)| run.effect(own.busbw_gbs)).collect(),
        ),
        None => ("a GPU that has no model".into(), vec![first_run.effect(first_run.measured)]),
    };
    let on_measurement = first.hangs_on.iter().filter(|own| own.of == "measurement");
    Some(Cause {
        cause: CauseKind::OtherHardware.into(),
        place,
        set: best.unwrap_or_default(),
        evidence: vec!["no file shows this part of the hardware, so it was guessed".into()],
        check: format!("run `{}`, and give its output with the logs", first.settled_by),
        gain_percent: 0.0,
        ..Cause::unexplained(
            first.excuses().count() as f64 / on_measurement.count() as f64,
            effects,
        )
    })
}

/// The runs that were made, whether or not they finished. None is to be suggested again.
pub fn given_runs(scenario: &Scenario) -> impl Iterator<Item = &Case> {
    scenario
        .cases
        .iter()
        .flatten()
        .filter(|case| case.measured().is_some() || case.failed.is_some())
}

/// Whether a case ran with a `NAME=VALUE`, in any letter case.
pub fn has_setting(case: &Case, setting: &str) -> bool {
    let algorithm = case.algorithm.as_ref().map(|name| format!("NCCL_ALGO={}", name.value));
    case.settings().into_iter().chain(algorithm).any(|own| folded(&own) == folded(setting))
}
