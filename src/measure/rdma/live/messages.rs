//! What the leader and its peers say to each other. Every order has one reply.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::plan::TestPlan;

/// All that the other end of a flow needs to reach this one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Address {
    pub queue_pairs: Vec<u32>,
    pub lid: u16,
    pub gid: [u8; 16],
    pub mtu: u32,
    pub buffer: u64,
    pub key: u32,
}

/// A flow, and whether this is the end that starts its messages.
pub type EndId = (usize, bool);

#[derive(Clone, Serialize, Deserialize)]
pub struct Peer {
    /// Under a launcher; otherwise 0 for the leader's own and 1 for the rest.
    pub rank: usize,
    pub host: String,
    pub rails: Vec<String>,
    pub on_gpu: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TimedSample {
    pub size: usize,
    pub messages: u64,
    /// Makes its data unlike that of any other.
    pub seed: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Prepare {
        rank: usize,
        plan: TestPlan,
        peers: Vec<Peer>,
        limit: Duration,
    },
    Connect(Vec<(EndId, Address)>),
    Arm(TimedSample),
    Go,
    Verify,
    Finish,
    /// A peer has failed in this test, so every one drops it.
    Abandon,
    Stop(Option<String>),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Hello(Peer),
    Addresses(Vec<(EndId, Address)>),
    Ready,
    /// For each flow that this peer starts: its whole time, and those of its rounds, in microseconds.
    Times(Vec<(usize, f64, Vec<f64>)>),
    Counters(BTreeMap<String, BTreeMap<String, u64>>),
    /// It has dropped the test, and waits for the next order.
    Failed(String),
    Abandoned,
}
