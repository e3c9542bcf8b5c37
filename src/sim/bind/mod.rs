//! Turns a transfer into the resources it loads and the delays it meets. This is the model of the
//! node, and every engine shares it.

mod costs;
mod holds;
mod network;
mod node;
mod plain;
mod resource;
mod tenants;
mod transport;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use smallvec::SmallVec;

pub use costs::Costs;
pub use holds::{Hold, Holds};
pub use resource::{Direction, NodePart, Resource, ResourceId, Resources};
pub use transport::Stall;

use crate::base::error::Result;
use crate::base::units::{
    ByteCost, Bytes, CommunicatorId, Delay, JobId, OperationId, Picos, Place, Rank, TreeId,
};
use crate::model::routing::{Access, QueuePair, UplinkPool};
use crate::sim::schedule::{End, Schedule, Task, Transfer, Via};
use crate::sim::site::Site;
use node::BoundGpu;

/// A resource, and how much of its time each byte of payload takes.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub resource: ResourceId,
    pub cost: ByteCost,
    /// The part of the payload that takes this path. The cost allows for it already.
    pub part: f32,
}

impl Load {
    pub fn new(resource: ResourceId, cost: ByteCost) -> Self {
        Self { resource, cost, part: 1.0 }
    }

    /// For a payload of which only a part takes this path.
    fn scaled(self, part: f64) -> Self {
        Self { cost: self.cost * part, part: self.part * part as f32, ..self }
    }
}

/// A slice moves in two phases, one after the other. In each it loads all the phase's resources at once.
#[derive(Clone, Debug, Default)]
pub struct Path {
    /// The sending GPU writes it: to its peer, or to a buffer.
    pub write: Vec<Load>,
    /// A NIC, or the receiving GPU, takes it from that buffer. Empty if there is no buffer.
    /// With packets it holds only the sender's side, and the next two fields hold the rest.
    pub forward: Vec<Load>,
    pub wire: Option<Wire>,
    pub receive: Vec<Load>,
    /// From the end of the phases until the receiver can use it.
    pub latency: Delay,
    /// Under LL and LL128 the flags travel with the data, so a GPU passes on the first of a slice
    /// while the rest is still coming. A NIC waits for the whole slice, but its receiver does not.
    pub first_pass: Option<FirstPass>,
    /// For word of a free slot to reach the sender.
    pub credit_latency: Delay,
    /// The least time for each byte that its queue pairs allow, whatever the links; and why.
    pub limit: Option<(ByteCost, Hold)>,
    pub stall: Option<Stall>,
}

#[derive(Clone, Copy, Debug)]
pub enum FirstPass {
    /// It leaves so long after the slice's start.
    After(Delay),
    /// It leaves when the second phase starts.
    WhenForwarded,
}

/// What the packet engine is to carry.
#[derive(Clone, Debug)]
pub struct Wire {
    pub route: WireRoute,
    pub job: JobId,
    /// Its traffic class.
    pub class: usize,
}

#[derive(Clone, Debug)]
pub enum WireRoute {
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
    fn clear(&mut self) {
        self.write.clear();
        self.forward.clear();
        self.receive.clear();
        self.wire = None;
        self.limit = None;
        self.stall = None;
        self.first_pass = None;
        self.latency = Delay::ZERO;
        self.credit_latency = Delay::ZERO;
    }

    /// In bytes a picosecond.
    pub fn rate_limit(&self) -> f64 {
        self.limit.map_or(f64::INFINITY, |(cost, _)| 1.0 / cost.0)
    }

    pub fn loads(&self) -> impl Iterator<Item = &Load> {
        self.write.iter().chain(&self.forward).chain(&self.receive)
    }
}

/// All that the driver and the engines know of the hardware.
pub trait Bind {
    fn resource_count(&self) -> usize;

    /// When faults strike. Each begins an epoch, after epoch 0.
    fn hardware_changes(&self) -> Vec<Picos> {
        Vec::new()
    }

    /// From when a rank is ready for a call until it can send.
    fn launch(&self, _: OperationId, _: Rank) -> Picos {
        Picos::ZERO
    }

    /// The least time from when a call's first rank is ready until any returns.
    fn least_duration(&self, _: OperationId) -> Picos {
        Picos::ZERO
    }

    /// From a rank's last transfer until its call returns.
    fn completion(&self, _: OperationId, _: Rank) -> Picos {
        Picos::ZERO
    }

    /// What each of its flows counts for, where it meets those of other operations.
    fn weight(&self, _: OperationId) -> f64 {
        1.0
    }

    /// Present if its flows are a sample whose hashing is itself only good to some percent.
    fn ranks_in_hashed_sample(&self) -> Option<usize> {
        None
    }

