//! How a switch's packet buffer is divided under PFC.

use super::fabric::Cable;
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::scenario::Setup;

/// A pause quantum lasts as long as this takes to send.
pub const QUANTUM: Bytes = Bytes(64);
/// What the first packet of a write adds to the usual header.
pub const WRITE_HEADER: Bytes = Bytes(16);
/// What a MAC and PHY hold.
const IN_THE_PORT: f64 = 820.0;

pub struct Buffers<'a>(pub &'a Setup);

impl Buffers<'_> {
    pub fn largest_packet(&self) -> Bytes {
        Bytes(self.0.fabric.mtu.0 + u64::from(*self.0.rails.link.header) + WRITE_HEADER.0)
    }

    /// How long a sender goes on after a pause reaches it: the quanta that SONiC allows for each speed.
    pub fn pause_reaction(&self, rate: Rate) -> Picos {
        let quanta = [(40.0, 118.0), (100.0, 394.0), (200.0, 453.0)]
            .iter()
            .find(|(most, _)| rate.gbit_s() <= *most)
            .map_or(905.0, |row| row.1);
        self.0
            .fabric
            .transport
            .buffer
            .pause_reaction
            .unwrap_or(Picos::nearest(quanta * QUANTUM.as_f64() * rate.picos_per_byte()))
    }

    /// All that can still arrive on a link after its switch has decided to pause it.
    pub fn headroom_needed(&self, cable: Cable) -> Bytes {
        let in_flight = cable.delay
            + cable.delay
            + self.0.fabric.switch_delay
            + self.pause_reaction(cable.rate);
        let bytes = 2.0 * self.largest_packet().as_f64()
            + in_flight.as_f64() / cable.rate.picos_per_byte()
            + IN_THE_PORT;
        Bytes(bytes.ceil() as u64)
    }

    pub fn headroom(&self, cable: Cable) -> Bytes {
        self.0.fabric.transport.buffer.headroom.unwrap_or(self.headroom_needed(cable))
    }

    pub fn size(&self) -> Bytes {
        let fabric = &self.0.fabric;
        let buffer = &self.0.fabric.transport.buffer;
        let share = buffer.capacity.map_or(1.0, |capacity| {
            fabric.switch_ports as f64 * fabric.uplink_rate.gbs() / capacity.gbs()
        });
        Bytes((buffer.size.as_f64() * share) as u64)
    }

    /// What is left to share when every port has its headroom.
    pub fn shared(&self) -> Bytes {
        let fabric = &self.0.fabric;
        let headroom = self.headroom(Cable { rate: fabric.uplink_rate, delay: fabric.link_delay });
        Bytes(self.size().0.saturating_sub(self.queues() as u64 * headroom.0))
    }

    fn queues(&self) -> usize {
        self.0.fabric.switch_ports * self.0.fabric.transport.buffer.priorities
    }

    /// The highest fixed threshold at which every queue can fill at once.
    pub fn even_share(&self) -> f64 {
        self.shared().as_f64() / self.queues() as f64
    }

    /// Marking must start below this if it is always to come before a pause.
    pub fn ecn_bound(&self) -> f64 {
        let buffer = &self.0.fabric.transport.buffer;
        let beta = buffer.alpha * buffer.priorities as f64;
        self.even_share() * beta / (beta + 1.0)
    }
}
