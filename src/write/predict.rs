//! Predictions, in the columns of nccl-tests.

use super::table::{Table, figure, percent, range};
use super::{
    Page, Render, Report, SHAPE_LEGEND, bottleneck, compare, curves, fabric, gather_notes, list,
    paragraph, shape, title,
};
use crate::base::units::Bytes;
use crate::sim::predict::{Explanation, Prediction};

impl Report<Prediction> {
    /// For each case: its heading, its table, and whatever else there is to say of it.
    fn sections(&self) -> impl Iterator<Item = (String, Table, String)> {
        self.results.chunk_by(|a, b| a.case == b.case).map(|rows| {
            let first = &rows[0];
            let heading = format!(
                "case {}: {} on {} GPUs{}, ceiling {} GB/s",
                first.case,
                first.op,
                shape(first.nodes, first.gpus_per_node),
                first.groups.map_or(String::new(), |groups| format!(" in {groups} groups")),
                figure(first.ceiling_gbs)
            );
            let mut more: String = rows.iter().filter_map(split).collect();
            more.extend(
                self.comparisons.iter().filter(|own| own.case == first.case).map(compare::table),
            );
            more.extend(rows.iter().map(fabric::details));
            more.extend(
                rows.iter().filter_map(|row| Some(explanation(row, row.explain.as_ref()?))),
            );
            (heading, table(rows), more)
        })
    }

    fn ending(&self) -> String {
        let step = self.step_us.map(|us| {
            format!(
                "The calls of one training step take {} ms, if none overlap. ",
                figure(us / 1e3)
            )
        });
        format!(
            "{}These figures are predicted, not measured. Rates are in GB/s, and {SHAPE_LEGEND}. The ceiling and the range are of busbw. No software can beat the ceiling, and {}.",
            step.unwrap_or_default(),
            self.range_basis
        )
    }
}

impl Render for Report<Prediction> {
    fn to_text(&self) -> String {
        let sections = self
            .sections()
            .map(|(heading, table, more)| format!("{heading}\n{}\n{more}", table.render("  ")));
        title(&self.name) + &sections.collect::<String>() + &paragraph(&self.ending(), "")
    }

    fn page(&self) -> Page {
        let mut page = Page::new(&self.name, "Prediction");
        page.add_charts(curves::bandwidth(self.results.iter(), &[]));
        page.add_charts(self.comparisons.iter().map(compare::chart));
        page.add_charts(curves::details(self.results.iter()));
        for (heading, table, more) in self.sections() {
            page.heading(heading);
            page.table(table);
            if !more.is_empty() {
                page.code(more.trim_end());
            }
        }
        page.text(self.ending());
        page.list(self.notes());
        page
    }

    fn notes(&self) -> Vec<String> {
        gather_notes(self.results.iter())
    }
}

fn table(rows: &[Prediction]) -> Table {
    let mut table = Table::new(&[
        ">size (B)",
        ">time (us)",
        ">algbw",
        ">busbw",
        ">range",
        "algorithm",
        "protocol",
        "limited by",
    ]);
    for row in rows {
        table.row([
            row.size_bytes.to_string(),
            figure(row.time_us),
            figure(row.algbw_gbs),
            figure(row.busbw_gbs),
            range(row.low_gbs, row.high_gbs),
            row.algorithm.clone(),
            row.protocol.clone(),
            bottleneck::cell(&row.bottleneck),
        ]);
    }
    table
}

fn split(row: &Prediction) -> Option<String> {
    let split = row.split.as_ref()?;
    let [used, best] =
        [split.mesh_share, split.best_mesh_share].map(|share| format!("{:.1}%", 100.0 * share));
    let size = Bytes(row.size_bytes);
    let busbw = figure(split.best_busbw_gbs);
    Some(format!(
        "  At {size} the mesh carries {used} of the data. With {best}, busbw would be {busbw}.\n\n"
    ))
}

pub(super) fn explanation(row: &Prediction, explanation: &Explanation) -> String {
    let Explanation { channels, links, rail_bytes, .. } = explanation;
    let method = row.method.map_or(String::new(), |method| format!(", in the {method} engine"));
    let mut text = format!(
        "  At {}, {} {} runs on {channels} channels{method}.\n",
        Bytes(row.size_bytes),
        row.algorithm,
        row.protocol
    );
    let mut table = Table::new(&[
        "resource",
        "busiest of its kind",
        ">payload",
        ">GB/s",
        ">line rate",
        ">busy",
    ]);
    for link in links {
        let payload = Bytes(link.bytes).to_string();
        let busy = percent(link.utilization);
        table.row([
            bottleneck::label(&link.kind).into(),
            link.name.clone(),
            payload,
            figure(link.rate_gbs),
            figure(link.line_gbs),
            busy,
        ]);
    }
    text += &table.render("    ");
    if rail_bytes.iter().any(|&bytes| bytes > 0) {
        text += &paragraph(
            &list(rail_bytes.iter().map(|&bytes| Bytes(bytes).to_string().replace(' ', ""))),
            "  Node 0 sends, by rail: ",
        );
    }
    text += &paragraph(
        &format!(
            "The call is limited by {} ({}).",
            bottleneck::phrase(&row.bottleneck.kind),
            row.bottleneck.name
        ),
        "  ",
    );
    if let Some(next) = links.iter().find(|link| link.kind != row.bottleneck.kind) {
        let limit = figure(row.busbw_gbs / next.utilization);
        text += &paragraph(
            &format!(
                "Without that limit, {} would hold busbw to about {limit}.",
                bottleneck::phrase(&next.kind)
            ),
            "  ",
        );
    }
    text + &paragraph(&format!("{}.", row.ceiling_reason), "  Ceiling: ") + "\n"
}
