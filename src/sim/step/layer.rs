//! One layer's pass as a graph: its compute in order, and each call beside the work that does not wait for it.

use super::calls::Moment;
use super::graph::{Busy, Graph};
use super::timeline::Conditions;
use super::{PricedJob, coupled};
use crate::model::scenario::job::Dimension;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LayerPass {
    Forward,
    Backward,
    /// DualPipe leaves some weight gradients for later.
    BackwardWithoutWeights,
}

impl LayerPass {
    pub const ALL: [Self; 3] = [Self::Forward, Self::Backward, Self::BackwardWithoutWeights];

    pub fn direction(self) -> usize {
        usize::from(self != Self::Forward)
    }
}

/// Some calls of one dimension, made one after another.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub dimension: Dimension,
    pub busy: Busy,
    pub seconds: f64,
    /// The part of them that runs beside compute. The GPU waits for the rest.
    pub share: f64,
}

/// Adds to a graph what one stage does, in order.
pub struct Chain<'a> {
    pub graph: &'a mut Graph,
    /// The nodes that are calls.
    pub calls: &'a mut Vec<(usize, Dimension)>,
    pub stage: usize,
    pub last: Option<usize>,
}

impl Chain<'_> {
    pub fn then(&mut self, busy: Busy, seconds: f64) {
        if seconds > 0.0 {
            self.last = Some(self.graph.add(self.stage, busy, seconds, self.last));
        }
    }

    pub fn wait_for(&mut self, node: Option<usize>) {
        if let Some(node) = node {
            self.last = Some(self.graph.add(
                self.stage,
                Busy::Nothing,
                0.0,
                self.last.into_iter().chain([node]),
            ));
        }
    }

    /// Makes the part of some traffic for which the GPU waits.
    pub fn block_on(&mut self, traffic: Traffic) {
        let before = self.last;
        self.then(traffic.busy, traffic.seconds * (1.0 - traffic.share));
        self.calls.extend(
            self.last.filter(|_| self.last != before).map(|node| (node, traffic.dimension)),
        );
    }

    /// Starts its other part, behind any that is `queued`, and goes on.
    pub fn start(&mut self, traffic: Traffic, queued: Option<usize>) -> Option<usize> {
        let seconds = traffic.seconds * traffic.share;
        let node = (seconds > 0.0).then(|| {
            self.graph.add(self.stage, traffic.busy, seconds, self.last.into_iter().chain(queued))
        });
        self.calls.extend(node.map(|node| (node, traffic.dimension)));
        node.or(queued)
    }

    fn compute_beside(&mut self, seconds: f64, traffic: Traffic) {
        self.block_on(traffic);
        let call = self.start(traffic, None);
        self.then(Busy::Cores, seconds);
        self.wait_for(call);
    }
}

impl PricedJob {
    /// The calls for which `count` gives a number.
    pub(super) fn traffic(
        &self,
        conditions: Conditions,
        dimension: Dimension,
        count: impl Fn(Moment) -> f64,
    ) -> Traffic {
        let share = self.overlap_of(conditions, dimension).share;
        let mut traffic = Traffic { dimension, busy: Busy::NvLink, seconds: 0.0, share };
        for (place, call) in
            self.calls.iter().enumerate().filter(|own| own.1.group.dimension() == dimension)
        {
            let seconds = count(call.moment) * conditions.seconds[place];
            traffic.seconds += seconds;
            if seconds > 0.0 && self.prices[place].uses_network {
                traffic.busy = Busy::Network;
            }
        }
        traffic
    }

    /// `scale` is how many layers it stands for.
    pub(super) fn add_layer(
        &self,
        chain: &mut Chain,
        conditions: Conditions,
        pass: LayerPass,
        scale: f64,
    ) {
        let compute = conditions.compute.scaled(scale);
        let direction = pass.direction();
        let in_layer = |dimension, weights: [f64; 2]| {
            self.traffic(conditions, dimension, |moment| match moment {
                Moment::Layer(counts) => scale * (counts[0] * weights[0] + counts[1] * weights[1]),
                _ => 0.0,
            })
        };
        let own = [[1.0, 0.0], [0.0, 1.0]][direction];
        // Experts' exchanges hide behind a micro batch that goes the other way, so the two passes pool them.
        let both = compute.layer[0] + compute.layer[1];
        let is_pooled = self.job.overlaps.contains(&Dimension::Expert) && both > 0.0;
        let experts = if is_pooled { [compute.layer[direction] / both; 2] } else { own };
        // FSDP fetches the next layer's weights beside this one.
        let outer = [in_layer(Dimension::Expert, experts), in_layer(Dimension::Data, own)];
        outer.iter().for_each(|&traffic| chain.block_on(traffic));
        let outer = outer.map(|traffic| chain.start(traffic, None));
        chain.compute_beside(compute.attention[direction], in_layer(Dimension::Context, own));
        let weights = direction as f64 * compute.weight_gradient;
        let matmuls = compute.layer[direction] - compute.attention[direction] - weights;
        chain.compute_beside(matmuls, in_layer(Dimension::Tensor, own));
        let of_gradient =
            |moment| if let Moment::WeightGradient(count) = moment { scale * count } else { 0.0 };
        let beside = Traffic {
            share: conditions.overlap.share,
            ..self.traffic(conditions, Dimension::Tensor, of_gradient)
        };
        match pass {
            LayerPass::Forward => {}
            LayerPass::Backward => chain.compute_beside(weights, beside),
            LayerPass::BackwardWithoutWeights => chain.compute_beside(0.0, beside),
        }
        outer.into_iter().for_each(|call| chain.wait_for(call));
    }

    /// The time that the GPU takes, and the longer one with the host, which runs ahead where it can,
    /// and with any traffic that runs `beside` it.
    pub(super) fn layer_s(
        &self,
        conditions: Conditions,
        pass: LayerPass,
        beside: Option<Traffic>,
    ) -> [f64; 2] {
        let mut graph = Graph { nodes: Vec::with_capacity(16) };
        let mut chain = Chain { graph: &mut graph, calls: &mut Vec::new(), stage: 0, last: None };
        let beside = beside.and_then(|traffic| chain.start(traffic, None));
        self.add_layer(&mut chain, conditions, pass, 1.0);
        let last = chain.last;
        let spans = graph.run(conditions.overlap.slowdowns);
        let [on_gpu, beside] = [last, beside].map(|node| node.map_or(0.0, |node| spans[node][1]));
        [on_gpu, coupled(on_gpu, conditions.compute.host[pass.direction()]).max(beside)]
    }
}
