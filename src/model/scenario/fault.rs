//! `[[fault]]`: how a cluster differs from its design.

use std::collections::BTreeSet;

use super::document::Origin;
use super::field::{Field, Section};
use super::keys;
use super::node::NodeSpec;
use super::rails::Rails;
use crate::base::error::Result;
use crate::base::names::names;
use crate::base::units::{GpuId, NicId, Picos, Rate};
use crate::model::catalog::Interconnect;

const MAX_FAULTS: usize = 1 << 16;
/// The cluster's whole state is kept for each moment at which a fault strikes.
const MAX_MOMENTS: usize = 256;
/// Each takes runs of its own.
const MAX_FLAPS: usize = 16;

#[derive(Clone, Debug)]
pub struct Fault {
    pub target: FaultTarget,
    /// What is left of each cable that it hits; none for a dead one.
    pub rate: Option<Rate>,
    /// If present, its cables keep their rate and damage so many of their bits.
    pub bit_error_rate: Option<f64>,
    pub at: Picos,
    /// Never, unless it ends.
    pub until: Picos,
    /// How often it happens, where its cost over time is asked for.
    pub per_day: Option<f64>,
    pub origin: Origin,
    pub kind: FaultKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FaultTarget {
    /// On one node, or else on every node.
    Rail {
        node: Option<usize>,
        rail: NicId,
    },
    /// One plane's port on this NIC, or else on every NIC; of one node, or else of all.
    Port {
        node: Option<usize>,
        rail: Option<NicId>,
        plane: usize,
    },
    Switch(String),
    /// So many of the cables between two switches.
    Cables {
        ends: [String; 2],
        count: usize,
    },
    /// So many cables between switches, or else so many spines, picked by the seed.
    Random {
        spines: bool,
        amount: Amount,
    },
    /// In one node, or else in every node.
    Inside {
        node: Option<usize>,
        trouble: Trouble,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Count(usize),
    Share(f64),
}

/// The keys of `[fabric]` that are faults.
pub(super) const RANDOM_KEYS: [&str; 2] = ["links_down", "spines_down"];

/// What is wrong inside a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    TcpFallback,
    GdrOff,
    Acs,
    /// This NIC, or else every NIC, is on the other side of the node from where the library thinks.
    WrongNic(Option<NicId>),
    /// The links of this GPU or this NIC, or else of all, run at `rate`, or else at half theirs.
    PcieDegraded {
        gpu: Option<GpuId>,
        nic: Option<NicId>,
        rate: Option<Rate>,
    },
    /// This GPU, or else every GPU, is left with a share of its NVLink rate.
    NvlinkDegraded {
        gpu: Option<GpuId>,
        share: f64,
    },
    NvlsOff,
    /// This GPU, or else every GPU, sends so many times more slowly, and joins each call late.
    Straggler {
        gpu: Option<GpuId>,
        slowdown: f64,
        delay: Picos,
    },
}

impl PartialEq for Fault {
    fn eq(&self, other: &Self) -> bool {
        (&self.target, self.rate, self.bit_error_rate, self.at, self.until, self.per_day)
            == (
                &other.target,
                other.rate,
                other.bit_error_rate,
                other.at,
                other.until,
                other.per_day,
            )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultKind {
    LinkDown,
    RailDown,
    SlowRail,
    TcpFallback,
    GdrOff,
    Acs,
    WrongNic,
    PcieDegraded,
    NvlinkDegraded,
    NvlsOff,
    Straggler,
    PortDown,
    BitErrors,
}

names!(FaultKind {
    LinkDown => "link-down",
    RailDown => "rail-down",
    SlowRail => "slow-rail",
    TcpFallback => "tcp-fallback",
    GdrOff => "gdr-off",
    Acs => "acs",
    WrongNic => "wrong-nic",
    PcieDegraded => "pcie-degraded",
    NvlinkDegraded => "nvlink-degraded",
    NvlsOff => "nvls-off",
    Straggler => "straggler",
    PortDown => "port-down",
    BitErrors => "bit-errors",
});

impl FaultKind {
    /// What it takes beside `kind` and `node`. `until` and `per_day` go with `at`.
    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::LinkDown | Self::RailDown | Self::SlowRail => {
                &["at", "rail", "rate", "switch", "from", "to", "links"]
            }
            Self::PortDown => &["at", "rail", "plane"],
            Self::BitErrors => &["at", "rail", "bit_error_rate", "switch", "from", "to", "links"],
            Self::TcpFallback | Self::GdrOff | Self::Acs => &["at"],
            Self::WrongNic => &["at", "rail"],
            Self::PcieDegraded => &["at", "gpu", "rail", "pcie", "rate"],
            Self::NvlinkDegraded => &["at", "gpu", "links", "rate"],
            // A running call cannot change its algorithm.
            Self::NvlsOff => &[],
            Self::Straggler => &["at", "gpu", "slowdown", "delay"],
        }
    }

