//! NCCL's choice of algorithm and protocol: the pair that its tuning model makes quickest.
//! That model is used only to choose. The time comes from simulating what was chosen.

use crate::base::units::Bytes;
use crate::model::algorithm::Algorithm;
use crate::model::catalog::nccl::{Cpu, Generation, NvlsTreeFormula, TuningModel};
use crate::model::operation::Op;
use crate::sim::schedule::Protocol;

/// In the order that breaks a tie.
/// NCCL 2.27.7, enqueue.cc, topoGetAlgoInfo.
pub const ALGORITHMS: [(&str, Algorithm); 7] = Algorithm::with_names([
    Algorithm::Tree,
    Algorithm::Ring,
    Algorithm::CollNetDirect,
    Algorithm::CollNetChain,
    Algorithm::Nvls,
    Algorithm::NvlsTree,
    Algorithm::Pat,
]);

/// What the search found for one algorithm. Rates are GB/s a channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Graph {
    pub channels: usize,
    pub inside: f64,
    pub net: f64,
}

/// All that the tuner knows. An algorithm with no graph is not available.
#[derive(Clone, Copy)]
pub struct Tuner<'a> {
    pub tuning: &'a TuningModel,
    pub generation: &'a Generation,
    pub cpu: &'a Cpu,
    pub nodes: usize,
    /// On the node that has most.
    pub gpus: usize,
    pub ranks: usize,
    /// What the network plugin says of its NICs, in microseconds.
    pub nic_latency: f64,
    pub is_arm: bool,
    pub pat: bool,
    pub channels: usize,
    pub nvlink: bool,
    pub balanced_tree: bool,
    pub one_ring_order: bool,
    pub ring: Graph,
    pub tree: Graph,
    pub nvls: Option<Graph>,
    /// Whether every GPU is a head, which all_gather and reduce_scatter need of NVLS and SHARP.
    pub all_are_heads: bool,
    pub collnet_direct: Option<Graph>,
    pub collnet_chain: Option<Graph>,
}

/// One way to run an operation, and what NCCL expects of it.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub algorithm: Algorithm,
    pub protocol: Protocol,
    pub latency_us: f64,
    pub algbw_gbs: f64,
    /// The share of that rate expected at each power of two from 64 B; all of it beyond the list.
    derating: Vec<f64>,
    /// From this size up, the latency is expected to be this many times longer.
    plateau: Option<(Bytes, f64)>,
}

impl Candidate {
    /// NCCL 2.27.7, graph/tuning.cc, ncclTopoGetAlgoTime.
    fn time_us(&self, size: Bytes) -> f64 {
        let octave = size.0.max(1).ilog2().checked_sub(6);
        let share = octave.and_then(|octave| self.derating.get(octave as usize)).unwrap_or(&1.0);
        let stretch =
            self.plateau.filter(|&(from, _)| size >= from).map_or(1.0, |(_, factor)| factor);
        self.latency_us * stretch + size.as_f64() / (1e3 * self.algbw_gbs * share)
    }
}

pub fn choose<'a>(
    candidates: impl IntoIterator<Item = &'a Candidate>,
    size: Bytes,
) -> Option<&'a Candidate> {
    candidates.into_iter().min_by(|a, b| a.time_us(size).total_cmp(&b.time_us(size)))
}

