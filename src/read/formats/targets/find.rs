//! Finds where each table starts and ends among prose, logs and other tables.

use super::cells::{self, is_figure};
use super::facts::Facts;
use super::header::{self, filled, has_only_headings};
use super::heading::{Column, Role};
use super::split::{Line, Separator};
use super::stated::{self, Stated};
use super::tokens::{Token, Tokens};
use super::vocabulary::Word;

const MAX_HEADER_ROWS: usize = 4;
/// More lines than this between two rows are something other than the names of sections.
const MAX_SECTION_LINES: usize = 3;
/// With more unknown words than this, a line is prose and not a section's name.
const MAX_SECTION_WORDS: usize = 3;

pub struct TableRow {
    pub line: usize,
    pub cells: Vec<String>,
    /// The names of the sections that start at it.
    pub sections: Vec<String>,
}

pub struct FoundTable {
    /// The number of its header's first line.
    pub line: usize,
    pub header: Vec<String>,
    pub rows: Vec<TableRow>,
    pub separator: Separator,
    /// Whether its headings run down the first column.
    pub is_transposed: bool,
    /// The places among the lines of its header and of the first line after it.
    pub start: usize,
    pub end: usize,
    /// The number of a line after its end that looks like one of its rows.
    pub stray: Option<usize>,
}

pub fn tables(lines: &[Line], stated: &[Stated]) -> Vec<FoundTable> {
    let mut tables: Vec<FoundTable> = Vec::new();
    let mut at = 0;
    while at < lines.len() {
        let Some(table) = table_at(lines, at, stated) else {
            at += 1;
            continue;
        };
        if let Some(before) = tables.last_mut()
            && before.stray >= Some(table.line)
        {
            before.stray = None;
        }
        at = table.end;
        tables.push(table);
    }
    tables
}

fn table_at(lines: &[Line], start: usize, stated: &[Stated]) -> Option<FoundTable> {
    let line = &lines[start];
    if line.is_rule() || line.is_log() {
        return None;
    }
    for separator in line.separators() {
        let cells = line.cells(separator, None);
        if cells.len() < 2 {
            continue;
        }
        let table = transposed(lines, start, separator, &cells, stated)
            .or_else(|| upright(lines, start, separator, cells, stated));
        if table.is_some() {
            return table;
        }
    }
    None
}

fn upright(
    lines: &[Line],
    start: usize,
    separator: Separator,
    mut header: Vec<String>,
    stated: &[Stated],
) -> Option<FoundTable> {
    if !has_only_headings(&header) {
        return None;
    }
    let mut end = start + 1;
    let mut misfits = Vec::new();
    for (at, line) in lines.iter().enumerate().skip(end).take(MAX_HEADER_ROWS) {
        if line.is_rule() {
            continue;
        }
        let row = line.cells(separator, None);
        if line.follows_gap || row.len() < 2 || !header::continues(&header, &row) {
            break;
        }
        if separator == Separator::Spaces && row.len() != header.len() {
            // It is kept as a row that does not fit, so that the table is refused.
            misfits.push(TableRow { line: line.number, cells: row, sections: Vec::new() });
        } else {
            header = header::joined(&header, &row);
        }
        end = at + 1;
    }
    let columns = stated::columns(&header, stated);
    if filled(&header) < 2 - usize::from(header[0].is_empty()) || !is_header(&columns, separator) {
        return None;
    }
    let line = lines[start].number;
    let rows = Vec::new();
    let mut table =
        FoundTable { line, header, rows, separator, is_transposed: false, start, end, stray: None };
    add_rows(&mut table, lines, &columns);
    if table.rows.is_empty() {
        return None;
    }
    table.rows.splice(0..0, misfits);
    Some(table)
}

fn is_header(columns: &[Column], separator: Separator) -> bool {
    let has_figure = columns
        .iter()
        .any(|column| column.is_figure() || column.is_stated || column.tokens.has(Word::Target));
    if separator != Separator::Spaces {
        return has_figure;
    }
    // Any line of prose has spaces, so here most of the words must be headings.
    let known = columns.iter().filter(|column| column.role != Role::Unknown).count();
    let is_listing = columns.iter().any(|column| column.heading.ends_with(':'));
    has_figure
        && !is_listing
        && columns.iter().any(|column| column.role.is_key())
        && 2 * known > columns.len()
}

