//! A cluster in a few lines.

use serde_json::Value;

use super::chart::Chart;
use super::table::Table;
use super::{Page, Render, list, paragraph, title};
use crate::ask::describe::{Description, Difference, Differences};
use crate::base::error::printable;
use crate::base::units::{Bytes, counted, trimmed};
use crate::model::catalog::{DeviceModel, Models};
use crate::read::Imported;

impl Render for Models {
    /// A few entries are shown whole, and more by name.
    fn to_text(&self) -> String {
        const MAX_IN_FULL: usize = 30;
        let is_one_kind = self.models.iter().all(|own| own.kind == self.models[0].kind);
        if self.models.len() > MAX_IN_FULL && !is_one_kind {
            let kinds = self.models.chunk_by(|a, b| a.kind == b.kind);
            let lines = kinds.map(|same| {
                paragraph(&list(same.iter().map(|own| &own.name)), &format!("{:12}", same[0].kind))
            });
            return lines.collect::<String>()
                + "\n`railcast models NAME` gives the figures and sources of a kind, or of one entry.\n";
        }
        let entry = |model: &DeviceModel| {
            let figures = model.figures.iter().map(|own| {
                paragraph(
                    &format!("{} {}, {}: {}", own.value, own.unit, own.mark, own.source),
                    &format!("  {:20} ", printable(&own.key)),
                )
            });
            paragraph(&format!("{} {}", model.kind, model.name), "") + &figures.collect::<String>()
        };
        self.models.iter().map(entry).collect::<Vec<_>>().join("\n")
    }
}

impl Description {
    fn fabric_in_words(&self) -> String {
        let Self { nodes, tiers, leaves, spines, cores, switch_links, topology, .. } = self;
        let Self { routing, flow_control, congestion_control, transport, faults, .. } = self;
        let mut settings = format!(
            "routing: {routing}; flow control: {flow_control}; congestion control: {congestion_control}; transport: {transport}"
        );
        if *faults > 0 {
            settings += &format!("; {}", counted(*faults, "fault"));
        }
        let nodes = counted(*nodes, "node");
        if self.hides_switches {
            let fabric =
                format!("{nodes}; the fabric is not described, so it is taken to be non-blocking");
            return paragraph(&fabric, "Fabric   ") + &paragraph(&settings, "         ");
        }
        let mut counts =
            format!("{nodes} on {} of switches: {leaves} leaf", counted(*tiers, "tier"));
        for (count, tier) in [(spines, "spine"), (cores, "core")] {
            if *count > 0 {
                counts += &format!(", {count} {tier}");
            }
        }
        if *switch_links > 0 {
            counts += &format!(", with {switch_links} cables between them");
        }
        let mut text = paragraph(&counts, "Fabric   ");
        let mut shape = topology.clone();
        for (count, name) in [(self.planes, "planes"), (self.sites, "sites")] {
            if count > 1 {
                shape += &format!(", {count} {name}");
            }
        }
        for (tier, ratio) in self.tier_oversubscription.iter().enumerate() {
            let name = match tier {
                0 => "leaves".into(),
                1 => "spines".into(),
                _ => format!("tier {}", tier + 1),
            };
            shape += &format!(", {name} {}:1", trimmed(*ratio, 3));
        }
        if !self.tier_oversubscription.is_empty() {
            shape += " as cabled";
        }
        text += &paragraph(&shape, "         ");
        text += &paragraph(&settings, "         ");
        if self.switches_are_assumed {
            let assumed =
                "these switches and cables are assumed, because [fabric] does not describe them";
            text += &paragraph(assumed, "         ");
        }
        text.extend(self.stand_ins.iter().map(|what| paragraph(what, "Stand-in ")));
        if let Some(pfc) = &self.pfc {
            let buffer = Bytes(pfc.buffer_bytes);
            let headroom = Bytes(pfc.headroom_bytes);
            let ecn = Bytes(pfc.ecn_below_bytes as u64);
            let line = format!(
                "each switch has {buffer} of buffer, and each port {headroom} of headroom; with an ECN threshold under {ecn}, marks always come before pauses"
            );
            text += &paragraph(&line, "PFC      ");
        }
        text
    }
}

