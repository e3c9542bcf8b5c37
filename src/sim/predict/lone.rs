//! One case that is timed again and again, as a fit or a search does.

use super::{Engine, Model, Prediction, Simulation};
use crate::base::error::Result;
use crate::base::units::{Bytes, Picos};
use crate::model::algorithm::Algorithm;
use crate::model::catalog::Catalog;
use crate::model::scenario::Case;
use crate::sim::library::Shortcut;
use crate::sim::reduce;

/// The place of the case in its simulation.
const ONLY: usize = 0;

pub struct LoneCase<'a> {
    pub case: &'a Case,
    simulation: Simulation<'a>,
}

impl<'a> LoneCase<'a> {
    pub fn new(case: &'a Case, catalog: &Catalog, seed: u64) -> Result<Self> {
        Ok(Self { case, simulation: Simulation::new(&[case], catalog, seed)? })
    }

    /// Whether the real library is known to plan it otherwise.
    pub fn departs(&self) -> bool {
        self.simulation.departs(ONLY)
    }

    /// Whether its time hangs on which of its many flows collide. It then jumps about with any
    /// change of a parameter, and the real run has other hashes anyway.
    pub fn has_collisions(&self) -> bool {
        reduce::has_collisions(&self.simulation.site, &self.simulation.cases)
    }

    /// What its `algorithm` could be.
    pub fn algorithms(&self) -> Vec<Algorithm> {
        let first = self.simulation.communicators_of(ONLY).next();
        first.map_or(Vec::new(), |communicator| communicator.algorithms(self.case.op))
    }

    pub fn predict(&self, size: Bytes, model: Model) -> Result<Prediction> {
        Ok(self.simulation.predict(&[size], model)?.swap_remove(ONLY))
    }

    /// The time of its call by flows alone, which is quick and smooth in the fitted values.
    pub fn estimate(&self, size: Bytes, model: Model) -> Result<Picos> {
        let shortcut = self.simulation.shortcut(Engine::Flow);
        if matches!(shortcut, Some(Shortcut::Sample { .. })) {
            // A sample's time has yet to be held to the ceiling.
            return Ok(Picos::from_micros(self.predict(size, model)?.time_us));
        }
        let workload = self.simulation.workload_of(ONLY, size);
        let plan = self.simulation.plan(&workload, shortcut);
        Ok(self.simulation.run_flows(&workload, &plan, model)?.outcome.end)
    }
}
