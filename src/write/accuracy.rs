//! Errors by system and by case, then what was left unpredicted.

use super::chart::{Axis, Chart, ChartSeries, LineChart, Scale, Style};
use super::page::Page;
use super::table::{Table, figure, range, signed};
use super::{Render, list, shape};
use crate::ask::accuracy::{Accuracy, CaseAccuracy, SystemAccuracy};
use crate::model::profile::{Errors, LARGE_SIZE};

fn cells(errors: Option<Errors>) -> [String; 2] {
    let Errors { peak_percent, curve_percent } = errors.unwrap_or_default();
    [peak_percent, curve_percent]
        .map(|error| error.map_or("-".into(), |percent| format!("{percent:.1}%")))
}

impl Accuracy {
    fn by_system(&self) -> Table {
        let mut table = Table::new(&[
            "system",
            ">cases",
            ">held-out peak",
            ">held-out curve",
            ">fitted peak",
            ">fitted curve",
        ]);
        let predicted = self.systems.iter().filter(|system| !system.cases.is_empty());
        for system in predicted.clone() {
            let head = [system.name.clone(), system.cases.len().to_string()];
            table.row([head, cells(system.left_out), cells(Some(system.errors))].concat());
        }
        let head = [format!("median of {} systems", predicted.count()), String::new()];
        table.row([head, cells(Some(self.median_left_out)), cells(Some(self.median))].concat());
        table
    }

    /// The errors with systems left out, in the groups that are `by` something.
    fn by_group(&self, by: &str) -> Table {
        let mut table = Table::new(&[by, ">systems", ">peak", ">curve", ">in range"]);
        for group in self.groups.iter().filter(|group| group.by == by) {
            let [peak, curve] = cells(Some(group.errors));
            let holds = group.holds_percent.map_or("-".into(), |own| format!("{own:.0}%"));
            table.row([group.name.clone(), group.systems.to_string(), peak, curve, holds]);
        }
        table
    }

    fn chart(&self) -> Chart {
        let peaks = || {
            self.systems
                .iter()
                .flat_map(|system| &system.cases)
                .filter(|case| case.size_bytes >= LARGE_SIZE.0)
        };
        let point = |case: &CaseAccuracy| {
            (case.measured_gbs, case.left_out.as_ref().unwrap_or(&case.predicted).busbw_gbs)
        };
        let ends = [f64::min, f64::max]
            .map(|end| peaks().map(|case| case.measured_gbs).reduce(end).unwrap_or(1.0));
        let dots = |name, colour, is_alone: bool| {
            ChartSeries::new(
                name,
                Style::Dots,
                colour,
                peaks().filter(|case| (case.nodes == 1) == is_alone).map(point),
            )
        };
        Chart::Lines(LineChart {
            title: format!(
                "Peaks{}",
                if self.range_left_out.is_some() {
                    ", each with its publisher held out of the fit"
                } else {
                    ""
                }
            ),
            x: Axis::new("measured busbw (GB/s)", Scale::Log),
            y: Axis::new("predicted (GB/s)", Scale::Log),
            series: vec![
                ChartSeries::band("within 10%", 7, &ends.map(|gbs| (gbs, 0.9 * gbs, 1.1 * gbs))),
                dots("several nodes", 1, false),
                dots("one node", 0, true),
            ],
        })
    }
}

fn by_case(system: &SystemAccuracy) -> Table {
    let mut table = Table::new(&[
        ">case",
        "op",
        "GPUs",
        ">measured",
        ">held out",
        ">error",
        ">range",
        ">fitted",
        ">error",
        ">range",
    ]);
    for case in &system.cases {
        let attempts = [case.left_out.as_ref(), Some(&case.predicted)].map(|attempt| {
            attempt.map_or(["-"; 3].map(String::from), |own| {
                [figure(own.busbw_gbs), signed(own.error_percent), range(own.low_gbs, own.high_gbs)]
            })
        });
        let head = [
            case.case.to_string(),
            case.op.clone(),
            shape(case.nodes, case.gpus_per_node),
            figure(case.measured_gbs),
        ];
        table.row(head.into_iter().chain(attempts.concat()));
    }
    table
}

impl Render for Accuracy {
    fn page(&self) -> Page {
        let mut page = Page::new(&None, "Accuracy");
        for system in self.systems.iter().filter(|system| !system.cases.is_empty()) {
            page.heading(&system.name);
            page.table(by_case(system));
        }
        for same in self.groups.chunk_by(|a, b| a.by == b.by) {
            page.heading(format!("Medians by {}", same[0].by));
            page.table(self.by_group(&same[0].by));
        }
        page.heading("By system");
        page.table(self.by_system());
        page.list(self.systems.iter().flat_map(skipped));
        let unexplained: Vec<String> = self
            .systems
            .iter()
            .filter_map(|own| Some(format!("{} ({})", own.name, own.unexplained.as_ref()?)))
            .collect();
        if let Some(percent) = self.explained_curve_percent.filter(|_| !unexplained.is_empty()) {
            page.text(format!("The held-out median curve error is {percent:.1}% without the systems whose small sizes are unexplained: {}.", list(unexplained)));
        }
        if let Some(own) = self.range_left_out.or(self.range) {
            let which = if self.range_left_out.is_some() { "held-out peaks" } else { "peaks" };
            page.text(format!("The range holds {:.1}% of {which}, and its median width is {:.1}% of the prediction.", own.holds_percent, own.median_width_percent));
        }
        if let Some(percent) = self.curve_holds_percent {
            page.text(format!("It holds {percent:.1}% of the points of curves."));
        }
        if let Some(percent) = self.generation_holds_percent {
            page.text(format!(
                "With a whole generation of GPU held out, it holds {percent:.1}% of peaks."
            ));
        }
        page.text(format!(
            "Measurements above their ceiling: {}. Errors are the mean of |predicted / measured - 1|: peak at each \
             case's largest size (128 MiB or more), curve over every size of cases with ten or more. A system with \
             held-out figures is in the shipped fit, so quote those, which are from a fit that saw \
             nothing of its publisher.",
            self.above_ceiling
        ));
        if let Some(steps) = &self.steps {
            page.heading("Training steps, with each source held out of its fit");
            page.table(super::step::errors_table(steps, 4));
        }
        page.add_charts([self.chart()]);
        page
    }
}

fn skipped(system: &SystemAccuracy) -> Vec<String> {
    let reasons: std::collections::BTreeSet<&str> =
        system.skipped.iter().map(|skipped| skipped.reason.as_str()).collect();
    let line = |reason: &str| {
        let cases = list(
            system
                .skipped
                .iter()
                .filter(|skipped| skipped.reason == reason)
                .filter_map(|skipped| skipped.case),
        );
        format!(
            "Not predicted: {}{}{cases}: {reason}",
            system.name,
            if cases.is_empty() { "" } else { ", case " }
        )
    };
    reasons.into_iter().map(line).collect()
}