    fn trouble(
        self,
        section: Section,
        node: &NodeSpec,
        nic: Option<NicId>,
    ) -> Result<Option<Trouble>> {
        let gpu = section.read("gpu", |f| node.gpu_index(f))?;
        Ok(Some(match self {
            Self::LinkDown | Self::RailDown | Self::SlowRail | Self::PortDown | Self::BitErrors => {
                return Ok(None);
            }
            Self::TcpFallback => Trouble::TcpFallback,
            Self::GdrOff => Trouble::GdrOff,
            Self::Acs => Trouble::Acs,
            Self::WrongNic => Trouble::WrongNic(nic),
            Self::NvlsOff => Trouble::NvlsOff,
            Self::PcieDegraded => {
                let read = |f: Field| {
                    Some(f.pcie(node.pcie)?)
                        .filter(|&rate| rate <= node.pcie)
                        .ok_or_else(|| f.error("cannot be above the node's PCIe"))
                };
                Trouble::PcieDegraded {
                    gpu,
                    nic,
                    rate: section.get("pcie").or(section.get("rate")).map(read).transpose()?,
                }
            }
            Self::NvlinkDegraded => {
                Trouble::NvlinkDegraded { gpu, share: nvlink_left(section, node)? }
            }
            Self::Straggler => {
                let delay = section.read("delay", |f| {
                    match section.get("at").or(section.get("until")) {
                        Some(_) => {
                            Err(f.error("is a late start, which cannot have an `at` or an `until`"))
                        }
                        None => f.time(),
                    }
                })?;
                let slowdown = section.read("slowdown", |f| {
                    Some(f.positive()?)
                        .filter(|times| (1.0..=1e6).contains(times))
                        .ok_or_else(|| f.error("must be 1 to 1000000"))
                })?;
                let usual = if delay.is_some() { 1.0 } else { 2.0 };
                Trouble::Straggler {
                    gpu,
                    slowdown: slowdown.unwrap_or(usual),
                    delay: delay.unwrap_or_default(),
                }
            }
        }))
    }
}

/// The share of a GPU's NVLink rate that is left: half, unless `links` are lost or a `rate` is given.
fn nvlink_left(fault: Section, node: &NodeSpec) -> Result<f64> {
    let links = node.link_count();
    if let Some(kind) = fault.get("kind").filter(|_| node.interconnect == Interconnect::Pcie) {
        return Err(kind.error("is of NVLink, which these GPUs do not have"));
    }
    let (field, share) = match (fault.get("links"), fault.get("rate")) {
        (Some(_), Some(rate)) => return Err(rate.error("and `links` cannot both be given")),
        (Some(lost), None) => (lost, 1.0 - lost.count(1..=4096)? as f64 / links),
        (None, Some(rate)) => (rate, rate.rate()?.gbs() / (links * node.link_gbs())),
        (None, None) => return Ok(0.5),
    };
    if share <= 0.0 || share > 1.0 {
        return Err(field.error(format!(
            "must leave some of a GPU's {links} links, and no more than their {} GB/s",
            links * node.link_gbs()
        )));
    }
    Ok(share)
}

impl Fault {
    /// One that is there from the start, and stays.
    fn lasting(kind: FaultKind, target: FaultTarget, origin: &Origin) -> Self {
        Self {
            target,
            rate: None,
            bit_error_rate: None,
            at: Picos::ZERO,
            until: Picos::NEVER,
            per_day: None,
            origin: origin.clone(),
            kind,
        }
    }