fn add_rows(table: &mut FoundTable, lines: &[Line], columns: &[Column]) {
    let mut sections = Vec::new();
    for (at, line) in lines.iter().enumerate().skip(table.end) {
        if line.follows_gap || line.is_log() {
            break;
        }
        if line.is_rule() {
            continue;
        }
        let mut cells = line.cells(table.separator, Some(columns.len()));
        if table.separator != Separator::Spaces && is_section_with_remarks(&cells, columns) {
            cells[1..].fill(String::new());
        }
        let is_underlined = lines.get(at + 1).is_some_and(Line::is_rule);
        if is_underlined && line.follows_blank && has_only_headings(&cells) && filled(&cells) > 1 {
            // The header of another table.
            return;
        }
        let is_adjacent = sections.is_empty() && !line.follows_blank && !table.rows.is_empty();
        if is_row(&cells, columns, table.separator, is_adjacent) {
            let sections = std::mem::take(&mut sections);
            table.rows.push(TableRow { line: line.number, cells, sections });
            table.end = at + 1;
        } else if sections.len() < MAX_SECTION_LINES
            && let Some(name) = section(line, &cells, table.separator)
        {
            sections.push(name);
        } else {
            break;
        }
    }
    for line in lines.iter().skip(table.end).take(MAX_SECTION_LINES + 2) {
        let cells = line.cells(table.separator, Some(columns.len()));
        if line.is_log() || (line.follows_blank && filled(&cells) > 1 && has_only_headings(&cells))
        {
            return;
        }
        let starts_as_row = table.separator == Separator::Spaces
            && cells.len() > columns.len()
            && is_row(&cells[..columns.len()], columns, table.separator, false);
        if starts_as_row || is_row(&cells, columns, table.separator, false) {
            table.stray = Some(line.number);
            return;
        }
    }
}

/// Whether a row has only a name at its left, and text in columns that are not read.
fn is_section_with_remarks(cells: &[String], columns: &[Column]) -> bool {
    let is_remark = |(cell, column): (&String, &Column)| {
        cell.is_empty() || matches!(column.role, Role::Ignored | Role::Unknown | Role::Note)
    };
    let is_misplaced = columns[0].role.is_count() || matches!(columns[0].role, Role::Size(_));
    is_misplaced
        && cells.first().is_some_and(|name| Tokens::of(name).has_op())
        && cells.iter().zip(columns).skip(1).all(is_remark)
}

/// Whether a cell is wholly a count, a size, an operation or the like.
fn is_key_value(cell: &str) -> bool {
    let tokens = Tokens::of(cell);
    let has_value = tokens.0.iter().any(|token| matches!(token, Token::Number(_) | Token::Size(_)));
    tokens.unknown() == 0
        && (has_value || tokens.has_op() || tokens.has_any(&[Word::Total, Word::OneNode]))
}

fn is_new_header(cells: &[String]) -> bool {
    let columns: Vec<Column> = cells.iter().map(|cell| Column::new(cell)).collect();
    let has_key = columns.iter().any(|column| column.role.is_key() && column.role != Role::Label);
    has_key && columns.iter().any(Column::is_figure) && has_only_headings(cells)
}

/// With `is_adjacent`, it comes right after a row.
fn is_row(cells: &[String], columns: &[Column], separator: Separator, is_adjacent: bool) -> bool {
    let mut has_figure = false;
    let mut has_key = false;
    let mut has_heading = false;
    let mut unknown = 0;
    for (cell, column) in cells.iter().zip(columns).filter(|(cell, _)| !cell.is_empty()) {
        if column.is_figure() && is_figure(cell) {
            has_figure = true;
            continue;
        }
        if column.is_figure() {
            let own = Column::new(cell);
            let has_number =
                own.tokens.0.iter().any(|token| matches!(token, Token::Number(_) | Token::Code(_)));
            has_heading |= own.is_figure() && !has_number && !cell.starts_with(char::is_numeric);
        } else {
            has_key |= is_key_value(cell);
        }
        if column.is_figure() || column.role.is_key() {
            unknown += Tokens::of(cell).unknown();
        }
    }
    if filled(cells) == 1 {
        // Anything but a bare number is the name of a section.
        return cells.len() > 1 && cells.iter().any(|cell| is_figure(cell));
    }
    if !has_figure && (has_heading || is_new_header(cells)) {
        return false;
    }
    if separator == Separator::Spaces {
        if cells.len() == columns.len() {
            return has_key && unknown <= usize::from(has_figure);
        }
        return cells.len() <= columns.len() + 2
            && is_key_value(&cells[0])
            && cells.iter().any(|cell| is_figure(cell))
            && cells.iter().all(|cell| Tokens::of(cell).unknown() == 0);
    }
    let has_digit = cells.iter().any(|cell| cell.contains(|c: char| c.is_ascii_digit()));
    if cells.len() == columns.len() || separator == Separator::Sheet {
        let is_drawn = !matches!(separator, Separator::Character(','));
        return has_figure || (has_key && unknown <= 3) || (is_adjacent && is_drawn && has_digit);
    }
    (has_figure && unknown <= 2) || (has_key && unknown == 0)
}

