//! What NCCL logs under `NCCL_DEBUG_SUBSYS=COLL`: each process's calls, with no times and no steps.

use std::collections::{BTreeMap, BTreeSet};

use super::{Collected, op_named, sized, strided, within_events};
use crate::base::error::{Result, excerpt};
use crate::model::operation::Op;
use crate::model::trace::{CallKind, Event, RankTrace, TracedCall, TracedGroup, Work};
use crate::read::formats::text::{pattern, plain};
use crate::read::lists::natural;

/// By NCCL's number for the data type.
const ELEMENT_BYTES: [usize; 12] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1];

/// A host, a process on it, and that process's GPU.
type Process = (String, u32, usize);

#[derive(Default)]
struct ProcessLog {
    file: String,
    /// Each one's address, with its size once it has made a call.
    communicators: Vec<(String, usize)>,
    /// By address: the id that all of a communicator's ranks share.
    ids: BTreeMap<String, String>,
    calls: Vec<LoggedCall>,
    /// The sends that may yet turn out to be one alltoall: each one's peer and the call itself.
    sends: Vec<(usize, LoggedCall)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LoggedCall {
    communicator: usize,
    kind: CallKind,
    /// NCCL's `opCount`, which some communicators leave at 0.
    number: u64,
}

#[derive(Default)]
pub struct CollLog {
    processes: BTreeMap<Process, ProcessLog>,
    events: usize,
    torn_lines: usize,
}

impl ProcessLog {
    fn add(&mut self, call: LoggedCall, peer: Option<usize>) -> Result<()> {
        let continues = |first: &(usize, LoggedCall)| {
            first.1.communicator == call.communicator && peer.is_some_and(|peer| peer != first.0)
        };
        if !self.sends.first().is_none_or(continues) {
            self.end_sends()?;
        }
        match peer {
            Some(peer) => self.sends.push((peer, call)),
            None => self.calls.push(call),
        }
        Ok(())
    }

    /// PyTorch's alltoall is a send to each rank, itself too. A pipeline's stage has two peers at the most.
    fn end_sends(&mut self) -> Result<()> {
        let sends = std::mem::take(&mut self.sends);
        let Some(&(_, first)) = sends.first() else { return Ok(()) };
        let peers = BTreeSet::from_iter(sends.iter().map(|own| own.0)).len();
        if peers <= 2 && peers < self.communicators[first.communicator].1 {
            self.calls.extend(sends.iter().map(|own| own.1));
            return Ok(());
        }
        let bytes = sends
            .iter()
            .map(|own| if let CallKind::Sized(_, size) = own.1.kind { size.0 } else { 0 });
        self.calls.push(LoggedCall {
            kind: sized(Op::AllToAll, bytes.fold(0, u64::saturating_add), 1)?,
            ..first
        });
        Ok(())
    }
}

/// The calls of one step, if the log repeats them. Its start and its end may be set-up and tear-down.
fn one_step(calls: &[LoggedCall]) -> Option<&[LoggedCall]> {
    let kind = |call: &LoggedCall| (call.communicator, call.kind);
    let repeating = [calls.len(), calls.len() * 9 / 10].into_iter().flat_map(|end| {
        let backwards = Vec::from_iter(calls[..end].iter().rev().map(kind));
        let matched = self_matches(&backwards);
        let periods = (1..end).filter(|&period| matched[period] >= period);
        periods.map(|period| (period + matched[period], std::cmp::Reverse(period), end)).max()
    });
    let (covered, period, end) = repeating.max()?;
    (period.0 > 1 && 3 * covered >= 2 * end).then(|| &calls[end - period.0..end])
}

/// For each place, how far the items from there on match those from the start: the Z-function.
fn self_matches<T: PartialEq>(items: &[T]) -> Vec<usize> {
    let mut matched = vec![0; items.len()];
    let mut furthest = 0..0;
    for place in 1..items.len() {
        let known = if furthest.contains(&place) {
            matched[place - furthest.start].min(furthest.end - place)
        } else {
            0
        };
        let further =
            items[place + known..].iter().zip(&items[known..]).take_while(|(a, b)| a == b);
        matched[place] = known + further.count();
        if place + matched[place] > furthest.end {
            furthest = place..place + matched[place];
        }
    }
    matched
}

impl CollLog {
    /// It says whether the file had any line that is of use.
    pub fn read(
        &mut self,
        file: &str,
        lines: impl Iterator<Item = Result<String>>,
    ) -> Result<bool> {
        let before = self.events;
        for line in lines {
            let line = line?;
            if line.contains(": opCount ") || line.contains(" commId ") {
                self.read_line(file, &plain(&line))?;
            }
        }
        Ok(self.events > before)
    }

