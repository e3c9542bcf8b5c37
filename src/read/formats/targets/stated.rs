//! The roles that the user states with `--column HEADING=ROLE`.

use super::facts::Facts;
use super::heading::{Column, Role};
use super::tokens::{Token, Tokens, normal};
use super::vocabulary::Word;
use crate::base::error::{Error, Result, excerpt};
use crate::read::formats::text::pattern;

const ROLES: &str = "target, measured, op, nodes, gpus-per-node, gpus, total-gpus, shape, hosts, \
    size, label, sharp, ignore and a variable such as NCCL_ALGO";

pub struct Stated {
    /// Or the column's number, from 1.
    pub heading: String,
    role: Role,
    facts: Facts,
}

impl Stated {
    pub fn parse(text: &str) -> Result<Self> {
        // Either side may hold an `=` of its own.
        for (at, _) in text.match_indices('=') {
            let heading = text[..at].trim();
            if !heading.is_empty()
                && let Some((role, facts)) = role(text[at + 1..].trim())
            {
                return Ok(Self { heading: heading.into(), role, facts });
            }
        }
        Err(Error::bad_input(format!(
            "`--column {}` is not HEADING=ROLE with a known role. The roles are {ROLES}. A target or \
            a measurement may add what it is of, as in \"BW=target all_reduce Gb/s 8G\"",
            excerpt(text)
        )))
    }

    pub fn number(&self) -> Option<usize> {
        self.heading.parse().ok()
    }

    /// `Gb/s` and `GB/s` differ, so a heading in another case counts only if none is exact.
    pub fn places(&self, header: &[String]) -> Vec<usize> {
        if let Some(number) = self.number() {
            return (0..header.len()).filter(|at| at + 1 == number).collect();
        }
        let squeezed = |text: &str| normal(text).replace(char::is_whitespace, "");
        let own = squeezed(&self.heading);
        let exact: Vec<usize> =
            (0..header.len()).filter(|&at| squeezed(&header[at]) == own).collect();
        if !exact.is_empty() {
            return exact;
        }
        let own = own.to_lowercase();
        (0..header.len()).filter(|&at| squeezed(&header[at]).to_lowercase() == own).collect()
    }
}

/// Each column with the role that is stated for it, or else its heading's.
pub fn columns(header: &[String], stated: &[Stated]) -> Vec<Column> {
    let mut columns: Vec<Column> = header.iter().map(|heading| Column::new(heading)).collect();
    for one in stated {
        for at in one.places(header) {
            let column = &mut columns[at];
            column.role = match one.role {
                Role::Size(None) => Role::Size(column.tokens.size_unit()),
                _ => one.role.clone(),
            };
            column.facts = one.facts.or(&column.facts);
            column.is_stated = true;
        }
    }
    columns
}

/// The flag that would give a column a role.
pub fn flag(columns: &[Column], at: usize, role: &str) -> String {
    let heading = &columns[at].heading;
    let is_unique = columns.iter().filter(|column| column.heading == *heading).count() == 1;
    let is_quotable = !heading.contains(['"', '$', '`', '\\', '!']) && excerpt(heading) == *heading;
    if is_unique && is_quotable && !heading.is_empty() && !heading.starts_with('-') {
        format!("--column \"{heading}={role}\"")
    } else {
        format!("--column \"{}={role}\"", at + 1)
    }
}

fn role(text: &str) -> Option<(Role, Facts)> {
    if pattern!(r"^[NR]CCL_[A-Z0-9_]+$").is_match(text) {
        return Some((Role::Setting(text.into()), Facts::default()));
    }
    let role = match text.to_lowercase().replace(['_', ' '], "-").as_str() {
        "op" | "operation" => Role::Op,
        "nodes" => Role::Nodes,
        "gpus-per-node" => Role::GpusPerNode,
        "gpus" => Role::Gpus,
        "total-gpus" | "ranks" => Role::TotalGpus,
        "shape" => Role::Shape { gpus_first: false },
        "hosts" => Role::Hosts,
        "size" => Role::Size(None),
        "label" | "unit" | "metric" | "algorithm" => Role::Label,
        "sharp" => Role::Sharp,
        "ignore" | "ignored" => Role::Ignored,
        _ => return detailed_role(text),
    };
    Some((role, Facts::default()))
}

fn detailed_role(text: &str) -> Option<(Role, Facts)> {
    let mut tokens = Tokens::of(text);
    if let [Token::Word(Word::Size), Token::SizeUnit(bytes)] = tokens.0[..] {
        return Some((Role::Size(Some(bytes)), Facts::default()));
    }
    // A size here is a message's, whether or not it is a power of two.
    if let Some(at) = tokens.0.iter().position(|token| matches!(token, Token::Size(_))) {
        tokens.0.insert(at, Token::Word(Word::Size));
    }
    let facts = Facts::of(&tokens, text);
    let is_stray = |token: &Token| {
        matches!(
            token,
            Token::Unknown(_)
                | Token::Code(_)
                | Token::Percent
                | Token::SizeUnit(_)
                | Token::UnclearUnit(_)
                | Token::Word(Word::Time | Word::Other | Word::Comparison | Word::Hardware)
        )
    };
    if facts.is_target.value().is_none() || tokens.0.iter().any(is_stray) {
        return None;
    }
    Some((Role::Figure, facts))
}
