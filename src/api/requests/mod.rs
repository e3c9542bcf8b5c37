//! A question with the files that it reads and writes, its warnings and its exit status. The
//! command line and the Python package both ask this way, so they answer alike. It is no part of
//! the promised Rust interface.

mod answer;
mod command;
mod fleet;
mod guard;
mod question;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use super::files::Source;
pub use crate::measure::{
    FleetOptions, Launcher, MAX_REPEATS, Measure, NcclOptions, ReductionOptions, Runtime, defaults,
    duration,
};
pub use answer::Answer;
pub use command::repeatable_command;
pub use question::{Exports, Question};

use super::files::write::{OutputKind, write_new};
use super::{Options, Scenario, Vary};
use crate::base::error::{Error, Result};
use crate::base::progress::Progress;
use crate::sim::predict::SizeSweep;
use guard::{Guard, ending};

/// The exit status of a question whose verdict is bad.
pub const VERDICT_FAILED: u8 = 1;
/// That of input that is wrong, unsupported or past a limit.
pub const BAD_INPUT: u8 = 2;
/// That of a run that failed.
pub const RUN_FAILED: u8 = 3;
/// Where measurements go, unless another folder is named.
pub const MEASUREMENTS_FOLDER: &str = "measurements";
const MAX_WARNINGS: usize = 50;

/// The files that any answer can be written to.
#[derive(Clone, Default)]
pub struct Outputs {
    /// Its results as CSV.
    pub csv: Option<PathBuf>,
    /// Its page.
    pub html: Option<PathBuf>,
    /// Its page as Markdown.
    pub markdown: Option<PathBuf>,
    /// Its plots, as SVG or PNG.
    pub plot: Option<PathBuf>,
    /// Whether a file that railcast did not write may be replaced.
    pub force: bool,
}

