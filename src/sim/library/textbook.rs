//! The classic algorithms, as the textbooks have them: one message at a time, and no channels.

use std::sync::Arc;

use super::forest::{self, After};
use super::pattern::Pattern;
use super::plain::{self, PathChoice, PlainRanks};
use super::steps::{Portions, Program, Steps};
use super::{Note, PartialSchedule, Planner, Shortcut, check_pairs};
use crate::base::error::{Error, Result};
use crate::base::units::Bytes;
use crate::model::algorithm::Algorithm::{
    self, Butterfly, Direct, HalvingDoubling, ParameterServer, TextbookRing, TextbookTree,
};
use crate::model::cluster::Cluster;
use crate::model::operation::Op;
use crate::model::scenario::Case;
use crate::sim::schedule::{Blocks, OnArrival, Ring, Schedule, Stage, Task, Transfer};
use crate::sim::workload::RankGroup;

const ALGORITHMS: [(&str, Algorithm); 6] = Algorithm::with_names([
    TextbookRing,
    TextbookTree,
    HalvingDoubling,
    Butterfly,
    ParameterServer,
    Direct,
]);

/// The default comes first.
fn possible(op: Op) -> &'static [Algorithm] {
    match op {
        Op::AllReduce => {
            &[TextbookRing, TextbookTree, HalvingDoubling, Butterfly, ParameterServer, Direct]
        }
        Op::AllGather | Op::ReduceScatter => &[TextbookRing, HalvingDoubling, Direct],
        Op::Broadcast | Op::Reduce => &[TextbookRing, TextbookTree, HalvingDoubling, Direct],
        _ => &[Direct],
    }
}

pub struct Textbook {
    plain_ranks: PlainRanks,
    algorithm: Algorithm,
    servers: Pattern,
    /// Every step of a ring is like the last, so it can be timed without a round for each step.
    is_regular: bool,
    notes: Vec<Note>,
}

impl Textbook {
    pub fn new(case: &Case, group: &RankGroup, cluster: &Cluster) -> Result<Self> {
        let mut notes = Vec::new();
        let plain_ranks = PlainRanks::new(case, group, cluster, &[], &mut notes)?;
        let possible = possible(case.op);
        let algorithm = plain::asked(case, &ALGORITHMS, possible)?.unwrap_or(possible[0]);
        let is_regular = case.division.is_even()
            && plain_ranks.message.is_none()
            && case.setup.library.plain.jitter.0 == 0;
        match (algorithm, case.op) {
            (Direct, Op::SendRecv | Op::Gather | Op::Scatter)
            | (TextbookRing, Op::Broadcast | Op::Reduce) => {}
            (Direct, _) => check_pairs("sending between all pairs", plain_ranks.ranks)?,
            (TextbookRing, _) if !is_regular => {
                check_pairs("a ring with splits, `message` or `jitter`", plain_ranks.ranks)?
            }
            (ParameterServer, _) if !group.has_servers() && case.servers > plain_ranks.ranks => {
                return Err(Error::bad_input(format!(
                    "`case.servers` is {}, but there are only {} ranks to serve",
                    case.servers, plain_ranks.ranks
                )));
            }
            (ParameterServer, _) if !group.has_servers() => {
                notes.push(Note::remark("there are no further nodes for the parameter servers, so the first ranks serve"));
            }
            _ => {}
        }
        let first = if group.has_servers() { plain_ranks.ranks } else { 0 };
        let servers = Pattern::Servers { workers: plain_ranks.ranks, first, count: case.servers };
        Ok(Self { plain_ranks, algorithm, servers, is_regular, notes })
    }

    /// One hop of a ring or a pipeline, into a sum of `blocks` blocks.
    fn hop(
        &self,
        from: usize,
        to: usize,
        bytes: Bytes,
        on_arrival: OnArrival,
        blocks: usize,
    ) -> Transfer {
        let mut send = self.plain_ranks.transfer(from, to, bytes, PathChoice::Nearest, 0);
        if on_arrival == OnArrival::Reduce {
            send.copy.task = Task::Plain { blocks: blocks as u32, arrivals: blocks as u32 - 1 };
        }
        Transfer { blocks: Blocks::Parts { first: 0, count: 1, on_arrival }, ..send }
    }

