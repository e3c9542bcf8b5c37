//! Where a job runs, whether it is described or traced.

use crate::base::error::Result;
use crate::base::units::Picos;
use crate::model::scenario::document::Item;
use crate::model::scenario::fault::{FaultTarget, Trouble};
use crate::model::scenario::field::Section;
use crate::model::scenario::{Case, MAX_GPUS, keys};

#[derive(Clone, Debug)]
pub struct JobSite {
    /// A case on the job's hardware, of which each of its calls is made.
    pub pattern: Case,
    /// The scenario's `background` cases, which repeat beside every call.
    pub tenants: Vec<Case>,
    /// The job's GPUs and the tokens of its step, where the scenario says.
    pub gpus: Option<usize>,
    pub tokens: Option<f64>,
}

impl JobSite {
    pub(in crate::model::scenario) fn read(
        table: Option<&Item>,
        pattern: Case,
        cases: Vec<Case>,
    ) -> Result<Self> {
        let job = Section::open(table, &keys::JOB)?;
        let [gpus, seq, global_batch] =
            [("gpus", MAX_GPUS), ("seq", super::MAX_COUNT), ("global_batch", super::MAX_COUNT)]
                .map(|(key, most)| job.read(key, |f| f.count(1..=most)));
        let (tenants, own): (Vec<Case>, Vec<Case>) =
            cases.into_iter().partition(|case| case.is_background);
        let room = pattern.setup.fabric.nodes.map(|nodes| nodes * pattern.gpus.len());
        Ok(Self {
            gpus: gpus?.or(room).or(own.iter().map(Case::ranks).max()),
            tokens: seq?.zip(global_batch?).map(|(seq, batch)| seq as f64 * batch as f64),
            pattern,
            tenants,
        })
    }

    /// How many times as long compute takes. Every rank waits for the slowest GPU of the job's nodes.
    /// A fault that comes or goes is timed from the start of each call, so it slows only calls.
    pub fn compute_slowdown(&self, gpus: usize) -> f64 {
        let nodes = gpus.div_ceil(self.pattern.gpus.len());
        let slowdowns = self
            .pattern
            .setup
            .faults
            .iter()
            .filter(|fault| (fault.at, fault.until) == (Picos::ZERO, Picos::NEVER))
            .map(|fault| match fault.target {
                FaultTarget::Inside { node, trouble: Trouble::Straggler { slowdown, .. } }
                    if node.is_none_or(|node| node < nodes) =>
                {
                    slowdown
                }
                _ => 1.0,
            });
        slowdowns.fold(1.0, f64::max)
    }

    /// Why so many GPUs cannot run here, if so.
    pub fn lacks_room_for(&self, gpus: usize) -> Option<String> {
        let setup = &self.pattern.setup;
        let each_node = self.pattern.gpus.len();
        match setup.fabric.nodes.map(|nodes| nodes * each_node) {
            Some(room) if gpus > room => {
                Some(format!("the job has {gpus} GPUs, but `fabric.nodes` holds only {room}"))
            }
            _ if gpus > each_node * setup.node.nvlink_domain_nodes && setup.rails.count() == 0 => {
                Some(format!(
                    "{gpus} GPUs need NICs; add [rails] with a `count` above 0 and a `rate`"
                ))
            }
            _ => None,
        }
    }

    pub fn host_name(&self, node: usize) -> String {
        self.pattern.setup.fabric.hosts.get(node).cloned().unwrap_or(format!("node{node}"))
    }
}
