//! Errors by system, then what was left unpredicted.

use super::table::Table;
use super::{Render, list, paragraph};
use crate::accuracy::{Accuracy, SystemAccuracy};
use crate::profile::Errors;

fn cells(errors: Option<Errors>) -> [String; 2] {
    let Errors { peak_percent, curve_percent } = errors.unwrap_or_default();
    [peak_percent, curve_percent]
        .map(|error| error.map_or("-".into(), |percent| format!("{percent:.1}%")))
}

impl Render for Accuracy {
    fn to_text(&self) -> String {
        let mut table = Table::new(&[
            "system",
            ">cases",
            ">peak",
            ">curve",
            ">left-out peak",
            ">left-out curve",
        ]);
        let predicted = self.systems.iter().filter(|system| !system.cases.is_empty());
        for system in predicted.clone() {
            let head = [system.name.clone(), system.cases.len().to_string()];
            table.row([head, cells(Some(system.errors)), cells(system.left_out)].concat());
        }
        let head = [format!("median of {} systems", predicted.count()), String::new()];
        table.row([head, cells(Some(self.median)), cells(Some(self.median_left_out))].concat());
        let skipped: String = self.systems.iter().map(skipped).collect();
        let skipped =
            if skipped.is_empty() { skipped } else { format!("Not predicted:\n{skipped}\n") };
        let legend = format!(
            "Measurements above their ceiling: {}. Errors are the mean of |predicted / measured - 1|: peak at each \
             case's largest size (128 MiB or more), curve over every size of cases with ten or more. A system with \
             left-out figures is in the shipped fit, so quote those and not its others.",
            self.above_ceiling
        );
        table.render("") + "\n" + &skipped + &paragraph(&legend, "")
    }
}

fn skipped(system: &SystemAccuracy) -> String {
    let mut reasons: Vec<&str> =
        system.skipped.iter().map(|skipped| skipped.reason.as_str()).collect();
    reasons.sort_unstable();
    reasons.dedup();
    let line = |reason: &str| {
        let cases = list(
            system
                .skipped
                .iter()
                .filter(|skipped| skipped.reason == reason)
                .filter_map(|skipped| skipped.case),
        );
        let which = if cases.is_empty() { cases } else { format!(", case {cases}") };
        paragraph(&format!("{}{which}: {reason}", system.name), "- ")
    };
    reasons.into_iter().map(line).collect()
}