    pub fn is_in_force(&self, time: Picos) -> bool {
        (self.at..self.until).contains(&time)
    }

    /// Whether the cables that it hits carry nothing.
    pub fn cuts_cables(&self) -> bool {
        let is_inside = matches!(self.target, FaultTarget::Inside { .. });
        !is_inside && self.rate.is_none() && self.bit_error_rate.is_none()
    }

    pub(super) fn read_random(fabric: Section) -> Result<Vec<Self>> {
        let read = |field: Field| {
            let amount = match field
                .text()?
                .strip_suffix('%')
                .map(|percent| percent.trim().parse::<f64>())
            {
                Some(Ok(percent)) if (0.0..=100.0).contains(&percent) => {
                    Amount::Share(percent / 100.0)
                }
                Some(_) => return Err(field.error("must be a count, or from 0% to 100%")),
                None => Amount::Count(field.count(0..=usize::MAX)?),
            };
            let target = FaultTarget::Random { spines: field.key() == RANDOM_KEYS[1], amount };
            let fault = Self::lasting(FaultKind::LinkDown, target, field.origin());
            Ok((![Amount::Count(0), Amount::Share(0.0)].contains(&amount)).then_some(fault))
        };
        RANDOM_KEYS
            .iter()
            .filter_map(|key| fabric.get(key))
            .map(read)
            .filter_map(Result::transpose)
            .collect()
    }

    /// One of a case's `faults`: the kinds that NCCL's own log can prove.
    pub(super) fn read_proven(field: Field) -> Result<Self> {
        let provable = [
            (FaultKind::TcpFallback, Trouble::TcpFallback),
            (FaultKind::GdrOff, Trouble::GdrOff),
            (FaultKind::NvlsOff, Trouble::NvlsOff),
        ];
        let (kind, trouble) = field.choice(&provable.map(|choice| (choice.0.name(), choice)))?;
        Ok(Self::lasting(kind, FaultTarget::Inside { node: None, trouble }, field.origin()))
    }

    /// The one node that it is on, if it names one.
    pub fn node(&self) -> Option<usize> {
        match self.target {
            FaultTarget::Rail { node, .. }
            | FaultTarget::Port { node, .. }
            | FaultTarget::Inside { node, .. } => node,
            FaultTarget::Switch(_) | FaultTarget::Cables { .. } | FaultTarget::Random { .. } => {
                None
            }
        }
    }

    pub(super) fn read_all(
        list: Field,
        spec: &NodeSpec,
        rails: &Rails,
        planes: usize,
    ) -> Result<Vec<Self>> {
        if list.list(Ok)?.len() > MAX_FAULTS {
            return Err(list.error(format!("is past the limit of {MAX_FAULTS} faults")));
        }
        let faults = list.list(|fault| Self::read(fault, spec, rails, planes))?;
        let moments = faults.iter().flat_map(|fault| [fault.at, fault.until]);
        if moments.filter(|&time| time != Picos::NEVER).collect::<BTreeSet<_>>().len() > MAX_MOMENTS
        {
            return Err(list.error(format!("is past the limit of {MAX_MOMENTS} different times")));
        } else if faults.iter().filter(|fault| fault.per_day.is_some()).count() > MAX_FLAPS {
            return Err(list.error(format!("is past the limit of {MAX_FLAPS} with a `per_day`")));
        }
        Ok(faults)
    }

