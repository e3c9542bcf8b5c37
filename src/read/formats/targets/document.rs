//! Decides which of a file's tables hold targets, and what a refusal of one does to the file.

use super::facts::Said;
use super::find::{self, FoundTable};
use super::heading::{Column, Role};
use super::reading::{self, Refusal};
use super::split::Line;
use super::stated::{self, Stated};
use super::title::{self, Title};
use super::tokens::Tokens;
use super::vocabulary::Word;
use super::{columns, contents, rows};
use crate::base::error::{Error, Result, excerpt};
use crate::read::found::Found;

/// A text, or one sheet of a workbook.
pub struct TextOrSheet<'a> {
    pub sheet: Option<&'a str>,
    pub lines: Vec<Line>,
}

struct TableCandidate<'a> {
    sheet: Option<&'a str>,
    table: FoundTable,
    title: Title,
    columns: Vec<Column>,
}

/// Not by its folders, whose names depend on where the command is run.
pub fn is_named_for_targets(found: &Found) -> bool {
    let name = std::path::Path::new(&found.source).file_name().unwrap_or_default();
    Tokens::of(&name.to_string_lossy()).has_any(&[Word::Target, Word::Reference])
}

/// With `is_given`, the user has said that the file holds targets, so a refusal is an error.
pub fn read(
    pages: &[TextOrSheet],
    stated: &[Stated],
    is_given: bool,
    found: &mut Found,
) -> Result<()> {
    let mut candidates = candidates(pages, stated);
    if is_given {
        check_stated(&candidates, stated).map_err(|error| error.at(&found.source))?;
    }
    let file = File {
        is_given,
        is_named: is_named_for_targets(found),
        has_target_columns: candidates.iter().any(TableCandidate::says_target),
    };
    let mut first_cause = None;
    for candidate in &mut candidates {
        let Err(refusal) = candidate.read(&file, found) else { continue };
        let place = candidate.place(refusal.line);
        let error = |cause: &str| Error::bad_input(cause).at(&format!("{}, {place}", found.source));
        if is_given && !refusal.is_minor {
            return Err(error(&refusal.cause));
        }
        first_cause.get_or_insert(error(&format!("it holds no targets: {}", refusal.cause)));
        if candidate.may_be_about_collectives() {
            found.warn(format!("{place}: a table is skipped: {}", refusal.cause));
        }
    }
    if is_given && found.targets.is_empty() {
        return Err(first_cause.unwrap_or_else(|| no_targets(found)));
    }
    Ok(())
}

fn candidates<'a>(pages: &[TextOrSheet<'a>], stated: &[Stated]) -> Vec<TableCandidate<'a>> {
    let mut candidates = Vec::new();
    for page in pages {
        let tables = find::tables(&page.lines, stated);
        let titles = title::titles(&page.lines, &tables, page.sheet);
        for (table, title) in tables.into_iter().zip(titles) {
            let mut columns = stated::columns(&table.header, stated);
            contents::check_against_cells(&table, &mut columns);
            candidates.push(TableCandidate { sheet: page.sheet, table, title, columns });
        }
    }
    candidates
}

fn check_stated(candidates: &[TableCandidate], stated: &[Stated]) -> Result<()> {
    for one in stated {
        let headers = candidates.iter().map(|candidate| &candidate.table.header);
        let matched: Vec<_> =
            headers.clone().filter(|header| !one.places(header).is_empty()).collect();
        let heading = excerpt(&one.heading);
        if matched.is_empty() {
            let mut cause = format!("--column names `{heading}`, but no table has such a column");
            if let Some(header) = headers.clone().next() {
                cause = format!("{cause}; the headings are `{}`", excerpt(&header.join("`, `")));
            }
            return Err(Error::bad_input(cause));
        }
        if one.number().is_some() && matched.iter().any(|header| *header != matched[0]) {
            return Err(Error::bad_input(format!(
                "--column names column {heading}, but the file has several different tables; \
                name it by its heading"
            )));
        }
    }
    Ok(())
}

fn no_targets(found: &Found) -> Error {
    let mut message = String::from(
        "it holds no targets; a table needs a column for the nodes, and one for each operation or \
        one that names it. If its headings are not understood, give their roles, as in \
        --column \"1=nodes\" --column \"2=target all_reduce\"",
    );
    for warning in found.warnings.iter().take(5) {
        message = format!("{message}\n  {warning}");
    }
    Error::bad_input(message).at(&found.source)
}

struct File {
    is_given: bool,
    is_named: bool,
    /// Whether any of its tables says itself which figures are targets.
    has_target_columns: bool,
}

