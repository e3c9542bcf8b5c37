//! The graphs of one node: its rings, the chains that Tree makes of them, and its NVLS heads.

use super::budget::{Budget, SLACK};
use super::fill::find_rings;
use super::settings::CrossNic;
use super::topology::{JobFacts, NodeTopology, PathKind};
use super::tuner::Graph;
use crate::model::catalog::nccl::Generation;

/// NCCL 2.27.7, include/device.h, NCCL_MAX_NVLS_ARITY.
const MAX_HEADS: usize = 32;

/// A channel's path through a node.
#[derive(Clone, Debug, PartialEq)]
pub struct ChannelPath {
    pub order: Vec<usize>,
    /// The NICs by which it enters and leaves; unused on one node.
    pub nics: [usize; 2],
    /// The channel that odd-numbered nodes take in its place, so that every hop stays on its rail.
    pub partner: usize,
}

/// A GPU that takes a share of the NVLS work, and its NICs.
#[derive(Clone, Debug)]
pub struct Head {
    pub gpu: usize,
    pub nics: Vec<usize>,
}

impl Head {
    /// Channels take its NICs in pairs, so that each NIC has both trees.
    pub fn nic_for(&self, channel: usize) -> usize {
        self.nics[channel / 2 % self.nics.len()]
    }
}

#[derive(Clone, Debug)]
pub struct Graphs {
    pub rings: Vec<ChannelPath>,
    /// For each ring, the chain that Tree uses inside a node.
    pub chains: Vec<Vec<usize>>,
    /// Whether a chain's second GPU is near its NIC too, and serves one of the node's children.
    pub balanced: bool,
    pub heads: Vec<Head>,
    pub ring: Graph,
    pub tree: Graph,
    pub nvls: Graph,
    /// Whether the rings stay on NVLink inside the node.
    pub on_nvlink: bool,
}

impl Graphs {
    /// Cuts both down to what they have in common.
    /// NCCL 2.27.7, init.cc, initTransportsRank.
    pub fn agree_with(&mut self, other: &mut Self) {
        let least = |a: Graph, b: Graph| Graph {
            channels: a.channels.min(b.channels),
            inside: a.inside.min(b.inside),
            net: a.net.min(b.net),
        };
        let ring = least(self.ring, other.ring);
        let tree = least(self.tree, other.tree);
        let nvls = least(self.nvls, other.nvls);
        let balanced = self.balanced && other.balanced;
        let on_nvlink = self.on_nvlink && other.on_nvlink;
        for graphs in [self, other] {
            graphs.ring = ring;
            graphs.tree = tree;
            graphs.nvls = nvls;
            graphs.balanced = balanced;
            graphs.on_nvlink = on_nvlink;
            graphs.rings.truncate(ring.channels);
            graphs.heads.truncate(nvls.channels);
            let unpaired =
                graphs.rings.iter_mut().enumerate().filter(|(_, own)| own.partner >= ring.channels);
            for (index, own) in unpaired {
                own.partner = index;
            }
        }
    }

    /// NCCL 2.27.7, graph/search.cc, ncclTopoCompute.
    pub fn search(topology: &NodeTopology, job: JobFacts, generation: &Generation) -> Self {
        let cross_nic = job.settings.cross_nic;
        let rules = &job.tuning.rules;
        let mesh = topology.is_mesh;
        let most_channels = usize::from(*rules.most_channels).min(64) / 2;
        let speeds: &[f64] =
            if topology.nodes == 1 { &generation.node_speeds } else { &generation.net_speeds };
        let (mut rings, mut rate) = find_rings(topology, cross_nic, most_channels, speeds);
        if cross_nic == CrossNic::Freely || !*rules.paired_rings {
            for (index, ring) in rings.iter_mut().enumerate() {
                ring.partner = index;
            }
        }
        // One thread block cannot fill a fast channel, so it is halved and doubled.
        // NCCL 2.27.7, graph/search.cc, ncclTopoDupChannels.
        let keeps_up = generation.is_hopper_or_later() && rate < 50.0 && rings.len() > 4;
        if rate >= 25.0 && !keeps_up && 2 * rings.len() <= most_channels {
            rings.extend_from_within(..);
            rate /= 2.0;
        }
        let mate_of = |ring: &ChannelPath| {
            let nic = topology.nics.get(ring.nics[0]).filter(|_| topology.nodes > 1 && !mesh)?;
            ring.order[1..].iter().position(|&gpu| nic.direct[gpu].kind.is_near())
        };
        let balanced = topology.nodes == 1 || rings.iter().all(|ring| mate_of(ring).is_some());
        let chain_of = |ring: &ChannelPath| {
            let mut chain = ring.order.clone();
            if let Some(mate) = mate_of(ring) {
                chain[1..mate + 2].rotate_right(1);
            }
            chain
        };
        let chains: Vec<Vec<usize>> = rings.iter().map(chain_of).collect();
        // A chain does not close, so inside the node Tree can expect more than Ring.
        let fits = |&faster: &f64| {
            let mut budget = Budget::new(topology);
            faster <= 2.0 * rate && chains.iter().all(|chain| budget.reserve_path(chain, faster))
        };
        let inside = speeds.iter().copied().find(fits).unwrap_or(rate).max(rate);
        let (heads, nvls) = find_heads(topology, &rings, rate, speeds);
        let ring = Graph { channels: rings.len(), inside: rate, net: rate };
        let on_nvlink = rings
            .iter()
            .flat_map(|ring| ring.order.windows(2))
            .all(|pair| topology.peer(pair[0], pair[1]).kind <= PathKind::Nvb);
        Self {
            on_nvlink,
            rings,
            chains,
            balanced,
            heads,
            ring,
            tree: Graph { inside, ..ring },
            nvls,
        }
    }
}

/// On one node every GPU is a head; on several, each GPU by which a ring enters.
/// NCCL 2.27.7, graph/search.cc, ncclTopoSearchTryNvls.
fn find_heads(
    topology: &NodeTopology,
    rings: &[ChannelPath],
    ring_rate: f64,
    speeds: &[f64],
) -> (Vec<Head>, Graph) {
    let mut heads = Vec::new();
    let mut net_limit = f64::INFINITY;
    for gpu in 0..topology.gpus.len() {
        let mut nics: Vec<usize> =
            rings.iter().filter(|ring| ring.order[0] == gpu).map(|ring| ring.nics[0]).collect();
        if heads.len() == MAX_HEADS || (topology.nodes > 1 && nics.is_empty()) {
            continue;
        } else if topology.nodes > 1 {
            net_limit = net_limit.min(nics.len() as f64 * ring_rate);
        }
        nics.sort();
        nics.dedup();
        heads.push(Head { gpu, nics });
    }
    let speed_under =
        |limit: f64| speeds.iter().copied().find(|&rate| rate <= limit + SLACK).unwrap_or(limit);
    // Every GPU sends each head's share, and a head also sends its own sum back.
    let nvlink = topology.peer(0, topology.gpus.len() - 1).rate / (heads.len() + 1) as f64;
    let inside = speed_under(nvlink.min(net_limit));
    let graph =
        Graph { channels: heads.len(), inside, net: speed_under(net_limit.min(2.0 * inside)) };
    (heads, graph)
}
