//! Tells a run that Slurm never started, or cut off, from one that its hosts failed.

use std::time::Duration;

use crate::measure::process;

const PATIENCE: Duration = Duration::from_secs(30);

/// What srun prints when it begins to wait, and what it prints when that wait ends.
const WAITS: [(&str, &str); 2] = [
    ("queued and waiting for resources", "has been allocated resources"),
    ("step creation temporarily disabled", "Step created"),
];

/// `output` is that of a run that failed or timed out.
pub fn why_not_run(output: &str) -> Option<&'static str> {
    let is_expired = ["has expired", "DUE TO TIME LIMIT", "already completing or completed"];
    if WAITS.iter().any(|(begun, ended)| output.contains(begun) && !output.contains(ended)) {
        Some("Slurm never started it; a host is down, drained or busy with another job")
    } else if is_expired.iter().any(|sign| output.contains(sign)) || job_has_ended() {
        Some("the Slurm allocation has ended")
    } else {
        None
    }
}

/// A step that `scancel` ends prints the same as one that a crashed rank ends, so only Slurm can say.
fn job_has_ended() -> bool {
    let Ok(job) = std::env::var("SLURM_JOB_ID") else { return false };
    let state = process::output(
        &["squeue", "--noheader", "--states=all", "--format=%T", "--jobs", &job],
        PATIENCE,
    );
    state.is_some_and(|state| {
        ["COMPLET", "CANCELLED", "TIMEOUT", "PREEMPTED"].iter().any(|ended| state.contains(ended))
    })
}

#[test]
fn a_wait_that_ended_excuses_no_hang() {
    let queued = "srun: job 7 queued and waiting for resources\n";
    assert!(why_not_run(queued).unwrap().contains("never started"));
    assert_eq!(why_not_run(&format!("{queued}srun: job 7 has been allocated resources\n")), None);
}
