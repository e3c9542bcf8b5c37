//! What each fault of one node would cost in a run, and which of them a bad host's runs look like.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::runs::RunStatus;
use super::trials::{HostSetTest, Ledger, PAIRS};
use crate::ask::diagnose::{log_density, log_sum, rail_of, suspects_in_node};
use crate::model::cause::CauseKind;
use crate::model::cluster::Cluster;
use crate::model::scenario::{Case, Keys, Scenario};
use crate::sim::predict::{Evidence, Model};

/// Each takes some fifty simulations.
const MAX_TESTS: usize = 6;
/// How far a run may be from a simulated fault, in logarithms: this, and this share of the fault's effect.
const MISFIT: (f64, f64) = (0.02, 0.25);
/// The same for a cause that was not simulated.
const UNKNOWN_EFFECT: f64 = 0.8;
/// A cause with this share of the likeliest one's weight is named beside it.
const RIVAL: f64 = 0.25;

/// One fault in one severity.
pub struct FaultEffect {
    pub cause: CauseKind,
    pub place: String,
    odds: f64,
    check: &'static str,
    /// What is left of a run's busbw; none if it cannot be simulated.
    pub share: Option<f64>,
}

/// What is left of a case's busbw at its largest size under each of some faults, and whether its prediction is validated.
pub fn shares_left(
    design: &Scenario,
    case: &Case,
    faults: &[&Keys],
    model: Model,
) -> (Vec<Option<f64>>, bool) {
    let sizes = [case.sizes[case.largest_row()]];
    let model = Model { seeds: Some(1), ..model };
    let predict = |keys: &Keys| model.what_if(design, case, keys, Some(&sizes)).ok()?.pop();
    let healthy = predict(&Keys::new());
    let share = |keys: &&Keys| Some(predict(keys)?.busbw_gbs / healthy.as_ref()?.busbw_gbs);
    (
        faults.par_iter().map(share).collect(),
        healthy.as_ref().is_some_and(|row| row.evidence != Evidence::Extrapolated),
    )
}

/// Of the faults of a case's last node, in an order that hangs only on the hardware.
pub fn effects(design: &Scenario, case: &Case, model: Model) -> (Vec<FaultEffect>, bool) {
    let node = Cluster::hosting(&[case], model.seed)
        .ok()
        .and_then(|(_, own)| own[0].nodes.last().map(|node| node.index()));
    let suspects = suspects_in_node(case, node.unwrap_or(0));
    let forms = || {
        suspects.iter().flat_map(|suspect| suspect.forms.iter().map(move |form| (suspect, form)))
    };
    let (shares, is_validated) =
        shares_left(design, case, &Vec::from_iter(forms().map(|own| &own.1.keys)), model);
    let effects = forms().zip(shares).map(|((suspect, form), share)| FaultEffect {
        cause: suspect.cause,
        place: form.place.trim_start_matches("one node").trim_start_matches([',', ' ']).into(),
        odds: suspect.odds * form.odds() / suspect.forms.iter().map(|own| own.odds()).sum::<f64>(),
        check: suspect.check,
        share,
    });
    (effects.collect(), is_validated)
}

pub struct HostCause {
    pub cause: String,
    pub adapter: Option<String>,
    pub sentence: Option<String>,
}

/// Simulates each test once, however many hosts are bad.
pub struct Explainer<'a> {
    ledger: &'a Ledger<'a>,
    scenario: &'a Scenario,
    model: Model<'a>,
    design: Option<Scenario>,
    by_test: BTreeMap<usize, (Vec<FaultEffect>, bool)>,
}

impl<'a> Explainer<'a> {
    pub fn new(ledger: &'a Ledger<'a>, scenario: &'a Scenario, model: Model<'a>) -> Self {
        Self { ledger, scenario, model, design: None, by_test: BTreeMap::new() }
    }

    /// `against` are the trials that count against a host.
    pub fn explain(&mut self, host: usize, against: &[&HostSetTest]) -> HostCause {
        let ledger = self.ledger;
        let runs = || {
            against
                .iter()
                .flat_map(|trial| &trial.runs)
                .map(|&run| &ledger.runs[run])
                .filter(|run| run.is_bad())
        };
        let errors = runs()
            .filter(|run| run.accused(ledger.roster) == Some(host))
            .filter_map(|run| run.case.files.error.as_ref());
        let error = errors.max_by_key(|error| (error.is_local, error.adapter.is_some()));
        let rails: BTreeSet<Option<String>> = runs()
            .filter(|run| !ledger.tests[run.test].is_of_whole_nodes())
            .map(|run| rail_of(run.case))
            .collect();
        let has_sound_rail = ledger.trials_of(host).filter(|trial| trial.is_good()).any(|trial| {
            let rail = rail_of(ledger.tests[trial.test].case);
            rail.is_some() && !rails.contains(&rail)
        });
        let rail = rails.first().cloned().flatten().filter(|_| rails.len() == 1 && has_sound_rail);
        let failure = runs().find_map(|run| {
            if let RunStatus::Failed(why) = &run.outcome { Some(why) } else { None }
        });
        let proven = runs().find_map(|run| run.case.proven_faults.first());
        let (cause, sentence) = match (failure, proven, &rail) {
            _ if runs().any(|run| run.gave_wrong_values()) => (CauseKind::WrongValues, None),
            (Some(why), ..) => {
                (if why.contains("hung") { CauseKind::Hang } else { CauseKind::Crash }, None)
            }
            (_, Some(fault), _) => {
                (fault.kind.into(), Some(format!("A log proves {}.", fault.kind)))
            }
            (_, _, Some(rail)) => (
                CauseKind::SlowRail,
                Some(format!(
                    "Of its single-rail runs, only those over {rail} are slow or failed."
                )),
            ),
            _ => self.by_simulation(host, against),
        };
        let of_error = error.map(|error| {
            let adapter = error
                .adapter
                .as_ref()
                .map_or(String::new(), |name| format!(" and its adapter {name}"));
            format!("An error names it{adapter}, at {}: {}", error.place, error.text)
        });
        HostCause {
            cause: cause.into(),
            adapter: error.and_then(|error| error.adapter.clone()).or(rail),
            sentence: of_error.or(sentence),
        }
    }

