//! Tables of targets, as people copy them from a PDF or a spreadsheet.

mod cells;
mod columns;

use super::runs::op_in;
use super::text::pattern;
use crate::error::{Error, Result, excerpt};
use crate::import::found::{Found, Shape, Target};
use crate::operation::Op;
use columns::{Column, Figure, Role};

const MOST_LINES: usize = 5000;
/// In text, what is further above a header is about something else.
const TITLE_LINES: usize = 4;

/// What the user has said of a file's tables.
#[derive(Clone, Debug, Default)]
pub struct TableHints {
    /// It holds targets, whether or not it says so.
    pub is_table: bool,
    /// Each is `HEADING=ROLE`.
    pub columns: Vec<String>,
}

#[derive(Default)]
pub struct TableReader {
    is_table: bool,
    lines: Vec<String>,
}

impl TableReader {
    pub fn new(hints: &TableHints) -> Self {
        Self { is_table: hints.is_table, lines: Vec::new() }
    }

    pub fn line(&mut self, _number: usize, line: &str) {
        if self.lines.len() <= MOST_LINES && line.len() < 2000 {
            self.lines.push(line.into());
        }
    }

    pub fn finish(self, found: &mut Found) -> Result<()> {
        let (lines, is_table) = (&self.lines, self.is_table || is_named_for_targets(found));
        if !is_table && !lines.iter().any(|line| columns::says_target(line)) {
            return Ok(());
        }
        // Each table is split as its own header is.
        let headers: Vec<_> =
            (0..lines.len()).filter_map(|at| Some((at, cells::splitter(&lines[at])?))).collect();
        for table in tables(&headers, lines.len(), TITLE_LINES, |split, at| split(&lines[at])) {
            if cells::is_plain(&lines[table.place]) {
                table.check_plain(&found.source)?;
            }
            read_grid(&table.grid, is_table, found)?;
        }
        match (found.targets.is_empty(), lines.len() > MOST_LINES) {
            (true, _) if self.is_table => return Err(no_header(found)),
            (false, true) if self.is_table => {
                let why = format!("the table is past the limit of {MOST_LINES} lines");
                return Err(Error::bad_input(why).at(&found.source));
            }
            (false, true) => found.warn(format!("targets after line {MOST_LINES} are not read")),
            _ => {}
        }
        Ok(())
    }
}

/// Reads every table of a spreadsheet's sheet. With `is_table`, the user has said that it holds targets.
pub fn read_sheet(rows: &[Vec<String>], hints: &TableHints, found: &mut Found) -> Result<()> {
    let is_table = hints.is_table || is_named_for_targets(found);
    let headers: Vec<_> =
        (0..rows.len()).filter(|&at| columns::is_header(&rows[at])).map(|at| (at, ())).collect();
    tables(&headers, rows.len(), rows.len(), |(), at| rows[at].clone())
        .iter()
        .try_for_each(|table| read_grid(&table.grid, is_table, found))
}

/// Not by its folders, whose names depend on where the command is run.
fn is_named_for_targets(found: &Found) -> bool {
    let name = std::path::Path::new(&found.source).file_name();
    name.and_then(|name| name.to_str()).is_some_and(columns::says_target)
}

fn is_figure(cell: &str) -> bool {
    cells::figure(cell, Some(true), 1.0).is_ok()
}

struct Table {
    /// Its title, its header and its rows.
    grid: Vec<Vec<String>>,
    /// Of its header, in `grid`.
    header: usize,
    /// Of its header, in the file.
    place: usize,
}

