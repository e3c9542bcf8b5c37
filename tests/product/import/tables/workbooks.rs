//! What only a workbook can do to a table.

use rust_xlsxwriter::{Format, Formula, Workbook, Worksheet};

use super::cases::imported;

const HEADER: &str = "Op,Nodes,Target";
const ONE: &str = "all_reduce 2x8 8G 340";

fn sheet(name: &str, rows: &[&str]) -> Worksheet {
    let mut sheet = Worksheet::new();
    sheet.set_name(name).unwrap();
    for (row, cells) in (0..).zip(rows) {
        for (column, cell) in (0..).zip(cells.split(',')) {
            if let Ok(number) = cell.parse::<f64>() {
                sheet.write(row, column, number).unwrap();
            } else if !cell.is_empty() {
                sheet.write(row, column, cell).unwrap();
            }
        }
    }
    sheet
}

fn assert_book<const N: usize>(sheets: [Worksheet; N], targets: &str, words: &str) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("book.xlsx");
    let mut book = Workbook::new();
    for sheet in sheets {
        book.push_worksheet(sheet);
    }
    book.save(&path).unwrap();
    let (read, said) = imported(&path);
    assert_eq!(read, targets, "{said}");
    assert!(said.contains(words), "{said}");
}

#[test]
fn a_merged_cell_holds_for_all_that_it_covers() {
    let plain = Format::new();
    let mut sizes = sheet("A", &["Op,Nodes,Size,Target", "AR,2,,20", "AG,2,,10"]);
    sizes.merge_range(1, 2, 2, 2, "1M", &plain).unwrap();
    assert_book([sizes], "all_reduce 2x8 1M 20; all_gather 2x8 1M 10", "");

    let mut header = sheet("A", &["", "", ",Measured,Target", "2,2400,2720"]);
    header.merge_range(0, 0, 0, 2, "NDR 400Gb/s acceptance", &plain).unwrap();
    header.merge_range(1, 0, 2, 0, "Nodes", &plain).unwrap();
    header.merge_range(1, 1, 1, 2, "AllReduce (Gb/s)", &plain).unwrap();
    assert_book([header], "all_reduce 2x8 8G 340 measured 300", "");

    let mut figure = sheet("A", &["Nodes,AllGather,ReduceScatter", "2"]);
    figure.merge_range(1, 1, 1, 2, "170", &plain).unwrap();
    assert_book([figure], "all_gather 2x8 8G 170; reduce_scatter 2x8 8G 170", "");
}

#[test]
fn a_hidden_sheet_is_named_and_skipped() {
    let shown = || sheet("Now", &[HEADER, "AR,2,340"]);
    let old = || sheet("Draft", &[HEADER, "AR,2,490"]);
    let mut hidden = old();
    hidden.set_hidden(true);
    assert_book([shown(), hidden], ONE, "`Draft` is hidden");

    let mut very_hidden = old();
    very_hidden.set_very_hidden(true);
    assert_book([shown(), very_hidden], ONE, "`Draft` is hidden");

    let mut only = old();
    only.set_hidden(true);
    assert_book([sheet("Cover", &["Hello"]), only], "", "`Draft` is hidden");
}

#[test]
fn a_formula_counts_by_its_stored_value() {
    let with_formula = |column: u16, result: &str| {
        let mut sheet = sheet("A", &[HEADER, "AR,2,340", "AG,2,170"]);
        sheet.set_formula_result_default("");
        sheet.write(2, column, Formula::new("=C2/2").set_result(result)).unwrap();
        [sheet]
    };
    assert_book(with_formula(2, "170"), "all_reduce 2x8 8G 340; all_gather 2x8 8G 170", "");
    assert_book(with_formula(2, ""), ONE, "row 3: the figure for all_gather");
    assert_book(with_formula(2, "#DIV/0!"), ONE, "`#DIV/0!`");
    assert_book(with_formula(1, ""), "", "a formula with no stored value");
}

#[test]
fn a_cells_format_and_its_sheets_name_are_part_of_its_meaning() {
    let formatted = |number: f64, format: Format| {
        let mut sheet = sheet("A", &[HEADER, "AR,2"]);
        sheet.write_with_format(1, 2, number, &format).unwrap();
        [sheet]
    };
    assert_book(formatted(0.92, Format::new().set_num_format("0%")), "", "percentage");
    assert_book(formatted(0.92, Format::new().set_num_format_index(10)), "", "percentage");
    assert_book(formatted(2720.0, Format::new().set_num_format("0 \"Gb/s\"")), ONE, "");
    assert_book(formatted(490.0, Format::new().set_font_strikethrough()), "", "`~~490~~`");
    assert_book([sheet("AllReduce", &["", ",Nodes,Target", ",2,340"])], ONE, "");
}
