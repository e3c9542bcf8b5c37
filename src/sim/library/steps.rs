//! Runs patterns one after another as rounds, over all the ranks or on two levels.

use std::sync::Arc;

use super::pattern::{Move, Pattern};
use crate::base::units::{Bytes, Rank};
use crate::model::operation::{Division, Op};
use crate::sim::schedule::{Blocks, End, OnArrival, Round, Rounds, Task, Transfer};

/// Makes the transfer of so many bytes from one rank to another.
pub type MakeTransfer = Arc<dyn Fn(usize, usize, Bytes) -> Transfer + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    /// The ranks of one server.
    Inside,
    /// The like-numbered ranks of all servers.
    Between,
}

#[derive(Clone, Copy)]
struct Phase {
    pattern: Pattern,
    level: Level,
    backwards: bool,
}

/// The phases of one operation. With one rank a server there is only one level.
#[derive(Clone)]
pub struct Program {
    phases: Vec<Phase>,
    servers: usize,
    per_server: usize,
    /// How many parts the data is cut into.
    pub parts: usize,
}

impl Program {
    /// `pattern` runs between servers, and a mesh inside each.
    pub fn new(op: Op, pattern: Pattern, servers: usize, per_server: usize) -> Self {
        let inwards = |inside: Pattern, between: Pattern| {
            let levels = [(inside, Level::Inside), (between, Level::Between)];
            levels.map(|(pattern, level)| Phase { pattern, level, backwards: false })
        };
        let backwards = |[first, second]: [Phase; 2]| {
            [second, first].map(|phase| Phase { backwards: true, ..phase })
        };
        let scatter = inwards(Pattern::Mesh, pattern);
        let [inside, between] = inwards(Pattern::Root, Pattern::Root);
        let mut phases = match op {
            _ if pattern == Pattern::Butterfly => scatter.into(),
            Op::ReduceScatter => scatter.into(),
            Op::AllGather => backwards(scatter).into(),
            Op::AllReduce => [scatter, backwards(scatter)].concat(),
            Op::Reduce => [scatter, [between, inside]].concat(),
            Op::Broadcast => [backwards([between, inside]), backwards(scatter)].concat(),
            _ => unreachable!("it is made of messages"),
        };
        phases
            .retain(|phase| (if phase.level == Level::Inside { per_server } else { servers }) > 1);
        Self { phases, servers, per_server, parts: pattern.width(servers) * per_server }
    }

    fn members(&self, level: Level) -> usize {
        if level == Level::Inside { self.per_server } else { self.servers }
    }

    fn steps(&self) -> usize {
        self.phases.iter().map(|phase| phase.pattern.steps(self.members(phase.level))).sum()
    }

    /// A rank's moves at one step, with ranks for peers, and the level that they are on.
    fn moves(&self, rank: usize, mut step: usize) -> (Vec<Move>, Level) {
        let server = rank / self.per_server;
        let local = rank % self.per_server;
        for &Phase { pattern, level, backwards } in &self.phases {
            let members = self.members(level);
            let steps = pattern.steps(self.members(level));
            if step >= steps {
                step -= steps;
                continue;
            } else if (pattern, level) == (Pattern::Root, Level::Inside) && server > 0 {
                break;
            }
            let me = if level == Level::Inside { local } else { server };
            let mut moves =
                pattern.moves(members, me, if backwards { steps - 1 - step } else { step });
            for own in &mut moves {
                own.peer = if level == Level::Inside {
                    rank - local + own.peer
                } else {
                    own.peer * self.per_server + local
                };
                (own.sends, own.on_arrival) = if backwards {
                    (!own.sends, OnArrival::Replace)
                } else {
                    (own.sends, own.on_arrival)
                };
            }
            return (moves, level);
        }
        (Vec::new(), Level::Between)
    }

    /// The parts that a move carries. A block between servers is one part; one inside is a part for each server.
    fn parts_of(&self, rank: usize, own: Move, level: Level) -> impl Iterator<Item = usize> {
        let each = self.per_server;
        let width = self.parts / self.per_server;
        let is_inside = level == Level::Inside;
        own.span.blocks(if is_inside { each } else { width }).flat_map(move |block| match is_inside
        {
            true => (block..width * each).step_by(each),
            false => (block * each + rank % each..(block + 1) * each).step_by(each),
        })
    }
}

/// The bytes of each part.
#[derive(Clone)]
pub enum Portions {
    Even(Bytes),
    Listed(Arc<[Bytes]>),
}

impl Portions {
    pub fn new(division: &Division, size: Bytes, parts: usize) -> Self {
        match division.is_even() {
            true => Self::Even(division.block(size, parts, 0, 0)),
            false => Self::Listed(
                (0..parts).map(|part| division.block(size, parts, part, part)).collect(),
            ),
        }
    }