    /// Processes that share a terminal may write several messages on one line.
    fn read_line(&mut self, file: &str, line: &str) -> Result<()> {
        let start = pattern!(r"(?-u)([\w.-]+):([0-9]{1,9}):[0-9]+ \[([0-9]{1,3})\] [NR]CCL INFO ");
        let starts = Vec::from_iter(start.captures_iter(line));
        for (place, parts) in starts.iter().enumerate() {
            let end = starts.get(place + 1).map_or(line.len(), |next| next.get_match().start());
            let words = Vec::from_iter(line[parts.get_match().end()..end].split_whitespace());
            let process =
                (parts[1].to_owned(), parts[2].parse().unwrap_or(0), parts[3].parse().unwrap_or(0));
            let log = self
                .processes
                .entry(process)
                .or_insert_with(|| ProcessLog { file: file.into(), ..ProcessLog::default() });
            let after =
                |key: &str| words.windows(2).find(|pair| pair[0] == key).map(|pair| pair[1]);
            if let Some((address, id)) = after("comm").zip(after("commId")) {
                log.ids.insert(address.into(), id.into());
            } else if let Some(op) =
                op_named(words.first().unwrap_or(&"")).filter(|_| words.get(1) == Some(&"opCount"))
            {
                let number = |key: &str| after(key)?.parse::<usize>().ok();
                let ranks = words
                    .iter()
                    .find_map(|own| own.strip_prefix("[nranks=")?.strip_suffix(']')?.parse().ok());
                let element = number("datatype").and_then(|own| ELEMENT_BYTES.get(own));
                let (Some(count), Some(element), Some(address), Some(ranks)) =
                    (number("count"), element, after("comm"), ranks)
                else {
                    self.torn_lines += 1;
                    continue;
                };
                // Each receive is another rank's send.
                if ranks > 1 && words[0] != "Recv:" {
                    let known =
                        log.communicators.iter().position(|own| own.0 == address && own.1 == ranks);
                    let communicator = known.unwrap_or(log.communicators.len());
                    log.communicators.extend(known.is_none().then(|| (address.into(), ranks)));
                    let blocks = if op.is_divided() { ranks } else { 1 };
                    let kind = sized(op, count as u64, element.saturating_mul(blocks))?;
                    let counted =
                        after("opCount").and_then(|own| u64::from_str_radix(own, 16).ok());
                    let call = LoggedCall { communicator, kind, number: counted.unwrap_or(0) };
                    log.add(call, number("root").filter(|_| op == Op::SendRecv))?;
                }
            } else {
                continue;
            }
            self.events += 1;
        }
        within_events(self.events)
    }

