//! Scenarios for the unit tests of every module.

use std::sync::{Arc, LazyLock};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::model::catalog::Catalog;
use crate::model::operation::Op;
use crate::model::scenario::{Case, Scenario};

pub static CATALOG: LazyLock<Arc<Catalog>> =
    LazyLock::new(|| Arc::new(Catalog::with_overlays(&[]).unwrap()));

/// One case on H100 nodes with 400G rails, changed by overrides with spaces between them.
pub fn case(overrides: &str) -> Case {
    let base = "node.gpu = 'h100-sxm'\nrails.rate = '400G'\n[[case]]\nnodes = 2";
    let overrides: Vec<String> = overrides.split_whitespace().map(String::from).collect();
    Scenario::read("test", base, &overrides, CATALOG.clone()).unwrap().cases.remove(0).unwrap()
}

/// A fixed seed, and no file of past failures. `PROPTEST_CASES` asks for more cases.
pub fn seeded(cases: u32) -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |text| text.parse().unwrap());
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 50,
        ..Config::default()
    }
}

/// Overrides for a random small cluster and one call on it, of at most 2^`largest` bytes.
pub fn small_cluster(largest: f64) -> impl Strategy<Value = String> {
    let pick = |choices: &[&'static str]| prop::sample::select(choices.to_vec());
    let node = pick(&[
        "h100-sxm",
        "h100-sxm",
        "b200",
        "a100-sxm",
        "a100-sxm node.interconnect=mesh",
        "gh200",
        "v100-sxm",
        "rtx-pro-6000",
        "mi300x",
        "gb200 node.nvlink_domain_nodes=2",
        "h100-pcie node.interconnect=mesh",
        "mlu370-x8",
    ]);
    let setting = pick(&[
        "",
        "",
        "",
        "rails.gdr=false",
        "fabric.placement=spread",
        "fabric.switch_ports=4",
        "case.env.NCCL_PXN_DISABLE=1",
        "case.env.NCCL_CROSS_NIC=0",
        "case.env.NCCL_CROSS_NIC=1",
        "case.env.NCCL_NET_GDR_LEVEL=SYS",
        "case.env.NCCL_P2P_DISABLE=1",
        "case.env.NCCL_MAX_NCHANNELS=3",
        "case.env.NCCL_ALGO=allreduce:tree",
        "case.env.NCCL_ALGO=ring",
        "case.env.NCCL_PROTO=simple",
        "case.env.NCCL_PROTO=ll128",
        "case.env.NCCL_BUFFSIZE=262144",
        "library.version=2.18",
        "library.version=2.30",
        "node.acs=true",
        "fault=[{kind='pcie-degraded',node=0}]",
        "node_group=[{nodes=[1],set={rails.count=2}}]",
        "rails.link=ib fabric.sharp=true case.env.NCCL_COLLNET_ENABLE=1",
        "rails.link=ib fabric.sharp=true case.env.NCCL_COLLNET_ENABLE=1 fabric.switch_ports=4",
    ]);
    let op = prop_oneof![Just("all_reduce"), pick(&Op::NAMES.map(|(name, _)| name)[..9])];
    let gpus = (1..=8usize).prop_flat_map(|gpus| {
        (Just(gpus), prop::sample::subsequence((0..gpus).collect::<Vec<_>>(), 1..=gpus))
    });
    let network =
        (1..=5usize, 1..=8usize, pick(&["100G", "200G", "400G", "800G"]), pick(&["ib", "roce"]));
    (node, gpus, network, setting, op, 0.0..largest).prop_map(|(node, (gpus, used), (nodes, rails, rate, link), setting, op, log)| {
        let nodes = if used.len() == 1 { nodes.max(2) } else { nodes };
        let used = format!("{used:?}").replace(' ', "");
        format!(
            "node.gpu={node} node.gpus={gpus} rails.count={rails} rails.rate={rate} rails.link={link} {setting} \
             case.op={op} case.nodes={nodes} case.use_gpus={used} case.size={}",
            f64::exp2(log) as u64
        )
    })
}

/// Overrides for a random fabric, to follow those of [`small_cluster`].
pub fn small_fabric() -> impl Strategy<Value = String> {
    let pick = |choices: &[&'static str]| prop::sample::select(choices.to_vec());
    let shape = pick(&[
        "topology=rail-optimized fabric.switch_ports=8 fabric.leaf_downlinks=2 fabric.placement=random",
        "topology=rail-optimized fabric.switch_ports=8 fabric.tiers=3 fabric.oversubscription=3",
        "topology=tor fabric.switch_ports=16 fabric.placement=spread",
        "topology=dual-plane fabric.switch_ports=8 fabric.placement=spread",
    ]);
    let routing = pick(&[
        "adaptive",
        "ecmp",
        "ecmp fabric.polarized=true",
        "static",
        "flowlet fabric.flowlet_gap=1us",
        "spray",
    ]);
    let control = pick(&[
        "",
        "fabric.flow_control=credit fabric.credit=16K",
        "fabric.flow_control=pfc fabric.xoff=20K fabric.buffer=8M",
        "fabric.flow_control=pfc fabric.buffer=8M fabric.nic_drain=50G fabric.nic_buffer=32K",
        "fabric.congestion_control=dcqcn fabric.ecn_min=4K fabric.ecn_max=64K",
        "fabric.congestion_control=dcqcn-paper case.env.NCCL_IB_QPS_PER_CONNECTION=3",
        "fabric.flow_control=none fabric.sharp=false fabric.buffer=256K fabric.timeout=50us fabric.retries=1000",
        "fabric.loss=0.01 fabric.sharp=false fabric.timeout=50us case.env.NCCL_IB_QPS_PER_CONNECTION=2 case.env.NCCL_IB_SPLIT_DATA_ON_QPS=1",
    ]);
    let fault = pick(&[
        "",
        "",
        "fault=[{kind='slow-rail',node=0,rail=0,rate='50G'}]",
        "fault=[{kind='slow-rail',rail=0,rate='25G',at='20us'}]",
        "fault=[{kind='rail-down',node=0,rail=0}]",
        "fault=[{kind='link-down',switch='spine0',at='20us'}] fabric.tiers=3 fabric.timeout=50us fabric.retries=1000",
        "fault=[{kind='link-down',from='leaf0',to='spine0',rate='10G'}] fabric.tiers=3",
    ]);
    let traffic = pick(&["", "", "", "case.op=incast", "case.op=permutation"]);
    (shape, routing, control, fault, traffic).prop_map(
        |(shape, routing, control, fault, traffic)| {
            format!("fabric.{shape} fabric.routing={routing} {control} {fault} {traffic}")
        },
    )
}
