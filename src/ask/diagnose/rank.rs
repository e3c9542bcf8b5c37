//! Simulates each suspect, and weighs it by how well it explains all the runs together.

use rayon::prelude::*;

use super::given::{given_runs, has_setting};
use super::suspects::{Form, Suspect, suspects};
use super::{Cause, DiagnosedRun, Effect, NextTest};
use crate::ask::baseline::Likeness;
use crate::base::progress::Uncounted;
use crate::base::units::Bytes;
use crate::model::cause::CauseKind;
use crate::model::profile::{LARGE_SIZE, RANGE_Z};
use crate::model::scenario::{Case, Scenario, Statistic, overrides};
use crate::read::Clue;
use crate::sim::predict::{self, Model, Trial};

/// More runs than this add time and no knowledge; the slowest and the most varied are taken.
const MAX_RUNS: usize = 12;
/// A fault's own model is rougher than the healthy one: it may be off by this part of its effect.
const ROUGHNESS: f64 = 0.12;
/// A site may be much closer to the model than the published ones: parts of their error, and how likely each is.
const CLOSENESS: [(f64, f64); 2] = [(1.0, 0.8), (0.25, 0.2)];
/// What an unknown cause may do to a figure, in logarithms. Its odds are 1.
const UNKNOWN_EFFECT: f64 = 0.8;
/// The same for staging through the host, beyond what its rough model predicts.
const STAGING_EFFECT: f64 = 0.4;
const CLUE_ODDS: f64 = 30.0;
/// Figures closer than this cannot be told apart.
const ALIKE: f64 = 0.04;
/// A test must part two causes by more than this.
const APART: f64 = 0.12;
const MAX_CAUSES: usize = 7;
/// Where the model has not been checked on such runs, the causes share this weight. The rest is for its own error.
const UNVALIDATED_WEIGHT: f64 = 0.5;

/// One figure that was measured.
struct MeasuredFigure {
    measured: f64,
    sigma: f64,
    /// The sizes of one sweep err together.
    weight: f64,
}

/// A run, and which of its rows are looked at: its own figure first.
struct SampledRun<'a> {
    run: &'a DiagnosedRun<'a>,
    sizes: Option<Vec<Bytes>>,
    figures: Vec<MeasuredFigure>,
}

struct WeighedSuspect<'a> {
    suspect: &'a Suspect,
    form: Form,
    /// By sample, then by figure.
    predicted: Vec<Vec<f64>>,
    log_weight: f64,
}

pub struct CauseSearch<'a> {
    pub design: &'a Scenario,
    pub clues: &'a [Clue],
    pub model: Model<'a>,
}

/// The logarithm of a Student t density with four degrees of freedom, but for a constant.
pub fn log_density(miss: f64, sigma: f64) -> f64 {
    -sigma.ln() - 2.5 * ((miss / sigma).powi(2) / 4.0).ln_1p()
}

pub fn log_sum(logs: impl Iterator<Item = f64> + Clone) -> f64 {
    let most = logs.clone().fold(f64::NEG_INFINITY, f64::max);
    most + logs.map(|log| (log - most).exp()).sum::<f64>().ln()
}

impl<'a> SampledRun<'a> {
    fn of(run: &'a DiagnosedRun<'a>, model: Model) -> Self {
        let case = run.case;
        let sigma = |size: Bytes| {
            let [low, high] = predict::band_of(model.profile, case, size);
            ((high / low).ln() / (2.0 * RANGE_Z)).max(0.01)
        };
        let largest = case.sizes[case.largest_row()];
        let mut figures =
            vec![MeasuredFigure { measured: run.measured, sigma: sigma(largest), weight: 1.0 }];
        let sizes = (case.statistic == Statistic::Largest && !case.is_concurrent()).then(|| {
            let mut sizes = vec![largest];
            for most in [Bytes::kib(4), Bytes::mib(16)] {
                let below = (0..case.sizes.len())
                    .filter(|&row| case.sizes[row] <= most)
                    .max_by_key(|&row| case.sizes[row]);
                let Some((size, measured)) =
                    below.and_then(|row| Some((case.sizes[row], case.measured_at(row)?)))
                else {
                    continue;
                };
                if measured > 0.0 && !sizes.contains(&size) {
                    figures.push(MeasuredFigure { measured, sigma: sigma(size), weight: 0.5 });
                    sizes.push(size);
                }
            }
            sizes
        });
        Self { run, sizes, figures }
    }
}

