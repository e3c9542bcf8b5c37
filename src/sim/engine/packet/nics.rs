//! Between the hosts and the network: slices become messages on queue pairs, and their arrivals slices again.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::PacketSettings;
use super::event::QpId;
use super::network::{Network, Post};
use super::partitions::Partitions;
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::base::units::{Bytes, Picos, TreeId};
use crate::model::routing::{QueuePair, SharpTree};
use crate::sim::bind::{Direction, Wire, WireRoute};
use crate::sim::engine::slice::NicTransport;
use crate::sim::schedule::{Blocks, Transfer, TransferId};

/// Progress is reported each time about this many bytes have been sent.
const BYTES_BETWEEN_REPORTS: Bytes = Bytes::mib(256);
/// Hosts that answer a delivery sooner than this leave rounds too short to pay for partitions.
const LEAST_REACTION: Picos = Picos(50_000);

enum WireTransport {
    Pairs { qps: SmallVec<[QpId; 2]>, stripe: usize },
    Sharp { reduction: u32, member: usize, direction: Direction },
}

struct WireTransfer {
    route: WireTransport,
    bytes: Bytes,
    slices: u32,
    sent: u32,
    delivered: u32,
    /// For each slice from `delivered` on, the messages still to arrive.
    missing: VecDeque<usize>,
    /// The slices that the library may have under way, and the latest writes with their ends.
    window: usize,
    writes: VecDeque<(QpId, u32)>,
}

pub struct PacketNics<'a> {
    pub partitions: Partitions<'a>,
    trees: &'a [SharpTree],
    pub settings: PacketSettings<'a>,
    transfers: Vec<Option<WireTransfer>>,
    pairs: FxHashMap<QueuePair, QpId>,
    /// By tree and channel.
    reductions: FxHashMap<(TreeId, u8), u32>,
    whole: VecDeque<(Picos, TransferId)>,
    unreported: Bytes,
    /// The least time in which a host has acted on a delivery. The network may lag behind the hosts by that.
    reaction: Picos,
}

impl<'a> PacketNics<'a> {
    pub fn new(network: Network<'a>, trees: &'a [SharpTree], settings: PacketSettings<'a>) -> Self {
        Self {
            partitions: Partitions::new(network),
            trees,
            settings,
            transfers: Vec::new(),
            pairs: FxHashMap::default(),
            reductions: FxHashMap::default(),
            whole: VecDeque::new(),
            unreported: Bytes::ZERO,
            reaction: Picos::NEVER,
        }
    }

    /// For the progress bar, so many slices of each transfer.
    pub fn count_as_sent(&mut self, slices: &[(TransferId, u32)]) {
        for &(id, count) in slices {
            if let Some(Some(wired)) = self
                .transfers
                .get(id.index())
                .filter(|own| own.as_ref().is_some_and(|own| own.sent < own.slices))
            {
                self.unreported.0 += wired.bytes.0 / u64::from(wired.slices) * u64::from(count);
            }
        }
    }

    pub fn report_progress(&mut self) {
        if let Some(progress) = self.settings.progress {
            progress.advance(std::mem::take(&mut self.unreported).as_f64());
        }
    }

    fn queue_pair(&mut self, pair: QueuePair, wire: &Wire) -> Result<QpId> {
        if let Some(&qp) = self.pairs.get(&pair) {
            return Ok(qp);
        }
        let qp = self.partitions.connect(pair, wire.job, wire.class)?;
        self.pairs.insert(pair, qp);
        Ok(qp)
    }
}

/// A message's tag is its transfer and its slice. SHARP delivers in order, and gives only the transfer.
fn tag(id: TransferId, slice: u32) -> u64 {
    u64::from(id.0) << 32 | u64::from(slice)
}

