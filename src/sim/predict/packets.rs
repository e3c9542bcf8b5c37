//! A run by the packet engine: how it is cut up, and how fine its hosts are.

use super::Model;
use super::simulation::{Simulation, network_bytes};
use crate::base::error::Result;
use crate::model::routing::Headroom;
use crate::sim::bind::Binder;
use crate::sim::engine::packet::{PacketEngine, PacketReport, PacketSettings};
use crate::sim::run::{self, Outcome, PlannedWorkload};

/// A partition of fewer NICs has too little to do in a round.
const LEAST_NICS_IN_A_PARTITION: usize = 64;
/// In an alltoall among more ranks, every host's slices meet every other's, and solving for their
/// fair shares would cost more than all the packets.
const MAX_RANKS_SHARING_FAIRLY: usize = 64;

impl Simulation<'_> {
    pub(super) fn packet_settings<'b>(&self, model: Model<'b>) -> PacketSettings<'b> {
        let cases = || self.cases.iter().map(|placed| placed.case);
        let is_one_way = cases().all(|case| case.op.is_raw() && !case.is_background);
        // Raw traffic has no host to delay what follows it.
        let can_split = is_one_way || !cases().any(|case| case.op.is_raw());
        let for_each_thread = self.site.cluster.fabric.nic_count() / rayon::current_num_threads();
        PacketSettings {
            ports: model.ports,
            history: model.history,
            progress: model.progress,
            nics_in_a_partition: (can_split && !model.fast_forward)
                .then_some(for_each_thread.max(LEAST_NICS_IN_A_PARTITION)),
            is_one_way,
            takes_turns: cases()
                .any(|case| case.op.is_exchange() && case.group_size() > MAX_RANKS_SHARING_FAIRLY),
            fast_forward: model.fast_forward,
        }
    }

    pub(super) fn by_packets<'b>(
        &'b self,
        planned: &'b PlannedWorkload,
        binder: &'b Binder,
        settings: PacketSettings<'b>,
    ) -> Result<(Outcome, PacketReport)> {
        Headroom::of(&self.site.router).admit()?;
        if let Some(progress) = settings.progress {
            progress.add_work(network_bytes(planned));
        }
        let mut engine = PacketEngine::new(binder, &self.site.router, settings)?;
        let outcome = run::drive(planned, binder, &mut engine, settings.progress);
        if engine.needs_whole {
            drop(engine);
            return self.by_packets(
                planned,
                binder,
                PacketSettings { nics_in_a_partition: None, ..settings },
            );
        }
        outcome.map(|outcome| {
            let report = engine.report(outcome.end);
            (outcome, report)
        })
    }
}
