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

    #[inline]
    pub fn of(link: EdgeIndex) -> Self {
        Self::new(link.index())
    }

    pub fn edge(self) -> EdgeIndex {
        EdgeIndex::new(self.index())
    }
}

pub const NONE: u32 = u32::MAX;
const CHUNK: u32 = 16;

/// Congestion experienced; in a reply, its echo.
pub const MARKED: u8 = 1;
/// The end of a message.
pub const LAST: u8 = 2;
/// It asks for an ACK.
pub const ASKS: u8 = 4;
/// It has been sent before; in a reply, its echo.
pub const RESENT: u8 = 8;
/// Its round trip is being timed, so its ACK goes in the control class.
pub const TIMED: u8 = 16;
/// A NAK answers a trimmed packet.
pub const TRIM: u8 = 32;
/// It was trimmed by the last switch.
pub const ON_LAST_HOP: u8 = 64;

/// Events of one moment run in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum EventKind {
    /// The subject is the epoch that begins.
    Fault,
    // The subject of these is a port.
    Pause,
    Resume,
    Wake,
    Watchdog,
    // The subject of these is a queue pair.
    Pace,
    Timeout,
    CnpDue,
    /// The subject is a NIC.
    GrantDue,
    /// Only between partitions: `size` bytes of credit for the port `subject`.
    Credit,
    // The rest are packets that reach the far end of `link`. These go to the receiver...
    #[default]
    Data,
    Trimmed,
    /// It tries a path, and states the sender's demand.
    Probe,
    // ...and these to the sender.
    Ack,
    Nak,
    Cnp,
    Grant,
    ProbeReply,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(16))]
pub struct Event {
    pub time: Picos,
    /// The telemetry of a data packet and its echo; or else an ACK's bitmap.
    pub word: u64,
    /// For a packet, its queue pair.
    pub subject: u32,
    /// In a reply, that of the packet which caused it.
    pub sequence: u32,
    /// The link that it is on, or last came by.
    pub link: PortId,
    pub route: Route,
    /// Bytes on the wire.
    pub size: u32,
    /// In an ACK the first packet that is missing, and in a NAK the first that is lost. In a
    /// train of data, how many of its packets are marked.
    pub cumulative: u32,
    /// A running count of bytes, which wraps: those received in an ACK, those granted in a grant,
    /// and those wanted in a packet to the receiver.
    pub total: u32,
    pub kind: EventKind,
    pub flags: u8,
    pub lane: u8,
    pub plane: u8,
}

/// How a packet finds its way: by a stored path, or by each switch's choice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route(u32);

impl Route {
    const UNFIXED: u32 = 1 << 31;
    const DETOUR: u32 = 1 << 30;
    pub const ENTROPY_VALUES: usize = 1 << 16;

    /// `next` is where its next link is stored.
    pub fn fixed(next: usize) -> Self {
        assert!(next < Self::UNFIXED as usize, "memory runs out long before this");
        Self(next as u32)
    }

    pub fn unfixed(entropy: u16) -> Self {
        Self(Self::UNFIXED | u32::from(entropy))
    }

    pub fn by_way_of(switch: usize) -> Self {
        Self(Self::UNFIXED | Self::DETOUR | switch as u32)
    }

    #[inline(always)]
    pub fn next(self) -> Option<usize> {
        (self.0 < Self::UNFIXED).then_some(self.0 as usize)
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        self.0 += 1;
    }

    #[inline(always)]
    pub fn waypoint(self) -> Option<u32> {
        (self.0 >> 30 == 3).then_some(self.0 & (Self::DETOUR - 1))
    }

    pub fn entropy(self) -> u16 {
        if self.0 >> 30 == 2 { self.0 as u16 } else { 0 }
    }
}

impl Event {
    /// A copy made field by field. One made in wide words stalls on a field that has just been
    /// written, and a copy that is lent lets the original stay in registers.
    #[inline(always)]
    pub fn by_field(&self) -> Self {
        let Self {
            time,
            word,
            subject,
            sequence,
            link,
            route,
            size,
            cumulative,
            total,
            kind,
            flags,
            lane,
            plane,
        } = *self;
        Self {
            time,
            word,
            subject,
            sequence,
            link,
            route,
            size,
            cumulative,
            total,
            kind,
            flags,
            lane,
            plane,
        }
    }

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

    #[inline(always)]
    pub fn is_packet(&self) -> bool {
        self.kind >= EventKind::Data
    }

    #[inline(always)]
    pub fn is_reply(&self) -> bool {
        self.kind >= EventKind::Ack
    }

    #[inline(always)]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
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
        self.slots[list.tail as usize] = event;
        list.tail += 1;
        prefetch_index(&self.slots, (list.tail + 2) as usize);
    }

    /// The list must not be empty.
    #[inline(always)]
    pub fn pop(&mut self, list: &mut List) -> Event {
        let slot = list.head;
        let event = self.slots[list.head as usize];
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

    /// Starts to fetch the front of a list. A long queue's packets have left the cache by then.
    #[inline(always)]
    pub fn prefetch(&self, list: List) {
        prefetch_index(&self.slots, list.head as usize);
        prefetch_index(&self.slots, list.head as usize + 1);
    }

    /// Moves all of a list to the end of `events`.
    pub fn drain(&mut self, list: &mut List, events: &mut Vec<Event>) {
        let List { mut head, tail } = std::mem::replace(list, List::EMPTY);
        while head != NONE {
            let chunk = head / CHUNK;
            let (end, next) = if (tail - 1) / CHUNK == chunk {
                (tail, NONE)
            } else {
                ((chunk + 1) * CHUNK, self.next[chunk as usize])
            };
            if next != NONE {
                (next..next + CHUNK).for_each(|slot| prefetch_index(&self.slots, slot as usize));
            }
            events.extend_from_slice(&self.slots[head as usize..end as usize]);
            self.spare.push(chunk * CHUNK);
            head = next;
        }
    }

    #[inline(always)]
    pub fn first(&self, list: List) -> Option<&Event> {
        self.slots.get(list.head as usize)
    }

    pub fn last_mut(&mut self, list: List) -> Option<&mut Event> {
        (!list.is_empty()).then(|| &mut self.slots[list.tail as usize - 1])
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
