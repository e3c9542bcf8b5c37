//! A table of published training runs, each as a priced job.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use serde_json::{Map, Value, json};

use crate::base::error::{Error, Result};
use crate::model::catalog::Catalog;
use crate::model::scenario::Scenario;
use crate::sim::predict::Model;
use crate::sim::step::PricedJob;

const SHAPE: &str = "layers hidden ffn gated heads kv_heads head_dim vocab tied experts topk expert_ffn shared_ffn dense_layers mla";
const JOB: &str = "gpus seq global_batch micro_batch tp sp pp vp cp ep etp dp sharding grad_bytes recompute schedule dispatcher precision framework";

pub struct PublishedRun {
    pub source: String,
    /// Runs of one series differ only in their size or their network.
    pub series: String,
    pub step_s: f64,
    /// All of a node's NICs together.
    pub node_gbit_s: f64,
    pub job: PricedJob,
}

struct Row(BTreeMap<String, String>);

impl Row {
    fn text(&self, column: &str) -> &str {
        self.0.get(column).map_or("", |own| own.trim())
    }

    fn number(&self, column: &str) -> Result<f64> {
        self.text(column)
            .parse()
            .map_err(|_| Error::bad_input(format!("it has no number under `{column}`")))
    }

    fn table(&self, columns: &str) -> Map<String, Value> {
        let given = columns.split(' ').filter(|column| !self.text(column).is_empty());
        given.map(|column| (column.to_owned(), self.text(column).into())).collect()
    }

    fn scenario(&self, nic_gbit_s: f64, catalog: &Arc<Catalog>) -> Result<Scenario> {
        let chip = self.text("gpu").split('-').next().unwrap_or_default();
        let gpu = Some(format!("{chip}-sxm"))
            .filter(|name| catalog.gpu.contains_key(name))
            .unwrap_or(chip.into());
        let link = ["efa", "roce", "tcp"]
            .into_iter()
            .find(|&own| own == self.text("link"))
            .unwrap_or("ib");
        let gpus = self.number("gpus_per_node")?;
        let mut node = json!({ "gpu": gpu, "gpus": gpus as usize, "nvlink_domain_nodes": (self.number("nvlink_domain")? / gpus) as usize });
        if gpus > 8.0 {
            node["interconnect"] = "nvswitch".into();
        }
        let mut job = self.table(JOB);
        job.extend([
            ("model".into(), self.table(SHAPE).into()),
            ("overlap".into(), self.text("overlap").into()),
        ]);
        let mut document = json!({ "node": node, "job": job, "case": { "op": "all_gather", "nodes": 1, "size": "1G" } });
        if nic_gbit_s > 0.0 {
            document["rails"] = json!({ "count": self.text("nics"), "rate": format!("{nic_gbit_s}G"), "link": link });
        }
        let text = toml::Table::try_from(document).expect("it is plain data").to_string();
        Scenario::read(self.text("id"), &text, &[], catalog.clone())
    }

    /// Over TCP, the rate at which a ring gives the busbw that was measured.
    fn nic_gbit_s(&self, catalog: &Arc<Catalog>, model: Model) -> Result<f64> {
        let mut rate = self.number("nic_gbps")?;
        if let (Ok(measured), "tcp") = (self.number("allreduce_busbw_gbs"), self.text("link")) {
            for _ in 0..3 {
                let mut case = self.scenario(rate, catalog)?.cases.remove(0)?;
                case.nodes = 2;
                rate *= measured
                    / Model { seeds: Some(1), ..model }.predict_all(&[&case])?[0][0].busbw_gbs;
            }
        }
        Ok(rate)
    }

    fn run(&self, catalog: &Arc<Catalog>, model: Model) -> Result<PublishedRun> {
        let nic_gbit_s = self.nic_gbit_s(catalog, model)?;
        let no_file = |_: &_| Err(Error::bad_input("a published run names no file"));
        let job =
            self.scenario(nic_gbit_s, catalog)?.job_as_written(&no_file)?.expect("it has a job");
        Ok(PublishedRun {
            source: self.text("source").into(),
            series: self.text("series").into(),
            step_s: self.number("step_s")?,
            node_gbit_s: nic_gbit_s * self.number("nics")?,
            job: PricedJob::new(job, model)?,
        })
    }
}

/// `text` has the columns of `validation/steps.csv`.
pub fn read(text: &str, catalog: &Arc<Catalog>, model: Model) -> Result<Vec<PublishedRun>> {
    let rows = csv::Reader::from_reader(text.as_bytes()).into_deserialize().map(|row| row.map(Row));
    let rows: Vec<Row> =
        rows.collect::<csv::Result<_>>().map_err(|error| Error::bad_input(error.to_string()))?;
    let run = |row: &Row| {
        row.run(catalog, model).map_err(|error| {
            Error::bad_input(format!("the run {}: {}", row.text("id"), error.message()))
        })
    };
    rows.par_iter().map(run).collect()
}
