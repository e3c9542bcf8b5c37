//! NCCL Inspector's records: a line of JSON for each call of each rank, with its time.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::{Collected, in_line, op_named, sized, strided, within_events};
use crate::base::error::{Error, Result, excerpt};
use crate::model::operation::Op;
use crate::model::trace::{CallKind, Event, RankTrace, TracedCall, TracedGroup, Work};

#[derive(Deserialize)]
struct Record {
    header: Header,
    metadata: Metadata,
    #[serde(alias = "p2p_perf")]
    coll_perf: Option<Timing>,
}

#[derive(Clone, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Header {
    id: String,
    #[serde(default)]
    comm_name: String,
    n_ranks: usize,
    nnodes: usize,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Metadata {
    hostname: String,
    pid: u64,
}

#[derive(Deserialize)]
struct Timing {
    #[serde(alias = "p2p")]
    coll: String,
    #[serde(alias = "p2p_sn")]
    coll_sn: u64,
    #[serde(alias = "p2p_msg_size_bytes")]
    coll_msg_size_bytes: u64,
    #[serde(alias = "p2p_exec_time_us")]
    coll_exec_time_us: f64,
    #[serde(default, alias = "p2p_timing_source")]
    coll_timing_source: String,
}

/// One process's calls of one kind.
#[derive(Default)]
struct Tally {
    /// A call that is dumped twice has the same one.
    numbers: BTreeSet<u64>,
    least_s: Option<f64>,
}

/// One process's calls, by communicator and kind.
type Tallies = BTreeMap<(Header, CallKind), Tally>;

#[derive(Default)]
pub struct Inspector {
    /// Each with its file.
    processes: BTreeMap<Metadata, (String, Tallies)>,
    events: usize,
}

impl Inspector {
    pub fn read(&mut self, file: &str, lines: impl Iterator<Item = Result<String>>) -> Result<()> {
        for (line, number) in lines.zip(1..) {
            let line = line?;
            // A launcher may put a label before it.
            let Some(start) = line.find('{') else { continue };
            self.read_line(file, &line[start..]).map_err(in_line(number))?;
        }
        Ok(())
    }

    fn read_line(&mut self, file: &str, line: &str) -> Result<()> {
        let record: Record = serde_json::from_str(line).map_err(|error| {
            Error::bad_input(match error.is_eof() {
                true => "it is cut short in the middle of a record".into(),
                false => format!("it is not a record of NCCL Inspector: {error}"),
            })
        })?;
        let Record { header, metadata, coll_perf: Some(timing) } = record else { return Ok(()) };
        let op = op_named(&timing.coll).ok_or_else(|| {
            Error::bad_input(format!("\"{}\" is not a collective", excerpt(&timing.coll)))
        })?;
        // Each receive is another rank's send.
        if header.n_ranks < 2 || timing.coll.eq_ignore_ascii_case("recv") {
            return Ok(());
        }
        let blocks =
            if matches!(op, Op::AllGather | Op::ReduceScatter) { header.n_ranks } else { 1 };
        let kind = sized(op, timing.coll_msg_size_bytes, blocks)?;
        let (_, tallies) =
            self.processes.entry(metadata).or_insert_with(|| (file.into(), BTreeMap::new()));
        let tally = tallies.entry((header, kind)).or_default();
        tally.numbers.insert(timing.coll_sn);
        // That source times only how long the host took to queue the call.
        if timing.coll_timing_source != "collective_cpu" && timing.coll_exec_time_us > 0.0 {
            let seconds = timing.coll_exec_time_us / 1e6;
            tally.least_s = Some(tally.least_s.map_or(seconds, |least| least.min(seconds)));
        }
        self.events += 1;
        within_events(self.events)
    }

    pub fn finish(self, collected: &mut Collected) -> Result<()> {
        collected.gpus = collected.gpus.max(self.processes.len());
        let mut places = BTreeMap::new();
        for (process, (file, tallies)) in self.processes {
            let mut rank =
                RankTrace { file, host: Some(excerpt(&process.hostname)), ..RankTrace::default() };
            for ((header, kind), tally) in tallies {
                let group = places
                    .get(&header)
                    .copied()
                    .map_or_else(|| group_of(&header, collected), Ok)?;
                places.insert(header, group);
                let event = Event::new(Work::Call(TracedCall { group, kind }), 0, tally.least_s);
                rank.events.push(Event { count: tally.numbers.len() as u32, ..event });
            }
            rank.order_streams();
            collected.add(rank)?;
            collected.note("Inspector marks no steps, and drops small calls and old ones, so the step is all that one process's records hold");
        }
        Ok(())
    }
}

/// Its ranks are spread evenly over its nodes.
fn group_of(header: &Header, collected: &mut Collected) -> Result<usize> {
    let each_node = collected.size.gpus_per_node;
    let used = header.n_ranks.div_ceil(header.nnodes.max(1));
    let ranks = strided(0, 1, header.n_ranks)?.into_iter();
    let members = ranks.map(|rank| rank / used * each_node.max(used) + rank % used).collect();
    let name = excerpt(if header.comm_name.is_empty() { &header.id } else { &header.comm_name });
    collected.group(TracedGroup { name, members, is_guessed: used > each_node }, &header.id)
}
