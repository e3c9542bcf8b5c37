//! Prints each speed goal beside its figure. Run it with `cargo bench`.

use std::time::Instant;

use railcast::{Options, Scenario, SizeSweep};

const SITE: &str = include_str!("../scenarios/reference-site.toml");
const RUNS: usize = 5;

fn report(job: &str, goal_s: f64, run: impl Fn() -> railcast::Result<usize>) {
    let timed = |_| {
        let start = Instant::now();
        assert!(run().expect("the job runs") > 0);
        start.elapsed().as_secs_f64()
    };
    let mut seconds: Vec<f64> = (0..RUNS).map(timed).collect();
    seconds.sort_by(f64::total_cmp);
    let median = seconds[RUNS / 2];
    println!(
        "{job:58} {median:7.3} s, goal {goal_s} s: {}",
        if median < goal_s { "met" } else { "MISSED" }
    );
}

fn main() {
    report("check the reference site", 0.1, || {
        Ok(Scenario::from_text(SITE, Options::default())?.check()?.results.len())
    });
    report("all_reduce from 8 B to 16 GiB on 1,024 GPUs", 2.0, || {
        let cluster = Scenario::from_text(
            "node.gpu = 'h100-sxm'\nrails.count = 8\n[[case]]\nnodes = 128",
            Options::default(),
        )?;
        Ok(cluster.predict_sizes(&SizeSweep::new("8", "16G", 2)?)?.results.len())
    });
}
