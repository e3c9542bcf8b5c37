//! Sweeps: a table and a chart for each case.

use serde_json::Value;

use super::chart::{Axis, Chart, ChartSeries, Heat, LineChart, Scale, Style};
use super::page::Page;
use super::table::{Table, figure, percent, range, signed};
use super::{Render, bottleneck, case_name, gather_notes, list, shape};
use crate::ask::sweep::{Point, Sweep};
use crate::base::units::{Bytes, trimmed};
use crate::model::scenario::overrides;
use crate::sim::predict::Prediction;

/// Tables show this many points and cases. The JSON and the CSV have all.
pub(super) const MAX_POINTS: usize = 200;
pub(super) const MAX_CASES: usize = 16;
pub(super) const MAX_CELLS: usize = 10_000;

/// A variant's name, and then these keys.
pub(super) fn label<'a>(
    variant: &Option<String>,
    set: impl Iterator<Item = (&'a String, &'a Value)>,
) -> String {
    let written = |(key, value): (&String, &Value)| match size(key, value) {
        Some(bytes) => vec![format!("{key}={}", crate::base::units::Bytes(bytes).exactly())],
        None => overrides([(key, value)]),
    };
    Some(list(variant.iter().cloned().chain(set.flat_map(written))))
        .filter(|text| !text.is_empty())
        .unwrap_or("unchanged".into())
}

fn size(key: &str, value: &Value) -> Option<u64> {
    value.as_u64().filter(|_| is_of_case(key) && key.to_lowercase().contains("size"))
}

fn is_of_case(key: &str) -> bool {
    key.to_lowercase().starts_with("case.")
}

/// A point's value of a key, for an axis.
fn tick(point: &Point, key: &str) -> Option<String> {
    let value = point.set.get(key)?;
    Some(match size(key, value) {
        Some(bytes) => Bytes(bytes).to_string(),
        None => value.as_str().map_or(value.to_string(), String::from),
    })
}

fn row_of(point: &Point, case: usize) -> Option<(&Prediction, Option<f64>)> {
    point.last_rows().find(|(row, _)| row.case == case)
}

impl Sweep {
    fn label(&self, point: &Point) -> String {
        label(&point.variant, point.set.iter().filter(|own| self.keys.contains(own.0)))
    }

    fn shown(&self) -> impl Iterator<Item = &Point> {
        [&self.base].into_iter().chain(self.points.iter().take(MAX_POINTS))
    }

    fn varies_with_seed(&self, case: usize) -> bool {
        let mut spreads = self.shown().filter_map(|point| row_of(point, case)?.0.spread.as_ref());
        spreads.any(|own| own.min_gbs < own.max_gbs)
    }

    fn has_flaps(&self, case: usize) -> bool {
        self.shown().any(|point| row_of(point, case).is_some_and(|own| own.0.flaps.is_some()))
    }

    /// What the columns of these cases' tables mean.
    fn legend(&self, cases: &[usize]) -> String {
        if cases.is_empty() {
            return "These times are predicted, not measured. Exposed calls are the share of the step in which compute waits for communication.".into();
        }
        let mut legend = "Figures are predicted busbw in GB/s, at each case's last size. No software can beat the ceiling.".to_owned();
        if cases.iter().any(|&case| !self.varies_with_seed(case)) {
            legend += " 90% of healthy clusters like this one measure inside the range.";
        }
        if cases.iter().any(|&case| self.varies_with_seed(case)) {
            legend += " Where hashed routes or random placement make runs differ, busbw is the median run, and the lowest and highest are under `over seeds`.";
        }
        if cases.iter().any(|&case| self.has_flaps(case)) {
            legend += " With a flapping link, busbw is that of the call that the flap hits, and `lost to flaps` is the share of a whole day's throughput.";
        }
        legend
    }

    fn table(&self, case: usize) -> Table {
        let varies_with_seed = self.varies_with_seed(case);
        let has_flaps = self.has_flaps(case);
        let mut headings = vec![
            ">busbw",
            ">change",
            if varies_with_seed { ">over seeds" } else { ">range" },
            ">ceiling",
            "algorithm",
            "limited by",
        ];
        headings.extend(has_flaps.then_some(">lost to flaps").into_iter().chain(["setting"]));
        let mut table = Table::ending_with_names(&headings);
        for (point, (row, change)) in
            self.shown().filter_map(|point| Some((point, row_of(point, case)?)))
        {
            let over_seeds =
                row.spread.as_ref().map_or("-".into(), |own| range(own.min_gbs, own.max_gbs));
            let lost = row
                .flaps
                .as_ref()
                .map(|flaps| format!("{}%", trimmed(flaps.throughput_lost_percent, 4)));
            let cells = [
                figure(row.busbw_gbs),
                change.map_or(String::new(), signed),
                if varies_with_seed { over_seeds } else { range(row.low_gbs, row.high_gbs) },
                figure(row.ceiling_gbs),
                row.algorithm.clone(),
                bottleneck::cell(&row.bottleneck),
            ];
            let lost = has_flaps.then(|| lost.unwrap_or_default());
            table.row(cells.into_iter().chain(lost).chain([self.label(point)]));
        }
        table
    }

