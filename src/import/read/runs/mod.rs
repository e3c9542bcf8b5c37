//! The tables of nccl-tests, rccl-tests and hccl_test.

mod identify;
mod json;
mod row;

use std::collections::BTreeMap;

use super::Reader;
use super::text::{bus, number_after, pattern};
use crate::error::excerpt;
use crate::import::found::{Bus, Found};
use crate::operation::Op;
use crate::units::Bytes;
pub use identify::op_in;
use row::Printed;

const MOST_RANKS: usize = 1 << 20;
const LONGEST_JSON: usize = 64 << 20;

/// A run as far as it has been read.
#[derive(Clone, Default)]
struct Table {
    named: Option<Op>,
    is_hccl: bool,
    has_settings: bool,
    /// Whether its header has `redop`, and `root`.
    columns: Option<[bool; 2]>,
    /// By rank: its host, device and bus.
    ranks: BTreeMap<usize, (String, usize, Option<Bus>)>,
    count: Option<usize>,
    product: Option<String>,
    largest: Option<Bytes>,
    rows: Vec<Printed>,
    has_footer: bool,
    failure: Option<String>,
}

#[derive(Default)]
pub struct RunReader {
    tables: Vec<Table>,
    /// The first of the tables that are being printed at once. Mostly there is one.
    first_open: usize,
    /// A row into which NCCL's own lines have cut.
    partial: String,
    /// From a command line: the operation, and hccl_test's ranks.
    command: (Option<Op>, Option<usize>),
    /// The file from the first line that begins as JSON does.
    json: Option<String>,
}

impl Reader for RunReader {
    fn line(&mut self, line: &str, _: &mut Found) {
        let line = line.trim();
        if line
            .strip_prefix('{')
            .is_some_and(|rest| rest.is_empty() || rest.trim_start().starts_with("\"version\""))
        {
            self.json.get_or_insert_default();
        }
        if let Some(json) = self.json.as_mut().filter(|json| json.len() < LONGEST_JSON) {
            json.push_str(line);
        }
        if line.starts_with(|c: char| c.is_ascii_digit()) || line.starts_with("local rank_id") {
            self.figures(line);
        } else if self.tables.len() < 1 << 16 {
            // A patched build may put its source location before the `#`.
            self.words(
                line.split_once("# ")
                    .map_or(line, |(_, comment)| comment)
                    .trim_start_matches(['#', ' ', '\t']),
            );
        }
    }

    fn finish(&mut self, found: &mut Found) {
        self.end_row();
        self.tables.extend(json::read_all(&self.json.take().unwrap_or_default(), found));
        for table in std::mem::take(&mut self.tables) {
            let run = identify::run(table, found);
            found.runs.extend(run);
        }
    }
}

impl RunReader {
    fn begin(&mut self) -> &mut Table {
        self.end_row();
        if self.tables[self.first_open..].iter().any(|table| {
            table.columns.is_some() || table.failure.is_some() || !table.rows.is_empty()
        }) {
            self.first_open = self.tables.len();
        }
        let (named, count) = std::mem::take(&mut self.command);
        self.tables.push(Table { named, count, ..Table::default() });
        self.tables.last_mut().expect("just added")
    }

    /// The last table, unless `is_past` says that it is already past this point.
    fn current(&mut self, is_past: impl Fn(&Table) -> bool) -> &mut Table {
        self.end_row();
        if self.tables.last().is_none_or(|table| !table.rows.is_empty() || is_past(table)) {
            self.begin();
        }
        self.tables.last_mut().expect("there is one")
    }

