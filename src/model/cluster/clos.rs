//! Builds the fabrics that have a name: one switch, or a Clos of as many tiers as it takes.

use petgraph::graph::{EdgeIndex, NodeIndex};

use super::fabric::{Cable, CabledPort, Fabric, Pod, Switch};
use crate::base::error::{Error, Result};
use crate::base::units::Rate;
use crate::model::scenario::{FabricSpec, Placement, Topology};

struct ClosBuilder<'a> {
    spec: &'a FabricSpec,
    fabric: Fabric,
    /// How many leaves, spines and cores have been named.
    named: [usize; 3],
    site: usize,
}

/// How the nodes of one site are laid on leaves. Every site is the same.
struct LeafLayout {
    /// An island is a part that no cable joins to the rest: a plane, or in a rail-only fabric one rail of that.
    islands: usize,
    is_one_switch: bool,
    is_spread: bool,
    rails_per_leaf: usize,
    nodes_per_group: usize,
    groups: usize,
    leaves_per_group: usize,
}

impl LeafLayout {
    fn leaves_per_island(&self) -> usize {
        self.groups * self.leaves_per_group
    }
}

fn lay_leaves(spec: &FabricSpec, nodes: usize, rails: usize) -> Result<LeafLayout> {
    let island_rails = if spec.topology == Topology::RailOnly { 1 } else { rails };
    let is_spread = spec.placement == Placement::Spread && nodes > 1;
    let is_one_switch = spec.topology == Topology::SingleSwitch
        || (nodes * island_rails <= spec.max_nics_on_one_switch
            && !is_spread
            && spec.tiers.is_none_or(|tiers| tiers == 1));
    let rails_per_leaf =
        if is_one_switch || spec.topology == Topology::Tor { island_rails } else { 1 };
    let nodes_per_group = if is_one_switch { nodes } else { spec.leaf_downlinks / rails_per_leaf };
    if nodes_per_group == 0 {
        return Err(Error::bad_input(format!(
            "a leaf with {} downlinks cannot hold a node's {rails} rails",
            spec.leaf_downlinks
        )));
    }
    let least_groups = if is_spread && !is_one_switch { 2 } else { 1 };
    Ok(LeafLayout {
        islands: spec.planes * rails / island_rails,
        is_one_switch,
        is_spread,
        rails_per_leaf,
        nodes_per_group,
        groups: nodes.div_ceil(nodes_per_group).max(least_groups),
        leaves_per_group: island_rails / rails_per_leaf,
    })
}

pub fn build(
    spec: &FabricSpec,
    nodes: usize,
    rails: usize,
    rates: super::NicRates,
    seed: u64,
) -> Result<Fabric> {
    let fabric = Fabric::of_nics(nodes, rails, spec);
    if rails == 0 {
        return Ok(fabric);
    }
    let sites = spec.sites.map_or(1, |sites| sites.count);
    let site_nodes = nodes.div_ceil(sites);
    let layout = lay_leaves(spec, site_nodes, rails)?;
    let per_island = layout.leaves_per_island();
    let middle = middle_tiers(spec, per_island, layout.leaves_per_group);
    let islands = sites * layout.islands;
    let in_islands =
        if layout.is_one_switch { 0.0 } else { cables_above(spec, per_island, &middle) };
    let between_sites = spec.sites.map_or(0, |own| own.links * sites * (sites - 1) / 2);
    super::check_cables(islands as f64 * in_islands + between_sites as f64)?;

    let mut builder = ClosBuilder { spec, fabric, named: [0; 3], site: 0 };
    for leaf in 0..islands * per_island {
        builder.site = leaf / per_island / layout.islands;
        builder.add_block(0, 1);
    }
    // NICs are cabled before switches are, so that their links come first, in order.
    for (node, slot) in super::slots(spec, nodes, seed).into_iter().enumerate() {
        for rail in 0..rails {
            if let Some(rate) = rates(node, rail) {
                builder.cable_nic(
                    &layout,
                    [node, rail],
                    [slot / site_nodes, slot % site_nodes],
                    rate,
                );
            }
        }
    }
    let mut tops = Vec::new();
    for island in 0..islands {
        builder.site = island / layout.islands;
        let leaves = Vec::from_iter(island * per_island..(island + 1) * per_island);
        tops.push(if layout.is_one_switch {
            leaves[0]
        } else {
            builder.add_tiers(leaves, &middle)?
        });
    }
    builder.join_sites(&tops, layout.islands)?;
    Ok(builder.fabric)
}

