//! The fitted parameters of a step's time.

use std::ops::Index;

use crate::base::names::names;
use crate::model::catalog::Catalog;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    /// What a job's large matrix products get of the best that the GPU has given: in bf16, in fp8,
    /// in attention's core, and in the experts against the dense ones.
    MatmulShare,
    Fp8Share,
    AttentionShare,
    ExpertShare,
    /// How often a layer's forward pass reads or writes an activation, outside its matrix products.
    MemoryPasses,
    EagerMemoryPasses,
    /// What each matrix product costs beside its FLOPs.
    MatmulMicros,
    /// What the host takes to launch one micro batch's kernels for a layer, both ways.
    HostMillis,
    MoeHostMillis,
    /// Of each step: loading data, clipping gradients and logging.
    OverheadMillis,
    /// What each doubling of the GPUs adds to compute, because all wait for the slowest.
    Drift,
    EagerDrift,
    /// The part of the traffic that a job tries to hide that does run beside compute.
    Overlap,
    EagerOverlap,
}

names!(Parameter {
    MatmulShare => "matmul_share", Fp8Share => "fp8_share", AttentionShare => "attention_share", ExpertShare => "expert_share",
    MemoryPasses => "memory_passes", EagerMemoryPasses => "eager_memory_passes", MatmulMicros => "matmul_us",
    HostMillis => "host_ms", MoeHostMillis => "moe_host_ms", OverheadMillis => "overhead_ms", Drift => "drift",
    EagerDrift => "eager_drift", Overlap => "overlap", EagerOverlap => "eager_overlap",
});

impl Parameter {
    /// Where a fit starts, and the most that it may be.
    pub fn prior_and_most(self) -> (f64, f64) {
        match self {
            Self::MatmulShare => (0.85, 1.0),
            Self::Fp8Share => (0.75, 1.0),
            Self::AttentionShare => (0.55, 1.0),
            Self::ExpertShare => (0.7, 1.0),
            Self::MemoryPasses => (15.0, 200.0),
            Self::EagerMemoryPasses => (40.0, 200.0),
            Self::MatmulMicros => (10.0, 200.0),
            Self::HostMillis => (1.0, 20.0),
            Self::MoeHostMillis => (12.0, 50.0),
            Self::OverheadMillis => (30.0, 500.0),
            Self::Drift => (0.008, 0.1),
            Self::EagerDrift => (0.02, 0.2),
            Self::Overlap => (0.8, 1.0),
            Self::EagerOverlap => (0.4, 1.0),
        }
    }
}

/// By [`Parameter`].
#[derive(Clone, Copy, Debug)]
pub struct Parameters(pub [f64; Parameter::NAMES.len()]);

impl Parameters {
    pub fn priors() -> Self {
        Self(Parameter::NAMES.map(|(_, parameter)| parameter.prior_and_most().0))
    }

    pub fn of(catalog: &Catalog) -> Self {
        Self(Parameter::NAMES.map(|(name, _)| *catalog.step[name]))
    }
}

impl Index<Parameter> for Parameters {
    type Output = f64;

    fn index(&self, parameter: Parameter) -> &f64 {
        &self.0[parameter as usize]
    }
}
