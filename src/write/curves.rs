//! Charts of predictions: bandwidth against size, the load on links, and histories.

use super::chart::{Axis, Chart, ChartSeries, Heat, LineChart, Scale, Style};
use super::{case_name, shape};
use crate::ask::check::Checked;
use crate::base::units::trimmed;
use crate::sim::engine::packet::{self, History};
use crate::sim::predict::Prediction;

/// A page draws this many cases, and a history this many ports.
const MAX_CASES: usize = 8;
const MAX_PORTS: usize = 6;
const MAX_SAMPLES: usize = 600;
/// The rows and columns of a map of pauses.
const MAX_PAUSES: (usize, usize) = (10, 150);

/// A curve for each case, with what `judged` says of it. Cases of one size share a chart.
pub fn bandwidth<'a>(
    rows: impl Iterator<Item = &'a Prediction>,
    judged: &'a [Checked],
) -> Vec<Chart> {
    // A curve must reach the size that was judged, which its own steps may pass over.
    let rows = rows.chain(judged.iter().map(|row| &row.prediction));
    let mut rows: Vec<&Prediction> = rows.filter(|row| row.busbw_gbs > 0.0).collect();
    rows.sort_by_key(|row| (row.case, row.size_bytes));
    rows.dedup_by_key(|row| (row.case, row.size_bytes));
    let (curves, single): (Vec<&[&Prediction]>, Vec<_>) =
        rows.chunk_by(|a, b| a.case == b.case).partition(|rows| rows.len() > 1);
    let curve = |rows: &&[&Prediction]| {
        let marks: Vec<_> = judged
            .iter()
            .filter(|row| row.prediction.case == rows[0].case)
            .map(|row| (row.prediction.size_bytes as f64, row))
            .collect();
        let placed: Vec<_> = rows.iter().map(|&row| (row.size_bytes as f64, row)).collect();
        chart(case_name(rows[0]), Axis::new("size", Scale::Bytes), &placed, &marks, true)
    };
    let single: Vec<(f64, &Prediction)> = single
        .iter()
        .take(4 * MAX_CASES)
        .enumerate()
        .map(|(place, rows)| (place as f64, rows[0]))
        .collect();
    let side_by_side = (!single.is_empty()).then(|| {
        let marks: Vec<_> = single
            .iter()
            .filter_map(|&(place, own)| {
                Some((place, judged.iter().find(|row| row.prediction.case == own.case)?))
            })
            .collect();
        let names = single.iter().map(|(_, row)| {
            if single.len() > 8 {
                row.case.to_string()
            } else {
                format!("{}: {}", row.case, shape(row.nodes, row.gpus_per_node).replace(' ', ""))
            }
        });
        chart(
            "Each case".into(),
            Axis::new("case", Scale::Names(names.collect())),
            &single,
            &marks,
            false,
        )
    });
    curves.iter().take(MAX_CASES).map(curve).chain(side_by_side).collect()
}

fn chart(
    title: String,
    x: Axis,
    rows: &[(f64, &Prediction)],
    marks: &[(f64, &Checked)],
    joined: bool,
) -> Chart {
    let ends: Vec<(f64, f64, f64)> =
        rows.iter().map(|&(place, row)| (place, row.low_gbs, row.high_gbs)).collect();
    let bands = ends.chunks(if joined { ends.len() } else { 1 }).enumerate();
    let mut series: Vec<ChartSeries> = bands
        .map(|(place, ends)| ChartSeries::band(if place == 0 { "90% range" } else { "" }, 0, ends))
        .collect();
    let style = |line: Style| if joined { line } else { Style::Dots };
    series.extend([
        ChartSeries::new(
            "predicted",
            style(Style::Line),
            0,
            rows.iter().map(|&(place, row)| (place, row.busbw_gbs)),
        ),
        ChartSeries::new(
            "ceiling",
            style(Style::Dashed),
            7,
            rows.iter().map(|&(place, row)| (place, row.ceiling_gbs)),
        ),
        ChartSeries::new(
            "target",
            Style::Dots,
            1,
            marks.iter().filter_map(|&(place, row)| Some((place, row.target_gbs?))),
        ),
        ChartSeries::new(
            "measured",
            Style::Dots,
            3,
            marks.iter().filter_map(|&(place, row)| Some((place, row.measured_gbs?))),
        ),
    ]);
    Chart::Lines(LineChart { title, x, y: Axis::new("busbw (GB/s)", Scale::Linear), series })
}

