//! The graphs of one node: its rings, Tree's chains, and the heads of NVLS and CollNetDirect.

use super::budget::{Budget, SLACK};
use super::chains::Chains;
use super::fill::working_nics;
use super::known_rings;
use super::settings::CrossNic;
use super::topology::{JobFacts, NodeTopology, PathKind};
use super::tuner::Graph;
use crate::model::catalog::nccl::Generation;

/// NCCL 2.27.7, include/device.h, NCCL_MAX_NVLS_ARITY and NCCL_MAX_DIRECT_ARITY.
const MAX_HEADS: usize = 32;
pub const MAX_DIRECT_GPUS: usize = 8;
/// The GPUs that the search visits before it gives up on one order for all rings.
/// NCCL 2.27.7, graph/search.cc, NCCL_SEARCH_TIMEOUT_SAMECHANNELS.
const ONE_ORDER_EFFORT: usize = 256;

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
    pub chains: Chains,
    pub heads: Vec<Head>,
    pub ring: Graph,
    pub tree: Graph,
    pub nvls: Graph,
    pub collnet_direct: Graph,
    /// Whether all rings could visit the GPUs in one order.
    pub has_one_order: bool,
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
        let collnet_direct = least(self.collnet_direct, other.collnet_direct);
        let is_balanced = self.chains.is_balanced && other.chains.is_balanced;
        let has_one_order = self.has_one_order && other.has_one_order;
        let on_nvlink = self.on_nvlink && other.on_nvlink;
        for graphs in [self, other] {
            graphs.ring = ring;
            graphs.tree = tree;
            graphs.nvls = nvls;
            graphs.collnet_direct = collnet_direct;
            graphs.chains.is_balanced = is_balanced;
            graphs.has_one_order = has_one_order;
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
        let most_channels = usize::from(*rules.most_channels).min(64) / 2;
        let speeds: &[f64] =
            if topology.nodes == 1 { &generation.node_speeds } else { &generation.net_speeds };
        let (mut rings, mut rate) = known_rings::find(topology, cross_nic, most_channels, speeds);
        if cross_nic == CrossNic::Freely || !*rules.paired_rings {
            for (index, ring) in rings.iter_mut().enumerate() {
                ring.partner = index;
            }
        }
        let has_one_order = could_share_an_order(topology, &rings, rate);
        if is_doubled(rings.len(), rate, generation) && 2 * rings.len() <= most_channels {
            rings.extend_from_within(..);
            rate /= 2.0;
        }
        let is_searched = topology.nodes > 1 && !topology.is_mesh;
        let chains = is_searched
            .then(|| Chains::search(topology, rings.len(), speeds, generation.is_hopper_or_later()))
            .flatten()
            .unwrap_or_else(|| Chains::along(topology, &rings, rate));
        // A chain does not close, so inside the node Tree can expect more than Ring.
        let inside = raised(chains.rate, speeds, |faster| chains.bear(topology, faster));
        let net = if topology.nodes == 1 { inside } else { chains.rate };
        let tree = Graph { channels: rings.len(), inside, net };
        let heads = find_heads(topology);
        let on_nvlink = rings
            .iter()
            .flat_map(|ring| ring.order.windows(2))
            .all(|pair| topology.peer(pair[0], pair[1]).kind <= PathKind::Nvb);
        Self {
            ring: Graph { channels: rings.len(), inside: rate, net: rate },
            tree,
            nvls: nvls_graph(topology, &heads, speeds),
            collnet_direct: if *rules.searches_collnet_direct {
                collnet_direct_graph(topology, &heads, speeds, generation)
            } else {
                tree
            },
            on_nvlink,
            has_one_order,
            rings,
            chains,
            heads,
        }
    }
}

/// One thread block cannot fill a fast channel, so it is halved and doubled.
/// NCCL 2.27.7, graph/search.cc, ncclTopoDupChannels.
fn is_doubled(channels: usize, rate: f64, generation: &Generation) -> bool {
    let keeps_up = generation.is_hopper_or_later() && rate < 50.0 && channels > 4;
    rate >= 25.0 && !keeps_up
}

/// A rate goes up the table of speeds for as long as it fits, until it has doubled.
fn raised(rate: f64, speeds: &[f64], fits: impl Fn(f64) -> bool) -> f64 {
    let mut best = rate;
    for &faster in speeds.iter().rev().filter(|&&faster| faster > rate) {
        if best >= 2.0 * rate || !fits(faster) {
            break;
        }
        best = faster;
    }
    best
}

