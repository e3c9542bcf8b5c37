//! What a plain message costs beside its links: starting it, and reducing it with others.

use super::node::BoundGpu;
use super::{Binder, NodePart, Path};
use crate::base::random::Random;
use crate::base::units::{ByteCost, Delay};
use crate::sim::schedule::{Blocks, Task, Transfer, Via};

/// The cost of a pass over memory that is free; the solver needs it to take some time.
const NEXT_TO_NOTHING: ByteCost = ByteCost(1e-6);

impl Binder<'_> {
    pub(super) fn add_plain_costs(
        &self,
        transfer: &Transfer,
        [from, to]: [BoundGpu; 2],
        path: &mut Path,
    ) {
        let Task::Plain { blocks, arrivals } = transfer.copy.task else { return };
        let plain = from.costs.plain;
        path.credit_latency = Delay::ZERO;
        path.latency += plain.startup.map_or(from.costs.hop_latency, Delay::from);
        if plain.jitter.0 > 0 {
            let round = if let Blocks::Listed { round, .. } = transfer.blocks { round } else { 0 };
            let names = [
                from.node.0,
                from.gpu.0.into(),
                to.node.0,
                to.gpu.0.into(),
                round,
                transfer.copy.channel.into(),
            ];
            let seed = names.into_iter().fold(self.site.router.seed(), |seed, name| {
                Random::new(seed ^ u64::from(name)).next()
            });
            path.latency += Delay::from(plain.jitter) * -(1.0 - Random::new(seed).unit()).ln();
        }
        if from.slowdown() > 1.0 {
            let slowest = path.loads().map(|load| load.cost).fold(ByteCost::ZERO, ByteCost::max);
            path.latency += slowest.of(transfer.slice_bytes()) * (from.slowdown() - 1.0);
        }
        let reduction = to.costs.reduction.filter(|_| blocks > 0);
        let per_byte = reduction.map(|reduction| {
            reduction.per_byte(blocks, transfer.slice_bytes() * to.streams) / f64::from(arrivals)
        });
        if let Some(per_byte) =
            per_byte.or((transfer.via == Via::OwnMemory).then_some(NEXT_TO_NOTHING))
        {
            // The two phases take turns, so reducing does not overlap the transfer.
            let phase = if path.write.is_empty() { &mut path.write } else { &mut path.forward };
            phase.push(to.load(NodePart::Memory(to.gpu), per_byte * to.slowdown()));
        }
    }
}
