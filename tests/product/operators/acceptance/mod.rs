//! `accept` and `suite`, on made-up fleets.

mod fleets;
mod suite;

use super::*;

const SITE: &str = "node.gpu = 'h100-sxm'\nrails = { count = 8, rate = '400G' }\n";
const TRANSFER_ERROR: &str = "12:34 [3] transport/net_ib.cc:1698 NCCL WARN NET/IB : Got completion from peer \
                              192.0.2.9<4000> with status=12 opcode=129 len=0 vendor err 129 (Recv) hca mlx5_3";

/// What healthy H100s give in all_reduce.
fn usual_gbs(nodes: usize) -> f64 {
    [478.0, 470.0].get(nodes - 1).copied().unwrap_or(355.0)
}

fn names(hosts: &[usize]) -> Vec<String> {
    hosts.iter().map(|host| format!("n{host:03}")).collect()
}

/// A site of hosts `n000` and on, with so many under each leaf.
fn site(hosts: usize, in_a_leaf: usize) -> Folder {
    let text = format!(
        "{SITE}[fabric]\nhosts = 'n[000-{:03}]'\nleaf_downlinks = {in_a_leaf}\nswitch_ports = {}\n",
        hosts - 1,
        2 * in_a_leaf
    );
    let folder = Folder::of(&[("site.toml", &text)]);
    fs::create_dir(folder.path.join("logs")).unwrap();
    folder
}

fn all_reduce(hosts: &[usize], share: f64) -> Run {
    run("all_reduce", &names(hosts).join(" "), 8, share * usual_gbs(hosts.len()))
}

/// Each host with the next one, and with the one half the fleet away.
fn pairs(hosts: usize) -> Vec<Vec<usize>> {
    let ring = (0..hosts).map(|host| vec![host, (host + 1) % hosts]);
    ring.chain((0..hosts / 2).map(|host| vec![host, host + hosts / 2])).collect()
}

fn alone(hosts: usize) -> Vec<Vec<usize>> {
    (0..hosts).map(|host| vec![host]).collect()
}

impl Folder {
    fn log(&self, hosts: &[usize], ending: &str, text: String) {
        let name = names(&hosts[..hosts.len().min(2)]).join("_");
        self.write(&format!("logs/{name}-x{}{ending}.log", hosts.len()), text);
    }

    /// An all_reduce on each set of hosts, which keeps a share of the usual busbw.
    fn logs(&self, sets: &[Vec<usize>], share: impl Fn(&[usize]) -> f64) -> &Self {
        sets.iter().for_each(|hosts| self.log(hosts, "", all_reduce(hosts, share(hosts)).log()));
        self
    }

    fn accept(&self) -> Answer {
        self.run("accept site.toml logs")
    }
}

impl Answer {
    fn host(&self, name: &str) -> &Value {
        self.json["hosts"].as_array().unwrap().iter().find(|own| own["host"] == name).unwrap()
    }

    /// The hosts that do not pass, as `n001:fail n002:suspect`.
    #[track_caller]
    fn blames(&self, wanted: &str) -> &Self {
        let hosts = self.json["hosts"].as_array().unwrap_or_else(|| panic!("{}", self.text));
        let word = |own: &Value| format!("{}:{}", own["host"], own["status"]).replace('"', "");
        let blamed = Vec::from_iter(hosts.iter().filter(|own| own["status"] != "pass").map(word));
        assert_eq!(blamed.join(" "), wanted, "{}", self.text);
        self
    }

    fn listed(&self, list: &str, key: &str) -> Vec<&str> {
        self.json[list].as_array().unwrap().iter().map(|own| own[key].as_str().unwrap()).collect()
    }
}

fn with(bad: usize, share: f64) -> impl Fn(&[usize]) -> f64 {
    move |hosts| if hosts.contains(&bad) { share } else { 1.0 }
}

#[test]
fn a_healthy_fleet_passes_and_a_host_with_no_log_is_untested() {
    let folder = site(16, 32);
    folder.logs(&alone(16), |_| 1.0).logs(&pairs(16), |_| 1.0).accept().blames("").exits(0);
    let answer = folder.run("accept site.toml logs --set fabric.hosts=n[000-017]");
    answer.blames("n016:untested n017:untested").exits(1).says("No log includes this host");
    assert_eq!((&answer.json["drain"], &answer.json["hold"]), (&"".into(), &"n[016-017]".into()));
    assert_eq!(answer.json["retest"], serde_json::json!([answer.json["retest"][0]]));
    assert_eq!(answer.json["retest"][0]["hosts"], serde_json::json!(["n016", "n017"]));
    folder.run("accept site.toml").exits(2).says("no run to judge");
}

