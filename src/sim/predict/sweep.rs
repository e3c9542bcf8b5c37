//! Sizes as nccl-tests steps through them.

use crate::base::error::{Error, Result};
use crate::base::units::Bytes;
use crate::model::scenario::{Case, parse_size};

/// The sizes of nccl-tests' `-b`, `-e` and `-f`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SizeSweep {
    requested: Vec<Bytes>,
}

impl SizeSweep {
    /// From `first`, multiplying by `factor`, up to `last`. Sizes are written like `8` or `8G`.
    pub fn new(first: &str, last: &str, factor: u64) -> Result<Self> {
        let first = parse_size(first)?;
        let last = parse_size(last)?;
        if factor < 2 {
            return Err(Error::bad_input(format!(
                "the step factor (-f) must be at least 2, not {factor}"
            )));
        }
        if first > last {
            return Err(Error::bad_input(format!(
                "the first size (-b {first}) is above the last (-e {last})"
            )));
        }
        let next = |size: &Bytes| size.0.checked_mul(factor).map(|next| Bytes(next.max(1)));
        Ok(Self {
            requested: std::iter::successors(Some(first), next)
                .take_while(|&size| size <= last)
                .collect(),
        })
    }

    /// The case with these sizes, rounded as nccl-tests would, in place of its own.
    pub(crate) fn applied_to(&self, case: &Case) -> Case {
        let sizes = self
            .requested
            .iter()
            .map(|&size| case.op.printed_size(case.group_size(), case.data_type, size))
            .collect();
        let mut case = Case { sizes, measured_us: None, ..case.clone() };
        case.setup.assumed.retain(|key| key != "case.size");
        case
    }
}
