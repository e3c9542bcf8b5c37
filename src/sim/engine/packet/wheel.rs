//! A timing wheel, which holds events unsorted until their window opens.
//!
//! Its buckets are lists of small chunks, so that memory follows the events under way and not their history.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use prefetch_index::prefetch_index;

use crate::base::units::Picos;

const BUCKETS: usize = 1 << 12;
const CHUNK: usize = 32;
/// A key has the low bits of its time above so many of the caller's.
pub const TIME_SHIFT: u32 = 44;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    key: u64,
    list: u32,
}

/// Its first slot, and the one after its last. Both are 0 if it is empty.
#[derive(Clone, Copy, Default)]
struct Bucket {
    head: u32,
    tail: u32,
}

pub struct Wheel {
    buckets: Box<[Bucket; BUCKETS]>,
    occupied: [u64; BUCKETS / 64],
    /// The first bucket that it covers, counted from time 0.
    cursor: u64,
    shift: u32,
    slots: Vec<Entry>,
    /// By chunk: the first slot of the chunk after it in its bucket.
    next: Vec<u32>,
    /// The first slots of unused chunks.
    spare: Vec<u32>,
    /// Events that it does not cover.
    far: BinaryHeap<Reverse<(Picos, Entry)>>,
}

impl Wheel {
    pub fn new(bucket: Picos) -> Self {
        Self {
            buckets: Box::new([Bucket::default(); BUCKETS]),
            occupied: [0; BUCKETS / 64],
            cursor: 0,
            shift: bucket.0.max(1).ilog2(),
            slots: Vec::new(),
            next: Vec::new(),
            spare: Vec::new(),
            far: BinaryHeap::new(),
        }
    }

    /// `list` and `rank` are the caller's.
    #[inline(always)]
    pub fn add(&mut self, time: Picos, list: u32, rank: u64) {
        let entry = Entry { key: time.0 << TIME_SHIFT | rank, list };
        let bucket = time.0 >> self.shift;
        if bucket.wrapping_sub(self.cursor) < BUCKETS as u64 {
            self.push(bucket as usize % BUCKETS, entry);
        } else {
            self.put_aside(time, entry);
        }
    }

    #[inline(never)]
    fn put_aside(&mut self, time: Picos, entry: Entry) {
        self.far.push(Reverse((time, entry)));
    }

    #[inline(always)]
    fn push(&mut self, index: usize, entry: Entry) {
        if (self.buckets[index].tail as usize).is_multiple_of(CHUNK) {
            self.add_chunk(index);
        }
        let tail = &mut self.buckets[index].tail;
        self.slots[*tail as usize] = entry;
        *tail += 1;
    }

    #[inline(never)]
    fn add_chunk(&mut self, index: usize) {
        let first = self.spare.pop().unwrap_or_else(|| {
            self.next.push(0);
            self.slots.extend([Entry::default(); CHUNK]);
            (self.slots.len() - CHUNK) as u32
        });
        let bucket = &mut self.buckets[index];
        match bucket.tail as usize {
            0 => bucket.head = first,
            tail => self.next[tail / CHUNK - 1] = first,
        }
        bucket.tail = first;
        self.occupied[index / 64] |= 1 << (index % 64);
    }

    /// The slots of the chunk of a bucket that starts at `head`, and where the next starts.
    #[inline(always)]
    fn chunk(&self, bucket: Bucket, head: usize) -> (std::ops::Range<usize>, Option<usize>) {
        match (bucket.tail as usize - 1) / CHUNK == head / CHUNK {
            true => (head..bucket.tail as usize, None),
            false => (head..head + CHUNK, Some(self.next[head / CHUNK] as usize)),
        }
    }

    /// The time of an entry of this bucket.
    #[inline(always)]
    fn time(&self, bucket: u64, entry: Entry) -> Picos {
        Picos(bucket << self.shift | entry.key >> TIME_SHIFT)
    }

    pub fn earliest(&self) -> Option<Picos> {
        let far = self.far.peek().map(|own| own.0.0);
        let Some(number) = self.next_occupied() else { return far };
        let bucket = self.buckets[number as usize % BUCKETS];
        let mut head = Some(bucket.head as usize);
        let mut key = u64::MAX;
        while let Some((slots, next)) = head.map(|head| self.chunk(bucket, head)) {
            key = self.slots[slots].iter().fold(key, |least, entry| least.min(entry.key));
            head = next;
        }
        Some(self.time(number, Entry { key, list: 0 }).min(far.unwrap_or(Picos::NEVER)))
    }

    /// Gives up every event from the earliest, at `start`, until `end`, with its time counted from `start`.
    #[inline(always)]
    pub fn take(&mut self, start: Picos, end: Picos, mut give: impl FnMut(u32, u64)) {
        let mut give =
            |entry: Entry| give(entry.list, entry.key.wrapping_sub(start.0 << TIME_SHIFT));
        let last = end.0 >> self.shift;
        while let Some(number) = self.next_occupied().filter(|&number| number <= last) {
            let index = number as usize % BUCKETS;
            let bucket = std::mem::take(&mut self.buckets[index]);
            self.occupied[index / 64] &= !(1 << (index % 64));
            self.cursor = number;
            let mut head = Some(bucket.head as usize);
            while let Some((slots, next)) = head.map(|head| self.chunk(bucket, head)) {
                for slot in next.into_iter().flat_map(|next| (next..next + CHUNK).step_by(4)) {
                    prefetch_index(&self.slots, slot);
                }
                if number < last {
                    self.slots[slots.clone()].iter().copied().for_each(&mut give);
                } else {
                    for slot in slots.clone() {
                        let entry = self.slots[slot];
                        if self.time(number, entry) <= end {
                            give(entry)
                        } else {
                            self.push(index, entry)
                        }
                    }
                }
                self.spare.push(slots.start as u32);
                head = next;
            }
            if number == last {
                break;
            }
        }
        self.cursor = self.cursor.max(last);
        while let Some(&Reverse((_, entry))) = self.far.peek().filter(|own| own.0.0 <= end) {
            give(entry);
            self.far.pop();
        }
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
