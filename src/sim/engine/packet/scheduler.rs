//! What each switch and NIC has to do, a window of time after another.
//!
//! Nothing that one device does can reach another within a window, so each runs through the whole
//! of it while its ports are in the cache. Its events have a total order that does not depend on
//! when they were asked for. So windows of any length, and any number of threads, give the same bytes.

use super::event::{Device, Reminder};
use super::store::{PACKET_BITS, PacketId};
use super::wheel::{TIME_SHIFT, Wheel};
use crate::base::units::Picos;

pub const LONGEST_WINDOW: Picos = Picos(1 << (64 - TIME_SHIFT));
const KIND_SHIFT: u32 = 40;
const LANE_SHIFT: u32 = 32;

/// An event as one number, which sorts by time. It tells the time only within a window.
#[derive(Clone, Copy)]
pub struct Key(pub u64);

impl Key {
    pub const LAST: Self = Self(u64::MAX);

    #[inline(always)]
    pub fn packet(self) -> PacketId {
        PacketId(self.0 as u32 & ((1 << PACKET_BITS) - 1))
    }

    /// With its subject and its lane.
    #[inline(always)]
    pub fn reminder(self) -> (Reminder, u32, u8) {
        (
            Reminder::ALL[(self.0 >> KIND_SHIFT & 15) as usize],
            self.0 as u32,
            (self.0 >> LANE_SHIFT) as u8,
        )
    }
}

#[inline(always)]
fn rank(kind: Reminder, subject: u32, lane: u8) -> u64 {
    (kind as u64) << KIND_SHIFT | u64::from(lane) << LANE_SHIFT | u64::from(subject)
}

pub struct Scheduler {
    wheel: Wheel,
    /// By device: the arrivals of this window, and then its reminders.
    due: Vec<Vec<u64>>,
    /// The devices that have any.
    busy: Vec<Device>,
    /// The device that is at work.
    pub device: Device,
    /// The window's first moment, and the one after its last, which is 0 between windows.
    start: Picos,
    closes: Picos,
    /// That device's reminders in order, and how many of them have run.
    reminders: Vec<u64>,
    done: usize,
}

impl Scheduler {
    pub fn new(devices: usize, bucket: Picos) -> Self {
        Self {
            wheel: Wheel::new(bucket.min(LONGEST_WINDOW)),
            due: vec![Vec::new(); 2 * devices],
            busy: Vec::new(),
            device: Device(0),
            start: Picos::ZERO,
            closes: Picos::ZERO,
            reminders: Vec::new(),
            done: 0,
        }
    }

    /// A packet reaches a device by its input of this number, after the present window.
    #[inline(always)]
    pub fn expect(&mut self, time: Picos, device: Device, input: u16, packet: PacketId) {
        // Inputs are shuffled anew at each moment, so that none always wins a tie.
        let shuffle = time.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let place = (input ^ (shuffle >> 48) as u16).wrapping_mul((shuffle >> 32) as u16 | 1);
        self.wheel.add(time, 2 * device.0, u64::from(place) << PACKET_BITS | u64::from(packet.0));
    }

    /// For the device that is at work.
    #[inline(always)]
    pub fn remind(&mut self, time: Picos, kind: Reminder, subject: u32, lane: u8) {
        if time >= self.closes {
            return self.remind_later(self.device, time, kind, subject, lane);
        }
        let key = (time - self.start).0 << TIME_SHIFT | rank(kind, subject, lane);
        // Ports take equally long over full packets, so nearly every reminder is the latest.
        match self.reminders.last().is_none_or(|&last| last <= key) {
            true => self.reminders.push(key),
            false => self.insert(key),
        }
    }

    /// Among the reminders that have yet to run.
    #[inline(always)]
    fn insert(&mut self, key: u64) {
        if self.done > 0 && self.reminders.get(self.done).is_none_or(|&next| key < next) {
            self.done -= 1;
            self.reminders[self.done] = key;
            return;
        }
        self.reminders.push(key);
        let list = &mut self.reminders[self.done..];
        let mut place = list.len() - 1;
        while place > 0 && list[place - 1] > key {
            list[place] = list[place - 1];
            place -= 1;
        }
        list[place] = key;
    }

