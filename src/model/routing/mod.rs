//! The ways through the fabric from one NIC to another: always among the shortest.

mod distances;
mod sharp;
mod spread;
mod uplinks;

use std::sync::{Arc, OnceLock};

use distances::Map;
use petgraph::graph::{EdgeIndex, NodeIndex};

pub use sharp::SharpTree;
pub use spread::UplinkPool;

use crate::base::error::{Error, Result};
use crate::base::random::{below, mix};
use crate::model::cluster::{Endpoint, Fabric, Links, reverse};
use crate::model::scenario::{FabricSpec, Routing};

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

pub struct Router {
    pub fabric: Arc<Fabric>,
    pub routing: Routing,
    pub trees: Vec<SharpTree>,
    pub seed: u64,
    polarized: bool,
    /// Damaged pods are pooled too, at the rate of their live links.
    pub pools_damage: bool,
    /// These two are by epoch.
    maps: Vec<OnceLock<Map>>,
    pool_rates: Vec<OnceLock<Vec<uplinks::UplinksLeft>>>,
}

impl Router {
    pub fn new(fabric: Arc<Fabric>, spec: &FabricSpec, seed: u64) -> Self {
        let routing = spec.routing;
        let polarized = spec.polarized;
        Self {
            maps: fabric.epochs.iter().map(|_| OnceLock::new()).collect(),
            pool_rates: vec![OnceLock::new(); fabric.epochs.len()],
            pools_damage: false,
            fabric,
            routing,
            trees: Vec::new(),
            polarized,
            seed: mix(seed),
        }
    }

    pub fn access(&self, pair: QueuePair, epoch: usize) -> Result<Access> {
        let live = |nic: Endpoint| {
            self.fabric
                .port(nic, pair.plane)
                .map(|port| port.uplink)
                .filter(|&link| self.fabric.rate(link, epoch).is_some())
        };
        let (up, last) =
            live(pair.from).zip(live(pair.to)).ok_or_else(|| self.no_route(pair, epoch))?;
        Ok(Access {
            up,
            down: reverse(last),
            leaves: [up, last].map(|link| self.fabric.ends(link).1),
        })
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
        self.maps[epoch].get_or_init(|| Map::new(&self.fabric, epoch))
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
        self.map(epoch).links[switch]
            .iter()
            .copied()
            .filter(move |&(_, next)| distances[next as usize] < distances[switch])
    }

    /// For each switch, its links towards a leaf.
    pub fn table(&self, leaf: NodeIndex, epoch: usize) -> impl Iterator<Item = Vec<EdgeIndex>> {
        let distances = self.distances(leaf, epoch);
        (0..self.fabric.switches.len()).map(move |switch| {
            self.onward(switch, distances, epoch).map(|(link, _)| link).collect()
        })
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
        let source_port = below(mix(self.seed ^ mix(pair.number)), SOURCE_PORTS) as u64;
        let salt = if self.polarized { self.seed } else { mix(self.seed ^ switch as u64) };
        below(mix(mix(salt ^ (from << 32 | to)) ^ source_port), choices)
    }
}
