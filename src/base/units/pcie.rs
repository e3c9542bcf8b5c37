//! PCIe links, as data sheets and tools write them.

use super::Rate;
use crate::base::error::{Error, Result, excerpt};

/// For each generation: GT/s, and the GB/s of 16 lanes after coding.
const GENERATIONS: [(f64, f64); 6] =
    [(2.5, 4.0), (5.0, 8.0), (8.0, 15.75), (16.0, 31.51), (32.0, 63.02), (64.0, 121.0)];

impl Rate {
    /// Reads `gen4 x16`, `PCIe 4.0`, `16 GT/s x8` or a rate. A lone `x8` is half of `usual`.
    pub fn of_pcie(text: &str, usual: Self) -> Result<Self> {
        let typed: String = text
            .to_lowercase()
            .chars()
            .filter(|c| !c.is_whitespace() && !",-_".contains(*c))
            .collect();
        let (speed, width) = typed.rsplit_once(['x', '\u{d7}']).unwrap_or((&typed, "16"));
        let speed = speed.trim_start_matches("pcie").trim_start_matches("gen");
        let (number, is_signalling) =
            speed.strip_suffix("gt/s").map_or((speed, false), |number| (number, true));
        let fits = |&(generation, (signalling, _)): &(u8, (f64, f64))| {
            number.parse() == Ok(if is_signalling { signalling } else { generation.into() })
        };
        let full = (1..).zip(GENERATIONS).find(fits).map(|(_, (_, gbs))| Self::from_gbs(gbs));
        let full = full.or((speed.is_empty() && typed.len() > width.len()).then_some(usual));
        let lanes =
            width.parse::<u8>().ok().filter(|lanes| lanes.is_power_of_two() && *lanes <= 32);
        match full.zip(lanes) {
            Some((full, lanes)) => Ok(full.scaled(f64::from(lanes) / 16.0)),
            None => text.parse().map_err(|_| {
                Error::bad_input(format!(
                    "`{}` is not a PCIe link such as \"gen4 x16\"",
                    excerpt(text)
                ))
            }),
        }
    }
}
