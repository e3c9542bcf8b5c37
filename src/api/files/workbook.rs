//! Feeds a workbook's sheets to the reader of tables, each cell as a person sees it.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{Hash, Hasher};
use std::io::BufReader;
use std::path::Path;

use calamine::{Data, DataRef, Reader, SheetType, SheetVisible, Style, Xlsx};

use super::packed::{MAX_WORKBOOK, is_too_large_a_workbook};
use super::unreadable;
use crate::base::error::{Result, excerpt};
use crate::read::{self, Found, TableHints};

const MAX_CELLS: usize = 1 << 18;
const MAX_COLUMNS: usize = 256;
const MAX_CELL_CHARS: usize = 1000;

type Book = Xlsx<BufReader<File>>;
/// The cells of each row, by its number.
type SheetRows = BTreeMap<usize, Vec<String>>;
type Unreadable = Box<dyn std::error::Error>;

pub fn read_workbook(path: &Path, hints: &TableHints, hash: &mut impl Hasher) -> Result<Found> {
    let mut found = Found::new(&path.display().to_string());
    if is_too_large_a_workbook(path) {
        let why = format!("unpacked, it is past the limit of {MAX_WORKBOOK} for a workbook");
        return Err(unreadable(path, why));
    }
    let mut book: Book = match calamine::open_workbook(path) {
        Ok(book) => book,
        Err(error) if hints.is_table || super::has_extension(path, "xlsx") => {
            return Err(unreadable(path, error));
        }
        // Any other zip archive is only not recognised.
        Err(_) => return Ok(found),
    };
    let mut sheets = Vec::new();
    for sheet in book.sheets_metadata().to_vec() {
        let name = excerpt(&sheet.name);
        if sheet.typ != SheetType::WorkSheet {
            continue;
        }
        if sheet.visible != SheetVisible::Visible {
            found.warn(format!("the sheet `{name}` is hidden, and is skipped"));
            continue;
        }
        match read_rows(&mut book, &sheet.name) {
            Ok(rows) => sheets.push((sheet.name, rows)),
            Err(error) if hints.is_table => {
                return Err(unreadable(path, format!("sheet `{name}`: {error}")));
            }
            Err(error) => found.warn(format!("the sheet `{name}` is skipped: {error}")),
        }
    }
    sheets.hash(hash);
    read::read_sheets(&sheets, hints, &mut found)?;
    Ok(found)
}

fn read_rows(book: &mut Book, sheet: &str) -> std::result::Result<SheetRows, Unreadable> {
    let mut rows = SheetRows::new();
    let mut count = 0;
    let mut cells = book.worksheet_cells_reader(sheet)?;
    while let Some((cell, style)) = cells.next_cell_with_style_id()? {
        count_cell(&mut count)?;
        put(&mut rows, cell.get_position(), &shown(cell.get_value(), cells.styles().get(style)));
    }
    drop(cells);
    // A program that writes formulas need not work them out.
    let mut cells = book.worksheet_cells_reader(sheet)?;
    while let Some(cell) = cells.next_cell_with_formula_metadata()? {
        if cell.formula.is_some() && Data::from(cell.value).to_string().is_empty() {
            put(&mut rows, cell.pos, "#=a formula with no stored value");
        }
    }
    drop(cells);
    for merged in book.merge_cells_by_sheet_name(sheet)? {
        let (top, left) = merged.start;
        let Some(row) = rows.get(&(top as usize + 1)) else { continue };
        let Some(text) = row.get(left as usize).cloned() else { continue };
        // A title or a section's name is alone in its row, and stays one cell.
        if row.iter().filter(|cell| !cell.is_empty()).count() == 1 && merged.end.1 > left {
            continue;
        }
        for row in top..=merged.end.0 {
            for column in left..=merged.end.1 {
                count_cell(&mut count)?;
                put(&mut rows, (row, column), &text);
            }
        }
    }
    Ok(rows)
}

fn count_cell(count: &mut usize) -> std::result::Result<(), Unreadable> {
    *count += 1;
    if *count > MAX_CELLS {
        return Err(format!("it is past the limit of {MAX_CELLS} cells").into());
    }
    Ok(())
}

fn put(rows: &mut SheetRows, (row, column): (u32, u32), text: &str) {
    let column = column as usize;
    if column >= MAX_COLUMNS || text.trim().is_empty() {
        return;
    }
    let cells = rows.entry(row as usize + 1).or_default();
    cells.resize(cells.len().max(column + 1), String::new());
    cells[column] = text.trim().chars().take(MAX_CELL_CHARS).collect();
}

/// A cell's text, with what its format adds to the meaning.
fn shown(value: &DataRef, style: Option<&Style>) -> String {
    let format = style.and_then(|style| style.number_format.as_ref());
    let format = format.map_or("", |format| format.format_code.as_str());
    let text = match Data::from(value.clone()) {
        Data::Float(number) => shown_number(number, format),
        Data::Int(number) => shown_number(number as f64, format),
        Data::DateTime(_) | Data::DateTimeIso(_) => "#=a date".into(),
        other => other.to_string(),
    };
    let font = style.and_then(|style| style.font.as_ref());
    if !text.is_empty() && font.is_some_and(|font| font.has_strikethrough()) {
        return format!("~~{text}~~");
    }
    text
}

fn shown_number(number: f64, format: &str) -> String {
    let format = format.split(';').next().unwrap_or("");
    if format.ends_with('%') {
        return format!("{}%", (number * 1e4).round() / 100.0);
    }
    let mut text = number.to_string();
    // With three decimals, the point could be taken for a mark of thousands.
    if text.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 3) {
        text.push('0');
    }
    // `0 "Gb/s"` puts a unit after the number.
    match format.split('"').nth(1) {
        Some(unit) if format.ends_with('"') => format!("{text} {}", unit.trim()),
        _ => text,
    }
}
