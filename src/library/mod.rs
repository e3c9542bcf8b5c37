//! Libraries turn an operation into a schedule. Plans never depend on fitted values.

pub mod nccl;

use crate::catalog::Catalog;
use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::scenario::Case;
use crate::schedule::{Protocol, Schedule};
use crate::units::Bytes;

pub struct Plan {
    pub algorithm: &'static str,
    pub protocol: Protocol,
    pub schedule: Schedule,
}

/// A library that has looked at the cluster and is ready to plan calls of any size.
pub trait Planner: Send + Sync {
    /// `size` is above 0.
    fn plan(&self, size: Bytes) -> Plan;
    fn notes(&self) -> &[Note];
}

/// Something that the user should know about a plan.
#[derive(Clone, Debug)]
pub struct Note {
    pub text: String,
    /// The real library is known to do otherwise, so measurements do not vouch for the result.
    pub departs: bool,
}

impl Note {
    pub fn remark(text: impl Into<String>) -> Self {
        Self { text: text.into(), departs: false }
    }

    pub fn departure(text: impl Into<String>) -> Self {
        Self { text: text.into(), departs: true }
    }
}

pub fn planner(case: &Case, cluster: &Cluster, catalog: &Catalog) -> Result<Box<dyn Planner>> {
    match case.setup.library.name.as_str() {
        "nccl" => Ok(Box::new(nccl::Nccl::new(case, cluster, catalog)?)),
        other => Err(Error::unsupported(format!(
            "the library `{other}` (only `library.name = \"nccl\"` has a plan)"
        ))),
    }
}
