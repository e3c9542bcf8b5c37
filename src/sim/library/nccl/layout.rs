//! A job's ranks as NCCL's nodes, each with its view of itself and its channels.

use rustc_hash::FxHashMap;

use super::search::Graphs;
use super::topology::{JobFacts, NodeTopology, SeenGpu};
use crate::base::error::Result;
use crate::base::units::{Place, Rank};
use crate::model::cluster::Cluster;
use crate::sim::library::Note;
use crate::sim::schedule::{End, Via};

/// A node, and a GPU's place in it.
pub type NodeGpu = (usize, usize);

/// What nodes that are alike have in common.
pub struct View {
    pub topology: NodeTopology,
    pub graphs: Graphs,
}

pub struct Layout {
    pub views: Vec<View>,
    /// By node.
    view_of: Vec<usize>,
    /// Each node's first rank, and then the number of ranks.
    first_ranks: Vec<usize>,
    /// The GPUs of each node, if they all have as many.
    pub width: Option<usize>,
    /// What the tuner knows, where it takes several NICs for one. Data still goes by each NIC.
    fused_graphs: Option<Graphs>,
}

/// The ranks of each of NCCL's nodes.
pub fn nodes_of<'a>(ranks: &'a [Place], cluster: &'a Cluster) -> impl Iterator<Item = &'a [Place]> {
    ranks.chunk_by(|a, b| cluster.domain(a.0) == cluster.domain(b.0))
}

impl Layout {
    pub fn new(
        ranks: &[Place],
        cluster: &Cluster,
        job: JobFacts,
        notes: &mut Vec<Note>,
    ) -> Result<Self> {
        let mut known = FxHashMap::default();
        let mut views = Vec::new();
        let mut view_of = Vec::new();
        let mut first_ranks = vec![0];
        for own in nodes_of(ranks, cluster) {
            let hosts = || own.chunk_by(|a, b| a.0 == b.0);
            let gpus = hosts()
                .enumerate()
                .flat_map(|(host, places)| places.iter().map(move |&(_, id)| SeenGpu { host, id }));
            let kinds: Vec<usize> =
                hosts().map(|places| cluster.hosts.kind(places[0].0, 0)).collect();
            let view =
                *known.entry((kinds, gpus.clone().collect::<Vec<_>>())).or_insert(views.len());
            if view == views.len() {
                let hosts: Vec<_> = hosts().map(|places| cluster.host(places[0].0)).collect();
                let topology = NodeTopology::new(&hosts, gpus.collect(), job, notes)?;
                let graphs = Graphs::search(
                    &topology,
                    job,
                    job.tuning.generation_of(&hosts[0].node.gpu.family)?,
                );
                views.push(View { topology, graphs });
            }
            view_of.push(view);
            first_ranks.push(first_ranks[first_ranks.len() - 1] + own.len());
        }
        // Nodes that differ all take the smallest graphs.
        for index in (1..views.len()).rev().chain(1..views.len()) {
            let [first, other] = views.get_disjoint_mut([0, index]).expect("they are two");
            first.graphs.agree_with(&mut other.graphs);
        }
        let first = views[0].topology.gpus.len();
        let width = views.iter().all(|view| view.topology.gpus.len() == first).then_some(first);
        let generation = job.tuning.generation_of(&cluster.host(ranks[0].0).node.gpu.family)?;
        let fused = views[0].topology.with_cards_fused().filter(|_| views.len() == 1);
        let fused_graphs = fused.map(|topology| Graphs::search(&topology, job, generation));
        Ok(Self { views, view_of, first_ranks, width, fused_graphs })
    }

    pub fn nodes(&self) -> usize {
        self.view_of.len()
    }

    pub fn ranks(&self) -> usize {
        self.first_ranks[self.nodes()]
    }

    pub fn topologies(&self) -> impl Iterator<Item = &NodeTopology> {
        self.views.iter().map(|view| &view.topology)
    }

    /// The GPUs of the node that has most.
    pub fn widest(&self) -> usize {
        self.topologies().map(|topology| topology.gpus.len()).max().unwrap_or(0)
    }

    pub fn topology(&self, node: usize) -> &NodeTopology {
        &self.views[self.view_of[node]].topology
    }

    /// Every node's have as many channels and heads, at the same rates.
    pub fn graphs(&self, node: usize) -> &Graphs {
        &self.views[self.view_of[node]].graphs
    }

    pub fn tuned_graphs(&self) -> &Graphs {
        self.fused_graphs.as_ref().unwrap_or(self.graphs(0))
    }

    pub fn index(&self, (node, gpu): NodeGpu) -> usize {
        self.first_ranks[node] + gpu
    }

    pub fn rank(&self, node_gpu: NodeGpu) -> End {
        End::Gpu(Rank::new(self.index(node_gpu)))
    }

    pub fn node_gpu(&self, rank: usize) -> NodeGpu {
        let node = self.width.map_or_else(
            || self.first_ranks.partition_point(|&first| first <= rank) - 1,
            |width| rank / width,
        );
        (node, rank - self.first_ranks[node])
    }

    /// From one GPU to another. Between nodes it is by these NICs, with any relay that is best.
    pub fn via(&self, from: NodeGpu, to: NodeGpu, [out, into]: [usize; 2], channel: usize) -> Via {
        let near = self.topology(from.0);
        match from.0 == to.0 {
            true => near.inside(from.1, to.1, channel),
            false => Via::Net(near.route(
                from.1,
                out,
                near.nics[out].best[from.1].relay,
                self.topology(to.0).receiving(to.1, into),
            )),
        }
    }
}
