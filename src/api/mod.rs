//! The public verbs. Only they and `measure` touch files.

mod files;
mod inputs;
mod questions;
pub mod requests;
mod shards;
mod shipped;
mod systems;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::ask::baseline::{Frozen, Policy};
use crate::ask::check::{self, Checked, Settled};
use crate::ask::describe::{self, Description, Differences};
use crate::base::error::{Error, Result};
use crate::base::progress::Progress;
use crate::base::units::{Bytes, Picos};
use crate::model::catalog::Catalog;
use crate::model::profile::Profile;
use crate::model::scenario::{self, Case};
use crate::read::LinkTests;
use crate::read::{self, Clue, Imported, Reading, TableHints};
use crate::sim::predict::{DEFAULT_MAX_HOPS, Engine, Model, Prediction, SizeSweep};
use crate::write::Report;
use files::{First, Source, read_text};
use inputs::{Inputs, catalog};
pub use questions::{Vary, compare};
pub use shards::{Slurm, merge_shards, run_shard};
pub use shipped::{example, models, schema};
pub use systems::{accuracy, fit, step_accuracy};

/// How a scenario is read and run. Start from `Options::default()` and set what differs.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// `KEY=VALUE` overrides, as for `--set`. A later one wins.
    pub overrides: Vec<String>,
    /// A folder of TOML files that add devices or override the shipped ones.
    pub models: Option<PathBuf>,
    /// How schedules are timed.
    pub engine: Engine,
    /// The seed of every random choice.
    pub seed: u64,
    /// Whether each prediction carries the load on each kind of link.
    pub explain: bool,
    /// Whether a prediction also runs each case under every algorithm that its library allows.
    pub compare_algorithms: bool,
    /// How many seeds to run. By default the flow engine runs several where results vary with the seed.
    pub seeds: Option<usize>,
    /// Whether a packet run gives the counters of every port.
    pub ports: bool,
    /// How often a packet run samples its queues and rates, in microseconds.
    pub history_us: Option<f64>,
    /// A packet run is refused if it has more hops than this; by default, 10^11.
    pub max_hops: Option<f64>,
    /// Whether a packet run skips its steady periods.
    pub fast_forward: bool,
    /// Is told how packet runs and sweeps are getting on, and may cancel any question.
    pub progress: Option<Arc<dyn Progress>>,
    /// Tables of targets, which are joined to the cases.
    pub targets: Vec<PathBuf>,
    /// The size, such as `16G`, for a target that gives none and matches no case.
    pub target_size: Option<String>,
    /// `HEADING=ROLE` for columns of those tables, as for `--column`.
    pub columns: Vec<String>,
    /// A site's profile, as `calibrate` writes it, to lay over the shipped fit.
    pub profile: Option<PathBuf>,
    /// A published system: in place of the shipped fit, take the one that left it out.
    pub without: Option<String>,
    /// Thresholds that `baseline` froze, to use in place of the model's.
    pub thresholds: Option<PathBuf>,
    /// How far below its reference each threshold is, such as 0.05, in place of what the model's error or the noise gives.
    pub margin: Option<f64>,
}

impl Options {
    /// Whether any of them differs from its default in a way that could change a result.
    pub(crate) fn shapes_results(&self) -> bool {
        let Self {
            overrides,
            models,
            engine,
            seed,
            explain,
            compare_algorithms,
            seeds,
            ports,
            history_us,
            max_hops,
            fast_forward,
            progress: _,
            targets,
            target_size,
            columns,
            profile,
            without,
            thresholds: _,
            margin: _,
        } = self;
        !(overrides.is_empty() && targets.is_empty() && columns.is_empty())
            || (*engine, *seed, *seeds) != (Engine::default(), 0, None)
            || [explain, compare_algorithms, ports, fast_forward].contains(&&true)
            || models.is_some()
            || profile.is_some()
            || history_us.is_some()
            || max_hops.is_some()
            || target_size.is_some()
            || without.is_some()
    }
}

/// A checked description of a cluster, and of the benchmark runs on it.
#[derive(Clone)]
pub struct Scenario {
    checked: Arc<scenario::Scenario>,
    profile: Arc<Profile>,
    policy: Policy,
    options: Options,
    warnings: Vec<String>,
    inputs: Inputs,
    /// Logs or tables have changed its cases from those of its text.
    is_amended: bool,
    table_readings: Vec<String>,
    clues: Vec<Clue>,
    link_tests: LinkTests,
    /// Its clones share it.
    settled: Arc<OnceLock<Settled>>,
}

impl Scenario {
    /// Reads a scenario file.
    pub fn from_file(path: impl AsRef<Path>, options: Options) -> Result<Self> {
        Self::from_source(&Source::Path(path.as_ref().into()), options)
    }

    fn from_source(source: &Source, options: Options) -> Result<Self> {
        Self::read(&source.name(), &source.text()?, options)
    }

    /// Reads a scenario file, and joins to its cases the runs in any further files and folders and the
    /// targets of `options`. If the first is no scenario, they are all imported.
    pub fn from_files(paths: &[PathBuf], options: Options) -> Result<Self> {
        Self::from_sources(&Source::all(paths), options)
    }

