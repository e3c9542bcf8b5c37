//! The packet engine. Hosts run slice by slice as in the slice engine; everything between two NICs
//! is packets, with their headers, queues, flow control, congestion control and recovery.

mod admission;
mod audit;
mod congestion;
mod connection;
mod counters;
mod entropy;
mod event;
mod forward;
mod lane;
mod network;
mod nic;
mod port;
mod receiver;
mod rules;
mod sender;
mod sharp;
mod wheel;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use counters::{Counters, History, PortCounters, Series};
pub use network::Network;

use event::QpId;

use super::slice::{NicTransport, SliceEngine};
use super::{Arrivals, GaveUp, TransferEngine, Usage};
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::base::units::{Bytes, Picos, TreeId};
use crate::model::routing::{Headroom, QueuePair, Router, SharpTree};
use crate::sim::bind::{Binder, Direction, Holds, Wire, WireRoute};
use crate::sim::schedule::{Blocks, Handle, Schedule, Transfer, TransferId, Via, Work};

/// Progress is reported each time about this many bytes have been sent.
const BYTES_BETWEEN_REPORTS: Bytes = Bytes::mib(256);

#[derive(Clone, Copy)]
pub struct PacketSettings<'a> {
    pub ports: bool,
    pub history: Option<Picos>,
    /// Is told how many more bytes have been sent.
    pub progress: Option<&'a dyn Progress>,
}

/// What only a packet run can tell.
#[derive(Clone, Debug)]
pub struct PacketReport {
    pub counters: Counters,
    pub ports: Option<Vec<PortCounters>>,
    pub history: Option<History>,
    pub notes: Vec<String>,
    /// By job.
    pub holds: Vec<Holds>,
}

/// The bytes that a schedule hands to NICs.
pub fn network_bytes(schedule: &Schedule, ranks: usize) -> f64 {
    let on_wire = |send: &Transfer| send.bytes.as_f64() * send.copy.protocol.wire_ratio();
    schedule.total(ranks, |send| {
        if matches!(send.via, Via::Net(_) | Via::Sharp(_)) { on_wire(send) } else { 0.0 }
    })
}

pub struct PacketEngine<'a> {
    binder: &'a Binder<'a>,
    hosts: SliceEngine<'a, Binder<'a>, PacketNics<'a>>,
}

impl<'a> PacketEngine<'a> {
    /// `router` is the site's, or the same in trains, beside which the hosts need be no finer.
    pub fn new(
        binder: &'a Binder,
        router: &'a Router,
        settings: PacketSettings<'a>,
    ) -> Result<Self> {
        let site = binder.site;
        let nics = PacketNics {
            network: Network::new(router, settings.history)?,
            trees: &site.router.trees,
            settings,
            transfers: Vec::new(),
            pairs: FxHashMap::default(),
            reductions: FxHashMap::default(),
            whole: VecDeque::new(),
            unreported: Bytes::ZERO,
            slices_under_way: 0,
            sent_at_rest: None,
        };
        Ok(Self { binder, hosts: SliceEngine::with_transport(binder, nics, router.spec.train > 1) })
    }

    /// Of a run that is over, and that ended at `end`.
    pub fn report(self, end: Picos) -> PacketReport {
        let PacketNics { mut network, settings, .. } = self.hosts.transport;
        if network.overflows > 0 {
            let cause = match Headroom::of(network.router).shortfall() {
                Some(_) => "the headroom does not fit the switch",
                None => "`fabric.headroom` is too small",
            };
            network
                .notes
                .push(format!("PFC dropped {} packets, because {cause}", network.overflows));
        }
        PacketReport {
            history: network.history(end),
            ports: settings.ports.then(|| network.port_counters()),
            counters: network.totals(),
            holds: network.holds(),
            notes: network.notes,
        }
    }
}

impl<'a> TransferEngine<'a> for PacketEngine<'a> {
    fn advance(&mut self, limit: Option<Picos>, arrivals: &mut Arrivals) -> Result<Option<Picos>> {
        let handled = self.hosts.advance(limit, arrivals)?;
        if handled.is_none() {
            self.hosts.transport.report_progress();
            self.hosts.transport.network.audit()?;
        }
        Ok(handled)
    }

    fn change_hardware(&mut self, now: Picos) -> Result<()> {
        self.hosts.change_hardware(now)
    }

    fn start(&mut self, now: Picos, ready: &mut Vec<(Handle, Work<'a>)>) -> Result<()> {
        self.hosts.start(now, ready)
    }

    fn gave_up(&self) -> Option<GaveUp> {
        Some(GaveUp { time: self.hosts.transport.network.gave_up?, pair: None })
    }

    fn finish(&mut self, span: Picos) -> Result<Vec<Usage>> {
        let mut usage = self.hosts.finish(span)?;
        let PacketNics { network, sent_at_rest, .. } = &self.hosts.transport;
        let payload_share = network.spec.mtu.as_f64() / network.spec.packet().as_f64();
        for (link, port) in network.links() {
            let designed = network.fabric.graph[link].rate;
            let fastest = (0..network.fabric.epochs.len())
                .filter_map(|epoch| network.fabric.rate(link, epoch));
            let rate = fastest.max_by(|a, b| a.gbs().total_cmp(&b.gbs())).unwrap_or(designed);
            let cost = self.binder.cable_cost(link, rate);
            let sent = sent_at_rest.as_ref().map_or(port.data_bytes, |sent| sent[link.index()]);
            usage[self.binder.resources.of_cable(link).index()] = Usage {
                payload_bytes: sent.as_f64() * payload_share,
                busy: cost.of(sent.as_f64()),
            };
        }
        Ok(usage)
    }
}

