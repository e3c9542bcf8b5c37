//! How the benchmark launches its calls: threads, CUDA graphs and registered buffers.

use crate::*;

fn small(overrides: &str) -> Prediction {
    on("h100-sxm", &format!("case.nodes=1 case.size=1K {overrides}"))
}

fn says(result: &Prediction, words: &str) -> bool {
    result.notes.iter().any(|note| note.contains(words))
}

#[test]
fn one_thread_for_eight_gpus_sets_a_floor_that_graphs_remove() {
    let (plain, threaded) = (small(""), small("case.gpus_per_thread=8"));
    assert_within(threaded.time_us / 8.0, 3.0..=6.0);
    assert!(threaded.time_us > 2.0 * plain.time_us);
    assert!(says(&threaded, "launches 8 GPUs in turn") && !says(&plain, "enqueues"));
    assert_eq!(small("case.gpus_per_thread=8 case.cuda_graphs=true").time_us, plain.time_us);
    assert_eq!(small("case.gpus_per_thread=8 case.size=1G").time_us, small("case.size=1G").time_us);
    assert!(complaint(&site_hardware(), "case.gpus_per_thread=3").contains("does not divide"));
}

#[test]
fn registered_buffers_are_flagged_and_may_reach_the_ceiling() {
    for (buffers, flag) in [("registered", "-R 1"), ("symmetric", "-R 2")] {
        let result = small(&format!("case.size=64M case.buffers={buffers}"));
        assert!(says(&result, flag), "{:?}", result.notes);
        assert_eq!(result.high_gbs, result.ceiling_gbs);
    }
    let plain = small("case.size=64M");
    assert!(plain.high_gbs < plain.ceiling_gbs);
}

#[test]
fn a_log_gives_its_launch() {
    let ranks: String = (0..4)
        .map(|rank| format!("#  Rank {rank} Group 0 Pid 7 on a device {rank} [0x1{rank}] NVIDIA H100 80GB HBM3\n"))
        .collect();
    let log = |command: &str, gpus: usize, graph: usize| {
        let text = format!(
            "{command}\n# nThread {} nGpus {gpus} minBytes 1024 maxBytes 1024 step: 2(factor) warmup iters: 5 iters: 20 agg iters: 1 validation: 1 graph: {graph}\n\
             # Using devices\n{ranks}\
             #  size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n\
             1024 256 float sum -1 20.48 0.05 0.08 0 20.48 0.05 0.08 0\n",
            4 / gpus
        );
        railcast::import_texts(&[("all_reduce.log", &text)], &Options::default()).unwrap().scenario
    };
    assert!(log("", 4, 0).contains("gpus_per_thread = 4"));
    assert!(log("", 1, 1).contains("cuda_graphs = true"));
    assert!(log("$ ./all_reduce_perf -t 4 -R2", 1, 0).contains("buffers = \"symmetric\""));
    let plain = log("$ ./all_reduce_perf -t 4 -R 0", 1, 0);
    assert!(["gpus_per_thread", "cuda_graphs", "buffers"].iter().all(|key| !plain.contains(key)));
}