/// Cuts `count` rows into tables. Each header has its place, and a way for `cells` to split its rows.
fn tables<Way: Copy>(
    headers: &[(usize, Way)],
    count: usize,
    longest_title: usize,
    cells: impl Fn(Way, usize) -> Vec<String>,
) -> Vec<Table> {
    let mut tables: Vec<Table> = Vec::new();
    for (index, &(place, way)) in headers.iter().enumerate() {
        let end = headers.get(index + 1).map_or(count, |next| next.0);
        // A title may not reach back into the table before it.
        let before = index.checked_sub(1).map_or(0, |before| headers[before].0);
        let title = (before..place).rev().take(longest_title).map(|at| cells(way, at));
        let mut grid: Vec<_> =
            title.take_while(|row| index == 0 || !row.iter().any(|cell| is_figure(cell))).collect();
        grid.reverse();
        let (header, has_title) = (grid.len(), grid.iter().flatten().any(|cell| !cell.is_empty()));
        grid.extend((place..end).map(|at| cells(way, at)));
        match tables.last_mut() {
            // A header that is repeated on a new page stays under its title.
            Some(last) if !has_title && last.grid[last.header] == grid[header] => {
                last.grid.extend(grid.drain(header + 1..))
            }
            _ => tables.push(Table { grid, header, place }),
        }
    }
    tables
}

impl Table {
    /// Columns that only spaces part cannot have an empty cell.
    fn check_plain(&self, source: &str) -> Result<()> {
        let is_short = |row: &&Vec<String>| {
            let is_data = row.last().is_some_and(|cell| is_figure(cell))
                && (row[0].starts_with(|c: char| c.is_ascii_digit()) || op_in(&row[0]).is_some());
            (is_data && (2..self.grid[self.header].len()).contains(&row.len()))
                || columns::is_subheading(row)
        };
        let Some(row) = self.grid[self.header + 1..].iter().find(is_short) else { return Ok(()) };
        let why = "plain columns cannot show which heading this row's cells are under; put `-` in empty cells, or separate with semicolons";
        Err(Error::bad_input(why).at(&place_of(row, source)))
    }
}

fn place_of(row: &[String], source: &str) -> String {
    format!("{source}: {}", excerpt(&row.join(" | ")))
}

fn no_header(found: &Found) -> Error {
    Error::bad_input("it holds no targets; a table needs a column for the nodes, and one for each operation or one that names it").at(&found.source)
}

/// Reads the first table among some rows of cells. With `is_table`, its figures are targets though it does not say so.
fn read_grid(grid: &[Vec<String>], is_table: bool, found: &mut Found) -> Result<()> {
    let Some(at) = grid.iter().position(|row| columns::is_header(row)) else { return Ok(()) };
    let title = grid[..at].iter().flatten().cloned().collect::<Vec<_>>().join(" ");
    let spans = |row: &&Vec<String>| {
        row.iter().filter(|cell| op_in(cell).is_some()).count() > 1
            && row.iter().any(String::is_empty)
    };
    let header = match (
        grid[..at].last().filter(spans),
        grid.get(at + 1).filter(|row| columns::is_subheading(row)),
    ) {
        (Some(top), _) => columns::merged(top, &grid[at]),
        (_, Some(below)) => columns::merged(&grid[at], below),
        _ => grid[at].clone(),
    };
    let Some(columns) = columns::read(&header, &title, is_table) else { return Ok(()) };
    let rows: Vec<&Vec<String>> = grid[at + 1..]
        .iter()
        .filter(|row| row.iter().any(|cell| cell.contains(char::is_numeric)))
        .collect();
    let figures = rows
        .iter()
        .flat_map(|row| row.iter().zip(&columns))
        .filter(|(_, column)| matches!(column.role, Role::Figure(_)));
    let (comma, before, mut op) = (
        cells::comma_is_decimal(figures.map(|(cell, _)| cell.as_str())),
        found.targets.len(),
        None,
    );
    for row in rows {
        let targets = read_row(row, &columns, comma, &mut op)
            .map_err(|error| error.at(&place_of(row, &found.source)))?;
        found.targets.extend(targets);
    }
    let targets = found.targets[before..].iter().filter(|row| row.target.is_some()).count();
    if found.targets.len() > before {
        found.say(format!(
            "{targets} targets, {} measurements",
            found.targets[before..].iter().filter(|row| row.measured.is_some()).count()
        ));
    }
    Ok(())
}

