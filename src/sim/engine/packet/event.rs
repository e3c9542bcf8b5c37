//! What happens in the network: packets reach the ends of links, and reminders fall due.

use petgraph::graph::EdgeIndex;

use crate::base::units::{Bytes, Picos, id};

id!(/** A switch or a NIC. The switches come first. */ Device(u32));
id!(/** A queue pair's sending end, among those of its own partition. */ SenderId(u32));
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

/// Those of one moment run in this order, and before the packets that arrive then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reminder {
    // The subject of these is a port.
    Pause,
    Resume,
    Wake,
    Watchdog,
    // The subject of these is a sender.
    Pace,
    Timeout,
    /// The subject is a queue pair.
    CnpDue,
    /// The subject is a NIC.
    GrantDue,
    /// The subject is a packet, which has passed through a NIC that drains slowly.
    Drained,
    /// The subject is the number of a host's request.
    Post,
}

impl Reminder {
    pub const ALL: [Self; 10] = [
        Self::Pause,
        Self::Resume,
        Self::Wake,
        Self::Watchdog,
        Self::Pace,
        Self::Timeout,
        Self::CnpDue,
        Self::GrantDue,
        Self::Drained,
        Self::Post,
    ];
}

/// What passes from one partition to another, with the time at which it takes effect.
#[derive(Clone, Copy)]
pub enum Mail {
    Packet(Picos, Packet),
    /// A pause or a resume.
    Frame {
        time: Picos,
        kind: Reminder,
        port: PortId,
        lane: u8,
    },
    Credit {
        time: Picos,
        size: Bytes,
        port: PortId,
        lane: u8,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PacketKind {
    // These go to the receiver...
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

/// Where a packet is going. It carries this, so that no switch has to look up its queue pair.
#[derive(Clone, Copy, Debug, Default)]
pub struct Address {
    pub last_link: PortId,
    /// The switch that the last link leaves.
    pub leaf: Device,
    /// The receiver that takes it or, for a reply, the sender.
    pub end: u32,
    /// What its headers add to a switch's hash.
    pub salt: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Packet {
    /// The telemetry of a data packet and its echo; or else an ACK's bitmap.
    pub word: u64,
    pub qp: QpId,
    pub to: Address,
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
    pub kind: PacketKind,
    pub flags: u8,
    pub lane: u8,
    pub plane: u8,
}

impl Packet {
    #[inline(always)]
    pub fn bytes(&self) -> Bytes {
        Bytes(self.size.into())
    }

    #[inline(always)]
    pub fn is_data(&self) -> bool {
        self.kind == PacketKind::Data
    }

    #[inline(always)]
    pub fn is_reply(&self) -> bool {
        self.kind >= PacketKind::Ack
    }

    #[inline(always)]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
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

    #[inline(always)]
    pub fn unfixed(entropy: u16) -> Self {
        Self(Self::UNFIXED | u32::from(entropy))
    }

    pub fn by_way_of(switch: Device) -> Self {
        Self(Self::UNFIXED | Self::DETOUR | switch.0)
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
    pub fn waypoint(self) -> Option<Device> {
        (self.0 >> 30 == 3).then_some(Device(self.0 & (Self::DETOUR - 1)))
    }

    #[inline(always)]
    pub fn entropy(self) -> u16 {
        if self.0 >> 30 == 2 { self.0 as u16 } else { 0 }
    }
}
