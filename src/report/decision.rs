//! The page to hand to a vendor: the conclusion, then five questions, then what they rest on.

use std::collections::{BTreeMap, BTreeSet};

use super::chart::Chart;
use super::check::{conclusion, word};
use super::page::Page;
use super::table::{Table, figure, range};
use super::{Render, curves, diagnose, gather_notes, list, shape};
use crate::baseline::Expected;
use crate::check::{Checked, MeasuredVerdict, TargetVerdict};
use crate::decide::{Alternative, Decision};
use crate::units::trimmed;

/// Tables and lists show this many cases. The sentences count all.
const MOST_CASES: usize = 40;
/// Of what other hardware changes, the largest few are told.
const MOST_MOVES: usize = 4;
/// A smaller change is within the model's error.
const NOTICEABLE_PERCENT: f64 = 10.0;

type Judged<'a> = (&'a Checked, &'a Expected);

fn name(row: &Checked) -> String {
    format!(
        "{} on {}",
        row.prediction.op,
        shape(row.prediction.nodes, row.prediction.gpus_per_node)
    )
}

/// The first few that differ. Runs on different hosts give the same words.
fn distinct(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    texts.filter(|text| seen.insert(text.clone())).take(MOST_CASES).collect()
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
        let is_short = |(row, _): &&Judged| {
            row.target_gbs.zip(self.of(row)).is_some_and(|(target, new)| new.high_gbs < target)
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
            let (new, now) = (self.of(row)?.busbw_gbs, now.busbw_gbs);
            let percent = 100.0 * (new / now - 1.0).abs();
            (percent > NOTICEABLE_PERCENT).then(|| {
                (percent, format!("{} goes to {new:.1} ({})", name(row), change(new, now)))
            })
        };
        let mut moves: Vec<(f64, String)> = judged.iter().filter_map(moved).collect();
        moves.sort_by(|a, b| b.0.total_cmp(&a.0));
        let moves = match distinct(moves.into_iter().map(|own| own.1)) {
            none if none.is_empty() => format!("no gain or loss of over {NOTICEABLE_PERCENT}%"),
            moves => list(moves.iter().take(MOST_MOVES)),
        };
        let targets = match self.out_of_range(judged) {
            _ if judged.iter().all(|(row, _)| row.target_gbs.is_none()) => String::new(),
            0 => " Every target is then in range.".into(),
            count => format!(" Targets still out of range: {count}."),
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
        if measured(MeasuredVerdict::Slow) || measured(MeasuredVerdict::Failed) {
            " Mend the cluster before accepting it.".into()
        } else if measured(MeasuredVerdict::Inconsistent) {
            " A measurement beats its ceiling, so correct the description or the log before deciding.".into()
        } else if let Some(upgrade) = &self.upgrade {
            let (name, rest) = (&upgrade.name, upgrade.shortfall(judged));
            format!(" Tuning cannot close the gap: either upgrade ({name}{rest}), or {accept}.")
        } else if is_short {
            format!(" No rails would close the gap: {accept}.")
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
            "",
            ">measured",
            "",
            "",
            ">ceiling",
            ">predicted",
            ">90% range",
            ">new threshold",
        ];
        let mut table =
            Table::new(&headings.into_iter().chain(upgraded.as_deref()).collect::<Vec<_>>());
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
            table.row(cells.into_iter().chain(
                self.upgrade.iter().map(|own| figure(own.of(row).map(|new| new.busbw_gbs))),
            ));
        }
        table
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
            (marginal > 0).then(|| format!("Marginal targets ({marginal}) leave no margin: a healthy cluster may miss them.")),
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
        page.text(format!(
            "Those in the table. A healthy cluster fails one or more of them about {}% of the time, and they catch losses from {:.0}% to {:.0}%.{measured}",
            trimmed(100.0 * self.baseline.false_reject, 2), losses.clone().reduce(f64::min).unwrap_or(0.0), losses.fold(0.0, f64::max)
        ));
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

    fn fabric(&self, page: &mut Page, widest: &[Judged]) {
        page.heading("Is anything low, and would routing or congestion explain it?");
        page.list(widest.iter().map(|own @ &(row, expected)| {
            let standing = match row.measured_gbs {
                Some(gbs) => format!("is {}, at {:.0}% of the prediction and {:.0}% of the ceiling", word(row.measured_verdict), 100.0 * gbs / expected.busbw_gbs, 100.0 * gbs / expected.ceiling_gbs),
                None => "was not measured".into(),
            };
            let ecmp = self.under_ecmp.as_ref().and_then(|ecmp| ecmp.of(row)).map(|new| format!(" Plain ECMP would give {:.1} ({}).", new.busbw_gbs, change(new.busbw_gbs, expected.busbw_gbs)));
            format!(
                "{} {standing}. It is bound by {}. Adaptive routing, PFC, credit waits and congestion control together could gain at most {:.0}%.{}",
                name(row), row.prediction.bottleneck.kind, headroom(own), ecmp.unwrap_or_default()
            )
        }));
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
                "It settles them".into(),
            );
        }
        for cause in self.diagnosis.iter().flat_map(|own| &own.causes).take(3) {
            let is_of_fabric = [
                "link-down",
                "ecmp-collision",
                "oversubscription",
                "pfc-spreading",
                "slow-rail",
                "rail-down",
            ]
            .contains(&cause.cause.as_str());
            ask(
                if is_of_fabric { "Network" } else { "Systems" },
                format!("Is it {} ({})? {}", cause.cause, cause.place, diagnose::next_step(cause)),
                format!("{:.0}%", cause.gain_percent),
            );
        }
        if let Some(own) = widest.iter().max_by(|a, b| headroom(a).total_cmp(&headroom(b))) {
            let question = format!(
                "Does each rail reach line rate under ib_write_bw, and do wait or pause counters rise during {}?",
                name(own.0)
            );
            ask("Network", question, format!("{:.0}%", headroom(own)));
        }
        let mut advice: Vec<_> = self.diagnosis.iter().flat_map(|own| &own.advice).collect();
        advice.sort_by(|a, b| b.gain_percent.total_cmp(&a.gain_percent));
        advice.iter().take(2).for_each(|own| {
            ask(
                "Software",
                format!("Try it: {}", diagnose::advice(own)),
                format!("{:.0}%", own.gain_percent),
            )
        });
        page.table(table);
        let is_sound = |own| matches!(own, MeasuredVerdict::Healthy | MeasuredVerdict::Mismatch);
        let settled = judged
            .iter()
            .filter(|own| own.0.measured_verdict.is_some_and(is_sound) && headroom(own) < 10.0)
            .map(|own| name(own.0));
        let reasons = [
            (impossible, "no setting reaches the target"),
            (distinct(settled), "within a tenth of the ceiling"),
        ];
        let reasons: Vec<String> = reasons
            .iter()
            .filter(|own| !own.0.is_empty())
            .map(|(names, why)| format!("{} ({why})", list(names)))
            .collect();
        if !reasons.is_empty() {
            page.text(format!("Stop tuning {}.", reasons.join("; and ")));
        }
    }
}

