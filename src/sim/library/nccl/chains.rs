//! The chains that Tree runs inside a node. There are as many as there are rings, and each enters
//! and leaves by one NIC. NCCL 2.27.7, graph/search.cc, ncclTopoCompute.

use super::budget::{Budget, SLACK};
use super::search::ChannelPath;
use super::topology::{NodeTopology, PathKind};

#[derive(Clone, Debug)]
pub struct Chains {
    pub paths: Vec<ChannelPath>,
    /// Each one's rate on the network, in GB/s.
    pub rate: f64,
    /// Whether a chain's second GPU reaches its NIC too, and serves one of the node's children.
    pub is_balanced: bool,
}

/// One attempt to lay the chains.
#[derive(Clone, Copy)]
struct ChainSearch<'a> {
    topology: &'a NodeTopology,
    rate: f64,
    worst: PathKind,
    is_balanced: bool,
}

impl Chains {
    /// The fastest that fit. Unlike a ring, a chain takes a worse path to a NIC if that is faster.
    pub fn search(
        topology: &NodeTopology,
        count: usize,
        speeds: &[f64],
        may_be_plain: bool,
    ) -> Option<Self> {
        let mut kinds: Vec<PathKind> =
            topology.nics.iter().flat_map(|nic| &nic.direct).map(|path| path.kind).collect();
        kinds.retain(|&kind| kind != PathKind::None);
        kinds.sort();
        kinds.dedup();
        let patterns: &[bool] = match (topology.gpus.len(), may_be_plain) {
            (1, _) => &[false],
            (_, true) => &[true, false],
            (_, false) => &[true],
        };
        let fastest = topology.nics.iter().map(|nic| nic.rate).fold(0.0, f64::max);
        for &rate in speeds.iter().filter(|&&rate| rate <= fastest + SLACK) {
            for (&worst, &is_balanced) in
                kinds.iter().flat_map(|kind| patterns.iter().map(move |own| (kind, own)))
            {
                if let Some(paths) = (ChainSearch { topology, rate, worst, is_balanced }).lay(count)
                {
                    return Some(Self { paths, rate, is_balanced });
                }
            }
        }
        None
    }

    /// The rings, cut open.
    pub fn along(topology: &NodeTopology, rings: &[ChannelPath], rate: f64) -> Self {
        let mut paths = rings.to_vec();
        for path in &mut paths {
            path.nics[1] = path.nics[0];
        }
        if topology.nodes == 1 && topology.gpus.len() == 2 {
            // Every other chain takes the link's other direction.
            paths.iter_mut().skip(1).step_by(2).for_each(|path| path.order.reverse());
        }
        Self { paths, rate, is_balanced: topology.nodes == 1 }
    }

    /// The worst path between a chain and its NIC.
    pub fn worst_path(&self, topology: &NodeTopology) -> PathKind {
        let of_chain = |path: &ChannelPath| {
            let ends = &path.order[..1 + usize::from(self.is_balanced)];
            ends.iter().map(|&gpu| topology.nics[path.nics[0]].direct[gpu].kind).max()
        };
        self.paths.iter().filter_map(of_chain).max().expect("there is a chain")
    }

    /// Whether the links inside the node would bear this rate on every chain.
    pub fn bear(&self, topology: &NodeTopology, rate: f64) -> bool {
        let mut budget = Budget::new(topology);
        self.paths.iter().all(|path| {
            let ends = &path.order[..1 + usize::from(self.is_balanced)];
            (topology.nodes == 1
                || topology.all_nvlink()
                || join_nic(&mut budget, path.nics[0], ends, self.rate))
                && budget.reserve_path(&path.order, rate)
        })
    }
}

/// The first of `ends` receives from the NIC, and they share the sending.
fn join_nic(budget: &mut Budget, nic: usize, ends: &[usize], rate: f64) -> bool {
    budget.enter(nic, ends[0], rate)
        && ends.iter().all(|&gpu| budget.leave(gpu, nic, rate / ends.len() as f64))
}

impl ChainSearch<'_> {
    /// Deals chains to the NICs in turn.
    fn lay(self, count: usize) -> Option<Vec<ChannelPath>> {
        let topology = self.topology;
        let nearest = |nic: usize| topology.nics[nic].direct.iter().map(|path| path.kind).min();
        let beside = |nic: usize| topology.nics[nic].beside;
        let mut nics: Vec<usize> =
            (0..topology.nics.len()).filter(|&nic| nearest(nic) <= Some(self.worst)).collect();
        nics.sort_by_key(|&nic| {
            let turn = (0..nic).filter(|&other| beside(other) == beside(nic)).count();
            (nearest(nic), !topology.gpus.contains(&beside(nic)), turn)
        });
        let mut budget = Budget::new(topology);
        let mut paths: Vec<ChannelPath> = Vec::new();
        while paths.len() < count {
            let mut in_turn = nics.iter().cycle().skip(paths.len()).take(nics.len());
            paths.push(in_turn.find_map(|&nic| self.place(&mut budget, nic, &paths))?);
        }
        Some(paths)
    }

    fn place(self, budget: &mut Budget, nic: usize, placed: &[ChannelPath]) -> Option<ChannelPath> {
        let topology = self.topology;
        let entry = &topology.nics[nic];
        let mut near: Vec<usize> =
            (0..topology.gpus.len()).filter(|&gpu| entry.direct[gpu].kind <= self.worst).collect();
        near.sort_by_key(|&gpu| {
            let led = placed.iter().filter(|path| path.order[0] == gpu).count();
            (entry.direct[gpu].kind, led, entry.owner != Some(gpu))
        });
        let try_from = |&first: &usize| {
            let second =
                near.iter().copied().find(|&gpu| gpu != first).filter(|_| self.is_balanced);
            let ends = Vec::from_iter([first].into_iter().chain(second));
            if ends.len() == 1 && self.is_balanced {
                return None;
            }
            let order = self.order_from(&ends, placed);
            let fits = |budget: &mut Budget| {
                (join_nic(budget, nic, &ends, self.rate) && budget.reserve_path(&order, self.rate))
                    .then_some(())
            };
            budget.atomically(fits)?;
            Some(ChannelPath { order, nics: [nic; 2], partner: placed.len() })
        };
        near.iter().take(4).find_map(try_from)
    }

    /// The other GPUs follow in the order of the PCIe tree, backwards. The last GPU sends nothing
    /// on, so where that saves a PCIe link, it is one that already sends to a NIC.
    fn order_from(self, ends: &[usize], placed: &[ChannelPath]) -> Vec<usize> {
        let tree = &self.topology.tree_order;
        let start = tree.iter().position(|&gpu| gpu == ends[0]).expect("it has every GPU");
        let others = (1..tree.len()).map(|back| tree[(start + tree.len() - back) % tree.len()]);
        let mut others: Vec<usize> = others.filter(|gpu| !ends.contains(gpu)).collect();
        if !self.topology.all_nvlink() {
            let kind = |gpu: usize| self.topology.peer(ends[0], gpu).kind;
            others.sort_by_key(|&gpu| (kind(gpu), placed.iter().any(|path| path.order[0] == gpu)));
        }
        [ends, &others].concat()
    }
}