    fn words(&mut self, line: &str) {
        let mut words = line.split_ascii_whitespace();
        match (words.next().unwrap_or(""), words.next().unwrap_or("")) {
            ("Collective", "test") if line.contains("starting:") => {
                self.begin().named = identify::op_in(line)
            }
            ("nThread", _) => {
                let table = self.current(|table| table.has_settings);
                (table.has_settings, table.largest) =
                    (true, number_after(line, "maxBytes").map(Bytes));
            }
            ("Rank", _) => drop(self.rank(line)),
            ("size", "count") | ("bytes", "N") => {
                self.current(|_| false);
                let columns =
                    Some([line.contains("redop") || line.contains(" op "), line.contains("root")]);
                self.tables[self.first_open..].iter_mut().for_each(|table| table.columns = columns);
            }
            (first, _) if first.starts_with("data_size(Bytes)") => {
                self.current(|_| false).is_hccl = true
            }
            ("Out", "of") | ("Avg", "bus") => {
                self.end_row();
                if let Some(table) =
                    self.tables[self.first_open..].iter_mut().rev().find(|table| !table.has_footer)
                {
                    table.has_footer = line.starts_with("Avg");
                    table.failure = table
                        .failure
                        .take()
                        .or((line.starts_with("Out") && line.contains("FAILED"))
                            .then(|| "it gave wrong values".into()));
                }
            }
            _ if line.contains(" failure ")
                && pattern!(r"Test (?:\w+ )?failure").is_match(line) =>
            {
                self.end_row();
                self.tables
                    .last_mut()
                    .filter(|table| !table.has_footer)
                    .map(|table| table.failure.get_or_insert_with(|| excerpt(line)));
            }
            _ if (line.contains("_perf") || line.contains("_test"))
                && !line.starts_with("Collective") =>
            {
                let program = pattern!(r"(\w+)_(perf|test)\b")
                    .captures_iter(line)
                    .find_map(|parts| Some((Op::parse(&parts[1]).ok()?, &parts[2] == "test")));
                if let Some((op, is_hccl)) = program {
                    self.command = (
                        Some(op),
                        number_after(line, " -n ")
                            .or(number_after(line, " -p "))
                            .filter(|_| is_hccl),
                    );
                }
            }
            _ => {}
        }
    }

    fn rank(&mut self, line: &str) -> Option<()> {
        let parts = pattern!(r"^Rank\s+(\d+)\s+(?:Group\s+\d+\s+)?(?:Pid\s+\d+\s+)?on\s+(\S+)\s+device\s+(\d{1,3})\s+\[([^\]]*)\]\s*(.*)").captures(line)?;
        let (rank, device) =
            (parts[1].parse().ok().filter(|&rank| rank < MOST_RANKS)?, parts[3].parse().ok()?);
        self.current(|_| false);
        let lacking = (self.first_open..self.tables.len())
            .find(|&table| !self.tables[table].ranks.contains_key(&rank));
        let table = match lacking {
            Some(table) => &mut self.tables[table],
            None => self.begin(),
        };
        table.product.get_or_insert_with(|| parts[5].trim().into());
        table.ranks.insert(rank, (parts[2].into(), device, bus(&parts[4]))).map(drop)
    }

    fn figures(&mut self, line: &str) {
        if line.contains('|') {
            let table = self
                .tables
                .last_mut()
                .filter(|table| table.is_hccl && table.rows.len() < Found::MOST);
            table.into_iter().for_each(|table| table.rows.extend(Printed::of_hccl(line)));
            return;
        } else if Printed::begins(line) {
            self.end_row();
        } else if self.partial.is_empty() || !line.split_ascii_whitespace().all(row::is_figure) {
            return;
        }
        self.partial.extend([line, " "]);
        if self.partial.split_ascii_whitespace().count() >= 11 {
            self.end_row();
        }
    }

    fn end_row(&mut self) {
        let (text, columns) =
            (std::mem::take(&mut self.partial), self.tables.last().and_then(|table| table.columns));
        let Some(row) = Printed::of_nccl(&text, columns) else { return };
        let last_size = |table: &Table| table.rows.last().map(|before| before.row.size);
        match self.tables.last() {
            None => drop(self.begin()),
            // Sizes start again with no new header: the same run, repeated.
            Some(last)
                if (last_size(last) > Some(row.row.size)
                    && self.tables.len() - self.first_open == 1)
                    && self.tables.len() < 1 << 16 =>
            {
                let again = Table { rows: Vec::new(), has_footer: false, ..last.clone() };
                self.tables.last_mut().into_iter().for_each(|last| last.has_footer = true);
                *self.begin() = again;
            }
            Some(_) => {}
        }
        // Jobs that print into one file each give every size.
        let last = self.tables.len() - 1;
        let is_behind =
            |&other: &usize| self.tables[other].rows.len() < self.tables[last].rows.len();
        let taker = (self.first_open..last)
            .rev()
            .find(is_behind)
            .filter(|_| last_size(&self.tables[last]) >= Some(row.row.size) && row.row.size.0 > 0);
        let rows = &mut self.tables[taker.unwrap_or(last)].rows;
        rows.extend((rows.len() < Found::MOST).then_some(row));
    }
}
