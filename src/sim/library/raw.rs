//! Raw traffic: plain RDMA writes from NIC to NIC, one queue pair a flow, with no library.

use super::{Note, Planner};
use crate::base::error::{Error, Result};
use crate::base::random::Random;
use crate::base::units::{Bytes, NicId, Picos, Rank};
use crate::model::algorithm::Algorithm;
use crate::model::operation::Op;
use crate::model::scenario::{Case, RawFlow};
use crate::sim::schedule::{
    Blocks, Copying, End, Launch, NetRoute, NicUse, Protocol, Schedule, Stage, Stream, Task,
    Transfer, Via,
};
use crate::sim::site::Site;
use crate::sim::workload::RankGroup;

pub struct Raw {
    flows: Vec<RawFlow>,
    /// By rank.
    nics: Vec<NicId>,
    notes: Vec<Note>,
}

impl Raw {
    pub fn new(case: &Case, group: &RankGroup, site: &Site) -> Result<Self> {
        let ranks = case.ranks();
        let rails = &case.setup.rails;
        let mut nics: Vec<NicId> = Vec::new();
        for (rank, &(node, gpu)) in group.ranks().iter().enumerate() {
            let own = &site.cluster.host(node).rails;
            let neighbours = &nics[rank - rank % case.gpus.len()..];
            let cost = |nic: &NicId| {
                (
                    own.nics[nic.index()].near_gpu.0.abs_diff(gpu.0),
                    neighbours.iter().filter(|taken| *taken == nic).count(),
                )
            };
            let nearest = (0..own.count()).map(NicId::new).min_by_key(cost);
            nics.push(
                nearest.ok_or_else(|| Error::bad_input("raw traffic needs NICs; add [rails]"))?,
            );
        }
        let flow =
            |(from, to): (usize, usize)| RawFlow { from, to, size: None, start: Picos::ZERO };
        let flows = match case.op {
            Op::Incast => (1..ranks).map(|from| flow((from, 0))).collect(),
            Op::Shift => (0..ranks).map(|from| flow((from, (from + case.shift) % ranks))).collect(),
            Op::Permutation => {
                derangement(ranks, site.seed).into_iter().enumerate().map(flow).collect()
            }
            _ => case.flows.clone(),
        };
        let mut notes = Vec::new();
        if rails.rate > case.setup.node.pcie && case.setup.node.platform.on_chip_nics.is_none() {
            notes.push(Note::remark(
                "raw traffic runs from NIC to NIC, but this node's PCIe is slower than its NICs",
            ));
        }
        if case.algorithm.is_some() || !case.setup.library.env.is_empty() {
            notes.push(Note::remark(
                "`algorithm` and the library's settings have no effect on raw traffic",
            ));
        }
        Ok(Self { flows, nics, notes })
    }
}

/// A random order of two or more in which none keeps its place.
fn derangement(count: usize, seed: u64) -> Vec<usize> {
    let mut random = Random::new(!seed);
    let mut order = (0..count).collect::<Vec<_>>();
    while order.iter().enumerate().any(|(place, &item)| place == item) {
        random.shuffle(&mut order);
    }
    order
}

impl Planner for Raw {
    fn plan(&self, size: Bytes) -> Schedule {
        let stream = |(flow, number): (&RawFlow, u32)| {
            let [out, into] =
                [flow.from, flow.to].map(|rank| NicUse { nic: self.nics[rank], gdr: false });
            let send = Transfer {
                from: End::Gpu(Rank::new(flow.from)),
                to: End::Gpu(Rank::new(flow.to)),
                bytes: flow.size.unwrap_or(size),
                slices: 1,
                window: 1,
                via: Via::Net(NetRoute {
                    relay: None,
                    out,
                    into,
                    sockets: false,
                    queue_pairs: 1,
                    split: false,
                    shared: false,
                }),
                copy: Copying {
                    channel: 0,
                    protocol: Protocol::Simple,
                    task: Task::Raw { flow: number },
                },
                blocks: Blocks::Message,
            };
            Stream { start: flow.start, stages: vec![Stage::Single(send)] }
        };
        Schedule {
            algorithm: Algorithm::Rdma,
            launch: Launch::Raw,
            streams: self.flows.iter().zip(0..).map(stream).collect(),
            ..Schedule::default()
        }
    }

    fn notes(&self) -> &[Note] {
        &self.notes
    }
}
