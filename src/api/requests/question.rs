//! The questions about one scenario: the files of each, and its answer.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::guard::{Guard, ending};
use super::{Answer, Notice, Opened, Request};
use crate::api::files::write::OutputKind;
use crate::api::{Scenario, Slurm, Vary};
use crate::{Baseline, Checked, Error, Export, Render, Result, SizeSweep};

/// A command, with those of its flags that do not say how its scenario is read.
#[allow(missing_docs, reason = "each is the command or the flag of its name")]
pub enum Question {
    Predict { sizes: Option<SizeSweep>, compare_algorithms: bool },
    Check { junit: Option<PathBuf>, letter: Option<PathBuf>, exit_zero: bool },
    Baseline { false_reject: f64, fleet: bool, exports: Exports },
    Suite { size: Option<String>, output: Option<PathBuf> },
    Accept { retest: Option<PathBuf>, exit_zero: bool },
    Sweep { vary: Vary, slurm: Option<Slurm> },
    Search { vary: Vary, prices: Option<PathBuf>, within: Option<f64> },
    Step { traces: Vec<PathBuf>, timeline: Option<PathBuf> },
    Diagnose { exit_zero: bool },
    Calibrate { output: Option<PathBuf> },
    Describe { other: Option<Arc<Opened>> },
}

/// The files that thresholds can be written to.
#[allow(missing_docs, reason = "each is the flag of its name")]
pub struct Exports {
    pub freeze: Option<PathBuf>,
    pub table: Option<PathBuf>,
    pub superbench: Option<PathBuf>,
    pub superbench_rules: Option<PathBuf>,
    pub superbench_label: Option<String>,
    pub nhc: Option<PathBuf>,
    pub min_bw: Option<PathBuf>,
}

impl Exports {
    fn wanted(&self) -> impl Iterator<Item = (&PathBuf, Export, OutputKind)> {
        let label = || self.superbench_label.clone();
        let all = [
            (&self.freeze, Export::Frozen, OutputKind::Frozen),
            (&self.table, Export::Targets, OutputKind::Thresholds),
            (&self.superbench, Export::SuperBench(label()), OutputKind::SuperBench),
            (&self.superbench_rules, Export::SuperBenchRules(label()), OutputKind::SuperBenchRules),
            (&self.nhc, Export::Nhc, OutputKind::Nhc),
            (&self.min_bw, Export::MinBw, OutputKind::MinBw),
        ];
        all.into_iter().filter_map(|(path, form, kind)| Some((path.as_ref()?, form, kind)))
    }

    fn of(&self, baseline: &Baseline) -> Result<Vec<(PathBuf, Vec<u8>)>> {
        self.wanted()
            .map(|(path, form, _)| Ok((path.clone(), baseline.export(&form)?.into())))
            .collect()
    }
}

impl Question {
    /// Adds the files that it reads and writes to those of its scenario.
    pub(super) fn files(&self, mut guard: Guard) -> Guard {
        match self {
            Self::Check { junit, letter, .. } => {
                guard.add_output(junit, OutputKind::Junit);
                guard.add_output(letter, OutputKind::Letter);
            }
            Self::Baseline { exports, .. } => {
                guard.outputs.extend(exports.wanted().map(|(path, _, kind)| (path.clone(), kind)));
            }
            Self::Suite { output, .. } => guard.scenario = output.clone(),
            Self::Accept { retest, .. } => guard.add_output(retest, OutputKind::Retest),
            Self::Sweep { slurm: Some(slurm), .. } => guard.shards = Some(slurm.folder.clone()),
            Self::Search { prices: Some(prices), .. } => guard.add_input(prices),
            Self::Step { traces, timeline } => {
                traces.iter().for_each(|trace| guard.add_input(trace));
                guard.add_output(timeline, OutputKind::Timeline);
            }
            Self::Calibrate { output } => guard.add_output(output, OutputKind::Profile),
            Self::Describe { other: Some(other) } => {
                guard.inputs.extend_from_slice(&other.guard.inputs);
            }
            Self::Predict { .. }
            | Self::Sweep { .. }
            | Self::Search { .. }
            | Self::Diagnose { .. }
            | Self::Describe { .. } => {}
        }
        guard
    }

