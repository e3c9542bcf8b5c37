//! Causes, likeliest first, and advice.

use super::chart::{Axis, Chart, ChartSeries, LineChart, Scale, Style};
use super::page::Page;
use super::table::{Table, figure, percent};
use super::{Render, counted, list, trial};
use crate::ask::diagnose::{Advice, Cause, Diagnosis, Effect, OddRun};
use crate::base::units::whereabouts;
use crate::model::cause::CauseKind;
use crate::model::scenario::overrides;

const MAX_DOTS: usize = 4096;
const MAX_LISTED: usize = 20;

pub(super) fn settings(advice: &Advice) -> String {
    let texts = overrides(&advice.set).into_iter().map(|text| text.replace("library.env.", ""));
    list(texts.map(|text| {
        text.strip_suffix('=').map_or(text.clone(), |name| format!("unsetting {name}"))
    }))
}

fn odd_run(own: &OddRun) -> String {
    format!(
        "Case {} ({}) measured {}, which is {:.1} times slower than its {} ({}). Its hosts do no worse than the rest elsewhere, or are in no other run; run it again.",
        own.case,
        whereabouts(&own.hosts, &own.logs),
        figure(own.measured_gbs),
        own.peers_gbs / own.measured_gbs,
        counted(own.peers, "peer"),
        figure(own.peers_gbs)
    ).replace(".0 times", " times")
}

pub(super) fn advice(advice: &Advice) -> String {
    let set = settings(advice);
    format!(
        "case {}, {}: {set} should give {} ({:+.0}%)",
        advice.case,
        advice.cause,
        figure(advice.busbw_gbs),
        advice.gain_percent
    )
}

pub(super) fn next_step(cause: &Cause) -> String {
    let test = cause.next_test.as_ref().map(|test| {
        let rivals =
            list(test.rivals.iter().map(|(rival, gbs)| format!("{rival} {}", figure(*gbs))));
        format!(
            " Or run {}: it would give {}, against {rivals}.",
            trial(&test.run),
            figure(test.busbw_gbs)
        )
    });
    format!("To check: {}.{}", cause.check, test.unwrap_or_default())
}

impl Diagnosis {
    fn conclusion(&self) -> String {
        let are = |count: usize| {
            if count == 1 { "One case is".into() } else { format!("{count} cases are") }
        };
        let slow = match (self.slow_cases.len(), self.undecided_cases.len()) {
            (slow, 0) => format!("{} slow", are(slow)),
            (0, undecided) => format!(
                "{} undecided: slow on the hardware that was guessed, but healthy on other hardware",
                are(undecided)
            ),
            (slow, undecided) => format!("{} slow, and {undecided} undecided", are(slow)),
        };
        match (self.causes.first(), self.verdict.as_str()) {
            (None, "slow") => {
                format!("{slow}, but only below the largest size, where no cause is sought.")
            }
            (None, "failed") => "No run that finished is slow, but some failed.".into(),
            (None, "inconsistent") => {
                "Some runs beat their ceiling, so a log or the description is wrong.".into()
            }
            (None, _) if self.remarks.is_empty() => "The cluster is healthy.".into(),
            (None, _) if self.remarks.iter().any(|own| own.contains("the expectation is")) => {
                "The cluster is healthy. It is the expectation that is wrong.".into()
            }
            (None, _) => {
                "The runs that were judged are healthy, but mind the remarks below.".into()
            }
            (Some(first), _) if first.proven => {
                let rest = if self.causes.iter().all(|own| own.proven) {
                    "That explains the loss"
                } else {
                    "That does not explain all of the loss, and the rest is open"
                };
                format!(
                    "{slow}. A log proves {} ({}). {rest}.",
                    first.cause,
                    first.evidence.first().map_or("", String::as_str)
                )
            }
            (Some(first), _) if first.is(CauseKind::OtherHardware) && self.culprits.is_empty() => {
                format!(
                    "{slow}. Rule out other hardware than assumed, such as {}, before any fault.",
                    first.place
                )
            }
            (Some(_), _) if !self.culprits.is_empty() => format!(
                "{slow}. They point to {}.",
                list(self.culprits.iter().take(8).map(|own| &own.name))
            ),
            (Some(first), _) if first.is(CauseKind::Unexplained) => {
                format!("{slow}, and nothing that was simulated explains that well.")
            }
            (Some(first), _) if first.extrapolated => format!(
                "{slow} by the model, but no measurement vouches for it on such hardware and runs, so no cause is sure. The best fit is {}.",
                first.cause
            ),
            (Some(first), _) if !first.tied_with.is_empty() => format!(
                "{slow}. These runs cannot tell {} from {}.",
                first.cause,
                list(&first.tied_with)
            ),
            (Some(first), _) => {
                format!("{slow}. The likeliest cause is {}: {}.", first.cause, first.place)
            }
        }
    }
}

