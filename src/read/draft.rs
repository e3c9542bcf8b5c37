//! A case on its way into a scenario.

use std::collections::BTreeMap;

use super::found::TimedRow;
use super::sheet::{Basis, ScenarioDraft, env_table, in_lines, listed, quoted};
use crate::base::error::name_of;
use crate::base::units::{Bytes, trimmed};
use crate::model::operation::Op;
use crate::model::scenario::{Case, FaultKind, LoggedError, Statistic};

/// What a run and a case must share to be the same benchmark.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunIdentity {
    pub op: Op,
    pub nodes: usize,
    pub gpus: usize,
    /// Which GPUs, where that is known.
    pub use_gpus: Option<Vec<usize>>,
    pub hosts: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Further keys, and their values as TOML.
    pub keys: Vec<(&'static str, String)>,
    /// The same for keys of the cluster that this case alone has.
    pub set: BTreeMap<&'static str, String>,
    /// The faults that its log proves.
    pub faults: Vec<FaultKind>,
    /// The first reason why it cannot be judged.
    pub unusable: Option<String>,
}

impl RunIdentity {
    pub fn new(op: Op, nodes: usize, gpus: usize, hosts: Vec<String>) -> Self {
        let (use_gpus, env, keys, set, faults, unusable) = Default::default();
        Self { op, nodes, gpus, use_gpus, hosts, env, keys, set, faults, unusable }
    }
}

#[derive(Clone, Debug)]
pub struct Draft {
    /// The case of the user's scenario that it adds to.
    pub base: Option<usize>,
    pub setting: RunIdentity,
    /// The files that give its measurement, and the tables that give it any figure.
    pub logs: Vec<String>,
    pub tables: Vec<String>,
    /// By key, the file and line that showed it for this run.
    pub read: BTreeMap<&'static str, String>,
    /// Other readings of its log, each as an inline table.
    pub plausible: Vec<String>,
    pub caveats: Vec<String>,
    /// If its rows are the median of several runs: the log and rows of each.
    pub repeats: Vec<(String, Vec<TimedRow>)>,
    /// For a case with no rows.
    pub sizes: Vec<Bytes>,
    pub rows: Vec<TimedRow>,
    /// It has rows, or a failure, from a log.
    pub has_run: bool,
    pub failure: Option<String>,
    pub error: Option<LoggedError>,
    pub figures: Figures,
    /// The GPUs were chosen for being beside the NICs.
    pub guessed_gpus: bool,
    /// It is an alltoallv of nccl-tests, which is skewed unless a setting says otherwise.
    pub is_skewed_by_default: bool,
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
    pub fn new(setting: RunIdentity) -> Self {
        Self {
            base: None,
            setting,
            logs: Vec::new(),
            tables: Vec::new(),
            read: BTreeMap::new(),
            plausible: Vec::new(),
            caveats: Vec::new(),
            repeats: Vec::new(),
            sizes: Vec::new(),
            rows: Vec::new(),
            has_run: false,
            failure: None,
            error: None,
            figures: Figures::default(),
            guessed_gpus: false,
            is_skewed_by_default: false,
        }
    }

    /// A case of the user's scenario that cannot be read, and so matches nothing.
    pub fn kept(index: usize) -> Self {
        Self { base: Some(index), ..Self::new(RunIdentity::new(Op::AllReduce, 0, 0, Vec::new())) }
    }

    /// The files that add to it.
    pub fn sources(&self) -> Vec<String> {
        let tables = self.tables.iter().filter(|table| !self.logs.contains(table));
        self.logs.iter().chain(tables).cloned().collect()
    }

    pub fn of(case: &Case) -> Self {
        let library = &case.setup.library;
        let mut setting = RunIdentity::new(
            case.op,
            case.nodes,
            case.gpus.len(),
            case.hosts.clone().unwrap_or_default(),
        );
        setting.use_gpus = Some(case.gpus.iter().map(|gpu| gpu.index()).collect());
        setting.env =
            library.env.iter().map(|(name, own)| (name.clone(), own.value.clone())).collect();
        if case.changes.contains("version") {
            setting.set.insert("library.version", quoted(&library.version));
        }
        let rows = case
            .sizes
            .iter()
            .zip(case.measured_us.iter().flatten())
            .map(|(&size, &time_us)| TimedRow { size, time_us, in_place_us: None });
        let sizes = if case.setup.assumed.iter().any(|key| key == "case.size") {
            Vec::new()
        } else {
            case.sizes.clone()
        };
        Self { base: Some(case.index), sizes, rows: rows.collect(), ..Self::new(setting) }
    }

