//! Feeds a workbook's sheets to the reader of tables.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::path::Path;

use calamine::Reader;

use super::unreadable;
use crate::error::Result;
use crate::import::{self, Found, TableHints};

const MOST_CELLS: usize = 1 << 18;

pub fn read_workbook(path: &Path, hints: &TableHints, hash: &mut impl Hasher) -> Result<Found> {
    let is_table = hints.is_table;
    let mut found = Found::new(&path.display().to_string());
    let mut book = match calamine::open_workbook::<calamine::Xlsx<_>, _>(path) {
        Ok(book) => book,
        Err(error) => return if is_table { Err(unreadable(path, error)) } else { Ok(found) },
    };
    for sheet in book.sheet_names() {
        let Ok(mut cells) = book.worksheet_cells_reader(&sheet) else { continue };
        let (mut rows, mut count) = (BTreeMap::<u32, Vec<String>>::new(), 0);
        while let Some(cell) = cells.next_cell().map_err(|error| unreadable(path, error))? {
            let ((row, column), text) =
                (cell.get_position(), calamine::Data::from(cell.get_value().clone()).to_string());
            count += 1;
            if count > MOST_CELLS {
                return Err(unreadable(
                    path,
                    format!("a sheet is past the limit of {MOST_CELLS} cells"),
                ));
            } else if column < 256 && !text.trim().is_empty() {
                let row = rows.entry(row).or_default();
                row.resize(row.len().max(column as usize + 1), String::new());
                row[column as usize] = text.trim().into();
            }
        }
        rows.hash(hash);
        import::read_sheet(&rows.into_values().collect::<Vec<_>>(), hints, &mut found)?;
    }
    if is_table && found.targets.is_empty() {
        Err(unreadable(path, "no sheet holds a table of targets"))
    } else {
        Ok(found)
    }
}
