//! The narrowest cut between some leaf groups and the others, by Dinic's algorithm. Unlike
//! petgraph's, each search touches only the part of the network near those groups, so that
//! thousands of cuts in a large fabric cost about as much as a few passes over it.

use super::network::CapacityGraph;

const UNREACHED: usize = usize::MAX;

/// A trunk of a cut, and its end on the side of the chosen groups.
#[derive(Clone, Copy)]
pub struct Crossing {
    pub trunk: usize,
    pub inner: usize,
}

pub struct MinCut<'a> {
    network: &'a CapacityGraph,
    /// By trunk, in whole kB/s, so that a full one is recognised exactly.
    capacity: Vec<i64>,
    /// By trunk, from its first end to its second.
    flow: Vec<i64>,
    loaded: Vec<usize>,
    /// By vertex: its steps from the chosen groups, and the first neighbour that is still untried.
    level: Vec<usize>,
    untried: Vec<usize>,
    reached: Vec<usize>,
    /// How many trunks have been looked at.
    pub work: usize,
}

impl<'a> MinCut<'a> {
    pub fn new(network: &'a CapacityGraph) -> Self {
        Self {
            network,
            capacity: network.trunks.iter().map(|own| (own.gbs() * 1e6).ceil() as i64).collect(),
            flow: vec![0; network.trunks.len()],
            loaded: Vec::new(),
            level: vec![UNREACHED; network.heights.len()],
            untried: vec![0; network.heights.len()],
            reached: Vec::new(),
            work: 0,
        }
    }

    pub fn around(&mut self, groups: &[usize]) -> Vec<Crossing> {
        for trunk in self.loaded.drain(..) {
            self.flow[trunk] = 0;
        }
        while let Some(depth) = self.search(groups) {
            for &group in groups {
                while self.augment(group, depth) {}
            }
        }
        let mut cut = Vec::new();
        for &inner in &self.reached {
            for &(trunk, outer) in &self.network.neighbours[inner] {
                if self.level[outer] == UNREACHED {
                    cut.push(Crossing { trunk, inner });
                }
            }
        }
        cut
    }

    fn direction(&self, trunk: usize, from: usize) -> i64 {
        if self.network.trunks[trunk].ends[0] == from { 1 } else { -1 }
    }

    fn spare(&self, trunk: usize, from: usize) -> i64 {
        self.capacity[trunk] - self.direction(trunk, from) * self.flow[trunk]
    }

    /// Gives levels to what spare capacity reaches. Returns that of the nearest other group.
    fn search(&mut self, groups: &[usize]) -> Option<usize> {
        for vertex in self.reached.drain(..) {
            self.level[vertex] = UNREACHED;
            self.untried[vertex] = 0;
        }
        for &group in groups {
            self.level[group] = 0;
            self.reached.push(group);
        }
        let mut depth = None;
        let mut done = 0;
        while let Some(&vertex) = self.reached.get(done) {
            if Some(self.level[vertex]) == depth {
                break;
            }
            done += 1;
            self.work += self.network.neighbours[vertex].len();
            for &(trunk, next) in &self.network.neighbours[vertex] {
                if self.level[next] == UNREACHED && self.spare(trunk, vertex) > 0 {
                    self.level[next] = self.level[vertex] + 1;
                    self.reached.push(next);
                    if self.network.is_group(next) {
                        depth = Some(self.level[next]);
                    }
                }
            }
        }
        depth
    }

    /// Fills one shortest way to another group. Returns whether there was one.
    fn augment(&mut self, group: usize, depth: usize) -> bool {
        let mut path: Vec<(usize, usize)> = Vec::new();
        let mut vertex = group;
        while path.len() < depth || !self.network.is_group(vertex) {
            self.work += 1;
            let onward = self.network.neighbours[vertex].get(self.untried[vertex]);
            if let Some(&(trunk, next)) = onward.filter(|_| path.len() < depth) {
                if self.level[next] == path.len() + 1 && self.spare(trunk, vertex) > 0 {
                    path.push((trunk, vertex));
                    vertex = next;
                    continue;
                }
            } else {
                let Some((_, before)) = path.pop() else { return false };
                vertex = before;
            }
            self.untried[vertex] += 1;
        }
        let least = path.iter().map(|&(trunk, from)| self.spare(trunk, from)).min().unwrap_or(0);
        for (trunk, from) in path {
            self.flow[trunk] += self.direction(trunk, from) * least;
            self.loaded.push(trunk);
        }
        true
    }
}