    pub fn write(&self, sheet: &mut ScenarioDraft) {
        sheet.table("[[case]]");
        self.write_keys(sheet);
    }

    fn write_provenance(&self, sheet: &mut ScenarioDraft) {
        for (key, texts) in
            [("logs", &self.logs), ("tables", &self.tables), ("caveats", &self.caveats)]
        {
            if !texts.is_empty() {
                sheet.bare(key, listed(texts.iter().map(|text| quoted(text))));
            }
        }
        for (key, place) in self.read.iter() {
            sheet.bare(&format!("read.{key}"), quoted(place));
        }
        if let Some(LoggedError { host, adapter, text, place, is_local }) = &self.error {
            sheet.bare("error.host", quoted(host));
            for name in adapter.iter() {
                sheet.bare("error.adapter", quoted(name));
            }
            sheet.bare("error.text", quoted(text));
            sheet.bare("error.place", quoted(place));
            sheet.bare("error.local", is_local);
        }
        if !self.plausible.is_empty() {
            sheet.bare("plausible", listed(&self.plausible));
        }
    }

    /// Each row as `[bytes, microseconds]`.
    fn timed<'a>(&self, rows: impl IntoIterator<Item = &'a TimedRow>) -> Vec<String> {
        let time_us = |row: &TimedRow| {
            row.in_place_us.filter(|_| self.figures.in_place).unwrap_or(row.time_us)
        };
        rows.into_iter()
            .map(|row| format!("[{}, {}]", row.size.0, trimmed(time_us(row), 4)))
            .collect()
    }

    fn repeats_as_tables(&self) -> Vec<String> {
        let is_kept = |row: &&TimedRow| self.rows.iter().any(|own| own.size == row.size);
        let table = |(log, rows): &(String, Vec<TimedRow>)| {
            format!(
                "{{ log = {}, measured_us = {} }}",
                quoted(log),
                listed(self.timed(rows.iter().filter(is_kept)))
            )
        };
        self.repeats.iter().map(table).collect()
    }

    /// Nothing, for a case of the user's that no file adds to.
    pub fn write_keys(&self, sheet: &mut ScenarioDraft) {
        let RunIdentity { op, nodes, gpus, use_gpus, hosts, env, keys, set, faults, unusable } =
            &self.setting;
        let sources = self.sources();
        let Some(source) = sources.first() else { return };
        if self.base.is_none() {
            sheet.bare("op", quoted(op.name()));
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
        for (key, value) in keys {
            sheet.bare(key, value);
        }
        if let Some(why) = unusable {
            sheet.bare("unusable", quoted(why));
        }
        for (key, value) in set.iter() {
            sheet.bare(&format!("set.{key}"), value);
        }
        if !faults.is_empty() {
            sheet.bare("faults", listed(faults.iter().map(|kind| quoted(kind.name()))));
        }
        self.write_provenance(sheet);
        for why in self.failure.iter() {
            sheet.bare("failed", quoted(why));
        }
        let Figures { target, measured, statistic, .. } = self.figures;
        for &statistic in statistic.iter() {
            sheet.bare("statistic", quoted(name_of(statistic, &Statistic::NAMES)));
        }
        for &gbs in target.iter() {
            sheet.bare("target_gbs", trimmed(gbs, 8));
        }
        if !self.rows.is_empty() {
            if !self.repeats.is_empty() {
                sheet.bare("repeats", in_lines(&self.repeats_as_tables(), 1));
            }
            return sheet.bare("measured_us", in_lines(&self.timed(&self.rows), 4));
        }
        for &gbs in measured.iter() {
            sheet.bare("measured_gbs", trimmed(gbs, 8));
        }
        match self.sizes[..] {
            [] => {}
            [size] => sheet.bare("size", size.0),
            _ => sheet.bare("sizes", listed(self.sizes.iter().map(|size| size.0))),
        }
    }
}
