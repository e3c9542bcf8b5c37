//! Turns a transfer into the resources it loads and the delays it meets. This is the model of the
//! node, and every engine shares it.

mod costs;
mod fold;
mod network;
mod node;
mod plain;
mod resource;

use std::cell::RefCell;

use smallvec::SmallVec;

pub use costs::Costs;
pub use resource::{Direction, Part, Resource, ResourceId, Resources};

use crate::cluster::{Cluster, Host, Medium};
use crate::error::Result;
use crate::routing::{Pool, QueuePair, Router};
use crate::scenario::Setup;
use crate::schedule::{End, Schedule, Task, Transfer, Via};
use crate::units::{Picos, Rank, TreeId};
use node::At;

/// A resource, and the picoseconds of its time that each byte of payload takes.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub resource: ResourceId,
    pub cost: f64,
    /// The part of the payload that takes this way. The cost allows for it already.
    pub part: f32,
}

impl Load {
    pub fn new(resource: ResourceId, cost: f64) -> Self {
        Self { resource, cost, part: 1.0 }
    }

    /// For a payload of which only a part takes this way.
    fn scaled(self, part: f64) -> Self {
        Self { cost: self.cost * part, part: self.part * part as f32, ..self }
    }
}

/// A slice takes two legs, one after the other. In each it loads all the leg's resources at once.
#[derive(Clone, Debug, Default)]
pub struct Path {
    /// The sending GPU writes it: to its peer, or to a buffer.
    pub write: Vec<Load>,
    /// A NIC, or the receiving GPU, takes it from that buffer. Empty if there is no buffer.
    /// With packets it holds only the sender's side, and the next two fields hold the rest.
    pub forward: Vec<Load>,
    pub wire: Option<Wire>,
    pub receive: Vec<Load>,
    /// Picoseconds from the end of the legs until the receiver can use it.
    pub latency: f64,
    /// Picoseconds for word of a free slot to reach the sender.
    pub credit_latency: f64,
}

/// What the packet engine is to carry.
#[derive(Clone, Debug)]
pub enum Wire {
    /// Each slice is cut over the next `stripe` of these.
    Pairs {
        pairs: SmallVec<[QueuePair; 1]>,
        stripe: usize,
    },
    Sharp {
        tree: TreeId,
        member: usize,
        direction: Direction,
    },
}

impl Path {
    pub fn legs(&self) -> [&[Load]; 2] {
        [&self.write, &self.forward]
    }

    pub fn loads(&self) -> impl Iterator<Item = &Load> {
        self.write.iter().chain(&self.forward).chain(&self.receive)
    }
}

/// All that an engine knows of the hardware.
pub trait Bind {
    fn resource_count(&self) -> usize;

    /// When faults strike. Each begins an epoch, after epoch 0.
    fn changes(&self) -> Vec<Picos> {
        Vec::new()
    }

    fn bind(&self, transfer: &Transfer, epoch: usize, path: &mut Path) -> Result<()>;

    /// Adds only what it loads between switches.
    fn bind_fabric(&self, _: &Transfer, _loads: &mut Vec<Load>) -> Result<()> {
        Ok(())
    }
}

pub struct Binder<'a> {
    pub resources: Resources,
    pub router: &'a Router,
    pub setup: &'a Setup,
    cluster: &'a Cluster,
    /// By kind of node.
    costs: &'a [Costs],
    schedule: &'a Schedule,
    /// The fabric is left to the packet engine.
    packets: bool,
    pooled: bool,
    /// For a schedule that is a sample.
    tiers: Vec<fold::Tier>,
    /// By kind of node: picoseconds a byte on each of its links.
    link_costs: Vec<Vec<f64>>,
    /// By job.
    lane_counts: Vec<usize>,
    routes: RefCell<network::Routes>,
}

