//! Builds the fabrics that have a name: one switch, or a Clos of as many tiers as it takes.

use petgraph::graph::NodeIndex;

use super::fabric::{Cable, CabledPort, Fabric, Pod, Switch};
use crate::base::error::{Error, Result};
use crate::base::random::Random;
use crate::model::scenario::{FabricSpec, Placement, Topology};

struct ClosBuilder<'a> {
    spec: &'a FabricSpec,
    fabric: Fabric,
    /// How many leaves, spines and cores have been named.
    named: [usize; 3],
}

pub fn build(
    spec: &FabricSpec,
    nodes: usize,
    rails: usize,
    rates: super::NicRates,
    seed: u64,
) -> Result<Fabric> {
    let planes = if spec.topology == Topology::DualPlane { 2 } else { 1 };
    let mut builder = ClosBuilder {
        spec,
        fabric: Fabric::of_nics(nodes, rails, planes, spec.switch_delay),
        named: [0; 3],
    };
    if rails == 0 {
        return Ok(builder.fabric);
    }
    // An island is a part that no cable joins to the rest: a plane, or a rail of a rail-only fabric.
    let (islands, island_rails) =
        if spec.topology == Topology::RailOnly { (rails, 1) } else { (planes, rails) };
    let spread = spec.placement == Placement::Spread && nodes > 1;
    let one_switch = spec.topology == Topology::SingleSwitch
        || (nodes * island_rails <= spec.max_nics_on_one_switch
            && !spread
            && spec.tiers.is_none_or(|tiers| tiers == 1));
    let rails_per_leaf =
        if one_switch || spec.topology == Topology::Tor { island_rails } else { 1 };
    let per_group = if one_switch { nodes } else { spec.leaf_downlinks / rails_per_leaf };
    if per_group == 0 {
        return Err(Error::bad_input(format!(
            "a leaf with {} downlinks cannot hold a node's {rails} rails",
            spec.leaf_downlinks
        )));
    }
    let groups = nodes.div_ceil(per_group).max(if spread && !one_switch { 2 } else { 1 });
    let leaves_per_group = island_rails / rails_per_leaf;
    let per_island = groups * leaves_per_group;
    let middle = middle_tiers(spec, per_island, leaves_per_group);
    if !one_switch {
        super::check_cables(islands as f64 * cables_above(spec, per_island, &middle))?;
    }
    let leaves: Vec<usize> = (0..islands * per_island).map(|_| builder.add_block(0, 1)).collect();
    let mut slots: Vec<usize> = (0..nodes).collect();
    if spec.placement == Placement::Random {
        Random::new(seed).shuffle(&mut slots);
    }
    // NICs are cabled before switches are, so that their links come first, in order.
    for (index, &slot) in
        slots.iter().flat_map(|slot| std::iter::repeat_n(slot, rails * planes)).enumerate()
    {
        let (group, place) = if spread {
            (slot % groups, slot / groups)
        } else {
            (slot / per_group, slot % per_group)
        };
        let rail = index / planes % rails;
        let plane = index % planes;
        let Some(rate) = rates(index / planes / rails, rail) else { continue };
        let (island, rail) =
            if spec.topology == Topology::RailOnly { (rail, 0) } else { (plane, rail) };
        let leaf = island * per_island + group * leaves_per_group + rail / rails_per_leaf;
        let switch = builder.fabric.pods[leaf].switches[0];
        let uplink = builder.fabric.join(
            NodeIndex::new(index / planes),
            switch,
            Cable { rate: rate.scaled(1.0 / planes as f64), delay: spec.link_delay },
        );
        let address = (leaf * per_group + place) * rails_per_leaf + rail % rails_per_leaf;
        builder.fabric.ports[index] = Some(CabledPort { uplink, address: address as u32 });
    }
    if !one_switch {
        leaves
            .chunks(per_island)
            .try_for_each(|island| builder.add_tiers(island.to_vec(), &middle))?;
    }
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
    fn add_block(&mut self, tier: usize, count: usize) -> usize {
        let pod = self.fabric.pods.len();
        let kind = tier.min(2);
        let names = (self.named[kind]..)
            .take(count)
            .map(|number| format!("{}{number}", ["leaf", "spine", "core"][kind]));
        let switches = names
            .map(|name| self.fabric.add_switch(Switch { tier, name, pod: Some(pod) }))
            .collect();
        self.named[kind] += count;
        self.fabric.pods.push(Pod {
            switches,
            parent: None,
            uplinks: 0,
            leaves: usize::from(tier == 0),
        });
        pod
    }

    fn add_tiers(&mut self, mut level: Vec<usize>, middle: &[Vec<usize>]) -> Result<()> {
        let FabricSpec { switch_ports: ports, tiers, .. } = *self.spec;
        for tier in 1.. {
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
            self.add_parent(tier, &level, uplinks, set);
            break;
        }
        Ok(())
    }

    /// Adds the switches above some pods. Like-numbered switches of those pods deal their
    /// uplinks round one `set` of upper switches.
    fn add_parent(&mut self, tier: usize, children: &[usize], uplinks: usize, set: usize) -> usize {
        let width = self.fabric.pods[children[0]].switches.len();
        let parent = self.add_block(tier, width * set);
        let cable = Cable { rate: self.spec.uplink_rate, delay: self.spec.link_delay };
        for &child in children {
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
