//! A node's NICs: the `[rails]` table, and `[[nic]]` tables for those that differ or have names.

use super::field::{Field, Section};
use super::keys;
use super::node::{MAX_PER_NODE, NodeSpec};
use super::tree::{self, Holds};
use crate::base::error::{Error, Result, excerpt, folded};
use crate::base::units::{GpuId, NicId, Rate};
use crate::model::catalog::{self, Catalog, LinkType};

const MAX_PORTS: usize = 16;

#[derive(Clone, Debug)]
pub struct Rails {
    pub nics: Vec<Nic>,
    /// Of the fastest NIC.
    pub rate: Rate,
    /// The fabric's kind of link: that of the first NIC that can do RDMA.
    pub link_name: String,
    pub link: LinkType,
    pub gdr: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Nic {
    pub name: String,
    /// All its ports together, which a library uses as one.
    pub rate: Rate,
    pub ports: usize,
    pub link: String,
    pub rdma: bool,
    pub near_gpu: GpuId,
    pub pcie: Option<Rate>,
}

impl PartialEq for Rails {
    fn eq(&self, other: &Self) -> bool {
        (&self.nics, self.gdr) == (&other.nics, other.gdr)
    }
}

/// The links that a library or a transport treats in a way of their own. Others are data in `models/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    InfiniBand,
    Roce,
    Other,
}

impl Rails {
    pub fn link_kind(&self) -> LinkKind {
        match self.link_name.as_str() {
            "ib" => LinkKind::InfiniBand,
            "roce" => LinkKind::Roce,
            _ => LinkKind::Other,
        }
    }

    /// Whether its NICs are driven by libibverbs.
    pub fn uses_verbs(&self) -> bool {
        self.link_kind() != LinkKind::Other
    }

    /// `resized` lets `rails.count` add to, or cut short, the NICs that are listed.
    pub(super) fn read(
        top: Section,
        node: &NodeSpec,
        resized: bool,
        catalog: &Catalog,
        assumed: &mut Vec<String>,
    ) -> Result<Self> {
        let section = top.section(&keys::RAILS)?;
        let tables = top
            .read("nic", |f| f.list(|nic| Section::open(Some(nic.item), &keys::NIC)))?
            .unwrap_or_default();
        let listed = section.read("near_gpu", |f| f.list(|gpu| node.gpu_index(gpu)))?;
        let count = read_count(
            top,
            [listed.as_ref().map(Vec::len), top.get("nic").map(|_| tables.len())],
            node,
            resized,
            assumed,
        )?;
        let absent = Section::open(None, &keys::NIC)?;
        // A NIC that is added is like the last one listed.
        let own = |index: usize| tables.get(index).or(tables.last()).copied().unwrap_or(absent);
        let mut nics: Vec<Nic> = Vec::new();
        for index in 0..count.max(1) {
            let mut field = |key: &'static str| {
                let field = own(index).get(key).or(section.get(key));
                let name = format!("rails.{key}");
                if field.is_none() && ["rate", "link"].contains(&key) && !assumed.contains(&name) {
                    assumed.push(name);
                }
                field
            };
            let rate = field("rate")
                .map_or(Ok(Rate::from_gbit_s(*node.platform.usual_nic)), Field::rate)?;
            let (link_name, link) = match read_link(field("link"), node, catalog)? {
                // Only Google's transports bring TCP to GPU memory: TCPX on four NICs, TCPXO on eight.
                ("tcp", _) if section.read("gdr", Field::flag)? == Some(true) => {
                    catalog::find("link", if count > 4 { "tcpxo" } else { "tcpx" }, &catalog.link)?
                }
                named => named,
            };
            let ports = field("ports").map_or(Ok(1), |f| f.count(1..=MAX_PORTS))?;
            let pcie = field("pcie").map(|f| f.pcie(node.pcie)).transpose()?;
            let table = tables.get(index).copied().unwrap_or(absent);
            let name = table.read("name", Field::text)?.unwrap_or(format!("rail{index}"));
            if nics.iter().any(|nic| nic.name == name) {
                return Err(Error::bad_input(format!("two NICs are named `{}`", excerpt(&name))));
            }
            let fewest = |gpus: Vec<GpuId>| {
                gpus.into_iter()
                    .min_by_key(|gpu| nics.iter().filter(|nic| nic.near_gpu == *gpu).count())
            };
            let is_added = listed.is_some() || (!tables.is_empty() && index >= tables.len());
            let near_gpu = table
                .read("near_gpu", |f| node.gpu_index(f))?
                .or(listed.as_ref().and_then(|listed| listed.get(index).copied()))
                .or(node
                    .sockets
                    .iter()
                    .find_map(|socket| tree::gpus_beside(socket, &name))
                    .and_then(fewest))
                .or(is_added.then(|| (0..node.gpus).map(GpuId::new).collect()).and_then(fewest))
                .unwrap_or_else(|| {
                    if !assumed.iter().any(|key| key == "rails.near_gpu") {
                        assumed.push("rails.near_gpu".into());
                    }
                    GpuId::new(index * node.gpus / count.max(1))
                });
            nics.push(Nic {
                name,
                rate: rate.scaled(ports as f64),
                ports,
                link: link_name.into(),
                rdma: link.rdma,
                near_gpu,
                pcie,
            });
        }
        let link_name = nics.iter().find(|nic| nic.rdma).unwrap_or(&nics[0]).link.clone();
        let link = catalog.link[&link_name].clone();
        let rate = Rate::from_gbs(nics.iter().map(|nic| nic.rate.gbs()).fold(0.0, f64::max));
        let gdr = section.read_or("gdr", link.rdma, assumed, |f| match f.flag()? {
            true if !link.rdma => Err(f.error(format!("needs RDMA, which {link_name} lacks"))),
            gdr => Ok(gdr),
        })?;
        nics.truncate(count);
        let named = node.sockets.iter().flat_map(|socket| tree::descendants(socket));
        for branch in named.filter(|_| !resized) {
            if let Holds::Nic(name) = &branch.holds
                && nics.iter().all(|nic| nic.name != *name)
            {
                return Err(Error::bad_input(format!(
                    "`node.tree` holds `{}`, which is no NIC's name",
                    excerpt(name)
                )));
            }
        }
        Ok(Self { nics, rate, link_name, link, gdr })
    }

    pub fn name(&self, nic: NicId) -> &str {
        &self.nics[nic.index()].name
    }

    pub fn count(&self) -> usize {
        self.nics.len()
    }

    /// Reads a NIC's number or name.
    pub(super) fn index(&self, field: Field) -> Result<NicId> {
        let name = field.text()?;
        match self
            .nics
            .iter()
            .position(|nic| nic.name == name)
            .map_or_else(|| field.count(0..=usize::MAX), Ok)?
        {
            rail if rail < self.count() => Ok(NicId::new(rail)),
            rail => Err(field.error(format!(
                "is {rail}, but a node has {} rails, counted from 0",
                self.count()
            ))),
        }
    }
}

