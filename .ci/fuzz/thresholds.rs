//! Any file of frozen thresholds gives a refusal, or a threshold that is a number.

#![no_main]

use railcast::Scenario;

const SITE: &str = "node.gpu = 'h100-sxm'\nrails = { count = 8, rate = '400G' }\n[[case]]\nnodes = 2\n\
                    measured_us = [[2147483648, 9000], [4294967296, 17000], [8589934592, 34000]]";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let mut options = railcast::Options::default();
    options.thresholds = Some(file.path().into());
    if let Ok(report) = Scenario::from_text(SITE, options).and_then(|site| site.check()) {
        assert!(report.results.iter().filter_map(|row| row.threshold_gbs).all(f64::is_finite));
    }
});
