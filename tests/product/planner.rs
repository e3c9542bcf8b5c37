//! What NCCL and the vendors' builds of it choose.

use crate::*;

fn choice(result: &Prediction) -> String {
    format!("{}/{}", result.algorithm, result.protocol)
}

/// The first line of each file lists NCCL's choices, each from a power of two on.
#[test]
fn the_choices_are_nccls_on_awkward_systems() {
    let files = Vec::from_iter(std::fs::read_dir("tests/cases/planner").unwrap());
    assert!(files.len() >= 9);
    for path in files.into_iter().map(|file| file.unwrap().path()) {
        let text = std::fs::read_to_string(&path).unwrap();
        let steps = text.split(';').next().unwrap().split(" 2^").skip(1);
        let steps: Vec<_> = steps.map(|step| step.split_once(':').unwrap()).collect();
        for result in try_by(Engine::Flow, &text, "").unwrap() {
            let applies =
                |step: &&(&str, &str)| 1 << step.0.parse::<u32>().unwrap() <= result.size_bytes;
            let expected = steps.iter().rfind(applies).unwrap().1;
            assert_eq!(choice(&result), expected, "{path:?} at {}", result.size_bytes);
        }
    }
}

#[test]
fn sharp_serves_all_gather_and_reduce_scatter_in_every_engine() {
    let text = std::fs::read_to_string("tests/cases/planner/sharp-gather.toml").unwrap();
    for op in ["all_gather", "reduce_scatter"] {
        for algorithm in ["nvls", "collnetdirect"] {
            let overrides =
                format!("case.op={op} case.nodes=4 case.sizes=['8M'] case.algorithm={algorithm}");
            // The slice engine first proves that the schedule does its operation.
            let [flow, slice, packet] = [Engine::Flow, Engine::Slice, Engine::Packet]
                .map(|engine| by(engine, &text, &overrides));
            assert_eq!(flow.algorithm.to_lowercase(), algorithm);
            assert_within(flow.time_us / slice.time_us, 0.8..=1.25);
            assert_within(packet.time_us / slice.time_us, 0.8..=1.25);
        }
    }
}

#[test]
fn eight_nics_of_two_ports_are_eight_of_twice_the_rate_and_near_sixteen_of_one() {
    for op in ["all_reduce", "all_gather", "alltoall"] {
        let [paired, doubled, single] = [
            "rails.count=8 rails.ports=2 rails.rate=200G",
            "rails.count=8 rails.rate=400G",
            "rails.count=16 rails.rate=200G",
        ]
        .map(|nics| on("h100-sxm", &format!("case.op={op} case.nodes=4 {nics}")).busbw_gbs);
        assert_within(paired / doubled, 0.98..=1.02);
        // Sixteen NICs get twice the channels, and NCCL's sends do not load them all.
        assert_within(paired / single, if op == "alltoall" { 1.0..=2.0 } else { 0.9..=1.0 });
    }
}

#[test]
fn the_tuner_of_aws_chooses_on_efa_alone() {
    let at = |link: &str, size: &str| {
        choice(&on("h100-sxm", &format!("case.nodes=8 case.size={size} rails.link={link}")))
    };
    assert_eq!([at("efa", "1K"), at("efa", "512M")], ["Tree/LL128", "Ring/LL128"]);
    assert_eq!(at("ib", "1K"), "Tree/LL");
}

#[test]
fn rccl_sums_small_calls_on_one_node_in_two_steps() {
    let at = |size: &str| on("mi300x", &format!("case.nodes=1 case.size={size}")).algorithm;
    assert_eq!([at("64K"), at("1G")], ["AllPairs", "Ring"]);
}

#[test]
fn ll_fills_a_chain_no_slower_as_its_chunks_grow() {
    let on_chain = |gpus: usize, size: &str| {
        let settings = "case.env.NCCL_PROTO=LL case.env.NCCL_MAX_NCHANNELS=1";
        let case =
            format!("case.op=broadcast case.nodes=1 case.gpus_per_node={gpus} case.size={size}");
        on("h100-sxm", &format!("{case} {settings}")).time_us
    };
    let [small, large] = ["4K", "32K"].map(|size| on_chain(8, size) - on_chain(2, size));
    assert_within(large / small, 0.95..=1.05);
}
