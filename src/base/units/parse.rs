//! Reads sizes, rates and times as people type them.

use std::str::FromStr;

use super::{Bytes, Picos, Rate};
use crate::base::error::{Error, Result, excerpt};

/// Four-lane InfiniBand data rates, in Gb/s.
const NAMED_RATES: [(&str, f64); 6] = [
    ("edr", 100.0),
    ("hdr100", 100.0),
    ("hdr", 200.0),
    ("ndr200", 200.0),
    ("ndr", 400.0),
    ("xdr", 800.0),
];

/// Splits `"1.5 GiB"` into its number and its unit.
fn number_and_unit<'a>(text: &'a str, what: &str, example: &str) -> Result<(f64, &'a str)> {
    let text = text.trim();
    let end = text.find(|c: char| c.is_alphabetic() || c.is_whitespace()).unwrap_or(text.len());
    let shown = excerpt(text);
    match text[..end].replace('_', "").parse::<f64>() {
        Ok(number) if number < 0.0 => {
            Err(Error::bad_input(format!("the {what} `{shown}` is negative")))
        }
        Ok(number) if number.is_finite() => Ok((number, text[end..].trim())),
        _ => Err(Error::bad_input(format!("`{shown}` is not a {what}; write it like {example}"))),
    }
}

/// How many thousands a leading `k`, `M`, `G` or `T` stands for, and the rest of the unit.
fn prefix(unit: &str) -> (i32, &str) {
    let first = unit.chars().next().map(|c| c.to_ascii_lowercase());
    match first.and_then(|c| "kmgt".find(c)) {
        Some(position) => (position as i32 + 1, &unit[1..]),
        None => (0, unit),
    }
}

impl FromStr for Bytes {
    type Err = Error;

    /// `K`, `M`, `G` and `KiB`... are powers of 1024, as in nccl-tests; `kB`, `MB`... are decimal.
    fn from_str(text: &str) -> Result<Self> {
        let (number, unit) = number_and_unit(text, "size", "\"16G\", \"512 MiB\" or 4096")?;
        let (power, rest) = prefix(unit);
        let base: f64 = match rest.to_lowercase().as_str() {
            "" | "i" | "ib" => 1024.0,
            "b" | "byte" | "bytes" => 1000.0,
            _ => {
                return Err(Error::bad_input(format!(
                    "the size `{}` has an unknown unit; use K, M, G, T or KiB, MiB, GiB, TiB \
                     (powers of 1024), or kB, MB, GB, TB (decimal)",
                    excerpt(text)
                )));
            }
        };
        Ok(Self((number * base.powi(power)).round() as u64))
    }
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORMS: &str = "\"400G\", \"400Gb/s\", \"NDR\" or \"50GB/s\"";
        let named = NAMED_RATES.iter().find(|(name, _)| text.trim().eq_ignore_ascii_case(name));
        if let Some(&(_, gbit_s)) = named {
            return Ok(Self::from_gbit_s(gbit_s));
        }
        let (number, unit) = number_and_unit(text, "rate", FORMS)?;
        let refuse = |why: &str| {
            Err(Error::bad_input(format!(
                "the rate `{}` {why}; write it like {FORMS}",
                excerpt(text)
            )))
        };
        let (power, rest) = prefix(unit);
        let rest: String = rest.split_whitespace().collect();
        let bits = match (rest.as_str(), rest.to_lowercase().as_str()) {
            _ if unit.is_empty() => return refuse("has no unit, so it is ambiguous"),
            ("B/s" | "Bps" | "B/sec", _) | (_, "byte/s" | "bytes/s") => 8.0,
            ("B" | "BPS" | "B/S", _) => return refuse("is ambiguous: bits or bytes"),
            (_, "" | "b" | "b/s" | "bps" | "b/sec" | "bit" | "bit/s" | "bits/s" | "be") => 1.0,
            _ => return refuse("has an unknown unit"),
        };
        let gbit_s = number * bits * 1000f64.powi(power) / 1e9;
        if !(1e-3..=1e6).contains(&gbit_s) {
            return refuse("is outside the limits of 1 Mb/s to 1 Pb/s");
        }
        Ok(Self::from_gbit_s(gbit_s))
    }
}

impl FromStr for Picos {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORMS: &str = "\"500ns\", \"1us\" or \"5ms\"";
        let (number, unit) = number_and_unit(text, "time", FORMS)?;
        let refuse =
            |why: &str| Err(Error::bad_input(format!("the time `{}` {why}", excerpt(text))));
        let picoseconds = match unit.to_lowercase().as_str() {
            _ if number == 0.0 => 0.0,
            "ps" => number,
            "ns" => number * 1e3,
            "us" | "\u{b5}s" | "\u{3bc}s" => number * 1e6,
            "ms" => number * 1e9,
            "s" => number * 1e12,
            _ => return refuse(&format!("needs a unit; write it like {FORMS}")),
        };
        if picoseconds > 3600e12 {
            refuse("is past the limit of one hour")
        } else {
            Ok(Self::nearest(picoseconds))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_follow_nccl_tests_and_si() {
        let cases = [
            ("16G", 16 << 30),
            ("16 GiB", 16 << 30),
            (" 16g ", 16 << 30),
            ("1.5K", 1536),
            ("2MB", 2_000_000),
            ("1 kB", 1000),
            ("8", 8),
            ("8 B", 8),
            ("1_024", 1024),
        ];
        for (text, bytes) in cases {
            assert_eq!(text.parse(), Ok(Bytes(bytes)), "{text}");
        }
        for text in ["-1G", "G", "1,5G", "16 GHz", "", "NaN", "inf"] {
            assert!(text.parse::<Bytes>().is_err(), "{text}");
        }
    }

    #[test]
    fn rates_tell_bits_from_bytes() {
        for text in ["400G", "400g", "400Gb/s", "400 Gbps", "ndr", "50GB/s", "400GbE", "0.4T"] {
            assert_eq!(text.parse::<Rate>().unwrap().gbs(), 50.0, "{text}");
        }
        for text in ["400", "400 GBPS", "400GB"] {
            assert!(text.parse::<Rate>().unwrap_err().message().contains("ambiguous"), "{text}");
        }
        assert!("0G".parse::<Rate>().is_err());
    }
}
