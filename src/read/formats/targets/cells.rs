//! Reads the value in one cell.

use super::facts::{self, Facts};
use super::tokens::{Token, Tokens};
use super::vocabulary::Word;
use crate::base::units::Bytes;
use crate::model::scenario::MAX_SIZE;
use crate::read::formats::text::pattern;

const MAX_HOSTS: usize = 4096;

/// A figure as it is written, before the table has shown what its separators mean.
pub struct WrittenFigure {
    digits: String,
    /// What the cell says beside the number, such as its unit.
    pub facts: Facts,
}

/// Whether a cell holds no value: it is empty, or has words such as `TBD`, or a sheet's error.
pub fn is_missing(cell: &str) -> bool {
    cell.starts_with('#')
        || cell.starts_with("~~")
        || !cell.contains(|c: char| c.is_ascii_digit())
        || Tokens::of(cell).word(0) == Some(Word::Missing)
}

/// Reads `340`, `≥ 340 GB/s`, `340 ± 5`, `335.07 (99%)` and the like, or gives the cause.
pub fn figure(cell: &str) -> Result<WrittenFigure, &'static str> {
    const NOT_A_BANDWIDTH: &str = "is not a bandwidth";
    let form = pattern!(
        r"(?xi) ^ (?<metric> bus\ ?bw | alg\ ?bw )? :?
        (?: [\s~≥≧>=≈✅❌✓✔✗⚠\x{fe0f}] | at\ least | min\b\.? | approx\b\.? | 约 | 不低于 | 至少 )*
        (?<digits> (?: [0-9]{1,3} (?:[\ '’][0-9]{3})+ (?:[.,][0-9]+)? | \.?[0-9] (?:[0-9.,]*[0-9])? )
          (?: e[+-]?[0-9]+ )? ) (?<rest> .*) $"
    );
    let parts = form.captures(cell).ok_or(NOT_A_BANDWIDTH)?;
    let digits = parts["digits"].replace([' ', '\'', '’'], "");
    if parts["rest"].trim_start().starts_with('%') {
        return Err("is a percentage, and not a bandwidth");
    }
    let metric = parts.name("metric").map_or("", |metric| metric.as_str());
    if parts["rest"].is_empty() && metric.is_empty() {
        return Ok(WrittenFigure { digits, facts: Facts::default() });
    }
    let aside = pattern!(r"(?:±|\+/?-) ?[0-9.,]+ ?%?|\([-+−]?[0-9.,]+ ?%\)|\[\^?[0-9]\]|^\.$");
    let rest = aside.replace_all(&parts["rest"], " ");
    let tokens = Tokens::of(&format!("{rest} {metric}"));
    let facts = Facts::of(&tokens, cell);
    for token in &tokens.0 {
        match token {
            Token::Word(Word::Time | Word::Other | Word::Aggregate | Word::Per | Word::Total) => {
                return Err(NOT_A_BANDWIDTH);
            }
            Token::Word(Word::Times | Word::Nodes | Word::Gpus | Word::Hardware | Word::Peak) => {
                return Err(NOT_A_BANDWIDTH);
            }
            Token::Size(_) if tokens.has(Word::At) && !facts.size.is_nothing() => {}
            Token::Word(_) | Token::Unit(_) | Token::UnclearUnit(_) | Token::Setting(..) => {}
            _ => return Err(NOT_A_BANDWIDTH),
        }
    }
    Ok(WrittenFigure { digits, facts })
}

pub fn is_figure(cell: &str) -> bool {
    figure(cell).is_ok()
}

impl WrittenFigure {
    /// The character that marks decimals, where this figure shows it.
    pub fn decimal_mark(&self) -> Option<char> {
        let at = self.digits.rfind(['.', ','])?;
        let mark = self.digits[at..].chars().next()?;
        if self.digits.matches(mark).count() > 1 {
            return Some(if mark == ',' { '.' } else { ',' });
        }
        let may_be_grouped = pattern!(r"^[1-9][0-9]{0,2}[.,][0-9]{3}$").is_match(&self.digits);
        (!may_be_grouped).then_some(mark)
    }

    /// `mark` is the table's decimal mark, if it shows one. With `is_large`, the unit is one in
    /// which thousands are usual.
    pub fn value(&self, mark: Option<char>, is_large: bool) -> Result<f64, &'static str> {
        let mark = match self.decimal_mark().or(mark) {
            Some(mark) => mark,
            None if self.digits.contains(',') => {
                return Err("is ambiguous: its comma may mark decimals or thousands");
            }
            None if self.digits.contains('.') && is_large => {
                return Err("is ambiguous: its point may mark decimals or thousands");
            }
            None => '.',
        };
        let (whole, fraction) = self.digits.split_once(mark).unwrap_or((&self.digits, "0"));
        let is_grouped = pattern!(r"^[0-9]{1,3}(?:[.,][0-9]{3})+$").is_match(whole);
        let number = if is_grouped {
            format!("{}.{fraction}", whole.replace(['.', ','], ""))
        } else {
            self.digits.replace(mark, ".")
        };
        number.parse().map_err(|_| "is not a bandwidth")
    }
}

/// A cell that is only a count.
pub fn count(cell: &str) -> Option<usize> {
    let form = pattern!(r"^(?:([1-9][0-9]{0,2}(?:[,.' ][0-9]{3})+)|([0-9]+)(?:[.,]0{1,2})?)$");
    let parts = form.captures(cell)?;
    let digits = parts.get(1).or(parts.get(2))?.as_str();
    // `2.000` is more likely 2 with three decimals than 2,000.
    if let Some(whole) = digits.strip_suffix(".000").filter(|whole| whole.len() < 4) {
        return facts::count(whole.parse().ok()?);
    }
    facts::count(digits.replace([',', '.', '\'', ' '], "").parse().ok()?)
}

/// `unit` is the column's, in bytes. Also says whether anything gave a unit.
pub fn size(cell: &str, unit: Option<u64>) -> Option<(Bytes, bool)> {
    let is_scientific = pattern!(r"^[0-9.]+[eE]\+?[0-9]+$").is_match(cell);
    let is_fraction = unit > Some(1) && pattern!(r"^[0-9]+\.[0-9]+$").is_match(cell);
    let scale = unit.unwrap_or(1) as f64;
    let (bytes, has_unit) = match Tokens::of(cell).0[..] {
        _ if cell.starts_with('-') => return None,
        _ if is_scientific || is_fraction => (cell.parse::<f64>().ok()? * scale, unit.is_some()),
        [Token::Size(bytes)] => (bytes, true),
        [Token::Number(count)] => (count * scale, unit.is_some()),
        // `8589934592 (8G)`.
        [Token::Number(count), Token::Size(bytes)] | [Token::Size(bytes), Token::Number(count)]
            if count == bytes =>
        {
            (bytes, true)
        }
        _ => return None,
    };
    (1.0..=MAX_SIZE.as_f64()).contains(&bytes).then_some((Bytes(bytes.round() as u64), has_unit))
}

/// A cell that says on or off.
pub fn switch(cell: &str) -> Option<bool> {
    let tokens = Tokens::of(cell);
    let cell = cell.to_lowercase();
    if tokens.has(Word::Off) || ["0", "n", "none", "✗", "❌", "×"].contains(&cell.as_str()) {
        Some(false)
    } else if tokens.has(Word::On) || ["1", "y", "✓", "✔", "✅", "○"].contains(&cell.as_str())
    {
        Some(true)
    } else {
        None
    }
}

/// Reads `gpu01, gpu02` or `gpu[01-04,07]`.
pub fn hosts(cell: &str) -> Option<Vec<String>> {
    let form = pattern!(r"([A-Za-z0-9][A-Za-z0-9._-]*)(?:\[([0-9,-]+)\]([A-Za-z0-9._-]*))?");
    if !pattern!(r"^[\s,;+&/↔<>、-]*$").is_match(&form.replace_all(cell, "")) {
        return None;
    }
    let mut hosts = Vec::new();
    for parts in form.captures_iter(cell) {
        let name = &parts[1];
        let Some(ranges) = parts.get(2) else {
            let is_name = name.contains(char::is_alphabetic) || name.matches('.').count() == 3;
            if name == "and" {
                continue;
            } else if !is_name || !name.contains(|c: char| c.is_ascii_digit() || c == '-') {
                return None;
            }
            hosts.push(name.into());
            continue;
        };
        for range in ranges.as_str().split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            for number in first.parse::<u64>().ok()?..=last.parse().ok()? {
                if hosts.len() >= MAX_HOSTS {
                    return None;
                }
                hosts.push(format!("{name}{number:0width$}{}", &parts[3], width = first.len()));
            }
        }
    }
    (!hosts.is_empty()).then_some(hosts)
}
