//! The decision page: the conclusion and one picture of it, then five questions, then what they rest on.

use std::collections::{BTreeMap, BTreeSet};

use super::chart::{Chart, TargetRow};
use super::check::{
    conclusion, in_brackets, needs_only_sharp, on_measurement, repeats, where_it_ran, word,
};
use super::page::Page;
use super::table::{Table, figure, range};
use super::{
    Render, SHAPE_LEGEND, and_list, bottleneck, curves, diagnose, facts, gather_notes, list, shape,
};
use crate::ask::baseline::Expected;
use crate::ask::check::{Checked, MeasuredVerdict, TargetVerdict};
use crate::ask::decide::{Alternative, Decision};
use crate::ask::diagnose::Advice;
use crate::base::units::trimmed;
use crate::model::cause::CauseKind;

/// Tables and lists show this many cases. The sentences count all.
const MAX_CASES: usize = 40;
/// The picture shows this many.
const MAX_DRAWN: usize = 200;
/// Of what other hardware changes, the largest few are told.
const MAX_MOVES: usize = 4;
/// A smaller change is within the model's error.
const NOTICEABLE_PERCENT: f64 = 10.0;

type Judged<'a> = (&'a Checked, &'a Expected);

pub(super) fn name(row: &Checked) -> String {
    format!(
        "{} on {}",
        row.prediction.op,
        shape(row.prediction.nodes, row.prediction.gpus_per_node)
    )
}

/// The first few that differ. Runs on different hosts give the same words.
fn distinct(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    texts.filter(|text| seen.insert(text.clone())).take(MAX_CASES).collect()
}

fn change(new: f64, old: f64) -> String {
    format!("{:+.0}%", (100.0 * (new / old - 1.0)).round() + 0.0)
}

/// How much a case could gain at its ceiling, in percent.
fn headroom(&(row, expected): &Judged) -> f64 {
    100.0 * (expected.ceiling_gbs / row.measured_gbs.unwrap_or(expected.busbw_gbs) - 1.0).max(0.0)
}

impl Alternative {
    fn of(&self, row: &Checked) -> Option<&Expected> {
        let place = self.expected.binary_search_by_key(&row.prediction.case, |own| own.0).ok()?;
        Some(&self.expected[place].1)
    }

    fn out_of_range(&self, judged: &[Judged]) -> usize {
        let is_short = |(row, now): &&Judged| {
            let Some((target, new)) = row.target_gbs.zip(self.of(row)) else { return false };
            // What is within reach today, by a run or by the model, stays so unless this costs it speed.
            let is_in_reach =
                matches!(row.target_verdict, Some(TargetVerdict::Marginal | TargetVerdict::Safe));
            let loss_percent = 100.0 * (1.0 - new.busbw_gbs / now.busbw_gbs);
            new.high_gbs < target && (!is_in_reach || loss_percent > NOTICEABLE_PERCENT)
        };
        judged.iter().filter(is_short).count()
    }

    /// A clause, if some targets stay out of range.
    fn shortfall(&self, judged: &[Judged]) -> String {
        match self.out_of_range(judged) {
            0 => String::new(),
            count => format!(", which leaves {count} of the targets out of range"),
        }
    }

    /// What it changes, and what that does to the targets that are out of range.
    fn in_words(&self, judged: &[Judged]) -> String {
        let moved = |&(row, now): &Judged| {
            let new = self.of(row)?.busbw_gbs;
            let now = now.busbw_gbs;
            let percent = 100.0 * (new / now - 1.0).abs();
            (percent > NOTICEABLE_PERCENT).then(|| {
                (percent, format!("{} goes to {new:.1} ({})", name(row), change(new, now)))
            })
        };
        let mut moves: Vec<(f64, String)> = judged.iter().filter_map(moved).collect();
        moves.sort_by(|a, b| b.0.total_cmp(&a.0));
        let moves = match distinct(moves.into_iter().map(|own| own.1)) {
            none if none.is_empty() => format!("no gain or loss of over {NOTICEABLE_PERCENT}%"),
            moves => list(moves.iter().take(MAX_MOVES)),
        };
        let targets = match self.out_of_range(judged) {
            _ if judged.iter().all(|(row, _)| row.target_gbs.is_none()) => String::new(),
            0 => " Every target is then in range.".into(),
            count => format!(" That leaves {count} of the targets out of range."),
        };
        format!("{}: {moves}.{targets}", self.name)
    }
}

