//! The command line: arguments, output and exit status.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use railcast::{Checked, Engine, ErrorKind, Options, Progress, Render, Scenario, SizeSweep};

const VERDICT_FAILED: u8 = 1;
const BAD_INPUT: u8 = 2;
const RUN_FAILED: u8 = 3;
const MOST_WARNINGS: usize = 50;

/// Predicts what nccl-tests will measure on a GPU cluster, and which targets physics forbids.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 fine, 1 a check failed, 2 bad input, 3 the run itself failed."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// What will nccl-tests measure?
    #[command(after_help = "Example: railcast predict scenarios/dgx-h100.toml -b 8 -e 8G -f 2")]
    Predict {
        /// A scenario file
        file: PathBuf,
        /// Also run every algorithm that the library allows, and show the best at each size
        #[arg(long)]
        compare_algorithms: bool,
        #[command(flatten)]
        sizes: Sizes,
        #[command(flatten)]
        run: Run,
    },
    /// Are the targets possible and met, and the measurements healthy?
    #[command(
        after_help = "Example: railcast check scenarios/reference-site.toml --set rails.count=8"
    )]
    Check {
        /// A scenario file, then any logs or folders of them; or those alone
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        targets: Targets,
        /// Exit 0 whatever the verdicts
        #[arg(long)]
        exit_zero: bool,
        #[command(flatten)]
        run: Run,
    },
    /// What was understood of the hardware?
    #[command(after_help = "Example: railcast describe scenarios/reference-site.toml")]
    Describe {
        /// A scenario file, or a folder of tools' output
        file: PathBuf,
        /// A second one, to show how the two differ
        other: Option<PathBuf>,
        #[command(flatten)]
        common: Common,
    },
    /// Build a scenario from tools' output, logs and tables of targets
    #[command(after_help = "Example: railcast import collected/ -o site.toml")]
    Import {
        /// Files, or folders of them
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Write the scenario here, and not to standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Replace that file if it exists
        #[arg(long, requires = "output")]
        force: bool,
        #[command(flatten)]
        targets: Targets,
        /// Print JSON: the scenario, the warnings, and what each file says
        #[arg(long)]
        json: bool,
    },
    /// Measure the real hardware, into a folder that import and check read
    Measure {
        #[command(subcommand)]
        what: railcast::Measure,
        /// The folder. Runs that are finished there are not repeated
        #[arg(short, long, value_name = "DIR", default_value = "measurements", global = true)]
        output: PathBuf,
        /// Override a key of the scenario
        #[arg(long = "set", value_name = "KEY=VALUE", global = true)]
        overrides: Vec<String>,
        /// A folder of TOML files that add devices
        #[arg(long, value_name = "DIR", global = true)]
        models: Option<PathBuf>,
        /// Print JSON
        #[arg(long, global = true)]
        json: bool,
    },
    /// How close are predictions to measurements?
    #[command(after_help = "Example: railcast accuracy validation/measured/healthy")]
    Accuracy {
        /// A folder of scenarios with measurements [default: the shipped healthy systems]
        folder: Option<PathBuf>,
        #[command(flatten)]
        common: Common,
    },
    /// Fit the shipped terms again, after a change to the model
    #[command(after_help = "Example: railcast fit > fit.toml && mv fit.toml models/")]
    Fit {
        /// A folder of scenarios with measurements [default: the shipped healthy systems]
        folder: Option<PathBuf>,
    },
}

#[derive(Args)]
struct Common {
    /// Override a scenario key: rails.count=8, case.nodes=4, library.env.NCCL_ALGO=Ring
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// A folder of TOML files that add devices or override the shipped ones
    #[arg(long, value_name = "DIR")]
    models: Option<PathBuf>,
    /// Print JSON, not tables
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
struct Targets {
    /// A table of targets: CSV, TSV, Markdown, xlsx or plain columns
    #[arg(long = "targets", value_name = "TABLE")]
    tables: Vec<PathBuf>,
    /// The size for a target that gives none and matches no case [default: 8G]
    #[arg(long)]
    size: Option<String>,
}

impl Targets {
    fn added_to(self, mut options: Options) -> Options {
        (options.targets, options.target_size) = (self.tables, self.size);
        options
    }
}

#[derive(Args)]
struct Run {
    /// Show the load on each kind of link, what binds, and what would bind next
    #[arg(long)]
    explain: bool,
    /// How to time the transfers
    #[arg(long, value_enum, default_value = "flow")]
    engine: EngineName,
    /// The seed of every random choice
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run [default: several where luck matters; one for packets]
    #[arg(long, value_name = "N")]
    seeds: Option<usize>,
    /// Packets: give the counters of every port
    #[arg(long)]
    ports: bool,
    /// Packets: put queues and rates in the JSON, sampled this often (10us)
    #[arg(long, value_name = "TIME", value_parser = railcast::parse_time_us, requires = "json")]
    history: Option<f64>,
    /// Packets: allow a run of up to this many hops [default: 1e11]
    #[arg(long, value_name = "N")]
    max_hops: Option<f64>,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, ValueEnum)]
enum EngineName {
    /// Fluid flows: fast at any size
    Flow,
    /// Slice by slice, with the data checked: slow
    Slice,
    /// Every packet, with queues, flow control and congestion control
    Packet,
}