#[test]
fn a_bad_host_fails_and_explains_its_partners_and_its_groups() {
    let groups = Vec::from_iter((0..4).map(|group| Vec::from_iter(4 * group..4 * group + 4)));
    let all = [pairs(16), groups, vec![Vec::from_iter(0..16)]].concat();
    let answer = site(16, 32).logs(&alone(16), |_| 1.0).logs(&all, with(5, 0.6)).accept();
    answer.blames("n005:fail").exits(1).says("scontrol update 'NodeName=n005' State=DRAIN");
    assert_eq!(answer.json["drain"], "n005");
    assert_eq!(answer.host("n005")["logs"][0], "logs/n004_n005-x2.log");
    assert!(
        answer.listed("findings", "kind").is_empty() && answer.listed("retest", "op").is_empty()
    );
}

#[test]
fn a_shortfall_common_to_all_is_one_finding() {
    let answer = case(3).run("accept logs");
    answer.blames("n2:suspect n5:suspect").exits(1).says("93% under the 13.49 of its peers");
    assert_eq!(answer.listed("findings", "kind"), ["undecided"]);
    let answer = site(16, 32).logs(&pairs(16), |_| 0.5).accept();
    assert_eq!(answer.blames("").exits(1).listed("findings", "kind"), ["shortfall"]);
    let collapsed = |hosts: &[usize]| if hosts.contains(&3) { 0.05 } else { 0.5 };
    site(16, 32).logs(&pairs(16), collapsed).accept().blames("n003:fail");
    // Runs that all share a host are no peers to each other.
    let star = Vec::from_iter((1..6).map(|host| vec![0, host]));
    let answer = site(6, 32).logs(&star, |_| 0.5).accept();
    assert_eq!(
        (&answer.json["drain"], &answer.json["hold"]),
        (&"n000".into(), &"n[001-005]".into())
    );
}

#[test]
fn failures_common_to_all_blame_no_host() {
    let folder = site(8, 32);
    folder.logs(&alone(8), |_| 1.0);
    pairs(8).iter().for_each(|hosts| folder.log(hosts, "", all_reduce(hosts, 1.0).head()));
    let answer = folder.accept();
    assert_eq!(answer.exits(1).listed("findings", "kind"), ["failures"]);
    assert_eq!(answer.json["drain"], "");
    assert_eq!(answer.json["hold"], "n[000-007]");
}

#[test]
fn a_logs_own_error_names_its_host_and_adapter() {
    let folder = site(8, 32);
    folder.logs(&pairs(8), |_| 1.0);
    let crash = |line: &str| {
        format!(
            "{}n002:{line}\nn003: Test NCCL failure common.cu:1012 'remote process exited'\n",
            all_reduce(&[2, 3], 1.0).head()
        )
    };
    folder.log(&[2, 3], "", crash(TRANSFER_ERROR));
    let answer = folder.accept();
    let host = answer.blames("n002:suspect").says("its adapter mlx5_3").host("n002");
    assert_eq!((&host["cause"], &host["adapter"]), (&"crash".into(), &"mlx5_3".into()));
    folder.log(
        &[2, 3],
        "",
        crash(
            "12:34 [3] misc/cuda.cc:1 NCCL WARN Cuda failure 'uncorrectable ECC error encountered'",
        ),
    );
    folder.accept().blames("n002:fail");
}

#[test]
fn a_hang_counts_however_early_or_late_it_comes() {
    let sweep = |hosts: &[usize]| {
        let whole = all_reduce(hosts, 1.0);
        let (size, time) = whole.rows[0];
        Run {
            rows: Vec::from_iter(
                (0..6).rev().map(|step| (size >> step, time / f64::from(1 << step))),
            ),
            ..whole
        }
    };
    let cuts: [fn(&str) -> &str; 3] = [
        |log| &log[..log.find("#  Rank").unwrap()],
        |log| &log[..log.find("   268435456 ").unwrap()],
        |log| &log[..log.find("  2147483648 ").unwrap()],
    ];
    for cut in cuts {
        let folder = site(8, 32);
        for hosts in pairs(8) {
            let log = sweep(&hosts).log();
            folder.log(&hosts, "", if hosts.contains(&6) { cut(&log).into() } else { log });
        }
        assert_eq!(folder.accept().blames("n006:fail").host("n006")["cause"], "hang");
    }
}

