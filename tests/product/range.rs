//! How the range of a prediction changes with its size, and with what the fit has seen.

use crate::*;

/// The logarithm of its low end, which no ceiling cuts off.
fn depth(result: &Prediction) -> f64 {
    (result.busbw_gbs / result.low_gbs).ln()
}

#[test]
fn the_range_narrows_smoothly_towards_large_sizes() {
    for case in ["case.nodes=1", "case.nodes=4", "case.nodes=2 case.op=alltoall"] {
        let at =
            |power: u32| depth(&on("h100-sxm", &format!("{case} case.size={}", 1_u64 << power)));
        let depths: Vec<f64> = (23..=33).map(at).collect();
        let fall = depths[0] - depths[10];
        assert!(fall > 0.1, "{depths:?}");
        for pair in depths.windows(2) {
            assert_within(pair[0] - pair[1], -1e-9..=fall / 5.0);
        }
    }
}

#[test]
fn the_range_widens_for_what_the_fit_has_not_seen() {
    let usual = depth(&on("h100-sxm", "case.size=64G"));
    assert!(depth(&on("h100-sxm", "case.size=1T case.nodes=4096")) > 1.2 * usual);
    let on_efa = |without: Option<&str>| {
        let mut options = options("rails.link=efa");
        options.without = without.map(String::from);
        depth(
            &Scenario::from_text(&site_hardware(), options).unwrap().predict().unwrap().results[0],
        )
    };
    // One publisher made all the runs on EFA.
    assert!(on_efa(Some("h100-32x100-efa-p5")) > 1.2 * on_efa(None));
    let pair = |gpu: &str| depth(&on(gpu, "case.nodes=1 case.gpus_per_node=2"));
    assert!(pair("mi250x") > 1.2 * pair("mi300x"));
}
