//! Says what each kind of link carried, what is the bottleneck, and what would be next.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::transport_limit;
use crate::base::names::names;
use crate::base::units::{Picos, Rate};
use crate::model::cluster::{Cluster, Drawing, Host, Medium};
use crate::model::scenario::Case;
use crate::sim::bind::{Binder, Direction, Holds, NodePart, Resource, ResourceId};
use crate::sim::engine::Usage;
use crate::sim::workload::PlacedCase;

/// A call whose busiest resource works for less of it than this is limited by latency.
pub(super) const BUSY_ENOUGH: f64 = 0.5;

/// What limits a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Bottleneck {
    /// `nic`, `nvlink`, `pcie`, `fabric`, `channel`, `host`, `memory` or `latency`; or, where the
    /// transport keeps links idle, `credits`, `window`, `congestion-control` or `resends`.
    pub kind: String,
    /// Which one.
    pub name: String,
    /// The part of the call's time that it takes, from 0 to 1.
    pub utilization: f64,
}

/// A kind of resource that can limit a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BottleneckKind {
    /// A NIC, or its cable.
    Nic,
    /// A link between GPUs.
    NvLink,
    /// A PCIe link.
    Pcie,
    /// A link between switches.
    Fabric,
    /// One of NCCL's thread blocks.
    Channel,
    /// Host memory, or a link of the CPU.
    Host,
    /// A GPU's memory, as it reduces.
    Memory,
    /// No resource: the kernel launch and the latency of each step.
    Latency,
    /// A link's credits, which take too long to come back.
    Credits,
    /// What a queue pair or the library keeps in flight, over a long round trip.
    Window,
    /// It slows the senders by more than the links need.
    CongestionControl,
    /// Waiting to send lost packets again.
    Resends,
}

names!(BottleneckKind {
    Nic => "nic",
    NvLink => "nvlink",
    Pcie => "pcie",
    Fabric => "fabric",
    Channel => "channel",
    Host => "host",
    Memory => "memory",
    Latency => "latency",
    Credits => "credits",
    Window => "window",
    CongestionControl => "congestion-control",
    Resends => "resends",
});

impl Bottleneck {
    /// Its `kind`, unless that has been changed to one that railcast does not know.
    pub fn kind(&self) -> Option<BottleneckKind> {
        BottleneckKind::from_name(&self.kind)
    }

    pub(crate) fn is(&self, kind: BottleneckKind) -> bool {
        self.kind() == Some(kind)
    }

    /// Whether it lies between NICs, and is not the rate of their own links.
    pub(crate) fn is_of_fabric(&self) -> bool {
        use BottleneckKind::{CongestionControl, Credits, Fabric, Resends, Window};
        matches!(self.kind(), Some(Fabric | Credits | Window | CongestionControl | Resends))
    }
}

impl LinkLoad {
    /// Its `kind`, unless that has been changed to one that railcast does not know.
    pub fn kind(&self) -> Option<BottleneckKind> {
        BottleneckKind::from_name(&self.kind)
    }
}

/// The busiest resource of one kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LinkLoad {
    /// As in [`Bottleneck::kind`].
    pub kind: String,
    /// Which one.
    pub name: String,
    /// The payload that it carries in one call.
    pub bytes: u64,
    /// That payload over the call's time.
    pub rate_gbs: f64,
    /// Its line rate; absent for a thread block or host memory.
    pub line_gbs: Option<f64>,
    /// The part of the call's time for which it is busy, from 0 to 1.
    pub utilization: f64,
}

/// Why a call takes the time that it does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Explanation {
    /// The thread blocks that each GPU uses.
    pub channels: usize,
    /// The busiest of each kind of resource, busiest first: the bottleneck, then what would be next.
    pub links: Vec<LinkLoad>,
    /// The payload that the first node sends on each rail.
    pub rail_bytes: Vec<u64>,
    #[serde(skip)]
    pub(crate) drawings: Vec<Drawing>,
    /// Present where the transport, and not a resource, limits the call.
    #[serde(skip)]
    pub(super) transport_limit: Option<Bottleneck>,
}

