//! `[[fault]]`: how a cluster differs from its design.

use super::document::Origin;
use super::field::{Field, Section};
use super::keys;
use super::setup::Rails;
use crate::error::Result;
use crate::units::{NicId, Picos, Rate};

#[derive(Clone, Debug)]
pub struct Fault {
    pub target: Target,
    /// What is left of each cable that it hits; none for a dead one.
    pub rate: Option<Rate>,
    pub at: Picos,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// On one node, or else on every node.
    Rail {
        node: Option<usize>,
        rail: NicId,
    },
    Switch(String),
    /// So many of the cables between two switches.
    Cables {
        ends: [String; 2],
        count: usize,
    },
}

impl PartialEq for Fault {
    fn eq(&self, other: &Self) -> bool {
        (&self.target, self.rate, self.at) == (&other.target, other.rate, other.at)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    LinkDown,
    RailDown,
    SlowRail,
    InsideNode,
}

const KINDS: [(&str, Kind); 10] = [
    ("link-down", Kind::LinkDown),
    ("rail-down", Kind::RailDown),
    ("slow-rail", Kind::SlowRail),
    ("tcp-fallback", Kind::InsideNode),
    ("gdr-off", Kind::InsideNode),
    ("acs", Kind::InsideNode),
    ("wrong-nic", Kind::InsideNode),
    ("pcie-degraded", Kind::InsideNode),
    ("nvls-off", Kind::InsideNode),
    ("straggler", Kind::InsideNode),
];

impl Fault {
    pub(super) fn read(whole: Field, rails: &Rails) -> Result<Self> {
        let kind_field = whole
            .entries()?
            .find(|(key, _)| *key == "kind")
            .ok_or_else(|| whole.error("needs a `kind`"))?
            .1;
        let kind = kind_field.choice(&KINDS)?;
        if kind == Kind::InsideNode {
            return Err(kind_field.unsupported());
        }
        let section = Section::open(Some(whole.item), &keys::FAULT)?;
        let name = |key| section.read(key, |f| Ok(f.text()?.to_lowercase()));
        let node = section.read("node", |f| f.count(0..=super::MAX_GPUS))?;
        let rail = section.read("rail", |f| match f.count(0..=usize::MAX)? {
            rail if rail < rails.count() => Ok(NicId::new(rail)),
            rail => Err(f.error(format!(
                "is {rail}, but a node has {} rails, counted from 0",
                rails.count()
            ))),
        })?;
        let count = section.read("links", |f| {
            if f.text()? == "all" { Ok(usize::MAX) } else { f.count(1..=4096) }
        })?;
        let target = match (rail, name("switch")?, name("from")?.zip(name("to")?)) {
            (Some(rail), None, None) if count.is_none() => Target::Rail { node, rail },
            _ if kind != Kind::LinkDown => return Err(whole.error("needs a `rail`, and may have a `node`")),
            (None, Some(switch), None) if node.or(count).is_none() => Target::Switch(switch),
            (None, None, Some(ends)) if node.is_none() => Target::Cables { ends: ends.into(), count: count.unwrap_or(1) },
            _ => return Err(whole.error("needs just one of: `from` and `to` (switches such as \"leaf0\"), a `switch`, or a `rail`")),
        };
        let rate = section.read("rate", |f| match f.rate()? {
            _ if kind == Kind::RailDown => {
                Err(f.error("is for `slow-rail`; a rail that is down has none"))
            }
            rate => Ok(rate),
        })?;
        if kind == Kind::SlowRail && rate.is_none() {
            return Err(whole.error("needs the `rate` that the rail is left with"));
        }
        Ok(Self {
            target,
            rate,
            at: section.read("at", Field::time)?.unwrap_or_default(),
            origin: whole.origin().clone(),
        })
    }
}
