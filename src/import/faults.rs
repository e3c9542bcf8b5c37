//! The `[[fault]]` tables: what the files show to be amiss, and no part of the design.

use super::found::Found;
use super::lists::grouped;
use super::node::{Node, gpu_facts};
use super::rails::Rails;
use super::sheet::{Basis, Sheet, quoted};

pub fn write(files: &[Found], node: &Node, rails: &Rails, sheet: &mut Sheet) {
    let fault = |sheet: &mut Sheet, kind: &str, source: &str| {
        sheet.table("[[fault]]");
        sheet.key("kind", quoted(kind), &Basis::File(source.into()));
    };
    let logs = || {
        files
            .iter()
            .filter_map(|found| Some((&found.source, found.log.as_ref()?.connections)))
            .filter(|(_, counts)| counts[0] > 0)
    };
    let has_rdma =
        rails.nics.is_empty() || rails.nics.iter().any(|nic| nic.adapter.link != Some("tcp"));
    if let Some((source, _)) = logs().find(|(_, [.., by_sockets])| *by_sockets > 0 && has_rdma) {
        fault(sheet, "tcp-fallback", source);
    } else if let Some((source, _)) = logs().find(|(_, [_, by_gdr, _])| *by_gdr == 0 && has_rdma) {
        fault(sheet, "gdr-off", source);
    }
    match files
        .iter()
        .filter_map(|found| Some((found.acs?, &found.source)))
        .max_by_key(|(is_on, _)| *is_on)
    {
        Some((true, source)) => fault(sheet, "acs", source),
        Some((false, _)) => {}
        None => {
            sheet.gap();
            sheet.comment("Whether ACS is on is not known; `sudo lspci -vvv` shows it.");
        }
    }
    let gpus = gpu_facts(files)
        .filter(|(_, gpu)| gpu.index < node.gpus)
        .map(|(source, gpu)| (("gpu", gpu.index), (source, gpu.slot)));
    let nics = rails
        .nics
        .iter()
        .enumerate()
        .map(|(rail, nic)| (("rail", rail), (nic.source, nic.adapter.slot)));
    for ((key, index), slots) in
        grouped(gpus.chain(nics).filter(|(_, (_, slot))| slot.narrowed().is_some()))
    {
        let (source, slot) = slots[0];
        fault(sheet, "pcie-degraded", source);
        sheet.bare(key, index);
        sheet.bare(
            "pcie",
            quoted(&format!(
                "{}x{}",
                slot.generation.map_or(String::new(), |own| format!("gen{own} ")),
                slot.lanes_now.unwrap_or(1)
            )),
        );
    }
}
