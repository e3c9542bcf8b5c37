//! The order in which each stage runs its passes, and when each can start.

use super::layer::LayerPass;
use crate::model::scenario::job::Schedule;

/// One micro batch's pass through one of the model's parts.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    /// From the embedding on. There are as many as stages times chunks.
    pub part: usize,
    pub micro_batch: usize,
}

/// What a stage does next. DualPipe runs a forward pass and a backward one as one task, and
/// leaves some weight gradients to tasks that have neither.
#[derive(Clone, Copy, Debug, Default)]
pub struct Task {
    pub forward: Option<Pass>,
    pub backward: Option<Pass>,
    pub defers_weights: bool,
}

impl Task {
    pub fn passes(&self) -> impl Iterator<Item = (Pass, LayerPass)> + use<> {
        let backward = if self.defers_weights {
            LayerPass::BackwardWithoutWeights
        } else {
            LayerPass::Backward
        };
        let forward = self.forward.map(|pass| (pass, LayerPass::Forward));
        forward.into_iter().chain(self.backward.map(|pass| (pass, backward)))
    }

    fn forward(pass: Pass) -> Self {
        Self { forward: Some(pass), ..Self::default() }
    }

    fn backward(pass: Pass) -> Self {
        Self { backward: Some(pass), ..Self::default() }
    }
}

pub struct Pipeline {
    /// By stage.
    pub tasks: Vec<Vec<Task>>,
    pub parts: usize,
    pub micro_batches: usize,
    /// A stage for each task, in an order in which every task follows those that it waits for.
    pub order: Vec<usize>,
}

impl Pipeline {
    /// With several chunks, the micro batches must be fewer than the stages or a multiple of them. DualPipe's must be even.
    pub fn new(schedule: Schedule, stages: usize, chunks: usize, micro_batches: usize) -> Self {
        let of_stage = |stage| match schedule {
            Schedule::DualPipe => from_both_ends(stage, stages, micro_batches),
            _ => alternating(stage, stages, chunks, micro_batches),
        };
        let tasks = (0..stages).map(of_stage).collect();
        let pipeline = Self { tasks, parts: stages * chunks, micro_batches, order: Vec::new() };
        Self { order: pipeline.find_order(), ..pipeline }
    }

    /// A task's micro batches, each with how many passes it has made before, out and back.
    fn turns(&self, task: &Task) -> impl Iterator<Item = (usize, usize)> + use<> {
        let forward = task.forward.map(|pass| (pass.micro_batch, pass.part));
        let backward = task.backward.map(|pass| (pass.micro_batch, 2 * self.parts - 1 - pass.part));
        forward.into_iter().chain(backward)
    }

    fn find_order(&self) -> Vec<usize> {
        let mut made = vec![0; self.micro_batches];
        let mut done = vec![0; self.tasks.len()];
        let mut order = Vec::new();
        let all: usize = self.tasks.iter().map(Vec::len).sum();
        while order.len() < all {
            let before = order.len();
            for stage in (0..self.tasks.len()).chain((0..self.tasks.len()).rev()) {
                while let Some(task) = self.tasks[stage].get(done[stage])
                    && self.turns(task).all(|(micro_batch, turn)| made[micro_batch] == turn)
                {
                    self.turns(task).for_each(|(micro_batch, _)| made[micro_batch] += 1);
                    done[stage] += 1;
                    order.push(stage);
                }
            }
            assert!(order.len() > before, "no schedule waits for itself");
        }
        order
    }

