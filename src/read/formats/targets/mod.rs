//! Tables of targets, as people save them from a spreadsheet or paste them into a ticket.
//!
//! `lines` keeps what may be a table, and `find` cuts tables out of it. Each column gets one role
//! from its own `heading`, or as the user `stated` it; `contents` and `columns` check the roles.
//! Then `rows` reads each figure with the `facts` of its heading, its row's `labels` and the `title`,
//! and refuses the table if one that the figure needs is unclear.

mod cells;
mod columns;
mod contents;
mod document;
mod facts;
mod find;
mod header;
mod heading;
mod labels;
mod lines;
mod reading;
mod rows;
mod split;
mod stated;
#[cfg(test)]
mod tests;
mod title;
mod tokens;
mod units;
mod vocabulary;

use std::collections::BTreeMap;

use crate::base::error::{Error, Result};
use crate::read::found::Found;
use document::TextOrSheet;
use lines::{Lines, MAX_LINES};
use split::Line;
use stated::Stated;

/// What the user has said of a file's tables.
#[derive(Clone, Debug, Default)]
pub struct TableHints {
    /// It holds targets, whether or not it says so.
    pub is_table: bool,
    /// Each is `HEADING=ROLE`.
    pub columns: Vec<String>,
}

impl TableHints {
    /// A column's number is only for a table that was given, since any table has such a column.
    fn stated(&self) -> Result<Vec<Stated>> {
        let mut all = Vec::new();
        for text in &self.columns {
            let stated = Stated::parse(text)?;
            if self.is_table || stated.number().is_none() {
                all.push(stated);
            }
        }
        Ok(all)
    }
}

#[derive(Default)]
pub struct TableReader {
    hints: TableHints,
    lines: Lines,
}

impl TableReader {
    pub fn new(hints: &TableHints) -> Self {
        Self { hints: hints.clone(), lines: Lines::default() }
    }

    pub fn line(&mut self, number: usize, line: &str) {
        self.lines.push(number, line, self.hints.is_table);
    }

    pub fn finish(self, found: &mut Found) -> Result<()> {
        let stated = self.hints.stated()?;
        let is_given = self.hints.is_table;
        if let Some(line) = self.lines.cut_at {
            if is_given {
                let why = format!("the file of targets is past the limit of {MAX_LINES} lines");
                return Err(Error::bad_input(why).at(&found.source));
            }
            found.warn(format!("tables of targets are not looked for after line {line}"));
        }
        let may_hold_targets = is_given
            || self.lines.says_target
            || !stated.is_empty()
            || document::is_named_for_targets(found);
        if !may_hold_targets {
            return Ok(());
        }
        let lines = lines::with_quoted_breaks_joined(self.lines.kept);
        document::read(&[TextOrSheet { sheet: None, lines }], &stated, is_given, found)
    }
}

/// A sheet's name, and the cells of each row by its number.
type Sheet = (String, BTreeMap<usize, Vec<String>>);

/// Reads every table of a workbook. A cell that starts with `#=` says in words why it has no value.
pub fn read_sheets(sheets: &[Sheet], hints: &TableHints, found: &mut Found) -> Result<()> {
    let mut pages = Vec::new();
    for (name, rows) in sheets {
        let mut lines: Vec<Line> = Vec::new();
        for (&number, cells) in rows {
            lines.push(Line {
                number,
                text: cells.join(" "),
                cells: Some(cells.clone()),
                follows_blank: lines.last().is_some_and(|last| last.number + 1 < number),
                follows_gap: false,
            });
        }
        pages.push(TextOrSheet { sheet: Some(name), lines });
    }
    document::read(&pages, &hints.stated()?, hints.is_table, found)
}
