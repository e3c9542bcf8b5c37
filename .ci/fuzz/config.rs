//! Any `config.json` gives a refusal, or a step that is within its range.

#![no_main]

use railcast::Scenario;

const JOB: &str = "node.gpu = 'h100-sxm'\njob = { gpus = 8, tp = 8, seq = 128, global_batch = 1 }";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    std::fs::write(&file, bytes).unwrap();
    let mut options = railcast::Options::default();
    options.overrides = vec![format!("job.model={}", file.path().display())];
    if let Ok(step) = Scenario::from_text(JOB, options).and_then(|job| job.step()) {
        assert!([0.0, step.low_s, step.step_s, step.high_s, f64::MAX].is_sorted());
    }
});
