//! Devices, fabrics and ceilings.

use railcast::{Evidence, SizeSweep};

use crate::*;

#[test]
fn ceilings_are_the_arithmetic_of_the_narrowest_cut() {
    const PCIE: f64 = 63.02;
    for (overrides, expected) in [
        ("case.gpus_per_node=1", PCIE),
        ("case.gpus_per_node=2", 2.0 * PCIE * 1.5),
        ("case.use_gpus=[0,1,4,5]", 200.0 * 1.75),
        ("case.use_gpus=[0,1,4,5] rails.count=8", 4.0 * PCIE * 1.75),
        ("rails.count=8", 750.0),
        ("rails.rate=800G", 4.0 * PCIE * 1.875),
        ("case.nodes=8", 200.0 / 1.75 * 2.0 * 63.0 / 64.0),
        ("case.op=alltoall case.gpus_per_node=2", 2.0 * PCIE * 3.0 / 4.0),
        ("case.op=alltoall rails.count=8", 93.75),
        ("case.op=all_gather", 375.0),
        ("case.op=reduce_scatter case.nodes=4", 200.0 / 0.75 * 31.0 / 32.0),
        ("case.op=broadcast", 200.0),
        ("case.op=reduce", 200.0),
        ("case.op=sendrecv", 200.0),
        ("case.op=gather", 375.0),
        ("case.op=scatter", 375.0),
        ("case.nodes=1", (450.0 + PCIE) * 1.75),
        ("case.nodes=1 node.gpu=a100-sxm", 300.0 + 31.51),
        (
            "case.nodes=1 node.gpu=gh200 node.interconnect=mesh case.gpus_per_node=2",
            450.0 / 7.0 + 450.0,
        ),
        (
            "case.nodes=1 node.gpu=rtx-pro-6000 case.op=alltoall rails.count=0",
            96.0 / 2.0 * 7.0 / 8.0,
        ),
    ] {
        assert_within(on_site(overrides).ceiling_gbs / expected, 0.99999..=1.00001);
    }
}

#[test]
fn a_platform_decides_what_its_nics_can_reach() {
    let one_gpu = "case.gpus_per_node=1 node.gpus=1 rails.count=1 rails.rate=800G";
    assert_within(on("b200", one_gpu).busbw_gbs, 50.0..=63.0);
    assert_within(on("b300", one_gpu).busbw_gbs, 85.0..=100.0);
    for gpu in ["gh200", "gb200"] {
        assert_within(on(gpu, "node.gpus=1 rails.count=4 rails.rate=200G").busbw_gbs, 90.0..=100.0);
    }
}

#[test]
fn fabrics_have_the_switches_of_published_designs() {
    // DGX SuperPOD, then the largest fabrics of two and three tiers on 64-port switches.
    for (nodes, leaves, spines, cores) in [
        (8, 1, 0, 0),
        (32, 8, 4, 0),
        (64, 16, 8, 0),
        (96, 24, 16, 0),
        (256, 64, 32, 0),
        (512, 128, 128, 64),
        (2048, 512, 512, 256),
        (8192, 2048, 2048, 1024),
    ] {
        let fabric = scenario("node.gpu = 'h100-sxm'\n[rails]", &format!("fabric.nodes={nodes}"))
            .describe()
            .unwrap();
        assert_eq!(
            (fabric.leaves, fabric.spines, fabric.cores),
            (leaves, spines, cores),
            "{nodes} nodes"
        );
    }
    assert_eq!(
        scenario("node.gpu = 'h100-sxm'\n[rails]", "fabric.nodes=8193").describe().unwrap().tiers,
        4
    );
    assert_eq!(scenario(SITE, "").describe().unwrap().leaves, 8);
}

#[test]
fn each_switch_on_the_way_adds_its_delay() {
    let time = |overrides: &str| {
        on_site(&format!("case.size=8 case.gpus_per_node=1 case.op=sendrecv {overrides}")).time_us
    };
    let added = time("fabric.switch_delay=2us fabric.link_delay=1us")
        - time("fabric.switch_delay=0us fabric.link_delay=0ns");
    assert_within(added, 9.999..=10.001);
}

#[test]
fn a_small_mtu_costs_its_headers() {
    assert_within(on_site("rails.link=roce fabric.mtu=256").busbw_gbs / 375.0, 0.75..=0.7575);
}

#[test]
fn changing_the_rail_count_keeps_the_nics_that_are_there() {
    let near = |overrides| {
        scenario(SITE, overrides)
            .describe()
            .unwrap()
            .rails
            .iter()
            .map(|rail| rail.near_gpu)
            .collect::<Vec<_>>()
    };
    assert_eq!(near("rails.count=3"), [0, 1, 4]);
    assert_eq!(near("rails.count=10"), [0, 1, 4, 5, 2, 3, 6, 7, 0, 1]);
}

#[test]
fn sizes_are_rounded_only_when_stepped_as_nccl_tests_steps_them() {
    let site = scenario(&site_hardware(), "case.op=all_gather case.sizes=[1000,0]");
    let sizes =
        |results: Vec<Prediction>| results.iter().map(|row| row.size_bytes).collect::<Vec<_>>();
    assert_eq!(sizes(site.predict().unwrap().results), [1000, 0]);
    assert_eq!(
        sizes(site.predict_sizes(&SizeSweep::new("100", "10K", 10).unwrap()).unwrap().results),
        [0, 768, 9984]
    );
}

#[test]
fn evidence_ends_where_the_measurements_do() {
    assert_eq!(on("h100-sxm", "").evidence, Evidence::Validated);
    assert_eq!(on("h100-sxm", "case.nodes=64").evidence, Evidence::Extrapolated);
    assert_eq!(on("l40s", "").evidence, Evidence::Extrapolated);
    for unlike in
        ["node.interconnect=pcie", "case.env.NCCL_IB_DISABLE=1", "fault={kind='rail-down',rail=0}"]
    {
        assert_eq!(on("h100-sxm", unlike).evidence, Evidence::Extrapolated, "{unlike}");
    }
}

#[test]
fn a_users_folder_adds_and_overrides_devices() {
    let folder = tempfile::tempdir().unwrap();
    let load = |models: &str, gpu: &str| {
        std::fs::write(folder.path().join("mine.toml"), models).unwrap();
        let mut options = options(&format!("node.gpu={gpu}"));
        options.models = Some(folder.path().into());
        Scenario::from_text(SITE, options).and_then(|site| site.describe())
    };
    assert_eq!(load("gpu.H100_SXM.links.value = 12", "h100-sxm").unwrap().nvlink_gbs, Some(300.0));
    let own = "[gpu.x1]\nfamily = 'ada'\nlibrary = 'nccl'\ninterconnect = 'pcie'\nplatform = 'pcie-gen4'\n\
               per_node = { value = 8, unit = 'GPUs', source = 'our rack', mark = 'specified' }";
    assert_eq!(load(own, "x1").unwrap().pcie_gbs, 31.51);
    for wrong in [
        "gpu.h100-sxm.link_rate.unit = 'Gb/s'",
        "gpu.h100-sxm.links.value = 0",
        "gpu.h100-sxm.lnks = 1",
        "gpu.h100-sxm.platform = 'x'",
        "= 1",
        "parameter.launch.prior.value = 3",
    ] {
        assert!(load(wrong, "h100-sxm").unwrap_err().to_string().contains("mine.toml"), "{wrong}");
    }
}
