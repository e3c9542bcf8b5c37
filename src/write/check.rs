//! Verdicts: the conclusion first, then the figures, then the reasons.

use std::collections::BTreeMap;

use super::table::{Table, figure, range, signed};
use super::{
    Page, Render, Report, SHAPE_LEGEND, bottleneck, counted, curves, facts, gather_notes,
    paragraph, predict, shape, title,
};
use crate::ask::baseline::Expected;
use crate::ask::check::{Checked, MeasuredVerdict, Need, Standing, TargetVerdict, Unjudged};
use crate::base::units::{Bytes, whereabouts};
use crate::sim::predict::BottleneckKind;

const MAX_STRETCHES: usize = 3;

type Judged<'a> = (&'a Checked, &'a Expected);

impl Render for Report<Checked> {
    fn to_text(&self) -> String {
        let judged: Vec<Judged> =
            self.results.iter().filter_map(|row| Some((row, row.expected.as_ref()?))).collect();
        let mut text =
            title(&self.name) + &paragraph(&conclusion(&judged, &self.unjudged), "") + "\n";
        text += &(verdicts(&judged) + "\n" + &mechanisms(&judged) + "\n");
        text += &all_reasons(&judged);
        text.extend(self.unjudged.iter().map(|own| paragraph(&format!("{own}."), "") + "\n"));
        // A scenario that states its hardware need not be told it again.
        let from_files =
            |(row, _): &Judged| !where_it_ran(row).is_empty() || row.hangs_on.is_some();
        if judged.iter().any(from_files)
            && self.facts.iter().any(|fact| fact.standing != Standing::Stated)
        {
            text += &(facts::table(&self.facts).render("") + "\n");
        }
        for (row, _) in &judged {
            let details = super::fabric::details(&row.prediction);
            if !details.is_empty() {
                text.push_str(&format!("{}:\n{details}", label(row)));
            }
            text.extend(row.prediction.explain.iter().map(|explain| {
                format!("{}:\n{}", label(row), predict::explanation(&row.prediction, explain))
            }));
        }
        text + &paragraph(
            &format!(
                "Figures are busbw in GB/s, and {SHAPE_LEGEND}. No software can beat the ceiling. {}, so a marginal target is one that they sometimes miss. A measurement under its threshold is slow.",
                self.range_basis
            ),
            "",
        )
    }

    fn page(&self) -> Page {
        let mut page = Page::new(&None, "Check");
        page.code(self.to_text());
        page.add_charts(curves::bandwidth(
            self.results.iter().map(|row| &row.prediction),
            &self.results,
        ));
        page
    }

    fn notes(&self) -> Vec<String> {
        gather_notes(self.results.iter().map(|row| &row.prediction))
    }
}

pub(super) fn word(verdict: Option<impl std::fmt::Debug>) -> String {
    verdict.map_or("-".into(), crate::ask::check::word)
}

/// Its hosts and logs or, with no log, its table; empty if it has none of those.
pub(super) fn where_it_ran(row: &Checked) -> String {
    let logs = row.logs.as_deref().unwrap_or_default();
    whereabouts(
        row.hosts.as_deref().unwrap_or_default(),
        if logs.is_empty() { &row.tables } else { logs },
    )
}

/// The same in brackets, to follow a case's name.
pub(super) fn in_brackets(row: &Checked) -> String {
    Some(where_it_ran(row))
        .filter(|place| !place.is_empty())
        .map_or(String::new(), |place| format!(" ({place})"))
}

/// How many runs were merged and their spread, if there were several.
pub(super) fn repeats(row: &Checked) -> Option<String> {
    let runs = row.runs.filter(|runs| runs.count > 1)?;
    Some(format!("{} runs, {}", runs.count, range(runs.min_gbs, runs.max_gbs)))
}

fn label(row: &Checked) -> String {
    let own = &row.prediction;
    format!(
        "Case {}, {} on {}{}",
        own.case,
        own.op,
        shape(own.nodes, own.gpus_per_node),
        in_brackets(row)
    )
}

/// "2 impossible, 6 marginal", for the verdicts that occur.
fn counts<T: std::fmt::Debug + PartialEq + Copy>(
    order: &[T],
    verdicts: impl Iterator<Item = T> + Clone,
) -> String {
    let counted = order
        .iter()
        .map(|&kind| (verdicts.clone().filter(|verdict| *verdict == kind).count(), kind));
    super::list(
        counted
            .filter(|&(count, _)| count > 0)
            .map(|(count, kind)| format!("{count} {}", word(Some(kind)))),
    )
}

