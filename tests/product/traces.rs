//! Traces as a job's workload. Every trace here is made up.

use std::io::Write;

use prost::Message;
use railcast::{GroupVerdict, Render, Step};
use serde_json::{Value, json};

use crate::*;

const SITE: &str = "node.gpu = 'h100-sxm'\nrails = { count = 8, rate = '400G' }";
const GIB: u64 = 1 << 30;

fn try_replay(files: &[impl AsRef<[u8]>], overrides: &str) -> railcast::Result<Step> {
    let folder = tempfile::tempdir().unwrap();
    for (place, bytes) in files.iter().enumerate() {
        std::fs::write(folder.path().join(format!("rank{place:03}")), bytes).unwrap();
    }
    scenario(SITE, overrides).replay(&[folder.path().into()])
}

fn replay(file: impl AsRef<[u8]>, overrides: &str) -> Step {
    try_replay(&[file], overrides).unwrap()
}

fn calls(step: &Step) -> Vec<(&str, usize, u64, f64)> {
    step.calls
        .iter()
        .map(|call| (&*call.op, call.ranks, call.size_bytes.unwrap_or(0), call.count))
        .collect()
}

fn packed(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn kernel(name: &str, stream: u32, [start, micros]: [f64; 2], args: Value) -> Value {
    let mut event = json!({ "ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": stream, "ts": 1e12 + start, "dur": micros, "args": args });
    event["args"]["correlation"] = (start as u64).into();
    event
}

fn gemm(span: [f64; 2]) -> Value {
    kernel("gemm", 7, span, json!({}))
}

fn sizes(name: &str, elements: [u64; 2], ranks: &[usize]) -> Value {
    json!({ "Collective name": name, "In msg nelems": elements[0], "Out msg nelems": elements[1], "dtype": "BFloat16", "Group size": ranks.len(),
            "Process Group Name": format!("{}", ranks[0]), "Process Group Description": "dp", "Process Group Ranks": format!("{ranks:?}") })
}

/// Of 1 GiB, by one GPU of each of two nodes. That takes about 22 ms.
fn all_reduce(span: [f64; 2], rank: usize) -> Value {
    kernel(
        "ncclDevKernel_AllReduce_Sum_bf16_RING_LL",
        20,
        span,
        sizes("allreduce", [GIB / 2; 2], &[rank % 8, rank % 8 + 8]),
    )
}

fn profile(rank: usize, events: Vec<Value>) -> String {
    json!({ "schemaVersion": 1, "distributedInfo": { "rank": rank, "world_size": 16 }, "traceEvents": events }).to_string()
}

fn marked(start: f64, micros: f64) -> Value {
    json!({ "ph": "X", "cat": "user_annotation", "name": "ProfilerStep#1", "pid": 9, "tid": "main", "ts": 1e12 + start, "dur": micros })
}

#[test]
fn a_call_that_was_waited_for_lengthens_the_step_and_a_hidden_one_only_once_it_shows() {
    let waited =
        profile(0, vec![gemm([0.0, 1e5]), all_reduce([1e5, 3e4], 0), gemm([130_005.0, 1e5])]);
    let hidden = profile(
        0,
        vec![
            gemm([0.0, 1e5]),
            all_reduce([1e5, 3e4], 0),
            gemm([100_001.0, 4e4]),
            gemm([140_002.0, 6e4]),
        ],
    );
    for rate in ["400G", "100G", "25G"] {
        let [waited, hidden] =
            [&waited, &hidden].map(|trace| replay(trace, &format!("rails.rate={rate}")));
        let call_s = waited.calls[0].time_us.unwrap() / 1e6;
        assert_within(waited.step_s - call_s, 0.2..=0.2001);
        assert_within(waited.exposed_s["dp"] / call_s, 0.9999..=1.0001);
        assert_within(hidden.step_s - call_s.max(0.1), 0.1..=0.1001);
        assert_eq!(hidden.high_s > hidden.step_s + 0.01, rate != "400G");
    }
    let recorded = replay(&hidden, "").recorded.unwrap();
    assert_within(recorded.communication_s.unwrap(), 0.03..=0.030_001);
    assert_within(recorded.exposed_s.unwrap(), 0.9e-6..=1.1e-6);
}

#[test]
fn a_gpu_that_waits_for_its_host_loses_nothing_by_a_slower_call() {
    let step = |start: f64| {
        [
            marked(start, 3e5),
            gemm([start, 1e4]),
            all_reduce([start + 1e4, 22e3], 0),
            gemm([start + 2e5, 1e4]),
        ]
    };
    let trace = profile(0, [step(0.0), step(3e5)].concat());
    let slower = replay(packed(trace.as_bytes()), "rails.rate=100G");
    assert_eq!((calls(&slower), slower.measured_s), (vec![("all_reduce", 2, GIB, 1.0)], Some(0.3)));
    assert_within(slower.step_s, 0.2999..=0.3001);
    assert!(slower.high_s > 0.35 && replay(&trace, "rails.rate=25G").step_s > 0.35);
    assert!(slower.to_trace().contains("dp calls") && slower.to_svg().is_ok());
}

#[test]
fn a_kernel_takes_the_sizes_that_only_the_host_recorded_and_deepep_keeps_its_time() {
    let on_host = |id: u64, mut args: Value| {
        args["External id"] = id.into();
        json!({ "ph": "X", "cat": "cpu_op", "name": "record_param_comms", "ts": 1e12, "dur": 1, "args": args })
    };
    let mut cut_list = sizes("_allgather_base", [1000, 4000], &[0; 4]);
    cut_list["Process Group Ranks"] = "[0, 4, ..., 12]".into();
    cut_list["Global rank start"] = 0.into();
    cut_list["Global rank stride"] = 4.into();
    let step = replay(
        profile(
            0,
            vec![
                on_host(5, cut_list),
                on_host(7, sizes("wait", [0, 0], &[0, 8])),
                kernel("ncclKernel_AllGather", 20, [0.0, 50.0], json!({ "External id": 6 })),
                kernel(
                    "void deep_ep::internode::dispatch<false>(int4*)",
                    21,
                    [60.0, 900.0],
                    json!({}),
                ),
            ],
        ),
        "",
    );
    assert_eq!(calls(&step), [("all_gather", 4, 8000, 1.0), ("dispatch", 16, 0, 1.0)]);
    assert_eq!(step.calls[0].members, [0, 4, 8, 12]);
    assert_within(step.exposed_s["ep"], 899e-6..=901e-6);
}

#[test]
fn a_group_is_called_slow_only_if_none_of_its_ranks_was_waiting() {
    let verdicts = |ranks: &[usize], micros: fn(usize) -> f64, overrides: &str| {
        let traces = Vec::from_iter(
            ranks.iter().map(|&rank| profile(rank, vec![all_reduce([0.0, micros(rank)], rank)])),
        );
        let groups = try_replay(&traces, overrides).unwrap().recorded.unwrap().groups;
        Vec::from_iter(
            groups
                .into_iter()
                .filter(|own| own.verdict != GroupVerdict::AsPredicted)
                .map(|own| (own.members, own.verdict)),
        )
    };
    let all = Vec::from_iter(0..16);
    let slow_rail = |rank| if rank % 8 == 3 { 45e3 } else { 23e3 };
    assert_eq!(verdicts(&all, slow_rail, ""), [(vec![3, 11], GroupVerdict::Slow)]);
    assert_eq!(verdicts(&all[..8], slow_rail, ""), [(vec![3, 11], GroupVerdict::Undecided)]);
    assert_eq!(
        verdicts(&all, slow_rail, "rails.rate=400G"),
        [(vec![3, 11], GroupVerdict::Undecided)]
    );
    assert_eq!(verdicts(&all, |rank| if rank == 3 { 90e3 } else { 23e3 }, ""), []);
    assert_eq!(verdicts(&[0], |_| 5e3, ""), [(vec![0, 8], GroupVerdict::Faster)]);
}

#[test]
fn neither_unequal_sizes_nor_copies_of_one_rank_make_waiting_look_slow() {
    let all = Vec::from_iter(0..16);
    let of_rank = |&rank: &usize| {
        let late = if rank == 5 { 30e3 } else { 0.0 };
        let exchange = sizes("all_to_allv", [(64 + rank as u64) << 20; 2], &all);
        profile(
            rank,
            vec![
                gemm([0.0, 1e3 + late]),
                kernel("ncclDevKernel_SendRecv", 20, [1e3 + late, 32e3 - late], exchange),
            ],
        )
    };
    let verdict = |step: &Step| step.recorded.as_ref().unwrap().groups[0].verdict;
    let step = try_replay(&Vec::from_iter(all.iter().map(of_rank)), "").unwrap();
    assert_eq!(
        (verdict(&step), calls(&step)),
        (GroupVerdict::AsPredicted, vec![("alltoall", 16, 158 << 20, 1.0)])
    );
    assert!(step.exposed_s["dp"] < 0.004 && step.notes.iter().any(|note| note.contains("rank005")));
    let copies = [vec![of_rank(&0); 16], vec!["{\"lr\": 1}".into()]].concat();
    assert_eq!(verdict(&try_replay(&copies, "").unwrap()), GroupVerdict::Undecided);
}

#[derive(Message)]
struct Node {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int32, tag = "3")]
    kind: i32,
    #[prost(uint64, repeated, tag = "5")]
    after: Vec<u64>,
    #[prost(uint64, tag = "7")]
    micros: u64,
    #[prost(message, repeated, tag = "10")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int64, optional, tag = "9")]
    value: Option<i64>,
}

