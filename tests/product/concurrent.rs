//! Cases that run at once: their order, their slowdown, and those that loop in the background.

use railcast::{Algorithm, BottleneckKind, Engine, Op, Options, Render, Scenario};

use crate::{HOSTS, assert_within, by, complaint, on_site, scenario, try_by};

/// A write of 64 MiB, and on the same link one of 1 MiB.
fn two_writes(background: bool) -> String {
    let write = |size: &str| format!("op = 'incast'\nnodes = 2\nsize = '{size}'\ntogether = 't'");
    format!("{HOSTS}\n{}\n[[case]]\n{}\nbackground = {background}", write("64M"), write("1M"))
}

#[test]
fn each_case_keeps_its_own_costs_in_either_order() {
    let times = |file: &str, overrides: &[&str]| {
        let mut options = Options::default();
        options.profile = Some("tests/cases/fabric/order-profile.toml".into());
        options.overrides = overrides.iter().map(ToString::to_string).collect();
        let scenario = Scenario::from_file(format!("tests/cases/fabric/{file}.toml"), options);
        let mut rows = scenario.unwrap().predict().unwrap().results;
        rows.sort_by(|a, b| a.op.cmp(&b.op));
        Vec::from_iter(rows.iter().map(|row| row.time_us))
    };
    let together = times("order-ab", &[]);
    assert_eq!(together, times("order-ba", &[]));
    assert!(together[0] > 1.05 * together[1], "the profile slows only all_gather");
    for (place, op) in ["all_gather", "reduce_scatter"].into_iter().enumerate() {
        let mut options = Options::default();
        options.profile = Some("tests/cases/fabric/order-profile.toml".into());
        let alone =
            format!("node.gpu = 'h100-sxm'\ncase = [{{ op = '{op}', size = '4G', nodes = 1 }}]");
        let alone = Scenario::from_text(&alone, options).unwrap().predict().unwrap().results;
        assert_within(together[place] / alone[0].time_us, 0.999..=1.001);
    }
}

#[test]
fn a_background_case_loops_until_the_others_end() {
    for engine in [Engine::Flow, Engine::Slice, Engine::Packet] {
        let sharing = |background: bool| {
            let rows = try_by(engine, &two_writes(background), "").unwrap();
            Vec::from_iter(rows.into_iter().map(|row| row.sharing.unwrap()))
        };
        let once = sharing(false);
        assert_within(once[0].slowdown, 1.005..=1.03);
        assert_eq!(once[1].repeats, 1);
        // Two flows share the link equally, but for the gap between the short one's repeats.
        let looping = sharing(true);
        assert_within(looping[0].slowdown, 1.7..=2.01);
        assert_within(looping[1].repeats as f64, 50.0..=66.0);
        assert_eq!(looping[0].alone_us, once[0].alone_us);
    }
}

#[test]
fn the_slowdown_is_in_every_form_of_the_answer() {
    let report = scenario(&two_writes(true), "").predict().unwrap();
    let slowdown = format!("{:.2} times", report.results[0].sharing.as_ref().unwrap().slowdown);
    for text in [report.to_text(), report.to_html(), report.to_markdown()] {
        assert!(text.contains(&slowdown) && text.contains("repeats"), "{text}");
    }
    assert!(report.to_csv().lines().next().unwrap().contains("slowdown"));
}

#[test]
fn a_background_case_needs_another_to_run_behind() {
    assert!(complaint(HOSTS, "case.background=true").contains("together"));
    let rows = try_by(Engine::Flow, &two_writes(true), "case.background=true").unwrap();
    assert_eq!(rows[1].sharing.as_ref().unwrap().repeats, 1);
    assert!(rows[1].notes.iter().any(|note| note.contains("none repeats")));
}

#[test]
fn a_result_says_which_method_timed_it_and_has_typed_names() {
    let row = on_site("");
    assert_eq!(
        (row.method, row.op(), row.bottleneck.kind()),
        (Some(Engine::Flow), Some(Op::AllReduce), Some(BottleneckKind::Nic))
    );
    assert_eq!(on_site("case.algorithm=Ring").algorithm(), Some(Algorithm::Ring));
    for engine in [Engine::Slice, Engine::Packet] {
        assert_eq!(by(engine, HOSTS, "case.nodes=2 case.size=1M").method, Some(engine));
    }
    // With few slices the flow engine may hand a call over.
    let methods = (14..26).map(|power| on_site(&format!("case.size={}", 1 << power)).method);
    assert!(Vec::from_iter(methods).contains(&Some(Engine::Slice)));
}

#[test]
fn a_job_of_tiny_messages_takes_no_bandwidth_from_another() {
    let text = "node.gpu = 'h100-sxm'\nrails = { count = 8, rate = '400G' }\n\
        [[case]]\nhosts = 'n[1-2]'\nsize = '256M'\ntogether = 'a'\n\
        [[case]]\nhosts = 'n[1-2]'\nop = 'alltoall'\nsize = 256\ntogether = 'a'\nbackground = true";
    assert_within(by(Engine::Flow, text, "").sharing.unwrap().slowdown, 0.99..=1.05);
}
