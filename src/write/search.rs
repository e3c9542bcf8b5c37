//! Designs: the least that will do, then all of them.

use super::chart::{Axis, Chart, ChartSeries, LineChart, Scale, Style};
use super::page::Page;
use super::sweep::{MAX_CASES, MAX_CELLS, MAX_POINTS, label};
use super::table::{Table, signed};
use super::{Render, list};
use crate::ask::sweep::{Design, Search};
use crate::base::units::trimmed;

fn figures(design: &Design) -> Option<Vec<String>> {
    let Some(step) = &design.step else {
        let [worst, mean] =
            [design.worst_percent?, design.mean_percent?].map(|own| format!("{own:.0}%"));
        return Some(vec![worst, mean, design.out_of_range.len().to_string()]);
    };
    let [slowdown, most] = [design.slowdown_percent?, design.most_slowdown_percent?].map(signed);
    let tokens = design.tokens_per_s_per_cost.map_or("-".into(), |own| format!("{:.2}", 1e3 * own));
    Some(vec![format!("{:.3}", step.step_s), slowdown, most, tokens])
}

fn name(design: &Design) -> String {
    label(&design.variant, design.set.iter())
}

impl Search {
    fn step_conclusion(&self, within: f64) -> String {
        let named = |place: Option<usize>| {
            let design = &self.designs[place?];
            Some(format!("{} ({})", name(design), signed(design.slowdown_percent?)))
        };
        let within = trimmed(within, 2);
        let mut sentences = vec![match (named(self.least_in_range), named(self.least_safe)) {
            (None, _) => {
                format!("No design keeps the step within {within}% of the scenario's own.")
            }
            (Some(least), safe) => format!(
                "The cheapest network that keeps the step within {within}% of the scenario's own is {least}. {}",
                match safe {
                    _ if self.least_safe == self.least_in_range =>
                        "That holds whether or not the job overlaps communication with compute.".into(),
                    Some(safe) =>
                        format!("If that must hold whether or not the job overlaps communication with compute, it is {safe}."),
                    None =>
                        "No design is certain to, because that depends on how well the job overlaps communication with compute.".into(),
                }
            ),
        }];
        sentences.extend(named(self.fastest).map(|own| format!("The fastest is {own}.")));
        sentences.extend(
            named(self.most_tokens_for_the_money)
                .map(|own| format!("The most tokens for the money come from {own}.")),
        );
        sentences.join(" ")
    }

    /// The headings of what is judged, and what they mean.
    fn figures(&self) -> (Vec<&'static str>, &'static str) {
        match self.within_percent {
            None => (
                vec![">worst", ">mean", ">out of range"],
                "Worst and mean give the predicted busbw as a percentage of its target, across the cases. Out of range counts the targets that even the best clusters would miss. A target is in range if some healthy clusters meet it, and safe if nearly all do. A * marks each design that has a higher mean than every cheaper one.",
            ),
            Some(_) => (
                vec![">step (s)", ">slowdown", ">worst case", ">tokens/s per 1000 of cost"],
                "The slowdown is against the unchanged scenario. The worst case is the larger of the slowdowns with perfect overlap and with none. A * marks each design that is faster than every cheaper one. The cost column is the network alone, while tokens per 1000 of cost also count the price of each `gpu`.",
            ),
        }
    }

    fn conclusion(&self) -> String {
        let design = |place: Option<usize>| place.map(|place| &self.designs[place]);
        let mut parts = self.designs.iter().flat_map(|design| &design.hardware);
        let smallest = if parts.any(|own| own.cost.is_some()) { "cheapest" } else { "smallest" };
        let Some(least) = design(self.least_in_range).map(name) else {
            let nearest = design(self.nearest).map(|own| {
let name = name(own);
let cases = list(&own.out_of_range);
                format!(" The {smallest} design that comes nearest is {name}, which still misses the targets of cases {cases}.")
            });
            return format!(
                "No design brings every target in range.{}",
                nearest.unwrap_or_default()
            );
        };
        let safe = match design(self.least_safe).map(name) {
            Some(safe) => format!(". The {smallest} with every target safe is {safe}."),
            None => ". No design makes every target safe.".into(),
        };
        format!("The {smallest} design with every target in range is {least}{safe}")
    }
}

impl Render for Search {
    fn entries(&self) -> Box<dyn Iterator<Item = serde_json::Value> + '_> {
        Box::new(self.designs.iter().map(super::value))
    }

    fn page(&self) -> Page {
        let mut page = Page::new(&self.name, "Designs");
        page.lead(
            self.within_percent
                .map_or_else(|| self.conclusion(), |within| self.step_conclusion(within)),
        );
        let has_watts = self
            .designs
            .iter()
            .flat_map(|design| &design.hardware)
            .any(|parts| parts.watts.is_some());
        let (judged, meaning) = self.figures();
        let mut headings = [
            &[">switches", ">NICs", ">cables", ">optics", ">cost"],
            &judged[..],
            &["best", "design"],
        ]
        .concat();
        if has_watts {
            headings.insert(4, ">kW");
        }
        headings.insert(0, ">#");
        let mut table = Table::ending_with_names(&headings);
        for (place, design) in self.designs.iter().enumerate().take(MAX_POINTS) {
            let (Some(parts), Some(figures)) = (&design.hardware, figures(design)) else {
                continue;
            };
            let counts = [parts.switches, parts.nics, parts.cables, parts.optics]
                .map(|count| count.to_string());
            let mark = if self.best_for_the_money.contains(&place) { "*" } else { "" };
            let cost = parts.cost.map_or("-".into(), |cost| format!("{cost:.0}"));
            let rest = [cost].into_iter().chain(figures).chain([mark.into(), name(design)]);
            let power = parts.watts.map(|watts| format!("{:.1}", watts / 1e3));
            table.row([place.to_string()].into_iter().chain(counts).chain(power).chain(rest));
        }
        page.table(table);
        page.list(
            self.designs
                .iter()
                .filter_map(|design| Some(format!("{}: {}", name(design), design.error.as_ref()?)))
                .take(MAX_CASES),
        );
        page.text(format!("Every uplink of every switch is counted as cabled, however few nodes it serves. {meaning}"));
        if self.designs.iter().any(|design| design.set.contains_key("node.nvlink_domain_nodes")) {
            page.text("NVLink switches and their cables are neither counted nor priced.");
        }
        if self.designs.len() > MAX_POINTS {
            page.text("Only the first designs are shown; --csv and --json have all.");
        }
        let is_priced = self
            .designs
            .iter()
            .flat_map(|design| &design.hardware)
            .any(|parts| parts.cost.is_some());
        let point = |design: &Design| {
            design
                .hardware
                .as_ref()
                .map(|parts| parts.cost.unwrap_or(parts.nic_gbit_s))
                .zip(design.mean_percent)
        };
        page.add_charts([Chart::Lines(LineChart {
            title: "What each design gives".into(),
            x: Axis::new(if is_priced { "cost" } else { "all NICs (Gb/s)" }, Scale::Linear),
            y: Axis::new(
                if self.within_percent.is_some() {
                    "speed / the least that is allowed (%)"
                } else {
                    "mean predicted / target (%)"
                },
                Scale::Linear,
            ),
            series: vec![
                ChartSeries::new(
                    "designs",
                    Style::Dots,
                    7,
                    self.designs.iter().take(MAX_CELLS).filter_map(point),
                ),
                ChartSeries::new(
                    "best for the money",
                    Style::Line,
                    0,
                    self.best_for_the_money.iter().filter_map(|&place| point(&self.designs[place])),
                ),
            ],
        })]);
        page
    }
}