    fn read(whole: Field, spec: &NodeSpec, rails: &Rails, planes: usize) -> Result<Self> {
        let section = Section::open(Some(whole.item), &keys::FAULT)?;
        let kind = section
            .get("kind")
            .ok_or_else(|| whole.error("needs a `kind`"))?
            .choice(&FaultKind::NAMES)?;
        let is_foreign = |key: &str| {
            let key = if ["until", "per_day"].contains(&key) { "at" } else { key };
            !["kind", "node"].contains(&key) && !kind.keys().contains(&key)
        };
        if let Some((_, field)) = whole.entries()?.find(|(key, _)| is_foreign(key)) {
            return Err(field.error(format!("is not a key of `{kind}`")));
        }
        let node = section.read("node", |f| f.count(0..=super::MAX_GPUS))?;
        let rail = section.read("rail", |f| rails.index(f))?;
        let target = match kind.trouble(section, spec, rail)? {
            Some(trouble) => FaultTarget::Inside { node, trouble },
            None if kind == FaultKind::PortDown => {
                let plane = section.read("plane", |f| match f.count(0..=usize::MAX)? {
                    plane if plane < planes => Ok(plane),
                    plane => Err(f.error(format!(
                        "is {plane}, but the fabric's planes are numbered 0 to {}",
                        planes - 1
                    ))),
                })?;
                if plane.is_none() && rail.is_none() {
                    return Err(whole.error("needs a `plane` or a `rail`, and may have a `node`"));
                }
                FaultTarget::Port { node, rail, plane: plane.unwrap_or(0) }
            }
            None => read_cables(whole, section, kind, node, rail)?,
        };
        let mut fault = Self::lasting(kind, target, whole.origin());
        fault.read_times(section)?;
        if matches!(fault.target, FaultTarget::Inside { .. }) {
            return Ok(fault);
        }
        fault.rate = section.read("rate", |f| match f.rate()? {
            _ if kind == FaultKind::RailDown => {
                Err(f.error("is for `slow-rail`; a rail that is down has none"))
            }
            rate => Ok(rate),
        })?;
        fault.bit_error_rate = section.read("bit_error_rate", Field::bit_error_rate)?;
        if kind == FaultKind::SlowRail && fault.rate.is_none() {
            return Err(whole.error("needs the `rate` that the rail is left with"));
        } else if kind == FaultKind::BitErrors && fault.bit_error_rate.is_none() {
            return Err(whole.error("needs a `bit_error_rate`, such as 1e-9"));
        }
        Ok(fault)
    }

    fn read_times(&mut self, section: Section) -> Result<()> {
        self.at = section.read("at", Field::time)?.unwrap_or_default();
        let until = section.read("until", |f| match f.time()? {
            until if until > self.at => Ok(until),
            _ => Err(f.error("must be later than `at`")),
        })?;
        self.until = until.unwrap_or(Picos::NEVER);
        self.per_day = section.read("per_day", |f| match until {
            Some(until) if self.at > Picos::ZERO => match f.positive()? {
                per_day if per_day * (until - self.at).micros() > 86_400e6 => {
                    Err(f.error("is so high that the fault would last longer than the day"))
                }
                per_day => Ok(per_day),
            },
            _ => Err(f.error(
                "needs an `at` within the run, and an `until`, to say how long each flap lasts",
            )),
        })?;
        Ok(())
    }
}

fn read_cables(
    whole: Field,
    section: Section,
    kind: FaultKind,
    node: Option<usize>,
    rail: Option<NicId>,
) -> Result<FaultTarget> {
    let name = |key| section.read(key, |f| Ok(f.text()?.to_lowercase()));
    let count = section
        .read("links", |f| if f.text()? == "all" { Ok(usize::MAX) } else { f.count(1..=4096) })?;
    match (rail, name("switch")?, name("from")?.zip(name("to")?)) {
        (Some(rail), None, None) if count.is_none() => Ok(FaultTarget::Rail { node, rail }),
        _ if matches!(kind, FaultKind::RailDown | FaultKind::SlowRail) => {
            Err(whole.error("needs a `rail`, and may have a `node`"))
        }
        (None, Some(switch), None) if node.or(count).is_none() => Ok(FaultTarget::Switch(switch)),
        (None, None, Some(ends)) if node.is_none() => {
            Ok(FaultTarget::Cables { ends: ends.into(), count: count.unwrap_or(1) })
        }
        _ => Err(whole.error(
            "needs just one of: `from` and `to` (switches such as \"leaf0\"), a `switch`, or a `rail`",
        )),
    }
}
