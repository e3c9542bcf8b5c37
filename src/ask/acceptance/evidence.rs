//! What tests without NCCL add to an acceptance. They point to a cause, and change no verdict.

use std::collections::BTreeMap;

use statrs::statistics::{Data, Median};

use super::{Finding, HostVerdict};
use crate::base::error::excerpt;
use crate::base::units::{compress_hosts, short_host, trimmed};
use crate::read::LinkTests;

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
        let alone = rates.iter().find(|rate| rate.device == Some(&incast.device))?;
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

/// Adds to the reasons of the hosts that it is about.
pub fn findings(tests: &LinkTests, hosts: &mut [HostVerdict]) -> Vec<Finding> {
    let slow = slow_memory(tests);
    for host in hosts {
        let share = slow.get(&short_host(&host.host));
        host.reasons.extend(share.map(|share| {
            format!("Its CPU reads memory at {:.0}% of the median host's rate.", 100.0 * share)
        }));
    }
    let memory = (!slow.is_empty()).then(|| {
        let hosts = compress_hosts(&Vec::from_iter(slow.into_keys()));
        finding("slow-memory", format!("The CPUs of {hosts} add blocks far more slowly than the others'. That slows calls which pass through host memory. Check their memory modules and their frequency governor."))
    });
    incast(tests).into_iter().chain(memory).collect()
}
