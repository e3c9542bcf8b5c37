//! One `[[case]]`: a benchmark run, and what was hoped for and measured.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::document::Origin;
use super::fault::Fault;
use super::field::{Field, Section};
use super::launch::LaunchStyle;
use super::library::Setting;
use super::overrides::Override;
use super::provenance::CaseFiles;
use super::setup::Setup;
use super::split::RankSplit;
use super::{division, keys};
use crate::base::error::{Error, Result, excerpt, folded};
use crate::base::units::{Bytes, GpuId, Picos, whereabouts};
use crate::model::operation::{DataType, Division, Op, Operator};
use crate::model::scenario::LibraryKind;

const DEFAULT_SIZE: Bytes = Bytes::mib(8 << 10);

/// How the caveat begins of a run whose log ends before its last size.
pub const CUT_SHORT: &str = "its log stops at";

const MAX_GPUS_IN_A_DOMAIN: usize = 576;

/// What a case's target and measurement are, over several sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistic {
    Largest,
    Peak,
    Mean,
}

impl Statistic {
    pub const NAMES: [(&'static str, Self); 3] =
        [("largest", Self::Largest), ("peak", Self::Peak), ("mean", Self::Mean)];
}

/// What the flow engine may do to make a large call quick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortcuts {
    /// Those that are exact, and for very large calls the others.
    Auto,
    None,
    /// The inexact ones, whatever the size.
    Sample,
}

impl Shortcuts {
    pub const NAMES: [(&'static str, Self); 3] =
        [("auto", Self::Auto), ("none", Self::None), ("sample", Self::Sample)];
}

#[derive(Clone, Debug)]
pub struct Case {
    pub index: usize,
    pub origin: Origin,
    pub setup: Setup,
    pub op: Op,
    pub nodes: usize,
    /// The names of the nodes, where they are given.
    pub hosts: Option<Vec<String>>,
    pub together: Option<String>,
    /// It repeats for as long as the others of its `together` run.
    pub is_background: bool,
    /// Its place among the fabric's traffic classes.
    pub class: usize,
    /// `measure nccl` launches the cases of one round at once. Each is still predicted alone.
    pub round: Option<usize>,
    /// For `op = "flows"`.
    pub flows: Vec<RawFlow>,
    /// For `op = "shift"`: how many ranks on each one sends.
    pub shift: usize,
    /// The GPUs that take part on every node, in the order of their ranks.
    pub gpus: Vec<GpuId>,
    pub launch: LaunchStyle,
    pub split: Option<RankSplit>,
    /// The nodes and GPUs of one copy, as they were written. The fields above hold all copies.
    pub shape: [usize; 2],
    /// How often a training step makes this call.
    pub calls: Option<f64>,
    /// Its own `set`, as JSON; empty if it has none.
    pub changes: String,
    /// The same without the library's version.
    pub hardware_changes: String,
    /// The user wrote it, though a log may have been joined to it since.
    pub is_written: bool,
    /// Equal for cases of one scenario whose setups were made from the same keys.
    pub setup_key: String,
    pub shortcuts: Shortcuts,
    /// It is the trial of a suspected fault, for which a rougher sample will do.
    pub is_rough: bool,
    pub sizes: Vec<Bytes>,
    pub division: Division,
    pub data_type: DataType,
    pub operator: Operator,
    /// For the parameter server.
    pub servers: usize,
    pub algorithm: Option<Setting>,
    pub target_gbs: Option<f64>,
    pub measured_gbs: Option<f64>,
    /// One time for each size.
    pub measured_us: Option<Vec<f64>>,
    pub statistic: Statistic,
    pub health: Option<String>,
    /// Why its run gave no result that counts, if so.
    pub failed: Option<String>,
    pub notes: Vec<String>,
    pub files: CaseFiles,
    /// The faults that its own log proves.
    pub proven_faults: Vec<Fault>,
}

/// One plain write from a rank to another.
#[derive(Clone, Copy, Debug)]
pub struct RawFlow {
    pub from: usize,
    pub to: usize,
    /// Absent when it is the case's own size.
    pub size: Option<Bytes>,
    pub start: Picos,
}

impl Case {
    pub(super) fn read(
        index: usize,
        section: Section,
        origin: &Origin,
        mut setup: Setup,
    ) -> Result<Self> {
        if let Some(why) = section.read("unusable", Field::text)? {
            return Err(Error::bad_input(excerpt(&why)));
        }
        let op = section.read_or("op", Op::AllReduce, &mut setup.assumed, read_op)?;
        let (nodes, hosts) = read_nodes(section, &mut setup)?;
        let gpus = read_gpus(section, &mut setup)?;
        let ranks = nodes * gpus.len();
        for (key, owner) in [("flows", Op::Flows), ("shift", Op::Shift)] {
            section.read(key, |f| {
                if op == owner {
                    Ok(())
                } else {
                    Err(f.error(format!("is only for `op = \"{key}\"`")))
                }
            })?;
        }
        let flows =
            section.read("flows", |f| f.list(|flow| read_flow(flow, ranks)))?.unwrap_or_default();
        if op == Op::Flows && flows.is_empty() {
            return Err(Error::bad_input(
                "`op = \"flows\"` needs `flows = [{ from = 0, to = 1, size = \"1M\" }]` or the like",
            ));
        }
        let largest_flow = flows
            .iter()
            .map(|flow| flow.size)
            .collect::<Option<Vec<_>>>()
            .into_iter()
            .flatten()
            .max();
        let split = if op.is_raw() { None } else { RankSplit::read(&setup.library, ranks)? };
        let group_size = ranks / split.as_ref().map_or(1, |split| split.groups);
        let (division, matrix_size) = division::read(section, op, group_size, &setup.library)?;
        let (sizes, measured_us) =
            read_sizes(section, largest_flow.or(matrix_size), &mut setup.assumed)?;
        let lost_rows = measured_us.is_none() && section.get("measured_us").is_some();
        let is_nccl = setup.library.kind.is_like_nccl();
        if nodes == 1 && !op.is_raw() && (is_nccl || setup.rails.count() == 0) {
            setup.assumed.retain(|key| !key.starts_with("rails.") && !key.starts_with("fabric."));
        }
        let setting = |f: Field| Ok(Setting { value: f.text()?, origin: f.origin().clone() });
        section.read("note", Field::text)?;
        let mut notes = section.read("caveats", |f| f.list(Field::text))?.unwrap_or_default();
        if lost_rows {
            notes
                .push("`measured_us` has no row for a size that was set, so it is not used".into());
        }
        let proven_faults =
            section.read("faults", |f| f.list(Fault::read_proven))?.unwrap_or_default();
        let classes = setup.fabric.transport.classes.iter().map(|class| class.name.as_str());
        let class = section.read("class", |f| f.choice(&Vec::from_iter(classes.zip(0..))))?;
        let case = Self {
            class: class.unwrap_or(0),
            index,
            origin: origin.clone(),
            shape: [nodes, gpus.len()],
            calls: section.read("calls", Field::positive)?,
            changes: section.get("set").map_or(String::new(), |set| set.item.as_json().to_string()),
            hardware_changes: section.get("set").map_or(String::new(), hardware_changes),
            is_written: true,
            setup_key: String::new(),
            is_rough: false,
            shortcuts: section
                .read("shortcuts", |f| f.choice(&Shortcuts::NAMES))?
                .unwrap_or(Shortcuts::Auto),
            setup,
            op,
            nodes,
            hosts,
            together: section.read("together", Field::text)?,
            is_background: section
                .read("background", |f| match f.flag()? {
                    true if section.get("together").is_none() => {
                        Err(f.error("needs `together`, to say which cases it runs behind"))
                    }
                    flag => Ok(flag),
                })?
                .unwrap_or(false),
            round: section.read("round", |f| f.count(0..=usize::MAX))?,
            flows,
            shift: section.read("shift", |f| f.count(1..=ranks.max(2) - 1))?.unwrap_or(ranks / 2),
            launch: LaunchStyle::read(section, gpus.len())?,
            gpus,
            split,
            sizes,
            division,
            data_type: section
                .read("dtype", |f| f.choice(&DataType::NAMES))?
                .unwrap_or(DataType::FLOAT),
            operator: section
                .read("redop", |f| f.choice(&Operator::NAMES))?
                .filter(|_| op.reduces())
                .unwrap_or(Operator::Sum),
            servers: section.read("servers", |f| f.count(1..=4096))?.unwrap_or(1),
            algorithm: section.read("algorithm", setting)?,
            target_gbs: section.read("target_gbs", Field::positive)?,
            measured_gbs: section.read("measured_gbs", Field::positive)?,
            measured_us,
            statistic: section
                .read("statistic", |f| f.choice(&Statistic::NAMES))?
                .unwrap_or(Statistic::Largest),
            health: section.read("health", Field::text)?,
            failed: section
                .read("failed", Field::text)?
                .filter(|why| why != "false")
                .map(|why| if why == "true" { "it failed".into() } else { why }),
            notes,
            files: CaseFiles::read(section)?,
            proven_faults,
        };
        match section.get("copies") {
            Some(copies) => case.copied(copies, section.get("use_gpus").is_some()),
            None => Ok(case),
        }
    }

    /// Copies fill each node's GPUs first, unless the case names its own.
    fn copied(mut self, copies: Field, names_gpus: bool) -> Result<Self> {
        if self.split.is_some() || self.hosts.is_some() || self.op.is_raw() {
            return Err(copies.error("cannot go with `hosts`, NCCL_TESTS_SPLIT or raw traffic"));
        }
        let setup = &self.setup;
        let [nodes, gpus] = self.shape;
        let in_a_node = if names_gpus {
            1
        } else {
            setup.builds().map(|(node, _)| node.gpus).min().unwrap_or(gpus) / gpus
        };
        let room = setup.fabric.nodes.unwrap_or(super::MAX_GPUS / setup.node.gpus) / nodes;
        let (side_by_side, sets) = match folded(&copies.text()?).as_str() {
            "fill" => (in_a_node, setup.fabric.nodes.map_or(1, |_| room)),
            _ => match copies.count(1..=super::MAX_GPUS)? {
                count if count > in_a_node * room => {
                    return Err(copies.error(format!(
                        "is {count}, but the cluster has room for {}; see `fabric.nodes`",
                        in_a_node * room
                    )));
                }
                count if count <= in_a_node => (count, 1),
                count if count % in_a_node == 0 => (in_a_node, count / in_a_node),
                _ => {
                    return Err(
                        copies.error(format!("must fill whole nodes, which hold {in_a_node} each"))
                    );
                }
            },
        };
        if side_by_side * sets > 1 {
            self.split =
                Some(copies.blame(RankSplit::of_copies(self.shape, side_by_side, sets))?);
            self.gpus.extend((gpus..gpus * side_by_side).map(GpuId::new));
            self.nodes *= sets;
        }
        Ok(self)
    }

    /// The library's variables, as `NAME=VALUE`.
    pub fn settings(&self) -> Vec<String> {
        self.setup
            .library
            .env
            .iter()
            .map(|(name, setting)| format!("{name}={}", setting.value))
            .collect()
    }

    /// One figure for each size becomes one for the case.
    pub fn reduce(&self, figure: impl Fn(usize) -> f64) -> f64 {
        let rows = 0..self.sizes.len();
        match self.statistic {
            Statistic::Largest => figure(self.largest_row()),
            Statistic::Peak => rows.map(figure).fold(0.0, f64::max),
            Statistic::Mean => rows.map(figure).sum::<f64>() / self.sizes.len() as f64,
        }
    }

    /// The busbw of `measured_us`, by the case's statistic.
    pub fn timed(&self) -> Option<f64> {
        self.measured_us.as_ref().map(|_| self.reduce(|row| self.measured_at(row).unwrap_or(0.0)))
    }

    /// The busbw measured, by the case's statistic.
    pub fn measured(&self) -> Option<f64> {
        self.measured_gbs.or_else(|| self.timed())
    }

    /// The busbw of each run behind the measurement, by the case's statistic, with its log.
    pub fn runs(&self) -> Vec<(f64, &str)> {
        let mut runs = Vec::new();
        for repeat in self.files.repeats.iter().filter(|_| self.measured_gbs.is_none()) {
            let at_size = |size: &Bytes| {
                let (_, time_us) = repeat.times_us.iter().rfind(|own| own.0 == *size)?;
                Some(self.busbw_gbs(*size, *time_us))
            };
            // At a size that it left out, a run is taken to be like the others.
            let figure = |row: usize| at_size(&self.sizes[row]).or(self.measured_at(row));
            runs.push((self.reduce(|row| figure(row).unwrap_or(0.0)), repeat.log.as_str()));
        }
        match self.measured() {
            None => Vec::new(),
            Some(gbs) if runs.is_empty() => {
                vec![(gbs, self.files.logs.first().map_or("", String::as_str))]
            }
            Some(_) => runs,
        }
    }

    /// Why its run failed; or that its log ends before its last size, which among like runs shows a hang.
    pub fn failure_or_hang(&self) -> Option<&String> {
        self.failed.as_ref().or(self.notes.iter().find(|note| note.starts_with(CUT_SHORT)))
    }

    /// Its number, with its hosts and logs where it has them.
    pub fn name(&self) -> String {
        match whereabouts(self.hosts.as_deref().unwrap_or_default(), &self.files.logs) {
            place if place.is_empty() => format!("case {}", self.index),
            place => format!("case {} ({place})", self.index),
        }
    }

    pub fn ranks(&self) -> usize {
        self.nodes * self.gpus.len()
    }

    /// The ranks that make one call together.
    pub fn group_size(&self) -> usize {
        self.ranks() / self.split.as_ref().map_or(1, |split| split.groups)
    }

    /// A rank's group, and its rank within that.
    pub fn group_of(&self, rank: usize) -> (usize, usize) {
        let (group, within) =
            self.split.as_ref().map_or((0, rank as u32), |split| split.of_rank[rank]);
        (group as usize, within as usize)
    }

    pub fn busbw_gbs(&self, size: Bytes, time_us: f64) -> f64 {
        self.op.busbw_gbs(self.group_size(), size, time_us)
    }

    /// The same ranks and settings, making another call.
    pub fn calling(&self, op: Op) -> Cow<'_, Self> {
        if op == self.op {
            return Cow::Borrowed(self);
        }
        Cow::Owned(Self { op, division: Division::Even, algorithm: None, ..self.clone() })
    }

    /// Whether it runs beside other cases.
    pub fn is_concurrent(&self) -> bool {
        self.together.is_some()
    }

    /// The case as it would run with no other.
    pub fn alone(&self) -> Self {
        Self { together: None, is_background: false, ..self.clone() }
    }

    /// Whether it asks for parameter servers, which get nodes of their own where there is room.
    pub fn wants_servers(&self) -> bool {
        self.setup.library.kind == LibraryKind::Textbook
            && self.algorithm.as_ref().is_some_and(|name| folded(&name.value) == "parameterserver")
    }

    /// The row of the largest size; the last, if it is listed twice.
    pub fn largest_row(&self) -> usize {
        (0..self.sizes.len()).max_by_key(|&row| self.sizes[row]).expect("a case has a size")
    }

    /// The busbw measured at one size, where that is known.
    pub fn measured_at(&self, row: usize) -> Option<f64> {
        let at_largest = self.statistic == Statistic::Largest || self.sizes.len() == 1;
        match &self.measured_us {
            Some(times) => Some(self.busbw_gbs(self.sizes[row], times[row])),
            None => self.measured_gbs.filter(|_| at_largest && row == self.largest_row()),
        }
    }
}

fn hardware_changes(set: Field) -> String {
    let all = Override::under("", set.item);
    let kept = all.iter().map(Override::as_json).filter(|(key, _)| key != "library.version");
    kept.map(|(key, value)| format!("{key}={value} ")).collect()
}

fn read_op(field: Field) -> Result<Op> {
    let name = field.text()?;
    match folded(&name).as_str() {
        "hypercube" => Err(field.unsupported()),
        _ => field.blame(Op::parse(&name)),
    }
}

fn read_flow(whole: Field, ranks: usize) -> Result<RawFlow> {
    let flow = Section::open(Some(whole.item), &keys::FLOW)?;
    let rank = |key| {
        let field =
            flow.get(key).ok_or_else(|| whole.error("needs `from` and `to` in each flow"))?;
        Some(field.count(0..=usize::MAX)?)
            .filter(|&rank| rank < ranks)
            .ok_or_else(|| field.error(format!("must be a rank from 0 to {}", ranks - 1)))
    };
    let from = rank("from")?;
    let to = rank("to")?;
    let size = flow.read("size", Field::size)?;
    if from == to || size == Some(Bytes(0)) {
        return Err(whole.error("has a flow of no bytes, or from a rank to itself"));
    }
    Ok(RawFlow { from, to, size, start: flow.read("start", Field::time)?.unwrap_or_default() })
}

/// A list whose entries differ, and whose length is that of its count, if one is given.
fn read_matching<T: Ord>(list: Field, count: Option<Field>, entries: Vec<T>) -> Result<Vec<T>> {
    if entries.is_empty() {
        return Err(list.error("is empty"));
    }
    if entries.iter().collect::<BTreeSet<_>>().len() < entries.len() {
        return Err(list.error("names one entry twice"));
    }
    match count {
        Some(count) if count.count(1..=usize::MAX)? != entries.len() => {
            let name = count.name();
            let value = excerpt(&count.text()?);
            Err(list.error(format!("lists {}, but `{name}` is {value}", entries.len())))
        }
        _ => Ok(entries),
    }
}

fn read_nodes(section: Section, setup: &mut Setup) -> Result<(usize, Option<Vec<String>>)> {
    let counted = section.read("nodes", |f| setup.node.cluster_size(f))?;
    let listed = section.read("hosts", |f| read_matching(f, section.get("nodes"), f.hosts()?))?;
    let nodes = counted.or(listed.as_ref().map(Vec::len)).unwrap_or_else(|| {
        setup.assumed.push("case.nodes".into());
        setup.fabric.nodes.unwrap_or(1)
    });
    let refusal = match setup.fabric.nodes {
        _ if nodes > super::MAX_GPUS / setup.node.gpus => Error::bad_input(format!(
            "{nodes} hosts are past the limit of {} GPUs in a cluster",
            super::MAX_GPUS
        )),
        Some(most) if nodes > most => {
            Error::bad_input(format!("the case has {nodes} nodes, but `fabric.nodes` is {most}"))
        }
        _ if nodes.min(setup.node.nvlink_domain_nodes) * setup.node.gpus > MAX_GPUS_IN_A_DOMAIN => {
            Error::bad_input(format!(
                "the case is past the limit of {MAX_GPUS_IN_A_DOMAIN} GPUs in one NVLink domain"
            ))
        }
        _ if nodes > setup.node.nvlink_domain_nodes && setup.rails.count() == 0 => {
            Error::bad_input(format!(
                "{nodes} nodes need NICs; add [rails] with a `count` above 0 and a `rate`"
            ))
        }
        _ => return Ok((nodes, listed)),
    };
    Err(match section.get("nodes").or(section.get("hosts")) {
        Some(field) => refusal.at(field.origin()),
        None => refusal,
    })
}

fn read_gpus(section: Section, setup: &mut Setup) -> Result<Vec<GpuId>> {
    let node = &setup
        .builds()
        .map(|(node, _)| node)
        .min_by_key(|node| node.gpus)
        .expect("there is a node")
        .clone();
    if let Some(list) = section.get("use_gpus") {
        return read_matching(
            list,
            section.get("gpus_per_node"),
            list.list(|gpu| node.gpu_index(gpu))?,
        );
    }
    let count = section.read_or("gpus_per_node", node.gpus, &mut setup.assumed, |f| {
        match f.count(1..=usize::MAX)? {
            count if count > node.gpus => {
                Err(f.error(format!("is {count}, but `node.gpus` is {}", node.gpus)))
            }
            count => Ok(count),
        }
    })?;
    Ok((0..count).map(GpuId::new).collect())
}

fn read_sizes(
    section: Section,
    implied: Option<Bytes>,
    assumed: &mut Vec<String>,
) -> Result<(Vec<Bytes>, Option<Vec<f64>>)> {
    if let (Some(_), Some(sizes)) = (section.get("size"), section.get("sizes")) {
        return Err(sizes.error("and `case.size` cannot both be given"));
    }
    let given = section.get("size").or(section.get("sizes"));
    let listed = given.map(|f| f.list(Field::size)).transpose()?;
    let rows = section.read("measured_us", Field::timed_sizes)?;
    let (measured, times): (Option<Vec<Bytes>>, Option<Vec<f64>>) =
        rows.map(|rows| rows.into_iter().unzip()).unzip();
    match (given.or(section.get("measured_us")), listed.as_ref().or(measured.as_ref())) {
        (Some(field), Some(sizes)) if sizes.is_empty() => Err(field.error("is empty")),
        (Some(field), Some(sizes)) if matches!(field.origin(), Origin::Override { .. }) => {
            let time_at = |size: &Bytes| {
                Some(times.as_ref()?[measured.as_ref()?.iter().position(|row| row == size)?])
            };
            Ok((sizes.clone(), sizes.iter().map(time_at).collect()))
        }
        (Some(field), Some(sizes))
            if measured.as_ref().is_some_and(|measured| measured != sizes) =>
        {
            Err(field.error("does not match the sizes in `case.measured_us`"))
        }
        (_, Some(sizes)) => Ok((sizes.clone(), times)),
        (_, None) => {
            if implied.is_none() {
                assumed.push("case.size".into());
            }
            Ok((vec![implied.unwrap_or(DEFAULT_SIZE)], None))
        }
    }
}
