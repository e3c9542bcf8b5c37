//! Turns a table's rows into targets and measurements.

use std::collections::HashMap;

use super::cells;
use super::contents::is_total;
use super::facts::{Facts, Said};
use super::find::{FoundTable, TableRow};
use super::heading::{Column, Role};
use super::labels::{DEFAULT_GPUS_PER_NODE, LabelReader, Labels};
use super::reading::{Refusal, name};
use super::split::Separator;
use super::stated::flag;
use super::title::Title;
use super::tokens::Tokens;
use super::units::Unit;
use crate::base::error::excerpt;
use crate::read::formats::text::pattern;
use crate::read::found::{JobShape, TargetRow};

/// No collective is this quick, so a size that needs it is not in bytes.
const MIN_TIME_NS: f64 = 100.0;

#[derive(Default)]
pub struct Rows {
    pub targets: Vec<TargetRow>,
    /// Each with its line.
    pub warnings: Vec<(usize, String)>,
    /// The lines of the rows of totals.
    pub totals: Vec<usize>,
    /// For each column, the facts of each of its figures.
    pub facts: Vec<Vec<Facts>>,
}

pub fn read(
    table: &FoundTable,
    columns: &[Column],
    title: &Title,
    bare_is_target: bool,
) -> Result<Rows, Refusal> {
    let rows = Rows { facts: vec![Vec::new(); columns.len()], ..Rows::default() };
    let mark = decimal_mark(table, columns);
    let mut reader =
        RowReader { table, columns, title, bare_is_target, mark, rows, seen: HashMap::new() };
    let mut labels = LabelReader::new(table, columns);
    for row in &table.rows {
        for section in &row.sections {
            labels.start_section(section);
        }
        if is_total(&row.cells, columns) {
            reader.rows.totals.push(row.line);
            continue;
        }
        reader.check_width(row)?;
        reader.read_row(row, labels.read(row))?;
    }
    total_the_gpus(&mut reader.rows.targets);
    Ok(reader.rows)
}

/// `2 nodes, 8 GPUs` may count each node's or all. Counts that grow past any node's are of all.
fn total_the_gpus(targets: &mut [TargetRow]) {
    let counts: Vec<(usize, usize)> =
        targets.iter().filter_map(|target| target.shape.nodes.zip(target.shape.gpus)).collect();
    let grows = counts.iter().any(|&(_, gpus)| gpus > DEFAULT_GPUS_PER_NODE)
        && counts.iter().any(|&(_, gpus)| gpus != counts[0].1);
    let divides = |&(nodes, gpus): &(usize, usize)| {
        gpus.is_multiple_of(nodes) && gpus / nodes <= DEFAULT_GPUS_PER_NODE
    };
    if !grows || !counts.iter().all(divides) {
        return;
    }
    for target in targets {
        if let Some((nodes, gpus)) = target.shape.nodes.zip(target.shape.gpus) {
            target.shape =
                JobShape { nodes: Some(nodes), gpus_per_node: Some(gpus / nodes), gpus: None };
        }
    }
}

/// The character that marks decimals in a table's figures, if they show one and agree.
fn decimal_mark(table: &FoundTable, columns: &[Column]) -> Option<char> {
    let mut marks = Vec::new();
    for row in &table.rows {
        for (cell, _) in row.cells.iter().zip(columns).filter(|(_, column)| column.is_figure()) {
            marks.extend(cells::figure(cell).ok().and_then(|figure| figure.decimal_mark()));
        }
    }
    marks.dedup();
    if let [mark] = marks[..] { Some(mark) } else { None }
}

struct RowReader<'a> {
    table: &'a FoundTable,
    columns: &'a [Column],
    title: &'a Title,
    bare_is_target: bool,
    mark: Option<char>,
    rows: Rows,
    /// The first target of each column and case, with its row and its section.
    seen: HashMap<String, (f64, &'a TableRow, Option<String>)>,
}

impl<'a> RowReader<'a> {
    fn check_width(&self, row: &TableRow) -> Result<(), Refusal> {
        let width = self.columns.len();
        let headed =
            self.columns.iter().rposition(|column| !column.heading.is_empty()).unwrap_or(0);
        let is_extra = |(at, cell): (usize, &String)| {
            (at >= width && !cell.is_empty()) || (at > headed && cells::is_figure(cell))
        };
        // A remark beside a sheet's table is no part of it.
        let is_sheet = self.table.separator == Separator::Sheet;
        let cause = if self.table.separator == Separator::Spaces && row.cells.len() != width {
            "plain columns cannot show which heading this row's cells are under; put `-` in \
            empty cells, or separate with semicolons"
        } else if !is_sheet && row.cells.iter().enumerate().any(is_extra) {
            "the row has more cells than the header; if its figures have decimal commas, quote \
            them or separate with semicolons"
        } else {
            return Ok(());
        };
        Err(Refusal::new(row.line, cause.into()))
    }

