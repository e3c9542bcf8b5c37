//! The textbook's and HCCL's algorithms: that they are right, and take what their formulas say.

use railcast::Engine::{Flow, Packet, Slice};

use crate::*;

const SIZE: f64 = (1 << 27) as f64;
/// In microseconds: a step, with its two cables and one switch; a byte on a link; a byte through memory.
const ALPHA: f64 = 50.0 + 0.2 + 0.35;
const BETA: f64 = 4122.0 / 4096.0 / 50e3;
const MEMORY: f64 = 1.0 / 200e3;
const IDEAL: &str =
    "library.host_costs=false library.startup=50us library.merge_rate=200GB/s case.size=128M";
const ASCEND: &str =
    "node = { gpu = 'ascend-950', gpus = 4 }\n[[case]]\nop = 'all_gather'\nsize = '1G'";

/// The slice engine first proves that every rank ends with the right data.
fn prove(text: &str, overrides: &str) {
    try_by(Slice, text, overrides).unwrap_or_else(|error| panic!("{overrides}: {error}"));
}

/// Uneven parts, some of them empty.
fn splits(ranks: usize, salt: usize) -> String {
    format!("{:?}", (0..ranks).map(|rank| (rank * 7 + salt) % 5).collect::<Vec<_>>())
        .replace(' ', "")
}

#[test]
fn every_algorithm_is_right_for_2_to_33_ranks() {
    let all = [
        (
            "textbook",
            "ring halving-doubling direct",
            "all_reduce all_gather reduce_scatter broadcast reduce",
        ),
        ("textbook", "tree", "all_reduce broadcast reduce"),
        ("textbook", "butterfly parameter-server", "all_reduce"),
        ("textbook", "direct", "alltoall alltoallv sendrecv gather scatter"),
        (
            "hccl",
            "mesh nhr halving-doubling",
            "all_reduce all_gather reduce_scatter broadcast reduce",
        ),
        ("hccl", "concurrent", "all_reduce all_gather reduce_scatter alltoall alltoallv"),
        ("nccl", "ring", "all_reduce all_gather reduce_scatter broadcast reduce alltoallv"),
        ("nccl", "tree", "all_reduce"),
        ("nccl", "pat", "all_gather reduce_scatter"),
    ];
    for (library, algorithms, ops) in all {
        let mut text = format!(
            "node = {{ gpu = 'h100-sxm', gpus = 1 }}\nrails.count = 1\nlibrary.name = '{library}'\n"
        );
        for (ranks, algorithm) in (2..=33)
            .flat_map(|ranks| algorithms.split(' ').map(move |algorithm| (ranks, algorithm)))
        {
            let shape = match algorithm {
                "concurrent" => format!(
                    "set = {{ node.gpu = 'ascend-950', node.gpus = {ranks}, rails.count = {} }}",
                    2 * ranks
                ),
                _ => format!("nodes = {ranks}\nservers = {}", 1 + ranks % 3),
            };
            for op in ops.split(' ') {
                let case = format!(
                    "[[case]]\nop = '{op}'\nalgorithm = '{algorithm}'\n{shape}\nsizes = [5, 100003]\n"
                );
                let lists: Vec<String> = (0..ranks).map(|rank| splits(ranks, rank)).collect();
                text += &match op {
                    "all_gather" | "reduce_scatter" if algorithm != "pat" => {
                        format!("{case}{case}splits = {}\n", lists[0])
                    }
                    "alltoallv" => {
                        format!("{case}skew = 1\n{case}splits = [{}]\n", lists.join(","))
                    }
                    _ => case,
                };
            }
        }
        prove(&text, "");
    }
}

