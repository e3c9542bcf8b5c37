//! Shortcuts for large calls: symmetry, sampling and pruning. Each gives a smaller workload and
//! background loads, which the driver and the engines run as they would any other.

mod choice;
mod uplinks;

use std::sync::Arc;

pub use choice::{
    against_sampling, choose, cost_of_a_transfer, has_collisions, is_costly_on_static_routes,
    pools_damage,
};

use crate::base::error::Result;
use crate::base::names::names;
use crate::base::progress::Progress;
use crate::base::units::{OperationId, Picos, Place, Rank};
use crate::sim::bind::{Bind, Binder, FabricModel, LoadVisitor, Path};
use crate::sim::library::{Communicator, OmittedHops, Shortcut};
use crate::sim::run::{self, Outcome, PlannedWorkload};
use crate::sim::schedule::{Schedule, Transfer};
use crate::sim::site::Site;
use crate::sim::workload::Workload;
use choice::SAMPLED_ROUNDS;
use uplinks::SharedUplinks;

/// A shortcut whose result can differ from the whole simulation's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Approximation {
    Sampled,
    Pruned,
    Pooled,
}

names!(Approximation { Sampled => "sampled", Pruned => "pruned", Pooled => "pooled" });

/// A workload of one call, cut down.
pub struct Reduced {
    pub planned: PlannedWorkload,
    /// The operation that makes the call.
    call: OperationId,
    /// Present if a few ranks stand for all.
    uplinks: Option<SharedUplinks>,
    omitted_hops: Vec<OmittedHops>,
    /// If it has only some of the rounds: how many, and how many there are.
    rounds: Option<[usize; 2]>,
    shortcut: Shortcut,
}

impl Reduced {
    /// Nothing, if the workload is not of one call, or its library has no such part of that.
    pub fn new(
        site: &Site,
        workload: &Workload,
        communicators: &[Communicator],
        shortcut: Shortcut,
    ) -> Option<Self> {
        let [(id, operation, call)] = Vec::from_iter(workload.calls())[..] else { return None };
        let part =
            communicators[call.communicator.index()].plan_part(call.op, call.size, shortcut)?;
        let mut planned = PlannedWorkload::new(workload.clone(), |_| Schedule::default());
        planned.schedules[id.index()] = part.schedule;
        let mut uplinks = None;
        if let Some(ranks) = part.ranks {
            let whole = operation.ranks.clone();
            let kept: Arc<[Place]> = ranks.iter().map(|&rank| whole[rank]).collect();
            uplinks = Some(match shortcut {
                Shortcut::Symmetry { sharing_switches, .. } => {
                    SharedUplinks::of_symmetry(whole, sharing_switches)
                }
                Shortcut::Sample { .. } => SharedUplinks::of_sample(site, whole, &kept),
            });
            planned.workload.operations[id.index()].ranks = kept;
        }
        Some(Self {
            planned,
            call: id,
            uplinks,
            omitted_hops: part.omitted_hops,
            rounds: part.rounds,
            shortcut,
        })
    }

    /// Whether its library found nothing to leave out.
    pub fn is_whole(&self) -> bool {
        self.uplinks.is_none() && self.omitted_hops.is_empty() && self.rounds.is_none()
    }

    fn ranks(&self) -> usize {
        self.planned.workload.operations[self.call.index()].ranks.len()
    }

    pub fn has_fewer_ranks(&self) -> bool {
        self.uplinks.is_some()
    }

