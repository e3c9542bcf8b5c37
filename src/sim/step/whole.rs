//! The whole graph of a step, with every layer of every pass. It draws a small job's timeline,
//! and is what the quicker [`PricedJob::run`] is held against.

use std::collections::BTreeMap;

use super::PricedJob;
use super::graph::{Busy, Graph};
use super::layer::{Chain, LayerPass, Traffic};
use super::pipeline::{Pipeline, Task};
use super::timeline::{Conditions, Timeline};
use crate::model::scenario::job::Dimension;

pub struct WholeStep {
    pub timeline: Timeline,
    /// Each one's stage, its dimension, and its start and end.
    pub calls: Vec<(usize, Dimension, [f64; 2])>,
}

/// What one stage has been given so far.
#[derive(Default)]
struct Stage {
    last: Option<usize>,
    /// The first and the last node of each task.
    tasks: Vec<[usize; 2]>,
    /// Its gathering of weights runs from the start, layer by layer, and its reducing as gradients are ready.
    gathering: Option<usize>,
    reducing: Option<usize>,
    /// By part and direction: the passes that are still to be made, of how many.
    passes: BTreeMap<(usize, usize), [usize; 2]>,
}

impl Stage {
    fn of(tasks: &[Task]) -> Self {
        let mut passes = BTreeMap::<_, [usize; 2]>::new();
        for (own, pass) in tasks.iter().flat_map(Task::passes) {
            passes
                .entry((own.part, pass.direction()))
                .or_default()
                .iter_mut()
                .for_each(|count| *count += 1);
        }
        Self { passes, ..Self::default() }
    }
}

impl PricedJob {
    pub fn whole_step(&self, pipeline: &Pipeline, conditions: Conditions) -> WholeStep {
        let compute = conditions.compute;
        let layers = self.job.model.layers.div_ceil(pipeline.parts);
        let scale = self.job.model.layers as f64 / (pipeline.parts * layers) as f64;
        let for_host = LayerPass::ALL
            .map(|pass| self.layer_s(conditions, pass, None))
            .map(|[gpu, all]| all - gpu);
        let send = self.traffic(conditions, Dimension::Pipeline, |_| 1.0);
        let (mut graph, mut calls) = (Graph::default(), Vec::new());
        let mut stages = Vec::from_iter(pipeline.tasks.iter().map(|tasks| Stage::of(tasks)));
        // What a job does not overlap, every stage does before its first pass and after its last.
        let block =
            |stages: &mut [Stage], graph: &mut Graph, calls: &mut Vec<_>, direction: usize| {
                for (index, stage) in stages.iter_mut().enumerate() {
                    let mut chain = Chain { graph, calls, stage: index, last: stage.last };
                    chain.wait_for(stage.reducing);
                    chain.block_on(self.data_traffic(conditions, index, direction));
                    stage.last = chain.last;
                }
            };
        block(&mut stages, &mut graph, &mut calls, 0);
        stages.iter_mut().for_each(|stage| stage.gathering = stage.last);
        let mut arrivals = vec![None; pipeline.micro_batches];
        for &index in &pipeline.order {
            let stage = &mut stages[index];
            let task = &pipeline.tasks[index][stage.tasks.len()];
            let inputs =
                task.passes().flat_map(|own| arrivals[own.0.micro_batch]).chain(stage.last);
            let first = graph.add(index, Busy::Nothing, 0.0, inputs);
            let mut chain =
                Chain { graph: &mut graph, calls: &mut calls, stage: index, last: Some(first) };
            let buckets = (layers * stage.passes.len() / 2) as f64;
            for (own, pass) in task.passes() {
                let direction = pass.direction();
                let all = self.data_traffic(conditions, index, direction);
                let bucket = Traffic { seconds: all.seconds / buckets, ..all };
                let [left, count] =
                    stage.passes.get_mut(&(own.part, direction)).expect("it was counted");
                let [is_first, is_last] = [left == count, *left == 1];
                *left -= 1;
                let logits = self.logits_of(own.part, pipeline.parts) * compute.logits[direction];
                chain.then(Busy::Cores, logits * direction as f64);
                for _ in 0..layers {
                    if is_first && direction == 0 {
                        let mut ahead = Chain {
                            graph: chain.graph,
                            calls: chain.calls,
                            stage: index,
                            last: None,
                        };
                        stage.gathering = ahead.start(bucket, stage.gathering);
                        chain.wait_for(stage.gathering);
                    }
                    self.add_layer(&mut chain, conditions, pass, scale);
                    chain.then(Busy::Nothing, scale * for_host[pass as usize]);
                    if is_last && direction == 1 {
                        stage.reducing = chain.start(bucket, stage.reducing);
                    }
                }
                chain.then(Busy::Cores, logits * (1 - direction) as f64);
                chain.block_on(send);
                let sent = chain.start(send, None);
                // The last part turns round on its own GPU.
                let turns_round = direction == 0 && own.part + 1 == pipeline.parts;
                arrivals[own.micro_batch] = sent.filter(|_| !turns_round).or(chain.last);
            }
            if task.passes().next().is_none() {
                chain.then(Busy::Cores, scale * layers as f64 * compute.weight_gradient);
            }
            stage.last = chain.last;
            stage.tasks.push([first, chain.last.unwrap_or(first)]);
        }
        block(&mut stages, &mut graph, &mut calls, 1);
        let spans = graph.run(conditions.overlap.slowdowns);
        let ends = stages.iter().flat_map(|stage| stage.last);
        let of_stage = |stage: &Stage| {
            stage.tasks.iter().map(|&[first, last]| [spans[first][0], spans[last][1]]).collect()
        };
        WholeStep {
            timeline: Timeline {
                seconds: ends.map(|node| spans[node][1]).fold(0.0, f64::max) + compute.optimizer,
                spans: stages.iter().map(of_stage).collect(),
            },
            calls: calls
                .into_iter()
                .map(|(node, dimension)| (graph.nodes[node].stage, dimension, spans[node]))
                .collect(),
        }
    }
}
