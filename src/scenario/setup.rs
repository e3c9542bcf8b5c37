//! The node, its rails and its library: the `[node]`, `[rails]` and `[library]` tables.

use std::collections::BTreeMap;

use super::document::Origin;
use super::fabric::FabricSpec;
use super::fault::Fault;
use super::field::{Field, Section};
use super::keys;
use crate::catalog::{self, Catalog, Gpu, Interconnect, LinkType, Platform};
use crate::error::{Error, Result, folded};
use crate::units::{GpuId, NicId, Rate};

/// The most GPUs, and the most NICs, in a node.
pub const MAX_PER_NODE: usize = 256;

/// A cluster and its software, with every default filled in.
#[derive(Clone, Debug)]
pub struct Setup {
    pub node: NodeSpec,
    pub rails: Rails,
    pub fabric: FabricSpec,
    pub library: LibrarySpec,
    pub faults: Vec<Fault>,
    /// The keys that took their default.
    pub assumed: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct NodeSpec {
    pub gpu_name: String,
    pub gpu: Gpu,
    pub platform: Platform,
    pub gpus: usize,
    pub interconnect: Interconnect,
    pub nvlink_domain_nodes: usize,
}

#[derive(Clone, Debug)]
pub struct Rails {
    /// The GPU beside each NIC.
    pub near_gpu: Vec<GpuId>,
    pub rate: Rate,
    pub link_name: String,
    pub link: LinkType,
    pub gdr: bool,
}

#[derive(Clone, Debug)]
pub struct LibrarySpec {
    pub name: String,
    pub version: String,
    pub net_plugin: bool,
    /// By name, in upper case.
    pub env: BTreeMap<String, Setting>,
}

#[derive(Clone, Debug)]
pub struct Setting {
    pub value: String,
    pub origin: Origin,
}

impl Setting {
    pub fn is_override(&self) -> bool {
        matches!(self.origin, Origin::Override(_))
    }
}

impl Setup {
    pub(super) fn read(top: Section, resized: bool, catalog: &Catalog) -> Result<Self> {
        // Every table is opened first, so that a misspelt key is reported before what it causes.
        let [node, rails, fabric, library] =
            [&keys::NODE, &keys::RAILS, &keys::FABRIC, &keys::LIBRARY]
                .map(|keys| top.section(keys));
        let (node, rails, fabric, library) = (node?, rails?, fabric?, library?);
        let mut assumed = Vec::new();
        let node = NodeSpec::read(node, catalog, &mut assumed)?;
        let rails = Rails::read(rails, &node, resized, catalog, &mut assumed)?;
        let fabric = FabricSpec::read(fabric, &node, &rails, catalog, &mut assumed)?;
        let library = LibrarySpec::read(library, &node, fabric.sharp, catalog, &mut assumed)?;
        let faults =
            top.read("fault", |f| f.list(|fault| Fault::read(fault, &rails)))?.unwrap_or_default();
        Ok(Self { node, rails, fabric, library, faults, assumed })
    }

    pub fn has_hardware_of(&self, other: &Self) -> bool {
        let node = |Self { node, .. }: &Self| (node.gpu_name.clone(), node.gpus, node.interconnect);
        let rails = |Self { rails, .. }: &Self| {
            (rails.near_gpu.clone(), rails.rate, rails.link_name.clone())
        };
        (node(self), rails(self), &self.fabric, &self.faults)
            == (node(other), rails(other), &other.fabric, &other.faults)
    }
}

impl NodeSpec {
    fn read(section: Section, catalog: &Catalog, assumed: &mut Vec<String>) -> Result<Self> {
        let Some(field) = section.get("gpu") else {
            return Err(Error::bad_input(
                "`node.gpu` is missing; add [node] with gpu = \"h100-sxm\" or the like",
            ));
        };
        let (gpu_name, gpu) = field.blame(catalog::find("GPU", &field.text()?, &catalog.gpu))?;
        let gpus = section
            .read_or("gpus", usize::from(*gpu.per_node), assumed, |f| f.count(1..=MAX_PER_NODE))?;
        let interconnect = section.read_or("interconnect", gpu.interconnect, assumed, |f| {
            f.choice(&Interconnect::NAMES)
        })?;
        if interconnect != Interconnect::Pcie && (gpu.links.is_none() || gpu.link_rate.is_none()) {
            let culprit = section.get("interconnect").unwrap_or(field);
            return Err(
                culprit.error(format!("needs GPU-to-GPU links, and {gpu_name} has only PCIe"))
            );
        }
        let platform = gpu.mesh_platform.as_ref().filter(|_| interconnect == Interconnect::Mesh);
        let (_, platform) =
            catalog::find("platform", platform.unwrap_or(&gpu.platform), &catalog.platform)?;
        let domain = section.read("nvlink_domain_nodes", |f| f.count(1..=super::MAX_GPUS))?;
        Ok(Self {
            gpu_name: gpu_name.into(),
            gpu: gpu.clone(),
            platform: platform.clone(),
            gpus,
            interconnect,
            nvlink_domain_nodes: domain.unwrap_or(1),
        })
    }

    pub(super) fn gpu_index(&self, field: Field) -> Result<GpuId> {
        let index = field.count(0..=usize::MAX)?;
        if index >= self.gpus {
            return Err(field.error(format!(
                "names GPU {index}, but the node has GPUs 0 to {}",
                self.gpus - 1
            )));
        }
        Ok(GpuId::new(index))
    }