impl Decision {
    fn judged(&self) -> Vec<Judged<'_>> {
        self.results
            .iter()
            .filter_map(|row| Some((row, row.expected.as_ref().filter(|own| own.busbw_gbs > 0.0)?)))
            .collect()
    }

    fn ways_forward(&self, judged: &[Judged]) -> String {
        let is = |verdict| judged.iter().any(|(row, _)| row.target_verdict == Some(verdict));
        let measured =
            |verdict| judged.iter().any(|(row, _)| row.measured_verdict == Some(verdict));
        let is_short = is(TargetVerdict::Impossible) || is(TargetVerdict::Unlikely);
        let accept = "accept the hardware with the thresholds below";
        if [MeasuredVerdict::Slow, MeasuredVerdict::Unstable, MeasuredVerdict::Failed]
            .into_iter()
            .any(measured)
        {
            " Fix the cluster before accepting it.".into()
        } else if measured(MeasuredVerdict::Undecided) || is(TargetVerdict::Undecided) {
            " Some verdicts depend on hardware that was guessed, so settle those before deciding."
                .into()
        } else if measured(MeasuredVerdict::Inconsistent) {
            " A measurement beats its ceiling, so correct the scenario or the log before deciding."
                .into()
        } else if let Some(upgrade) = &self.upgrade {
            let name = &upgrade.name;
            let rest = upgrade.shortfall(judged);
            format!(
                " Tuning alone cannot reach every target. Either upgrade to {name}{rest}, or {accept}."
            )
        } else if is_short {
            format!(" More rails would not close the gap: {accept}.")
        } else if is(TargetVerdict::Marginal) {
            " Healthy clusters will sometimes miss the marginal targets; the thresholds below allow for that.".into()
        } else {
            String::new()
        }
    }

    fn verdicts(&self, judged: &[Judged]) -> Table {
        let upgraded = self.upgrade.as_ref().map(|own| format!(">with {}", own.name));
        let headings = [
            "case",
            ">target",
            "verdict",
            ">measured",
            "verdict",
            "target met?",
            ">ceiling",
            ">predicted",
            ">90% range",
            ">new threshold",
        ];
        let headings =
            headings.into_iter().chain(upgraded.as_deref()).chain(["median of", "hosts and logs"]);
        let mut table = Table::new(&headings.collect::<Vec<_>>());
        for &(row, expected) in judged {
            let cells = [
                format!("{}. {}", row.prediction.case, name(row)),
                figure(row.target_gbs),
                word(row.target_verdict),
                figure(row.measured_gbs),
                word(row.measured_verdict),
                row.meets_target.map_or("-", |met| if met { "met" } else { "missed" }).into(),
                figure(expected.ceiling_gbs),
                figure(expected.busbw_gbs),
                range(expected.low_gbs, expected.high_gbs),
                figure(row.threshold_gbs),
            ];
            let upgraded =
                self.upgrade.iter().map(|own| figure(own.of(row).map(|new| new.busbw_gbs)));
            table.row(
                cells
                    .into_iter()
                    .chain(upgraded)
                    .chain([repeats(row).unwrap_or_default(), where_it_ran(row)]),
            );
        }
        table.without_blank_columns()
    }

    /// Every target; and of the other cases, as many as the table shows.
    fn picture(judged: &[Judged], shown: &[Judged]) -> Option<Chart> {
        let is_drawn = |own: &&Judged| {
            own.0.target_gbs.is_some()
                || shown.iter().any(|other| other.0.prediction.case == own.0.prediction.case)
        };
        let row = |&(row, expected): &Judged| TargetRow {
            name: format!("{}. {}", row.prediction.case, name(row)),
            ceiling: expected.ceiling_gbs,
            range: [expected.low_gbs, expected.high_gbs],
            target: row.target_gbs,
            measured: row.measured_gbs,
        };
        let rows: Vec<TargetRow> =
            judged.iter().filter(is_drawn).take(MAX_DRAWN).map(row).collect();
        (!rows.is_empty()).then_some(Chart::Targets(rows))
    }

    fn targets(&self, page: &mut Page, judged: &[Judged]) {
        page.heading("Are the targets possible, and what hardware do they imply?");
        let reason = |&(row, expected): &Judged| {
            let needs = row
                .needs
                .iter()
                .flatten()
                .next()
                .map_or(String::new(), |need| format!(" It needs {}.", need.upgrade));
            match row.target_verdict? {
                TargetVerdict::Impossible => Some(format!(
                    "{} for {} is impossible: {}.{needs}",
                    figure(row.target_gbs),
                    name(row),
                    row.prediction.ceiling_reason
                )),
                TargetVerdict::Unlikely => Some(format!(
                    "{} for {} is unlikely: healthy clusters reach up to {}.{needs}",
                    figure(row.target_gbs),
                    name(row),
                    figure(expected.high_gbs)
                )),
                TargetVerdict::Undecided => Some(format!(
                    "{} for {} is undecided: {}",
                    figure(row.target_gbs),
                    name(row),
                    facts::uncertainty(row, "target")
                )),
                _ => None,
            }
        };
        let reasons = distinct(judged.iter().filter_map(reason));
        let marginal = judged
            .iter()
            .filter(|(row, _)| row.target_verdict == Some(TargetVerdict::Marginal))
            .count();
        let sentences = [
            judged.iter().all(|(row, _)| row.target_gbs.is_none()).then(|| "No target was given.".to_owned()),
            (reasons.is_empty() && judged.iter().any(|(row, _)| row.target_gbs.is_some())).then(|| "Every target is within reach of this hardware.".into()),
            self.upgrade.as_ref().map(|own| format!("Together they imply {}{}.", own.name, own.shortfall(judged))),
            (marginal > 0).then(|| format!("A healthy cluster may miss the marginal targets, of which there are {marginal}.")),
        ];
        page.list(reasons);
        page.text(sentences.into_iter().flatten().collect::<Vec<_>>().join(" "));
    }

    fn thresholds(&self, page: &mut Page) {
        page.heading("If we accept this hardware, what should the thresholds be?");
        let losses = self.baseline.results.iter().map(|row| row.detects_loss_percent);
        let passes: Vec<bool> = self.baseline.results.iter().filter_map(|row| row.passes).collect();
        let measured = if passes.is_empty() {
            String::new()
        } else {
            format!(
                " {} of {} measurements pass them.",
                passes.iter().filter(|&&own| own).count(),
                passes.len()
            )
        };
        let [least, most] = [f64::min, f64::max]
            .map(|pick| format!("{:.0}%", losses.clone().reduce(pick).unwrap_or(0.0)));
        let losses = if least == most {
            format!("a loss of {least} or more")
        } else {
            format!("a loss of {least} in the tightest case and {most} in the loosest")
        };
        if !self.baseline.results.is_empty() {
            page.text(format!(
                "Use the new thresholds in the table above. A healthy cluster fails one or more of them about {}% of the time, and they catch {losses}.{measured}",
                trimmed(100.0 * self.baseline.false_reject, 2)
            ));
        }
        page.list(self.baseline.withheld_in_words());
    }

    /// For each operation, its case on most GPUs that crosses the network.
    fn widest<'a>(judged: &[Judged<'a>]) -> Vec<Judged<'a>> {
        let mut by_op = BTreeMap::<&str, Judged>::new();
        let ranks = |own: &Judged| own.0.prediction.nodes * own.0.prediction.gpus_per_node;
        for own in judged.iter().filter(|own| own.0.prediction.nodes > 1) {
            by_op
                .entry(&own.0.prediction.op)
                .and_modify(|most| *most = if ranks(own) > ranks(most) { *own } else { *most })
                .or_insert(*own);
        }
        by_op.into_values().collect()
    }

    /// What the best fabric would add to a case, in percent.
    fn fabric_gain(&self, &(row, expected): &Judged) -> Option<f64> {
        let best = self.on_best_fabric.as_ref()?.of(row)?;
        Some((100.0 * (best.busbw_gbs / expected.busbw_gbs - 1.0)).max(0.0))
    }

    fn fabric(&self, page: &mut Page, judged: &[Judged], widest: &[Judged]) {
        page.heading("Is anything low, and would routing or congestion explain it?");
        let amiss = judged.iter().filter_map(|(row, _)| {
            Some(format!("{}{}: {}", name(row), in_brackets(row), on_measurement(row)?))
        });
        let standing = |own @ &(row, expected): &Judged| {
            let standing = match row.measured_gbs.filter(|_| row.failure.is_none()) {
                Some(gbs) => format!(
                    "is {}, at {:.0}% of the prediction and {:.0}% of the ceiling{}",
                    word(row.measured_verdict),
                    100.0 * gbs / expected.busbw_gbs,
                    100.0 * gbs / expected.ceiling_gbs,
                    if gbs > expected.high_gbs && gbs <= expected.ceiling_gbs {
                        ". That is above the range, so it may have had a setting that no file shows"
                    } else {
                        ""
                    }
                ),
                None => "has no measurement".into(),
            };
            let best = self.fabric_gain(own).map(|gain| {
                let gain = if gain < 0.05 { "nothing".into() } else { format!("{gain:.1}%") };
                format!(" In simulation, a non-blocking fabric with adaptive routing gains {gain} over the one described.")
            });
            let ecmp = self.under_ecmp.as_ref().and_then(|ecmp| ecmp.of(row)).map(|new| {
                if (new.busbw_gbs / expected.busbw_gbs - 1.0).abs() < 0.005 {
                    return " Plain ECMP would change nothing.".into();
                }
                format!(
                    " Plain ECMP would give {:.1} ({}).",
                    new.busbw_gbs,
                    change(new.busbw_gbs, expected.busbw_gbs)
                )
            });
            format!(
                "{}{} {standing}. It is limited by {}.{}{}",
                name(row),
                in_brackets(row),
                bottleneck::phrase(&row.prediction.bottleneck.kind),
                best.unwrap_or_default(),
                ecmp.unwrap_or_default()
            )
        };
        page.list(distinct(amiss).into_iter().chain(widest.iter().map(standing)));
    }

    /// The settings that would beat what was measured, best first, each with its case and its gain in percent.
    fn worth_trying<'a>(&'a self, judged: &[Judged<'a>]) -> Vec<(&'a Advice, &'a Checked, f64)> {
        let mut found = Vec::new();
        for advice in self.diagnosis.iter().flat_map(|own| &own.advice) {
            let Some(&(row, expected)) =
                judged.iter().find(|own| own.0.prediction.case == advice.case)
            else {
                continue;
            };
            let gain = 100.0
                * (advice.busbw_gbs / row.measured_gbs.unwrap_or(0.0).max(expected.busbw_gbs)
                    - 1.0);
            if gain > NOTICEABLE_PERCENT {
                found.push((advice, row, gain));
            }
        }
        found.sort_by(|a, b| b.2.total_cmp(&a.2));
        found
    }

    fn open_questions(&self, page: &mut Page, judged: &[Judged], widest: &[Judged]) {
        page.heading("What should we measure next, and what should we stop tuning?");
        let mut table = Table::new(&["team", "open question", "the most it could gain"]);
        let mut ask =
            |team: &str, question: String, gain: String| table.row([team.into(), question, gain]);
        let impossible = judged
            .iter()
            .filter(|own| own.0.target_verdict == Some(TargetVerdict::Impossible))
            .map(|own| name(own.0));
        let impossible = distinct(impossible);
        if !impossible.is_empty() {
            ask(
                "Vendor",
                format!(
                    "On how many rails, and at what rate, were the targets for {} measured?",
                    list(&impossible)
                ),
                "-".into(),
            );
        }
        for command in
            distinct(judged.iter().filter_map(|own| own.0.settled_by.clone())).iter().take(3)
        {
            ask(
                "Systems",
                format!("What does `{command}` show? That would settle the undecided verdicts."),
                "-".into(),
            );
        }
        for cause in self
            .diagnosis
            .iter()
            .flat_map(|own| &own.causes)
            .filter(|own| !own.is(CauseKind::OtherHardware))
            .take(3)
        {
            let is_of_fabric = cause.kind().is_some_and(CauseKind::is_of_fabric);
            ask(
                if is_of_fabric { "Network" } else { "Systems" },
                match cause.evidence.first().filter(|_| cause.proven) {
                    Some(evidence) => {
                        format!(
                            "A log proves that {} ({evidence}). Why?",
                            diagnose::statement(&cause.cause)
                        )
                    }
                    None => format!(
                        "Could it be that {} ({})? {}",
                        diagnose::statement(&cause.cause),
                        cause.place,
                        diagnose::next_step(cause)
                    ),
                },
                format!("{:.0}%", cause.gain_percent),
            );
        }
        for own in widest {
            if let Some(gain) = self.fabric_gain(own).filter(|&gain| gain > NOTICEABLE_PERCENT) {
                ask(
                    "Network",
                    format!(
                        "Can {} have more uplinks, adaptive routing or closer nodes?",
                        name(own.0)
                    ),
                    format!("{gain:.0}%"),
                );
            }
        }
        let advice = self.worth_trying(judged);
        for (advice, row, gain) in advice.iter().take(2) {
            let still_short = if row.target_gbs > Some(advice.busbw_gbs) {
                ", which is still short of its target"
            } else {
                ""
            };
            let question = format!(
                "Try {} on {}: it should give {}{still_short}.",
                diagnose::settings(advice),
                name(row),
                figure(advice.busbw_gbs)
            );
            ask("Software", question, format!("{gain:.0}%"));
        }
        page.table(table);
        let is_sound = |own| matches!(own, MeasuredVerdict::Healthy | MeasuredVerdict::Mismatch);
        // Nobody is told both to try a setting on a case and to stop tuning it.
        let can_gain = |row: &Checked| advice.iter().any(|own| name(own.1) == name(row));
        let is_amiss = |row: &Checked| {
            judged
                .iter()
                .any(|own| name(own.0) == name(row) && !own.0.measured_verdict.is_none_or(is_sound))
        };
        let done = || judged.iter().filter(|own| !can_gain(own.0) && !is_amiss(own.0));
        let hopeless = distinct(
            done()
                .filter(|own| own.0.target_verdict == Some(TargetVerdict::Impossible))
                .filter(|own| !needs_only_sharp(own.0))
                .map(|own| name(own.0)),
        );
        let near_ceiling = done()
            .filter(|own| own.0.measured_verdict.is_some() && !needs_only_sharp(own.0))
            .filter(|own| headroom(own) < NOTICEABLE_PERCENT);
        let near_ceiling =
            distinct(near_ceiling.map(|own| name(own.0)).filter(|own| !hopeless.contains(own)));
        let reasons = [
            (hopeless, "no setting reaches the target"),
            (near_ceiling, "within a tenth of the ceiling"),
        ];
        for (names, why) in reasons.iter().filter(|own| !own.0.is_empty()) {
            page.text(format!("Stop tuning {} ({why}).", and_list(names)));
        }
        if !self.tried.is_empty() {
            page.text(format!(
                "These settings were already tried, so they are not suggested: {}.",
                list(&self.tried)
            ));
        }
    }
}