/// What is said while a question is worked on.
pub enum Notice<'a> {
    /// Something in the input was skipped, or taken for granted.
    Warning(&'a str),
    /// How the input was read.
    Note(&'a str),
    /// What is about to be run.
    Step(&'a str),
}

/// Who asks, and where the answer goes.
pub struct Request {
    /// The files to write.
    pub outputs: Outputs,
    /// What a page gives as the command that repeats it.
    pub command: String,
    /// Follows the work, and may cancel it.
    pub progress: Arc<dyn Progress>,
    /// Is given each notice.
    pub tell: Box<dyn Fn(Notice) + Send + Sync>,
}

/// What a scenario is read from.
pub enum Input {
    /// A scenario, and nothing else.
    Scenario(Source),
    /// A scenario and then logs; or tools' output alone, which is imported.
    Any(Vec<Source>),
}

/// A scenario, with the files that no answer about it may replace.
pub struct Opened {
    scenario: Scenario,
    guard: Guard,
}

impl Opened {
    /// Its TOML, as it was read or imported.
    pub fn text(&self) -> &str {
        self.scenario.text()
    }
}

impl Input {
    fn sources(&self) -> &[Source] {
        match self {
            Self::Scenario(source) => std::slice::from_ref(source),
            Self::Any(sources) => sources,
        }
    }
}

impl Request {
    fn warn(&self, warnings: &[String]) {
        for warning in warnings.iter().take(MAX_WARNINGS) {
            (self.tell)(Notice::Warning(warning));
        }
        if warnings.len() > MAX_WARNINGS {
            (self.tell)(Notice::Warning(&format!("and {} more", warnings.len() - MAX_WARNINGS)));
        }
    }

    fn followed(&self, options: Options) -> Options {
        Options { progress: Some(self.progress.clone()), ..options }
    }

    /// With this request's outputs, if all can be written and none would replace a file that is to be kept.
    fn checked(&self, mut guard: Guard) -> Result<Guard> {
        let Outputs { csv, html, markdown, plot, force } = &self.outputs;
        let is_png = plot.as_deref().is_some_and(|plot| ending(plot) == "png");
        guard.add_output(csv, OutputKind::Csv);
        guard.add_output(html, OutputKind::Html);
        guard.add_output(markdown, OutputKind::Markdown);
        guard.add_output(plot, if is_png { OutputKind::Png } else { OutputKind::Svg });
        guard.force = *force;
        guard.check().map(|()| guard)
    }

    /// Checks the outputs, does the work, and writes them.
    fn guarded(&self, guard: Guard, work: impl FnOnce() -> Result<Answer>) -> Result<Answer> {
        let guard = self.checked(guard)?;
        let mut answer = work()?;
        answer.guard = guard;
        answer.command = self.command.clone();
        answer.write_files(&self.outputs, Some(&self.progress))?;
        Ok(answer)
    }

    /// Reads a scenario, and tells of what was skipped.
    pub fn open(&self, input: &Input, options: Options) -> Result<Opened> {
        let guard = Guard::reading(input.sources(), &options);
        let scenario = match input {
            Input::Scenario(source) => Scenario::from_source(source, self.followed(options))?,
            Input::Any(sources) => {
                let scenario = Scenario::from_sources(sources, self.followed(options))?;
                self.warn(scenario.warnings());
                for reading in scenario.table_readings().iter().take(MAX_WARNINGS) {
                    (self.tell)(Notice::Note(reading));
                }
                scenario
            }
        };
        Ok(Opened { scenario, guard })
    }

    /// Answers a question about a scenario, which may be asked any number of others.
    pub fn ask(&self, opened: &Opened, question: &Question) -> Result<Answer> {
        let scenario = opened.scenario.with_progress(Some(self.progress.clone()));
        self.guarded(question.files(opened.guard.clone()), || question.answer(scenario, self))
    }

    /// As [`Self::open`] and then [`Self::ask`], but an output is refused before any input is read.
    pub fn ask_once(&self, input: &Input, options: Options, question: &Question) -> Result<Answer> {
        let guard = question.files(Guard::reading(input.sources(), &options));
        self.guarded(guard, || question.answer(self.open(input, options)?.scenario, self))
    }

    /// The finished sweep in a folder of shards.
    pub fn merge_shards(&self, folder: &Path, options: &Options, vary: &Vary) -> Result<Answer> {
        self.guarded(Guard::reading(&[Source::Path(folder.into())], options), || {
            if *vary != Vary::default() || options.shapes_results() {
                return Err(Error::bad_input(
                    "a folder of shards is merged as it was run, so it takes only the flags of output",
                ));
            }
            super::merge_shards(folder).map(Answer::new)
        })
    }

    /// What changed between folders of logs, before which a scenario may come.
    pub fn compare(&self, sources: &[Source], options: Options, exit_zero: bool) -> Result<Answer> {
        self.guarded(Guard::reading(sources, &options), || {
            let has_site =
                sources.len() > 2 && sources[0].holds_scenario() && !sources[1].holds_scenario();
            let (site, folders) = sources.split_at(usize::from(has_site));
            let mut opened = Vec::new();
            let mut warnings = Vec::new();
            for folder in folders {
                let sources = [site, std::slice::from_ref(folder)].concat();
                let scenario = Scenario::from_sources(&sources, self.followed(options.clone()))?;
                // Each folder would repeat the same guesses.
                let mut new = scenario.warnings().to_vec();
                new.retain(|warning| !warnings.contains(warning));
                warnings.extend(new);
                opened.push((folder.name(), scenario));
            }
            self.warn(&warnings);
            let changes = super::compare(&opened)?;
            let fails = !exit_zero && changes.is_worse();
            Ok(Answer::new(changes).failing_if(fails))
        })
    }

    /// Makes a scenario. The answer is its text, unless that goes to `output`; or else, `in_full`,
    /// also what each file says.
    pub fn import(
        &self,
        sources: &[Source],
        options: Options,
        output: Option<PathBuf>,
        in_full: bool,
    ) -> Result<Answer> {
        let guard = Guard { scenario: output.clone(), ..Guard::reading(sources, &options) };
        self.guarded(guard, || {
            let imported = super::import_sources(sources, &self.followed(options))?;
            self.warn(&imported.warnings);
            let text = self.deliver(&imported.scenario, output.as_deref())?;
            Ok(if in_full { Answer::new(imported) } else { text })
        })
    }

    /// The text of a shipped scenario, unless that goes to `output`.
    pub fn init(&self, example: &str, output: Option<PathBuf>) -> Result<Answer> {
        let guard = Guard { scenario: output.clone(), ..Guard::default() };
        self.guarded(guard, || self.deliver(super::example(example)?, output.as_deref()))
    }

    fn deliver(&self, scenario: &str, output: Option<&Path>) -> Result<Answer> {
        let Some(path) = output else { return Ok(Answer::plain(scenario.into())) };
        write_new(path, scenario.as_bytes(), self.outputs.force)?;
        Ok(Answer::plain(String::new()))
    }

    /// How close predictions are to the measurements in a folder, or else to the shipped ones.
    pub fn accuracy(&self, folder: Option<PathBuf>, options: Options) -> Result<Answer> {
        let guard = Guard::reading(&Source::all(folder.as_slice()), &options);
        self.guarded(guard, || {
            match folder.as_deref().filter(|path| guard::ending(path) == "csv") {
                Some(table) => {
                    super::step_accuracy(table, &self.followed(options)).map(Answer::new)
                }
                None => {
                    super::accuracy(folder.as_deref(), &self.followed(options)).map(Answer::new)
                }
            }
        })
    }

    /// Takes measurements into a folder, which guards its own files. With a `text`, the path of the
    /// scenario in `what` is only its name.
    pub fn measure(
        &self,
        what: &Measure,
        text: Option<&str>,
        folder: PathBuf,
        options: &Options,
    ) -> Result<Answer> {
        let open = |path: &Path, options: Options| match text {
            Some(text) => Scenario::read(&path.display().to_string(), text, options),
            None => Scenario::from_file(path, options),
        };
        if let Measure::Fleet(fleet) = what {
            return self.measure_fleet(fleet, open, &folder, options);
        }
        let read = |path: &Path| Ok(Arc::unwrap_or_clone(open(path, options.clone())?.checked));
        let tell = |step: &str| (self.tell)(Notice::Step(step));
        let progress = Some(self.progress.as_ref());
        let measured =
            crate::measure::measure(what, folder, self.outputs.force, read, &tell, progress)?;
        let status = if measured.is_whole() { 0 } else { RUN_FAILED };
        let mut answer = Answer::new(measured);
        answer.command = self.command.clone();
        answer.status = status;
        Ok(answer)
    }
}

/// Reads a share such as `0.05` or `5%`.
pub fn parse_share(text: &str) -> std::result::Result<f64, String> {
    let (number, scale) =
        text.trim().strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    number
        .trim()
        .parse::<f64>()
        .map(|number| number / scale)
        .map_err(|_| "write it like 0.05 or 5%".into())
}

/// The sizes that `-b`, `-e` and `-f` give, where either end stands for the other.
pub fn size_sweep(
    first: Option<&str>,
    last: Option<&str>,
    factor: u64,
) -> Result<Option<SizeSweep>> {
    let ends = first.or(last).zip(last.or(first));
    ends.map(|(first, last)| SizeSweep::new(first, last, factor)).transpose()
}
