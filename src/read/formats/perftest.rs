//! perftest's tables, and its JSON, which has no quotes.

use super::Reader;
use super::text::{number, number_after, pair, pattern};
use crate::base::units::{Bytes, trimmed};
use crate::read::found::Found;
use crate::read::link_tests::RdmaPeak;

/// perftest's `MB/sec` are MiB/s.
const GBIT_PER_MIB: f64 = 8.0 * 1_048_576.0 / 1e9;

#[derive(Clone, Default)]
struct PerftestSweep {
    title: String,
    device: Option<String>,
    queue_pairs: usize,
    is_on_gpu: bool,
    /// Gb/s for each of its figures; none for a latency.
    unit: Option<f64>,
    rows: Vec<(Bytes, f64)>,
}

#[derive(Default)]
pub struct PerftestReader {
    next: PerftestSweep,
    sweeps: Vec<PerftestSweep>,
    in_table: bool,
    json_size: Option<u64>,
}

impl Reader for PerftestReader {
    fn line(&mut self, line: &str, found: &mut Found) {
        let line = line.trim();
        if line.ends_with(" Test") && (line.contains("BW") || line.contains("Latency")) {
            line.clone_into(&mut self.next.title);
        } else if line.starts_with("Dual-port") {
            self.next.device =
                pattern!(r"Device\s*:\s*(\S+)").captures(line).map(|parts| parts[1].into());
        } else if line.starts_with("Number of qps") {
            self.next.queue_pairs = number_after(line, ":").unwrap_or(1);
        } else if line == "initializing CUDA"
            || pattern!(r"^Use (ROCm|MUSA) memory *: ON").is_match(line)
        {
            self.next.is_on_gpu = true;
        } else if line.trim_start_matches('#').starts_with("bytes")
            && line.contains("iterations")
            && self.sweeps.len() < Found::MAX
        {
            let unit = line
                .contains("BW")
                .then(|| if line.contains("Gb/sec") { 1.0 } else { GBIT_PER_MIB });
            // A server and a client that print into one stream repeat the header before the first size comes again.
            self.sweeps.push(PerftestSweep { unit, ..self.next.clone() });
            self.next.is_on_gpu = false;
            self.in_table = true;
        } else if line.starts_with("Completion with error") {
            found.warn("perftest failed part of the way; its table is used as far as it goes");
        } else if self.in_table && line.starts_with(|c: char| c.is_ascii_digit()) {
            self.row(line);
        } else if let Some((key, value)) = pair(line) {
            match (key.trim_matches('"'), value.trim_matches([',', '"'])) {
                ("test", title) if title.contains("_Test") => {
                    self.next.title = title.replace('_', " ")
                }
                ("MsgSize", size) => self.json_size = number(size),
                // Its bandwidth names no unit, but its message rate is in millions.
                ("MsgRate", rate) if self.sweeps.len() < Found::MAX => {
                    let row = self
                        .json_size
                        .take()
                        .zip(number::<f64>(rate))
                        .map(|(size, rate)| (Bytes(size), size as f64 * rate * 8e-3));
                    self.sweeps.extend(row.map(|row| PerftestSweep {
                        unit: Some(1.0),
                        rows: vec![row],
                        ..self.next.clone()
                    }));
                }
                _ => {}
            }
        }
    }

    fn finish(&mut self, found: &mut Found) {
        for PerftestSweep { title, device, queue_pairs, is_on_gpu, unit, rows } in
            self.sweeps.drain(..).filter(|sweep| !sweep.rows.is_empty())
        {
            let peak = rows.iter().map(|row| row.1).fold(0.0, f64::max);
            let figure = match unit {
                Some(unit) => format!("peak {} Gb/s", trimmed(peak * unit, 2)),
                None => format!("typically {} us at {}", rows[0].1, rows[0].0),
            };
            found
                .say(format!("perftest {title}: {} rows, {figure}", rows.len()).replace(" :", ":"));
            let directions = if title.contains("Bidirectional") { 2.0 } else { 1.0 };
            let largest = rows.iter().map(|row| row.0).max().unwrap_or(rows[0].0);
            let gbit_s = unit.map_or(0.0, |unit| peak * unit / directions);
            found.add_rdma_peak(
                RdmaPeak {
                    gbit_s,
                    device,
                    host: None,
                    has_many_queue_pairs: queue_pairs > 1,
                    is_on_gpu,
                },
                largest,
            );
            if unit.is_none() && !title.contains("Read") {
                found.add_rdma_latency(rows[0].1, rows[0].0);
            }
        }
    }
}

impl PerftestReader {
    fn row(&mut self, line: &str) -> Option<()> {
        // A warning can be glued to a row's last figure.
        let figures: Vec<f64> = line
            .split_whitespace()
            .take(5)
            .map(|word| number(word).filter(|figure: &f64| figure.is_finite()))
            .collect::<Option<_>>()?;
        let last = self.sweeps.len() - 1;
        let row = (
            Bytes(figures[0] as u64),
            *figures
                .get(if self.sweeps[last].unit.is_some() { 3 } else { 4 })
                .filter(|_| figures.len() >= 5)?,
        );
        let goes_on = |earlier: &PerftestSweep| {
            earlier.rows.len() > 1 && earlier.rows.last().is_some_and(|before| before.0 <= row.0)
        };
        if last > 0
            && self.sweeps[last].rows.is_empty()
            && goes_on(&self.sweeps[last - 1])
            && self.sweeps[last - 1].title == self.sweeps[last].title
        {
            self.sweeps.pop();
        }
        self.sweeps
            .last_mut()
            .filter(|sweep| sweep.rows.len() < Found::MAX)
            .map(|sweep| sweep.rows.push(row))
    }
}
