//! Predictions, in the columns of nccl-tests.

use super::table::{Table, figure, percent, range};
use super::{Render, Report, compare, fabric, gather_notes, list, paragraph, shape, title};
use crate::predict::{Explanation, Prediction};
use crate::units::Bytes;

impl Render for Report<Prediction> {
    fn to_text(&self) -> String {
        let mut text = title(&self.name);
        for rows in self.results.chunk_by(|a, b| a.case == b.case) {
            let first = &rows[0];
            text += &format!(
                "case {}: {} on {} GPUs{}, ceiling {} GB/s\n",
                first.case,
                first.op,
                shape(first.nodes, first.gpus_per_node),
                first.groups.map_or(String::new(), |groups| format!(" in {groups} groups")),
                figure(first.ceiling_gbs)
            );
            let mut table = Table::new(&[
                ">size (B)",
                ">time (us)",
                ">algbw",
                ">busbw",
                ">range",
                "algorithm",
                "protocol",
                "bound by",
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
                    format!("{} {}", row.bottleneck.kind, percent(row.bottleneck.utilization)),
                ]);
            }
            text += &(table.render("  ") + "\n");
            text.extend(rows.iter().filter_map(split));
            text.extend(
                self.comparisons
                    .iter()
                    .filter(|comparison| comparison.case == first.case)
                    .map(compare::table),
            );
            text.extend(rows.iter().map(fabric::details));
            text.extend(
                rows.iter().filter_map(|row| Some(explanation(row, row.explain.as_ref()?))),
            );
        }
        text + &paragraph(
            &format!(
                "Predicted, not measured. Rates are GB/s. The range is of busbw: {}.",
                self.range_basis
            ),
            "",
        )
    }

    fn notes(&self) -> Vec<String> {
        gather_notes(self.results.iter())
    }
}

fn split(row: &Prediction) -> Option<String> {
    let split = row.split.as_ref()?;
    let [used, best] =
        [split.mesh_share, split.best_mesh_share].map(|share| format!("{:.1}%", 100.0 * share));
    let (size, busbw) = (Bytes(row.size_bytes), figure(split.best_busbw_gbs));
    Some(format!(
        "  At {size} the mesh carries {used}. The best split is {best}, for a busbw of {busbw}.\n\n"
    ))
}

pub(super) fn explanation(row: &Prediction, explanation: &Explanation) -> String {
    let Explanation { channels, links, rail_bytes } = explanation;
    let mut text = format!(
        "  At {}: {} {} on {channels} channels. The busiest of each kind:\n",
        Bytes(row.size_bytes),
        row.algorithm,
        row.protocol
    );
    let mut table = Table::new(&["kind", "which", ">payload", ">GB/s", ">line rate", ">busy"]);
    for link in links {
        let (payload, busy) = (Bytes(link.bytes).to_string(), percent(link.utilization));
        table.row([
            link.kind.clone(),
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
    text += &paragraph(&format!("{} ({}).", row.bottleneck.kind, row.bottleneck.name), "  Binds: ");
    if let Some(next) = links.iter().find(|link| link.kind != row.bottleneck.kind) {
        let limit = figure(row.busbw_gbs / next.utilization);
        text += &paragraph(
            &format!("{} ({}), at a busbw of about {limit}.", next.kind, next.name),
            "  Next: ",
        );
    }
    text + &paragraph(&format!("{}.", row.ceiling_reason), "  Ceiling: ") + "\n"
}
