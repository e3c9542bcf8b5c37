//! Starts to fetch into the cache what devices will soon need. It changes nothing.

use prefetch_index::prefetch_index;

use super::event::{PortId, SenderId};
use super::network::Network;
use super::nic::SendQueue;
use super::receiver::Receiver;
use crate::model::cluster::reverse;

/// With fewer ports and queue pairs than this, all of them stay in the cache.
const FEW: usize = 1024;

#[inline(always)]
pub fn fetch<T>(item: &T) {
    prefetch_index(std::slice::from_ref(item), 0);
}

/// The first field of a struct of several cache lines, by which all of them are fetched.
#[derive(Default)]
pub struct Lines([u8; 0]);

impl Lines {
    #[inline(always)]
    pub fn fetch(&self, bytes: usize) {
        (0..bytes).step_by(64).for_each(|offset| prefetch_index(&self.0[..], offset));
    }
}

impl Network<'_> {
    /// The packets of the turn after next, and what those of the next turn lead to.
    #[inline(never)]
    pub(super) fn fetch_for_turns_after(&self, turn: usize) {
        if let Some((_, packets)) = self.scheduler.peek(turn + 2) {
            packets.for_each(|id| self.packets.prefetch(id));
        }
        let is_large = self.ports.len().max(self.connections.len()) >= FEW;
        let Some((device, packets)) = self.scheduler.peek(turn + 1).filter(|_| is_large) else {
            return;
        };
        let ports = &self.own_ports[device.index()];
        if ports.len() <= packets.len() {
            for &out in ports {
                let (port, input) = (&self.ports[out.index()], PortId::of(reverse(out.edge())));
                fetch(&port.busy_until);
                fetch(&port.flight);
                fetch(&port.rest.control_bytes);
                prefetch_index(&self.lanes, self.lane_index(out, 1));
                prefetch_index(&self.ingresses, self.lane_index(input, 1));
            }
        }
        if device.index() < self.tables.len() {
            return;
        }
        let mut last = None;
        for packet in packets.map(|id| &self.packets[id]) {
            if last.replace(packet.qp) == Some(packet.qp) {
                continue;
            }
            prefetch_index(&self.connections[..], packet.qp.index());
            match packet.is_reply() {
                true => {
                    self.send_queues[packet.to.end as usize].lines.fetch(size_of::<SendQueue>())
                }
                false => self.receivers[packet.to.end as usize].lines.fetch(size_of::<Receiver>()),
            }
        }
    }

    /// Where many queue pairs take turns at a NIC, each has left the cache by its next.
    #[inline(always)]
    pub(super) fn fetch_senders(&self, next: SenderId, after_next: SenderId) {
        self.send_queues[after_next.index()].lines.fetch(size_of::<SendQueue>());
        let next = &self.send_queues[next.index()];
        prefetch_index(&self.connections[..], next.qp.index());
        next.sender.fetch_parts();
    }
}