#[test]
fn a_host_that_is_bad_only_at_times_fails_but_one_odd_run_is_forgiven() {
    let all = Vec::from_iter((0..12).flat_map(|a| (0..a).map(move |b| vec![b, a])));
    site(12, 32)
        .logs(&all, |hosts| if hosts[1] == 11 && hosts[0] % 3 == 0 { 0.7 } else { 1.0 })
        .accept()
        .blames("n011:fail");
    site(12, 32).logs(&all, |hosts| if hosts == [3, 4] { 0.95 } else { 1.0 }).accept().blames("");
    site(12, 32)
        .logs(&all, |hosts| if hosts == [3, 4] { 0.5 } else { 1.0 })
        .accept()
        .blames("n003:suspect n004:suspect");
}

#[test]
fn the_retest_settles_the_suspects() {
    let once = Vec::from_iter((0..8).map(|pair| vec![2 * pair, 2 * pair + 1]));
    let folder = site(16, 32);
    let answer = folder.logs(&once, with(5, 0.8)).run("accept site.toml logs --retest retest.toml");
    answer.blames("n004:suspect n005:suspect");
    let number = |name: &Value| name.as_str().unwrap()[1..].parse().unwrap();
    let hosts = |run: &Value| Vec::from_iter(run["hosts"].as_array().unwrap().iter().map(number));
    let retest = Vec::from_iter(answer.json["retest"].as_array().unwrap().iter().map(hosts));
    assert_eq!(retest.len(), 2);
    assert_eq!(
        folder
            .run("measure nccl retest.toml --dry-run")
            .exits(0)
            .text
            .matches("all_reduce_perf")
            .count(),
        2
    );
    folder.logs(&retest, with(5, 0.8)).accept().blames("n005:fail");
}

#[test]
fn a_leaf_or_its_uplinks_can_be_the_culprit() {
    let under = |hosts: &[usize]| hosts.iter().filter(|host| (8..16).contains(*host)).count();
    for (is_bad, way) in [
        ((|count| count > 0) as fn(usize) -> bool, "through it"),
        (|count| count == 1, "that leave it"),
    ] {
        let share =
            |hosts: &[usize]| if is_bad(under(hosts)) || hosts.contains(&20) { 0.85 } else { 1.0 };
        let answer = site(32, 8).logs(&pairs(32), share).accept();
        assert_eq!(answer.says(way).exits(1).listed("parts", "kind"), ["leaf"]);
        assert_eq!(
            answer.json["parts"][0]["hosts"],
            serde_json::json!(names(&Vec::from_iter(8..16)))
        );
        assert_eq!(
            (&answer.json["drain"], &answer.json["hold"]),
            (&"n020".into(), &"n[008-015]".into())
        );
    }
}

#[test]
fn runs_that_all_lose_across_the_spines_blame_no_leaf() {
    let share = |hosts: &[usize]| if hosts[0] / 8 == hosts[1] / 8 { 1.0 } else { 0.88 };
    let folder = site(32, 8);
    folder.write("bare.toml", SITE);
    for answer in [folder.logs(&pairs(32), share).accept(), folder.run("accept bare.toml logs")] {
        assert_eq!(answer.blames("").exits(1).listed("findings", "kind"), ["two-levels"]);
    }
}

#[test]
fn a_rail_can_be_the_culprit_everywhere_or_in_one_host() {
    let folder = site(8, 32);
    for (hosts, rail) in pairs(8).iter().flat_map(|hosts| (0..4).map(move |rail| (hosts, rail))) {
        let share = if rail == 2 || (rail == 1 && hosts.contains(&6)) { 0.5 } else { 1.0 };
        let log = Run {
            devices: vec![rail],
            ..run("sendrecv", &names(hosts).join(" "), 1, 26.0 * share)
        };
        folder.log(
            hosts,
            &format!("-{rail}"),
            log.after(&format!("export CUDA_VISIBLE_DEVICES={rail}")).log(),
        );
    }
    let answer = folder.accept();
    assert_eq!(answer.blames("n006:fail").listed("parts", "name"), ["rail2"]);
    assert_eq!(
        (&answer.json["parts"][0]["kind"], &answer.host("n006")["adapter"]),
        (&"rail".into(), &"rail1".into())
    );
}

