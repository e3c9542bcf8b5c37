//! Follows one operation's streams through their stages, and its ranks through their rounds. It
//! keeps no time.

use super::{End, Hop, Ring, Rounds, Schedule, Stage, Stream, Transfer};
use crate::base::error::{Error, Result};
use crate::base::units::{OperationId, Picos, Rank};

/// Something that may start now.
#[derive(Clone, Copy)]
pub enum Work<'a> {
    Ring(&'a Ring),
    Pipeline(&'a [Hop]),
    Transfer(Transfer),
}

impl Work<'_> {
    pub fn try_for_each(&self, mut visit: impl FnMut(&Transfer) -> Result<()>) -> Result<()> {
        match self {
            Self::Ring(ring) => ring.hops.iter().try_for_each(visit),
            Self::Pipeline(hops) => hops.iter().try_for_each(|hop| visit(&hop.send)),
            Self::Transfer(transfer) => visit(transfer),
        }
    }
}

/// Names a piece of work, and is handed back when that has wholly arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle {
    pub operation: OperationId,
    stream: u32,
    /// The two ends of a transfer in a round.
    ends: Option<[Rank; 2]>,
}

impl Handle {
    pub fn stream(self) -> usize {
        self.stream as usize
    }
}

/// What the scheduler has let go, for its caller to take away.
#[derive(Default)]
pub struct Released<'a> {
    pub work: Vec<(Handle, Work<'a>)>,
    /// The ranks that have nothing more to send or receive.
    pub ranks: Vec<Rank>,
}

#[derive(Default)]
struct StreamProgress {
    stage: usize,
    /// Empty unless the stage is of rounds.
    ranks: Vec<RankProgress>,
    ranks_at_work: usize,
}

#[derive(Clone, Default)]
struct RankProgress {
    round: Option<u32>,
    outstanding: u32,
    /// Sends to this rank from ranks that are ahead of it, with their round and sender.
    early: Vec<(u32, Rank, Transfer)>,
}

pub struct Scheduler<'a> {
    operation: OperationId,
    schedule: &'a Schedule,
    streams: Vec<StreamProgress>,
    /// By rank: how many things it still waits for. Those are its own launch, each stream that it
    /// leaves on its own, and the other streams together.
    holds: Vec<u32>,
    /// The unfinished streams that end for all ranks at once.
    joint_streams: usize,
    sends: Vec<Transfer>,
}

impl Stream {
    /// Whether each rank joins it as soon as it has launched. A ring or a pipeline holds only a
    /// window of slices, so it is taken to wait for every rank.
    pub fn is_joined_by_rank(&self) -> bool {
        self.start == Picos::ZERO && matches!(self.stages.first(), Some(Stage::Rounds(_)))
    }

    fn is_left_by_rank(&self) -> bool {
        matches!(self.stages.last(), Some(Stage::Rounds(_)))
    }
}

impl<'a> Scheduler<'a> {
    pub fn new(operation: OperationId, schedule: &'a Schedule, ranks: usize) -> Self {
        let streams = &schedule.streams;
        let left_by_rank = streams.iter().filter(|stream| stream.is_left_by_rank()).count();
        let joint_streams = streams.len() - left_by_rank;
        Self {
            operation,
            schedule,
            streams: streams.iter().map(|_| StreamProgress::default()).collect(),
            holds: vec![1 + left_by_rank as u32 + u32::from(joint_streams > 0); ranks],
            joint_streams,
            sends: Vec::new(),
        }
    }

    /// These ranks have launched, and join the streams that [do not wait](Stream::is_joined_by_rank).
    pub fn join(&mut self, ranks: &[Rank], released: &mut Released<'a>) {
        for (index, stream) in self.schedule.streams.iter().enumerate() {
            if stream.is_joined_by_rank() {
                self.join_rounds(index, ranks.iter().copied(), released);
            }
        }
        for &rank in ranks {
            self.release(rank, released);
        }
    }

    /// Starts a stream's current stage, for all ranks at once.
    pub fn start(&mut self, stream: usize, released: &mut Released<'a>) {
        let work = match self.stage(stream) {
            None => return self.end_stream(stream, released),
            Some(Stage::Rounds(_)) => return self.join_rounds(stream, self.ranks(), released),
            Some(Stage::Ring(ring)) => Work::Ring(ring),
            Some(Stage::Pipeline(hops)) => Work::Pipeline(hops),
            Some(Stage::Single(send)) => Work::Transfer(*send),
        };
        let handle = Handle { operation: self.operation, stream: stream as u32, ends: None };
        released.work.push((handle, work));
    }

