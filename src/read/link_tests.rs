//! What tests without NCCL, by perftest and by `measure`, show of the NICs and the hosts.

use std::collections::BTreeMap;

use super::found::Found;
use crate::base::error::excerpt;
use crate::base::units::{Bytes, Rate};
use crate::model::scenario::Setup;

/// What perftest gets of a healthy link, once the packets' headers are allowed for.
const HEALTHY_SHARE: f64 = 0.98;
/// PCIe carries at most this share of its line rate, so a faster NIC cannot be filled through it.
const NARROW_PCIE: f64 = 0.92;
/// A figure that is this share of a PCIe link's line rate, or more, was bound by that link.
const FULL_PCIE: f64 = 0.75;

/// The best of one sweep of sizes.
#[derive(Clone, Debug)]
pub struct RdmaPeak {
    /// It is 0 if the sweep does not show a link's rate.
    pub gbit_s: f64,
    pub device: Option<String>,
    /// perftest does not print it.
    pub host: Option<String>,
    pub has_many_queue_pairs: bool,
    pub is_on_gpu: bool,
}

/// Several senders at once, into one port.
#[derive(Clone, Debug)]
pub struct Incast {
    pub senders: usize,
    pub host: String,
    pub device: String,
    /// Of them all together.
    pub gbit_s: f64,
}

/// How fast one core of a host reads buffers from memory to reduce them.
#[derive(Clone, Debug)]
pub struct AddingRate {
    pub host: String,
    pub block: Bytes,
    pub gbs: f64,
}

/// One port in the snapshot of a host.
#[derive(Clone, Debug)]
pub struct PortState {
    pub host: String,
    pub name: String,
    /// It is 0 if the port is down.
    pub gbit_s: f64,
    pub source: String,
}

/// What one NIC has been seen to do.
pub struct NicRate<'a> {
    pub device: Option<&'a str>,
    pub host: Option<&'a str>,
    /// The least figure of a test like its best one, and the file that has it.
    pub slowest: (f64, &'a str),
    /// Its best figure, and the file that has it.
    pub measured_gbit_s: f64,
    pub source: &'a str,
    /// What it would do over several queue pairs.
    pub gbit_s: f64,
    pub is_on_gpu: bool,
}

/// A NIC's share of what a healthy one gives.
pub struct NicShare {
    pub name: String,
    /// Absent where the test was bound by PCIe, and so says nothing of the NIC.
    pub share: Option<f64>,
}

#[derive(Clone, Debug, Default)]
pub struct LinkTests {
    /// Each with its file.
    peaks: Vec<(RdmaPeak, String)>,
    pub latencies_us: Vec<f64>,
    pub post_times_us: Vec<f64>,
    pub incasts: Vec<Incast>,
    pub adding_rates: Vec<AddingRate>,
    pub ports: Vec<PortState>,
}

fn ports_in(found: &Found) -> impl Iterator<Item = PortState> {
    found.adapters.iter().filter_map(|port| {
        Some(PortState {
            host: found.snapshot_of.clone()?,
            name: port.name.clone(),
            gbit_s: if port.active? { port.gbit_s? } else { 0.0 },
            source: found.source.clone(),
        })
    })
}

impl LinkTests {
    pub fn of(files: &[Found]) -> Self {
        let peaks = files.iter().flat_map(|found| {
            found.rdma_peaks.iter().map(|peak| (peak.clone(), found.source.clone()))
        });
        Self {
            peaks: peaks.filter(|own| own.0.gbit_s > 0.0).collect(),
            latencies_us: files.iter().flat_map(|found| found.rdma_latencies_us.clone()).collect(),
            post_times_us: files.iter().filter_map(|found| found.post_time_us).collect(),
            incasts: files.iter().filter_map(|found| found.incast.clone()).collect(),
            adding_rates: files.iter().filter_map(|found| found.adding_rate.clone()).collect(),
            ports: files.iter().flat_map(ports_in).collect(),
        }
    }

