//! Matches runs and targets to cases. What matches none becomes one.

use statrs::statistics::{Data, Median};

use super::draft::{Draft, Figures, Setting};
use super::found::{Bus, Found, Row, Run, Target};
use super::lists::grouped;
use super::sheet::{Sheet, quoted};
use crate::error::{Error, Result, excerpt, folded};
use crate::operation::Op;
use crate::scenario::MAX_SIZE;
use crate::units::Bytes;

/// What is known of the node on which the runs were made.
pub struct Site {
    pub gpus: usize,
    /// Of its GPUs, in order; empty if they are not known.
    pub buses: Vec<Bus>,
    pub beside_nics: Vec<usize>,
    /// For a target that gives none.
    pub size: Option<Bytes>,
}

/// With `merge`, repeated runs count by their median.
pub fn gather(
    mut drafts: Vec<Draft>,
    files: &[Found],
    site: &Site,
    merge: bool,
    sheet: &mut Sheet,
) -> Result<Vec<Draft>> {
    let runs = files.iter().flat_map(|found| found.runs.iter().map(move |run| (found, run)));
    let runs = runs.filter_map(|(found, run)| of_run(run, found, site, sheet)).enumerate();
    let key = |place: usize, run: &Draft| {
        (run.setting.clone(), if merge && run.failure.is_none() { 0 } else { place + 1 })
    };
    let written = drafts.clone();
    for (_, repeats) in grouped(runs.map(|(place, run)| (key(place, &run), run))) {
        let run = median(repeats);
        let mut fitting: Vec<usize> =
            (0..written.len()).filter(|&case| fits(&written[case], &run)).collect();
        let unshared = |case: &Draft| {
            case.setting
                .env
                .keys()
                .chain(run.setting.env.keys())
                .filter(|name| {
                    case.setting.env.contains_key(*name) != run.setting.env.contains_key(*name)
                })
                .count()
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
    for (found, target) in
        files.iter().flat_map(|found| found.targets.iter().map(move |target| (found, target)))
    {
        add_target(&mut drafts, target, &found.source, site, sheet)
            .map_err(|error| error.at(&found.source))?;
    }
    Ok(drafts)
}

fn of_run(run: &Run, found: &Found, site: &Site, sheet: &mut Sheet) -> Option<Draft> {
    let source = excerpt(&found.source);
    let ranks = run.ranks.unwrap_or_else(|| {
        sheet.warn(format!("{source}: a run does not show its ranks, and is taken to be on one whole node; give its whole output"));
        site.gpus
    });
    let nodes = run.nodes.unwrap_or(if run.hosts.is_empty() {
        ranks.div_ceil(site.gpus)
    } else {
        run.hosts.len()
    });
    if !ranks.is_multiple_of(nodes) || ranks / nodes > site.gpus {
        sheet.warn(format!("{source}: a run is left out, because its {ranks} ranks are not spread evenly over {nodes} nodes of {} GPUs", site.gpus));
        return None;
    } else if run.hosts.is_empty() && run.nodes.is_none() && run.ranks > Some(1) {
        sheet.warn(format!(
            "{source}: its hosts are not listed, so {ranks} ranks are taken as {nodes} x {}",
            ranks / nodes
        ));
    }
    // Visible devices are numbered from 0, whichever they are, so only their buses tell.
    let by_bus = |bus: Option<Bus>| {
        bus.and_then(|bus| {
            site.buses
                .iter()
                .position(|own| *own == bus || (bus.domain == 0 && own.number == bus.number))
        })
    };
    let mut use_gpus: Vec<usize> =
        run.devices.iter().map_while(|device| by_bus(device.1)).collect();
    use_gpus.sort();
    use_gpus.dedup();
    let mut keys = Vec::new();
    keys.extend(run.data_type.as_ref().map(|name| ("dtype", quoted(name))));
    keys.extend(run.operator.as_ref().map(|name| ("redop", quoted(name))));
    keys.extend(run.library.map(|name| ("set", format!("{{ library.name = {} }}", quoted(name)))));
    let env = found.log.as_ref().map(|log| log.env.clone()).unwrap_or_default();
    let (gpus, op) = (ranks / nodes, run.op);
    let setting = Setting {
        op,
        nodes,
        gpus,
        use_gpus: run.gpus.clone().or(Some(use_gpus).filter(|list| list.len() == gpus)),
        hosts: run.hosts.clone(),
        env,
        keys,
    };
    let sizes = run.largest.filter(|&size| size <= MAX_SIZE).into_iter().collect();
    Some(Draft {
        rows: run.rows.clone(),
        has_run: true,
        failure: run.failure.clone(),
        sizes,
        ..Draft::new(setting, &found.source)
    })
}

fn median(mut repeats: Vec<Draft>) -> Draft {
    if repeats.len() > 1 {
        let mut by_size =
            grouped(repeats.iter().flat_map(|run| &run.rows).map(|&row| (row.size, row)));
        by_size.sort_by_key(|(size, _)| *size);
        let middle = |times: Vec<f64>| (!times.is_empty()).then(|| Data::new(times).median());
        let row = |(size, rows): (Bytes, Vec<Row>)| {
            let in_place_us = middle(rows.iter().filter_map(|row| row.in_place_us).collect());
            Some(Row {
                size,
                time_us: middle(rows.iter().map(|row| row.time_us).collect())?,
                in_place_us,
            })
        };
        repeats[0].sources = repeats.iter().flat_map(|run| run.sources.clone()).collect();
        repeats[0].rows = by_size.into_iter().filter_map(row).collect();
    }
    repeats.swap_remove(0)
}

/// nccl-tests rounds a size down to whole blocks.
fn is_near(printed: Bytes, asked: Bytes, setting: &Setting) -> bool {
    printed <= asked
        && asked.0 - printed.0
            < (16 * setting.nodes * setting.gpus).min(1 + asked.0 as usize / 8) as u64
}

fn fits(case: &Draft, run: &Draft) -> bool {
    let (own, its) = (&case.setting, &run.setting);
    let sorted = |list: &[String]| list.iter().cloned().collect::<std::collections::BTreeSet<_>>();
    let has_size = |&size: &Bytes| run.rows.iter().any(|row| is_near(row.size, size, its));
    (own.op, own.nodes, own.gpus) == (its.op, its.nodes, its.gpus)
        && its.use_gpus.as_ref().is_none_or(|gpus| {
            gpus.iter().all(|gpu| own.use_gpus.iter().any(|list| list.contains(gpu)))
        })
        && (own.hosts.is_empty()
            || its.hosts.is_empty()
            || sorted(&own.hosts) == sorted(&its.hosts))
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
    run.setting.keys.retain(|(key, _)| *key != "set");
    Draft {
        base: case.base,
        sizes: if case.sizes.is_empty() { run.sizes } else { case.sizes.clone() },
        ..run
    }
}

/// The nodes, and the GPUs on each.
fn shape(target: &Target, site: &Site, source: &str, sheet: &mut Sheet) -> Result<(usize, usize)> {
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
        (_, gpus) => Err(Error::bad_input(format!(
            "a row's {} GPUs do not fit nodes of {}",
            gpus.unwrap_or(0),
            site.gpus
        ))),
    }
}

fn add_target(
    drafts: &mut Vec<Draft>,
    target: &Target,
    source: &str,
    site: &Site,
    sheet: &mut Sheet,
) -> Result<()> {
    let (nodes, gpus) = shape(target, site, source, sheet)?;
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
            sizes: target.size.into_iter().collect(),
            ..like.clone()
        });
        if let Some(size) = target.size.filter(|_| {
            like.is_none() && drafts.iter().any(|draft| is_like(draft) && !draft.rows.is_empty())
        }) {
            sheet.warn(format!("{source}: no run of {} on {nodes} x {gpus} has the size {size}, so that target is not compared with one", target.op.name()));
        }
        let fresh = like.or(unmeasured).unwrap_or_else(|| {
            fresh_case(target.op, (nodes, gpus), target.size.or(site.size), source, site, sheet)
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
        draft
            .sources
            .extend((!draft.sources.iter().any(|own| own == source)).then(|| source.into()));
    }
    Ok(())
}

fn fresh_case(
    op: Op,
    (nodes, gpus): (usize, usize),
    size: Option<Bytes>,
    source: &str,
    site: &Site,
    sheet: &mut Sheet,
) -> Draft {
    if size.is_none() {
        sheet.warn(format!(
            "{source}: its targets give no size, so 8 GiB is taken; --size gives one"
        ));
    }
    // Whoever tests part of a node takes the GPUs that have NICs.
    let mut use_gpus: Vec<usize> = (0..site.gpus).collect();
    use_gpus.sort_by_key(|gpu| nodes > 1 && !site.beside_nics.contains(gpu));
    use_gpus.truncate(gpus);
    use_gpus.sort();
    let setting = Setting {
        op,
        nodes,
        gpus,
        use_gpus: Some(use_gpus),
        hosts: Vec::new(),
        env: Default::default(),
        keys: Vec::new(),
    };
    Draft { sizes: size.into_iter().collect(), guessed_gpus: true, ..Draft::new(setting, source) }
}