    fn steps(&self) -> Table {
        let mut table = Table::ending_with_names(&[
            ">step (s)",
            ">change",
            ">range (s)",
            ">tokens/s per GPU",
            ">exposed calls",
            "setting",
        ]);
        for (point, step) in self.shown().filter_map(|point| Some((point, point.step.as_ref()?))) {
            let change =
                self.base.step.as_ref().map(|base| 100.0 * (step.step_s / base.step_s - 1.0));
            table.row([
                format!("{:.3}", step.step_s),
                change.map_or(String::new(), signed),
                format!("{:.2}-{:.2}", step.low_s, step.high_s),
                step.tokens_per_s_per_gpu.map_or(String::new(), |own| format!("{own:.0}")),
                percent(1.0 - step.compute_s / step.step_s),
                self.label(point),
            ]);
        }
        table
    }

    /// What the packet engine counted at each point. Nothing for any other engine.
    fn counters(&self, case: usize) -> Option<Table> {
        self.shown().find_map(|point| row_of(point, case)?.0.counters.as_ref())?;
        let mut table = Table::ending_with_names(&[
            ">longest queue",
            ">pause frames",
            ">ECN marks",
            ">drops",
            ">trims",
            ">retransmits",
            ">time-outs",
            "setting",
        ]);
        for point in self.shown() {
            let Some(own) = row_of(point, case).and_then(|own| own.0.counters.as_ref()) else {
                continue;
            };
            let counts = [
                own.pause_frames,
                own.ecn_marks,
                own.drops,
                own.trims,
                own.retransmits,
                own.timeouts,
            ];
            let mut cells = vec![Bytes(own.max_queue_bytes).to_string()];
            cells.extend(counts.map(|count| count.to_string()));
            cells.push(self.label(point));
            table.row(cells);
        }
        Some(table)
    }

    /// The values of the last key, or else the variants.
    fn columns(&self) -> Vec<String> {
        let value = |point: &Point| {
            self.keys.last().and_then(|key| tick(point, key)).unwrap_or_else(|| self.label(point))
        };
        let first = value(&self.points[0]);
        [first.clone()]
            .into_iter()
            .chain(self.points[1..].iter().map(value).take_while(|own| *own != first))
            .collect()
    }

    /// A curve along the last key for each setting of the others; with many of those, a heat map.
    fn chart(
        &self,
        title: String,
        unit: &str,
        pick: impl Fn(&Point) -> Option<(f64, f64, f64)>,
    ) -> Chart {
        let columns = self.columns();
        let rows: Vec<&[Point]> =
            self.points[..self.points.len().min(MAX_CELLS)].chunks(columns.len()).collect();
        let others = &self.keys[..self.keys.len().saturating_sub(1)];
        let name = |row: &[Point]| {
            if rows.len() == 1 {
                String::new()
            } else {
                label(&row[0].variant, row[0].set.iter().filter(|own| others.contains(own.0)))
            }
        };
        let x =
            Axis::new(self.keys.last().map_or("variant", String::as_str), Scale::Names(columns));
        if rows.len() > 3 {
            let cells = rows.iter().enumerate().flat_map(|(row, points)| {
                points.iter().enumerate().map(move |(column, point)| (column, row, point))
            });
            let names = rows.iter().map(|row| {
                let values = others.iter().filter_map(|key| tick(&row[0], key));
                list(row[0].variant.iter().cloned().chain(values))
            });
            let variant = rows[0][0].variant.as_ref().map(|_| "variant");
            let keys = list(variant.into_iter().chain(others.iter().map(String::as_str)));
            let cells = cells
                .filter_map(|(column, row, point)| Some((column, row, pick(point)?.0)))
                .collect();
            return Chart::Heat(Heat {
                title: format!("{title}, {unit}"),
                x,
                y: Axis::new(&keys, Scale::Names(names.collect())),
                cells,
            });
        }
        let series = |(colour, row): (usize, &&[Point])| {
            let figures: Vec<(f64, (f64, f64, f64))> = row
                .iter()
                .zip(0..)
                .filter_map(|(point, place)| Some((f64::from(place), pick(point)?)))
                .collect();
            let ends: Vec<_> =
                figures.iter().map(|&(place, (_, low, high))| (place, low, high)).collect();
            let mut all: Vec<ChartSeries> = ends
                .chunks(if self.keys.is_empty() { 1 } else { ends.len().max(1) })
                .map(|ends| ChartSeries::band("", colour, ends))
                .collect();
            all.push(ChartSeries::new(
                &name(row),
                if self.keys.is_empty() { Style::Dots } else { Style::Line },
                colour,
                figures.iter().map(|&(place, own)| (place, own.0)),
            ));
            all
        };
        Chart::Lines(LineChart {
            title,
            x,
            y: Axis::new(unit, Scale::Linear),
            series: rows.iter().enumerate().flat_map(series).collect(),
        })
    }
}

