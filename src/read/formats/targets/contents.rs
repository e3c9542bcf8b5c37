//! What a column's cells show of its role, where its heading leaves that open.

use super::cells;
use super::facts::{Facts, Said};
use super::find::FoundTable;
use super::heading::{Column, Role};
use super::tokens::{Token, Tokens};
use super::vocabulary::Word;
use crate::model::operation::Op;
use crate::read::formats::text::pattern;

/// The cells of a column that hold something, outside rows of totals.
pub fn values<'a>(table: &'a FoundTable, columns: &[Column]) -> Vec<Vec<&'a str>> {
    let mut values = vec![Vec::new(); columns.len()];
    for row in table.rows.iter().filter(|row| !is_total(&row.cells, columns)) {
        for (cell, list) in row.cells.iter().zip(&mut values) {
            if cell.contains(char::is_alphanumeric) {
                list.push(cell.as_str());
            }
        }
    }
    values
}

fn facts_of(cell: &str) -> Facts {
    Facts::of(&Tokens::of(cell), cell)
}

/// Corrects the roles that a column's cells contradict or complete, and says which are targets.
pub fn check_against_cells(table: &FoundTable, columns: &mut [Column]) {
    let values = values(table, columns);
    for (column, values) in columns.iter_mut().zip(&values) {
        if !column.is_stated {
            column.role = role_by_cells(column, values);
        }
    }
    // Beside a target in GB/s, `Pass criteria` may be a share of it.
    let is_share =
        |values: &[&str]| all(values, |cell| cell.contains('%') && !cells::is_figure(cell));
    if columns.iter().zip(&values).any(|(column, values)| column.is_target() && !is_share(values)) {
        for (column, values) in columns.iter_mut().zip(&values) {
            if column.is_figure() && !column.is_stated && is_share(values) {
                column.role = Role::Ignored;
            }
        }
    }
    let has_statistics = columns.iter().any(|column| !column.facts.statistic.is_nothing());
    let targets: Vec<Facts> = columns
        .iter()
        .filter(|column| column.is_target())
        .map(|column| column.facts.case())
        .collect();
    for column in columns.iter_mut() {
        if !column.is_figure() || !column.facts.is_target.is_nothing() {
            continue;
        }
        let is_min = column.tokens.has(Word::Min);
        let is_reference = column.tokens.has(Word::Reference);
        let op = &column.facts.op;
        let has_target = targets.iter().any(|target| op.is_nothing() || target.op == *op);
        if column.tokens.has(Word::Result) {
            // Alone, `Vendor result` may be either.
            if !is_reference || has_target {
                column.facts.is_target = Said::Is(false);
            }
        } else if is_min && has_statistics && !has_target {
            column.role = Role::Ambiguous(
                "may be the lowest that passes, or the lowest that was seen",
                "target",
            );
        } else if (is_min || is_reference) && has_target {
            column.role = Role::Ignored;
        } else if is_min || is_reference {
            column.facts.is_target = Said::Is(true);
        }
    }
}

fn all(values: &[&str], test: impl Fn(&str) -> bool) -> bool {
    !values.is_empty() && values.iter().all(|cell| test(cell))
}

fn role_by_cells(column: &Column, values: &[&str]) -> Role {
    let is_reduction = |cell: &str| pattern!(r"(?i)^(sum|prod|min|max|avg|none)$").is_match(cell);
    let is_bandwidth = |cell: &str| cells::is_figure(cell) && cells::switch(cell).is_none();
    let is_feature = matches!(column.tokens.0[..], [Token::Word(Word::Sharp | Word::Nvls)]);
    match &column.role {
        Role::Figure if !holds_figures(column, values) => Role::Ignored,
        Role::Hosts if all(values, |cell| cells::count(cell).is_some()) => Role::Ignored,
        // nccl-tests' own `op` is the reduction.
        Role::Op if all(values, is_reduction) => Role::Ignored,
        Role::Sharp | Role::Setting(_) if is_feature && all(values, is_bandwidth) => Role::Figure,
        Role::Unknown => role_of_unknown(column, values),
        role if role.is_count() => role_of_count(column, values),
        role => role.clone(),
    }
}

/// `Result` may hold PASS and FAIL, `Vendor` names, and `AR` the state of adaptive routing.
fn holds_figures(column: &Column, values: &[&str]) -> bool {
    let is_verdict = |cell: &str| {
        cells::is_missing(cell)
            && Tokens::of(cell).has_any(&[Word::Comparison, Word::Verdict, Word::On])
    };
    if !column.facts.is_target.is_nothing() {
        return !all(values, is_verdict);
    }
    let is_routing = column.tokens.has(Word::ShortOp(Op::AllReduce))
        && all(values, |cell| cells::switch(cell).is_some());
    let is_words = |cell: &str| {
        let is_placeholder = Tokens::of(cell).has(Word::Missing) || cell.starts_with('#');
        let has_number = !cells::is_missing(cell) && !cell.starts_with(char::is_alphabetic);
        !is_placeholder && !has_number && !cells::is_figure(cell)
    };
    !is_routing && !all(values, is_words) && !all(values, |cell| cell.ends_with('%'))
}

