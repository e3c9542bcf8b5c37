//! The `[fabric]` table.

use super::field::{Field, Section};
use super::setup::{NodeSpec, Rails};
use crate::error::{Result, folded};
use crate::units::{Bytes, Picos};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Nodes fill one leaf before the next.
    Packed,
    /// Consecutive nodes sit on different leaves.
    Spread,
}

#[derive(Clone, Debug)]
pub struct FabricSpec {
    /// Absent when each case gets a fabric of its own size.
    pub nodes: Option<usize>,
    pub tiers: Option<usize>,
    pub switch_ports: usize,
    pub placement: Placement,
    pub mtu: Bytes,
    pub link_delay: Picos,
    pub switch_delay: Picos,
    pub sharp: bool,
}

/// Twenty metres of fibre.
const USUAL_LINK_DELAY: Picos = Picos(100_000);

impl FabricSpec {
    pub(super) fn read(
        section: Section,
        node: &NodeSpec,
        rails: &Rails,
        assumed: &mut Vec<String>,
    ) -> Result<Self> {
        let only = |field: Field, modelled: &str, others: &[&'static str]| {
            let choices: Vec<_> = others.iter().map(|&name| (name, ())).collect();
            match folded(&field.text()?) == folded(modelled) {
                true => Ok(()),
                false => field.choice(&choices).and(Err(field.unsupported())),
            }
        };
        let topologies =
            ["rail-optimized", "rail-only", "tor", "dual-plane", "single-switch", "graph"];
        section.read_or("topology", (), assumed, |f| only(f, "rail-optimized", &topologies))?;
        let routings = ["adaptive", "ecmp", "static", "flowlet", "spray"];
        section.read_or("routing", (), assumed, |f| only(f, "adaptive", &routings))?;
        section.read_or("oversubscription", (), assumed, |f| match f.text()?.as_str() {
            "1" | "1:1" => Ok(()),
            _ => Err(f.unsupported()),
        })?;
        let placements = [
            ("packed", Some(Placement::Packed)),
            ("spread", Some(Placement::Spread)),
            ("random", None),
        ];
        let hop_delay = Picos::from_micros(*rails.link.hop_delay).max(USUAL_LINK_DELAY);
        Ok(Self {
            nodes: section.read("nodes", |f| node.cluster_size(f))?,
            tiers: section.read("tiers", |f| f.count(1..=8))?,
            switch_ports: section.read_or("switch_ports", 64, assumed, |f| f.count(4..=4096))?,
            placement: section.read_or("placement", Placement::Packed, assumed, |f| {
                f.choice(&placements)?.ok_or_else(|| f.unsupported())
            })?,
            mtu: section.read_or("mtu", Bytes(4096), assumed, |f| match f.size()? {
                mtu if (64..=65536).contains(&mtu.0) => Ok(mtu),
                _ => Err(f.error("must be 64 to 65536 bytes of payload")),
            })?,
            link_delay: section.read_or("link_delay", USUAL_LINK_DELAY, assumed, Field::time)?,
            switch_delay: section.read_or(
                "switch_delay",
                hop_delay - USUAL_LINK_DELAY,
                assumed,
                Field::time,
            )?,
            sharp: section.read_or("sharp", false, assumed, |f| {
                if f.flag()? { Err(f.unsupported()) } else { Ok(false) }
            })?,
        })
    }
}