/// Whether this many pods need another tier between them and the top.
fn needs_middle(spec: &FabricSpec, tier: usize, pods: usize) -> bool {
    let most = if tier == 1 { spec.max_leaves_in_two_tiers } else { spec.switch_ports };
    pods > most || spec.tiers.is_some_and(|tiers| tier + 1 < tiers)
}

/// For each tier between the leaves and the top, how many pods are under each of its own.
///
/// Under oversubscribed spines a pod takes whole leaf groups, as real ones do, and leaves any
/// spare ports unused; unless that would take another tier.
fn middle_tiers(spec: &FabricSpec, leaves: usize, leaves_per_group: usize) -> Vec<Vec<usize>> {
    let full = divided(spec, leaves, 1);
    if spec.spine_uplinks >= spec.switch_ports / 2 {
        return full;
    }
    let whole = divided(spec, leaves, leaves_per_group);
    if whole.len() <= full.len() { whole } else { full }
}

/// The same, where each run of `unit` pods stays together, or is shared evenly if it is too long.
fn divided(spec: &FabricSpec, mut pods: usize, mut unit: usize) -> Vec<Vec<usize>> {
    let mut tiers = Vec::new();
    while needs_middle(spec, tiers.len() + 1, pods) {
        let parts = unit.div_ceil(spec.spine_downlinks);
        let sizes: Vec<usize> = if parts == 1 {
            let size = spec.spine_downlinks / unit * unit;
            (0..pods).step_by(size).map(|first| size.min(pods - first)).collect()
        } else {
            (0..pods / unit * parts).map(|part| (unit + part % parts) / parts).collect()
        };
        pods = sizes.len();
        unit = parts;
        tiers.push(sizes);
    }
    tiers
}

/// The cables that some leaves will need above them.
fn cables_above(spec: &FabricSpec, leaves: usize, middle: &[Vec<usize>]) -> f64 {
    let mut each = spec.leaf_uplinks as f64;
    let mut cables = leaves as f64 * each;
    for sizes in middle.iter().take(spec.tiers.map_or(usize::MAX, |tiers| tiers.saturating_sub(2)))
    {
        each *= spec.spine_uplinks as f64;
        cables += sizes.len() as f64 * each;
    }
    cables
}

