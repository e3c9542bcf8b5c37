//! Hardware as data: the devices and libraries of `models/`, with the user's files laid over them.

pub mod hccl;
pub mod job;
mod listing;
mod machine;
pub mod nccl;
mod release;
pub mod vendor;

use std::collections::BTreeMap;
use std::ops::Deref;

use serde::Deserialize;

pub use listing::{DeviceModel, Models, SourcedFigure};
pub use machine::{BuyersChoice, Machine};
pub use release::Release;

use crate::base::error::{Error, Result, excerpt, folded, unknown};

const SHIPPED: [&str; 9] = [
    include_str!("../../../models/jobs.toml"),
    include_str!("../../../models/vendors.toml"),
    include_str!("../../../models/machines.toml"),
    include_str!("../../../models/network.toml"),
    include_str!("../../../models/gpus.toml"),
    include_str!("../../../models/platforms.toml"),
    include_str!("../../../models/links.toml"),
    include_str!("../../../models/libraries.toml"),
    include_str!("../../../models/parameters.toml"),
];

/// How far a figure can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Specified,
    Fitted,
    Guessed,
}

/// A value that says what it is and where it came from.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Figure<T> {
    pub value: T,
    pub unit: String,
    pub source: String,
    pub mark: Mark,
}

impl<T> Deref for Figure<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Copy + Into<f64>> Figure<T> {
    /// Guards against a figure typed in another unit than the one it is read in.
    fn check(&self, name: &str, unit: &str, least: f64, most: f64) -> Result<()> {
        let value: f64 = self.value.into();
        if self.unit == unit && (least..=most).contains(&value) && !self.source.is_empty() {
            return Ok(());
        }
        Err(Error::bad_input(format!(
            "`{}` must be {least} to {most} {unit}, with a source; it is {value} {}",
            excerpt(name),
            excerpt(&self.unit)
        )))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Interconnect {
    NvSwitch,
    Mesh,
    Pcie,
}

impl Interconnect {
    pub const NAMES: [(&'static str, Self); 3] =
        [("nvswitch", Self::NvSwitch), ("mesh", Self::Mesh), ("pcie", Self::Pcie)];
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gpu {
    pub family: String,
    pub library: String,
    pub interconnect: Interconnect,
    pub platform: String,
    /// The platform of this GPU's boards that have no NVSwitch, where it differs.
    pub mesh_platform: Option<String>,
    pub per_node: Figure<u16>,
    pub links: Option<Figure<u16>>,
    pub link_rate: Option<Figure<f64>>,
    /// The most links between two GPUs of a full mesh.
    pub links_per_pair: Option<Figure<u16>>,
    /// How its mesh is wired, where it is not a full one.
    pub wiring: Option<String>,
    /// Chips that share a slot, behind a PCIe switch of their own.
    pub chips_per_card: Option<Figure<u16>>,
    /// Whether its NVSwitch can add and multicast.
    #[serde(rename = "switch_adds")]
    pub switch_reduces: Option<Figure<bool>>,
    /// Whether another GPU or a NIC can reach its memory over PCIe. Absent where they can.
    peer_access: Option<Figure<bool>>,
    /// Whether a healthy system that the fit knows has it.
    #[serde(default)]
    pub is_measured: bool,
}

impl Gpu {
    pub fn has_peer_access(&self) -> bool {
        self.peer_access.as_ref().is_none_or(|has| **has)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Platform {
    pub cpu: String,
    pub pcie_rate: Figure<f64>,
    /// Present where a NIC reaches host memory by a slower link than it reaches its GPU.
    pub cpu_pcie_rate: Option<Figure<f64>>,
    pub gpus_per_switch: Figure<u16>,
    pub gpus_per_socket: Figure<u16>,
    pub socket_rate: Figure<f64>,
    /// Present where a GPU reaches its CPU over a coherent link and not over PCIe.
    pub c2c_rate: Option<Figure<f64>>,
    /// Present where a NIC that outruns its PCIe slot has a second, faster path to its GPU.
    pub data_direct_rate: Option<Figure<f64>>,
    pub usual_nic: Figure<f64>,
    pub usual_link: Option<String>,
    /// Present where each GPU has network ports of its own.
    pub on_chip_nics: Option<Figure<u16>>,
}

/// What reducing costs.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GpuMemoryRates {
    pub rate: Figure<f64>,
    pub cache: Figure<f64>,
    pub cache_rate: Figure<f64>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LinkType {
    pub rdma: bool,
    pub routing: String,
    pub flow_control: String,
    pub congestion_control: String,
    pub switch: String,
    pub nic_delay: Figure<f64>,
    pub header: Figure<u16>,
    pub hop_delay: Figure<f64>,
    /// Where a node of it has no GDR, a CPU thread copies the data as it does for TCP.
    pub copies_without_gdr: Option<Figure<bool>>,
    pub declared_latency: Option<Figure<f64>>,
    pub plugin_env: Option<Figure<BTreeMap<String, String>>>,
    #[serde(default)]
    pub fabric: Preset,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Library {
    /// The release that is taken when none is given.
    pub version: String,
}

/// Defaults for keys of a scenario's `[fabric]` table.
pub type Preset = BTreeMap<String, Figure<toml::Value>>;
/// By name.
pub type Presets = BTreeMap<String, Preset>;

/// Who shares one value of a fitted parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FittedPer {
    Gpu,
    Family,
    Link,
    All,
}

/// A fitted parameter, and its prior.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameter {
    pub meaning: String,
    pub per: FittedPer,
    pub prior: Figure<f64>,
    pub spread: f64,
    pub bounds: [f64; 2],
    #[serde(default)]
    pub class_priors: BTreeMap<String, f64>,
    /// What a site's runs of one operation say of it holds for the others too.
    #[serde(default)]
    pub carries_over: bool,
}

impl Parameter {
    /// Whether more of it makes a call quicker.
    pub fn is_speed(&self, name: &str) -> bool {
        self.prior.unit == "GB/s" || name.ends_with("_efficiency")
    }

    /// One site may be far slower than any healthy class, but no faster.
    pub fn site_bounds(&self, name: &str) -> [f64; 2] {
        const SLOWEST: f64 = 50.0;
        let [least, most] = self.bounds;
        if self.is_speed(name) { [least / SLOWEST, most] } else { [least, most * SLOWEST] }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Catalog {
    pub gpu: BTreeMap<String, Gpu>,
    pub machine: BTreeMap<String, Machine>,
    pub platform: BTreeMap<String, Platform>,
    pub link: BTreeMap<String, LinkType>,
    pub library: BTreeMap<String, Library>,
    pub switch: Presets,
    pub nic: Presets,
    pub transport: Presets,
    pub congestion: Presets,
    pub design: Presets,
    pub transformer: BTreeMap<String, job::NamedShape>,
    /// By GPU.
    pub compute: BTreeMap<String, job::Compute>,
    pub framework: BTreeMap<String, job::Framework>,
    /// The fitted parameters of a training step's time.
    pub step: BTreeMap<String, Figure<f64>>,
    pub wiring: BTreeMap<String, Figure<Vec<[u16; 3]>>>,
    /// By GPU family.
    pub memory: BTreeMap<String, GpuMemoryRates>,
    /// For its usual release; [`Self::tuning`] gives any other.
    pub nccl: nccl::TuningModel,
    nccl_change: Vec<release::ReleaseChange>,
    /// All of it, as it was written.
    #[serde(skip)]
    written: toml::Table,
    pub vendor_tuning: Vec<vendor::VendorTuning>,
    pub hccl: hccl::HcclRules,
    pub parameter: BTreeMap<String, Parameter>,
    pub retired_parameters: Vec<String>,
    /// No user's file changed it, so it is what the fit was made with.
    #[serde(skip)]
    pub is_shipped: bool,
}

impl Catalog {
    /// The shipped models, with each of the user's `(file name, text)` laid over them in turn.
    pub fn with_overlays(overlays: &[(String, String)]) -> Result<Self> {
        let mut merged = toml::Table::new();
        for text in SHIPPED {
            overlay(&mut merged, text.parse().expect("the shipped models are TOML"));
        }
        let mut tables = Vec::new();
        for (name, text) in overlays {
            let table: toml::Table = text.parse().map_err(|e| syntax(&e, text).at(name))?;
            if table.contains_key("parameter") {
                return Err(Error::unsupported(
                    "changing a fitted parameter (`parameter`) from a folder of models",
                )
                .at(name));
            }
            tables.push((name, table));
        }
        // A file may rest on a later one, so the first to blame is the one after which nothing fixes it.
        let mut culprit = None;
        for (name, table) in tables {
            overlay(&mut merged, table);
            culprit = Self::read(merged.clone(), true).err().map(|_| culprit.unwrap_or(name));
        }
        let catalog = Self::read(merged, !overlays.is_empty())
            .map_err(|error| error.at(&culprit.map_or("the shipped models", String::as_str)))?;
        Ok(Self { is_shipped: overlays.is_empty(), ..catalog })
    }

    fn read(merged: toml::Table, check_releases: bool) -> Result<Self> {
        let explain = |error: toml::de::Error| {
            error
                .to_string()
                .trim()
                .replace("struct Figure", "a table with `value`, `unit`, `source` and `mark`")
        };
        let written = merged.clone();
        let catalog: Self =
            merged.try_into().map_err(|error| Error::bad_input(excerpt(&explain(error))))?;
        let catalog = Self { written, ..catalog };
        if check_releases {
            catalog.check_changes()?;
        }
        catalog.check().map(|()| catalog)
    }

    fn check(&self) -> Result<()> {
        for (name, gpu) in &self.gpu {
            let key = |field: &str| format!("gpu.{name}.{field}");
            for platform in gpu.mesh_platform.iter().chain([&gpu.platform]) {
                find("platform", platform, &self.platform)?;
            }
            find("library", &gpu.library, &self.library)?;
            self.nccl.generation_of(&gpu.family)?;
            find("family of memory", &gpu.family, &self.memory)?;
            gpu.wiring.iter().try_for_each(|name| find("wiring", name, &self.wiring).map(drop))?;
            gpu.links_per_pair
                .iter()
                .try_for_each(|f| f.check(&key("links_per_pair"), "links", 1.0, 1024.0))?;
            gpu.chips_per_card
                .iter()
                .try_for_each(|f| f.check(&key("chips_per_card"), "chips", 1.0, 16.0))?;
            gpu.per_node.check(&key("per_node"), "GPUs", 1.0, 256.0)?;
            gpu.links.iter().try_for_each(|f| f.check(&key("links"), "links", 1.0, 1024.0))?;
            gpu.link_rate.iter().try_for_each(|f| f.check(&key("link_rate"), "GB/s", 0.1, 1e5))?;
        }
        for (name, platform) in &self.platform {
            let key = |field: &str| format!("platform.{name}.{field}");
            find("CPU", &platform.cpu, &self.nccl.cpu)?;
            platform.pcie_rate.check(&key("pcie_rate"), "GB/s", 0.1, 1e5)?;
            platform.socket_rate.check(&key("socket_rate"), "GB/s", 0.1, 1e5)?;
            let optional = [
                ("c2c_rate", &platform.c2c_rate),
                ("cpu_pcie_rate", &platform.cpu_pcie_rate),
                ("data_direct_rate", &platform.data_direct_rate),
            ];
            for (field, rate) in optional {
                rate.iter().try_for_each(|rate| rate.check(&key(field), "GB/s", 0.1, 1e5))?;
            }
            platform.gpus_per_switch.check(&key("gpus_per_switch"), "GPUs", 0.0, 256.0)?;
            platform.gpus_per_socket.check(&key("gpus_per_socket"), "GPUs", 1.0, 256.0)?;
            platform.usual_nic.check(&key("usual_nic"), "Gb/s", 1e-3, 1e6)?;
            platform
                .usual_link
                .iter()
                .try_for_each(|name| find("link", name, &self.link).map(drop))?;
            platform
                .on_chip_nics
                .iter()
                .try_for_each(|f| f.check(&key("on_chip_nics"), "NICs", 1.0, 32.0))?;
        }
        for (name, memory) in &self.memory {
            memory.rate.check(&format!("memory.{name}.rate"), "GB/s", 0.1, 1e6)?;
            memory.cache.check(&format!("memory.{name}.cache"), "MiB", 0.0, 1e6)?;
            memory.cache_rate.check(&format!("memory.{name}.cache_rate"), "GB/s", 0.1, 1e6)?;
        }
        let is_link = |&[a, b, share]: &[u16; 3]| a != b && a.max(b) < 256 && share > 0;
        if let Some((name, _)) =
            self.wiring.iter().find(|(_, links)| links.is_empty() || !links.iter().all(is_link))
        {
            return Err(Error::bad_input(format!(
                "`wiring.{}` must list [GPU, another GPU, share]",
                excerpt(name)
            )));
        }
        self.check_machines()?;
        self.check_jobs()?;
        self.hccl.check()?;
        self.vendor_tuning.iter().try_for_each(vendor::VendorTuning::check)?;
        for (name, link) in &self.link {
            link.header.check(&format!("link.{name}.header"), "B", 0.0, 1024.0)?;
            link.nic_delay.check(&format!("link.{name}.nic_delay"), "us", 1e-3, 1e6)?;
            link.hop_delay.check(&format!("link.{name}.hop_delay"), "us", 0.0, 1e6)?;
        }
        for (name, parameter) in &self.parameter {
            let [least, most] = parameter.bounds;
            let key = format!("parameter.{name}.prior ({})", parameter.meaning);
            parameter.prior.check(
                &key,
                &parameter.prior.unit,
                least.max(f64::MIN_POSITIVE),
                most,
            )?;
        }
        self.nccl.check()
    }
}

/// An entry and its proper name, whatever the letter case and punctuation typed.
pub fn find<'a, T>(
    what: &str,
    typed: &str,
    entries: &'a BTreeMap<String, T>,
) -> Result<(&'a str, &'a T)> {
    let wanted = folded(typed);
    let found = entries.iter().find(|(name, _)| folded(name) == wanted);
    found
        .map(|(name, entry)| (name.as_str(), entry))
        .ok_or_else(|| unknown(what, typed, entries.keys().map(String::as_str)))
}

fn overlay(base: &mut toml::Table, top: toml::Table) {
    for (key, value) in top {
        let key = base.keys().find(|known| folded(known) == folded(&key)).cloned().unwrap_or(key);
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(below)), toml::Value::Table(above)) => overlay(below, above),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

fn syntax(error: &toml::de::Error, text: &str) -> Error {
    let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
    let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
    Error::bad_input(format!("line {line} is not TOML: {}", excerpt(error.message())))
}
