//! A case on its way into a scenario.

use std::collections::BTreeMap;

use super::found::Row;
use super::sheet::{Basis, Sheet, env_table, in_lines, listed, quoted};
use crate::error::name_of;
use crate::operation::Op;
use crate::scenario::{Case, Statistic};
use crate::units::{Bytes, trimmed};

/// What a run and a case must share to be the same benchmark.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Setting {
    pub op: Op,
    pub nodes: usize,
    pub gpus: usize,
    /// Which GPUs, where that is known.
    pub use_gpus: Option<Vec<usize>>,
    pub hosts: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Further keys, and their values as TOML.
    pub keys: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug)]
pub struct Draft {
    /// The case of the user's scenario that it adds to.
    pub base: Option<usize>,
    pub setting: Setting,
    pub sources: Vec<String>,
    /// For a case with no rows.
    pub sizes: Vec<Bytes>,
    pub rows: Vec<Row>,
    /// It has rows, or a failure, from a log.
    pub has_run: bool,
    pub failure: Option<String>,
    pub figures: Figures,
    /// The GPUs were chosen for being beside the NICs.
    pub guessed_gpus: bool,
}

/// What tables say of a case. Bandwidths are busbw in GB/s.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub target: Option<f64>,
    pub measured: Option<f64>,
    pub statistic: Option<Statistic>,
    pub in_place: bool,
}

impl Figures {
    /// Both as one, unless they give the same figure or are of different kinds.
    pub fn with(self, other: Self) -> Option<Self> {
        if self.target.or(self.measured).is_none() {
            return Some(other);
        }
        let overlap = self.target.and(other.target).or(self.measured.and(other.measured));
        let is_alike = self.in_place == other.in_place
            && self.statistic.zip(other.statistic).is_none_or(|(own, its)| own == its);
        (overlap.is_none() && is_alike).then_some(Self {
            target: self.target.or(other.target),
            measured: self.measured.or(other.measured),
            statistic: self.statistic.or(other.statistic),
            in_place: self.in_place,
        })
    }
}

impl Draft {
    pub fn new(setting: Setting, source: &str) -> Self {
        let (sizes, rows) = Default::default();
        Self {
            base: None,
            setting,
            sources: vec![source.into()],
            sizes,
            rows,
            has_run: false,
            failure: None,
            figures: Figures::default(),
            guessed_gpus: false,
        }
    }

    pub fn of(case: &Case) -> Self {
        let setting = Setting {
            op: case.op,
            nodes: case.nodes,
            gpus: case.gpus.len(),
            use_gpus: Some(case.gpus.iter().map(|gpu| gpu.index()).collect()),
            hosts: case.hosts.clone().unwrap_or_default(),
            env: case
                .setup
                .library
                .env
                .iter()
                .map(|(name, setting)| (name.clone(), setting.value.clone()))
                .collect(),
            keys: Vec::new(),
        };
        let rows = case
            .sizes
            .iter()
            .zip(case.measured_us.iter().flatten())
            .map(|(&size, &time_us)| Row { size, time_us, in_place_us: None });
        let sizes = if case.setup.assumed.iter().any(|key| key == "case.size") {
            Vec::new()
        } else {
            case.sizes.clone()
        };
        Self {
            base: Some(case.index),
            sizes,
            rows: rows.collect(),
            sources: Vec::new(),
            ..Self::new(setting, "")
        }
    }

    pub fn write(&self, sheet: &mut Sheet) {
        sheet.table("[[case]]");
        self.write_keys(sheet);
    }

    /// Nothing, for a case of the user's that no file adds to.
    pub fn write_keys(&self, sheet: &mut Sheet) {
        let (Setting { op, nodes, gpus, use_gpus, hosts, env, keys }, Some(source)) =
            (&self.setting, self.sources.first())
        else {
            return;
        };
        if self.base.is_none() {
            sheet.key(
                "op",
                quoted(op.name()),
                &Basis::File(self.sources.iter().take(3).cloned().collect::<Vec<_>>().join(", ")),
            );
            sheet.bare("nodes", nodes);
            sheet.bare("gpus_per_node", gpus);
            let basis = if self.guessed_gpus {
                Basis::Assumed("those beside the NICs".into())
            } else {
                Basis::File(source.clone())
            };
            use_gpus
                .iter()
                .filter(|list| !list.iter().copied().eq(0..*gpus))
                .for_each(|list| sheet.key("use_gpus", listed(list), &basis));
        }
        if !hosts.is_empty() {
            sheet.bare("hosts", listed(hosts.iter().map(|host| quoted(host))));
        }
        if !env.is_empty() {
            sheet.bare("env", env_table(env));
        }
        keys.iter().for_each(|(key, value)| sheet.bare(key, value));
        self.failure.iter().for_each(|why| sheet.bare("failed", quoted(why)));
        let Figures { target, measured, statistic, in_place } = self.figures;
        statistic.iter().for_each(|&statistic| {
            sheet.bare("statistic", quoted(name_of(statistic, &Statistic::NAMES)))
        });
        target.iter().for_each(|&gbs| sheet.bare("target_gbs", trimmed(gbs, 8)));
        if !self.rows.is_empty() {
            let time_us = |row: &Row| row.in_place_us.filter(|_| in_place).unwrap_or(row.time_us);
            let rows: Vec<String> = self
                .rows
                .iter()
                .map(|row| format!("[{}, {}]", row.size.0, trimmed(time_us(row), 4)))
                .collect();
            return sheet.bare("measured_us", in_lines(&rows, 4));
        }
        measured.iter().for_each(|&gbs| sheet.bare("measured_gbs", trimmed(gbs, 8)));
        match self.sizes[..] {
            [] => {}
            [size] => sheet.bare("size", size.0),
            _ => sheet.bare("sizes", listed(self.sizes.iter().map(|size| size.0))),
        }
    }
}
