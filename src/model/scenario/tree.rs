//! `node.tree`: what hangs from each CPU, as nested lists.

use std::collections::BTreeSet;

use super::document::{Item, Value};
use super::field::{Field, Section};
use super::keys;
use super::node::NodeSpec;
use crate::base::error::{Result, excerpt};
use crate::base::units::{GpuId, Rate};

/// The most switches and CPUs in a node.
const MAX_BRIDGES: usize = 1024;
const MAX_SOCKETS: usize = 256;

/// A device, and its link towards the CPU.
#[derive(Clone, Debug, PartialEq)]
pub struct PcieBranch {
    pub holds: Holds,
    pub pcie: Option<Rate>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Holds {
    Gpu(GpuId),
    Nic(String),
    Switch(Vec<PcieBranch>),
    /// The switch on a card of several chips.
    Card(Vec<PcieBranch>),
}

impl From<Holds> for PcieBranch {
    fn from(holds: Holds) -> Self {
        Self { holds, pcie: None }
    }
}

impl PcieBranch {
    pub fn children(&self) -> &[Self] {
        match &self.holds {
            Holds::Switch(children) | Holds::Card(children) => children,
            Holds::Gpu(_) | Holds::Nic(_) => &[],
        }
    }

    fn gpu(&self) -> Option<GpuId> {
        if let Holds::Gpu(gpu) = self.holds { Some(gpu) } else { None }
    }
}

/// These branches and all below them, in order.
pub fn descendants(branches: &[PcieBranch]) -> Vec<&PcieBranch> {
    branches
        .iter()
        .flat_map(|branch| [branch].into_iter().chain(descendants(branch.children())))
        .collect()
}

/// The GPUs nearest to a NIC that is below these branches; none if there are no GPUs there.
pub fn gpus_beside(branches: &[PcieBranch], nic: &str) -> Option<Vec<GpuId>> {
    let below = branches.iter().find_map(|branch| match &branch.holds {
        Holds::Nic(name) => (name == nic).then(Vec::new),
        _ => gpus_beside(branch.children(), nic),
    })?;
    Some(if below.is_empty() {
        descendants(branches).into_iter().filter_map(PcieBranch::gpu).collect()
    } else {
        below
    })
}

pub(super) fn count_gpus(item: &Item) -> usize {
    match &item.value {
        Value::Integer(_) => 1,
        Value::List(items) => items.iter().map(count_gpus).sum(),
        Value::Table(table) => table.get("holds").map_or(0, count_gpus),
        Value::Text(_) | Value::Flag(_) => 0,
    }
}

/// The tree as written, or else the platform's.
pub(super) fn read(field: Option<Field>, node: &NodeSpec) -> Result<Vec<Vec<PcieBranch>>> {
    let sockets = field.map_or_else(|| Ok(usual(node)), |field| written(field, node))?;
    let chips = node.gpu.chips_per_card.as_ref().map_or(1, |chips| usize::from(**chips));
    Ok(sockets.into_iter().map(|branches| on_cards(branches, chips)).collect())
}

fn usual(node: &NodeSpec) -> Vec<Vec<PcieBranch>> {
    let gpus: Vec<PcieBranch> =
        (0..node.gpus).map(|gpu| Holds::Gpu(GpuId::new(gpu)).into()).collect();
    let socket = |gpus: &[PcieBranch]| match usize::from(*node.platform.gpus_per_switch) {
        0 => gpus.to_vec(),
        each => gpus.chunks(each).map(|gpus| Holds::Switch(gpus.to_vec()).into()).collect(),
    };
    gpus.chunks(usize::from(*node.platform.gpus_per_socket)).map(socket).collect()
}

fn written(field: Field, node: &NodeSpec) -> Result<Vec<Vec<PcieBranch>>> {
    let sockets = field.list(|socket| match socket.item.value {
        Value::List(_) => socket.list(|child| branch(child, node)),
        _ => Err(socket.error("must hold one list for each CPU, as in [[0, 1], [2, 3]]")),
    })?;
    let mut gpus = BTreeSet::new();
    let mut nics = BTreeSet::new();
    let mut bridges = sockets.len();
    for branch in sockets.iter().flat_map(|socket| descendants(socket)) {
        match &branch.holds {
            Holds::Gpu(gpu) if !gpus.insert(*gpu) => {
                return Err(field.error(format!("holds GPU {gpu} twice")));
            }
            Holds::Nic(nic) if !nics.insert(nic) => {
                return Err(field.error(format!("holds `{}` twice", excerpt(nic))));
            }
            holds => bridges += usize::from(matches!(holds, Holds::Switch(_))),
        }
    }
    match (0..node.gpus).map(GpuId::new).find(|gpu| !gpus.contains(gpu)) {
        Some(gpu) => Err(field.error(format!("leaves out GPU {gpu} of the node's {}", node.gpus))),
        None if bridges > MAX_BRIDGES || sockets.len() > MAX_SOCKETS => Err(field
            .error(format!("is past the limit of {MAX_SOCKETS} CPUs or {MAX_BRIDGES} switches"))),
        None => Ok(sockets),
    }
}

fn branch(field: Field, node: &NodeSpec) -> Result<PcieBranch> {
    Ok(match &field.item.value {
        Value::List(_) => Holds::Switch(field.list(|child| branch(child, node))?).into(),
        Value::Text(name) => Holds::Nic(name.trim().into()).into(),
        Value::Integer(_) | Value::Flag(_) => Holds::Gpu(node.gpu_index(field)?).into(),
        Value::Table(_) => {
            let table = Section::open(Some(field.item), &keys::BRANCH)?;
            let holds =
                table.get("holds").ok_or_else(|| field.error("needs `holds` in each table"))?;
            PcieBranch { pcie: table.read("pcie", |f| f.pcie(node.pcie))?, ..branch(holds, node)? }
        }
    })
}

/// Puts neighbouring chips of one card behind that card's switch.
fn on_cards(branches: Vec<PcieBranch>, chips: usize) -> Vec<PcieBranch> {
    if chips == 1 {
        return branches;
    }
    let card = |branch: &PcieBranch| branch.gpu().map(|gpu| gpu.index() / chips);
    let gather = |same: &[PcieBranch]| match &same[0].holds {
        Holds::Gpu(_) => Holds::Card(same.to_vec()).into(),
        Holds::Switch(children) => match on_cards(children.clone(), chips) {
            // A switch that holds one card's chips and nothing else is that card's own.
            lone if matches!(lone[..], [PcieBranch { holds: Holds::Card(_), .. }])
                && card(&children[0]).is_some() =>
            {
                PcieBranch { pcie: same[0].pcie, ..lone[0].clone() }
            }
            children => PcieBranch { holds: Holds::Switch(children), pcie: same[0].pcie },
        },
        _ => same[0].clone(),
    };
    branches.chunk_by(|a, b| card(a).is_some() && card(a) == card(b)).map(gather).collect()
}