enum Carrier {
    Pairs { qps: SmallVec<[QpId; 2]>, stripe: usize },
    Sharp { reduction: u32, member: usize, direction: Direction },
}

struct WireTransfer {
    route: Carrier,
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

/// Turns slices into messages on queue pairs, and their arrivals back into slices in order.
struct PacketNics<'a> {
    network: Network<'a>,
    trees: &'a [SharpTree],
    settings: PacketSettings<'a>,
    transfers: Vec<Option<WireTransfer>>,
    pairs: FxHashMap<QueuePair, QpId>,
    /// By tree and channel.
    reductions: FxHashMap<(TreeId, u8), u32>,
    whole: VecDeque<(Picos, TransferId)>,
    unreported: Bytes,
    slices_under_way: u64,
    /// What each link had sent when the last slice arrived, if packets were sent again. Copies of
    /// them that are still on their way then are no part of the call.
    sent_at_rest: Option<Vec<Bytes>>,
}

impl PacketNics<'_> {
    fn report_progress(&mut self) {
        if let Some(progress) = self.settings.progress {
            progress.advance(std::mem::take(&mut self.unreported).as_f64());
        }
    }

    fn queue_pair(&mut self, pair: QueuePair, wire: &Wire) -> Result<QpId> {
        if let Some(&qp) = self.pairs.get(&pair) {
            return Ok(qp);
        }
        let qp = self.network.connect(pair, wire.job, wire.class)?;
        self.pairs.insert(pair, qp);
        Ok(qp)
    }
}

/// A message's tag is its transfer and its slice. SHARP delivers in order, and gives only the transfer.
fn tag(id: TransferId, slice: u32) -> u64 {
    u64::from(id.0) << 32 | u64::from(slice)
}

impl NicTransport for PacketNics<'_> {
    fn open(&mut self, id: TransferId, transfer: &Transfer, wire: &Wire) -> Result<()> {
        let route = match wire.route {
            WireRoute::Pairs { ref pairs, stripe } => Carrier::Pairs {
                qps: pairs
                    .iter()
                    .map(|&pair| self.queue_pair(pair, wire))
                    .collect::<Result<_>>()?,
                stripe,
            },
            WireRoute::Sharp { tree, member, direction } => {
                let network = &mut self.network;
                let entry = self.reductions.entry((tree, transfer.copy.channel));
                let reduction = *entry.or_insert_with(|| {
                    network.open_reduction(&self.trees[tree.index()], wire.job, wire.class)
                });
                network.reductions[reduction as usize].tags[member][direction as usize] =
                    tag(id, 0);
                Carrier::Sharp { reduction, member, direction }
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

    fn send(&mut self, id: TransferId, now: Picos) -> Result<()> {
        let wired = self.transfers[id.index()].as_mut().expect("it was opened");
        let slice = wired.sent;
        let network = &mut self.network;
        let bytes = wired.bytes.share(slice.into(), wired.slices.into());
        wired.sent += 1;
        self.slices_under_way += 1;
        self.sent_at_rest = None;
        wired.missing.push_back(if let Carrier::Pairs { stripe, .. } = wired.route {
            stripe
        } else {
            1
        });
        match wired.route {
            Carrier::Pairs { ref qps, stripe } => {
                for part in 0..stripe {
                    let qp = qps[(slice as usize * stripe + part) % qps.len()];
                    // The library fills a slot again only when the write from it has completed.
                    let is_full = wired.writes.len() >= wired.window * stripe;
                    let earlier = is_full.then(|| wired.writes.pop_front()).flatten();
                    let waits_for = earlier.filter(|own| own.0 == qp).map_or(0, |own| own.1);
                    let bytes = bytes.share(part as u64, stripe as u64);
                    let end = network.post_after(qp, bytes, tag(id, slice), waits_for, now)?;
                    wired.writes.push_back((qp, end));
                }
            }
            Carrier::Sharp { reduction, member, direction: Direction::Out } => {
                network.post(network.member_qp(reduction, member), bytes, 0, now)?
            }
            Carrier::Sharp { reduction, member, direction: Direction::In } => {
                network.ask_for_sum(reduction, member, now)
            }
        }
        self.unreported += bytes;
        if self.unreported >= BYTES_BETWEEN_REPORTS {
            self.report_progress();
        }
        Ok(())
    }

    fn next_delivery(&mut self, by: Picos) -> Result<Option<(Picos, TransferId)>> {
        let progress = self.settings.progress;
        let is_cancelled = || progress.is_some_and(Progress::is_cancelled);
        while self.whole.is_empty() {
            let Some(delivery) = self.network.next_delivery_unless(by, is_cancelled)? else {
                break;
            };
            let id = TransferId((delivery.tag >> 32) as u32);
            let wired = self.transfers[id.index()].as_mut().expect("it was opened");
            wired.missing[(delivery.tag as u32).saturating_sub(wired.delivered) as usize] -= 1;
            while wired.missing.front() == Some(&0) {
                wired.missing.pop_front();
                wired.delivered += 1;
                self.slices_under_way -= 1;
                self.whole.push_back((delivery.time, id));
            }
            if self.slices_under_way == 0 && self.network.has_resent {
                let ports = self.network.ports.iter();
                self.sent_at_rest =
                    Some(ports.map(|port| port.data_sent_by(delivery.time)).collect());
            }
        }
        Ok(self.whole.pop_front())
    }
}
