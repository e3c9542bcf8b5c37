//! What a row's other cells, and the sections that it is in, say of its figures.

use super::cells;
use super::contents::values;
use super::facts::{self, Facts, Said};
use super::find::{FoundTable, TableRow};
use super::heading::{Column, Role};
use super::reading::name;
use super::stated::flag;
use super::title::LARGE_SIZE;
use super::tokens::{Token, Tokens};

use super::vocabulary::Word;
use crate::base::error::excerpt;
use crate::read::formats::text::pattern;

const DISAGREEMENT: &str = "two cells of the row disagree";
/// Most nodes have this many, so a count up to it may be either for each node or in all.
pub const DEFAULT_GPUS_PER_NODE: usize = 8;

#[derive(Default)]
pub struct Labels {
    pub facts: Facts,
    /// What its sections say.
    pub section: Facts,
    pub hosts: Vec<String>,
    pub case: Option<usize>,
    /// The column of a size that has no unit.
    pub bare_size: Option<usize>,
    /// The words that make it a row about something other than a collective's bandwidth.
    pub other_subject: Option<String>,
    /// The name of its section, if that was not understood.
    pub unknown_section: Option<String>,
    /// What is wrong with it, which matters only if it has figures.
    pub fault: Option<String>,
}

/// Reads a table's rows in order.
pub struct LabelReader<'a> {
    columns: &'a [Column],
    /// For each column, whether any of its cells names an operation.
    names_ops: Vec<bool>,
    /// For each column, the one thing that all its cells say, where they agree.
    unanimous: Vec<Facts>,
    /// The latest cell of each column that was not empty.
    above: Vec<String>,
    /// From the outermost in.
    sections: Vec<Facts>,
    other_section: Option<String>,
    unknown_section: Option<String>,
}

fn is_other_subject(tokens: &Tokens) -> bool {
    let is_hardware = tokens.has(Word::Hardware) && tokens.says_bandwidth() && !tokens.has_op();
    let is_comparison = tokens.has(Word::Comparison) || tokens.0.contains(&Token::Percent);
    tokens.has_any(&[Word::Time, Word::Other, Word::Aggregate]) || is_hardware || is_comparison
}

impl<'a> LabelReader<'a> {
    pub fn new(table: &FoundTable, columns: &'a [Column]) -> Self {
        let mut names_ops = Vec::new();
        let mut unanimous = Vec::new();
        for (column, mut values) in columns.iter().zip(values(table, columns)) {
            values.dedup();
            let is_text = matches!(column.role, Role::Label | Role::Shape { .. });
            let has_op = is_text && values.iter().any(|cell| Tokens::of(cell).has_op());
            names_ops.push(column.role == Role::Op || has_op);
            unanimous.push(match values[..] {
                [cell] if is_text => Facts::of(&Tokens::of(cell), cell),
                _ => Facts::default(),
            });
        }
        let above = vec![String::new(); columns.len()];
        let sections = Vec::new();
        Self {
            columns,
            names_ops,
            unanimous,
            above,
            sections,
            other_section: None,
            unknown_section: None,
        }
    }

    pub fn start_section(&mut self, name: &str) {
        let tokens = Tokens::of(name);
        let facts = Facts::of(&tokens, name);
        if pattern!(r"(?i)^\W*page [0-9]").is_match(name) {
            return;
        }
        self.above.fill(String::new());
        self.other_section = is_other_subject(&tokens).then(|| name.into());
        self.unknown_section = (tokens.unknown() > 0 || facts.is_empty()).then(|| name.into());
        // It takes the place of the section of its own kind, and of those inside that.
        let is_like = |outer: &Facts| {
            facts.is_empty()
                || outer.and(&facts, "") != outer.or(&facts)
                || outer.or(&facts) == *outer
        };
        if let Some(level) = self.sections.iter().position(is_like) {
            let had_op = self.sections[level..].iter().any(|outer| !outer.op.is_nothing());
            if had_op && facts.is_empty() {
                self.other_section = Some(name.into());
            }
            self.sections.truncate(level);
        }
        self.sections.push(facts);
    }

