//! The ways through the fabric from one NIC to another: the shortest, but for UGAL's detours.

mod distances;
mod headroom;
mod outage;
mod sharp;
mod spread;
mod tables;
mod timing;
mod uplinks;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use distances::{Map, UNREACHABLE};
use petgraph::graph::{EdgeIndex, NodeIndex};
use smallvec::SmallVec;

pub use headroom::Headroom;
pub use sharp::SharpTree;
pub use spread::{Shares, UplinkPool};
pub use timing::RetryTimer;

use crate::base::error::{Error, Result};
use crate::base::random::{below, mix};
use crate::base::units::Picos;
use crate::model::cluster::{Endpoint, Epoch, Fabric, Links, reverse};
use crate::model::scenario::{FabricSpec, FlowControl, PathChoice, Routing, Topology};

/// One queue pair, which is one flow to a switch's hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QueuePair {
    pub from: Endpoint,
    pub to: Endpoint,
    pub plane: usize,
    pub number: u64,
}

/// A queue pair's own two links, and the leaves that they meet.
#[derive(Clone, Copy)]
pub struct Access {
    pub up: EdgeIndex,
    pub down: EdgeIndex,
    pub leaves: [NodeIndex; 2],
}

/// What traffic that is spread packet by packet knows of a way that is weaker than the others.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sight {
    None,
    OwnPorts,
    WholeWay,
}

pub struct Router {
    pub fabric: Arc<Fabric>,
    pub spec: FabricSpec,
    pub routing: Routing,
    pub trees: Vec<SharpTree>,
    seed: u64,
    has_drawn: AtomicBool,
    sight: Sight,
    /// Damaged pods are pooled too, at the rate of their live links.
    pub pools_damage: bool,
    /// It takes dead links until it has learnt of them. See [`Self::unaware`].
    lags: bool,
    unaware: OnceLock<Box<Router>>,
    /// These two are by epoch.
    maps: Vec<OnceLock<Map>>,
    pool_rates: Vec<OnceLock<Vec<uplinks::UplinksLeft>>>,
    /// With no link down.
    whole_map: OnceLock<Map>,
    local_round_trip: OnceLock<Picos>,
}

impl QueuePair {
    /// The way of its ACKs.
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }
}

impl Router {
    pub fn new(fabric: Arc<Fabric>, spec: &FabricSpec, seed: u64) -> Self {
        let transport = &spec.transport;
        let is_oblivious =
            matches!(transport.path_choice, PathChoice::Random | PathChoice::Oblivious);
        let sight = match spec.routing {
            Routing::Spray if is_oblivious => Sight::None,
            Routing::Spray | Routing::Ecmp | Routing::Static | Routing::Flowlet => Sight::WholeWay,
            _ if transport.is_weighted || transport.flow_control == FlowControl::Credit => {
                Sight::WholeWay
            }
            _ => Sight::OwnPorts,
        };
        Self {
            maps: fabric.epochs.iter().map(|_| OnceLock::new()).collect(),
            pool_rates: vec![OnceLock::new(); fabric.epochs.len()],
            whole_map: OnceLock::new(),
            local_round_trip: OnceLock::new(),
            unaware: OnceLock::new(),
            lags: false,
            pools_damage: false,
            fabric,
            spec: spec.clone(),
            routing: spec.routing,
            sight,
            trees: Vec::new(),
            seed: mix(seed),
            has_drawn: AtomicBool::new(false),
        }
    }

    /// For every random choice of a way or of a wait.
    #[inline]
    pub fn seed(&self) -> u64 {
        if !self.has_drawn.load(Ordering::Relaxed) {
            self.has_drawn.store(true, Ordering::Relaxed);
        }
        self.seed
    }

    /// Whether anything so far could have come out otherwise under another seed.
    pub fn has_used_seed(&self) -> bool {
        self.has_drawn.load(Ordering::Relaxed)
            || self.unaware.get().is_some_and(|own| own.has_used_seed())
    }

    /// The routes that packets really follow just after a fault. This router's own are those that
    /// they follow once every switch has learnt of it.
    pub fn unaware(&self) -> &Self {
        if self.fabric.epochs.len() == 1 {
            return self;
        }
        self.unaware.get_or_init(|| {
            let fresh = Self::new(self.fabric.clone(), &self.spec, 0);
            Box::new(Self { lags: true, seed: self.seed, ..fresh })
        })
    }

    /// With the same routes, for [trains](FabricSpec::in_trains) of packets.
    pub fn in_trains(&self, train: u32) -> Self {
        Self { seed: self.seed(), ..Self::new(self.fabric.clone(), &self.spec.in_trains(train), 0) }
    }

    fn is_usable(&self, link: EdgeIndex, epoch: usize) -> bool {
        !self.fabric.epochs[epoch].withdrawn.contains(&link)
            && (self.lags || self.fabric.rate(link, epoch).is_some())
    }

    /// Whether or not they work.
    pub fn own_links(&self, pair: QueuePair) -> Option<Access> {
        let [up, last] = [pair.from, pair.to].map(|nic| self.fabric.port(nic, pair.plane));
        let [up, last] = [up?.uplink, last?.uplink];
        Some(Access {
            up,
            down: reverse(last),
            leaves: [up, last].map(|link| self.fabric.ends(link).1),
        })
    }

    pub fn access(&self, pair: QueuePair, epoch: usize) -> Result<Access> {
        let works = |link: EdgeIndex| self.lags || self.fabric.rate(link, epoch).is_some();
        let access = self.own_links(pair).filter(|own| works(own.up) && works(own.down));
        access.ok_or_else(|| self.no_route(pair, epoch))
    }

