//! Readers of operators' files. Every line goes to every reader, which takes what it knows, so one
//! file may hold several commands' output and nothing hangs on its name.

pub mod adapters;
mod cabling;
mod counters;
mod gpus;
mod matrix;
mod nccl_log;
mod pci;
mod perftest;
mod runs;
mod slurm;
mod targets;
mod text;
mod xml;

use super::found::Found;
use crate::error::Result;

pub use targets::{TableHints, read_sheet};
pub use text::decode;

trait Reader {
    /// A line with no colour codes or launcher's prefix, but with its indentation.
    fn line(&mut self, line: &str, found: &mut Found);

    fn finish(&mut self, _found: &mut Found) {}
}

/// One file, being read a line at a time.
#[derive(Default)]
pub struct Reading {
    found: Found,
    log: nccl_log::LogReader,
    runs: runs::RunReader,
    table: targets::TableReader,
    others: Vec<Box<dyn Reader>>,
    has_text: bool,
}

impl Reading {
    pub fn new(source: &str, hints: &TableHints) -> Self {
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
            table: targets::TableReader::new(hints),
            others,
            ..Self::default()
        }
    }

    pub fn feed(&mut self, text: &str) {
        let (text, mut start) = (text.trim_end_matches(['\r', '\n']), 0);
        for end in memchr::memchr2_iter(b'\r', b'\n', text.as_bytes()).chain([text.len()]) {
            let line = text::plain(&text[std::mem::replace(&mut start, end + 1)..end]);
            self.found.line += 1;
            self.has_text = self.has_text || !line.trim().is_empty();
            // NCCL's own lines are most of a large log, and can land in the middle of a row.
            if let Some(before) = self.log.line(&line) {
                if !before.is_empty() {
                    self.runs.line(before, &mut self.found);
                }
                continue;
            }
            let line = text::unlabelled(&line);
            self.runs.line(line, &mut self.found);
            self.table.line(self.found.line, line);
            self.others.iter_mut().for_each(|reader| reader.line(line, &mut self.found));
        }
    }

    pub fn finish(mut self) -> Result<Found> {
        self.others.iter_mut().for_each(|reader| reader.finish(&mut self.found));
        self.log.finish(&mut self.found);
        self.runs.finish(&mut self.found);
        self.table.finish(&mut self.found)?;
        if !self.has_text {
            self.found.say("empty, as `nvidia-smi nvlink -s` is where there is no NVLink");
        }
        Ok(self.found.summed_up())
    }
}
