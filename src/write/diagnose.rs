//! Causes, likeliest first, and advice.

use std::collections::BTreeMap;

use super::chart::{Axis, Chart, ChartSeries, LineChart, Scale, Style};
use super::page::Page;
use super::table::{Table, figure, percent};
use super::{Render, counted, list, trial};
use crate::ask::diagnose::{Advice, Cause, Diagnosis, Effect, OddRun};
use crate::base::units::{trimmed, whereabouts};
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

/// Such as "ACS is on", for `acs`.
pub(super) fn statement(cause: &str) -> &str {
    CauseKind::from_name(cause).map_or(cause, |kind| kind.in_words())
}

fn odd_run(own: &OddRun) -> String {
    format!(
        "Case {} ({}) measured {}, which is {} times slower than the {} of its {}. No other run shows its hosts to be slow, so run it again.",
        own.case,
        whereabouts(&own.hosts, &own.logs),
        figure(own.measured_gbs),
        trimmed(own.peers_gbs / own.measured_gbs, 1),
        figure(own.peers_gbs),
        counted(own.peers, "peer")
    )
}

pub(super) fn advice(advice: &Advice) -> String {
    let set = settings(advice);
    format!(
        "In case {}, {} ({}); {set} should give {} ({:+.0}%).",
        advice.case,
        statement(&advice.cause),
        advice.cause,
        figure(advice.busbw_gbs),
        advice.gain_percent
    )
}

pub(super) fn next_step(cause: &Cause) -> String {
    let test = cause.next_test.as_ref().map(|test| {
        let mut by_figure = BTreeMap::<String, Vec<&str>>::new();
        for (rival, gbs) in &test.rivals {
            by_figure.entry(rough(*gbs)).or_default().push(statement(rival));
        }
        let rivals = by_figure
            .iter()
            .map(|(gbs, causes)| format!("; about {gbs}, that {}", causes.join(" or ")));
        // The test may not tell it from every cause that it is tied with.
        let still_tied = cause.tied_with.iter().filter(|other| !test.rivals.contains_key(*other));
        let alike = [&cause.cause].into_iter().chain(still_tied).map(|own| statement(own));
        format!(
            " Or run {}. A busbw of about {} means that {}{}.",
            trial(&test.run),
            rough(test.busbw_gbs),
            Vec::from_iter(alike).join(" or "),
            String::from_iter(rivals)
        )
    });
    format!("To check, {}.{}", cause.check, test.unwrap_or_default())
}

fn tied_statements(cause: &Cause) -> String {
    Vec::from_iter(cause.tied_with.iter().map(|other| statement(other))).join(" or if ")
}

fn rough(gbs: f64) -> String {
    trimmed(gbs, if gbs >= 10.0 { 0 } else { 1 })
}

impl Diagnosis {
    fn conclusion(&self) -> String {
        let are = |cases: &[usize]| {
            let run = self.runs.iter().find(|run| cases == [run.case]);
            match run.map(|run| whereabouts(&run.hosts, &run.logs)) {
                Some(place) if place.is_empty() => format!("The run of case {} is", cases[0]),
                Some(place) => format!("One run ({place}) is"),
                None => format!("{} runs are", cases.len()),
            }
        };
        let slow = match (self.slow_cases.len(), self.undecided_cases.len()) {
            (_, 0) => format!("{} slow", are(&self.slow_cases)),
            (0, _) => format!(
                "{} undecided: slow on the hardware that was guessed, but healthy on other hardware",
                are(&self.undecided_cases)
            ),
            (_, undecided) => format!("{} slow, and {undecided} undecided", are(&self.slow_cases)),
        };
        match (self.causes.first(), self.verdict.as_str()) {
            (None, "slow") => {
                format!("{slow}, but only at smaller sizes, for which railcast seeks no cause.")
            }
            (None, "failed") => "No run that finished is slow, but some failed.".into(),
            (None, "inconsistent") => {
                "Some runs beat their ceiling, so a log or the scenario is wrong.".into()
            }
            (None, _) if self.remarks.is_empty() => "The cluster is healthy.".into(),
            (None, _) if self.remarks.iter().any(|own| own.contains("the expectation is")) => {
                "The cluster is healthy. It is the expectation that is wrong.".into()
            }
            (None, _) => "The runs that were judged are healthy, but see the remarks below.".into(),
            (Some(first), _) if first.proven => {
                let rest = if self.causes.iter().all(|own| own.proven) {
                    "That explains the loss"
                } else {
                    "That does not explain all of the loss"
                };
                format!(
                    "{slow}. A log proves that {} ({}). {rest}.",
                    statement(&first.cause),
                    first.evidence.first().map_or("", String::as_str)
                )
            }
            (Some(first), _) if first.is(CauseKind::OtherHardware) && self.culprits.is_empty() => {
                format!(
                    "{slow}. Before you look for a fault, rule out that the hardware differs from the guess, as with {}.",
                    first.place
                )
            }
            (Some(_), _) if !self.culprits.is_empty() => format!(
                "{slow}. The slow runs have {} in common.",
                list(self.culprits.iter().take(8).map(|own| &own.name))
            ),
            (Some(first), _) if first.is(CauseKind::Unexplained) => {
                format!("{slow}, and nothing that was simulated explains that well.")
            }
            (Some(first), _) if first.extrapolated => format!(
                "{slow} against the model, but the model has not been checked on such hardware and runs, so no cause is certain. The best fit is that {}.",
                statement(&first.cause)
            ),
            (Some(first), _) if !first.tied_with.is_empty() => format!(
                "{slow}. It may be that {}, but the figures would be the same if {}.",
                statement(&first.cause),
                tied_statements(first)
            ),
            (Some(first), _) => {
                format!(
                    "{slow}. The likeliest cause is that {} ({}).",
                    statement(&first.cause),
                    first.place
                )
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
            ">likelihood",
            ">case",
            ">would give",
            ">measured",
            ">gain if fixed",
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
        let mut runs =
            Table::new(&[">case", "verdict", ">measured", ">predicted", "hosts and logs"]);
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
                format!(" The figures would be the same if {}.", tied_statements(cause))
            };
            format!(
                "{}: {}.{ties}{evidence} {}",
                cause.cause,
                statement(&cause.cause),
                next_step(cause)
            )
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
