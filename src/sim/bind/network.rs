//! What a transfer loads between NICs.

use std::rc::Rc;

use petgraph::graph::{EdgeIndex, NodeIndex};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::node::BoundGpu;
use super::transport::Crossing;
use super::{
    Binder, Direction, FabricModel, Hold, Load, NodePart, Path, Redirection, Resource, ResourceId,
    Stall, Wire, WireRoute,
};
use crate::base::error::Result;
use crate::base::random::{below, mix};
use crate::base::units::{ByteCost, Delay, NicId, Picos, Rate, TreeId};
use crate::model::cluster::{Links, reverse};
use crate::model::routing::{QueuePair, Shares, UplinkPool};
use crate::model::scenario::{Routing, Rule};
use crate::sim::schedule::{Blocks, NetRoute, NicUse, Protocol, Task, Transfer};
use crate::sim::site::Site;

/// Flowlet routing, as a fluid sees it: a busy queue pair never pauses, so it stays on the path
/// that was emptiest when it began.
#[derive(Default)]
pub struct FlowletRoutes {
    taken: FxHashMap<(QueuePair, usize), Links>,
    users: FxHashMap<EdgeIndex, u32>,
}

/// Links whose shares are remembered, before they are all forgotten to save memory.
const MAX_REMEMBERED_LINKS: usize = 1 << 21;

/// The shares between two leaves in one epoch, where those are not pooled.
#[derive(Default)]
pub struct SpreadRoutes {
    known: FxHashMap<([NodeIndex; 2], usize), Rc<Shares>>,
    links: usize,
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
        let flight = self.between_nics(transfer, route, [from, to], epoch, path)?;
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

    /// Loads the cables, or leaves them to the packet engine. Returns the time of flight.
    fn between_nics(
        &self,
        transfer: &Transfer,
        route: NetRoute,
        ends: [BoundGpu; 2],
        epoch: usize,
        path: &mut Path,
    ) -> Result<Delay> {
        let (pairs, stripe) = self.queue_pairs(transfer, route, ends);
        let used = &pairs[..pairs.len().min(transfer.slices as usize * stripe)];
        let start = path.forward.len();
        let mut longest = Crossing::default();
        let mut lost_share: f64 = 0.0;
        for &pair in used {
            let crossing = self.load_pair(
                pair,
                transfer,
                if self.has_packets() { 0 } else { epoch },
                &mut path.forward,
            )?;
            if epoch > 0 && !self.has_packets() {
                lost_share = lost_share.max(self.add_stall(pair, crossing, epoch, path));
            }
            let bit_error_rate = longest.bit_error_rate.max(crossing.bit_error_rate);
            longest = Crossing {
                bit_error_rate,
                ..if crossing.flight > longest.flight { crossing } else { longest }
            };
        }
        divide(&mut path.forward[start..], used.len());
        let BoundGpu { job, class, .. } = ends[0];
        // The library's own window is in slices, and each slot waits for word from the receiver.
        let waits = f64::from((transfer.slices - 1) / u32::from(transfer.window));
        let holds = &mut self.holds.borrow_mut()[job.index()];
        holds.note_flights(longest.flight * 2.0 * waits, longest.flight * 2.0);
        if self.has_packets() {
            path.forward.truncate(start);
            path.wire = Some(Wire { route: WireRoute::Pairs { pairs, stripe }, job, class });
            return Ok(longest.flight);
        }
        path.latency += longest.flight;
        path.limit = self.limit_of_transport(transfer, used.len(), longest, lost_share);
        if let Some((cost, hold)) = path.limit {
            let time = cost.of(transfer.bytes.as_f64());
            holds.add(hold, time, Delay(f64::INFINITY));
        }
        if let Some(stall) = path.stall {
            let since = self.site.cluster.fabric.epochs[epoch].from;
            let (Ok(end) | Err(end)) = stall.ends(since);
            holds.add(Hold::Resends, (end - since).into(), Delay(f64::INFINITY));
        }
        Ok(longest.flight)
    }

