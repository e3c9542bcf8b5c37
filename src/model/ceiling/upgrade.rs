//! The changes of hardware that could lift a ceiling.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;

use crate::model::scenario::{NodeSpec, Setup, Topology};

/// The port speeds on sale, in Gb/s.
const RATES: [u32; 7] = [25, 50, 100, 200, 400, 800, 1600];
/// The ratios to which leaves are commonly built.
const RATIOS: [usize; 4] = [4, 3, 2, 1];

/// More or faster rails, more or faster uplinks, a larger NVLink domain, SHARP, or several of those.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Upgrade {
    count: Option<usize>,
    gbit_s: Option<u32>,
    oversubscription: Option<usize>,
    leaf_uplinks: Option<usize>,
    spines: Option<usize>,
    spine_uplinks: Option<usize>,
    uplink_gbit_s: Option<u32>,
    site_links: Option<usize>,
    domain_nodes: Option<usize>,
    pub adds_sharp: bool,
}

/// The GPUs of the NVLink racks in which a node is sold.
fn rack_gpus(node: &NodeSpec) -> &'static [usize] {
    if node.gpu.platform.starts_with("grace-blackwell") { &[36, 72] } else { &[] }
}

fn has_fixed_cables(setup: &Setup) -> bool {
    matches!(setup.fabric.topology, Topology::Graph | Topology::Dragonfly)
}

fn rates_above(gbit_s: f64) -> impl Iterator<Item = u32> {
    RATES.into_iter().filter(move |&rate| f64::from(rate) > gbit_s)
}

/// Each list of upgrades starts with the least.
impl Upgrade {
    pub fn with_sharp() -> Self {
        Self { adds_sharp: true, ..Self::default() }
    }

    pub fn to_count(count: usize) -> Self {
        Self { count: Some(count), ..Self::default() }
    }

    pub fn faster_rails(setup: &Setup) -> Vec<Self> {
        let rates = rates_above(setup.rails.rate.gbit_s());
        rates.map(|rate| Self { gbit_s: Some(rate), ..Self::default() }).collect()
    }

    /// Up to a non-blocking leaf, by the key that the scenario itself uses.
    pub fn more_leaf_uplinks(setup: &Setup) -> Vec<Self> {
        let fabric = &setup.fabric;
        if matches!(fabric.topology, Topology::Graph | Topology::SingleSwitch | Topology::Dragonfly)
        {
            return Vec::new();
        }
        let down_gbs = fabric.leaf_downlinks as f64 * fabric.port_rate.gbs();
        let full_uplinks = down_gbs / fabric.uplink_rate.gbs();
        let mut upgrades = Vec::new();
        for ratio in RATIOS {
            if ratio as f64 * 1.01 > full_uplinks / fabric.leaf_uplinks as f64 {
                continue;
            }
            if !fabric.stated.has("leaf_uplinks") && fabric.spines.is_none() {
                upgrades.push(Self { oversubscription: Some(ratio), ..Self::default() });
                continue;
            }
            let uplinks = if fabric.stated.has("leaf_downlinks") {
                (full_uplinks / ratio as f64).ceil() as usize
            } else {
                fabric.switch_ports.div_ceil(1 + ratio)
            };
            // A stated count of spines may have no ports for the new uplinks.
            let spines = fabric.spines.map(|_| uplinks);
            upgrades.push(Self { leaf_uplinks: Some(uplinks), spines, ..Self::default() });
        }
        upgrades.dedup();
        upgrades
    }

    /// By eighths of a switch's ports, up to a non-blocking spine.
    pub fn more_spine_uplinks(setup: &Setup) -> Vec<Self> {
        let fabric = &setup.fabric;
        let mut upgrades = Vec::new();
        for eighths in 1..=4 {
            let uplinks = fabric.switch_ports * eighths / 8;
            if uplinks > fabric.spine_uplinks && !has_fixed_cables(setup) {
                upgrades.push(Self { spine_uplinks: Some(uplinks), ..Self::default() });
            }
        }
        upgrades.dedup();
        upgrades
    }

