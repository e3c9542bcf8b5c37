//! A schedule with the same transfers and the same slices, but fewer of them.

use std::sync::Arc;

use super::{Round, Rounds, Schedule, Stage, Transfer};
use crate::base::units::{Bytes, Rank};

impl Transfer {
    /// It keeps two windows of slices, if it had them, so that it still meets its window.
    fn shorten(&mut self, part: f64) {
        let kept = (f64::from(self.slices) * part).round() as u32;
        let slices = kept.max(self.slices.min(2 * u32::from(self.window)));
        let is_plain_write = self.slices == 1 && self.window == 1;
        let bytes = if is_plain_write {
            self.bytes.as_f64() * part
        } else {
            self.slice_bytes() * f64::from(slices)
        };
        self.slices = slices;
        self.bytes = Bytes(bytes.ceil() as u64);
    }
}

struct ShortRounds {
    whole: Arc<dyn Rounds>,
    part: f64,
}

impl Rounds for ShortRounds {
    fn next(&self, rank: Rank, first: u32, sends: &mut Vec<Transfer>) -> Option<Round> {
        let before = sends.len();
        let round = self.whole.next(rank, first, sends);
        sends[before..].iter_mut().for_each(|send| send.shorten(self.part));
        round
    }
}

impl Schedule {
    /// To about this `part` of its bytes. It can then be timed, but no longer does its operation.
    pub fn shorten(&mut self, part: f64) {
        for stream in &mut self.streams {
            stream.start = crate::base::units::Picos::nearest(stream.start.as_f64() * part);
            for stage in &mut stream.stages {
                match stage {
                    Stage::Ring(ring) => ring.hops.iter_mut().for_each(|hop| hop.shorten(part)),
                    Stage::Single(send) => send.shorten(part),
                    Stage::Rounds(rounds) => {
                        *rounds = Arc::new(ShortRounds { whole: rounds.clone(), part })
                    }
                    Stage::Pipeline(hops) => {
                        let mut first = hops[0].send;
                        first.shorten(part);
                        // Its hops must all have as many slices.
                        for send in hops.iter_mut().map(|hop| &mut hop.send) {
                            send.bytes =
                                Bytes((send.slice_bytes() * f64::from(first.slices)).ceil() as u64);
                            send.slices = first.slices;
                        }
                    }
                }
            }
        }
    }
}
