use super::*;
use crate::model::profile::Profile;
use crate::model::scenario::Scenario;
use crate::testing::CATALOG;

const JOB: &str = "node.gpu = 'h100-sxm'\nrails.count = 8\n[job]\nmodel = 'llama3-8b'\ngpus = 16\nseq = 4096\nglobal_batch = 64";

fn priced(overrides: &str) -> PricedJob {
    let overrides = Vec::from_iter(overrides.split_whitespace().map(|own| format!("job.{own}")));
    let scenario = Scenario::read("test", JOB, &overrides, CATALOG.clone()).unwrap();
    let job = scenario.job_under(None, &[], &|_| unreachable!()).unwrap().unwrap();
    PricedJob::new(job, Model::new(&CATALOG, &Profile::shipped())).unwrap()
}

/// A forward pass through a stage takes 2, and a backward one 4, of which 1 is its weight gradients.
fn idle(schedule: Schedule, stages: usize, chunks: usize, micro_batches: usize) -> f64 {
    let duration = |task: &pipeline::Task| match (task.forward, task.backward) {
        (None, None) => 1.0,
        (forward, backward) => {
            (forward.map_or(0.0, |_| 2.0) + backward.map_or(0.0, |_| 4.0)) / chunks as f64
                - f64::from(task.defers_weights)
        }
    };
    let spans = Pipeline::new(schedule, stages, chunks, micro_batches).run(|_| 0.0, duration, 0.0);
    spans.iter().flatten().map(|span| span[1]).fold(0.0, f64::max) - 6.0 * micro_batches as f64
}

#[test]
fn each_schedule_is_idle_for_its_published_time() {
    for stages in [2, 4, 8, 16] {
        let later = stages as f64 - 1.0;
        assert_eq!(idle(Schedule::OneForwardOneBackward, stages, 1, 3 * stages + 1), later * 6.0);
        assert_eq!(idle(Schedule::Interleaved, stages, 4, 3 * stages), later * 6.0 / 4.0);
        let dual = (stages as f64 / 2.0 - 1.0) * (6.0 + 4.0 - 3.0);
        assert_eq!(idle(Schedule::DualPipe, stages, 1, 4 * stages + 2), dual);
    }
}

#[test]
fn one_layer_and_two_short_pipelines_give_the_time_of_the_whole_graph() {
    let moe = "model=qwen3-30b-a3b gpus=32 ep=16";
    for overrides in [
        "pp=4",
        "pp=4 vp=4 tp=2 overlap=pp",
        "pp=2 vp=4 tp=4 overlap=pp-dp-tp global_batch=8",
        "pp=2 vp=2 overlap=pp-dp global_batch=16",
        "pp=8 schedule=dualpipe",
        "pp=16 global_batch=100",
        "pp=2 cp=2 sharding=zero3",
        "cp=16 seq=32768 overlap=cp-dp global_batch=2",
        "global_batch=16",
        "global_batch=16 seq=512",
        "global_batch=16 tp=2 sharding=ddp seq=1024",
        "global_batch=16 sharding=hsdp",
        &format!("{moe} sharding=zero3 overlap=dp-ep"),
        &format!("{moe} pp=2 schedule=dualpipe dispatcher=deepep overlap=dp-ep-pp"),
    ] {
        let priced = priced(&format!("global_batch=256 {overrides}"));
        let job = &priced.job;
        let whole =
            Pipeline::new(job.schedule, job.layout.pipeline, job.chunks, job.micro_batches());
        let usual = priced.conditions(&Parameters::of(&CATALOG));
        for overlap in [usual.overlap, Overlap::PERFECT, Overlap::NONE] {
            let conditions = Conditions { overlap, ..usual };
            let error = priced.step_s(conditions)
                / priced.whole_step(&whole, conditions).timeline.seconds
                - 1.0;
            assert!(error.abs() < 0.02, "{overrides}, {overlap:?}: {error}");
        }
    }
}

#[test]
fn compute_and_calls_that_run_at_once_slow_each_other() {
    use graph::Busy::{Cores, Network, NvLink};
    let ends = |nodes: &[(graph::Busy, f64)]| {
        let mut graph = graph::Graph::default();
        nodes.iter().for_each(|&(busy, seconds)| _ = graph.add(0, busy, seconds, []));
        Vec::from_iter(graph.run([2.0, 4.0]).iter().map(|span| span[1]))
    };
    assert_eq!(ends(&[(Cores, 10.0), (Network, 1.0)]), [12.0, 4.0]);
    assert_eq!(ends(&[(Network, 1.0), (Network, 3.0), (NvLink, 1.0)]), [2.0, 4.0, 1.0]);
}

#[test]
fn deepep_gives_its_published_tables_on_h800() {
    let times = |dispatcher: &str, tokens: usize, ranks: usize| {
        let text = format!(
            "node.gpu = 'h800-sxm'\nrails = {{ count = 8, rate = '400G' }}\n[job]\ngpus = {ranks}\nep = {ranks}\nglobal_batch = {ranks}\nseq = {tokens}\n\
             precision = 'fp8'\ndispatcher = '{dispatcher}'\n\
             model = {{ layers = 1, hidden = 7168, heads = 128, vocab = 1, experts = 256, topk = 8, expert_ffn = 1, topk_group = 4 }}"
        );
        let job = Scenario::read("test", &text, &[], CATALOG.clone()).unwrap().job_under(
            None,
            &[],
            &|_| unreachable!(),
        );
        let priced =
            PricedJob::new(job.unwrap().unwrap(), Model::new(&CATALOG, &Profile::shipped()))
                .unwrap();
        let last = priced.calls.len() - 2;
        [last, last + 1].map(|call| (priced.calls[call].size.as_f64(), priced.seconds[call]))
    };
    let near = |what: &str, ours: f64, published: f64| {
        assert!((ours / published - 1.0).abs() <= 0.15, "{what}: {ours} for {published}")
    };
    // Its rates count one copy for each node that a token reaches, its own too; within one node, for each GPU.
    for (ranks, copies, published) in [
        (8, 5.25, [153.0, 158.0]),
        (16, 1.99, [43.0, 43.0]),
        (32, 3.62, [58.0, 57.0]),
        (64, 3.99, [51.0, 50.0]),
    ] {
        for ((bytes, seconds), published) in times("deepep", 4096, ranks).into_iter().zip(published)
        {
            near(&format!("GB/s on {ranks}"), bytes * copies / seconds / 1e9, published);
        }
    }
    for (ranks, published) in [
        (8, [77.0, 114.0]),
        (16, [118.0, 195.0]),
        (32, [155.0, 273.0]),
        (64, [173.0, 314.0]),
        (128, [192.0, 369.0]),
        (256, [194.0, 360.0]),
    ] {
        for ((_, seconds), published) in
            times("deepep-low-latency", 128, ranks).into_iter().zip(published)
        {
            near(&format!("us on {ranks}"), seconds * 1e6, published);
        }
    }
}