    fn read_row(&mut self, row: &'a TableRow, labels: Labels) -> Result<(), Refusal> {
        if let Some(subject) = &labels.other_subject {
            let subject = excerpt(subject);
            let warning = format!(
                "the row is skipped, because `{subject}` is not the bandwidth of a collective \
                that nccl-tests has"
            );
            self.rows.warnings.push((row.line, warning));
            return Ok(());
        }
        // An operation in another's column may start a section, and so bear on the rows below.
        let is_misplaced = |(cell, column): (&String, &Column)| {
            (column.role.is_count() || matches!(column.role, Role::Size(_)))
                && Tokens::of(cell).has_op()
        };
        if let Some(fault) = &labels.fault
            && row.cells.iter().zip(self.columns).any(is_misplaced)
        {
            return Err(Refusal::new(row.line, fault.clone()));
        }
        let mut targets = Vec::new();
        let mut measurements = Vec::new();
        let mut missing = Vec::new();
        for (at, column) in self.columns.iter().enumerate().filter(|(_, column)| column.is_figure())
        {
            let cell = row.cells.get(at).map_or("", String::as_str);
            let facts = self.facts(column, &labels);
            let is_target = facts.is_target.value().unwrap_or(self.bare_is_target);
            let is_zero = pattern!(r"^0+(?:[.,]0*)?$").is_match(cell);
            // A run that hung, say, takes nothing from its target.
            let is_unmeasured = !is_target && !cells::is_figure(cell);
            if cells::is_missing(cell) || is_zero || is_unmeasured {
                if is_target || cell.contains(char::is_alphanumeric) {
                    missing.push((at, cell, facts.op.value()));
                }
                continue;
            }
            if let Some(fault) = &labels.fault {
                return Err(Refusal::new(row.line, fault.clone()));
            }
            let target = self.read_figure(row, at, &facts, &labels)?;
            if target.target.is_some() {
                self.check_repeat(row, at, &target, &labels)?;
                targets.push(target);
            } else {
                measurements.push(target);
            }
        }
        for (at, cell, op) in missing {
            // `baseline` has a column for each statistic, and fills one in each row.
            if cell.is_empty() && targets.iter().any(|target| Some(target.op) == op) {
                continue;
            }
            let what = op.map_or(String::new(), |op| format!(" for {}", op.name()));
            let held = match cell.strip_prefix("#=") {
                Some(words) => words.into(),
                None if cell.is_empty() => "empty".into(),
                None => format!("`{}`", excerpt(cell)),
            };
            let column = name(self.columns, at);
            self.rows.warnings.push((
                row.line,
                format!("the figure{what} in column {column} is {held}, so it is not judged"),
            ));
        }
        self.rows.targets.extend(paired(targets, measurements));
        Ok(())
    }

    /// A column and its row must agree, and both beat a section, which beats the title.
    fn facts(&self, column: &Column, labels: &Labels) -> Facts {
        let mut row = labels.facts.clone();
        if column.is_stated {
            row.is_target = Said::Nothing;
        }
        let facts = column.facts.and(&row, "its heading and its row disagree").or(&labels.section);
        let mut title = Facts { is_target: Said::Nothing, ..self.title.facts.clone() };
        let has_counts = self.columns.iter().any(|column| {
            matches!(column.role, Role::Nodes | Role::Gpus | Role::TotalGpus | Role::Hosts)
        });
        if facts.has_shape() || has_counts {
            title = title.without_shape();
        }
        if self.columns.iter().any(|column| matches!(column.role, Role::Size(_))) {
            title.size = Said::Nothing;
        }
        facts.or(&title).or(&column.fallback)
    }

