//! SuperBench's baseline and rules. Its analyzer passes a rule that matches no metric, so the names must be its own.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::floor;
use crate::ask::baseline::{Baseline, Threshold};
use crate::base::error::{Error, Result, excerpt};

const OPS: [&str; 6] =
    ["all_reduce", "all_gather", "broadcast", "reduce", "reduce_scatter", "alltoall"];

struct Metric<'a> {
    row: &'a Threshold,
    /// Such as `nccl-bw:default`.
    benchmark: String,
    /// It may be named as a run of one node is. Any run of several may be named as one of a pattern, such as pairs.
    is_plain: bool,
}

impl Metric<'_> {
    /// `between` is `_` for a plain run, and such as `_0_0:` for one of a pattern.
    fn name(&self, between: &str) -> String {
        format!(
            "{}/{}{between}{}_busbw",
            self.benchmark,
            self.row.prediction.op.replace('_', ""),
            self.row.printed_bytes
        )
    }

    fn names(&self) -> impl Iterator<Item = String> {
        let of_pattern = (self.row.prediction.nodes > 1).then(|| self.name("_0_0:"));
        self.is_plain.then(|| self.name("_")).into_iter().chain(of_pattern)
    }
}

/// A metric's name holds no shape and no data type. So the case that is most like the stock run keeps the label, and
/// the others add to it what sets them apart.
fn metrics<'a>(baseline: &'a Baseline, label: Option<&str>) -> Result<Vec<Metric<'a>>> {
    if let Some(odd) =
        label.filter(|label| !label.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)))
    {
        return Err(Error::bad_input(format!(
            "the label `{}` may hold only letters, digits, `-`, `_` and `.`",
            excerpt(odd)
        )));
    }
    let mut rows = baseline.distinct();
    rows.retain(|row| {
        OPS.contains(&row.prediction.op.as_str()) && row.is_at_one_size() && row.is_sum()
    });
    rows.sort_by_key(|row| {
        (
            row.dtype != "float",
            row.prediction.nodes,
            Reverse(row.prediction.gpus_per_node),
            row.env.len(),
        )
    });
    let mut metrics = Vec::new();
    let mut taken = BTreeSet::new();
    for row in rows {
        let own = &row.prediction;
        let (program, stock) =
            if row.library == "rccl" { ("rccl-bw", None) } else { ("nccl-bw", Some("default")) };
        let shape = format!("{}x{}", own.nodes, own.gpus_per_node);
        let shape = if row.dtype == "float" { shape } else { format!("{shape}-{}", row.dtype) };
        let may_keep_label =
            label.is_some() || (row.dtype == "float" && own.gpus_per_node == baseline.gpus);
        let suffixes = may_keep_label
            .then_some(None)
            .into_iter()
            .chain([Some(shape), Some(format!("case{}", own.case))]);
        let candidates = suffixes.flat_map(|suffix| {
            // Under the stock label, a plain name is that of the stock run on one node.
            let may_be_plain = own.nodes == 1 || label.is_some() || suffix.is_some();
            let parts = Vec::from_iter(label.or(stock).into_iter().chain(suffix.as_deref()));
            let benchmark =
                format!("{program}:{}", parts.join("-")).trim_end_matches(':').to_owned();
            [may_be_plain, own.nodes == 1].map(|is_plain| Metric {
                row,
                benchmark: benchmark.clone(),
                is_plain,
            })
        });
        let free =
            candidates.into_iter().find(|metric| metric.names().all(|name| !taken.contains(&name)));
        taken.extend(free.iter().flat_map(Metric::names));
        metrics.extend(free);
    }
    if metrics.is_empty() {
        return Err(Error::bad_input(
            "SuperBench needs a collective that is judged at one size and uses the operator sum, and no case is that",
        ));
    }
    metrics.sort_by_key(|metric| metric.row.prediction.case);
    Ok(metrics)
}

pub fn values(baseline: &Baseline, label: Option<&str>) -> Result<String> {
    let mut values = Map::new();
    for metric in metrics(baseline, label)? {
        values.extend(metric.names().map(|name| (name, metric.row.reference_gbs.into())));
    }
    Ok(format!("{:#}\n", Value::Object(values)))
}

/// With no function, it only keeps its metrics for a later rule.
fn rule(name: &str, test: Option<(&str, &str)>, metrics: &[String]) -> String {
    let test = test.map_or("store: true".into(), |(function, criteria)| {
        format!("function: {function}\n      criteria: {}", json!(criteria))
    });
    let listed: String =
        metrics.iter().map(|metric| format!("        - {}\n", json!(metric))).collect();
    let listed = if metrics.is_empty() { listed } else { format!("      metrics:\n{listed}") };
    format!("    {name}:\n      {test}\n      categories: NCCL\n{listed}")
}

fn rules_for(metric: &Metric) -> String {
    let row = metric.row;
    let own = &metric.row.prediction;
    let name = format!("railcast_case_{}", own.case);
    let lead = format!(
        "      # {} must run {} of {} on {} x {} GPUs.\n",
        metric.benchmark, own.op, row.dtype, own.nodes, own.gpus_per_node
    );
    let rules = if own.nodes == 1 {
        let metrics = [metric.name("_")];
        let margin = format!("lambda x:x<-{:.6}", row.detects_loss_percent / 100.0);
        rule(&name, Some(("variance", &margin)), &metrics)
            + &rule(&format!("{name}_ran"), Some(("failure_check", "lambda x:x<=0")), &metrics)
    } else {
        // Only the node of rank 0 has a run's figure, so `failure_check` would reject each of the others. They have a return code.
        let figures = [metric.name(if metric.is_plain { r"_(\d+_\d+:)?" } else { r"_\d+_\d+:" })];
        let is_missing = format!(
            "lambda kept:not kept['{name}_figures'] or any(code>0 for code in kept['{name}_codes'].values()) \
             or not any(x>=0 for x in [*kept['{name}_figures'].values(),*kept['{name}_codes'].values()])"
        );
        rule(&name, Some(("value", &format!("lambda x:x<{}", floor(row.threshold_gbs)))), &figures)
            + &rule(&format!("{name}_figures"), None, &figures)
            + &rule(&format!("{name}_codes"), None, &[format!("{}/return_code", metric.benchmark)])
            + &rule(&format!("{name}_ran"), Some(("multi_rules", &is_missing)), &[])
    };
    rules.replacen('\n', &format!("\n{lead}"), 1)
}

pub fn rules(baseline: &Baseline, label: Option<&str>) -> Result<String> {
    Ok("version: v0.12\nsuperbench:\n  rules:\n".to_owned()
        + &String::from_iter(metrics(baseline, label)?.iter().map(rules_for)))
}
