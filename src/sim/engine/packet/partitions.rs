//! The network in partitions, which run side by side in rounds.
//!
//! Nothing crosses from one to another sooner than a cable's delay, so that is the length of a
//! round. The result is that of one partition, however the network is cut.

use std::collections::VecDeque;
use std::sync::Arc;

use rayon::prelude::*;

use super::connection::owned;
use super::event::{Mail, QpId, SenderId};
use super::network::{Delivery, Network, Post};
use crate::base::error::Result;
use crate::base::units::{Bytes, JobId, Picos};
use crate::model::cluster::Fabric;
use crate::model::routing::QueuePair;

/// Every partition has a copy of every port, so these are limited over all of them.
const MAX_PORTS: usize = 1 << 19;
/// A round with fewer events than this is over before another thread has woken.
const EVENTS_FOR_THREADS: u64 = 1500;

pub struct Partitions<'a> {
    /// The first has the routes, and at the end the whole result.
    pub all: Vec<Network<'a>>,
    /// By partition, and then by the one that sent them.
    inboxes: Vec<Vec<Vec<Mail>>>,
    round: Picos,
    /// Whether the others hold the first's routes.
    has_lent_routes: bool,
    /// By queue pair: the sequence number that follows all its writes.
    ends: Vec<u32>,
    /// Every event up to this time has run.
    pub reached: Picos,
    events_in_last_round: u64,
}

/// By vertex. NICs go with their leaves, in order, and each switch above with some that are below it.
fn cut(fabric: &Fabric, count: usize) -> Vec<u16> {
    let graph = &fabric.graph;
    let nics = fabric.nic_count();
    let mut partitions = vec![None; graph.node_count()];
    let mut below = vec![0; graph.node_count()];
    let leaf = |nic: usize| graph.neighbors(petgraph::graph::NodeIndex::new(nic)).min();
    (0..nics).filter_map(leaf).for_each(|leaf| below[leaf.index()] += 1);
    let mut reached = VecDeque::new();
    let mut before = 0;
    for leaf in graph.node_indices().filter(|own| below[own.index()] > 0) {
        partitions[leaf.index()] = Some(before * count / nics);
        before += below[leaf.index()];
        reached.push_back(leaf);
    }
    for nic in graph.node_indices().take(nics) {
        partitions[nic.index()] = leaf(nic.index()).and_then(|leaf| partitions[leaf.index()]);
        reached.push_back(nic);
    }
    let mut switches = vec![0; count];
    while let Some(vertex) = reached.pop_front() {
        for next in graph.neighbors(vertex) {
            if partitions[next.index()].is_none() {
                let known = graph.neighbors(next).filter_map(|own| partitions[own.index()]);
                let emptiest = known.min_by_key(|&own| switches[own]).unwrap_or(0);
                switches[emptiest] += 1;
                partitions[next.index()] = Some(emptiest);
                reached.push_back(next);
            }
        }
    }
    partitions.into_iter().map(|own| own.unwrap_or(0) as u16).collect()
}

impl<'a> Partitions<'a> {
    pub fn new(whole: Network<'a>) -> Self {
        Self {
            all: vec![whole],
            inboxes: Vec::new(),
            round: Picos::NEVER,
            has_lent_routes: false,
            ends: Vec::new(),
            reached: Picos::ZERO,
            events_in_last_round: 0,
        }
    }

    /// Before any queue pair is made. It stays whole where something acts on all of it at once: a
    /// fault in mid-run, SHARP's trees or a history.
    pub fn split(&mut self, nics_in_each: usize) -> Result<()> {
        let whole = &self.all[0];
        let fabric = whole.fabric;
        let count = (fabric.nic_count() / nics_in_each).min(MAX_PORTS / whole.ports.len().max(1));
        if count < 2
            || fabric.epochs.len() > 1
            || !whole.router.trees.is_empty()
            || whole.recorder.next_sample < Picos::NEVER
        {
            return Ok(());
        }
        let of_vertex = cut(fabric, count);
        let of_links = fabric
            .graph
            .edge_indices()
            .map(|link| <[_; 2]>::from(fabric.ends(link)).map(|end| of_vertex[end.index()]));
        // After the links come the ports inside NICs, if there are any.
        let of_ports = Vec::from_iter(of_links.chain(of_vertex.iter().map(|&own| [own; 2])));
        let crossings = whole.ports.iter().zip(&of_ports).filter(|(_, ends)| ends[0] != ends[1]);
        let delays = crossings.map(|(port, _)| port.least_delay(whole.flow_control));
        let Some(round) = delays.min().filter(|_| whole.lookahead > Picos::ZERO) else {
            return Ok(());
        };
        let count = usize::from(of_vertex.iter().copied().max().unwrap_or(0)) + 1;
        let router = whole.router;
        let others = (1..count).into_par_iter().map(|_| Network::new(router, None));
        self.all.extend(others.collect::<Result<Vec<_>>>()?);
        for (network, partition) in self.all.iter_mut().zip(0..) {
            network.partition = partition;
            network.outboxes = vec![Vec::new(); count];
            for (port, &ends) in network.ports.iter_mut().zip(&of_ports) {
                port.partitions = ends;
                port.is_plain &= ends[0] == ends[1];
            }
        }
        (self.round, self.inboxes) = (round, vec![vec![Vec::new(); count]; count]);
        Ok(())
    }

