//! What a transfer loads between NICs.

use petgraph::graph::EdgeIndex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::node::BoundGpu;
use super::{
    Binder, Direction, FabricModel, Load, NodePart, Path, Redirection, Resource, ResourceId, Wire,
};
use crate::base::error::{Error, Result};
use crate::base::random::{below, mix};
use crate::base::units::{ByteCost, Delay, NicId, Rate, TreeId};
use crate::model::cluster::{Links, reverse};
use crate::model::routing::{QueuePair, UplinkPool};
use crate::model::scenario::Routing;
use crate::sim::schedule::{Blocks, NetRoute, NicUse, Protocol, Task, Transfer};

/// Flowlet routing, as a fluid sees it: a busy queue pair never pauses, so it stays on the path
/// that was emptiest when it began.
#[derive(Default)]
pub struct FlowletRoutes {
    taken: FxHashMap<(QueuePair, usize), Links>,
    users: FxHashMap<EdgeIndex, u32>,
}

/// Each of a transfer's queue pairs carries an equal part.
fn divide(loads: &mut [Load], pairs: usize) {
    for load in loads.iter_mut() {
        *load = load.scaled(1.0 / pairs as f64);
    }
}

impl Binder<'_> {
    pub(super) fn over_network(
        &self,
        transfer: &Transfer,
        route: NetRoute,
        [from, to]: [BoundGpu; 2],
        epoch: usize,
        path: &mut Path,
    ) -> Result<()> {
        let (pairs, stripe) = self.queue_pairs(transfer, route, [from, to]);
        let used = &pairs[..pairs.len().min(transfer.slices as usize * stripe)];
        let share = self.wire_ratio(transfer);
        let start = path.forward.len();
        let mut flight = Delay::ZERO;
        for &pair in used {
            flight = flight.max(self.load_route(
                pair,
                transfer.blocks,
                share,
                epoch,
                &mut path.forward,
            )?);
        }
        divide(&mut path.forward[start..], used.len());
        if self.has_packets() {
            path.forward.truncate(start);
            path.wire = Some(Wire::Pairs { pairs, stripe });
        } else {
            path.latency += flight;
        }
        if matches!(transfer.copy.task, Task::Raw { .. }) {
            return Ok(());
        }
        let sender = route.relay.map_or(from, |relay| from.beside(relay));
        if route.relay.is_some() {
            from.over_nvlink(transfer, sender, path);
        }
        let sockets = route.sockets || from.host.sockets || to.host.sockets;
        for (end, using, direction) in
            [(sender, route.out, Direction::Out), (to, route.into, Direction::In)]
        {
            let is_ll = transfer.copy.protocol == Protocol::LL
                && matches!(
                    transfer.copy.task,
                    Task::Pipelined | Task::UpAndDown | Task::RingLoop { .. }
                );
            let scanning = if is_ll { end.costs.flag_scan_per_byte } else { ByteCost::ZERO };
            let moving = self.nic_per_byte(end, using.nic, epoch).max(scanning);
            let rails = &end.host.rails;
            let is_copied =
                !rails.gdr && rails.link.copies_without_gdr.as_ref().is_some_and(|own| **own);
            let per_byte = moving.max(if sockets || is_copied {
                end.costs.socket_per_byte
            } else {
                ByteCost::ZERO
            });
            self.load_nic(
                transfer,
                (end, NicUse { gdr: using.gdr && !sockets, ..using }),
                direction,
                per_byte,
                path,
            );
        }
        if !matches!(transfer.copy.task, Task::Plain { .. }) {
            // A proxy thread posts each slice, and can post only so many in a second.
            let posting = |end: BoundGpu| {
                let per_byte = end.costs.proxy_post.per(transfer.slice_bytes());
                end.load(NodePart::Proxy(end.gpu, end.proxy), per_byte)
            };
            // The receiver posts its buffer before the sender can write to it.
            path.write.extend([sender, to].map(posting));
        }
        let nics = if sockets {
            from.costs.socket_latency
        } else {
            from.costs.nics[route.out.nic.index()].latency
        };
        path.latency += match transfer.copy.task {
            Task::Plain { .. } if from.costs.plain.startup.is_some() => Delay::ZERO,
            Task::Plain { .. } => nics,
            Task::UpAndDown if transfer.copy.protocol != Protocol::Simple => {
                nics + from.costs.branch_latency
            }
            _ => nics,
        };
        path.credit_latency += nics + flight;
        Ok(())
    }

    pub(super) fn between_switches(
        &self,
        transfer: &Transfer,
        route: NetRoute,
        ends: [BoundGpu; 2],
        loads: &mut Vec<Load>,
    ) -> Result<()> {
        let (pairs, stripe) = self.queue_pairs(transfer, route, ends);
        let used = &pairs[..pairs.len().min(transfer.slices as usize * stripe)];
        for &pair in used {
            let access = self.site.router.access(pair, 0)?;
            if access.leaves[0] != access.leaves[1] {
                let start = loads.len();
                self.load_route(pair, transfer.blocks, self.wire_ratio(transfer), 0, loads)?;
                divide(&mut loads[start..], used.len());
                loads.retain(|load| {
                    [access.up, access.down]
                        .iter()
                        .all(|&own| load.resource != self.resources.of_cable(own))
                });
            }
        }
        Ok(())
    }

    fn load_nic(
        &self,
        transfer: &Transfer,
        (end, using): (BoundGpu, NicUse),
        direction: Direction,
        per_byte: ByteCost,
        path: &mut Path,
    ) {
        let phase = if direction == Direction::In && self.has_packets() {
            &mut path.receive
        } else {
            &mut path.forward
        };
        end.beside_nic(
            transfer.copy.protocol.wire_ratio(),
            using,
            direction,
            per_byte,
            [&mut path.write, phase],
        );
    }

    /// A transfer's queue pairs, and over how many of them each slice is cut.
    fn queue_pairs(
        &self,
        transfer: &Transfer,
        route: NetRoute,
        [from, to]: [BoundGpu; 2],
    ) -> (SmallVec<[QueuePair; 1]>, usize) {
        let planes = self.site.cluster.fabric.planes;
        let pair = |plane: usize, names: [u64; 4]| {
            let number = names
                .into_iter()
                .fold(from.communicator.0.into(), |number, name| mix(number) ^ name);
            QueuePair {
                from: (from.node, route.out.nic),
                to: (to.node, route.into.nic),
                plane,
                number,
            }
        };
        if let Task::Raw { flow } = transfer.copy.task {
            return (
                SmallVec::from_buf([pair(below(mix(flow.into()), planes), [flow.into(), 0, 0, 0])]),
                1,
            );
        }
        let sender = if route.shared { u64::MAX } else { from.gpu.0.into() };
        let numbered =
            (0..route.queue_pairs).flat_map(|index| (0..planes).map(move |plane| (index, plane)));
        let pairs: SmallVec<_> = numbered
            .map(|(index, plane)| {
                pair(plane, [sender, to.gpu.0.into(), transfer.copy.channel.into(), index.into()])
            })
            .collect();
        let stripe = if route.split { pairs.len() } else { planes };
        (pairs, stripe)
    }

    fn nic_per_byte(&self, end: BoundGpu, nic: NicId, epoch: usize) -> ByteCost {
        Rate::from_gbs(
            self.site.cluster.fabric.nic_gbs((end.node, nic), epoch)
                * end.costs.nics[nic.index()].efficiency,
        )
        .byte_cost()
    }

    /// Bytes on a cable for each byte of payload.
    fn wire_ratio(&self, transfer: &Transfer) -> f64 {
        transfer.copy.protocol.wire_ratio()
            * (1.0
                + f64::from(*self.site.setup.rails.link.header)
                    / self.site.setup.fabric.mtu.as_f64())
    }

    /// The resource that stands for a link of the fabric, unless the link is of a node that has no rank.
    pub fn resource_of(&self, link: EdgeIndex) -> Option<ResourceId> {
        match self.is_pooled.then(|| self.site.router.pool_of(link)).flatten() {
            Some(pool) => Some(self.resources.of_pool(pool)),
            None => Some(self.resources.of_cable(link)).filter(|&id| {
                id.index() < self.resources.count()
                    && self.resources.resource(id) == Resource::Cable(link)
            }),
        }
    }

    /// Loads a live link with `share` bytes for each byte of payload.
    fn load_cable(&self, link: EdgeIndex, share: f64, epoch: usize) -> Load {
        match self.is_pooled.then(|| self.site.router.pool_of(link)).flatten() {
            Some(pool) => self.load_pool(pool, share, epoch),
            None => {
                let rate =
                    self.site.cluster.fabric.rate(link, epoch).expect("routes avoid dead links");
                Load::new(self.resources.of_cable(link), rate.byte_cost() * share)
            }
        }
    }

    pub fn load_pool(&self, pool: UplinkPool, share: f64, epoch: usize) -> Load {
        let rate = self
            .site
            .setup
            .fabric
            .uplink_rate
            .scaled(self.site.router.uplinks(epoch)[pool.pod].capacity);
        Load::new(self.resources.of_pool(pool), rate.byte_cost() * share)
    }

    /// Loads the way of one queue pair, and returns its time of flight.
    fn load_route(
        &self,
        pair: QueuePair,
        blocks: Blocks,
        share: f64,
        epoch: usize,
        phase: &mut Vec<Load>,
    ) -> Result<Delay> {
        let router = &self.site.router;
        let fabric = &self.site.cluster.fabric;
        let mut whole = |links: &[EdgeIndex]| -> Delay {
            phase.extend(links.iter().map(|&link| self.load_cable(link, share, epoch)));
            links.iter().fold(Delay::ZERO, |sum, &link| sum + fabric.flight(link).into())
        };
        let each_link = Delay::from(self.site.setup.fabric.link_delay + fabric.switch_delay);
        if let (Blocks::Redirected { receiver }, FabricModel::Custom(uplinks)) =
            (blocks, self.fabric_model)
        {
            let access = router.access(pair, epoch)?;
            let ends = whole(&[access.up, access.down]);
            let route = Redirection { pair, access, receiver, wire_ratio: share };
            return Ok(ends + each_link * uplinks.load(self, route, phase)? as f64);
        } else if self.has_packets() || matches!(router.routing, Routing::Ecmp | Routing::Static) {
            return Ok(whole(&router.pinned(pair, epoch)?));
        } else if router.routing == Routing::Flowlet {
            return Ok(whole(&self.emptiest_path(pair, epoch)?));
        }
        let access = router.access(pair, epoch)?;
        let ends = whole(&[access.up, access.down]);
        if self.is_pooled {
            let pools = router.pools(pair, access, epoch)?;
            phase.extend(pools.iter().map(|&pool| self.load_pool(pool, share, epoch)));
            return Ok(ends + each_link * pools.len() as f64);
        }
        let shares = router.shares(pair, epoch)?;
        phase.extend(
            shares.iter().map(|&(link, part)| self.load_cable(link, share, epoch).scaled(part)),
        );
        let flights = shares.iter().map(|&(link, part)| Delay::from(fabric.flight(link)) * part);
        Ok(flights.fold(ends, |sum, flight| sum + flight))
    }

    fn emptiest_path(&self, pair: QueuePair, epoch: usize) -> Result<Links> {
        let FlowletRoutes { taken, users } = &mut *self.flowlets.borrow_mut();
        if let Some(links) = taken.get(&(pair, epoch)) {
            return Ok(links.clone());
        }
        let links = self.site.router.path_by(pair, epoch, |switch, offered| {
            let first = self.site.router.hash(switch, pair, offered.len());
            let in_turn = (0..offered.len()).map(|step| (first + step) % offered.len());
            in_turn.min_by_key(|&choice| users.get(&offered[choice])).expect("a link is offered")
        })?;
        for &link in links.iter() {
            *users.entry(link).or_default() += 1;
        }
        taken.insert((pair, epoch), links.clone());
        Ok(links)
    }

    /// Between a GPU and the root of a SHARP tree. Each link carries one copy, however many are below it.
    pub(super) fn along_tree(
        &self,
        transfer: &Transfer,
        (end, using): (BoundGpu, NicUse),
        id: TreeId,
        direction: Direction,
        epoch: usize,
        path: &mut Path,
    ) -> Result<()> {
        let tree = &self.site.router.trees[id.index()];
        let fabric = &self.site.cluster.fabric;
        let sharp = self.site.setup.fabric.transport.sharp;
        let member = tree.members[&(end.node, using.nic)];
        let mut flight = Delay::ZERO;
        for branch in tree.climb(member) {
            let up = tree.branches[branch].link;
            if fabric.rate(up, epoch).is_none() {
                let node = end.node;
                let link = fabric.link_name(up);
                return Err(Error::bad_input(format!(
                    "no route from node {node}, rail {} to the root of its SHARP tree: {link} is down",
                    using.nic
                )));
            }
            let link = if direction == Direction::Out { up } else { reverse(up) };
            flight += fabric.flight(link).into();
            if !self.has_packets() && tree.first_below[branch] == member {
                path.forward.push(self.load_cable(link, self.wire_ratio(transfer), epoch));
            }
        }
        // SHARP's share of the line rate allows for packets' headers, and so does the NIC's own.
        let headers = self.wire_ratio(transfer) / transfer.copy.protocol.wire_ratio();
        let streaming =
            self.nic_per_byte(end, using.nic, epoch) / (sharp.efficiency * headers).min(1.0);
        // The low-latency mode has only a small window in flight, up the tree and down again.
        let low_latency = (flight * 2.0
            + Delay::from_micros(*self.site.setup.rails.link.nic_delay))
        .per(sharp.window.as_f64());
        let streams = tree.streams && transfer.slice_bytes() >= sharp.threshold.as_f64();
        self.load_nic(
            transfer,
            (end, using),
            direction,
            if streams { streaming } else { low_latency.max(streaming) },
            path,
        );
        path.wire = self.has_packets().then_some(Wire::Sharp { tree: id, member, direction });
        // Up and down together make one network step.
        let nics = end.costs.nics[using.nic.index()].latency;
        path.latency += nics / 2.0 + if self.has_packets() { Delay::ZERO } else { flight };
        path.credit_latency += nics / 2.0 + flight;
        Ok(())
    }
}
