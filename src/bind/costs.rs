//! The fitted terms of one case, in picoseconds. `models/parameters.toml` says what each means.

use crate::catalog::Catalog;
use crate::profile::{Classes, Profile};
use crate::schedule::Protocol;
use crate::units::{Picos, Rate};

#[derive(Clone, Debug)]
pub struct Costs {
    pub launch: Picos,
    /// A step between two GPUs, by protocol.
    step: [f64; 3],
    /// A channel's time per byte, by protocol.
    channel: [f64; 3],
    pub drain_per_byte: f64,
    pub nvlink_efficiency: f64,
    pub nvls_efficiency: f64,
    pub nvls_latency: f64,
    pub nvls_tree_cost: f64,
    pub message_sync: f64,
    pub message_cost: f64,
    pub pcie_latency: f64,
    pub pcie_efficiency: f64,
    pub cpu_read_efficiency: f64,
    pub staging_efficiency: f64,
    pub staging_per_byte: f64,
    pub socket_per_byte: f64,
    pub socket_latency: f64,
    pub nic_efficiency: f64,
    pub nic_latency: f64,
    pub net_simple_latency: f64,
}

impl Costs {
    pub fn new(profile: &Profile, catalog: &Catalog, classes: Classes) -> Self {
        let ratio = |term: &str| profile.value(catalog, classes, term);
        let time = |term: &str| ratio(term) * 1e6;
        let per_byte = |term: &str| Rate::from_gbs(ratio(term)).picos_per_byte();
        Self {
            launch: Picos::from_micros(ratio("launch")),
            step: [0.0, time("ll128_latency"), time("simple_latency")]
                .map(|added| time("hop_latency") + added),
            channel: [ratio("ll_cost"), ratio("ll128_cost"), 1.0]
                .map(|cost| cost * per_byte("channel_rate")),
            drain_per_byte: per_byte("drain_rate"),
            nvlink_efficiency: ratio("nvlink_efficiency"),
            nvls_efficiency: ratio("nvls_efficiency"),
            nvls_latency: time("nvls_latency"),
            nvls_tree_cost: ratio("nvls_tree_cost"),
            message_sync: time("message_sync"),
            message_cost: ratio("message_cost"),
            pcie_latency: time("pcie_latency"),
            pcie_efficiency: ratio("pcie_efficiency"),
            cpu_read_efficiency: ratio("cpu_read_efficiency"),
            staging_efficiency: ratio("staging_efficiency"),
            staging_per_byte: per_byte("staging_rate"),
            socket_per_byte: per_byte("socket_rate"),
            socket_latency: profile.value(
                catalog,
                Classes { link: "tcp", ..classes },
                "nic_latency",
            ) * 1e6,
            nic_efficiency: ratio("nic_efficiency"),
            nic_latency: time("nic_latency"),
            net_simple_latency: time("net_simple_latency"),
        }
    }

    pub fn step(&self, protocol: Protocol) -> f64 {
        self.step[protocol as usize]
    }

    pub fn channel_per_byte(&self, protocol: Protocol) -> f64 {
        self.channel[protocol as usize]
    }
}
