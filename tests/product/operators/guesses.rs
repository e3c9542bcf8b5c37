//! A verdict that hangs on a guess is undecided.

use super::*;

fn pair(busbw: f64) -> String {
    run("all_reduce", "ga gb", 8, busbw).log()
}

#[test]
fn a_log_alone_says_what_its_verdict_hangs_on() {
    let answer = case(11).run("check run.log");
    answer
        .gives("undecided")
        .says("healthy with 8 x 200G InfiniBand (predicted 35")
        .says("run `ibstat`");
    assert!(answer.rows()[0]["threshold_gbs"].is_null());
    let diagnosis = case(11).run("diagnose run.log");
    assert_eq!(diagnosis.json["causes"][0]["cause"], "other-hardware");
    case(11).run("baseline run.log").says("`ibstat` settles that").omits("420.65");

    check(&[&pair(176.0)], "").gives("undecided");
    check(&[&pair(176.0), &ibstat(8, 100)], "").gives("healthy");
    check(&[&pair(176.0), &ibstat(8, 400)], "").gives("slow");
    // No plausible hardware is this slow, and within a node the NICs do not matter.
    check(&[&pair(4.0)], "").gives("slow");
    check(&[&run("all_reduce", "ga", 8, 240.0).log()], "").gives("slow");
    let near_threshold = run("all_reduce", "ga", 8, 426.5).after("NCCL version 2.27.7").log();
    check(&[&near_threshold], "").gives("undecided").says("run `nvidia-smi topo -m`");
    check(&[&near_threshold, &matrix(8, "NV18", &[])], "").gives("slow");
    // A fast run rules out slow NICs for the others.
    check(
        &[&pair(478.0), &run("all_gather", "ga gb", 8, 176.0).after("NCCL version 2.27.7").log()],
        "",
    )
    .gives("healthy slow");
}

#[test]
fn each_possibility_gives_the_verdict_that_it_claims() {
    let command = "check run.log --set library.version=2.27.7";
    let answer = case(11).run(command);
    for possibility in answer.rows()[0]["hangs_on"].as_array().unwrap() {
        let keys = possibility["set"].as_object().unwrap().iter();
        let flags: String = keys.map(|(key, value)| format!(" --set {key}={value}")).collect();
        case(11).run(&format!("{command} {flags}")).gives(possibility["verdict"].as_str().unwrap());
    }
}

#[test]
fn a_pair_of_h100_nodes_at_480_is_healthy_on_any_hardware_that_allows_it() {
    let log = pair(480.0);
    check(&[&log], "").gives("healthy");
    for (count, rate, link) in [
        (8, 400, "ib"),
        (8, 400, "roce"),
        (16, 200, "roce"),
        (16, 200, "ib"),
        (32, 100, "efa"),
        (8, 800, "ib"),
        (6, 400, "ib"),
    ] {
        let flags =
            format!("--set rails.count={count} --set rails.rate={rate}G --set rails.link={link}");
        check(&[&log], &flags).gives("healthy");
    }
    check(&[&log], "--set rails.count=4 --set rails.rate=400G").gives("inconsistent");
}

#[test]
fn a_default_of_a_written_scenario_undoes_only_a_failing_verdict() {
    let answer = |rails: &str, case: &str| {
        let text = format!(
            "node.gpu = 'h100-sxm'\nrails = {{ {rails} }}\ncase = [{{ nodes = 2, size = '8G', {case} }}]"
        );
        Folder::of(&[("site.toml", &text)]).run("check site.toml")
    };
    answer("count = 8", "target_gbs = 450").targets("marginal");
    answer("count = 8", "measured_gbs = 470").gives("healthy");
    answer("count = 8", "measured_gbs = 350").gives("undecided");
    answer("count = 8, rate = '400G'", "measured_gbs = 350").gives("slow");
    answer("rate = '400G', count = 4", "target_gbs = 450").targets("impossible");
}

#[test]
fn culprits_stand_out_from_their_peers() {
    let diagnosis = case(3).run("diagnose logs");
    diagnosis
        .omits("in common")
        .says("(n2, n5; logs/n2-n5.log) measured 0.90, which is 15 times slower");
    case(3).run("check logs").says("0.90 slow").says("n2, n5; logs/n2-n5.log");

    let diagnosed = |busbw: &dyn Fn(usize, usize) -> f64, hosts: usize| {
        let pairs = (1..=hosts).flat_map(|a| (a + 1..=hosts).map(move |b| (a, b)));
        let logs: Vec<String> = pairs
            .map(|(a, b)| run("sendrecv", &format!("n{a} n{b}"), 1, busbw(a, b)).log())
            .collect();
        ask(
            "diagnose",
            &Vec::from_iter(logs.iter().map(String::as_str)),
            "--set rails.count=8 --set rails.rate=400G",
        )
    };
    diagnosed(&|_, _| 12.0, 4).exits(1).omits("in common");
    diagnosed(&|a, b| if a == 3 || b == 3 { 5.0 } else { 12.0 }, 5).says("have n3 in common");
    diagnosed(&|a, b| if a == 2 || b == 2 { 12.0 } else { 24.0 }, 5).says("have n2 in common");
    let one_pair =
        [run("sendrecv", "n1 n2", 1, 12.0).log(), run("all_reduce", "n1 n2", 1, 20.0).log()];
    ask("diagnose", &[&one_pair[0], &one_pair[1]], "--set rails.count=8 --set rails.rate=400G")
        .omits("in common");
}
