//! A cluster and its software: all of a scenario but its cases.

use std::ops::RangeInclusive;

use super::document::Item;
use super::fabric::FabricSpec;
use super::fault::Fault;
use super::field::{Field, Section};
use super::library::LibrarySpec;
use super::node::NodeSpec;
use super::overrides::{self, Override};
use super::rails::Rails;
use super::{HARDWARE_VARIABLES, MAX_GPUS, keys, machine, presets};
use crate::base::error::Result;
use crate::base::units::Rate;
use crate::model::catalog::Catalog;

const MAX_GROUPS: usize = 1024;

/// With every default filled in.
#[derive(Clone, Debug)]
pub struct Setup {
    pub node: NodeSpec,
    pub rails: Rails,
    pub groups: Vec<NodeGroup>,
    pub fabric: FabricSpec,
    pub library: LibrarySpec,
    pub faults: Vec<Fault>,
    /// The keys that took their default, or whose value is a guess.
    pub assumed: Vec<String>,
}

/// Nodes that are built otherwise than the rest.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeGroup {
    pub nodes: Vec<RangeInclusive<usize>>,
    pub node: NodeSpec,
    pub rails: Rails,
}

impl Setup {
    pub(super) fn read(root: &Item, resized: bool, catalog: &Catalog) -> Result<Self> {
        let mut assumed = Vec::new();
        let with_machine = machine::filled_in(root, catalog, &mut assumed)?;
        let root = with_machine.as_ref().unwrap_or(root);
        let with_design = presets::with_link_of_design(root, catalog)?;
        let root = with_design.as_ref().map_or(root, |own| &own.0);
        if with_design.is_some() {
            assumed.retain(|key| key != "rails.link");
        }
        let top = Section::open(Some(root), &keys::TOP)?;
        // Every table is opened first, so that a misspelt key is reported before what it causes.
        let [node, rails, fabric, library] =
            [&keys::NODE, &keys::RAILS, &keys::FABRIC, &keys::LIBRARY]
                .map(|keys| top.section(keys));
        let node = node?;
        let _ = rails?;
        let fabric = fabric?;
        let library = library?;
        let node = NodeSpec::read(node, catalog, &mut assumed)?;
        let rails = Rails::read(top, &node, resized, catalog, &mut assumed)?;
        let groups =
            top.read("node_group", |f| read_groups(f, root, resized, catalog))?.unwrap_or_default();
        // The fabric is built for the node with the most NICs, and for the fastest NIC.
        let mut widest = rails.clone();
        for group in &groups {
            widest.nics.extend(group.rails.nics.iter().skip(widest.count()).cloned());
            widest.rate =
                if group.rails.rate > widest.rate { group.rails.rate } else { widest.rate };
        }
        let random_faults = Fault::read_random(fabric)?;
        let mut fabric = FabricSpec::read(fabric, &node, &widest, catalog, &mut assumed)?;
        fabric.stated.notes.extend(with_design.as_ref().and_then(|own| own.1.clone()));
        let library = LibrarySpec::read(library, &node, fabric.sharp, catalog, &mut assumed)?;
        let mut faults = top
            .read("fault", |f| Fault::read_all(f, &node, &widest, fabric.planes))?
            .unwrap_or_default();
        faults.extend(random_faults);
        let mut setup = Self { node, rails, groups, fabric, library, faults, assumed };
        setup.obey_hardware_variables();
        Ok(setup)
    }

    /// These settings decide which links a run has at all, so they limit its ceiling too.
    fn obey_hardware_variables(&mut self) {
        let [has_domain, has_data_direct] = HARDWARE_VARIABLES
            .map(|name| self.library.env.get(name).is_none_or(|setting| setting.value != "0"));
        if !has_domain {
            self.assumed.retain(|key| key != "node.nvlink_domain_nodes");
        }
        let groups = self.groups.iter_mut().map(|group| (&mut group.node, &mut group.rails));
        for (node, rails) in groups.chain([(&mut self.node, &mut self.rails)]) {
            if !has_domain {
                node.nvlink_domain_nodes = 1;
            }
            let second_path = node.platform.data_direct_rate.as_ref().filter(|_| has_data_direct);
            for nic in rails.nics.iter_mut().filter(|nic| nic.rate > node.pcie) {
                nic.pcie = nic.pcie.or(second_path.map(|rate| Rate::from_gbs(**rate)));
            }
        }
    }

    pub fn assumes(&self, key: &str) -> bool {
        self.assumed.iter().any(|own| own == key)
    }

    pub fn has_hardware_of(&self, other: &Self) -> bool {
        (&self.node, &self.rails.nics, &self.groups, &self.fabric, &self.faults)
            == (&other.node, &other.rails.nics, &other.groups, &other.fabric, &other.faults)
    }

    /// Each way in which a node is built: the usual one, then each group's.
    pub fn builds(&self) -> impl Iterator<Item = (&NodeSpec, &Rails)> {
        [(&self.node, &self.rails)]
            .into_iter()
            .chain(self.groups.iter().map(|group| (&group.node, &group.rails)))
    }

    /// A node's place among [`Self::builds`].
    pub fn build_of(&self, node: usize) -> usize {
        self.groups
            .iter()
            .position(|group| group.nodes.iter().any(|range| range.contains(&node)))
            .map_or(0, |group| group + 1)
    }
}

fn read_groups(
    list: Field,
    root: &Item,
    resized: bool,
    catalog: &Catalog,
) -> Result<Vec<NodeGroup>> {
    if list.list(Ok)?.len() > MAX_GROUPS {
        return Err(list.error(format!("is past the limit of {MAX_GROUPS} groups")));
    }
    let mut plain = root.clone();
    plain.table_mut("")?.retain(|key, _| ["node", "rails", "nic"].contains(&key.as_str()));
    let groups = list.list(|whole| {
        let section = Section::open(Some(whole.item), &keys::NODE_GROUP)?;
        let (Some(nodes), Some(set)) = (section.get("nodes"), section.get("set")) else {
            return Err(
                whole.error("needs its `nodes`, and a `set` of the keys in which they differ")
            );
        };
        set.table()?;
        let changes = Override::under("", set.item);
        let mut root = plain.clone();
        if !changes.iter().all(Override::is_for_one_node) {
            return Err(set.error(
                "may set only keys of `node` and `rails`, and `nic`; but not the NVLink domain",
            ));
        }
        let resized = overrides::apply_all(&mut root, &changes)? || resized;
        let top = Section::open(Some(&root), &keys::TOP)?;
        let node = NodeSpec::read(top.section(&keys::NODE)?, catalog, &mut Vec::new())?;
        let rails = Rails::read(top, &node, resized, catalog, &mut Vec::new())?;
        Ok(NodeGroup { nodes: nodes.list(read_range)?, node, rails })
    })?;
    let mut ranges: Vec<&RangeInclusive<usize>> =
        groups.iter().flat_map(|group| &group.nodes).collect();
    ranges.sort_by_key(|range| range.start());
    match ranges.windows(2).find(|pair| pair[1].start() <= pair[0].end()) {
        Some(pair) => Err(list.error(format!("names node {} twice", pair[1].start()))),
        None => Ok(groups),
    }
}

/// Reads `3` or `"4-7"`.
fn read_range(field: Field) -> Result<RangeInclusive<usize>> {
    let text = field.text()?;
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    match [first, last].map(|number| number.trim().parse::<usize>()) {
        [Ok(first), Ok(last)] if first <= last && last < MAX_GPUS => Ok(first..=last),
        _ => Err(field.error("must list the numbers of nodes, as in [3, \"4-7\"]")),
    }
}
