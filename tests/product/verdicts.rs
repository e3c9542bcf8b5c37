//! What `check` says, at each boundary.

use railcast::{Checked, MeasuredVerdict::*, Render, TargetVerdict::*};

use crate::*;

fn check(overrides: &str) -> Vec<Checked> {
    scenario(&site_hardware(), overrides).check().unwrap().results
}

#[test]
fn a_target_is_judged_by_the_ceiling_and_the_range() {
    let row = on_site("case.algorithm=ring");
    for (target, verdict) in [
        (375.01, Impossible),
        (374.99, Unlikely),
        (row.high_gbs, Marginal),
        (row.low_gbs, Marginal),
        (row.low_gbs - 0.01, Safe),
    ] {
        let judged = check(&format!("case.algorithm=ring case.target_gbs={target}")).remove(0);
        assert_eq!(judged.target_verdict, Some(verdict));
        assert_eq!(judged.needs.is_some(), matches!(verdict, Impossible | Unlikely));
        assert_eq!(judged.fails(), verdict == Impossible);
    }
}

#[test]
fn a_measurement_is_judged_by_the_ceiling_the_range_and_the_threshold() {
    let row = check("case.algorithm=ring").remove(0);
    let (doubted, threshold) = (1.1 * row.prediction.high_gbs, row.threshold_gbs.unwrap());
    for (measured, verdict) in [
        (375.01, Inconsistent),
        (doubted + 0.01, Mismatch),
        (doubted - 0.01, Healthy),
        (threshold, Healthy),
        (threshold - 0.01, Slow),
    ] {
        let judged = check(&format!("case.algorithm=ring case.measured_gbs={measured}")).remove(0);
        assert_eq!(judged.measured_verdict, Some(verdict));
        assert_eq!(judged.fails(), matches!(verdict, Inconsistent | Slow));
    }
}

#[test]
fn one_row_of_a_case_is_judged_by_its_statistic() {
    // busbw 300, 350 and 100.
    let rows = "case.measured_us=[['1GB',6250],['7GB',37500],['8GB',150000]] case.target_gbs=200";
    for (statistic, row, measured) in
        [("largest", 2, 100.0), ("peak", 1, 350.0), ("mean", 2, 250.0)]
    {
        let results = check(&format!("{rows} case.statistic={statistic}"));
        let judged: Vec<usize> =
            (0..3).filter(|&row| results[row].measured_verdict.is_some()).collect();
        assert_eq!(judged, [row]);
        assert_within(results[row].measured_gbs.unwrap() / measured, 0.9999..=1.0001);
        assert_within(results[row].gap_percent.unwrap() - (measured / 2.0 - 100.0), -1e-6..=1e-6);
    }
}

#[test]
fn nothing_sent_is_nothing_judged() {
    for overrides in [
        "case.size=0",
        "case.nodes=1 case.gpus_per_node=1",
        "case.nodes=1 case.gpus_per_node=1 case.op=sendrecv",
    ] {
        let row = check(&format!("{overrides} case.target_gbs=10 case.measured_gbs=5")).remove(0);
        assert!(row.prediction.time_us > 0.0 && !row.fails());
        assert_eq!(
            (row.prediction.busbw_gbs, row.target_verdict, row.measured_verdict),
            (0.0, None, None)
        );
    }
}

#[test]
fn needs_tries_the_count_then_the_rate_then_both() {
    let needs = |overrides: &str| -> Vec<String> {
        let needs = check(&format!("case.algorithm=ring rails.rate=100G {overrides}"))
            .remove(0)
            .needs
            .unwrap();
        needs.iter().map(|need| need.overrides().join(" ")).collect()
    };
    assert_eq!(needs("case.target_gbs=96 case.nodes=4")[1], "rails.rate=200G");
    assert!(needs("case.target_gbs=96 case.nodes=4")[0].starts_with("rails.count="));
    assert_eq!(
        needs("case.target_gbs=45 case.gpus_per_node=1 case.op=all_reduce").last().unwrap(),
        "rails.rate=400G"
    );
    assert_eq!(needs("case.target_gbs=5000"), [""; 0]);
    let both = check("rails.count=1 rails.rate=25G case.target_gbs=300").remove(0).needs.unwrap();
    assert_eq!(both[0].set.keys().collect::<Vec<_>>(), ["rails.count", "rails.rate"]);
}

