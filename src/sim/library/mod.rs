//! Libraries turn an operation into a schedule. Plans never depend on fitted values.

mod exchange;
mod forest;
mod hccl;
mod nccl;
mod pattern;
mod plain;
mod raw;
mod sample;
mod steps;
mod textbook;

use std::borrow::Cow;
use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::base::units::Bytes;
use crate::model::algorithm::Algorithm;
use crate::model::catalog::Catalog;
use crate::model::operation::Op;
use crate::model::scenario::{Buffers, Case, LibraryKind};
use crate::sim::schedule::{Launch, Schedule, Transfer};
use crate::sim::site::Site;
use crate::sim::workload::RankGroup;

/// Where every rank sends to every other, each pair is simulated.
pub const MAX_RANKS_IN_PAIRS: usize = 8192;

/// A group of ranks whose library has looked at the cluster, and is ready to plan their calls.
pub struct Communicator {
    /// Empty for a single rank.
    planners: Vec<(Op, Box<dyn Planner>)>,
    notes: Vec<Note>,
}

/// One operation of one communicator. Each library implements it.
trait Planner: Send + Sync {
    /// `size` is above 0.
    fn plan(&self, size: Bytes) -> Schedule;

    fn plan_part(&self, _: Shortcut, _size: Bytes) -> Option<PartialSchedule> {
        None
    }

    fn notes(&self) -> &[Note];

    fn algorithms(&self) -> Vec<Algorithm> {
        Vec::new()
    }
}

/// Which part of a large call is to stand for the whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortcut {
    /// The cluster repeats itself every so many nodes, and so many copies of them are on the same switches.
    Symmetry { nodes: usize, sharing_switches: usize },
    /// Some of each kind of node, with about so many ranks, stand for the rest, and at most so many rounds for all.
    Sample { rounds: usize, ranks: usize },
}

/// A part of a call's schedule, and what was left out of it.
#[derive(Default)]
pub struct PartialSchedule {
    pub schedule: Schedule,
    /// If it has only some of the ranks: which. They send as they would in the whole call, and
    /// receive what they send.
    pub ranks: Option<Vec<usize>>,
    /// If it has only some of the rounds: how many, and how many there are.
    pub rounds: Option<[usize; 2]>,
    /// By stream, if its trees or rings are pruned.
    pub omitted_hops: Vec<OmittedHops>,
}

/// Visits the network hops that a pruned tree or ring leaves out.
pub type OmittedHops = Arc<dyn Fn(&mut dyn FnMut(&Transfer)) + Send + Sync>;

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

impl Communicator {
    /// With the settings of `case`, for calls of each of `ops`. It lays in the site's router any
    /// SHARP trees that those will use.
    pub fn new(
        case: &Case,
        ops: &[Op],
        group: &RankGroup,
        site: &mut Site,
        catalog: &Catalog,
    ) -> Result<Self> {
        let mut planners: Vec<(Op, Box<dyn Planner>)> = Vec::new();
        if group.rank_count == 1 {
            return Ok(Self { planners, notes: Vec::new() });
        }
        let mut nccl_calls: Vec<Cow<Case>> = Vec::new();
        for &op in ops {
            let call = case.calling(op);
            let cluster = &site.cluster;
            let planner: Box<dyn Planner> = match case.setup.library.kind {
                _ if op.is_raw() => Box::new(raw::Raw::new(&call, group, site)?),
                LibraryKind::Nccl | LibraryKind::Rccl => {
                    nccl_calls.push(call);
                    continue;
                }
                LibraryKind::Hccl => {
                    Box::new(hccl::Hccl::new(&call, group, cluster, &catalog.hccl)?)
                }
                LibraryKind::Textbook => Box::new(textbook::Textbook::new(&call, group, cluster)?),
                LibraryKind::Other => {
                    let name = &case.setup.library.name;
                    return Err(Error::unsupported(format!("the library `{name}`")));
                }
            };
            planners.push((op, planner));
        }
        let tuned = nccl::Nccl::for_calls(&nccl_calls, group, site, catalog)?;
        for (call, nccl) in nccl_calls.iter().zip(tuned) {
            planners.push((call.op, Box::new(nccl)));
        }
        let uses_library = ops.iter().any(|op| !op.is_raw());
        Ok(Self {
            planners,
            notes: if uses_library {
                [notes_on_hardware(case), notes_on_launch(case)].concat()
            } else {
                Vec::new()
            },
        })
    }

    /// Absent for a single rank.
    fn planner(&self, op: Op) -> Option<&dyn Planner> {
        let found = self.planners.iter().find(|own| own.0 == op);
        assert!(found.is_some() || self.planners.is_empty(), "it was not built for {}", op.name());
        found.map(|own| own.1.as_ref())
    }

    pub fn plan(&self, op: Op, size: Bytes) -> Schedule {
        match self.planner(op) {
            Some(planner) if size.0 > 0 => planner.plan(size),
            _ if op.is_raw() => Schedule { launch: Launch::Raw, ..Schedule::default() },
            _ => Schedule::default(),
        }
    }

    /// A smaller schedule that stands for the whole, if this call has one.
    pub fn plan_part(&self, op: Op, size: Bytes, shortcut: Shortcut) -> Option<PartialSchedule> {
        self.planner(op).filter(|_| size.0 > 0)?.plan_part(shortcut, size)
    }

    pub fn notes(&self) -> impl Iterator<Item = &Note> {
        self.notes.iter().chain(self.planners.iter().flat_map(|own| own.1.notes()))
    }

    /// What a case's `algorithm` could be.
    pub fn algorithms(&self, op: Op) -> Vec<Algorithm> {
        self.planner(op).map_or(Vec::new(), Planner::algorithms)
    }
}

fn notes_on_launch(case: &Case) -> Vec<Note> {
    let buffers = match case.launch.buffers {
        Buffers::Plain => None,
        Buffers::Registered => Some("registered buffers (-R 1) are"),
        Buffers::Symmetric => Some("symmetric kernels (-R 2) are"),
    };
    let mut notes = Vec::from_iter(buffers.map(|what| {
        Note::departure(format!(
            "{what} not modelled and can be much faster, so the range reaches the ceiling"
        ))
    }));
    if case.launch.uses_cuda_graphs {
        notes.push(Note::departure(
            "CUDA graphs (-G) take away the host's time for each call; no measured system ran with them",
        ));
    }
    notes
}

fn notes_on_hardware(case: &Case) -> Vec<Note> {
    let library = &case.setup.library;
    let node = &case.setup.node;
    let mut notes = Vec::new();
    if node.gpu.library != library.name && library.kind != LibraryKind::Textbook {
        notes.push(Note::departure(format!(
            "{} normally runs {}, not {}",
            node.gpu_name, node.gpu.library, library.name
        )));
    }
    let mut nics = case.setup.builds().flat_map(|(_, rails)| &rails.nics);
    if nics.any(|nic| nic.link != case.setup.rails.link_name && nic.rdma) {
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
    notes
}

pub fn check_pairs(what: &str, ranks: usize) -> Result<()> {
    if ranks > MAX_RANKS_IN_PAIRS {
        return Err(Error::unsupported(format!(
            "{what} past the limit of {MAX_RANKS_IN_PAIRS} GPUs"
        )));
    }
    Ok(())
}
