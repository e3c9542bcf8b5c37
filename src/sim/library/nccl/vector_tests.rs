//! Holds the planner to NCCL's own choices in `validation/planner-vectors.csv`.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::*;
use crate::base::random::mix;
use crate::model::cluster::Cluster;
use crate::model::scenario::Scenario;
use crate::sim::site::Site;
use crate::sim::workload::PlacedCase;
use crate::testing::CATALOG;

type Vector = BTreeMap<String, String>;

const OPS: [Op; 4] = [Op::AllReduce, Op::AllGather, Op::ReduceScatter, Op::Broadcast];

fn scenario_of(vector: &Vector) -> String {
    let cell = |name: &str| vector[name].as_str();
    let nics: Vec<String> = (0..cell("tree").matches('n').count())
        .map(|nic| format!("{{ name = 'n{nic}' }}"))
        .collect();
    let mut text = format!("nic = [{}]\n", nics.join(","));
    for key in ["gpu", "interconnect", "cpu", "pcie"] {
        text += &format!("node.{key} = '{}'\n", cell(key));
    }
    if cell("interconnect") == "mesh" {
        text += "node.links = 'full'\n";
    }
    text + &format!(
        "node.tree = {}\nnode.nvlink_domain_nodes = {}\nrails = {{ rate = '{}G', ports = {}, link = 'ib' }}\n\
         fabric.sharp = {}\nlibrary = {{ version = '{}', env.NCCL_COLLNET_ENABLE = '{}' }}\n\
         case = [{{ nodes = {}, gpus_per_node = {} }}]",
        cell("tree"),
        cell("nvlink_domain_nodes"),
        cell("nic_gbps"),
        cell("nic_ports"),
        cell("collnet") == "1",
        cell("version"),
        cell("collnet"),
        cell("nodes"),
        cell("gpus_per_node"),
    )
}

/// How many of one system's calls from 1 KiB to 16 GiB agree, and how many there are.
fn agreement(vector: &Vector) -> [usize; 2] {
    let scenario = Scenario::read("vector", &scenario_of(vector), &[], CATALOG.clone()).unwrap();
    let case = scenario.cases[0].as_ref().unwrap();
    let (cluster, mut allocations) = Cluster::hosting(&[case], 0).unwrap();
    let placed = PlacedCase::new(case, allocations.remove(0), 0);
    let mut site = Site::new(&case.setup, cluster, 0);
    let calls = OPS.map(|op| case.calling(op));
    let mut counts = [0; 2];
    for nccl in Nccl::for_calls(&calls, &placed.groups[0], &mut site, &CATALOG).unwrap() {
        let listed = &vector[&format!("{}_choice", nccl.op.name())];
        let mut missed = Vec::new();
        for power in 10..=34 {
            let mut changes = listed.split(' ').filter_map(|change| change[2..].split_once(':'));
            let Some((_, wanted)) =
                changes.rfind(|(from, _)| from.parse::<u32>().unwrap() <= power)
            else {
                continue;
            };
            let (algorithm, protocol) =
                vendor::choose_with(&nccl.table, &nccl.candidates, Bytes(1 << power));
            let chosen = format!("{}/{}", algorithm.name(), protocol.name());
            counts[0] += usize::from(chosen == wanted);
            counts[1] += 1;
            missed.extend((chosen != wanted).then(|| format!("2^{power}:{chosen}")));
        }
        if !missed.is_empty() {
            let name =
                ["version", "system", "nodes", "gpus_per_node", "nvlink_domain_nodes", "collnet"]
                    .map(|key| &*vector[key]);
            println!(
                "{} {}: {}; NCCL has {listed}",
                name.join(" "),
                nccl.op.name(),
                missed.join(" ")
            );
        }
    }
    counts
}

/// `ALL_VECTORS=1` takes every system, and gives the figures in docs/accuracy.md.
#[test]
fn the_planner_chooses_as_nccl_does() {
    let text = include_str!("../../../../validation/planner-vectors.csv");
    let all =
        csv::Reader::from_reader(text.as_bytes()).into_deserialize::<Vector>().map(Result::unwrap);
    let takes_all = std::env::var_os("ALL_VECTORS").is_some();
    let vectors: Vec<Vector> = all
        .zip(0..)
        .filter(|(_, row)| takes_all || mix(*row).is_multiple_of(3))
        .map(|own| own.0)
        .collect();
    let percents = ["0", "1"].map(|collnet| {
        let own = vectors.par_iter().filter(|vector| vector["collnet"] == collnet);
        let [agree, calls] =
            own.map(agreement).reduce(|| [0; 2], |a, b| [a[0] + b[0], a[1] + b[1]]);
        println!("collnet = {collnet}: {agree} of {calls} calls agree");
        100.0 * agree as f64 / calls as f64
    });
    assert!(percents[0] >= 99.5 && percents[1] >= 97.0, "{percents:?}");
}
