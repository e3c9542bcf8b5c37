//! Training steps.

use railcast::{Render, Step};

use crate::*;

const LLAMA: &str = "node.gpu = 'h100-sxm'\nrails = { count = 8, rate = '400G' }\n[job]\nmodel = 'llama3-70b'\ngpus = 1024\nseq = 8192\n\
                     global_batch = 2048\ntp = 4\ncp = 2\npp = 4\nvp = 5\ngrad_bytes = 2";
const FSDP: &str = "node.gpu = 'h100-sxm'\nrails = { count = 8, rate = '100G' }\n[job]\nmodel = 'llama2-70b'\ngpus = 96\nseq = 4096\n\
                    global_batch = 192\nmicro_batch = 2\nsharding = 'zero3'\ngrad_bytes = 2\nrecompute = 'full'";

fn try_step(text: &str, overrides: &str) -> railcast::Result<Step> {
    Scenario::from_text(text, options(overrides))?.step()
}

fn step(text: &str, overrides: &str) -> Step {
    try_step(text, overrides).unwrap()
}

#[test]
fn a_middle_stage_sends_what_the_arithmetic_gives() {
    let step = step(LLAMA, "");
    let of = |group: &str| Vec::from_iter(step.calls.iter().filter(|call| call.group == group));
    assert_eq!(step.micro_batches, Some(64));
    assert_eq!(of("tp").iter().map(|call| call.count).sum::<f64>(), 12800.0);
    assert!(of("tp").iter().all(|call| call.size_bytes == Some(64 << 20)));
    assert_eq!(of("cp")[0].size_bytes, Some(4 << 20));
    assert_eq!((of("pp")[0].count, of("pp")[0].size_bytes), (640.0, Some(16 << 20)));
    for (call, op) in of("dp").iter().zip(["reduce_scatter", "all_gather"]) {
        assert_eq!((call.op.as_str(), call.ranks, &call.members[..3]), (op, 64, &[0, 4, 8][..]));
        assert_within(call.size_bytes.unwrap() as f64 * call.count, 8.555e9..=8.565e9);
    }
    assert_within(step.parameters.unwrap(), 70.5e9..=70.6e9);
}

#[test]
fn ranks_are_in_megatrons_order_unless_the_job_gives_another() {
    let moe = "job.model=qwen3-30b-a3b job.gpus=16 job.tp=2 job.cp=1 job.vp=1 job.ep=4 job.etp=1";
    let members = |step: &Step, group: &str| {
        step.calls.iter().find(|call| call.group == group).unwrap().members.clone()
    };
    let usual = step(LLAMA, moe);
    assert_eq!(
        ["tp", "dp", "ep", "pp"].map(|group| members(&usual, group)),
        [vec![0, 1], vec![0, 2], vec![0, 1, 2, 3], vec![0, 4, 8, 12]]
    );
    let other = step(LLAMA, &format!("{moe} job.order=tp-cp-pp-dp"));
    assert_eq!([members(&other, "pp"), members(&other, "dp")], [vec![0, 2, 4, 6], vec![0, 8]]);
}

#[test]
fn a_what_if_starts_from_the_measured_step_of_the_file() {
    let measured = format!("{FSDP}\nmeasured_step = '12s'");
    assert_within(step(&measured, "").step_s, 11.9999..=12.0001);
    let [slower, faster] =
        ["25G", "400G"].map(|rate| step(&measured, &format!("rails.rate={rate}")));
    assert!(faster.step_s < 12.0 && slower.low_s > 12.0 && slower.high_s > slower.step_s);
    assert!(slower.exposed_s["dp"] > 2.0 * faster.exposed_s["dp"]);
    for (seconds, why) in
        [("1s", "its communication alone takes"), ("4.6s", "beat their best measured GEMM rate")]
    {
        let error = try_step(FSDP, &format!("job.measured_step={seconds}")).unwrap_err();
        assert!(error.message().contains(why), "{error}");
    }
}