    /// By test, the median share that a host's own small runs keep.
    fn shares(&self, host: usize, against: &[&HostSetTest]) -> BTreeMap<usize, f64> {
        let (ledger, mut by_test) = (self.ledger, BTreeMap::<usize, Vec<f64>>::new());
        let is_bad_in = |test: usize| against.iter().any(|trial| trial.test == test);
        let passed =
            ledger.trials_of(host).filter(|trial| trial.is_good() && !is_bad_in(trial.test));
        for trial in against.iter().copied().chain(passed).filter(|trial| trial.tier <= PAIRS) {
            let runs = if trial.is_bad() { &trial.bad } else { &trial.runs };
            let test = &ledger.tests[trial.test];
            if test.is_of_whole_nodes() && test.case.nodes <= 2 {
                by_test
                    .entry(trial.test)
                    .or_default()
                    .extend(runs.iter().filter_map(|&run| ledger.runs[run].share()));
            }
        }
        let median = |(test, mut all): (usize, Vec<f64>)| {
            all.sort_by(f64::total_cmp);
            Some((test, *all.get(all.len() / 2)?))
        };
        by_test.into_iter().filter_map(median).collect()
    }

    fn by_simulation(
        &mut self,
        host: usize,
        against: &[&HostSetTest],
    ) -> (CauseKind, Option<String>) {
        let mut shares = self.shares(host, against);
        for &test in shares.keys() {
            if !self.by_test.contains_key(&test) && self.by_test.len() < MAX_TESTS {
                let design = self.design.get_or_insert_with(|| self.scenario.without_faults());
                self.by_test
                    .insert(test, effects(design, self.ledger.tests[test].case, self.model));
            }
        }
        shares.retain(|test, _| self.by_test.contains_key(test));
        let is_slow = |trial: &&HostSetTest| {
            shares.contains_key(&trial.test) && self.ledger.worst(trial).outcome == RunStatus::Slow
        };
        let Some(first) = against.iter().copied().find(is_slow) else {
            return (CauseKind::Unexplained, None);
        };
        let mut by_cause = BTreeMap::<CauseKind, Vec<(f64, &FaultEffect)>>::new();
        for (form, effect) in self.by_test[&first.test].0.iter().enumerate() {
            let fit = |(test, share): (&usize, &f64)| {
                let own = self.by_test[test].0.get(form)?.share?;
                Some(log_density((share / own).ln(), MISFIT.0.hypot(MISFIT.1 * own.ln())))
            };
            let slows = effect.share.is_some_and(|share| share < 1.0 - MISFIT.0);
            if let Some(fit) = shares.iter().map(fit).sum::<Option<f64>>().filter(|_| slows) {
                by_cause.entry(effect.cause).or_default().push((fit + effect.odds.ln(), effect));
            }
        }
        let weigh = |forms: Vec<(f64, &FaultEffect)>| {
            (log_sum(forms.iter().map(|own| own.0)), forms[0].1.cause, forms[0].1.check)
        };
        let mut ranked: Vec<_> = by_cause.into_values().map(weigh).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.name().cmp(b.1.name())));
        let unknown: f64 =
            shares.values().map(|share| log_density(share.ln(), UNKNOWN_EFFECT)).sum();
        let Some(&(best, cause, check)) = ranked.first().filter(|own| own.0 > unknown) else {
            return (
                CauseKind::Unexplained,
                Some("None of the faults that railcast simulates would give these figures.".into()),
            );
        };
        let rivals = Vec::from_iter(ranked[1..].iter().filter(|own| own.0 > best + RIVAL.ln()));
        let other_checks: String =
            rivals.iter().map(|own| format!(" If that finds nothing, {}.", own.2)).collect();
        let rivals = if rivals.is_empty() {
            String::new()
        } else {
            let causes = Vec::from_iter(rivals.iter().map(|own| own.1.in_words()));
            format!(", or else that {}", causes.join(" or "))
        };
        let is_validated = shares.keys().all(|test| self.by_test[test].1);
        let caveat = if is_validated {
            ""
        } else {
            ", though the model has not been checked on such hardware"
        };
        (
            cause,
            Some(format!(
                "The likeliest cause is that {}{rivals}{caveat}. To check, {check}.{other_checks}",
                cause.in_words()
            )),
        )
    }
}
