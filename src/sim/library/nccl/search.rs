//! The graphs of one node: its rings, the chains that Tree makes of them, and its NVLS heads.

use super::budget::{Budget, SLACK};
use super::fill::find_rings;
use super::settings::CrossNic;
use super::topology::{JobFacts, PathKind, Topology};
use super::tuner::Graph;
use crate::model::catalog::nccl::Generation;

const MOST_HEADS: usize = 32;

/// One way through a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Channel {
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
    pub rings: Vec<Channel>,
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
    pub fn agree_with(&mut self, other: &mut Self) {
        let least = |a: Graph, b: Graph| Graph {
            channels: a.channels.min(b.channels),
            inside: a.inside.min(b.inside),
            net: a.net.min(b.net),
        };
        let (ring, tree, nvls) = (
            least(self.ring, other.ring),
            least(self.tree, other.tree),
            least(self.nvls, other.nvls),
        );
        let (balanced, on_nvlink) =
            (self.balanced && other.balanced, self.on_nvlink && other.on_nvlink);
        for graphs in [self, other] {
            (graphs.ring, graphs.tree, graphs.nvls, graphs.balanced, graphs.on_nvlink) =
                (ring, tree, nvls, balanced, on_nvlink);
            graphs.rings.truncate(ring.channels);
            graphs.heads.truncate(nvls.channels);
            let unpaired =
                graphs.rings.iter_mut().enumerate().filter(|(_, own)| own.partner >= ring.channels);
            unpaired.for_each(|(index, own)| own.partner = index);
        }
    }

    pub fn search(topology: &Topology, job: JobFacts, generation: &Generation) -> Self {
        let (cross_nic, rules, mesh) =
            (job.settings.cross_nic, &job.beliefs.rules, topology.is_mesh);
        let most_channels = usize::from(*rules.most_channels).min(64) / 2;
        let ladder: &[f64] =
            if topology.nodes == 1 { &generation.node_ladder } else { &generation.net_ladder };
        let (mut rings, mut rate) = find_rings(topology, cross_nic, most_channels, ladder);
        if cross_nic == CrossNic::Freely || !*rules.paired_rings {
            rings.iter_mut().enumerate().for_each(|(index, ring)| ring.partner = index);
        }
        // One thread block cannot fill a fast channel, so it is halved and doubled.
        let keeps_up = generation.is_hopper_or_later() && rate < 50.0 && rings.len() > 4;
        if rate >= 25.0 && !keeps_up && 2 * rings.len() <= most_channels {
            rings.extend_from_within(..);
            rate /= 2.0;
        }
        let mate_of = |ring: &Channel| {
            let nic = topology.nics.get(ring.nics[0]).filter(|_| topology.nodes > 1 && !mesh)?;
            ring.order[1..].iter().position(|&gpu| nic.direct[gpu].kind.is_near())
        };
        let balanced = topology.nodes == 1 || rings.iter().all(|ring| mate_of(ring).is_some());
        let chain_of = |ring: &Channel| {
            let mut chain = ring.order.clone();
            mate_of(ring).into_iter().for_each(|mate| chain[1..mate + 2].rotate_right(1));
            chain
        };
        let chains: Vec<Vec<usize>> = rings.iter().map(chain_of).collect();
        // A chain does not close, so inside the node Tree can expect more than Ring.
        let fits = |&faster: &f64| {
            let mut budget = Budget::new(topology);
            faster <= 2.0 * rate && chains.iter().all(|chain| budget.walk(chain, faster))
        };
        let inside = ladder.iter().copied().find(fits).unwrap_or(rate).max(rate);
        let (heads, nvls) = find_heads(topology, &rings, rate, ladder);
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
fn find_heads(
    topology: &Topology,
    rings: &[Channel],
    ring_rate: f64,
    ladder: &[f64],
) -> (Vec<Head>, Graph) {
    let mut heads = Vec::new();
    let mut net_limit = f64::INFINITY;
    for gpu in 0..topology.gpus.len() {
        let mut nics: Vec<usize> =
            rings.iter().filter(|ring| ring.order[0] == gpu).map(|ring| ring.nics[0]).collect();
        if heads.len() == MOST_HEADS || (topology.nodes > 1 && nics.is_empty()) {
            continue;
        } else if topology.nodes > 1 {
            net_limit = net_limit.min(nics.len() as f64 * ring_rate);
        }
        nics.sort();
        nics.dedup();
        heads.push(Head { gpu, nics });
    }
    let rung =
        |limit: f64| ladder.iter().copied().find(|&rate| rate <= limit + SLACK).unwrap_or(limit);
    // Every GPU sends each head's share, and a head also sends its own sum back.
    let nvlink = topology.peer(0, topology.gpus.len() - 1).rate / (heads.len() + 1) as f64;
    let inside = rung(nvlink.min(net_limit));
    let graph = Graph { channels: heads.len(), inside, net: rung(net_limit.min(2.0 * inside)) };
    (heads, graph)
}
