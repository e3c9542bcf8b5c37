//! Future events in a total order: by time, then by when they were asked for.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use crate::base::units::Picos;

struct Entry<E> {
    time: Picos,
    number: u64,
    event: E,
}

impl<E> Entry<E> {
    /// As one number, it compares with no branch.
    #[inline(always)]
    fn order(&self) -> u128 {
        u128::from(self.time.0) << 64 | u128::from(self.number)
    }
}

impl<E> PartialEq for Entry<E> {
    fn eq(&self, other: &Self) -> bool {
        self.order() == other.order()
    }
}

impl<E> Eq for Entry<E> {}

impl<E> PartialOrd for Entry<E> {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The earliest is the greatest.
impl<E> Ord for Entry<E> {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        other.order().cmp(&self.order())
    }
}

pub struct EventQueue<E> {
    heap: BinaryHeap<Entry<E>>,
    pushed: u64,
}

impl<E> EventQueue<E> {
    pub fn new() -> Self {
        Self { heap: BinaryHeap::new(), pushed: 0 }
    }

    pub fn push(&mut self, time: Picos, event: E) {
        self.pushed += 1;
        self.heap.push(Entry { time, number: self.pushed, event });
    }

    pub fn next_time(&self) -> Option<Picos> {
        self.heap.peek().map(|entry| entry.time)
    }

    /// The next event, if it is due by `horizon`.
    pub fn pop_by(&mut self, horizon: Picos) -> Option<(Picos, E)> {
        self.next_time().filter(|&time| time <= horizon)?;
        self.heap.pop().map(|entry| (entry.time, entry.event))
    }
}
