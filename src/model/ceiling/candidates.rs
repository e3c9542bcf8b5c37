//! The sets of leaf groups that are worth cutting off. Any set gives a true bound, so the choice
//! decides only how tight the ceiling is.

use std::collections::BTreeSet;

use petgraph::unionfind::UnionFind;

use super::network::CapacityGraph;

/// Up to this many leaf groups, every way of parting them is tried.
const MAX_GROUPS_IN_FULL: usize = 10;

/// Leaf groups, in rising order.
pub type Groups = Vec<usize>;

/// Ways to divide all the groups: each alone, and then as the switches up to each tier join them.
pub fn partitions(network: &CapacityGraph) -> Vec<Vec<Groups>> {
    let mut by_height: Vec<(usize, [usize; 2])> = Vec::new();
    for trunk in &network.trunks {
        let [lower, upper] = trunk.ends;
        by_height.push((network.heights[lower].max(network.heights[upper]), trunk.ends));
    }
    by_height.sort_by_key(|trunk| trunk.0);
    let count = network.groups.len();
    let mut partitions: Vec<Vec<Groups>> = vec![(0..count).map(|group| vec![group]).collect()];
    let mut joined = UnionFind::new(network.heights.len());
    for tier in by_height.chunk_by(|a, b| a.0 == b.0) {
        for &(_, [lower, upper]) in tier {
            joined.union(lower, upper);
        }
        let mut groups: Groups = (0..count).collect();
        groups.sort_by_key(|&group| joined.find(group));
        let parts = groups.chunk_by(|&a, &b| joined.equiv(a, b));
        let mut parts: Vec<Groups> = parts.map(<[usize]>::to_vec).collect();
        parts.sort();
        if parts.len() == 1 {
            break;
        }
        if partitions.last() != Some(&parts) {
            partitions.push(parts);
        }
    }
    partitions
}

/// For each switch, the groups that it reaches by going only down. Each such set comes once.
pub fn under_switches(network: &CapacityGraph) -> BTreeSet<Groups> {
    let count = network.groups.len();
    let mut switches: Vec<usize> = (count..network.heights.len()).collect();
    switches.sort_by_key(|&switch| network.heights[switch]);
    // Many switches are over the same groups, so a set is kept once and known by its number.
    let mut sets: Vec<Groups> = (0..count).map(|group| vec![group]).collect();
    let mut numbers = std::collections::BTreeMap::<Groups, usize>::new();
    let mut set_of: Vec<usize> = (0..network.heights.len()).collect();
    for switch in switches {
        let mut below = BTreeSet::new();
        for &(_, next) in &network.neighbours[switch] {
            if network.heights[next] < network.heights[switch] {
                below.insert(set_of[next]);
            }
        }
        let mut groups: Groups = below.into_iter().flat_map(|set| &sets[set]).copied().collect();
        groups.sort_unstable();
        groups.dedup();
        set_of[switch] = *numbers.entry(groups).or_insert_with_key(|groups| {
            sets.push(groups.clone());
            sets.len() - 1
        });
    }
    numbers.into_keys().filter(|groups| (1..count).contains(&groups.len())).collect()
}

/// Every way to part a few groups in two; none for many.
pub fn all_of_few(network: &CapacityGraph) -> Option<Vec<Groups>> {
    let count = network.groups.len();
    if count > MAX_GROUPS_IN_FULL {
        return None;
    }
    let members = |mask: usize| (0..count).filter(|group| mask >> group & 1 == 1).collect();
    Some((1..1 << (count - 1)).map(members).collect())
}

/// Orders of the groups whose beginnings may lie behind a narrow cut: by their distance from one
/// group, and by how much nearer they are to it than to the farthest. With each order come the
/// lengths to try.
pub fn sweeps(network: &CapacityGraph, from: usize) -> [(Groups, Vec<usize>); 2] {
    let distances = |group: usize| -> Vec<i64> {
        let hops = network.hops_from(group).into_iter();
        hops.map(|hops| hops.map_or(i64::from(u32::MAX), |hops| hops as i64)).collect()
    };
    let near = distances(from);
    let farthest = (0..near.len()).max_by_key(|&group| near[group]).unwrap_or(from);
    let far = distances(farthest);
    let between: Vec<i64> = near.iter().zip(far).map(|(near, far)| near - far).collect();
    [near, between].map(|keys| {
        let mut order: Groups = (0..keys.len()).collect();
        order.sort_by_key(|&group| keys[group]);
        let half = order.len() / 2;
        let is_step = |&length: &usize| keys[order[length - 1]] != keys[order[length]];
        let mut lengths: Vec<usize> = (1..order.len()).filter(is_step).chain([half]).collect();
        // Even cuts carry the most, so they come before the work runs out.
        lengths.sort_by_key(|length| length.abs_diff(half));
        (order, lengths)
    })
}
