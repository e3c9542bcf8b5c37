//! Units of bandwidth and of size, as tables spell them.

use std::fmt;

use crate::read::formats::text::pattern;

const PREFIXES: [char; 4] = ['K', 'M', 'G', 'T'];

/// A unit of bandwidth.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unit {
    /// 1 for kilo, 2 for mega, and so on.
    power: u8,
    is_binary: bool,
    pub is_bits: bool,
}

impl Unit {
    /// GB/s, as nccl-tests prints.
    pub const DEFAULT: Self = Self { power: 3, is_binary: false, is_bits: false };

    /// One of it in GB/s.
    pub fn gbs(self) -> f64 {
        let base: f64 = if self.is_binary { 1024.0 } else { 1000.0 };
        let bits = if self.is_bits { 8.0 } else { 1.0 };
        base.powi(self.power.into()) / 1e9 / bits
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = PREFIXES[usize::from(self.power) - 1];
        let binary = if self.is_binary { "i" } else { "" };
        write!(f, "{prefix}{binary}{}/s", if self.is_bits { 'b' } else { 'B' })
    }
}

fn power(prefix: &str) -> u8 {
    let place = PREFIXES.iter().position(|known| prefix.to_uppercase().starts_with(*known));
    place.map_or(0, |place| place as u8 + 1)
}

fn ends_word(text: &str, at: usize) -> bool {
    !text[at..].starts_with(|c: char| c.is_ascii_alphanumeric())
}

/// The unit of bandwidth that a text starts with, and its length. The unit is `None` where its
/// spelling does not tell bits from bytes.
pub fn rate(text: &str) -> Option<(Option<Unit>, usize)> {
    let form = pattern!(
        r"(?i-u)^([kmgt])(?:ilo|ega|iga|era)?(i?)(bytes?|bits?|b|o|)( ?/ ?s(?:ec(?:ond)?)?|[ _]per[ _]s(?:ec(?:ond)?)?|_s|ps|s|)"
    );
    let parts = form.captures(text)?;
    let length = parts[0].len();
    let base = &parts[3];
    let time = &parts[4];
    let is_spelled_bits = base.to_lowercase().starts_with("bit");
    let is_rate = if time.contains('/') {
        true
    } else if time.is_empty() {
        // Not `Gigabit Ethernet`.
        is_spelled_bits && (length < 6 || base.len() > 3)
    } else {
        base.to_lowercase().starts_with('b')
    };
    if !is_rate || !ends_word(text, length) {
        return None;
    }
    // Only its case tells `b` from `B`. All in lower case, `gb/s` is bytes and `gbps` is bits.
    let is_capital = parts[1] == parts[1].to_uppercase();
    let is_bits = is_spelled_bits || (base == "b" && (is_capital || time == "ps"));
    let is_unclear = base.is_empty() || time == "PS" || (base == "b" && is_capital && time == "s");
    let unit = Unit { power: power(&parts[1]), is_binary: !parts[2].is_empty(), is_bits };
    Some((if is_unclear { None } else { Some(unit) }, length))
}

/// The bytes in the unit of size that a text starts with, and its length. nccl-tests' sizes are
/// powers of two however a table spells them, so `GB` is GiB.
pub fn size(text: &str) -> Option<(u64, usize)> {
    let form = pattern!(r"^(?:(?i-u:([kmgt])(?:i?(?:bytes?|b))?|bytes?|b)|字节|バイト|바이트)o?");
    let parts = form.captures(text)?;
    let length = parts[0].len();
    if !ends_word(text, length) || &parts[0] == "to" {
        return None;
    }
    let power = parts.get(1).map_or(0, |prefix| power(prefix.as_str()));
    Some((1 << (10 * power), length))
}
