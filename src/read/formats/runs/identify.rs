//! Works out a run's operation and ranks, which older logs do not name.

use super::PartialRun;
use super::row::Printed;
use crate::base::error::folded;
use crate::base::units::trimmed;
use crate::model::operation::Op;
use crate::model::profile::LARGE_SIZE;
use crate::model::scenario::CUT_SHORT;
use crate::model::scenario::MAX_GPUS;
use crate::read::found::{Found, LoggedRun};

/// Half of the last digit of a bandwidth.
const ROUNDING: f64 = 0.0051;

/// The operation with the longest name in a text, so that `reduce_scatter` is not `scatter`.
pub fn op_in(text: &str) -> Option<Op> {
    let text = folded(text);
    let named = Op::NAMES.iter().filter(|(name, op)| !op.is_raw() && text.contains(&folded(name)));
    named.max_by_key(|(name, _)| name.len()).map(|&(_, op)| op)
}

/// The least and the most that busbw / algbw can be, by the row that shows it best.
fn factor(rows: &[Printed]) -> Option<[f64; 2]> {
    let best =
        rows.iter().max_by(|a, b| a.algbw.total_cmp(&b.algbw)).filter(|best| best.algbw >= 0.1)?;
    Some([
        (best.busbw? - ROUNDING) / (best.algbw + ROUNDING),
        (best.busbw? + ROUNDING) / (best.algbw - ROUNDING),
    ])
}

/// The operations that the columns and figures allow, likeliest first.
fn possible(table: &PartialRun) -> Vec<Op> {
    use Op::*;
    let Some(last) = table.rows.last().filter(|_| !table.is_hccl) else {
        return vec![AllReduce, AllGather, ReduceScatter, AllToAll, Broadcast, Reduce];
    };
    let reduces = last.operator.as_ref().is_some_and(|name| name != "none");
    let blocks = last
        .element()
        .map_or(1.0, |element| last.row.size.as_f64() / (last.count as f64 * element.bytes as f64));
    let [least, most] = factor(&table.rows).unwrap_or([0.0, 2.0]);
    // Only old releases leave columns out, and their counts are not always of one block.
    let is_divided = most > ROUNDING
        && (most < 1.0
            || (least < 1.0
                && (1.5..1e7).contains(&blocks)
                && table.rows.iter().all(|row| row.busbw <= Some(row.algbw))));
    let has_root = last.root.is_some_and(|root| root >= 0);
    match (is_divided, reduces) {
        (true, true) => vec![ReduceScatter],
        (true, false)
            if last.checks_one_way
                || (last.operator.is_none() && table.columns == Some([true, false])) =>
        {
            vec![AllToAll, AllToAllV]
        }
        (true, false) if table.columns == Some([false, false]) => vec![AllGather],
        (true, false) if has_root => vec![Scatter, Gather, AllGather, AllToAll],
        (true, false) => vec![AllGather, AllToAll, AllToAllV],
        (false, true) if least > 1.0 => vec![AllReduce],
        (false, true) if has_root => vec![Reduce],
        (false, _) if last.checks_one_way => vec![SendRecv],
        (false, true) => vec![AllReduce, SendRecv],
        (false, false) if has_root => vec![Broadcast],
        (false, false) => vec![SendRecv, Broadcast],
    }
}

/// The ranks that give the printed ratio of busbw to algbw: those listed if they do, else the roundest number.
fn ranks(table: &PartialRun, op: Op) -> Option<usize> {
    let listed = table
        .launch
        .as_ref()
        .and_then(|launch| launch.hccl_ranks)
        .or(table.ranks.keys().next_back().map(|last| last.saturating_add(1)))
        .filter(|ranks| (1..=MAX_GPUS).contains(ranks));
    // In a split run the ratio is that of one group.
    let Some([least, most]) = factor(&table.rows).filter(|_| table.group_count() < 2) else {
        return listed;
    };
    let fits = |ranks: &usize| (least..=most).contains(&op.bus_factor(*ranks));
    if listed.as_ref().is_some_and(fits) || (op != Op::AllReduce && !op.is_divided()) {
        return listed;
    }
    let [fewest, most] =
        [least, most].map(|factor| 1.0 / (1.0 - factor / op.bus_factor(usize::MAX)).max(1e-9));
    let candidates = fewest as usize..=(most as usize + 1).min(MAX_GPUS);
    (most < 2.0 * fewest + 2.0)
        .then(|| candidates.filter(fits).max_by_key(|ranks| ranks.trailing_zeros()))
        .flatten()
        .or(listed)
}

impl PartialRun {
    /// Whether the list of ranks is whole, as far as the figures can show.
    pub(super) fn has_every_rank(&self) -> bool {
        let op = self.named.unwrap_or_else(|| possible(self)[0]);
        ranks(self, op) == Some(self.ranks.len())
    }

