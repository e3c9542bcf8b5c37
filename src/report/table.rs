//! A table of fixed-width columns.

use unicode_width::UnicodeWidthStr;

use super::{WIDTH, paragraph};
use crate::error::printable;

pub struct Table {
    pub(super) right_aligned: Vec<bool>,
    /// The headings first.
    pub(super) rows: Vec<Vec<String>>,
}

impl Table {
    /// A heading that starts with `>` is for a column of numbers.
    pub fn new(headings: &[&str]) -> Self {
        Self {
            right_aligned: headings.iter().map(|heading| heading.starts_with('>')).collect(),
            rows: vec![
                headings.iter().map(|heading| heading.trim_start_matches('>').into()).collect(),
            ],
        }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| printable(&cell)).collect());
    }

    pub fn render(&self, indent: &str) -> String {
        let width =
            |column: usize| self.rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
        let columns: Vec<(usize, bool)> = self
            .right_aligned
            .iter()
            .enumerate()
            .map(|(column, &right)| (width(column), right))
            .collect();
        let line = |row: &Vec<String>| {
            let pad = |(cell, &(width, right)): (&String, &(usize, bool))| {
                let room = " ".repeat(width - cell.width());
                if right { room + cell } else { format!("{cell}{room}") }
            };
            let cells: Vec<String> = row.iter().zip(&columns).map(pad).collect();
            let whole = format!("{indent}{}", cells.join("  ").trim_end());
            match cells.split_last().filter(|_| whole.width() > WIDTH) {
                // The last column is words, which go on below themselves.
                Some((last, rest)) => {
                    paragraph(last.trim(), &format!("{indent}{}  ", rest.join("  ")))
                }
                None => whole + "\n",
            }
        };
        self.rows.iter().map(line).collect()
    }
}

/// A figure with two decimals, or a dash where there is none.
pub fn figure(value: impl Into<Option<f64>>) -> String {
    value.into().map_or("-".into(), |value| format!("{value:.2}"))
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub fn range(low: f64, high: f64) -> String {
    let decimals = if high >= 100.0 {
        0
    } else if high >= 10.0 {
        1
    } else {
        2
    };
    format!("{low:.decimals$}-{high:.decimals$}")
}