    fn rings(&self, size: Bytes) -> Vec<Stage> {
        let PlainRanks { op, ranks, .. } = self.plain_ranks;
        let steps = ranks as u32 - 1;
        let part = size.0.div_ceil(ranks as u64);
        let ring = |on_arrival: OnArrival| {
            let reduces = on_arrival == OnArrival::Reduce;
            let blocks = Blocks::Rotating {
                behind: reduces.into(),
                steps,
                reducing_steps: if reduces { steps } else { 0 },
            };
            let hop = |from: usize| Transfer {
                slices: steps,
                blocks,
                ..self.hop(from, (from + 1) % ranks, Bytes(part * u64::from(steps)), on_arrival, 2)
            };
            Stage::Ring(Ring { hops: (0..ranks).map(hop).collect(), lag: 1 })
        };
        let halves = [
            (OnArrival::Reduce, op != Op::AllGather),
            (OnArrival::Replace, op != Op::ReduceScatter),
        ];
        halves
            .into_iter()
            .filter(|&(_, is_needed)| is_needed)
            .map(|(on_arrival, _)| ring(on_arrival))
            .collect()
    }

    /// Up and down a tree with rank 0 at its root. With one child each, that is a chain.
    fn tree(&self, size: Bytes, children: usize) -> Stage {
        let PlainRanks { op, ranks, .. } = self.plain_ranks;
        let parents: Vec<Option<usize>> =
            (0..ranks).map(|rank| Some(rank.checked_sub(1)? / children)).collect();
        let send = |from: usize, to: usize, on_arrival: OnArrival| {
            self.hop(
                from,
                to,
                size,
                on_arrival,
                1 + children.min(ranks.saturating_sub(children * to + 1)),
            )
        };
        let mut hops = Vec::new();
        let mut ready = vec![After::new(); ranks];
        let order = match op {
            Op::Broadcast => (0..ranks).rev().collect(),
            _ => forest::sum_up(&mut hops, &parents, &mut ready, &send),
        };
        if op != Op::Reduce {
            forest::spread_down(&mut hops, &parents, &order, &mut ready, &send);
        }
        Stage::Pipeline(hops)
    }

    fn schedule(&self, size: Bytes, servers: Option<&[usize]>) -> Schedule {
        let streams = self.plain_ranks.streams(size, vec![self.stages(size, servers)]);
        Schedule { algorithm: self.algorithm, streams, ..Schedule::default() }
    }

    fn stages(&self, size: Bytes, servers: Option<&[usize]>) -> Vec<Stage> {
        let plain_ranks = &self.plain_ranks;
        let make_transfer = self.plain_ranks.make_transfer(PathChoice::Nearest, 0);
        let pattern = match (self.algorithm, plain_ranks.op) {
            (_, op) if op.is_point_to_point() => {
                return vec![plain_ranks.exchange(size, |bytes| bytes, 1, make_transfer, servers)];
            }
            (TextbookRing, Op::Broadcast | Op::Reduce) => return vec![self.tree(size, 1)],
            (TextbookTree, _) => return vec![self.tree(size, 2)],
            (TextbookRing, _) if self.is_regular => return self.rings(size),
            (TextbookRing, _) => Pattern::Ring,
            (HalvingDoubling, op) => Pattern::Halving { whole: op == Op::AllReduce },
            (Butterfly, _) => Pattern::Butterfly,
            (ParameterServer, _) => self.servers,
            (Direct, _) => Pattern::Mesh,
            (other, _) => unreachable!("{other} is not in the textbook"),
        };
        let program = Program::new(plain_ranks.op, pattern, plain_ranks.ranks, 1);
        let portions = Portions::new(&plain_ranks.division, size, program.parts);
        vec![Stage::Rounds(Arc::new(Steps { program, portions, loops: 1, make_transfer }))]
    }
}

impl Planner for Textbook {
    fn plan(&self, size: Bytes) -> Schedule {
        self.schedule(size, None)
    }

    fn plan_part(&self, shortcut: Shortcut, size: Bytes) -> Option<PartialSchedule> {
        let (servers, ranks) =
            self.plain_ranks.sample(shortcut).filter(|_| self.plain_ranks.op.is_exchange())?;
        Some(PartialSchedule {
            schedule: self.schedule(size, Some(&servers)),
            ranks: Some(ranks),
            ..PartialSchedule::default()
        })
    }

    fn notes(&self) -> &[Note] {
        &self.notes
    }

    fn algorithms(&self) -> Vec<Algorithm> {
        possible(self.plain_ranks.op).to_vec()
    }
}