pub(super) fn conclusion(judged: &[Judged], unjudged: &[Unjudged]) -> String {
    use {MeasuredVerdict::*, TargetVerdict::*};
    let rows = judged.iter().map(|(row, _)| row);
    let targets = counts(
        &[Impossible, TargetVerdict::Undecided, Unlikely, Marginal, Safe],
        rows.clone().filter_map(|row| row.target_verdict),
    );
    let measurements = counts(
        &[Failed, Inconsistent, Slow, Unstable, MeasuredVerdict::Undecided, Mismatch, Healthy],
        rows.clone().filter_map(|row| row.measured_verdict),
    );
    let compared: Vec<bool> = rows.filter_map(|row| row.meets_target).collect();
    let missed = compared.iter().filter(|&&met| !met).count();
    let sentences = [
        (!targets.is_empty()).then(|| format!("Targets: {targets}.")),
        (!measurements.is_empty()).then(|| format!("Measurements: {measurements}.")),
        (!compared.is_empty())
            .then(|| format!("{missed} of {} measurements miss their target.", compared.len())),
        (!unjudged.is_empty())
            .then(|| format!("{} could not be judged.", counted(unjudged.len(), "more case"))),
    ];
    let text = sentences.into_iter().flatten().collect::<Vec<_>>().join(" ");
    if text.is_empty() {
        "There is nothing to judge. A case needs a target or a measurement, two or more GPUs, and a size above 0."
            .into()
    } else {
        text
    }
}

fn verdicts(judged: &[Judged]) -> String {
    let mut table = Table::new(&[
        ">case",
        "op",
        "GPUs",
        ">ceiling",
        ">target",
        "verdict",
        ">measured",
        "verdict",
        ">vs target",
        ">threshold",
        "median of",
        "hosts and logs",
    ]);
    for (row, expected) in judged {
        table.row([
            row.prediction.case.to_string(),
            row.prediction.op.clone(),
            shape(row.prediction.nodes, row.prediction.gpus_per_node),
            figure(expected.ceiling_gbs),
            figure(row.target_gbs),
            word(row.target_verdict),
            figure(row.measured_gbs),
            word(row.measured_verdict),
            row.gap_percent.map_or("-".into(), signed),
            figure(row.threshold_gbs),
            repeats(row).unwrap_or_default(),
            where_it_ran(row),
        ]);
    }
    table.without_blank_columns().render("")
}

fn mechanisms(judged: &[Judged]) -> String {
    let mut table = Table::new(&[
        ">case",
        ">size",
        ">predicted",
        ">range",
        "algorithm",
        "limited by",
        "busiest part",
    ]);
    for (Checked { prediction: row, .. }, expected) in judged {
        table.row([
            row.case.to_string(),
            if expected.statistic == "largest" {
                Bytes(row.size_bytes).to_string()
            } else {
                expected.statistic.clone()
            },
            figure(expected.busbw_gbs),
            range(expected.low_gbs, expected.high_gbs),
            format!("{} {}", row.algorithm, row.protocol),
            bottleneck::cell(&row.bottleneck),
            row.bottleneck
                .name
                .trim_start_matches(if row.nodes == 1 { "node 0, " } else { "" })
                .into(),
        ]);
    }
    table.render("")
}

/// Runs that are undecided for one reason are told together.
fn all_reasons(judged: &[Judged]) -> String {
    let shared_uncertainty = |row: &Checked| {
        let is_all =
            row.measured_verdict == Some(MeasuredVerdict::Undecided) && row.target_gbs.is_none();
        is_all.then(|| facts::uncertainty(row, "measurement"))
    };
    let mut alike = BTreeMap::<String, Vec<usize>>::new();
    for (row, _) in judged {
        if let Some(uncertainty) = shared_uncertainty(row) {
            alike.entry(uncertainty).or_default().push(row.prediction.case);
        }
    }
    let told = |&(row, expected): &Judged| match shared_uncertainty(row) {
        Some(uncertainty) if alike[&uncertainty].len() > 1 => {
            let cases = &alike[&uncertainty];
            (cases[0] == row.prediction.case).then(|| {
                let heading = paragraph(&format!("Cases {}:", super::list(cases)), "");
                heading
                    + &paragraph(&format!("Each measurement is undecided: {uncertainty}"), "  ")
                    + "\n"
            })
        }
        _ => reasons(row, expected),
    };
    judged.iter().filter_map(told).collect()
}

