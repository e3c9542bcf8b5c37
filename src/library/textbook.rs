//! The classic algorithms, as the textbooks have them: one message at a time, and no channels.

use std::sync::Arc;

use super::forest::{self, After};
use super::pattern::Pattern;
use super::plain::{self, Team, Way};
use super::steps::{Portions, Program, Steps};
use super::{Note, Plan, Planner, Seat, check_pairs};
use crate::cluster::Cluster;
use crate::error::{Error, Result, name_of};
use crate::operation::Op;
use crate::scenario::Case;
use crate::schedule::{Blocks, Merge, Ring, Stage, Task, Transfer};
use crate::units::Bytes;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Algorithm {
    Ring,
    Tree,
    HalvingDoubling,
    Butterfly,
    ParameterServer,
    Direct,
}

impl Algorithm {
    const NAMES: [(&'static str, Self); 6] = [
        ("ring", Self::Ring),
        ("tree", Self::Tree),
        ("halving-doubling", Self::HalvingDoubling),
        ("butterfly", Self::Butterfly),
        ("parameter-server", Self::ParameterServer),
        ("direct", Self::Direct),
    ];

    /// The usual one first.
    fn possible(op: Op) -> &'static [Self] {
        use Algorithm::*;
        match op {
            Op::AllReduce => &[Ring, Tree, HalvingDoubling, Butterfly, ParameterServer, Direct],
            Op::AllGather | Op::ReduceScatter => &[Ring, HalvingDoubling, Direct],
            Op::Broadcast | Op::Reduce => &[Ring, Tree, HalvingDoubling, Direct],
            _ => &[Direct],
        }
    }
}

pub struct Textbook {
    team: Team,
    algorithm: Algorithm,
    servers: Pattern,
    /// Every step of a ring is like the last, so it can be timed without being walked.
    is_regular: bool,
    notes: Vec<Note>,
}

impl Textbook {
    pub fn new(case: &Case, seat: Seat, cluster: &Cluster, mut notes: Vec<Note>) -> Result<Self> {
        let (team, possible) =
            (Team::new(case, seat, cluster, &[], &mut notes)?, Algorithm::possible(case.op));
        let algorithm = plain::asked(case, &Algorithm::NAMES, possible)?.unwrap_or(possible[0]);
        let is_regular = case.division.is_even()
            && team.message.is_none()
            && case.setup.library.plain.jitter.0 == 0;
        match (algorithm, case.op) {
            (Algorithm::Direct, Op::SendRecv | Op::Gather | Op::Scatter)
            | (Algorithm::Ring, Op::Broadcast | Op::Reduce) => {}
            (Algorithm::Direct, _) => check_pairs("sending between all pairs", team.ranks)?,
            (Algorithm::Ring, _) if !is_regular => {
                check_pairs("a ring with splits, `message` or `jitter`", team.ranks)?
            }
            (Algorithm::ParameterServer, _)
                if seat.servers.is_empty() && case.servers > team.ranks =>
            {
                return Err(Error::bad_input(format!(
                    "`case.servers` is {}, but there are only {} ranks to serve",
                    case.servers, team.ranks
                )));
            }
            (Algorithm::ParameterServer, _) if seat.servers.is_empty() => {
                notes.push(Note::remark("there are no further nodes for the parameter servers, so the first ranks serve"));
            }
            _ => {}
        }
        let first = if seat.servers.is_empty() { 0 } else { team.ranks };
        let servers = Pattern::Servers { workers: team.ranks, first, count: case.servers };
        Ok(Self { team, algorithm, servers, is_regular, notes })
    }

    /// One hop of a ring or a pipeline, into a sum of `blocks` blocks.
    fn hop(&self, from: usize, to: usize, bytes: Bytes, merge: Merge, blocks: usize) -> Transfer {
        let mut send = self.team.transfer(from, to, bytes, Way::Nearest, 0);
        if merge == Merge::Add {
            send.copy.task = Task::Plain { blocks: blocks as u32, arrivals: blocks as u32 - 1 };
        }
        Transfer { blocks: Blocks::Parts { first: 0, count: 1, merge }, ..send }
    }

