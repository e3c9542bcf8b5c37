//! A training step: its time, what each kind of call costs it, and its timeline.

use serde_json::{Value, json};

use super::chart::{Axis, Chart, Heat, Scale};
use super::table::{Table, figure, percent};
use super::{Page, Render};
use crate::ask::step::{Span, Step, StepAccuracy};
use crate::base::units::{Bytes, trimmed};

/// The plot cuts a timeline into so many moments.
const MOMENTS: usize = 100;

fn seconds(value: f64) -> String {
    format!("{value:.3}")
}

impl Step {
    /// Its timeline in the Trace Event format, which Perfetto opens. Past 200,000 passes it has only
    /// its first and last rounds of micro batches.
    pub fn to_trace(&self) -> String {
        let stages = self.timeline.iter().map(|span| span.stage + 1).max().unwrap_or(0);
        let named = |stage| json!({ "ph": "M", "name": "thread_name", "pid": 0, "tid": stage, "args": { "name": format!("stage {stage}") } });
        let event = |Span { stage, name, start_s, end_s }: &Span| json!({ "ph": "X", "name": name, "pid": 0, "tid": stage, "ts": start_s * 1e6, "dur": (end_s - start_s) * 1e6 });
        let events = Vec::from_iter((0..stages).map(named).chain(self.timeline.iter().map(event)));
        format!("{}\n", json!({ "otherData": { "writer": "railcast" }, "traceEvents": events }))
    }

    fn chart(&self) -> Chart {
        let stages = self.timeline.iter().map(|span| span.stage + 1).max().unwrap_or(0);
        let width =
            self.timeline.iter().map(|span| span.end_s).fold(0.0, f64::max) / MOMENTS as f64;
        let mut cells =
            Vec::from_iter((0..stages * MOMENTS).map(|cell| (cell % MOMENTS, cell / MOMENTS, 0.0)));
        for span in &self.timeline {
            let [start, end] = [span.start_s, span.end_s].map(|time| time / width);
            for moment in start as usize..(end.ceil() as usize).min(MOMENTS) {
                let busy = end.min(moment as f64 + 1.0) - start.max(moment as f64);
                cells[span.stage * MOMENTS + moment].2 += 100.0 * busy;
            }
        }
        let times = (0..MOMENTS).map(|moment| trimmed(moment as f64 * width, 3));
        Chart::Heat(Heat {
            title: "How busy each stage of the pipeline is, %".into(),
            x: Axis::new("seconds", Scale::Names(times.collect())),
            y: Axis::new(
                "stage",
                Scale::Names((0..stages).map(|stage| stage.to_string()).collect()),
            ),
            cells,
        })
    }
}

impl Render for Step {
    fn entries(&self) -> Box<dyn Iterator<Item = Value> + '_> {
        Box::new(self.calls.iter().map(super::value))
    }

    fn page(&self) -> Page {
        let mut page = Page::new(&self.name, "A training step");
        let [step, low, high] = [self.step_s, self.low_s, self.high_s].map(seconds);
        let basis = self.measured_s.map_or("from FLOPs".into(), |own| {
            format!("scaled to a measured step of {} s", seconds(own))
        });
        page.lead(format!("A step on {} GPUs takes {step} s, in a range of {low} to {high} s. Its compute is {basis}.", self.gpus));
        page.text(format!(
            "Each GPU trains {:.0} tokens a second at {:.0} TFLOP/s, which is {} of its best matrix product.",
            self.tokens_per_s_per_gpu,
            self.tflops_per_gpu,
            percent(self.utilization)
        ));
        let mut parts = Table::new(&["part of the step", ">seconds", ">share"]);
        let exposed =
            self.exposed_s.iter().map(|(group, &own)| (format!("exposed {group} calls"), own));
        let own = [
            ("compute".into(), self.compute_s - self.bubble_s),
            ("pipeline bubble".into(), self.bubble_s),
        ];
        for (name, time) in own.into_iter().chain(exposed).filter(|own| own.1 > 1e-9) {
            parts.row([name, seconds(time), percent(time / self.step_s)]);
        }
        page.table(parts);
        let mut calls = Table::new(&[
            "group",
            "call",
            ">ranks",
            ">size",
            ">in a step",
            ">each (us)",
            "bound by",
        ]);
        for call in &self.calls {
            calls.row([
                call.group.clone(),
                call.op.clone(),
                call.ranks.to_string(),
                Bytes(call.size_bytes).to_string(),
                trimmed(call.count, 1),
                figure(call.time_us),
                call.bottleneck.kind.clone(),
            ]);
        }
        if !self.calls.is_empty() {
            page.table(calls);
            page.text("These are the calls of one rank of a middle stage. A group's exposed time is what the step would save if its calls took none, so the parts need not add up.");
        }
        page.add_charts([self.chart()]);
        page
    }

    fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }
}

impl Render for StepAccuracy {
    fn page(&self) -> Page {
        let mut page = Page::new(&None, "The accuracy of steps");
        let mut errors = Table::new(&["estimate", ">runs", ">mean error", ">bias", ">in range"]);
        for own in &self.results {
            let figures = [
                format!("{:.1}%", own.mean_percent),
                format!("{:+.1}%", own.bias_percent),
                format!("{:.0}%", own.in_range_percent),
            ];
            errors.row([own.name.clone(), own.runs.to_string()].into_iter().chain(figures));
        }
        page.table(errors);
        page.text(
            "Each source is estimated by a fit that left it out. These terms fit all the runs:",
        );
        let mut terms = Table::new(&["term", ">value"]);
        for (name, value) in &self.terms {
            terms.row([name.clone(), trimmed(*value, 4)]);
        }
        page.table(terms);
        page
    }
}