#[test]
fn an_nvlink_rack_can_be_the_culprit() {
    let folder = site(72, 32);
    folder.write("site.toml", "node = { gpu = 'gb200', nvlink_domain_nodes = 18 }\nrails = { count = 4, rate = '400G' }\nfabric.hosts = 'n[000-071]'");
    let log = |hosts: &[usize], gbs: f64| {
        folder.log(
            hosts,
            "",
            run("all_reduce", &names(hosts).join(" "), 4, gbs).on("NVIDIA GB200").log(),
        )
    };
    alone(72).iter().for_each(|hosts| log(hosts, 680.0));
    (0..4).for_each(|rack| {
        log(&Vec::from_iter(18 * rack..18 * rack + 18), if rack == 2 { 700.0 } else { 920.0 })
    });
    let answer = folder.accept();
    assert_eq!(
        (answer.listed("parts", "kind"), answer.listed("parts", "name")),
        (vec!["rack"], vec!["rack2"])
    );
    assert_eq!((&answer.json["drain"], &answer.json["hold"]), (&"".into(), &"n[036-053]".into()));
}

#[test]
fn the_cause_is_the_fault_that_was_put_in() {
    for (fault, words) in [
        ("kind='nvlink-degraded',gpu=2,links=9", "NVLinks are down"),
        ("kind='tcp-fallback'", "TCP"),
    ] {
        let share = |nodes: usize| {
            let gbs = |faults: &str| {
                crate::on(
                    "h100-sxm",
                    &format!("case.nodes={nodes} case.size=8G fabric.nodes=2 {faults}"),
                )
                .busbw_gbs
            };
            gbs(&format!("fault=[{{{fault},node=0}}]")) / gbs("")
        };
        let answer = site(8, 32)
            .logs(&alone(8), with(3, share(1)))
            .logs(&pairs(8), with(3, share(2)))
            .accept();
        // A slow GPU and lost NVLinks give the same figures, so either may come first.
        let reasons = answer.blames("n003:fail").host("n003")["reasons"].to_string();
        let named =
            reasons.split("The likeliest cause is").nth(1).unwrap().split('.').next().unwrap();
        assert!(named.contains(words) && named.matches(" or ").count() <= 1, "{reasons}");
    }
}

#[test]
fn the_page_names_every_host_as_text() {
    let folder = site(8, 4);
    folder.logs(&pairs(8), with(5, 0.8));
    folder.write(
        "more.toml",
        folder.read("site.toml").replace("'n[000-007]'", "['n[000-007]', '<b>$(x)']"),
    );
    folder
        .run("accept more.toml logs --html page.html --csv hosts.csv")
        .exits(1)
        .says("'NodeName=<b>$(x)'");
    let page = folder.read("page.html");
    assert!(
        page.contains("title=\"n005: fail\"")
            && page.contains("title=\"n004 and n005: ")
            && !page.contains("<b>$")
    );
    assert!(folder.read("hosts.csv").lines().nth(6).unwrap().starts_with("n005,fail,"));
}

#[test]
fn wrong_values_and_a_loss_that_recurs_are_never_chance() {
    let wrong = |hosts: &[usize]| all_reduce(hosts, 1.0).log().replace("0 OK", "12 FAILED");
    let slow = |hosts: &[usize]| all_reduce(hosts, 0.3).log();
    for (odd, cause) in
        [(&wrong as &dyn Fn(&[usize]) -> String, Some("wrong-values")), (&slow, None)]
    {
        let folder = site(8, 32);
        for hosts in pairs(8) {
            (0..3).for_each(|repeat| {
                folder.log(
                    &hosts,
                    &format!("-{repeat}"),
                    all_reduce(&hosts, 1.0 + 0.001 * f64::from(repeat)).log(),
                )
            });
            if hosts.contains(&5) {
                folder.log(&hosts, "-odd", odd(&hosts));
            }
        }
        let answer = folder.accept();
        assert!(
            cause.is_none_or(|cause| answer.blames("n005:fail").host("n005")["cause"] == cause)
        );
        answer.blames("n005:fail");
    }
}

