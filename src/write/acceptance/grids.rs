//! The map of hosts, and the matrices of pairs.

use std::collections::{BTreeMap, BTreeSet};

use crate::ask::acceptance::{Acceptance, HostStatus, HostVerdict, JudgedRun};
use crate::write::grid::{CellGrid, GridCell};

/// A matrix with more rows than this is wider than a page.
const MAX_SIDE: usize = 36;
/// Up to this many hosts are named on the map itself.
const MAX_NAMED: usize = 64;
/// Hosts whose leaf is not known are in rows of so many.
const ROW: usize = 32;

fn group(host: &HostVerdict) -> Option<&str> {
    host.rack.as_deref().or(host.leaf.as_deref())
}

pub fn map(acceptance: &Acceptance) -> CellGrid {
    let cell = |host: &HostVerdict| {
        let (tone, mark) = match host.status {
            HostStatus::Pass => ("pass", ""),
            HostStatus::Fail => ("fail", "×"),
            HostStatus::Suspect => ("suspect", "?"),
            HostStatus::Untested => ("untested", "–"),
        };
        let text = if acceptance.hosts.len() <= MAX_NAMED {
            format!("\u{a0}{mark}{}\u{a0}", host.host)
        } else {
            mark.into()
        };
        GridCell { tone, text, tip: format!("{}: {tone}", host.host) }
    };
    let mut rows = Vec::<(String, Vec<GridCell>)>::new();
    let mut places = BTreeMap::new();
    for (number, host) in acceptance.hosts.iter().enumerate() {
        let place = *places.entry(group(host).ok_or(number / ROW)).or_insert(rows.len());
        if place == rows.len() {
            rows.push((
                group(host).map_or(format!("from {}", host.host), String::from),
                Vec::new(),
            ));
        }
        rows[place].1.push(cell(host));
    }
    let by = if acceptance.hosts.iter().any(|host| host.rack.is_some()) { "rack" } else { "leaf" };
    let caption = format!(
        "Hosts by {by}. Blue passes, × fails, ? is suspect and – is untested. Point at one for its name."
    );
    CellGrid { caption, columns: Vec::new(), rows }
}

fn pairs(acceptance: &Acceptance) -> impl Iterator<Item = &JudgedRun> {
    acceptance.runs.iter().filter(|run| run.hosts.len() == 2)
}

fn percent(run: &JudgedRun) -> f64 {
    100.0 * run.measured_gbs.unwrap_or(0.0) / run.reference_gbs
}

/// `pick` chooses the place of the run to show, among so many in rising order.
fn matrix<'a>(
    caption: String,
    names: Vec<&'a str>,
    runs: impl Iterator<Item = ([&'a str; 2], &'a JudgedRun)>,
    pick: fn(usize) -> usize,
) -> CellGrid {
    let mut between = BTreeMap::<[&str; 2], Vec<&JudgedRun>>::new();
    for ([a, b], run) in runs {
        between.entry([a.min(b), a.max(b)]).or_default().push(run);
    }
    for runs in between.values_mut() {
        runs.sort_by(|a, b| {
            (a.verdict == "healthy")
                .cmp(&(b.verdict == "healthy"))
                .then(percent(a).total_cmp(&percent(b)))
        });
    }
    let cell = |a: &str, b: &str| {
        let Some(runs) = between.get(&[a.min(b), a.max(b)]) else { return GridCell::default() };
        let run = runs[pick(runs.len())];
        let tone = match run.verdict.as_str() {
            "healthy" => "pass",
            "undecided" => "untested",
            "slow" => "suspect",
            _ => "fail",
        };
        let text = run.measured_gbs.map_or("×".into(), |_| format!("{:.0}", percent(run)));
        GridCell { tone, text, tip: format!("{a} and {b}: {}", run.log) }
    };
    let rows =
        names.iter().map(|a| (a.to_string(), names.iter().map(|b| cell(a, b)).collect())).collect();
    CellGrid { caption, columns: names.into_iter().map(String::from).collect(), rows }
}

/// Of a large fleet: the hosts with faults of their own, worst first, each with its partners.
pub fn of_hosts(acceptance: &Acceptance) -> Option<CellGrid> {
    let mut partners = BTreeMap::<&str, BTreeSet<&str>>::new();
    for run in pairs(acceptance) {
        for (host, other) in [(0, 1), (1, 0)] {
            partners.entry(&run.hosts[host]).or_default().insert(&run.hosts[other]);
        }
    }
    let mut hosts = Vec::from_iter(
        acceptance.hosts.iter().filter(|host| partners.contains_key(host.host.as_str())),
    );
    let is_whole = hosts.len() <= MAX_SIDE;
    let mut names = Vec::new();
    if !is_whole {
        hosts.retain(|host| host.cause.is_some());
        hosts.sort_by_key(|host| host.status);
    }
    for host in hosts.iter().map(|host| host.host.as_str()) {
        let peers = partners[host].iter().copied().take(if is_whole { 0 } else { 3 });
        let new =
            Vec::from_iter([host].into_iter().chain(peers).filter(|name| !names.contains(name)));
        if names.len() + new.len() <= MAX_SIDE {
            names.extend(new);
        }
    }
    let whose = if is_whole {
        ""
    } else {
        ", for the first hosts that do not pass and some of their partners"
    };
    let caption = format!(
        "The worst run of each pair, as a percentage of the busbw expected of it{whose}. Amber is slow, and × failed."
    );
    let runs = pairs(acceptance).map(|run| ([run.hosts[0].as_str(), run.hosts[1].as_str()], run));
    (!names.is_empty()).then(|| matrix(caption, names, runs, |_| 0))
}

/// For a fleet that is too large to show pair by pair. Of many leaves, it has those with most bad runs.
pub fn of_leaves(acceptance: &Acceptance) -> Option<CellGrid> {
    let group_of: BTreeMap<&str, &str> = acceptance
        .hosts
        .iter()
        .filter_map(|host| Some((host.host.as_str(), group(host)?)))
        .collect();
    let runs = || {
        pairs(acceptance).filter_map(|run| {
            Some(([*group_of.get(&*run.hosts[0])?, *group_of.get(&*run.hosts[1])?], run))
        })
    };
    let mut bad = BTreeMap::<&str, usize>::new();
    for (ends, run) in runs() {
        ends.iter()
            .for_each(|end| *bad.entry(end).or_default() += usize::from(run.verdict != "healthy"));
    }
    let mut worst = Vec::from_iter(bad.keys().copied());
    worst.sort_by_key(|name| std::cmp::Reverse(bad[name]));
    let mut shown: BTreeSet<&str> = worst.into_iter().take(MAX_SIDE).collect();
    let names =
        Vec::from_iter(acceptance.hosts.iter().filter_map(group).filter(|name| shown.remove(name)));
    let whose = if bad.len() > MAX_SIDE {
        format!(", for the {MAX_SIDE} with most bad runs")
    } else {
        String::new()
    };
    let caption = format!(
        "The median pair between each two leaves or racks, as a percentage of the busbw expected of it{whose}."
    );
    (acceptance.hosts.len() > MAX_SIDE && names.len() > 1)
        .then(|| matrix(caption, names, runs(), |count| count / 2))
}
