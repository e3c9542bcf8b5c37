//! A training step: its time, what each kind of call costs it, and its timeline.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::chart::{Axis, Chart, Heat, Scale};
use super::table::{Table, figure, percent, signed};
use super::{Page, Render, bottleneck, list};
use crate::ask::step::{GroupVerdict, Recorded, Span, Step, StepAccuracy, StepCall};
use crate::base::units::{Bytes, trimmed};

/// The plot cuts a timeline into so many moments.
const MOMENTS: usize = 100;
/// A page has so many of the calls, and of the groups.
const MAX_ROWS: usize = 40;
const MAX_HOSTS: usize = 4;

fn seconds(value: f64) -> String {
    if value < 0.1 { format!("{value:.6}") } else { format!("{value:.3}") }
}

impl Step {
    /// The timeline's rows as they first appear, and the place of each.
    fn tracks(&self) -> (Vec<&str>, BTreeMap<&str, usize>) {
        let (mut names, mut places) = (Vec::new(), BTreeMap::new());
        for span in &self.timeline {
            places.entry(span.track.as_str()).or_insert_with(|| {
                names.push(span.track.as_str());
                names.len() - 1
            });
        }
        (names, places)
    }

    /// Its timeline in the Trace Event format, which Perfetto opens. That of a large job has passes
    /// and no calls; past 200,000 passes, only its first and last rounds of micro batches.
    pub fn to_trace(&self) -> String {
        let (names, places) = self.tracks();
        let named = |(place, name)| json!({ "ph": "M", "name": "thread_name", "pid": 0, "tid": place, "args": { "name": name } });
        let event = |Span { track, name, start_s, end_s }: &Span| json!({ "ph": "X", "name": name, "pid": 0, "tid": places[track.as_str()], "ts": start_s * 1e6, "dur": (end_s - start_s) * 1e6 });
        let events = Vec::from_iter(
            names.iter().enumerate().map(named).chain(self.timeline.iter().map(event)),
        );
        format!("{}\n", json!({ "otherData": { "writer": "railcast" }, "traceEvents": events }))
    }

    fn chart(&self) -> Chart {
        let (names, places) = self.tracks();
        let width =
            self.timeline.iter().map(|span| span.end_s).fold(0.0, f64::max) / MOMENTS as f64;
        let mut cells = Vec::from_iter(
            (0..names.len() * MOMENTS).map(|cell| (cell % MOMENTS, cell / MOMENTS, 0.0)),
        );
        for span in &self.timeline {
            let [start, end] = [span.start_s, span.end_s].map(|time| time / width);
            for moment in start as usize..(end.ceil() as usize).min(MOMENTS) {
                let busy = end.min(moment as f64 + 1.0) - start.max(moment as f64);
                cells[places[span.track.as_str()] * MOMENTS + moment].2 += 100.0 * busy;
            }
        }
        let times = (0..MOMENTS).map(|moment| trimmed(moment as f64 * width, 3));
        Chart::Heat(Heat {
            title: "How busy each part of the job is, %".into(),
            x: Axis::new("seconds", Scale::Names(times.collect())),
            y: Axis::new("", Scale::Names(names.into_iter().map(Into::into).collect())),
            cells,
        })
    }

    fn basis(&self) -> String {
        match (&self.recorded, self.measured_s.map(seconds)) {
            (Some(own), Some(step)) => {
                format!("It is replayed from a {} trace, whose own step is {step} s.", own.format)
            }
            (Some(own), None) => format!("It is replayed from a trace ({}).", own.format),
            (None, Some(step)) => {
                format!("Compute time is scaled to match a measured step of {step} s.")
            }
            (None, None) => "Compute time is estimated from the model's FLOPs.".into(),
        }
    }

    /// Those that take the longest, in their own order. One row stands for like groups.
    fn calls_table(&self) -> Table {
        let all_us =
            |call: &StepCall| call.count * call.time_us.or(call.recorded_us).unwrap_or(0.0);
        let mut shown = Vec::from_iter(0..self.calls.len());
        shown.sort_by(|&a, &b| all_us(&self.calls[b]).total_cmp(&all_us(&self.calls[a])));
        let mut seen = BTreeSet::new();
        shown.retain(|&place| {
            let call = &self.calls[place];
            seen.insert((&call.group, &call.op, call.ranks, call.size_bytes))
        });
        shown.truncate(MAX_ROWS);
        shown.sort_unstable();
        let is_timed = self.calls.iter().any(|call| call.recorded_us.is_some());
        let mut headings =
            vec!["group", "call", ">ranks", ">size", ">calls a step", ">predicted (us)"];
        headings.extend(is_timed.then_some(">recorded (us)").into_iter().chain(["limited by"]));
        let mut table = Table::new(&headings);
        let or_dash = |text: Option<String>| text.unwrap_or("-".into());
        for call in shown.into_iter().map(|place| &self.calls[place]) {
            let cells = [
                call.group.clone(),
                call.op.clone(),
                call.ranks.to_string(),
                or_dash(call.size_bytes.map(|own| Bytes(own).to_string())),
                trimmed(call.count, 1),
                or_dash(call.time_us.map(figure)),
            ];
            let recorded = is_timed.then(|| or_dash(call.recorded_us.map(figure)));
            table.row(cells.into_iter().chain(recorded).chain([or_dash(
                call.bottleneck.as_ref().map(|own| bottleneck::label(&own.kind).into()),
            )]));
        }
        table
    }
}

