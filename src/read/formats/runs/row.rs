//! One row of a table of results.

use crate::base::error::choose;
use crate::base::units::Bytes;
use crate::model::operation::DataType;
use crate::model::scenario::MAX_SIZE;
use crate::read::found::TimedRow;

#[derive(Clone, Debug)]
pub struct Printed {
    pub row: TimedRow,
    pub count: u64,
    pub data_type: String,
    pub operator: Option<String>,
    pub root: Option<i64>,
    pub algbw: f64,
    pub busbw: Option<f64>,
    pub is_wrong: bool,
    /// It checked out of place but not in place, as alltoall and sendrecv do.
    pub checks_one_way: bool,
}

pub fn is_figure(word: &str) -> bool {
    word == "N/A" || word.parse::<f64>().is_ok_and(f64::is_finite)
}

/// A time loses its digits when it outgrows its column, and the first release printed milliseconds.
pub fn time_us(size: Bytes, printed: f64, algbw: f64) -> f64 {
    let implied = size.as_f64() / algbw / 1e3;
    let is_off = algbw > 0.0
        && size.0 > 0
        && printed >= 0.1
        && (implied / printed - 1.0).abs() > 0.006 / algbw + 0.06 / printed;
    if is_off { (implied * 100.0).round() / 100.0 } else { printed }.clamp(0.01, 1e12)
}

impl Printed {
    pub fn begins(line: &str) -> bool {
        let mut words = line.split_ascii_whitespace();
        words.by_ref().take(2).all(|word| word.parse::<u64>().is_ok())
            && words.next().is_some_and(|word| word.starts_with(char::is_alphabetic))
    }

    pub fn element(&self) -> Option<DataType> {
        choose("", &self.data_type, &DataType::NAMES).ok()
    }

    /// `columns` says whether the header has `redop`, and `root`.
    pub fn of_nccl(text: &str, columns: Option<[bool; 2]>) -> Option<Self> {
        let words: Vec<&str> = text.split_ascii_whitespace().collect();
        let [size, count, data_type, rest @ ..] = &words[..] else { return None };
        let operator = rest.first().filter(|word| !is_figure(word)).map(|word| word.to_string());
        let rest = &rest[usize::from(operator.is_some())..];
        let rest = &rest[..rest.iter().position(|word| !is_figure(word)).unwrap_or(rest.len())];
        let has_root = columns.map_or(rest.len() % 4 == 1, |[_, root]| root);
        let (root, rest) =
            if has_root { (Some(rest.first()?.parse().ok()?), &rest[1..]) } else { (None, rest) };
        let size = Bytes(size.parse().ok().filter(|&size| size <= MAX_SIZE.0)?);
        // With -I, four more figures follow each four.
        let halves: Vec<&[&str]> =
            rest.chunks_exact(if rest.len() >= 16 { 8 } else { 4 }).collect();
        let figure = |half: usize, column: usize| {
            halves.get(half)?[column].parse::<f64>().ok().filter(|&figure| figure >= 0.0)
        };
        let time = |half: usize| Some(time_us(size, figure(half, 0)?, figure(half, 1)?));
        Some(Self {
            row: TimedRow { size, time_us: time(0)?, in_place_us: time(1) },
            count: count.parse().ok()?,
            data_type: data_type.to_string(),
            operator,
            root,
            algbw: figure(0, 1)?,
            busbw: Some(figure(0, 2)?),
            // Old releases print the largest error there, which is never as much as 1.
            is_wrong: (0..2).any(|half| figure(half, 3) >= Some(1.0)),
            checks_one_way: figure(0, 3).is_some() && halves.len() > 1 && figure(1, 3).is_none(),
        })
    }

    /// Its bandwidth column may be GiB/s, so only its time is taken.
    pub fn of_hccl(line: &str) -> Option<Self> {
        let cells: Vec<&str> = line.rsplit(',').next()?.split('|').map(str::trim).collect();
        let [size, time, _, verdict, ..] = cells[..] else { return None };
        let size = Bytes(size.parse().ok().filter(|&size| size <= MAX_SIZE.0)?);
        let time_us = time.parse().ok().filter(|time| (1e-3..1e12).contains(time))?;
        Some(Self {
            row: TimedRow { size, time_us, in_place_us: None },
            count: 0,
            data_type: "float".into(),
            operator: None,
            root: None,
            algbw: size.as_f64() / time_us / 1e3,
            busbw: None,
            is_wrong: verdict == "failed",
            checks_one_way: false,
        })
    }
}