/// Why a target or a measurement is out of line, if one is.
fn reasons(row: &Checked, expected: &Expected) -> Option<String> {
    let target = figure(row.target_gbs);
    let on_target = match row.target_verdict {
        Some(TargetVerdict::Impossible) => Some(format!(
            "The target of {target} is impossible: {}.",
            row.prediction.ceiling_reason
        )),
        Some(TargetVerdict::Unlikely) => Some(format!(
            "The target of {target} is unlikely: healthy clusters reach up to {}, limited by {}.",
            figure(expected.high_gbs),
            bottleneck::phrase(&row.prediction.bottleneck.kind)
        )),
        Some(TargetVerdict::Undecided) => Some(format!(
            "The target of {target} is undecided: {}",
            facts::uncertainty(row, "target")
        )),
        _ => None,
    };
    let on_measurement = on_measurement(row);
    let sentences = on_target
        .into_iter()
        .chain(row.needs.as_deref().map(|needs| remedy(row, needs)))
        .chain(on_measurement);
    let body: String = sentences.map(|sentence| paragraph(&sentence, "  ")).collect();
    (!body.is_empty()).then(|| format!("{}:\n{body}\n", label(row)))
}

/// Why a measurement is not healthy, if it is not.
pub(super) fn on_measurement(row: &Checked) -> Option<String> {
    let measured = figure(row.measured_gbs);
    let threshold = figure(row.threshold_gbs);
    let stretches = row
        .slow_sizes
        .iter()
        .take(MAX_STRETCHES)
        .map(|own| format!("{} {own}.", own.log.as_deref().unwrap_or("The run")));
    let stretches = Vec::from_iter(stretches).join(" ");
    let passes = |gbs: Option<f64>| gbs >= row.threshold_gbs;
    let on_figure = match row.measured_verdict? {
        MeasuredVerdict::Slow if passes(row.measured_gbs) => {
            format!("The measured {measured} passes, but the run is slow at smaller sizes.")
        }
        MeasuredVerdict::Unstable if passes(row.runs.map(|runs| runs.min_gbs)) => {
            "The runs are unstable.".into()
        }
        MeasuredVerdict::Healthy => return None,
        MeasuredVerdict::Failed => format!(
            "The run failed, so it has no figure that counts: {}.",
            row.failure.as_ref()?.trim_end_matches('.')
        ),
        MeasuredVerdict::Inconsistent => format!(
            "The measured {} is above the ceiling, so the log or the scenario is wrong: {}.",
            figure(row.runs?.max_gbs),
            row.prediction.ceiling_reason
        ),
        MeasuredVerdict::Mismatch => format!(
            "The measured {measured} is well above the range, so the hardware or the settings are probably better than the scenario says."
        ),
        MeasuredVerdict::Slow => format!(
            "The measured {measured} is slow: a healthy cluster gives at least {threshold}."
        ),
        MeasuredVerdict::Unstable => format!(
            "The runs are unstable: the median of {} is {measured}, but the slowest gives {}. The threshold of {threshold} is missed in {}.",
            row.runs?.count,
            figure(row.runs?.min_gbs),
            whereabouts(&[], &row.slow_logs)
        ),
        MeasuredVerdict::Undecided => {
            format!(
                "The measured {measured} is undecided: {}",
                facts::uncertainty(row, "measurement")
            )
        }
    };
    Some(format!("{on_figure} {stretches}").trim_end().into())
}

/// Whether its target is out of reach only because SHARP is off.
pub(super) fn needs_only_sharp(row: &Checked) -> bool {
    row.needs.iter().flatten().any(|need| need.upgrade.adds_sharp)
}

fn remedy(row: &Checked, needs: &[Need]) -> String {
    let option = |need: &Need| {
        format!(
            "{} (predicted {}, and up to {} on the best clusters)",
            need.overrides().join(" with "),
            figure(need.busbw_gbs),
            figure(need.high_gbs)
        )
    };
    match needs {
        [] if row.prediction.bottleneck.is(BottleneckKind::Channel) && row.target_verdict == Some(TargetVerdict::Unlikely) => {
            "More rails would not help. More channels may: try NCCL_MIN_NCHANNELS or, for alltoall and sendrecv, NCCL_NCHANNELS_PER_NET_PEER.".into()
        }
        [] if row.prediction.nodes == 1 => "Rails do not help a single node.".into(),
        [] => "Neither more rails, faster rails nor more uplinks would reach this target.".into(),
        [first, ..] if needs_only_sharp(row) => format!("That holds only while SHARP is off. With it, the target is within reach: set {}.", option(first)),
        _ => format!("To reach this target takes {}.", needs.iter().map(option).collect::<Vec<_>>().join(", or ")),
    }
}
