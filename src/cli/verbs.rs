//! From each command's arguments to its answer.

use std::path::{Path, PathBuf};

use clap::CommandFactory;

use super::answer::Answer;
use super::arguments::{Cli, Command, Common, Destination, Exports, Outputs, Sizes, Sources};
use super::outputs::ending;
use super::{Host, RUN_FAILED, VERDICT_FAILED};
use crate::api::write::write_new;
use crate::{
    Baseline, Checked, Error, Export, Options, Render, Result, Scenario, SizeSweep, Slurm, Vary,
};

const MOST_WARNINGS: usize = 50;

impl Host {
    fn warn(&self, warnings: &[String]) {
        warnings
            .iter()
            .take(MOST_WARNINGS)
            .for_each(|warning| (self.tell)(&format!("warning: {warning}")));
        if warnings.len() > MOST_WARNINGS {
            (self.tell)(&format!("warning: and {} more", warnings.len() - MOST_WARNINGS));
        }
    }

    fn open(&self, files: &[PathBuf], options: Options) -> Result<Scenario> {
        let options = Options { progress: Some(self.progress.clone()), ..options };
        let scenario = Scenario::from_files(files, options)?;
        self.warn(scenario.warnings());
        let readings = scenario.table_readings().iter().take(MOST_WARNINGS);
        readings.for_each(|reading| (self.tell)(&format!("note: {reading}")));
        Ok(scenario)
    }

    fn open_one(&self, file: &Path, options: Options) -> Result<Scenario> {
        Scenario::from_file(file, Options { progress: Some(self.progress.clone()), ..options })
    }

    fn open_sources(&self, sources: &Sources, options: Options) -> Result<Scenario> {
        self.open(&sources.files, sources.targets.added_to(options))
    }

    fn compare(&self, paths: &[PathBuf], options: &Options) -> Result<crate::Changes> {
        let has_site = paths.len() > 2
            && crate::api::holds_scenario(&paths[0])
            && !crate::api::holds_scenario(&paths[1]);
        let (site, folders) = paths.split_at(usize::from(has_site));
        let (mut opened, mut warnings) = (Vec::new(), Vec::new());
        for folder in folders {
            let scenario = Scenario::from_files(
                &[site, std::slice::from_ref(folder)].concat(),
                options.clone(),
            )?;
            // Each folder would repeat the same guesses.
            let new: Vec<String> = scenario
                .warnings()
                .iter()
                .filter(|own| !warnings.contains(*own))
                .cloned()
                .collect();
            warnings.extend(new);
            opened.push((folder.display().to_string(), scenario));
        }
        self.warn(&warnings);
        crate::compare(&opened)
    }

