//! Events, of which a packet is one kind, and the lists that hold them.
//!
//! Buckets of the wheel and queues of ports are both lists of small chunks from one store. So they
//! are read in memory order, and memory follows the packets in flight and not their history.

use petgraph::graph::EdgeIndex;
use prefetch_index::prefetch_index;

use crate::base::units::{Bytes, Picos, id};

id!(/** A queue pair. */ QpId(u32));
id!(/** The sending end of a link of the fabric, or of one inside a NIC. */ PortId(u32));

impl PortId {
    /// Where a packet that a switch made itself came from.
    pub const NONE: Self = Self(NONE);

    pub fn of(link: EdgeIndex) -> Self {
        Self::new(link.index())
    }

    pub fn edge(self) -> EdgeIndex {
        EdgeIndex::new(self.index())
    }
}

pub const NONE: u32 = u32::MAX;
const CHUNK: u32 = 16;
/// Events in a cache line.
const PER_LINE: u32 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u16)]
pub enum EventKind {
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
#[repr(C, align(32))]
pub struct Event {
    pub time: Picos,
    /// For a packet, its queue pair.
    pub subject: u32,
    pub sequence: u32,
    /// The link that it is on, or last came by.
    pub link: PortId,
    /// Where its next link is listed, if its path is fixed.
    pub route: u32,
    /// Bytes on the wire, kept small so that two events fill a cache line.
    pub size: u32,
    pub kind: EventKind,
    pub flags: u16,
}

impl Event {
    #[inline(always)]
    pub fn bytes(&self) -> Bytes {
        Bytes(self.size.into())
    }

    #[inline(always)]
    pub fn qp(&self) -> QpId {
        QpId(self.subject)
    }

    #[inline(always)]
    pub fn port(&self) -> PortId {
        PortId(self.subject)
    }

    /// A copy made field by field. A whole copy passes through the stack, where it stalls on any
    /// field that was just written.
    #[inline(always)]
    pub fn by_field(&self) -> Self {
        let Self { time, subject, sequence, link, route, size, kind, flags } = *self;
        Self { time, subject, sequence, link, route, size, kind, flags }
    }
}

/// A first-in, first-out list: its first slot, and the one after its last.
#[derive(Clone, Copy)]
pub struct List {
    head: u32,
    tail: u32,
}

impl List {
    pub const EMPTY: Self = Self { head: NONE, tail: 0 };

    #[inline]
    pub fn is_empty(self) -> bool {
        self.head == NONE
    }
}

#[derive(Default)]
pub struct Store {
    slots: Vec<Event>,
    /// By chunk: the first slot of the chunk after it in its list.
    next: Vec<u32>,
    /// The first slots of unused chunks.
    spare: Vec<u32>,
}

impl Store {
    #[inline(always)]
    pub fn push(&mut self, list: &mut List, event: Event) {
        if list.tail.is_multiple_of(CHUNK) {
            let first = self.spare.pop().unwrap_or_else(|| self.grow());
            match list.head {
                NONE => list.head = first,
                _ => self.next[(list.tail / CHUNK - 1) as usize] = first,
            }
            list.tail = first;
        }
        self.slots[list.tail as usize] = event.by_field();
        list.tail += 1;
        prefetch_index(&self.slots, (list.tail + PER_LINE) as usize);
    }

    /// The list must not be empty.
    #[inline(always)]
    pub fn pop(&mut self, list: &mut List) -> Event {
        let slot = list.head;
        let event = self.slots[list.head as usize].by_field();
        list.head += 1;
        if list.head == list.tail || list.head.is_multiple_of(CHUNK) {
            self.spare.push(slot - slot % CHUNK);
            *list = if list.head == list.tail {
                List::EMPTY
            } else {
                List { head: self.next[(slot / CHUNK) as usize], ..*list }
            };
        }
        event
    }

    #[inline(always)]
    pub fn first(&self, list: List) -> Option<&Event> {
        self.slots.get(list.head as usize)
    }

    /// The event `ahead` places behind the first, as a hint: near a list's end it may be stale.
    /// This also starts to fetch the one as far again behind it.
    #[inline(always)]
    pub fn upcoming(&self, list: List, ahead: u32) -> Option<&Event> {
        let slot = |ahead: u32| match list.head % CHUNK + ahead {
            within if within < CHUNK => list.head + ahead,
            beyond => self.next[(list.head / CHUNK) as usize].wrapping_add(beyond - CHUNK),
        };
        if list.is_empty() || list.tail.wrapping_sub(list.head) <= ahead {
            return None;
        }
        prefetch_index(&self.slots, slot(2 * ahead) as usize);
        self.slots.get(slot(ahead) as usize)
    }

    #[inline(always)]
    pub fn prefetch_first(&self, list: List) {
        prefetch_index(&self.slots, list.head as usize);
    }

    /// Whether it has outgrown a core's own cache.
    #[inline(always)]
    pub fn is_large(&self) -> bool {
        self.slots.len() > (2 << 20) / size_of::<Event>()
    }

    pub fn iter(&self, list: List) -> impl Iterator<Item = &Event> {
        let after = move |&slot: &u32| match slot + 1 {
            end if end == list.tail => None,
            end if end.is_multiple_of(CHUNK) => Some(self.next[(slot / CHUNK) as usize]),
            next => Some(next),
        };
        std::iter::successors((!list.is_empty()).then_some(list.head), after)
            .map(|slot| &self.slots[slot as usize])
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.next.push(NONE);
        self.slots.extend([Event::default(); CHUNK as usize]);
        self.slots.len() as u32 - CHUNK
    }
}
