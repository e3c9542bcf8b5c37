//! Tables of targets, as people copy them from a PDF or a spreadsheet.

mod cells;
mod columns;

use super::text::pattern;
use crate::error::{Error, Result, excerpt};
use crate::import::found::{Found, Shape, Target};
use crate::operation::Op;

use columns::{Column, Figure, Role};

const MOST_LINES: usize = 5000;

#[derive(Default)]
pub struct TableReader {
    is_table: bool,
    lines: Vec<String>,
}

impl TableReader {
    pub fn new(is_table: bool) -> Self {
        Self { is_table, lines: Vec::new() }
    }

    pub fn line(&mut self, line: &str) {
        if self.lines.len() <= MOST_LINES && line.len() < 2000 {
            self.lines.push(line.into());
        }
    }

    pub fn finish(self, found: &mut Found) -> Result<()> {
        let is_table = self.is_table || columns::says_target(&found.source);
        let (mut start, is_cut) = (0, self.lines.len() > MOST_LINES);
        if !is_table && !self.lines.iter().any(|line| columns::says_target(line)) {
            return Ok(());
        }
        // Each table is split as its own header is.
        while let Some((header, split)) =
            (start..self.lines.len()).find_map(|at| Some((at, cells::splitter(&self.lines[at])?)))
        {
            let end = (header + 1..self.lines.len())
                .find(|&at| cells::splitter(&self.lines[at]).is_some())
                .unwrap_or(self.lines.len());
            let is_figure = |cell: &String| cells::figure(cell, Some(true), 1.0).is_ok();
            // A title may not reach back into the table before it.
            let above = self.lines[..header]
                .iter()
                .rev()
                .take(4)
                .take_while(|line| start == 0 || !split(line).iter().any(is_figure))
                .count();
            let grid: Vec<Vec<String>> =
                self.lines[header - above..end].iter().map(|line| split(line)).collect();
            let is_short = |row: &&Vec<String>| {
                let is_data = row.last().is_some_and(is_figure)
                    && (row[0].starts_with(|c: char| c.is_ascii_digit())
                        || columns::op_in(&row[0]).is_some());
                (is_data && (2..grid[above].len()).contains(&row.len()))
                    || columns::is_subheading(row)
            };
            let is_plain = !self.lines[header].contains(['|', ';', ',', '\t']);
            if let Some(row) = grid[above + 1..].iter().find(is_short).filter(|_| is_plain) {
                let why = "plain columns cannot show which heading this row's cells are under; put `-` in empty cells, or separate with semicolons";
                return Err(Error::bad_input(why).at(&format!(
                    "{}: {}",
                    found.source,
                    excerpt(&row.join(" | "))
                )));
            }
            read_grid(&grid, is_table, found)?;
            start = end;
        }
        match found.targets.is_empty() {
            true if self.is_table => Err(no_header(found)),
            false if is_cut && self.is_table => {
                Err(Error::bad_input(format!("the table is past the limit of {MOST_LINES} lines"))
                    .at(&found.source))
            }
            _ => Ok(()),
        }
    }
}

fn no_header(found: &Found) -> Error {
    Error::bad_input("it holds no targets; a table needs a column for the nodes, and one for each operation or one that names it").at(&found.source)
}

/// Reads the first table among some rows of cells. With `is_table`, its figures are targets though it does not say so.
pub fn read_grid(grid: &[Vec<String>], is_table: bool, found: &mut Found) -> Result<()> {
    let Some(at) = grid.iter().position(|row| columns::is_header(row)) else { return Ok(()) };
    let title = grid[..at].iter().flatten().cloned().collect::<Vec<_>>().join(" ");
    let spans = |row: &&Vec<String>| {
        row.iter().filter(|cell| columns::op_in(cell).is_some()).count() > 1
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
        let blame =
            |error: Error| error.at(&format!("{}: {}", found.source, excerpt(&row.join(" | "))));
        let targets = read_row(row, &columns, comma, &mut op).map_err(blame)?;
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
            Role::Op => *op = columns::op_in(cell),
            Role::Shape => {
                shape = cells::shape(cell).unwrap_or(shape);
                *op = columns::op_in(cell).or(*op);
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