    /// Reads a number of nodes.
    pub(super) fn cluster_size(&self, field: Field) -> Result<usize> {
        let nodes = field.count(1..=usize::MAX)?;
        if nodes > super::MAX_GPUS / self.gpus {
            let limit = super::MAX_GPUS;
            return Err(
                field.error(format!("is {nodes}, past the limit of {limit} GPUs in a cluster"))
            );
        }
        Ok(nodes)
    }

    /// All of one GPU's links to other GPUs together, if the node uses them.
    pub fn nvlink_gbs(&self) -> Option<f64> {
        let (links, rate) = self.gpu.links.as_ref().zip(self.gpu.link_rate.as_ref())?;
        (self.interconnect != Interconnect::Pcie).then(|| f64::from(**links) * **rate)
    }

    /// Whether an NVSwitch joins the GPUs and can add.
    pub fn switch_adds(&self) -> bool {
        self.interconnect == Interconnect::NvSwitch
            && self.gpu.switch_adds.as_ref().is_some_and(|adds| **adds)
    }
}

impl Rails {
    fn read(
        section: Section,
        node: &NodeSpec,
        resized: bool,
        catalog: &Catalog,
        assumed: &mut Vec<String>,
    ) -> Result<Self> {
        let listed = section.read("near_gpu", |f| f.list(|gpu| node.gpu_index(gpu)))?;
        let count = match (section.read("count", |f| f.count(0..=MAX_PER_NODE))?, &listed) {
            (Some(count), _) => count,
            (None, Some(listed)) => listed.len().min(MAX_PER_NODE),
            (None, None) if section.is_present() => {
                assumed.push("rails.count".into());
                node.gpus
            }
            (None, None) => 0,
        };
        let near_gpu = match (listed, section.get("near_gpu")) {
            (Some(listed), _) if resized || listed.len() == count => {
                resize(listed, count, node.gpus)
            }
            (Some(listed), Some(field)) => {
                return Err(field
                    .error(format!("lists {} NICs, but `rails.count` is {count}", listed.len())));
            }
            _ => {
                assumed.push("rails.near_gpu".into());
                (0..count).map(|nic| GpuId::new(nic * node.gpus / count)).collect()
            }
        };
        let usual = Rate::from_gbit_s(*node.platform.usual_nic);
        let rate = section.read_or("rate", usual, assumed, Field::rate)?;
        let (link_name, link) =
            section.read_or("link", ("ib", &catalog.link["ib"]), assumed, |f| {
                let typed = f.text()?;
                let name = if folded(&typed) == "infiniband" { "ib" } else { &typed };
                f.blame(catalog::find("link", name, &catalog.link))
            })?;
        let gdr = section.read_or("gdr", link.rdma, assumed, |f| match f.flag()? {
            true if !link.rdma => Err(f.error(format!("needs RDMA, which {link_name} lacks"))),
            gdr => Ok(gdr),
        })?;
        Ok(Self { near_gpu, rate, link_name: link_name.into(), link: link.clone(), gdr })
    }

    pub fn name(&self, nic: NicId) -> String {
        format!("rail{nic}")
    }

    pub fn count(&self) -> usize {
        self.near_gpu.len()
    }
}

/// Drops the last NICs, or adds new ones beside the GPUs that have fewest.
fn resize(mut near_gpu: Vec<GpuId>, count: usize, gpus: usize) -> Vec<GpuId> {
    near_gpu.truncate(count);
    while near_gpu.len() < count {
        let nics_beside = |gpu: &GpuId| near_gpu.iter().filter(|near| *near == gpu).count();
        near_gpu.push((0..gpus).map(GpuId::new).min_by_key(nics_beside).expect("a node has a GPU"));
    }
    near_gpu
}

impl LibrarySpec {
    fn read(
        section: Section,
        node: &NodeSpec,
        sharp: bool,
        catalog: &Catalog,
        assumed: &mut Vec<String>,
    ) -> Result<Self> {
        let usual = catalog::find("library", &node.gpu.library, &catalog.library)?;
        let (name, library) =
            section.read_or("name", usual, assumed, |f| match folded(&f.text()?).as_str() {
                "hccl" | "textbook" => Err(f.unsupported()),
                _ => f.blame(catalog::find("library", &f.text()?, &catalog.library)),
            })?;
        let version = section.read_or("version", library.version.clone(), assumed, |f| {
            let version = f.text()?.trim_start_matches(['v', 'V']).to_owned();
            let mut parts = version.split(['.', '-', '+']).map(str::parse::<u32>);
            match (parts.next(), parts.next()) {
                (Some(Ok(_)), Some(Ok(_))) => Ok(version),
                _ => Err(f.error("must be a version such as \"2.27.7\"")),
            }
        })?;
        let net_plugin = section.read("net_plugin", Field::flag)?.unwrap_or(sharp);
        let mut env = BTreeMap::new();
        for (name, field) in section.read("env", Field::entries)?.into_iter().flatten() {
            env.insert(
                name.to_uppercase(),
                Setting { value: field.text()?, origin: field.origin().clone() },
            );
        }
        Ok(Self { name: name.into(), version, net_plugin, env })
    }

    /// The major and minor version.
    pub fn release(&self) -> (u32, u32) {
        let mut parts = self.version.split(['.', '-', '+']).map(|part| part.parse().unwrap_or(0));
        (parts.next().unwrap_or(0), parts.next().unwrap_or(0))
    }
}
