//! Each kind of table, as the reader gives it to the importer.

mod kinds;
mod random;
mod reports;

use super::TableHints;
use crate::base::error::Result;
use crate::base::units::trimmed;
use crate::read::formats::Reading;
use crate::read::found::{Found, TargetRow};

fn read(text: &str, is_table: bool, columns: &[&str]) -> Result<Found> {
    let columns = columns.iter().map(|&column| column.into()).collect();
    let mut reading = Reading::new("file", &TableHints { is_table, columns });
    reading.feed(text);
    reading.finish().map(|mut all| all.remove(0))
}

/// As in `all_reduce 2x8 8 GiB 340 measured 330`.
fn in_words(target: &TargetRow) -> String {
    let mut words = vec![target.op.name().to_owned()];
    let shape = target.shape;
    words.push(match (shape.nodes, shape.gpus_per_node, shape.gpus) {
        (Some(nodes), Some(gpus), _) => format!("{nodes}x{gpus}"),
        (Some(nodes), None, Some(gpus)) => format!("{nodes}n{gpus}g"),
        (Some(nodes), None, None) => format!("{nodes}n"),
        (None, _, gpus) => format!("{}g", gpus.unwrap()),
    });
    words.extend(target.size.map(|size| size.to_string()));
    words.extend(target.target.map(|gbs| trimmed(gbs, 2)));
    words.extend(target.measured.map(|gbs| format!("measured {}", trimmed(gbs, 2))));
    if target.is_algbw {
        words.push("algbw".into());
    }
    if target.in_place {
        words.push("in-place".into());
    }
    words.extend(target.statistic.map(|statistic| format!("{statistic:?}")));
    words.extend(target.sharp.map(|is_on| format!("sharp={is_on}")));
    words.extend(target.env.iter().map(|(name, value)| format!("{name}={value}")));
    words.extend(target.hosts.iter().cloned());
    words.join(" ")
}

fn targets(found: &Found) -> String {
    found.targets.iter().map(in_words).collect::<Vec<_>>().join("; ")
}

/// An answer is the targets, then after each ` ! ` a piece of one warning; or `refused: ` and a
/// piece of the cause.
fn fault(text: &str, is_table: bool, columns: &[&str], answer: &str) -> Option<String> {
    let (is_right, outcome) = match read(text, is_table, columns) {
        Ok(found) => {
            let mut pieces = answer.split(" ! ");
            let is_right = pieces.next() == Some(&targets(&found))
                && pieces.clone().count() == found.warnings.len()
                && pieces.zip(&found.warnings).all(|(piece, warning)| warning.contains(piece));
            (is_right, format!("{} {:?}", targets(&found), found.warnings))
        }
        Err(error) => {
            let cause = answer.strip_prefix("refused: ");
            (cause.is_some_and(|cause| error.message().contains(cause)), error.to_string())
        }
    };
    (!is_right).then(|| format!("{text:.600}\n  wanted {answer}\n  got    {outcome}\n"))
}

fn assert_all(is_table: bool, cases: &[(&str, &str)]) {
    let faults: Vec<String> =
        cases.iter().filter_map(|(text, answer)| fault(text, is_table, &[], answer)).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// For tables that are given with `--targets`.
fn assert_given(cases: &[(&str, &str)]) {
    assert_all(true, cases);
}
