//! What faults have left of each block's uplinks.

use rustc_hash::FxHashMap;

use super::{Pool, Router};
use crate::model::cluster::Block;
use crate::model::scenario::Routing;

#[derive(Clone, Copy, Debug)]
pub struct Uplinks {
    /// In whole links, to the routing in use.
    pub worth: f64,
    /// The part of a healthy link's pace that the busiest keeps, if traffic is split blindly.
    pub pace: f64,
}

/// By block.
pub fn left(router: &Router, epoch: usize) -> Vec<Uplinks> {
    let fabric = &router.fabric;
    let whole = |block: &Block| Uplinks { worth: block.uplinks as f64, pace: 1.0 };
    let mut all: Vec<Uplinks> = fabric.blocks.iter().map(whole).collect();
    // Of the links from one switch, or between two: how many are dead, and how many there are.
    let mut sets = FxHashMap::<_, [usize; 2]>::default();
    for (&link, left) in &fabric.epochs[epoch].damage {
        let Some(Pool { block, upward: true }) = router.pool_of(link) else { continue };
        let left = left.map(|left| left.gbs() / fabric.graph[link].rate.gbs());
        all[block].worth -= 1.0 - left.unwrap_or(0.0);
        if let Some(left) = left {
            all[block].pace = all[block].pace.min(left);
            continue;
        }
        let (Block { switches, parent, uplinks, .. }, (from, to)) =
            (&fabric.blocks[block], fabric.ends(link));
        let above = fabric.blocks[parent.expect("it has uplinks")].switches.len();
        for (to, count) in [(None, uplinks / switches.len()), (Some(to), uplinks / above)] {
            sets.entry((block, from, to)).or_insert([0, count])[0] += 1;
        }
    }
    // The rest of a set take on its dead links' traffic. One that is all dead is avoided.
    for ((block, ..), [dead, count]) in sets.into_iter().filter(|(_, [dead, all])| dead < all) {
        all[block].pace = all[block].pace.min(1.0 - dead as f64 / count as f64);
    }
    if matches!(router.routing, Routing::Spray | Routing::Static) {
        for (own, block) in all.iter_mut().zip(&fabric.blocks) {
            own.worth = own.worth.min(own.pace * block.uplinks as f64);
        }
    }
    all
}
