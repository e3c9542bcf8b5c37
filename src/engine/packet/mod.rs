//! The packet engine. Hosts run slice by slice as in the slice engine; everything between two NICs
//! is packets, with their headers, queues, flow control, congestion control and recovery.

mod audit;
mod congestion;
mod counters;
mod event;
mod forward;
mod network;
mod nic;
mod port;
mod sharp;
mod wheel;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use counters::{Counters, History, PortCounters, Series};
pub use network::Network;

use super::slice::{self, Carrier};
use super::{Outcome, Usage};
use crate::bind::{Binder, Direction, Wire};
use crate::error::Result;
use crate::routing::QueuePair;
use crate::scenario::FlowControl;
use crate::schedule::{Schedule, StreamId, Transfer, Via};
use crate::units::{Bytes, Picos, TreeId};

/// Progress is reported each time about this many bytes have been sent.
const BYTES_BETWEEN_REPORTS: u64 = 1 << 28;

#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub seed: u64,
    pub ports: bool,
    pub history: Option<Picos>,
    /// Is told how many more bytes have been sent.
    pub progress: &'a dyn Fn(f64),
}

/// What only a packet run can tell.
#[derive(Clone, Debug)]
pub struct Findings {
    pub counters: Counters,
    pub ports: Option<Vec<PortCounters>>,
    pub history: Option<History>,
    pub notes: Vec<String>,
    /// A queue pair ran out of retries.
    pub gave_up: bool,
}

/// The bytes that a schedule hands to NICs.
pub fn network_bytes(schedule: &Schedule) -> f64 {
    let on_wire = |send: &Transfer| send.bytes.as_f64() * send.copy.protocol.wire_ratio();
    schedule.total(|send| {
        if matches!(send.via, Via::Net(_) | Via::Sharp(_)) { on_wire(send) } else { 0.0 }
    })
}

pub fn run(
    schedule: &Schedule,
    binder: &Binder,
    settings: Settings,
) -> Result<(Outcome, Findings)> {
    let network = Network::new(binder.router, binder.setup, settings.seed, settings.history)?;
    let (pairs, reductions) = Default::default();
    let mut nics = Nics {
        network,
        settings,
        streams: Vec::new(),
        pairs,
        reductions,
        whole: VecDeque::new(),
        unreported: 0,
        slices_under_way: 0,
        sent_at_rest: None,
    };
    let (mut outcome, finished) = slice::walk(schedule, binder, &mut nics)?;
    (settings.progress)(nics.unreported as f64);
    let network = &mut nics.network;
    network.audit()?;
    if let Err(unfinished) = finished {
        outcome.time = outcome.time.max(network.gave_up.ok_or(unfinished)?);
        outcome.finishes.fill(outcome.time);
    }
    let mut outcome = outcome.checked()?;
    let payload_share = network.mtu as f64 / (network.mtu + network.header) as f64;
    for (link, port) in network.links() {
        let rate = network.rate(link.index() as u32).unwrap_or(network.fabric.graph[link].rate);
        let sent = nics.sent_at_rest.as_ref().map_or(port.sent_bytes, |sent| sent[link.index()]);
        let (payload_bytes, busy_picos) =
            (sent as f64 * payload_share, sent as f64 * rate.picos_per_byte());
        outcome.usage[binder.resources.of_cable(link).index()] =
            Usage { payload_bytes, busy_picos };
    }
    if network.overflows > 0 && network.flow_control == FlowControl::Pfc {
        network.notes.push(format!(
            "PFC dropped {} packets, because `fabric.headroom` is too small",
            network.overflows
        ));
    }
    let (history, ports) =
        (network.history(outcome.time), settings.ports.then(|| network.port_counters()));
    Ok((
        outcome,
        Findings {
            counters: network.totals(),
            ports,
            history,
            notes: std::mem::take(&mut network.notes),
            gave_up: network.gave_up.is_some(),
        },
    ))
}

enum Way {
    Pairs { qps: SmallVec<[u32; 2]>, stripe: usize },
    Sharp { reduction: u32, member: usize, direction: Direction },
}

struct Stream {
    way: Way,
    bytes: Bytes,
    slices: u32,
    sent: u32,
    delivered: u32,
    /// For each slice from `delivered` on, the messages still to arrive.
    missing: VecDeque<usize>,
}

