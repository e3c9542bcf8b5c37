//! NCCL's tuning model of hardware. These figures shape its plan and never a predicted time.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Figure;
use crate::base::error::{Error, Result, unknown};

/// Microseconds under LL, LL128 and Simple.
type ByProtocol = Figure<[f64; 3]>;
/// Microseconds inside a node, then on the network.
type InsideOutside = Figure<[f64; 2]>;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TuningModel {
    pub pcie_lane: Figure<f64>,
    pub intel_root_charge: Figure<f64>,
    pub tree_base: ByProtocol,
    pub tree_nvlink: ByProtocol,
    pub tree_pcie: ByProtocol,
    pub tree_net: ByProtocol,
    pub ring_base: ByProtocol,
    pub ring_nvlink: ByProtocol,
    pub ring_pcie: ByProtocol,
    pub ring_net: ByProtocol,
    pub collnet_direct: InsideOutside,
    pub collnet_chain: InsideOutside,
    pub nvls: InsideOutside,
    pub nvls_tree: InsideOutside,
    pub tree_derating: Figure<[Vec<f64>; 3]>,
    pub cpu: BTreeMap<String, Cpu>,
    pub generation: BTreeMap<String, Generation>,
    pub rules: Rules,
}

/// What differs from one release to another, besides rates and latencies.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    pub most_channels: Figure<u8>,
    /// RCCL's thread blocks are small, so it runs each channel several times over.
    pub repeats_up_to: Figure<[u8; 2]>,
    /// Fast channels between nodes are doubled while there are fewer than this.
    pub doubles_below: Figure<u8>,
    pub nvls_raises_channels: Figure<bool>,
    pub paired_rings: Figure<bool>,
    pub pxn: Figure<bool>,
    pub pxn_over_c2c: Figure<bool>,
    pub ll128: Figure<bool>,
    /// Where `NCCL_ALGO` allows nothing for an operation, it runs Ring and does not fail.
    pub falls_back_to_ring: Figure<bool>,
    /// Simple's chunks in a tree are halved until there are enough to fill it.
    pub shrinks_tree_chunks: Figure<bool>,
    pub splits_over_queue_pairs: Figure<bool>,
    pub nvls_least_gpus: Figure<u8>,
    pub nvls_gathers: Figure<bool>,
    /// NVLS runs all_gather and reduce_scatter on several nodes too, and the tuner has a model of that.
    pub nvls_gathers_by_sharp: Figure<bool>,
    /// On Blackwell, NVLS's channels and chunks follow the NICs.
    pub tunes_nvls_to_nics: Figure<bool>,
    pub searches_collnet_direct: Figure<bool>,
    pub lone_gpu_takes_tree_latency: Figure<bool>,
    /// alltoall, gather and scatter are calls of the library, and not groups of sends and receives.
    pub has_native_alltoall: Figure<bool>,
    pub gdr_over_c2c: Figure<bool>,
    /// A GPU that shares a PCIe switch with a NIC does not count its CPU's other NICs as near.
    pub switch_makes_nic_private: Figure<bool>,
    /// How many times larger a send's chunk is on Blackwell with Arm CPUs.
    pub grace_chunk_factor: Figure<u8>,
    /// The most ranks of a node whose sends are scheduled together; 0 for all of them.
    pub send_group: Figure<u8>,
    pub nvls_tree_chunks: Figure<[std::num::NonZeroU16; 2]>,
    #[serde(rename = "nvls_tree_belief")]
    pub nvls_tree_model: Figure<NvlsTreeFormula>,
    /// On Blackwell with x86 CPUs.
    pub derates_nvls_tree: Figure<bool>,
    pub pat_share: Figure<f64>,
    pub ring_ll_share: Figure<[f64; 2]>,
    pub lone_ll128_share: Figure<f64>,
    pub counts_closing_hop: Figure<bool>,
    pub channels_per_link: Figure<u8>,
    pub peer_channels: Figure<PeerChannels>,
    pub adjacent_peer_channels: Figure<bool>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NvlsTreeFormula {
    Flat,
    #[serde(rename = "by-rung")]
    BySpeedTable,
    Capped,
}

/// How many channels send/receive gives a peer on the network.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PeerChannels {
    Two,
    /// Two, or one in a large job.
    ByScale,
    /// Enough to fill the GPU's NICs at so many GB/s each, and fewer in a large job.
    ByRate(f64),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cpu {
    pub socket_rate: Figure<f64>,
    pub ll_cap: Figure<[f64; 2]>,
    pub proxy: Figure<f64>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Generation {
    pub families: Vec<String>,
    pub capability: Figure<u32>,
    pub nvlink_share: Figure<f64>,
    /// The channel rates that the search tries, fastest first.
    #[serde(rename = "node_ladder")]
    pub node_speeds: Figure<Vec<f64>>,
    #[serde(rename = "net_ladder")]
    pub net_speeds: Figure<Vec<f64>>,
    pub tree_cap: Figure<[f64; 3]>,
    pub tree_ll128_cap: Figure<[f64; 3]>,
    pub ring_ll128_cap: Figure<f64>,
    /// Absent where it is the same on two nodes.
    pub two_node_ring_ll128_cap: Option<Figure<f64>>,
    pub ll_cap: Figure<f64>,
    pub nvls_channels: Figure<[u8; 2]>,
    pub nvls_share: Figure<f64>,
    pub nvls_tree_cap: Figure<[f64; 2]>,
}

impl Generation {
    pub fn is_before_ampere(&self) -> bool {
        *self.capability < 80
    }

    pub fn is_hopper_or_later(&self) -> bool {
        *self.capability >= 90
    }
}

impl TuningModel {
    /// What NCCL expects of a PCIe link: the same for each Gen3 lane's worth of its line rate.
    pub fn pcie_rate(&self, line_gbs: f64) -> f64 {
        const GEN3_LANE_GBS: f64 = 0.985;
        *self.pcie_lane * (line_gbs / GEN3_LANE_GBS).log2().round().exp2()
    }

    pub fn generation_of(&self, family: &str) -> Result<&Generation> {
        let found = self.generation.values().find(|g| g.families.iter().any(|f| f == family));
        let known = self.generation.values().flat_map(|g| &g.families).map(String::as_str);
        found.ok_or_else(|| unknown("GPU family", family, known))
    }

    pub(super) fn check(&self) -> Result<()> {
        self.rules.most_channels.check("nccl.rules.most_channels", "channels", 4.0, 128.0)?;
        let descends = |speeds: &[f64]| {
            speeds.last().is_some_and(|&last| last > 0.0) && speeds.is_sorted_by(|a, b| a > b)
        };
        if self.generation.values().all(|g| descends(&g.node_speeds) && descends(&g.net_speeds)) {
            return Ok(());
        }
        Err(Error::bad_input("each of NCCL's speed tables must list positive rates, fastest first"))
    }
}
