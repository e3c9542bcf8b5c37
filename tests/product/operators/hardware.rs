//! What files show of the hardware beats the usual server.

use super::*;

const EIGHT: [usize; 8] = [0, 1, 2, 3, 4, 5, 6, 7];

#[test]
fn a_debug_log_places_the_nics() {
    case(6).run("check . --set rails.rate=200G").gives("healthy slow");
    let nics = ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"];
    let gather = |hosts, gpus, count, busbw| {
        run("all_gather", hosts, gpus, busbw).using(&nics[..count], "IB", true).log()
    };
    check(&[&gather("a b", 2, 2, 47.0)], "--set rails.rate=200G").gives("healthy");
    check(&[&gather("a b", 4, 2, 94.0), &gather("c d", 4, 2, 47.0)], "").gives("healthy slow");
    let channels = "16 coll channels, 0 collnet channels, 0 nvls channels, 16 p2p channels, 2 p2p channels per peer";
    let no_nvls = run("all_reduce", "a", 8, 365.0).info(channels).log();
    check(&[&no_nvls], "").gives("healthy").says("Ring Simple").says("its log shows no NVLS");
}

#[test]
fn a_true_file_makes_no_answer_worse() {
    case(7)
        .run("check .")
        .gives("healthy")
        .says("NVLSTree Simple NIC, 100% busy node 0, mlx5_bond_0");
    case(7)
        .run("check run.log")
        .gives("healthy")
        .says("NVLSTree Simple NIC, 100% busy node 0, mlx5_bond_0");
    for (nics, link, busbw, in_matrix) in [
        (&["mlx5_bond_0"][..], "RoCE", 90.0, &EIGHT[..]),
        (&["mlx5_0", "mlx5_1", "mlx5_4", "mlx5_5"], "IB", 350.0, &EIGHT),
        (&["rdma0", "rdma1"], "RoCE", 176.0, &[0, 4]),
    ] {
        let log = run("all_reduce", "a b", 8, busbw).using(nics, link, true).log();
        check(&[&log], "").gives("healthy");
        check(&[&log, &matrix(8, "NV18", in_matrix)], "").gives("healthy");
    }
}

#[test]
fn gpus_are_known_by_name_or_named_as_unknown() {
    case(8).run("check a800-topo.txt a800.log").gives("healthy");
    case(8).run("check h200-nvl-topo.txt h200-nvl.log").gives("healthy");
    let slower = run("all_reduce", "ga", 4, 280.0).on("NVIDIA H200 NVL").log();
    check(&[&case(8).read("h200-nvl-topo.txt"), &slower], "")
        .gives("undecided")
        .says("no measured system has this GPU");
    case(8).run("check gb10.log").gives("undecided").says("node.gpu gb10");
    for (product, model) in [
        ("Tesla V100-SXM2-32GB", "v100-sxm"),
        ("Tesla V100S-PCIE-32GB", "v100s-pcie"),
        ("NVIDIA A800 80GB PCIe", "a800-pcie"),
        ("AMD Instinct MI325X", "mi325x"),
        ("AMD Instinct MI250X", "mi250x"),
        ("NVIDIA GeForce RTX 4090", "rtx-4090"),
    ] {
        ask("import", &[&run("all_reduce", "a", 2, 10.0).on(product).log()], "")
            .says(&format!("gpu = \"{model}\""));
    }
    for product in ["NVIDIA GeForce RTX 4070", "NVIDIA RTX A1000"] {
        let log = run("all_reduce", "a", 2, 1.0).on(product).log();
        check(&[&log], "").gives("undecided").says(product).says("--models");
    }
    check(&[&run("all_reduce", "a", 2, 1.0).on("Imaginary Z9").log()], "")
        .exits(2)
        .says("Imaginary Z9")
        .says("--models");
    // A known GPU with fewer links than its model has lost some.
    let few_links = [matrix(8, "NV12", &[]), run("all_reduce", "a", 8, 300.0).log()];
    check(&[&few_links[0], &few_links[1]], "")
        .gives("slow")
        .says("12 NVLinks, where its model has 18");
    // At half its speed, even a GPU that nobody has measured is slow.
    let halved = run("all_reduce", "a", 8, 75.0).on("NVIDIA A800-SXM4-80GB").log();
    check(&[&matrix(8, "NV8", &[]), &halved], "").gives("slow");
}

