//! Libraries turn an operation into a schedule. Plans never depend on fitted values.

mod nccl;
mod raw;

use crate::catalog::Catalog;
use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::routing::Router;
use crate::scenario::Case;
use crate::schedule::Lane;
use crate::units::{Bytes, JobId, NodeId};

pub struct Plan {
    pub algorithm: &'static str,
    pub protocol: &'static str,
    /// How many thread blocks each GPU has for copying.
    pub channels: usize,
    pub lanes: Vec<Lane>,
}

/// A case's place among those that run at once.
#[derive(Clone, Copy)]
pub struct Seat<'a> {
    pub job: JobId,
    pub nodes: &'a [NodeId],
    pub seed: u64,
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
    /// The real library is known to do otherwise, or nothing like it was measured.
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

/// Lays in `router` any SHARP trees that the plans will use.
pub fn planner(
    case: &Case,
    seat: Seat,
    cluster: &Cluster,
    router: &mut Router,
    catalog: &Catalog,
) -> Result<Box<dyn Planner>> {
    match case.setup.library.name.as_str() {
        _ if case.op.is_raw() => Ok(Box::new(raw::Raw::new(case, seat)?)),
        "nccl" => Ok(Box::new(nccl::Nccl::new(case, seat, cluster, router, catalog)?)),
        other => Err(Error::unsupported(format!(
            "the library `{other}` (only `library.name = \"nccl\"` has a plan)"
        ))),
    }
}