    /// Each NIC's best, from the kind of memory that NCCL sends from if that was tested. `ports` is how many are bonded in each.
    pub fn rates(&self, ports: usize, has_gdr: bool) -> Vec<NicRate<'_>> {
        let mut by_device = BTreeMap::<_, Vec<&(RdmaPeak, String)>>::new();
        self.peaks.iter().for_each(|own| {
            by_device.entry((own.0.device.as_deref(), own.0.host.as_deref())).or_default().push(own)
        });
        for peaks in by_device
            .values_mut()
            .filter(|peaks| peaks.iter().any(|own| own.0.is_on_gpu == has_gdr))
        {
            peaks.retain(|own| own.0.is_on_gpu == has_gdr);
        }
        let best = |peaks: &[&(RdmaPeak, String)], many: bool| {
            peaks
                .iter()
                .filter(|own| own.0.has_many_queue_pairs == many)
                .map(|own| own.0.gbit_s)
                .reduce(f64::max)
        };
        // One queue pair uses one port of a bond. A NIC that was tested both ways shows what more would gain.
        let gains =
            by_device.values().filter_map(|peaks| Some(best(peaks, true)? / best(peaks, false)?));
        let gain = gains.fold(ports as f64, f64::max);
        let mut rates = Vec::new();
        for (&(device, host), peaks) in &by_device {
            let (peak, source) =
                peaks.iter().max_by(|a, b| a.0.gbit_s.total_cmp(&b.0.gbit_s)).expect("it has one");
            let gbit_s = peak.gbit_s * best(peaks, true).map_or(gain, |_| 1.0);
            let alike =
                peaks.iter().filter(|own| own.0.has_many_queue_pairs == peak.has_many_queue_pairs);
            let slowest =
                alike.min_by(|a, b| a.0.gbit_s.total_cmp(&b.0.gbit_s)).expect("it has one");
            rates.push(NicRate {
                device,
                host,
                slowest: (slowest.0.gbit_s, &slowest.1),
                measured_gbit_s: peak.gbit_s,
                source,
                gbit_s,
                is_on_gpu: peak.is_on_gpu,
            });
        }
        rates
    }

    /// By device, for those that are rails of this cluster.
    pub fn shares(&self, setup: &Setup) -> Vec<(NicRate<'_>, NicShare)> {
        let rails = &setup.rails;
        let Some(first) = rails.nics.first() else { return Vec::new() };
        let mtu = setup.fabric.mtu.as_f64();
        let healthy = HEALTHY_SHARE * mtu / (mtu + setup.fabric.transport.header.as_f64());
        let rates = self.rates(first.ports, rails.gdr);
        let named =
            |rate: &NicRate| rails.nics.iter().find(|nic| Some(nic.name.as_str()) == rate.device);
        let are_named = rates.iter().any(|rate| named(rate).is_some());
        let has_many_hosts = rates.iter().any(|rate| rate.host != rates[0].host);
        let mut shares = Vec::new();
        for rate in rates {
            let Some(nic) = named(&rate).or((!are_named).then_some(first)) else { continue };
            // Host memory is behind the CPU's link, which may be slower than the NIC's way to a GPU.
            let of_cpu = setup
                .node
                .platform
                .cpu_pcie_rate
                .as_ref()
                .map_or(setup.node.pcie, |rate| Rate::from_gbs(**rate));
            let to_gpu = nic.pcie.unwrap_or(setup.node.pcie).gbit_s();
            let pcie = if rate.is_on_gpu { to_gpu } else { to_gpu.min(of_cpu.gbit_s()) };
            let share = rate.gbit_s / nic.rate.gbit_s() / healthy;
            let is_bound_by_pcie =
                NARROW_PCIE * pcie < nic.rate.gbit_s() && rate.gbit_s >= FULL_PCIE * pcie;
            let mut name = rate.device.map_or("a NIC".into(), excerpt);
            if let Some(host) = rate.host.filter(|_| has_many_hosts) {
                name += &format!(" of {}", excerpt(host));
            }
            shares.push((rate, NicShare { name, share: (!is_bound_by_pcie).then_some(share) }));
        }
        shares
    }
}
