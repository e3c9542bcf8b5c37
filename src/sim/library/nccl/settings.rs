//! The `NCCL_*` environment variables that shape a plan.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::topology::PathKind;
use super::tuner::ALGORITHMS;
use crate::base::error::{Error, Result, choose, excerpt, folded, nearest};
use crate::base::units::{Bytes, GpuId};
use crate::model::algorithm::Algorithm;
use crate::model::catalog::nccl::Rules;
use crate::model::operation::Op;
use crate::model::scenario::{BENCHMARK_VARIABLES, Case, HARDWARE_VARIABLES, Setting, Topology};
use crate::sim::library::Note;
use crate::sim::schedule::Protocol;

/// Real settings that the model ignores, so that they are not taken for misspellings.
const IGNORED: [&str; 15] = [
    "NCCL_DEBUG",
    "NCCL_DEBUG_SUBSYS",
    "NCCL_GRAPH_FILE",
    "NCCL_IB_ADAPTIVE_ROUTING",
    "NCCL_IB_AR_THRESHOLD",
    "NCCL_IB_MERGE_NICS",
    "NCCL_IB_PCI_RELAXED_ORDERING",
    "NCCL_IB_SL",
    "NCCL_IB_TC",
    "NCCL_NET_MERGE_LEVEL",
    "NCCL_NET_PLUGIN",
    "NCCL_NET_SHARED_BUFFERS",
    "NCCL_NTHREADS",
    "NCCL_SOCKET_IFNAME",
    "NCCL_TOPO_FILE",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CrossNic {
    Never,
    Freely,
    /// Only where it gains rate, and then in pairs that keep every hop on its rail.
    InPairs,
}

/// A set that the user narrowed, and the setting that did so.
#[derive(Clone, Debug)]
pub struct Allowed<T> {
    pub choices: Vec<T>,
    pub setting: Setting,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub algorithms: Option<Allowed<Algorithm>>,
    pub protocols: Option<Allowed<Protocol>>,
    pub nvls: bool,
    pub shrinks_tree_chunks: bool,
    pub pat: bool,
    pub collnet: bool,
    pub collnet_least_nodes: usize,
    pub queue_pairs: u8,
    pub split_over_queue_pairs: bool,
    pub shared_queue_pairs: bool,
    pub sockets: bool,
    pub adapters: Option<Setting>,
    /// The GPUs of each node that take part.
    pub gpus: Vec<GpuId>,
    pub gdr_level: PathKind,
    pub has_native_alltoall: bool,
    pub gdr_over_c2c: bool,
    pub switch_makes_nic_private: bool,
    pub gdr_read: Option<bool>,
    pub p2p_level: Option<PathKind>,
    pub host_memory: bool,
    pub pxn: bool,
    pub pxn_over_c2c: bool,
    pub p2p_pxn_level: usize,
    pub cross_nic: CrossNic,
    pub least_channels: usize,
    pub most_channels: usize,
    pub thread_blocks: RangeInclusive<usize>,
    pub nvls_channels: Option<usize>,
    pub channels_per_net_peer: Option<usize>,
    pub least_p2p_channels: usize,
    pub most_p2p_channels: usize,
    /// A connection's buffer, by protocol.
    buffers: [Bytes; 3],
    pub nvls_chunk: Option<Bytes>,
    pub nvls_tree_chunk: Option<Bytes>,
    pub p2p_net_chunk: Bytes,
}

/// The steps in a connection's buffer.
/// NCCL 2.27.7, include/device.h, NCCL_STEPS.
pub const STEPS: u16 = 8;

impl Settings {
    /// `defaults` are those of a plugin or a vendor.
    pub fn read(
        case: &Case,
        rules: &Rules,
        defaults: &BTreeMap<String, String>,
        notes: &mut Vec<Note>,
    ) -> Result<Self> {
        let mut values: BTreeMap<String, Setting> =
            defaults.iter().map(|(name, value)| (name.clone(), Setting::imposed(value))).collect();
        values.extend(case.setup.library.env.clone());
        let mut env = Environment { values: &values, asked: BENCHMARK_VARIABLES.into() };
        env.asked.extend(HARDWARE_VARIABLES);
        let most = usize::from(*rules.most_channels);
        let channels = 1..=most;
        // A case's `algorithm` wins over the variable, unless the command line set that.
        let own = case.algorithm.as_ref();
        let variable = env.get("NCCL_ALGO");
        let is_overridden =
            case.setup.library.env.get("NCCL_ALGO").is_some_and(Setting::is_override);
        let own_wins = own.is_some_and(|own| own.is_override() || !is_overridden);
        env.get("NCCL_TUNER_PLUGIN");
        let rail_only = case.setup.fabric.topology == Topology::RailOnly;
        if rail_only && case.nodes > 1 && !env.values.contains_key("NCCL_CROSS_NIC") {
            notes.push(Note::remark(
                "nothing joins the rails, so NCCL_CROSS_NIC=0 is taken to be set",
            ));
        }
        let least_blocks = env.clamped("NCCL_MIN_CTAS", &channels)?.unwrap_or(1);
        let most_blocks = env.clamped("NCCL_MAX_CTAS", &channels)?.unwrap_or(most);
        let p2p_off = env.flag("NCCL_P2P_DISABLE")?;
        let p2p_level = env.level("NCCL_P2P_LEVEL")?;
        let socket_net = env.get("NCCL_NET").is_some_and(|net| folded(&net.value) == "socket");
        let settings = Self {
            algorithms: allowed(
                if own_wins { own } else { variable },
                "algorithm",
                case.op,
                &ALGORITHMS,
            )?,
            protocols: allowed(env.get("NCCL_PROTO"), "protocol", case.op, &Protocol::NAMES)?,
            nvls: env.flag("NCCL_NVLS_ENABLE")?.unwrap_or(true),
            shrinks_tree_chunks: *rules.shrinks_tree_chunks,
            pat: env.flag("NCCL_PAT_ENABLE")?.unwrap_or(true),
            collnet: env.flag("NCCL_COLLNET_ENABLE")?.unwrap_or(false),
            sockets: env.flag("NCCL_IB_DISABLE")?.unwrap_or(false) || socket_net,
            collnet_least_nodes: env
                .clamped("NCCL_COLLNET_NODE_THRESHOLD", &(2..=usize::MAX))?
                .unwrap_or(2),
            queue_pairs: env.clamped("NCCL_IB_QPS_PER_CONNECTION", &(1..=128))?.unwrap_or(1) as u8,
            split_over_queue_pairs: env
                .flag("NCCL_IB_SPLIT_DATA_ON_QPS")?
                .unwrap_or(*rules.splits_over_queue_pairs),
            shared_queue_pairs: env.flag("NCCL_NET_SHARED_COMMS")?.unwrap_or(true),
            adapters: env.get("NCCL_IB_HCA").cloned(),
            gpus: case.gpus.clone(),
            gdr_level: env.level("NCCL_NET_GDR_LEVEL")?.unwrap_or(PathKind::Pxb),
            has_native_alltoall: *rules.has_native_alltoall,
            gdr_over_c2c: env.flag("NCCL_NET_GDR_C2C")?.unwrap_or(*rules.gdr_over_c2c),
            switch_makes_nic_private: *rules.switch_makes_nic_private,
            gdr_read: env.flag("NCCL_NET_GDR_READ")?,
            p2p_level: if p2p_off == Some(true) { Some(PathKind::Loc) } else { p2p_level },
            host_memory: !env.flag("NCCL_SHM_DISABLE")?.unwrap_or(false),
            pxn: !env.flag("NCCL_PXN_DISABLE")?.unwrap_or(!*rules.pxn),
            pxn_over_c2c: env.flag("NCCL_PXN_C2C")?.unwrap_or(*rules.pxn_over_c2c),
            p2p_pxn_level: env.clamped("NCCL_P2P_PXN_LEVEL", &(0..=2))?.unwrap_or(2),
            cross_nic: [CrossNic::Never, CrossNic::Freely, CrossNic::InPairs]
                [env.clamped("NCCL_CROSS_NIC", &(0..=2))?.unwrap_or(if rail_only { 0 } else { 2 })],
            least_channels: env
                .clamped("NCCL_MIN_NCHANNELS", &channels)?
                .unwrap_or(1)
                .max(least_blocks),
            most_channels: env
                .clamped("NCCL_MAX_NCHANNELS", &channels)?
                .unwrap_or(most)
                .min(most_blocks),
            thread_blocks: least_blocks..=most_blocks.max(least_blocks),
            nvls_channels: env.clamped("NCCL_NVLS_NCHANNELS", &channels)?,
            channels_per_net_peer: env.clamped("NCCL_NCHANNELS_PER_NET_PEER", &channels)?,
            least_p2p_channels: env.clamped("NCCL_MIN_P2P_NCHANNELS", &channels)?.unwrap_or(1),
            most_p2p_channels: env.clamped("NCCL_MAX_P2P_NCHANNELS", &channels)?.unwrap_or(most),
            buffers: [
                env.bytes("NCCL_LL_BUFFSIZE")?.unwrap_or(Bytes::kib(512)),
                env.bytes("NCCL_LL128_BUFFSIZE")?.unwrap_or(Bytes(4_915_200)),
                env.bytes("NCCL_BUFFSIZE")?.unwrap_or(Bytes::mib(4)),
            ],
            nvls_chunk: env.bytes("NCCL_NVLS_CHUNKSIZE")?,
            nvls_tree_chunk: env.bytes("NCCL_NVLSTREE_MAX_CHUNKSIZE")?,
            p2p_net_chunk: env.bytes("NCCL_P2P_NET_CHUNKSIZE")?.unwrap_or(Bytes::kib(128)),
        };
        notes.extend(env.unread());
        Ok(settings)
    }

    /// The payload of one step of a connection's buffer.
    /// NCCL 2.27.7, enqueue.cc, calcCollChunking.
    pub fn step(&self, protocol: Protocol) -> Bytes {
        Bytes(
            (self.buffers[protocol as usize].as_f64() / f64::from(STEPS) / protocol.wire_ratio())
                .round() as u64,
        )
    }
}

struct Environment<'a> {
    values: &'a BTreeMap<String, Setting>,
    asked: Vec<&'static str>,
}

