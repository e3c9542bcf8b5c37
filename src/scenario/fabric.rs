//! The shape of the fabric and its routing, from the `[fabric]` table.

use super::field::{Field, Section};
use super::node::NodeSpec;
use super::rails::Rails;
use super::transport::Transport;
use super::{MAX_GPUS, keys};
use crate::catalog::Catalog;
use crate::error::{Result, choose};
use crate::units::{Bytes, Picos, Rate};

const MOST_PORTS: usize = 4096;
/// Twenty metres of fibre.
const USUAL_LINK_DELAY: Picos = Picos(100_000);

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
    pub hosts: Vec<String>,
    pub topology: Topology,
    pub tiers: Option<usize>,
    pub switch_ports: usize,
    pub leaf_downlinks: usize,
    pub leaf_uplinks: usize,
    /// The uplinks of each switch between the leaves and the top.
    pub spine_uplinks: usize,
    /// The switches on top of two tiers; by default, the fewest that take the leaves' uplinks evenly.
    pub spines: Option<usize>,
    pub port_rate: Rate,
    pub uplink_rate: Rate,
    pub cables: Vec<CableSpec>,
    pub placement: Placement,
    pub routing: Routing,
    /// Every switch hashes alike.
    pub polarized: bool,
    pub mtu: Bytes,
    pub link_delay: Picos,
    pub switch_delay: Picos,
    pub sharp: bool,
    pub transport: Transport,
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
            section.read_or("switch_ports", 64, assumed, |f| f.count(4..=MOST_PORTS))?;
        let (leaf_downlinks, leaf_uplinks) =
            read_leaf(section, switch_ports, port_rate.gbs() / uplink_rate.gbs(), assumed)?;
        let placements = [
            ("packed", Placement::Packed),
            ("spread", Placement::Spread),
            ("random", Placement::Random),
        ];
        let hop_delay = Picos::from_micros(*rails.link.hop_delay).max(USUAL_LINK_DELAY);
        let usual_routing = choose("routing", &rails.link.routing, &Routing::NAMES)?;
        let transport = Transport::read(section, rails, catalog, assumed)?;
        let hosts = section.read("hosts", |f| match f.hosts()? {
            hosts if hosts.len() > MAX_GPUS / node.gpus => {
                Err(f.error(format!("is past the limit of {MAX_GPUS} GPUs in a cluster")))
            }
            hosts => Ok(hosts),
        })?;
        Ok(Self {
            nodes: section
                .read("nodes", |f| node.cluster_size(f))?
                .max(cabled)
                .max(hosts.as_ref().map(Vec::len).filter(|&count| count > 0)),
            hosts: hosts.unwrap_or_default(),
            topology,
            tiers: section.read("tiers", |f| f.count(1..=8))?,
            switch_ports,
            leaf_downlinks,
            leaf_uplinks,
            spine_uplinks: section
                .read("spine_uplinks", |f| f.count(1..=switch_ports - 2))?
                .unwrap_or(switch_ports / 2),
            spines: section.read("spines", |f| match f.count(1..=MOST_PORTS)? {
                spines if leaf_uplinks.is_multiple_of(spines) => Ok(spines),
                spines => Err(f.error(format!(
                    "is {spines}, which does not divide a leaf's {leaf_uplinks} uplinks"
                ))),
            })?,
            port_rate,
            uplink_rate,
            cables,
            placement: section
                .read_or("placement", Placement::Packed, assumed, |f| f.choice(&placements))?,
            routing: section
                .read_or("routing", usual_routing, assumed, |f| f.choice(&Routing::NAMES))?,
            polarized: section.read("polarized", Field::flag)?.unwrap_or(false),
            mtu: section.read_or("mtu", Bytes(4096), assumed, |f| match f.size()? {
                mtu if (64..=16384).contains(&mtu.0) => Ok(mtu),
                _ => Err(f.error("must be 64 to 16384 bytes of payload")),
            })?,
            link_delay: section.read_or("link_delay", USUAL_LINK_DELAY, assumed, Field::time)?,
            switch_delay: section.read_or(
                "switch_delay",
                hop_delay - USUAL_LINK_DELAY,
                assumed,
                Field::time,
            )?,
            sharp: section.read_or("sharp", false, assumed, |f| match f.flag()? {
                true if rails.link_name != "ib" || !transport.is_lossless() => {
                    Err(f.error("needs lossless InfiniBand (`rails.link = \"ib\"`)"))
                }
                sharp => Ok(sharp),
            })?,
            transport,
        })
    }
}

/// A leaf's downlinks and uplinks. `port_share` is a downlink's rate over an uplink's.
fn read_leaf(
    section: Section,
    ports: usize,
    port_share: f64,
    assumed: &mut Vec<String>,
) -> Result<(usize, usize)> {
    let down = section.read("leaf_downlinks", |f| f.count(1..=MOST_PORTS))?;
    if let Some(up) = section.read("leaf_uplinks", |f| f.count(1..=ports - 1))? {
        if let Some(ratio) = section.get("oversubscription").filter(|&f| read_ratio(f) != Ok(1.0)) {
            return Err(ratio.error("and `fabric.leaf_uplinks` cannot both be given"));
        }
        return Ok((
            down.unwrap_or((((ports - up) as f64 / port_share) as usize).clamp(1, MOST_PORTS)),
            up,
        ));
    }
    let ratio = section.read_or("oversubscription", 1.0, assumed, read_ratio)?;
    let whole = |count: f64| ((count + 1e-9) as usize).clamp(1, MOST_PORTS);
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
        let count = table.read("count", |f| f.count(1..=MOST_PORTS))?.unwrap_or(1);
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