/// Turns slices into messages on queue pairs, and their arrivals back into slices in order.
struct Nics<'a> {
    network: Network<'a>,
    settings: Settings<'a>,
    streams: Vec<Option<Stream>>,
    pairs: FxHashMap<QueuePair, u32>,
    /// By tree and channel.
    reductions: FxHashMap<(TreeId, u8), u32>,
    whole: VecDeque<(Picos, StreamId)>,
    unreported: u64,
    slices_under_way: u64,
    /// What each link had sent when the last slice arrived, if packets were sent again. Copies of
    /// them that are still on their way then are no part of the call.
    sent_at_rest: Option<Vec<u64>>,
}

impl Nics<'_> {
    fn queue_pair(&mut self, pair: QueuePair) -> Result<u32> {
        if let Some(&qp) = self.pairs.get(&pair) {
            return Ok(qp);
        }
        let qp = self.network.connect(pair)?;
        self.pairs.insert(pair, qp);
        Ok(qp)
    }
}

/// A message's tag is its stream and its slice. SHARP delivers in order, and gives only the stream.
fn tag(stream: StreamId, slice: u32) -> u64 {
    u64::from(stream.0) << 32 | u64::from(slice)
}

impl Carrier for Nics<'_> {
    fn open(&mut self, id: StreamId, transfer: &Transfer, wire: &Wire) -> Result<()> {
        let way = match *wire {
            Wire::Pairs { ref pairs, stripe } => Way::Pairs {
                qps: pairs.iter().map(|&pair| self.queue_pair(pair)).collect::<Result<_>>()?,
                stripe,
            },
            Wire::Sharp { tree, member, direction } => {
                let network = &mut self.network;
                let entry = self.reductions.entry((tree, transfer.copy.channel));
                let reduction = *entry
                    .or_insert_with(|| network.open_reduction(&network.router.trees[tree.index()]));
                network.reductions[reduction as usize].tags[member][direction as usize] =
                    tag(id, 0);
                Way::Sharp { reduction, member, direction }
            }
        };
        if self.streams.len() <= id.index() {
            self.streams.resize_with(id.index() + 1, || None);
        }
        let bytes =
            Bytes((transfer.bytes.as_f64() * transfer.copy.protocol.wire_ratio()).ceil() as u64);
        self.streams[id.index()] = Some(Stream {
            way,
            bytes,
            slices: transfer.slices,
            sent: 0,
            delivered: 0,
            missing: VecDeque::new(),
        });
        Ok(())
    }

    fn send(&mut self, id: StreamId, now: Picos) -> Result<()> {
        let stream = self.streams[id.index()].as_mut().expect("it was opened");
        let (slice, network) = (stream.sent, &mut self.network);
        let bytes = stream.bytes.share(slice.into(), stream.slices.into());
        stream.sent += 1;
        self.slices_under_way += 1;
        self.sent_at_rest = None;
        stream.missing.push_back(if let Way::Pairs { stripe, .. } = stream.way {
            stripe
        } else {
            1
        });
        match stream.way {
            Way::Pairs { ref qps, stripe } => {
                for part in 0..stripe {
                    network.post(
                        qps[(slice as usize * stripe + part) % qps.len()],
                        bytes.share(part as u64, stripe as u64).0,
                        tag(id, slice),
                        now,
                    )?;
                }
            }
            Way::Sharp { reduction, member, direction: Direction::Out } => {
                network.post(network.member_qp(reduction, member), bytes.0, 0, now)?
            }
            Way::Sharp { reduction, member, direction: Direction::In } => {
                network.ask_for_sum(reduction, member, now)
            }
        }
        self.unreported += bytes.0;
        if self.unreported >= BYTES_BETWEEN_REPORTS {
            (self.settings.progress)(std::mem::take(&mut self.unreported) as f64);
        }
        Ok(())
    }

    fn next_delivery(&mut self, by: Picos) -> Result<Option<(Picos, StreamId)>> {
        while self.whole.is_empty() {
            let Some(delivery) = self.network.next_delivery(by)? else { break };
            let id = StreamId((delivery.tag >> 32) as u32);
            let stream = self.streams[id.index()].as_mut().expect("it was opened");
            stream.missing[(delivery.tag as u32).saturating_sub(stream.delivered) as usize] -= 1;
            while stream.missing.front() == Some(&0) {
                stream.missing.pop_front();
                stream.delivered += 1;
                self.slices_under_way -= 1;
                self.whole.push_back((Picos(delivery.time), id));
            }
            if self.slices_under_way == 0 && self.network.counters.retransmits > 0 {
                let ports = self.network.ports.iter();
                self.sent_at_rest = Some(ports.map(|port| port.sent_by(delivery.time)).collect());
            }
        }
        Ok(self.whole.pop_front())
    }
}
