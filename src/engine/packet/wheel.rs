//! The packet engine's events, in a timing wheel.
//!
//! A packet is its own event, and the same link field threads it through a bucket or a port's
//! queue, so nothing is allocated or copied as it moves. A bucket spans a small part of one packet's
//! time, and its events run in the order in which they were asked for; their times stay exact.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub const NONE: u32 = u32::MAX;
const BUCKETS: usize = 1 << 13;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// A packet reaches the far end of `link`.
    #[default]
    Packet,
    // The subject of these is a port.
    Wake,
    Pause,
    Resume,
    Watchdog,
    // The subject of these is a queue pair.
    Pace,
    Nak,
    Timeout,
    CnpDue,
    Cnp,
    /// The subject is the epoch that begins.
    Fault,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Event {
    pub time: u64,
    pub next: u32,
    /// For a packet, its queue pair.
    pub subject: u32,
    pub sequence: u32,
    /// The link that it is on, or last came by.
    pub link: u32,
    /// Where its next link is listed, if its path is fixed.
    pub route: u32,
    /// Bytes on the wire.
    pub size: u16,
    pub kind: Kind,
    pub flags: u8,
}

/// A first-in, first-out list of events.
#[derive(Clone, Copy)]
pub struct List {
    pub head: u32,
    tail: u32,
}

impl List {
    pub const EMPTY: Self = Self { head: NONE, tail: NONE };

    #[inline]
    pub fn push(&mut self, id: u32, events: &mut [Event]) {
        events[id as usize].next = NONE;
        if self.head == NONE {
            self.head = id;
        } else {
            events[self.tail as usize].next = id;
        }
        self.tail = id;
    }

    #[inline]
    pub fn pop(&mut self, events: &[Event]) -> Option<u32> {
        let id = self.head;
        self.head = events.get(id as usize)?.next;
        Some(id)
    }
}

pub struct Wheel {
    pub events: Vec<Event>,
    spare: Vec<u32>,
    buckets: Box<[List; BUCKETS]>,
    occupied: [u64; BUCKETS / 64],
    /// The bucket being emptied, counted from time 0.
    cursor: u64,
    shift: u32,
    /// Events too late for the wheel, by bucket and then by when they were asked for.
    far: BinaryHeap<Reverse<(u64, u64, u32)>>,
    far_count: u64,
}

impl Wheel {
    pub fn new(bucket_picos: u64) -> Self {
        Self {
            events: Vec::new(),
            spare: Vec::new(),
            buckets: Box::new([List::EMPTY; BUCKETS]),
            occupied: [0; BUCKETS / 64],
            cursor: 0,
            shift: bucket_picos.max(1).ilog2(),
            far: BinaryHeap::new(),
            far_count: 0,
        }
    }

    #[inline]
    pub fn create(&mut self, event: Event) -> u32 {
        let id = self.spare.pop().unwrap_or_else(|| {
            self.events.push(event);
            self.events.len() as u32 - 1
        });
        self.events[id as usize] = event;
        id
    }

    #[inline]
    pub fn free(&mut self, id: u32) {
        self.spare.push(id);
    }

    #[inline]
    pub fn remind(&mut self, time: u64, kind: Kind, subject: u32) {
        let id = self.create(Event { time, kind, subject, ..Event::default() });
        self.schedule(id, time);
    }

    #[inline]
    pub fn schedule(&mut self, id: u32, time: u64) {
        let bucket = (time >> self.shift).max(self.cursor);
        if bucket - self.cursor < BUCKETS as u64 {
            let index = bucket as usize % BUCKETS;
            self.buckets[index].push(id, &mut self.events);
            self.occupied[index / 64] |= 1 << (index % 64);
        } else {
            self.far_count += 1;
            self.far.push(Reverse((bucket, self.far_count, id)));
        }
    }

    /// The next event, if its bucket starts by `limit`.
    #[inline]
    pub fn pop_by(&mut self, limit: u64) -> Option<u32> {
        loop {
            if let Some(id) = self.buckets[self.cursor as usize % BUCKETS].pop(&self.events) {
                return Some(id);
            }
            self.advance(limit >> self.shift)?;
        }
    }

    #[inline]
    fn advance(&mut self, last: u64) -> Option<()> {
        let index = self.cursor as usize % BUCKETS;
        self.occupied[index / 64] &= !(1 << (index % 64));
        let next = match self.occupied[index / 64] >> (index % 64) {
            0 => self.scan(index).or(self.far.peek().map(|Reverse((bucket, ..))| *bucket))?,
            ahead => self.cursor + u64::from(ahead.trailing_zeros()),
        };
        self.cursor = Some(next).filter(|&next| next <= last)?;
        while let Some(&Reverse((_, _, id))) =
            self.far.peek().filter(|Reverse((bucket, ..))| bucket - next < BUCKETS as u64)
        {
            self.far.pop();
            self.schedule(id, self.events[id as usize].time);
        }
        Some(())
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
