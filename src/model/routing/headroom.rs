//! PFC's headroom for cables that are longer than usual, which comes out of their switch's buffer.

use std::collections::BTreeMap;

use petgraph::graph::{EdgeIndex, NodeIndex};

use super::Router;
use crate::base::error::{Error, Result};
use crate::base::units::Bytes;
use crate::model::cluster::Buffers;
use crate::model::scenario::FlowControl;

/// A switch gives no more than this part of its shared buffer to further headroom, since it cannot
/// work with none left.
const MAX_HEADROOM_SHARE: f64 = 0.9;

pub struct Headroom<'a> {
    router: &'a Router,
    lanes: usize,
    /// By switch: what its ports want beyond the usual.
    wanted: BTreeMap<NodeIndex, Bytes>,
}

impl<'a> Headroom<'a> {
    pub fn of(router: &'a Router) -> Self {
        let lanes = router.virtual_lanes();
        let mut headroom = Self { router, lanes, wanted: BTreeMap::new() };
        let spec = &router.spec;
        let is_uneven = !spec.is_regular() || spec.by_tier.len() > 1 || lanes > 1;
        if spec.transport.flow_control == FlowControl::Pfc && is_uneven {
            for link in router.fabric.graph.edge_indices() {
                let switch = router.fabric.ends(link).1;
                let further = headroom.further(link);
                if further > Bytes::ZERO && router.fabric.switch(switch).is_some() {
                    *headroom.wanted.entry(switch).or_default() += further;
                }
            }
        }
        headroom
    }

    /// A NIC's are as a leaf's.
    pub fn buffers(&self, vertex: NodeIndex) -> Buffers<'a> {
        let tier = self.router.fabric.switch(vertex).map_or(0, |switch| switch.tier);
        Buffers { spec: &self.router.spec, tier }
    }

    /// Over all the lanes of a link.
    fn further(&self, link: EdgeIndex) -> Bytes {
        if self.router.own_buffer(link).is_some() {
            return Bytes::ZERO;
        }
        let buffers = self.buffers(self.router.fabric.ends(link).1);
        let lanes = buffers.priorities().max(self.lanes * self.router.spec.transport.classes.len());
        let wanted = buffers.headroom(self.router.fabric.graph[link]).0 * lanes as u64;
        Bytes(wanted.saturating_sub(buffers.usual_headroom().0 * buffers.priorities() as u64))
    }

    fn granted(&self, switch: NodeIndex) -> Bytes {
        let most = Bytes((self.buffers(switch).shared().as_f64() * MAX_HEADROOM_SHARE) as u64);
        self.wanted.get(&switch).map_or(Bytes::ZERO, |&wanted| wanted.min(most))
    }

    /// What a switch's queues have between them.
    pub fn shared(&self, switch: NodeIndex) -> Bytes {
        match self.router.spec.transport.flow_control {
            FlowControl::Pfc => self.buffers(switch).shared() - self.granted(switch),
            _ => self.buffers(switch).size(),
        }
    }

    /// For each lane, at the far end of a link.
    pub fn of_link(&self, link: EdgeIndex) -> Bytes {
        let switch = self.router.fabric.ends(link).1;
        let buffers = self.buffers(switch);
        let wanted = buffers.headroom(self.router.fabric.graph[link]);
        match (self.router.own_buffer(link), self.wanted.get(&switch)) {
            (Some(own), _) => own,
            (None, Some(&all)) if all > self.granted(switch) => {
                let further = wanted.0.saturating_sub(buffers.usual_headroom().0) as f64;
                wanted
                    - Bytes((further * (1.0 - self.granted(switch).as_f64() / all.as_f64())) as u64)
            }
            _ => wanted,
        }
    }

    /// No switch takes a setting that its buffer cannot hold, so packets need to be told what it has instead.
    pub fn admit(&self) -> Result<()> {
        match self.shortfall().filter(|_| !self.router.spec.stated.has("headroom")) {
            None => Ok(()),
            Some(shortfall) => Err(Error::bad_input(format!(
                "{shortfall}. Give those links a `buffer` of their own, state the `fabric.headroom` \
                 that a port really has, or set `fabric.flow_control = \"none\"`"
            ))),
        }
    }

    /// Says which switch has too little, if one has.
    pub fn shortfall(&self) -> Option<String> {
        let (&switch, wanted) = self.wanted.iter().find(|own| *own.1 > self.granted(*own.0))?;
        Some(format!(
            "PFC cannot be lossless here: the long cables of {} need {wanted} of headroom, and its buffer of {} can spare {}",
            self.router.fabric.vertex_name(switch),
            self.buffers(switch).size(),
            self.granted(switch),
        ))
    }
}
