//! The fitted parameters of one kind of node, for one library and operation. `models/parameters.toml` says what each means.

use crate::base::units::{ByteCost, Bytes, Delay, Rate};
use crate::model::catalog::Catalog;
use crate::model::cluster::{Host, Medium};
use crate::model::profile::{Classes, Profile};
use crate::model::scenario::{Case, LaunchStyle, PlainCosts};
use crate::sim::schedule::{Launch, Protocol, Schedule};

/// What stands for no limit at all: the solver needs every load to take some time.
const BOUNDLESS_GBS: f64 = 1e9;

#[derive(Clone, Copy, Debug)]
pub struct NicCosts {
    pub efficiency: f64,
    pub latency: Delay,
}

/// What reducing blocks costs, for each byte that is read or written.
#[derive(Clone, Copy, Debug)]
pub struct ReductionCost {
    in_memory: ByteCost,
    in_cache: ByteCost,
    cache: Bytes,
    width: usize,
}

impl ReductionCost {
    /// For each byte of one block, when so many blocks of this size become one.
    pub fn per_byte(self, blocks: u32, block_bytes: f64) -> ByteCost {
        // Each pass reads the sum so far and some more blocks, and writes the sum again.
        let added = blocks as usize - 1;
        let moved = added + 2 * added.div_ceil(self.width - 1).max(1);
        let touched = ((blocks as usize).min(self.width) + 1) as f64 * block_bytes;
        let cached = (self.cache.as_f64() / touched).min(1.0);
        (self.in_cache * cached + self.in_memory * (1.0 - cached)) * moved as f64
    }
}

#[derive(Clone, Debug)]
pub struct Costs {
    launch: Delay,
    group_launch: Delay,
    ll128_launch: Delay,
    launch_style: LaunchStyle,
    enqueue_call: Delay,
    enqueue_message: Delay,
    tail_cost: f64,
    /// What the two NICs add to a raw write.
    raw_latency: Delay,
    /// From one GPU to the next.
    pub hop_latency: Delay,
    /// What a thread block spends on each slice besides copying it, under Simple.
    pub simple_pause: Delay,
    /// What each protocol adds to a step's latency, in which the thread block is free.
    protocol_latency: [Delay; 3],
    /// A channel's time per byte, by protocol.
    channel: [ByteCost; 3],
    pub drain_per_byte: ByteCost,
    /// By link of the node.
    pub links: Vec<ByteCost>,
    pub nvls_efficiency: f64,
    pub nvls_head_wait: Delay,
    nvls_cost: f64,
    pub nvls_network_cost: f64,
    pub message_sync: Delay,
    pub message_per_byte: ByteCost,
    pub message_link_cost: f64,
    pub branch_latency: Delay,
    pub proxy_post: Delay,
    pub proxy_poll: Delay,
    pub flag_scan_per_byte: ByteCost,
    pub pcie_efficiency: f64,
    pub cpu_read_efficiency: f64,
    pub staging_efficiency: f64,
    pub staging_per_byte: ByteCost,
    pub socket_per_byte: ByteCost,
    pub socket_latency: Delay,
    /// By NIC.
    pub nics: Vec<NicCosts>,
    pub plain: PlainCosts,
    /// Absent where reducing is free.
    pub reduction: Option<ReductionCost>,
}

