//! Refuses a run that is too large for its engine, before the memory for it is taken.

use super::{Engine, Model, Prepared};
use crate::ceiling;
use crate::engine::packet;
use crate::error::{Error, Result};
use crate::library;
use crate::schedule::Schedule;
use crate::units::Bytes;

const MOST_SLICES: f64 = 5e7;
const MOST_RANKS_IN_SLICES: usize = 1 << 15;
/// What a slice costs the packet engine, in packet hops.
const HOPS_PER_SLICE: f64 = 30.0;

impl Prepared<'_> {
    /// For each member at its size.
    pub(super) fn admit(&self, sizes: &[Bytes], model: Model) -> Result<()> {
        match model.engine {
            Engine::Flow => self.admit_flows(&self.plan(sizes, self.shortcut()).0),
            Engine::Slice => self.admit_pairs().and_then(|()| self.admit_slices(sizes)),
            Engine::Packet => self.admit_pairs().and_then(|()| self.admit_packets(sizes, model)),
        }
    }

    pub(super) fn admit_flows(&self, schedule: &Schedule) -> Result<()> {
        if schedule.fold.is_some() || schedule.is_idle() { Ok(()) } else { self.admit_pairs() }
    }

    fn admit_pairs(&self) -> Result<()> {
        let mut exchanges = self.members.iter().filter(|member| member.case.op.is_exchange());
        let because = self.against_sampling().map(|reason| format!(" ({reason})"));
        let what = format!("an alltoall that cannot be sampled{}", because.unwrap_or_default());
        exchanges.try_for_each(|member| library::check_pairs(&what, member.case.group_size()))
    }

    fn admit_slices(&self, sizes: &[Bytes]) -> Result<()> {
        let refusal = |amount: String, limit: String| {
            Error::bad_input(format!(
                "{amount} are past the slice engine's limit of {limit}; use the flow engine"
            ))
        };
        let ranks: usize = self.members.iter().map(|member| member.case.ranks()).sum();
        if ranks > MOST_RANKS_IN_SLICES {
            return Err(refusal(format!("{ranks} GPUs"), MOST_RANKS_IN_SLICES.to_string()));
        }
        match self.plan(sizes, None).0.slice_count() {
            slices if slices > MOST_SLICES => {
                Err(refusal(format!("{slices:.1e} slices"), format!("{MOST_SLICES:.0e}")))
            }
            _ => Ok(()),
        }
    }

    fn admit_packets(&self, sizes: &[Bytes], model: Model) -> Result<()> {
        let longest_path = 2.0 * self.cluster.fabric.tiers() as f64;
        let hops_a_byte = longest_path / self.members[0].case.setup.fabric.mtu.as_f64();
        let admit = |how: &str, hops: f64| match model.max_hops {
            most if hops > most => Err(Error::bad_input(format!(
                "{how} {hops:.1e} packet hops are past the limit of {most:.1e}; raise --max-hops, or use the flow engine"
            ))),
            _ => Ok(()),
        };
        // A plan for a million GPUs takes gigabytes, so what any plan must send is tried first.
        let least = self.members.iter().zip(sizes).map(|(member, size)| {
            size.as_f64() * ceiling::least_traffic(member.case, &member.nodes, &self.cluster)
        });
        admit("at least", least.sum::<f64>() * hops_a_byte)?;
        let (schedule, _) = self.plan(sizes, None);
        let bytes = packet::network_bytes(&schedule);
        admit("about", bytes * hops_a_byte + schedule.slice_count() * HOPS_PER_SLICE)
    }
}
