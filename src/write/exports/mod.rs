//! Thresholds in the forms that other tools read. Each tool applies the margin exactly once.

mod min_bw;
mod superbench;

use serde_json::json;

use crate::ask::baseline::{Baseline, Threshold};
use crate::base::error::{Error, Result, printable};
use crate::base::units::{Bytes, trimmed};

/// A form for thresholds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Export {
    /// SuperBench's baseline: expected values. It holds the benchmarks' label, if they have one.
    SuperBench(Option<String>),
    /// SuperBench's rules, which hold the margins.
    SuperBenchRules(Option<String>),
    /// Lines for Azure's node health checks: floors, for one whole node.
    Nhc,
    /// A command line for each case, with `NCCL_TESTS_MIN_BW`.
    MinBw,
    /// A CSV table that `check --targets` reads.
    Targets,
    /// A file that `Options::thresholds` reads.
    Frozen,
}

/// Rounded down, so that what passes the threshold passes its export.
fn floor(gbs: f64) -> String {
    let decimals = (4.0 - gbs.log10().floor()).clamp(2.0, 12.0);
    trimmed((gbs * 10f64.powf(decimals)).floor() / 10f64.powf(decimals), decimals as usize)
}

impl Baseline {
    /// The thresholds in another tool's form. It is an error if no case fits that tool.
    pub fn export(&self, form: &Export) -> Result<String> {
        if let Some(why) = self.withheld_in_words().first().filter(|_| self.results.is_empty()) {
            return Err(Error::bad_input(format!("there is no threshold to export. {why}")));
        }
        match form {
            Export::SuperBench(label) => superbench::values(self, label.as_deref()),
            Export::SuperBenchRules(label) => superbench::rules(self, label.as_deref()),
            Export::Nhc => self.nhc(),
            Export::MinBw => {
                Ok(self.heading()
                    + &String::from_iter(self.distinct().into_iter().map(min_bw::lines)))
            }
            Export::Frozen if self.frozen.entries.is_empty() => {
                Err(Error::bad_input("there is no threshold to freeze"))
            }
            Export::Frozen => Ok(self.frozen.to_toml()),
            Export::Targets => Ok(self.targets()),
        }
    }

    fn heading(&self) -> String {
        format!(
            "# Thresholds by railcast for {}\n",
            printable(self.name.as_deref().unwrap_or("this cluster"))
        )
    }

    fn nhc(&self) -> Result<String> {
        let fits = |row: &&Threshold| {
            let own = &row.prediction;
            (own.op.as_str(), own.nodes, own.gpus_per_node) == ("all_reduce", 1, self.gpus)
                && row.is_at_one_size()
                && row.is_float_sum()
        };
        let line = |row: &Threshold| {
            let least = floor(row.threshold_gbs);
            let size = Bytes(row.prediction.size_bytes).exactly();
            match row.library.as_str() {
                "rccl" => format!("* || check_rccl_allreduce {least} 1 {size}\n"),
                _ => format!("* || check_nccl_allreduce {least} 1 {size} $NCCL_TOPO_FILE\n"),
            }
        };
        // NHC runs one set of settings, so at each size it takes the case that has fewest.
        let mut rows: Vec<&Threshold> = self.distinct().into_iter().filter(fits).collect();
        rows.sort_by_key(|row| (row.prediction.size_bytes, row.env.len()));
        rows.dedup_by_key(|row| row.prediction.size_bytes);
        let mut lines: String = rows.into_iter().map(line).collect();
        if lines.is_empty() {
            return Err(Error::bad_input(
                "NHC checks all_reduce of floats on one whole node, and no case is that; add one with `nodes = 1`",
            ));
        } else if lines.contains('$') {
            lines.insert_str(
                0,
                "# Put the path of the node's topology file in place of $NCCL_TOPO_FILE.\n",
            );
        }
        let check = if self.has_gdr { "check_ib_bw_gdr" } else { "check_ib_bw_non_gdr" };
        lines.extend(
            self.rail_threshold_gbit_s.map(|gbit_s| format!("* || {check} {}\n", gbit_s.floor())),
        );
        Ok(self.heading() + &lines)
    }

    /// A heading says which statistic its column is.
    fn targets(&self) -> String {
        let row = |row: &Threshold| {
            let own = &row.prediction;
            let heading = if row.statistic == "largest" {
                "target busbw (GB/s)".into()
            } else {
                format!("target {} busbw (GB/s)", row.statistic)
            };
            let is_alone = self
                .results
                .iter()
                .filter(|other| other.like_case == row.like_case)
                .nth(1)
                .is_none();
            let cells = [
                ("op", json!(own.op)),
                ("nodes", json!(own.nodes)),
                ("GPUs per node", json!(own.gpus_per_node)),
                ("size", json!(row.sizes_bytes.iter().max())),
                ("railcast case", json!(is_alone.then_some(own.case))),
            ];
            cells
                .into_iter()
                .map(|(key, value)| (key.into(), value))
                .chain([(heading, floor(row.threshold_gbs).into())])
                .collect()
        };
        super::csv::write(|| self.distinct().into_iter().map(row))
    }
}

impl Threshold {
    fn is_at_one_size(&self) -> bool {
        self.statistic == "largest" || self.sizes_bytes.len() == 1
    }

    fn is_sum(&self) -> bool {
        self.redop.as_deref().is_none_or(|name| name == "sum")
    }

    /// What nccl-tests does unless it is told otherwise.
    fn is_float_sum(&self) -> bool {
        self.dtype == "float" && self.is_sum()
    }
}