/// `op` is that of the row before, which an empty cell repeats.
fn read_row(
    row: &[String],
    columns: &[Column],
    comma: Option<bool>,
    op: &mut Option<Op>,
) -> Result<Vec<Target>> {
    let (mut shape, mut size, mut kind) = (Shape::default(), None, String::new());
    let count = |cell: &str| {
        pattern!(r"^(\d{1,7})(?:[.,]0+)?(?: *(?i:nodes?|gpus?))?$")
            .captures(cell)
            .and_then(|parts| parts[1].parse().ok())
            .filter(|&count| count > 0)
    };
    for (cell, column) in row.iter().zip(columns).filter(|(cell, _)| !cell.is_empty()) {
        match column.role {
            Role::Op => *op = op_in(cell),
            Role::Shape => {
                shape = cells::shape(cell).unwrap_or(shape);
                *op = op_in(cell).or(*op);
            }
            Role::Nodes => shape.nodes = count(cell),
            Role::GpusPerNode => shape.gpus_per_node = count(cell),
            Role::Gpus => {
                shape = cells::shape(cell)
                    .filter(|both| both.nodes.is_some())
                    .unwrap_or(Shape { gpus: count(cell), ..shape })
            }
            Role::Kind => kind.extend([cell, " "]),
            Role::Size | Role::Number | Role::Figure(_) | Role::Other => {}
        }
    }
    let filled = || row.iter().zip(columns).filter(|(cell, _)| cell.contains(char::is_numeric));
    if shape.nodes.or(shape.gpus).is_none() {
        // A footnote has words where the figures would be.
        return match filled().any(|(cell, column)| {
            matches!(column.role, Role::Figure(_)) && cells::figure(cell, comma, 1.0).is_ok()
        }) {
            true => {
                Err(Error::bad_input("the row has figures, but does not say on how many nodes"))
            }
            false => Ok(Vec::new()),
        };
    } else if row[columns.len().min(row.len())..].iter().any(|cell| !cell.is_empty()) {
        return Err(Error::bad_input(
            "the row has more cells than the header; if its figures have decimal commas, quote them or separate with semicolons",
        ));
    }
    for (cell, column) in filled().filter(|(_, column)| column.role == Role::Size) {
        size = Some(cells::size(cell, &column.unit)?);
    }
    let case = filled()
        .find(|(_, column)| column.role == Role::Number)
        .and_then(|(cell, _)| cell.trim().parse().ok());
    let mut targets: Vec<Target> = Vec::new();
    for (cell, column) in filled() {
        let Role::Figure(figure) = column.role else { continue };
        let Figure { op: own, is_target, is_algbw, in_place, statistic, to_gbs, size: own_size } =
            figure.of_kind(&kind)?;
        let size = own_size.or(size);
        let op = own.or(*op).ok_or_else(|| {
            Error::bad_input("the row does not name an operation that nccl-tests has")
        })?;
        let is_same = |known: &Target| {
            (known.op, known.size, known.is_algbw, known.in_place) == (op, size, is_algbw, in_place)
                && (if is_target { known.target } else { known.measured }).is_none()
        };
        let place = targets.iter().position(is_same).unwrap_or_else(|| {
            targets.push(Target {
                case,
                op,
                shape,
                size,
                target: None,
                measured: None,
                is_algbw,
                in_place,
                statistic,
                env: Default::default(),
                sharp: None,
                hosts: Vec::new(),
            });
            targets.len() - 1
        });
        let target = &mut targets[place];
        target.statistic = target.statistic.or(statistic);
        *(if is_target { &mut target.target } else { &mut target.measured }) =
            Some(cells::figure(cell, comma, to_gbs)?);
    }
    Ok(targets)
}