    /// For any device. It runs in a later window.
    #[inline(always)]
    pub fn remind_later(
        &mut self,
        device: Device,
        time: Picos,
        kind: Reminder,
        subject: u32,
        lane: u8,
    ) {
        self.wheel.add(time, 2 * device.0 + 1, rank(kind, subject, lane));
    }

    pub fn earliest(&self) -> Option<Picos> {
        self.wheel.earliest()
    }

    /// Deals out the events from the earliest, at `start`, until `end`. Returns how many devices have any.
    pub fn open(&mut self, start: Picos, end: Picos) -> usize {
        (self.start, self.closes) = (start, end + Picos(1));
        self.busy.clear();
        self.wheel.take(start, end, |list, key| {
            let list = list as usize;
            if self.due[list].is_empty() && self.due[list ^ 1].is_empty() {
                self.busy.push(Device(list as u32 / 2));
            }
            self.due[list].push(key);
        });
        self.busy.len()
    }

    pub fn close(&mut self) {
        self.closes = Picos::ZERO;
    }

    /// The device that has this turn, if one has, and the packets that reach it.
    #[inline(always)]
    pub fn peek(&self, turn: usize) -> Option<(Device, impl ExactSizeIterator<Item = PacketId>)> {
        let &device = self.busy.get(turn)?;
        Some((device, self.due[2 * device.index()].iter().map(|&key| Key(key).packet())))
    }

    /// Sets a device to work, and returns its arrivals in order. [`Self::end_turn`] takes them back.
    #[inline(always)]
    pub fn begin_turn(&mut self, turn: usize) -> Vec<u64> {
        self.device = self.busy[turn];
        let first = 2 * self.device.index();
        self.reminders.clear();
        self.reminders.append(&mut self.due[first + 1]);
        self.reminders.sort_unstable();
        self.done = 0;
        let mut arrivals = std::mem::take(&mut self.due[first]);
        arrivals.sort_unstable();
        arrivals
    }

    /// Returns how many events the device had.
    #[inline(always)]
    pub fn end_turn(&mut self, mut arrivals: Vec<u64>) -> usize {
        let events = arrivals.len() + self.reminders.len();
        arrivals.clear();
        self.due[2 * self.device.index()] = arrivals;
        events
    }

    /// The working device's next reminder, if that is no later than this arrival.
    #[inline(always)]
    pub fn reminder_before(&mut self, arrival: Key) -> Option<Key> {
        let &key = self
            .reminders
            .get(self.done)
            .filter(|&&key| key <= arrival.0 | ((1 << TIME_SHIFT) - 1))?;
        self.done += 1;
        Some(Key(key))
    }

    #[inline(always)]
    pub fn time(&self, key: Key) -> Picos {
        Picos(self.start.0 + (key.0 >> TIME_SHIFT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::Random;

    #[test]
    fn the_order_of_arrivals_hangs_neither_on_the_order_of_asking_nor_on_the_windows() {
        let mut random = Random::new(1);
        let mut events: Vec<(Picos, u16)> = (0..5000)
            .map(|input| {
                (Picos(random.below(40) as u64 * 3_000_001 + random.below(3) as u64 * 9000), input)
            })
            .collect();
        let mut run = |window: Picos| {
            random.shuffle(&mut events);
            let mut scheduler = Scheduler::new(1, Picos(8192));
            for &(time, input) in &events {
                scheduler.expect(time, Device(0), input, PacketId(input.into()));
            }
            let mut order = Vec::new();
            while let Some(start) = scheduler.earliest() {
                assert_eq!(scheduler.open(start, start + window), 1);
                order.extend(
                    scheduler
                        .begin_turn(0)
                        .into_iter()
                        .map(|key| (scheduler.time(Key(key)), Key(key).packet())),
                );
            }
            order
        };
        let first = run(Picos::ZERO);
        assert!(first.len() == 5000 && first.is_sorted_by_key(|event| event.0));
        assert_eq!(first, run(Picos(10_000)));
        assert_eq!(first, run(Picos(1_000_000)));
    }
}