    fn from_sources(sources: &[Source], options: Options) -> Result<Self> {
        let first =
            sources.first().map(|path| files::read_first(path, &table_hints(&options, false)));
        let (described, mut found, logs) = match first.transpose()?.unwrap_or(First::Output) {
            First::Scenario(text) => (
                Some(Self::read(&sources[0].name(), &text, options.clone())?),
                Vec::new(),
                &sources[1..],
            ),
            First::Piped(found) => (None, found, &sources[1..]),
            First::Output => (None, Vec::new(), sources),
        };
        found.extend(findings(logs, &options)?);
        let size = target_size(&options)?;
        let scenario = match described {
            Some(scenario) if logs.is_empty() && options.targets.is_empty() => scenario,
            Some(scenario) => {
                let (checked, warnings) = read::amend(&scenario.checked, &found, size)?;
                let checked = check::screened(checked)?;
                let warnings = [warnings, unusable_warnings(&checked)].concat();
                Self { checked: Arc::new(checked), warnings, is_amended: true, ..scenario }
            }
            None => Self::of_findings(&found, size, options)?,
        };
        let rails: Vec<(&str, f64)> = scenario
            .checked
            .setup
            .rails
            .nics
            .iter()
            .map(|nic| (nic.name.as_str(), nic.rate.gbit_s()))
            .collect();
        Ok(Self {
            clues: read::clues(&found, &rails),
            link_tests: LinkTests::of(&found),
            table_readings: found.iter().flat_map(|own| own.table_readings.clone()).collect(),
            ..scenario
        })
    }

    fn of_findings(found: &[read::Found], size: Option<Bytes>, options: Options) -> Result<Self> {
        let imported = read::import(found, size, true, (&catalog(&options)?, &options.overrides))?;
        match Self::read("what was imported", &imported.scenario, options) {
            Ok(scenario) => {
                Ok(Self { warnings: [imported.warnings, scenario.warnings].concat(), ..scenario })
            }
            Err(error) if error.message().starts_with("`node.gpu` is missing") => {
                let is_empty =
                    |own: &&read::Found| own.summary.iter().any(|line| line.starts_with("empty"));
                let empty = found
                    .iter()
                    .filter(is_empty)
                    .take(5)
                    .map(|own| format!("{} is empty; ", own.source));
                Err(Error::bad_input(String::from_iter(empty) + &read::why_gpu_is_unknown(found)))
            }
            Err(error) => Err(error),
        }
    }

    /// How each table of targets was read: the role, unit and operation of each column.
    pub fn table_readings(&self) -> &[String] {
        &self.table_readings
    }

    /// Its TOML, as it was read or imported.
    pub fn text(&self) -> &str {
        &self.inputs.scenario
    }

    /// What was skipped or taken for granted while logs and tables were read.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Reads the text of a scenario file.
    pub fn from_text(text: &str, options: Options) -> Result<Self> {
        Self::read("scenario", text, options)
    }

    fn read(name: &str, text: &str, options: Options) -> Result<Self> {
        let mut inputs = Inputs::of(&options)?;
        inputs.name = name.into();
        inputs.scenario = text.into();
        Self::of(inputs, options)
    }

    fn of(inputs: Inputs, options: Options) -> Result<Self> {
        let checked = scenario::Scenario::read(
            &inputs.name,
            &inputs.scenario,
            &inputs.overrides,
            inputs.catalog()?,
        )?;
        let profile = inputs.profile(checked.catalog())?;
        let checked = check::screened(checked)?;
        let read_frozen = |path: &PathBuf| {
            Frozen::read(&read_text(path)?).map_err(|error| error.at(&path.display()))
        };
        let frozen = options.thresholds.as_ref().map(read_frozen).transpose()?;
        Ok(Self {
            policy: Policy::new(&checked, options.margin, frozen)?,
            warnings: unusable_warnings(&checked),
            table_readings: Vec::new(),
            checked: Arc::new(checked),
            profile,
            options,
            inputs,
            is_amended: false,
            clues: Vec::new(),
            link_tests: LinkTests::default(),
            settled: Arc::default(),
        })
    }

