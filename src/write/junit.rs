//! Verdicts as JUnit XML: a test for each case.

use super::check::{in_brackets, on_measurement, word};
use super::html::escaped;
use super::table::figure;
use super::{Report, case_name};
use crate::ask::check::{Checked, MeasuredVerdict};

impl Report<Checked> {
    /// A case fails as it does for the exit status, is an error if its run failed, and is skipped if it was not measured or cannot be judged.
    pub fn to_junit(&self) -> String {
        let judged: Vec<&Checked> =
            self.results.iter().filter(|row| row.expected.is_some()).collect();
        let outcome = |row: &Checked| match row.measured_verdict {
            Some(MeasuredVerdict::Failed) => Some("error"),
            _ if row.fails() => Some("failure"),
            None => Some("skipped"),
            Some(_) => None,
        };
        let test = |row: &&Checked| {
            let message = format!(
                "measured {} ({}), target {} ({}), ceiling {} GB/s{}",
                figure(row.measured_gbs),
                word(row.measured_verdict),
                figure(row.target_gbs),
                word(row.target_verdict),
                figure(row.prediction.ceiling_gbs),
                on_measurement(row).map_or(String::new(), |why| format!(". {why}"))
            );
            let inner = outcome(row)
                .map_or(String::new(), |tag| format!("<{tag} message=\"{}\"/>", escaped(&message)));
            format!(
                "    <testcase classname=\"railcast\" name=\"{}\">{inner}</testcase>\n",
                escaped(&(case_name(&row.prediction) + &in_brackets(row)))
            )
        };
        let not_judged = self.unjudged.iter().map(|own| {
            let name = escaped(&format!("case {} ({})", own.case, own.files.join(", ")));
            format!("    <testcase classname=\"railcast\" name=\"{name}\"><skipped message=\"{}\"/></testcase>\n", escaped(&own.reason))
        });
        let [failures, errors, skipped] = ["failure", "error", "skipped"]
            .map(|tag| judged.iter().filter(|row| outcome(row) == Some(tag)).count());
        let skipped = skipped + self.unjudged.len();
        let counts = format!(
            "tests=\"{}\" failures=\"{failures}\" errors=\"{errors}\"",
            judged.len() + self.unjudged.len()
        );
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  <testsuite name=\"{}\" {counts} skipped=\"{skipped}\">\n{}  </testsuite>\n</testsuites>\n",
            escaped(self.name.as_deref().unwrap_or("railcast")),
            judged.iter().map(test).chain(not_judged).collect::<String>()
        )
    }
}
