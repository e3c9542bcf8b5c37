//! Takes measurements on real hardware, into a folder that `import` and `check` read.

mod atomic;
mod fleet;
mod folder;
mod host;
mod nccl;
mod ports;
mod process;
mod rdma;
mod recorded;
mod reduction;
mod summary;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Subcommand};
use serde::Serialize;

pub use atomic::AtomicFile;
pub use fleet::{FleetOptions, preflight, snapshots};
pub use folder::Status;
pub use nccl::{Launcher, MAX_REPEATS, NcclOptions, Runtime};
pub use recorded::{apply_record, is_bookkeeping};
pub use reduction::ReductionOptions;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::progress::{Progress, check_in};
use crate::base::units::Bytes;
use crate::model::scenario::{Scenario, parse_size};
use folder::Folder;

/// What to measure.
#[derive(Subcommand)]
pub enum Measure {
    /// Take a snapshot of this node's adapters, PCIe tree, GPUs and software
    #[command(after_help = "Example: railcast measure host -o measurements")]
    Host,
    /// Time RDMA between two or more peers
    #[command(
        after_help = "Example: srun -N4 --ntasks-per-node=1 railcast measure rdma -o results"
    )]
    Rdma(rdma::RdmaOptions),
    /// Run nccl-tests for each case of a scenario
    #[command(
        after_help = "Example: railcast measure nccl site.toml --tests nccl-tests/build --hosts n[01-02]"
    )]
    Nccl {
        /// A scenario file
        scenario: PathBuf,
        /// How to run it
        #[command(flatten)]
        options: NcclOptions,
    },
    /// Time this CPU as it reduces buffers in host memory, to find hosts with slow memory
    #[command(after_help = "Example: railcast measure reduction -o measurements")]
    Reduction(ReductionOptions),
    /// Run host, reduction, rdma and nccl in turn, as far as this machine allows
    #[command(
        after_help = "Example: railcast measure all site.toml --tests nccl-tests/build --hosts n[01-02]"
    )]
    All {
        /// A scenario file, for nccl-tests
        scenario: Option<PathBuf>,
        /// The largest message of RDMA and the largest buffer to reduce [default: 8M and 100M]
        #[arg(short = 'e', long = "maxbytes", value_name = "SIZE")]
        largest: Option<String>,
        /// How to run it. RDMA is timed between the first 16 of the same hosts
        #[command(flatten)]
        options: NcclOptions,
    },
    /// Run a whole acceptance: a preflight, snapshots, the suite, retests, and a verdict on each host
    #[command(
        mut_arg("pairs", |flag| flag.hide(true)),
        mut_arg("dry_run", |flag| flag.hide(true)),
        mut_arg("resources", |flag| flag.hide(true)),
        after_help = "Example: salloc -N16 --exclusive railcast measure fleet --tests nccl-tests/build -o acceptance"
    )]
    Fleet(FleetOptions),
}

/// What a `measure` command did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Measured {
    /// Each run, whether taken now or found finished.
    pub runs: Vec<Taken>,
    /// In a dry run, the commands, quoted for a shell.
    pub commands: Vec<String>,
    /// What could not be measured, and how to get it.
    pub missing: Vec<String>,
}

/// One run in the folder.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Taken {
    /// Its output.
    pub file: PathBuf,
    /// How it ended.
    pub status: Status,
    /// An earlier start had finished it.
    pub resumed: bool,
    /// When it was started, in UTC.
    pub started: String,
    /// Its result in words.
    pub summary: String,
}

/// Is told how things are going, a line at a time.
pub type Tell<'a> = &'a (dyn Fn(&str) + Sync);

struct Session<'a> {
    folder: Folder,
    tell: Tell<'a>,
    progress: Option<&'a dyn Progress>,
    done: Measured,
}

impl Session<'_> {
    /// Says what is about to be run, unless the caller has cancelled.
    fn announce(&self, run: &str) -> Result<()> {
        check_in(self.progress)?;
        (self.tell)(run);
        Ok(())
    }
}

impl Measured {
    /// Whether every run ended well.
    pub fn is_whole(&self) -> bool {
        self.runs.iter().all(|run| run.status == Status::Ok)
    }
}

/// Reads a time such as `200ms`, `30s` or `10min`.
pub fn duration(text: &str) -> std::result::Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    (!time.is_zero() && time.as_secs() <= 7 * 24 * 3600)
        .then_some(time)
        .ok_or("it must be above 0, and at most a week".into())
}

/// Options as a command line with no flags gives them.
pub fn defaults<T: Args>() -> T {
    let matches = T::augment_args(clap::Command::new("measure")).get_matches_from(["measure"]);
    T::from_arg_matches(&matches).expect("no flag is required")
}

fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// Hosts as Slurm writes them. Launchers hand their names to a shell, so only plain ones are taken.
fn plain_hosts(lists: &[String]) -> Result<Vec<String>> {
    if let Some(file) =
        lists.iter().find(|list| list.contains(['.', '/']) && Path::new(list).is_file())
    {
        return Err(Error::bad_input(format!(
            "{file} is a file, not a list of hosts; give its names as \"$(cat FILE)\""
        )));
    }
    let list = Vec::from_iter(lists.iter().flat_map(|list| list.split_whitespace())).join(",");
    let hosts = crate::base::units::expand_hosts(&list, crate::model::scenario::MAX_GPUS)?;
    let is_plain = |host: &&String| {
        !host.starts_with('-')
            && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
    };
    match (
        hosts.iter().find(|host| !is_plain(host)),
        hosts.iter().collect::<std::collections::BTreeSet<_>>().len(),
    ) {
        (Some(host), _) => Err(Error::bad_input(format!(
            "`{}` is not the name of a host",
            crate::base::error::excerpt(host)
        ))),
        (None, distinct) if distinct < hosts.len() => {
            Err(Error::bad_input("a host is listed twice"))
        }
        _ => Ok(hosts),
    }
}

pub fn measure(
    what: &Measure,
    folder: PathBuf,
    force: bool,
    read: impl Fn(&Path) -> Result<Scenario>,
    tell: Tell,
    progress: Option<&dyn Progress>,
) -> Result<Measured> {
    let mut session =
        Session { folder: Folder::at(folder, force)?, tell, progress, done: Measured::default() };
    match what {
        Measure::Host => host::measure(&mut session)?,
        Measure::Rdma(options) => rdma::measure(options, &mut session)?,
        Measure::Nccl { scenario, options } => {
            nccl::measure(&read(scenario)?, options, &mut session)?
        }
        Measure::Reduction(options) => reduction::measure(options, &mut session)?,
        Measure::All { scenario, largest, options } => {
            let largest = largest.as_deref().map(parse_size).transpose()?;
            all(scenario.as_deref().map(read).transpose()?, largest, options, &mut session)?
        }
        Measure::Fleet(_) => {
            unreachable!("it asks questions between its runs, so the API leads it")
        }
    }
    Ok(session.done)
}

/// Runs nccl-tests for a scenario that has been read.
pub fn measure_nccl(
    scenario: &Scenario,
    options: &NcclOptions,
    (folder, force): (PathBuf, bool),
    tell: Tell,
    progress: Option<&dyn Progress>,
) -> Result<Measured> {
    let mut session =
        Session { folder: Folder::at(folder, force)?, tell, progress, done: Measured::default() };
    nccl::measure(scenario, options, &mut session).map(|()| session.done)
}

fn all(
    scenario: Option<Scenario>,
    largest: Option<Bytes>,
    options: &NcclOptions,
    session: &mut Session,
) -> Result<()> {
    options.check()?;
    if options.is_login_node()? {
        session.done.missing.push("host and reduction: this machine is not one of the job's hosts; run `srun railcast measure host` and `srun railcast measure reduction`".into());
    } else if !options.dry_run {
        host::measure(session)?;
        let largest = largest
            .map_or(reduction::LARGEST, |size| size.clamp(Bytes::kib(1), reduction::LARGEST));
        reduction::measure(&ReductionOptions { largest }, session)?;
    }
    between_hosts(scenario, largest, options, session)
}

/// What cannot be started is only missing. A failure is an error, once the rest has had its turn.
fn between_hosts(
    scenario: Option<Scenario>,
    largest: Option<Bytes>,
    options: &NcclOptions,
    session: &mut Session,
) -> Result<()> {
    let mut outcomes = Vec::new();
    if !options.dry_run {
        let setup = scenario.as_ref().map(|scenario| &scenario.setup);
        outcomes.push(("rdma", rdma::measure_between_hosts(setup, largest, options, session)));
    }
    let scenario = scenario.ok_or_else(|| Error::bad_input("no scenario was given"));
    outcomes
        .push(("nccl", scenario.and_then(|scenario| nccl::measure(&scenario, options, session))));
    for (name, outcome) in outcomes {
        match outcome {
            Err(error) if matches!(error.kind(), ErrorKind::Failed | ErrorKind::Cancelled) => {
                return Err(error);
            }
            Err(error) => session.done.missing.push(format!("{name}: {}", error.message())),
            Ok(()) => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_goes_on_without_hosts() {
        let folder = tempfile::tempdir().unwrap();
        let folder = Folder::at(folder.path().into(), false).unwrap();
        let mut session =
            Session { folder, tell: &|_| {}, progress: None, done: Measured::default() };
        between_hosts(None, None, &defaults(), &mut session).unwrap();
        assert_eq!(
            session.done.missing,
            ["rdma: it takes two or more hosts, given as --hosts", "nccl: no scenario was given"]
        );
    }
}