    /// Those of a queue pair's sender and receiver.
    fn of_ends(&self, connection: &super::connection::Connection) -> [usize; 2] {
        [false, true].map(|is_back| {
            self.all[0].ports[connection.way(0, is_back).first_link.index()].partitions[0].into()
        })
    }

    fn take_routes_back(&mut self) {
        if std::mem::take(&mut self.has_lent_routes) {
            let (connections, paths) = (Arc::<Vec<_>>::default(), Arc::<Vec<_>>::default());
            self.all[1..].iter_mut().for_each(|own| {
                (own.connections, own.paths) = (connections.clone(), paths.clone())
            });
        }
    }

    pub fn connect(&mut self, pair: QueuePair, job: JobId, class: usize) -> Result<QpId> {
        self.take_routes_back();
        let (mut connection, line, timer) = self.all[0].plan_connection(pair, job, class)?;
        let [from, to] = self.of_ends(&connection);
        let qp = QpId::new(self.all[0].connections.len());
        connection.sender = self.all[from].add_sender(qp, &connection, line, timer);
        connection.receiver = self.all[to].add_receiver(&connection, line);
        Ok(self.all[0].add_connection(connection))
    }

    /// A write that waits until the packets before `waits_for` are acknowledged. The receiver is
    /// told of its arrival by `tag`. Returns the sequence number that follows it.
    pub fn write(&mut self, qp: QpId, bytes: Bytes, tag: u64, waits_for: u32, now: Picos) -> u32 {
        let first = &self.all[0];
        let connection = &first.connections[qp.index()];
        let [from, to] = self.of_ends(connection);
        let receiver = connection.pair.map(|_| connection.receiver as usize);
        let (sender, nic) = (
            connection.sender,
            first.ports[connection.way(0, false).first_link.index()].rest.near_end,
        );
        self.ends.resize(first.connections.len(), 0);
        let end = &mut self.ends[qp.index()];
        // Its sender refuses a write that would wrap.
        *end = end.wrapping_add(bytes.0.div_ceil(first.spec.mtu.0).max(1) as u32);
        if let Some(receiver) = receiver {
            self.all[to].receivers[receiver].post(*end, tag);
        }
        self.all[from].add_post(nic, now, Post::Write { sender, bytes, waits_for });
        *end
    }

    /// Runs until `limit`, or until `reaction` after the first delivery. Returns the deliveries in order.
    pub fn run_until(
        &mut self,
        mut limit: Picos,
        reaction: Picos,
        is_cancelled: impl Fn() -> bool + Sync,
    ) -> Result<Vec<Delivery>> {
        if let [whole] = &mut self.all[..] {
            whole.run_until(limit, reaction, &is_cancelled)?;
        } else {
            self.lend_routes();
            while let Some(next) = self.earliest().filter(|&next| next <= limit) {
                let before = self.reached.max(next.since(Picos(1)));
                self.reached = limit.min(before + self.round.min(reaction).max(Picos(1)));
                self.run_round(&is_cancelled)?;
                limit = limit.min(self.first_delivery() + reaction);
                if self.reached >= limit {
                    break;
                }
            }
        }
        self.reached = limit.min(self.first_delivery() + reaction);
        let mut deliveries =
            Vec::from_iter(self.all.iter_mut().flat_map(|own| own.deliveries.drain(..)));
        self.all.iter_mut().for_each(|own| own.first_delivery = Picos::NEVER);
        deliveries.sort_by_key(|own| (own.time, own.tag));
        Ok(deliveries)
    }

