//! One page for a vendor: arithmetic that they can check with a pencil, and questions. It leaves the model out.

use std::collections::BTreeMap;

use super::check::needs_only_sharp;
use super::decision::name;
use super::page::Page;
use super::table::{Table, figure};
use super::{Render, and_list, counted, facts};
use crate::ask::baseline::Expected;
use crate::ask::check::{Checked, MeasuredVerdict, Possibility, Standing, TargetVerdict};
use crate::ask::decide::Letter;
use crate::base::units::{Bytes, trimmed, whereabouts};

/// A letter stays on one page.
const MAX_ROWS: usize = 16;
const MAX_SUMS: usize = 6;

/// A vendor needs no folders of ours, and knows their own table.
fn hosts_and_logs(row: &Checked) -> String {
    let logs = row.logs.iter().flatten().filter(|log| !row.tables.contains(log));
    let names: Vec<String> =
        logs.filter_map(|log| log.rsplit(['/', '\\']).next()).map(String::from).collect();
    whereabouts(row.hosts.as_deref().unwrap_or_default(), &names)
}

fn in_brackets(row: &Checked) -> String {
    let place = hosts_and_logs(row);
    if place.is_empty() { place } else { format!(" ({place})") }
}

impl Letter {
    fn judged(&self) -> impl Iterator<Item = (&Checked, &Expected)> {
        self.results
            .iter()
            .filter_map(|row| Some((row, row.expected.as_ref().filter(|own| own.busbw_gbs > 0.0)?)))
    }

    fn with_target(&self, verdict: TargetVerdict) -> Vec<&Checked> {
        self.results.iter().filter(|row| row.target_verdict == Some(verdict)).collect()
    }

    /// The runs that are the vendor's to explain.
    fn amiss(&self) -> Vec<&Checked> {
        use MeasuredVerdict::{Failed, Slow, Unstable};
        self.results
            .iter()
            .filter(|row| matches!(row.measured_verdict, Some(Failed | Slow | Unstable)))
            .collect()
    }

    fn lead(&self) -> String {
        let targets = self.results.iter().filter(|row| row.target_verdict.is_some()).count();
        let impossible = self.with_target(TargetVerdict::Impossible).len();
        let undecided = self.with_target(TargetVerdict::Undecided).len();
        let mut sentences = Vec::new();
        if impossible > 0 {
            let has_way_out =
                self.with_target(TargetVerdict::Impossible).into_iter().any(needs_only_sharp);
            let condition = if has_way_out { ", as long as SHARP is off" } else { "" };
            sentences.push(format!(
                "{impossible} of your {} cannot be reached on this hardware by any software{condition}.",
                counted(targets, "target")
            ));
        }
        if undecided > 0 {
            sentences.push(format!(
                "For {}, we cannot tell what is possible until the hardware is confirmed.",
                counted(undecided, "target")
            ));
        }
        if targets > 0 && impossible + undecided == 0 {
            sentences.push("None of your targets is above what the links can carry.".into());
        }
        let measured: Vec<MeasuredVerdict> =
            self.results.iter().filter_map(|row| row.measured_verdict).collect();
        let is_sound = |verdict: &MeasuredVerdict| {
            matches!(verdict, MeasuredVerdict::Healthy | MeasuredVerdict::Mismatch)
        };
        if !self.amiss().is_empty() {
            sentences.push(format!(
                "{} of our {} failed or fell short of what this hardware should give.",
                self.amiss().len(),
                counted(measured.len(), "measurement")
            ));
        } else if !measured.is_empty() && measured.iter().all(is_sound) {
            sentences.push("Our measurements are what this hardware should give.".into());
        }
        if sentences.is_empty() {
            "We have questions about this cluster's hardware.".into()
        } else {
            sentences.join(" ")
        }
    }

