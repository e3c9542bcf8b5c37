//! Readers of operators' files. Every line goes to every reader, which takes what it knows, so one
//! file may hold several commands' output and nothing depends on its name.

pub mod adapters;
mod cabling;
mod counters;
mod errors;
mod gpus;
mod launch;
mod matrix;
mod nccl_log;
mod pci;
mod perftest;
mod runs;
mod slurm;
mod targets;
pub mod text;
mod xml;

use super::found::{Found, LoggedRun};
use crate::base::error::Result;

pub use launch::{HOSTS_VARIABLE, is_setting};
pub use targets::{TableHints, read_sheets};
pub use text::decode;

trait Reader {
    /// A line with no colour codes or launcher's prefix, but with its indentation.
    fn line(&mut self, line: &str, found: &mut Found);

    fn finish(&mut self, _found: &mut Found) {}
}

/// `grep` may name this many files in one.
const MAX_GREPPED: usize = 1 << 16;

/// One file, being read a line at a time.
pub struct Reading {
    hints: TableHints,
    own: Readers,
    /// The files that `grep` printed into it: those that have ended, and the present one.
    grepped: Vec<Found>,
    present: Option<Readers>,
}

impl Reading {
    pub fn new(source: &str, hints: &TableHints) -> Self {
        Self {
            hints: hints.clone(),
            own: Readers::new(source, hints),
            grepped: Vec::new(),
            present: None,
        }
    }

    pub fn feed(&mut self, text: &str) {
        let text = text.strip_suffix('\n').unwrap_or(text);
        for piece in text.split('\n').flat_map(|line| line.trim_end_matches('\r').split('\r')) {
            let line = text::plain(piece);
            self.own.found.line += 1;
            match text::grepped(&line)
                .filter(|_| !self.hints.is_table && self.grepped.len() < MAX_GREPPED)
            {
                Some((file, line)) => self.feed_grepped(file, line),
                None => self.own.line(&line),
            }
        }
    }

    fn feed_grepped(&mut self, file: &str, line: &str) {
        let source = format!("{file} (in {})", self.own.found.source);
        if self.present.as_ref().is_none_or(|readers| readers.found.source != source) {
            self.end_grepped();
        }
        let readers = self.present.get_or_insert_with(|| Readers::new(&source, &self.hints));
        readers.found.line = self.own.found.line;
        readers.line(line);
    }

    fn end_grepped(&mut self) {
        // Only a table that the user named can end a reading, and `grep` prints none of those.
        let found = self.present.take().and_then(|readers| readers.finish().ok());
        self.grepped.extend(found.filter(|found| found.is_usable() || !found.warnings.is_empty()));
    }

    /// What the file says, then what each file says that `grep` printed into it.
    pub fn finish(mut self) -> Result<Vec<Found>> {
        self.end_grepped();
        let own = self.own.finish()?;
        if self.grepped.is_empty() || own.is_usable() {
            self.grepped.insert(0, own);
        }
        Ok(self.grepped)
    }
}

struct Readers {
    found: Found,
    log: nccl_log::LogReader,
    errors: errors::ErrorReader,
    launches: launch::LaunchReader,
    runs: runs::RunReader,
    table: targets::TableReader,
    others: Vec<Box<dyn Reader>>,
    has_text: bool,
}

impl Readers {
    fn new(source: &str, hints: &TableHints) -> Self {
        let others: Vec<Box<dyn Reader>> = vec![
            Box::<matrix::MatrixReader>::default(),
            Box::<gpus::GpuReader>::default(),
            Box::<pci::PciReader>::default(),
            Box::<xml::XmlReader>::default(),
            Box::<adapters::AdapterReader>::default(),
            Box::<counters::CounterReader>::default(),
            Box::<cabling::CablingReader>::default(),
            Box::<slurm::SlurmReader>::default(),
            Box::<perftest::PerftestReader>::default(),
        ];
        Self {
            found: Found::new(source),
            log: Default::default(),
            errors: Default::default(),
            launches: Default::default(),
            runs: Default::default(),
            table: targets::TableReader::new(hints),
            others,
            has_text: false,
        }
    }

    fn line(&mut self, line: &str) {
        self.has_text = self.has_text || !line.trim().is_empty();
        // NCCL's own lines are most of a large log, and can land in the middle of a row.
        if let Some(before) = self.log.line(line, self.runs.section(), &mut self.found) {
            if self.log.is_at_warning(&self.found) {
                self.errors.line(line, self.runs.section(), &self.found);
            }
            if !before.is_empty() {
                self.runs.line(before, &mut self.found);
            }
            return;
        }
        let labelled = line;
        let line = text::unnumbered(text::unlabelled(line));
        if let Some(launch) = self.launches.line(line, self.found.line) {
            self.runs.launched(launch);
        }
        // A launcher's label may be the name of the host that failed.
        if !line.starts_with('#') {
            self.errors.line(labelled, self.runs.section(), &self.found);
        }
        self.runs.line(line, &mut self.found);
        self.table.line(self.found.line, line);
        for reader in self.others.iter_mut() {
            reader.line(line, &mut self.found);
        }
    }

    fn finish(mut self) -> Result<Found> {
        // What is settled only now is on no one line.
        self.found.line = 0;
        for reader in self.others.iter_mut() {
            reader.finish(&mut self.found);
        }
        let sections = self.log.finish(&mut self.found);
        self.runs.finish(&sections, &self.launches, &self.errors, &mut self.found);
        self.launches.finish(&mut self.found);
        self.table.finish(&mut self.found)?;
        // A job that dies at its launch prints nothing but the launcher's error.
        if let Some(error) = self
            .errors
            .of(None)
            .filter(|_| !self.found.is_usable() && self.found.summary.is_empty())
        {
            self.found.say("a run that failed at its launch");
            self.found.runs.push(LoggedRun {
                failure: Some(error.text.clone()),
                error: Some(error),
                ..LoggedRun::default()
            });
        }
        if !self.has_text {
            self.found.say("empty, as `nvidia-smi nvlink -s` is where there is no NVLink");
        }
        Ok(self.found.summed_up())
    }
}
