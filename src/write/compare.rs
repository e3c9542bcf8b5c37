//! Algorithms side by side.

use super::chart::{Axis, Chart, ChartSeries, LineChart, Scale, Style};
use super::table::{Table, figure, percent};
use super::{bottleneck, list, paragraph};
use crate::ask::compare::{Comparison, Entrant};
use crate::base::units::Bytes;

pub(super) fn table(comparison: &Comparison) -> String {
    let names =
        comparison.sizes[0].algorithms.iter().map(|entrant| format!(">{}", entrant.algorithm));
    let headings: Vec<String> = [">size".into()]
        .into_iter()
        .chain(names)
        .chain(["chosen", "best", ">loss"].map(String::from))
        .collect();
    let mut table = Table::new(&headings.iter().map(String::as_str).collect::<Vec<_>>());
    for contest in &comparison.sizes {
        let figures = contest.algorithms.iter().map(|entrant| figure(entrant.busbw_gbs));
        let verdict =
            [contest.chosen.clone(), contest.best.clone(), percent(contest.loss_percent / 100.0)];
        table
            .row([Bytes(contest.size_bytes).to_string()].into_iter().chain(figures).chain(verdict));
    }
    let largest = &comparison.sizes[comparison.sizes.len() - 1].algorithms;
    let bounds =
        largest.iter().map(|entrant| bottleneck::label(&entrant.bottleneck.kind).to_owned());
    table.row(["limited by".into()].into_iter().chain(bounds).chain([const { String::new() }; 3]));
    let changes = comparison.crossovers.iter().map(|change| {
        format!("{} overtakes {} at {}", change.to, change.from, Bytes(change.size_bytes))
    });
    let changes = if comparison.crossovers.is_empty() { "none".into() } else { list(changes) };
    format!(
        "  busbw by each algorithm:\n{}{}\n",
        table.render("    "),
        paragraph(&format!("{changes}."), "  Crossovers: ")
    )
}

pub(super) fn chart(comparison: &Comparison) -> Chart {
    let line = |(place, entrant): (usize, &Entrant)| {
        let points = comparison
            .sizes
            .iter()
            .map(|own| (own.size_bytes as f64, own.algorithms[place].busbw_gbs));
        ChartSeries::new(&entrant.algorithm, Style::Line, place, points)
    };
    Chart::Lines(LineChart {
        title: format!("case {}, by each algorithm", comparison.case),
        x: Axis::new("size", Scale::Bytes),
        y: Axis::new("busbw (GB/s)", Scale::Linear),
        series: comparison.sizes[0].algorithms.iter().enumerate().map(line).collect(),
    })
}