    fn hardware_in_words(&self) -> String {
        let hardware = &self.hardware;
        let mut text = format!(
            "Each node has {} x {}",
            hardware.gpus,
            hardware.gpu.to_uppercase().replace('-', " ")
        );
        let rails =
            hardware.rails.chunk_by(|a, b| (a.rate_gbit_s, &a.link) == (b.rate_gbit_s, &b.link));
        let rails = rails.map(|same| {
            let names: Vec<&str> = same
                .iter()
                .map(|rail| rail.name.as_str())
                .filter(|name| !name.starts_with("rail"))
                .collect();
            let names =
                if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
            format!(
                "{} of {} Gb/s {}{names}",
                counted(same.len(), "rail"),
                trimmed(same[0].rate_gbit_s, 1),
                facts::link_name(&same[0].link)
            )
        });
        let rails: Vec<String> = rails.collect();
        if !rails.is_empty() {
            text += &format!(", and {}", and_list(&rails));
        }
        if hardware.nvlink_domain_nodes > 1 {
            text += &format!("; {} nodes share NVLink", hardware.nvlink_domain_nodes);
        }
        let named_here = ["node.gpu", "node.nvlink_domain_nodes", "rails.count", "rails.rate"];
        let guessed = self.facts.iter().filter(|fact| {
            fact.standing == Standing::Guessed && named_here.contains(&fact.key.as_str())
        });
        let guessed: Vec<&str> = guessed.map(|fact| facts::subject(&fact.key)).collect();
        if guessed.is_empty() {
            text + "."
        } else {
            format!("{text}. We have not confirmed {}.", and_list(&guessed))
        }
    }

    fn figures(&self, page: &mut Page) {
        let mut rows: Vec<(&Checked, &Expected)> =
            self.judged().filter(|own| own.0.target_gbs.is_some() || own.0.fails()).collect();
        let all = rows.len();
        rows.sort_by_key(|own| {
            all > MAX_ROWS && own.0.target_verdict != Some(TargetVerdict::Impossible)
        });
        let mut table = Table::new(&[
            "test (nodes x GPUs)",
            ">size",
            ">your target",
            ">measured",
            ">limit of the links",
            "result",
            "hosts and logs",
        ]);
        for (row, expected) in rows.into_iter().take(MAX_ROWS) {
            let remark = match (row.target_verdict, row.meets_target) {
                _ if row.failure.is_some() => "failed",
                (_, Some(true)) => "met",
                (Some(TargetVerdict::Impossible), _) => "impossible",
                (Some(TargetVerdict::Undecided), _) => "undecided",
                (_, Some(false)) => "missed",
                (_, None) => "",
            };
            table.row([
                name(row),
                Bytes(row.prediction.size_bytes).to_string(),
                figure(row.target_gbs),
                figure(row.measured_gbs),
                figure(row.hangs_on.is_none().then_some(expected.ceiling_gbs)),
                remark.into(),
                hosts_and_logs(row),
            ]);
        }
        page.table(table.without_blank_columns());
        let left_out = all.saturating_sub(MAX_ROWS) + self.unjudged.len();
        let more = if left_out > 0 {
            format!(" Not shown: {}.", counted(left_out, "more test"))
        } else {
            String::new()
        };
        if all > 0 {
            page.text(format!("Figures are nccl-tests' bus bandwidth (busbw) in GB/s. The limit takes every link at its line rate.{more}"));
        }
    }