#[test]
fn a_sweep_gives_each_points_step() {
    let measured = format!("{FSDP}\nmeasured_step = '12s'");
    let sweep = scenario(&measured, "").sweep(&railcast::Vary::new(["rails.count=2,8"])).unwrap();
    let steps =
        Vec::from_iter(sweep.points.iter().map(|point| point.step.as_ref().unwrap().step_s));
    assert_eq!(steps, [step(&measured, "rails.count=2").step_s, step(&measured, "").step_s]);
    assert!(
        steps[0] > 13.0
            && sweep.to_text().contains("step (s)")
            && sweep.to_csv().contains("step.step_s")
    );
}

#[test]
fn faults_and_a_narrow_fabric_slow_a_step() {
    let healthy = step(FSDP, "").step_s;
    for overrides in [
        "fault={kind='slow-rail',node=7,rail=3,rate='10G',at='1us'}",
        "fabric.leaf_downlinks=4 fabric.leaf_uplinks=1 fabric.placement=spread",
    ] {
        assert!(step(FSDP, overrides).step_s > 1.2 * healthy, "{overrides}");
    }
}

#[test]
fn a_straggler_slows_compute_and_another_tenant_slows_calls() {
    let job = "job.gpus=32 job.global_batch=64 job.model=llama3-8b";
    let healthy = step(FSDP, job);
    let straggling =
        step(FSDP, &format!("{job} fault={{kind='straggler',node=1,gpu=2,slowdown=1.5}}"));
    assert_within(straggling.compute_s / healthy.compute_s, 1.4..=1.5);
    let beside = |hosts: &str| {
        let tenant = format!(
            "[[case]]\nop = 'all_gather'\nsize = '256M'\ntogether = 'others'\nbackground = true\nhosts = [{hosts}]"
        );
        step(&format!("{FSDP}\n{tenant}"), job).calls[0].time_us.unwrap()
            / healthy.calls[0].time_us.unwrap()
    };
    assert_within(beside("'other1', 'other2'"), 0.99..=1.01);
    assert_within(beside("'node0', 'other2'"), 1.3..=2.2);
}

#[test]
fn a_search_finds_the_least_network_within_a_slowdown() {
    let prices = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        prices.path(),
        "switch = 30000\nnic = 1500\ncable = 100\noptic = 500\ngpu = 30000",
    )
    .unwrap();
    let site =
        scenario(FSDP, "rails.rate=400G job.gpus=32 job.global_batch=64 job.model=llama3-8b");
    let rails = railcast::Vary::new(["rails.count=1,2,4,8"]);
    let [tight, loose] =
        [0.0, 0.99].map(|within| site.search_steps(&rails, Some(prices.path()), within).unwrap());
    assert_eq!(
        [tight.least_in_range, tight.fastest, loose.least_in_range],
        [Some(3), Some(3), Some(0)]
    );
    let [one, eight] = [&tight.designs[0], &tight.designs[3]];
    let seconds = |design: &railcast::Design| design.step.as_ref().unwrap().step_s;
    assert_within(
        one.slowdown_percent.unwrap() - 100.0 * (seconds(one) / seconds(eight) - 1.0),
        -1e-6..=1e-6,
    );
    assert!(one.most_slowdown_percent > one.slowdown_percent);
    let cost = eight.hardware.as_ref().unwrap().cost.unwrap() + 32.0 * 30000.0;
    assert_within(
        eight.tokens_per_s_per_cost.unwrap() * cost * seconds(eight) / (64.0 * 4096.0),
        0.9999..=1.0001,
    );
    assert!(tight.most_tokens_for_the_money.is_some() && tight.to_text().contains("within 0%"));
}

#[test]
fn a_search_keeps_the_experts_of_a_job_close_together() {
    let job = "job.model=qwen3-30b-a3b job.gpus=32 job.tp=1 job.cp=1 job.vp=1 job.ep=8 job.global_batch=64 job.order=tp-cp-pp-dp rails.count=2";
    let search = scenario(LLAMA, job).search(&Default::default(), None).unwrap();
    let fastest = &search.designs[search.fastest.unwrap()];
    assert!(fastest.set["job.order"] == "tp-cp-dp-pp" && fastest.slowdown_percent.unwrap() < -10.0);
}

