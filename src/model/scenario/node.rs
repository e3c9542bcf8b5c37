//! What a node is made of: the `[node]` table.

use super::field::{Field, Section};
use super::tree::{self, PcieBranch};
use crate::base::error::{Error, Result};
use crate::base::units::{GpuId, Rate};
use crate::model::catalog::{self, Catalog, Gpu, Interconnect, Platform};

/// The most GPUs, and the most NICs, in a node.
pub const MAX_PER_NODE: usize = 256;

#[derive(Clone, Debug)]
pub struct NodeSpec {
    pub gpu_name: String,
    pub gpu: Gpu,
    pub platform: Platform,
    pub gpus: usize,
    pub interconnect: Interconnect,
    pub nvlink_domain_nodes: usize,
    pub cpu: String,
    /// Of every PCIe link that has no rate of its own.
    pub pcie: Rate,
    pub socket_rate: Rate,
    /// What hangs from each CPU.
    pub sockets: Vec<Vec<PcieBranch>>,
    pub mesh: Vec<MeshLink>,
    /// PCIe switches send all traffic between devices by way of the CPU.
    pub acs: bool,
}

/// The direct links between two GPUs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MeshLink {
    pub ends: [GpuId; 2],
    pub count: f64,
}

impl PartialEq for NodeSpec {
    fn eq(&self, other: &Self) -> bool {
        let plain = |node: &Self| {
            (
                node.interconnect,
                node.nvlink_gbs(),
                node.nvlink_domain_nodes,
                node.pcie,
                node.socket_rate,
                node.acs,
            )
        };
        (&self.gpu_name, &self.cpu, &self.sockets, &self.mesh, plain(self))
            == (&other.gpu_name, &other.cpu, &other.sockets, &other.mesh, plain(other))
    }
}

/// The kinds of CPU that NCCL's rules tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuKind {
    Amd,
    Arm,
    Other,
}

impl NodeSpec {
    pub fn cpu_kind(&self) -> CpuKind {
        match self.cpu.as_str() {
            "amd" => CpuKind::Amd,
            "arm" => CpuKind::Arm,
            _ => CpuKind::Other,
        }
    }

    pub(super) fn read(
        section: Section,
        catalog: &Catalog,
        assumed: &mut Vec<String>,
    ) -> Result<Self> {
        let Some(field) = section.get("gpu") else {
            return Err(Error::bad_input(
                "`node.gpu` is missing; add [node] with gpu = \"h100-sxm\", machine = \"dgx-h100\" or the like",
            ));
        };
        let (gpu_name, gpu) = field.blame(find_gpu(&field.text()?, catalog))?;
        let mut gpu = gpu.clone();
        if let Some(count) = section.get("nvlinks") {
            let links = gpu.links.as_mut().ok_or_else(|| {
                count.error(format!("is not for {gpu_name}, which has only PCIe"))
            })?;
            links.value = count.count(1..=1024)? as u16;
        }
        let usual_gpus = section
            .get("tree")
            .map_or(usize::from(*gpu.per_node), |tree| tree::count_gpus(tree.item));
        let gpus = section.read_or("gpus", usual_gpus.clamp(1, MAX_PER_NODE), assumed, |f| {
            f.count(1..=MAX_PER_NODE)
        })?;
        let usual =
            if section.get("links").is_some() { Interconnect::Mesh } else { gpu.interconnect };
        let interconnect =
            section.read_or("interconnect", usual, assumed, |f| f.choice(&Interconnect::NAMES))?;
        if interconnect != Interconnect::Pcie && (gpu.links.is_none() || gpu.link_rate.is_none()) {
            let culprit = section.get("interconnect").or(section.get("links")).unwrap_or(field);
            return Err(
                culprit.error(format!("needs GPU-to-GPU links, and {gpu_name} has only PCIe"))
            );
        }
        let usual = gpu
            .mesh_platform
            .as_ref()
            .filter(|_| interconnect == Interconnect::Mesh)
            .unwrap_or(&gpu.platform);
        let named = section.read("platform", |f| {
            f.blame(catalog::find("platform", &f.text()?, &catalog.platform))
        })?;
        let (_, platform) =
            named.map_or_else(|| catalog::find("platform", usual, &catalog.platform), Ok)?;
        let cpu = section
            .read("cpu", |f| f.blame(catalog::find("CPU", &f.text()?, &catalog.nccl.cpu)))?;
        let (cpu, _) =
            cpu.map_or_else(|| catalog::find("CPU", &platform.cpu, &catalog.nccl.cpu), Ok)?;
        let domain =
            section.read("nvlink_domain_nodes", |f| match f.count(1..=super::MAX_GPUS)? {
                2.. if interconnect != Interconnect::NvSwitch => {
                    Err(f.error("needs `node.interconnect = \"nvswitch\"`"))
                }
                nodes => Ok(nodes),
            })?;
        let is_in_racks =
            interconnect == Interconnect::NvSwitch && !catalog.rack_sizes(gpu_name).is_empty();
        if is_in_racks && domain.is_none() {
            assumed.push("node.nvlink_domain_nodes".into());
        }
        if gpu.interconnect == Interconnect::Pcie && gpus > 1 && section.get("tree").is_none() {
            assumed.push("node.tree".into());
        }
        let usual_pcie = Rate::from_gbs(*platform.pcie_rate);
        let mut node = Self {
            gpu_name: gpu_name.into(),
            gpu: gpu.clone(),
            platform: platform.clone(),
            gpus,
            interconnect,
            nvlink_domain_nodes: domain.unwrap_or(1),
            cpu: cpu.into(),
            pcie: section.read("pcie", |f| f.pcie(usual_pcie))?.unwrap_or(usual_pcie),
            socket_rate: section
                .read("socket_rate", Field::rate)?
                .unwrap_or(Rate::from_gbs(*platform.socket_rate)),
            sockets: Vec::new(),
            mesh: Vec::new(),
            acs: section.read("acs", Field::flag)?.unwrap_or(false),
        };
        node.sockets = tree::read(section.get("tree"), &node)?;
        node.mesh = node.read_mesh(section.get("links"), catalog)?;
        Ok(node)
    }

