//! What a queue pair loses while its routes still lead to a dead link.

use petgraph::graph::EdgeIndex;

use super::{QueuePair, Router};
use crate::base::units::Picos;

#[derive(Clone, Copy, Debug, Default)]
pub struct Outage {
    /// The share of its packets that are sent to a dead link, and that no switch can turn aside.
    pub lost_share: f64,
    /// Whether a link that it was using died as this epoch began.
    pub has_just_struck: bool,
    /// When some of its packets will get through again, if none does now.
    pub ends: Picos,
}

impl Router {
    pub fn outage(&self, pair: QueuePair, epoch: usize) -> Outage {
        let epochs = &self.fabric.epochs;
        let mut outage = self.losses(pair, epoch);
        if outage.is_total() {
            let recovers_at =
                (epoch + 1..epochs.len()).find(|&later| !self.losses(pair, later).is_total());
            outage.ends = recovers_at.map_or(Picos::NEVER, |later| epochs[later].from);
        }
        outage
    }

    fn losses(&self, pair: QueuePair, epoch: usize) -> Outage {
        let unaware = self.unaware();
        let mut planes = unaware.live_planes(pair, epoch);
        if !self.spec.spans_planes() {
            planes = [unaware.on_live_plane(pair, epoch).plane].into_iter().collect();
        }
        let mut outage = Outage::default();
        let mut used = 0.0;
        for pair in planes.into_iter().map(|plane| QueuePair { plane, ..pair }) {
            let Some(access) = self.own_links(pair) else { continue };
            outage.has_just_struck |=
                [access.up, access.down].iter().any(|&link| self.has_just_died(link, epoch));
            // A NIC notices that its own port is down, and takes another if it can.
            if self.fabric.rate(access.up, epoch).is_none()
                && self.joins(self.on_live_plane(pair, epoch), epoch)
            {
                continue;
            }
            used += 1.0;
            let mut lost = self.lost_between_leaves(pair, epoch, &mut outage.has_just_struck);
            // One path that takes no ACKs back soon takes no data either.
            if !self.spec.reorders() {
                lost = lost.max(self.lost_between_leaves(pair.reversed(), epoch, &mut false));
            }
            outage.lost_share += if self.access(pair, epoch).is_ok() { lost } else { 1.0 };
        }
        outage.lost_share /= f64::max(used, 1.0);
        outage
    }

    fn has_just_died(&self, link: EdgeIndex, epoch: usize) -> bool {
        self.fabric.rate(link, epoch).is_none() && self.fabric.rate(link, epoch - 1).is_some()
    }

    fn lost_between_leaves(
        &self,
        pair: QueuePair,
        epoch: usize,
        has_just_struck: &mut bool,
    ) -> f64 {
        let unaware = self.unaware();
        let Some(access) = self.own_links(pair) else { return 1.0 };
        let used = match self.routing.is_per_packet() {
            true => unaware.shares(pair, epoch),
            false => unaware
                .pinned(pair, epoch)
                .map(|links| links.iter().map(|&link| (link, 1.0)).collect()),
        };
        let Ok(used) = used else { return 1.0 };
        let is_dead = |link: EdgeIndex| self.fabric.rate(link, epoch).is_none();
        let distances = unaware.distances(access.leaves[1], epoch);
        let mut lost = 0.0;
        for (link, share) in
            used.into_iter().filter(|own| is_dead(own.0) && self.fabric.joins_switches(own.0))
        {
            *has_just_struck |= self.has_just_died(link, epoch);
            let switch = self.index(self.fabric.ends(link).0);
            if unaware.onward(switch, distances, epoch).all(|(other, _)| is_dead(other)) {
                lost += share;
            }
        }
        lost.min(1.0)
    }
}

impl Outage {
    pub fn is_total(self) -> bool {
        self.lost_share > 1.0 - 1e-9
    }
}
