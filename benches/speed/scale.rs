//! The largest clusters. Each job has a process of its own, so that its peak of memory is its own.

use std::process::Command;
use std::time::Instant;

use railcast::{Engine, Options, Scenario};

use crate::verdict;

pub const JOB: &str = "RAILCAST_BENCH_JOB";
const CLUSTER: &str = "node.gpu = 'h100-sxm'\nrails.count = 8\nfabric.switch_ports = 128\n[[case]]\nnodes = 16384\nsize = '16G'";

/// The most memory that this process has held, in MiB, where the system says.
pub fn peak_mib() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    Some(kib.parse::<f64>().ok()? / 1024.0)
}

/// In the job's own process. A job is overrides, and `packet` for that engine.
pub fn run(job: &str) {
    let mut options = Options::default();
    options.overrides =
        job.split_whitespace().filter(|word| word.contains('=')).map(String::from).collect();
    options.engine = if job.contains("packet") { Engine::Packet } else { Engine::Flow };
    Scenario::from_text(CLUSTER, options)
        .and_then(|cluster| cluster.predict())
        .expect("the job runs");
    print!("{}", peak_mib().unwrap_or(f64::NAN));
}

/// Seconds and MiB.
fn timed(job: &str) -> (f64, f64) {
    let start = Instant::now();
    let output = Command::new(std::env::current_exe().expect("it has a path"))
        .env(JOB, job)
        .output()
        .expect("it starts");
    (
        start.elapsed().as_secs_f64(),
        String::from_utf8_lossy(&output.stdout).parse().expect("the job runs"),
    )
}

pub fn report_all() {
    for (op, goal_s) in [("all_reduce", 10.0), ("alltoall", 60.0)] {
        for (routing, down) in
            [("adaptive", "0%"), ("adaptive", "1%"), ("ecmp", "0%"), ("ecmp", "1%")]
        {
            let job = format!("case.op={op} fabric.routing={routing} fabric.links_down={down}");
            let ((seconds, mib), (tenth_s, _)) =
                (timed(&job), timed(&format!("{job} case.nodes=1638")));
            verdict(
                &format!("{op} on 131,072 GPUs, {routing}, {down} of links down"),
                seconds,
                goal_s,
                "s",
            );
            verdict("  its memory", mib, 4096.0, "MiB");
            verdict("  its time, against a tenth of the GPUs", seconds / tenth_s, 15.0, "times");
        }
    }
    let (seconds, mib) = timed("case.nodes=131072");
    verdict("all_reduce on 1,048,576 GPUs", seconds, 120.0, "s");
    verdict("  its memory", mib, 16384.0, "MiB");
    let [(seconds, mib), (_, larger_mib)] =
        ["64M", "256M"].map(|size| timed(&format!("packet case.nodes=1024 case.size={size}")));
    verdict(
        &format!("memory of 64 MiB on 8,192 GPUs by packets ({seconds:.0} s)"),
        mib,
        2048.0,
        "MiB",
    );
    verdict("  the memory of 256 MiB, against that", larger_mib / mib, 1.25, "times");
}