    /// Loads the ways of a queue pair in the planes that it takes. One that has no way left keeps
    /// those that it had at the start, on which it stalls.
    fn load_pair(
        &self,
        pair: QueuePair,
        transfer: &Transfer,
        epoch: usize,
        phase: &mut Vec<Load>,
    ) -> Result<Crossing> {
        let router = &self.site.router;
        let start = phase.len();
        let planes = match router.spec.spans_planes() {
            true => router.live_planes(pair, epoch),
            false => SmallVec::from_slice(&[router.on_live_plane(pair, epoch).plane]),
        };
        let mut crossing = Crossing::default();
        for &plane in &planes {
            match self.load_route(
                QueuePair { plane, ..pair },
                transfer.blocks,
                self.wire_ratio(transfer),
                epoch,
                phase,
            ) {
                Ok(own) => crossing = own,
                Err(_) if epoch > 0 => {
                    phase.truncate(start);
                    return self.load_pair(pair, transfer, 0, phase);
                }
                Err(error) => return Err(error),
            }
        }
        divide(&mut phase[start..], planes.len());
        Ok(crossing)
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
            let start = loads.len();
            let leaves = self.site.router.own_links(pair).map(|access| access.leaves);
            if leaves.is_none_or(|[near, far]| near != far) {
                self.load_pair(pair, transfer, 0, loads)?;
                divide(&mut loads[start..], used.len());
            }
        }
        let fabric = &self.site.cluster.fabric;
        loads.retain(|load| !matches!(self.resources.resource(load.resource), Resource::Cable(link) if !fabric.joins_switches(link)));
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
        let spans_planes = self.site.setup.fabric.spans_planes();
        if let Task::Raw { flow } = transfer.copy.task {
            let plane = below(mix(flow.into()), planes);
            return (SmallVec::from_buf([pair(plane, [flow.into(), 0, 0, 0])]), 1);
        }
        // A library opens its queue pairs on each port that works when it starts.
        let planes = match spans_planes {
            true => SmallVec::from_slice(&[0]),
            false => self.site.router.live_planes(pair(0, [0; 4]), 0),
        };
        let sender = if route.shared { u64::MAX } else { from.gpu.0.into() };
        let numbered = (0..route.queue_pairs)
            .flat_map(|index| planes.iter().map(move |&plane| (index, plane)));
        let pairs: SmallVec<_> = numbered
            .map(|(index, plane)| {
                pair(plane, [sender, to.gpu.0.into(), transfer.copy.channel.into(), index.into()])
            })
            .collect();
        let stripe = if route.split { pairs.len() } else { planes.len() };
        (pairs, stripe)
    }

    /// A NIC that has lost every port in mid-run stalls its queue pairs, which is not counted here.
    fn nic_per_byte(&self, end: BoundGpu, nic: NicId, epoch: usize) -> ByteCost {
        let gbs = |epoch: usize| self.site.cluster.fabric.nic_gbs((end.node, nic), epoch);
        let gbs = Some(gbs(epoch)).filter(|&gbs| gbs > 0.0).unwrap_or_else(|| gbs(0));
        Rate::from_gbs(gbs * end.costs.nics[nic.index()].efficiency).byte_cost()
    }

    /// Bytes on a cable for each byte of payload.
    fn wire_ratio(&self, transfer: &Transfer) -> f64 {
        let spec = &self.site.setup.fabric;
        // HPCC keeps part of every link free, which comes to the same as more bytes.
        let usable =
            if let Some(Rule::Hpcc(hpcc)) = spec.transport.rule() { hpcc.utilization } else { 1.0 };
        transfer.copy.protocol.wire_ratio()
            * (1.0 + spec.transport.header.as_f64() / spec.mtu.as_f64())
            / usable
    }

    /// For each byte on a link that runs at this rate, or as fast as its credits come back.
    pub fn cable_cost(&self, link: EdgeIndex, rate: Rate) -> ByteCost {
        let designed = self.site.cluster.fabric.graph[link].rate;
        let by_credits = designed.scaled(self.site.router.share_that_credits_allow(link));
        rate.byte_cost().max(by_credits.byte_cost())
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
                let share = match self.has_bit_errors {
                    true => share * self.site.router.slowdown_by_retries(link, epoch),
                    false => share,
                };
                Load::new(self.resources.of_cable(link), self.cable_cost(link, rate) * share)
            }
        }
    }

    pub fn load_pool(&self, pool: UplinkPool, share: f64, epoch: usize) -> Load {
        let Site { router, cluster, .. } = self.site;
        let pod = &cluster.fabric.pods[pool.pod];
        let links = router.uplinks(epoch)[pool.pod].capacity
            * router
                .share_that_credits_allow(pod.first_uplink)
                .min(1.0 / router.slowdown_by_retries(pod.first_uplink, epoch));
        Load::new(
            self.resources.of_pool(pool),
            router.spec.uplink_rate.scaled(links).byte_cost() * share,
        )
    }

    /// Adds the links between two leaves of a Clos that meet so many tiers up.
    fn climb(&self, crossing: &mut Crossing, height: usize) {
        let spec = &self.site.setup.fabric;
        let links = 2.0 * height as f64;
        for (below, above) in (1..=height).map(|tier| (spec.tier(tier - 1), spec.tier(tier))) {
            crossing.flight +=
                (above.link_delay + above.link_delay + above.switch_delay + below.switch_delay)
                    .into();
        }
        crossing.sending += spec.uplink_rate.byte_cost().of(spec.packet().as_f64()) * links;
        if !spec.transport.has_link_retry {
            crossing.bit_error_rate += links * spec.transport.bit_error_rate;
        }
    }

    /// Loads the way of a queue pair in one plane.
    fn load_route(
        &self,
        pair: QueuePair,
        blocks: Blocks,
        share: f64,
        epoch: usize,
        phase: &mut Vec<Load>,
    ) -> Result<Crossing> {
        let router = &self.site.router;
        let mut whole = |links: &[EdgeIndex]| {
            let mut crossing = Crossing::default();
            for &link in links {
                phase.push(self.load_cable(link, share, epoch));
                self.cross(&mut crossing, link, 1.0, epoch);
            }
            crossing
        };
        if let (Blocks::Redirected { receiver }, FabricModel::Custom(uplinks)) =
            (blocks, self.fabric_model)
        {
            let access = router.access(pair, epoch)?;
            let mut crossing = whole(&[access.up, access.down]);
            let route = Redirection { pair, access, receiver, wire_ratio: share };
            self.climb(&mut crossing, uplinks.load(self, route, phase)? / 2);
            return Ok(crossing);
        } else if self.has_packets() || matches!(router.routing, Routing::Ecmp | Routing::Static) {
            return Ok(whole(&router.pinned(pair, epoch)?));
        } else if router.routing == Routing::Flowlet {
            return Ok(whole(&self.emptiest_path(pair, epoch)?));
        }
        let access = router.access(pair, epoch)?;
        let mut crossing = whole(&[access.up, access.down]);
        if self.is_pooled {
            let pools = router.pools(pair, access, epoch)?;
            if let [near, far, ..] = pools[..] {
                let crowding = router
                    .crowding([near.pod, far.pod], epoch)
                    .into_iter()
                    .chain(std::iter::repeat(1.0));
                phase.extend(
                    pools
                        .iter()
                        .zip(crowding)
                        .map(|(&pool, times)| self.load_pool(pool, share * times, epoch)),
                );
            }
            self.climb(&mut crossing, pools.len() / 2);
            return Ok(crossing);
        }
        for &(link, part) in self.spread_shares(pair, access.leaves, epoch)?.iter() {
            phase.push(self.load_cable(link, share, epoch).scaled(part));
            self.cross(&mut crossing, link, part, epoch);
        }
        Ok(crossing)
    }

    fn spread_shares(
        &self,
        pair: QueuePair,
        leaves: [NodeIndex; 2],
        epoch: usize,
    ) -> Result<Rc<Shares>> {
        let router = &self.site.router;
        let routes = &mut *self.spread.borrow_mut();
        if let Some(shares) = routes.known.get(&(leaves, epoch)) {
            return Ok(shares.clone());
        }
        let mut shares = router.shares(pair, epoch)?;
        if self.detour_share > 0.0 && !shares.is_empty() {
            let weighed = |shares: Shares, weight: f64| {
                shares.into_iter().map(move |(link, part)| (link, part * weight))
            };
            let detours = weighed(router.detour_shares(pair, epoch)?, self.detour_share);
            shares = weighed(shares, 1.0 - self.detour_share).chain(detours).collect();
        }
        routes.links += shares.len();
        if routes.links > MAX_REMEMBERED_LINKS {
            *routes = SpreadRoutes::default();
        }
        Ok(routes.known.entry((leaves, epoch)).or_insert(Rc::new(shares)).clone())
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
            // A tree is a fixed path that no one reroutes, so its members wait until they give up.
            let is_cut = fabric.rate(up, epoch).is_none();
            if is_cut && !self.has_packets() {
                let root = (end.node, using.nic);
                let pair = QueuePair { from: root, to: root, plane: 0, number: 0 };
                let timer = self.site.router.retry_timer(Picos::ZERO);
                path.stall = Some(Stall { recovers_at: Picos::NEVER, timer, pair });
            }
            let epoch = if is_cut { 0 } else { epoch };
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
        path.wire = self.has_packets().then_some(Wire {
            route: WireRoute::Sharp { tree: id, member, direction },
            job: end.job,
            class: end.class,
        });
        // Up and down together make one network step.
        let nics = end.costs.nics[using.nic.index()].latency;
        path.latency += nics / 2.0 + if self.has_packets() { Delay::ZERO } else { flight };
        path.credit_latency += nics / 2.0 + flight;
        Ok(())
    }
}