    pub fn read(&mut self, row: &TableRow) -> Labels {
        let mut labels = Labels {
            other_subject: self.other_section.clone(),
            unknown_section: self.unknown_section.clone(),
            ..Labels::default()
        };
        for section in self.sections.iter().rev() {
            labels.section = labels.section.or(section);
        }
        let cell_at = |at: usize| row.cells.get(at).map_or("", String::as_str);
        let is_ditto = |cell: &str| pattern!(r"^(?:|〃|''|同上|(?i:ditto|same))$").is_match(cell);
        let first_key = (0..self.columns.len())
            .find(|&at| is_condition(&self.columns[at].role) && !is_ditto(cell_at(at)));
        for at in 0..self.columns.len() {
            let mut cell = cell_at(at).to_owned();
            if !is_ditto(&cell) {
                self.above[at] = cell.clone();
            } else if let Some(first_key) = first_key {
                // A merged cell is saved as its first row's, with empty cells below.
                let is_sure = at < first_key || !cell.is_empty();
                cell = self.repeated(at, is_sure, row, &mut labels);
            }
            if cell.is_empty() {
                continue;
            }
            if let Err(fault) = self.read_cell(at, &cell, &mut labels) {
                let column = name(self.columns, at);
                labels
                    .fault
                    .get_or_insert(format!("`{}` in column {column} {fault}", excerpt(&cell)));
            }
        }
        labels
    }

    /// What an empty cell stands for. With `is_sure`, it is left of all that the row does give.
    fn repeated(&self, at: usize, is_sure: bool, row: &TableRow, labels: &mut Labels) -> String {
        let role = &self.columns[at].role;
        let above = &self.above[at];
        if !is_condition(role) || above.is_empty() {
            return String::new();
        }
        if is_sure || self.names_ops[at] {
            return above.clone();
        }
        let cause = format!(
            "the empty cell in column {} may repeat the one above it",
            name(self.columns, at)
        );
        let gpus = self.columns.iter().zip(&row.cells).find(|(column, cell)| {
            matches!(column.role, Role::Gpus | Role::TotalGpus) && !cell.is_empty()
        });
        match role {
            Role::Nodes if gpus.is_some() => {
                let count = gpus.and_then(|(_, cell)| cells::count(cell));
                if count.is_none_or(|count| count <= DEFAULT_GPUS_PER_NODE) {
                    labels.facts.nodes = Said::Unclear(cause);
                }
            }
            Role::Nodes | Role::GpusPerNode | Role::Shape { .. } => return above.clone(),
            Role::Size(unit) => {
                if cells::size(above, *unit).is_some_and(|(size, _)| size >= LARGE_SIZE) {
                    return above.clone();
                }
                labels.facts.size = Said::Unclear(cause);
            }
            Role::Label => {
                labels.section.mark_unclear_by(&self.unanimous[at], &cause);
            }
            _ => {}
        }
        String::new()
    }