impl Render for Sweep {
    fn entries(&self) -> Box<dyn Iterator<Item = Value> + '_> {
        Box::new(self.points.iter().map(super::value))
    }

    fn page(&self) -> Page {
        let mut page = Page::new(&self.name, "Sweep");
        let mut charts = Vec::new();
        if self.points.iter().any(|point| point.step.is_some()) {
            page.table(self.steps());
            charts.push(self.chart("A training step".into(), "seconds", |point| {
                point.step.as_ref().map(|step| (step.step_s, step.low_s, step.high_s))
            }));
        }
        if self.points.iter().any(|point| point.step_us.is_some()) {
            let mut table = Table::ending_with_names(&[">ms a step", ">change", "setting"]);
            for (point, step_us) in self.shown().filter_map(|point| Some((point, point.step_us?))) {
                table.row([
                    figure(step_us / 1e3),
                    self.base
                        .step_us
                        .map_or(String::new(), |base| signed(100.0 * (step_us / base - 1.0))),
                    self.label(point),
                ]);
            }
            page.heading("Communication in one training step, if none of it overlaps");
            page.table(table);
            charts.push(self.chart("Communication in one step".into(), "ms", |point| {
                point.step_us.map(|us| (us / 1e3, us / 1e3, us / 1e3))
            }));
        }
        let first = self.shown().chain(&self.points).find(|point| point.error.is_none());
        for (row, _) in first.into_iter().flat_map(Point::last_rows).take(MAX_CASES) {
            let is_varied = self.keys.iter().any(|key| is_of_case(key));
            let name = if is_varied { format!("case {}", row.case) } else { case_name(row) };
            page.heading(format!(
                "Case {}: {} on {}, {}{}",
                row.case,
                row.op,
                shape(row.nodes, row.gpus_per_node),
                Bytes(row.size_bytes),
                if is_varied { ", except for what is varied" } else { "" }
            ));
            page.table(self.table(row.case));
            if let Some(counters) = self.counters(row.case) {
                page.table(counters);
            }
            let shifts = self.shifts.iter().filter(|shift| shift.case == row.case).take(8);
            page.list(shifts.map(|shift| {
                format!(
                    "The bottleneck moves from {} to {} at {}.",
                    bottleneck::phrase(&shift.from),
                    bottleneck::phrase(&shift.to),
                    self.label(&self.points[shift.point])
                )
            }));
            charts.push(self.chart(name, "busbw (GB/s)", |point| {
                row_of(point, row.case).map(|(row, _)| (row.busbw_gbs, row.low_gbs, row.high_gbs))
            }));
        }
        let failed: Vec<String> = self
            .points
            .iter()
            .filter_map(|point| Some(format!("{}: {}", self.label(point), point.error.as_ref()?)))
            .collect();
        if !failed.is_empty() {
            page.heading(format!(
                "{} of {} points could not be run",
                failed.len(),
                self.points.len()
            ));
            page.list(failed.into_iter().take(MAX_CASES));
        }
        let is_cut = self.points.len() > MAX_POINTS
            || first.is_some_and(|point| point.last_rows().count() > MAX_CASES);
        let rows = first.into_iter().flat_map(Point::last_rows).take(MAX_CASES);
        let mut legend = self.legend(&Vec::from_iter(rows.map(|(row, _)| row.case)));
        if is_cut {
            legend += " Only the first points and cases are shown; --csv and --json have all.";
        }
        page.text(legend);
        page.add_charts(charts);
        page
    }

    fn notes(&self) -> Vec<String> {
        let mut rows: Vec<&Prediction> = self.shown().flat_map(|point| &point.results).collect();
        rows.sort_by_key(|row| row.case);
        let mut notes = gather_notes(rows.into_iter());
        for note in self.shown().flat_map(|point| &point.step).flat_map(|step| &step.notes) {
            if !notes.contains(note) {
                notes.push(note.clone());
            }
        }
        notes
    }
}
