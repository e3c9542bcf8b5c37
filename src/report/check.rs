//! Verdicts: the conclusion first, then the figures, then the reasons.

use super::table::{Table, figure, percent, range};
use super::{Page, Render, Report, curves, gather_notes, paragraph, predict, shape, title};
use crate::baseline::Expected;
use crate::check::{Checked, MeasuredVerdict, Need, TargetVerdict};
use crate::units::Bytes;

type Judged<'a> = (&'a Checked, &'a Expected);

impl Render for Report<Checked> {
    fn to_text(&self) -> String {
        let judged: Vec<Judged> =
            self.results.iter().filter_map(|row| Some((row, row.expected.as_ref()?))).collect();
        let mut text = title(&self.name) + &paragraph(&conclusion(&judged), "") + "\n";
        text += &(verdicts(&judged) + "\n" + &mechanisms(&judged) + "\n");
        text.extend(judged.iter().filter_map(|&(row, expected)| reasons(row, expected)));
        for (row, _) in &judged {
            let details = super::fabric::details(&row.prediction);
            text.extend((!details.is_empty()).then(|| format!("{}:\n{details}", label(row))));
            text.extend(row.prediction.explain.iter().map(|explain| {
                format!("{}:\n{}", label(row), predict::explanation(&row.prediction, explain))
            }));
        }
        text + &paragraph(
            &format!(
                "Figures are busbw in GB/s. The range is {}. A measurement under its threshold is slow.",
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
    verdict.map_or("-".into(), |verdict| format!("{verdict:?}").to_lowercase())
}

fn label(row: &Checked) -> String {
    let row = &row.prediction;
    format!("Case {}, {} on {}", row.case, row.op, shape(row.nodes, row.gpus_per_node))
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

pub(super) fn conclusion(judged: &[Judged]) -> String {
    use {MeasuredVerdict::*, TargetVerdict::*};
    let rows = judged.iter().map(|(row, _)| row);
    let targets = counts(
        &[Impossible, Unlikely, Marginal, Safe],
        rows.clone().filter_map(|row| row.target_verdict),
    );
    let measurements = counts(
        &[Failed, Inconsistent, Slow, Mismatch, Healthy],
        rows.clone().filter_map(|row| row.measured_verdict),
    );
    let compared: Vec<bool> = rows.filter_map(|row| row.meets_target).collect();
    let missed = compared.iter().filter(|&&met| !met).count();
    let sentences = [
        (!targets.is_empty()).then(|| format!("Targets: {targets}.")),
        (!measurements.is_empty()).then(|| format!("Measurements: {measurements}.")),
        (!compared.is_empty())
            .then(|| format!("{missed} of {} miss their target.", compared.len())),
    ];
    let text = sentences.into_iter().flatten().collect::<Vec<_>>().join(" ");
    if text.is_empty() {
        "Nothing to judge: that takes a case of two or more GPUs and a size above 0, with a target or a measurement."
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
        "",
        ">measured",
        "",
        ">gap",
        ">threshold",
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
            row.gap_percent.map_or("-".into(), |gap| format!("{gap:+.1}%")),
            figure(row.threshold_gbs),
        ]);
    }
    table.render("")
}

fn mechanisms(judged: &[Judged]) -> String {
    let mut table =
        Table::new(&[">case", ">size", ">predicted", ">range", "algorithm", "bound by", ""]);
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
            format!("{} {}", row.bottleneck.kind, percent(row.bottleneck.utilization)),
            row.bottleneck
                .name
                .trim_start_matches(if row.nodes == 1 { "node 0, " } else { "" })
                .into(),
        ]);
    }
    table.render("")
}

/// Why a target or a measurement is out of line, if one is.
fn reasons(row: &Checked, expected: &Expected) -> Option<String> {
    let (target, measured, bottleneck) =
        (figure(row.target_gbs), figure(row.measured_gbs), &row.prediction.bottleneck);
    let on_target = match row.target_verdict {
        Some(TargetVerdict::Impossible) => Some(format!(
            "The target of {target} is impossible: {}.",
            row.prediction.ceiling_reason
        )),
        Some(TargetVerdict::Unlikely) => Some(format!(
            "The target of {target} is unlikely: healthy clusters reach up to {}, bound by {} ({}).",
            figure(expected.high_gbs),
            bottleneck.kind,
            bottleneck.name
        )),
        _ => None,
    };
    let on_measurement = match row.measured_verdict {
        Some(MeasuredVerdict::Failed) => {
            Some("Its run crashed or gave wrong values, so it has no figure that counts.".into())
        }
        Some(MeasuredVerdict::Inconsistent) => Some(format!(
            "The measured {measured} cannot be, so the log or the description is wrong: {}.",
            row.prediction.ceiling_reason
        )),
        Some(MeasuredVerdict::Mismatch) => Some(format!(
            "The measured {measured} is well above the range; the description probably misses something."
        )),
        Some(MeasuredVerdict::Slow) => Some(format!(
            "The measured {measured} is slow: a healthy cluster gives at least {}.",
            figure(row.threshold_gbs)
        )),
        _ => None,
    };
    let sentences = on_target
        .into_iter()
        .chain(row.needs.as_deref().map(|needs| remedy(row, needs)))
        .chain(on_measurement);
    let body: String = sentences.map(|sentence| paragraph(&sentence, "  ")).collect();
    (!body.is_empty()).then(|| format!("{}:\n{body}\n", label(row)))
}

fn remedy(row: &Checked, needs: &[Need]) -> String {
    let option = |need: &Need| {
        format!(
            "{} (predicted {}, up to {})",
            need.overrides().join(" with "),
            figure(need.busbw_gbs),
            figure(need.high_gbs)
        )
    };
    match needs {
        [] if row.prediction.bottleneck.kind == "channel" && row.target_verdict == Some(TargetVerdict::Unlikely) => {
            "Rails would not help, because NCCL's own thread blocks bind. More of them may: try NCCL_MIN_NCHANNELS or, for sends and receives, NCCL_NCHANNELS_PER_NET_PEER.".into()
        }
        [] if row.prediction.nodes == 1 => "Rails do not help a single node.".into(),
        [] => "No number of rails and no rate would bring it in range.".into(),
        _ => format!("It needs {}.", needs.iter().map(option).collect::<Vec<_>>().join(", or ")),
    }
}
