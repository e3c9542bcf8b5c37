//! From each command's arguments to its question.

use std::path::PathBuf;
use std::sync::Arc;

use clap::CommandFactory;

use super::arguments::{Cli, Command, OutputFlags, Sources};
use crate::api::requests::{Answer, Input, Notice, Question, Request, Source};
use crate::{Options, Result, Slurm};

impl Command {
    pub(super) fn outputs(&self) -> OutputFlags {
        let plain = |json: bool, force: bool| OutputFlags { json, force, ..OutputFlags::default() };
        match self {
            Self::Predict { run, .. }
            | Self::Check { run, .. }
            | Self::Baseline { run, .. }
            | Self::Sweep { run, .. }
            | Self::Search { run, .. } => run.common.outputs.clone(),
            Self::Suite { common, .. }
            | Self::Accept { common, .. }
            | Self::Step { common, .. }
            | Self::Diagnose { common, .. }
            | Self::Compare { common, .. }
            | Self::Calibrate { common, .. }
            | Self::Describe { common, .. }
            | Self::Accuracy { common, .. } => common.outputs.clone(),
            Self::Import { destination, json, .. } => plain(*json, destination.force),
            Self::Init { destination, .. } => plain(false, destination.force),
            Self::Measure { json, force, .. } => plain(*json, *force),
            Self::Models { json, .. } => plain(*json, false),
            Self::Schema { .. }
            | Self::Completions { .. }
            | Self::Fit { .. }
            | Self::Shard { .. } => OutputFlags::default(),
        }
    }
}

fn any(files: &[PathBuf]) -> Input {
    Input::Any(Source::all(files))
}

/// `program` starts railcast on another node.
pub fn answer(command: Command, request: &Request, program: Vec<String>) -> Result<Answer> {
    let ask = |sources: Sources, options: Options, question: Question| {
        request.ask_once(&any(&sources.files), sources.targets.added_to(options), &question)
    };
    match command {
        Command::Predict { file, sizes, compare_algorithms, run } => {
            let question = Question::Predict { sizes: sizes.sweep()?, compare_algorithms };
            request.ask_once(&Input::Scenario(Source::Path(file)), run.options(), &question)
        }
        Command::Check { sources, limits, junit, letter, exit_zero, run } => ask(
            sources,
            limits.added_to(run.options()),
            Question::Check { junit, letter, exit_zero },
        ),
        Command::Baseline { sources, false_reject, fleet, limits, exports, run } => {
            let question = Question::Baseline { false_reject, fleet, exports: exports.into() };
            ask(sources, limits.added_to(run.options()), question)
        }
        Command::Suite { files, hosts, size, output, limits, common } => {
            let mut options = limits.added_to(common.options());
            options.overrides.extend(hosts.map(|list| format!("fabric.hosts={list}")));
            request.ask_once(&any(&files), options, &Question::Suite { size: Some(size), output })
        }
        Command::Accept { files, limits, retest, exit_zero, seed, common } => {
            let options = limits.added_to(Options { seed, ..common.options() });
            request.ask_once(&any(&files), options, &Question::Accept { retest, exit_zero })
        }
        Command::Sweep { file, targets, varied, slurm: None, run, .. } if file.is_dir() => {
            request.merge_shards(&file, &targets.added_to(run.options()), &varied.vary())
        }
        Command::Sweep { file, targets, varied, slurm, shards, sbatch, run } => {
            let input = match targets.tables.is_empty() {
                true => Input::Scenario(Source::Path(file)),
                false => any(&[file]),
            };
            let slurm = slurm.map(|folder| Slurm { folder, program, shards, sbatch });
            let question = Question::Sweep { vary: varied.vary(), slurm };
            request.ask_once(&input, targets.added_to(run.options()), &question)
        }
        Command::Search { sources, varied, prices, within, run } => {
            ask(sources, run.options(), Question::Search { vary: varied.vary(), prices, within })
        }
        Command::Step { file, traces, timeline, seed, common } => {
            let options = Options { seed, ..common.options() };
            request.ask_once(
                &Input::Scenario(Source::Path(file)),
                options,
                &Question::Step { traces, timeline },
            )
        }
        Command::Diagnose { sources, limits, exit_zero, seed, common } => {
            let options = limits.added_to(Options { seed, ..common.options() });
            ask(sources, options, Question::Diagnose { exit_zero })
        }
        Command::Compare { folders, exit_zero, common } => {
            request.compare(&Source::all(&folders), common.options(), exit_zero)
        }
        Command::Calibrate { sources, output, seed, common } => {
            ask(sources, Options { seed, ..common.options() }, Question::Calibrate { output })
        }
        Command::Describe { file, other, common } => {
            let open = |file: PathBuf| request.open(&any(&[file]), common.options()).map(Arc::new);
            match other {
                None => request.ask_once(
                    &any(&[file]),
                    common.options(),
                    &Question::Describe { other: None },
                ),
                Some(other) => {
                    request.ask(&*open(file)?, &Question::Describe { other: Some(open(other)?) })
                }
            }
        }
        Command::Import { files, destination, targets, models, json } => {
            let options = targets.added_to(Options { models, ..Options::default() });
            request.import(&Source::all(&files), options, destination.output, json)
        }
        Command::Init { example, destination } => request.init(&example, destination.output),
        Command::Measure { what, output, overrides, models, .. } => request.measure(
            &what,
            None,
            output,
            &Options { overrides, models, ..Options::default() },
        ),
        Command::Accuracy { folder, common } => request.accuracy(folder, common.options()),
        Command::Models { name, models, .. } => {
            crate::models(name.as_deref(), &Options { models, ..Options::default() })
                .map(Answer::new)
        }
        Command::Schema { subject } => {
            crate::schema(&subject, &Options::default()).map(Answer::plain)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "railcast", &mut script);
            Ok(Answer::plain(String::from_utf8_lossy(&script).into()))
        }
        Command::Fit { folder } => {
            let tell = |step: &str| (request.tell)(Notice::Step(&format!("fitting {step}")));
            crate::fit(folder.as_deref(), &Options::default(), &tell).map(Answer::plain)
        }
        Command::Shard { folder, index } => {
            crate::run_shard(&folder, index).map(|()| Answer::plain(String::new()))
        }
    }
}
