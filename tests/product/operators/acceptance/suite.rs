//! The runs that `suite` plans.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

fn hosts_of(run: &Value) -> Vec<usize> {
    run["hosts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|name| name.as_str().unwrap()[1..].parse().unwrap())
        .collect()
}

fn planned(folder: &Folder, flags: &str) -> Value {
    let output = folder.command(&format!("suite site.toml --json {flags}")).output().unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

#[test]
fn every_host_runs_alone_and_with_three_partners_and_no_round_shares_one() {
    for (hosts, in_a_leaf) in [(4, 32), (7, 32), (13, 4), (18, 8)] {
        let suite = planned(&site(hosts, in_a_leaf), "--size 1G");
        let (mut partners, mut busy) = (BTreeMap::<usize, BTreeSet<usize>>::new(), BTreeSet::new());
        let runs = suite["runs"].as_array().unwrap();
        for (run, own) in runs.iter().map(|run| (run, hosts_of(run))) {
            assert!(own.iter().all(|&host| busy.insert((run["round"].as_u64(), host))));
            own.iter()
                .filter(|_| own.len() <= 2)
                .for_each(|&host| partners.entry(host).or_default().extend(&own));
        }
        assert!((0..hosts).all(|host| partners[&host].len() > 3), "{hosts}: {partners:?}");
        let count = |nodes: usize| runs.iter().filter(|run| hosts_of(run).len() == nodes).count();
        assert_eq!((count(1), count(hosts)), (hosts, 2));
        assert!(hosts < in_a_leaf || count(in_a_leaf) == hosts / in_a_leaf);
    }
}

#[test]
fn measure_runs_it_and_accept_judges_it() {
    let folder = site(8, 4);
    let suite = planned(&folder, "-o suite.toml");
    let runs = suite["runs"].as_array().unwrap();
    assert_eq!(
        folder.run("measure nccl suite.toml --dry-run").exits(0).text.matches("_perf ").count(),
        runs.len()
    );
    crate::assert_within(suite["duration_s"].as_f64().unwrap(), 120.0..=1800.0);
    folder
        .command("suite site.toml -o suite.toml")
        .output()
        .map(|again| assert_eq!(again.status.code(), Some(2)))
        .unwrap();

    // Each log is what the model gives with one dead rail, which a pair's all_reduce hardly shows.
    let dead = folder.run("predict suite.toml --set fault=[{kind='rail-down',node=5,rail=2}]");
    for rows in dead.json["results"].as_array().unwrap().chunk_by(|a, b| a["case"] == b["case"]) {
        let (own, row) = (&runs[rows[0]["case"].as_u64().unwrap() as usize], |row: &Value| {
            (row["size_bytes"].as_u64().unwrap(), row["time_us"].as_f64().unwrap())
        });
        let (op, hosts) = (own["op"].as_str().unwrap(), hosts_of(own));
        folder.log(
            &hosts,
            op,
            Run {
                rows: rows.iter().map(row).collect(),
                ..run(op, &names(&hosts).join(" "), 8, 1.0)
            }
            .log(),
        );
    }
    folder.run("accept suite.toml logs").blames("n005:fail").omits("no log");
    let is_caught = |kind: &str| {
        suite["faults"].as_array().unwrap().iter().find(|own| own["fault"] == kind).unwrap()["caught"]
            == true
    };
    assert!(is_caught("rail-down") && is_caught("nvlink-degraded") && !is_caught("link-down"));
}

#[test]
fn it_takes_hosts_from_the_command_and_says_what_it_lacks() {
    let folder = Folder::of(&[("site.toml", SITE)]);
    folder.run("suite site.toml").exits(2).says("--hosts");
    folder.run("suite site.toml --hosts n[1-99999]").exits(2).says("past the limit");
    folder.run("suite site.toml --hosts n1 --size 1M").exits(2).says("at least 128 MiB");
    let suite =
        planned(&folder, "--hosts n[1-2] --set rails.count=4 --set library.env.NCCL_ALGO=Ring");
    let text = suite["scenario"].as_str().unwrap();
    assert!(text.contains("count = 4") && text.contains("NCCL_ALGO = \"Ring\""), "{text}");
}