    fn read_figure(
        &mut self,
        row: &TableRow,
        at: usize,
        facts: &Facts,
        labels: &Labels,
    ) -> Result<TargetRow, Refusal> {
        let cell = &row.cells[at];
        let refusal = |cause: &str| {
            let column = name(self.columns, at);
            Refusal::new(row.line, format!("`{}` in column {column} {cause}", excerpt(cell)))
        };
        let figure = cells::figure(cell);
        let mut facts = figure.as_ref().map_or(facts.clone(), |figure| figure.facts.or(facts));
        let is_target = facts.is_target.value().unwrap_or(self.bare_is_target);
        let asker = Asker { columns: self.columns, at, line: row.line, is_target };
        let Some(op) = asker.get(&facts.op, "operation", "all_reduce")? else {
            return Err(self.lacking(
                row,
                "does not name an operation that nccl-tests has",
                &asker.flag("all_reduce"),
            ));
        };
        let shape = self.shape(row, &facts, labels, &asker)?;
        let figure = figure.map_err(refusal)?;
        asker.get(&facts.is_target, "kind", "")?;
        let unit = asker.get(&facts.unit, "unit", "GB/s")?.unwrap_or(Unit::DEFAULT);
        let gbs = figure.value(self.mark, unit.gbs() < 1.0).map_err(refusal)? * unit.gbs();
        if !(1e-6..1e9).contains(&gbs) {
            return Err(refusal("is not a bandwidth"));
        }
        let size = asker.get(&facts.size, "message size", "8G")?;
        if let (Some(size), Some(column)) = (size, labels.bare_size)
            && size.as_f64() / gbs < MIN_TIME_NS
            && !self.columns.iter().any(|column| column.role == Role::Case)
        {
            let flag = flag(self.columns, column, "size GiB");
            let cause =
                format!("is too fast for {} bytes; give the sizes' unit, as in {flag}", size.0);
            return Err(refusal(&cause));
        }
        let target = TargetRow {
            case: labels.case,
            op,
            shape,
            size,
            target: is_target.then_some(gbs),
            measured: (!is_target).then_some(gbs),
            is_algbw: asker.get(&facts.is_algbw, "metric", "busbw")?.unwrap_or(false),
            in_place: asker.get(&facts.in_place, "placement", "out-of-place")?.unwrap_or(false),
            statistic: asker.get(&facts.statistic, "statistic", "peak")?,
            env: facts.env.clone(),
            sharp: asker.get(&facts.sharp, "use of SHARP", "SHARP off")?,
            hosts: labels.hosts.clone(),
        };
        facts.is_target = Said::Is(is_target);
        facts.unit = Said::Is(unit);
        facts.is_algbw = Said::Is(target.is_algbw);
        self.rows.facts[at].push(facts);
        Ok(target)
    }

    /// A table whose first figure lacks its operation or its nodes may be about something else.
    fn lacking(&self, row: &TableRow, cause: &str, flags: &str) -> Refusal {
        let refusal = Refusal::new(
            row.line,
            format!("the row has figures, but {cause}; settle it with {flags}"),
        );
        if self.rows.facts.iter().all(Vec::is_empty) { refusal.minor() } else { refusal }
    }

    fn shape(
        &self,
        row: &TableRow,
        facts: &Facts,
        labels: &Labels,
        asker: &Asker,
    ) -> Result<JobShape, Refusal> {
        let mut nodes = asker.get(&facts.nodes, "number of nodes", "2x8")?;
        let mut gpus_per_node = asker.get(&facts.gpus_per_node, "number of GPUs", "2x8")?;
        let gpus = asker.get(&facts.gpus, "number of GPUs", "2x8")?;
        let total = asker.get(&facts.total_gpus, "number of GPUs", "2x8")?;
        let refusal = |cause: &str| Err(Refusal::new(row.line, cause.into()));
        if !labels.hosts.is_empty() {
            let may_be_range = pattern!(r"[0-9]-\D*[0-9]").is_match(&labels.hosts[0]);
            if nodes.is_none() && labels.hosts.len() == 1 && may_be_range {
                return refusal(
                    "the row's host may be one name or a range; write a range as `gpu[01-04]`, \
                    or add a column for the nodes",
                );
            }
            if *nodes.get_or_insert(labels.hosts.len()) != labels.hosts.len() {
                return refusal("the row's count of nodes is not that of its hosts");
            }
        }
        // Beside a count for each node, another count of GPUs is of them all.
        let total = total
            .or(gpus
                .filter(|&gpus| gpus_per_node.is_some_and(|each| each != gpus || nodes.is_none())));
        if let Some(total) = total {
            match (nodes, gpus_per_node.or(gpus.filter(|&gpus| gpus != total))) {
                (Some(nodes), Some(each)) if nodes * each == total => gpus_per_node = Some(each),
                (Some(nodes), None) if total.is_multiple_of(nodes) => {
                    gpus_per_node = Some(total / nodes)
                }
                (None, Some(each)) if total.is_multiple_of(each) => {
                    nodes = Some(total / each);
                    gpus_per_node = Some(each);
                }
                (None, None) => {}
                _ => return refusal("the row's counts of nodes and GPUs do not agree"),
            }
        }
        let gpus = total.or(gpus).filter(|_| gpus_per_node.is_none());
        // A column of counts whose heading is not known may be the nodes, whatever the title says.
        let unread = self.columns.iter().zip(&row.cells).position(|(column, cell)| {
            matches!(column.role, Role::Unknown | Role::Shape { .. } | Role::Label)
                && cells::count(cell).is_some()
                && column.heading != "#"
        });
        let own = self.columns[asker.at].facts.or(&labels.facts).or(&labels.section);
        let is_from_title = !own.has_shape() && labels.hosts.is_empty();
        if nodes.or(gpus).is_none() || (is_from_title && unread.is_some()) {
            let flags = unread.map_or(asker.flag("2x8"), |at| flag(self.columns, at, "nodes"));
            return Err(self.lacking(row, "does not say on how many nodes", &flags));
        }
        Ok(JobShape { nodes, gpus_per_node, gpus })
    }

