//! What each column of a table of targets holds.

use super::cells;
use crate::error::{Error, Result};
use crate::import::read::runs::op_in;
use crate::import::read::text::pattern;
use crate::operation::Op;
use crate::scenario::Statistic;
use crate::units::Bytes;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub op: Option<Op>,
    pub is_target: bool,
    pub is_algbw: bool,
    pub in_place: bool,
    pub statistic: Option<Statistic>,
    pub to_gbs: f64,
    /// Where the heading gives it.
    pub size: Option<Bytes>,
}

impl Figure {
    /// With what a row's own cells say of its metric and unit.
    pub fn of_kind(self, kind: &str) -> Result<Self> {
        let words = kind.to_lowercase();
        if pattern!(r"\b([uµmn]s|usec|latency|time)\b").is_match(&words) {
            return Err(Error::bad_input("the row gives a time, but a target must be a bandwidth"));
        }
        let is_algbw = words.contains("alg") || (self.is_algbw && !words.contains("bus"));
        Ok(Self { is_algbw, to_gbs: cells::unit(kind).unwrap_or(self.to_gbs), ..self })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Op,
    /// Nodes and GPUs in one cell.
    Shape,
    Nodes,
    GpusPerNode,
    Gpus,
    Size,
    /// The place of its case in the scenario, as `baseline` writes it.
    Number,
    /// The metric or the unit of its row.
    Kind,
    Figure(Figure),
    Other,
}

pub struct Column {
    pub role: Role,
    /// Of sizes, where the heading gives it.
    pub unit: String,
}

pub fn says_target(text: &str) -> bool {
    pattern!(r"(?i-u)target|expected|threshold|\bspec\b|required|minimum|goal|vendor|acceptance")
        .is_match(text)
}

fn role(heading: &str, title: &str) -> Role {
    let (words, both) = (
        heading.to_lowercase().replace(['_', '-'], " "),
        format!("{heading} {title}").to_lowercase(),
    );
    let has = |pattern: &regex::Regex| pattern.is_match(&words);
    let either = |word: &str, other: &str| {
        words.contains(word)
            || (!words.contains(other) && both.contains(word) && !both.contains(other))
    };
    match () {
        () if words == "railcast case" => Role::Number,
        () if has(pattern!(
            r"%|\b(gap|diff\w*|delta|ratio|status|time|latency|[uµmn]s|usec|notes?|comments?)\b"
        )) =>
        {
            Role::Other
        }
        () if op_in(heading).is_some()
            || says_target(heading)
            || has(pattern!(
                r"measured|actual|result|observed|bus ?bw|alg ?bw|bandwidth|b/s|bps"
            )) =>
        {
            let statistics = [
                (pattern!(r"\b(peak|max\w*)\b"), Statistic::Peak),
                (pattern!(r"\b(mean|avg|average)\b"), Statistic::Mean),
            ];
            Role::Figure(Figure {
                op: op_in(heading),
                is_target: says_target(heading),
                is_algbw: either("alg", "bus"),
                in_place: pattern!(r"\bin.?place").is_match(&both) && !has(pattern!("out ?of")),
                statistic: [&words, &both]
                    .iter()
                    .find_map(|text| statistics.iter().find(|(name, _)| name.is_match(text)))
                    .map(|found| found.1),
                to_gbs: cells::unit(heading).or(cells::unit(title)).unwrap_or(1.0),
                size: cells::size_in(heading).or(cells::size_in(title)),
            })
        }
        () if has(pattern!(r"gpus? ?(per|/) ?(node|host|server)|\bppn\b")) => Role::GpusPerNode,
        () if has(pattern!(r"topology|config|shape|scale|setup|layout|nodes? ?[x×*] ?gpu")) => {
            Role::Shape
        }
        () if has(pattern!(r"\b(n?nodes?|hosts|servers)\b")) => Role::Nodes,
        () if has(pattern!(r"\b(n?gpus?|n?ranks)\b")) => Role::Gpus,
        () if has(pattern!(r"size|bytes|message")) => Role::Size,
        () if has(pattern!(r"^(units?|metric|kind|type)\b")) => Role::Kind,
        () if has(pattern!(r"^(op|operation|collective|primitive)s?\b")) => Role::Op,
        () if has(pattern!(r"^(test|case|benchmark)")) => Role::Shape,
        () => Role::Other,
    }
}

pub fn is_header(cells: &[String]) -> bool {
    let roles = || cells.iter().map(|cell| role(cell, ""));
    let is_heading = |cell: &String| {
        cell.len() <= 60
            && !cell.contains(['<', '"', '{'])
            && cells::figure(cell, Some(true), 1.0).is_err()
            && cells::shape(cell)
                .is_none_or(|shape| shape.nodes.is_none() && !cell.starts_with(char::is_numeric))
    };
    cells.len() > 1
        && cells.iter().all(is_heading)
        && roles().any(|role| matches!(role, Role::Figure(_)))
        && roles().any(|role| matches!(role, Role::Shape | Role::Nodes | Role::Gpus))
}

/// Whether a row is the second of a header, as `Measured` and `Target` under an operation.
pub fn is_subheading(row: &[String]) -> bool {
    let filled = || row.iter().filter(|cell| !cell.is_empty());
    filled().count() > 1
        && filled().all(|cell| matches!(role(cell, ""), Role::Figure(Figure { op: None, .. })))
}

/// Two rows of a header as one. A merged cell of the top one goes on over the empty cells after it.
pub fn merged(top: &[String], below: &[String]) -> Vec<String> {
    let heading = |column: usize| match below.get(column).filter(|cell| !cell.is_empty()) {
        Some(own) => format!(
            "{} {own}",
            top.iter().take(column + 1).rfind(|cell| !cell.is_empty()).map_or("", String::as_str)
        ),
        None => top.get(column).cloned().unwrap_or_default(),
    };
    (0..top.len().max(below.len())).map(heading).collect()
}

/// None if nothing says that its figures are targets.
pub fn read(header: &[String], title: &str, is_table: bool) -> Option<Vec<Column>> {
    let mut roles: Vec<Role> = header.iter().map(|heading| role(heading, title)).collect();
    let has_targets =
        roles.iter().any(|role| matches!(role, Role::Figure(figure) if figure.is_target));
    (has_targets || is_table || says_target(title)).then_some(())?;
    // A figure that names no operation is of the column before it, or else of the title's.
    let mut op = op_in(title).filter(|_| !roles.contains(&Role::Op));
    for (role, heading) in roles.iter_mut().zip(header) {
        let Role::Figure(figure) = role else { continue };
        op = figure.op.or(op);
        figure.op = op;
        figure.is_target |=
            !has_targets && !pattern!("(?i)measured|actual|result|observed").is_match(heading);
    }
    let unit = |heading: &String| {
        pattern!(r"(?i)\b[KMGT]i?B\b")
            .find(heading)
            .map_or(String::new(), |unit| unit.as_str().into())
    };
    Some(
        roles
            .into_iter()
            .zip(header)
            .map(|(role, heading)| Column { role, unit: unit(heading) })
            .collect(),
    )
}
