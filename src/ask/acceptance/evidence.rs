//! What tests without NCCL add to an acceptance. They point to a cause, and only a bad port changes a verdict.

use std::collections::BTreeMap;

use statrs::statistics::{Data, Median};

use super::{Finding, HostStatus, HostVerdict};
use crate::base::error::excerpt;
use crate::base::units::{compress_hosts, short_host, trimmed};
use crate::model::scenario::Setup;
use crate::read::{LinkTests, NicRate};

/// Many senders should fill a port as one does. Below this share of that, they have lost time to drops or to a congestion control.
const COLLAPSED_INCAST: f64 = 0.7;
/// Like hosts read memory within some percent of each other.
const SLOW_MEMORY: f64 = 0.75;
const MIN_HOSTS_TO_COMPARE: usize = 3;

fn finding(kind: &str, text: String) -> Finding {
    Finding { kind: kind.into(), text, fails: false, cases: Vec::new() }
}

/// The worst, if any is bad.
fn incast(tests: &LinkTests) -> Option<Finding> {
    let rates = tests.rates(1, true);
    let shares = tests.incasts.iter().filter_map(|incast| {
        let is_of_its_port = |rate: &&NicRate| {
            rate.device == Some(&incast.device)
                && rate.host.is_none_or(|host| short_host(host) == short_host(&incast.host))
        };
        // A test that names the host is surely of that port.
        let alone = rates.iter().filter(is_of_its_port).max_by_key(|rate| rate.host.is_some())?;
        Some((incast.gbit_s / alone.measured_gbit_s, incast))
    });
    let (share, incast) =
        shares.min_by(|a, b| a.0.total_cmp(&b.0)).filter(|worst| worst.0 < COLLAPSED_INCAST)?;
    Some(finding(
        "incast",
        format!(
            "In an RDMA test, {} senders into {} of {} together reach {} Gb/s, which is {:.0}% of what one sender does. An alltoall would suffer from the same. Check PFC, ECN and that the traffic class is the lossless one.",
            incast.senders,
            excerpt(&incast.device),
            excerpt(&incast.host),
            trimmed(incast.gbit_s, 1),
            100.0 * share
        ),
    ))
}

/// By host, its share of the median host's rate, where that is low. Hosts are compared on blocks of one size.
fn slow_memory(tests: &LinkTests) -> BTreeMap<String, f64> {
    let mut by_block = BTreeMap::<_, BTreeMap<String, f64>>::new();
    for rate in &tests.adding_rates {
        by_block.entry(rate.block).or_default().insert(short_host(&rate.host), rate.gbs);
    }
    let most = by_block
        .into_values()
        .max_by_key(BTreeMap::len)
        .filter(|hosts| hosts.len() >= MIN_HOSTS_TO_COMPARE);
    let rates = most.unwrap_or_default();
    let median = Data::new(Vec::from_iter(rates.values().copied())).median();
    rates
        .into_iter()
        .map(|(host, gbs)| (host, gbs / median))
        .filter(|own| own.1 < SLOW_MEMORY)
        .collect()
}

/// By host, its ports that are down, slow or missing where at least half of the hosts have them at the rails' rate.
fn bad_ports(tests: &LinkTests, setup: &Setup) -> BTreeMap<String, Vec<String>> {
    let port_rates = setup.rails.nics.iter().map(|nic| nic.rate.gbit_s() / nic.ports as f64);
    let Some(designed) = port_rates.reduce(f64::min) else { return BTreeMap::new() };
    let mut by_host = BTreeMap::<String, BTreeMap<&str, _>>::new();
    for port in &tests.ports {
        by_host.entry(short_host(&port.host)).or_default().insert(&port.name, port);
    }
    let mut sound_on = BTreeMap::<&str, usize>::new();
    for port in by_host.values().flat_map(BTreeMap::values).filter(|port| port.gbit_s >= designed) {
        *sound_on.entry(&port.name).or_default() += 1;
    }
    sound_on.retain(|_, hosts| 2 * *hosts >= by_host.len());
    let mut bad = BTreeMap::<String, Vec<String>>::new();
    for (host, ports) in &by_host {
        // Hosts may name their adapters differently, so only one with too few sound ports is looked at by name.
        if ports.values().filter(|port| port.gbit_s >= designed).count() >= sound_on.len() {
            continue;
        }
        let source = ports.values().next().map_or("", |port| &port.source);
        for &name in sound_on.keys() {
            let state = match ports.get(name).map(|port| port.gbit_s) {
                None => "is missing".into(),
                Some(0.0) => "is down".into(),
                Some(rate) if rate < designed => format!("runs at {} Gb/s", trimmed(rate, 1)),
                Some(_) => continue,
            };
            bad.entry(host.clone()).or_default().push(format!(
                "Its port {} {state}, while on other hosts it is active at the rails' rate ({source}).",
                excerpt(name)
            ));
        }
    }
    bad
}

/// Adds to the reasons of the hosts that it is about.
pub fn findings(tests: &LinkTests, setup: &Setup, hosts: &mut [HostVerdict]) -> Vec<Finding> {
    let slow = slow_memory(tests);
    let mut bad_ports = bad_ports(tests, setup);
    for host in hosts {
        if let Some(reasons) = bad_ports.remove(&short_host(&host.host)) {
            // A snapshot may be older than a repair, so it holds a host back and does not fail it.
            host.status = host.status.min(HostStatus::Suspect);
            host.reasons.splice(..0, reasons);
        }
        let share = slow.get(&short_host(&host.host));
        host.reasons.extend(share.map(|share| {
            format!("Its CPU reads memory at {:.0}% of the median host's rate.", 100.0 * share)
        }));
    }
    let memory = (!slow.is_empty()).then(|| {
        let hosts = compress_hosts(&Vec::from_iter(slow.into_keys()));
        finding("slow-memory", format!("The CPUs of {hosts} reduce buffers in host memory far more slowly than the others'. That slows calls which pass through host memory. Check their memory modules and their frequency governor."))
    });
    incast(tests).into_iter().chain(memory).collect()
}