impl CauseSearch<'_> {
    fn model_for(&self, form: &Form) -> Model<'_> {
        Model { seed: self.model.seed.wrapping_add(form.seed), seeds: Some(1), ..self.model }
    }

    fn predict(&self, samples: &[SampledRun], form: &Form) -> Option<Vec<Vec<f64>>> {
        let uncounted = self.model.progress.map(Uncounted);
        let model =
            Model { progress: uncounted.as_ref().map(|own| own as _), ..self.model_for(form) };
        let figures = |sample: &SampledRun| {
            let rows = model
                .what_if_faulty(self.design, sample.run.case, &form.keys, sample.sizes.as_deref())
                .ok()?;
            Some(match sample.sizes {
                Some(_) => rows.iter().map(|row| row.busbw_gbs).collect(),
                None => vec![sample.run.case.reduce(|row| rows[row].busbw_gbs)],
            })
        };
        samples.iter().map(figures).collect()
    }

    /// What one run's log shows says nothing of another run.
    fn clues_on<'c>(
        &'c self,
        suspect: &'c Suspect,
        samples: &'c [SampledRun],
    ) -> impl Iterator<Item = &'c Clue> {
        let is_of_slow_run = |log: &String| {
            samples.iter().any(|own| own.run.is_slow && own.run.case.files.logs.contains(log))
        };
        self.clues.iter().filter(move |clue| {
            clue.cause == suspect.cause && clue.log.as_ref().is_none_or(is_of_slow_run)
        })
    }

    /// Likeliest first.
    pub fn causes(&self, runs: &[&DiagnosedRun]) -> Vec<Cause> {
        let samples: Vec<SampledRun> =
            chosen(runs).into_iter().map(|run| SampledRun::of(run, self.model)).collect();
        let widest = samples
            .iter()
            .map(|sample| sample.run.case)
            .max_by_key(|case| case.nodes)
            .expect("a run is slow");
        let as_designed = Form::default();
        let is_sampled = samples.iter().any(|sample| predict::is_tried_by_sample(sample.run.case));
        let suspects = suspects(widest, is_sampled);
        let healthy = self.predict(&samples, &as_designed).unwrap_or_default();
        let forms: usize = suspects.iter().map(|suspect| suspect.forms.len()).sum();
        self.model.progress.inspect(|progress| progress.add_work(forms as f64));
        let mut candidates: Vec<WeighedSuspect> = suspects
            .par_iter()
            .with_max_len(1)
            .filter_map(|suspect| self.weigh(suspect, &samples, &healthy))
            .collect();
        let of_any_loss = |effect: f64| {
            let density = |(figure, healthy): (&MeasuredFigure, f64)| {
                figure.weight
                    * log_density((figure.measured / healthy).ln(), effect.hypot(figure.sigma))
            };
            figures(&samples, &healthy).map(density).sum::<f64>()
        };
        let unknown = of_any_loss(UNKNOWN_EFFECT);
        // GDR that the scenario has off cannot be simulated as a fault, but it may cost more than was predicted.
        let is_staged = |case: &Case| {
            case.nodes > case.setup.node.nvlink_domain_nodes
                && case.setup.rails.link.rdma
                && !case.setup.rails.gdr
        };
        let slow = || samples.iter().map(|sample| sample.run).filter(|run| run.is_slow);
        let staged = slow().all(|run| is_staged(run.case)).then(|| of_any_loss(STAGING_EFFECT));
        let total =
            log_sum(candidates.iter().map(|own| own.log_weight).chain([unknown]).chain(staged));
        candidates.sort_by(|a, b| b.log_weight.total_cmp(&a.log_weight));
        candidates.truncate(MAX_CAUSES);
        let mut trials = Trial::on_hardware_of(widest);
        trials.retain(|trial| {
            trial.size_bytes >= LARGE_SIZE.0
                && !given_runs(self.design).any(|case| is_run_of(trial, case))
        });
        let is_validated = staged.is_none() && slow().all(|run| run.is_validated);
        let weight = if is_validated { 1.0 } else { UNVALIDATED_WEIGHT };
        let outcomes: Vec<Vec<Option<f64>>> =
            candidates.par_iter().map(|own| self.outcomes(&own.form, &trials)).collect();
        let cause = |(place, own): (usize, &WeighedSuspect)| {
            let is_alike = |other: &&WeighedSuspect| {
                let pairs = own.predicted.iter().zip(&other.predicted);
                other.suspect.cause != own.suspect.cause
                    && pairs.into_iter().all(|(a, b)| (a[0] / b[0]).ln().abs() < ALIKE)
            };
            let effect = |(sample, own): (&SampledRun, &Vec<f64>)| sample.run.effect(own[0]);
            let effects: Vec<Effect> = samples.iter().zip(&own.predicted).map(effect).collect();
            Cause {
                cause: own.suspect.cause.into(),
                place: own.form.place.clone(),
                probability: weight * (own.log_weight - total).exp(),
                extrapolated: !is_validated,
                set: overrides(&own.form.keys),
                gain_percent: most_gain(&effects),
                effects,
                tied_with: candidates
                    .iter()
                    .filter(is_alike)
                    .map(|other| other.suspect.cause.into())
                    .collect(),
                proven: false,
                evidence: self
                    .clues_on(own.suspect, &samples)
                    .map(|clue| clue.text.clone())
                    .collect(),
                check: own.suspect.check.into(),
                next_test: next_test(place, &candidates, &trials, &outcomes),
            }
        };
        let mut causes: Vec<Cause> = candidates.iter().enumerate().map(cause).collect();
        let of_no_form = |log_weight: f64| {
            let as_measured = samples.iter().map(|sample| sample.run.effect(sample.run.measured));
            Cause {
                extrapolated: !is_validated,
                ..Cause::unexplained(weight * (log_weight - total).exp(), as_measured.collect())
            }
        };
        causes.push(of_no_form(unknown));
        causes.extend(staged.map(|log_weight| Cause {
            cause: CauseKind::GdrOff.into(),
            place: "as the scenario states, but costing more than is predicted".into(),
            check: "turn GPUDirect RDMA on, if the hardware allows it".into(),
            ..of_no_form(log_weight)
        }));
        causes.sort_by(|a, b| b.probability.total_cmp(&a.probability));
        // The first three are kept however poor, because the model of a fault can be wrong.
        let kept = causes
            .iter()
            .enumerate()
            .take_while(|(place, own)| *place < 3 || own.probability > 0.01 * weight)
            .count();
        let ties: Vec<String> =
            causes[..kept].iter().flat_map(|own| own.tied_with.clone()).collect();
        causes
            .into_iter()
            .enumerate()
            .filter(|(place, own)| *place < kept || ties.contains(&own.cause))
            .map(|own| own.1)
            .collect()
    }

    /// A suspect in its likeliest form. Its weight is the mean over the forms that slow a slow run, so
    /// one that could explain anything gains nothing by that.
    fn weigh<'s>(
        &self,
        suspect: &'s Suspect,
        samples: &[SampledRun],
        healthy: &[Vec<f64>],
    ) -> Option<WeighedSuspect<'s>> {
        // Staging through the host may cost far more than is predicted, so any loss makes it a suspect.
        let (staging_sigma, least_loss) =
            if suspect.cause == CauseKind::GdrOff { (STAGING_EFFECT, 1e-3) } else { (0.0, ALIKE) };
        let weigh = |form: &Form| {
            let predicted = self.predict(samples, form);
            self.model.progress.inspect(|progress| progress.advance(1.0));
            let predicted = predicted?;
            let slows = |(sample, (own, healthy)): (&SampledRun, (&Vec<f64>, &Vec<f64>))| {
                sample.run.is_slow && own[0] < healthy[0] * (1.0 - least_loss)
            };
            samples.iter().zip(predicted.iter().zip(healthy)).any(slows).then_some(())?;
            let fit = |&(closeness, chance): &(f64, f64)| {
                let density = |((figure, own), healthy): ((&MeasuredFigure, f64), &f64)| {
                    figure.weight
                        * log_density(
                            (figure.measured / own).ln(),
                            closeness
                                * figure
                                    .sigma
                                    .hypot(ROUGHNESS * (own / healthy).ln())
                                    .hypot(staging_sigma),
                        )
                };
                chance.ln()
                    + figures(samples, &predicted)
                        .zip(healthy.iter().flatten())
                        .map(density)
                        .sum::<f64>()
            };
            Some(WeighedSuspect {
                suspect,
                form: form.clone(),
                log_weight: log_sum(CLOSENESS.iter().map(fit)),
                predicted,
            })
        };
        let forms: Vec<WeighedSuspect> = suspect.forms.par_iter().filter_map(weigh).collect();
        let clues = self.clues_on(suspect, samples);
        // One clue for it outweighs any against.
        let odds = match clues.map(|clue| clue.supports).max() {
            Some(true) => suspect.odds * CLUE_ODDS,
            Some(false) => suspect.odds / CLUE_ODDS,
            None => suspect.odds,
        };
        let all_odds: f64 = forms.iter().map(|own| own.form.odds()).sum();
        let log_weight = log_sum(forms.iter().map(|own| own.log_weight + own.form.odds().ln()))
            + (odds / all_odds).ln();
        forms
            .into_iter()
            .reduce(|best, next| if next.log_weight > best.log_weight + 1e-6 { next } else { best })
            .map(|best| WeighedSuspect { log_weight, ..best })
    }

    fn outcomes(&self, form: &Form, trials: &[Trial]) -> Vec<Option<f64>> {
        let probe = self.design.probe();
        let model = self.model_for(form);
        let outcome = |trial: &Trial| {
            let probe = probe.as_ref().ok()?;
            let mut keys = trial.keys();
            keys.extend(form.keys.clone());
            let rows =
                model.what_if_faulty(probe, probe.cases[0].as_ref().ok()?, &keys, None).ok()?;
            Some(rows[0].busbw_gbs)
        };
        trials.iter().map(outcome).collect()
    }
}

