//! Cables that are listed one by one, and those between sites.

use super::{MAX_PORTS, Topology};
use crate::base::error::{Result, excerpt};
use crate::base::units::{Picos, Rate};
use crate::model::scenario::field::{Field, Section};
use crate::model::scenario::node::NodeSpec;
use crate::model::scenario::rails::Rails;
use crate::model::scenario::{Depth, MAX_GPUS, keys};

/// Light in fibre, at 1.98e8 m/s.
const PICOS_PER_METRE: f64 = 5050.0;
const MAX_METRES: f64 = 4e7;
const MAX_SITES: usize = 64;

/// Cables of an explicit graph, between two switches or a switch and NICs.
#[derive(Clone, Debug, PartialEq)]
pub struct CableSpec {
    pub ends: [EndSpec; 2],
    pub count: usize,
    pub rate: Option<Rate>,
    pub delay: Option<Picos>,
    pub buffer: PortBuffer,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EndSpec {
    /// One rail of a node, or else all of them.
    Nics {
        node: usize,
        rail: Option<usize>,
    },
    Switch(String),
}

/// What the ports of one cable have in place of their switch's usual settings.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PortBuffer {
    /// Memory of its own: its credits, its headroom or its queue, as the flow control has it.
    pub size: Option<Depth>,
    pub ecn_min: Option<Depth>,
    pub ecn_max: Option<Depth>,
}

impl PortBuffer {
    fn read(table: Section) -> Result<Self> {
        Ok(Self {
            size: table.read("buffer", Depth::read)?,
            ecn_min: table.read("ecn_min", Depth::read)?,
            ecn_max: table.read("ecn_max", Depth::read)?,
        })
    }
}

/// Equal fabrics, each pair of which is joined by long links.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sites {
    pub count: usize,
    /// Between each pair.
    pub links: usize,
    pub rate: Option<Rate>,
    pub delay: Picos,
    pub buffer: PortBuffer,
}

impl Sites {
    /// Nothing for one site.
    pub(super) fn read(whole: Field) -> Result<Option<Self>> {
        let table = Section::open(Some(whole.item), &keys::SITES)?;
        let count = table.read("count", |f| f.count(1..=MAX_SITES))?.unwrap_or(2);
        let links = table.read("links", |f| f.count(1..=1 << 20))?;
        let (Some(links), Some(delay)) = (links, read_delay(table)?) else {
            return Err(whole.error(
                "needs `links` and a `distance`, as in { count = 2, links = 64, distance = \"10km\" }",
            ));
        };
        let rate = table.read("rate", Field::rate)?;
        let sites = Self { count, links, rate, delay, buffer: PortBuffer::read(table)? };
        Ok((count > 1).then_some(sites))
    }
}

/// A `delay`, or that of a `distance` of fibre.
fn read_delay(table: Section) -> Result<Option<Picos>> {
    let Some(field) = table.get("distance") else { return table.read("delay", Field::time) };
    if table.get("delay").is_some() {
        return Err(field.error("and `delay` cannot both be given"));
    }
    let text = field.text()?.to_lowercase();
    let in_unit = |unit: &str, metres: f64| {
        Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * metres)
    };
    match in_unit("km", 1e3).or(in_unit("m", 1.0)) {
        Some(metres) if (0.0..=MAX_METRES).contains(&metres) => {
            Ok(Some(Picos::nearest(metres * PICOS_PER_METRE)))
        }
        _ => Err(field.error(format!(
            "must be a length of up to 40000 km, such as \"300m\" or \"10km\", not \"{}\"",
            excerpt(&text)
        ))),
    }
}

pub(super) fn read_graph(
    section: Section,
    topology: Topology,
    node: &NodeSpec,
    rails: &Rails,
) -> Result<Vec<CableSpec>> {
    let end =
        |field: Field| {
            let name = field.text()?.to_lowercase();
            let (host, rail) = name
                .split_once(".rail")
                .map_or((name.as_str(), None), |(host, rail)| (host, Some(rail)));
            match (
                host.strip_prefix("node").map(str::parse::<usize>),
                rail.map(str::parse::<usize>).transpose(),
            ) {
                (Some(Ok(index)), _) if index >= MAX_GPUS / node.gpus => {
                    Err(field.error(format!("names a node past the limit of {MAX_GPUS} GPUs")))
                }
                (Some(Ok(node)), Ok(rail)) if rail.is_none_or(|rail| rail < rails.count()) => {
                    Ok(EndSpec::Nics { node, rail })
                }
                (Some(Ok(_)), _) => Err(field
                    .error(format!("names a rail that a node of {} does not have", rails.count()))),
                _ => Ok(EndSpec::Switch(name)),
            }
        };
    let cable = |field: Field| {
        let table = field
            .table()
            .is_ok()
            .then(|| Section::open(Some(field.item), &keys::CABLE))
            .transpose()?;
        let table = table.unwrap_or(Section::open(None, &keys::CABLE)?);
        let ends = if table.is_present() {
            ["from", "to"].iter().filter_map(|key| table.get(key)).map(end).collect()
        } else {
            field.list(end)
        };
        let ends: [EndSpec; 2] = ends?
            .try_into()
            .map_err(|_| field.error("must give each cable two ends: [\"node0\", \"leaf0\"]"))?;
        if ends[0] == ends[1] || ends.iter().all(|end| matches!(end, EndSpec::Nics { .. })) {
            return Err(field.error("must join a switch to a node or to another switch"));
        }
        let count = table.read("count", |f| f.count(1..=MAX_PORTS))?.unwrap_or(1);
        Ok(CableSpec {
            ends,
            count,
            rate: table.read("rate", Field::rate)?,
            delay: read_delay(table)?,
            buffer: PortBuffer::read(table)?,
        })
    };
    match (section.get("links"), section.get("topology")) {
        (Some(links), _) if topology == Topology::Graph => links.list(cable),
        (Some(links), _) => Err(links.error("is only for `topology = \"graph\"`")),
        (None, Some(field)) if topology == Topology::Graph => {
            Err(field.error("is \"graph\", which needs `fabric.links`"))
        }
        _ => Ok(Vec::new()),
    }
}