    pub fn map(&self, change: impl Fn(Bytes) -> Bytes) -> Self {
        match self {
            Self::Even(bytes) => Self::Even(change(*bytes)),
            Self::Listed(list) => Self::Listed(list.iter().copied().map(change).collect()),
        }
    }

    fn of(&self, part: usize) -> Bytes {
        match self {
            Self::Even(bytes) => *bytes,
            Self::Listed(list) => list[part],
        }
    }
}

/// A program, run `loops` times on as many pieces of each part.
pub struct Steps {
    pub program: Program,
    pub portions: Portions,
    pub loops: u32,
    pub make_transfer: MakeTransfer,
}

impl Steps {
    fn piece(&self, part: usize, turn: u32) -> Bytes {
        self.portions.of(part).share(turn.into(), self.loops.into())
    }

    fn bytes(&self, rank: usize, own: Move, level: Level, turn: u32) -> Bytes {
        let parts_in_a_block =
            if level == Level::Inside { self.program.parts / self.program.per_server } else { 1 };
        Bytes(match self.portions {
            Portions::Even(_) => self.piece(0, turn).0 * (own.span.count * parts_in_a_block) as u64,
            Portions::Listed(_) => {
                self.program.parts_of(rank, own, level).map(|part| self.piece(part, turn).0).sum()
            }
        })
    }
}

impl Rounds for Steps {
    fn next(&self, rank: Rank, first: u32, sends: &mut Vec<Transfer>) -> Option<Round> {
        let rank = rank.index();
        let steps = self.program.steps() as u32;
        (first..steps * self.loops).find_map(|round| {
            let (moves, level) = self.program.moves(rank, (round % steps) as usize);
            let before = sends.len();
            let mut receives = 0;
            for own in moves {
                match self.bytes(rank, own, level, round / steps) {
                    Bytes(0) => {}
                    _ if !own.sends => receives += 1,
                    bytes => {
                        let mut send = Transfer {
                            blocks: Blocks::Listed { round, on_arrival: own.on_arrival },
                            ..(self.make_transfer)(rank, own.peer, bytes)
                        };
                        if let (Task::Plain { blocks, arrivals }, OnArrival::Reduce) =
                            (&mut send.copy.task, own.on_arrival)
                        {
                            [*blocks, *arrivals] = own.sum_of.map(|count| count as u32);
                        }
                        sends.push(send);
                    }
                }
            }
            (receives > 0 || sends.len() > before).then_some(Round { number: round, receives })
        })
    }

    fn carried(&self, from: Rank, to: Rank, round: u32) -> Vec<(u32, u32, Bytes)> {
        let steps = self.program.steps() as u32;
        let (moves, level) = self.program.moves(from.index(), (round % steps) as usize);
        let turn = round / steps;
        let sent = moves.into_iter().filter(|own| own.sends && own.peer == to.index());
        let parts = sent.flat_map(|own| self.program.parts_of(from.index(), own, level));
        parts
            .map(|part| (part as u32, turn, self.piece(part, turn)))
            .filter(|cell| cell.2.0 > 0)
            .collect()
    }
}

/// The steps of a few servers that stand for all, where every server sends as far as every other.
/// Each sends to one of those what it would send to its real peer, and loads the fabric as it would on the way there.
pub struct SampledSteps {
    pub whole: Steps,
    /// Two or more.
    pub servers: Vec<usize>,
}

impl Rounds for SampledSteps {
    fn next(&self, rank: Rank, first: u32, sends: &mut Vec<Transfer>) -> Option<Round> {
        let Self { whole, servers } = self;
        let (all, width, count) = (whole.program.servers, whole.program.per_server, servers.len());
        let own = rank.index() / width;
        let before = sends.len();
        let round =
            whole.next(Rank::new(servers[own] * width + rank.index() % width), first, sends)?;
        for send in &mut sends[before..] {
            let End::Gpu(receiver) = send.to else { unreachable!("steps are between GPUs") };
            let ahead = (receiver.index() / width + all - servers[own]) % all;
            // The nearer way round, so that neighbours stand for neighbours.
            let turn = if 2 * ahead <= all {
                ahead % count
            } else {
                (count - (all - ahead) % count) % count
            };
            let stand_in = (own + if ahead > 0 { turn.max(1) } else { 0 }) % count;
            send.from = End::Gpu(rank);
            send.to = End::Gpu(Rank::new(stand_in * width + receiver.index() % width));
            send.blocks = Blocks::Redirected { receiver };
        }
        Some(round)
    }
}
