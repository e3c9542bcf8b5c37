//! Future events in a total order: by time, then by when they were asked for.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::base::units::Picos;

pub struct EventQueue<E> {
    heap: BinaryHeap<Reverse<(Picos, u64, E)>>,
    pushed: u64,
}

impl<E: Ord> EventQueue<E> {
    pub fn new() -> Self {
        Self { heap: BinaryHeap::new(), pushed: 0 }
    }

    pub fn push(&mut self, time: Picos, event: E) {
        self.pushed += 1;
        self.heap.push(Reverse((time, self.pushed, event)));
    }

    pub fn next_time(&self) -> Option<Picos> {
        self.heap.peek().map(|Reverse((time, ..))| *time)
    }

    /// The next event, if it is due by `horizon`.
    pub fn pop_by(&mut self, horizon: Picos) -> Option<(Picos, E)> {
        self.next_time().filter(|&time| time <= horizon)?;
        self.heap.pop().map(|Reverse((time, _, event))| (time, event))
    }
}
