//! Times RDMA between peers. One leads: it tells each what to do, and writes the results.

#[cfg(feature = "rdma")]
mod live;
#[cfg(any(feature = "rdma", test))]
mod settings;
mod timed;

use std::net::IpAddr;
use std::time::Duration;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

#[cfg(feature = "rdma")]
pub use live::measure;
pub use timed::Timed;

use super::folder::{Status, Stored};
use super::nccl::{Launcher, NcclOptions, Placement, benchmark};
use super::{Session, Taken, duration, host_name, process};
use crate::base::error::{Error, Result};
use crate::base::units::{Bytes, short_host};
use crate::model::scenario::{Setup, parse_size};

/// `measure all` times RDMA between so many of its hosts.
const MAX_HOSTS_OF_ALL: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    Write,
    Read,
    Send,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum RdmaTest {
    /// Bandwidth in one direction, one rail at a time
    Bandwidth,
    /// Latency as perftest defines it, one rail at a time
    Latency,
    /// Bandwidth in both directions at once
    Duplex,
    /// Bandwidth over 2, 4 and 8 queue pairs, one rail at a time
    QueuePairs,
    /// Bandwidth of every rail at once
    AllRails,
    /// Message rate, from small messages to large
    StartUp,
    /// Every peer sends to the leader at once
    Incast,
    /// Every peer sends to every other
    Exchange,
    /// The leader waits for an answer from every peer
    Slowest,
    /// A message is passed round a ring of peers
    Relay,
    /// The leader sends to every peer
    FanOut,
}

/// How packets are marked and addressed. Every peer needs the same.
#[derive(Args, Clone, Copy, Debug)]
pub struct ClassFlags {
    /// RoCE's traffic class, which must be that of the lossless queue [default: NCCL_IB_TC, or 0]
    #[arg(long, value_name = "N")]
    tclass: Option<u8>,
    /// The service level [default: NCCL_IB_SL, or 0]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(0..16))]
    sl: Option<u8>,
    /// The partition [default: NCCL_IB_PKEY, or 0]
    #[arg(long, value_name = "N")]
    pkey_index: Option<u16>,
    /// The port's address on RoCE [default: NCCL_IB_GID_INDEX, or an IPv4 address of version 2]
    #[arg(long, value_name = "N")]
    gid_index: Option<u8>,
}

#[derive(Args, Clone)]
#[group(id = "rdma")]
pub struct RdmaOptions {
    /// This peer's ports in the order of the rails, as in mlx5_0,mlx5_1:2 [default: the fastest active ones that NCCL_IB_HCA allows]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    rails: Vec<String>,
    /// For each rail, the GPU whose memory to use. Untested: it has never run on hardware
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    gpus: Vec<u8>,
    #[command(flatten)]
    class: ClassFlags,
    /// Lead a test of this many peers, this one included [default: the launcher's tasks, or 2]
    #[arg(long, value_name = "N", conflicts_with = "hosts")]
    peers: Option<usize>,
    /// Start a peer by ssh on each of these hosts but the first, which is this one
    #[arg(long, value_name = "LIST", conflicts_with = "leader")]
    hosts: Vec<String>,
    /// Join the leader on this host, with the token that is in RAILCAST_TOKEN
    #[arg(long, value_name = "HOST")]
    leader: Option<String>,
    /// The leader's control port
    #[arg(long, default_value_t = 18520)]
    port: u16,
    /// The address on which the leader listens
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0")]
    listen: IpAddr,
    /// The tests to run [default: all that the peers and rails allow]
    #[arg(long, value_enum, value_delimiter = ',', value_name = "LIST")]
    tests: Vec<RdmaTest>,
    /// The RDMA verbs that the tests of bandwidth and latency use
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        value_name = "LIST",
        default_value = "write,read,send"
    )]
    verbs: Vec<Verb>,
    /// The first size; each next one is four times as large
    #[arg(short = 'b', long = "minbytes", value_name = "SIZE", default_value = "8", value_parser = parse_size)]
    first: Bytes,
    /// The last size
    #[arg(short = 'e', long = "maxbytes", value_name = "SIZE", default_value = "8M", value_parser = parse_size)]
    last: Bytes,
    /// How long each sample lasts
    #[arg(long, value_name = "TIME", default_value = "50ms", value_parser = duration)]
    sample: Duration,
    /// The longest wait for a peer, or for a sample
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    timeout: Duration,
    /// Read the token from standard input, as a peer started by ssh does
    #[arg(long, hide = true)]
    token_on_stdin: bool,
    /// One of NCCL's settings, as the leader has it
    #[arg(long = "setting", hide = true)]
    settings: Vec<String>,
}