/// For each case's last size, whatever it holds of loads and histories.
pub fn details<'a>(rows: impl Iterator<Item = &'a Prediction>) -> Vec<Chart> {
    let rows: Vec<&Prediction> = rows.collect();
    let of_row = |row: &Prediction| {
        let drawings = row.explain.iter().flat_map(|explain| &explain.drawings).cloned();
        let loads = drawings.map(|own| {
            Chart::Network(crate::ask::describe::Drawing {
                title: format!("{}: {}", own.title, case_name(row)),
                ..own
            })
        });
        loads
            .chain(row.history.iter().flat_map(|history| histories(history, &case_name(row))))
            .collect::<Vec<_>>()
    };
    rows.chunk_by(|a, b| a.case == b.case)
        .take(MAX_CASES)
        .flat_map(|rows| of_row(rows[rows.len() - 1]))
        .collect()
}

type NamedSeries<'a> = (&'a str, Vec<f64>);

/// Those whose figures add up to most, but none that stayed at zero.
fn highest(
    all: &[packet::Series],
    most: usize,
    figures: fn(&packet::Series) -> Vec<f64>,
) -> Vec<NamedSeries<'_>> {
    let mut sums: Vec<(f64, &packet::Series)> =
        all.iter().map(|own| (figures(own).iter().sum(), own)).filter(|own| own.0 > 0.0).collect();
    sums.sort_by(|a, b| b.0.total_cmp(&a.0));
    sums.iter().take(most).map(|(_, own)| (own.name.as_str(), figures(own))).collect()
}

fn mean(figures: &[f64]) -> f64 {
    figures.iter().sum::<f64>() / figures.len() as f64
}

fn histories(history: &History, case: &str) -> Vec<Chart> {
    let lines = |title: &str, unit: &str, all: Vec<NamedSeries>| {
        let line = |(colour, (name, figures)): (usize, &NamedSeries)| {
            let step = figures.len().div_ceil(MAX_SAMPLES);
            let point = |(place, own): (usize, &[f64])| {
                ((place * step + own.len()) as f64 * history.interval_us, mean(own))
            };
            ChartSeries::new(name, Style::Line, colour, figures.chunks(step).enumerate().map(point))
        };
        let series: Vec<ChartSeries> = all.iter().enumerate().map(line).collect();
        let x = Axis::new("time (us)", Scale::Linear);
        let y = Axis::new(unit, Scale::Linear);
        (!series.is_empty())
            .then(|| Chart::Lines(LineChart { title: format!("{title}: {case}"), x, y, series }))
    };
    let queues = highest(&history.ports, MAX_PORTS, |own| {
        own.queue_bytes.iter().map(|&bytes| bytes as f64 / 1024.0).collect()
    });
    let rates = highest(&history.queue_pairs, MAX_PORTS, |own| own.rate_gbit_s.clone());
    let charts = [
        lines("Longest queues", "KiB", queues),
        pauses(history, case),
        lines("Queue pairs' rates", "Gb/s", rates),
    ];
    charts.into_iter().flatten().collect()
}

/// A row for each port. Ports pause by turns, so their lines would hide each other.
fn pauses(history: &History, case: &str) -> Option<Chart> {
    let mut ports = highest(&history.ports, MAX_PAUSES.0, |own| {
        own.paused.iter().map(|share| 100.0 * share).collect()
    });
    ports.reverse();
    let samples = ports.iter().map(|own| own.1.len()).max()?;
    let step = samples.div_ceil(MAX_PAUSES.1);
    let cells = ports.iter().enumerate().flat_map(|(row, (_, shares))| {
        shares.chunks(step).enumerate().map(move |(column, own)| (column, row, mean(own)))
    });
    let times = (0..samples).step_by(step).map(|own| trimmed(own as f64 * history.interval_us, 3));
    Some(Chart::Heat(Heat {
        title: format!("Paused ports, % of the time: {case}"),
        x: Axis::new("time (us)", Scale::Names(times.collect())),
        y: Axis::new("", Scale::Names(ports.iter().map(|own| own.0.into()).collect())),
        cells: cells.collect(),
    }))
}