impl Render for Description {
    fn page(&self) -> Page {
        let mut page = Page::new(&self.name, "The cluster");
        page.add_charts(self.drawings.iter().cloned().map(Chart::Network));
        page.code(Self { name: None, ..self.clone() }.to_text());
        page
    }

    fn to_text(&self) -> String {
        let nvlink =
            self.nvlink_gbs.map_or(String::new(), |gbs| format!(" at {} GB/s", trimmed(gbs, 1)));
        let node = format!(
            "{} x {}, joined by {}{nvlink}; PCIe at {} GB/s",
            self.gpus,
            self.gpu,
            self.interconnect,
            trimmed(self.pcie_gbs, 1)
        );
        let mut text = title(&self.name) + &paragraph(&node, "Node     ");
        let roots = ["single root", "dual root"]
            .get(self.cpus - 1)
            .map_or(format!("{} roots", self.cpus), |roots| roots.to_string());
        text += &paragraph(&format!("PCIe tree ({roots}):"), "         ");
        text.extend(self.drawing.iter().map(|line| format!("         {}\n", printable(line))));
        if self.nvlink_domain_nodes > 1 {
            let domain = format!("each {} nodes share one NVLink domain", self.nvlink_domain_nodes);
            text += &paragraph(&domain, "         ");
        }
        if self.node_groups > 0 {
            let groups = counted(self.node_groups, "group");
            text += &paragraph(&format!("the hardware differs in {groups} of nodes"), "         ");
        }
        text += &paragraph(&self.library, "Library  ");
        text += &paragraph(&self.cases.to_string(), "Cases    ");
        if self.rails.is_empty() {
            text += &paragraph("none", "Rails    ");
        } else {
            text += &self.fabric_in_words();
            let mut table = Table::new(&["Rails  ", ">Gb/s", "link", ">near GPU"]);
            for rail in &self.rails {
                table.row([
                    format!("  {}", rail.name),
                    trimmed(rail.rate_gbit_s, 3),
                    rail.link.clone(),
                    rail.near_gpu.to_string(),
                ]);
            }
            text += &table.render("");
        }
        let lists = [
            (&self.assumed, "Assumed  ", "these keys take their defaults"),
            (
                &self.guessed,
                "Guessed  ",
                "no source gives these figures in the models of this hardware (see `railcast models`)",
            ),
        ];
        text.extend(
            lists.iter().filter(|(keys, ..)| !keys.is_empty()).map(|(keys, lead, meaning)| {
                paragraph(&format!("{meaning}: {}", list(*keys)), lead)
            }),
        );
        text
    }
}

pub(super) fn shown(value: &Value) -> String {
    match value {
        Value::Null => "none".into(),
        Value::String(text) => text.clone(),
        Value::Number(number) => trimmed(number.as_f64().unwrap_or_default(), 3),
        Value::Array(items) => format!("[{}]", list(items.iter().map(shown))),
        Value::Object(keys) => list(keys.iter().map(|(key, own)| format!("{key} {}", shown(own)))),
        Value::Bool(_) => value.to_string(),
    }
}

impl Render for Differences {
    fn to_text(&self) -> String {
        if self.differences.is_empty() {
            return "The two clusters are alike.\n".into();
        }
        let lines = self.differences.iter().map(|Difference { key, first, second }| {
            if first == second {
                return paragraph("differs; see the two scenarios", &format!("{key:24}"));
            }
            paragraph(&shown(first), &format!("{key:24}A  "))
                + &paragraph(&shown(second), &format!("{:24}B  ", ""))
        });
        lines.collect()
    }
}

impl Render for Imported {
    fn to_text(&self) -> String {
        self.scenario.clone()
    }
}
