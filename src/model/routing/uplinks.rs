//! What faults have left of each pod's uplinks.

use rustc_hash::FxHashMap;

use super::{Router, Sight, UplinkPool};
use crate::model::cluster::Pod;
use crate::model::scenario::Routing;

#[derive(Clone, Copy, Debug)]
pub struct UplinksLeft {
    /// In whole links, to the routing in use.
    pub capacity: f64,
    /// The part of a healthy link's rate that the busiest keeps, if traffic is routed obliviously.
    pub rate_share: f64,
}

/// By pod.
pub fn left(router: &Router, epoch: usize) -> Vec<UplinksLeft> {
    let fabric = &router.fabric;
    let whole = |pod: &Pod| UplinksLeft { capacity: pod.uplinks as f64, rate_share: 1.0 };
    let mut all: Vec<UplinksLeft> = fabric.pods.iter().map(whole).collect();
    // Of the links from one switch, or between two: how many are dead, and how many there are.
    let mut sets = FxHashMap::<_, [usize; 2]>::default();
    for (&link, left) in &fabric.epochs[epoch].damage {
        let Some(UplinkPool { pod, upward: true }) = router.pool_of(link) else { continue };
        let left = left.map(|left| left.gbs() / fabric.graph[link].rate.gbs());
        all[pod].capacity -= 1.0 - left.unwrap_or(0.0);
        if let Some(left) = left {
            all[pod].rate_share = all[pod].rate_share.min(left);
            continue;
        }
        let Pod { switches, parent, uplinks, .. } = &fabric.pods[pod];
        let (from, to) = fabric.ends(link);
        let above = fabric.pods[parent.expect("it has uplinks")].switches.len();
        for (to, count) in [(None, uplinks / switches.len()), (Some(to), uplinks / above)] {
            sets.entry((pod, from, to)).or_insert([0, count])[0] += 1;
        }
    }
    // The rest of a set take on its dead links' traffic. One that is all dead is avoided.
    for ((pod, ..), [dead, count]) in sets.into_iter().filter(|(_, [dead, all])| dead < all) {
        all[pod].rate_share = all[pod].rate_share.min(1.0 - dead as f64 / count as f64);
    }
    if router.sight != Sight::WholeWay || router.routing == Routing::Static {
        for (own, pod) in all.iter_mut().zip(&fabric.pods) {
            own.capacity = own.capacity.min(own.rate_share * pod.uplinks as f64);
        }
    }
    all
}
