//! Readers of a training job's traces. Each is given its file piece by piece, and keeps only events.

mod chakra;
mod coll_log;
mod inspector;
mod profiler;
mod simai;
mod waits;

use std::collections::BTreeMap;

pub use chakra::ChakraFile;
pub use profiler::ProfilerFile;

use crate::base::error::{Error, Result, folded};
use crate::base::units::Bytes;
use crate::model::operation::Op;
use crate::model::scenario::{MAX_GPUS, MAX_SIZE};
use crate::model::trace::{
    CallKind, RankTrace, Recording, TraceFormat, TracedCall, TracedGroup, Work,
};

/// Of all the files together. Each takes about 100 bytes.
pub const MAX_EVENTS: usize = 10_000_000;
/// The ranks of all the groups together.
const MAX_MEMBERS: usize = 16 * MAX_GPUS;

/// What a scenario says of the job, for the traces that do not.
#[derive(Clone, Copy)]
pub struct JobSize {
    pub gpus: Option<usize>,
    pub gpus_per_node: usize,
}

/// What all the formats' readers add to.
struct Collected {
    size: JobSize,
    gpus: usize,
    gpu_name: Option<String>,
    /// By what tells it from others of its name and members.
    groups: BTreeMap<(TracedGroup, String), usize>,
    members: usize,
    ranks: Vec<RankTrace>,
    events: usize,
    notes: Vec<String>,
}

pub struct TraceReader {
    collected: Collected,
    format: Option<TraceFormat>,
    /// A job's processes may log to one file or to many, so these two outlast a file.
    coll_log: coll_log::CollLog,
    inspector: inspector::Inspector,
}

/// The format of a file that begins with these bytes, once it is unpacked.
pub fn format_of(start: &[u8]) -> Result<TraceFormat> {
    let text = super::decode(start);
    let text = text.trim_start();
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let refusal = if text.is_empty() {
        "it is empty"
    } else if start.starts_with(b"\x80\x02}") {
        "it is a pickle, as PyTorch's flight recorder writes, which holds no whole step; record one with PyTorch's profiler"
    } else if has(&["CCL INFO "]) {
        return Ok(TraceFormat::CollLog);
    } else if text.chars().take(256).any(|own| own < '\t' || own == '\x12') {
        return Ok(TraceFormat::Chakra);
    } else if has(&["\"coll_perf\"", "\"p2p_perf\"", "inspector_output_format"]) {
        return Ok(TraceFormat::Inspector);
    } else if text.to_lowercase().contains(simai::TENSOR_KEY) {
        return Ok(TraceFormat::SimAi);
    } else if has(&["comm_type,comm_group", "num_ranks "]) {
        "it is AICB's CSV or a GOAL schedule, which are not read; give AICB's workload for SimAI, or a Chakra trace"
    } else if text.starts_with('{') && has(&["\"nodes\""]) && !has(&["\"traceEvents\""]) {
        "it is the host's side of an execution trace; join it to the profiler's with Chakra's tools, or give the profiler's alone"
    } else if text.starts_with('{') && text[1..].trim_start().starts_with('"') {
        return Ok(TraceFormat::Profiler);
    } else {
        // A job may print much else before NCCL's first line.
        return Ok(TraceFormat::CollLog);
    };
    Err(Error::bad_input(refusal))
}

/// An operation by any of the names that PyTorch, NCCL and SimAI give it.
fn op_named(name: &str) -> Option<Op> {
    const WORDS: [(&str, Op); 11] = [
        ("allreduce", Op::AllReduce),
        ("barrier", Op::AllReduce),
        ("allgather", Op::AllGather),
        ("reducescatter", Op::ReduceScatter),
        ("alltoall", Op::AllToAll),
        ("broadcast", Op::Broadcast),
        ("send", Op::SendRecv),
        ("recv", Op::SendRecv),
        ("reduce", Op::Reduce),
        ("gather", Op::Gather),
        ("scatter", Op::Scatter),
    ];
    let name = folded(name);
    WORDS.iter().find(|(word, _)| name.contains(word)).map(|own| own.1)
}

fn sized(op: Op, bytes: u64, times: usize) -> Result<CallKind> {
    whole_size(op, bytes, times).map(|size| CallKind::Sized(op, size))
}

/// So many bytes, so many times.
fn whole_size(op: Op, bytes: u64, times: usize) -> Result<Bytes> {
    match bytes.checked_mul(times as u64).map(Bytes).filter(|&size| size <= MAX_SIZE) {
        Some(size) => Ok(size),
        None => Err(Error::bad_input(format!("its {} is past the limit of {MAX_SIZE}", op.name()))),
    }
}

/// An error in one line of a file, which the caller names.
fn in_line(number: usize) -> impl Fn(Error) -> Error {
    move |error| Error::bad_input(format!("line {number}: {}", error.message()))
}

fn within_events(events: usize) -> Result<()> {
    match events > MAX_EVENTS {
        true => Err(Error::bad_input(format!(
            "the traces are past the limit of {MAX_EVENTS} events; give fewer steps or fewer ranks"
        ))),
        false => Ok(()),
    }
}

/// So many ranks, so far apart.
fn strided(first: usize, stride: usize, count: usize) -> Result<Vec<usize>> {
    match first.saturating_add(stride.saturating_mul(count.saturating_sub(1))) {
        last if last < MAX_GPUS && (1..=MAX_GPUS).contains(&count) => {
            Ok((0..count).map(|place| first + place * stride).collect())
        }
        _ => Err(outside_gpus()),
    }
}