fn add_recorded(page: &mut Page, recorded: &Recorded) {
    if let (Some(calls), Some(compute), Some(exposed)) =
        (recorded.communication_s, recorded.compute_s, recorded.exposed_s)
    {
        let [calls, compute, exposed] = [calls, compute, exposed].map(seconds);
        page.text(format!(
            "As {} records it, compute runs for {compute} s in all and calls for {calls} s, of which {exposed} s overlap no compute.",
            recorded.file
        ));
    }
    if recorded.groups.is_empty() {
        return;
    }
    page.heading("Recorded calls against their predictions");
    let mut table = Table::ending_with_names(&[
        "group",
        ">ranks",
        ">traced",
        ">recorded / predicted",
        "verdict",
        "hosts",
    ]);
    let shown = || recorded.groups.iter().take(MAX_ROWS);
    for own in shown() {
        let more = own
            .hosts
            .len()
            .checked_sub(MAX_HOSTS + 1)
            .map(|more| format!(" and {} more", more + 1));
        let hosts = list(&own.hosts[..own.hosts.len().min(MAX_HOSTS)]) + &more.unwrap_or_default();
        table.row([
            own.group.clone(),
            own.members.len().to_string(),
            own.timed_ranks.to_string(),
            format!("{:.2}", own.slowdown),
            own.verdict.into(),
            hosts,
        ]);
    }
    page.table(table);
    page.list(
        shown().filter_map(|own| {
            Some(format!("{} is undecided: {}.", own.group, own.advice.as_ref()?))
        }),
    );
    if recorded.groups.iter().any(|own| own.verdict == GroupVerdict::Slow) {
        page.text("These verdicts assume that the scenario describes the hardware that was traced. Run nccl-tests on a slow group's hosts, and give the logs to `diagnose`.");
    }
}

impl Render for Step {
    fn entries(&self) -> Box<dyn Iterator<Item = Value> + '_> {
        Box::new(self.calls.iter().map(super::value))
    }

    fn page(&self) -> Page {
        let mut page = Page::new(&self.name, "A training step");
        let [step, low, high] = [self.step_s, self.low_s, self.high_s].map(seconds);
        let range =
            if low == high { String::new() } else { format!(", in a range of {low} to {high} s") };
        page.lead(format!("A step on {} GPUs takes {step} s{range}. {}", self.gpus, self.basis()));
        if let Some(tokens) = self.tokens_per_s_per_gpu {
            let rate = self.tflops_per_gpu.zip(self.utilization);
            let rate = rate.map(|(rate, share)| {
                format!(
                    " at {rate:.0} TFLOP/s, which is {} of its best measured GEMM rate",
                    percent(share)
                )
            });
            page.text(format!(
                "Each GPU trains {tokens:.0} tokens a second{}.",
                rate.unwrap_or_default()
            ));
        }
        let mut parts = Table::new(&["part of the step", ">seconds", ">share"]);
        let exposed =
            self.exposed_s.iter().map(|(group, &own)| (format!("exposed {group} calls"), own));
        let compute = if self.recorded.is_some() { "compute and the host" } else { "compute" };
        let own = [
            (compute.into(), self.compute_s - self.bubble_s),
            ("pipeline bubble".into(), self.bubble_s),
        ];
        for (name, time) in own.into_iter().chain(exposed).filter(|own| own.1 > 1e-9).take(MAX_ROWS)
        {
            parts.row([name, seconds(time), percent(time / self.step_s)]);
        }
        page.table(parts);
        if !self.calls.is_empty() {
            page.table(self.calls_table());
            page.text(match self.recorded {
                None => "These are the calls of one rank in a middle pipeline stage. The groups are tensor (tp), context (cp), pipeline (pp), data (dp), expert (ep) and the experts' data (edp) parallelism. A group's exposed time is what the step would save if its calls took no time, so the parts need not add up.",
                Some(_) => "These are the calls of one rank of each group. The recorded time is the shortest of all such calls. A call is exposed while no compute overlaps it, even if the GPU is waiting for its host too, so the parts need not add up.",
            });
        }
        if self.calls.len() > MAX_ROWS {
            page.text("Only the calls that take the longest are shown; --csv and --json have all.");
        }
        self.recorded.iter().for_each(|recorded| add_recorded(&mut page, recorded));
        page.add_charts([self.chart()]);
        page
    }

    fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }
}

/// Of so many of the kinds of estimate and the sources.
pub(super) fn errors_table(accuracy: &StepAccuracy, rows: usize) -> Table {
    let mut errors = Table::new(&["estimate", ">runs", ">mean error", ">bias", ">in range"]);
    for own in accuracy.results.iter().take(rows) {
        let figures = [
            format!("{:.1}%", own.mean_percent),
            signed(own.bias_percent),
            format!("{:.0}%", own.in_range_percent),
        ];
        errors.row([own.name.clone(), own.runs.to_string()].into_iter().chain(figures));
    }
    errors
}

impl Render for StepAccuracy {
    fn page(&self) -> Page {
        let mut page = Page::new(&None, "The accuracy of steps");
        page.table(errors_table(self, usize::MAX));
        page.text(
            "Each source was held out of the fit that estimates it. These parameters are fitted to all the runs:",
        );
        let mut terms = Table::new(&["parameter", ">value"]);
        for (name, value) in &self.terms {
            terms.row([name.clone(), trimmed(*value, 4)]);
        }
        page.table(terms);
        page
    }
}
