//! The tables of nccl-tests, rccl-tests and hccl_test.

mod identify;
mod json;
mod ranks;
mod row;
mod settings;

use std::collections::BTreeMap;

use super::errors::ErrorReader;
use super::launch::{LaunchLine, LaunchReader};
use super::text::{bus, number_after, pattern};
use crate::base::error::excerpt;
use crate::base::units::Bytes;
use crate::model::operation::Op;
use crate::read::found::{Env, FactTopic, Found, RunFacts};
use ranks::Rank;
use row::Printed;

const MAX_RANKS: usize = 1 << 20;
const LONGEST_JSON: usize = 64 << 20;

/// A run as far as it has been read.
#[derive(Clone, Default)]
struct PartialRun {
    named: Option<Op>,
    is_hccl: bool,
    has_settings: bool,
    /// Whether its header has `redop`, and `root`.
    columns: Option<[bool; 2]>,
    ranks: BTreeMap<usize, Rank>,
    product: Option<String>,
    largest: Option<Bytes>,
    size_that_fitted: Option<Bytes>,
    rows: Vec<Printed>,
    has_footer: bool,
    failure: Option<String>,
    /// Its first line, and the section of the file that it is in.
    line: usize,
    section: usize,
    /// The first of the tables that were printed at once with it.
    batch: usize,
    launch: Option<LaunchLine>,
    /// The version that its header gives, and that line.
    version: Option<(String, usize)>,
    /// All its settings, where it lists them itself.
    env: Option<Env>,
    uses_graphs: bool,
    gpus_per_thread: Option<usize>,
    /// Some of it was cut out, or could not be read, so having no rows does not show a hang.
    is_excerpt: bool,
}

#[derive(Default)]
pub struct RunReader {
    tables: Vec<PartialRun>,
    /// The first of the tables that are being printed at once. Mostly there is one.
    first_open: usize,
    /// A row into which NCCL's own lines have cut.
    partial: String,
    /// The commands whose output has not come yet.
    launches: Vec<LaunchLine>,
    /// The version in a header whose table has not begun.
    version: Option<(String, usize)>,
    /// A section holds one run, with the debug lines before it and in it.
    section: usize,
    /// Something other than nccl-tests' output has come since the last table ended.
    is_interrupted: bool,
    line: usize,
    /// The file from the first line that begins as JSON does.
    json: Option<String>,
}

impl RunReader {
    pub fn section(&self) -> usize {
        self.section
    }

    pub fn launched(&mut self, launch: LaunchLine) {
        self.end_section();
        self.first_open = self.tables.len();
        if self.launches.len() < Found::MAX {
            self.launches.push(launch);
        }
    }