/// How long the busiest link takes to carry its payload at its line rate.
pub(super) fn time_at_line_rate(case: &Case, binder: &Binder, usage: &[Usage]) -> Picos {
    let used = usage.iter().enumerate().filter(|(_, usage)| usage.payload_bytes > 0.0);
    let times = used.filter_map(|(id, usage)| {
        let resource = binder.resources.resource(ResourceId::new(id));
        let (_, line_rate) = describe(resource, case, &binder.site.cluster);
        Some(line_rate?.byte_cost().of(usage.payload_bytes).0)
    });
    Picos::nearest(times.filter(|time| time.is_finite()).fold(0.0, f64::max))
}

impl Explanation {
    pub(super) fn new(
        placed: &PlacedCase,
        binder: &Binder,
        usage: &[Usage],
        time: Picos,
        channels: usize,
        holds: Holds,
    ) -> Self {
        let cluster = &binder.site.cluster;
        let resources = &binder.resources;
        let mut busiest: Vec<(BottleneckKind, Resource, Usage)> = Vec::new();
        for (id, &usage) in usage.iter().enumerate().filter(|(_, usage)| usage.busy.0 > 0.0) {
            let resource = resources.resource(ResourceId::new(id));
            let kind = kind(resource, cluster);
            match busiest.iter_mut().find(|best| best.0 == kind) {
                // The margin keeps rounding from choosing among equals.
                Some(best) if usage.busy.0 > best.2.busy.0 * (1.0 + 1e-6) => {
                    *best = (kind, resource, usage)
                }
                Some(_) => {}
                None => busiest.push((kind, resource, usage)),
            }
        }
        busiest.sort_by(|a, b| b.2.busy.0.total_cmp(&a.2.busy.0));
        let first = busiest.first().map(|own| (own.1, own.2.busy.0 / time.as_f64()));
        let transport_limit = transport_limit::find(placed.case, binder.site, first, holds, time);
        let load = |(kind, resource, usage): (BottleneckKind, Resource, Usage)| {
            let (name, line_rate) = describe(resource, placed.case, cluster);
            LinkLoad {
                kind: kind.name().into(),
                name,
                bytes: usage.payload_bytes.round() as u64,
                rate_gbs: usage.payload_bytes / time.micros() / 1e3,
                line_gbs: line_rate.map(Rate::gbs),
                utilization: (usage.busy.0 / time.as_f64()).min(1.0),
            }
        };
        let sent_on = |link| {
            usage.get(resources.of_cable(link).index()).map_or(0.0, |usage| usage.payload_bytes)
        };
        let sent = |nic| {
            cluster
                .fabric
                .ports_of((placed.nodes[0], nic))
                .map(|port| sent_on(port.uplink))
                .sum::<f64>()
        };
        let rail_bytes =
            cluster.host(placed.nodes[0]).graph.nics().map(|nic| sent(nic).round() as u64);
        Self {
            channels,
            links: busiest.into_iter().map(load).collect(),
            rail_bytes: rail_bytes.collect(),
            drawings: Vec::new(),
            transport_limit,
        }
    }

    pub(super) fn draw(
        &mut self,
        placed: &PlacedCase,
        binder: &Binder,
        usage: &[Usage],
        time: Picos,
    ) {
        let cluster = &binder.site.cluster;
        let busy = |id: ResourceId| {
            usage.get(id.index()).map_or(0.0, |usage| usage.busy.0 / time.as_f64())
        };
        let node = placed.nodes[0];
        self.drawings.push(Drawing::of_node(cluster.host(node), |link| {
            busy(binder.resources.of_node(node, NodePart::Link(link)))
        }));
        if placed.nodes.len() > 1 && cluster.fabric.rails > 0 {
            self.drawings.push(Drawing::of_fabric(&cluster.fabric, |link| {
                binder.resource_of(link).map_or(0.0, busy)
            }));
        }
    }

    pub(crate) fn uses(&self, kind: BottleneckKind) -> bool {
        self.links.iter().any(|link| link.kind() == Some(kind))
    }