impl Render for Decision {
    fn page(&self) -> Page {
        let mut page = Page::new(&self.hardware.name, "Acceptance check");
        let judged = self.judged();
        page.lead(conclusion(&judged, &self.unjudged) + &self.ways_forward(&judged));
        let mut shown = judged.clone();
        if judged.len() > MAX_CASES {
            shown.sort_by_key(|(row, _)| (!row.fails(), row.needs.is_none()));
            shown.truncate(MAX_CASES);
        }
        page.add_charts(Self::picture(&judged, &shown));
        if shown.len() < judged.len() {
            page.text(format!(
                "{MAX_CASES} of {} cases are shown, those that fail first.",
                judged.len()
            ));
        }
        page.table(self.verdicts(&shown));
        page.list(self.unjudged.iter().take(MAX_CASES).map(|own| format!("{own}.")));
        page.text(format!("Figures are nccl-tests' busbw in GB/s, and {SHAPE_LEGEND}. No software can beat the ceiling."));
        self.targets(&mut page, &judged);
        self.thresholds(&mut page);
        let widest = Self::widest(&judged);
        if !self.alternatives.is_empty() {
            page.heading("What would other hardware give?");
            page.list(self.alternatives.iter().map(|own| own.in_words(&judged)));
        }
        if !widest.is_empty() || judged.iter().any(|own| on_measurement(own.0).is_some()) {
            self.fabric(&mut page, &judged, &widest);
        }
        self.open_questions(&mut page, &judged, &widest);
        page.heading("Bandwidth against size");

        page.add_charts(curves::bandwidth(self.curves.iter(), &self.results));
        page.add_charts(curves::details(self.results.iter().map(|row| &row.prediction)));
        page.heading("What was assumed");
        page.table(facts::table(&self.facts));
        page.list(self.notes().into_iter().chain(self.shortcut.clone()));
        page.text(format!("Predictions are simulated, not measured. {}. A target is out of range if even the best of them would miss it.", super::RANGE_BASIS));
        let hardware = self.hardware.without_assumed_switches();
        // The few defaults that matter are among the notes above.
        let assumed = Vec::new();
        let guessed = Vec::new();
        page.code(
            crate::ask::describe::Description { name: None, assumed, guessed, ..hardware.clone() }
                .to_text(),
        );
        page.add_charts(hardware.drawings.iter().cloned().map(Chart::Network));
        page
    }

    fn notes(&self) -> Vec<String> {
        gather_notes(self.results.iter().map(|row| &row.prediction))
    }
}
