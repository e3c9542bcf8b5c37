//! The `[[fault]]` tables: what the files show to be amiss, and no part of the design.

use super::found::{Found, RunFacts};
use super::gpu::gpu_facts;
use super::lists::grouped;
use super::node::Node;
use super::rails::FoundRails;
use super::sheet::{Basis, ScenarioDraft, quoted};
use crate::model::scenario::FaultKind;

/// The fault that a job's connections prove. What a setting asked for is no fault.
pub fn proven_by(facts: &RunFacts) -> Option<FaultKind> {
    let is_set = |name: &str, values: &[&str]| {
        facts
            .env
            .get(name)
            .is_some_and(|own| values.iter().any(|value| own.eq_ignore_ascii_case(value)))
    };
    let sockets = (!is_set("NCCL_IB_DISABLE", &["1"]) && !is_set("NCCL_NET", &["socket"]))
        .then_some(FaultKind::TcpFallback);
    match facts.connections {
        [0, ..] => sockets.filter(|_| facts.names_sockets && !facts.uses_mnnvl),
        [_, _, (1..)] => sockets,
        [_, 0, _] if !is_set("NCCL_NET_GDR_LEVEL", &["0", "LOC"]) => Some(FaultKind::GdrOff),
        _ => None,
    }
}

pub fn write(files: &[Found], node: &Node, rails: &FoundRails, sheet: &mut ScenarioDraft) {
    let fault = |sheet: &mut ScenarioDraft, kind: FaultKind, source: &str| {
        sheet.table("[[fault]]");
        sheet.key("kind", quoted(kind.name()), &Basis::File(source.into()));
    };
    // Where there are runs, a fault that a log proves is that run's alone.
    if files.iter().all(|found| found.runs.is_empty()) {
        let proven =
            files.iter().filter_map(|found| Some((proven_by(&found.log.as_ref()?.jobs)?, found)));
        if let Some((kind, found)) = proven.max_by_key(|(kind, _)| *kind == FaultKind::TcpFallback)
        {
            fault(sheet, kind, &found.source);
        }
    }
    match files
        .iter()
        .filter_map(|found| Some((found.acs?, &found.source)))
        .max_by_key(|(is_on, _)| *is_on)
    {
        Some((true, source)) => fault(sheet, FaultKind::Acs, source),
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
        fault(sheet, FaultKind::PcieDegraded, source);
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