    pub(super) fn answer(&self, mut scenario: Scenario, request: &Request) -> Result<Answer> {
        let text = scenario.text().to_owned();
        let mut answer = match self {
            Self::Predict { sizes, compare_algorithms } => {
                scenario.options.compare_algorithms = *compare_algorithms;
                Answer::new(match sizes {
                    Some(sizes) => scenario.predict_sizes(sizes)?,
                    None => scenario.predict()?,
                })
            }
            Self::Check { junit, letter, exit_zero } => check(scenario, junit, letter, *exit_zero)?,
            Self::Baseline { false_reject, fleet, exports } => {
                baseline(&scenario, *false_reject, *fleet, exports)?
            }
            Self::Suite { size, output } => {
                let mut suite = scenario.suite(size.as_deref())?;
                suite.is_saved = output.is_some();
                request.deliver(&suite.scenario, output.as_deref())?;
                Answer::new(suite)
            }
            Self::Accept { retest, exit_zero } => {
                let acceptance = scenario.accept()?;
                let fails = !exit_zero && !acceptance.passes();
                let retest = retest.clone().map(|path| (path, acceptance.retest_scenario().into()));
                let mut answer = Answer::new(acceptance).failing_if(fails);
                answer.files.extend(retest);
                answer
            }
            Self::Sweep { vary, slurm: None } => Answer::new(scenario.sweep(vary)?),
            Self::Sweep { vary, slurm: Some(slurm) } => {
                let tell = |step: &str| (request.tell)(Notice::Step(step));
                Answer::new(scenario.sweep_on_slurm(vary, slurm, &tell)?)
            }
            Self::Search { vary, prices, within } => Answer::new(match *within {
                Some(within) => scenario.search_steps(vary, prices.as_deref(), within)?,
                None => scenario.search(vary, prices.as_deref())?,
            }),
            Self::Step { traces, timeline } => {
                let step =
                    if traces.is_empty() { scenario.step()? } else { scenario.replay(traces)? };
                let timeline = timeline.clone().map(|path| (path, step.to_trace().into()));
                let mut answer = Answer::new(step);
                answer.files.extend(timeline);
                answer
            }
            Self::Diagnose { exit_zero } => {
                let diagnosis = scenario.diagnose()?;
                let fails = !exit_zero && !diagnosis.is_healthy();
                Answer::new(diagnosis).failing_if(fails)
            }
            Self::Calibrate { output } => calibrate(&scenario, output)?,
            Self::Describe { other: None } => Answer::new(scenario.describe()?),
            // Its page is about two scenarios, so it quotes neither.
            Self::Describe { other: Some(other) } => {
                return scenario.differences(&other.scenario).map(Answer::new);
            }
        };
        answer.scenario = Some(text);
        Ok(answer)
    }
}

fn check(
    scenario: Scenario,
    junit: &Option<PathBuf>,
    letter: &Option<PathBuf>,
    exit_zero: bool,
) -> Result<Answer> {
    let report = scenario.check()?;
    let mut files = Vec::new();
    if let Some(path) = junit {
        files.push((path.clone(), report.to_junit().into()));
    }
    if let Some(path) = letter {
        files.push((path.clone(), in_form_of(path, &scenario.letter()?).into()));
    }
    let results = report.results.clone();
    let fails = !exit_zero && results.iter().any(Checked::fails);
    let mut answer = Answer::new(report).failing_if(fails);
    answer.files = files;
    answer.fuller_page = Some(Box::new(move |progress| {
        Ok(scenario.with_progress(progress.cloned()).decide_on(results.clone())?.page())
    }));
    Ok(answer)
}

/// A letter, in the form that its file's ending names.
fn in_form_of(path: &Path, letter: &impl Render) -> String {
    match ending(path).as_str() {
        "html" | "htm" => letter.to_html(),
        "txt" => letter.to_text(),
        _ => letter.to_markdown(),
    }
}

fn baseline(
    scenario: &Scenario,
    false_reject: f64,
    fleet: bool,
    exports: &Exports,
) -> Result<Answer> {
    let is_of_fleet = fleet || exports.freeze.is_some();
    if is_of_fleet && scenario.options.thresholds.is_some() {
        return Err(Error::bad_input("--fleet and --freeze cannot be used with --thresholds"));
    }
    let baseline = match is_of_fleet {
        true => scenario.fleet_baseline(false_reject)?,
        false => scenario.baseline(false_reject)?,
    };
    let files = exports.of(&baseline)?;
    let mut answer = Answer::new(baseline);
    answer.files = files;
    Ok(answer)
}

fn calibrate(scenario: &Scenario, output: &Option<PathBuf>) -> Result<Answer> {
    let calibration = scenario.calibrate()?;
    let profile = calibration.profile.clone();
    let mut answer = Answer::new(calibration);
    match output {
        Some(path) => answer.files.push((path.clone(), profile.into())),
        None => answer.notes.push("no profile was written; -o FILE writes one".into()),
    }
    Ok(answer)
}
