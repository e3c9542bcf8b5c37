//! Nodes as data, and the faults that live in them.

use railcast::Engine::{Flow, Packet, Slice};

use crate::*;

#[test]
fn each_pcie_server_names_the_link_that_binds() {
    let bound = |name: &str| -> Vec<String> {
        shipped(&format!("nodes/{name}"), Flow)
            .into_iter()
            .map(|result| format!("{} {}", result.bottleneck.kind, result.bottleneck.name))
            .collect()
    };
    for (name, expected) in [
        ("pcie-single-root", &["pcie node 0, GPU", "pcie node 0, PCIe switch 0 to CPU 0"][..]),
        ("pcie-dual-root", &["node 0, ", "host node 0, CPU 0 to CPU 1"]),
        (
            "mlu370-single-root",
            &["pcie node 0, ", "pcie node 0, PCIe switch 0 to CPU 0", "nvlink node 0, GPU"],
        ),
        ("mlu370-dual-root", &["node 0, ", "host node 0, CPU 0 to CPU 1", "nvlink node 0, GPU"]),
    ] {
        let found = bound(name);
        assert!(
            found.iter().zip(expected).all(|(found, expected)| found.contains(expected)),
            "{name}: {found:?}"
        );
    }
}

#[test]
fn a_tree_gives_each_link_its_rate_whatever_the_numbering() {
    let busbw = |overrides: &str| on("v100s-pcie", &format!("case.nodes=1 {overrides}")).busbw_gbs;
    let one_switch = busbw("node.tree=[[[0,1,2,3]]]");
    assert_within(one_switch / 15.75, 0.8..=0.9);
    for (change, ratio) in [
        ("node.pcie=gen4", 2.0),
        ("node.pcie=x8", 0.5),
        ("node.pcie=5GT/sx16", 0.508),
        ("node.tree=[[[0,1,2,{holds=3,pcie='x4'}]]]", 0.25),
    ] {
        assert_within(
            busbw(&format!("node.tree=[[[0,1,2,3]]] {change}")) / one_switch / ratio,
            0.97..=1.03,
        );
    }
    assert_eq!(busbw("node.tree=[[[[0,2],[1,3]]]]"), busbw("node.tree=[[[[0,1],[2,3]]]]"));
    // Under ACS all four hops share the switch's link to the CPU, which the channels' pauses do not idle.
    assert_within(busbw("node.tree=[[[0,1,2,3]]] node.acs=true") / one_switch, 0.24..=0.27);
    let described = scenario("node = { gpu = 'mlu370-x8', tree = [[[0, 1, 2, 3, 'eth'], [4, 5]]] }\nnic = [{ name = 'eth' }]", "").describe().unwrap();
    assert_eq!((described.gpus, &described.tree[0][..]), (6, "[[0 1] [2 3] eth] [4 5]"));
    for (mistake, cause) in [
        ("node.tree=[[0,1,1]]", "GPU 1 twice"),
        ("node.tree=[[0,1]] node.gpus=3", "leaves out GPU 2"),
        ("node.tree=[0,1]", "one list for each CPU"),
        ("node.tree=[[0,'mlx5_9']]", "no NIC's name"),
        ("node.pcie=gen9", "not a PCIe link"),
        ("node.gpus=2 node.links=[[0,1,19]]", "more than its 18 links"),
        ("node.gpus=4 node.links=cube-mesh", "does not fit 4 GPUs"),
        ("node.interconnect=mesh node.nvlink_domain_nodes=2", "nvswitch"),
    ] {
        assert!(
            complaint(HOSTS.replace(", gpus = 1", "").as_str(), mistake).contains(cause),
            "{mistake}"
        );
    }
}

#[test]
fn direct_links_carry_what_their_wiring_allows() {
    let lone = |gpu: &str, overrides: &str| on(gpu, &format!("case.nodes=1 {overrides}"));
    // The cube mesh holds six rings, and its first four GPUs only four.
    let cube = lone("v100-sxm", "");
    assert_within(cube.busbw_gbs / 150.0, 0.72..=0.82);
    assert_within(lone("v100-sxm", "case.gpus_per_node=4").busbw_gbs / cube.busbw_gbs, 0.6..=0.7);
    // A bridge is quick for its pair, and no help beyond it.
    assert_eq!(
        lone("a100-pcie", "node.links=pairs case.gpus_per_node=2").bottleneck.kind,
        lone("a100-pcie", "node.links=[[0,1,12]] case.gpus_per_node=2").bottleneck.kind
    );
    assert!(lone("a100-pcie", "node.links=pairs case.gpus_per_node=2").busbw_gbs > 150.0);
    assert!(lone("a100-pcie", "node.links=pairs").busbw_gbs < 32.0);
}

