//! `compare`: what changed between folders.

use railcast::{Changes, Options, Scenario};

use super::*;
use crate::{Dice, assert_within};

fn fleet(arguments: &str) -> Answer {
    Folder::at("tests/cases/fleet").run(arguments)
}

fn changes(answer: &Answer) -> &Vec<Value> {
    answer.json["changes"].as_array().unwrap()
}

/// A run from 1 MiB to 8 GiB, whose busbw at each size is scaled.
fn curve(hosts: &str, mut scale: impl FnMut(u64) -> f64) -> Run {
    let pair = run("all_reduce", hosts, 8, 470.0);
    let row = |size: u64| (size, (30.0 + pair.clone().at(size, 470.0).rows[0].1) / scale(size));
    Run { rows: (20..=33).map(|power| 1 << power).map(row).collect(), ..pair.clone() }
}

fn compared(folders: &[Vec<String>]) -> Changes {
    let read = |(index, logs): (usize, &Vec<String>)| {
        let names: Vec<String> = (0..logs.len()).map(|log| format!("{log}.log")).collect();
        let files: Vec<(&str, &str)> =
            names.iter().zip(logs).map(|(name, log)| (&**name, &**log)).collect();
        let text = railcast::import_texts(&files, &Options::default()).unwrap().scenario;
        (format!("day{index}"), Scenario::from_text(&text, Options::default()).unwrap())
    };
    railcast::compare(&Vec::from_iter(folders.iter().enumerate().map(read))).unwrap()
}

#[test]
fn a_history_says_since_when() {
    let weeks: String = (1..=7).map(|week| format!(" weeks/2026-w0{week}")).collect();
    let answer = fleet(&format!("compare{weeks}"));
    answer.exits(1).says("slower, starting in weeks/2026-w06");
    assert_eq!(changes(&answer).len(), 1);
    assert_within(changes(&answer)[0]["change_percent"].as_f64().unwrap(), -51.0..=-48.0);
    fleet("compare weeks/2026-w01 weeks/2026-w05").exits(0).says("Nothing changed");
    fleet("compare weeks/2026-w07 weeks/2026-w01").exits(0).says("1 result got faster");
    fleet("compare weeks/2026-w01 weeks/2026-w07 weeks/2026-w02").exits(0).says("has recovered");
    fleet("compare weeks/2026-w01 weeks/2026-w07 --exit-zero").exits(0).says("got slower");
    fleet("compare weeks/2026-w01").exits(2);
}

#[test]
fn an_upgrade_shows_its_version_and_each_range_of_sizes() {
    for command in ["compare before after", "compare site.toml before after"] {
        let answer = fleet(command);
        answer.exits(1).says("library.version: 2.27.7 became 2.29.7");
        assert_eq!(answer.json["differences"].as_array().unwrap().len(), 1);
        let of_pair =
            changes(&answer).iter().filter(|own| own["hosts"] == serde_json::json!(["n01", "n02"]));
        let told = of_pair.map(|own| {
            (
                own["to_bytes"].as_u64().unwrap() >> 20,
                (own["change_percent"].as_f64().unwrap() / 5.0).round() * 5.0,
            )
        });
        assert_eq!(Vec::from_iter(told), [(256, -55.0), (8192, -10.0)]);
        assert!(changes(&answer).iter().all(|own| own["expected_percent"].is_number()));
    }
}

#[test]
fn a_setting_explains_its_own_change() {
    let ring = run("all_reduce", "a b", 8, 358.0).after("export NCCL_ALGO=Ring");
    let found = compared(&[vec![run("all_reduce", "a b", 8, 471.0).log()], vec![ring.log()]]);
    assert_eq!(found.differences[0].key, "library.env.NCCL_ALGO");
    assert_within(
        found.changes[0].expected_percent.unwrap() - found.changes[0].change_percent,
        -2.0..=2.0,
    );
}

#[test]
fn other_hosts_failures_and_hardware_are_told() {
    let log = |hosts, busbw| run("all_reduce", hosts, 8, busbw).log();
    let found = compared(&[vec![log("a b", 470.0)], vec![log("c d", 350.0), log("e", 470.0)]]);
    assert!(found.changes[0].hosts.is_empty() && found.remarks[0].contains("only one folder"));
    let found = compared(&[vec![log("a b", 470.0)], vec![run("all_reduce", "a b", 8, 1.0).head()]]);
    assert!(found.is_worse() && found.new_failures[0].contains("a, b"));
    let found = compared(&[
        vec![log("a b", 470.0), ibstat(8, 400)],
        vec![log("a b", 350.0), ibstat(8, 200)],
    ]);
    assert!(found.differences.iter().any(|own| own.key.starts_with("rails.rate")));
    assert_within(found.changes[0].expected_percent.unwrap(), -27.0..=-23.0);
    // A listing that only one folder has shows no change.
    assert_eq!(
        compared(&[vec![log("a b", 350.0)], vec![log("a b", 350.0), ibstat(4, 400)]]).differences,
        []
    );
}

/// With noise of each run and of each row. The first pair of hosts loses a share.
fn noisy_folder(dice: &mut Dice, pairs: usize, sigma: f64, loss: f64) -> Vec<String> {
    let log = |pair: usize| {
        let level = dice.noise(sigma) * if pair == 0 { 1.0 - loss } else { 1.0 };
        curve(&format!("a{pair} b{pair}"), |size| {
            level * dice.noise(if size < 128 << 20 { 3.0 * sigma } else { sigma })
        })
        .log()
    };
    (0..pairs).map(log).collect()
}

#[test]
fn noise_is_no_change_but_a_tenth_is() {
    let mut dice = Dice(16);
    let mut alarms = |trials: usize, sigmas: &[f64], loss: f64| {
        let has_change = |_: &usize| {
            let sigma = dice.pick(sigmas);
            // More noise than the floor shows only among several runs.
            let pairs = dice.pick(if sigma > 0.01 { &[8, 16] } else { &[1, 4] });
            let folders = [0.0, loss].map(|loss| noisy_folder(&mut dice, pairs, sigma, loss));
            !compared(&folders).changes.is_empty()
        };
        (0..trials).filter(has_change).count()
    };
    let (false_alarms, found) =
        (alarms(200, &[0.005, 0.01, 0.01, 0.03], 0.0), alarms(50, &[0.01], 0.1));
    eprintln!("{false_alarms} of 200 unchanged pairs, and {found} of 50 changed ones");
    assert!(false_alarms <= 10 && found >= 45);
}

#[test]
fn its_files_hold_the_changes_and_can_be_written_again() {
    let log = |busbw| run("all_reduce", "a b", 8, busbw).log();
    let folder = Folder::of(&[("old.log", &log(400.0)), ("new.log", &log(200.0))]);
    let command = "compare old.log new.log --csv o.csv --html o.html --markdown o.md --plot o.svg";
    folder.run(command).exits(1);
    folder.run(command).exits(1);
    assert!(
        folder.read("o.csv").contains("change_percent") && folder.read("o.md").contains("50.0%")
    );
}