    /// Two targets for one case may be for two kinds of hardware, of which only one is the user's.
    fn check_repeat(
        &mut self,
        row: &'a TableRow,
        at: usize,
        target: &TargetRow,
        labels: &Labels,
    ) -> Result<(), Refusal> {
        let gbs = target.target.unwrap_or_default();
        let key = format!("{at} {:?}", TargetRow { target: None, ..target.clone() });
        let section = &labels.unknown_section;
        let (first_gbs, first, first_section) =
            self.seen.entry(key).or_insert((gbs, row, section.clone()));
        if *first_gbs == gbs {
            return Ok(());
        }
        let lead = format!("the row has another target for the same case as line {}", first.line);
        if first_section != section {
            let section =
                excerpt(section.as_ref().or(first_section.as_ref()).map_or("", String::as_str));
            return Err(Refusal::new(
                row.line,
                format!(
                    "{lead}, and what `{section}` changes is not known; keep only the rows that \
                    apply"
                ),
            ));
        }
        for (at, column) in self.columns.iter().enumerate() {
            let is_unread = matches!(
                column.role,
                Role::Ignored
                    | Role::Unknown
                    | Role::Note
                    | Role::Label
                    | Role::Shape { .. }
                    | Role::Op
            );
            let tokens = |row: &TableRow| Tokens::of(row.cells.get(at).map_or("", String::as_str));
            if is_unread && !column.is_stated && tokens(row) != tokens(first) {
                let column = name(self.columns, at);
                let flag = flag(self.columns, at, "ignore");
                return Err(Refusal::new(
                    row.line,
                    format!(
                        "{lead}, and what column {column} changes is not known; keep only the \
                        rows that apply, or judge both with {flag}"
                    ),
                ));
            }
        }
        Ok(())
    }
}

/// Takes the facts of one figure, and refuses one that is unclear.
struct Asker<'a> {
    columns: &'a [Column],
    at: usize,
    line: usize,
    is_target: bool,
}

impl Asker<'_> {
    fn flag(&self, example: &str) -> String {
        let kind = if self.is_target { "target" } else { "measured" };
        flag(self.columns, self.at, format!("{kind} {example}").trim())
    }

    fn get<T: Copy + PartialEq>(
        &self,
        said: &Said<T>,
        what: &str,
        example: &str,
    ) -> Result<Option<T>, Refusal> {
        let Said::Unclear(cause) = said else { return Ok(said.value()) };
        let column = name(self.columns, self.at);
        let flag = self.flag(example);
        Err(Refusal::new(
            self.line,
            format!(
                "the {what} of column {column} is unclear: {cause}; correct the table, or state \
                it as in {flag}"
            ),
        ))
    }
}

/// Puts each of a row's measurements with the target that it is for.
fn paired(mut targets: Vec<TargetRow>, measurements: Vec<TargetRow>) -> Vec<TargetRow> {
    let case = |target: &TargetRow| {
        format!(
            "{:?}",
            TargetRow { target: None, measured: None, statistic: None, ..target.clone() }
        )
    };
    for measurement in &measurements {
        let is_only =
            measurements.iter().filter(|other| case(other) == case(measurement)).count() == 1;
        let fits = |target: &&mut TargetRow| {
            let is_open = target.statistic.is_none() || measurement.statistic.is_none();
            target.measured.is_none()
                && case(target) == case(measurement)
                && (target.statistic == measurement.statistic || (is_open && is_only))
        };
        match targets.iter_mut().find(fits) {
            Some(target) => {
                target.measured = measurement.measured;
                target.statistic = target.statistic.or(measurement.statistic);
            }
            None => targets.push(measurement.clone()),
        }
    }
    targets
}