impl<'a> Binder<'a> {
    pub fn new(
        cluster: &'a Cluster,
        router: &'a Router,
        setup: &'a Setup,
        costs: &'a [Costs],
        schedule: &'a Schedule,
        packets: bool,
    ) -> Self {
        let nodes = schedule
            .jobs
            .iter()
            .flat_map(|job| &job.ranks)
            .map(|(node, _)| node.index() + 1)
            .max()
            .unwrap_or(0);
        let link_costs =
            cluster.hosts.kinds.iter().zip(costs).map(|(host, costs): (&Host, &Costs)| {
                let efficiency = |medium| match medium {
                    Medium::NvLink => costs.nvlink_efficiency,
                    Medium::BetweenSockets => costs.between_sockets_efficiency,
                    _ => costs.pcie_efficiency,
                };
                host.graph
                    .graph
                    .edge_weights()
                    .map(|link| link.rate.scaled(efficiency(link.medium)).picos_per_byte())
                    .collect()
            });
        let channels =
            schedule.jobs.iter().map(|job| job.first_channel + job.channels).max().unwrap_or(0);
        let mut lane_counts = vec![0; schedule.jobs.len()];
        schedule.lanes.iter().for_each(|lane| lane_counts[lane.job.index()] += 1);
        let pooled = !packets && (router.is_pooled() || schedule.fold.is_some());
        let sample = schedule.fold.as_ref().filter(|fold| !fold.is_exact);
        let tiers = sample
            .map_or(Vec::new(), |fold| fold::tiers(router, setup, fold, &schedule.jobs[0].ranks));
        let sampled = tiers.iter().flat_map(|tier| {
            (0..tier.resources())
                .map(|place| Pool { block: tier.worst, upward: 2 * place >= tier.resources() })
        });
        let resources = Resources::new(cluster, nodes, channels, pooled, sampled.collect());
        let (link_costs, routes) = (link_costs.collect(), RefCell::default());
        Self {
            resources,
            router,
            setup,
            cluster,
            costs,
            schedule,
            packets,
            pooled,
            tiers,
            link_costs,
            lane_counts,
            routes,
        }
    }

    /// One end of a transfer.
    fn at(&self, transfer: &Transfer, rank: Rank, epoch: usize) -> At<'_> {
        let job = &self.schedule.jobs[transfer.job.index()];
        let (node, gpu) = job.ranks[rank.index()];
        let kind = self.cluster.hosts.kind(node, epoch);
        At {
            node,
            gpu,
            host: &self.cluster.hosts.kinds[kind],
            costs: &self.costs[kind],
            link_costs: &self.link_costs[kind],
            resources: &self.resources,
            channel: job.first_channel + usize::from(transfer.copy.channel),
            lanes: self.lane_counts[transfer.job.index()] as f64,
        }
    }
}

impl Bind for Binder<'_> {
    fn resource_count(&self) -> usize {
        self.resources.count()
    }

    fn bind_fabric(&self, transfer: &Transfer, loads: &mut Vec<Load>) -> Result<()> {
        let (End::Gpu(from), End::Gpu(to), Via::Net(route)) =
            (transfer.from, transfer.to, transfer.via)
        else {
            return Ok(());
        };
        self.between_switches(
            transfer,
            route,
            [from, to].map(|rank| self.at(transfer, rank, 0)),
            loads,
        )
    }

    fn changes(&self) -> Vec<Picos> {
        self.cluster.fabric.epochs[1..].iter().map(|epoch| epoch.from).collect()
    }

    fn bind(&self, transfer: &Transfer, epoch: usize, path: &mut Path) -> Result<()> {
        [&mut path.write, &mut path.forward, &mut path.receive].into_iter().for_each(Vec::clear);
        (path.wire, path.latency, path.credit_latency) = (None, 0.0, 0.0);
        let at = |rank: Rank| self.at(transfer, rank, epoch);
        match (transfer.from, transfer.to, transfer.via) {
            (End::Gpu(from), End::Gpu(to), via) => {
                let (from, to) = (at(from), at(to));
                if !matches!(transfer.copy.task, Task::Raw { .. } | Task::Plain { .. }) {
                    from.copy_out(transfer, path);
                }
                match via {
                    Via::Net(route) => {
                        self.over_network(transfer, route, [from, to], epoch, path)?
                    }
                    _ => from.within_domain(transfer, to, path),
                }
                self.add_plain_costs(transfer, [from, to], path);
            }
            (End::Gpu(rank), End::Sharp(tree), Via::Sharp(nic)) => {
                at(rank).copy_out(transfer, path);
                self.along_tree(transfer, (at(rank), nic), tree, Direction::Out, epoch, path)?;
            }
            (End::Sharp(tree), End::Gpu(rank), Via::Sharp(nic)) => {
                self.along_tree(transfer, (at(rank), nic), tree, Direction::In, epoch, path)?
            }
            (End::Gpu(rank), ..) => at(rank).through_adder(transfer, Direction::Out, path),
            (_, End::Gpu(rank), _) => at(rank).through_adder(transfer, Direction::In, path),
            _ => {}
        }
        Ok(())
    }
}