impl NicTransport for PacketNics<'_> {
    fn open(
        &mut self,
        id: TransferId,
        transfer: &Transfer,
        wire: &Wire,
        latency: Picos,
    ) -> Result<()> {
        let may_split = self.reaction == Picos::NEVER
            && (self.settings.is_one_way || latency >= LEAST_REACTION);
        if let Some(nics) = self.settings.nics_in_a_partition.filter(|_| may_split) {
            self.partitions.split(nics)?;
        }
        self.reaction = self.reaction.min(latency);
        let route = match wire.route {
            WireRoute::Pairs { ref pairs, stripe } => WireTransport::Pairs {
                qps: pairs
                    .iter()
                    .map(|&pair| self.queue_pair(pair, wire))
                    .collect::<Result<_>>()?,
                stripe,
            },
            WireRoute::Sharp { tree, member, direction } => {
                let network = &mut self.partitions.all[0];
                let entry = self.reductions.entry((tree, transfer.copy.channel));
                let reduction = *entry.or_insert_with(|| {
                    network.open_reduction(&self.trees[tree.index()], wire.job, wire.class)
                });
                network.reductions[reduction as usize].tags[member][direction as usize] =
                    tag(id, 0);
                WireTransport::Sharp { reduction, member, direction }
            }
        };
        if self.transfers.len() <= id.index() {
            self.transfers.resize_with(id.index() + 1, || None);
        }
        // Switches here only add, so a tree gathers or scatters as a sum of blocks padded with zeros.
        let blocks = match (&wire.route, transfer.blocks) {
            (WireRoute::Sharp { tree, .. }, Blocks::OwnBlock { .. }) => {
                self.trees[tree.index()].members.len()
            }
            _ => 1,
        };
        let payload = transfer.bytes.as_f64() * blocks as f64;
        let bytes = Bytes((payload * transfer.copy.protocol.wire_ratio()).ceil() as u64);
        self.transfers[id.index()] = Some(WireTransfer {
            route,
            bytes,
            slices: transfer.slices,
            sent: 0,
            delivered: 0,
            missing: VecDeque::new(),
            window: transfer.window as usize,
            writes: VecDeque::new(),
        });
        Ok(())
    }

    fn send(&mut self, id: TransferId, now: Picos) {
        let wired = self.transfers[id.index()].as_mut().expect("it was opened");
        let slice = wired.sent;
        let partitions = &mut self.partitions;
        let bytes = wired.bytes.share(slice.into(), wired.slices.into());
        wired.sent += 1;
        wired.missing.push_back(if let WireTransport::Pairs { stripe, .. } = wired.route {
            stripe
        } else {
            1
        });
        match wired.route {
            WireTransport::Pairs { ref qps, stripe } => {
                for part in 0..stripe {
                    let qp = qps[(slice as usize * stripe + part) % qps.len()];
                    // The library fills a slot again only when the write from it has completed.
                    let is_full = wired.writes.len() >= wired.window * stripe;
                    let earlier = is_full.then(|| wired.writes.pop_front()).flatten();
                    let waits_for = earlier.filter(|own| own.0 == qp).map_or(0, |own| own.1);
                    let bytes = bytes.share(part as u64, stripe as u64);
                    let end = partitions.write(qp, bytes, tag(id, slice), waits_for, now);
                    wired.writes.push_back((qp, end));
                }
            }
            WireTransport::Sharp { reduction, member, direction: Direction::Out } => {
                partitions.write(partitions.all[0].member_qp(reduction, member), bytes, 0, 0, now);
            }
            WireTransport::Sharp { reduction, member, direction: Direction::In } => {
                let root = partitions.all[0].reductions[reduction as usize].root;
                partitions.all[0].add_post(root, now, Post::AskForSum { reduction, member });
            }
        }
        self.unreported += bytes;
        if self.unreported >= BYTES_BETWEEN_REPORTS {
            self.report_progress();
        }
    }

    fn next_delivery(&mut self, by: Picos) -> Result<Option<(Picos, TransferId)>> {
        let progress = self.settings.progress;
        let is_cancelled = || progress.is_some_and(Progress::is_cancelled);
        // Where no delivery leads to a send, the network need not stop for one.
        let patience = if self.settings.is_one_way { Picos::NEVER } else { self.reaction };
        while self.whole.is_empty() && by > self.partitions.reached + self.reaction {
            for delivery in self.partitions.run_until(by, patience, is_cancelled)? {
                let id = TransferId((delivery.tag >> 32) as u32);
                let wired = self.transfers[id.index()].as_mut().expect("it was opened");
                wired.missing[(delivery.tag as u32).saturating_sub(wired.delivered) as usize] -= 1;
                while wired.missing.front() == Some(&0) {
                    wired.missing.pop_front();
                    wired.delivered += 1;
                    self.whole.push_back((delivery.time, id));
                }
            }
        }
        Ok(self.whole.pop_front())
    }
}
