//! The links between switches that routes may take, and how far each switch is from each other.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::OnceLock;

use petgraph::graph::EdgeIndex;

use crate::model::cluster::Fabric;

pub const UNREACHABLE: u16 = u16::MAX;
/// One search serves as many targets as a word has bits.
const AT_ONCE: usize = u64::BITS as usize;
/// What a dragonfly's global link counts for, so that local, global, local beats two global links.
const GLOBAL_LENGTH: u16 = 3;

pub struct Map {
    /// In a dragonfly, each switch's group. Otherwise it is empty, and every link counts as 1.
    groups: Vec<usize>,
    /// By switch: each link and the switch that it leads to, in the order in which they were cabled.
    pub links: Vec<Vec<(EdgeIndex, u32)>>,
    /// By group of targets, then by target and by switch.
    distances: Vec<OnceLock<Vec<u16>>>,
}

impl Map {
    pub fn new(fabric: &Fabric, is_dragonfly: bool, is_usable: impl Fn(EdgeIndex) -> bool) -> Self {
        let mut links = vec![Vec::new(); fabric.switches.len()];
        for link in fabric.graph.edge_indices() {
            let (from, to) = fabric.ends(link);
            if let Some((from, to)) =
                fabric.switch_index(from).zip(fabric.switch_index(to)).filter(|_| is_usable(link))
            {
                links[from].push((link, to as u32));
            }
        }
        let groups = fabric.switches.iter().filter(|_| is_dragonfly).map(|switch| switch.group);
        let distances = vec![OnceLock::new(); links.len().div_ceil(AT_ONCE)];
        Self { groups: groups.collect(), distances, links }
    }

    fn length(&self, from: usize, to: usize) -> u16 {
        if self.groups.get(from) == self.groups.get(to) { 1 } else { GLOBAL_LENGTH }
    }

    /// A switch's links that lie on a shortest way to where the `distances` are from.
    pub fn onward<'a>(
        &'a self,
        switch: usize,
        distances: &'a [u16],
    ) -> impl Iterator<Item = (EdgeIndex, u32)> + 'a {
        self.links[switch].iter().copied().filter(move |&(_, next)| {
            let next = next as usize;
            distances[next].checked_add(self.length(switch, next)) == Some(distances[switch])
        })
    }

    fn search_by_length(&self, target: usize) -> Vec<u16> {
        let mut distances = vec![UNREACHABLE; self.links.len()];
        let mut nearest = BinaryHeap::from([Reverse((0, target))]);
        distances[target] = 0;
        while let Some(Reverse((distance, switch))) = nearest.pop() {
            for next in self.links[switch].iter().map(|&(_, next)| next as usize) {
                let further = self.length(switch, next).saturating_add(distance);
                if further < distances[next] {
                    distances[next] = further;
                    nearest.push(Reverse((further, next)));
                }
            }
        }
        distances
    }

    /// Every switch's distance in links from one of them.
    pub fn distances(&self, target: usize) -> &[u16] {
        let group = target / AT_ONCE;
        let count = self.links.len();
        &self.distances[group].get_or_init(|| self.search(group * AT_ONCE))
            [target % AT_ONCE * count..][..count]
    }

    /// Breadth first, with a bit for each target from `first` on.
    fn search(&self, first: usize) -> Vec<u16> {
        let count = self.links.len();
        if !self.groups.is_empty() {
            return (first..count)
                .take(AT_ONCE)
                .flat_map(|own| self.search_by_length(own))
                .collect();
        }
        let mut distances = vec![UNREACHABLE; AT_ONCE.min(count - first) * count];
        let mut seen = vec![0u64; count];
        let mut frontier: Vec<(usize, u64)> =
            (first..count).take(AT_ONCE).map(|target| (target, 1 << (target - first))).collect();
        let mut arriving = vec![0u64; count];
        let mut touched = Vec::new();
        for distance in 0..UNREACHABLE {
            for &(switch, targets) in &frontier {
                seen[switch] |= targets;
                let each = std::iter::successors(Some(targets), |left| {
                    Some(left & (left - 1)).filter(|&left| left > 0)
                });
                for left in each {
                    distances[left.trailing_zeros() as usize * count + switch] = distance;
                }
                for &(_, next) in &self.links[switch] {
                    if arriving[next as usize] == 0 {
                        touched.push(next as usize);
                    }
                    arriving[next as usize] |= targets;
                }
            }
            frontier = touched
                .drain(..)
                .map(|switch| (switch, std::mem::take(&mut arriving[switch]) & !seen[switch]))
                .filter(|own| own.1 > 0)
                .collect();
            if frontier.is_empty() {
                break;
            }
        }
        distances
    }
}
