//! A cluster in a few lines.

use super::table::Table;
use super::{Render, list, paragraph, title};
use crate::describe::Description;
use crate::units::trimmed;

impl Render for Description {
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
        let mut text = title(&self.name)
            + &paragraph(&node, "Node     ")
            + &paragraph(&self.library, "Library  ");
        text += &paragraph(&self.cases.to_string(), "Cases    ");
        if self.rails.is_empty() {
            text += &paragraph("none", "Rails    ");
        } else {
            let Self { nodes, tiers, leaves, spines, cores, switch_links, .. } = self;
            let fabric = format!(
                "nodes {nodes}, tiers {tiers}, leaves {leaves}, spines {spines}, cores {cores}, cables between switches {switch_links}"
            );
            text += &paragraph(&fabric, "Fabric   ");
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
        let lists = [(&self.assumed, "Assumed  "), (&self.guessed, "Guessed  ")];
        text.extend(
            lists
                .iter()
                .filter(|(keys, _)| !keys.is_empty())
                .map(|(keys, lead)| paragraph(&list(*keys), lead)),
        );
        text
    }
}
