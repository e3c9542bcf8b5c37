//! Tells a header from other lines, and makes one header of several rows.

use super::cells::is_figure;
use super::heading::{Column, Role};
use super::split::{Line, Separator};
use super::tokens::{Token, Tokens};
use super::vocabulary::Word;

pub const MAX_COLUMNS: usize = 256;
const MAX_HEADING_CHARS: usize = 100;

pub fn filled(cells: &[String]) -> usize {
    cells.iter().filter(|cell| !cell.is_empty()).count()
}

/// Whether every cell could be a heading.
pub fn has_only_headings(cells: &[String]) -> bool {
    let is_heading = |cell: &String| {
        cell.chars().count() <= MAX_HEADING_CHARS && !cell.contains(['{', '"']) && !is_figure(cell)
    };
    filled(cells) > 0 && cells.len() <= MAX_COLUMNS && cells.iter().all(is_heading)
}

/// A first look, for a line in the midst of a long file.
pub fn may_be_header(line: &Line) -> bool {
    for separator in line.separators() {
        if separator == Separator::Spaces && line.text.contains([':', '=', '[']) {
            continue;
        }
        let cells = line.cells(separator, None);
        if filled(&cells) < 2 || !has_only_headings(&cells) {
            continue;
        }
        let columns: Vec<Column> = cells.iter().map(|cell| Column::new(cell)).collect();
        let understood = columns.iter().filter(|column| {
            !column.is_ambiguous() && (column.is_figure() || column.role.is_key())
        });
        if understood.count() > 1 && columns.iter().any(Column::is_figure) {
            return true;
        }
    }
    false
}

/// Whether a row goes on with the header above it, as `Measured` and `Target` do under an
/// operation, or `(Gb/s)` under `Target`.
pub fn continues(above: &[String], row: &[String]) -> bool {
    if !has_only_headings(row) {
        return false;
    }
    let first = |cells: &[String]| cells.iter().position(|cell| !cell.is_empty());
    // One cell at the left is a title above a header, or a section's name below one.
    if filled(above) == 1 && first(above) <= first(row) {
        return false;
    }
    if filled(row) == 1 && first(row) <= first(above) {
        return false;
    }
    let mut has_heading = false;
    for (at, cell) in row.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
        let own = Column::new(cell);
        let upper = Column::new(above.get(at).map_or("", String::as_str));
        if upper.heading == own.heading {
            continue;
        }
        // An operation under `Op` is a value, and `Nodes` under any other words is a new header.
        let is_value = own.tokens.has_op() || own.facts.has_shape() || !own.facts.size.is_nothing();
        if (upper.role.is_key() || at == 0) && is_value {
            return false;
        }
        if own.role.is_key() && !upper.role.is_key() && !upper.heading.is_empty() {
            return false;
        }
        if own.tokens.has(Word::Missing) {
            return false;
        }
        has_heading |= own.role != Role::Unknown;
    }
    has_heading
}

/// Two rows of a header as one. A merged cell of the upper one goes on over the empty cells after it.
pub fn joined(above: &[String], row: &[String]) -> Vec<String> {
    let mut header = Vec::new();
    let mut span = String::new();
    for at in 0..above.len().max(row.len()) {
        let upper = above.get(at).map_or("", String::as_str);
        let own = row.get(at).map_or("", String::as_str);
        let upper_role = Column::new(upper).role;
        let own_role = Column::new(own).role;
        if !upper.is_empty() {
            span = if upper_role.is_key() || own.is_empty() { String::new() } else { upper.into() };
        }
        let is_under_group = own_role.is_count() && matches!(upper_role, Role::Shape { .. });
        let heading = if own.is_empty() || own == upper {
            upper.into()
        } else if is_under_group || (upper.is_empty() && own_role.is_key()) {
            own.into()
        } else {
            format!("{} {own}", if upper.is_empty() { &span } else { upper }).trim().to_owned()
        };
        header.push(heading);
    }
    header
}

/// Whether a row is a heading and then its values, as `Nodes,2,4,8` is.
pub fn is_sideways(cells: &[String]) -> bool {
    let Some((first, values)) = cells.split_first() else { return false };
    let values: Vec<&String> = values.iter().filter(|cell| !cell.is_empty()).collect();
    let is_value = |cell: &&String| {
        let tokens = Tokens::of(cell);
        let is_number = matches!(tokens.0.first(), Some(Token::Number(_) | Token::Size(_)));
        tokens.unknown() == 0 && (is_number || tokens.has_op())
    };
    !values.is_empty()
        && !is_figure(first)
        && Column::new(first).role.is_key()
        && values.iter().all(is_value)
}
