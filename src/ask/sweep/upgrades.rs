//! The designs with more uplinks or a larger NVLink domain that a search should simulate.

use rayon::prelude::*;

use super::grid::{PointSetting, SweepGrid};
use crate::model::ceiling::{Ceiling, Upgrade};
use crate::model::cluster::Cluster;
use crate::model::scenario::Setup;

/// An upgrade must lift a ceiling by this factor to be worth a simulation.
const MIN_LIFT: f64 = 1.005;

/// Keys and their values, as they would be typed.
type Typed = Vec<(String, String)>;

/// Points of the grid, each with an upgrade under which some target's ceiling rises and allows it.
pub fn worth_trying(grid: &SweepGrid, seed: u64) -> Vec<(usize, Typed)> {
    let nodes = grid.scenario.cases.iter().flatten().map(|case| case.nodes).max().unwrap_or(1);
    let upgrades = combinations(&grid.scenario.setup, nodes);
    if upgrades.is_empty() {
        return Vec::new();
    }
    let at_point = |point: usize| {
        let mut kept = Vec::new();
        let before = headroom(grid, &grid.setting(point), seed).unwrap_or_default();
        for keys in &upgrades {
            let after = headroom(grid, &grid.setting(point).and(keys), seed).unwrap_or_default();
            if before.iter().zip(after).any(|(old, new)| new >= 1.0 && new > old * MIN_LIFT) {
                kept.push((point, keys.clone()));
            }
        }
        kept
    };
    (0..grid.count()).into_par_iter().flat_map_iter(at_point).collect()
}

fn combinations(setup: &Setup, nodes: usize) -> Vec<Typed> {
    let mut all = vec![Upgrade::default()];
    for steps in [
        Upgrade::more_leaf_uplinks(setup),
        Upgrade::more_spine_uplinks(setup),
        Upgrade::faster_uplinks(setup),
        Upgrade::more_site_links(setup),
        Upgrade::larger_domains(setup, nodes),
    ] {
        let without = all.clone();
        for step in steps {
            all.extend(without.iter().map(|other| other.and(step)));
        }
    }
    let typed = |upgrade: &Upgrade| {
        let mut keys = Typed::new();
        for (key, value) in upgrade.keys() {
            keys.push((key, value.as_str().map_or(value.to_string(), String::from)));
        }
        keys
    };
    all[1..].iter().map(typed).collect()
}

/// For each target, its ceiling over it. Absent if the design cannot be built.
fn headroom(grid: &SweepGrid, setting: &PointSetting, seed: u64) -> Option<Vec<f64>> {
    let mut ratios = Vec::new();
    for case in &grid.cases(setting).ok()? {
        let Some(target) = case.target_gbs else { continue };
        let (cluster, nodes) = Cluster::hosting(&[case], seed).ok()?;
        let ceiling = Ceiling::of(case, &nodes[0].nodes, &cluster, case.sizes[case.largest_row()]);
        ratios.push(ceiling.map_or(0.0, |ceiling| ceiling.busbw_gbs / target));
    }
    Some(ratios)
}