fn role_of_count(column: &Column, values: &[&str]) -> Role {
    if is_numbering(column, values) {
        return Role::Ambiguous("may number its rows, and not count anything", "nodes");
    }
    let is_name = |cell: &str| {
        let is_address = cell.matches('.').count() >= 3;
        let is_count = facts_of(cell).has_shape() && cell.contains(' ');
        (cell.starts_with(char::is_alphabetic) || is_address) && !is_count
    };
    if !all(values, is_name) {
        return column.role.clone();
    }
    let may_be_hosts = column.role == Role::Nodes && !column.tokens.has(Word::Label);
    if may_be_hosts && all(values, |cell| cells::hosts(cell).is_some()) {
        Role::Hosts
    } else if values.iter().any(|cell| facts_of(cell).has_shape()) {
        column.role.clone()
    } else {
        // `GPU` above `H100`.
        Role::Ignored
    }
}

fn role_of_unknown(column: &Column, values: &[&str]) -> Role {
    let is_size = |cell: &str| {
        matches!(Tokens::of(cell).0[..], [Token::Size(_)]) && !facts_of(cell).size.is_nothing()
    };
    let is_bytes = |cell: &str| cell.parse().is_ok_and(u64::is_power_of_two);
    let has_bytes = all(values, is_bytes) && values.iter().any(|cell| cell.len() > 5);
    let labels = values.iter().filter(|cell| is_label(cell)).count();
    if 2 * labels > values.len() || (labels > 0 && column.heading.is_empty()) {
        Role::Label
    } else if !all(values, is_size) && !has_bytes {
        Role::Unknown
    } else if column.heading.is_empty() {
        Role::Size(None)
    } else {
        Role::Ambiguous("may hold the sizes of the messages", "size")
    }
}

/// Whether a cell says by itself what it is, as `all_reduce`, `2 nodes` or `Gb/s` does.
fn is_label(cell: &str) -> bool {
    let tokens = Tokens::of(cell);
    let facts = Facts::of(&tokens, cell);
    let says_something = tokens.has_op()
        || !facts.nodes.is_nothing()
        || !facts.is_target.is_nothing()
        || !facts.unit.is_nothing()
        || !facts.is_algbw.is_nothing()
        || !facts.sharp.is_nothing()
        || tokens.0.iter().any(|token| matches!(token, Token::Setting(..)));
    tokens.unknown() == 0 && says_something && !cells::is_figure(cell)
}

/// `Node` above 1, 2, 3 lists single nodes.
fn is_numbering(column: &Column, values: &[&str]) -> bool {
    let is_singular = pattern!(r"(?i)^(node|host|server|gpu|rank|节点|ノード|노드)( ?(#|no\.?))?$")
        .is_match(&column.heading);
    let numbers: Vec<usize> = values.iter().filter_map(|cell| cell.parse().ok()).collect();
    let is_consecutive =
        numbers.len() > 2 && numbers.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1]));
    is_singular && (is_consecutive || values.iter().any(|cell| cell.starts_with('0')))
}

/// Whether a row sums up or averages the others.
pub fn is_total(cells: &[String], columns: &[Column]) -> bool {
    let keys = cells
        .iter()
        .zip(columns)
        .filter(|(cell, column)| column.role.is_key() && cell.contains(char::is_alphanumeric));
    let keys = keys.count();
    for (at, (cell, column)) in cells.iter().zip(columns).enumerate() {
        if cell.starts_with(|c: char| c.is_ascii_digit()) || (column.is_figure() && at > 0) {
            continue;
        }
        let tokens = Tokens::of(cell);
        let is_alone = keys == usize::from(column.role.is_key());
        // Under `Metric`, `Average` is a statistic; under `op`, `sum` may be the reduction.
        let is_misplaced = column.role.is_count() || matches!(column.role, Role::Size(_));
        let is_marked = match tokens.word(0) {
            Some(Word::Total) if cell != "sum" => is_alone || column.role.is_key(),
            Some(Word::Total | Word::Mean) => is_alone || is_misplaced,
            _ => false,
        };
        if is_marked && !Facts::of(&tokens, cell).has_shape() {
            return true;
        }
    }
    false
}
