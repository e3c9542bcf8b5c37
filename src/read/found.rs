//! What one file says, in terms that do not depend on the tool that wrote it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::cables::Cabling;
use super::layout::NodeLayout;
use super::link_tests::{AddingRate, Incast, RdmaPeak};
use super::lists::{grouped, joined, natural, tally};
use crate::base::error::excerpt;
use crate::base::units::{Bytes, trimmed};
use crate::model::operation::Op;
use crate::model::scenario::{HostGroup, LoggedError, Statistic};

#[derive(Default)]
pub struct Found {
    pub source: String,
    /// All of it in words, a line for each subject.
    pub summary: Vec<String>,
    pub warnings: Vec<String>,
    pub layouts: Vec<NodeLayout>,
    pub gpus: Vec<GpuFacts>,
    pub adapters: Vec<Adapter>,
    /// Its list of adapters is of chosen devices, or was cut short.
    pub lists_some_adapters: bool,
    /// Whether PCIe switches send the traffic of GPUs by way of the CPU, where that could be read.
    pub acs: Option<bool>,
    pub cabling: Option<Cabling>,
    /// The hosts of each leaf, or of each block.
    pub host_groups: Vec<HostGroup>,
    pub log: Option<Box<Log>>,
    pub runs: Vec<LoggedRun>,
    pub rdma_peaks: Vec<RdmaPeak>,
    /// Of each latency sweep, the time one way at its first size.
    pub rdma_latencies_us: Vec<f64>,
    /// What one thread takes to post a small RDMA message and collect its completion.
    pub post_time_us: Option<f64>,
    pub incast: Option<Incast>,
    pub adding_rate: Option<AddingRate>,
    /// The host of which `measure` took this snapshot.
    pub snapshot_of: Option<String>,
    /// By port.
    pub counters: Vec<(String, BTreeMap<String, u128>)>,
    pub targets: Vec<TargetRow>,
    /// For each table, how it was read: the role, unit and operation of each column.
    pub table_readings: Vec<String>,
    /// The line that is being read, counted from 1.
    pub line: usize,
    /// The first line on each subject.
    lines: BTreeMap<FactTopic, usize>,
    /// It lists every GPU of a node.
    pub lists_gpus: bool,
    /// A GPU that its prose names.
    pub mentioned_gpus: BTreeSet<String>,
    /// The nodes that share NVLink, where it shows that some do; 0 if it does not show how many.
    pub domain_nodes: Option<usize>,
    /// The settings of a job script that holds no run of its own.
    pub script_env: Env,
}

pub type Env = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FactTopic {
    Gpu,
    Layout,
    Adapters,
    Fabric,
    Domain,
    Library,
}

/// A PCI device, without its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bus {
    pub domain: u32,
    pub number: u32,
    pub device: u32,
}

impl fmt::Display for Bus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.domain, self.device) {
            (0, 0) => write!(f, "{:02x}", self.number),
            _ => write!(f, "{:04x}:{:02x}:{:02x}", self.domain, self.number, self.device),
        }
    }
}

/// A PCIe link. Its present speed says nothing, because an idle device slows down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub generation: Option<u8>,
    pub lanes: Option<u8>,
    pub lanes_now: Option<u8>,
}

impl Slot {
    /// As a scenario writes it.
    pub fn design(self) -> Option<String> {
        Some(format!("gen{} x{}", self.generation?, self.lanes.or(self.lanes_now).unwrap_or(16)))
    }

    pub fn narrowed(self) -> Option<u8> {
        self.lanes_now.filter(|&now| now > 0 && Some(now) < self.lanes)
    }
}

#[derive(Clone, Debug, Default)]
pub struct GpuFacts {
    pub index: usize,
    pub product: Option<String>,
    pub bus: Option<Bus>,
    pub slot: Slot,
    /// Its working NVLinks, and what they add up to in GB/s.
    pub links: Option<(usize, f64)>,
}

/// One port.
#[derive(Clone, Debug, Default)]
pub struct Adapter {
    pub name: String,
    pub active: Option<bool>,
    pub gbit_s: Option<f64>,
    /// As a scenario names it.
    pub link: Option<&'static str>,
    /// The ports that NCCL uses as one.
    pub ports: Option<usize>,
    pub guid: Option<u64>,
    pub bus: Option<Bus>,
    pub slot: Slot,
    pub numa: Option<i64>,
    pub mtu: Option<u32>,
    /// Its network interface, and whether that is up. InfiniBand works without it.
    pub netdev: Option<(String, bool)>,
}