/// An alltoall's ranks may each send another amount, but the busiest sets the time of all. So each
/// takes the largest size among them, which also makes it the same call in every rank's trace.
fn match_exchanges(ranks: &mut [RankTrace]) {
    let mut largest = BTreeMap::<_, Bytes>::new();
    // The first round finds the largest, and the second gives it to the ranks that came before.
    for _ in 0..2 {
        let mut made = BTreeMap::<_, usize>::new();
        for (place, trace) in ranks.iter_mut().enumerate() {
            for event in &mut trace.events {
                if let Work::Call(TracedCall { group, kind: CallKind::Sized(Op::AllToAll, size) }) =
                    &mut event.work
                {
                    let count = made.entry((trace.rank.ok_or(place), *group)).or_default();
                    *count += 1;
                    let most = largest.entry((*group, *count)).or_default();
                    *most = (*most).max(*size);
                    *size = *most;
                }
            }
        }
    }
}

fn outside_gpus() -> Error {
    Error::bad_input(format!("it has a group outside the limits of 1 to {MAX_GPUS} GPUs"))
}

impl Collected {
    fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) && self.notes.len() < 20 {
            self.notes.push(note);
        }
    }

    /// The place of a group, which is new unless one has the same `id`, name and members.
    fn group(&mut self, mut group: TracedGroup, id: &str) -> Result<usize> {
        group.members.sort_unstable();
        group.members.dedup();
        let last =
            group.members.last().filter(|&&last| last < MAX_GPUS).ok_or_else(outside_gpus)?;
        self.gpus = self.gpus.max(last + 1);
        let (next, members) = (self.groups.len(), group.members.len());
        let place = *self.groups.entry((group, id.into())).or_insert(next);
        self.members += if place == next { members } else { 0 };
        match self.members > MAX_MEMBERS {
            true => Err(Error::bad_input(format!(
                "its groups are past the limit of {MAX_MEMBERS} members in all"
            ))),
            false => Ok(place),
        }
    }

    /// The job's GPUs, for a trace that does not give them.
    fn assumed_gpus(&mut self, least: usize) -> usize {
        let gpus = self.size.gpus.unwrap_or(self.size.gpus_per_node).max(least);
        self.note(format!(
            "the trace does not say how many GPUs the job has, so it is replayed on {gpus}; `job.gpus` sets that"
        ));
        gpus
    }

    fn add(&mut self, rank: RankTrace) -> Result<()> {
        self.events += rank.events.len();
        self.ranks.push(rank);
        within_events(self.events)
    }
}

impl TraceReader {
    pub fn new(size: JobSize) -> Self {
        let collected = Collected {
            size,
            gpus: 1,
            gpu_name: None,
            groups: BTreeMap::new(),
            members: 0,
            ranks: Vec::new(),
            events: 0,
            notes: Vec::new(),
        };
        Self {
            collected,
            format: None,
            coll_log: Default::default(),
            inspector: Default::default(),
        }
    }

    fn expect(&mut self, format: TraceFormat) -> Result<()> {
        match *self.format.get_or_insert(format) {
            first if first == format => Ok(()),
            first => Err(Error::bad_input(format!(
                "it is from {}, but the files before it are from {}; give one kind at a time",
                format.name(),
                first.name()
            ))),
        }
    }

    pub fn add_profile(&mut self, file: &str, profile: ProfilerFile) -> Result<()> {
        if !profile.is_trace() {
            return self.skip(file);
        }
        self.expect(TraceFormat::Profiler)?;
        profile.add_to(file, &mut self.collected)
    }

    pub fn add_chakra(&mut self, file: &str, chakra: ChakraFile) -> Result<()> {
        self.expect(TraceFormat::Chakra)?;
        chakra.add_to(file, &mut self.collected)
    }

    /// For the formats that are lines of text.
    pub fn add_lines(
        &mut self,
        file: &str,
        format: TraceFormat,
        lines: impl Iterator<Item = Result<String>>,
    ) -> Result<()> {
        let is_trace = match format {
            TraceFormat::SimAi => simai::read(file, lines, &mut self.collected).map(|()| true),
            TraceFormat::Inspector => self.inspector.read(file, lines).map(|()| true),
            _ => self.coll_log.read(file, lines),
        }?;
        if is_trace { self.expect(format) } else { self.skip(file) }
    }

    fn skip(&mut self, file: &str) -> Result<()> {
        self.collected.note(format!("{file} is no trace, and is skipped"));
        Ok(())
    }

    pub fn finish(mut self) -> Result<Recording> {
        let format = self.format.ok_or_else(|| {
            Error::bad_input(
                "no trace is found; give one from PyTorch's profiler, Chakra, SimAI or NCCL Inspector, or a log made with \
                 NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,COLL",
            )
        })?;
        self.coll_log.finish(&mut self.collected)?;
        self.inspector.finish(&mut self.collected)?;
        let Collected { gpus, gpu_name, groups, mut ranks, notes, .. } = self.collected;
        if matches!(format, TraceFormat::Profiler | TraceFormat::Chakra) {
            match_exchanges(&mut ranks);
        }
        if ranks.iter().flat_map(|rank| &rank.events).all(|event| event.call().is_none()) {
            return Err(Error::bad_input(
                "the trace has no call between GPUs, so no network could change its step",
            ));
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|own| own.1);
        let groups = groups.into_iter().map(|((group, _), _)| group).collect();
        Ok(Recording { format, gpus, gpu_name, groups, ranks, notes })
    }
}
