//! What NCCL logs under `NCCL_DEBUG_SUBSYS=COLL`: each process's calls, with no times and no steps.

use std::collections::{BTreeMap, BTreeSet};

use super::{Collected, op_named, strided, whole_size, within_events};
use crate::base::error::{Result, excerpt};
use crate::base::units::Bytes;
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
    /// The sends that may yet turn out to be one alltoall.
    sends: Vec<LoggedCall>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LoggedCall {
    communicator: usize,
    op: Op,
    size: Bytes,
    /// Of a send: a place in the communicator.
    peer: Option<usize>,
    /// NCCL's `opCount`, which some communicators leave at 0.
    number: u64,
}

#[derive(Default)]
pub struct CollLog {
    processes: BTreeMap<Process, ProcessLog>,
    events: usize,
    torn_lines: usize,
    /// Of the largest communicator that was made.
    most_ranks: usize,
}

impl LoggedCall {
    /// What is the same in every step and on every rank. An alltoall's size need not be.
    fn likeness(&self) -> (usize, Op, Option<Bytes>, Option<usize>) {
        (self.communicator, self.op, Some(self.size).filter(|_| self.op != Op::AllToAll), self.peer)
    }
}

impl ProcessLog {
    fn add(&mut self, call: LoggedCall) -> Result<()> {
        let continues = |first: &LoggedCall| {
            first.communicator == call.communicator
                && call.peer.is_some()
                && call.peer != first.peer
        };
        if !self.sends.first().is_none_or(continues) {
            self.end_sends()?;
        }
        if call.peer.is_some() { &mut self.sends } else { &mut self.calls }.push(call);
        Ok(())
    }

    /// PyTorch's alltoall is a send to each rank, itself too. A pipeline's stage has two peers at the most.
    fn end_sends(&mut self) -> Result<()> {
        let sends = std::mem::take(&mut self.sends);
        let Some(&first) = sends.first() else { return Ok(()) };
        let peers = BTreeSet::from_iter(sends.iter().map(|own| own.peer)).len();
        if peers <= 2 && peers < self.communicators[first.communicator].1 {
            self.calls.extend(sends);
            return Ok(());
        }
        let size = whole_size(
            Op::AllToAll,
            sends.iter().map(|own| own.size.0).fold(0, u64::saturating_add),
            1,
        )?;
        self.calls.push(LoggedCall { op: Op::AllToAll, size, peer: None, ..first });
        Ok(())
    }
}