impl Adapter {
    pub fn in_words(&self) -> String {
        let words = [
            self.active.map(|active| if active { "active" } else { "down" }.to_owned()),
            self.gbit_s
                .filter(|_| self.active != Some(false))
                .map(|rate| format!("{}G", trimmed(rate, 2))),
            self.link.map(String::from),
            self.ports.map(|ports| format!("{ports} ports")),
            self.slot.design(),
            self.mtu.map(|mtu| format!("mtu {mtu}")),
            self.numa.map(|node| format!("NUMA {node}")),
            self.netdev
                .as_ref()
                .map(|(_, is_up)| format!("netdev {}", if *is_up { "up" } else { "down" })),
        ];
        Some(words.into_iter().flatten().collect::<Vec<_>>().join(" "))
            .filter(|words| !words.is_empty())
            .unwrap_or("listed".into())
    }
}

/// What NCCL said of the hardware, over a whole file.
#[derive(Default)]
pub struct Log {
    /// The NICs that carried traffic, where they have names.
    pub used: BTreeSet<String>,
    /// For each of those, the first rank that reached it by GDR.
    pub first_ranks: BTreeMap<String, usize>,
    /// The NICs that NCCL found, where they have no names.
    pub nic_count: Option<usize>,
    pub link: Option<&'static str>,
    pub plugin: bool,
    pub ops: BTreeSet<Op>,
    /// What it said of its jobs, all taken together.
    pub jobs: RunFacts,
}

/// What a run shows of itself. Each `_line` is where it does.
#[derive(Clone, Debug, Default)]
pub struct RunFacts {
    /// `nccl` or `rccl`, where the library's own lines say which.
    pub library: Option<&'static str>,
    pub version: Option<String>,
    pub version_line: usize,
    pub env: Env,
    pub env_line: usize,
    /// It has NCCL's debug lines, which show every setting that took effect.
    pub has_debug: bool,
    /// Connections between nodes: all, those by GDR, and those by sockets.
    pub connections: [u64; 3],
    pub connection_line: usize,
    /// NCCL names sockets as its network, which an excerpt may show without any connection.
    pub names_sockets: bool,
    pub sharp: bool,
    pub has_nvls: Option<bool>,
    pub nvls_line: usize,
    /// Of its largest communicator.
    pub communicator: Option<LoggedCommunicator>,
    pub uses_mnnvl: bool,
    pub domain_line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoggedCommunicator {
    pub ranks: usize,
    /// NCCL counts the hosts that share NVLink as one node.
    pub nodes: usize,
    /// The most ranks in one of those.
    pub local_ranks: usize,
}

#[derive(Clone, Debug, Default)]
pub struct LoggedRun {
    pub op: Op,
    pub library: Option<&'static str>,
    pub ranks: Option<usize>,
    /// Empty unless every rank is listed.
    pub hosts: Vec<String>,
    /// The first host's GPUs: device numbers, and buses.
    pub devices: Vec<(usize, Option<Bus>)>,
    pub product: Option<String>,
    pub data_type: Option<String>,
    pub operator: Option<String>,
    pub rows: Vec<TimedRow>,
    pub largest: Option<Bytes>,
    /// Where nccl-tests cut the size that was asked for, to fit the GPUs' memory.
    pub size_that_fitted: Option<Bytes>,
    pub failure: Option<String>,
    pub error: Option<LoggedError>,
    /// These two are known from its launch, or from the part of its ranks that is listed.
    pub nodes: Option<usize>,
    pub gpus: Option<Vec<usize>>,
    pub launch: crate::model::scenario::LaunchStyle,
    pub facts: RunFacts,
    /// Settings that the file gives, but that may not have been this run's.
    pub uncertain_env: Env,
    /// The other operations that its figures allow, where nothing names one.
    pub other_ops: Vec<Op>,
    /// What a verdict on it should say.
    pub caveats: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct TimedRow {
    pub size: Bytes,
    pub time_us: f64,
    pub in_place_us: Option<f64>,
}

/// One row and operation of a table. Figures are GB/s.
#[derive(Clone, Debug)]
pub struct TargetRow {
    /// Which of several like cases it is for.
    pub case: Option<usize>,
    pub op: Op,
    pub shape: JobShape,
    pub size: Option<Bytes>,
    pub target: Option<f64>,
    pub measured: Option<f64>,
    pub is_algbw: bool,
    pub in_place: bool,
    pub statistic: Option<Statistic>,
    /// The library's settings, where the table gives them.
    pub env: BTreeMap<String, String>,
    /// Whether it is for a run with SHARP, where the table says.
    pub sharp: Option<bool>,
    pub hosts: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct JobShape {
    pub nodes: Option<usize>,
    pub gpus_per_node: Option<usize>,
    /// A count of GPUs that does not say that it is for each node.
    pub gpus: Option<usize>,
}

impl Found {
    /// No reader keeps more than this many of anything, so memory stays small whatever the file.
    pub const MAX: usize = 4096;

