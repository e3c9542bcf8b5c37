//! Libraries turn an operation into a schedule. Plans never depend on fitted values.

mod exchange;
mod forest;
mod hccl;
mod nccl;
mod pattern;
mod plain;
mod raw;
mod steps;
mod textbook;

use crate::catalog::Catalog;
use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::routing::Router;
use crate::scenario::Case;
use crate::schedule::{Lane, Unseen};
use crate::units::{Bytes, JobId, NodeId, Place};

/// Where every rank sends to every other, each pair is simulated.
pub const MOST_RANKS_IN_PAIRS: usize = 8192;

#[derive(Default)]
pub struct Plan {
    pub algorithm: &'static str,
    pub protocol: &'static str,
    /// How many thread blocks each GPU has for copying.
    pub channels: usize,
    pub lanes: Vec<Lane>,
    /// Where the data is split between a mesh and the fabric: the mesh's share.
    pub mesh_share: Option<f64>,
    /// The last slice, which its receiver copies out of a buffer when nothing is left to overlap that.
    pub last_slice: Bytes,
    /// It is a group of sends and receives, which the host must sort into batches first.
    pub is_grouped: bool,
    /// By lane, if its trees are pruned.
    pub unseen: Vec<Unseen>,
    /// If it is folded: the ranks that stand for all.
    pub window: Option<Vec<usize>>,
    /// If it holds only some of its rounds: how many, and how many there are.
    pub rounds: Option<[usize; 2]>,
}

/// How a large call may be cut down for the flow engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortcut {
    /// The cluster repeats itself every so many nodes.
    Symmetry { nodes: usize },
    /// Some of each kind of node stand for the rest, and at most so many rounds for all.
    Sample { rounds: usize },
}

/// A call's place among those that run at once.
#[derive(Clone, Copy)]
pub struct Seat<'a> {
    pub job: JobId,
    /// In the order of their ranks, which keeps each node's together.
    pub ranks: &'a [Place],
    /// Further nodes, for parameter servers.
    pub servers: &'a [NodeId],
    pub seed: u64,
}

/// A library that has looked at the cluster and is ready to plan calls of any size.
pub trait Planner: Send + Sync {
    /// `size` is above 0.
    fn plan(&self, size: Bytes) -> Plan;
    /// A smaller plan that stands for the whole, if this call has one.
    fn plan_by(&self, _: Shortcut, _size: Bytes) -> Option<Plan> {
        None
    }

    fn notes(&self) -> &[Note];

    /// What a case's `algorithm` could be.
    fn algorithms(&self) -> Vec<&'static str> {
        Vec::new()
    }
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
    let (library, node) = (case.setup.library.name.as_str(), &case.setup.node);
    let mut notes = Vec::new();
    if node.gpu.library != library && library != "textbook" {
        notes.push(Note::departure(format!(
            "{} normally runs {}, not {library}",
            node.gpu_name, node.gpu.library
        )));
    }
    if case
        .setup
        .builds()
        .flat_map(|(_, rails)| &rails.nics)
        .any(|nic| nic.link != case.setup.rails.link_name && nic.rdma)
    {
        notes.push(Note::remark(format!(
            "the NICs have several kinds of link, but the fabric is all taken as {}",
            case.setup.rails.link_name
        )));
    }
    if node.mesh.iter().any(|link| link.count < 1.0) {
        notes.push(Note::remark(format!(
            "{} links cannot join {} GPUs directly; they are shared evenly as a full mesh",
            node.link_count(),
            node.gpus
        )));
    }
    match library {
        _ if case.op.is_raw() => Ok(Box::new(raw::Raw::new(case, seat, cluster)?)),
        "nccl" | "rccl" => {
            Ok(Box::new(nccl::Nccl::new(case, seat, cluster, router, catalog, notes)?))
        }
        "hccl" => Ok(Box::new(hccl::Hccl::new(case, seat, cluster, &catalog.hccl, notes)?)),
        "textbook" => Ok(Box::new(textbook::Textbook::new(case, seat, cluster, notes)?)),
        other => Err(Error::unsupported(format!("the library `{other}`"))),
    }
}

pub fn check_pairs(what: &str, ranks: usize) -> Result<()> {
    match ranks > MOST_RANKS_IN_PAIRS {
        true => {
            Err(Error::unsupported(format!("{what} past the limit of {MOST_RANKS_IN_PAIRS} GPUs")))
        }
        false => Ok(()),
    }
}