fn speed_under(limit: f64, speeds: &[f64]) -> f64 {
    speeds.iter().copied().find(|&rate| rate <= limit + SLACK).unwrap_or(limit)
}

fn could_share_an_order(topology: &NodeTopology, rings: &[ChannelPath], rate: f64) -> bool {
    let order = &rings[0].order;
    if rings.len() * (order.len() + 1) > ONE_ORDER_EFFORT {
        return false;
    } else if topology.nodes == 1 {
        return rings.iter().all(|ring| ring.order == *order);
    }
    let last = order.len() - 1;
    let mut budget = Budget::new(topology);
    rings.iter().all(|ring| {
        let [entry, exit] = ring.nics.map(|nic| &topology.nics[nic]);
        entry.direct[order[0]].kind <= entry.direct[ring.order[0]].kind
            && exit.best[order[last]].kind <= exit.best[ring.order[last]].kind
            && budget.enter(ring.nics[0], order[0], rate)
            && budget.reserve_path(order, rate)
            && budget.leave(order[last], ring.nics[1], rate)
    })
}

/// On one node every GPU is a head; on several, each GPU that is the nearest to some NIC.
/// NCCL 2.27.7, graph/search.cc, ncclTopoSearchRecNet.
fn find_heads(topology: &NodeTopology) -> Vec<Head> {
    let mut heads: Vec<Head> =
        (0..topology.gpus.len()).map(|gpu| Head { gpu, nics: Vec::new() }).collect();
    for index in working_nics(topology) {
        let nic = &topology.nics[index];
        let nearest = || {
            let merit = |&gpu: &usize| (nic.direct[gpu].kind, heads[gpu].nics.len());
            (0..heads.len()).min_by_key(merit).expect("a job has a GPU")
        };
        let gpu = nic.owner.unwrap_or_else(nearest);
        let own = &mut heads[gpu].nics;
        if own
            .first()
            .is_none_or(|&first| nic.is_fused && topology.nics[first].beside == nic.beside)
        {
            own.push(index);
        }
    }
    heads.retain(|head| topology.nodes == 1 || !head.nics.is_empty());
    heads.truncate(MAX_HEADS);
    heads
}

/// What the head with the slowest way to its NICs can expect of that.
fn least_net_rate(topology: &NodeTopology, heads: &[Head]) -> f64 {
    let of_head = |head: &Head| {
        let paths = || head.nics.iter().map(|&nic| &topology.nics[nic].direct[head.gpu]);
        let first_link = paths().next()?.links.first()?;
        Some(
            paths().map(|path| path.rate).sum::<f64>().min(topology.link_rates[first_link.index()]),
        )
    };
    heads.iter().filter_map(of_head).fold(f64::INFINITY, f64::min)
}

/// NCCL 2.27.7, graph/search.cc, ncclTopoSearchTryNvls.
fn nvls_graph(topology: &NodeTopology, heads: &[Head], speeds: &[f64]) -> Graph {
    let net_limit = least_net_rate(topology, heads);
    // Every GPU sends each head's share, and a head also sends its own sum back.
    let nvlink = topology.peer(0, topology.gpus.len() - 1).rate / (heads.len() + 1) as f64;
    let inside = speed_under(nvlink.min(net_limit), speeds);
    Graph {
        channels: heads.len(),
        inside,
        net: raised(inside, speeds, |rate| rate <= net_limit + SLACK),
    }
}

/// NCCL 2.27.7, graph/search.cc, ncclTopoSearchTryCollnetDirect.
fn collnet_direct_graph(
    topology: &NodeTopology,
    heads: &[Head],
    speeds: &[f64],
    generation: &Generation,
) -> Graph {
    let gpus = topology.gpus.len();
    // A head sends a share to each other GPU, and each GPU sends one to each other head.
    let shares = 1.0 + (heads.len() - 1) as f64 / (gpus - 1).max(1) as f64;
    let nvlink = topology.peer(0, gpus - 1).rate / shares;
    let net = speed_under(least_net_rate(topology, heads).min(nvlink), speeds);
    let doubled = (2 * heads.len()).min(gpus).min(MAX_DIRECT_GPUS);
    if doubled > heads.len() && is_doubled(heads.len(), net, generation) {
        return Graph { channels: doubled, inside: net / 2.0, net: net / 2.0 };
    }
    Graph { channels: heads.len(), inside: raised(net, speeds, |rate| rate <= nvlink + SLACK), net }
}
