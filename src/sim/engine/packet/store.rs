//! The packets under way. Each stays in one place from NIC to NIC, and queues only link them.

use std::ops::{Index, IndexMut};

use prefetch_index::prefetch_index;

use super::event::{NONE, Packet};
use crate::base::units::id;

id!(/** A packet's place in the store. */ PacketId(u32));

/// An id has this many bits, which is enough for 8 GiB of packets.
pub const PACKET_BITS: u32 = 27;

/// It fills one cache line.
#[repr(align(64))]
struct Slot {
    packet: Packet,
    /// The packet behind it in its queue.
    next: u32,
}

/// First in, first out.
#[derive(Clone, Copy)]
pub struct Queue {
    head: u32,
    tail: u32,
}

impl Queue {
    pub const EMPTY: Self = Self { head: NONE, tail: NONE };

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.head == NONE
    }

    #[inline(always)]
    pub fn first(self) -> Option<PacketId> {
        (!self.is_empty()).then_some(PacketId(self.head))
    }

    pub fn last(self) -> Option<PacketId> {
        (!self.is_empty()).then_some(PacketId(self.tail))
    }
}

#[derive(Default)]
pub struct Store {
    slots: Vec<Slot>,
    spare: Vec<PacketId>,
}

impl Store {
    #[inline(always)]
    pub fn add(&mut self, packet: Packet) -> PacketId {
        let id = self.spare.pop().unwrap_or_else(|| self.grow());
        self[id] = packet;
        id
    }

    #[cold]
    fn grow(&mut self) -> PacketId {
        assert!(self.slots.len() < 1 << PACKET_BITS, "8 GiB of packets are under way");
        self.slots.push(Slot { packet: Packet::default(), next: NONE });
        PacketId::new(self.slots.len() - 1)
    }

    #[inline(always)]
    pub fn remove(&mut self, id: PacketId) -> Packet {
        self.spare.push(id);
        self[id]
    }

    #[inline(always)]
    pub fn prefetch(&self, id: PacketId) {
        prefetch_index(&self.slots, id.index());
    }

    #[inline(always)]
    pub fn push(&mut self, queue: &mut Queue, id: PacketId) {
        self.slots[id.index()].next = NONE;
        match queue.is_empty() {
            true => queue.head = id.0,
            false => self.slots[queue.tail as usize].next = id.0,
        }
        queue.tail = id.0;
    }

    /// The queue must not be empty.
    #[inline(always)]
    pub fn pop(&mut self, queue: &mut Queue) -> PacketId {
        let id = PacketId(queue.head);
        queue.head = self.slots[id.index()].next;
        // A long queue's packets have left the cache by the time of their turn.
        self.prefetch(queue.first().unwrap_or(id));
        id
    }

    pub fn iter(&self, queue: Queue) -> impl Iterator<Item = &Packet> {
        let first = self.slots.get(queue.head as usize);
        std::iter::successors(first, |slot| self.slots.get(slot.next as usize))
            .map(|slot| &slot.packet)
    }
}

impl Index<PacketId> for Store {
    type Output = Packet;

    #[inline(always)]
    fn index(&self, id: PacketId) -> &Packet {
        &self.slots[id.index()].packet
    }
}

impl IndexMut<PacketId> for Store {
    #[inline(always)]
    fn index_mut(&mut self, id: PacketId) -> &mut Packet {
        &mut self.slots[id.index()].packet
    }
}
