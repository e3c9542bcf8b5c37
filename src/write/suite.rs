//! An acceptance suite: its runs, and what they would catch and miss.

use super::table::Table;
use super::{Page, Render};
use crate::ask::acceptance::Suite;

impl Render for Suite {
    fn to_text(&self) -> String {
        if self.is_saved { self.page().to_text() } else { self.scenario.clone() }
    }

    fn page(&self) -> Page {
        let mut page = Page::new(&self.name, "Acceptance suite");
        page.lead(self.summary());
        let mut kinds = std::collections::BTreeMap::<_, usize>::new();
        for run in self.runs.iter() {
            *kinds.entry((run.hosts.len(), &run.purpose, &run.op)).or_default() += 1;
        }
        let mut runs = Table::new(&[">runs", ">nodes", "op", "what it tests"]);
        for ((nodes, purpose, op), count) in kinds {
            runs.row([count.to_string(), nodes.to_string(), op.clone(), purpose.clone()]);
        }
        page.table(runs);
        let mut faults = Table::ending_with_names(&[
            "result",
            ">loss",
            ">margin",
            "run that shows it best",
            "fault",
        ]);
        for own in &self.faults {
            let is_lossless = own.loss_percent < 0.5;
            faults.row([
                if own.caught { "caught" } else { "missed" }.into(),
                if is_lossless { "0%".into() } else { format!("{:.0}%", own.loss_percent) },
                format!("{:.0}%", own.needed_percent),
                if is_lossless { "none, since it slows no run".into() } else { own.run.clone() },
                format!("{}, {}", own.fault, own.place).trim_end_matches([',', ' ']).into(),
            ]);
        }
        page.table(faults);
        page.text("A fault is caught if its simulated loss of busbw exceeds the margin, which allows for noise. A fault is in one node unless it names links between switches. The duration includes a guessed start-up time for each run.");
        page
    }

    fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }
}