impl Costs {
    pub fn new(profile: &Profile, catalog: &Catalog, host: &Host, case: &Case) -> Self {
        let library = &case.setup.library;
        let on_link = |link: &str, name: &str| match catalog.parameter[name].prior.unit.as_str() {
            "us" if !library.host_costs => 0.0,
            "GB/s" if !library.host_costs => BOUNDLESS_GBS,
            _ if !library.host_costs => 1.0,
            _ => profile.value(
                catalog,
                Classes { gpu: &host.node.gpu_name, family: &host.node.gpu.family, link },
                name,
            ),
        };
        let ratio = |name: &str| on_link(&host.rails.link_name, name);
        let nics = host.rails.nics.chunk_by(|a, b| a.link == b.link).flat_map(|same| {
            let [efficiency, latency] =
                ["nic_efficiency", "nic_latency"].map(|name| on_link(&same[0].link, name));
            vec![NicCosts { efficiency, latency: Delay::from_micros(latency) }; same.len()]
        });
        let plain = library.plain;
        let memory = &catalog.memory[&host.node.gpu.family];
        let merge_rate =
            plain.merge_rate.or(library.host_costs.then(|| Rate::from_gbs(*memory.rate)));
        // A rate that the user gave is not the GPU's, so neither is the cache.
        let usual_cache =
            Bytes::mib(if plain.merge_rate.is_some() { 0 } else { *memory.cache as u64 });
        let reduction = merge_rate.map(|rate| ReductionCost {
            in_memory: rate.byte_cost(),
            in_cache: plain
                .merge_cache_rate
                .unwrap_or(rate.scaled(*memory.cache_rate / *memory.rate))
                .byte_cost(),
            cache: plain.merge_cache.unwrap_or(usual_cache),
            width: plain.merge_width.unwrap_or(usize::MAX),
        });
        let time = |name: &str| Delay::from_micros(ratio(name));
        let per_byte = |name: &str| Rate::from_gbs(ratio(name)).byte_cost();
        let nvlink_efficiency = ratio("nvlink_efficiency");
        let between_sockets_efficiency = ratio("between_sockets_efficiency");
        let pcie_efficiency = ratio("pcie_efficiency");
        let efficiency = |medium| match medium {
            Medium::NvLink => nvlink_efficiency,
            Medium::BetweenSockets => between_sockets_efficiency,
            _ => pcie_efficiency,
        };
        Self {
            launch: time("launch"),
            ll128_launch: time("ll128_launch"),
            group_launch: time("group_launch"),
            launch_style: case.launch,
            enqueue_call: time("enqueue_call"),
            enqueue_message: time("enqueue_message"),
            tail_cost: ratio("tail_cost"),
            proxy_poll: time("proxy_poll"),
            proxy_post: time("proxy_post"),
            branch_latency: time("branch_latency"),
            flag_scan_per_byte: per_byte("flag_scan_rate"),
            hop_latency: time("hop_latency"),
            simple_pause: time("simple_pause"),
            protocol_latency: [Delay::ZERO, time("ll128_latency"), time("simple_latency")],
            channel: [ratio("ll_cost"), ratio("ll128_cost"), 1.0]
                .map(|cost| per_byte("channel_rate") * cost),
            drain_per_byte: per_byte("drain_rate"),
            links: host
                .graph
                .graph
                .edge_weights()
                .map(|link| link.rate.scaled(efficiency(link.medium)).byte_cost())
                .collect(),
            plain,
            raw_latency: Delay::from_micros(if library.host_costs {
                *host.rails.link.nic_delay
            } else {
                0.0
            }),
            nvls_efficiency: ratio("nvls_efficiency"),
            nvls_head_wait: time("nvls_head_wait"),
            nvls_cost: ratio("nvls_cost"),
            nvls_network_cost: ratio("nvls_network_cost"),
            message_sync: time("message_sync"),
            message_link_cost: ratio("message_link_cost"),
            message_per_byte: per_byte("message_rate"),
            pcie_efficiency,
            cpu_read_efficiency: ratio("cpu_read_efficiency"),
            staging_efficiency: ratio("staging_efficiency"),
            staging_per_byte: per_byte("staging_rate"),
            socket_per_byte: per_byte("socket_rate"),
            socket_latency: Delay::from_micros(on_link("tcp", "nic_latency")),
            nics: nics.collect(),
            reduction,
        }
    }

    pub fn launch(&self, schedule: &Schedule) -> Delay {
        match schedule.launch {
            Launch::Kernel { enqueued, .. } if enqueued.by_each_rank > 0.0 => {
                self.launch + self.group_launch
            }
            Launch::Kernel { .. } if schedule.protocol == Some(Protocol::LL128) => {
                self.launch + self.ll128_launch
            }
            Launch::Kernel { .. } => self.launch,
            Launch::Raw => Delay::ZERO,
        }
    }

    /// A benchmark enqueues its next call while this one runs, so a call takes the longer of the
    /// GPUs' time and this, which is its thread's.
    pub fn enqueue_time(&self, schedule: &Schedule) -> Delay {
        match schedule.launch {
            Launch::Kernel { enqueued, .. } if !self.launch_style.uses_cuda_graphs => {
                let for_each_gpu = self.enqueue_call + self.enqueue_message * enqueued.by_each_rank;
                for_each_gpu * self.launch_style.gpus_per_thread as f64
                    + self.enqueue_message * enqueued.by_root
            }
            _ => Delay::ZERO,
        }
    }

    pub fn completion(&self, schedule: &Schedule) -> Delay {
        let Launch::Kernel { last_copies, .. } = schedule.launch else { return self.raw_latency };
        // The latest of n channels is behind their mean by an amount that grows as ln n.
        let lateness = self.tail_cost * (schedule.channels.max(1) as f64).ln();
        self.drain_per_byte.of(last_copies.drained.as_f64()) * lateness
            + self.nvls_copy_per_byte().of(last_copies.gathered.as_f64())
    }

    /// A channel scattering its input to the heads, or gathering their sums.
    pub fn nvls_copy_per_byte(&self) -> ByteCost {
        self.channel_per_byte(Protocol::Simple) * self.nvls_cost
    }

    pub fn protocol_latency(&self, protocol: Protocol) -> Delay {
        self.protocol_latency[protocol as usize]
    }

    pub fn channel_per_byte(&self, protocol: Protocol) -> ByteCost {
        self.channel[protocol as usize]
    }
}