/// The text of a line that may name the rows below it.
fn section(line: &Line, cells: &[String], separator: Separator) -> Option<String> {
    let name = match separator {
        Separator::Spaces => cells.join(" "),
        _ if filled(cells) == 1 => cells.concat(),
        _ => return None,
    };
    let tokens = Tokens::of(&name);
    let is_understood = tokens.unknown() == 0 && !Facts::of(&tokens, &name).is_empty();
    // Where a line has no separators of the table's own, only its words show that it belongs.
    let is_inside = separator != Separator::Spaces
        && (cells.len() > 1 || separator == Separator::Sheet)
        || line.text.trim_start().starts_with('|');
    let is_short =
        tokens.unknown() <= MAX_SECTION_WORDS && !name.ends_with(['.', '。', ':', '!', '?']);
    let is_csv_line = matches!(separator, Separator::Character(_)) && !name.starts_with(['#', '$']);
    if separator == Separator::Spaces && cells.iter().any(|cell| Column::new(cell).role.is_key()) {
        return None;
    }
    (is_understood || (!name.is_empty() && (is_inside || is_csv_line) && is_short)).then_some(name)
}

/// A table whose first column holds the headings, turned upright.
fn transposed(
    lines: &[Line],
    start: usize,
    separator: Separator,
    first: &[String],
    stated: &[Stated],
) -> Option<FoundTable> {
    // A sheet's table need not start in its first column.
    let margin = first.iter().position(|cell| !cell.is_empty())?;
    if !header::is_sideways(&first[margin..]) {
        return None;
    }
    let mut grid = vec![first[margin..].to_vec()];
    let mut end = start + 1;
    for (at, line) in lines.iter().enumerate().skip(end).take(header::MAX_COLUMNS) {
        if line.is_rule() {
            continue;
        }
        let mut cells = line.cells(separator, Some(first.len()));
        let fits = cells.len() == first.len() || separator == Separator::Sheet;
        if line.follows_gap || !fits || filled(&cells) < 2 || cells.len() <= margin {
            break;
        }
        cells.drain(..margin);
        let is_another =
            cells[0] == grid[0][0] || (line.follows_blank && has_only_headings(&cells));
        if is_another || cells[0].is_empty() || cells::count(&cells[0]).is_some() {
            break;
        }
        grid.push(cells);
        end = at + 1;
    }
    let header: Vec<String> = grid.iter().map(|cells| cells[0].clone()).collect();
    let columns = stated::columns(&header, stated);
    // `Op,2 nodes,4 nodes` above `all_reduce,340,180` reads upright, each heading giving its count.
    let has_numbers = grid[0].iter().any(|cell| is_figure(cell));
    let has_more_keys = columns[1..].iter().any(|column| column.role.is_key());
    if !columns.iter().any(Column::is_figure) || !(has_numbers || has_more_keys) {
        return None;
    }
    let line = lines[start].number;
    let mut rows = Vec::new();
    for at in 1..grid.iter().map(Vec::len).max()? {
        let cells: Vec<String> =
            grid.iter().map(|cells| cells.get(at).cloned().unwrap_or_default()).collect();
        if filled(&cells) > 0 {
            rows.push(TableRow { line, cells, sections: Vec::new() });
        }
    }
    Some(FoundTable { line, header, rows, separator, is_transposed: true, start, end, stray: None })
}
