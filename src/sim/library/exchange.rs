//! Operations made of messages, with every message sent at once and straight to its receiver.

use std::sync::Arc;

use super::steps::MakeTransfer;
use crate::base::units::{Bytes, Rank};
use crate::model::operation::Op;
use crate::sim::schedule::{Round, Rounds, Transfer};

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