/// Compute, a gather of 1 MiB from each rank, and compute again.
fn chakra(first_waits_for: &[u64], size_key: &str) -> Vec<u8> {
    let attributes = [("comm_type", 2), (size_key, 1 << 20)]
        .map(|(name, value)| Attribute { name: name.into(), value: Some(value) });
    let compute = |id, after: &[u64]| Node {
        id,
        kind: 4,
        after: after.into(),
        micros: 1000,
        attributes: Vec::new(),
    };
    let call = Node { id: 2, kind: 7, after: vec![1], micros: 0, attributes: attributes.into() };
    let nodes = [compute(3, &[2]), call, compute(1, first_waits_for)]
        .map(|node| node.encode_length_delimited_to_vec());
    [b"\x07\x0a\x051.0.1".to_vec(), nodes.concat()].concat()
}

#[test]
fn a_chakra_trace_is_run_in_the_order_of_its_dependencies() {
    let step = replay(chakra(&[], "comm_size"), "job.gpus=16");
    assert_eq!(calls(&step), [("all_gather", 16, 16 << 20, 1.0)]);
    assert_within(step.step_s * 1e6 - step.calls[0].time_us.unwrap(), 1999.9..=2000.1);
}

const SIMAI: &str = "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2 ep: 4 pp: 2 vpp: 8 ga: 4 all_gpus: 32 pp_comm 1000.5\n2\n\
                     first\t-1\t1000000\tALLGATHER\t4096\t2000000\tALLTOALL_EP\t8192\t0\tNONE\t0\t0\n\
                     last\t-1\t0\tNONE\t0\t0\tNONE\t0\t1000000\tALLREDUCE\t1024\t0\n";

