//! How the benchmark starts its calls: nccl-tests' `-g`, `-G` and `-R`.

use super::field::{Field, Section};
use crate::base::error::Result;
use crate::base::names::names;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaunchStyle {
    /// The GPUs that one CPU thread launches in turn.
    pub gpus_per_thread: usize,
    /// The calls are replayed from a CUDA graph, so the host does not enqueue each.
    pub uses_cuda_graphs: bool,
    pub buffers: Buffers,
}

/// How the buffers are registered with the library, in the order of the values of `-R`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Buffers {
    #[default]
    Plain,
    Registered,
    Symmetric,
}

names!(Buffers { Plain => "plain", Registered => "registered", Symmetric => "symmetric" });

impl Default for LaunchStyle {
    fn default() -> Self {
        Self { gpus_per_thread: 1, uses_cuda_graphs: false, buffers: Buffers::Plain }
    }
}

impl LaunchStyle {
    /// `gpus` take part on each node.
    pub(super) fn read(section: Section, gpus: usize) -> Result<Self> {
        let divisor = |field: Field| match field.count(1..=usize::MAX)? {
            // A sweep or a trial may leave a thread fewer GPUs than the case was written for.
            count if count >= gpus => Ok(gpus),
            count if gpus.is_multiple_of(count) => Ok(count),
            count => Err(field.error(format!(
                "is {count}, which does not divide the {gpus} GPUs that each node uses"
            ))),
        };
        Ok(Self {
            gpus_per_thread: section.read("gpus_per_thread", divisor)?.unwrap_or(1),
            uses_cuda_graphs: section.read("cuda_graphs", Field::flag)?.unwrap_or(false),
            buffers: section.read("buffers", |f| f.choice(&Buffers::NAMES))?.unwrap_or_default(),
        })
    }
}
