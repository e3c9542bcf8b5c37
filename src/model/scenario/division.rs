//! Uneven collectives: a case's `matrix`, `skew`, `rows`, `splits` and `receive_splits`.

use super::document::Value;
use super::field::{Field, MAX_SIZE, Section};
use super::library::LibrarySpec;
use crate::base::error::{Error, Result};
use crate::base::units::Bytes;
use crate::model::operation::{Division, Op};

const MAX_ROWS: usize = 1 << 40;
/// One list for all the ranks stands for a matrix, which takes memory.
const MAX_MATRIX_RANKS: usize = 8192;
pub const SKEW_VARIABLE: &str = "NCCL_TESTS_ALLTOALLV_SPREAD";
pub const MATRIX_VARIABLE: &str = "NCCL_TESTS_ALLTOALLV_MATRIX_FILE";

/// How a case is divided, and its size if a matrix gives that.
pub(super) fn read(
    section: Section,
    op: Op,
    ranks: usize,
    library: &LibrarySpec,
) -> Result<(Division, Option<Bytes>)> {
    let given: Vec<Field> = ["matrix", "skew", "splits", "receive_splits", "rows"]
        .iter()
        .filter_map(|key| section.get(key))
        .collect();
    let matrix = section.get("matrix");
    let skew = section.get("skew");
    let is_gathering = matches!(op, Op::AllGather | Op::ReduceScatter);
    let takes = |field: &Field| match field.key() {
        "rows" => is_gathering || op.is_exchange(),
        "splits" => is_gathering || op == Op::AllToAllV,
        _ => op == Op::AllToAllV,
    };
    if let Some(field) = given.iter().find(|field| !takes(field)) {
        return Err(field
            .error(format!("is not for {}; uneven messages are `op = \"alltoallv\"`", op.name())));
    } else if matrix.or(skew).is_some() && given.len() > 1 {
        return Err(given[0].error(format!("and `{}` cannot both be given", given[1].name())));
    }
    if let Some(field) = matrix {
        let (division, size) =
            of_messages(field, lists(field, ranks, |entry| Ok(entry.size()?.0))?)?;
        return if size > MAX_SIZE {
            Err(field.error(format!("has a rank past the limit of {MAX_SIZE}")))
        } else {
            Ok((division, Some(size)))
        };
    }
    if let Some(set) =
        library.env.get(MATRIX_VARIABLE).filter(|_| op == Op::AllToAllV && given.is_empty())
    {
        return Err(Error::bad_input(format!(
            "its messages are in the file that {MATRIX_VARIABLE} names; give them as `matrix`"
        ))
        .at(&set.origin));
    }
    let variable =
        library.env.get(SKEW_VARIABLE).filter(|_| op == Op::AllToAllV && given.is_empty());
    if let Some((text, origin)) = skew
        .map(|f| Ok((f.text()?, f.origin())))
        .transpose()?
        .or(variable.map(|set| (set.value.clone(), &set.origin)))
    {
        let skew = text.parse().ok().filter(|skew| (0.0..=1.0).contains(skew));
        let skew = skew.ok_or_else(|| Error::bad_input("a skew must be from 0 to 1").at(origin))?;
        return Ok((if skew == 0.0 { Division::Even } else { Division::Skew(skew) }, None));
    }
    Ok((of_rows(section, is_gathering, ranks)?, None))
}

fn row_count(entry: Field) -> Result<u64> {
    Ok(entry.count(0..=MAX_ROWS)? as u64)
}

fn of_rows(section: Section, is_gathering: bool, ranks: usize) -> Result<Division> {
    // As in PyTorch, an empty list means equal parts.
    let listed = |key| {
        section
            .get(key)
            .filter(|field| !matches!(&field.item.value, Value::List(list) if list.is_empty()))
    };
    let rows = section.read("rows", |f| Ok((f, f.count(1..=MAX_ROWS)? as u64)))?;
    let splits = match (listed("splits"), rows) {
        (Some(field), _) if is_gathering => Some((field, vec![one_list(field, ranks, row_count)?])),
        (Some(field), _) => Some((field, lists(field, ranks, row_count)?)),
        (None, Some((field, rows))) if !rows.is_multiple_of(ranks as u64) => {
            return Err(field.error(format!(
                "is {rows}, which does not divide among {ranks} ranks; give `splits`"
            )));
        }
        (None, _) => None,
    };
    for (field, list) in
        splits.iter().flat_map(|(field, lists)| lists.iter().map(move |list| (field, list)))
    {
        let sum: u64 = list.iter().sum();
        if let Some((_, rows)) = rows.filter(|&(_, rows)| rows != sum) {
            return Err(field.error(format!("adds up to {sum}, but `case.rows` is {rows}")));
        }
    }
    if let Some(field) = listed("receive_splits") {
        let expected = lists(field, ranks, row_count)?;
        let even = rows.map_or(expected[0][0], |(_, rows)| rows / ranks as u64);
        for (from, to) in (0..ranks).flat_map(|from| (0..ranks).map(move |to| (from, to))) {
            let sent = splits.as_ref().map_or(even, |(_, lists)| lists[from][to]);
            let expected = expected[to][from];
            if sent != expected {
                return Err(field.error(format!("disagrees with the senders: rank {from} sends {sent} rows to rank {to}, which expects {expected}")));
            }
        }
    }
    match splits {
        None => Ok(Division::Even),
        Some((field, lists)) if is_gathering => match lists[0].iter().sum::<u64>() {
            0 => Err(field.error("has no rows at all")),
            sum => {
                Ok(Division::Parts(lists[0].iter().map(|&rows| rows as f64 / sum as f64).collect()))
            }
        },
        Some((field, lists)) => Ok(of_messages(field, lists)?.0),
    }
}

fn one_list(field: Field, ranks: usize, read: fn(Field) -> Result<u64>) -> Result<Vec<u64>> {
    match field.list(read)? {
        list if list.len() == ranks => Ok(list),
        list => Err(field
            .error(format!("has {} entries, but needs one for each of {ranks} ranks", list.len()))),
    }
}

/// A list for each rank, or one for them all.
fn lists(field: Field, ranks: usize, read: fn(Field) -> Result<u64>) -> Result<Vec<Vec<u64>>> {
    let entries = field.list(Ok)?;
    if ranks > MAX_MATRIX_RANKS {
        Err(field.error(format!("is past the limit of {MAX_MATRIX_RANKS} ranks")))
    } else if !entries.iter().any(|entry| matches!(entry.item.value, Value::List(_))) {
        Ok(vec![one_list(field, ranks, read)?; ranks])
    } else if entries.len() != ranks {
        Err(field
            .error(format!("has {} lists, but needs one for each of {ranks} ranks", entries.len())))
    } else {
        entries.into_iter().map(|entry| one_list(entry, ranks, read)).collect()
    }
}

/// As in nccl-tests, the size is the most that one rank sends or receives.
fn of_messages(field: Field, sent: Vec<Vec<u64>>) -> Result<(Division, Bytes)> {
    let ranks = 0..sent.len();
    let most = ranks
        .clone()
        .map(|rank| sent[rank].iter().sum::<u64>().max(sent.iter().map(|row| row[rank]).sum()))
        .max()
        .unwrap_or(0);
    if !ranks.clone().any(|from| ranks.clone().any(|to| from != to && sent[from][to] > 0)) {
        return Err(field.error("sends nothing from one rank to another"));
    }
    Ok((
        Division::Matrix(
            sent.iter().flatten().map(|&amount| amount as f64 / most as f64).collect(),
        ),
        Bytes(most),
    ))
}