#[test]
fn an_nvlink_domain_needs_no_nics_until_the_job_outgrows_it() {
    let [inside, across, exchange_inside, exchange_across] =
        &shipped("nodes/gb200-nvl72", Flow)[..]
    else {
        panic!("four cases")
    };
    assert!(
        inside.busbw_gbs > 800.0 && across.busbw_gbs > 650.0 && exchange_inside.busbw_gbs > 550.0
    );
    assert!(inside.explain.as_ref().unwrap().rail_bytes.iter().all(|&bytes| bytes == 0));
    assert_eq!(exchange_across.bottleneck.kind, "nic");
    assert!(
        exchange_across
            .ceiling_reason
            .starts_with("each NVLink domain must send 288 GiB through 72 x 50 GB/s")
    );
    let rack =
        "node = { gpu = 'gb200', nvlink_domain_nodes = 3 }\n[[case]]\nnodes = 3\nsize = '5M'";
    assert!(complaint(rack, "case.nodes=4").contains("need NICs"));
    for run in [
        "algorithm=ring",
        "algorithm=tree",
        "algorithm=nvlstree",
        "op=alltoall",
        "op=sendrecv",
        "op=gather",
    ] {
        by(Slice, rack, &format!("rails.count=4 case.nodes=4 case.{run}"));
    }
}

#[test]
fn nodes_and_nics_that_differ_go_at_the_pace_of_the_slowest() {
    let [alike, mixed] = &shipped("nodes/mixed-cluster", Flow)[..] else { panic!("two cases") };
    assert_within(alike.busbw_gbs, 180.0..=200.0);
    assert_within(mixed.busbw_gbs, 85.0..=100.0);
    assert!(mixed.ceiling_reason.starts_with("node 2 must receive"), "{}", mixed.ceiling_reason);
    let older =
        on("h100-sxm", "case.algorithm=ring node_group=[{nodes=[1],set={node.gpu='a100-sxm'}}]");
    assert_within(older.busbw_gbs / on("a100-sxm", "case.algorithm=ring").busbw_gbs, 0.9..=1.05);
    let ring = |nics: &str| on("h100-sxm", &format!("case.algorithm=ring {nics}")).busbw_gbs;
    assert_within(ring("nic=[{rate='400G'},{rate='200G'}]") / ring("rails.count=2"), 0.7..=0.77);
    assert_eq!(ring("nic=[{rate='200G',ports=2},{}]"), ring("rails.count=2"));
    assert_eq!(ring("nic=[{name='a'},{name='b'}] case.env.NCCL_IB_HCA=a"), ring("rails.count=1"));
    assert_eq!(ring("nic=[{},{link='tcp'}]"), ring("rails.count=1"));
    assert_eq!(ring("nic=[{rate='100G'},{rate='200G'}] rails.rate=400G"), ring("rails.count=2"));
    assert!(
        complaint(HOSTS, "node_group=[{nodes=['0-3'],set={}},{nodes=2,set={}}]")
            .contains("node 2 twice")
    );
    assert!(
        complaint(HOSTS, "node_group=[{nodes=0,set={fabric.mtu=1024}}]").contains("may set only")
    );
}

#[test]
fn each_fault_in_a_node_costs_what_its_mechanism_does() {
    let with = |case: &str, fault: &str| on("h100-sxm", &format!("{case} fault=[{fault}]"));
    for (case, fault, share, kind) in [
        ("case.algorithm=ring", "{kind='tcp-fallback',node=1}", 0.02..=0.1, "nic"),
        ("case.algorithm=ring", "{kind='gdr-off'}", 0.3..=0.6, "pcie"),
        ("case.algorithm=ring", "{kind='acs',node=0}", 0.45..=0.8, "pcie"),
        ("case.algorithm=ring", "{kind='wrong-nic'}", 0.05..=0.3, "host"),
        ("case.algorithm=ring", "{kind='pcie-degraded',node=1}", 0.45..=0.65, "pcie"),
        ("case.nodes=1", "{kind='nvls-off'}", 0.74..=0.8, "nvlink"),
        ("case.algorithm=ring", "{kind='straggler',node=1,gpu=3,slowdown=4}", 0.2..=0.3, "channel"),
        (
            "case.algorithm=ring library.name=textbook",
            "{kind='straggler',node=1,slowdown=4}",
            0.24..=0.27,
            "latency",
        ),
    ] {
        let (healthy, faulty) = (with(case, ""), with(case, fault));
        assert!(
            share.contains(&(faulty.busbw_gbs / healthy.busbw_gbs)),
            "{fault}: {} of {}",
            faulty.busbw_gbs,
            healthy.busbw_gbs
        );
        assert_eq!(faulty.bottleneck.kind, kind, "{fault}");
    }
    assert_within(
        with("", "{kind='straggler',node=1,delay='5ms'}").time_us - with("", "").time_us,
        4999.9..=5000.1,
    );
    assert!(
        complaint(HOSTS, "fault=[{kind='nvls-off',at='1ms'}]").contains("not a key of `nvls-off`")
    );
    assert!(complaint(HOSTS, "fault=[{kind='acs',node=5}]").contains("node 5"));
}

#[test]
fn a_fault_in_a_node_can_strike_mid_run_in_every_engine() {
    for kind in ["tcp-fallback", "gdr-off", "acs", "wrong-nic", "pcie-degraded", "straggler"] {
        let time = |engine, when: &str| {
            by(
                engine,
                &site_hardware(),
                &format!(
                    "case.algorithm=ring case.size=512M fault=[{{kind='{kind}',at='{when}'}}]"
                ),
            )
            .time_us
        };
        let (never, early, late) = (time(Flow, "1s"), time(Flow, "1us"), time(Flow, "2ms"));
        assert!(never <= late && late <= early, "{kind}: {never} {late} {early}");
        assert!(early > 1.05 * never || kind == "gdr-off", "{kind}");
        assert_within(time(Packet, "1us") / early, 0.8..=1.2);
    }
}