/// `lengths` are those of `rails.near_gpu` and of `[[nic]]`.
fn read_count(
    top: Section,
    lengths: [Option<usize>; 2],
    node: &NodeSpec,
    resized: bool,
    assumed: &mut Vec<String>,
) -> Result<usize> {
    let section = top.section(&keys::RAILS)?;
    let on_chip = node.platform.on_chip_nics.as_ref().map(|nics| usize::from(**nics));
    let count =
        match section.read("count", |f| f.count(0..=MAX_PER_NODE))?.or(lengths[1]).or(lengths[0]) {
            Some(count) => count,
            None if section.is_present() || on_chip.is_some() => {
                assumed.push("rails.count".into());
                (node.gpus * on_chip.unwrap_or(1)).min(MAX_PER_NODE)
            }
            None => 0,
        };
    for (field, length) in [section.get("near_gpu"), top.get("nic")].into_iter().zip(lengths) {
        match field.zip(length) {
            Some((field, length)) if length > MAX_PER_NODE => {
                return Err(
                    field.error(format!("lists {length} NICs, past the limit of {MAX_PER_NODE}"))
                );
            }
            Some((field, length)) if length != count && !resized => {
                return Err(
                    field.error(format!("lists {length} NICs, but `rails.count` is {count}"))
                );
            }
            _ => {}
        }
    }
    Ok(count)
}

fn read_link<'a>(
    field: Option<Field>,
    node: &NodeSpec,
    catalog: &'a Catalog,
) -> Result<(&'a str, &'a LinkType)> {
    let Some(field) = field else {
        return catalog::find(
            "link",
            node.platform.usual_link.as_deref().unwrap_or("ib"),
            &catalog.link,
        );
    };
    let typed = field.text()?;
    field.blame(catalog::find(
        "link",
        if folded(&typed) == "infiniband" { "ib" } else { &typed },
        &catalog.link,
    ))
}
