//! Matches runs and targets to cases. What matches none becomes one.

use std::collections::{BTreeMap, BTreeSet};

use statrs::statistics::{Data, Median};

use super::draft::{Draft, Figures, RunIdentity};
use super::found::{Bus, Found, TargetRow, TimedRow};
use super::lists::grouped;
use super::run_case::RunContext;
use super::sheet::ScenarioDraft;
use crate::base::error::folded;
use crate::base::units::{Bytes, short_host};
use crate::model::catalog::Catalog;
use crate::model::scenario::{MATRIX_VARIABLE, SKEW_VARIABLE};

const COLLNET: &str = "NCCL_COLLNET_ENABLE";

/// What is known of the cluster on which the runs were made.
pub struct KnownCluster<'a> {
    pub catalog: &'a Catalog,
    pub gpu: Option<&'a str>,
    pub is_gpu_overridden: bool,
    /// Nothing but the runs shows its hardware.
    pub is_undescribed: bool,
    pub gpus: usize,
    /// That count is not a guess.
    pub is_counted: bool,
    /// Of its GPUs, in order; empty if they are not known.
    pub buses: Vec<Bus>,
    pub beside_nics: Vec<usize>,
    pub has_rdma: bool,
    pub has_nvls: bool,
    pub states_sharp: bool,
    /// The nodes that share NVLink: as stated or read, and in the largest rack that this GPU is sold in.
    pub stated_domain: Option<usize>,
    pub rack_nodes: usize,
    /// The library's version, where that is not a guess.
    pub version: Option<String>,
    /// For a target that gives none.
    pub size: Option<Bytes>,
}

impl<'a> KnownCluster<'a> {
    /// Where the files give no scenario that can be read.
    pub fn unknown(catalog: &'a Catalog, gpus: usize, size: Option<Bytes>) -> Self {
        Self {
            catalog,
            gpu: None,
            is_gpu_overridden: false,
            is_undescribed: false,
            gpus,
            is_counted: false,
            buses: Vec::new(),
            beside_nics: Vec::new(),
            has_rdma: true,
            has_nvls: false,
            states_sharp: false,
            stated_domain: None,
            rack_nodes: 1,
            version: None,
            size,
        }
    }

    /// So many GPUs, first those that have NICs.
    pub fn gpus_beside_nics(&self, count: usize) -> Vec<usize> {
        let mut gpus: Vec<usize> = (0..self.gpus).collect();
        gpus.sort_by_key(|gpu| !self.beside_nics.contains(gpu));
        gpus.truncate(count);
        gpus.sort();
        gpus
    }
}

