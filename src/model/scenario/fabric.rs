//! The shape of the fabric and its routing, from the `[fabric]` table.

mod stated;

use std::sync::Arc;

use super::field::{Field, Section};
use super::node::NodeSpec;
use super::rails::Rails;
use super::transport::{FlowControl, Transport};
use super::{MAX_GPUS, keys};
use crate::base::error::{Result, choose, name_of};
use crate::base::units::{Bytes, Picos, Rate, trimmed};
use crate::model::catalog::Catalog;
use crate::model::scenario::LinkKind;
use stated::StatedKeys;

const MAX_PORTS: usize = 4096;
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
    Graph,
}

impl Topology {
    pub const NAMES: [(&'static str, Self); 7] = [
        ("rail-optimized", Self::RailOptimized),
        ("rail-optimised", Self::RailOptimized),
        ("rail-only", Self::RailOnly),
        ("tor", Self::Tor),
        ("dual-plane", Self::DualPlane),
        ("single-switch", Self::SingleSwitch),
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
}

impl Routing {
    pub const NAMES: [(&'static str, Self); 5] = [
        ("adaptive", Self::Adaptive),
        ("ecmp", Self::Ecmp),
        ("static", Self::Static),
        ("flowlet", Self::Flowlet),
        ("spray", Self::Spray),
    ];

    pub fn is_per_packet(self) -> bool {
        matches!(self, Self::Adaptive | Self::Spray)
    }
}

/// Cables of an explicit graph, between two switches or a switch and NICs.
#[derive(Clone, Debug, PartialEq)]
pub struct CableSpec {
    pub ends: [EndSpec; 2],
    pub count: usize,
    pub rate: Option<Rate>,
    pub delay: Option<Picos>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EndSpec {
    /// One rail of a node, or else all of them.
    Nics {
        node: usize,
        rail: Option<usize>,
    },
    Switch(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct FabricSpec {
    /// Absent when each case gets a fabric of its own size.
    pub nodes: Option<usize>,
    /// The names of the nodes in order, where they are given.
    pub hosts: Arc<[String]>,
    pub topology: Topology,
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
    pub link_delay: Picos,
    pub switch_delay: Picos,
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
        let port_rate = rails.rate.scaled(if topology == Topology::DualPlane { 0.5 } else { 1.0 });
        let uplink_rate = section.read("uplink_rate", Field::rate)?.unwrap_or(port_rate);
        let switch_ports =
            section.read_or("switch_ports", 64, assumed, |f| f.count(4..=MAX_PORTS))?;
        let (leaf_downlinks, leaf_uplinks) =
            read_leaf(section, switch_ports, port_rate.gbs() / uplink_rate.gbs(), assumed)?;
        let placements = [
            ("packed", Placement::Packed),
            ("spread", Placement::Spread),
            ("random", Placement::Random),
        ];
        let hop_delay = Picos::from_micros(*rails.link.hop_delay).max(DEFAULT_LINK_DELAY);
        let usual_routing = choose("routing", &rails.link.routing, &Routing::NAMES)?;
        let transport = Transport::read(section, rails, catalog, assumed)?;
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
            tiers: section.read("tiers", |f| f.count(1..=8))?,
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
            routing: section
                .read_or("routing", usual_routing, assumed, |f| f.choice(&Routing::NAMES))?,
            polarized: section.read("polarized", Field::flag)?.unwrap_or(false),
            mtu: section.read_or("mtu", Bytes(4096), assumed, |f| match f.size()? {
                mtu if (64..=16384).contains(&mtu.0) => Ok(mtu),
                _ => Err(f.error("must be 64 to 16384 bytes of payload")),
            })?,
            link_delay: section.read_or("link_delay", DEFAULT_LINK_DELAY, assumed, Field::time)?,
            switch_delay: section.read_or(
                "switch_delay",
                hop_delay - DEFAULT_LINK_DELAY,
                assumed,
                Field::time,
            )?,
            sharp: section.read_or("sharp", false, assumed, |f| match f.flag()? {
                true if rails.link_kind() != LinkKind::InfiniBand || !transport.is_lossless() => {
                    Err(f.error("needs lossless InfiniBand (`rails.link = \"ib\"`)"))
                }
                sharp => Ok(sharp),
            })?,
            transport,
            stated: StatedKeys::of(section),
        };
        spec.mark_defaults(section, rails, usual_routing);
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

    /// Stating a default changes nothing, and gets no note.
    fn mark_defaults(&mut self, section: Section, rails: &Rails, default_routing: Routing) {
        let is_one = |key| section.get(key).is_some_and(|field| read_ratio(field) == Ok(1.0));
        let flow_control = name_of(self.transport.flow_control, &FlowControl::NAMES);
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
            ("link_delay", self.link_delay == DEFAULT_LINK_DELAY),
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
        if matches!(self.topology, Topology::Graph | Topology::SingleSwitch) {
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

fn read_graph(
    section: Section,
    topology: Topology,
    node: &NodeSpec,
    rails: &Rails,
) -> Result<Vec<CableSpec>> {
    let end =
        |field: Field| {
            let name = field.text()?.to_lowercase();
            let (host, rail) = name
                .split_once(".rail")
                .map_or((name.as_str(), None), |(host, rail)| (host, Some(rail)));
            match (
                host.strip_prefix("node").map(str::parse::<usize>),
                rail.map(str::parse::<usize>).transpose(),
            ) {
                (Some(Ok(index)), _) if index >= MAX_GPUS / node.gpus => {
                    Err(field.error(format!("names a node past the limit of {MAX_GPUS} GPUs")))
                }
                (Some(Ok(node)), Ok(rail)) if rail.is_none_or(|rail| rail < rails.count()) => {
                    Ok(EndSpec::Nics { node, rail })
                }
                (Some(Ok(_)), _) => Err(field
                    .error(format!("names a rail that a node of {} does not have", rails.count()))),
                _ => Ok(EndSpec::Switch(name)),
            }
        };
    let cable = |field: Field| {
        let table = field
            .table()
            .is_ok()
            .then(|| Section::open(Some(field.item), &keys::CABLE))
            .transpose()?;
        let table = table.unwrap_or(Section::open(None, &keys::CABLE)?);
        let ends = if table.is_present() {
            ["from", "to"].iter().filter_map(|key| table.get(key)).map(end).collect()
        } else {
            field.list(end)
        };
        let ends: [EndSpec; 2] = ends?
            .try_into()
            .map_err(|_| field.error("must give each cable two ends: [\"node0\", \"leaf0\"]"))?;
        if ends[0] == ends[1] || ends.iter().all(|end| matches!(end, EndSpec::Nics { .. })) {
            return Err(field.error("must join a switch to a node or to another switch"));
        }
        let count = table.read("count", |f| f.count(1..=MAX_PORTS))?.unwrap_or(1);
        Ok(CableSpec {
            ends,
            count,
            rate: table.read("rate", Field::rate)?,
            delay: table.read("delay", Field::time)?,
        })
    };
    match (section.get("links"), section.get("topology")) {
        (Some(links), _) if topology == Topology::Graph => links.list(cable),
        (Some(links), _) => Err(links.error("is only for `topology = \"graph\"`")),
        (None, Some(field)) if topology == Topology::Graph => {
            Err(field.error("is \"graph\", which needs `fabric.links`"))
        }
        _ => Ok(Vec::new()),
    }
}
