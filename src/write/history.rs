//! What changed between folders: the conclusion, the changes, what differs, and the curves.

use super::chart::{Axis, Chart, ChartSeries, LineChart, Scale, Style};
use super::describe::shown;
use super::table::{Table, signed};
use super::{Page, Render, counted, shape};
use crate::ask::history::{Change, Changes, Track};
use crate::base::units::{Bytes, whereabouts};

/// The JSON and the CSV have all.
const MAX_ROWS: usize = 100;
const MAX_CHARTS: usize = 4;
const MAX_CURVES: usize = 6;

impl Changes {
    fn conclusion(&self) -> String {
        let slower: Vec<&Change> =
            self.changes.iter().filter(|own| own.change_percent < 0.0).collect();
        let first =
            self.folders.iter().find(|folder| slower.iter().any(|own| own.since == **folder));
        let faster = self.changes.len() - slower.len();
        let failures = self.new_failures.len();
        let sentences = [
            first.map(|since| {
                format!("{} got slower, starting in {since}.", counted(slower.len(), "result"))
            }),
            (faster > 0).then(|| format!("{} got faster.", counted(faster, "result"))),
            (failures > 0).then(|| format!("{} began to fail.", counted(failures, "run"))),
        ];
        let sentences: Vec<String> = sentences.into_iter().flatten().collect();
        if sentences.is_empty() {
            "Nothing changed beyond noise.".into()
        } else {
            sentences.join(" ")
        }
    }

    fn table(&self) -> Table {
        let mut changes: Vec<&Change> = self.changes.iter().collect();
        changes.sort_by(|a, b| a.change_percent.total_cmp(&b.change_percent));
        let mut table =
            Table::new(&["op", "GPUs", "sizes", ">change", ">expected", "since", "hosts and logs"]);
        for own in changes.into_iter().take(MAX_ROWS) {
            let from = Bytes(own.from_bytes);
            let to = Bytes(own.to_bytes);
            table.row([
                own.op.clone(),
                shape(own.nodes, own.gpus_per_node),
                if from == to { to.to_string() } else { format!("{from} to {to}") },
                signed(own.change_percent),
                own.expected_percent.map_or("-".into(), signed),
                if self.folders.len() > 2 { last_part(&own.since).into() } else { String::new() },
                whereabouts(&own.hosts, &own.logs),
            ]);
        }
        table.without_blank_columns()
    }

    /// Those that changed come first.
    fn charts(&self) -> Vec<Chart> {
        let mut tracks: Vec<&Track> = self.tracks.iter().collect();
        tracks.sort_by_cached_key(|track| {
            let is_its = |own: &Change| {
                (&own.op, own.nodes, &own.hosts) == (&track.op, track.nodes, &track.hosts)
            };
            !self.changes.iter().any(is_its)
        });
        let names: Vec<String> = self.folders.iter().map(|path| last_part(path).into()).collect();
        let mut charts = Vec::new();
        for track in tracks.into_iter().take(MAX_CHARTS) {
            let name = format!(
                "{} on {} {}",
                track.op,
                shape(track.nodes, track.gpus_per_node),
                whereabouts(&track.hosts, &[])
            );
            let runs = track
                .busbw_gbs
                .iter()
                .enumerate()
                .filter_map(|(folder, own)| Some((folder, own.as_ref()?)));
            let runs: Vec<(usize, &Vec<f64>)> = runs.collect();
            let mut add = |title: String, x: Axis, series: Vec<ChartSeries>| {
                charts.push(Chart::Lines(LineChart {
                    title,
                    x,
                    y: Axis::new("busbw (GB/s)", Scale::Linear),
                    series,
                }));
            };
            if runs.len() > 2 || track.sizes_bytes.len() == 1 {
                let points =
                    || runs.iter().map(|(folder, gbs)| (*folder as f64, gbs[gbs.len() - 1]));
                let largest = Bytes(track.sizes_bytes[track.sizes_bytes.len() - 1]);
                let series = [Style::Line, Style::Dots]
                    .map(|style| ChartSeries::new("", style, 0, points()));
                add(
                    format!("{name}, at {largest}"),
                    Axis::new("folder", Scale::Names(names.clone())),
                    series.into(),
                );
            }
            if track.sizes_bytes.len() > 1 {
                let drawn = runs[..1]
                    .iter()
                    .chain(&runs[1.max((runs.len() + 1).saturating_sub(MAX_CURVES))..]);
                let curves = drawn.enumerate().map(|(colour, (folder, gbs))| {
                    let points =
                        track.sizes_bytes.iter().map(|&size| size as f64).zip(gbs.iter().copied());
                    ChartSeries::new(&names[*folder], Style::Line, colour, points)
                });
                add(name, Axis::new("size", Scale::Bytes), curves.collect());
            }
        }
        charts
    }
}

fn last_part(path: &str) -> &str {
    path.rsplit(['/', '\\']).find(|part| !part.is_empty()).unwrap_or(path)
}

impl Render for Changes {
    fn page(&self) -> Page {
        let mut page = Page::new(&None, "What changed");
        page.lead(self.conclusion());
        page.table(self.table());
        if self.changes.len() > MAX_ROWS {
            page.text(format!(
                "Not shown: {}.",
                counted(self.changes.len() - MAX_ROWS, "smaller change")
            ));
        }
        let failures = self.new_failures.iter().map(|run| format!("{run} failed"));
        page.list(failures.chain(self.remarks.iter().cloned()).take(MAX_ROWS));
        if self.differences.is_empty() {
            page.text("The files show no difference in hardware, versions or settings.");
        } else {
            page.heading("What differs");
            page.list(self.differences.iter().map(|own| match own.first == own.second {
                true => format!("{} differs", own.key),
                false => {
                    format!("{}: {} became {}", own.key, shown(&own.first), shown(&own.second))
                }
            }));
        }
        page.text(format!(
            "Changes are in busbw, from a comparison of {}. At large sizes, a change of under {:.1}% counts as noise. The expected change is what the model predicts from the differences in hardware, versions and settings.",
            counted(self.tracks.len(), "benchmark"),
            self.detects_percent
        ));
        page.add_charts(self.charts());
        page
    }
}
