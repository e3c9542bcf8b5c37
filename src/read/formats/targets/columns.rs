//! Settles the columns of one table against each other and the title.

use super::cells;
use super::contents::values;
use super::facts::{Facts, Said};
use super::find::FoundTable;
use super::heading::{Column, Role};
use super::reading::{Refusal, name};
use super::stated::flag;
use super::title::Title;
use super::tokens::{Token, Tokens};
use super::units::Unit;
use super::vocabulary::Word;
use crate::model::scenario::Statistic;
use crate::read::formats::text::pattern;

/// Gives warnings for the columns that it ignores. `bare_is_target` is the kind of a column of
/// figures that says neither `Target` nor `Measured`.
pub fn settle(
    table: &FoundTable,
    columns: &mut [Column],
    title: &Title,
    bare_is_target: bool,
) -> Result<Vec<String>, Refusal> {
    let mut settling = Settling { table, columns, warnings: Vec::new() };
    settling.choose_keys()?;
    settling.drop_ambiguous_figures(bare_is_target)?;
    settling.share_operations()?;
    settling.drop_repeats(bare_is_target)?;
    settling.check_against_neighbours(title)?;
    Ok(settling.warnings)
}

struct Settling<'a> {
    table: &'a FoundTable,
    columns: &'a mut [Column],
    warnings: Vec<String>,
}

