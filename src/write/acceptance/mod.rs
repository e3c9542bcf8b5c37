//! An acceptance: the conclusion, what is wrong, and what to do next.

mod grids;

use super::chart::{Axis, Chart, ChartSeries, LineChart, Scale, Style};
use super::table::Table;
use super::{Page, Render, and_list, counted};
use crate::ask::acceptance::{Acceptance, HostStatus, HostVerdict};
use crate::ask::check::word;
use crate::base::error::excerpt;
use crate::base::units::{Bytes, compress_hosts};

/// The JSON and the CSV have all.
const MAX_HOSTS: usize = 40;
const MAX_RETESTS: usize = 20;
const MAX_DOTS: usize = 2000;

impl Acceptance {
    fn with(&self, status: HostStatus) -> impl Iterator<Item = &HostVerdict> {
        self.hosts.iter().filter(move |host| host.status == status)
    }

    fn conclusion(&self) -> String {
        use HostStatus::*;
        let count = |status: HostStatus| self.with(status).count();
        let others = [(Fail, "failed"), (Suspect, "suspect"), (Untested, "untested")]
            .into_iter()
            .filter(|own| count(own.0) > 0);
        let others =
            Vec::from_iter(others.map(|(status, word)| format!("{} {word}", count(status))));
        let mut text = format!("{} of {} passed", count(Pass), counted(self.hosts.len(), "host"));
        text +=
            &if others.is_empty() { ".".into() } else { format!(", with {}.", and_list(&others)) };
        if !self.parts.is_empty() {
            text += &format!(
                " At fault: {}.",
                excerpt(&and_list(&Vec::from_iter(self.parts.iter().map(|part| &part.name))))
            );
        }
        if self.findings.iter().any(|finding| finding.fails) {
            text.insert_str(0, "The cluster does not pass, because of the findings below, which blame no single host. Compared with each other, ");
        }
        if !self.unjudged.is_empty() {
            text += &format!(" {} could not be judged.", counted(self.unjudged.len(), "run"));
        }
        text
    }

    /// Hosts with the same status and reasons share a row.
    fn add_hosts(&self, page: &mut Page) {
        let mut rows = std::collections::BTreeMap::<_, Vec<&HostVerdict>>::new();
        for host in self.hosts.iter().filter(|host| host.status != HostStatus::Pass) {
            rows.entry((host.status, &host.reasons)).or_default().push(host);
        }
        let mut rows = Vec::from_iter(rows.into_values());
        rows.sort_by_key(|alike| (alike[0].status, &alike[0].host));
        let names = |alike: &[&HostVerdict]| {
            compress_hosts(&Vec::from_iter(alike.iter().map(|own| own.host.clone())))
        };
        let listed = rows.iter().take(MAX_HOSTS).map(|alike| {
            let cause =
                alike[0].cause.as_ref().map_or(String::new(), |cause| format!(" ({cause})"));
            format!(
                "{}: {}{cause}. {}",
                names(alike),
                word(alike[0].status),
                alike[0].reasons.join(" ")
            )
        });
        if !rows.is_empty() {
            page.heading("Hosts that do not pass");
            page.list(listed);
        }
        for alike in
            rows.get(MAX_HOSTS..).unwrap_or_default().chunk_by(|a, b| a[0].status == b[0].status)
        {
            page.text(format!(
                "Also {}, with the reasons in the JSON and the CSV: {}.",
                word(alike[0][0].status),
                names(&alike.concat())
            ));
        }
    }

    fn add_next_steps(&self, page: &mut Page) {
        let mut table = Table::new(&["op", ">size", "hosts", "what it would show"]);
        for run in self.retest.iter().take(MAX_RETESTS) {
            let size = Bytes(run.sizes_bytes.iter().copied().max().unwrap_or(0));
            table.row([
                run.op.clone(),
                size.to_string(),
                excerpt(&compress_hosts(&run.hosts)),
                run.purpose.clone(),
            ]);
        }
        if !self.retest.is_empty() {
            page.heading("Runs that would decide the suspect and untested hosts");
            page.table(table);
            let shown = if self.retest.len() > MAX_RETESTS {
                format!("Those are the first {MAX_RETESTS} of {}. ", self.retest.len())
            } else {
                String::new()
            };
            page.text(format!(
                "{shown}--retest FILE writes these runs as a scenario for `railcast measure nccl`."
            ));
        }
        let command = |(hosts, why): (&String, &str)| {
            let nodes = shell_words::quote(&format!("NodeName={hosts}")).into_owned();
            (!hosts.is_empty())
                .then(|| format!("scontrol update {nodes} State=DRAIN Reason='{why}'\n"))
        };
        let commands = [(&self.drain, "failed acceptance"), (&self.hold, "not yet accepted")]
            .into_iter()
            .filter_map(command);
        if let Some(commands) = Some(String::from_iter(commands)).filter(|all| !all.is_empty()) {
            page.heading("To drain the hosts that do not pass");
            page.code(commands);
        }
    }

    fn chart(&self) -> Chart {
        let dots = |name: &str, colour: usize, is_healthy: bool| {
            let runs = Vec::from_iter(
                self.runs
                    .iter()
                    .enumerate()
                    .filter(|(_, run)| (run.verdict == "healthy") == is_healthy),
            );
            let shown = runs.iter().step_by(runs.len().div_ceil(MAX_DOTS).max(1));
            ChartSeries::new(
                name,
                Style::Dots,
                colour,
                shown.map(|(place, run)| {
                    (*place as f64, 100.0 * run.measured_gbs.unwrap_or(0.0) / run.reference_gbs)
                }),
            )
        };
        Chart::Lines(LineChart {
            title: "Each run against its reference".into(),
            x: Axis::new("run", Scale::Linear),
            y: Axis::new("busbw (% of the reference)", Scale::Linear),
            series: vec![dots("healthy", 0, true), dots("slow or failed", 1, false)],
        })
    }
}

impl Render for Acceptance {
    fn page(&self) -> Page {
        let mut page = Page::new(&self.name, "Acceptance");
        page.lead(self.conclusion());
        let parts = self.parts.iter().map(|part| {
            format!(
                "{}, the {} of {}: {}",
                part.name,
                part.kind,
                excerpt(&compress_hosts(&part.hosts)),
                part.reason
            )
        });
        let unjudged = self.unjudged.iter().take(MAX_RETESTS).map(|own| format!("{own}."));
        page.list(
            self.findings.iter().map(|finding| finding.text.clone()).chain(parts).chain(unjudged),
        );
        page.add_grids([grids::map(self)]);
        self.add_hosts(&mut page);
        page.add_grids(grids::of_hosts(self).into_iter().chain(grids::of_leaves(self)));
        page.add_charts([self.chart()]);
        let against = |what: &str| {
            self.runs.iter().filter(|run| run.against == what && run.measured_gbs.is_some()).count()
        };
        let bases = [
            ("peers", "the same run on other hosts"),
            ("frozen", "frozen thresholds"),
            ("model", "the model alone"),
        ];
        let bases = Vec::from_iter(
            bases
                .iter()
                .filter(|own| against(own.0) > 0)
                .map(|own| format!("{} ({})", own.1, counted(against(own.0), "run"))),
        );
        if !bases.is_empty() {
            page.text(format!(
                "Figures are busbw in GB/s. Runs were compared with {}.",
                and_list(&bases)
            ));
        }
        self.add_next_steps(&mut page);
        page
    }

    fn entries(&self) -> Box<dyn Iterator<Item = serde_json::Value> + '_> {
        Box::new(self.hosts.iter().map(super::value))
    }

    fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }
}