/// With `merge`, repeated runs count by their median.
pub fn gather(
    mut drafts: Vec<Draft>,
    files: &[Found],
    site: &KnownCluster,
    merge: bool,
    sheet: &mut ScenarioDraft,
) -> Vec<Draft> {
    let context = RunContext::new(files, site);
    let runs = files.iter().flat_map(|found| found.runs.iter().map(move |run| (found, run)));
    let runs: Vec<Draft> = runs.map(|(found, run)| context.case_of(run, found, sheet)).collect();
    let runs = runs.into_iter().enumerate();
    // Repeats end at one size, or else a run that was cut short would hide behind the others.
    let key = |place: usize, run: &Draft| {
        let mut setting = run.setting.clone();
        setting.hosts.sort();
        let largest = run.rows.iter().map(|row| row.size).max();
        (setting, largest, if merge && run.failure.is_none() { 0 } else { place + 1 })
    };
    let written = drafts.clone();
    let mut by_hosts = BTreeMap::<_, Vec<usize>>::new();
    for (place, case) in written.iter().enumerate() {
        by_hosts.entry(short_names(&case.setting.hosts)).or_default().push(place);
    }
    for (_, repeats) in grouped(runs.map(|(place, run)| (key(place, &run), run))) {
        let run = median(repeats);
        let on =
            |hosts: &[String]| by_hosts.get(&short_names(hosts)).into_iter().flatten().copied();
        let mut fitting: Vec<usize> = match &run.setting.hosts[..] {
            [] => (0..written.len()).collect(),
            hosts => on(hosts).chain(on(&[])).collect(),
        };
        fitting.sort_unstable();
        fitting.retain(|&case| fits(&written[case], &run));
        // A run that names no host must not be put down to one of several that it could be from.
        let hosts_of = |case: &usize| &written[*case].setting.hosts;
        if run.setting.hosts.is_empty()
            && fitting
                .iter()
                .map(hosts_of)
                .filter(|own| !own.is_empty())
                .collect::<BTreeSet<_>>()
                .len()
                > 1
        {
            fitting.retain(|case| hosts_of(case).is_empty());
        }
        let unshared = |case: &Draft| {
            case.setting
                .env
                .keys()
                .chain(run.setting.env.keys())
                .filter(|name| {
                    case.setting.env.contains_key(*name) != run.setting.env.contains_key(*name)
                })
                .count()
                + usize::from(
                    case.setting.set.get("library.version")
                        != run.setting.set.get("library.version"),
                )
        };
        fitting.sort_by_key(|&case| unshared(&written[case]));
        // A run serves the closest case, and those that differ from it only in size. Any further run is a copy of that case.
        match (fitting.iter().find(|&&case| !drafts[case].has_run), fitting.first()) {
            (Some(&closest), _) => {
                for &case in fitting
                    .iter()
                    .filter(|&&case| written[case].setting == written[closest].setting)
                {
                    if !drafts[case].has_run {
                        drafts[case] = joined(&written[case], run.clone());
                    }
                }
            }
            (None, Some(&case)) => drafts.push(joined(&written[case], run)),
            (None, None) => drafts.push(run),
        }
    }
    for draft in drafts.iter_mut().filter(|draft| draft.is_skewed_by_default) {
        let settings = draft.base.map(|case| &written[case]).into_iter().chain([&*draft]);
        let is_stated = settings
            .flat_map(|own| own.setting.env.keys())
            .any(|name| name == SKEW_VARIABLE || name == MATRIX_VARIABLE);
        if !is_stated {
            draft.setting.env.insert(SKEW_VARIABLE.into(), "1".into());
        }
    }
    for (found, target) in
        files.iter().flat_map(|found| found.targets.iter().map(move |target| (found, target)))
    {
        add_target(&mut drafts, target, &found.source, site, sheet);
    }
    drafts
}

fn median(mut repeats: Vec<Draft>) -> Draft {
    if repeats.len() > 1 {
        let mut by_size =
            grouped(repeats.iter().flat_map(|run| &run.rows).map(|&row| (row.size, row)));
        by_size.sort_by_key(|(size, _)| *size);
        let middle = |times: Vec<f64>| (!times.is_empty()).then(|| Data::new(times).median());
        let row = |(size, rows): (Bytes, Vec<TimedRow>)| {
            let in_place_us = middle(rows.iter().filter_map(|row| row.in_place_us).collect());
            Some(TimedRow {
                size,
                time_us: middle(rows.iter().map(|row| row.time_us).collect())?,
                in_place_us,
            })
        };
        let runs: Vec<(String, Vec<TimedRow>)> =
            repeats.iter().map(|run| (run.logs[0].clone(), run.rows.clone())).collect();
        repeats[0].logs = runs.iter().map(|(log, _)| log.clone()).collect();
        repeats[0].logs.dedup();
        repeats[0].repeats = runs;
        repeats[0].error = repeats.iter().find_map(|run| run.error.clone());
        let caveats =
            grouped(repeats.iter().flat_map(|run| &run.caveats).map(|text| (text.clone(), ())));
        repeats[0].caveats = caveats.into_iter().map(|(text, _)| text).collect();
        repeats[0].rows = by_size.into_iter().filter_map(row).collect();
    }
    repeats.swap_remove(0)
}

/// nccl-tests rounds a size down to whole blocks.
fn is_near(printed: Bytes, asked: Bytes, setting: &RunIdentity) -> bool {
    printed <= asked
        && asked.0 - printed.0
            < (16 * setting.nodes * setting.gpus).min(1 + asked.0 as usize / 8) as u64
}

fn short_names(hosts: &[String]) -> BTreeSet<String> {
    hosts.iter().map(|host| short_host(host)).collect()
}