#[test]
fn two_levels_loops_cut_messages_and_averages_are_right() {
    for (nodes, gpus) in [(2, 2), (3, 4), (5, 3), (4, 8)] {
        let shape = format!(
            "node.gpus={gpus} case.nodes={nodes} case.size=20000003 library.env.HCCL_BUFFSIZE=8 library.message=1M case.redop=avg"
        );
        for algorithm in ["nhr", "halving-doubling"] {
            for op in ["all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce"] {
                let overrides = format!("{shape} case.algorithm={algorithm} case.op={op}");
                assert_eq!(by(Slice, ASCEND, &overrides).algorithm, format!("mesh+{algorithm}"));
            }
            prove(
                ASCEND,
                &format!(
                    "{shape} case.algorithm={algorithm} case.splits={}",
                    splits(nodes * gpus, 0)
                ),
            );
        }
        for algorithm in ["ring", "tree", "parameter-server"] {
            prove(
                ASCEND,
                &format!(
                    "{shape} library.name=textbook case.op=all_reduce case.algorithm={algorithm} case.servers=2 fabric.nodes={nodes}"
                ),
            );
        }
    }
}

#[test]
fn each_algorithm_meets_its_formula() {
    let gamma = 3.0 * MEMORY;
    for ranks in [2usize, 5, 8, 12, 15, 16, 33] {
        let (p, steps, q) = (
            ranks as f64,
            f64::from(ranks.next_power_of_two().ilog2()),
            f64::from(1 << ranks.ilog2()),
        );
        let rest = SIZE * (p - 1.0) / p;
        let doubling = 2.0 * steps * ALPHA + 2.0 * rest * BETA + rest * gamma;
        let folded = (2.0 * q.log2() + 2.0) * ALPHA
            + (2.0 * (q - 1.0) / q + 2.0) * SIZE * BETA
            + ((q - 1.0) / q + 1.0) * SIZE * gamma;
        let server = |m: f64| {
            2.0 * ALPHA + 2.0 * SIZE * BETA * (p / m).max(1.0) + SIZE * gamma * (p - 1.0) / m
        };
        let mut formulas = vec![
            (
                "textbook ring all_reduce",
                2.0 * (p - 1.0) * ALPHA + 2.0 * rest * BETA + rest * gamma,
            ),
            ("textbook ring all_gather", (p - 1.0) * ALPHA + rest * BETA),
            ("textbook direct alltoall", ALPHA + rest * BETA),
            ("hccl nhr all_gather", steps * ALPHA + rest * BETA),
            ("hccl nhr reduce_scatter", steps * ALPHA + rest * BETA + rest * gamma),
            ("hccl nhr all_reduce", doubling),
            ("hccl halving-doubling all_reduce", if p == q { doubling } else { folded }),
            ("textbook halving-doubling all_reduce", if p == q { doubling } else { folded }),
            ("textbook parameter-server all_reduce library.merge_width=2", server(1.0)),
            (
                "textbook parameter-server all_reduce library.merge_width=2 case.servers=4",
                server(4.0),
            ),
        ];
        if p == q {
            formulas.push((
                "textbook butterfly all_reduce",
                steps * (ALPHA + SIZE * BETA + SIZE * gamma),
            ));
            formulas.push(("textbook halving-doubling all_gather", steps * ALPHA + rest * BETA));
        }
        for (run, expected) in formulas {
            let [library, algorithm, op] = run.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                unreachable!()
            };
            let overrides = format!(
                "{IDEAL} library.name={library} case.algorithm={algorithm} case.op={op} case.nodes={ranks}"
            );
            let time = by(Flow, HOSTS, &overrides).time_us;
            assert!(
                (time / expected - 1.0).abs() < 0.01,
                "{run} on {ranks}: {time} against {expected}"
            );
        }
    }
}

