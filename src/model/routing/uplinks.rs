//! What faults have left of each pod's uplinks.

use rustc_hash::FxHashMap;

use super::{Router, Sight, UplinkPool};
use crate::model::cluster::Pod;
use crate::model::scenario::Routing;

#[derive(Clone, Debug)]
pub struct UplinksLeft {
    /// In whole links, to the routing in use.
    pub capacity: f64,
    /// The part of a healthy link's rate that the busiest keeps, if traffic is routed obliviously.
    pub rate_share: f64,
    /// The part that is left of each set of uplinks: of a leaf's to each spine, or of all those of
    /// each switch of a higher pod. It is empty if they are whole.
    by_spine: Vec<f64>,
}

impl UplinksLeft {
    fn of_spine(&self, spine: usize) -> f64 {
        self.by_spine.get(spine).copied().unwrap_or(1.0)
    }
}

impl Router {
    /// Whether traffic leaves a weak way for the others, packet by packet. If not, the rate of all
    /// depends on where a few dead links happen to meet, which pools cannot show.
    pub fn evens_out_damage(&self) -> bool {
        self.sight == Sight::WholeWay && self.routing.is_per_packet()
    }

    /// How many times as much traffic between two leaves loads their pools as it would if it could
    /// use all that is left of each: a spine that one leaf has lost is of no use to the other
    /// either. They are in the order of [`Self::pools`], for the two lowest tiers.
    pub fn crowding(&self, leaves: [usize; 2], epoch: usize) -> [f64; 4] {
        let pods = &self.fabric.pods;
        let (true, [Some(near), Some(far)]) =
            (self.pools_damage, leaves.map(|leaf| pods[leaf].parent))
        else {
            return [1.0; 4];
        };
        let left = self.uplinks(epoch);
        let ends = leaves.map(|leaf| &left[leaf]);
        let spines = pods[near].switches.len();
        let sees = self.sight == Sight::WholeWay;
        // What a spine's uplinks have for each leaf, over what that leaf has to the spine.
        let spine_ratio =
            pods[near].uplinks as f64 / (pods[near].leaves * pods[leaves[0]].uplinks) as f64;
        let mut total = 0.0;
        let mut busiest = [0.0_f64; 3];
        let mut all_above = 0.0;
        for spine in 0..spines {
            let [up, down] = ends.map(|end| end.of_spine(spine));
            let above = if near == far {
                1.0
            } else {
                left[near].of_spine(spine) * left[far].of_spine(spine)
            };
            all_above += above;
            if up.min(down).min(above) < 1e-9 {
                continue;
            }
            let weight = match sees {
                true if near != far => up.min(down).min(above * spine_ratio),
                true => up.min(down),
                false => up,
            };
            total += weight;
            for (most, left) in busiest.iter_mut().zip([up, down, above]) {
                *most = most.max(weight / left);
            }
        }
        if total == 0.0 {
            return [1.0; 4];
        }
        // The spines that leaves have lost differ, and so even out in the tier above.
        let usable_above = if sees { all_above / spines as f64 } else { 1.0 / busiest[2] };
        let usable = [
            total / busiest[0] / spines as f64,
            total / busiest[1] / spines as f64,
            usable_above,
            usable_above,
        ];
        let owners = [leaves[0], leaves[1], near, far];
        std::array::from_fn(|place| {
            let pod = owners[place];
            (left[pod].capacity / (usable[place] * pods[pod].uplinks as f64)).max(1.0)
        })
    }
}

/// By pod.
pub fn left(router: &Router, epoch: usize) -> Vec<UplinksLeft> {
    let fabric = &router.fabric;
    let whole = |pod: &Pod| UplinksLeft {
        capacity: pod.uplinks as f64,
        rate_share: 1.0,
        by_spine: Vec::new(),
    };
    let mut all: Vec<UplinksLeft> = fabric.pods.iter().map(whole).collect();
    // Of the links from one switch, or between two: how many are dead, and how many there are.
    let mut sets = FxHashMap::<_, [usize; 2]>::default();
    for (&link, left) in &fabric.epochs[epoch].damage {
        let Some(UplinkPool { pod, upward: true }) = router.pool_of(link) else { continue };
        let left = left.map(|left| left.gbs() / fabric.graph[link].rate.gbs());
        all[pod].capacity -= 1.0 - left.unwrap_or(0.0);
        let Pod { switches, parent, uplinks, leaves, .. } = &fabric.pods[pod];
        let (from, to) = fabric.ends(link);
        let upper = &fabric.pods[parent.expect("it has uplinks")].switches;
        let is_leaf = *leaves == 1 && fabric.switch(from).is_some_and(|own| own.tier == 0);
        let (spines, spine) = if is_leaf { (upper, to) } else { (switches, from) };
        let place = spines.iter().position(|&own| own == spine).expect("a pod has its switches");
        all[pod].by_spine.resize(spines.len(), 1.0);
        all[pod].by_spine[place] -=
            (1.0 - left.unwrap_or(0.0)) * spines.len() as f64 / *uplinks as f64;
        if let Some(left) = left {
            all[pod].rate_share = all[pod].rate_share.min(left);
            continue;
        }
        let above = upper.len();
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