    fn read_cell(&self, at: usize, cell: &str, labels: &mut Labels) -> Result<(), String> {
        let role = &self.columns[at].role;
        let is_blank = pattern!(r"^[-–—/]+$").is_match(cell);
        if is_blank || !(is_condition(role) || matches!(role, Role::Note | Role::Case)) {
            return Ok(());
        }
        let tokens = Tokens::of(cell);
        let is_missing = tokens.0.len() == 1 && tokens.has(Word::Missing);
        let mut facts = Facts::default();
        match role {
            Role::Case => labels.case = cell.parse().ok(),
            Role::Sharp => match cells::switch(cell) {
                Some(is_on) => facts.sharp = Said::Is(is_on),
                None if is_missing => {}
                None if tokens.has(Word::Sharp) => facts.sharp = Said::Is(true),
                None => return Err("says neither on nor off".into()),
            },
            Role::Setting(_) | Role::Size(_) | Role::Hosts if is_missing => {}
            Role::Setting(variable) => {
                let switch = cells::switch(cell).filter(|_| tokens.0.len() <= 1);
                let value = switch.map_or(cell, |is_on| if is_on { "1" } else { "0" });
                facts.env.insert(variable.clone(), value.into());
            }
            Role::Hosts => labels.hosts = cells::hosts(cell).ok_or("is not a list of hosts")?,
            // `Large` gives no size, and `Peak` a statistic.
            Role::Size(_) if cells::is_missing(cell) && !cell.starts_with('#') => {
                facts.statistic = Facts::of(&tokens, cell).statistic;
            }
            Role::Size(unit) => {
                let (size, has_unit) = cells::size(cell, *unit).ok_or("is not one size")?;
                facts.size = Said::Is(size);
                if !has_unit {
                    labels.bare_size = Some(at);
                }
            }
            Role::Note if tokens.has(Word::Hardware) => {}
            Role::Note if tokens.unknown() > 0 || is_other_subject(&tokens) => {
                let cause = format!("the note `{}` may give another", excerpt(cell));
                labels.section.mark_unclear_by(&Facts::of(&tokens, cell), &cause);
            }
            Role::Note => {
                let said = Facts::of(&tokens, cell);
                facts = Facts {
                    sharp: said.sharp,
                    env: said.env,
                    unit: said.unit,
                    is_algbw: said.is_algbw,
                    ..facts
                };
            }
            _ if role.is_count() => facts = self.counted(at, cell, &tokens)?,
            _ => {
                facts = self.described(at, cell, &tokens);
                let lacks_op = self.names_ops[at]
                    && facts.op.is_nothing()
                    && (*role == Role::Op || !facts.has_shape());
                if lacks_op || is_other_subject(&tokens) {
                    labels.other_subject = Some(cell.into());
                }
            }
        }
        labels.facts = labels.facts.and(&facts, DISAGREEMENT);
        Ok(())
    }

    fn counted(&self, at: usize, cell: &str, tokens: &Tokens) -> Result<Facts, String> {
        let role = &self.columns[at].role;
        let mut facts = Facts::default();
        let mut count = cells::count(cell);
        if count.is_none() {
            facts = Facts::of(tokens, cell);
            if let [Token::Number(number)] = tokens.0[..]
                && !cell.contains(['+', '-', '<', '>', '≤', '≥', '~'])
            {
                // `single`, or `8 个`.
                count = facts::count(number);
            } else if *role != Role::Nodes && facts.nodes.is_nothing() {
                // In `8 GPUs`, the heading says which count it is.
                count = std::mem::take(&mut facts.gpus).value();
            }
        }
        match (role, count) {
            (Role::Nodes, Some(count)) => facts.nodes = Said::Is(count),
            (Role::GpusPerNode, Some(count)) => facts.gpus_per_node = Said::Is(count),
            (Role::TotalGpus, Some(count)) => facts.total_gpus = Said::Is(count),
            (_, Some(count)) => facts.gpus = Said::Is(count),
            _ if facts.has_shape() || !facts.gpus_per_node.is_nothing() => {}
            _ => {
                let flag = flag(self.columns, at, "ignore");
                return Err(format!("is not a count; correct it, or give {flag}"));
            }
        }
        Ok(facts)
    }

    fn described(&self, at: usize, cell: &str, tokens: &Tokens) -> Facts {
        let mut facts = Facts::of(tokens, cell);
        let Role::Shape { gpus_first } = self.columns[at].role else { return facts };
        if gpus_first && !tokens.has_any(&[Word::Nodes, Word::Gpus]) {
            std::mem::swap(&mut facts.nodes, &mut facts.gpus_per_node);
        }
        // Under `Topology`, a tree is the fabric's.
        if !tokens.has_op() && !facts.has_shape() && !cell.contains("NCCL_ALGO") {
            facts.env.remove("NCCL_ALGO");
        }
        facts
    }
}

/// Whether a column says something of each row's case.
fn is_condition(role: &Role) -> bool {
    role.is_key() || matches!(role, Role::Sharp | Role::Setting(_))
}