impl Render for Decision {
    fn page(&self) -> Page {
        let (mut page, judged) =
            (Page::new(&self.hardware.name, "Acceptance check"), self.judged());
        page.lead(conclusion(&judged) + &self.ways_forward(&judged));
        let mut shown = judged.clone();
        if judged.len() > MOST_CASES {
            page.text(format!(
                "{MOST_CASES} of {} cases are shown, those that fail first.",
                judged.len()
            ));
            shown.sort_by_key(|(row, _)| (!row.fails(), row.needs.is_none()));
            shown.truncate(MOST_CASES);
        }
        page.table(self.verdicts(&shown));
        page.text("Figures are nccl-tests' busbw in GB/s, on nodes x GPUs. The ceiling is what no software could beat.");
        self.targets(&mut page, &judged);
        self.thresholds(&mut page);
        let widest = Self::widest(&judged);
        if !self.alternatives.is_empty() {
            page.heading("What would other hardware give?");
            page.list(self.alternatives.iter().map(|own| own.in_words(&judged)));
        }
        if !widest.is_empty() {
            self.fabric(&mut page, &widest);
        }
        self.open_questions(&mut page, &judged, &widest);
        page.heading("Bandwidth against size");

        page.add_charts(curves::bandwidth(self.curves.iter(), &self.results));
        page.add_charts(curves::details(self.results.iter().map(|row| &row.prediction)));
        page.heading("What was assumed");
        page.list(self.notes().into_iter().chain(self.shortcut.clone()));
        page.text(format!(
            "Predictions are simulated, not measured. The range is {}.",
            super::RANGE_BASIS
        ));
        page.code(crate::describe::Description { name: None, ..self.hardware.clone() }.to_text());
        page.add_charts(self.hardware.drawings.iter().cloned().map(Chart::Network));
        page
    }

    fn notes(&self) -> Vec<String> {
        gather_notes(self.results.iter().map(|row| &row.prediction))
    }
}
