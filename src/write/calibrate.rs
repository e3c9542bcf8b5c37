//! A site's parameters, the errors before and after, and what to measure next.

use super::chart::{Axis, Chart, ChartSeries, LineChart, Scale, Style};
use super::page::Page;
use super::table::{Table, figure, signed};
use super::{Render, list, shape, trial};
use crate::ask::calibrate::{Calibration, RunError};
use crate::model::profile::rounded;

impl Calibration {
    fn conclusion(&self) -> String {
        let before = self.before;
        let after = self.after;
        let change = |what: &str, before: Option<f64>, after: Option<f64>| {
            Some(format!("from {:.1}% to {:.1}% {what}", before?, after?))
        };
        let changes = [
            change("at large sizes", before.peak_percent, after.peak_percent),
            change("over whole curves", before.curve_percent, after.curve_percent),
        ];
        let changes = list(changes.into_iter().flatten());
        if changes.is_empty() {
            return "No run is large enough to score this calibration by.".into();
        }
        let remark = if after.peak_percent > before.peak_percent {
            " The shipped model already predicts these runs better, so the profile's only gain is the site's own ranges."
        } else {
            ""
        };
        format!(
            "When each run is predicted from the others, calibration takes the error {changes}.{remark}"
        )
    }
}

impl Render for Calibration {
    fn page(&self) -> Page {
        let mut page = Page::new(&self.name, "Calibration");
        page.lead(self.conclusion());
        let mut parameters = Table::new(&[
            "parameter",
            "unit",
            ">shipped",
            ">calibrated",
            ">90% interval",
            "remark",
        ]);
        for (own, ((value, low), high)) in self
            .parameters
            .iter()
            .filter_map(|own| Some((own, own.value.zip(own.low).zip(own.high)?)))
        {
            let [prior, value, low, high] = [own.prior, value, low, high].map(rounded);
            let remark = if own.looks_faulty { "looks like a fault" } else { "" };
            parameters.row([
                own.name.clone(),
                own.unit.clone(),
                prior.to_string(),
                value.to_string(),
                format!("{low} to {high}"),
                remark.into(),
            ]);
        }
        page.table(parameters.without_blank_columns());
        page.text(format!(
            "These measurements do not determine the other {} parameters, which keep their shipped values; --json lists them. `models/parameters.toml` explains each parameter.",
            self.parameters.iter().filter(|own| own.value.is_none()).count()
        ));
        let mut runs = Table::new(&[
            ">case",
            "op",
            "GPUs",
            ">measured",
            ">error before",
            ">error after",
            "remark",
        ]);
        for run in &self.runs {
            let [before, after] = [run.before_percent, run.after_percent].map(signed);
            let remark = if run.set_aside { "set aside" } else { "" };
            runs.row([
                run.case.to_string(),
                run.op.clone(),
                shape(run.nodes, run.gpus_per_node),
                figure(run.measured_gbs),
                before,
                after,
                remark.into(),
            ]);
        }
        page.table(runs.without_blank_columns());
        if let Some(next) = &self.next {
            page.text(format!(
                "The most useful run to measure next is {}, whose prediction is still uncertain by {:.0}%.",
                trial(&next.run),
                next.doubt_percent
            ));
        }
        let dots = |name, colour, pick: fn(&RunError) -> f64| {
            ChartSeries::new(
                name,
                Style::Dots,
                colour,
                self.runs.iter().zip(0..).map(|(run, place)| (f64::from(place), pick(run).abs())),
            )
        };
        page.add_charts((!self.runs.is_empty()).then(|| {
            Chart::Lines(LineChart {
                title: "Error at each run's largest size".into(),
                x: Axis::new(
                    "case",
                    Scale::Names(self.runs.iter().map(|run| run.case.to_string()).collect()),
                ),
                y: Axis::new("%", Scale::Linear),
                series: vec![
                    dots("before", 7, |run| run.before_percent),
                    dots("after, held out", 0, |run| run.after_percent),
                ],
            })
        }));
        page
    }

    fn notes(&self) -> Vec<String> {
        self.warnings.clone()
    }
}
