//! Calibrating a site, and a large sweep.

use railcast::{Options, Scenario, Vary};

use crate::{SITE, median_seconds, report, verdict};

const MANY_RUNS: &str = include_str!("../../validation/measured/healthy/h100-8x400-10node.toml");

pub fn report_all() {
    // The published site has 39 healthy runs, so its first is taken twice.
    let forty = format!(
        "{MANY_RUNS}[[case]]{}",
        MANY_RUNS.split("[[case]]").nth(1).expect("it has a case")
    );
    report("calibrate a site of 40 runs", 10.0, || {
        Ok(Scenario::from_text(&forty, Options::default())?.calibrate()?.runs.len())
    });
    let site = SITE.split("[[case]]").next().expect("the hardware comes first").to_owned()
        + "[[case]]\nnodes = 2\nsize = '16G'";
    let vary =
        Vary::new(["rails.count=1..10", "rails.rate=100G..1000G:100G", "case.size=1G..100G:1G"]);
    let [one, two] = [1, 2].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build()
            .expect("there are threads");
        median_seconds(3, || {
            pool.install(|| {
                Ok(Scenario::from_text(&site, Options::default())?.sweep(&vary)?.points.len())
            })
        })
    });
    verdict("sweep 10,000 points on two threads", two, 10.0, "s");
    verdict(
        &format!("  against one thread, which is {:.2} times as slow", one / two),
        two / one,
        1.0 / 1.8,
        "times",
    );
}