#[test]
fn a_gpu_counts_as_measured_if_a_healthy_system_has_it() {
    let gpu_of = |file: std::io::Result<fs::DirEntry>| {
        let system: toml::Table =
            fs::read_to_string(file.unwrap().path()).unwrap().parse().unwrap();
        system["node"]["gpu"].as_str().unwrap().to_owned()
    };
    let measured: Vec<String> =
        fs::read_dir("validation/measured/healthy").unwrap().map(gpu_of).collect();
    let models: toml::Table = include_str!("../../../models/gpus.toml").parse().unwrap();
    for (name, gpu) in models["gpu"].as_table().unwrap() {
        assert_eq!(gpu.get("is_measured").is_some(), measured.contains(name), "{name}");
    }
}

#[test]
fn a_pasted_matrix_and_plain_nvidia_smi_are_read() {
    case(9).run("import fused.txt").exits(0).says("8 GPUs, 8 NICs");
    case(9).run("import with-plain-smi.txt").says("gpu = \"b200\"");
    let clean = matrix(8, "NV18", &EIGHT);
    let scenario =
        |text: &str| ask("import", &[text], "").json["scenario"].as_str().unwrap().to_owned();
    for (tabbed, fused) in
        [("NV18\tNV18", "NV18NV18"), ("NODE\tSYS", "NODESYS"), ("PIX\tNODE", "PIXNODE")]
    {
        assert_eq!(scenario(&clean.replace(tabbed, fused)), scenario(&clean), "{fused}");
    }
    let plain =
        case(9).read("with-plain-smi.txt").replace("NVIDIA B200       ", "NVIDIA H200       ");
    assert!(scenario(&plain).contains("gpu = \"h200-sxm\""));
}

#[test]
fn other_hosts_on_the_fabric_are_no_gpu_nodes() {
    case(10).run("check .").gives("healthy");
    let log = |busbw| run("all_reduce", "gpu1 gpu2", 8, busbw).log();
    for hosts in [
        &[("a-login", 1), ("b-nfs", 2), ("c-head", 1), ("gpu1", 8), ("gpu2", 8)][..],
        &[("gpu1", 8), ("gpu3", 8), ("storage", 2)],
        &[("localhost", 16), ("gpu1", 8), ("head", 1)],
    ] {
        check(&[&ibnetdiscover(hosts), &log(480.0)], "").gives("healthy");
        check(&[&ibnetdiscover(hosts), &log(240.0)], "").gives("slow");
    }
}

#[test]
fn nvlink_between_nodes_is_read_and_obeyed() {
    case(16).run("check mnnvl.log --set rails.count=4 --set rails.rate=800G").gives("healthy");
    case(16).run("check switched-off.toml").gives("healthy").targets("impossible");
    case(16)
        .run("check domain-unsaid.toml")
        .targets("undecided")
        .says("node.nvlink_domain_nodes=18");
    case(16).run("check connectx-8.toml").targets("marginal");

    let trays = |busbw| run("all_reduce", "t1 t2", 4, busbw).on("NVIDIA GB200");
    check(&[&trays(830.0).log()], "").gives("healthy");
    let slurm = "BlockName=rack1 Nodes=t[1-18]\nBlockSizes=18\n";
    check(&[slurm, &trays(330.0).log()], "").gives("slow");
    check(
        &[slurm, &trays(330.0).after("export NCCL_MNNVL_ENABLE=0").log()],
        "--set rails.count=4 --set rails.rate=400G",
    )
    .gives("healthy");
    let stated = |keys| {
        format!(
            "node = {{ {keys} }}\nrails = {{ count = 4, rate = '400G' }}\ncase = [{{ nodes = 18, target_gbs = 830 }}]"
        )
    };
    let answer = |keys| Folder::of(&[("site.toml", &stated(keys))]).run("check site.toml");
    answer("gpu = 'gb200', nvlink_domain_nodes = 1")
        .targets("impossible")
        .says("takes node.nvlink_domain_nodes=");
    answer("machine = 'gb200-nvl72'").targets("marginal");
}