impl<'a> Environment<'a> {
    fn get(&mut self, name: &'static str) -> Option<&'a Setting> {
        self.asked.push(name);
        self.values.get(name).filter(|setting| !setting.value.is_empty())
    }

    fn read<T>(
        &mut self,
        name: &'static str,
        what: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let read = |setting: &Setting| {
            let message = || format!("`{name}` must be {what}, not `{}`", excerpt(&setting.value));
            parse(&setting.value.to_lowercase())
                .ok_or_else(|| Error::bad_input(message()).at(&setting.origin))
        };
        self.get(name).map(read).transpose()
    }

    fn flag(&mut self, name: &'static str) -> Result<Option<bool>> {
        self.read(name, "0 or 1", |text| {
            text.parse().ok().or(text.parse::<u32>().ok().map(|number| number > 0))
        })
    }

    /// NCCL quietly brings a count into its range.
    fn clamped(
        &mut self,
        name: &'static str,
        range: &RangeInclusive<usize>,
    ) -> Result<Option<usize>> {
        self.read(name, "a whole number from 0 up", |text| {
            Some(text.parse::<usize>().ok()?.clamp(*range.start(), *range.end()))
        })
    }

    fn bytes(&mut self, name: &'static str) -> Result<Option<Bytes>> {
        self.read(name, "16384 to 1073741824 bytes", |text| {
            text.parse().ok().filter(|size| (Bytes::kib(16)..=Bytes::mib(1024)).contains(size))
        })
    }

    fn level(&mut self, name: &'static str) -> Result<Option<PathKind>> {
        use PathKind::*;
        self.read(name, "LOC, NVL, PIX, PXB, PHB, SYS or a number", |text| {
            match text.parse::<usize>() {
                Ok(number) => Some([Loc, Pix, Pxb, Phb, Sys][number.min(4)]),
                Err(_) => choose("level", text, &PathKind::NAMES).ok(),
            }
        })
    }

    fn unread(&self) -> impl Iterator<Item = Note> {
        self.values.keys().filter(|name| !self.asked.contains(&name.as_str())).map(|name| {
            let meant = nearest(name, self.asked.iter().chain(&IGNORED).copied());
            let hint = meant.filter(|meant| {
                meant != name && strsim::damerau_levenshtein(meant, &excerpt(name)) <= 2
            });
            let hint = hint.map_or(String::new(), |meant| format!("; did you mean {meant}?"));
            Note::remark(format!("{} has no effect on the model{hint}", excerpt(name)))
        })
    }
}

/// Reads `ring,tree`, `^ring` or `ring;allreduce:tree`, and keeps what applies to `op`.
/// NCCL 2.27.7, graph/tuning.cc, parseList.
fn allowed<T: Copy + PartialEq>(
    setting: Option<&Setting>,
    what: &str,
    op: Op,
    names: &[(&str, T)],
) -> Result<Option<Allowed<T>>> {
    let Some(setting) = setting else { return Ok(None) };
    let read = || {
        let mut choices = None;
        for entry in setting.value.split(';').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (applies, list) = match entry.split_once(':') {
                Some((name, list)) => (Op::parse(name)? == op, list.trim()),
                None => (true, entry),
            };
            let listed = list
                .trim_start_matches('^')
                .split(',')
                .map(|name| choose(what, name.trim(), names));
            let listed = listed.collect::<Result<Vec<T>>>()?;
            if applies {
                let all = names.iter().map(|&(_, choice)| choice);
                choices = Some(
                    all.filter(|choice| listed.contains(choice) != list.starts_with('^')).collect(),
                );
            }
        }
        Ok(choices.map(|choices| Allowed { choices, setting: setting.clone() }))
    };
    read().map_err(|error: Error| error.at(&setting.origin))
}