    pub(super) fn answer(&self, command: Command) -> Result<Answer> {
        Ok(match command {
            Command::Predict {
                file,
                sizes: Sizes { first, last, factor },
                compare_algorithms,
                run,
            } => {
                let scenario =
                    self.open_one(&file, Options { compare_algorithms, ..run.options() })?;
                let report = match first.as_ref().or(last.as_ref()) {
                    Some(first) => scenario.predict_sizes(&SizeSweep::new(
                        first,
                        last.as_ref().unwrap_or(first),
                        factor,
                    )?)?,
                    None => scenario.predict()?,
                };
                about(&scenario, report, &run.common)
            }
            Command::Check { sources, limits, junit, letter, exit_zero, run } => {
                let scenario = self.open_sources(&sources, limits.added_to(run.options()))?;
                let report = scenario.check()?;
                let fails = !exit_zero && report.results.iter().any(Checked::fails);
                let mut files = Vec::new();
                if let Some(path) = junit {
                    files.push((path, report.to_junit().into()));
                }
                if let Some(path) = letter {
                    let text = in_form_of(&path, &scenario.letter()?);
                    files.push((path, text.into()));
                }
                let (results, mut answer) =
                    (report.results.clone(), about(&scenario, report, &run.common));
                (answer.status, answer.files) = (if fails { VERDICT_FAILED } else { 0 }, files);
                answer.fuller_page =
                    Some(Box::new(move || Ok(scenario.decide_on(results.clone())?.page())));
                answer
            }
            Command::Baseline { sources, false_reject, fleet, limits, exports, run } => {
                let scenario = self.open_sources(&sources, limits.added_to(run.options()))?;
                let baseline = match fleet || exports.freeze.is_some() {
                    true => scenario.fleet_baseline(false_reject)?,
                    false => scenario.baseline(false_reject)?,
                };
                let (files, mut answer) =
                    (exported(&baseline, exports)?, about(&scenario, baseline, &run.common));
                answer.files = files;
                answer
            }
            Command::Suite { files, hosts, size, output, limits, common } => {
                let mut options = limits.added_to(common.options());
                options.overrides.extend(hosts.map(|list| format!("fabric.hosts={list}")));
                let scenario = self.open(&files, options)?;
                let mut suite = scenario.suite(Some(&size))?;
                suite.is_saved = output.is_some();
                Destination { output, force: common.outputs.force }.deliver(&suite.scenario)?;
                about(&scenario, suite, &common)
            }
            Command::Accept { files, limits, retest, exit_zero, seed, common } => {
                let scenario =
                    self.open(&files, limits.added_to(Options { seed, ..common.options() }))?;
                let acceptance = scenario.accept()?;
                let files =
                    Vec::from_iter(retest.map(|path| (path, acceptance.retest_scenario().into())));
                let status = if exit_zero || acceptance.passes() { 0 } else { VERDICT_FAILED };
                let mut answer = about(&scenario, acceptance, &common);
                (answer.status, answer.files) = (status, files);
                answer
            }
            Command::Sweep { file, targets, varied, slurm: None, run, .. } if file.is_dir() => {
                let options = targets.added_to(run.options());
                if varied.vary() != Vary::default() || options.shapes_results() {
                    return Err(Error::bad_input(
                        "a folder of shards is merged as it was run, so it takes only the flags of output",
                    ));
                }
                Answer::new(crate::merge_shards(&file)?, &run.common.outputs)
            }
            Command::Sweep { file, targets, varied, slurm, shards, sbatch, run } => {
                let options = targets.added_to(run.options());
                let scenario = match options.targets.is_empty() {
                    true => self.open_one(&file, options)?,
                    false => self.open(&[file], options)?,
                };
                let sweep = match slurm {
                    Some(folder) => scenario.sweep_on_slurm(
                        &varied.vary(),
                        &Slurm { folder, program: self.program.clone(), shards, sbatch },
                        &*self.tell,
                    )?,
                    None => scenario.sweep(&varied.vary())?,
                };
                about(&scenario, sweep, &run.common)
            }
            Command::Search { sources, varied, prices, run } => {
                let scenario = self.open_sources(&sources, run.options())?;
                about(&scenario, scenario.search(&varied.vary(), prices.as_deref())?, &run.common)
            }
            Command::Diagnose { sources, limits, exit_zero, seed, common } => {
                let scenario = self.open_sources(
                    &sources,
                    limits.added_to(Options { seed, ..common.options() }),
                )?;
                let diagnosis = scenario.diagnose()?;
                let (fails, mut answer) = (
                    !exit_zero && diagnosis.verdict != "healthy",
                    about(&scenario, diagnosis, &common),
                );
                answer.status = if fails { VERDICT_FAILED } else { 0 };
                answer
            }
            Command::Compare { folders, exit_zero, common } => {
                let changes = self.compare(&folders, &common.options())?;
                let fails = !exit_zero && changes.is_worse();
                let mut answer = Answer::new(changes, &common.outputs);
                answer.status = if fails { VERDICT_FAILED } else { 0 };
                answer
            }
            Command::Calibrate { sources, output, seed, common } => {
                let scenario = self.open_sources(&sources, Options { seed, ..common.options() })?;
                let calibration = scenario.calibrate()?;
                let (profile, mut answer) =
                    (calibration.profile.clone(), about(&scenario, calibration, &common));
                answer.notes.extend(
                    output.is_none().then(|| "no profile was written; -o FILE writes one".into()),
                );
                answer.files.extend(output.map(|path| (path, profile.into())));
                answer
            }
            Command::Describe { file, other, common } => {
                let open = |file: PathBuf| self.open(&[file], common.options());
                match (open(file)?, other.map(open).transpose()?) {
                    (scenario, None) => about(&scenario, scenario.describe()?, &common),
                    (scenario, Some(other)) => {
                        Answer::new(scenario.differences(&other)?, &common.outputs)
                    }
                }
            }
            Command::Import { files, destination, targets, models, json } => {
                let options = targets.added_to(Options { models, ..Options::default() });
                let imported = crate::import(&files, &options)?;
                self.warn(&imported.warnings);
                let printed = destination.deliver(&imported.scenario)?;
                if json {
                    Answer::new(imported, &Outputs { json, ..Outputs::default() })
                } else {
                    printed
                }
            }
            Command::Init { example, destination } => {
                destination.deliver(crate::example(&example)?)?
            }
            Command::Measure { what, output, force, overrides, models, json } => {
                let measured = crate::api::measure(
                    &what,
                    output,
                    force,
                    &Options { overrides, models, ..Options::default() },
                    &*self.tell,
                )?;
                let (is_whole, mut answer) = (
                    measured.is_whole(),
                    Answer::new(measured, &Outputs { json, ..Outputs::default() }),
                );
                answer.status = if is_whole { 0 } else { RUN_FAILED };
                answer
            }
            Command::Accuracy { folder, common } => Answer::new(
                crate::accuracy(
                    folder.as_deref(),
                    &Options { progress: Some(self.progress.clone()), ..common.options() },
                )?,
                &common.outputs,
            ),
            Command::Models { name, models, json } => Answer::new(
                crate::models(name.as_deref(), &Options { models, ..Options::default() })?,
                &Outputs { json, ..Outputs::default() },
            ),
            Command::Schema { subject } => {
                Answer::plain(crate::schema(&subject, &Options::default())?)
            }
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "railcast", &mut script);
                Answer::plain(String::from_utf8_lossy(&script).into())
            }
            Command::Fit { folder } => {
                Answer::plain(crate::fit(folder.as_deref(), &Options::default(), &|step| {
                    (self.tell)(&format!("fitting {step}"))
                })?)
            }
            Command::Shard { folder, index } => {
                crate::run_shard(&folder, index).map(|()| Answer::plain(String::new()))?
            }
        })
    }
}