#[test]
fn a_call_of_simai_is_on_the_group_of_its_column_or_its_suffix() {
    let step = replay(SIMAI, "");
    let members = Vec::from_iter(
        step.calls.iter().map(|call| (&*call.group, &call.members[..2], call.ranks, call.count)),
    );
    assert_eq!(
        members,
        [
            ("tp", &[0, 1][..], 2, 1.0),
            ("ep", &[0, 2], 4, 1.0),
            ("dp", &[0, 2], 8, 1.0),
            ("pp", &[0, 16], 2, 8.0)
        ]
    );
    assert_within(step.compute_s, 0.004_999..=0.005_001);
    assert_eq!(step.exposed_s["dp"], 0.0);
    let retyped =
        format!("\u{feff}{}", SIMAI.to_lowercase().replace('\t', "  ").replace('\n', "\r\n\r\n"));
    assert_eq!(replay(retyped, "").calls, step.calls);
}

fn logged(
    host: &str,
    gpu: usize,
    op: &str,
    number: usize,
    count: usize,
    peer: usize,
    ranks: usize,
) -> String {
    format!(
        "(worker pid=1) {host}:{}:7 [{gpu}] NCCL INFO {op}: opCount {number:x} sendbuff 0x1 recvbuff 0x2 count {count} datatype 9 op 0 root {peer} \
         comm 0xa{ranks} [nranks={ranks}] stream 0x3\n",
        100 + gpu
    )
}

