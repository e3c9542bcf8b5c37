//! The flow engine on a two-tier fat tree, and a plain solver to hold its finish times against.

use railcast::{Options, Prediction, Scenario};

use crate::report;

const PER_LEAF: usize = 16;

/// 16 hosts a leaf, 16 spines, static routes, and nothing but the links to take time.
fn fat_tree(hosts: usize, case: &str) -> String {
    format!(
        "node = {{ gpu = 'h100-sxm', gpus = 1 }}
        rails = {{ count = 1, rate = '400G' }}
        library = {{ name = 'textbook', host_costs = false }}
        [fabric]
        tiers = 2
        leaf_downlinks = {PER_LEAF}
        leaf_uplinks = {PER_LEAF}
        spines = {PER_LEAF}
        routing = 'static'
        link_delay = '1us'
        switch_delay = '0us'
        [[case]]
        nodes = {hosts}
        {case}"
    )
}

fn run(text: &str) -> railcast::Result<Prediction> {
    Ok(Scenario::from_text(text, Options::default())?.predict()?.results.remove(0))
}

fn unequal(from: usize, to: usize) -> usize {
    if from == to { 0 } else { 500_000 + 1000 * ((131 * from + 71 * to) % 1001) }
}

pub fn report_all() {
    let matrix: Vec<Vec<usize>> =
        (0..128).map(|from| (0..128).map(|to| unequal(from, to)).collect()).collect();
    // The goals are SimGrid's times in docs/performance.md, over 100, 100 and 20.
    for (job, goal_s, text) in [
        ("all-to-all on 256 hosts", 0.13, fat_tree(256, "op = 'alltoall'\nsize = '256MB'")),
        (
            "unequal all-to-all on 128 hosts",
            1.09,
            fat_tree(128, &format!("op = 'alltoallv'\nmatrix = {matrix:?}")),
        ),
        ("ring all_reduce on 1,024 hosts", 0.6, fat_tree(1024, "size = '1G'")),
    ] {
        report(job, goal_s, || Ok(run(&text)?.nodes));
    }
    let pairs: Vec<(usize, usize)> = (0..128)
        .flat_map(|from| (0..128).map(move |to| (from, to)))
        .filter(|pair| pair.0 != pair.1)
        .collect();
    let listed: Vec<String> = pairs
        .iter()
        .map(|&(from, to)| format!("{{ from = {from}, to = {to}, size = {} }}", unequal(from, to)))
        .collect();
    let flows = run(&fat_tree(128, &format!("op = 'flows'\nflows = [{}]", listed.join(","))))
        .expect("the job runs")
        .flows
        .expect("it has flows");
    let worst = flows
        .iter()
        .zip(plain_finishes(&pairs))
        .map(|(flow, plain)| (flow.finish_us / plain - 1.0).abs())
        .fold(0.0, f64::max);
    // They differ because the engine merges events that are close together.
    let job = format!("its {} finish times, against a plain solver's", flows.len());
    println!("{job:58} {:9.3} % at most", 100.0 * worst);
}

/// Progressive filling from scratch at every finish, in microseconds.
fn plain_finishes(pairs: &[(usize, usize)]) -> Vec<f64> {
    const GOODPUT: f64 = 50e3 * 4096.0 / 4122.0;
    let route = |&(from, to): &(usize, usize)| {
        let spine = [256 + from / PER_LEAF * PER_LEAF + to % PER_LEAF, 384 + to];
        [from, 128 + to]
            .into_iter()
            .chain(spine.into_iter().filter(|_| from / PER_LEAF != to / PER_LEAF))
            .collect()
    };
    let routes: Vec<Vec<usize>> = pairs.iter().map(route).collect();
    let mut left: Vec<f64> = pairs.iter().map(|&(from, to)| unequal(from, to) as f64).collect();
    let (mut live, mut finishes, mut now): (Vec<usize>, _, _) =
        ((0..pairs.len()).collect(), vec![0.0; pairs.len()], 0.0);
    while !live.is_empty() {
        let (mut users, mut rates) = (vec![Vec::new(); 512], vec![0.0; pairs.len()]);
        live.iter().for_each(|&flow| routes[flow].iter().for_each(|&link| users[link].push(flow)));
        let mut links: Vec<(f64, f64)> =
            users.iter().map(|users| (GOODPUT, users.len() as f64)).collect();
        while let Some((level, full)) = (0..512)
            .filter(|&link| links[link].1 > 0.0)
            .map(|link| (links[link].0 / links[link].1, link))
            .min_by(|a, b| a.0.total_cmp(&b.0))
        {
            for &flow in &users[full] {
                if rates[flow] == 0.0 {
                    rates[flow] = level;
                    routes[flow].iter().for_each(|&link| {
                        links[link] = (links[link].0 - level, links[link].1 - 1.0)
                    });
                }
            }
        }
        let wait = live.iter().map(|&flow| left[flow] / rates[flow]).fold(f64::INFINITY, f64::min);
        now += wait;
        live.iter().for_each(|&flow| left[flow] -= rates[flow] * wait);
        live.extract_if(.., |&mut flow| left[flow] < 1e-7)
            .for_each(|flow| finishes[flow] = now + routes[flow].len() as f64);
    }
    finishes
}
