//! How jobs share a full link. A fluid shares by flow, but a switch does not see flows.

use std::collections::BTreeSet;

use super::{Binder, BoundOperation};
use crate::base::units::{NicId, NodeId, Rank};
use crate::model::scenario::FlowControl;
use crate::sim::schedule::{End, Stage, Transfer, Via};

/// What a strict class counts for, against the next.
const STRICT: f64 = 1e3;

/// What a job has on the network as it starts.
#[derive(Default)]
struct Presence {
    flows: f64,
    window_bytes: f64,
    nics: BTreeSet<(NodeId, NicId)>,
    /// Shared ones are counted once.
    queue_pairs: BTreeSet<(NodeId, NicId, Option<Rank>, Rank, u8, u8)>,
    nodes: BTreeSet<NodeId>,
    class: usize,
}

impl Presence {
    fn add(&mut self, call: &BoundOperation, send: &Transfer) {
        let (End::Gpu(from), End::Gpu(to), Via::Net(route)) = (send.from, send.to, send.via) else {
            return;
        };
        let node = call.ranks[from.index()].0;
        self.flows += 1.0;
        self.window_bytes += (send.slice_bytes() * f64::from(send.window)).min(send.bytes.as_f64());
        self.nics.insert((node, route.out.nic));
        let owner = (!route.shared).then_some(from);
        self.queue_pairs.extend(
            (0..route.queue_pairs)
                .map(|own| (node, route.out.nic, owner, to, send.copy.channel, own)),
        );
    }
}

impl Binder<'_> {
    /// The weight of each job's flows. Within a traffic class, credits share a link evenly among the
    /// ports that feed it, congestion control among queue pairs, and a plain deep queue by what each
    /// has in flight. Jobs on the same nodes meet in the NIC, where flows simply take turns.
    pub(super) fn weigh_jobs(&self, jobs: usize) -> Vec<f64> {
        let spec = &self.site.setup.fabric;
        let transport = &spec.transport;
        let present = self.presences(jobs);
        let mut nodes = BTreeSet::new();
        let share_nodes =
            present.iter().flat_map(|job| &job.nodes).any(|&node| !nodes.insert(node));
        let claim = |job: &Presence| match transport.flow_control {
            _ if share_nodes => job.flows,
            _ if transport.congestion.is_some() => job.queue_pairs.len() as f64,
            FlowControl::Credit => job.nics.len() as f64,
            _ => {
                let window = spec
                    .send_window()
                    .map_or(f64::INFINITY, |packets| f64::from(packets) * spec.mtu.as_f64());
                job.window_bytes.min(window * job.queue_pairs.len() as f64)
            }
        };
        let weight = |job: &Presence| {
            let of_class: f64 =
                present.iter().filter(|other| other.class == job.class).map(claim).sum();
            let later_strict = transport.classes[job.class..]
                .iter()
                .filter(|class| class.weight.is_none())
                .count();
            let heaviest =
                transport.classes.iter().filter_map(|class| class.weight).fold(1.0, f64::max);
            let class = transport.classes[job.class]
                .weight
                .unwrap_or(heaviest * STRICT.powi(later_strict.min(3) as i32));
            (job.flows > 0.0).then(|| class * claim(job) / of_class / job.flows)
        };
        let weights: Vec<Option<f64>> = present.iter().map(weight).collect();
        let least = weights.iter().flatten().copied().fold(f64::INFINITY, f64::min);
        weights.into_iter().map(|weight| weight.map_or(1.0, |weight| weight / least)).collect()
    }

    fn presences(&self, jobs: usize) -> Vec<Presence> {
        let mut present: Vec<Presence> = (0..jobs).map(|_| Presence::default()).collect();
        let mut sends = Vec::new();
        for call in self.operations.iter().flatten() {
            let job = &mut present[call.job.index()];
            job.class = call.class;
            job.nodes.extend(call.ranks.iter().map(|place| place.0));
            for stage in call.schedule.streams.iter().flat_map(|stream| stream.stages.first()) {
                match stage {
                    Stage::Ring(ring) => sends.extend(&ring.hops),
                    Stage::Pipeline(hops) => sends.extend(hops.iter().map(|hop| hop.send)),
                    Stage::Single(send) => sends.push(*send),
                    Stage::Rounds(rounds) => {
                        for rank in (0..call.ranks.len()).map(Rank::new) {
                            rounds.next(rank, 0, &mut sends);
                        }
                    }
                }
                for send in sends.drain(..) {
                    job.add(call, &send);
                }
            }
        }
        present
    }
}
