//! SimAI's workloads: a header, a count, and a row for each layer with its three passes.

use super::{Collected, in_line, op_named, sized, strided, within_events};
use crate::base::error::{Error, Result, excerpt};
use crate::model::operation::Op;
use crate::model::scenario::MAX_GPUS;
use crate::model::trace::{Event, Evidence, RankTrace, TracedCall, TracedGroup, Work};

pub const TENSOR_KEY: &str = "model_parallel_npu_group";
const TICKS_IN_A_SECOND: f64 = 1e9;
const WEIGHT_GRADIENT: usize = 2;
/// Only the calls of weight gradients run beside compute.
const BLOCKING: u32 = 0;
const BESIDE: u32 = 1;

#[derive(Clone, Copy)]
struct Pass {
    ticks: f64,
    call: Option<TracedCall>,
}

/// The groups of a header's degrees, in Megatron's order of ranks.
struct Groups<'a> {
    /// Each one's name, the distance between its ranks, and its size.
    shapes: [(&'static str, usize, usize); 5],
    places: [Option<usize>; 5],
    collected: &'a mut Collected,
}

fn amount(text: &str) -> Result<f64> {
    let number = text.parse().ok().filter(|own: &f64| (0.0..1e19).contains(own));
    number.ok_or_else(|| Error::bad_input(format!("\"{}\" is not a time or a size", excerpt(text))))
}

fn words(line: &str) -> Vec<&str> {
    line.split([' ', '\t', ':', ',', ';', '\r', '\n']).filter(|word| !word.is_empty()).collect()
}

impl Groups<'_> {
    fn call(&mut self, name: &str, op: Op, bytes: f64) -> Result<Option<TracedCall>> {
        let index = self.shapes.iter().position(|own| own.0 == name).expect("it is one of them");
        let (_, stride, size) = self.shapes[index];
        if size == 1 {
            self.collected
                .note(format!("the {name} group has one rank, so its calls send nothing"));
            return Ok(None);
        }
        let group = match self.places[index] {
            Some(place) => place,
            None => {
                let members = strided(0, stride, size)?;
                self.collected
                    .group(TracedGroup { name: name.into(), members, is_guessed: false }, "")?
            }
        };
        self.places[index] = Some(group);
        Ok(Some(TracedCall { group, kind: sized(op, bytes.ceil() as u64, 1)? }))
    }

    /// A call's group follows from its suffix, or else from its column.
    fn pass(&mut self, fields: &[&str], column: usize) -> Result<Pass> {
        let [ticks, bytes] = [amount(fields[0])?, amount(fields[2])?];
        let name = fields[1].to_lowercase();
        if name == "none" || bytes == 0.0 {
            return Ok(Pass { ticks, call: None });
        }
        let op = op_named(&name).ok_or_else(|| {
            Error::bad_input(format!("\"{}\" is not a collective", excerpt(fields[1])))
        })?;
        let group = match column {
            _ if name.ends_with("_dp_ep") => "edp",
            _ if name.ends_with("_ep") => "ep",
            WEIGHT_GRADIENT => "dp",
            _ => "tp",
        };
        Ok(Pass { ticks, call: self.call(group, op, bytes)? })
    }

    fn row(&mut self, line: &str) -> Result<([Pass; 3], f64)> {
        let fields = words(line);
        if fields.len() != 12 {
            return Err(Error::bad_input(format!(
                "it has {} fields and not 12, so the file may be cut short",
                fields.len()
            )));
        }
        if fields[0].starts_with("grad_") && !fields[3].eq_ignore_ascii_case("none") {
            self.collected.note(format!(
                "the forward call of the row {} is priced on the group of its column, as SimAI does, though it may be the data group's",
                excerpt(fields[0])
            ));
        }
        let [forward, input, weight] =
            [0, 1, 2].map(|column| self.pass(&fields[2 + 3 * column..], column));
        Ok(([forward?, input?, weight?], amount(fields[11])?))
    }
}