    /// For cables that are fixed in number. A Clos gets more of them instead.
    pub fn faster_uplinks(setup: &Setup) -> Vec<Self> {
        if !has_fixed_cables(setup) {
            return Vec::new();
        }
        let rates = rates_above(setup.fabric.uplink_rate.gbit_s());
        rates.map(|rate| Self { uplink_gbit_s: Some(rate), ..Self::default() }).collect()
    }

    /// Twice as many, and so on up to sixteen times.
    pub fn more_site_links(setup: &Setup) -> Vec<Self> {
        let counts = setup
            .fabric
            .sites
            .iter()
            .flat_map(|sites| [2, 4, 8, 16].map(|times| times * sites.links));
        counts.map(|count| Self { site_links: Some(count), ..Self::default() }).collect()
    }

    /// Up to the rack that holds a job of so many nodes.
    pub fn larger_domains(setup: &Setup, nodes: usize) -> Vec<Self> {
        let mut upgrades = Vec::new();
        for gpus in rack_gpus(&setup.node) {
            let domain = (gpus / setup.node.gpus).min(nodes);
            if domain > setup.node.nvlink_domain_nodes {
                upgrades.push(Self { domain_nodes: Some(domain), ..Self::default() });
            }
        }
        upgrades.dedup();
        upgrades
    }

    /// The least that is as good as both.
    pub fn and(self, other: Self) -> Self {
        let ratios = [self.oversubscription, other.oversubscription];
        Self {
            count: self.count.max(other.count),
            gbit_s: self.gbit_s.max(other.gbit_s),
            oversubscription: ratios.into_iter().flatten().min(),
            leaf_uplinks: self.leaf_uplinks.max(other.leaf_uplinks),
            spines: self.spines.max(other.spines),
            spine_uplinks: self.spine_uplinks.max(other.spine_uplinks),
            uplink_gbit_s: self.uplink_gbit_s.max(other.uplink_gbit_s),
            site_links: self.site_links.max(other.site_links),
            domain_nodes: self.domain_nodes.max(other.domain_nodes),
            adds_sharp: self.adds_sharp || other.adds_sharp,
        }
    }

    /// As for `--set`.
    pub fn keys(self) -> BTreeMap<String, Value> {
        let mut keys = BTreeMap::new();
        for (key, count) in [
            ("rails.count", self.count),
            ("fabric.oversubscription", self.oversubscription),
            ("fabric.leaf_uplinks", self.leaf_uplinks),
            ("fabric.spines", self.spines),
            ("fabric.spine_uplinks", self.spine_uplinks),
            ("fabric.sites.links", self.site_links),
            ("node.nvlink_domain_nodes", self.domain_nodes),
        ] {
            if let Some(count) = count {
                keys.insert(key.into(), count.into());
            }
        }
        for (key, rate) in [("rails.rate", self.gbit_s), ("fabric.uplink_rate", self.uplink_gbit_s)]
        {
            if let Some(rate) = rate {
                keys.insert(key.into(), format!("{rate}G").into());
            }
        }
        if self.adds_sharp {
            keys.insert("fabric.sharp".into(), true.into());
            keys.insert("library.env.NCCL_COLLNET_ENABLE".into(), 1.into());
        }
        keys
    }
}

impl fmt::Display for Upgrade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rails = if self.count == Some(1) { "rail" } else { "rails" };
        let parts = [
            match (self.count, self.gbit_s) {
                (Some(count), Some(rate)) => Some(format!("{count} {rails} of {rate}G")),
                (Some(count), None) => Some(format!("{count} {rails}")),
                (None, Some(rate)) => Some(format!("rails of {rate}G")),
                (None, None) => None,
            },
            self.oversubscription.map(|ratio| format!("leaf uplinks at {ratio}:1")),
            self.leaf_uplinks.map(|count| format!("{count} uplinks on each leaf")),
            self.spines.map(|count| format!("{count} spines")),
            self.spine_uplinks.map(|count| format!("{count} uplinks on each spine")),
            self.uplink_gbit_s.map(|rate| format!("cables of {rate}G between switches")),
            self.site_links.map(|count| format!("{count} links between each two sites")),
            self.domain_nodes.map(|nodes| format!("an NVLink domain of {nodes} nodes")),
            self.adds_sharp.then(|| "SHARP".into()),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(" and "))
    }
}
