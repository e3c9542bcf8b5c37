//! What a vendor's build of NCCL, or its tuner plugin, changes on some hardware: `models/vendors.toml`.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::base::error::{Error, Result, excerpt};
use crate::base::units::Bytes;

/// It applies to a job that meets every condition that it states.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VendorTuning {
    source: String,
    library: String,
    link: Option<String>,
    gpus: Vec<String>,
    nic_gbps: Option<f64>,
    gpus_per_node: Option<usize>,
    /// The least and the most.
    nodes: Option<[usize; 2]>,
    least_ranks: Option<usize>,
    /// Defaults of the library's variables.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// What the plugin tells the tuner of its NICs, in microseconds.
    pub declared_latency: Option<f64>,
    /// By operation. The first choice whose limit holds a call's size is taken.
    #[serde(default)]
    pub choices: BTreeMap<String, Vec<VendorChoice>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VendorChoice {
    /// Without one, the library's own model chooses it.
    pub algorithm: Option<String>,
    pub protocol: String,
    /// Ranks and MiB, joined by lines that are straight in logarithms. Empty for no limit.
    #[serde(default)]
    up_to: Vec<[f64; 2]>,
    most_ranks: Option<usize>,
}

/// What the conditions are held against.
#[derive(Clone, Copy)]
pub struct TunedJob<'a> {
    pub library: &'a str,
    pub link: &'a str,
    pub gpu: &'a str,
    pub nic_gbps: f64,
    pub nodes: usize,
    pub ranks: usize,
}

impl VendorTuning {
    pub fn applies_to(&self, job: TunedJob) -> bool {
        self.library == job.library
            && self.link.as_ref().is_none_or(|link| link == job.link)
            && self.gpus.iter().any(|gpu| gpu == job.gpu)
            && self.nic_gbps.is_none_or(|gbps| (gbps / job.nic_gbps - 1.0).abs() < 0.01)
            && self.gpus_per_node.is_none_or(|gpus| gpus * job.nodes == job.ranks)
            && self.nodes.is_none_or(|[least, most]| (least..=most).contains(&job.nodes))
            && self.least_ranks.is_none_or(|least| job.ranks >= least)
    }

    pub(super) fn check(&self) -> Result<()> {
        let rises = |choice: &VendorChoice| {
            choice.up_to.as_flattened().iter().all(|&figure| figure > 0.0)
                && choice.up_to.is_sorted_by(|a, b| a[0] < b[0])
        };
        if self.choices.values().flatten().all(rises) {
            return Ok(());
        }
        Err(Error::bad_input(format!(
            "in the tuning from {}, `up_to` must list positive [ranks, MiB], fewest ranks first",
            excerpt(&self.source)
        )))
    }
}

impl VendorChoice {
    /// The largest call that takes it.
    pub fn limit(&self, ranks: usize) -> Bytes {
        let mib = match &self.up_to[..] {
            _ if self.most_ranks.is_some_and(|most| ranks > most) => 0.0,
            [] => f64::INFINITY,
            [[_, only]] => *only,
            points => {
                let ranks = ranks as f64;
                let next = points.partition_point(|point| point[0] < ranks);
                let next = next.clamp(1, points.len() - 1);
                let [[few, low], [many, high]] = [points[next - 1], points[next]];
                low * (high / low).powf((ranks / few).log(many / few))
            }
        };
        Bytes((mib * Bytes::mib(1).as_f64()).round() as u64)
    }
}