#[test]
fn repeated_cases_do_not_loosen_the_threshold_and_check_holds_to_the_baselines() {
    let threshold = |others: usize| {
        let text =
            site_hardware() + "measured_gbs = 300\n" + &"[[case]]\nnodes = 2\n".repeat(others);
        let site = scenario(&text, "");
        let checked = site.check().unwrap().results[0].threshold_gbs.unwrap();
        assert_eq!(checked, site.baseline(0.05).unwrap().results[0].threshold_gbs);
        checked
    };
    assert_eq!(threshold(1), threshold(7));
}

#[test]
fn setting_a_size_keeps_its_measurement() {
    let text =
        site_hardware().replace("size = '16G'", "measured_us = [['1G', 50000], ['8G', 400000]]");
    let row =
        |overrides| scenario(&text, overrides).check().map(|mut report| report.results.remove(0));
    assert_eq!(row("case.size=8G").unwrap().measured_verdict, Some(Slow));
    assert!(row("case.size=2G").unwrap().prediction.notes[0].contains("no row for a size"));
    assert!(
        row("case.measured_gbs=350")
            .unwrap_err()
            .message()
            .contains("but `measured_us` gives 40.27")
    );
}

/// The decision page for two nodes of two GPUs and one slow rail.
fn page(cases: &str) -> String {
    let hardware = "node = { gpu = 'h100-sxm', gpus = 2 }\nrails = { count = 1, rate = '100G' }\n";
    scenario(&(hardware.to_owned() + cases), "case.nodes=2").decide().unwrap().to_markdown()
}

#[test]
fn the_page_names_hardware_in_words() {
    let text = page("[[case]]\ntarget_gbs = 22");
    assert!(text.contains("Together they imply 2 rails."), "{text}");
}

#[test]
fn the_page_speaks_of_cases_that_its_table_leaves_out() {
    let many = "[[case]]\ntarget_gbs = 1\n".repeat(40);
    let text = page(&(many + "[[case]]\nenv.NCCL_PROTO = 'LL'\ntarget_gbs = 18"));
    assert!(text.contains("is unlikely") && !text.contains("within reach"), "{text}");
    let text = page(&"[[case]]\n".repeat(65));
    assert_eq!(text.matches("2 rails: all").count(), 1, "{text}");
    assert!(!text.contains("2 rails: no gain"), "{text}");
}

#[test]
fn the_page_accepts_nothing_on_a_measurement_that_cannot_be() {
    let text = page("[[case]]\ntarget_gbs = 22\nmeasured_gbs = 50");
    assert!(text.contains("correct the scenario") && !text.contains("within a tenth"), "{text}");
}

#[test]
fn the_page_says_what_its_upgrade_leaves_out_of_range() {
    let text = page("[[case]]\ntarget_gbs = 22\n[[case]]\ntarget_gbs = 5000");
    assert!(text.contains("imply 2 rails, which leaves 1 of the targets out of range."), "{text}");
}

#[test]
fn a_target_that_sharp_would_reach_is_impossible_only_while_sharp_is_off() {
    let site = "node.machine = 'dgx-h100'\n[[case]]\nnodes = 8\ntarget_gbs = 460";
    let needs = |keys| {
        let row = scenario(site, keys).check().unwrap().results.remove(0);
        assert_eq!(row.target_verdict, Some(railcast::TargetVerdict::Impossible));
        row.needs.unwrap().iter().flat_map(railcast::Need::overrides).collect::<Vec<_>>()
    };
    assert_eq!(needs("")[..2], ["fabric.sharp=true", "library.env.NCCL_COLLNET_ENABLE=1"]);
    assert!(!needs("rails.link=roce").contains(&"fabric.sharp=true".into()));
    let letter = scenario(site, "").letter().unwrap().to_markdown();
    assert!(
        letter.contains("as long as SHARP is off") && letter.contains("measured with SHARP?"),
        "{letter}"
    );
    assert!(!scenario(site, "").decide().unwrap().to_markdown().contains("Stop tuning"));
}