    pub fn line(&mut self, line: &str, found: &mut Found) {
        self.line = found.line;
        self.is_interrupted |=
            !line.trim().is_empty() && !line.starts_with('#') && !line.contains("CCL version");
        let line = line.trim();
        // A tool such as `jq -S` sorts the keys.
        let opens = |rest: &str| {
            let starts = |key| rest.trim_start().starts_with(key);
            rest.is_empty() || ["\"version\"", "\"args\"", "\"end_time\""].into_iter().any(starts)
        };
        if line.strip_prefix('{').is_some_and(opens) {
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
                found,
            );
        }
    }

    /// `sections` are what NCCL's debug lines say, by section.
    pub fn finish(
        &mut self,
        sections: &[RunFacts],
        launches: &LaunchReader,
        errors: &ErrorReader,
        found: &mut Found,
    ) {
        self.end_row();
        let of_json = json::read_all(&self.json.take().unwrap_or_default(), found);
        self.tables.extend(
            of_json
                .into_iter()
                .zip(self.tables.len()..)
                .map(|(table, batch)| PartialRun { batch, ..table }),
        );
        let tables = std::mem::take(&mut self.tables);
        let is_alone = tables.len() == 1;
        for batch in tables.chunk_by(|a, b| a.batch == b.batch) {
            let caveat = ranks::unjoined_processes(batch);
            for caveat in caveat.iter() {
                found.warn(caveat);
            }
            for table in batch {
                // Of jobs that print at once, the rows of one may be taken for another's.
                if table.rows.is_empty() && table.failure.is_none() && caveat.is_some() {
                    continue;
                }
                let Some(mut run) = identify::run(table, found) else { continue };
                run.caveats.extend(caveat.clone());
                let whole_file = found.log.as_ref().map(|log| &log.jobs);
                let debug = whole_file.filter(|_| is_alone).or(sections.get(table.section));
                run.error = errors.of(Some(table.section).filter(|_| !is_alone));
                run.facts = debug.cloned().unwrap_or_default();
                settings::add(table, launches, is_alone, &mut run);
                found.runs.push(run);
            }
        }
    }

    fn end_section(&mut self) {
        self.end_row();
        if self.tables.last().is_some_and(|table| table.section == self.section) {
            self.section += 1;
        }
    }

    fn begin(&mut self) -> &mut PartialRun {
        self.end_row();
        let open = &self.tables[self.first_open..];
        // Processes on one host each may all print their heads before any prints a row.
        if open.iter().any(|table| {
            (table.columns.is_some() && table.host_count() != 1)
                || table.failure.is_some()
                || !table.rows.is_empty()
        }) {
            self.first_open = self.tables.len();
            self.end_section();
        }
        // With nothing between two tables, one command printed both, as in a loop.
        let repeats = !self.is_interrupted || self.first_open < self.tables.len();
        let last_launch =
            self.tables.last().and_then(|table| table.launch.clone()).filter(|_| repeats);
        let version = self.version.take();
        self.tables.push(PartialRun {
            line: self.line,
            section: self.section,
            batch: self.first_open,
            launch: last_launch,
            version,
            ..PartialRun::default()
        });
        self.tables.last_mut().expect("just added")
    }

    /// Gives the last table the latest of the waiting commands that could have printed it.
    fn take_launch(&mut self) {
        let Some(table) = self.tables.last_mut().filter(|table| table.rows.is_empty()) else {
            return;
        };
        let fits =
            |launch: &LaunchLine| table.named.zip(launch.op).is_none_or(|(own, its)| own == its);
        let waiting = self.launches.iter().enumerate().filter(|(_, launch)| fits(launch));
        let best = waiting.max_by_key(|(_, launch)| (!launch.may_be_comment, launch.line));
        if let Some((place, _)) = best {
            table.launch = Some(self.launches.remove(place));
            // A script may list the commands of other operations before any output.
            let op = table.launch.as_ref().and_then(|launch| launch.op);
            self.launches
                .retain(|other| table.named.is_some() && other.op.is_some() && other.op != op);
        } else if !table.launch.as_ref().is_none_or(fits) {
            table.launch = None;
        }
    }

    /// The last table, unless `is_past` says that it is already past this point.
    fn current(&mut self, is_past: impl Fn(&PartialRun) -> bool) -> &mut PartialRun {
        self.end_row();
        if self.tables.last().is_none_or(|table| !table.rows.is_empty() || is_past(table)) {
            self.begin();
            self.take_launch();
        }
        self.tables.last_mut().expect("there is one")
    }

    fn words(&mut self, line: &str, found: &mut Found) {
        let mut words = line.split_ascii_whitespace();
        match (words.next().unwrap_or(""), words.next().unwrap_or("")) {
            ("Collective", "test") if line.contains("starting:") => {
                self.begin().named = identify::op_in(line);
                self.take_launch();
            }
            ("nccl-tests" | "rccl-tests", "version") => {
                if self.tables.last().is_some_and(|table| table.columns.is_some()) {
                    self.end_section();
                }
                let code = number_after(line, "ccl-library=");
                self.version = code.map(|code| (settings::version_of(code), self.line));
                found.mark(FactTopic::Library);
            }
            ("nThread", _) => {
                let table = self.current(|table| table.has_settings);
                table.has_settings = true;
                table.largest = number_after(line, "maxBytes").map(Bytes);
                table.gpus_per_thread = number_after(line, "nGpus");
                table.uses_graphs = number_after(line, "graph:") > Some(0);
            }
            ("Reducing", "maxBytes") => {
                let table = self.current(|_| false);
                table.size_that_fitted = number_after(line, "maxBytes to").map(Bytes);
            }
            ("Rank", _) => _ = self.rank(line).inspect(|()| found.mark(FactTopic::Gpu)),
            ("size", "count") | ("bytes", "N") => {
                self.end_row();
                let open = &self.tables[self.first_open..];
                if open.iter().all(|table| !table.rows.is_empty()) {
                    self.begin();
                    self.take_launch();
                }
                let columns =
                    Some([line.contains("redop") || line.contains(" op "), line.contains("root")]);
                for table in self.tables[self.first_open..].iter_mut() {
                    table.columns = columns;
                }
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
                if self.tables[self.first_open..].iter().all(|table| table.has_footer) {
                    self.end_section();
                    self.is_interrupted = false;
                }
            }
            (first, _) if is_elision(first) => {
                if let Some(table) = self.tables.last_mut() {
                    table.is_excerpt = true;
                }
            }
            _ if is_fatal(line) => {
                self.end_row();
                if let Some(table) = self.tables.last_mut().filter(|table| !table.has_footer) {
                    table.failure.get_or_insert_with(|| excerpt(line));
                }
            }
            _ => {}
        }
    }

    fn rank(&mut self, line: &str) -> Option<()> {
        let parts = pattern!(r"^Rank\s+(\d+)\s+(?:Group\s+(\d+)\s+)?(?:Pid\s+\d+\s+)?on\s+(\S+)\s+device\s+(\d{1,3})\s+\[([^\]]*)\]\s*(.*)").captures(line)?;
        let number = parts[1].parse().ok().filter(|&rank| rank < MAX_RANKS)?;
        let rank = Rank {
            host: parts[3].into(),
            device: parts[4].parse().ok()?,
            bus: bus(&parts[5]),
            is_bus_whole: parts[5].contains(':'),
            group: parts.get(2).and_then(|group| group.as_str().parse().ok()),
        };
        self.current(|_| false);
        let lacking = (self.first_open..self.tables.len())
            .find(|&table| !self.tables[table].ranks.contains_key(&number));
        let table = match lacking {
            Some(table) => &mut self.tables[table],
            None => self.begin(),
        };
        table.product.get_or_insert_with(|| parts[6].trim().into());
        table.ranks.insert(number, rank);
        Some(())
    }

    fn figures(&mut self, line: &str) {
        if line.contains('|') {
            let table = self
                .tables
                .last_mut()
                .filter(|table| table.is_hccl && table.rows.len() < Found::MAX);
            if let Some(table) = table {
                table.rows.extend(Printed::of_hccl(line));
            }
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
        let text = std::mem::take(&mut self.partial);
        let columns = self.tables.last().and_then(|table| table.columns);
        let Some(row) = Printed::of_nccl(&text, columns) else {
            // A run that hangs may have printed the start of its first row.
            if let Some(table) = self.tables.last_mut() {
                table.is_excerpt |= text.split_ascii_whitespace().count() > 5;
            }
            return;
        };
        let last_size = |table: &PartialRun| table.rows.last().map(|before| before.row.size);
        match self.tables.last() {
            _ if self.first_open == self.tables.len() => {
                self.begin();
                self.take_launch();
            }
            // Sizes start again with no new header: the same run, repeated.
            Some(last)
                if (last_size(last) > Some(row.row.size)
                    && self.tables.len() - self.first_open == 1)
                    && self.tables.len() < 1 << 16 =>
            {
                let again = PartialRun { rows: Vec::new(), has_footer: false, ..last.clone() };
                if let Some(last) = self.tables.last_mut() {
                    last.has_footer = true;
                }
                let table = self.begin();
                *table = PartialRun { batch: table.batch, ..again };
            }
            _ => {}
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
        if rows.len() < Found::MAX {
            rows.push(row);
        }
    }
}

/// What people put in place of lines that they cut out.
fn is_elision(word: &str) -> bool {
    let word = word.trim_start_matches(['[', '<', '(']);
    ["..", "\u{2026}", "snip", "truncated"].iter().any(|mark| word.starts_with(mark))
}

/// Whether nccl-tests, a launcher or a scheduler says that the job died.
fn is_fatal(line: &str) -> bool {
    pattern!(r"^\^C|Test (?:\w+ )?failure |CANCELLED AT|DUE TO TIME LIMIT|exited on signal|Segmentation fault|Caught signal|Node failure on |srun: error: \S+ tasks? ").is_match(line)
}
