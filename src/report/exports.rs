//! Thresholds in the forms that other tools read. Each tool applies the margin exactly once.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::baseline::{Baseline, Threshold};
use crate::error::{Error, Result, excerpt, printable};
use crate::units::trimmed;

/// nccl-tests fails a run below this part of `NCCL_TESTS_MIN_BW`.
const NCCL_TESTS_MARGIN: f64 = 0.9;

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
            Export::SuperBench(label) => {
                let values: Map<String, Value> = self
                    .metrics(label)?
                    .into_iter()
                    .map(|(name, metric, row)| {
                        (format!("{name}/{metric}"), row.expected.busbw_gbs.into())
                    })
                    .collect();
                Ok(format!("{:#}\n", Value::Object(values)))
            }
            Export::SuperBenchRules(label) => {
                let rule = |(name, metric, row): (String, String, &Threshold)| {
                    format!(
                        "    railcast_case_{}:\n      function: variance\n      criteria: \"lambda x:x<-{:.6}\"\n      categories: NCCL\n      metrics:\n        - {}\n",
                        row.prediction.case,
                        row.detects_loss_percent / 100.0,
                        json!(format!("{name}/{metric}"))
                    )
                };
                Ok("version: v0.12\nsuperbench:\n  rules:\n".to_owned()
                    + &self.metrics(label)?.into_iter().map(rule).collect::<String>())
            }
            Export::Nhc => self.nhc(),
            Export::MinBw => {
                Ok(self.heading() + &self.distinct().into_iter().map(min_bw).collect::<String>())
            }
            Export::Targets => Ok(self.targets()),
        }
    }

    fn heading(&self) -> String {
        format!(
            "# Thresholds by railcast for {}\n",
            printable(self.name.as_deref().unwrap_or("this cluster"))
        )
    }

    /// Each case's benchmark and metric. Their names hold no shape, so where two would clash every label gets one.
    fn metrics(&self, label: &Option<String>) -> Result<Vec<(String, String, &Threshold)>> {
        const OPS: [&str; 6] =
            ["all_reduce", "all_gather", "broadcast", "reduce", "reduce_scatter", "alltoall"];
        if let Some(odd) = label
            .as_ref()
            .filter(|label| !label.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)))
        {
            return Err(Error::bad_input(format!(
                "the label `{}` may hold only letters, digits, `-`, `_` and `.`",
                excerpt(odd)
            )));
        }
        let mut rows = self.distinct();
        rows.retain(|row| {
            OPS.contains(&row.prediction.op.as_str())
                && (row.statistic == "largest" || row.sizes_bytes.len() == 1)
        });
        let metric = |row: &Threshold| {
            format!("{}_{}_busbw", row.prediction.op.replace('_', ""), row.prediction.size_bytes)
        };
        let suffixes: [fn(&Threshold) -> Option<String>; 3] = [
            |_| None,
            |row| Some(format!("{}x{}", row.prediction.nodes, row.prediction.gpus_per_node)),
            |row| Some(format!("case{}", row.prediction.case)),
        ];
        let named = |suffix: &fn(&Threshold) -> Option<String>| {
            let name = |row: &Threshold| {
                format!(
                    "nccl-bw:{}",
                    label.iter().cloned().chain(suffix(row)).collect::<Vec<_>>().join("-")
                )
                .trim_end_matches(':')
                .to_owned()
            };
            let all: Vec<_> = rows.iter().map(|&row| (name(row), metric(row), row)).collect();
            (all.iter().map(|own| (&own.0, &own.1)).collect::<BTreeSet<_>>().len() == all.len()
                && !all.is_empty())
            .then(|| all.clone())
        };
        suffixes.iter().find_map(named).ok_or_else(|| {
            Error::bad_input(
                "SuperBench needs a collective that is judged at one size, and no case is",
            )
        })
    }

    fn nhc(&self) -> Result<String> {
        let fits = |row: &&Threshold| {
            let own = &row.prediction;
            (own.op.as_str(), own.nodes, own.gpus_per_node) == ("all_reduce", 1, self.gpus)
                && (row.statistic == "largest" || row.sizes_bytes.len() == 1)
        };
        let line = |row: &Threshold| {
            format!(
                "* || check_nccl_allreduce {} 1 {} $NCCL_TOPO_FILE\n",
                floor(row.threshold_gbs),
                super::exact_size(row.prediction.size_bytes)
            )
        };
        // NHC runs one set of settings, so at each size it takes the case that has fewest.
        let mut rows: Vec<&Threshold> = self.distinct().into_iter().filter(fits).collect();
        rows.sort_by_key(|row| (row.prediction.size_bytes, row.env.len()));
        rows.dedup_by_key(|row| row.prediction.size_bytes);
        match rows.into_iter().map(line).collect::<String>() {
            none if none.is_empty() => Err(Error::bad_input(
                "NHC checks all_reduce on one whole node, and no case is that; add one with `nodes = 1`",
            )),
            lines => Ok(self.heading()
                + "# Put the path of the node's topology file in place of $NCCL_TOPO_FILE.\n"
                + &lines),
        }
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

/// nccl-tests holds the mean over its sizes against the figure, so any other statistic is run at its one size.
fn min_bw(row: &Threshold) -> String {
    let own = &row.prediction;
    let sizes = if row.statistic == "mean" { &row.sizes_bytes[..] } else { &[own.size_bytes] };
    let factor = sizes.get(1).map_or(2, |second| second / sizes[0].max(1));
    let lead = format!(
        "# Case {}: {} x {} GPUs, one rank a GPU; it fails below {}\n",
        own.case,
        own.nodes,
        own.gpus_per_node,
        floor(row.threshold_gbs)
    );
    if sizes.windows(2).any(|pair| Some(pair[1]) != pair[0].checked_mul(factor))
        || crate::operation::Op::parse(&own.op).is_ok_and(|op| op.is_raw())
    {
        return lead + "# nccl-tests cannot make this run.\n";
    }
    let words =
        [
            "env".into(),
            format!("NCCL_TESTS_MIN_BW={}", floor(row.threshold_gbs / NCCL_TESTS_MARGIN)),
        ]
        .into_iter()
        .chain(row.env.iter().cloned())
        .chain((!row.use_gpus.iter().copied().eq(0..row.use_gpus.len())).then(|| {
            format!("CUDA_VISIBLE_DEVICES={}", super::list(&row.use_gpus).replace(' ', ""))
        }));
    let quoted = |word: String| {
        if word.chars().all(|c| c.is_ascii_alphanumeric() || "_=.,".contains(c)) {
            word
        } else {
            shell_words::quote(&printable(&word)).into_owned()
        }
    };
    let words: Vec<String> = words.filter(|word| !word.starts_with('-')).map(quoted).collect();
    format!(
        "{lead}{} {}_perf -b {} -e {} -f {factor}\n",
        words.join(" "),
        own.op,
        sizes[0],
        sizes[sizes.len() - 1]
    )
}
