//! What a real job did, as its traces record it, whatever their format.

use smallvec::SmallVec;

use crate::base::names::names;
use crate::base::units::Bytes;
use crate::model::operation::Op;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceFormat {
    Profiler,
    Chakra,
    SimAi,
    CollLog,
    Inspector,
}

names!(TraceFormat {
    Profiler => "PyTorch profiler", Chakra => "Chakra", SimAi => "SimAI", CollLog => "NCCL COLL log", Inspector => "NCCL Inspector",
});

/// The traces of one job.
pub struct Recording {
    pub format: TraceFormat,
    pub gpus: usize,
    /// As the driver names it.
    pub gpu_name: Option<String>,
    pub groups: Vec<TracedGroup>,
    pub ranks: Vec<RankTrace>,
    pub notes: Vec<String>,
}

/// A communicator.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TracedGroup {
    /// Groups with the same role in the job may share it.
    pub name: String,
    /// Ranks of the whole job, in rising order. They fill one node before the next.
    pub members: Vec<usize>,
    /// The trace does not say where its ranks are.
    pub is_guessed: bool,
}

#[derive(Default)]
pub struct RankTrace {
    pub file: String,
    pub host: Option<String>,
    /// Where the file says. A profiler may write several files for one rank.
    pub rank: Option<usize>,
    /// Each comes after those that it waits for.
    pub events: Vec<Event>,
    /// The time of each step that the events cover. With none, they are one step.
    pub steps_s: Vec<f64>,
    /// How long a pipeline takes to fill and drain, over the time that stream 0 is busy.
    pub bubble_share: f64,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub work: Work,
    pub stream: u32,
    /// As they were recorded, from the start of the first event.
    pub start_s: Option<f64>,
    pub seconds: Option<f64>,
    /// It stands for so many, one after another.
    pub count: u32,
    pub after: SmallVec<[(u32, Evidence); 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Compute,
    /// A copy, which is neither compute nor communication. The host waits for one that it reads.
    Copy {
        is_to_host: bool,
    },
    /// Time on the CPU.
    Host,
    Call(TracedCall),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TracedCall {
    /// Its place among the recording's groups.
    pub group: usize,
    pub kind: CallKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallKind {
    /// With the whole buffer, as nccl-tests counts it.
    Sized(Op, Bytes),
    /// It can only keep its recorded time.
    Unsized(&'static str),
}

/// How sure it is that one event waits for another. A profiler shows only the waits that took time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    Certain,
    Likely,
    Possible,
}

impl Event {
    pub fn new(work: Work, stream: u32, seconds: Option<f64>) -> Self {
        Self { work, stream, start_s: None, seconds, count: 1, after: SmallVec::new() }
    }

    pub fn call(&self) -> Option<TracedCall> {
        if let Work::Call(call) = self.work { Some(call) } else { None }
    }

    pub fn wait_for(&mut self, event: usize, evidence: Evidence) {
        self.after.push((event as u32, evidence));
    }
}

impl RankTrace {
    pub fn steps(&self) -> f64 {
        self.steps_s.len().max(1) as f64
    }

    /// Makes each event wait for the one before it on its stream.
    pub fn order_streams(&mut self) {
        let mut last = std::collections::BTreeMap::new();
        for (place, event) in self.events.iter_mut().enumerate() {
            if let Some(before) = last.insert(event.stream, place) {
                event.wait_for(before, Evidence::Certain);
            }
        }
    }
}
