//! What plain RDMA tests say of the parameters of a NIC.

use std::collections::BTreeMap;

use statrs::statistics::{Data, Median};

use crate::base::error::excerpt;
use crate::base::units::trimmed;
use crate::model::scenario::Setup;
use crate::read::Found;

/// What perftest gets of a healthy link, once the packets' headers are allowed for.
const HEALTHY_SHARE: f64 = 0.98;
/// The switches on the longest path through two tiers.
const DEFAULT_HOPS: f64 = 3.0;

/// The results of perftest and of `measure rdma`.
#[derive(Clone, Debug, Default)]
pub struct LinkTests {
    /// The best of each device, in Gb/s.
    peaks: BTreeMap<Option<String>, f64>,
    latencies_us: Vec<f64>,
}

/// How a measurement moves a parameter's prior.
pub struct PriorShift {
    pub parameter: &'static str,
    factor: f64,
    added: f64,
}

impl PriorShift {
    pub fn applied_to(&self, usual: f64) -> f64 {
        usual * self.factor + self.added
    }
}

impl LinkTests {
    pub fn of(files: &[Found]) -> Self {
        let mut tests = Self {
            latencies_us: files
                .iter()
                .flat_map(|found| &found.rdma_latencies_us)
                .copied()
                .collect(),
            ..Self::default()
        };
        for (gbit_s, device) in
            files.iter().flat_map(|found| &found.rdma_peaks).filter(|peak| peak.0 > 0.0)
        {
            let best = tests.peaks.entry(device.clone()).or_default();
            *best = best.max(*gbit_s);
        }
        tests
    }

    /// Each tested rail's share of what a healthy one gives, with its name.
    pub fn shares(&self, setup: &Setup) -> Vec<(f64, String)> {
        let rails = &setup.rails;
        let mtu = setup.fabric.mtu.as_f64();
        let healthy = HEALTHY_SHARE * mtu / (mtu + setup.fabric.transport.header.as_f64());
        let nic = |device: &Option<String>| {
            rails.nics.iter().find(|nic| Some(&nic.name) == device.as_ref())
        };
        let are_named = self.peaks.keys().any(|device| nic(device).is_some());
        let share = |(device, gbit_s): (&Option<String>, &f64)| {
            let rate = nic(device)
                .map(|nic| nic.rate)
                .or((!are_named && rails.count() > 0).then_some(rails.rate))?;
            Some((
                gbit_s / rate.gbit_s() / healthy,
                device.as_deref().map_or("a NIC".into(), excerpt),
            ))
        };
        self.peaks.iter().filter_map(share).collect()
    }

    /// A library deals its data evenly over the rails, so the slowest sets the rate.
    pub fn shifts(&self, setup: &Setup, warnings: &mut Vec<String>) -> Vec<PriorShift> {
        let shares = self.shares(setup);
        let mut shifts = Vec::new();
        if let Some((least, name)) = shares.iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
            if shares.iter().any(|(share, _)| *share > 1.1 * least) {
                warnings.push(format!("{name} gives {}% of a healthy NIC's rate, and others more; all are taken to be as slow", trimmed(100.0 * least, 0)));
            }
            shifts.push(PriorShift {
                parameter: "nic_efficiency",
                factor: least.min(1.0),
                added: 0.0,
            });
        }
        if !self.latencies_us.is_empty() && setup.rails.count() > 0 {
            let described = *setup.rails.link.nic_delay
                + DEFAULT_HOPS
                    * (setup.fabric.tier(0).link_delay + setup.fabric.tier(0).switch_delay)
                        .micros();
            let added = (Data::new(self.latencies_us.clone()).median() - described).max(0.0);
            shifts.push(PriorShift { parameter: "nic_latency", factor: 1.0, added });
        }
        shifts
    }
}