/// Whatever their hosts.
fn fits(case: &Draft, run: &Draft) -> bool {
    let own = &case.setting;
    let its = &run.setting;
    let is_split =
        |setting: &RunIdentity| setting.env.keys().any(|name| name.starts_with("NCCL_TESTS_SPLIT"));
    let has_size = |&size: &Bytes| run.rows.iter().any(|row| is_near(row.size, size, its));
    (own.op, own.nodes, own.gpus) == (its.op, its.nodes, its.gpus)
        && its.use_gpus.as_ref().is_none_or(|gpus| {
            gpus.iter().all(|gpu| own.use_gpus.iter().any(|list| list.contains(gpu)))
        })
        && (is_split(own) == is_split(its) || its.hosts.is_empty())
        && its
            .env
            .iter()
            .all(|(name, value)| own.env.get(name).is_none_or(|own| folded(own) == folded(value)))
        && (run.failure.is_some() || case.sizes.iter().max().is_none_or(has_size))
}

/// The case's sizes, with the run's times.
fn joined(case: &Draft, mut run: Draft) -> Draft {
    run.rows.retain(|row| {
        case.sizes.is_empty()
            || case.sizes.iter().any(|&size| is_near(row.size, size, &run.setting))
    });
    run.setting.set.remove("library.name");
    // The case says which operation and GPUs it is.
    run.plausible.retain(|reading| reading.starts_with("{ env"));
    Draft {
        base: case.base,
        sizes: if case.sizes.is_empty() { run.sizes } else { case.sizes.clone() },
        ..run
    }
}

/// The nodes and the GPUs on each, or why they do not fit the site.
fn shape(
    target: &TargetRow,
    site: &KnownCluster,
    source: &str,
    sheet: &mut ScenarioDraft,
) -> Result<(usize, usize), String> {
    let shape = target.shape;
    match (shape.nodes, shape.gpus_per_node.or(shape.gpus)) {
        (Some(nodes), None) => Ok((nodes, site.gpus)),
        (Some(nodes), Some(gpus)) if gpus <= site.gpus => {
            if shape.gpus_per_node.is_none() && nodes > 1 && gpus.is_multiple_of(nodes) {
                sheet.warn(format!("{source}: its counts of GPUs are taken as for each node; head the column `GPUs per node` if so"));
            }
            Ok((nodes, gpus))
        }
        (None, Some(gpus)) if gpus <= site.gpus || gpus.is_multiple_of(site.gpus) => {
            Ok((gpus.div_ceil(site.gpus), gpus.min(site.gpus)))
        }
        (Some(nodes), Some(gpus))
            if shape.gpus_per_node.is_none()
                && gpus.is_multiple_of(nodes)
                && gpus / nodes <= site.gpus =>
        {
            Ok((nodes, gpus / nodes))
        }
        (_, gpus) => {
            Err(format!("a row's {} GPUs do not fit nodes of {}", gpus.unwrap_or(0), site.gpus))
        }
    }
}

/// Whether a case has the hosts and settings that a table gives for a target.
fn has_settings_of(target: &TargetRow, setting: &RunIdentity) -> bool {
    let has = |(name, value): (&String, &String)| {
        setting.env.get(name).is_some_and(|own| folded(own) == folded(value))
    };
    let asks_for_sharp = setting.env.get(COLLNET).is_some_and(|value| value != "0");
    target.env.iter().all(has)
        && target.sharp.is_none_or(|sharp| sharp == asks_for_sharp)
        && (target.hosts.is_empty() || short_names(&target.hosts) == short_names(&setting.hosts))
}

/// Gives a case the hosts and settings of a target.
fn take_settings(target: &TargetRow, site: &KnownCluster, draft: &mut Draft) {
    let setting = &mut draft.setting;
    setting.env.extend(target.env.clone());
    if target.hosts.len() == setting.nodes {
        setting.hosts.clone_from(&target.hosts);
    }
    let Some(sharp) = target.sharp else { return };
    setting.env.insert(COLLNET.into(), u8::from(sharp).to_string());
    if !site.states_sharp {
        setting.set.insert("fabric.sharp", sharp.to_string());
        if sharp {
            setting.set.insert("library.net_plugin", "true".into());
            draft.caveats.push(
                "its table says that it has SHARP, so the fabric is taken to have that".into(),
            );
        }
    }
}