/// Whether a case is already a large run of a trial.
fn is_run_of(trial: &Trial, case: &Case) -> bool {
    (trial.op.as_str(), trial.nodes, trial.use_gpus.len())
        == (case.op.name(), case.nodes, case.gpus.len())
        && (case.sizes[case.largest_row()] >= LARGE_SIZE || case.failed.is_some())
        && trial.env.iter().all(|setting| has_setting(case, setting))
}

fn figures<'a>(
    samples: &'a [SampledRun],
    predicted: &'a [Vec<f64>],
) -> impl Iterator<Item = (&'a MeasuredFigure, f64)> {
    samples.iter().flat_map(|sample| &sample.figures).zip(predicted.iter().flatten().copied())
}

pub fn most_gain(effects: &[Effect]) -> f64 {
    effects
        .iter()
        .map(|own| 100.0 * (own.healthy_gbs / own.busbw_gbs.max(own.measured_gbs) - 1.0))
        .fold(0.0, f64::max)
}

/// Of each shape, the run in the middle; then the slowest of those, and some from across the rest.
fn chosen<'a>(runs: &[&'a DiagnosedRun<'a>]) -> Vec<&'a DiagnosedRun<'a>> {
    let share = |run: &&DiagnosedRun| run.measured / run.expected.busbw_gbs;
    let shape = |run: &&DiagnosedRun<'a>| (Likeness::with_devices(run.case), run.is_slow);
    let mut runs = runs.to_vec();
    runs.sort_by(|a, b| shape(a).cmp(&shape(b)).then(share(a).total_cmp(&share(b))));
    let mut kinds: Vec<&DiagnosedRun> =
        runs.chunk_by(|a, b| shape(a) == shape(b)).map(|same| same[same.len() / 2]).collect();
    kinds.sort_by(|a, b| b.is_slow.cmp(&a.is_slow).then(share(a).total_cmp(&share(b))));
    let rest = kinds.split_off(kinds.len().min(MAX_RUNS / 2));
    kinds.extend(rest.iter().step_by(rest.len().div_ceil(MAX_RUNS / 2).max(1)));
    kinds
}

/// The run that parts a candidate from the likeliest of its rivals.
fn next_test(
    own: usize,
    candidates: &[WeighedSuspect],
    trials: &[Trial],
    outcomes: &[Vec<Option<f64>>],
) -> Option<NextTest> {
    let test = |(place, run): (usize, &Trial)| {
        let busbw_gbs = outcomes[own][place]?;
        let parted = |rival: usize| {
            Some((
                rival,
                outcomes[rival][place].filter(|gbs| (gbs / busbw_gbs).ln().abs() > APART)?,
            ))
        };
        let rivals: Vec<(usize, f64)> = (0..candidates.len()).filter_map(parted).collect();
        let score = rivals.iter().map(|&(rival, _)| 0.5f64.powi(rival as i32)).sum::<f64>();
        let rivals = rivals
            .into_iter()
            .map(|(rival, gbs)| (candidates[rival].suspect.cause.into(), gbs))
            .collect();
        (score > 0.0).then(|| (score, NextTest { run: run.clone(), busbw_gbs, rivals }))
    };
    trials
        .iter()
        .enumerate()
        .filter_map(test)
        .reduce(|best, next| if next.0 > best.0 { next } else { best })
        .map(|best| best.1)
}