impl Tuner<'_> {
    /// Every pair that this system can run `op` with.
    pub fn candidates(&self, op: Op) -> Vec<Candidate> {
        let pairs = ALGORITHMS.iter().flat_map(|a| Protocol::NAMES.iter().map(|p| (a.1, p.1)));
        let candidate = |(algorithm, protocol): (Algorithm, Protocol)| {
            let (latency_us, algbw_gbs) = match algorithm {
                Algorithm::Ring => self.ring_model(op, protocol),
                Algorithm::Tree if op == Op::AllReduce => self.tree_model(protocol),
                Algorithm::Pat if protocol == Protocol::Simple => self.pat_model(op)?,
                _ if protocol == Protocol::Simple => self.offload_model(op, algorithm)?,
                _ => return None,
            };
            let derates_nvls = *self.tuning.rules.derates_nvls_tree
                && *self.generation.capability >= 100
                && !self.is_arm;
            let is_tree =
                algorithm == Algorithm::Tree || (algorithm == Algorithm::NvlsTree && derates_nvls);
            let derating = if is_tree {
                self.tuning.tree_derating[protocol as usize].clone()
            } else {
                Vec::new()
            };
            // NCCL 2.27.7, graph/tuning.cc, ncclTopoGetAlgoTime.
            let plateaus = (algorithm, protocol, op)
                == (Algorithm::Ring, Protocol::Simple, Op::AllReduce)
                && self.nodes > 1;
            let from = Bytes((64 * self.channels * self.ranks) as u64);
            let plateau = plateaus
                .then_some((from, if self.generation.is_before_ampere() { 1.9 } else { 1.4 }));
            Some(Candidate { algorithm, protocol, latency_us, algbw_gbs, derating, plateau })
        };
        pairs.filter_map(candidate).collect()
    }

    /// 0, 1 or 2: one node, two, or more.
    fn scale(&self) -> usize {
        self.nodes.min(3) - 1
    }

    /// NCCL 2.27.7, graph/tuning.cc, ncclTopoTuneModel.
    fn total_rate(&self, graph: Graph) -> f64 {
        graph.channels as f64 * if self.nodes <= 2 { graph.inside } else { graph.net }
    }

    fn ll_cap(&self) -> f64 {
        self.scale().checked_sub(1).map_or(*self.generation.ll_cap, |scale| self.cpu.ll_cap[scale])
    }

    /// A step on the network. Simple also waits for a flush, which takes as long as the NIC again.
    /// NCCL 2.27.7, graph/tuning.cc, ncclTopoTuneModel.
    fn net(&self, own: f64, protocol: Protocol) -> f64 {
        own + self.nic_latency * if protocol == Protocol::Simple { 2.0 } else { 1.0 }
    }

    /// The same for an algorithm whose own figure is `own`. A lone GPU hides none of it, and takes Tree's.
    /// NCCL 2.27.7, graph/tuning.cc, ncclTopoTuneModel.
    fn net_step(&self, own: f64, protocol: Protocol) -> f64 {
        let is_lone = self.ranks == self.nodes && *self.tuning.rules.lone_gpu_takes_tree_latency;
        self.net(if is_lone { self.tuning.tree_net[protocol as usize] } else { own }, protocol)
    }

    /// The GPUs of a node besides the first, on average.
    fn other_gpus(&self) -> f64 {
        (self.ranks / self.nodes - 1) as f64
    }

    /// What a head can expect of NVLink, from 2.28. It is half as much where data goes only one way.
    /// NCCL 2.28.3, graph/tuning.cc, ncclTopoTuneModel.
    fn capped_nvls_rate(&self, graph: Graph) -> f64 {
        let heads = graph.channels as f64;
        2.0 * *self.generation.nvls_share * graph.inside * (heads - 1.0) / heads
    }

    /// NCCL 2.21.5, 2.27.7 and 2.28.3 in turn, graph/tuning.cc, ncclTopoTuneModel.
    fn nvls_algbw(&self, op: Op, graph: Graph) -> f64 {
        let rules = &self.tuning.rules;
        let sent = 1.0 - self.nodes as f64 / self.ranks as f64;
        let each = match (*rules.nvls_tree_model, op) {
            (NvlsTreeFormula::Capped, Op::AllReduce) => {
                self.capped_nvls_rate(graph).min(graph.net) / op.bus_factor(self.ranks)
            }
            (NvlsTreeFormula::Capped, _) => {
                (self.capped_nvls_rate(graph) / 2.0 * sent).min(graph.net)
            }
            (_, Op::AllGather | Op::ReduceScatter) if *rules.nvls_gathers_by_sharp => {
                (graph.inside * sent).min(0.9 * graph.net)
            }
            _ => 5.0 / 6.0 * graph.inside.min(graph.net),
        };
        graph.channels as f64 * each
    }

    /// NCCL 2.21.5 and 2.27.7, graph/tuning.cc, ncclTopoTuneModel.
    fn collnet_direct_algbw(&self, op: Op, graph: Graph) -> f64 {
        let gpus = self.ranks as f64 / self.nodes as f64;
        let channels = graph.channels as f64;
        if op == Op::AllReduce {
            let share = if self.generation.is_hopper_or_later() { 0.85 } else { 1.0 };
            share * channels * graph.inside / (gpus / channels + 1.0)
        } else if *self.tuning.rules.nvls_gathers_by_sharp {
            gpus * graph.inside.min(0.9 * graph.net)
        } else {
            gpus * graph.inside * (0.95 - 0.1 * (gpus - 1.0) / 7.0)
        }
    }

    /// NCCL 2.27.7, graph/tuning.cc, ncclTopoTuneModel.
    fn pat_model(&self, op: Op) -> Option<(f64, f64)> {
        let share = *self.tuning.rules.pat_share;
        let ranks = self.ranks as f64;
        let step =
            self.net(self.tuning.tree_net[Protocol::Simple as usize], Protocol::Simple) / 3.5;
        (self.pat
            && share > 0.0
            && self.gpus == 1
            && matches!(op, Op::AllGather | Op::ReduceScatter))
        .then(|| {
            (
                8.0 + step * f64::from(self.nodes.ilog2()) + 2.8 * ranks,
                share * self.total_rate(self.tree),
            )
        })
    }

    /// NCCL 2.18.6, 2.27.7 and 2.28.3 in turn, graph/tuning.cc, ncclTopoTuneModel.
    fn nvls_tree_model(&self, graph: Graph) -> Option<(f64, f64)> {
        let b = self.tuning;
        let heads = graph.channels as f64;
        let nodes = self.nodes as f64;
        let net = if self.nodes == 2 { graph.net } else { graph.net / 2.0 };
        let (levels, algbw) = match *b.rules.nvls_tree_model {
            NvlsTreeFormula::Flat => {
                (nodes - 1.0, 0.35 * self.total_rate(graph) * nodes / (nodes - 1.0))
            }
            NvlsTreeFormula::BySpeedTable => {
                (self.nodes.ilog2().into(), 5.0 / 6.0 * heads * graph.inside.min(net))
            }
            NvlsTreeFormula::Capped => {
                let cap = self.generation.nvls_tree_cap[self.scale() - 1];
                let each = self.capped_nvls_rate(graph).min(2.0 * net).min(cap);
                (self.nodes.ilog2().into(), heads * each / Op::AllReduce.bus_factor(self.ranks))
            }
        };
        (algbw > 0.0).then(|| {
            (b.nvls_tree[0] + 2.0 * levels * self.net(b.nvls_tree[1], Protocol::Simple), algbw)
        })
    }

    /// NCCL 2.27.7, graph/tuning.cc, ncclTopoTuneModel.
    fn ring_model(&self, op: Op, protocol: Protocol) -> (f64, f64) {
        let b = self.tuning;
        let p = protocol as usize;
        let ranks = self.ranks as f64;
        let nodes = self.nodes as f64;
        let crossings = if *b.rules.counts_closing_hop && self.nodes > 1 && op == Op::AllReduce {
            nodes
        } else {
            nodes - 1.0
        };
        let (steps, net_steps) = match op {
            Op::AllReduce => (2.0 * (ranks - 1.0), 2.0 * crossings),
            Op::AllGather | Op::ReduceScatter => (ranks - 1.0, crossings),
            _ => (ranks, 0.0),
        };
        let total = self.total_rate(self.ring);
        let busbw = match protocol {
            Protocol::LL => (total
                * b.rules.ring_ll_share
                    [usize::from(self.nodes == 1 && !matches!(op, Op::AllReduce | Op::Reduce))])
            .min(self.ll_cap()),
            Protocol::LL128 => {
                let share = if self.gpus == 1 { *b.rules.lone_ll128_share } else { 0.92 };
                let on_two =
                    self.generation.two_node_ring_ll128_cap.as_ref().filter(|_| self.nodes == 2);
                let cap = **on_two.unwrap_or(&self.generation.ring_ll128_cap);
                (share * total).min(self.ring.channels as f64 * cap)
            }
            Protocol::Simple => total,
        };
        let (ring_hop, tree_hop) = if self.nvlink {
            (b.ring_nvlink[p], b.tree_nvlink[p])
        } else {
            (b.ring_pcie[p], b.tree_pcie[p])
        };
        let hops = if matches!(op, Op::Broadcast | Op::Reduce) {
            let (ring_hop, tree_hop) =
                if self.nodes == 1 { (ring_hop, tree_hop) } else { (b.ring_net[p], b.tree_net[p]) };
            match (self.one_ring_order, protocol) {
                (true, _) => ring_hop,
                (false, Protocol::Simple) => steps * tree_hop,
                (false, _) => steps * ring_hop,
            }
        } else {
            let proxy = *self.cpu.proxy * if protocol == Protocol::Simple { 3.0 } else { 1.0 };
            let inside = if self.nodes > 1 { ring_hop.max(proxy) } else { ring_hop };
            (steps - net_steps) * inside + net_steps * self.net_step(b.ring_net[p], protocol)
        };
        (b.ring_base[p] + hops, busbw * ranks / steps)
    }

    /// NCCL 2.27.7, graph/tuning.cc, ncclTopoTuneModel.
    fn tree_model(&self, protocol: Protocol) -> (f64, f64) {
        let b = self.tuning;
        let p = protocol as usize;
        let channels = self.tree.channels as f64;
        let simple = (0.92 * self.total_rate(self.tree))
            .min(channels * self.generation.tree_cap[self.scale()]);
        let ll128_share = if self.nodes == 1 { 7.0 / 9.0 } else { 15.0 / 16.0 };
        let busbw = match protocol {
            Protocol::LL => (simple / 3.8).min(self.ll_cap()),
            Protocol::LL128 => {
                (simple * ll128_share).min(channels * self.generation.tree_ll128_cap[self.scale()])
            }
            Protocol::Simple => simple,
        };
        let inside = if self.nvlink { b.tree_nvlink[p] } else { b.tree_pcie[p] };
        let one_way = self.other_gpus() * inside
            + f64::from(self.nodes.ilog2()) * self.net(b.tree_net[p], protocol);
        (b.tree_base[p] + 2.0 * one_way, busbw / 2.0 * if self.balanced_tree { 1.0 } else { 0.85 })
    }

    /// The algorithms in which a switch reduces.
    /// NCCL 2.27.7, graph/tuning.cc, ncclTopoTuneModel.
    fn offload_model(&self, op: Op, algorithm: Algorithm) -> Option<(f64, f64)> {
        let b = self.tuning;
        let others = self.other_gpus();
        let net_step = |own: f64| self.net_step(own, Protocol::Simple);
        let is_lone = self.nodes == 1;
        let gathers = matches!(op, Op::AllGather | Op::ReduceScatter)
            && self.all_are_heads
            && *b.rules.nvls_gathers;
        let (latency, algbw) = match algorithm {
            _ if op != Op::AllReduce && !gathers => return None,
            Algorithm::Nvls if is_lone => (b.nvls[0], self.nvls_algbw(op, self.nvls?)),
            Algorithm::Nvls if op == Op::AllReduce || *b.rules.nvls_gathers_by_sharp => {
                let graph = self.collnet_chain.and(self.nvls)?;
                (b.nvls[0] + net_step(b.nvls[1]), self.nvls_algbw(op, graph))
            }
            Algorithm::NvlsTree if op == Op::AllReduce && !is_lone => {
                self.nvls_tree_model(self.nvls?)?
            }
            Algorithm::CollNetDirect => {
                let inside = others.min(1.0) * b.collnet_direct[0] + 0.4 * others;
                let algbw = self.collnet_direct_algbw(op, self.collnet_direct?);
                (2.0 * inside + net_step(b.collnet_direct[1]), algbw)
            }
            Algorithm::CollNetChain if op == Op::AllReduce => {
                let graph = self.collnet_chain?;
                let latency = 2.0 * others * b.collnet_chain[0] + net_step(b.collnet_chain[1]);
                (latency, graph.channels as f64 * graph.inside / 2.0)
            }
            _ => return None,
        };
        (algbw > 0.0).then_some((latency, algbw))
    }
}