    fn failure(&self) -> Option<String> {
        let has_begun = self.has_settings || !self.ranks.is_empty();
        let is_unfinished = !self.has_footer && !self.is_excerpt;
        if self.failure.is_some() {
            self.failure.clone()
        } else if self.rows.iter().any(|row| row.is_wrong) {
            Some("it gave wrong values".into())
        } else if self.rows.is_empty() && has_begun && is_unfinished {
            Some("it stopped before its first row, so it hung or was killed".into())
        } else if let Some((last, largest)) =
            self.rows.last().zip(self.size_that_fitted.or(self.largest)).filter(|_| is_unfinished)
            && last.row.size < LARGE_SIZE
            && largest >= LARGE_SIZE
            && 2 * last.row.size.0 <= largest.0
        {
            // Its small sizes alone could pass for healthy.
            Some(format!(
                "it stopped at {} of {largest}, so it hung or was killed, unless its log is cut",
                last.row.size
            ))
        } else {
            None
        }
    }
}

pub fn run(table: &PartialRun, found: &mut Found) -> Option<LoggedRun> {
    let failure = table.failure();
    if table.rows.is_empty() && failure.is_none() {
        if table.columns.is_some() || table.has_settings {
            found.say("a run with no usable rows");
            found.warn("a run has no usable rows, and is left out");
        }
        return None;
    }
    let possible = possible(table);
    let by_log = found
        .log
        .as_ref()
        .filter(|log| log.ops.len() == 1)
        .and_then(|log| log.ops.first().copied());
    let file =
        std::path::Path::new(&found.source).file_name().and_then(|name| op_in(name.to_str()?));
    let mut other_ops = Vec::new();
    let op = table
        .named
        .or(table.launch.as_ref().and_then(|launch| launch.op))
        .or([by_log, file].into_iter().flatten().find(|op| possible.contains(op)))
        .unwrap_or_else(|| {
            let is_sure = possible[1..].iter().all(|op| matches!(op, Op::AllToAllV | Op::SendRecv));
            if !is_sure && failure.is_none() {
                other_ops.extend(possible[1..].iter().filter(|&&op| op != Op::AllToAllV));
                found.warn(format!(
                    "nothing names the operation, so it is taken as {}; put its name in the file's",
                    possible[0].name()
                ));
            }
            possible[0]
        });
    let ranks = ranks(table, op);
    let mut run = LoggedRun { op, ranks, other_ops, ..LoggedRun::default() };
    table.place(&mut run);
    if run.hosts.is_empty() && run.nodes.is_none() {
        let launched_on = table.launch.as_ref().and_then(|launch| launch.hosts);
        run.nodes =
            launched_on.filter(|&hosts| ranks.is_some_and(|ranks| ranks.is_multiple_of(hosts)));
    }
    let hosts = &run.hosts;
    let peak = table.rows.iter().map(|row| row.busbw.unwrap_or(row.algbw)).fold(0.0, f64::max);
    let count = ranks.map_or("?".into(), |ranks| ranks.to_string());
    let nodes = if hosts.is_empty() { "?".into() } else { hosts.len().to_string() };
    let verdict = if failure.is_some() { ", failed" } else { "" };
    let kind = if table.is_hccl { "algbw" } else { "busbw" };
    found.say(format!(
        "{}: {count} ranks on {nodes} nodes, {} rows, peak {kind} {}{verdict}",
        op.name(),
        table.rows.len(),
        trimmed(peak, 2)
    ));
    if let Some(last) = table.rows.last().filter(|last| {
        !table.has_footer
            && failure.is_none()
            && table
                .size_that_fitted
                .or(table.largest)
                .is_some_and(|largest| 2 * last.row.size.0 <= largest.0)
    }) {
        found.warn(format!(
            "its {} is cut short at {}, and is used as far as it goes",
            op.name(),
            last.row.size
        ));
        run.caveats.push(format!(
            "{CUT_SHORT} {}; if the log is whole, the run hung there",
            last.row.size
        ));
    }
    if let Some(fitted) = table.size_that_fitted {
        let asked = table.largest.map_or(String::new(), |asked| format!(" from {asked}"));
        let cut =
            format!("nccl-tests cut its largest size{asked} to {fitted}, to fit the GPUs' memory");
        found.warn(&cut);
        run.caveats.push(cut);
    }
    let first = table.rows.first();
    Some(LoggedRun {
        library: table.is_hccl.then_some("hccl"),
        product: table.product.clone(),
        data_type: first
            .filter(|row| row.element().is_some() && row.data_type != "float")
            .map(|row| row.data_type.clone()),
        operator: first
            .and_then(|row| row.operator.clone())
            .filter(|name| ["prod", "min", "max", "avg"].contains(&name.as_str())),
        rows: table.rows.iter().map(|row| row.row).collect(),
        largest: table.size_that_fitted.or(table.largest),
        size_that_fitted: table.size_that_fitted,
        failure,
        ..run
    })
}