/// One test in the folder, in words.
fn summed_up(stored: &Stored) -> Result<Taken> {
    Ok(stored.summed_up(match stored.is_ok() {
        true => Timed::read(&stored.file, stored.record.format)?.in_words(),
        false => stored.text()?.trim().into(),
    }))
}

/// For `measure all`: the usual tests under the scenario's settings. This host leads if it is one of
/// them and there is no Slurm. Otherwise the launcher starts railcast on each.
pub fn measure_between_hosts(
    setup: Option<&Setup>,
    largest: Option<Bytes>,
    launch: &NcclOptions,
    session: &mut Session,
) -> Result<()> {
    let mut hosts = launch.known_hosts(setup.map_or(&[], |setup| &setup.fabric.hosts))?;
    hosts.truncate(MAX_HOSTS_OF_ALL);
    if hosts.len() < 2 {
        return Err(Error::bad_input("it takes two or more hosts, given as --hosts"));
    } else if launch.launcher() == Launcher::Kubernetes {
        return Err(Error::bad_input(
            "it does not run on Kubernetes; `import` reads perftest's output",
        ));
    } else if !cfg!(feature = "rdma") {
        return Err(lacks_feature());
    }
    let settings = benchmark::settings(setup.map(|setup| &setup.library))?.into_iter();
    let settings = settings
        .filter(|own| own.0.starts_with("NCCL_IB_"))
        .map(|(name, value)| format!("{name}={value}"));
    let mut options = RdmaOptions { settings: settings.collect(), ..super::defaults() };
    options.last = largest.unwrap_or(options.last);
    let own = hosts.iter().position(|host| short_host(host) == short_host(&host_name()));
    match own.filter(|_| launch.launcher() == Launcher::Mpirun) {
        Some(own) => {
            hosts.rotate_left(own);
            measure(&RdmaOptions { hosts, ..options }, session)
        }
        None => by_launcher(&hosts, &options, launch, session),
    }
}

/// The hosts must see railcast and the folder at the same paths as this one.
fn by_launcher(
    hosts: &[String],
    options: &RdmaOptions,
    launch: &NcclOptions,
    session: &mut Session,
) -> Result<()> {
    /// All the tests together take this many times what one run of nccl-tests may.
    const PATIENCE: u32 = 6;
    launch.find_launcher()?;
    let paths = std::env::current_exe()
        .and_then(|program| Ok([program, std::path::absolute(session.folder.path())?]));
    let [program, folder] = paths
        .map_err(|error| Error::failed(format!("cannot find its own paths: {error}")))?
        .map(|path| path.display().to_string());
    let mut command = launch.on_hosts(Placement::one_on_each(hosts));
    command.extend([
        program,
        "measure".into(),
        "rdma".into(),
        format!("--output={folder}"),
        format!("--maxbytes={}", options.last.0),
    ]);
    command.extend(options.settings.iter().map(|setting| format!("--setting={setting}")));
    let before = Vec::from_iter(
        session.folder.runs_in("rdma")?.into_iter().filter(Stored::is_ok).map(|run| run.file),
    );
    session
        .announce(&format!("timing RDMA between {}", crate::base::units::compress_hosts(hosts)))?;
    let (status, output) = process::capture(&command, PATIENCE * launch.timeout)?;
    let runs = session.folder.runs_in("rdma")?;
    if status != Status::Ok && runs.iter().all(Stored::is_ok) {
        let why = process::last_words(&output).unwrap_or("it did not end".into());
        return Err(if runs.is_empty() {
            Error::bad_input(why)
        } else {
            Error::failed(format!("RDMA stopped: {why}"))
        });
    }
    for run in runs {
        session.done.runs.push(summed_up(&Stored { resumed: before.contains(&run.file), ..run })?);
    }
    let missing =
        output.lines().filter_map(|line| Some(line.split_once("note: missing: ")?.1.into()));
    session.done.missing.extend(missing);
    Ok(())
}

fn lacks_feature() -> Error {
    Error::bad_input(
        "this railcast was built without RDMA; install cmake, libclang-dev, pkg-config, libnl-route-3-dev and libibverbs-dev, then `cargo install --path . --features rdma`",
    )
}

#[cfg(not(feature = "rdma"))]
pub fn measure(_: &RdmaOptions, _: &mut Session) -> Result<()> {
    Err(lacks_feature())
}
