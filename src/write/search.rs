//! Designs: the least that will do, then all of them.

use super::chart::{Axis, Chart, ChartSeries, LineChart, Scale, Style};
use super::page::Page;
use super::sweep::{MAX_CASES, MAX_CELLS, MAX_POINTS, label};
use super::table::Table;
use super::{Render, list};
use crate::ask::sweep::{Design, Search};

fn name(design: &Design) -> String {
    label(&design.variant, design.set.iter())
}

impl Search {
    fn conclusion(&self) -> String {
        let design = |place: Option<usize>| place.map(|place| &self.designs[place]);
        let Some(least) = design(self.least_in_range).map(name) else {
            let nearest = design(self.nearest).map(|own| {
let name = name(own);
let cases = list(&own.out_of_range);
                format!(" The least that comes nearest is {name}, with these cases out of range: {cases}.")
            });
            return format!(
                "No design brings every target in range.{}",
                nearest.unwrap_or_default()
            );
        };
        let safe = match design(self.least_safe).map(name) {
            Some(safe) => format!("; with every target safe, {safe}."),
            None => ". None makes them all safe.".into(),
        };
        format!("The least design with every target in range is {least}{safe}")
    }
}

impl Render for Search {
    fn entries(&self) -> Box<dyn Iterator<Item = serde_json::Value> + '_> {
        Box::new(self.designs.iter().map(super::value))
    }

    fn page(&self) -> Page {
        let mut page = Page::new(&self.name, "Designs");
        page.lead(self.conclusion());
        let has_watts = self
            .designs
            .iter()
            .flat_map(|design| &design.hardware)
            .any(|parts| parts.watts.is_some());
        let mut headings = vec![
            ">switches",
            ">NICs",
            ">cables",
            ">optics",
            ">cost",
            ">worst",
            ">mean",
            ">out of range",
            "",
            "design",
        ];
        if has_watts {
            headings.insert(4, ">kW");
        }
        let mut table = Table::ending_with_names(&headings);
        for (place, design) in self.designs.iter().enumerate().take(MAX_POINTS) {
            let (Some(parts), Some(worst)) = (&design.hardware, design.worst_percent) else {
                continue;
            };
            let counts = [parts.switches, parts.nics, parts.cables, parts.optics]
                .map(|count| count.to_string());
            let mark = if self.best_for_the_money.contains(&place) { "*" } else { "" };
            let rest = [
                parts.cost.map_or("-".into(), |cost| format!("{cost:.0}")),
                format!("{worst:.0}%"),
                format!("{:.0}%", design.mean_percent.unwrap_or(worst)),
                design.out_of_range.len().to_string(),
                mark.into(),
                name(design),
            ];
            let power = parts.watts.map(|watts| format!("{:.1}", watts / 1e3));
            table.row(counts.into_iter().chain(power).chain(rest));
        }
        page.table(table);
        page.list(
            self.designs
                .iter()
                .filter_map(|design| Some(format!("{}: {}", name(design), design.error.as_ref()?)))
                .take(MAX_CASES),
        );
        page.text("Every uplink of every switch is counted as cabled, however few nodes it serves. Worst and mean are of predicted / target. A design marked * has a higher mean than every lesser one. A target in range is one that some healthy clusters meet; a safe one, nearly all.");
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
            y: Axis::new("mean predicted / target (%)", Scale::Linear),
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