impl ClosBuilder<'_> {
    fn cable_nic(
        &mut self,
        layout: &LeafLayout,
        [node, rail]: [usize; 2],
        [site, slot]: [usize; 2],
        rate: Rate,
    ) {
        let LeafLayout { groups, nodes_per_group, rails_per_leaf, leaves_per_group, .. } = *layout;
        let Fabric { planes, rails, .. } = self.fabric;
        let (group, place) = match layout.is_spread {
            true => (slot % groups, slot / groups),
            false => (slot / nodes_per_group, slot % nodes_per_group),
        };
        let island_rails = leaves_per_group * rails_per_leaf;
        let cable =
            Cable { rate: rate.scaled(1.0 / planes as f64), delay: self.spec.tier(0).link_delay };
        let nic = node * rails + rail;
        for plane in 0..planes {
            let island = site * layout.islands + (plane * rails + rail) / island_rails;
            let in_group = rail % island_rails / rails_per_leaf;
            let leaf = island * layout.leaves_per_island() + group * leaves_per_group + in_group;
            let uplink =
                self.fabric.join(NodeIndex::new(nic), self.fabric.pods[leaf].switches[0], cable);
            let address = (leaf * nodes_per_group + place) * rails_per_leaf + rail % rails_per_leaf;
            self.fabric.ports[nic * planes + plane] =
                Some(CabledPort { uplink, address: address as u32 });
        }
    }

    /// Deals each pair's long links round the islands, and round like-numbered switches of their
    /// `tops`. The fabric is then no longer one Clos, and has no pods.
    fn join_sites(&mut self, tops: &[usize], islands: usize) -> Result<()> {
        let Some(sites) = self.spec.sites else { return Ok(()) };
        if sites.links < islands {
            return Err(Error::bad_input(format!(
                "`fabric.sites.links` is {}, but each of the {islands} separate planes or rails needs one",
                sites.links
            )));
        }
        let pods = std::mem::take(&mut self.fabric.pods);
        let cable = Cable { rate: sites.rate.unwrap_or(self.spec.uplink_rate), delay: sites.delay };
        for far in 0..sites.count {
            for (near, link) in
                (0..far).flat_map(|near| (0..sites.links).map(move |link| (near, link)))
            {
                let [from, to] = [near, far].map(|site| {
                    let switches = &pods[tops[site * islands + link % islands]].switches;
                    switches[link / islands % switches.len()]
                });
                let link = self.fabric.join(from, to, cable);
                self.fabric.set_buffer(link, sites.buffer);
            }
        }
        for switch in &mut self.fabric.switches {
            switch.pod = None;
        }
        Ok(())
    }

    fn add_block(&mut self, tier: usize, count: usize) -> usize {
        let pod = self.fabric.pods.len();
        let kind = tier.min(2);
        let names = (self.named[kind]..)
            .take(count)
            .map(|number| format!("{}{number}", ["leaf", "spine", "core"][kind]));
        let switches = names
            .map(|name| {
                self.fabric.add_switch(Switch { tier, name, pod: Some(pod), group: self.site })
            })
            .collect();
        self.named[kind] += count;
        self.fabric.pods.push(Pod {
            switches,
            parent: None,
            uplinks: 0,
            first_uplink: EdgeIndex::new(0),
            leaves: usize::from(tier == 0),
        });
        pod
    }

    /// Returns the pod on top.
    fn add_tiers(&mut self, mut level: Vec<usize>, middle: &[Vec<usize>]) -> Result<usize> {
        let FabricSpec { switch_ports: ports, tiers, .. } = *self.spec;
        let mut tier = 0;
        loop {
            tier += 1;
            if tiers.is_some_and(|tiers| tier >= tiers) {
                let Fabric { nodes, rails, .. } = self.fabric;
                let spread = if self.spec.placement == Placement::Spread {
                    ", spread over leaves"
                } else {
                    ""
                };
                return Err(Error::bad_input(format!(
                    "`fabric.tiers` is {tier}, too few for {nodes} nodes of {rails} rails on {ports}-port switches{spread}"
                )));
            }
            let uplinks = if tier == 1 { self.spec.leaf_uplinks } else { self.spec.spine_uplinks };
            if let Some(sizes) = middle.get(tier - 1) {
                let mut parents = Vec::new();
                let mut first = 0;
                for size in sizes {
                    parents.push(self.add_parent(
                        tier,
                        &level[first..first + size],
                        uplinks,
                        uplinks,
                    ));
                    first += size;
                }
                level = parents;
                continue;
            }
            let takes_all =
                |set: &usize| uplinks.is_multiple_of(*set) && level.len() * uplinks / set <= ports;
            let set = match self.spec.spines {
                Some(spines) if tier == 1 && takes_all(&spines) => spines,
                Some(spines) => {
                    return Err(Error::bad_input(format!(
                        "`fabric.spines` is {spines}, but it must be the top of two tiers, with a port for every uplink"
                    )));
                }
                None => (1..uplinks).find(takes_all).unwrap_or(uplinks),
            };
            return Ok(self.add_parent(tier, &level, uplinks, set));
        }
    }

    /// Adds the switches above some pods. Like-numbered switches of those pods deal their
    /// uplinks round one `set` of upper switches.
    fn add_parent(&mut self, tier: usize, children: &[usize], uplinks: usize, set: usize) -> usize {
        let width = self.fabric.pods[children[0]].switches.len();
        let parent = self.add_block(tier, width * set);
        let cable = Cable { rate: self.spec.uplink_rate, delay: self.spec.tier(tier).link_delay };
        for &child in children {
            self.fabric.pods[child].first_uplink = EdgeIndex::new(self.fabric.graph.edge_count());
            for (position, uplink) in
                (0..width).flat_map(|position| (0..uplinks).map(move |uplink| (position, uplink)))
            {
                let pods = &self.fabric.pods;
                self.fabric.join(
                    pods[child].switches[position],
                    pods[parent].switches[position * set + uplink % set],
                    cable,
                );
            }
            self.fabric.pods[child].parent = Some(parent);
            self.fabric.pods[child].uplinks = width * uplinks;
            self.fabric.pods[parent].leaves += self.fabric.pods[child].leaves;
        }
        parent
    }
}