pub fn read(
    file: &str,
    lines: impl Iterator<Item = Result<String>>,
    collected: &mut Collected,
) -> Result<()> {
    let says_something = |line: &String| !words(line).is_empty();
    let mut lines = lines.zip(1..).filter(|(line, _)| line.as_ref().map_or(true, says_something));
    let is_header = |line: &String| line.to_lowercase().contains(TENSOR_KEY);
    let header = lines.find(|(line, _)| line.as_ref().map_or(true, is_header));
    let header = header.map_or(Ok(String::new()), |own| own.0)?.to_lowercase();
    let header = words(&header);
    let value = |key: &str| {
        header.windows(2).find(|pair| pair[0] == key).map(|pair| amount(pair[1])).transpose()
    };
    let degree =
        |key: &str| Ok(value(key)?.map_or(1, |own| own.clamp(1.0, MAX_GPUS as f64 + 1.0) as usize));
    let [tensor, expert, pipeline, micro_batches] = [TENSOR_KEY, "ep", "pp", "ga"].map(degree);
    let (tensor, expert, pipeline, micro_batches): (usize, usize, usize, usize) =
        (tensor?, expert?, pipeline?, micro_batches?);
    let replica = tensor * expert * pipeline;
    let gpus =
        value("all_gpus")?.map_or_else(|| collected.assumed_gpus(replica), |own| own as usize);
    collected.gpus = collected.gpus.max(strided(0, 1, gpus)?.len());
    if !gpus.is_multiple_of(replica) {
        return Err(Error::bad_input(format!(
            "its tp {tensor} x ep {expert} x pp {pipeline} does not divide the job's {gpus} GPUs"
        )));
    }
    let stage = gpus / pipeline;
    let shapes = [
        ("tp", 1, tensor),
        ("dp", tensor, stage / tensor),
        ("ep", tensor, expert),
        ("edp", tensor * expert, gpus / replica),
        ("pp", stage, pipeline),
    ];
    let mut groups = Groups { shapes, places: [None; 5], collected };
    let count = lines
        .next()
        .map(|own| own.0)
        .transpose()?
        .and_then(|line| words(&line)[0].parse::<usize>().ok());
    let count = count
        .ok_or_else(|| Error::bad_input("its header is not followed by its number of rows"))?;
    within_events(count.saturating_mul(6))?;
    let mut rows = Vec::new();
    for (line, number) in lines.by_ref().take(count) {
        rows.push(groups.row(&line?).map_err(in_line(number))?);
    }
    if rows.len() < count {
        return Err(Error::bad_input(format!(
            "it is cut short: it has {} of its {count} rows",
            rows.len()
        )));
    } else if lines.next().is_some() {
        return Err(Error::bad_input(format!(
            "it has more rows than the {count} that it declares"
        )));
    }
    let send = value("pp_comm")?.filter(|&bytes| bytes > 0.0 && pipeline > 1);
    let send = send.map(|bytes| groups.call("pp", Op::SendRecv, bytes)).transpose()?.flatten();
    // Its `vpp` is written from the number of layers, so the schedule is taken to be plain 1F1B.
    let bubble_share = (pipeline - 1) as f64 / micro_batches as f64;
    let sends = send.map(|call| Event {
        count: 2 * micro_batches as u32,
        ..Event::new(Work::Call(call), BLOCKING, None)
    });
    let mut rank = RankTrace {
        file: file.into(),
        bubble_share,
        events: events(&rows, sends),
        ..RankTrace::default()
    };
    rank.order_streams();
    collected.add(rank)
}

/// Forward through the rows, and then back. They hold every micro batch of a step.
fn events(rows: &[([Pass; 3], f64)], sends: Option<Event>) -> Vec<Event> {
    let compute = |ticks: f64| Event::new(Work::Compute, BLOCKING, Some(ticks / TICKS_IN_A_SECOND));
    let forward = rows.iter().map(|row| (row.0[0], BLOCKING));
    let backward =
        rows.iter().rev().flat_map(|row| [(row.0[1], BLOCKING), (row.0[WEIGHT_GRADIENT], BESIDE)]);
    let mut events = Vec::from_iter(sends);
    for (pass, stream) in forward.chain(backward) {
        events.push(compute(pass.ticks));
        if let Some(call) = pass.call {
            let mut event = Event::new(Work::Call(call), stream, None);
            event.wait_for(events.len() - 1, Evidence::Certain);
            events.push(event);
        }
    }
    let mut update = Event { work: Work::Host, ..compute(rows.iter().map(|row| row.1).sum()) };
    if let Some(last) = events.iter().rposition(|event| event.stream == BESIDE) {
        update.wait_for(last, Evidence::Certain);
    }
    events.push(update);
    events
}