    fn bind(&self, _: OperationId, _: &Transfer, epoch: usize, path: &mut Path) -> Result<()>;

    /// Visits traffic that flows for as long as a stream's stage does, and that nothing waits for.
    fn background_loads(&self, _: OperationId, _stream: usize, _: LoadVisitor) -> Result<()> {
        Ok(())
    }
}

/// Is given the loads of a transfer, and its payload.
pub type LoadVisitor<'a> = &'a mut dyn FnMut(&[Load], Bytes);

/// What binding needs to know of one operation.
#[derive(Clone)]
pub struct BoundOperation<'a> {
    pub job: JobId,
    /// Its traffic class.
    pub class: usize,
    pub communicator: CommunicatorId,
    pub ranks: &'a [Place],
    pub schedule: &'a Schedule,
    /// The thread blocks before this belong to other communicators on the same GPUs.
    pub first_channel: usize,
    /// By kind of node.
    pub costs: Arc<[Costs]>,
}

/// Who models the links between switches.
#[derive(Clone, Copy)]
pub enum FabricModel<'a> {
    /// They are resources like any other.
    Links,
    /// They are left to the packet engine.
    Packets,
    /// Redirected transfers load what this says.
    Custom(&'a dyn Uplinks),
}

/// The links between switches, for transfers whose real receiver is not simulated.
pub trait Uplinks {
    /// The further resources that it loads, each named after the pool that it is a share of.
    fn shares(&self) -> Vec<UplinkPool>;

    /// Adds the loads of one queue pair, and returns how many links it crosses.
    fn load(&self, binder: &Binder, route: Redirection, phase: &mut Vec<Load>) -> Result<usize>;
}

#[derive(Clone, Copy)]
pub struct Redirection {
    pub pair: QueuePair,
    pub access: Access,
    pub receiver: Rank,
    /// Bytes on a cable for each byte of payload.
    pub wire_ratio: f64,
}

pub struct Binder<'a> {
    pub site: &'a Site<'a>,
    pub resources: Resources,
    /// By [`OperationId`]; absent for one that makes no call.
    operations: Vec<Option<BoundOperation<'a>>>,
    fabric_model: FabricModel<'a>,
    /// Of the communicators that share GPUs, in order. Each has a proxy thread of its own.
    first_channels: Vec<usize>,
    is_pooled: bool,
    has_bit_errors: bool,
    /// Under UGAL, the share of the traffic that goes the long way round.
    pub detour_share: f64,
    flowlets: RefCell<network::FlowletRoutes>,
    spread: RefCell<network::SpreadRoutes>,
    /// These two are by job. There are no weights while all are equal.
    weights: Vec<f64>,
    holds: RefCell<Vec<Holds>>,
}

impl<'a> Binder<'a> {
    pub fn new(
        site: &'a Site,
        operations: Vec<Option<BoundOperation<'a>>>,
        fabric_model: FabricModel<'a>,
    ) -> Self {
        let calls = || operations.iter().flatten();
        let nodes = calls().flat_map(|call| call.ranks).map(|(node, _)| node.index() + 1).max();
        let channels = calls().map(|call| call.first_channel + call.schedule.channels).max();
        let jobs = calls().map(|call| call.job.index() + 1).max().unwrap_or(0);
        let first_channels =
            Vec::from_iter(BTreeSet::from_iter(calls().map(|call| call.first_channel)));
        let (is_pooled, shares) = match fabric_model {
            FabricModel::Links => (site.router.is_pooled(), Vec::new()),
            FabricModel::Packets => (false, Vec::new()),
            FabricModel::Custom(uplinks) => (true, uplinks.shares()),
        };
        let resources = Resources::new(
            &site.cluster,
            nodes.unwrap_or(0),
            [channels.unwrap_or(0), first_channels.len()],
            is_pooled,
            shares,
        );
        let mut binder = Self {
            site,
            resources,
            operations,
            fabric_model,
            first_channels,
            is_pooled,
            has_bit_errors: site.setup.fabric.transport.bit_error_rate > 0.0
                || site.cluster.fabric.epochs.iter().any(|epoch| !epoch.bit_error_rates.is_empty()),
            detour_share: 0.0,
            weights: Vec::new(),
            flowlets: RefCell::default(),
            spread: RefCell::default(),
            holds: RefCell::new(vec![Holds::default(); jobs]),
        };
        if jobs > 1 && !binder.has_packets() {
            binder.weights = binder.weigh_jobs(jobs);
        }
        binder
    }

    /// What the transfers that were bound so far show of a job.
    pub fn holds(&self, job: JobId) -> Holds {
        self.holds.borrow().get(job.index()).copied().unwrap_or_default()
    }