#[derive(Args)]
#[command(group = ArgGroup::new("sweep").args(["first", "last"]).multiple(true))]
struct Sizes {
    /// The first size, in place of each case's own [default: as -e]
    #[arg(short = 'b', long = "minbytes", value_name = "SIZE", allow_hyphen_values = true)]
    first: Option<String>,
    /// The last size [default: as -b]
    #[arg(short = 'e', long = "maxbytes", value_name = "SIZE", allow_hyphen_values = true)]
    last: Option<String>,
    /// The factor from one size to the next
    #[arg(short = 'f', long = "stepfactor", default_value_t = 2, requires = "sweep")]
    factor: u64,
}

impl Common {
    fn options(&self) -> Options {
        let mut options = Options::default();
        options.overrides.clone_from(&self.overrides);
        options.models.clone_from(&self.models);
        options
    }

    fn show(&self, answer: &impl Render) -> String {
        answer.notes().iter().for_each(|note| tell(&format!("note: {note}")));
        if self.json { answer.to_json() } else { answer.to_text() }
    }
}

impl Run {
    fn options(&self) -> Options {
        let mut options = self.common.options();
        options.explain = self.explain;
        options.seed = self.seed;
        options.engine = match self.engine {
            EngineName::Flow => Engine::Flow,
            EngineName::Slice => Engine::Slice,
            EngineName::Packet => Engine::Packet,
        };
        (options.seeds, options.ports) = (self.seeds, self.ports);
        (options.history_us, options.max_hops) = (self.history, self.max_hops);
        options.progress = Some(Arc::new(Bar(OnceLock::new())));
        options
    }
}

/// A progress bar on standard error, if that is a terminal. It is wiped when it is dropped.
struct Bar(OnceLock<ProgressBar>);

impl Progress for Bar {
    fn add_work(&self, bytes: f64) {
        let style =
            ProgressStyle::with_template("simulating packets {wide_bar} {percent}% {elapsed}")
                .expect("it is a template");
        self.0
            .get_or_init(|| {
                ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear)
            })
            .inc_length(bytes as u64);
    }

    fn advance(&self, bytes: f64) {
        self.0.get().inspect(|bar| bar.inc(bytes as u64));
    }
}

/// Writes a line to standard error. If that is closed, there is nobody to tell.
fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

fn warn(warnings: &[String]) {
    warnings.iter().take(MOST_WARNINGS).for_each(|warning| tell(&format!("warning: {warning}")));
    if warnings.len() > MOST_WARNINGS {
        tell(&format!("warning: and {} more", warnings.len() - MOST_WARNINGS));
    }
}

fn open(files: &[PathBuf], options: Options) -> railcast::Result<Scenario> {
    Scenario::from_files(files, options).inspect(|scenario| warn(scenario.warnings()))
}

/// The text to print, and the exit status.
fn answer(command: Command) -> railcast::Result<(String, u8)> {
    let output = match command {
        Command::Predict {
            file,
            sizes: Sizes { first, last, factor },
            compare_algorithms,
            run,
        } => {
            let mut options = run.options();
            options.compare_algorithms = compare_algorithms;
            let scenario = Scenario::from_file(file, options)?;
            let report = match first.as_ref().or(last.as_ref()) {
                Some(first) => scenario.predict_sizes(&SizeSweep::new(
                    first,
                    last.as_ref().unwrap_or(first),
                    factor,
                )?)?,
                None => scenario.predict()?,
            };
            drop(scenario);
            run.common.show(&report)
        }
        Command::Check { files, targets, exit_zero, run } => {
            let report = open(&files, targets.added_to(run.options()))?.check()?;
            return Ok((
                run.common.show(&report),
                if exit_zero || !report.results.iter().any(Checked::fails) {
                    0
                } else {
                    VERDICT_FAILED
                },
            ));
        }
        Command::Describe { file, other: None, common } => {
            common.show(&open(&[file], common.options())?.describe()?)
        }
        Command::Describe { file, other: Some(other), common } => common.show(
            &open(&[file], common.options())?.differences(&open(&[other], common.options())?)?,
        ),
        Command::Import { files, output, force, targets, json } => {
            let imported = railcast::import(&files, &targets.added_to(Options::default()))?;
            warn(&imported.warnings);
            output.iter().try_for_each(|path| imported.save(path, force))?;
            match () {
                () if json => imported.to_json(),
                () if output.is_some() => String::new(),
                () => imported.to_text(),
            }
        }
        Command::Measure { what, output, overrides, models, json } => {
            let common = Common { overrides, models, json };
            let measured = railcast::measure(&what, output, &common.options(), &tell)?;
            return Ok((common.show(&measured), if measured.is_whole() { 0 } else { RUN_FAILED }));
        }
        Command::Accuracy { folder, common } => {
            common.show(&railcast::accuracy(folder.as_deref(), &common.options())?)
        }
        Command::Fit { folder } => {
            railcast::fit(folder.as_deref(), &Options::default(), &|step| {
                tell(&format!("fitting {step}"))
            })?
        }
    };
    Ok((output, 0))
}

fn main() -> ExitCode {
    let (output, status) = match answer(Cli::parse().command) {
        Ok(answer) => answer,
        Err(error) => {
            tell(&format!("error: {error}"));
            return ExitCode::from(if error.kind() == ErrorKind::Failed {
                RUN_FAILED
            } else {
                BAD_INPUT
            });
        }
    };
    match io::stdout().write_all(output.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            tell(&format!("error: cannot write the result: {error}"));
            ExitCode::from(RUN_FAILED)
        }
        _ => ExitCode::from(status),
    }
}
