//! Thresholds, and peers that fall behind.

use super::chart::{Axis, Chart, ChartSeries, LineChart, Scale, Style};
use super::page::Page;
use super::table::{Table, figure};
use super::{Render, SHAPE_LEGEND, gather_notes, shape};
use crate::ask::baseline::{Baseline, Peers, Threshold, Withheld};
use crate::base::units::{Bytes, counted, trimmed, whereabouts};

const MAX_OUTLIERS: usize = 12;

impl Threshold {
    /// Its size, or its statistic and sizes.
    pub(super) fn size_in_words(&self) -> String {
        match self.statistic.as_str() {
            "largest" => Bytes(self.prediction.size_bytes).to_string(),
            statistic => format!("{statistic} of {}", self.sizes_bytes.len()),
        }
    }
}

impl Baseline {
    /// Of cases that differ only in their hosts, the one with the lowest threshold.
    pub(super) fn distinct(&self) -> Vec<&Threshold> {
        self.alike()
            .iter()
            .filter_map(|rows| {
                rows.iter().copied().min_by(|a, b| a.threshold_gbs.total_cmp(&b.threshold_gbs))
            })
            .collect()
    }

    pub(super) fn alike(&self) -> Vec<Vec<&Threshold>> {
        let mut groups = std::collections::BTreeMap::<usize, Vec<&Threshold>>::new();
        for row in self.results.iter() {
            groups.entry(row.like_case).or_default().push(row);
        }
        groups.into_values().collect()
    }

    pub(super) fn table(&self) -> Table {
        let mut table = Table::new(&[
            ">case",
            "op",
            "GPUs",
            ">size",
            ">predicted",
            ">fleet median",
            ">threshold",
            ">loss caught",
            ">measured",
            "result",
            "hosts and logs",
        ]);
        for (row, alike) in self.distinct().into_iter().zip(self.alike()) {
            let verdict = match alike.iter().filter(|own| own.passes == Some(false)).count() {
                0 if alike.iter().all(|own| own.passes.is_none()) => String::new(),
                0 => "passes".into(),
                _ if alike.len() == 1 => "fails".into(),
                failing => format!("{failing} of {} fail", alike.len()),
            };
            let measured = alike.iter().filter(|own| own.passes.is_some());
            let slowest = measured.min_by(|a, b| {
                a.measured_gbs.unwrap_or(0.0).total_cmp(&b.measured_gbs.unwrap_or(0.0))
            });
            table.row([
                row.prediction.case.to_string(),
                row.prediction.op.clone(),
                shape(row.prediction.nodes, row.prediction.gpus_per_node),
                row.size_in_words(),
                figure(row.expected.busbw_gbs),
                figure((row.basis == "fleet").then_some(row.reference_gbs)),
                figure(row.threshold_gbs),
                format!("{:.0}%", row.detects_loss_percent),
                figure(alike.iter().filter_map(|own| own.measured_gbs).reduce(f64::min)),
                verdict,
                slowest.map_or(String::new(), |own| whereabouts(&own.hosts, &own.logs)),
            ]);
        }
        table.without_blank_columns()
    }
}

impl Render for Baseline {
    fn page(&self) -> Page {
        let mut page = Page::new(&self.name, "Thresholds");
        page.lead(self.conclusion());
        page.table(self.table());
        page.text(format!("Figures are busbw in GB/s, and {SHAPE_LEGEND}. Each threshold already includes its margin, so do not lower it further. The loss caught is the smallest loss of busbw that would take a typical cluster below the threshold. Where a run was made on several sets of hosts, the slowest is shown."));
        page.list(self.withheld_in_words());
        for peers in &self.peers {
            page.text(self.peers_in_words(peers));
            let shown = peers.outliers.iter().take(MAX_OUTLIERS);
            page.list(shown.map(|own| {
                let place =
                    if own.hosts.is_empty() { "A run".into() } else { own.hosts.join(", ") };
                format!("{place} measured {} (case {}).", figure(own.measured_gbs), own.case)
            }));
        }
        let rows = self.distinct();
        let dots = |name, colour, pick: fn(&Threshold) -> Option<f64>| {
            ChartSeries::new(
                name,
                Style::Dots,
                colour,
                (0..rows.len()).filter_map(|place| Some((place as f64, pick(rows[place])?))),
            )
        };
        page.add_charts([Chart::Lines(LineChart {
            title: "Thresholds".into(),
            x: Axis::new(
                "case",
                Scale::Names(rows.iter().map(|row| row.prediction.case.to_string()).collect()),
            ),
            y: Axis::new("busbw (GB/s)", Scale::Linear),
            series: vec![
                dots("predicted", 0, |row| Some(row.expected.busbw_gbs)),
                dots("threshold", 1, |row| Some(row.threshold_gbs)),
                dots("measured", 3, |row| row.measured_gbs),
            ],
        })]);
        page
    }

    fn notes(&self) -> Vec<String> {
        gather_notes(self.results.iter().map(|row| &row.prediction))
    }
}

impl Baseline {
    fn conclusion(&self) -> String {
        let rows = self.distinct();
        let of_fleet = rows.iter().filter(|row| row.basis == "fleet").count();
        let rate = trimmed(100.0 * self.false_reject, 4);
        match (of_fleet, self.margin.map(|margin| trimmed(100.0 * margin, 4))) {
            (0, None) => format!(
                "A healthy cluster of this design fails one or more of these thresholds about {rate}% of the time."
            ),
            (0, Some(margin)) => format!(
                "Each threshold is {margin}% under its prediction, whatever the model's error."
            ),
            (all, _) if all == rows.len() => {
                "These thresholds are from the fleet's own healthy runs.".into()
            }
            (some, _) => format!(
                "Thresholds with a fleet median ({some} of {}) are from the fleet's own healthy runs. The others had too few runs, so they come from the model.",
                rows.len()
            ),
        }
    }

    pub(super) fn withheld_in_words(&self) -> Vec<String> {
        let sentence = |own: &Withheld| {
            let place = Some(whereabouts(&own.hosts, &own.logs)).filter(|place| !place.is_empty());
            let place = place.map_or(String::new(), |place| format!(" ({place})"));
            format!("Case {}{place} gets no threshold: {}.", own.case, own.reason)
        };
        let mut sentences: Vec<String> =
            self.withheld.iter().take(MAX_OUTLIERS).map(sentence).collect();
        if self.withheld.len() > MAX_OUTLIERS {
            sentences.push(format!(
                "{} more cases get no threshold.",
                self.withheld.len() - MAX_OUTLIERS
            ));
        }
        sentences
    }

    fn peers_in_words(&self, peers: &Peers) -> String {
        let Peers { cases, median_gbs, spread_percent, threshold_gbs, outliers } = peers;
        let kind = self.results.iter().map(|row| &row.prediction).find(|row| row.case == cases[0]);
        let kind = kind.map_or(String::new(), |row| {
            format!(" of {} on {}", row.op, shape(row.nodes, row.gpus_per_node))
        });
        let slow = match outliers.len() {
            0 => "None is slow against the others.".into(),
            count => format!(
                "`railcast accept` finds the hosts behind the {} that fell over {:.0}% short of that:",
                counted(count, "run"),
                100.0 * (1.0 - threshold_gbs / median_gbs)
            ),
        };
        format!(
            "The {} runs{kind} have a healthy median of {median_gbs:.2} and a standard deviation of {spread_percent:.1}%. {slow}",
            cases.len()
        )
    }
}
