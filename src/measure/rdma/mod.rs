//! Times RDMA between peers. One leads: it tells each what to do, and writes the results.

#[cfg(feature = "rdma")]
mod live;
mod timed;

use std::net::IpAddr;
use std::time::Duration;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

#[cfg(feature = "rdma")]
pub use live::measure;
pub use timed::Timed;

use super::duration;
use crate::base::error::{Error, Result};
use crate::base::units::Bytes;
use crate::model::scenario::parse_size;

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
    /// One way, on each rail alone
    Bandwidth,
    /// One message at a time, on each rail alone
    Latency,
    /// Both ways at once
    Duplex,
    /// Over 2, 4 and 8 queue pairs
    QueuePairs,
    /// Every rail at once
    AllRails,
    /// The same bytes in many or few messages
    StartUp,
    /// All to the leader
    Incast,
    /// All to all
    Exchange,
    /// Waiting for the slowest of n
    Slowest,
    /// A message passed round n peers
    Relay,
    /// One to n
    FanOut,
}

/// How packets are marked and addressed. Every peer needs the same.
#[derive(Args, Clone, Copy, Debug)]
pub struct Class {
    /// RoCE's traffic class, as NCCL_IB_TC: that of the lossless queue
    #[arg(long, value_name = "N", default_value_t = 0)]
    tclass: u8,
    /// The service level, as NCCL_IB_SL
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u8).range(0..16))]
    sl: u8,
    /// The partition
    #[arg(long, value_name = "N", default_value_t = 0)]
    pkey_index: u16,
    /// For RoCE [default: version 2, with an IPv4 address]
    #[arg(long, value_name = "N")]
    gid_index: Option<u8>,
}

#[derive(Args, Clone)]
#[group(id = "rdma")]
pub struct RdmaOptions {
    /// This peer's ports in the order of the rails, as in mlx5_0,mlx5_1:2 [default: the fastest active ones]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    rails: Vec<String>,
    /// For each rail, the GPU whose memory to use. Untested: it has never run on hardware
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    gpus: Vec<u8>,
    #[command(flatten)]
    class: Class,
    /// Lead so many peers, this one included [default: the launcher's tasks, or 2]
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
    /// [default: all that the peers and rails allow]
    #[arg(long, value_enum, value_delimiter = ',', value_name = "LIST")]
    tests: Vec<RdmaTest>,
    /// For bandwidth and latency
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
}

impl RdmaOptions {
    /// The defaults, on the first of some hosts.
    pub fn between(hosts: &[String]) -> Result<Self> {
        let mut hosts = super::plain_hosts(hosts)?;
        hosts.truncate(16);
        match hosts.len() {
            0 | 1 => Err(Error::bad_input("it takes two or more hosts, given as --hosts")),
            _ => Ok(Self { hosts, ..super::defaults() }),
        }
    }
}

#[cfg(not(feature = "rdma"))]
pub fn measure(_: &RdmaOptions, _: &mut super::Session) -> Result<()> {
    Err(Error::bad_input(
        "this railcast was built without RDMA; install cmake, libclang-dev, pkg-config, libnl-route-3-dev and libibverbs-dev, then `cargo install --path . --features rdma`",
    ))
}
