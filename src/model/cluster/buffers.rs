//! How a switch's packet buffer is divided: into headroom under PFC, or into credits.

use super::fabric::Cable;
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::scenario::FabricSpec;

/// A pause quantum lasts as long as this takes to send.
pub const QUANTUM: Bytes = Bytes(64);
/// Credits are counted in blocks of this size.
pub const CREDIT: Bytes = Bytes(64);
/// What a MAC and PHY hold.
const IN_THE_PORT: f64 = 820.0;

/// Of the switches of one tier.
#[derive(Clone, Copy)]
pub struct Buffers<'a> {
    pub spec: &'a FabricSpec,
    pub tier: usize,
}

impl Buffers<'_> {
    pub fn largest_packet(&self) -> Bytes {
        self.spec.packet() + self.spec.transport.write_header
    }

    /// How long a sender goes on after a pause reaches it: the quanta that SONiC allows for each speed.
    pub fn pause_reaction(&self, rate: Rate) -> Picos {
        let quanta = [(40.0, 118.0), (100.0, 394.0), (200.0, 453.0)]
            .iter()
            .find(|(most, _)| rate.gbit_s() <= *most)
            .map_or(905.0, |row| row.1);
        let usual = Picos::nearest(quanta * QUANTUM.as_f64() * rate.picos_per_byte());
        self.spec.transport.buffer(self.tier).pause_reaction.unwrap_or(usual)
    }

    /// All that can still arrive on a link after its switch has decided to pause it.
    pub fn headroom_needed(&self, cable: Cable) -> Bytes {
        let switch_delay = self.spec.tier(self.tier).switch_delay;
        let in_flight = cable.delay + cable.delay + switch_delay + self.pause_reaction(cable.rate);
        let bytes = 2.0 * self.largest_packet().as_f64()
            + in_flight.as_f64() / cable.rate.picos_per_byte()
            + IN_THE_PORT;
        Bytes(bytes.ceil() as u64)
    }

    pub fn headroom(&self, cable: Cable) -> Bytes {
        self.spec.transport.buffer(self.tier).headroom.unwrap_or(self.headroom_needed(cable))
    }

    pub fn size(&self) -> Bytes {
        let buffer = self.spec.transport.buffer(self.tier);
        let share = buffer.capacity.map_or(1.0, |capacity| {
            self.spec.switch_ports as f64 * self.spec.uplink_rate.gbs() / capacity.gbs()
        });
        Bytes((buffer.size.as_f64() * share) as u64)
    }

    /// The headroom of a port whose cable is like those below this tier.
    pub fn usual_headroom(&self) -> Bytes {
        let delay = self.spec.tier(self.tier).link_delay;
        self.headroom(Cable { rate: self.spec.uplink_rate, delay })
    }

    /// What is left to share when every port has that.
    pub fn shared(&self) -> Bytes {
        Bytes(self.size().0.saturating_sub(self.queues() as u64 * self.usual_headroom().0))
    }

    /// The classes for which each port keeps headroom.
    pub fn priorities(&self) -> usize {
        let transport = &self.spec.transport;
        transport.buffer(self.tier).priorities.max(transport.classes.len())
    }

    fn queues(&self) -> usize {
        self.spec.switch_ports * self.priorities()
    }

    /// The highest fixed threshold at which every queue can fill at once.
    pub fn even_share(&self) -> f64 {
        self.shared().as_f64() / self.queues() as f64
    }

    /// Marking must start below this if it is always to come before a pause.
    pub fn ecn_bound(&self) -> f64 {
        let beta = self.spec.transport.buffer(self.tier).alpha * self.priorities() as f64;
        self.even_share() * beta / (beta + 1.0)
    }
}
