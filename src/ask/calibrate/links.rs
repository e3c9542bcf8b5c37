//! What plain RDMA tests say of the parameters of a NIC, and of the thread that drives it.

use statrs::statistics::{Data, Median};

use crate::base::units::trimmed;
use crate::model::scenario::Setup;
use crate::read::LinkTests;

/// The switches on the longest path through two tiers.
const DEFAULT_HOPS: f64 = 3.0;

/// How a measurement moves a parameter's prior.
pub struct PriorShift {
    pub parameter: &'static str,
    change: Change,
}

enum Change {
    Times(f64),
    Plus(f64),
    AtLeast(f64),
}

impl PriorShift {
    pub fn applied_to(&self, usual: f64) -> f64 {
        match self.change {
            Change::Times(factor) => usual * factor,
            Change::Plus(added) => usual + added,
            Change::AtLeast(least) => usual.max(least),
        }
    }
}

/// `usual` gives a parameter's value before calibrating.
pub fn shifts(
    tests: &LinkTests,
    setup: &Setup,
    usual: impl Fn(&str) -> f64,
    warnings: &mut Vec<String>,
) -> Vec<PriorShift> {
    let mut shifts = Vec::from_iter(of_rates(tests, setup, warnings));
    let median = |values: &[f64]| {
        (!values.is_empty() && setup.rails.count() > 0).then(|| Data::new(values.to_vec()).median())
    };
    if let Some(latency) = median(&tests.latencies_us) {
        let tier = setup.fabric.tier(0);
        let described = *setup.rails.link.nic_delay
            + DEFAULT_HOPS * (tier.link_delay + tier.switch_delay).micros();
        shifts.push(PriorShift {
            parameter: "nic_latency",
            change: Change::Plus((latency - described).max(0.0)),
        });
    }
    // NCCL's proxy thread does at least what the test's does for each message, so only a slow one tells anything.
    if let Some(time) = median(&tests.post_times_us).filter(|&time| time > usual("proxy_post")) {
        shifts.push(PriorShift { parameter: "proxy_post", change: Change::AtLeast(time) });
    }
    shifts
}

/// A library deals its data evenly over the rails, so the slowest sets the rate.
fn of_rates(tests: &LinkTests, setup: &Setup, warnings: &mut Vec<String>) -> Option<PriorShift> {
    let all = tests.shares(setup);
    let unused = Vec::from_iter(all.iter().filter(|(_, nic)| nic.share.is_none()));
    if let Some((rate, _)) = unused.first() {
        let names = Vec::from_iter(unused.iter().map(|(_, nic)| nic.name.as_str())).join(", ");
        let remedy =
            if rate.is_on_gpu { "" } else { "; `measure rdma --gpus` tests GPUDirect RDMA" };
        warnings.push(format!(
            "the RDMA test of {names} says nothing of the NIC, because {} Gb/s is about what PCIe carries to {} memory{remedy}",
            trimmed(rate.measured_gbit_s, 0),
            if rate.is_on_gpu { "GPU" } else { "host" }
        ));
    }
    // A perftest log names no host, so two of one device may be of two hosts.
    for (rate, nic) in all
        .iter()
        .filter(|(rate, _)| rate.host.is_none() && rate.measured_gbit_s > 1.1 * rate.slowest.0)
    {
        warnings.push(format!(
            "{} reaches {} Gb/s in {}, but only {} Gb/s in {}; the faster is used, so if those are two hosts, the second has a slow NIC",
            nic.name,
            trimmed(rate.measured_gbit_s, 1),
            rate.source,
            trimmed(rate.slowest.0, 1),
            rate.slowest.1
        ));
    }
    let shares = || all.iter().filter_map(|(_, nic)| Some((nic.share?.min(1.0), &nic.name)));
    let (least, name) = shares().min_by(|a, b| a.0.total_cmp(&b.0))?;
    if shares().any(|(share, _)| share > 1.1 * least) {
        warnings.push(format!("{name} gives {}% of a healthy NIC's rate, and others give more; the slowest rail sets a collective's rate, so all are calibrated to it", trimmed(100.0 * least, 0)));
    }
    Some(PriorShift { parameter: "nic_efficiency", change: Change::Times(least) })
}