#[test]
fn a_host_does_not_pass_on_less_than_the_others_did() {
    let groups = Vec::from_iter((0..3).map(|group| Vec::from_iter(4 * group..4 * group + 4)));
    site(13, 32).logs(&alone(13), |_| 1.0).logs(&groups, |_| 1.0).accept().blames("n012:untested");
    site(4, 32)
        .logs(&alone(4), |_| 1.0)
        .accept()
        .blames("")
        .says("no run has shown that their NICs are healthy");

    let folder = site(8, 32);
    folder.logs(&alone(8), |_| 1.0).logs(&pairs(8), |_| 1.0);
    for hosts in pairs(8).iter().filter(|hosts| !hosts.contains(&5)) {
        folder.log(hosts, "-a2a", run("alltoall", &names(hosts).join(" "), 8, 88.0).log());
    }
    folder
        .accept()
        .blames("n005:untested")
        .says("alltoall over the network, and this one has none");
    folder.write(
        "site.toml",
        folder.read("site.toml") + "[[case]]\nop = 'all_gather'\nhosts = 'n[000-001]'",
    );
    let answer = folder.accept();
    assert_eq!(
        answer.blames("n000:untested n001:untested n005:untested").listed("findings", "kind"),
        ["missing"]
    );

    let folder = site(8, 32);
    folder.logs(&alone(8), |_| 1.0).log(&[3], "", run("all_reduce", "n003", 7, 460.0).log());
    folder.accept().blames("n003:untested").says("only 7 of its 8 GPUs");
}

#[test]
fn a_slow_majority_or_a_shorter_sweep_hides_nothing() {
    let all = Vec::from_iter((0..16).flat_map(|a| (0..a).map(move |b| vec![b, a])));
    let folder = site(16, 32);
    folder.logs(&all, |hosts| if hosts[1] < 5 { 1.02 } else { 0.9 });
    assert_eq!(folder.accept().exits(1).listed("findings", "kind"), ["two-levels"]);
    assert_eq!(folder.run("accept site.toml logs --margin 5%").json["drain"], "n[005-015]");

    let folder = site(12, 32);
    for hosts in pairs(12) {
        let share = with(5, 0.9)(&hosts);
        let row = |size: u64| all_reduce(&hosts, 1.0).at(size, 470.0 * share).rows[0];
        let rows = if share < 1.0 { vec![row(4 << 30)] } else { vec![row(4 << 30), row(8 << 30)] };
        folder.log(&hosts, "", Run { rows, ..all_reduce(&hosts, 1.0) }.log());
    }
    folder.accept().blames("n005:fail");
    // Two hosts that come back from repair are not the cluster.
    site(16, 32)
        .logs(&alone(2), |_| 0.5)
        .accept()
        .says("NodeName=n[000-001]' State=DRAIN Reason='failed");
}

#[test]
fn the_launchers_errors_count_and_the_schedulers_do_not() {
    let folder = site(8, 32);
    folder.logs(&alone(8), |_| 1.0).logs(&pairs(8), |_| 1.0);
    let preempted = "slurmstepd: error: *** JOB 12 ON n001 CANCELLED AT 2026-01-01T00:00:00 DUE TO PREEMPTION ***\n";
    folder.log(&[1], "", all_reduce(&[1], 1.0).head() + preempted);
    for hosts in pairs(8).iter().filter(|hosts| hosts.contains(&5)) {
        folder.log(hosts, "", "srun: error: n005: tasks 8-15: Segmentation fault\n".into());
    }
    folder.accept().blames("n005:fail");

    let folder = site(8, 32);
    let no_gpu = |hosts: &[usize]| {
        format!(
            "{}{}: Test CUDA failure common.cu:891 'no CUDA-capable device is detected'\n",
            all_reduce(hosts, 1.0).head(),
            names(hosts)[0]
        )
    };
    alone(8).iter().for_each(|hosts| folder.log(hosts, "", no_gpu(hosts)));
    let answer = folder.accept();
    assert_eq!(
        (answer.listed("findings", "kind"), &answer.json["drain"]),
        (vec!["failures"], &"".into())
    );
}
