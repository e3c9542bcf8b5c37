//! The fitted terms of one kind of node, in picoseconds. `models/parameters.toml` says what each means.

use crate::catalog::Catalog;
use crate::cluster::Host;
use crate::profile::{Classes, Profile};
use crate::scenario::LibrarySpec;
use crate::schedule::Protocol;
use crate::units::{Bytes, Picos, Rate};

/// What stands for no limit at all: the solver needs every load to take some time.
const BOUNDLESS_GBS: f64 = 1e9;

#[derive(Clone, Copy, Debug)]
pub struct NicCosts {
    pub efficiency: f64,
    pub latency: f64,
}

/// Adding blocks, in picoseconds for each byte that is read or written.
#[derive(Clone, Copy, Debug)]
pub struct Merging {
    in_memory: f64,
    in_cache: f64,
    cache: Bytes,
    width: usize,
}

impl Merging {
    /// For each byte of one block, when so many blocks of this size become one.
    pub fn per_byte(self, blocks: u32, block_bytes: f64) -> f64 {
        // Each pass reads the sum so far and some more blocks, and writes the sum again.
        let added = blocks as usize - 1;
        let moved = added + 2 * added.div_ceil(self.width - 1).max(1);
        let touched = ((blocks as usize).min(self.width) + 1) as f64 * block_bytes;
        let cached = (self.cache.as_f64() / touched).min(1.0);
        moved as f64 * (cached * self.in_cache + (1.0 - cached) * self.in_memory)
    }
}

#[derive(Clone, Debug)]
pub struct Costs {
    launch: f64,
    group_launch: f64,
    tail_cost: f64,
    /// A step between two GPUs, by protocol.
    step: [f64; 3],
    /// A channel's time per byte, by protocol.
    channel: [f64; 3],
    pub drain_per_byte: f64,
    pub nvlink_efficiency: f64,
    pub nvls_efficiency: f64,
    pub nvls_latency: f64,
    pub nvls_sync: f64,
    pub nvls_cost: f64,
    pub nvls_network_cost: f64,
    pub message_sync: f64,
    pub message_cost: f64,
    pub message_link_cost: f64,
    /// Under LL, and under the others.
    proxy_time: [f64; 2],
    pub proxy_poll: f64,
    pub branch_latency: f64,
    pub flag_scan_per_byte: f64,
    pub pcie_latency: f64,
    pub pcie_efficiency: f64,
    pub between_sockets_efficiency: f64,
    pub cpu_read_efficiency: f64,
    pub staging_efficiency: f64,
    pub staging_per_byte: f64,
    pub socket_per_byte: f64,
    pub socket_latency: f64,
    /// By NIC.
    pub nics: Vec<NicCosts>,
    pub net_simple_latency: f64,
    /// Absent where adding is free.
    pub merging: Option<Merging>,
}

impl Costs {
    pub fn new(profile: &Profile, catalog: &Catalog, host: &Host, library: &LibrarySpec) -> Self {
        let on_link = |link: &str, term: &str| match catalog.parameter[term].prior.unit.as_str() {
            "us" if !library.host_costs => 0.0,
            "GB/s" if !library.host_costs => BOUNDLESS_GBS,
            _ if !library.host_costs => 1.0,
            _ => profile.value(
                catalog,
                Classes { gpu: &host.node.gpu_name, family: &host.node.gpu.family, link },
                term,
            ),
        };
        let ratio = |term: &str| on_link(&host.rails.link_name, term);
        let nics = host.rails.nics.chunk_by(|a, b| a.link == b.link).flat_map(|same| {
            let [efficiency, latency] =
                ["nic_efficiency", "nic_latency"].map(|term| on_link(&same[0].link, term));
            vec![NicCosts { efficiency, latency: latency * 1e6 }; same.len()]
        });
        let (plain, memory) = (library.plain, &catalog.memory[&host.node.gpu.family]);
        let merge_rate =
            plain.merge_rate.or(library.host_costs.then(|| Rate::from_gbs(*memory.rate)));
        // A rate that the user gave is not the GPU's, so neither is the cache.
        let usual_cache =
            Bytes::mib(if plain.merge_rate.is_some() { 0 } else { *memory.cache as u64 });
        let merging = merge_rate.map(|rate| Merging {
            in_memory: rate.picos_per_byte(),
            in_cache: plain
                .merge_cache_rate
                .unwrap_or(rate.scaled(*memory.cache_rate / *memory.rate))
                .picos_per_byte(),
            cache: plain.merge_cache.unwrap_or(usual_cache),
            width: plain.merge_width.unwrap_or(usize::MAX),
        });
        let time = |term: &str| ratio(term) * 1e6;
        let per_byte = |term: &str| Rate::from_gbs(ratio(term)).picos_per_byte();
        Self {
            launch: time("launch"),
            group_launch: time("group_launch"),
            tail_cost: ratio("tail_cost"),
            proxy_poll: time("proxy_poll"),
            branch_latency: time("branch_latency"),
            flag_scan_per_byte: per_byte("flag_scan_rate"),
            step: [0.0, time("ll128_latency"), time("simple_latency")]
                .map(|added| time("hop_latency") + added),
            channel: [ratio("ll_cost"), ratio("ll128_cost"), 1.0]
                .map(|cost| cost * per_byte("channel_rate")),
            drain_per_byte: per_byte("drain_rate"),
            nvlink_efficiency: ratio("nvlink_efficiency") * ratio("model_efficiency"),
            nvls_efficiency: ratio("nvls_efficiency"),
            nvls_latency: time("nvls_latency"),
            nvls_sync: time("nvls_sync"),
            between_sockets_efficiency: ratio("between_sockets_efficiency"),
            nvls_cost: ratio("nvls_cost"),
            nvls_network_cost: ratio("nvls_network_cost"),
            message_sync: time("message_sync"),
            message_link_cost: ratio("message_link_cost"),
            proxy_time: [time("ll_proxy_time"), time("proxy_time")],
            message_cost: ratio("message_cost"),
            pcie_latency: time("pcie_latency"),
            pcie_efficiency: ratio("pcie_efficiency"),
            cpu_read_efficiency: ratio("cpu_read_efficiency"),
            staging_efficiency: ratio("staging_efficiency"),
            staging_per_byte: per_byte("staging_rate"),
            socket_per_byte: per_byte("socket_rate"),
            socket_latency: on_link("tcp", "nic_latency") * 1e6,
            nics: nics.collect(),
            merging,
            net_simple_latency: time("net_simple_latency"),
        }
    }

    /// What a call takes beyond its transfers.
    pub fn overhead(&self, is_grouped: bool, last_slice: Bytes, channels: usize) -> Picos {
        // The latest of n channels is behind their mean by an amount that grows as ln n.
        let tail = self.tail_cost
            * last_slice.as_f64()
            * self.drain_per_byte
            * (channels.max(1) as f64).ln();
        Picos::nearest(self.launch + if is_grouped { self.group_launch } else { 0.0 } + tail)
    }

    pub fn proxy_time(&self, protocol: Protocol) -> f64 {
        self.proxy_time[usize::from(protocol != Protocol::LL)]
    }

    pub fn step(&self, protocol: Protocol) -> f64 {
        self.step[protocol as usize]
    }

    pub fn channel_per_byte(&self, protocol: Protocol) -> f64 {
        self.channel[protocol as usize]
    }
}