    fn model(&self) -> Model<'_> {
        model(self.checked.catalog(), &self.profile, &self.options)
    }

    /// The same, but followed by another.
    fn with_progress(&self, progress: Option<Arc<dyn Progress>>) -> Self {
        let mut scenario = self.clone();
        scenario.options.progress = progress;
        scenario
    }

    /// A question takes a simulation that fails for a choice that cannot run, and goes on. What it
    /// found after it was cancelled is therefore no answer.
    fn unless_cancelled<T>(&self, answer: Result<T>) -> Result<T> {
        self.model().check_in().and(answer)
    }

    /// What nccl-tests will measure: one result for each case and size, in the file's order.
    pub fn predict(&self) -> Result<Report<Prediction>> {
        self.report_on(&self.checked.runnable_cases()?)
    }

    /// As [`Self::predict`], with these sizes in place of each case's own.
    pub fn predict_sizes(&self, sizes: &SizeSweep) -> Result<Report<Prediction>> {
        let cases: Vec<Case> =
            self.checked.runnable_cases()?.into_iter().map(|case| sizes.applied_to(case)).collect();
        self.report_on(&cases.iter().collect::<Vec<_>>())
    }

    fn report_on(&self, cases: &[&Case]) -> Result<Report<Prediction>> {
        let rows = self.model().predict_all(cases)?;
        let mut report = Report {
            step_us: crate::sim::predict::step_us(cases, &rows),
            ..Report::new(&self.checked, rows.concat())
        };
        for case in cases.iter().filter(|_| self.options.compare_algorithms) {
            report.comparisons.push(crate::ask::compare::compare(case, self.model())?);
            let rows = report.results.iter_mut().filter(|row| row.case == case.index);
            for row in rows.filter(|_| case.is_concurrent()) {
                row.notes.push("its algorithms are compared with the cluster to itself".into());
            }
        }
        self.unless_cancelled(Ok(report))
    }

    /// Whether the targets are possible and met, and the measurements healthy.
    pub fn check(&self) -> Result<Report<Checked>> {
        let settled = self.settled()?;
        let results = self.unless_cancelled(check::check(settled, self.model()))?;
        let report = Report::new(&self.checked, results);
        Ok(Report {
            facts: check::facts(&settled.scenario),
            table_readings: self.table_readings.clone(),
            ..report
        })
    }

    /// On the likeliest hardware that its runs allow. Every verdict starts from this.
    fn settled(&self) -> Result<&Settled> {
        if let Some(settled) = self.settled.get() {
            return Ok(settled);
        }
        let settled = check::settle(&self.checked, &self.policy, self.model());
        let settled = self.unless_cancelled(settled)?;
        Ok(self.settled.get_or_init(|| settled))
    }

    /// What was understood of the hardware.
    pub fn describe(&self) -> Result<Description> {
        describe::describe(&self.checked)
    }

    /// How another cluster differs from this one.
    pub fn differences(&self, other: &Self) -> Result<Differences> {
        describe::differences(&self.checked, &other.checked)
    }
}

/// Makes a scenario of tools' output: files, and folders of them. Each is recognised by its content.
pub fn import(paths: &[PathBuf], options: &Options) -> Result<Imported> {
    import_sources(&Source::all(paths), options)
}

fn import_sources(sources: &[Source], options: &Options) -> Result<Imported> {
    read::import(
        &findings(sources, options)?,
        target_size(options)?,
        false,
        (&catalog(options)?, &[]),
    )
}

/// As [`import`], from the names and the texts of files.
pub fn import_texts(files: &[(&str, &str)], options: &Options) -> Result<Imported> {
    let read = |&(name, text): &(&str, &str)| {
        let mut reading = Reading::new(name, &table_hints(options, false));
        reading.feed(text);
        reading.finish()
    };
    read::import(
        &files
            .iter()
            .map(read)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect::<Vec<_>>(),
        target_size(options)?,
        false,
        (&catalog(options)?, &[]),
    )
}

fn findings(sources: &[Source], options: &Options) -> Result<Vec<read::Found>> {
    let progress = options.progress.as_deref();
    let mut found = files::findings(sources, &table_hints(options, false), progress)?;
    let tables = Source::all(&options.targets);
    let tables = files::findings(&tables, &table_hints(options, true), progress)?;
    // A table may be in the folder too.
    let file = |own: &read::Found| Path::new(&own.source).canonicalize().ok();
    let is_same = |a: &read::Found, b: &read::Found| {
        file(a).map_or(a.source == b.source, |a| Some(a) == file(b))
    };
    found.retain(|own| own.targets.is_empty() || !tables.iter().any(|table| is_same(own, table)));
    found.extend(tables);
    Ok(found)
}

fn unusable_warnings(scenario: &scenario::Scenario) -> Vec<String> {
    check::unjudged(scenario).iter().map(ToString::to_string).collect()
}

fn table_hints(options: &Options, is_table: bool) -> TableHints {
    TableHints { is_table, columns: options.columns.clone() }
}

fn target_size(options: &Options) -> Result<Option<Bytes>> {
    options.target_size.as_deref().map(scenario::parse_size).transpose()
}

/// Reads a time such as `500ns` or `10us`, in microseconds.
pub fn parse_time_us(text: &str) -> Result<f64> {
    text.parse().map(Picos::micros)
}

fn model<'a>(catalog: &'a Catalog, profile: &'a Profile, options: &'a Options) -> Model<'a> {
    let Options { engine, seed, seeds, explain, ports, .. } = *options;
    let history = options.history_us.map(Picos::from_micros);
    let max_hops = options.max_hops.unwrap_or(DEFAULT_MAX_HOPS);
    Model {
        catalog,
        profile,
        engine,
        seed,
        seeds,
        explain,
        ports,
        history,
        max_hops,
        fast_forward: options.fast_forward,
        samples_congestion: true,
        progress: options.progress.as_deref(),
    }
}