#[test]
fn a_log_gives_each_call_once_however_many_ranks_print_it() {
    let call = |gpu, op, number| logged("a", gpu, op, number, 512, 0, 2);
    let log = [
        call(1, "AllGather", 1),
        call(0, "AllReduce", 2),
        call(1, "AllReduce", 2),
        call(0, "AllGather", 3),
    ]
    .concat();
    assert_eq!(
        calls(&replay(log, "")),
        [("all_reduce", 2, 1024, 1.0), ("all_gather", 2, 2048, 2.0)]
    );
}

#[test]
fn a_logs_step_is_its_period_and_its_groups_come_from_their_ids() {
    let of_process = |(host, gpu): (&str, usize)| {
        let init = format!(
            "{host}:{}:7 [{gpu}] NCCL INFO ncclCommInitRank comm 0xa4 rank 0 nranks 4 cudaDev {gpu} commId 0x{gpu} - Init COMPLETE\n",
            100 + gpu
        );
        let exchange = (0..4)
            .flat_map(|peer| ["Send", "Recv"].map(|op| logged(host, gpu, op, 0, 100, peer, 4)));
        let step = exchange.collect::<String>().repeat(2)
            + &logged(host, gpu, "ReduceScatter", 0, 100, 0, 4);
        init + &logged(host, gpu, "Broadcast", 0, 1, 0, 4)
            + &step.repeat(9)
            + &logged(host, gpu, "AllReduce", 0, 1, 0, 4)
    };
    let logs = ["n1", "n2", "n10", "n11"]
        .into_iter()
        .flat_map(|host| [(host, 0), (host, 1)])
        .map(of_process);
    let step = try_replay(&Vec::from_iter(logs), "").unwrap();
    assert_eq!(
        calls(&step),
        [("reduce_scatter", 4, 800, 1.0), ("alltoall", 4, 800, 2.0)].repeat(2)
    );
    assert_eq!(
        [&step.calls[0].members, &step.calls[2].members],
        [&[0, 8, 16, 24], &[1, 9, 17, 25]]
    );
}

#[test]
fn layers_are_no_steps_and_unequal_exchanges_still_repeat() {
    let layer =
        logged("a", 0, "AllGather", 0, 512, 0, 8) + &logged("a", 0, "ReduceScatter", 0, 512, 0, 8);
    let one_step = replay(layer.repeat(40) + &logged("a", 0, "AllReduce", 0, 1 << 20, 0, 2), "");
    assert_eq!(Vec::from_iter(one_step.calls.iter().map(|call| call.count)), [40.0, 40.0, 1.0]);
    let step = |(gpu, step): (usize, usize)| {
        logged("a", gpu, "AlltoAll", 0, 100 + step + gpu, 0, 2)
            + &logged("a", gpu, "AllReduce", 0, 8, 0, 2)
    };
    let log: String = (0..10).flat_map(|step| [(0, step), (1, step)]).map(step).collect();
    assert_eq!(calls(&replay(log, "")), [("all_reduce", 2, 16, 1.0), ("alltoall", 2, 440, 1.0)]);
}

#[test]
fn a_logs_splits_and_sends_are_placed_among_its_processes() {
    let of_rank = |rank: usize| {
        let (host, gpu) = (["a", "b"][rank / 8], rank % 8);
        let start = format!("{host}:{}:7 [{gpu}] NCCL INFO", 100 + gpu);
        format!(
            "{start} ncclCommInitRank comm 0xa16 rank {rank} nranks 16 commId 0x5 - Init COMPLETE\n"
        ) + &format!(
            "{start} ncclCommSplit comm 0xa2 rank 0 nranks 2 parent 0xa16 splitCount 1 color {gpu} key 0 - Init COMPLETE\n"
        ) + &logged(host, gpu, "AllReduce", 0, 512, 0, 2)
            + &logged(host, gpu, "Send", 0, 512, (rank + 8) % 16, 16)
    };
    let step = replay((0..16).map(of_rank).collect::<String>(), "");
    assert_eq!((step.gpus, step.calls.len()), (16, 16));
    assert!(step.calls.iter().all(|call| call.members == [call.members[0], call.members[0] + 8]));
}

fn inspected(host: &str, number: u64, micros: u64) -> String {
    let header = json!({ "id": "0xab", "rank": 0, "n_ranks": 2, "nnodes": 2 });
    let timing = json!({ "coll": "ReduceScatter", "coll_sn": number, "coll_msg_size_bytes": GIB / 2, "coll_exec_time_us": micros });
    format!(
        "{}\n",
        json!({ "header": header, "metadata": { "hostname": host, "pid": 1 }, "coll_perf": timing })
    )
}

