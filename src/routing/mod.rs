//! The ways through the fabric from one NIC to another: always among the shortest.

mod sharp;
mod spread;

use std::sync::{Arc, Mutex, OnceLock};

use petgraph::graph::{EdgeIndex, NodeIndex};
use rustc_hash::FxHashMap;

pub use sharp::SharpTree;
pub use spread::Pool;

use crate::cluster::{Endpoint, Fabric, Links, reverse};
use crate::error::{Error, Result};
use crate::random::{below, mix};
use crate::scenario::{FabricSpec, Routing};

const UNREACHABLE: u16 = u16::MAX;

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

/// Each switch's links to other switches, in the order in which they were cabled.
type Adjacency = Vec<Vec<(EdgeIndex, u32)>>;
/// Every switch's distance in links from one of them.
type Distances = Arc<[u16]>;

pub struct Router {
    pub fabric: Arc<Fabric>,
    pub routing: Routing,
    pub trees: Vec<SharpTree>,
    pub seed: u64,
    polarized: bool,
    adjacency: OnceLock<Adjacency>,
    distances: Mutex<FxHashMap<(usize, NodeIndex), Distances>>,
}

impl Router {
    pub fn new(fabric: Arc<Fabric>, spec: &FabricSpec, seed: u64) -> Self {
        let (routing, polarized) = (spec.routing, spec.polarized);
        Self {
            fabric,
            routing,
            trees: Vec::new(),
            polarized,
            seed: mix(seed),
            adjacency: OnceLock::new(),
            distances: Mutex::default(),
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

    fn adjacency(&self) -> &Adjacency {
        self.adjacency.get_or_init(|| {
            let mut adjacency = vec![Vec::new(); self.fabric.switches.len()];
            for link in
                self.fabric.graph.edge_indices().filter(|&link| self.fabric.joins_switches(link))
            {
                let (from, to) = self.fabric.ends(link);
                adjacency[self.index(from)].push((link, self.index(to) as u32));
            }
            adjacency
        })
    }

    fn distances(&self, target: NodeIndex, epoch: usize) -> Distances {
        let search = || {
            let mut distances = vec![UNREACHABLE; self.fabric.switches.len()];
            let (mut reached, mut next) = (vec![self.index(target)], 0);
            distances[reached[0]] = 0;
            while let Some(&switch) = reached.get(next) {
                for &(link, neighbour) in &self.adjacency()[switch] {
                    if distances[neighbour as usize] == UNREACHABLE
                        && self.fabric.rate(link, epoch).is_some()
                    {
                        distances[neighbour as usize] = distances[switch].saturating_add(1);
                        reached.push(neighbour as usize);
                    }
                }
                next += 1;
            }
            distances.into()
        };
        self.distances
            .lock()
            .expect("no search panics")
            .entry((epoch, target))
            .or_insert_with(search)
            .clone()
    }

    /// A switch's live links that lead one step nearer.
    fn onward<'a>(
        &'a self,
        switch: usize,
        distances: &'a [u16],
        epoch: usize,
    ) -> impl Iterator<Item = (EdgeIndex, u32)> + 'a {
        let nearer = move |&(link, next): &(EdgeIndex, u32)| {
            distances[next as usize] < distances[switch] && self.fabric.rate(link, epoch).is_some()
        };
        self.adjacency()[switch].iter().copied().filter(nearer)
    }

    /// For each switch, its links towards a leaf.
    pub fn table(&self, leaf: NodeIndex, epoch: usize) -> impl Iterator<Item = Vec<EdgeIndex>> {
        let distances = self.distances(leaf, epoch);
        (0..self.fabric.switches.len()).map(move |switch| {
            self.onward(switch, &distances, epoch).map(|(link, _)| link).collect()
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
        let distances = self.distances(access.leaves[1], epoch);
        let (mut path, mut switch) =
            (Links::from_slice(&[access.up]), self.index(access.leaves[0]));
        let mut offered = Vec::new();
        while distances[switch] != 0 {
            offered.clear();
            offered.extend(self.onward(switch, &distances, epoch).map(|(link, _)| link));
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
            let (count, climbs) = (
                offered.len(),
                self.fabric.switches[next].tier > self.fabric.switches[switch].tier,
            );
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
