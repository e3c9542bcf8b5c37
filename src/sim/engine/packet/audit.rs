//! What must hold at the end of every packet run, and who is stuck if it did not finish.

use std::collections::BTreeMap;

use petgraph::graph::EdgeIndex;

use super::event::PortId;
use super::network::Network;
use super::port::Port;
use crate::base::error::{Error, Result};
use crate::base::units::Bytes;
use crate::model::routing::Headroom;
use crate::model::scenario::FlowControl;

impl Network<'_> {
    /// A ring of lanes, each of which waits for room that the next one's queue holds.
    pub(super) fn waiting_cycle(&self) -> Option<String> {
        let mut waits_for = BTreeMap::new();
        for (index, own) in self.lanes.iter().enumerate() {
            let (out, lane) =
                (PortId::new(index % self.ports.len()), (index / self.ports.len()) as u8);
            if self.flow_control == FlowControl::Credit
                || self.ports[out.index()].paused >> lane & 1 == 1
            {
                let packets =
                    self.packets.iter(own.queue).filter(|packet| packet.link != PortId::NONE);
                waits_for.extend(packets.map(|packet| ((packet.link, packet.lane), (out, lane))));
            }
        }
        let cycle = waits_for.keys().find_map(|&start| {
            let waits: Vec<(PortId, u8)> =
                std::iter::successors(Some(start), |lane| waits_for.get(lane).copied())
                    .take(waits_for.len() + 1)
                    .collect();
            waits[1..]
                .iter()
                .position(|&lane| lane == start)
                .map(|length| waits[..=length].to_vec())
        })?;
        let names: Vec<String> =
            cycle.iter().map(|lane| self.fabric.link_name(lane.0.edge())).collect();
        Some(format!(
            "each of these links waits for the next, and the last for the first: {}",
            names.join(", ")
        ))
    }

    /// Call it when no event is left.
    pub fn audit(&self) -> Result<()> {
        if self.lanes.iter().any(|lane| !lane.queue.is_empty()) {
            let cycle =
                self.waiting_cycle().unwrap_or("packets are queued that can never leave".into());
            return Err(Error::failed(format!(
                "deadlock, which more `fabric.virtual_lanes` would avoid: {cycle}"
            )));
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
        // The two ends of a queue pair keep their own counts, and these must agree.
        let ends = self.connections.iter().zip(self.send_queues.iter().zip(&self.receivers));
        for (connection, (queue, receiver)) in ends.filter(|_| self.gave_up.is_none()) {
            let sender = &queue.sender;
            if connection.pair.is_some()
                && (!sender.is_done() || sender.counts.bytes != receiver.received)
            {
                return broken(format!(
                    "a queue pair sent {} bytes, and stopped when {} had been received",
                    sender.counts.bytes.0, receiver.received.0
                ));
            }
        }
        let too_fast = |(link, port): &(EdgeIndex, &Port)| {
            port.sent_bytes().as_f64() * self.fabric.graph[*link].rate.picos_per_byte()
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

    fn has_room_enough(&self) -> bool {
        let headroom = Headroom::of(self.router);
        self.links().all(|(link, port)| {
            let buffers = headroom.buffers(self.fabric.ends(link).1);
            port.rest.headroom >= buffers.headroom_needed(self.fabric.graph[link])
        })
    }
}
