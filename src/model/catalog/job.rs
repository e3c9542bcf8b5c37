//! What the catalog knows of training jobs.

use serde::Deserialize;

use super::{Catalog, Figure};
use crate::base::error::Result;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NamedShape {
    /// The keys that `job.model` takes as a table.
    pub shape: Figure<toml::Table>,
}

/// The best matrix product that has been timed on a GPU, in TFLOP/s, and its memory.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Compute {
    pub bf16: Figure<f64>,
    pub fp8: Option<Figure<f64>>,
    pub memory: Figure<f64>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Framework {
    /// Of the keys of `[job]`.
    pub defaults: Figure<toml::Table>,
}

impl Catalog {
    pub(super) fn check_jobs(&self) -> Result<()> {
        for (name, compute) in &self.compute {
            for rate in compute.fp8.iter().chain([&compute.bf16]) {
                rate.check(&format!("compute.{name}"), "TFLOP/s", 0.1, 1e6)?;
            }
            compute.memory.check(&format!("compute.{name}.memory"), "GiB", 1.0, 1e5)?;
        }
        self.step.iter().try_for_each(|(name, parameter)| {
            parameter.check(&format!("step.{name}"), &parameter.unit, 1e-6, 1e3)
        })
    }
}
