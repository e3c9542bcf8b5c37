//! What the channels found so far have left of each link's expected rate.

use super::topology::{DevicePath, NodeTopology, PathKind};

/// Rounding that is forgiven when planning rates are added up.
pub const SLACK: f64 = 1e-6;

/// What is left of each link, then of each NIC inwards and outwards.
pub struct Budget<'a> {
    topology: &'a NodeTopology,
    left: Vec<f64>,
    pub spent: Vec<(usize, f64)>,
}

impl<'a> Budget<'a> {
    pub fn new(topology: &'a NodeTopology) -> Self {
        let nics = topology.nics.iter().flat_map(|nic| [nic.rate; 2]);
        Self {
            topology,
            left: topology.link_rates.iter().copied().chain(nics).collect(),
            spent: Vec::new(),
        }
    }

    fn spend(&mut self, index: usize, rate: f64) -> bool {
        self.spent.push((index, self.left[index]));
        self.left[index] -= rate;
        self.left[index] >= -SLACK
    }

    pub fn undo(&mut self, mark: usize) {
        for (index, before) in self.spent.drain(mark..).rev() {
            self.left[index] = before;
        }
    }

    /// Keeps what `attempt` spends only if it succeeds.
    pub fn atomically<T>(&mut self, attempt: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mark = self.spent.len();
        attempt(self).or_else(|| {
            self.undo(mark);
            None
        })
    }

    /// NCCL 2.27.7, graph/search.cc, followPath.
    fn follow(&mut self, reach: &DevicePath, rate: f64) -> bool {
        let charges = &self.topology.root_charges;
        let charge = |link: usize| if reach.kind == PathKind::Phb { charges[link] } else { 1.0 };
        reach.links.iter().all(|link| self.spend(link.index(), rate * charge(link.index())))
    }

    pub fn enter(&mut self, nic: usize, gpu: usize, rate: f64) -> bool {
        let topology = self.topology;
        self.spend(topology.link_rates.len() + 2 * nic, rate)
            && topology.links_from_nic(nic, gpu).all(|link| self.spend(link.index(), rate))
    }

    pub fn leave(&mut self, gpu: usize, nic: usize, rate: f64) -> bool {
        let topology = self.topology;
        self.spend(topology.link_rates.len() + 2 * nic + 1, rate)
            && self.follow(&topology.nics[nic].best[gpu], rate)
    }

    pub fn reserve_path(&mut self, order: &[usize], rate: f64) -> bool {
        order.windows(2).all(|pair| self.follow(self.topology.peer(pair[0], pair[1]), rate))
    }

    pub fn spare(&self, from: usize, to: usize) -> f64 {
        self.topology
            .peer(from, to)
            .links
            .iter()
            .map(|link| self.left[link.index()])
            .fold(f64::INFINITY, f64::min)
    }
}
