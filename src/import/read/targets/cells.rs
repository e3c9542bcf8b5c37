//! Cutting a line into cells, and reading one.

use super::columns::is_header;
use crate::error::{Error, Result, excerpt};
use crate::import::found::Shape;
use crate::import::read::text::pattern;
use crate::scenario::parse_size;
use crate::units::Bytes;

type Splitter = fn(&str) -> Vec<String>;

const SPLITTERS: [Splitter; 5] = [
    |line| tidy(line.trim().trim_start_matches('|').split('|')),
    |line| separated(line, b'\t'),
    |line| separated(line, b';'),
    |line| separated(line, b','),
    by_words,
];

/// The way of cutting lines that makes this one a header.
pub fn splitter(line: &str) -> Option<Splitter> {
    pattern!("(?i-u)node|gpu|rank|host|server|topology|config|shape|scale|setup|layout|test|case|benchmark").is_match(line).then_some(())?;
    let by_spaces = SPLITTERS.len() - 1;
    let may_be_columns = is_plain(line) && !line.trim_end().ends_with('.');
    SPLITTERS
        .into_iter()
        .take(by_spaces + usize::from(may_be_columns))
        .find(|split| is_header(&split(line)))
}

/// Whether only spaces can part its cells.
pub fn is_plain(line: &str) -> bool {
    !line.contains(['|', ';', ',', '\t'])
}

fn tidy<'a>(cells: impl Iterator<Item = &'a str>) -> Vec<String> {
    cells.map(|cell| cell.trim().trim_matches(['*', '`', '"']).trim().into()).collect()
}

fn separated(line: &str, by: u8) -> Vec<String> {
    let mut reader =
        csv::ReaderBuilder::new().delimiter(by).has_headers(false).from_reader(line.as_bytes());
    reader
        .records()
        .next()
        .and_then(|record| record.ok())
        .map_or(Vec::new(), |record| tidy(record.iter()))
}

/// Plain columns. A copy from a PDF keeps single spaces only, so there the words that belong together are joined again.
fn by_words(line: &str) -> Vec<String> {
    let wide = tidy(pattern!(r"\s{2,}").split(line.trim()));
    if wide.len() > 1 && !wide.iter().any(|cell| pattern!(r"\d +\d|\d\.\d+ +\d").is_match(cell)) {
        return wide;
    }
    let cell = pattern!(
        r"(?ix) \d+\ *(?:nodes?)?\ *[x×*]\ *\d+(?:\ *gpus?)? | gpus?\ per\ node | (?:message|msg)\ size
        | \d+\ (?:nodes?|gpus?)\b | \S+
          (?:\ +(?:target|expected|measured|busbw|algbw|[kmgt]i?b(?:/s)?\b|\([^)]*\)))*"
    );
    let has_op_column =
        pattern!(r"(?i)^\s*(op|operation|collective)\b|\s(op|operation|collective)\s")
            .is_match(line);
    let own =
        pattern!(r"(?i)gpus? per node|(?:message|msg) size|\S+(?: +(?:busbw|algbw|\([^)]*\)))*");
    tidy((if has_op_column { own } else { cell }).find_iter(line).map(|cell| cell.as_str()))
}

/// Reads `2 nodes x 4 GPUs`, `2x4`, `2 nodes` or `16 GPUs`.
pub fn shape(cell: &str) -> Option<Shape> {
    let count = |parts: &regex::Captures, group: usize| {
        parts[group].parse().ok().filter(|&count: &usize| count > 0)
    };
    if let Some(parts) = pattern!(r"(?i)\b(\d{1,3}) *[x×*] *(\d{1,7}) *nodes?").captures(cell) {
        return Some(Shape {
            nodes: count(&parts, 2),
            gpus_per_node: count(&parts, 1),
            gpus: None,
        });
    } else if let Some(parts) =
        pattern!(r"(?i)\b(\d{1,7}) *(?:nodes?|n)? *[x×*] *(\d{1,3})").captures(cell)
    {
        return Some(Shape {
            nodes: count(&parts, 1),
            gpus_per_node: count(&parts, 2),
            gpus: None,
        });
    }
    let [nodes, gpus] =
        [pattern!(r"(?i)\b(\d{1,7})[ -]*nodes?"), pattern!(r"(?i)\b(\d{1,7})[ -]*gpus?")]
            .map(|form| count(&form.captures(cell)?, 1));
    nodes.or(gpus).map(|_| Shape { nodes, gpus_per_node: None, gpus })
}

