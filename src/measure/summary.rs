//! What a `measure` command did.

use super::{Measured, Status, Taken};
use crate::write::{Render, paragraph};

impl Render for Measured {
    fn to_text(&self) -> String {
        let run = |run: &Taken| {
            let mark = if run.status == Status::Ok { "" } else { "FAILED: " };
            let name = paragraph(
                &format!(
                    "{}{}",
                    run.file.display(),
                    if run.resumed { " (from before)" } else { "" }
                ),
                "",
            );
            name + &paragraph(&format!("{mark}{}", run.summary), "  ")
        };
        self.runs
            .iter()
            .map(run)
            .chain(self.commands.iter().map(|command| format!("{command}\n")))
            .collect()
    }

    fn notes(&self) -> Vec<String> {
        self.missing.iter().map(|missing| format!("missing: {missing}")).collect()
    }
}