impl TableCandidate<'_> {
    fn place(&self, line: usize) -> String {
        match self.sheet {
            Some(sheet) => format!("sheet `{}`, row {line}", excerpt(sheet)),
            None => format!("line {line}"),
        }
    }

    /// The words of each label and section.
    fn labels(&self) -> impl Iterator<Item = Tokens> {
        self.table.rows.iter().flat_map(|row| {
            let cells = row.cells.iter().zip(&self.columns).filter(|(_, column)| {
                matches!(column.role, Role::Label | Role::Op | Role::Shape { .. })
            });
            cells.map(|(cell, _)| cell).chain(&row.sections).map(|text| Tokens::of(text))
        })
    }

    fn says_target(&self) -> bool {
        let is_target = |column: &Column| {
            column.is_target() || matches!(column.role, Role::Ambiguous(_, "target busbw"))
        };
        self.columns.iter().any(is_target) || self.labels().any(|tokens| tokens.has(Word::Target))
    }

    /// A checklist's `Expected` and `Actual` are not worth a warning.
    fn may_be_about_collectives(&self) -> bool {
        let names_one =
            |tokens: &Tokens| tokens.has_op() || tokens.has_any(&[Word::Busbw, Word::Algbw]);
        !self.title.facts.op.is_nothing()
            || self
                .columns
                .iter()
                .any(|column| column.role == Role::Nodes || names_one(&column.tokens))
            || self.labels().any(|tokens| names_one(&tokens))
    }

    /// Whether figures that say neither are targets, or `None` if the table is of no interest.
    fn bare_is_target(&self, file: &File) -> std::result::Result<Option<bool>, Refusal> {
        if self.says_target() {
            return Ok(Some(false));
        }
        let said = &self.title.facts.is_target;
        let is_wanted =
            file.is_given || file.is_named || self.columns.iter().any(|column| column.is_stated);
        if !is_wanted && matches!(said, Said::Nothing | Said::Is(false)) {
            return Ok(None);
        }
        let bare = self
            .columns
            .iter()
            .position(|column| column.is_figure() && column.facts.is_target.is_nothing());
        let Some(bare) = bare else { return Ok(Some(false)) };
        // In a report, the tables beside the one with the targets hold results and experiments.
        let is_beside_targets = file.has_target_columns && !self.title.is_empty;
        let is_sure = match said {
            Said::Is(true) => !file.has_target_columns || self.title.is_firm,
            Said::Nothing => !is_beside_targets,
            _ => file.is_given && !is_beside_targets,
        };
        if is_sure {
            return Ok(Some(true));
        }
        let column = reading::name(&self.columns, bare);
        let flag = stated::flag(&self.columns, bare, "target");
        let cause = format!(
            "nothing says whether column {column} holds targets or measurements; settle it with \
            {flag}"
        );
        Err(Refusal::new(self.table.line, cause).minor())
    }

    fn read(&mut self, file: &File, found: &mut Found) -> std::result::Result<(), Refusal> {
        let Some(bare_is_target) = self.bare_is_target(file)? else { return Ok(()) };
        let is_relevant = self.may_be_about_collectives();
        let minor_unless_relevant =
            |refusal: Refusal| if is_relevant { refusal } else { refusal.minor() };
        let warnings = columns::settle(&self.table, &mut self.columns, &self.title, bare_is_target)
            .map_err(minor_unless_relevant)?;
        let rows = rows::read(&self.table, &self.columns, &self.title, bare_is_target)
            .map_err(minor_unless_relevant)?;
        if rows.targets.is_empty() && !is_relevant && (!file.is_given || !found.targets.is_empty())
        {
            return Ok(());
        }
        let place = self.place(self.table.line);
        for warning in warnings {
            found.warn(format!("{place}: {warning}"));
        }
        for (line, warning) in &rows.warnings {
            found.warn(format!("{}: {warning}", self.place(*line)));
        }
        if rows.targets.is_empty() {
            return Ok(());
        }
        if let Some(line) = self.table.stray {
            let stray = self.place(line);
            found.warn(format!(
                "{stray}: this looks like a row, but the table above it has \
                ended, so it is not read"
            ));
        }
        let words = reading::in_words(&self.table, &self.columns, &rows);
        found.table_readings.push(format!("{}, {place}: {words}.", excerpt(&found.source)));
        let targets = rows.targets.iter().filter(|row| row.target.is_some()).count();
        let measurements = rows.targets.iter().filter(|row| row.measured.is_some()).count();
        found.say(format!("{targets} targets, {measurements} measurements"));
        found.targets.extend(rows.targets);
        Ok(())
    }
}