#[test]
fn every_machine_runs_and_a_key_beats_it() {
    let models: toml::Table = include_str!("../../../models/machines.toml").parse().unwrap();
    for (name, machine) in models["machine"].as_table().unwrap() {
        let text = format!("node.machine = '{name}'\ncase = [{{ nodes = 2, size = '1G' }}]");
        let described = |overrides| crate::scenario(&text, overrides).describe().unwrap();
        assert_eq!(
            described("").rails.len() as i64,
            machine["nics"]["value"].as_integer().unwrap(),
            "{name}"
        );
        assert_eq!(described("rails.count=1").rails.len(), 1, "{name}");
        assert!(crate::scenario(&text, "").predict().unwrap().results[0].busbw_gbs > 0.0, "{name}");
    }
    assert!(crate::complaint("node.machine = 'dgx-h101'\n[[case]]", "").contains("dgx-h100"));
    let log = run("all_reduce", "a b", 8, 340.0).log();
    check(&[&log], "--set node.machine=dgx-h100").gives("slow");
}

#[test]
fn a_port_that_is_down_or_unlisted_may_be_a_rail() {
    let (layout, all_up) = (case(9).read("fused.txt"), ibstat(8, 400));
    let (up, rest) = all_up.split_at(all_up.find("CA 'mlx5_4'").unwrap());
    let half_down = up.to_owned() + &rest.replace("Active", "Down").replace("400", "10");
    let log = |busbw| run("all_reduce", "a b c d", 8, busbw).log();
    check(&[&log(185.0), &half_down], "").gives("undecided").says("mlx5_7 may be meant as rails");
    check(&[&log(185.0), &half_down, &layout], "").gives("undecided");
    ask("diagnose", &[&log(185.0), &half_down], "").says("these ports are down");
    for two_hosts in [all_up.clone() + &half_down, half_down.clone() + &all_up] {
        check(&[&log(185.0), &two_hosts], "").gives("slow").says("both as active and as down");
    }
    let one = ibstat(1, 400);
    for some in [format!("$ ibstat mlx5_0\n{one}"), format!("{one}...\n")] {
        check(&[&log(340.0), &some], "").gives("healthy");
        check(&[&log(46.0), &some], "").gives("undecided");
    }
    check(&[&log(340.0), &one, &layout], "").gives("healthy");
    check(&[&log(46.0), &one], "").gives("healthy");
}

#[test]
fn the_nics_that_nccl_saw_make_no_target_impossible() {
    let log = run("all_reduce", "a b c d", 8, 46.0).using(&["mlx5_0"], "IB", true).log();
    let table = "nodes,GPUs per node,all_reduce target\n4,8,350\n";
    check(&[&log, table], "").targets("undecided").says("NICs for only 1 of 8 GPUs");
    check(&[&log, table, &ibstat(1, 400)], "").targets("impossible");
}

#[test]
fn cards_may_have_plain_ethernet_and_slower_slots() {
    let cards = |hosts, gpus, busbw| run("all_reduce", hosts, gpus, busbw).on("NVIDIA L40S").log();
    check(&[&cards("a b", 1, 2.85)], "").gives("undecided");
    check(&[&cards("a b", 1, 2.85), &ibstat(1, 25)], "").gives("healthy");
    check(&[&cards("a", 2, 11.0), &matrix(2, "PIX", &[])], "")
        .gives("undecided")
        .says("`nvidia-smi -q`");
}