    fn questions(&self) -> Vec<String> {
        let mut questions = Vec::new();
        let out_of_reach = [TargetVerdict::Impossible, TargetVerdict::Unlikely]
            .map(|verdict| self.with_target(verdict))
            .concat();
        let names_of = |rows: &[&Checked]| {
            let mut names = Vec::from_iter(rows.iter().take(MAX_SUMS).map(|row| name(row)));
            names.dedup();
            and_list(&names)
        };
        let (by_sharp, others): (Vec<&Checked>, _) =
            out_of_reach.into_iter().partition(|row| needs_only_sharp(row));
        // More rails would not help a call that NCCL's own thread blocks limit.
        let (by_tuning, by_rails): (Vec<&Checked>, _) = others.into_iter().partition(|row| {
            row.target_verdict == Some(TargetVerdict::Unlikely)
                && row.needs.as_ref().is_some_and(Vec::is_empty)
        });
        if !by_rails.is_empty() {
            questions.push(format!("On how many rails per node, and at what rate, were the targets for {} measured? If that is more than we have, will you supply the rest, or revise the targets?", names_of(&by_rails)));
        }
        if !by_sharp.is_empty() {
            questions.push(format!("Were the targets for {} measured with SHARP? If so, will you enable it on our fabric?", names_of(&by_sharp)));
        }
        if !by_tuning.is_empty() {
            questions.push(format!("The targets for {} are above what we expect with NCCL's present settings. Which settings reach them?", names_of(&by_tuning)));
        }
        let possibilities: Vec<&Possibility> = self
            .results
            .iter()
            .find_map(|row| row.hangs_on.as_ref())
            .into_iter()
            .flatten()
            .collect();
        if !possibilities.is_empty() {
            questions.push(format!("Please confirm {}.", facts::subjects(&possibilities)));
        }
        let mut by_reason = BTreeMap::<&str, Vec<&str>>::new();
        for (port, reason) in self.unused_ports.iter().filter_map(|own| own.rsplit_once(": ")) {
            by_reason.entry(reason).or_default().push(port);
        }
        for (reason, state, question) in [
            ("down", "down", "be cabled"),
            ("slower", "slower than the rails", "run at the rails' rate"),
        ] {
            if let Some(ports) = by_reason.get(reason) {
                let (are, they) =
                    if ports.len() == 1 { ("is", "Is it") } else { ("are", "Are they") };
                questions.push(format!(
                    "{} {are} {state}. {they} meant to {question} and carry GPU traffic?",
                    and_list(ports)
                ));
            }
        }
        for row in self.amiss().into_iter().take(MAX_SUMS) {
            let what = match (&row.failure, row.runs) {
                (None, Some(runs)) => format!(
                    "give {}, where such hardware gives at least {}",
                    figure(runs.min_gbs),
                    figure(row.threshold_gbs)
                ),
                (why, _) => format!("fail ({})", why.as_deref().unwrap_or_default()),
            };
            questions.push(format!("Why does {}{} {what}?", name(row), in_brackets(row)));
        }
        let marginal = self.with_target(TargetVerdict::Marginal);
        if !marginal.is_empty() {
            questions.push(format!("Healthy hardware measures on either side of {} of the targets. What tolerance comes with them?", marginal.len()));
        }
        if self.results.iter().any(|row| row.target_gbs.is_some()) {
            questions.push(
                "Please confirm the message size, NCCL version and settings with which the targets were measured."
                    .into(),
            );
        }
        questions
    }
}

impl Render for Letter {
    fn page(&self) -> Page {
        let mut page = Page::new(&None, "Questions on the acceptance of our GPU cluster");
        page.lead(self.lead());
        page.text(self.hardware_in_words());
        self.figures(&mut page);
        let impossible = self.with_target(TargetVerdict::Impossible);
        if !impossible.is_empty() {
            page.heading("The arithmetic");
            page.list(impossible.iter().take(MAX_SUMS).map(|row| {
                let need = row.needs.iter().flatten().next();
                let need = need.map_or(String::new(), |need| {
                    format!(" We estimate that it needs {}.", need.upgrade)
                });
                format!(
                    "For {}, {}. Your target is {}.{need}",
                    name(row),
                    row.prediction.ceiling_reason,
                    figure(row.target_gbs)
                )
            }));
        }
        let questions = self.questions();
        if !questions.is_empty() {
            page.heading("Our questions");
            page.list(questions);
        }
        page.text(format!("Worked out by railcast {}.", env!("CARGO_PKG_VERSION")));
        page
    }
}