#[test]
fn a_mesh_meets_its_formula_and_a_part_of_one_gets_only_its_own_links() {
    for ranks in [2, 4, 8] {
        let (p, on_mesh) = (
            f64::from(ranks),
            format!(
                "{IDEAL} node.gpus=8 case.gpus_per_node={ranks} case.algorithm=mesh library.merge_width=2"
            ),
        );
        let (sending, adding) = (50.0 + SIZE / 56e3 / p, SIZE * 3.0 * MEMORY * (p - 1.0) / p);
        for (op, expected) in [
            ("all_gather", sending),
            ("reduce_scatter", sending + adding),
            ("all_reduce", 2.0 * sending + adding),
        ] {
            assert_within(
                by(Flow, ASCEND, &format!("{on_mesh} case.op={op}")).time_us / expected,
                0.99..=1.01,
            );
        }
    }
}

#[test]
fn fifteen_ranks_halve_and_double_about_twice_as_slowly_as_sixteen() {
    let time = |nodes: usize| {
        by(Flow, HOSTS, &format!("library.name=textbook case.algorithm=halving-doubling case.size=1G case.nodes={nodes}")).time_us
    };
    assert_within(time(15) / time(16), 1.9..=2.1);
}

#[test]
fn mesh_and_fabric_at_once_beat_either_and_the_best_split_follows_their_rates() {
    let [mesh, nhr, both] = &shipped("nodes/ascend-950", Flow)[..] else { panic!("three cases") };
    assert!(both.busbw_gbs > 1.04 * mesh.busbw_gbs.max(nhr.busbw_gbs));
    assert_within(
        both.split.as_ref().unwrap().best_busbw_gbs / (mesh.busbw_gbs + nhr.busbw_gbs),
        0.98..=1.0,
    );
    assert_eq!(both.split.as_ref().unwrap().mesh_share, 37.0 / 62.0);
    for (gpus, rails) in [(4, 16), (4, 4), (2, 8), (8, 8)] {
        let run = |split: &str| {
            by(
                Flow,
                ASCEND,
                &format!(
                    "library.host_costs=false node.gpus={gpus} rails.count={rails} case.algorithm=concurrent {split}"
                ),
            )
        };
        let (mesh, clos) = (f64::from(gpus - 1), f64::from(rails / gpus));
        let swept = (1..100)
            .map(|percent| (run(&format!("library.split={percent}%")).time_us, percent))
            .min_by(|a, b| a.0.total_cmp(&b.0));
        for found in [f64::from(swept.unwrap().1) / 100.0, run("").split.unwrap().best_mesh_share] {
            assert_within(found - mesh / (mesh + clos), -0.01..=0.01);
        }
    }
}

#[test]
fn hccl_chooses_and_splits_by_its_rules() {
    let chosen = |overrides: &str| by(Flow, ASCEND, overrides);
    assert_eq!(chosen("case.size=2097152").algorithm, "mesh");
    assert_eq!(chosen("case.size=2097156").algorithm, "concurrent");
    assert_eq!(chosen("node.gpus=8").algorithm, "mesh");
    assert_eq!(chosen("node.gpu=ascend-910b").algorithm, "mesh");
    assert_eq!(chosen("case.nodes=2").algorithm, "mesh+nhr");
    assert_eq!(chosen("case.nodes=2 case.size=4M").algorithm, "nhr");
    for (setting, share) in
        [("engine=ccu", 11.0 / 21.0), ("engine=other", 3.0 / 7.0), ("split=1:3", 0.25)]
    {
        assert_eq!(chosen(&format!("library.{setting}")).split.unwrap().mesh_share, share);
    }
    // Half of each rank's 1000 bytes, rounded down to 384, leaves 616 for each of NHR's three blocks.
    let rounded = chosen("case.size=4000 case.algorithm=concurrent library.split=0.5");
    assert_eq!(rounded.explain.unwrap().rail_bytes.iter().sum::<u64>(), 4 * 3 * 616);
    // Each loop starts afresh: 1 GiB takes 6 of them with 200 MB, and 64 with 16.
    let looped = |scratch: u32| {
        chosen(&format!(
            "case.algorithm=mesh library.startup=1ms library.env.HCCL_BUFFSIZE={scratch}"
        ))
        .time_us
    };
    assert_within(looped(16) - looped(200), 57_999.0..=58_001.0);
    assert!(
        complaint(ASCEND, "case.nodes=2 case.algorithm=concurrent")
            .contains("it can by mesh, nhr, halving-doubling")
    );
}

