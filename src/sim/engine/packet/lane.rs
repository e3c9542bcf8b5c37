//! The queues of a port, and what the far end of its link holds of each one's packets.
//!
//! Lane 0 is for control packets, and has no flow control. After it each traffic class has its virtual lanes.

use std::collections::VecDeque;

use super::event::SenderId;
use super::store::{PacketId, Queue, Store};
use crate::base::units::{Bytes, Picos};

pub const CONTROL: u8 = 0;

/// The first of a class.
pub fn data_lane(class: usize, virtual_lanes: usize) -> u8 {
    (1 + class * virtual_lanes) as u8
}

/// It fills one cache line.
#[repr(align(64))]
pub struct Lane {
    pub queue: Queue,
    pub queued: Bytes,
    pub flushed_until: Picos,
    pub credits: Bytes,
    /// Credits on their way back, and when each arrives.
    pub returning: VecDeque<(Picos, Bytes)>,
}

/// What a switch's packets do not touch on their way through a lane.
#[derive(Default)]
pub struct LaneWaits {
    /// At a NIC, the queue pairs that have something to send.
    pub senders: VecDeque<SenderId>,
    /// It has run out of credit, and none is known to be on its way.
    pub awaits_credit: bool,
    pub paused_since: Picos,
    pub is_watched: bool,
}

impl Lane {
    pub fn new(credits: Bytes) -> Self {
        Self {
            queue: Queue::EMPTY,
            queued: Bytes::ZERO,
            flushed_until: Picos::ZERO,
            credits,
            returning: VecDeque::new(),
        }
    }

    /// Takes its first packet, and gives the size of that. It must have one.
    #[inline(always)]
    pub fn pop(&mut self, packets: &mut Store) -> (PacketId, Bytes) {
        let id = packets.pop(&mut self.queue);
        let size = packets[id].bytes();
        self.queued -= size;
        (id, size)
    }

    /// Takes in the credits that have come back, until it has `wanted`.
    #[inline(always)]
    pub fn collect_credits(&mut self, wanted: Bytes, now: Picos) {
        while let Some(&(_, bytes)) =
            self.returning.front().filter(|own| self.credits < wanted && own.0 <= now)
        {
            self.returning.pop_front();
            self.credits += bytes;
        }
    }
}

#[derive(Clone, Default)]
pub struct Ingress {
    pub held: Bytes,
    /// Held above the threshold, in its headroom.
    pub over: Bytes,
    pub is_pausing: bool,
    /// When its latest frame takes effect.
    pub last_frame: Picos,
}

/// A switch's or a NIC's shared buffer.
pub struct SharedBuffer {
    free: i64,
    cell: u32,
    last: [u32; 2],
    alpha: f64,
    fixed_threshold: Option<Bytes>,
}

impl SharedBuffer {
    pub fn new(size: Bytes, cell: Bytes, alpha: f64, fixed_threshold: Option<Bytes>) -> Self {
        Self {
            free: size.0 as i64,
            cell: cell.0.min(1 << 20) as u32,
            last: [0; 2],
            alpha,
            fixed_threshold,
        }
    }

    #[inline]
    pub fn free(&self) -> Bytes {
        Bytes(self.free.max(0) as u64)
    }

    /// The most that a queue which now holds `held` may hold.
    #[inline]
    pub fn threshold(&self, held: Bytes) -> Bytes {
        let dynamic = || Bytes((self.alpha * self.free.max(0) as f64) as i64 as u64);
        self.fixed_threshold.unwrap_or_else(dynamic).min(held + self.free())
    }

    /// A packet takes whole cells. Most are as large as the last, which saves a division.
    #[inline]
    fn in_cells(&mut self, packet: u32) -> u32 {
        if packet != self.last[0] {
            self.last = [packet, packet.next_multiple_of(self.cell)];
        }
        self.last[1]
    }

    #[inline]
    pub fn take(&mut self, packet: u32) {
        self.free -= i64::from(self.in_cells(packet));
    }

    #[inline]
    pub fn give_back(&mut self, packet: u32) {
        self.free += i64::from(self.in_cells(packet));
    }
}

/// Which of a port's lanes goes next: the control lane, then strict classes in their order, and then
/// the class that has had least for its weight.
pub struct Arbiter {
    /// By class.
    weights: Vec<Option<f64>>,
    virtual_lanes: usize,
    /// By port: bytes over weight, for each class and then for whichever was served last.
    served: Vec<f64>,
}

impl Arbiter {
    pub fn new(weights: Vec<Option<f64>>, virtual_lanes: usize, ports: usize) -> Self {
        let served = vec![0.0; if weights.len() > 1 { ports * (weights.len() + 1) } else { 0 }];
        Self { weights, virtual_lanes, served }
    }

    /// `lanes` has a bit for each that waits. The lanes of one class take turns after `last`.
    #[inline(always)]
    pub fn next(&self, port: usize, lanes: u64, last: u8) -> u8 {
        if lanes & 1 << CONTROL != 0 || lanes.is_power_of_two() {
            return lanes.trailing_zeros() as u8;
        }
        self.choose(port, lanes, last)
    }

    #[inline(never)]
    fn choose(&self, port: usize, lanes: u64, last: u8) -> u8 {
        let of_class = |class: usize| {
            lanes & ((1 << self.virtual_lanes) - 1) << data_lane(class, self.virtual_lanes)
        };
        let debt = |class: usize| match (
            self.weights[class],
            self.served.get(port * (self.weights.len() + 1) + class),
        ) {
            (Some(_), Some(&served)) => served,
            _ => f64::NEG_INFINITY,
        };
        let waiting = (0..self.weights.len()).filter(|&class| of_class(class) != 0);
        let lanes =
            of_class(waiting.min_by(|&a, &b| debt(a).total_cmp(&debt(b))).expect("a lane waits"));
        let later = lanes & !((2 << last) - 1);
        (if later != 0 { later } else { lanes }).trailing_zeros() as u8
    }

    pub fn has_classes(&self) -> bool {
        !self.served.is_empty()
    }

    pub fn charge(&mut self, port: usize, lane: u8, size: Bytes) {
        if !self.has_classes() || lane == CONTROL {
            return;
        }
        let classes = self.weights.len();
        let class = usize::from(lane - 1) / self.virtual_lanes;
        let Some(weight) = self.weights[class] else { return };
        let served = &mut self.served[port * (classes + 1)..][..=classes];
        // A class that was idle has saved nothing up.
        served[classes] = served[classes].max(served[class]);
        served[class] = served[classes] + size.as_f64() / weight;
    }
}
