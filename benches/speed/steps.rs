//! Training steps of the largest jobs.

use std::path::Path;
use std::process::Command;

use railcast::{Options, Scenario};

use crate::{RUNS, median_seconds, scale, verdict};

/// A folder of SimAI's source, with its analytical program built as `bin/SimAI_analytical`.
const SIMAI: &str = "RAILCAST_BENCH_SIMAI";
const SIMAI_WORKLOAD: &str = "example/workload_analytical.txt";

/// On one thread, so that its seconds are those of the CPU.
pub fn report_all() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().expect("a thread starts");
    pool.install(|| {
        report_jobs();
        match std::env::var(SIMAI) {
            Ok(folder) => report_beside_simai(Path::new(&folder)),
            Err(_) => println!("set {SIMAI} to time a replay beside SimAI"),
        }
    });
}

fn report_jobs() {
    for (name, batch) in [("llama3-405b", 2048), ("deepseek-v3", 15360)] {
        let [usual, longer] = [batch, 10 * batch].map(|batch| {
            median_seconds(RUNS, || {
                let mut options = Options::default();
                options.overrides = vec![format!("job.global_batch={batch}")];
                Ok(Scenario::from_text(railcast::example(name)?, options)?.step()?.calls.len())
            })
        });
        verdict(&format!("a step of {name}"), usual, 5.0, "s");
        verdict("  ten times the micro batches, against that", longer / usual, 2.0, "times");
    }
    let mib = scale::peak_mib().unwrap_or(f64::NAN);
    verdict("the most memory of this process so far", mib, 1024.0, "MiB");
}

/// SimAI's own example, on 9,216 GPUs with a 400G NIC each.
fn report_beside_simai(folder: &Path) {
    let ours = median_seconds(RUNS, || {
        let site = Scenario::from_text(
            "node.gpu = 'h100-sxm'\nrails = { count = 8, rate = '400G' }",
            Options::default(),
        )?;
        Ok(site.replay(&[folder.join(SIMAI_WORKLOAD)])?.calls.len())
    });
    let theirs = median_seconds(RUNS, || {
        let mut command = Command::new(folder.join("bin/SimAI_analytical"));
        command.current_dir(folder).args(["-w", SIMAI_WORKLOAD]);
        command.args("-g 9216 -nv 360 -nic 48.5 -n_p_s 8 -g_p_s 8 -r bench-".split(' '));
        Ok(command.output().expect("SimAI starts").status.success().into())
    });
    println!("{:58} {ours:9.3} s, and SimAI {theirs:.3} s", "a replay of SimAI's example");
}
