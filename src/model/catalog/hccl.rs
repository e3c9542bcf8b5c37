//! The figures by which HCCL chooses an algorithm, and cuts its data.

use serde::Deserialize;

use super::Figure;
use crate::base::error::{Error, Result};

/// Mesh to Clos, for all_gather, all_reduce, reduce_scatter, alltoall and alltoallv.
pub type Splits = Figure<[[u16; 2]; 5]>;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HcclRules {
    pub scratch: Figure<u32>,
    pub longest_loop: Figure<u32>,
    /// Up to this many bytes a rank, the algorithm with the fewest steps is taken.
    pub small_block: Figure<u32>,
    pub most_concurrent_ranks: Figure<u16>,
    pub clos_weight: Figure<u16>,
    pub never_concurrent: Figure<Vec<String>>,
    pub ccu_splits: Splits,
    pub aicpu_splits: Splits,
}

impl HcclRules {
    pub(super) fn check(&self) -> Result<()> {
        self.scratch.check("hccl.scratch", "MiB", 1.0, 1e6)?;
        self.longest_loop.check("hccl.longest_loop", "MiB", 1.0, 1e6)?;
        match self.ccu_splits.iter().chain(&*self.aicpu_splits).any(|split| *split == [0, 0]) {
            true => Err(Error::bad_input("one of HCCL's splits is 0:0")),
            false => Ok(()),
        }
    }
}