impl Render for Diagnosis {
    fn page(&self) -> Page {
        let mut page = Page::new(&self.name, "Diagnosis");
        page.lead(self.conclusion());
        let mut table = Table::new(&[
            "cause",
            ">weight",
            ">case",
            ">would give",
            ">measured",
            ">a fix gains",
            "where",
        ]);
        for (cause, effect) in
            self.causes.iter().filter_map(|cause| Some((cause, cause.effects.first()?)))
        {
            let gives = (!cause.is(CauseKind::Unexplained)).then_some(effect.busbw_gbs);
            let gain = format!("{:.0}%", cause.gain_percent);
            table.row([
                cause.cause.clone(),
                if cause.proven {
                    "proven".into()
                } else if cause.is(CauseKind::OtherHardware) {
                    "-".into()
                } else {
                    percent(cause.probability)
                },
                effect.case.to_string(),
                figure(gives),
                figure(effect.measured_gbs),
                gain,
                cause.place.clone(),
            ]);
        }
        page.table(table);
        page.list(self.outliers.iter().take(MAX_LISTED).map(odd_run));
        let mut runs = Table::new(&[">case", "", ">measured", ">predicted", "hosts and logs"]);
        let verdict = |case: &usize| match self.slow_cases.binary_search(case) {
            Ok(_) => Some("slow"),
            Err(_) => self.undecided_cases.binary_search(case).ok().map(|_| "undecided"),
        };
        let named = self.runs.iter().filter(|run| !run.hosts.is_empty() || !run.logs.is_empty());
        let mut amiss: Vec<(&Effect, &str)> =
            named.filter_map(|run| Some((run, verdict(&run.case)?))).collect();
        amiss.sort_by(|a, b| {
            (a.0.measured_gbs / a.0.healthy_gbs).total_cmp(&(b.0.measured_gbs / b.0.healthy_gbs))
        });
        for (run, verdict) in amiss.iter().take(MAX_LISTED) {
            runs.row([
                run.case.to_string(),
                (*verdict).into(),
                figure(run.measured_gbs),
                figure(run.healthy_gbs),
                whereabouts(&run.hosts, &run.logs),
            ]);
        }
        page.table(runs);
        if amiss.len() > MAX_LISTED {
            page.text(format!("Those are the {MAX_LISTED} slowest of {}.", amiss.len()));
        }
        let mut seen = std::collections::BTreeSet::new();
        page.list(self.causes.iter().filter(|cause| seen.insert(&cause.cause)).map(|cause| {
            let evidence: String =
                cause.evidence.iter().take(4).map(|text| format!(" Evidence: {text}.")).collect();
            let ties = if cause.tied_with.is_empty() {
                String::new()
            } else {
                format!(", or as well {}", list(&cause.tied_with))
            };
            format!("{}{ties}.{evidence} {}", cause.cause, next_step(cause))
        }));
        page.list(self.remarks.iter().take(MAX_LISTED).cloned());
        if !self.advice.is_empty() {
            page.heading("Settings that would beat a healthy result");
            page.list(self.advice.iter().map(advice));
        }
        let shares = |name, colour, effects: &[Effect], pick: fn(&Effect) -> f64| {
            ChartSeries::new(
                name,
                Style::Dots,
                colour,
                effects
                    .iter()
                    .take(MAX_DOTS)
                    .map(|own| (own.case as f64, 100.0 * pick(own) / own.healthy_gbs)),
            )
        };
        let mut series = vec![shares("measured", 3, &self.runs, |own| own.measured_gbs)];
        series.extend(
            self.causes
                .first()
                .map(|first| shares(&first.cause, 1, &first.effects, |own| own.busbw_gbs)),
        );
        let cases = (0..=self.runs.iter().take(MAX_DOTS).map(|own| own.case).max().unwrap_or(0))
            .map(|case| case.to_string());
        let x = Axis::new("case", Scale::Names(cases.collect()));
        let y = Axis::new("% of a healthy cluster's busbw", Scale::Linear);
        page.add_charts([Chart::Lines(LineChart {
            title: "Runs against the design".into(),
            x,
            y,
            series,
        })]);
        page
    }
}