#[test]
fn inspector_names_the_hosts_of_a_slow_group() {
    let records = [
        ("gpu-<a>", 1, 70_000),
        ("gpu-<a>", 1, 70_000),
        ("gpu-<a>", 2, 50_000),
        ("gpu-b", 2, 60_000),
    ];
    let step =
        replay(records.map(|(host, number, micros)| inspected(host, number, micros)).concat(), "");
    assert_eq!(calls(&step), [("reduce_scatter", 2, GIB, 2.0)]);
    assert_within(step.calls[0].recorded_busbw_gbs.unwrap(), 10.73..=10.74);
    let group = &step.recorded.as_ref().unwrap().groups[0];
    assert_eq!(
        (group.verdict, &group.members[..], group.hosts.join(" ")),
        (GroupVerdict::Slow, &[0, 8][..], "gpu-<a> gpu-b".into())
    );
    assert!(step.to_html().contains("gpu-&lt;a&gt;"));
}

fn one_of_each() -> [Vec<u8>; 5] {
    let profile = profile(0, vec![marked(0.0, 99.0), gemm([0.0, 9.0]), all_reduce([9.0, 50.0], 0)]);
    let log = logged("a", 0, "Send", 1, 8, 1, 4) + &logged("a", 0, "AllGather", 2, 8, 0, 4);
    [
        profile.into(),
        chakra(&[], "comm_size"),
        SIMAI.into(),
        inspected("a", 1, 5).into(),
        log.into(),
    ]
}

#[test]
fn a_bad_trace_is_refused_by_its_cause() {
    let whole = one_of_each();
    let cut = |bytes: &[u8]| bytes[..bytes.len() - 12].to_vec();
    let mut bad = vec![
        (
            profile(0, vec![kernel("ncclKernel_SendRecv", 2, [0.0, 5.0], json!({}))]).into_bytes(),
            "sizes are missing",
        ),
        (profile(0, vec![gemm([0.0, 5.0])]).into(), "no call between GPUs"),
        (profile(0, vec![marked(0.0, 5.0)]).into(), "no GPU events"),
        (chakra(&[], "size"), "sizes are missing"),
        (chakra(&[3], "comm_size"), "form a cycle"),
        (cut(&packed(&whole[0])), "cut short"),
        (SIMAI.replace("\n2\n", "\n3\n").into(), "it has 2 of its 3 rows"),
        (SIMAI.replace("\n2\n", "\n999999999\n").into(), "past the limit"),
        (SIMAI.replace("all_gpus: 32", "all_gpus: 36").into(), "does not divide"),
        (logged("a", 0, "AllReduce", 1, 8, 0, 1 << 30).into(), "outside the limits"),
        (logged("a", 0, "AllGather", 1, 1 << 60, 0, 64).into(), "past the limit"),
        (b"a, b\n".into(), "no trace is found"),
        (Vec::new(), "empty"),
    ];
    bad.extend(whole[..4].iter().map(|own| (cut(own), "cut short")));
    for (bytes, words) in bad {
        let error = try_replay(&[bytes], "").unwrap_err();
        assert!(error.message().contains(words), "{words}: {error}");
    }
    assert!(try_replay(&whole, "").unwrap_err().message().contains("one kind at a time"));
    assert!(
        try_replay(&whole[..1], "fabric.nodes=1").unwrap_err().message().contains("holds only 8")
    );
    assert!(
        replay(&whole[4][..whole[4].len() - 30], "")
            .notes
            .iter()
            .any(|note| note.contains("torn or cut short"))
    );
}

#[test]
fn a_damaged_trace_gives_an_answer_or_a_refusal() {
    let mut random = Dice(20);
    let mut answers = 0;
    for mut bytes in std::iter::repeat_n(one_of_each(), 60).flatten() {
        random.damage(&mut bytes);
        if let Ok(step) = try_replay(&[&bytes], "") {
            assert!(
                step.low_s <= step.step_s
                    && step.step_s <= step.high_s
                    && !step.to_text().contains("NaN")
            );
            answers += 1;
        }
    }
    assert_within(answers.into(), 30.0..=270.0);
}
