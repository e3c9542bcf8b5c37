//! Operations made of messages, with every message sent at once and straight to its receiver.

use std::sync::Arc;

use super::steps::MakeTransfer;
use crate::base::units::{Bytes, Rank};
use crate::model::operation::Op;
use crate::sim::schedule::{Blocks, End, Round, Rounds, Transfer};

pub struct Exchange {
    pub op: Op,
    pub ranks: usize,
    /// The bytes from one rank to another, in all the loops.
    pub bytes: Arc<dyn Fn(usize, usize) -> Bytes + Send + Sync>,
    pub loops: u32,
    pub make_transfer: MakeTransfer,
}

impl Exchange {
    /// The ranks that one sends to, or else receives from; nearest ahead first.
    fn peers(&self, rank: usize, sends: bool) -> impl Iterator<Item = usize> {
        let ranks = self.ranks;
        let distances = match (self.op, sends) {
            (Op::SendRecv, true) => 1..2,
            (Op::SendRecv, false) => ranks - 1..ranks,
            (Op::Scatter, true) | (Op::Gather, false) if rank > 0 => 0..0,
            (Op::Scatter, false) | (Op::Gather, true) => {
                ranks - rank..(ranks - rank + 1).min(ranks)
            }
            _ => 1..ranks,
        };
        distances.map(move |distance| (rank + distance) % ranks)
    }
}

impl Rounds for Exchange {
    fn next(&self, rank: Rank, first: u32, sends: &mut Vec<Transfer>) -> Option<Round> {
        let rank = rank.index();
        let before = sends.len();
        let piece = |from: usize, to: usize| {
            Some((self.bytes)(from, to).share(first.into(), self.loops.into()))
                .filter(|bytes| bytes.0 > 0)
        };
        (first < self.loops).then_some(())?;
        sends.extend(
            self.peers(rank, true)
                .filter_map(|to| Some((self.make_transfer)(rank, to, piece(rank, to)?))),
        );
        let receives = self.peers(rank, false).filter_map(|from| piece(from, rank)).count() as u32;
        // Later loops are never larger, so a rank with nothing to do has finished.
        (receives > 0 || sends.len() > before).then_some(Round { number: first, receives })
    }
}

/// A rank's messages to at most so many other servers, evenly spaced, stand for all those that it sends away.
const MAX_PEER_SERVERS: usize = 32;

/// An even alltoall among a few servers that stand for all. Each sends to one of those what it
/// would send to a real peer, and loads the fabric as it would on the way there.
pub struct SampledExchange {
    pub whole: Exchange,
    /// Two or more, of `width` ranks each.
    pub servers: Vec<usize>,
    pub width: usize,
}

impl Rounds for SampledExchange {
    fn next(&self, rank: Rank, first: u32, sends: &mut Vec<Transfer>) -> Option<Round> {
        let Self { whole, servers, width } = self;
        let bytes = (whole.bytes)(0, 1).share(first.into(), whole.loops.into());
        (first < whole.loops && bytes.0 > 0).then_some(())?;
        let real = |place: usize| servers[place / width] * width + place % width;
        let (own, all) = (rank.index() / width, whole.ranks / width);
        let peers = (all - 1).min(MAX_PEER_SERVERS);
        let before = sends.len();
        let mut send = |to: usize, receiver: usize, bytes: Bytes| {
            let send = (whole.make_transfer)(real(rank.index()), real(to), bytes);
            let blocks = Blocks::Redirected { receiver: Rank::new(receiver) };
            sends.push(Transfer {
                from: End::Gpu(rank),
                to: End::Gpu(Rank::new(to)),
                blocks,
                ..send
            });
        };
        (own * width..(own + 1) * width)
            .filter(|&to| to != rank.index())
            .for_each(|to| send(to, real(to), bytes));
        let for_each_peer = Bytes((bytes.0 * (all as u64 - 1)).div_ceil(peers as u64));
        for peer in 0..peers {
            let stand_in = (own + 1 + peer % (servers.len() - 1)) % servers.len();
            let server = (servers[own] + 1 + (2 * peer + 1) * (all - 1) / (2 * peers)) % all;
            (0..*width).for_each(|local| {
                send(stand_in * width + local, server * width + local, for_each_peer)
            });
        }
        Some(Round { number: first, receives: (sends.len() - before) as u32 })
    }
}
