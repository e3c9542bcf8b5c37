//! The shape of the fabric and its routing, from the `[fabric]` table.

mod cables;
mod stated;

use std::sync::Arc;

use super::field::{Field, Section};
use super::node::NodeSpec;
use super::presets::FabricKeys;
use super::rails::Rails;
use super::transport::Transport;
use super::{AcrossPlanes, MAX_GPUS, Recovery};
use crate::base::error::{Result, choose};
use crate::base::units::{Bytes, Picos, Rate, trimmed};
use crate::model::catalog::Catalog;
use crate::model::scenario::LinkKind;
pub use cables::{CableSpec, EndSpec, PortBuffer};
use cables::{Sites, read_graph};
use stated::StatedKeys;

const MAX_PORTS: usize = 4096;
pub(super) const MAX_TIERS: usize = 8;
const MAX_PLANES: usize = 16;
/// Twenty metres of fibre.
const DEFAULT_LINK_DELAY: Picos = Picos(100_000);
/// Whole ports seldom give a ratio exactly. One that is off by more than this gets a note.
const MAX_RATIO_ERROR: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// Like-numbered NICs share a leaf, and spines join the rails.
    RailOptimized,
    /// Nothing joins the rails.
    RailOnly,
    /// All of a node's NICs share a leaf.
    Tor,
    /// Each NIC has two ports of half its rate, into two separate rail-optimised fabrics.
    DualPlane,
    SingleSwitch,
    /// Groups of fully joined switches, with links between every two groups.
    Dragonfly,
    Graph,
}