    /// Whether routes lead from one end to the other, in its own plane.
    pub fn joins(&self, pair: QueuePair, epoch: usize) -> bool {
        self.own_links(pair).is_some_and(|Access { up, down, leaves: [near, far] }| {
            // A Clos that has lost no link needs no search.
            let is_whole = self.is_pooled() && !self.pools_damage;
            let joins_leaves = || match is_whole {
                true => self.blocks_meet([near, far]),
                false => self.distances(far, epoch)[self.index(near)] != UNREACHABLE,
            };
            self.is_usable(up, epoch)
                && self.is_usable(down, epoch)
                && (near == far || joins_leaves())
        })
    }

    /// The planes that join two NICs; or, if none does, the queue pair's own.
    pub fn live_planes(&self, pair: QueuePair, epoch: usize) -> SmallVec<[usize; 4]> {
        let Epoch { damage, withdrawn, .. } = &self.fabric.epochs[epoch];
        let is_healthy = damage.is_empty() && withdrawn.is_empty();
        let planes = self.fabric.planes;
        let is_live = |&plane: &usize| {
            is_healthy || planes == 1 || self.joins(QueuePair { plane, ..pair }, epoch)
        };
        let live: SmallVec<_> = (0..planes).filter(is_live).collect();
        if live.is_empty() { SmallVec::from_slice(&[pair.plane]) } else { live }
    }

    /// Both ports of a NIC share a queue pair's state, so it can move to another plane.
    pub fn on_live_plane(&self, pair: QueuePair, epoch: usize) -> QueuePair {
        let live = self.live_planes(pair, epoch);
        match live.contains(&pair.plane) {
            true => pair,
            false => QueuePair { plane: live[below(mix(pair.number), live.len())], ..pair },
        }
    }

    fn no_route(&self, pair: QueuePair, epoch: usize) -> Error {
        let [from, to] = [pair.from, pair.to].map(|(node, nic)| format!("node {node}, rail {nic}"));
        let when = if epoch > 0 {
            format!(" from {} us on", self.fabric.epochs[epoch].from.micros())
        } else {
            String::new()
        };
        Error::bad_input(format!("no route from {from} to {to}{when}: no working cables join them"))
    }

    fn index(&self, switch: NodeIndex) -> usize {
        switch.index() - self.fabric.nic_count()
    }

    fn map(&self, epoch: usize) -> &Map {
        self.maps[epoch].get_or_init(|| self.map_of(|link| self.is_usable(link, epoch)))
    }

    fn map_of(&self, is_usable: impl Fn(EdgeIndex) -> bool) -> Map {
        Map::new(&self.fabric, self.spec.topology == Topology::Dragonfly, is_usable)
    }

    fn distances(&self, target: NodeIndex, epoch: usize) -> &[u16] {
        self.map(epoch).distances(self.index(target))
    }

    /// A switch's live links that lead one step nearer.
    fn onward<'a>(
        &'a self,
        switch: usize,
        distances: &'a [u16],
        epoch: usize,
    ) -> impl Iterator<Item = (EdgeIndex, u32)> + 'a {
        self.map(epoch).onward(switch, distances)
    }

    /// A path on which `choose` picks among the links that each switch offers.
    pub fn path_by(
        &self,
        pair: QueuePair,
        epoch: usize,
        mut choose: impl FnMut(usize, &[EdgeIndex]) -> usize,
    ) -> Result<Links> {
        let access = self.access(pair, epoch)?;
        if access.leaves[0] == access.leaves[1] {
            return Ok(Links::from_slice(&[access.up, access.down]));
        }
        let distances = self.distances(access.leaves[1], epoch);
        let mut path = Links::from_slice(&[access.up]);
        let mut switch = self.index(access.leaves[0]);
        let mut offered = Vec::new();
        while distances[switch] != 0 {
            offered.clear();
            offered.extend(self.onward(switch, distances, epoch).map(|(link, _)| link));
            if offered.is_empty() {
                return Err(self.no_route(pair, epoch));
            }
            let link = offered[choose(switch, &offered)];
            path.push(link);
            switch = self.index(self.fabric.ends(link).1);
        }
        path.push(access.down);
        Ok(path)
    }

    /// The one path of a queue pair: by destination under static routing, and otherwise by hash.
    pub fn pinned(&self, pair: QueuePair, epoch: usize) -> Result<Links> {
        if self.routing != Routing::Static {
            return self
                .path_by(pair, epoch, |switch, offered| self.hash(switch, pair, offered.len()));
        }
        // d-mod-k: each step up takes the next digit of the destination's address. On the way
        // down, parallel links are told apart by the digit that chose among them going up.
        let address = self.fabric.port(pair.to, pair.plane).map_or(0, |port| port.address as usize);
        let mut divisor = 1usize;
        self.path_by(pair, epoch, |switch, offered| {
            let next = self.index(self.fabric.ends(offered[0]).1);
            let count = offered.len();
            let climbs = self.fabric.switches[next].tier > self.fabric.switches[switch].tier;
            let digit = address / if climbs { divisor } else { (divisor / count).max(1) };
            divisor = divisor.saturating_mul(if climbs { count } else { 1 });
            digit % count
        })
    }

    /// A switch hashes the two addresses and the UDP source port, which follows the queue pair.
    pub fn hash(&self, switch: usize, pair: QueuePair, choices: usize) -> usize {
        const SOURCE_PORTS: usize = 1 << 14;
        let [from, to] = [pair.from, pair.to].map(|nic| self.fabric.nic(nic).index() as u64);
        let seed = self.seed();
        let source_port = below(mix(seed ^ mix(pair.number)), SOURCE_PORTS) as u64;
        let salt = if self.spec.polarized { seed } else { mix(seed ^ switch as u64) };
        below(mix(mix(salt ^ (from << 32 | to)) ^ source_port), choices)
    }
}