/// `unit` is its column's. nccl-tests' sizes are powers of two however a table spells them, so `GB` is GiB.
pub fn size(cell: &str, unit: &str) -> Result<Bytes> {
    let form =
        pattern!(r"(?i)^(?:(\d{1,3}(?:,\d{3})+)|(\d+(?:[.,]\d+)?)) *(?:([kmgt])i?b?|(b|bytes))?$");
    let Some(parts) = form.captures(cell) else { return parse_size(cell) };
    let number = parts
        .get(1)
        .map_or_else(|| parts[2].replace(',', "."), |grouped| grouped.as_str().replace(',', ""));
    let prefix =
        parts.get(3).map(|own| own.as_str()).or(unit.get(..1).filter(|_| parts.get(4).is_none()));
    parse_size(&(number + &prefix.unwrap_or("").to_uppercase()))
}

/// A size among the words of a heading or a title. A rate such as `400G` is no power of two.
pub fn size_in(text: &str) -> Option<Bytes> {
    let sizes = pattern!(r"\b(\d{1,4} ?[KMG](?:i?B)?)(?:$|[^\w/])")
        .captures_iter(text)
        .filter_map(|parts| size(&parts[1], "").ok());
    sizes.into_iter().find(|size| size.0.is_power_of_two())
}

/// What turns the unit in a text into GB/s. Only its letter case tells bits from bytes, so a text all in one case has bytes.
pub fn unit(text: &str) -> Option<f64> {
    let parts = pattern!(r"(?:^|[^A-Za-z])([GgMmTt])(iB|IB|ib|bit|BIT|[Bb])(/[sS]|ps|PS)")
        .captures(text)?;
    let is_bits = parts[2].eq_ignore_ascii_case("bit")
        || (&parts[2] == "b" && (parts[1] == parts[1].to_uppercase() || &parts[3] == "ps"));
    let power = 2 + "mgt".find(&parts[1].to_lowercase())? as i32;
    let bytes = if parts[2].eq_ignore_ascii_case("ib") { 1024_f64 } else { 1e3 }.powi(power);
    Some(bytes / 1e9 / if is_bits { 8.0 } else { 1.0 })
}

/// Whether a comma in these figures is a decimal one, where any of them shows it.
pub fn comma_is_decimal<'a>(cells: impl Iterator<Item = &'a str>) -> Option<bool> {
    let shows = |cell: &str| {
        pattern!(r"\d([.,])(?:\d{1,2}|\d{4,})(?:$|[^\d.,])")
            .captures(cell)
            .map(|parts| &parts[1] == ",")
    };
    cells.filter_map(shows).next()
}

/// In GB/s.
pub fn figure(cell: &str, comma_is_decimal: Option<bool>, to_gbs: f64) -> Result<f64> {
    let refusal = |why: &str| Error::bad_input(format!("`{}` {why}", excerpt(cell)));
    let parts = pattern!(r"^[~≥>=≈ ]*([0-9][0-9.,]*(?:[eE][+-]?[0-9]+)?)\s*([A-Za-z/]*)\W*$")
        .captures(cell)
        .ok_or_else(|| refusal("is not a bandwidth"))?;
    let digits = match (
        comma_is_decimal,
        pattern!(r"^[1-9]\d{0,2}([.,])\d{3}$").captures(&parts[1]).map(|group| &group[1] == ","),
    ) {
        (None, Some(true)) => {
            return Err(refusal("is ambiguous: its comma may mark decimals or thousands"));
        }
        (Some(true), Some(false)) => parts[1].replace('.', ""),
        (Some(false), Some(true)) => parts[1].replace(',', ""),
        _ if parts[1].rfind(',') > parts[1].rfind('.') => {
            parts[1].replace('.', "").replace(',', ".")
        }
        _ => parts[1].replace(',', ""),
    };
    let to_gbs = if parts[2].is_empty() { Some(to_gbs) } else { unit(&parts[2]) };
    let gbs = digits.parse::<f64>().ok().zip(to_gbs).map(|(figure, to_gbs)| figure * to_gbs);
    gbs.filter(|gbs| (1e-6..1e9).contains(gbs)).ok_or_else(|| refusal("is not a bandwidth"))
}