    pub fn fabric_model(&self) -> FabricModel<'_> {
        self.uplinks.as_ref().map_or(FabricModel::Links, |uplinks| FabricModel::Custom(uplinks))
    }

    /// `binder` must have been made with [`Self::fabric_model`]. Omitted hops are left out altogether
    /// where their links cannot be the busiest, unless the load on `every_link` is wanted.
    pub fn run(
        &self,
        binder: &Binder,
        every_link: bool,
        progress: Option<&dyn Progress>,
    ) -> Result<Outcome> {
        let router = &binder.site.router;
        let binder = WithOmittedHops {
            binder,
            omitted_hops: if choice::has_room(router) && !every_link {
                &[]
            } else {
                &self.omitted_hops
            },
            ranks_in_hashed_sample: (self.has_fewer_ranks() && !router.is_pooled())
                .then(|| self.ranks()),
        };
        run::by_flows(&self.planned, &binder, progress)
    }

    /// If it has only some of the rounds: the shortcut for a second run, with fewer still.
    pub fn briefer(&self) -> Option<Shortcut> {
        let Shortcut::Sample { ranks, .. } = self.shortcut else { return None };
        self.rounds.map(|_| Shortcut::Sample { rounds: SAMPLED_ROUNDS[0], ranks })
    }

    /// What all the rounds would take. The difference between the two runs leaves out the start
    /// and the end.
    pub fn extend(&self, outcome: &mut Outcome, briefer: &Outcome) {
        let Some([kept, all]) = self.rounds.map(|own| own.map(|count| count as f64)) else {
            return;
        };
        let span = outcome.transferring.as_f64();
        let added = (outcome.end.as_f64() - briefer.end.as_f64()).max(0.0);
        let each = added / (kept - SAMPLED_ROUNDS[0] as f64);
        for usage in &mut outcome.usage {
            *usage = usage.scaled(all / kept);
        }
        let busiest = outcome.usage.iter().map(|usage| usage.busy.0).fold(0.0, f64::max);
        let whole =
            Picos::nearest((span + each * (all - kept)).max(busiest.min(span * all / kept)));
        outcome.end = outcome.end - outcome.transferring + whole;
        outcome.transferring = whole;
        for job in outcome.jobs.iter_mut() {
            job.time = outcome.end;
        }
    }

    /// Each inexact shortcut in it, and what that did.
    pub fn approximations(&self) -> Vec<(Approximation, String)> {
        let mut all = Vec::new();
        if self.uplinks.as_ref().is_some_and(|uplinks| !uplinks.is_exact()) {
            let ranks = self.ranks();
            let mut how =
                format!("it simulated {ranks} GPUs and scaled their load to the whole job");
            if let Some([kept, all]) = self.rounds {
                how += &format!(", and {kept} of each channel's {all} rounds");
            }
            all.push((Approximation::Sampled, how));
        } else if let Some([kept, every]) = self.rounds {
            all.push((
                Approximation::Sampled,
                format!("it simulated {kept} of its {every} rounds"),
            ));
        }
        if !self.omitted_hops.is_empty() {
            let how = "it simulated one node of each kind and role in full, and of the others only their \
                       load between switches";
            all.push((Approximation::Pruned, how.into()));
        }
        all
    }
}

/// The hops that pruning left out still load the links between switches.
struct WithOmittedHops<'a> {
    binder: &'a Binder<'a>,
    omitted_hops: &'a [OmittedHops],
    ranks_in_hashed_sample: Option<usize>,
}

impl Bind for WithOmittedHops<'_> {
    fn resource_count(&self) -> usize {
        self.binder.resource_count()
    }

    fn hardware_changes(&self) -> Vec<Picos> {
        self.binder.hardware_changes()
    }

    fn launch(&self, operation: OperationId, rank: Rank) -> Picos {
        self.binder.launch(operation, rank)
    }

    fn completion(&self, operation: OperationId, rank: Rank) -> Picos {
        self.binder.completion(operation, rank)
    }

    fn ranks_in_hashed_sample(&self) -> Option<usize> {
        self.ranks_in_hashed_sample
    }

    fn bind(
        &self,
        call: OperationId,
        send: &Transfer,
        epoch: usize,
        path: &mut Path,
    ) -> Result<()> {
        self.binder.bind(call, send, epoch, path)
    }

    fn background_loads(&self, call: OperationId, stream: usize, visit: LoadVisitor) -> Result<()> {
        let Some(hops) = self.omitted_hops.get(stream) else { return Ok(()) };
        let mut loads = Vec::new();
        let mut bound = Ok(());
        hops(&mut |hop| {
            loads.clear();
            match self.binder.bind_fabric(call, hop, &mut loads) {
                Ok(()) => visit(&loads, hop.bytes),
                Err(error) => bound = Err(error),
            }
        });
        bound
    }
}
