//! Causes, likeliest first, and advice.

use super::chart::{Axis, Chart, Lines, Scale, Series, Style};
use super::page::Page;
use super::table::{Table, figure, percent};
use super::{Render, list, trial};
use crate::diagnose::{Advice, Cause, Diagnosis, Effect};
use crate::predict::overrides;

const MOST_DOTS: usize = 4096;

pub(super) fn advice(advice: &Advice) -> String {
    let set = list(overrides(&advice.set)).replace("library.env.", "");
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
    pub(super) fn conclusion(&self) -> String {
        let slow = match self.slow_cases.len() {
            1 => "One case is slow".into(),
            count => format!("{count} cases are slow"),
        };
        match (self.causes.first(), self.verdict.as_str()) {
            (None, "failed") => "No run that finished is slow, but some failed.".into(),
            (None, "inconsistent") => {
                "Some runs beat their ceiling, so a log or the description is wrong.".into()
            }
            (None, _) if self.remarks.is_empty() => "The cluster is healthy.".into(),
            (None, _) => "The cluster is healthy. It is the expectation that is wrong.".into(),
            (Some(_), _) if !self.culprits.is_empty() => format!(
                "{slow}. They point to {}.",
                list(self.culprits.iter().take(8).map(|own| &own.name))
            ),
            (Some(first), _) if first.cause == "unexplained" => {
                format!("{slow}, and nothing that was simulated explains that well.")
            }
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
            let gives = (cause.cause != "unexplained").then_some(effect.busbw_gbs);
            let gain = format!("{:.0}%", cause.gain_percent);
            table.row([
                cause.cause.clone(),
                percent(cause.probability),
                effect.case.to_string(),
                figure(gives),
                figure(effect.measured_gbs),
                gain,
                cause.place.clone(),
            ]);
        }
        page.table(table);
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
        page.list(self.remarks.iter().take(20).cloned());
        if !self.advice.is_empty() {
            page.heading("Settings that would beat a healthy result");
            page.list(self.advice.iter().map(advice));
        }
        let shares = |name, colour, effects: &[Effect], pick: fn(&Effect) -> f64| {
            Series::new(
                name,
                Style::Dots,
                colour,
                effects
                    .iter()
                    .take(MOST_DOTS)
                    .map(|own| (own.case as f64, 100.0 * pick(own) / own.healthy_gbs)),
            )
        };
        let mut series = vec![shares("measured", 3, &self.runs, |own| own.measured_gbs)];
        series.extend(
            self.causes
                .first()
                .map(|first| shares(&first.cause, 1, &first.effects, |own| own.busbw_gbs)),
        );
        let cases = (0..=self.runs.iter().take(MOST_DOTS).map(|own| own.case).max().unwrap_or(0))
            .map(|case| case.to_string());
        let (x, y) = (
            Axis::new("case", Scale::Names(cases.collect())),
            Axis::new("% of a healthy cluster's busbw", Scale::Linear),
        );
        page.add_charts([Chart::Lines(Lines {
            title: "Runs against the design".into(),
            x,
            y,
            series,
        })]);
        page
    }
}