impl Settling<'_> {
    fn places(&self, test: impl Fn(&Column) -> bool) -> Vec<usize> {
        (0..self.columns.len()).filter(|&at| test(&self.columns[at])).collect()
    }

    fn refusal(&self, at: usize, cause: &str, role: &str) -> Refusal {
        let mut flags = flag(self.columns, at, role);
        if role != "ignore" {
            flags = format!("{flags} or {}", flag(self.columns, at, "ignore"));
        }
        let column = name(self.columns, at);
        Refusal::new(self.table.line, format!("column {column} {cause}; settle it with {flags}"))
    }

    fn ignore(&mut self, at: usize, cause: &str, role: &str) {
        self.columns[at].role = Role::Ignored;
        let column = name(self.columns, at);
        let flag = flag(self.columns, at, role);
        self.warnings
            .push(format!("column {column} is ignored, because {cause}; {flag} would read it"));
    }

    /// Leaves at most one column for each count and for the size.
    fn choose_keys(&mut self) -> Result<(), Refusal> {
        let has_size = self.columns.iter().any(|column| matches!(column.role, Role::Size(_)));
        let has_gpus = self.columns.iter().any(|column| {
            matches!(
                column.role,
                Role::GpusPerNode | Role::Gpus | Role::TotalGpus | Role::Shape { .. }
            )
        });
        for at in 0..self.columns.len() {
            let column = &self.columns[at];
            match column.role {
                Role::Ambiguous(_, "gpus-per-node") if has_gpus => {
                    self.columns[at].role = Role::Ignored
                }
                Role::Ambiguous(_, "size") if has_size => self.columns[at].role = Role::Ignored,
                Role::Ambiguous(cause, role) => return Err(self.refusal(at, cause, role)),
                Role::Ignored if is_other_target(column) => {
                    self.ignore(at, "it is not a target for a collective's bandwidth", "target");
                }
                _ => {}
            }
        }
        let has_shape = self.columns.iter().any(|column| matches!(column.role, Role::Shape { .. }));
        for role in [Role::Nodes, Role::GpusPerNode, Role::Gpus, Role::TotalGpus, Role::Size(None)]
        {
            let kind = std::mem::discriminant(&role);
            let all = self.places(|column| std::mem::discriminant(&column.role) == kind);
            let is_stated = all.iter().any(|&at| self.columns[at].is_stated);
            let has_plain = all.iter().any(|&at| !self.columns[at].is_ambiguous());
            let mut kept = Vec::new();
            for at in all {
                let column = &self.columns[at];
                if (is_stated && !column.is_stated) || (has_plain && column.is_ambiguous()) {
                    self.columns[at].role = Role::Ignored;
                } else if column.is_ambiguous() && !role.is_count() {
                    return Err(self.refusal(at, "may not be the size of the messages", "size"));
                } else if column.is_ambiguous() && has_shape {
                    return Err(self.refusal(at, "may count something else", "nodes"));
                } else {
                    kept.push(at);
                }
            }
            // Two sizes may be one in two units, and each row shows whether they agree.
            if let [first, second, ..] = kept[..]
                && role.is_count()
            {
                let cause = format!("counts the same as column {}", name(self.columns, first));
                return Err(self.refusal(second, &cause, "ignore"));
            }
        }
        Ok(())
    }

    fn drop_ambiguous_figures(&mut self, bare_is_target: bool) -> Result<(), Refusal> {
        let has_clear_target =
            self.columns.iter().any(|column| column.is_target() && !column.is_ambiguous());
        let has_op_headings =
            self.columns.iter().any(|column| column.is_figure() && !column.facts.op.is_nothing());
        for at in self.places(|column| column.is_figure() && column.is_ambiguous()) {
            let column = &self.columns[at];
            let names_collective =
                !column.facts.op.is_nothing() || !column.facts.is_algbw.is_nothing();
            match column.facts.is_target.value() {
                Some(_) if !column.facts.op.is_nothing() => {}
                Some(true) if has_op_headings || has_clear_target => {
                    self.ignore(
                        at,
                        "it names no collective and may be for another test",
                        "target all_reduce",
                    );
                }
                Some(true) => {}
                Some(false) if names_collective => {}
                None if bare_is_target && (names_collective || !has_op_headings) => {
                    return Err(self.refusal(at, "has words that are not known", "target"));
                }
                _ => self.ignore(at, "its heading has words that are not known", "measured"),
            }
        }
        Ok(())
    }

    /// In `AllReduce, Target, AllToAll, Target`, each target is of the column before it.
    fn share_operations(&mut self) -> Result<(), Refusal> {
        let named = self.places(|column| column.is_figure() && !column.facts.case().is_empty());
        let bare = self.places(|column| column.is_figure() && column.facts.case().is_empty());
        let has_op_column = self.columns.iter().any(|column| column.role == Role::Op);
        let has_ops = named.iter().any(|&at| !self.columns[at].facts.op.is_nothing());
        let cases: Vec<Facts> = named.iter().map(|&at| self.columns[at].facts.case()).collect();
        let is_one_case = cases.iter().all(|case| *case == cases[0]);
        let mut leaders = Vec::new();
        for &at in &bare {
            let leader = named.iter().rfind(|&&leader| leader < at);
            let Some(&leader) = leader.or(named.first().filter(|_| is_one_case)) else { continue };
            let own = &self.columns[at].facts;
            let its = &self.columns[leader].facts;
            if own.is_target == its.is_target || (has_op_column && has_ops) {
                // `Target` beside `Target (SHARP)` is a case of its own.
                if has_ops && !has_op_column {
                    return Err(self.refusal(
                        at,
                        "does not name an operation",
                        "target all_reduce",
                    ));
                }
                continue;
            }
            leaders.push(its.case());
            self.columns[at].facts = own.or(&its.case());
        }
        let is_lopsided = !leaders.is_empty() && cases.iter().any(|case| !leaders.contains(case));
        if is_lopsided && let Some(&at) = bare.last() {
            let cause = "may be for the column before it, or for several";
            return Err(self.refusal(at, cause, "target all_reduce"));
        }
        // Beside a column with SHARP, its like that says nothing is without.
        for at in self.places(|column| column.is_figure() && column.facts.sharp.is_nothing()) {
            let own = &self.columns[at].facts;
            let is_twin = |other: &Column| {
                other.facts.sharp == Said::Is(true) && other.facts.op == own.op && other.is_figure()
            };
            if self.columns.iter().any(is_twin) {
                self.columns[at].facts.sharp = Said::Is(false);
            }
        }
        Ok(())
    }

    /// Of two columns for the same figure, only what both surely mean is read.
    fn drop_repeats(&mut self, bare_is_target: bool) -> Result<(), Refusal> {
        let figures = self.places(Column::is_figure);
        let mut dropped = Vec::new();
        for &at in &figures {
            for &other in figures.iter().filter(|&&other| other != at) {
                let own = &self.columns[at];
                let its = &self.columns[other];
                if own.is_stated || own.facts.case() != its.facts.case() {
                    continue;
                }
                let kind =
                    |column: &Column| column.facts.is_target.value().unwrap_or(bare_is_target);
                if kind(own) != kind(its) {
                    let is_bits = |column: &Column| {
                        column.facts.unit.value().is_some_and(|unit| unit.is_bits)
                    };
                    let says_only_unit =
                        own.facts == Facts { unit: own.facts.unit.clone(), ..Facts::default() };
                    if says_only_unit && !kind(own) && is_bits(own) && !is_bits(its) {
                        dropped.push((at, Some("it may be a link's rate")));
                    }
                    continue;
                }
                let is_alike = own.facts.statistic == its.facts.statistic
                    && own.facts.in_place.value().unwrap_or(false)
                        == its.facts.in_place.value().unwrap_or(false);
                let is_algbw = |column: &Column| column.facts.is_algbw == Said::Is(true);
                let is_mean = |column: &Column| column.facts.statistic == Said::Is(Statistic::Mean);
                let has_mean_target =
                    self.columns.iter().any(|column| column.is_target() && is_mean(column));
                if !kind(own) && is_mean(own) && !is_mean(its) && !has_mean_target {
                    dropped.push((
                        at,
                        Some("it may be a mean over sizes that the table does not give"),
                    ));
                    continue;
                }
                if is_algbw(own) != is_algbw(its) {
                    if is_algbw(own) && is_alike && !kind(own) {
                        dropped.push((at, None));
                    }
                } else if own.facts.is_target.is_nothing() && !its.facts.is_target.is_nothing() {
                    dropped.push((at, Some("another column says that it is the measurement")));
                } else if !is_alike
                    || (its.facts.is_target.is_nothing() && !own.facts.is_target.is_nothing())
                {
                    continue;
                } else if kind(own)
                    && at > other
                    && (own.heading == its.heading
                        || qualifiers(own) != qualifiers(its)
                        || own.facts.is_target.is_nothing())
                {
                    let cause = format!(
                        "is a second target for the same case as column {}",
                        name(self.columns, other)
                    );
                    return Err(self.refusal(at, &cause, "target"));
                } else if !kind(own) && qualifiers(own) != qualifiers(its) {
                    dropped.push((
                        at,
                        Some("it is one of several measurements that differ in something unknown"),
                    ));
                }
            }
        }
        dropped.dedup_by_key(|(at, _)| *at);
        for (at, cause) in dropped {
            match cause {
                Some(cause) => self.ignore(at, cause, "measured"),
                None => self.columns[at].role = Role::Ignored,
            }
        }
        Ok(())
    }

    /// A column that says nothing of its unit, beside one that has an unusual one, may share it.
    fn check_against_neighbours(&mut self, title: &Title) -> Result<(), Refusal> {
        let figures = self.places(Column::is_figure);
        let said: Vec<Facts> = figures.iter().map(|&at| self.columns[at].facts.clone()).collect();
        let is_unusual =
            |facts: &Facts| facts.unit.value().is_some_and(|unit| unit != Unit::DEFAULT);
        let has_busbw = said.iter().any(|facts| facts.is_algbw == Said::Is(false));
        let has_algbw = said.iter().any(|facts| facts.is_algbw == Said::Is(true));
        let values = values(self.table, self.columns);
        let has_unit_column = self
            .places(|column| column.role == Role::Label)
            .iter()
            .any(|&at| values[at].iter().any(|cell| Tokens::of(cell).says_bandwidth()));
        let mut other_subject = title.other_subject.as_ref().map(|text| format!("under `{text}`"));
        for at in self.places(|column| column.role == Role::Unknown) {
            let is_time =
                |cell: &&str| pattern!(r"^[0-9.,]+ ?(?:[mnuμ]?s|sec|min)$").is_match(cell);
            if !values[at].is_empty() && values[at].iter().all(is_time) {
                other_subject =
                    Some(format!("beside the times in column {}", name(self.columns, at)));
            }
        }
        for at in figures {
            let in_cells: Vec<Facts> = values[at]
                .iter()
                .filter_map(|cell| Some(cells::figure(cell).ok()?.facts))
                .collect();
            let has_units =
                !in_cells.is_empty() && in_cells.iter().all(|facts| !facts.unit.is_nothing());
            let column = &self.columns[at];
            if let Some(subject) = &other_subject
                && !(column.tokens.says_bandwidth()
                    || column.is_stated
                    || has_units
                    || has_unit_column)
            {
                let cause = format!("is {subject}, so it may not be a bandwidth");
                return Err(self.refusal(at, &cause, "target GB/s").minor());
            }
            let column = &mut self.columns[at];
            if title.facts.unit.is_nothing() && said.iter().chain(&in_cells).any(is_unusual) {
                let cause = "it gives none, and figures beside it are not in GB/s";
                column.fallback.unit = Said::Unclear(cause.into());
            }
            if title.facts.is_algbw.is_nothing() && has_algbw && !has_busbw {
                let cause = "it gives none, and figures beside it are algbw";
                column.fallback.is_algbw = Said::Unclear(cause.into());
            }
        }
        Ok(())
    }
}

/// Whether a column that is ignored has a target of some other kind, which should be named.
fn is_other_target(column: &Column) -> bool {
    !column.is_stated
        && !column.heading.starts_with('%')
        && column.tokens.has(Word::Target)
        && !column.tokens.has_any(&[Word::Comparison, Word::Measured])
}

/// The words of a heading that were not turned into facts.
fn qualifiers(column: &Column) -> Vec<&Token> {
    let is_target = column.is_target();
    let is_qualifier = |token: &&Token| match token {
        Token::Unknown(_) | Token::Code(_) | Token::Size(_) => true,
        Token::Word(Word::Name | Word::Hardware | Word::On | Word::Off) => true,
        // `Measured 1` and `Measured 2` are repeats.
        Token::Number(_) => is_target,
        _ => false,
    };
    column.tokens.0.iter().filter(is_qualifier).collect()
}