    fn read_mesh(&self, field: Option<Field>, catalog: &Catalog) -> Result<Vec<MeshLink>> {
        let Some(field) = field else {
            let usual = self
                .gpu
                .wiring
                .as_ref()
                .and_then(|name| catalog::find("wiring", name, &catalog.wiring).ok());
            return Ok(match self.interconnect {
                Interconnect::Mesh => usual
                    .and_then(|(_, links)| self.wired(links))
                    .unwrap_or_else(|| self.full_mesh()),
                _ => Vec::new(),
            });
        };
        if self.interconnect != Interconnect::Mesh {
            return Err(field.error("is only for `interconnect = \"mesh\"`"));
        }
        match field.text() {
            Ok(name) if name.eq_ignore_ascii_case("full") => Ok(self.full_mesh()),
            Ok(name) => {
                let (name, links) = field.blame(catalog::find("wiring", &name, &catalog.wiring))?;
                self.wired(links).ok_or_else(|| {
                    field.error(format!("is {name}, which does not fit {} GPUs", self.gpus))
                })
            }
            Err(_) => self.listed_mesh(field),
        }
    }

    /// Whether `node.tree` gives a NIC a place of its own.
    pub fn lists_nic(&self, name: &str) -> bool {
        self.sockets.iter().any(|socket| tree::gpus_beside(socket, name).is_some())
    }

    /// The links of one GPU.
    pub fn link_count(&self) -> f64 {
        self.gpu.links.as_ref().map_or(0.0, |links| f64::from(**links))
    }

    fn full_mesh(&self) -> Vec<MeshLink> {
        let most = self.gpu.links_per_pair.as_ref().map_or(f64::INFINITY, |most| f64::from(**most));
        let count = most.min(self.link_count() / (self.gpus - 1) as f64);
        let pairs = (0..self.gpus).flat_map(|a| (0..a).map(move |b| [a, b].map(GpuId::new)));
        pairs.map(|ends| MeshLink { ends, count }).collect()
    }

    /// A wiring repeated over the node, if the node holds a whole number of them.
    fn wired(&self, links: &[[u16; 3]]) -> Option<Vec<MeshLink>> {
        let span = links.iter().map(|&[a, b, _]| a.max(b) + 1).max()?;
        let shares_of = |gpu: u16| {
            links
                .iter()
                .filter(|link| link[..2].contains(&gpu))
                .map(|link| f64::from(link[2]))
                .sum()
        };
        let each = self.link_count() / (0..span).map(shares_of).fold(0.0, f64::max);
        let copy = |first: u16| {
            links.iter().map(move |&[a, b, share]| MeshLink {
                ends: [GpuId(first + a), GpuId(first + b)],
                count: each * f64::from(share),
            })
        };
        self.gpus
            .is_multiple_of(span.into())
            .then(|| (0..self.gpus as u16).step_by(span.into()).flat_map(copy).collect())
    }

    fn listed_mesh(&self, field: Field) -> Result<Vec<MeshLink>> {
        let mut used = vec![0.0; self.gpus];
        let mut seen = std::collections::BTreeSet::new();
        field.list(|entry| {
            let (a, b, count) = match entry.list(Ok)?[..] {
                [a, b] => (self.gpu_index(a)?, self.gpu_index(b)?, 1.0),
                [a, b, count] => {
                    (self.gpu_index(a)?, self.gpu_index(b)?, count.count(1..=1024)? as f64)
                }
                _ => return Err(entry.error("must list [GPU, GPU] or [GPU, GPU, links]")),
            };
            if a == b || !seen.insert((a.min(b), a.max(b))) {
                return Err(
                    entry.error(format!("joins GPUs {a} and {b} twice, or a GPU to itself"))
                );
            }
            for gpu in [a, b] {
                used[gpu.index()] += count;
                if used[gpu.index()] > self.link_count() {
                    return Err(entry.error(format!(
                        "gives GPU {gpu} more than its {} links",
                        self.link_count()
                    )));
                }
            }
            Ok(MeshLink { ends: [a, b], count })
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

    /// One link between GPUs, in GB/s.
    pub fn link_gbs(&self) -> f64 {
        self.gpu.link_rate.as_ref().map_or(0.0, |rate| **rate)
    }

    /// All of the first GPU's links to other GPUs together, if the node uses them.
    pub fn nvlink_gbs(&self) -> Option<f64> {
        let own = self.mesh.iter().filter(|link| link.ends.contains(&GpuId(0)));
        match self.interconnect {
            Interconnect::NvSwitch => Some(self.link_count() * self.link_gbs()),
            Interconnect::Mesh => {
                Some(own.fold(0.0, |sum, link| sum + link.count) * self.link_gbs())
            }
            Interconnect::Pcie => None,
        }
    }

    /// Whether an NVSwitch joins the GPUs and can add.
    pub fn switch_reduces(&self) -> bool {
        self.interconnect == Interconnect::NvSwitch
            && self.gpu.switch_reduces.as_ref().is_some_and(|reduces| **reduces)
    }
}

fn find_gpu<'a>(typed: &str, catalog: &'a Catalog) -> Result<(&'a str, &'a Gpu)> {
    catalog::find("GPU", typed, &catalog.gpu).map_err(|error| {
        Error::bad_input(format!(
            "{}; to add one, describe it in a folder for --models",
            error.message()
        ))
    })
}
