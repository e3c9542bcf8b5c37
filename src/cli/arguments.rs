//! Commands and their flags.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};

use crate::api::requests::{self, Measure, parse_share};
use crate::{Engine, Options, SizeSweep, Vary};

/// Predicts what nccl-tests will measure on a GPU cluster, and which targets physics forbids.
#[derive(Parser)]
#[command(
    name = "railcast",
    bin_name = "railcast",
    version,
    max_term_width = 100,
    after_help = "Example: railcast init -o site.toml && railcast check site.toml\n\n\
                  Exit status: 0 if all is well, 1 if a check failed, 2 for bad input, 3 if the run itself failed."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// How many threads to use; the answer is the same on any number [default: one for each core]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024), display_order = 900)]
    pub threads: Option<u16>,
}

#[derive(Subcommand)]
pub enum Command {
    /// What will nccl-tests measure?
    #[command(after_help = "Example: railcast predict site.toml -b 8 -e 8G -f 2")]
    Predict {
        /// A scenario file
        file: PathBuf,
        /// Also run every algorithm that the library allows, and show the best at each size
        #[arg(long)]
        compare_algorithms: bool,
        #[command(flatten)]
        sizes: Sizes,
        #[command(flatten)]
        run: EngineFlags,
    },
    /// Are the targets possible and met, and the measurements healthy?
    #[command(
        after_help = "Example: railcast check site.toml logs/ --targets vendor.csv --html decision.html"
    )]
    Check {
        #[command(flatten)]
        sources: Sources,
        #[command(flatten)]
        limits: Limits,
        /// Write the verdicts as JUnit XML
        #[arg(long, value_name = "FILE", help_heading = "Output")]
        junit: Option<PathBuf>,
        /// Write one page for the vendor, with the arithmetic and the questions: .html, .md or .txt
        #[arg(long, value_name = "FILE", help_heading = "Output")]
        letter: Option<PathBuf>,
        /// Exit with status 0 whatever the verdicts
        #[arg(long)]
        exit_zero: bool,
        #[command(flatten)]
        run: EngineFlags,
    },
    /// What should the pass/fail thresholds be?
    #[command(
        after_help = "Example: railcast baseline site.toml --false-reject 2% --table thresholds.csv"
    )]
    Baseline {
        #[command(flatten)]
        sources: Sources,
        /// How often a healthy cluster may fail one or more of the thresholds
        #[arg(long, value_name = "RATE", default_value = "5%", value_parser = parse_share, allow_hyphen_values = true)]
        false_reject: f64,
        /// Set each threshold from the fleet's own healthy runs, where there are five or more of a kind
        #[arg(long, conflicts_with = "thresholds")]
        fleet: bool,
        #[command(flatten)]
        limits: Limits,
        #[command(flatten)]
        exports: ExportFlags,
        #[command(flatten)]
        run: EngineFlags,
    },
    /// Which runs should an acceptance make? Prints a scenario for `measure nccl`
    #[command(after_help = "Example: railcast suite site.toml --hosts 'n[001-128]' -o suite.toml")]
    Suite {
        /// A scenario file, then any tools' output or folders of it. The scenario may be left out
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// The hosts in the fabric's order, as in n[01-16] [default: the scenario's]
        #[arg(long, value_name = "LIST")]
        hosts: Option<String>,
        /// The largest message size. Each GPU needs three times as much memory
        #[arg(long, default_value = "8G")]
        size: String,
        /// Write the scenario here, and print what it would catch
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        limits: Limits,
        #[command(flatten)]
        common: Common,
    },
    /// Which hosts may go into service?
    #[command(
        after_help = "Example: railcast accept site.toml logs/ --html acceptance.html --retest retest.toml"
    )]
    Accept {
        /// A scenario file, then logs or folders of them. The scenario may be left out
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        limits: Limits,
        /// Write the runs that would decide the suspect and untested hosts, as a scenario for `measure nccl`
        #[arg(long, value_name = "FILE", help_heading = "Output")]
        retest: Option<PathBuf>,
        /// Exit with status 0 even if a host does not pass
        #[arg(long)]
        exit_zero: bool,
        /// The seed of every random choice
        #[arg(long, default_value_t = 0)]
        seed: u64,
        #[command(flatten)]
        common: Common,
    },
    /// What would other hardware or settings give? Predicts each value of --vary and each [[variant]]
    #[command(
        after_help = "Example: railcast sweep site.toml --vary rails.count=2..8:2 --vary rails.rate=200G,400G"
    )]
    Sweep {
        /// A scenario file, or the folder of a finished Slurm sweep
        file: PathBuf,
        #[command(flatten)]
        targets: Targets,
        #[command(flatten)]
        varied: Varied,
        /// Run as a Slurm job array, with its results in this shared folder. Run it again to redo missing shards
        #[arg(long, value_name = "DIR", help_heading = "Slurm")]
        slurm: Option<PathBuf>,
        /// How many tasks the job array has [default: 64]
        #[arg(long, value_name = "N", requires = "slurm", help_heading = "Slurm")]
        shards: Option<usize>,
        /// An argument for sbatch, such as --sbatch=--time=30
        #[arg(
            long,
            value_name = "ARGUMENT",
            requires = "slurm",
            allow_hyphen_values = true,
            help_heading = "Slurm"
        )]
        sbatch: Vec<String>,
        #[command(flatten)]
        run: EngineFlags,
    },
    /// What is the cheapest network that meets every target, or keeps a job's step time?
    #[command(
        after_help = "Example: railcast search site.toml --vary rails.count=4..8 --prices prices.toml"
    )]
    Search {
        #[command(flatten)]
        sources: Sources,
        #[command(flatten)]
        varied: Varied,
        /// A TOML file that prices a switch, a nic, a cable and an optic
        #[arg(long, value_name = "FILE")]
        prices: Option<PathBuf>,
        /// Find the cheapest network on which the [job]'s step is slower by at most this much [default for a job with no targets: 5%]
        #[arg(long, value_name = "SHARE", value_parser = parse_share)]
        within: Option<f64>,
        #[command(flatten)]
        run: EngineFlags,
    },
    /// How long is a training step, and what does the network cost it?
    #[command(after_help = "Example: railcast step job.toml --set rails.count=4")]
    Step {
        /// A scenario file. It needs a [job], unless there are traces
        file: PathBuf,
        /// Traces of a job to replay, or folders of them: PyTorch's profiler, Chakra, SimAI, NCCL's COLL log or NCCL Inspector
        #[arg(value_name = "TRACE")]
        traces: Vec<PathBuf>,
        /// Write the step's passes and calls, as a trace that Perfetto opens
        #[arg(long, value_name = "FILE", help_heading = "Output")]
        timeline: Option<PathBuf>,
        /// The seed of every random choice
        #[arg(long, default_value_t = 0)]
        seed: u64,
        #[command(flatten)]
        common: Common,
    },
    /// Why are these runs slow? Ranks the faults that would explain them
    #[command(after_help = "Example: railcast diagnose site.toml logs/")]
    Diagnose {
        #[command(flatten)]
        sources: Sources,
        #[command(flatten)]
        limits: Limits,
        /// Exit with status 0 even if a run is slow
        #[arg(long)]
        exit_zero: bool,
        /// The seed of every random choice
        #[arg(long, default_value_t = 0)]
        seed: u64,
        #[command(flatten)]
        common: Common,
    },
    /// What changed between these folders of logs?
    #[command(after_help = "Example: railcast compare before/ after/ --html changes.html")]
    Compare {
        /// Two or more folders or logs, oldest first; a scenario may come before them
        #[arg(required = true, value_name = "FOLDER")]
        folders: Vec<PathBuf>,
        /// Exit with status 0 even if something got worse
        #[arg(long)]
        exit_zero: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Fit the model to this site, into a profile for --profile
    #[command(after_help = "Example: railcast calibrate site.toml logs/ -o profile.toml")]
    Calibrate {
        #[command(flatten)]
        sources: Sources,
        /// Write the profile here
        #[arg(short, long, value_name = "PROFILE")]
        output: Option<PathBuf>,
        /// The seed of every random choice
        #[arg(long, default_value_t = 0)]
        seed: u64,
        #[command(flatten)]
        common: Common,
    },
    /// How did railcast understand the hardware, and how do two clusters differ?
    #[command(after_help = "Example: railcast describe site.toml")]
    Describe {
        /// A scenario file, or a folder of tools' output
        file: PathBuf,
        /// A second scenario or folder, to show how the two clusters differ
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
        #[command(flatten)]
        destination: Destination,
        #[command(flatten)]
        targets: Targets,
        /// A folder of TOML files that add devices
        #[arg(long, value_name = "DIR")]
        models: Option<PathBuf>,
        /// Print JSON: the scenario, the warnings, and what each file says
        #[arg(long)]
        json: bool,
    },
    /// Write a commented scenario to start from, or a shipped example
    #[command(after_help = "Example: railcast init reference-site -o site.toml")]
    Init {
        /// The name of a shipped scenario
        #[arg(default_value = "starter")]
        example: String,
        #[command(flatten)]
        destination: Destination,
    },
    /// Measure the real hardware, into a folder that import, check and calibrate read
    #[command(after_help = "Example: railcast measure host -o measurements")]
    Measure {
        #[command(subcommand)]
        what: Measure,
        /// The folder. Runs that are finished there are not repeated
        #[arg(short, long, value_name = "DIR", default_value = requests::MEASUREMENTS_FOLDER, global = true)]
        output: PathBuf,
        /// Replace a file there that has a run's name but no record of railcast's
        #[arg(long, global = true)]
        force: bool,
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
    #[command(after_help = "Example: railcast accuracy --plot accuracy.svg")]
    Accuracy {
        /// A folder of scenarios with measurements, or a .csv table of training steps [default: the shipped healthy systems]
        folder: Option<PathBuf>,
        #[command(flatten)]
        common: Common,
    },
    /// List the known devices, with their figures and sources
    #[command(after_help = "Example: railcast models h100")]
    Models {
        /// A kind, such as gpu or link, or part of a name
        name: Option<String>,
        /// A folder of TOML files that add devices
        #[arg(long, value_name = "DIR")]
        models: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the JSON Schema of a scenario, or of a command's JSON
    #[command(after_help = "Example: railcast schema scenario > railcast.schema.json")]
    Schema {
        /// scenario, or the name of a command
        #[arg(default_value = "scenario")]
        subject: String,
    },
    /// Print a shell's completion script
    #[command(after_help = "Example: source <(railcast completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Fit the shipped parameters again, after a change to the model
    #[command(after_help = "Example: railcast fit > fit.toml && mv fit.toml models/")]
    Fit {
        /// A folder of scenarios with measurements [default: the shipped healthy systems]
        folder: Option<PathBuf>,
    },
    /// Run one shard of a Slurm sweep, as each task does
    #[command(after_help = "Example: railcast shard shards/ 3")]
    Shard {
        /// The sweep's folder
        folder: PathBuf,
        /// The shard, from 0
        index: usize,
    },
}

#[derive(Args)]
pub struct Common {
    /// Override a scenario key: rails.count=8, case.nodes=4, library.env.NCCL_ALGO=Ring
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub overrides: Vec<String>,
    /// A site's profile, from calibrate
    #[arg(long, value_name = "FILE")]
    pub profile: Option<PathBuf>,
    /// Use the shipped fit from which this published system's publisher was held out
    #[arg(long, value_name = "SYSTEM")]
    pub without: Option<String>,
    /// A folder of TOML files that add devices or override the shipped ones
    #[arg(long, value_name = "DIR")]
    pub models: Option<PathBuf>,
    #[command(flatten)]
    pub outputs: OutputFlags,
}

#[derive(Args, Default, Clone)]
pub struct OutputFlags {
    /// Print JSON, not tables
    #[arg(long, help_heading = "Output")]
    pub json: bool,
    /// Write the results as CSV
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub csv: Option<PathBuf>,
    /// Write a report as one self-contained HTML page
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub html: Option<PathBuf>,
    /// Write the same report as Markdown, for a ticket
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub markdown: Option<PathBuf>,
    /// Write the report's plots, as .svg or .png
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub plot: Option<PathBuf>,
    /// Let an output replace any existing file, except an input
    #[arg(long, help_heading = "Output")]
    pub force: bool,
}

#[derive(Args)]
pub struct Limits {
    /// Use the thresholds that baseline --freeze wrote
    #[arg(long, value_name = "FILE")]
    pub thresholds: Option<PathBuf>,
    /// Put each threshold this far under the prediction or the fleet's median, as in 5% [default: set by the model's error or the fleet's noise]
    #[arg(long, value_name = "SHARE", value_parser = parse_share, allow_hyphen_values = true)]
    margin: Option<f64>,
}

#[derive(Args)]
pub struct ExportFlags {
    /// Save the thresholds in a file that --thresholds reads later. It implies --fleet
    #[arg(long, value_name = "FILE", help_heading = "Exports", conflicts_with = "thresholds")]
    pub freeze: Option<PathBuf>,
    /// Write a table that check --targets reads back
    #[arg(long, value_name = "FILE", help_heading = "Exports")]
    pub table: Option<PathBuf>,
    /// Write SuperBench's baseline: the expected values
    #[arg(long, value_name = "FILE", help_heading = "Exports")]
    pub superbench: Option<PathBuf>,
    /// Write SuperBench's rules: the margins
    #[arg(long, value_name = "FILE", help_heading = "Exports")]
    pub superbench_rules: Option<PathBuf>,
    /// The label of SuperBench's benchmark [default: that of its stock configuration]
    #[arg(long, value_name = "LABEL", help_heading = "Exports")]
    pub superbench_label: Option<String>,
    /// Write lines for Azure's node health checks
    #[arg(long, value_name = "FILE", help_heading = "Exports")]
    pub nhc: Option<PathBuf>,
    /// Write nccl-tests commands with NCCL_TESTS_MIN_BW
    #[arg(long, value_name = "FILE", help_heading = "Exports")]
    pub min_bw: Option<PathBuf>,
}

#[derive(Args)]
pub struct Destination {
    /// Write the scenario here, and not to standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Replace that file even if it is not empty
    #[arg(long, requires = "output")]
    pub force: bool,
}

#[derive(Args)]
pub struct Sources {
    /// A scenario file, then any logs or folders of them. The scenario may be left out
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub targets: Targets,
}

#[derive(Args)]
pub struct Targets {
    /// A table of targets: CSV, TSV, Markdown, xlsx or plain columns
    #[arg(long = "targets", value_name = "TABLE")]
    pub tables: Vec<PathBuf>,
    /// The size for a target that gives none and matches no case [default: 8G]
    #[arg(long)]
    size: Option<String>,
    /// State what a column of a table of targets holds, such as "BW=target all_reduce Gb/s" or "Qty=nodes"
    #[arg(long = "column", value_name = "HEADING=ROLE")]
    columns: Vec<String>,
}

#[derive(Args)]
pub struct Varied {
    /// A scenario key (or `seed`) and the values to try: rails.count=4,8 or case.nodes=2..64:x2
    #[arg(long = "vary", value_name = "KEY=A,B,...")]
    keys: Vec<String>,
    /// Run this [[variant]] [default: a sweep runs all, and a search none]
    #[arg(long, value_name = "NAME")]
    variant: Vec<String>,
    /// Run no [[variant]]
    #[arg(long, conflicts_with = "variant")]
    no_variants: bool,
}

#[derive(Args)]
pub struct EngineFlags {
    /// Show the load on each kind of link, the bottleneck, and what would limit it next
    #[arg(long)]
    explain: bool,
    /// The simulation engine
    #[arg(long, value_enum, default_value = "flow")]
    engine: EngineName,
    /// The seed of every random choice
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run [default: several where results vary with the seed; one for packets]
    #[arg(long, value_name = "N")]
    seeds: Option<usize>,
    /// With --engine packet, print the counters of every port
    #[arg(long)]
    ports: bool,
    /// With --engine packet, sample queues, pauses and rates this often (10us), for the JSON and the plots
    #[arg(long, value_name = "TIME", value_parser = crate::parse_time_us)]
    history: Option<f64>,
    /// With --engine packet, allow a run of up to this many packet hops [default: 1e11]
    #[arg(long, value_name = "N")]
    max_hops: Option<f64>,
    /// With --engine packet, skip the steady periods, in which no rate changes
    #[arg(long)]
    fast_forward: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Clone, Copy, ValueEnum)]
enum EngineName {
    /// Transfers are fluid flows that share links. It is fast at any size
    Flow,
    /// Each of NCCL's slices is simulated, and the data is checked. It is slow
    Slice,
    /// Every packet is simulated, with queues, flow control and congestion control
    Packet,
}

#[derive(Args)]
#[command(group = ArgGroup::new("sweep").args(["first", "last"]).multiple(true))]
pub struct Sizes {
    /// The smallest message size, in place of each case's own [default: the same as -e]
    #[arg(short = 'b', long = "minbytes", value_name = "SIZE", allow_hyphen_values = true)]
    pub first: Option<String>,
    /// The largest message size [default: the same as -b]
    #[arg(short = 'e', long = "maxbytes", value_name = "SIZE", allow_hyphen_values = true)]
    pub last: Option<String>,
    /// The factor from one size to the next
    #[arg(short = 'f', long = "stepfactor", default_value_t = 2, requires = "sweep")]
    pub factor: u64,
}

impl Common {
    pub fn options(&self) -> Options {
        Options {
            overrides: self.overrides.clone(),
            models: self.models.clone(),
            profile: self.profile.clone(),
            without: self.without.clone(),
            ..Options::default()
        }
    }
}

impl OutputFlags {
    pub fn files(&self) -> requests::Outputs {
        let Self { csv, html, markdown, plot, force, .. } = self.clone();
        requests::Outputs { csv, html, markdown, plot, force }
    }
}

impl From<ExportFlags> for requests::Exports {
    fn from(flags: ExportFlags) -> Self {
        let ExportFlags {
            freeze,
            table,
            superbench,
            superbench_rules,
            superbench_label,
            nhc,
            min_bw,
        } = flags;
        Self { freeze, table, superbench, superbench_rules, superbench_label, nhc, min_bw }
    }
}

impl Sizes {
    pub fn sweep(&self) -> crate::Result<Option<SizeSweep>> {
        requests::size_sweep(self.first.as_deref(), self.last.as_deref(), self.factor)
    }
}

impl Limits {
    pub fn added_to(&self, options: Options) -> Options {
        Options { thresholds: self.thresholds.clone(), margin: self.margin, ..options }
    }
}

impl Targets {
    pub fn added_to(&self, options: Options) -> Options {
        Options {
            targets: self.tables.clone(),
            target_size: self.size.clone(),
            columns: self.columns.clone(),
            ..options
        }
    }
}

impl Varied {
    pub fn vary(self) -> Vary {
        Vary {
            keys: self.keys,
            variants: (self.no_variants || !self.variant.is_empty()).then_some(self.variant),
        }
    }
}

impl EngineFlags {
    pub fn options(&self) -> Options {
        let engine = match self.engine {
            EngineName::Flow => Engine::Flow,
            EngineName::Slice => Engine::Slice,
            EngineName::Packet => Engine::Packet,
        };
        let Self { explain, seed, seeds, ports, history, max_hops, fast_forward, .. } = *self;
        Options {
            engine,
            explain,
            seed,
            seeds,
            ports,
            history_us: history,
            max_hops,
            fast_forward,
            ..self.common.options()
        }
    }
}