    pub fn finish(&mut self, handle: Handle, released: &mut Released<'a>) {
        let stream = handle.stream();
        let (Some(ends), Some(Stage::Rounds(rounds))) = (handle.ends, self.stage(stream)) else {
            return self.end_stage(stream, released);
        };
        for rank in ends {
            let progress = &mut self.streams[stream].ranks[rank.index()];
            progress.outstanding -= 1;
            if progress.outstanding == 0 {
                self.next_round(stream, rounds.as_ref(), rank, released);
            }
        }
    }

    /// An error that says who is stuck, unless every stream has finished.
    pub fn check_finished(&self) -> Result<()> {
        let Some(stream) = (0..self.streams.len()).find(|&own| self.stage(own).is_some()) else {
            return Ok(());
        };
        let progress = &self.streams[stream];
        let rank = progress.ranks.iter().position(|rank| rank.outstanding > 0);
        let who = rank.map_or(String::new(), |rank| format!(", where rank {rank} still waits"));
        Err(Error::failed(format!(
            "deadlock: stream {stream} never finishes stage {}{who}",
            progress.stage
        )))
    }

    fn ranks(&self) -> impl Iterator<Item = Rank> + use<> {
        (0..self.holds.len()).map(Rank::new)
    }

    fn stage(&self, stream: usize) -> Option<&'a Stage> {
        self.schedule.streams[stream].stages.get(self.streams[stream].stage)
    }

    fn release(&mut self, rank: Rank, released: &mut Released) {
        self.holds[rank.index()] -= 1;
        if self.holds[rank.index()] == 0 {
            released.ranks.push(rank);
        }
    }

    fn end_stage(&mut self, stream: usize, released: &mut Released<'a>) {
        let stage = self.streams[stream].stage + 1;
        self.streams[stream] = StreamProgress { stage, ..StreamProgress::default() };
        self.start(stream, released);
    }

    fn end_stream(&mut self, stream: usize, released: &mut Released) {
        if self.schedule.streams[stream].is_left_by_rank() {
            return;
        }
        self.joint_streams -= 1;
        if self.joint_streams == 0 {
            for rank in self.ranks() {
                self.release(rank, released);
            }
        }
    }

    fn join_rounds(
        &mut self,
        stream: usize,
        ranks: impl Iterator<Item = Rank>,
        released: &mut Released<'a>,
    ) {
        let Some(Stage::Rounds(rounds)) = self.stage(stream) else {
            unreachable!("a stage of rounds ends only when every rank has joined it")
        };
        let progress = &mut self.streams[stream];
        if progress.ranks.is_empty() {
            progress.ranks = vec![RankProgress::default(); self.holds.len()];
            progress.ranks_at_work = self.holds.len();
        }
        for rank in ranks {
            self.next_round(stream, rounds.as_ref(), rank, released);
        }
    }

    fn next_round(
        &mut self,
        stream: usize,
        rounds: &dyn Rounds,
        rank: Rank,
        released: &mut Released<'a>,
    ) {
        let ranks = &mut self.streams[stream].ranks;
        let own = &mut ranks[rank.index()];
        let first = own.round.map_or(0, |done| done + 1);
        let Some(round) = rounds.next(rank, first, &mut self.sends) else {
            return self.leave_rounds(stream, rank, released);
        };
        own.round = Some(round.number);
        own.outstanding = self.sends.len() as u32 + round.receives;
        let mut start = |from: Rank, to: Rank, send: Transfer| {
            let handle =
                Handle { operation: self.operation, stream: stream as u32, ends: Some([from, to]) };
            released.work.push((handle, Work::Transfer(send)));
        };
        for (_, from, send) in own.early.extract_if(.., |early| early.0 == round.number) {
            start(from, rank, send);
        }
        for send in self.sends.drain(..) {
            let End::Gpu(to) = send.to else { unreachable!("rounds run between ranks") };
            if ranks[to.index()].round == Some(round.number) {
                start(rank, to, send);
            } else {
                ranks[to.index()].early.push((round.number, rank, send));
            }
        }
    }

    fn leave_rounds(&mut self, stream: usize, rank: Rank, released: &mut Released<'a>) {
        if self.streams[stream].stage + 1 == self.schedule.streams[stream].stages.len() {
            self.release(rank, released);
        }
        self.streams[stream].ranks_at_work -= 1;
        if self.streams[stream].ranks_at_work == 0 {
            self.end_stage(stream, released);
        }
    }
}
