//! What must hold at the end of every packet run, and who is stuck if it did not finish.

use std::collections::BTreeMap;

use petgraph::graph::EdgeIndex;

use super::event::PortId;
use super::network::Network;
use crate::base::error::{Error, Result};
use crate::base::units::Bytes;
use crate::model::cluster::Buffers;
use crate::model::scenario::FlowControl;

impl Network<'_> {
    /// A ring of links, each of which waits for room that the next one's queue holds.
    pub(super) fn waiting_cycle(&self) -> Option<String> {
        let mut waits_for = BTreeMap::new();
        for (out, port) in (0..)
            .map(PortId)
            .zip(&self.ports)
            .filter(|(_, port)| port.halted || self.flow_control == FlowControl::Credit)
        {
            let packets = self.wheel.store.iter(port.queue);
            waits_for.extend(
                packets
                    .filter(|packet| packet.link != PortId::NONE)
                    .map(|packet| (packet.link, out)),
            );
        }
        let cycle = waits_for.keys().find_map(|&start| {
            let waits: Vec<PortId> =
                std::iter::successors(Some(start), |link| waits_for.get(link).copied())
                    .take(waits_for.len() + 1)
                    .collect();
            waits[1..]
                .iter()
                .position(|&link| link == start)
                .map(|length| waits[..=length].to_vec())
        })?;
        let names: Vec<String> =
            cycle.iter().map(|&link| self.fabric.link_name(link.edge())).collect();
        Some(format!(
            "each of these links waits for the next, and the last for the first: {}",
            names.join(", ")
        ))
    }

    /// Call it when no event is left.
    pub fn audit(&self) -> Result<()> {
        if self.ports.iter().any(|port| !port.queue.is_empty()) {
            let cycle =
                self.waiting_cycle().unwrap_or("packets are queued that can never leave".into());
            return Err(Error::failed(format!("deadlock: {cycle}")));
        }
        let broken = |what: String| Err(Error::failed(format!("internal error: {what}")));
        if self.bytes_made != self.bytes_ended
            || self.ingresses.iter().any(|ingress| ingress.held + ingress.over > Bytes::ZERO)
        {
            return broken(format!(
                "{} bytes were sent, but {} were delivered or dropped",
                self.bytes_made.0, self.bytes_ended.0
            ));
        }
        let too_fast = |(link, port): &(EdgeIndex, &super::port::Port)| {
            port.sent_bytes.as_f64() * self.fabric.graph[*link].rate.picos_per_byte()
                > port.busy_until.as_f64() * (1.0 + 1e-9)
        };
        if let Some((link, _)) = self.links().find(too_fast) {
            return broken(format!("{} beat its rate", self.fabric.link_name(link)));
        }
        if self.overflows > 0 && self.has_room_enough() {
            return broken(format!(
                "a lossless fabric dropped {} packets for lack of room",
                self.overflows
            ));
        }
        Ok(())
    }

    pub(super) fn has_room_enough(&self) -> bool {
        let buffers = Buffers(self.setup);
        let covered = |&cable| buffers.headroom(cable) >= buffers.headroom_needed(cable);
        self.flow_control != FlowControl::None && self.fabric.graph.edge_weights().all(covered)
    }
}
