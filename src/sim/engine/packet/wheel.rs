//! The packet engine's events, in a timing wheel.
//!
//! A bucket spans at most an eighth of one packet's time. Its events run in the order in which they were
//! asked for, and their times stay exact.

use std::collections::BTreeMap;

use super::event::{Event, EventKind, List, Store};
use crate::base::units::Picos;

const BUCKETS: usize = 1 << 12;

pub struct Wheel {
    pub store: Store,
    buckets: Box<[List; BUCKETS]>,
    occupied: [u64; BUCKETS / 64],
    /// The bucket being emptied, counted from time 0.
    cursor: u64,
    shift: u32,
    /// Events too late for the wheel, by bucket and then by when they were asked for.
    far: BTreeMap<(u64, u64), Event>,
    far_count: u64,
    /// The first bucket among those.
    first_far: u64,
}

impl Wheel {
    pub fn new(bucket: Picos) -> Self {
        Self {
            store: Store::default(),
            buckets: Box::new([List::EMPTY; BUCKETS]),
            occupied: [0; BUCKETS / 64],
            cursor: 0,
            shift: bucket.0.max(2).ilog2(),
            far: BTreeMap::new(),
            far_count: 0,
            first_far: u64::MAX,
        }
    }

    #[inline(always)]
    pub fn remind(&mut self, time: Picos, kind: EventKind, subject: u32) {
        self.schedule(Event { time, kind, subject, ..Event::default() });
    }

    #[inline(always)]
    pub fn schedule(&mut self, event: Event) {
        let bucket = (event.time.0 >> self.shift).max(self.cursor);
        if bucket - self.cursor < BUCKETS as u64 {
            let index = bucket as usize % BUCKETS;
            self.store.push(&mut self.buckets[index], event);
            self.occupied[index / 64] |= 1 << (index % 64);
        } else {
            self.put_aside(bucket, event.by_field());
        }
    }

    #[cold]
    fn put_aside(&mut self, bucket: u64, event: Event) {
        self.far_count += 1;
        self.far.insert((bucket, self.far_count), event);
        self.first_far = self.first_far.min(bucket);
    }

    #[cold]
    fn bring_near(&mut self) {
        while let Some(entry) =
            self.far.first_entry().filter(|entry| entry.key().0 - self.cursor < BUCKETS as u64)
        {
            let event = entry.remove();
            self.schedule(event);
        }
        self.first_far = self.far.first_key_value().map_or(u64::MAX, |(&(bucket, _), _)| bucket);
    }

    /// Takes the event that [`Self::seek`] found.
    #[inline(always)]
    pub fn pop(&mut self) -> Event {
        self.store.pop(&mut self.buckets[self.cursor as usize % BUCKETS])
    }

    #[inline(always)]
    pub fn upcoming(&self, ahead: u32) -> Option<&Event> {
        self.store.upcoming(self.buckets[self.cursor as usize % BUCKETS], ahead)
    }

    /// Moves on to the next event, if its bucket starts by `limit`.
    #[inline(always)]
    pub fn seek(&mut self, limit: Picos) -> bool {
        while self.buckets[self.cursor as usize % BUCKETS].is_empty() {
            let index = self.cursor as usize % BUCKETS;
            self.occupied[index / 64] &= !(1 << (index % 64));
            let next = match self.occupied[index / 64] >> (index % 64) {
                0 => self.scan(index).unwrap_or(self.first_far),
                ahead => self.cursor + u64::from(ahead.trailing_zeros()),
            };
            if next > limit.0 >> self.shift {
                return false;
            }
            self.cursor = next;
            if self.first_far - next < BUCKETS as u64 {
                self.bring_near();
            }
        }
        true
    }

    /// The first occupied bucket after the word of `index`, going once round.
    fn scan(&self, index: usize) -> Option<u64> {
        let word_start = self.cursor - (index % 64) as u64;
        (1..=BUCKETS / 64).find_map(|step| {
            match self.occupied[(index / 64 + step) % (BUCKETS / 64)] {
                0 => None,
                word => Some(word_start + 64 * step as u64 + u64::from(word.trailing_zeros())),
            }
        })
    }
}
