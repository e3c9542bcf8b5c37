//! What a plain message costs beside its links: starting it, and adding it to others.

use super::node::At;
use super::{Binder, Part, Path};
use crate::random::Random;
use crate::schedule::{Blocks, Protocol, Task, Transfer, Via};

/// Picoseconds a byte for a pass over memory that is free; the solver needs it to take some time.
const NEXT_TO_NOTHING: f64 = 1e-6;

impl Binder<'_> {
    pub(super) fn add_plain_costs(
        &self,
        transfer: &Transfer,
        [from, to]: [At; 2],
        path: &mut Path,
    ) {
        let Task::Plain { blocks, arrivals } = transfer.copy.task else { return };
        let plain = self.setup.library.plain;
        path.credit_latency = 0.0;
        path.latency +=
            plain.startup.map_or(from.costs.step(Protocol::LL), |startup| startup.as_f64());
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
            let seed = names
                .into_iter()
                .fold(self.router.seed, |seed, name| Random::new(seed ^ u64::from(name)).next());
            path.latency -= plain.jitter.as_f64() * (1.0 - Random::new(seed).unit()).ln();
        }
        if from.slowdown() > 1.0 {
            let slowest = path.loads().map(|load| load.cost).fold(0.0, f64::max);
            path.latency += (from.slowdown() - 1.0) * slowest * transfer.slice_bytes();
        }
        let merging = to.costs.merging.filter(|_| blocks > 0);
        let per_byte = merging.map(|merging| {
            merging.per_byte(blocks, transfer.slice_bytes() * to.lanes) / f64::from(arrivals)
        });
        if let Some(per_byte) =
            per_byte.or((transfer.via == Via::OwnMemory).then_some(NEXT_TO_NOTHING))
        {
            // The two legs take turns, so adding does not overlap the transfer.
            let leg = if path.write.is_empty() { &mut path.write } else { &mut path.forward };
            leg.push(to.load(Part::Memory(to.gpu), per_byte * to.slowdown()));
        }
    }
}
