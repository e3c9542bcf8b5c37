//! Follows lanes through their stages, and ranks through their rounds. It keeps no time.

use std::collections::VecDeque;

use super::{End, Hop, Ring, Rounds, Schedule, Stage, Transfer};
use crate::error::{Error, Result};
use crate::units::Rank;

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

/// Handed back when its work has wholly arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    lane: u32,
    /// The two ends of a transfer in a round.
    ranks: Option<[Rank; 2]>,
}

impl Ticket {
    pub fn lane(self) -> usize {
        self.lane as usize
    }
}

#[derive(Default)]
struct LaneProgress {
    stage: usize,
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

pub struct Agenda<'a> {
    schedule: &'a Schedule,
    lanes: Vec<LaneProgress>,
    ready: VecDeque<(Ticket, Work<'a>)>,
    sends: Vec<Transfer>,
}

impl<'a> Agenda<'a> {
    pub fn new(schedule: &'a Schedule) -> Self {
        let lanes = schedule.lanes.iter().map(|_| LaneProgress::default()).collect();
        Self { schedule, lanes, ready: VecDeque::new(), sends: Vec::new() }
    }

    pub fn next_ready(&mut self) -> Option<(Ticket, Work<'a>)> {
        self.ready.pop_front()
    }

    /// Starts a lane's current stage.
    pub fn begin(&mut self, lane: usize) {
        let whole = Ticket { lane: lane as u32, ranks: None };
        match self.stage(lane) {
            None => {}
            Some(Stage::Ring(ring)) => self.ready.push_back((whole, Work::Ring(ring))),
            Some(Stage::Pipeline(hops)) => self.ready.push_back((whole, Work::Pipeline(hops))),
            Some(Stage::Single(send)) => self.ready.push_back((whole, Work::Transfer(*send))),
            Some(Stage::Rounds(rounds)) => {
                let ranks = self.schedule.jobs[self.schedule.lanes[lane].job.index()].ranks.len();
                self.lanes[lane].ranks = vec![RankProgress::default(); ranks];
                self.lanes[lane].ranks_at_work = ranks;
                (0..ranks).for_each(|rank| self.advance(lane, rounds.as_ref(), Rank::new(rank)));
            }
        }
    }

    pub fn finish(&mut self, ticket: Ticket) {
        let lane = ticket.lane();
        let (Some(ranks), Some(Stage::Rounds(rounds))) = (ticket.ranks, self.stage(lane)) else {
            return self.end_stage(lane);
        };
        for rank in ranks {
            let progress = &mut self.lanes[lane].ranks[rank.index()];
            progress.outstanding -= 1;
            if progress.outstanding == 0 {
                self.advance(lane, rounds.as_ref(), rank);
            }
        }
    }

    /// An error that says who is stuck, unless every lane has finished.
    pub fn all_done(&self) -> Result<()> {
        let Some(lane) = (0..self.lanes.len()).find(|&lane| self.stage(lane).is_some()) else {
            return Ok(());
        };
        let progress = &self.lanes[lane];
        let rank = progress.ranks.iter().position(|rank| rank.outstanding > 0);
        let who = rank.map_or(String::new(), |rank| format!(", where rank {rank} still waits"));
        Err(Error::failed(format!(
            "deadlock: lane {lane} never finishes stage {}{who}",
            progress.stage
        )))
    }

    fn stage(&self, lane: usize) -> Option<&'a Stage> {
        self.schedule.lanes[lane].stages.get(self.lanes[lane].stage)
    }

    fn end_stage(&mut self, lane: usize) {
        self.lanes[lane] =
            LaneProgress { stage: self.lanes[lane].stage + 1, ..LaneProgress::default() };
        self.begin(lane);
    }

    fn advance(&mut self, lane: usize, rounds: &dyn Rounds, rank: Rank) {
        let ranks = &mut self.lanes[lane].ranks;
        let own = &mut ranks[rank.index()];
        let Some(round) = rounds.next(rank, own.round.map_or(0, |done| done + 1), &mut self.sends)
        else {
            self.lanes[lane].ranks_at_work -= 1;
            if self.lanes[lane].ranks_at_work == 0 {
                self.end_stage(lane);
            }
            return;
        };
        own.round = Some(round.number);
        own.outstanding = self.sends.len() as u32 + round.receives;
        let ticket = |from: Rank, to: Rank| Ticket { lane: lane as u32, ranks: Some([from, to]) };
        for (_, from, send) in own.early.extract_if(.., |early| early.0 == round.number) {
            self.ready.push_back((ticket(from, rank), Work::Transfer(send)));
        }
        for send in self.sends.drain(..) {
            let End::Gpu(to) = send.to else { unreachable!("rounds run between ranks") };
            if ranks[to.index()].round == Some(round.number) {
                self.ready.push_back((ticket(rank, to), Work::Transfer(send)));
            } else {
                ranks[to.index()].early.push((round.number, rank, send));
            }
        }
    }
}