    fn lend_routes(&mut self) {
        if !std::mem::replace(&mut self.has_lent_routes, true) {
            let (connections, paths) = (self.all[0].connections.clone(), self.all[0].paths.clone());
            self.all[1..].iter_mut().for_each(|own| {
                (own.connections, own.paths) = (connections.clone(), paths.clone())
            });
        }
    }

    fn first_delivery(&self) -> Picos {
        self.all.iter().map(|own| own.first_delivery).min().unwrap_or(Picos::NEVER)
    }

    /// Nothing is left to happen before this.
    fn earliest(&self) -> Option<Picos> {
        let of = |own: &Network| {
            let sent = Some(own.first_sent).filter(|&time| time < Picos::NEVER);
            [own.scheduler.earliest(), sent]
        };
        self.all.iter().flat_map(of).flatten().min()
    }

    fn run_round(&mut self, is_cancelled: &(impl Fn() -> bool + Sync)) -> Result<()> {
        for (from, network) in self.all.iter_mut().enumerate() {
            if std::mem::replace(&mut network.first_sent, Picos::NEVER) < Picos::NEVER {
                for (outbox, inboxes) in network.outboxes.iter_mut().zip(&mut self.inboxes) {
                    std::mem::swap(outbox, &mut inboxes[from]);
                }
            }
        }
        let end = self.reached;
        let run = |(network, inboxes): (&mut Network, &mut Vec<Vec<Mail>>)| {
            let before = network.events;
            inboxes.iter_mut().for_each(|inbox| network.take_mail(inbox));
            network.run_until(end, Picos::NEVER, is_cancelled).map(|()| network.events - before)
        };
        self.events_in_last_round = match self.events_in_last_round < EVENTS_FOR_THREADS
            || rayon::current_num_threads() == 1
        {
            true => self.all.iter_mut().zip(&mut self.inboxes).map(run).sum::<Result<u64>>()?,
            false => {
                self.all.par_iter_mut().zip(&mut self.inboxes).map(run).sum::<Result<u64>>()?
            }
        };
        Ok(())
    }

    /// Whether a partition did what only the whole network can account for.
    pub fn needs_whole(&self) -> bool {
        self.all.len() > 1
            && self.all.iter().any(|own| own.gave_up.is_some() || own.watchdog_flushes > 0)
    }

    /// At the end, the first takes over what the others did.
    pub fn merge(&mut self) {
        self.take_routes_back();
        let ends = Vec::from_iter(self.all[0].connections.iter().map(|own| self.of_ends(own)));
        let mut senders = Vec::from_iter(
            self.all.iter_mut().map(|own| std::mem::take(&mut own.send_queues).into_iter()),
        );
        let mut receivers = Vec::from_iter(
            self.all.iter_mut().map(|own| std::mem::take(&mut own.receivers).into_iter()),
        );
        let others = self.all.split_off(1);
        let whole = &mut self.all[0];
        for ((connection, [from, to]), place) in
            owned(&mut whole.connections).iter_mut().zip(ends).zip(0..)
        {
            whole.send_queues.extend(senders[from].next());
            whole.receivers.extend(receivers[to].next());
            (connection.sender, connection.receiver) = (SenderId(place), place);
        }
        others.into_iter().for_each(|other| whole.absorb(other));
    }
}

impl Network<'_> {
    fn absorb(&mut self, mut other: Self) {
        let ports = self.ports.len();
        for (index, (own, theirs)) in self.ports.iter_mut().zip(&mut other.ports).enumerate() {
            let lanes = (index..self.lanes.len()).step_by(ports);
            if own.partitions[0] == other.partition {
                std::mem::swap(own, theirs);
                // Packets are left only by a deadlock.
                for lane in lanes.clone() {
                    for &packet in other.packets.iter(other.lanes[lane].queue) {
                        let id = self.packets.add(packet);
                        self.packets.push(&mut self.lanes[lane].queue, id);
                    }
                }
            }
            if own.partitions[1] == other.partition {
                lanes.for_each(|lane| self.ingresses[lane] = other.ingresses[lane].clone());
            }
            // A link's far end counts the packets that it lost.
            own.rest.drops += theirs.rest.drops;
        }
        self.bytes_made += other.bytes_made;
        self.bytes_ended += other.bytes_ended;
        self.overflows += other.overflows;
        self.has_resent |= other.has_resent;
    }
}