    fn has_packets(&self) -> bool {
        matches!(self.fabric_model, FabricModel::Packets)
    }

    fn call(&self, operation: OperationId) -> &BoundOperation<'a> {
        self.operations[operation.index()].as_ref().expect("only calls are bound")
    }

    /// The costs of a rank's node as it is at the start.
    fn costs(&self, operation: OperationId, rank: Rank) -> &Costs {
        let call = self.call(operation);
        &call.costs[self.site.cluster.hosts.kind(call.ranks[rank.index()].0, 0)]
    }

    /// One end of a transfer.
    fn gpu<'b>(
        &'b self,
        call: &'b BoundOperation,
        transfer: &Transfer,
        rank: Rank,
        epoch: usize,
    ) -> BoundGpu<'b> {
        let (node, gpu) = call.ranks[rank.index()];
        let hosts = &self.site.cluster.hosts;
        let kind = hosts.kind(node, epoch);
        BoundGpu {
            node,
            gpu,
            host: &hosts.kinds[kind],
            costs: &call.costs[kind],
            resources: &self.resources,
            job: call.job,
            class: call.class,
            communicator: call.communicator,
            channel: call.first_channel + usize::from(transfer.copy.channel),
            proxy: self.first_channels.partition_point(|&first| first < call.first_channel),
            ranks: (call.ranks, rank.index()),
            streams: call.schedule.streams.len() as f64,
        }
    }

    /// Adds only what a transfer loads between switches.
    pub fn bind_fabric(
        &self,
        operation: OperationId,
        transfer: &Transfer,
        loads: &mut Vec<Load>,
    ) -> Result<()> {
        let (End::Gpu(from), End::Gpu(to), Via::Net(route)) =
            (transfer.from, transfer.to, transfer.via)
        else {
            return Ok(());
        };
        let ends = [from, to].map(|rank| self.gpu(self.call(operation), transfer, rank, 0));
        self.between_switches(transfer, route, ends, loads)
    }
}

impl Bind for Binder<'_> {
    fn resource_count(&self) -> usize {
        self.resources.count()
    }

    fn hardware_changes(&self) -> Vec<Picos> {
        self.site.cluster.fabric.epochs[1..].iter().map(|epoch| epoch.from).collect()
    }

    fn launch(&self, operation: OperationId, rank: Rank) -> Picos {
        self.costs(operation, rank).launch(self.call(operation).schedule).rounded()
    }

    fn weight(&self, operation: OperationId) -> f64 {
        self.weights.get(self.call(operation).job.index()).copied().unwrap_or(1.0)
    }

    fn least_duration(&self, operation: OperationId) -> Picos {
        self.costs(operation, Rank(0)).enqueue_time(self.call(operation).schedule).rounded()
    }

    fn completion(&self, operation: OperationId, rank: Rank) -> Picos {
        self.costs(operation, rank).completion(self.call(operation).schedule).rounded()
    }

    fn bind(
        &self,
        operation: OperationId,
        transfer: &Transfer,
        epoch: usize,
        path: &mut Path,
    ) -> Result<()> {
        path.clear();
        let call = self.call(operation);
        let at = |rank: Rank| self.gpu(call, transfer, rank, epoch);
        match (transfer.from, transfer.to, transfer.via) {
            (End::Gpu(from), End::Gpu(to), via) => {
                let from = at(from);
                let to = at(to);
                if !matches!(transfer.copy.task, Task::Raw { .. } | Task::Plain { .. }) {
                    from.copy_out(transfer, path);
                }
                match via {
                    Via::Net(route) => {
                        self.over_network(transfer, route, [from, to], epoch, path)?
                    }
                    _ => from.within_domain(transfer, to, path),
                }
                let is_on_wire = path.wire.is_some();
                to.copy_in(
                    transfer,
                    if is_on_wire { &mut path.receive } else { &mut path.forward },
                );
                self.add_plain_costs(transfer, [from, to], path);
                path.first_pass = from.first_pass(transfer);
            }
            (End::Gpu(rank), End::Sharp(tree), Via::Sharp(nic)) => {
                at(rank).copy_out(transfer, path);
                self.along_tree(transfer, (at(rank), nic), tree, Direction::Out, epoch, path)?;
            }
            (End::Sharp(tree), End::Gpu(rank), Via::Sharp(nic)) => {
                self.along_tree(transfer, (at(rank), nic), tree, Direction::In, epoch, path)?
            }
            (End::Gpu(rank), ..) => at(rank).through_nvswitch(transfer, Direction::Out, path),
            (_, End::Gpu(rank), _) => at(rank).through_nvswitch(transfer, Direction::In, path),
            _ => {}
        }
        Ok(())
    }
}
