//! A file of thresholds, which stay as they are whatever is measured or predicted later.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::nic_choice;
use crate::base::error::{Error, Result, choose, excerpt, folded, name_of};
use crate::base::units::Bytes;
use crate::model::cluster::Reach;
use crate::model::operation::{DataType, Op, Operator};
use crate::model::scenario::{Case, Statistic};

const FORMAT: u32 = 1;
/// How the file begins.
pub const FROZEN_MARK: &str = "# Thresholds frozen by `railcast baseline`";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Frozen {
    format: u32,
    #[serde(rename = "threshold")]
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    gpu: String,
    op: String,
    nodes: usize,
    gpus_per_node: usize,
    size_bytes: u64,
    statistic: String,
    dtype: String,
    redop: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    settings: Vec<String>,
    /// Where its runs were; empty if that is not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reach: Vec<Reach>,
    /// The healthy runs that it rests on; 0 if it is the model's.
    #[serde(default)]
    pub runs: usize,
    pub median_gbs: f64,
    pub threshold_gbs: f64,
    /// Sizes in bytes, each with its median busbw and the least that passes in a stretch of sizes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub curve: Vec<(u64, f64, f64)>,
}

/// What a case changes of the library and the cluster, but for its version and for which NICs it names.
fn settings(case: &Case) -> Vec<String> {
    let nics = |list: &str| {
        format!(
            "{} NICs {}",
            list.split(',').count(),
            if list.contains('^') { "left out" } else { "named" }
        )
    };
    let env = case
        .settings()
        .into_iter()
        .filter(|own| !own.starts_with("NCCL_IB_HCA=") && !own.starts_with("NCCL_DEBUG"));
    let algorithm = case.algorithm.as_ref().map(|name| format!("NCCL_ALGO={}", name.value));
    let hardware = Some(case.hardware_changes.trim().to_owned()).filter(|own| !own.is_empty());
    let mut all: Vec<String> =
        env.chain(algorithm).chain(nic_choice(case).map(nics)).chain(hardware).collect();
    all.sort();
    all
}

impl Entry {
    pub fn new(case: &Case, median_gbs: f64, threshold_gbs: f64) -> Self {
        Self {
            gpu: case.setup.node.gpu_name.clone(),
            op: case.op.name().into(),
            nodes: case.nodes,
            gpus_per_node: case.gpus.len(),
            size_bytes: case.sizes[case.largest_row()].0,
            statistic: name_of(case.statistic, &Statistic::NAMES).into(),
            dtype: case.data_type.name.into(),
            redop: name_of(case.operator, &Operator::NAMES).into(),
            settings: settings(case),
            reach: Vec::new(),
            runs: 0,
            median_gbs,
            threshold_gbs,
            curve: Vec::new(),
        }
    }

    fn is_of_run(&self, other: &Self) -> bool {
        let fold =
            |own: &Self| own.settings.iter().map(|text| text.to_lowercase()).collect::<Vec<_>>();
        (folded(&self.gpu), &self.op, self.nodes, self.gpus_per_node)
            == (folded(&other.gpu), &other.op, other.nodes, other.gpus_per_node)
            && (&self.dtype, &self.redop) == (&other.dtype, &other.redop)
            && fold(self) == fold(other)
    }

    /// The median and the threshold, if a case is judged on the same figure.
    pub fn figures_for(&self, case: &Case) -> Option<(f64, f64)> {
        let size = case.sizes[case.largest_row()].0;
        // nccl-tests rounds a size down to whole blocks.
        let is_near = size.abs_diff(self.size_bytes) <= self.size_bytes / 1000;
        (is_near && self.statistic == name_of(case.statistic, &Statistic::NAMES))
            .then_some((self.median_gbs, self.threshold_gbs))
    }

    pub fn curve_by_size(&self) -> BTreeMap<Bytes, (f64, f64)> {
        self.curve.iter().map(|&(size, median, floor)| (Bytes(size), (median, floor))).collect()
    }
}

impl Frozen {
    pub fn new(entries: Vec<Entry>) -> Self {
        Self { format: FORMAT, entries }
    }

    pub fn read(text: &str) -> Result<Self> {
        let refusal = |error: toml::de::Error| {
            let line = error.span().map_or(0, |span| text[..span.start].matches('\n').count()) + 1;
            Error::bad_input(format!(
                "line {line}: {}; --thresholds takes a file from `railcast baseline --freeze`, and --targets a table",
                excerpt(error.message())
            ))
        };
        // A later format may have keys that this one lacks, so its number is looked at first.
        let table: toml::Table = toml::from_str(text).map_err(refusal)?;
        if let Some(later) = table
            .get("format")
            .and_then(toml::Value::as_integer)
            .filter(|&own| own != i64::from(FORMAT))
        {
            return Err(Error::bad_input(format!(
                "`format` is {later}, but this railcast reads format {FORMAT}"
            )));
        }
        let mut frozen: Self = toml::from_str(text).map_err(refusal)?;
        for entry in &mut frozen.entries {
            entry.op = Op::parse(&entry.op)?.name().into();
            entry.dtype = choose("data type", &entry.dtype, &DataType::NAMES)?.name.into();
            entry.redop =
                name_of(choose("operator", &entry.redop, &Operator::NAMES)?, &Operator::NAMES)
                    .into();
            entry.statistic = name_of(
                choose("statistic", &entry.statistic, &Statistic::NAMES)?,
                &Statistic::NAMES,
            )
            .into();
            let pairs = entry
                .curve
                .iter()
                .map(|row| (row.1, row.2))
                .chain([(entry.median_gbs, entry.threshold_gbs)]);
            if let Some((median, floor)) = pairs
                .into_iter()
                .find(|&(median, floor)| !(floor > 0.0 && floor <= median && median.is_finite()))
            {
                return Err(Error::bad_input(format!(
                    "for {} on {} x {}, the threshold of {floor} must be above 0 and at most its median of {median}",
                    entry.op, entry.nodes, entry.gpus_per_node
                )));
            }
        }
        Ok(frozen)
    }

    pub fn to_toml(&self) -> String {
        let body = toml::to_string(self)
            .expect("it is plain data")
            .replace("], [", "],\n  [")
            .replace("= [[", "= [\n  [");
        format!("{FROZEN_MARK}, for --thresholds. Figures are busbw in GB/s.\n{body}")
    }

    /// One that gives the case's own figure comes before one that gives only its curve; then the most lenient.
    pub fn entry_for(&self, case: &Case, reach: Option<Reach>) -> Option<&Entry> {
        let wanted = Entry::new(case, 0.0, 0.0);
        let reaches = |entry: &Entry| {
            entry.reach.is_empty() || reach.is_none_or(|own| entry.reach.contains(&own))
        };
        let fitting =
            self.entries.iter().filter(|entry| entry.is_of_run(&wanted) && reaches(entry));
        let order =
            |entry: &Entry| (entry.figures_for(case).is_none(), entry.threshold_gbs.to_bits());
        fitting.min_by_key(|entry| order(entry))
    }
}
