//! Any trace gives a refusal, or a step that is within its range.

#![no_main]

use std::sync::LazyLock;

use railcast::{Render, Scenario};

/// Its few nodes keep each replay quick.
const SITE: &str = "node.gpu = 'h100-sxm'\nrails.count = 8\nfabric.nodes = 4";

static SCENARIO: LazyLock<Scenario> =
    LazyLock::new(|| Scenario::from_text(SITE, Default::default()).unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    if let Ok(step) = SCENARIO.replay(&[file.path().into()]) {
        assert!(
            [0.0, step.low_s, step.step_s, step.high_s, f64::MAX].is_sorted(),
            "{}",
            step.to_json()
        );
        assert!(!step.to_text().is_empty());
    }
});