fn add_target(
    drafts: &mut Vec<Draft>,
    target: &TargetRow,
    source: &str,
    site: &KnownCluster,
    sheet: &mut ScenarioDraft,
) {
    let (nodes, gpus) = match shape(target, site, source, sheet) {
        Ok(shape) => shape,
        Err(why) => {
            let mut draft = Draft::new(RunIdentity::new(target.op, 1, 1, Vec::new()));
            draft.setting.unusable = Some(why);
            draft.tables.push(source.into());
            return drafts.push(draft);
        }
    };
    let to_busbw = if target.is_algbw { target.op.bus_factor(nodes * gpus) } else { 1.0 };
    let busbw = |gbs: Option<f64>| gbs.map(|gbs| gbs * to_busbw).filter(|&gbs| gbs > 0.0);
    let figures = Figures {
        target: busbw(target.target),
        measured: busbw(target.measured),
        statistic: target.statistic,
        in_place: target.in_place,
    };
    let sizes_of = |draft: &Draft| {
        if draft.rows.is_empty() {
            draft.sizes.clone()
        } else {
            draft.rows.iter().map(|row| row.size).collect()
        }
    };
    let is_like = |draft: &Draft| {
        (draft.setting.op, draft.setting.nodes, draft.setting.gpus) == (target.op, nodes, gpus)
            && has_settings_of(target, &draft.setting)
            && draft.setting.unusable.is_none()
    };
    let has_size = |draft: &Draft| {
        target.size.is_none_or(|size| {
            sizes_of(draft).into_iter().any(|own| is_near(own, size, &draft.setting))
        })
    };
    let mut fitting: Vec<usize> = (0..drafts.len())
        .filter(|&at| is_like(&drafts[at]) && has_size(&drafts[at]))
        .filter(|&at| drafts[at].figures.with(figures).is_some())
        .collect();
    let is_named = |at: &usize| {
        target.case.is_some()
            && drafts[*at].base == target.case
            && is_like(&drafts[*at])
            && has_size(&drafts[*at])
    };
    // A new threshold takes the place of its case's old target.
    let named: Vec<usize> = (0..drafts.len()).filter(is_named).collect();
    if !named.is_empty() {
        fitting = named;
    } else if fitting.is_empty() {
        // A further target for a case, or one at another size, keeps that case's GPUs and settings.
        let like = drafts.iter().find(|draft| is_like(draft) && has_size(draft)).cloned();
        let unmeasured = drafts.iter().find(|draft| is_like(draft)).map(|like| Draft {
            rows: Vec::new(),
            failure: None,
            error: None,
            logs: Vec::new(),
            repeats: Vec::new(),
            sizes: target.size.into_iter().collect(),
            ..like.clone()
        });
        if let Some(size) = target.size.filter(|_| {
            like.is_none() && drafts.iter().any(|draft| is_like(draft) && !draft.rows.is_empty())
        }) {
            sheet.warn(format!("{source}: no run of {} on {nodes} x {gpus} has the size {size}, so that target is not compared with one", target.op.name()));
        }
        let fresh = like.or(unmeasured).unwrap_or_else(|| {
            let mut fresh = fresh_case(target, (nodes, gpus), source, site, sheet);
            take_settings(target, site, &mut fresh);
            fresh
        });
        fitting.push(drafts.len());
        drafts.push(Draft { figures: Figures::default(), ..fresh });
    }
    for mut at in fitting {
        // A target for one size of several is judged as a case of its own.
        if let Some(size) =
            target.size.filter(|&size| sizes_of(&drafts[at]).into_iter().any(|own| own > size))
        {
            let mut one =
                Draft { sizes: vec![size], figures: Figures::default(), ..drafts[at].clone() };
            one.rows.retain(|row| is_near(row.size, size, &one.setting));
            at = drafts.len();
            drafts.push(one);
        }
        let draft = &mut drafts[at];
        draft.figures = draft.figures.with(figures).unwrap_or(figures);
        if figures.measured.is_some() && draft.rows.is_empty() {
            draft.logs = vec![source.into()];
        }
        if !draft.tables.iter().any(|own| own == source) {
            draft.tables.push(source.into());
        }
    }
}

fn fresh_case(
    target: &TargetRow,
    (nodes, gpus): (usize, usize),
    source: &str,
    site: &KnownCluster,
    sheet: &mut ScenarioDraft,
) -> Draft {
    let size = target.size.or(site.size);
    if size.is_none() {
        sheet.warn(format!(
            "{source}: its targets give no size, so 8 GiB is taken; --size gives one"
        ));
    }
    let mut draft = Draft::new(RunIdentity::new(target.op, nodes, gpus, Vec::new()));
    // Whoever tests part of a node takes the GPUs that have NICs.
    draft.setting.use_gpus = (nodes > 1).then(|| site.gpus_beside_nics(gpus));
    draft.guessed_gpus = true;
    draft.sizes.extend(size);
    draft
}