    /// By id, the ranks that the log shows to be in each communicator. Hosts are in the order of their names.
    fn members(&self, gpus_per_node: usize) -> BTreeMap<&str, BTreeSet<usize>> {
        let mut hosts =
            Vec::from_iter(BTreeSet::from_iter(self.processes.keys().map(|own| own.0.as_str())));
        hosts.sort_by_cached_key(|host| natural(host));
        let nodes = BTreeMap::from_iter(hosts.into_iter().zip(0..));
        // A launcher that shows each process only its own GPU makes them all GPU 0, so they count by process.
        let mut on_host = BTreeMap::<&str, Vec<(usize, u32)>>::new();
        self.processes
            .keys()
            .for_each(|(host, pid, gpu)| on_host.entry(host).or_default().push((*gpu, *pid)));
        on_host.values_mut().for_each(|own| own.sort_unstable());
        let each_node = on_host.values().map(Vec::len).fold(gpus_per_node, usize::max);
        let mut members = BTreeMap::<_, BTreeSet<usize>>::new();
        for ((host, pid, gpu), log) in &self.processes {
            let local = on_host[host.as_str()].partition_point(|own| own < &(*gpu, *pid));
            for id in log.ids.values() {
                members
                    .entry(id.as_str())
                    .or_default()
                    .insert(nodes[host.as_str()] * each_node + local);
            }
        }
        members
    }

    pub fn finish(mut self, collected: &mut Collected) -> Result<()> {
        self.processes.values_mut().try_for_each(ProcessLog::end_sends)?;
        let members = self.members(collected.size.gpus_per_node);
        // Processes with the same groups make the same calls, though a log may hold only some from each.
        let mut alike =
            BTreeMap::<BTreeSet<usize>, (&Process, BTreeMap<(TracedCall, u64), u32>)>::new();
        let mut period = None;
        let mut places = BTreeMap::new();
        for (process, log) in self.processes.iter().filter(|own| !own.1.calls.is_empty()) {
            let mut groups = Vec::new();
            for (place, (address, ranks)) in log.communicators.iter().enumerate() {
                let id = log.ids.get(address).filter(|id| members[id.as_str()].len() == *ranks);
                let earlier =
                    log.communicators[..place].iter().filter(|own| own.1 == *ranks).count();
                let key = id.ok_or((ranks, earlier));
                if let std::collections::btree_map::Entry::Vacant(entry) = places.entry(key) {
                    let own = id.map_or_else(
                        || strided(0, 1, *ranks),
                        |id| Ok(members[id.as_str()].iter().copied().collect()),
                    )?;
                    let name = format!(
                        "{ranks} ranks{}",
                        if earlier > 0 { format!(" ({})", earlier + 1) } else { String::new() }
                    );
                    entry.insert(collected.group(
                        TracedGroup { name, members: own, is_guessed: id.is_none() },
                        id.map_or("", String::as_str),
                    )?);
                }
                groups.push(places[&key]);
            }
            let step = one_step(&log.calls);
            period = period.or(step.map(|own| (own.len(), log.calls.len())));
            let mut counts = BTreeMap::<_, u32>::new();
            for call in step.unwrap_or(&log.calls) {
                let number = if step.is_some() { 0 } else { call.number };
                *counts
                    .entry((
                        TracedCall { group: groups[call.communicator], kind: call.kind },
                        number,
                    ))
                    .or_default() += 1;
            }
            let all = &mut alike
                .entry(groups.into_iter().collect())
                .or_insert((process, BTreeMap::new()))
                .1;
            for (call, count) in counts {
                all.entry(call).and_modify(|most| *most = count.max(*most)).or_insert(count);
            }
        }
        for (process, counts) in alike.into_values() {
            let event =
                |((call, _), count)| Event { count, ..Event::new(Work::Call(call), 0, None) };
            let (file, host) = (self.processes[process].file.clone(), Some(excerpt(&process.0)));
            let mut rank = RankTrace {
                file,
                host,
                events: counts.into_iter().map(event).collect(),
                ..RankTrace::default()
            };
            rank.order_streams();
            collected.add(rank)?;
        }
        match period {
            Some((step, all)) => collected.note(format!(
                "a process's {all} calls repeat every {step}, which are taken as one step"
            )),
            None if self.events > 0 => {
                collected.note("the log's calls do not repeat, so all of them count as one step")
            }
            None => {}
        }
        if self.torn_lines > 0 {
            collected.note(format!(
                "{} calls in the log are torn or cut short, and are left out",
                self.torn_lines
            ));
        }
        Ok(())
    }
}