    pub fn new(source: &str) -> Self {
        Self { source: source.into(), ..Self::default() }
    }

    /// Notes that the present line is on a subject.
    pub fn mark(&mut self, subject: FactTopic) {
        self.lines.entry(subject).or_insert(self.line);
    }

    /// The file, with its first line on a subject.
    pub fn place_of(&self, subject: FactTopic) -> String {
        // A list of GPUs shows how many there are, and a map of the fabric shows their NICs.
        let other = match subject {
            FactTopic::Layout => FactTopic::Gpu,
            FactTopic::Adapters => FactTopic::Fabric,
            _ => subject,
        };
        let line = |subject| self.lines.get(&subject).copied().filter(|&line| line > 0);
        self.place(line(subject).or(line(other)).unwrap_or(0))
    }

    /// Line 0 is none.
    pub fn place(&self, line: usize) -> String {
        if line == 0 { self.source.clone() } else { format!("{}, line {line}", self.source) }
    }

    pub fn say(&mut self, text: impl Into<String>) {
        self.summary.push(text.into());
    }

    pub fn warn(&mut self, text: impl fmt::Display) {
        let warning = format!("{}: {text}", excerpt(&self.source));
        if self.warnings.len() < 100 && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// The best of a one-way sweep up to `largest`. Small messages say nothing of a link's rate.
    pub fn add_rdma_peak(&mut self, peak: RdmaPeak, largest: Bytes) {
        let gbit_s = if largest >= Bytes::kib(16) { peak.gbit_s } else { 0.0 };
        self.rdma_peaks.push(RdmaPeak { gbit_s, ..peak });
    }

    /// The time one way. Large messages say nothing of a link's latency.
    pub fn add_rdma_latency(&mut self, time_us: f64, size: Bytes) {
        if size <= Bytes(256) {
            self.rdma_latencies_us.push(time_us);
        }
    }

    pub fn has_hardware(&self) -> bool {
        self.layouts.len() + self.gpus.len() + self.adapters.len() + self.host_groups.len() > 0
            || self.cabling.is_some()
    }

    /// Whether it holds anything that a scenario can use.
    pub fn is_usable(&self) -> bool {
        self.has_hardware()
            || self.runs.len() + self.rdma_peaks.len() + self.counters.len() + self.targets.len()
                > 0
            || self.acs.is_some()
            || self.log.is_some()
            || self.domain_nodes.is_some()
    }

    pub fn adapter(&mut self, name: &str) -> &mut Adapter {
        self.mark(FactTopic::Adapters);
        let known = self.adapters.iter().rposition(|adapter| adapter.name == name);
        if known.is_none() {
            self.adapters.truncate(Self::MAX);
            self.adapters.push(Adapter { name: name.into(), ..Adapter::default() });
        }
        let place = known.unwrap_or(self.adapters.len() - 1);
        &mut self.adapters[place]
    }

    pub fn gpu(&mut self, index: usize) -> &mut GpuFacts {
        self.mark(FactTopic::Gpu);
        let index = index.min(Self::MAX);
        let place =
            self.gpus.binary_search_by_key(&index, |gpu| gpu.index).unwrap_or_else(|place| {
                self.gpus.insert(place, GpuFacts { index, ..GpuFacts::default() });
                place
            });
        &mut self.gpus[place]
    }

    /// Adds the lines for what several readers share.
    pub(super) fn summed_up(mut self) -> Self {
        self.summary.extend(self.layouts.iter().map(NodeLayout::in_words));
        if !self.gpus.is_empty() {
            let words = |gpu: &GpuFacts| {
                let links =
                    gpu.links.map(|(count, gbs)| format!("{count} links {} GB/s", trimmed(gbs, 1)));
                joined(
                    [
                        gpu.product.clone(),
                        gpu.slot.design(),
                        gpu.slot.narrowed().map(|lanes| format!("now x{lanes}")),
                        links,
                    ]
                    .into_iter()
                    .flatten(),
                )
            };
            let buses = Some(joined(self.gpus.iter().filter_map(|gpu| gpu.bus)))
                .filter(|buses| !buses.is_empty());
            self.say(format!(
                "GPUs: {}{}",
                tally(self.gpus.iter().map(words)),
                buses.map_or(String::new(), |buses| format!("; buses {buses}"))
            ));
        }
        self.adapters.sort_by_cached_key(|adapter| natural(&adapter.name));
        let ports =
            grouped(self.adapters.iter().map(|adapter| (adapter.in_words(), &adapter.name)));
        let ports: Vec<String> =
            ports.iter().map(|(words, names)| format!("{}: {words}", joined(names))).collect();
        if !ports.is_empty() {
            self.summary.push(format!("{} ports; {}", self.adapters.len(), ports.join("; ")));
        }
        self
    }
}