fn about(
    scenario: &Scenario,
    found: impl Render + Send + Sync + 'static,
    common: &Common,
) -> Answer {
    let mut answer = Answer::new(found, &common.outputs);
    answer.scenario = Some(scenario.text().into());
    answer
}

/// A letter, in the form that its file's ending names.
fn in_form_of(path: &Path, letter: &impl Render) -> String {
    match ending(path).as_str() {
        "html" | "htm" => letter.to_html(),
        "txt" => letter.to_text(),
        _ => letter.to_markdown(),
    }
}

fn exported(baseline: &Baseline, exports: Exports) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let Exports {
        freeze,
        table,
        superbench,
        superbench_rules,
        superbench_label: label,
        nhc,
        min_bw,
    } = exports;
    let forms = [
        (freeze, Export::Frozen),
        (table, Export::Targets),
        (superbench, Export::SuperBench(label.clone())),
        (superbench_rules, Export::SuperBenchRules(label)),
        (nhc, Export::Nhc),
        (min_bw, Export::MinBw),
    ];
    forms
        .into_iter()
        .filter_map(|(path, form)| Some((path?, form)))
        .map(|(path, form)| Ok((path, baseline.export(&form)?.into())))
        .collect()
}

impl Destination {
    fn deliver(&self, scenario: &str) -> Result<Answer> {
        self.output.iter().try_for_each(|path| write_new(path, scenario.as_bytes(), self.force))?;
        Ok(Answer::plain(if self.output.is_some() { String::new() } else { scenario.into() }))
    }
}