    /// By stage, each task's start and end. A pass reaches the next part after `in_transit`.
    pub fn run(
        &self,
        ready: impl Fn(usize) -> f64,
        duration: impl Fn(&Task) -> f64,
        in_transit: f64,
    ) -> Vec<Vec<[f64; 2]>> {
        let mut arrives = vec![0.0; self.micro_batches];
        let mut spans: Vec<Vec<[f64; 2]>> =
            self.tasks.iter().map(|own| Vec::with_capacity(own.len())).collect();
        for &stage in &self.order {
            let spans = &mut spans[stage];
            let task = &self.tasks[stage][spans.len()];
            let free = spans.last().map_or_else(|| ready(stage), |last| last[1]);
            let start = self.turns(task).map(|own| arrives[own.0]).fold(free, f64::max);
            let end = start + duration(task);
            for (micro_batch, turn) in self.turns(task) {
                // The last part turns round on its own GPU.
                arrives[micro_batch] = end + if turn + 1 == self.parts { 0.0 } else { in_transit };
            }
            spans.push([start, end]);
        }
        spans
    }
}

/// Some forward passes, then one forward and one backward in turn. With several chunks, it takes
/// as many micro batches as there are stages through one chunk before the next.
fn alternating(stage: usize, stages: usize, chunks: usize, micro_batches: usize) -> Vec<Task> {
    let passes = chunks * micro_batches;
    let round = stages.min(micro_batches);
    let pass = |turn: usize, is_backward: bool| {
        let chunk = turn / round % chunks;
        let chunk = if is_backward { chunks - 1 - chunk } else { chunk };
        Pass {
            part: chunk * stages + stage,
            micro_batch: turn / (round * chunks) * round + turn % round,
        }
    };
    let later = stages - 1 - stage;
    let warm_up = match chunks {
        1 => later,
        _ if micro_batches < stages => passes,
        _ => 2 * later + (chunks - 1) * stages,
    };
    let warm_up = warm_up.min(passes);
    let mut tasks = Vec::from_iter((0..warm_up).map(|turn| Task::forward(pass(turn, false))));
    for turn in 0..passes {
        tasks.extend((warm_up + turn < passes).then(|| Task::forward(pass(warm_up + turn, false))));
        tasks.push(Task::backward(pass(turn, true)));
    }
    tasks
}

/// DualPipe. Half the micro batches enter at each end. A stage's `near` ones are those that entered at its own.
fn from_both_ends(stage: usize, stages: usize, micro_batches: usize) -> Vec<Task> {
    const NEAR: usize = 0;
    const FAR: usize = 1;
    let depth = stage.min(stages - 1 - stage);
    let to_middle = stages / 2 - 1 - depth;
    let each_way = micro_batches / 2;
    let mut made = [[0; 2]; 2];
    let mut tasks = Vec::new();
    let mut add = |forward: Option<usize>, backward: Option<usize>, defers_weights: bool| {
        let mut pass = |direction: usize, side: usize| {
            let entered_at_first = (side == NEAR) == (stage < stages / 2);
            made[direction][side] += 1;
            let micro_batch =
                made[direction][side] - 1 + if entered_at_first { 0 } else { each_way };
            Pass { part: [depth, stages - 1 - depth][side], micro_batch }
        };
        let forward = forward.map(|side| pass(0, side));
        tasks.push(Task { forward, backward: backward.map(|side| pass(1, side)), defers_weights });
    };
    (0..2 * to_middle).for_each(|_| add(Some(NEAR), None, false));
    (0..2 * (depth + 1)).for_each(|turn| add(Some([NEAR, FAR][turn % 2]), None, false));
    for _ in 0..to_middle {
        add(None, Some(FAR), true);
        add(None, None, false);
        add(Some(FAR), None, false);
    }
    for _ in 0..each_way + depth + 1 - stages {
        add(Some(NEAR), Some(FAR), false);
        add(Some(FAR), Some(NEAR), false);
    }
    for _ in 0..to_middle {
        add(None, Some(FAR), false);
        add(Some(FAR), Some(NEAR), false);
    }
    (0..2 * (depth + 1)).for_each(|turn| add(None, Some([FAR, NEAR][turn % 2]), turn > depth));
    for _ in 0..to_middle {
        add(None, None, false);
        add(None, Some(NEAR), true);
    }
    (0..=depth).for_each(|_| add(None, None, false));
    tasks
}