#[test]
fn the_classic_experiments_come_out_as_their_arithmetic_says() {
    let times = |name: &str| {
        shipped(&format!("experiments/{name}"), Flow)
            .iter()
            .map(|result| result.time_us)
            .collect::<Vec<_>>()
    };
    let start_up = times("start-up");
    assert_within((start_up[0] - start_up[1]) / 255.0, 3.0..=20.0);
    let [depth, width] =
        &times("depth-and-width").chunks(5).map(<[f64]>::to_vec).collect::<Vec<_>>()[..]
    else {
        panic!("ten cases")
    };
    for (step, count) in [2.0, 4.0, 8.0, 16.0].into_iter().enumerate() {
        assert_within(depth[step + 1] / depth[0] / count, 0.98..=1.02);
        assert_within(width[0] / width[step + 1] / count, 0.95..=1.02);
    }
    // Sixteen blocks move 17 through memory in one pass, and 45 two at a time. Small ones stay in the cache.
    let merge = times("merge");
    assert_within(merge[15] / merge[7], 2.3..=45.0 / 17.0);
    assert_within(merge[7] / 100.0 / merge[6], 4.0..=5.0);
    let mut many = options("");
    many.seeds = Some(401);
    let waits = Scenario::from_file("scenarios/experiments/slowest-of-n.toml", many)
        .unwrap()
        .predict()
        .unwrap()
        .results;
    for (result, senders) in waits.iter().zip([1.0, 2.0, 4.0, 8.0, 16.0]) {
        let median = -100.0 * (1.0 - 0.5f64.powf(1.0 / senders)).ln();
        assert_within(result.time_us - median, 0.0..=40.0);
    }
    let counters: Vec<_> = shipped("experiments/incast", Packet)
        .into_iter()
        .map(|result| result.counters.unwrap())
        .collect();
    assert!(counters.iter().all(|counters| counters.drops == 0));
    assert!(
        counters[2].cnps > 0
            && counters[3].cnps == 0
            && counters[3].pause_us > counters[2].pause_us
    );
}

#[test]
fn a_comparison_finds_the_crossover_and_what_the_librarys_choice_loses() {
    let mut comparing = options("");
    comparing.compare_algorithms = true;
    let report = Scenario::from_file("scenarios/experiments/all-reduce-16.toml", comparing.clone())
        .unwrap()
        .predict()
        .unwrap();
    let sizes = &report.comparisons[0].sizes;
    assert_eq!((sizes[0].algorithms.len(), sizes[0].chosen.as_str()), (6, "ring"));
    assert!(sizes[0].loss_percent > 300.0 && sizes[5].loss_percent < 1.0);

    let sweep = railcast::SizeSweep::new("16", "16G", 32).unwrap();
    let site =
        Scenario::from_text(&site_hardware(), comparing).unwrap().predict_sizes(&sweep).unwrap();
    let (contest, crossovers) = (&site.comparisons[0].sizes[6], &site.comparisons[0].crossovers);
    assert_eq!(
        (crossovers[0].from.as_str(), crossovers[crossovers.len() - 1].to.as_str()),
        ("Tree", "NVLSTree")
    );
    assert!(railcast::Render::to_text(&site).contains("overtakes"));
    assert_eq!(
        contest.algorithms.iter().map(|entrant| entrant.algorithm.as_str()).collect::<Vec<_>>(),
        ["Tree", "Ring", "NVLSTree"]
    );
    assert_eq!(contest.algorithms[1].busbw_gbs, on_site("case.algorithm=ring").busbw_gbs);
}
