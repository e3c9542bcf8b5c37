//! Future events in a total order: by time, then by when they were asked for.

use std::collections::BinaryHeap;

use super::ranked::Ranked;
use crate::base::units::Picos;

pub struct EventQueue<E> {
    /// A rank has the time above the count of earlier pushes.
    heap: BinaryHeap<Ranked<u128, E>>,
    pushed: u64,
}

impl<E> EventQueue<E> {
    pub fn new() -> Self {
        Self { heap: BinaryHeap::new(), pushed: 0 }
    }

    pub fn push(&mut self, time: Picos, event: E) {
        self.pushed += 1;
        let rank = u128::from(time.0) << 64 | u128::from(self.pushed);
        self.heap.push(Ranked { rank, item: event });
    }

    pub fn next_time(&self) -> Option<Picos> {
        self.heap.peek().map(|entry| Picos((entry.rank >> 64) as u64))
    }

    /// The next event, if it is due by `horizon`.
    pub fn pop_by(&mut self, horizon: Picos) -> Option<(Picos, E)> {
        let time = self.next_time().filter(|&time| time <= horizon)?;
        self.heap.pop().map(|entry| (time, entry.item))
    }
}