impl Topology {
    pub const NAMES: [(&'static str, Self); 8] = [
        ("rail-optimized", Self::RailOptimized),
        ("rail-optimised", Self::RailOptimized),
        ("rail-only", Self::RailOnly),
        ("tor", Self::Tor),
        ("dual-plane", Self::DualPlane),
        ("single-switch", Self::SingleSwitch),
        ("dragonfly", Self::Dragonfly),
        ("graph", Self::Graph),
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Nodes fill one leaf before the next.
    Packed,
    /// Consecutive nodes sit on different leaves.
    Spread,
    Random,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// Each packet takes the emptiest port.
    Adaptive,
    /// Each queue pair is hashed onto one path.
    Ecmp,
    /// One path for each destination (d-mod-k).
    Static,
    /// A queue pair takes the emptiest port after each pause in its traffic.
    Flowlet,
    /// Each packet is hashed afresh.
    Spray,
    /// Adaptive, but the first switch may send a packet by way of another, picked at random.
    Ugal,
}

impl Routing {
    pub const NAMES: [(&'static str, Self); 6] = [
        ("adaptive", Self::Adaptive),
        ("ecmp", Self::Ecmp),
        ("static", Self::Static),
        ("flowlet", Self::Flowlet),
        ("spray", Self::Spray),
        ("ugal", Self::Ugal),
    ];

    pub fn is_per_packet(self) -> bool {
        matches!(self, Self::Adaptive | Self::Spray | Self::Ugal)
    }

    /// Whether a hash picks the path of a whole queue pair, or of a burst of it.
    pub fn is_hashed(self) -> bool {
        matches!(self, Self::Ecmp | Self::Flowlet)
    }
}

/// One tier's switches, and the cables that lead up to them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tier {
    pub link_delay: Picos,
    pub switch_delay: Picos,
    pub is_copper: bool,
}

/// What is stated of a dragonfly. The rest follows from its size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DragonflySpec {
    pub groups: Option<usize>,
    pub group_switches: Option<usize>,
    /// On each switch: its links to NICs, and those to other groups.
    pub downlinks: Option<usize>,
    pub global_links: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FabricSpec {
    /// Absent when each case gets a fabric of its own size.
    pub nodes: Option<usize>,
    /// The names of the nodes in order, where they are given.
    pub hosts: Arc<[String]>,
    pub topology: Topology,
    /// The separate fabrics among which each NIC's rate is split.
    pub planes: usize,
    pub sites: Option<Sites>,
    pub dragonfly: DragonflySpec,
    pub tiers: Option<usize>,
    pub switch_ports: usize,
    pub leaf_downlinks: usize,
    pub leaf_uplinks: usize,
    /// The uplinks of each switch between the leaves and the top.
    pub spine_uplinks: usize,
    pub spine_downlinks: usize,
    /// Up to this many NICs get one switch in place of a Clos.
    pub max_nics_on_one_switch: usize,
    /// Up to this many leaves need no tier above their spines.
    pub max_leaves_in_two_tiers: usize,
    /// The switches on top of two tiers; by default, the fewest that take the leaves' uplinks evenly.
    pub spines: Option<usize>,
    pub port_rate: Rate,
    pub uplink_rate: Rate,
    pub cables: Arc<[CableSpec]>,
    pub placement: Placement,
    pub routing: Routing,
    /// Every switch hashes alike.
    pub polarized: bool,
    pub mtu: Bytes,
    /// How many real packets each packet stands for. It is 1 in every scenario; see [`Self::in_trains`].
    pub train: u32,
    /// From the leaves up. The last holds for all higher tiers.
    pub by_tier: Vec<Tier>,
    pub sharp: bool,
    pub transport: Transport,
    pub stated: StatedKeys,
}

impl FabricSpec {
    pub(super) fn read(
        section: Section,
        node: &NodeSpec,
        rails: &Rails,
        catalog: &Catalog,
        assumed: &mut Vec<String>,
    ) -> Result<Self> {
        let usual_topology =
            if section.get("links").is_some() { Topology::Graph } else { Topology::RailOptimized };
        let topology =
            section.read_or("topology", usual_topology, assumed, |f| f.choice(&Topology::NAMES))?;
        let cables = read_graph(section, topology, node, rails)?;
        let nics = cables.iter().flat_map(|cable| &cable.ends);
        let cabled = nics
            .filter_map(
                |end| if let EndSpec::Nics { node, .. } = end { Some(node + 1) } else { None },
            )
            .max();
        let mut keys = FabricKeys::new(section, catalog)?;
        let planes = read_planes(&keys, topology)?;
        let port_rate = rails.rate.scaled(1.0 / planes as f64);
        let uplink_rate = section.read("uplink_rate", Field::rate)?.unwrap_or(port_rate);
        let switch_ports =
            keys.or_assume("switch_ports", 64, assumed, |f| f.count(4..=MAX_PORTS))?;
        let (leaf_downlinks, leaf_uplinks) =
            read_leaf(section, switch_ports, port_rate.gbs() / uplink_rate.gbs(), assumed)?;
        let placements = [
            ("packed", Placement::Packed),
            ("spread", Placement::Spread),
            ("random", Placement::Random),
        ];
        let transport = Transport::read(&mut keys, rails, catalog, assumed)?;
        let usual_routing = choose("routing", &rails.link.routing, &Routing::NAMES)?;
        // On its shortest paths alone, a dragonfly has one link between two groups.
        let detouring = |routing: Routing| match topology {
            Topology::Dragonfly if routing.is_per_packet() => Routing::Ugal,
            _ => routing,
        };
        let sites = section.read("sites", |f| match topology {
            Topology::Graph | Topology::Dragonfly => {
                Err(f.error("needs a Clos or a single switch at each site"))
            }
            _ => Sites::read(f),
        })?;
        let count = |key| section.read(key, |f| f.count(1..=MAX_PORTS));
        let hosts = section.read("hosts", |f| match f.hosts()? {
            hosts if hosts.len() > MAX_GPUS / node.gpus => {
                Err(f.error(format!("is past the limit of {MAX_GPUS} GPUs in a cluster")))
            }
            hosts => Ok(hosts),
        })?;
        let (spine_downlinks, spine_uplinks) = read_spine(section, switch_ports)?;
        let nodes = section.read("nodes", |f| node.cluster_size(f))?;
        let mut spec = Self {
            nodes: nodes.max(cabled).max(hosts.as_ref().map(Vec::len).filter(|&count| count > 0)),
            hosts: hosts.unwrap_or_default().into(),
            topology,
            planes,
            sites: sites.flatten(),
            dragonfly: DragonflySpec {
                groups: count("groups")?,
                group_switches: count("group_switches")?,
                downlinks: count("leaf_downlinks")?,
                global_links: count("global_links")?,
            },
            tiers: section.read("tiers", |f| f.count(1..=MAX_TIERS))?,
            switch_ports,
            leaf_downlinks,
            leaf_uplinks,
            spine_uplinks,
            spine_downlinks,
            max_nics_on_one_switch: switch_ports,
            max_leaves_in_two_tiers: switch_ports,
            spines: section.read("spines", |f| match f.count(1..=MAX_PORTS)? {
                spines if leaf_uplinks.is_multiple_of(spines) => Ok(spines),
                spines => Err(f.error(format!(
                    "is {spines}, which does not divide a leaf's {leaf_uplinks} uplinks"
                ))),
            })?,
            port_rate,
            uplink_rate,
            cables: cables.into(),
            placement: section
                .read_or("placement", Placement::Packed, assumed, |f| f.choice(&placements))?,
            routing: keys.or_assume("routing", detouring(usual_routing), assumed, |f| {
                let routing = f.choice(&Routing::NAMES)?;
                Ok(if section.get("routing").is_some() { routing } else { detouring(routing) })
            })?,
            polarized: section.read("polarized", Field::flag)?.unwrap_or(false),
            mtu: section.read_or("mtu", Bytes(4096), assumed, |f| match f.size()? {
                mtu if (64..=16384).contains(&mtu.0) => Ok(mtu),
                _ => Err(f.error("must be 64 to 16384 bytes of payload")),
            })?,
            train: 1,
            by_tier: read_tiers(section, rails, assumed)?,
            sharp: section.read_or("sharp", false, assumed, |f| match f.flag()? {
                true if rails.link_kind() != LinkKind::InfiniBand || !transport.is_lossless() => {
                    Err(f.error("needs lossless InfiniBand (`rails.link = \"ib\"`)"))
                }
                sharp => Ok(sharp),
            })?,
            transport,
            stated: StatedKeys::of(section),
        };
        spec.mark_defaults(section, rails, detouring(usual_routing));
        spec.keep_ports_for_uplinks();
        spec.note_rounded_ratios(section, rails.count());
        if let (Some(given), Some(listed)) = (nodes, spec.nodes)
            && given < listed
        {
            spec.stated.notes.push(format!(
                "fabric.nodes is {given}, but the fabric has the {listed} nodes that fabric.hosts or fabric.links name"
            ));
        }
        Ok(spec)
    }

    pub fn tier(&self, tier: usize) -> Tier {
        self.by_tier[tier.min(self.by_tier.len() - 1)]
    }

    /// Whether it is one Clos, in which every switch of a tier is like the others.
    pub fn is_regular(&self) -> bool {
        self.sites.is_none() && !matches!(self.topology, Topology::Graph | Topology::Dragonfly)
    }

    /// Whether one queue pair uses all of a NIC's ports.
    pub fn spans_planes(&self) -> bool {
        self.planes > 1 && self.transport.across_planes != AcrossPlanes::QueuePairs
    }

    /// Whether a queue pair's packets can overtake each other.
    pub fn reorders(&self) -> bool {
        self.routing.is_per_packet() || self.spans_planes()
    }

    /// The most packets that a queue pair keeps unacknowledged.
    pub fn send_window(&self) -> Option<u32> {
        (self.reorders() || self.transport.has_window_on_any_path)
            .then_some(self.transport.send_window)
    }

    /// A full packet on the wire.
    pub fn packet(&self) -> Bytes {
        self.mtu + self.transport.header
    }

    /// The same fabric, with so many packets travelling as one, which is that much quicker to simulate.
    pub fn in_trains(&self, train: u32) -> Self {
        let mut spec = self.clone();
        let times = |bytes: Bytes| Bytes(bytes.0 * u64::from(train));
        let fewer = |packets: u64| ((packets + u64::from(train / 2)) / u64::from(train)).max(1);
        spec.train = train;
        spec.mtu = times(self.mtu);
        let transport = &mut spec.transport;
        transport.header = times(transport.header);
        transport.send_window = fewer(transport.send_window.into()) as u32;
        transport.reorder_limit = transport.reorder_limit.div_ceil(train as usize);
        transport.ugal_bias = fewer(transport.ugal_bias);
        transport.loss = 1.0 - (1.0 - transport.loss).powi(train as i32);
        if transport.recovery != Recovery::Uet && transport.ack_every > self.mtu {
            transport.ack_every = times(transport.ack_every)
                .min(Bytes(times(self.mtu).0 * u64::from(transport.send_window) / 4));
        }
        spec
    }

    /// Stating a default changes nothing, and gets no note.
    fn mark_defaults(&mut self, section: Section, rails: &Rails, default_routing: Routing) {
        let is_one = |key| section.get(key).is_some_and(|field| read_ratio(field) == Ok(1.0));
        let flow_control = self.transport.flow_control.name();
        let congestion = self.transport.congestion.as_ref().map_or("none", |own| &own.name);
        let is_one_switch = self.topology == Topology::SingleSwitch;
        for (key, is_default) in [
            ("tiers", is_one_switch && self.tiers == Some(1)),
            ("oversubscription", is_one("oversubscription")),
            ("spine_oversubscription", is_one("spine_oversubscription")),
            ("spine_uplinks", self.spine_uplinks == self.switch_ports / 2),
            ("uplink_rate", self.uplink_rate == self.port_rate),
            ("placement", self.placement == Placement::Packed),
            ("routing", self.routing == default_routing),
            ("polarized", !self.polarized),
            ("link_delay", self.by_tier.iter().all(|tier| tier.link_delay == DEFAULT_LINK_DELAY)),
            ("planes", self.planes == 1),
            ("bit_error_rate", self.transport.bit_error_rate == 0.0),
            ("flow_control", flow_control == rails.link.flow_control),
            ("congestion_control", congestion == rails.link.congestion_control),
            ("loss", self.transport.loss == 0.0),
        ] {
            if is_default {
                self.stated.mark_default(key);
            }
        }
    }

    /// By default the top switches use all their ports downwards. Where keys say how a leaf or a
    /// spine divides its ports, it holds no more than that.
    fn keep_ports_for_uplinks(&mut self) {
        let leaf = ["oversubscription", "leaf_uplinks", "leaf_downlinks", "uplink_rate", "spines"];
        if self.tiers.is_none() && leaf.iter().any(|key| self.stated.is_changed(key)) {
            self.max_nics_on_one_switch = self.leaf_downlinks.min(self.switch_ports);
        }
        let spine = ["spine_oversubscription", "spine_uplinks"];
        let is_two_tiers = self.tiers == Some(2) || self.spines.is_some();
        if !is_two_tiers && spine.iter().any(|key| self.stated.is_changed(key)) {
            self.max_leaves_in_two_tiers = self.spine_downlinks;
        }
    }

    fn note_rounded_ratios(&mut self, section: Section, rails: usize) {
        if matches!(self.topology, Topology::Graph | Topology::Dragonfly | Topology::SingleSwitch) {
            return;
        }
        // A top-of-rack leaf takes only whole nodes.
        let per_node = if self.topology == Topology::Tor { rails.max(1) } else { 1 };
        let down_gbs = (self.leaf_downlinks / per_node * per_node) as f64 * self.port_rate.gbs();
        let leaf = down_gbs / (self.leaf_uplinks as f64 * self.uplink_rate.gbs());
        let spine = self.spine_downlinks as f64 / self.spine_uplinks as f64;
        for (key, switch, built, count_key) in [
            ("oversubscription", "leaf", leaf, "leaf_uplinks"),
            ("spine_oversubscription", "spine", spine, "spine_uplinks"),
        ] {
            let Some(Ok(asked)) = section.get(key).map(read_ratio) else { continue };
            let matters = self.stated.is_changed(key) || self.stated.has(count_key);
            if matters && (built / asked - 1.0).abs() > MAX_RATIO_ERROR {
                self.stated.notes.push(format!(
                    "fabric.{key} is {}:1, but the ports of a full {switch} give {}:1, and that is what is simulated",
                    trimmed(asked, 2),
                    trimmed(built, 2)
                ));
            }
        }
    }
}

fn read_planes(keys: &FabricKeys, topology: Topology) -> Result<usize> {
    let planes = keys.maybe("planes", |f| f.count(1..=MAX_PLANES))?;
    match keys.section.get("planes") {
        _ if topology != Topology::DualPlane => Ok(planes.unwrap_or(1)),
        Some(field) if planes != Some(2) => {
            Err(field
                .error("must be 2 in a `dual-plane` topology; use `rail-optimized` for others"))
        }
        _ => Ok(2),
    }
}

/// Each of these keys is one value, or a list from the leaves up.
fn read_tiers(section: Section, rails: &Rails, assumed: &mut Vec<String>) -> Result<Vec<Tier>> {
    let mut count = 1;
    for key in ["link_delay", "switch_delay", "cable"] {
        match section.get(key) {
            Some(field) => count = count.max(field.list(Ok)?.len().min(MAX_TIERS)),
            None if key == "cable" => {}
            None => assumed.push(format!("fabric.{key}")),
        }
    }
    let usual_switch_delay = Picos::from_micros(*rails.link.hop_delay).since(DEFAULT_LINK_DELAY);
    let tier = |tier: usize| {
        let time = |key| section.read(key, |f| f.of_tier(tier)?.time());
        let kinds = [("copper", true), ("optical", false)];
        Ok(Tier {
            link_delay: time("link_delay")?.unwrap_or(DEFAULT_LINK_DELAY),
            switch_delay: time("switch_delay")?.unwrap_or(usual_switch_delay),
            is_copper: section.read("cable", |f| f.of_tier(tier)?.choice(&kinds))?.unwrap_or(false),
        })
    };
    (0..count).map(tier).collect()
}

/// The downlinks and uplinks of each switch between the leaves and the top.
fn read_spine(section: Section, ports: usize) -> Result<(usize, usize)> {
    let ratio = section.get("spine_oversubscription").filter(|&f| read_ratio(f) != Ok(1.0));
    let uplinks = section.read("spine_uplinks", |f| f.count(1..=ports - 2))?;
    let Some(field) = ratio else {
        let up = uplinks.unwrap_or(ports / 2);
        return Ok((ports - up, up));
    };
    if uplinks.is_some() {
        return Err(field.error("and `fabric.spine_uplinks` cannot both be given"));
    }
    let ratio = read_ratio(field)?;
    let up = ((ports as f64 / (1.0 + ratio) + 1e-9) as usize).clamp(1, ports - 2);
    let down = ((up as f64 * ratio + 1e-9) as usize).clamp(2, ports - up);
    Ok((down, up))
}

/// A leaf's downlinks and uplinks. `port_share` is a downlink's rate over an uplink's.
fn read_leaf(
    section: Section,
    ports: usize,
    port_share: f64,
    assumed: &mut Vec<String>,
) -> Result<(usize, usize)> {
    let down = section.read("leaf_downlinks", |f| f.count(1..=MAX_PORTS))?;
    if let Some(up) = section.read("leaf_uplinks", |f| f.count(1..=ports - 1))? {
        if let Some(ratio) = section.get("oversubscription").filter(|&f| read_ratio(f) != Ok(1.0)) {
            return Err(ratio.error("and `fabric.leaf_uplinks` cannot both be given"));
        }
        return Ok((
            down.unwrap_or((((ports - up) as f64 / port_share) as usize).clamp(1, MAX_PORTS)),
            up,
        ));
    }
    let ratio = section.read_or("oversubscription", 1.0, assumed, read_ratio)?;
    let whole = |count: f64| ((count + 1e-9) as usize).clamp(1, MAX_PORTS);
    Ok(match down {
        Some(down) => (down, whole((down as f64 * port_share / ratio).round())),
        None => {
            let up = whole(ports as f64 / (1.0 + ratio));
            (whole((up as f64 * ratio).min((ports - up) as f64) / port_share), up)
        }
    })
}

/// Reads `2` or `"2:1"`.
fn read_ratio(field: Field) -> Result<f64> {
    let text = field.text()?;
    let (down, up) = text.split_once(':').unwrap_or((&text, "1"));
    let ratio = down
        .trim()
        .parse::<f64>()
        .ok()
        .zip(up.trim().parse::<f64>().ok())
        .map(|(down, up)| down / up);
    ratio
        .filter(|ratio| (0.01..=1000.0).contains(ratio))
        .ok_or_else(|| field.error("must be a ratio of down to up, such as 2 or \"2:1\""))
}
