//! The choices that a vendor's tables make in place of NCCL's tuning model.

use std::collections::BTreeMap;

use super::settings::Settings;
use super::tuner::{self, Candidate};
use crate::base::error::{Result, choose, folded};
use crate::base::units::Bytes;
use crate::model::algorithm::Algorithm;
use crate::model::catalog::Catalog;
use crate::model::catalog::vendor::{TunedJob, VendorChoice, VendorTuning};
use crate::model::operation::Op;
use crate::model::scenario::{Case, LibraryKind};
use crate::sim::schedule::Protocol;

/// The entries of `models/vendors.toml` that apply to a communicator.
pub struct Vendor<'a> {
    entries: Vec<&'a VendorTuning>,
    ranks: usize,
    has_tuner: bool,
}

/// What calls of up to some size take.
#[derive(Clone, Copy)]
pub struct TableChoice {
    limit: Bytes,
    algorithm: Option<Algorithm>,
    pub protocol: Protocol,
}

impl<'a> Vendor<'a> {
    pub fn of(case: &Case, nodes: usize, ranks: usize, catalog: &'a Catalog) -> Self {
        let setup = &case.setup;
        let job = TunedJob {
            library: &setup.library.name,
            link: &setup.rails.link_name,
            gpu: &setup.node.gpu_name,
            nic_gbps: 8.0 * setup.rails.rate.gbs(),
            nodes,
            ranks,
        };
        let plugin = setup.library.env.get("NCCL_TUNER_PLUGIN");
        Self {
            entries: catalog.vendor_tuning.iter().filter(|entry| entry.applies_to(job)).collect(),
            ranks,
            has_tuner: setup.library.kind == LibraryKind::Rccl
                || plugin.is_none_or(|plugin| folded(&plugin.value) != "none"),
        }
    }

    /// The defaults of the link's plugin, and then the vendor's.
    pub fn env(&self, case: &Case) -> BTreeMap<String, String> {
        let by_plugin = case.setup.rails.link.plugin_env.iter().map(|env| &env.value);
        by_plugin
            .chain(self.entries.iter().map(|entry| &entry.env))
            .flat_map(Clone::clone)
            .collect()
    }

    pub fn declared_latency(&self, case: &Case) -> Option<f64> {
        let by_link = case.setup.rails.link.declared_latency.as_ref().map(|latency| **latency);
        self.entries.iter().find_map(|entry| entry.declared_latency).or(by_link)
    }

    /// A table stands aside where the user has narrowed what it would choose.
    pub fn table(&self, op: Op, settings: &Settings) -> Result<Vec<TableChoice>> {
        let listed = self.entries.iter().find_map(|entry| entry.choices.get(op.name()));
        let is_free = |choices: &&Vec<VendorChoice>| {
            let names_algorithms = choices.iter().any(|choice| choice.algorithm.is_some());
            settings.protocols.is_none() && (settings.algorithms.is_none() || !names_algorithms)
        };
        let read = |choice: &VendorChoice| {
            let algorithms =
                [&tuner::ALGORITHMS[..], &Algorithm::with_names([Algorithm::AllPairs])].concat();
            let named = choice.algorithm.as_ref();
            Ok(TableChoice {
                limit: choice.limit(self.ranks),
                algorithm: named.map(|name| choose("algorithm", name, &algorithms)).transpose()?,
                protocol: choose("protocol", &choice.protocol, &Protocol::NAMES)?,
            })
        };
        listed.filter(is_free).filter(|_| self.has_tuner).into_iter().flatten().map(read).collect()
    }
}

/// The table's choice, where it has one that can run; else that of the tuning model.
pub fn choose_with(
    table: &[TableChoice],
    candidates: &[Candidate],
    size: Bytes,
) -> (Algorithm, Protocol) {
    let listed = table.iter().find(|choice| size <= choice.limit);
    if let Some(&TableChoice { algorithm: Some(Algorithm::AllPairs), protocol, .. }) = listed {
        return (Algorithm::AllPairs, protocol);
    }
    let is_listed = |candidate: &&Candidate| {
        listed.is_some_and(|choice| {
            choice.protocol == candidate.protocol
                && choice.algorithm.is_none_or(|algorithm| algorithm == candidate.algorithm)
        })
    };
    let best = tuner::choose(candidates.iter().filter(is_listed), size)
        .or_else(|| tuner::choose(candidates, size))
        .expect("some pair is permitted");
    (best.algorithm, best.protocol)
}