    pub(super) fn bottleneck(&self) -> Bottleneck {
        if let Some(limit) = &self.transport_limit {
            return limit.clone();
        }
        match self.links.first() {
            Some(link) if link.utilization >= BUSY_ENOUGH => Bottleneck {
                kind: link.kind.clone(),
                name: link.name.clone(),
                utilization: link.utilization,
            },
            busiest => Bottleneck {
                kind: BottleneckKind::Latency.name().into(),
                name: "the kernel launch and the latency of each step".into(),
                utilization: 1.0 - busiest.map_or(0.0, |link| link.utilization),
            },
        }
    }
}

fn kind(resource: Resource, cluster: &Cluster) -> BottleneckKind {
    let (node, part) = match resource {
        Resource::OfNode(node, part) => (node, part),
        Resource::Cable(link) if !cluster.fabric.joins_switches(link) => {
            return BottleneckKind::Nic;
        }
        Resource::Cable(_) | Resource::Pool(_) | Resource::PoolShare(_) => {
            return BottleneckKind::Fabric;
        }
    };
    match part {
        NodePart::Link(link) => match cluster.host(node).graph.graph[link].medium {
            Medium::OnChip => BottleneckKind::Nic,
            Medium::NvLink => BottleneckKind::NvLink,
            Medium::Pcie => BottleneckKind::Pcie,
            Medium::C2c | Medium::BetweenSockets => BottleneckKind::Host,
        },
        NodePart::NicEngine(..) => BottleneckKind::Nic,
        NodePart::Nvls(..) => BottleneckKind::NvLink,
        NodePart::Staging(_) | NodePart::Proxy(..) => BottleneckKind::Host,
        NodePart::Memory(_) => BottleneckKind::Memory,
        NodePart::Channel(..) => BottleneckKind::Channel,
    }
}

/// A resource's name, and its line rate if it has one.
fn describe(resource: Resource, case: &Case, cluster: &Cluster) -> (String, Option<Rate>) {
    let verb =
        |direction: Direction| if direction == Direction::Out { "sending" } else { "receiving" };
    let (node, part) = match resource {
        Resource::OfNode(node, part) => (node, part),
        Resource::Cable(link) => {
            return (cluster.fabric.link_name(link), cluster.fabric.rate(link, 0));
        }
        Resource::PoolShare(pool) => {
            let way = if pool.upward { "up from" } else { "down to" };
            return (
                format!(
                    "a sample of links like those {way} {}",
                    cluster.fabric.block_name(pool.pod)
                ),
                None,
            );
        }
        Resource::Pool(pool) => {
            let block = &cluster.fabric.pods[pool.pod];
            let way = if pool.upward { "up from" } else { "down to" };
            let name =
                format!("{} links {way} {}", block.uplinks, cluster.fabric.block_name(pool.pod));
            return (name, Some(case.setup.fabric.uplink_rate.scaled(block.uplinks as f64)));
        }
    };
    let Host { graph, rails, sockets, .. } = cluster.host(node);
    let (name, rate) = match part {
        NodePart::Link(link) => {
            let (from, to) = graph.ends(link);
            (format!("{} to {}", graph.graph[from], graph.graph[to]), Some(graph.graph[link].rate))
        }
        NodePart::NicEngine(nic, direction) => {
            let stack = if *sockets { "the TCP stack of " } else { "" };
            (
                format!("{stack}{} {}", rails.name(nic), verb(direction)),
                Some(Rate::from_gbs(cluster.fabric.nic_gbs((node, nic), 0))),
            )
        }
        NodePart::Nvls(gpu, direction) => (
            format!("GPU {gpu} {} by NVLS", verb(direction)),
            graph.switch_link(gpu).map(|link| graph.graph[link].rate),
        ),
        NodePart::Staging(socket) => (format!("the memory of CPU {socket}"), None),
        NodePart::Memory(gpu) => (format!("the memory of GPU {gpu}, as it reduces"), None),
        NodePart::Proxy(gpu, _) => (format!("the proxy thread of GPU {gpu}"), None),
        NodePart::Channel(gpu, channel) => (format!("channel {channel} of GPU {gpu}"), None),
    };
    (format!("node {node}, {name}"), rate)
}