    fn rings(&self, size: Bytes) -> Vec<Stage> {
        let Team { op, ranks, .. } = self.team;
        let (steps, part) = (ranks as u32 - 1, size.0.div_ceil(ranks as u64));
        let ring = |merge: Merge| {
            let adds = merge == Merge::Add;
            let blocks = Blocks::Rotating {
                behind: adds.into(),
                steps,
                adding_steps: if adds { steps } else { 0 },
            };
            let hop = |from: usize| Transfer {
                slices: steps,
                blocks,
                ..self.hop(from, (from + 1) % ranks, Bytes(part * u64::from(steps)), merge, 2)
            };
            Stage::Ring(Ring { hops: (0..ranks).map(hop).collect(), lag: 1 })
        };
        let halves = [(Merge::Add, op != Op::AllGather), (Merge::Replace, op != Op::ReduceScatter)];
        halves
            .into_iter()
            .filter(|&(_, is_needed)| is_needed)
            .map(|(merge, _)| ring(merge))
            .collect()
    }

    /// Up and down a tree with rank 0 at its root. With one child each, that is a chain.
    fn tree(&self, size: Bytes, children: usize) -> Stage {
        let Team { op, ranks, .. } = self.team;
        let parents: Vec<Option<usize>> =
            (0..ranks).map(|rank| Some(rank.checked_sub(1)? / children)).collect();
        let send = |from: usize, to: usize, merge: Merge| {
            self.hop(
                from,
                to,
                size,
                merge,
                1 + children.min(ranks.saturating_sub(children * to + 1)),
            )
        };
        let (mut hops, mut ready) = (Vec::new(), vec![After::new(); ranks]);
        let order = match op {
            Op::Broadcast => (0..ranks).rev().collect(),
            _ => forest::sum_up(&mut hops, &parents, &mut ready, &send),
        };
        if op != Op::Reduce {
            forest::spread_down(&mut hops, &parents, &order, &mut ready, &send);
        }
        Stage::Pipeline(hops)
    }

    fn stages(&self, size: Bytes) -> Vec<Stage> {
        let (team, carrier) = (&self.team, self.team.carrier(Way::Nearest, 0));
        let pattern = match (self.algorithm, team.op) {
            (_, op) if op.is_point_to_point() => {
                return vec![team.exchange(size, |bytes| bytes, 1, carrier)];
            }
            (Algorithm::Ring, Op::Broadcast | Op::Reduce) => return vec![self.tree(size, 1)],
            (Algorithm::Tree, _) => return vec![self.tree(size, 2)],
            (Algorithm::Ring, _) if self.is_regular => return self.rings(size),
            (Algorithm::Ring, _) => Pattern::Ring,
            (Algorithm::HalvingDoubling, op) => Pattern::Halving { whole: op == Op::AllReduce },
            (Algorithm::Butterfly, _) => Pattern::Butterfly,
            (Algorithm::ParameterServer, _) => self.servers,
            (Algorithm::Direct, _) => Pattern::Mesh,
        };
        let program = Program::new(team.op, pattern, team.ranks, 1);
        let portions = Portions::new(&team.division, size, program.parts);
        vec![Stage::Rounds(Arc::new(Steps { program, portions, loops: 1, carrier }))]
    }
}

impl Planner for Textbook {
    fn plan(&self, size: Bytes) -> Plan {
        let lanes = self.team.lanes(size, vec![self.stages(size)]);
        Plan {
            algorithm: name_of(self.algorithm, &Algorithm::NAMES),
            protocol: "plain",
            lanes,
            ..Plan::default()
        }
    }

    fn notes(&self) -> &[Note] {
        &self.notes
    }

    fn algorithms(&self) -> Vec<&'static str> {
        Algorithm::possible(self.team.op)
            .iter()
            .map(|&algorithm| name_of(algorithm, &Algorithm::NAMES))
            .collect()
    }
}
