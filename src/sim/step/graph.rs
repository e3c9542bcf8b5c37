//! Compute and calls with their dependencies. What runs at once on a GPU shares it.

use smallvec::SmallVec;

/// What a piece of work keeps busy. Calls that use the same links share them evenly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Busy {
    Cores,
    NvLink,
    Network,
    /// It only passes time.
    Nothing,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub stage: usize,
    pub busy: Busy,
    /// With its GPU to itself.
    pub seconds: f64,
    followers: SmallVec<[u32; 2]>,
    inputs: u32,
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
}

impl Graph {
    pub fn add(
        &mut self,
        stage: usize,
        busy: Busy,
        seconds: f64,
        after: impl IntoIterator<Item = usize>,
    ) -> usize {
        let own = self.nodes.len();
        let mut inputs = 0;
        for input in after {
            self.nodes[input].followers.push(own as u32);
            inputs += 1;
        }
        self.nodes.push(Node { stage, busy, seconds, followers: SmallVec::new(), inputs });
        own
    }

    /// Each node's start and end. While compute and a call both run, they take `slowdowns` times as long.
    pub fn run(&self, slowdowns: [f64; 2]) -> Vec<[f64; 2]> {
        let nodes = &self.nodes;
        let stages = nodes.iter().map(|node| node.stage + 1).max().unwrap_or(0);
        // By stage and by what they keep busy.
        let mut counts = vec![[0_u32; 4]; stages];
        let mut unmet = Vec::from_iter(nodes.iter().map(|node| node.inputs));
        let mut ready = Vec::from_iter((0..nodes.len()).filter(|&own| unmet[own] == 0));
        let mut running: Vec<(usize, f64)> = Vec::new();
        let mut spans = vec![[0.0; 2]; nodes.len()];
        let mut now = 0.0;
        while !(ready.is_empty() && running.is_empty()) {
            for own in ready.drain(..) {
                counts[nodes[own].stage][nodes[own].busy as usize] += 1;
                spans[own][0] = now;
                running.push((own, nodes[own].seconds));
            }
            let stretch = |own: usize| {
                let counts = counts[nodes[own].stage];
                let [cores, nvlink, network, _] = counts;
                match nodes[own].busy {
                    Busy::Cores if nvlink + network > 0 => slowdowns[0],
                    Busy::Cores | Busy::Nothing => 1.0,
                    links => {
                        f64::from(counts[links as usize])
                            * if cores > 0 { slowdowns[1] } else { 1.0 }
                    }
                }
            };
            let passed = running
                .iter()
                .map(|&(own, left)| left * stretch(own))
                .fold(f64::INFINITY, f64::min);
            now += passed;
            for (own, left) in &mut running {
                let stretch = stretch(*own);
                *left = if *left * stretch > passed { *left - passed / stretch } else { 0.0 };
            }
            for (own, _) in running.extract_if(.., |own| own.1 <= 0.0) {
                counts[nodes[own].stage][nodes[own].busy as usize] -= 1;
                spans[own][1] = now;
                for follower in nodes[own].followers.iter().map(|&own| own as usize) {
                    unmet[follower] -= 1;
                    ready.extend((unmet[follower] == 0).then_some(follower));
                }
            }
        }
        spans
    }
}