/// The calls of one step, if the log repeats them. Its start and its end may be set-up and tear-down.
fn one_step(calls: &[LoggedCall]) -> Option<&[LoggedCall]> {
    let repeating = [calls.len(), calls.len() * 9 / 10].into_iter().flat_map(|end| {
        let backwards = Vec::from_iter(calls[..end].iter().rev().map(LoggedCall::likeness));
        let matched = self_matches(&backwards);
        let periods = (1..end).filter(|&period| matched[period] >= period);
        periods.map(|period| (period + matched[period], std::cmp::Reverse(period), end)).max()
    });
    let (covered, period, end) = repeating.max()?;
    let step = &calls[end - period.0..end];
    // Layers repeat too, but they leave out much of a step. Set-up broadcasts the weights, and may run a first step otherwise.
    let in_step = BTreeSet::from_iter(step.iter().map(LoggedCall::likeness));
    let others =
        calls.iter().filter(|call| call.op != Op::Broadcast && !in_step.contains(&call.likeness()));
    let bytes = |call: &LoggedCall| call.size.as_f64();
    let is_whole = others.map(bytes).sum::<f64>() <= 1.5 * step.iter().map(bytes).sum::<f64>();
    (period.0 > 1 && 3 * covered >= 2 * end && is_whole).then_some(step)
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
            if ["opCount", "commId", "ncclCommSplit"].iter().any(|word| line.contains(word)) {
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
            let number = |key: &str| after(key)?.parse::<usize>().ok();
            // The parts of a split have no id, but each is one colour of one split of its parent.
            let of_split = after("parent").zip(after("color")).map(|(parent, color)| {
                let parent = log.ids.get(parent).map_or("", String::as_str);
                let earlier =
                    log.ids.keys().filter(|own| Some(own.as_str()) != after("comm")).count();
                format!("{parent:.200}/{}/{color}", number("splitCount").unwrap_or(earlier))
            });
            if let Some((address, id)) =
                after("comm").zip(of_split.or(after("commId").map(Into::into)))
            {
                log.ids.insert(address.into(), id);
                self.most_ranks = self.most_ranks.max(number("nranks").unwrap_or(0));
            } else if let Some(op) =
                op_named(words.first().unwrap_or(&"")).filter(|_| words.get(1) == Some(&"opCount"))
            {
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
                    let size = whole_size(op, count as u64, element.saturating_mul(blocks))?;
                    let counted =
                        after("opCount").and_then(|own| u64::from_str_radix(own, 16).ok());
                    let peer = number("root").filter(|_| op == Op::SendRecv);
                    log.add(LoggedCall {
                        communicator,
                        op,
                        size,
                        peer,
                        number: counted.unwrap_or(0),
                    })?;
                }
            } else {
                continue;
            }
            self.events += 1;
        }
        within_events(self.events)
    }

    /// Each process's rank in the job. Hosts are in the order of their names, and a host's processes
    /// in that of their GPUs; a launcher that shows each only its own makes them all GPU 0.
    fn ranks(&self, gpus_per_node: usize) -> BTreeMap<&Process, usize> {
        let mut processes = Vec::from_iter(self.processes.keys());
        processes.sort_by_cached_key(|(host, pid, gpu)| (natural(host), host.clone(), *gpu, *pid));
        let hosts = || processes.chunk_by(|a, b| a.0 == b.0);
        let each_node = hosts().map(<[_]>::len).fold(gpus_per_node, usize::max);
        hosts()
            .enumerate()
            .flat_map(|(node, own)| own.iter().copied().zip(node * each_node..))
            .collect()
    }

    pub fn finish(mut self, collected: &mut Collected) -> Result<()> {
        self.processes.values_mut().try_for_each(ProcessLog::end_sends)?;
        let ranks = self.ranks(collected.size.gpus_per_node);
        collected.gpus =
            collected.gpus.max(strided(0, 1, self.most_ranks.max(ranks.len()).max(1))?.len());
        let mut groups = Groups { members: BTreeMap::new(), places: BTreeMap::new(), collected };
        for (process, log) in &self.processes {
            log.ids
                .values()
                .for_each(|id| groups.members.entry(id).or_default().push(ranks[process]));
        }
        groups.members.values_mut().for_each(|own| own.sort_unstable());
        // Processes with the same groups make the same calls, though a log may hold only some from each.
        let mut alike = BTreeMap::<BTreeSet<usize>, (&Process, Tally)>::new();
        let mut period = None;
        for (process, log) in self.processes.iter().filter(|own| !own.1.calls.is_empty()) {
            let step = one_step(&log.calls);
            period = period.or(step.map(|own| (own.len(), log.calls.len())));
            let mut own = Tally::new();
            for (place, call) in step.unwrap_or(&log.calls).iter().enumerate() {
                let group = groups.of(log, ranks[process], call)?;
                let (_, op, size, _) = call.likeness();
                let number = match step {
                    _ if size.is_none() => place as u64,
                    Some(_) => 0,
                    None => call.number,
                };
                own.entry((group, op, size, number)).or_insert((0, call.size)).0 += 1;
            }
            let all = &mut alike
                .entry(own.keys().map(|key| key.0).collect())
                .or_insert((process, Tally::new()))
                .1;
            for (key, (count, size)) in own {
                let most = all.entry(key).or_default();
                *most = (count.max(most.0), size.max(most.1));
            }
        }
        for (process, tally) in alike.into_values() {
            let event = |((group, op, _, _), (count, size))| Event {
                count,
                ..Event::new(
                    Work::Call(TracedCall { group, kind: CallKind::Sized(op, size) }),
                    0,
                    None,
                )
            };
            let (file, host) = (self.processes[process].file.clone(), Some(excerpt(&process.0)));
            let mut rank = RankTrace {
                file,
                host,
                events: tally.into_iter().map(event).collect(),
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
                "calls whose lines are torn or cut short are left out: {}",
                self.torn_lines
            ));
        }
        Ok(())
    }
}

/// By group, operation, size and number: how many such calls there are, and the largest.
type Tally = BTreeMap<(usize, Op, Option<Bytes>, u64), (u32, Bytes)>;

/// What tells a communicator from others: its id; or else its size, and how many of that size its process used before.
type Identity<'a> = std::result::Result<&'a str, (usize, usize)>;

struct Groups<'a> {
    /// By id, the ranks that the log shows to be in each communicator.
    members: BTreeMap<&'a str, Vec<usize>>,
    /// With the two ends, for a send.
    places: BTreeMap<(Identity<'a>, Option<[usize; 2]>), usize>,
    collected: &'a mut Collected,
}

impl<'a> Groups<'a> {
    /// That of a call which the process of this `rank` makes.
    fn of(&mut self, log: &'a ProcessLog, rank: usize, call: &LoggedCall) -> Result<usize> {
        let (address, size) = &log.communicators[call.communicator];
        let id =
            log.ids.get(address).map(String::as_str).filter(|id| self.members[id].len() == *size);
        let earlier =
            log.communicators[..call.communicator].iter().filter(|own| own.1 == *size).count();
        let ends = call
            .peer
            .filter(|peer| peer < size)
            .map(|peer| id.map_or([rank % size, peer], |id| [rank, self.members[id][peer]]));
        let ends =
            ends.filter(|[from, to]| from != to).map(|[from, to]| [from.min(to), from.max(to)]);
        let key = (id.ok_or((*size, earlier)), ends);
        if let Some(&place) = self.places.get(&key) {
            return Ok(place);
        }
        let members = match (ends, id) {
            (Some(ends), _) => ends.into(),
            (_, Some(id)) => self.members[id].clone(),
            _ => strided(0, 1, *size)?,
        };
        self.collected.gpus = self.collected.gpus.max(strided(0, 1, *size)?.len());
        let name = if earlier > 0 {
            format!("{size} ranks ({})", earlier + 1)
        } else {
            format!("{size} ranks")
        };
        let place = self.collected.group(
            TracedGroup { name, members, is_guessed: id.is_none() },
            id.unwrap_or_default(),
        )?;
        self.places.insert(key, place);
        Ok(place)
    }
}
