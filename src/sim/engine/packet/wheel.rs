//! The packet engine's events, in a timing wheel.
//!
//! They run in a total order of time, kind and place, which does not hang on the order in which
//! they were asked for. So a run that is split over threads can give the same bytes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::event::{Event, EventKind, List, Store};
use crate::base::units::Picos;

const BUCKETS: usize = 1 << 12;
/// A rank holds the time within a bucket, the kind, the place and the lane.
const TIME_BITS: u32 = 25;
const PLACE_BITS: u32 = 28;
const LANE_BITS: u32 = 6;

/// An event that waits outside the wheel.
struct Aside {
    order: (u64, u64),
    event: Event,
}

impl PartialEq for Aside {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl Eq for Aside {}

impl PartialOrd for Aside {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Aside {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.order.cmp(&other.order)
    }
}

pub struct Wheel {
    pub store: Store,
    buckets: Box<[List; BUCKETS]>,
    occupied: [u64; BUCKETS / 64],
    /// The bucket being emptied, counted from time 0.
    cursor: u64,
    shift: u32,
    /// That bucket's events, and the rank and place of each that is left, latest first.
    current: Vec<Event>,
    order: Vec<(u64, u32)>,
    /// Events too late for the wheel.
    far: BinaryHeap<Reverse<Aside>>,
}

impl Wheel {
    pub fn new(bucket: Picos) -> Self {
        Self {
            store: Store::default(),
            buckets: Box::new([List::EMPTY; BUCKETS]),
            occupied: [0; BUCKETS / 64],
            cursor: 0,
            shift: bucket.0.max(2).ilog2().min(TIME_BITS),
            current: Vec::new(),
            order: Vec::new(),
            far: BinaryHeap::new(),
        }
    }

    /// Its order within its bucket. Places are shuffled anew at each moment, so that no port always wins a tie.
    #[inline(always)]
    fn rank(&self, event: &Event) -> u64 {
        let place = if event.is_packet() { event.link.0 } else { event.subject };
        let shuffle = event.time.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - PLACE_BITS);
        let within = event.time.0 & ((1 << self.shift) - 1);
        let place = (u64::from(place) ^ shuffle) & ((1 << PLACE_BITS) - 1);
        ((within << 5 | event.kind as u64) << PLACE_BITS | place) << LANE_BITS
            | u64::from(event.lane)
    }

    #[inline(always)]
    pub fn remind(&mut self, time: Picos, kind: EventKind, subject: u32) {
        self.schedule(Event { time, kind, subject, ..Event::default() });
    }

    /// It must not be earlier than the last that was taken.
    #[inline(always)]
    pub fn schedule(&mut self, event: Event) {
        let bucket = event.time.0 >> self.shift;
        let ahead = bucket - self.cursor;
        if (1..BUCKETS as u64).contains(&ahead) {
            let index = bucket as usize % BUCKETS;
            self.store.push(&mut self.buckets[index], event.by_field());
            self.occupied[index / 64] |= 1 << (index % 64);
        } else {
            self.schedule_off_the_wheel(event.by_field(), bucket);
        }
    }

    #[inline(never)]
    fn schedule_off_the_wheel(&mut self, event: Event, bucket: u64) {
        let rank = self.rank(&event);
        if bucket == self.cursor {
            let place = self.order.partition_point(|other| other.0 > rank);
            self.order.insert(place, (rank, self.current.len() as u32));
            self.current.push(event);
        } else {
            self.far.push(Reverse(Aside { order: (bucket, rank), event }));
        }
    }

    /// Takes the next event, if it is due by `limit`.
    #[inline(always)]
    pub fn pop_by(&mut self, limit: Picos) -> Option<Event> {
        if self.order.is_empty() && !self.turn(limit) {
            return None;
        }
        let event = &self.current[self.order.last()?.1 as usize];
        (event.time <= limit).then_some(())?;
        self.order.pop();
        Some(event.by_field())
    }

    /// The event that is so many places behind the next, if it is in the same bucket.
    #[inline(always)]
    pub fn upcoming(&self, ahead: usize) -> Option<&Event> {
        let &(_, place) = self.order.get(self.order.len().wrapping_sub(ahead + 1))?;
        self.current.get(place as usize)
    }

    /// Moves on to the next bucket that has an event, if that starts by `limit`.
    fn turn(&mut self, limit: Picos) -> bool {
        let first_far = self.far.peek().map(|aside| aside.0.order.0);
        let next = self.next_occupied().into_iter().chain(first_far).min();
        let Some(next) = next.filter(|&next| next <= limit.0 >> self.shift) else { return false };
        self.cursor = next;
        self.current.clear();
        let index = next as usize % BUCKETS;
        self.occupied[index / 64] &= !(1 << (index % 64));
        self.store.drain(&mut self.buckets[index], &mut self.current);
        self.store.prefetch(self.buckets[(index + 1) % BUCKETS]);
        while let Some(&Reverse(Aside { event, .. })) =
            self.far.peek().filter(|own| own.0.order.0 == next)
        {
            self.current.push(event);
            self.far.pop();
        }
        let mut order = std::mem::take(&mut self.order);
        order.extend(self.current.iter().map(|event| self.rank(event)).zip(0..));
        order.sort_unstable_by_key(|own| Reverse(own.0));
        self.order = order;
        true
    }

    /// No event is earlier than this.
    pub fn earliest(&self) -> Option<Picos> {
        if let Some(next) = self.upcoming(0) {
            return Some(next.time);
        }
        let first_far = self.far.peek().map(|aside| aside.0.order.0);
        self.next_occupied()
            .into_iter()
            .chain(first_far)
            .min()
            .map(|bucket| Picos(bucket << self.shift))
    }

    fn next_occupied(&self) -> Option<u64> {
        let index = self.cursor as usize % BUCKETS;
        let ahead = self.occupied[index / 64] >> (index % 64);
        if ahead != 0 {
            return Some(self.cursor + u64::from(ahead.trailing_zeros()));
        }
        let word_start = self.cursor - (index % 64) as u64;
        (1..=BUCKETS / 64).find_map(|step| {
            match self.occupied[(index / 64 + step) % (BUCKETS / 64)] {
                0 => None,
                word => Some(word_start + 64 * step as u64 + u64::from(word.trailing_zeros())),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::Random;

    #[test]
    fn the_order_of_events_does_not_hang_on_the_order_of_asking() {
        let mut random = Random::new(1);
        let mut events: Vec<(Picos, u32)> = (0..5000)
            .map(|port| (Picos(random.below(40) as u64 * 3_000_001 + random.below(3) as u64), port))
            .collect();
        let mut run = || {
            random.shuffle(&mut events);
            let mut wheel = Wheel::new(Picos(8192));
            events.iter().for_each(|&(time, port)| wheel.remind(time, EventKind::Wake, port));
            Vec::from_iter(
                std::iter::from_fn(|| wheel.pop_by(Picos::NEVER))
                    .map(|own| (own.time, own.subject)),
            )
        };
        let first = run();
        assert!(first.len() == 5000 && first.is_sorted_by_key(|event| event.0));
        assert_eq!(first, run());
    }
}