#[test]
fn a_config_json_beside_the_scenario_gives_the_model() {
    let folder = tempfile::tempdir().unwrap();
    let with = |config: &str| {
        std::fs::write(folder.path().join("config.json"), config).unwrap();
        std::fs::write(folder.path().join("job.toml"), LLAMA.replace("llama3-70b", "config.json"))
            .unwrap();
        Scenario::from_file(folder.path().join("job.toml"), Options::default())?.step()
    };
    let config = r#"{"model_type": "llama", "num_hidden_layers": 80, "hidden_size": 8192, "intermediate_size": 28672,
                     "num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": 128256, "head_dim": null}"#;
    assert_eq!(with(config).unwrap(), step(LLAMA, ""));
    assert_eq!(with(&format!("{{\"text_config\": {config}}}")).unwrap(), step(LLAMA, ""));
    assert!(
        with(&config.replace("llama", "mamba"))
            .unwrap_err()
            .message()
            .contains("`model_type` is \"mamba\"")
    );
    assert!(with(&config[..60]).unwrap_err().message().contains("not JSON"));
}

#[test]
fn a_mistake_in_a_job_is_named() {
    for (overrides, words) in [
        ("job.dp=30", "dp 30 does not make the job's 1024 GPUs"),
        ("job.pp=3", "does not make the job's 1024 GPUs"),
        ("job.global_batch=100", "not a multiple of dp 32"),
        ("job.ep=8", "the model has no experts"),
        ("job.model=llama3-71b", "llama3-70b"),
        ("job.tp=1 job.pp=1 job.sharding=ddp", "cannot fit in memory"),
        ("job.vp=50", "more parts than"),
        ("job.order=tp-dp", "each of tp, cp, dp and pp"),
        ("node.gpu=a100-sxm job.precision=fp8", "no rate of fp8"),
        ("job.tensor=2", "tensor"),
    ] {
        let error = try_step(LLAMA, overrides).unwrap_err();
        assert!(error.message().contains(words), "{overrides}: {error}");
    }
}

#[test]
fn a_timeline_has_every_pass_of_every_stage() {
    let step = step(LLAMA, "job.global_batch=256");
    let trace: serde_json::Value = serde_json::from_str(&step.to_trace()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let count = |start: &str| {
        events.iter().filter(|event| event["name"].as_str().unwrap().starts_with(start)).count()
    };
    assert_eq!([count("forward "), count("backward ")], [4 * 5 * 8; 2]);
    assert!(["tp", "cp", "pp", "dp"].iter().all(|group| count(group) > 0));
    assert!(
        step.to_svg().unwrap().contains("<svg")
            && step.to_csv().lines().count() == 1 + step.calls.len()
    );
}

#[test]
fn accuracy_scores_each_source_by_a_fit_that_left_it_out() {
    let all = std::fs::read_to_string("validation/steps.csv").unwrap();
    let few = all.lines().filter(|line| {
        ["id,", "dgxc-1,", "dgxc-2,", "ibm-3,", "azure-1,", "azure-5,"]
            .iter()
            .any(|id| line.starts_with(id))
    });
    let table = tempfile::NamedTempFile::new().unwrap();
    let of = |text: String| {
        std::fs::write(table.path(), text).unwrap();
        railcast::step_accuracy(table.path(), &Options::default()).unwrap()
    };
    let few = Vec::from_iter(few).join("\n");
    let [first, doubled] = [few.clone(), few.replace(",3.8102,", ",7.6204,")].map(of);
    assert!(first.results[0].runs == 2 && first.results[0].mean_percent < 10.0);
    // Its own measurement has no part in its estimate.
    let estimate = |own: &railcast::StepAccuracy| 100.0 + own.results.last().unwrap().bias_percent;
    assert_within(estimate(&first) / estimate(&doubled), 1.9999..=2.0001);
}
