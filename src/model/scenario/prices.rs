//! A list of prices and of power: `nic = 1500`, or `nic = { 200G = 900, 400G = 1500 }`.

use std::collections::BTreeMap;

use super::document;
use super::field::{Field, Section};
use super::keys::TableKeys;
use crate::base::error::{Error, Result};
use crate::base::units::Rate;

const PRICES: TableKeys = TableKeys {
    table: "prices",
    known: &["switch", "nic", "cable", "optic", "copper", "long_optic", "gpu", "watts"],
};
const WATTS: TableKeys =
    TableKeys { table: "watts", known: &["switch", "nic", "optic", "long_optic"] };
/// Parts that a list may leave out, each with the part whose figure it then takes.
const VARIETIES: [(&str, &str); 2] = [("copper", "cable"), ("long_optic", "optic")];

/// By part: each rate with its figure. No rate stands for any.
pub type PartFigures = BTreeMap<&'static str, Vec<(Option<Rate>, f64)>>;

pub struct PriceList {
    pub prices: PartFigures,
    /// Cables draw no power, and are not in it.
    pub watts: Option<PartFigures>,
    /// With its share of all that is not the network.
    pub gpu: Option<f64>,
}

pub fn read_prices(name: &str, text: &str) -> Result<PriceList> {
    let root = document::parse(name, text)?;
    let section = Section::open(Some(&root), &PRICES)?;
    let parts = PRICES.known.iter().filter(|&&key| key != WATTS.table && key != "gpu");
    let watts = |_| read_figures(name, section.section(&WATTS)?, WATTS.table, WATTS.known.iter());
    Ok(PriceList {
        prices: read_figures(name, section, PRICES.table, parts)?,
        watts: section.get(WATTS.table).map(watts).transpose()?,
        gpu: section.read("gpu", Field::positive)?,
    })
}

fn read_figures<'a>(
    name: &str,
    section: Section,
    what: &str,
    parts: impl Iterator<Item = &'a &'static str>,
) -> Result<PartFigures> {
    let mut list = PartFigures::new();
    let figure =
        |field: Field| if field.text()?.parse() == Ok(0.0) { Ok(0.0) } else { field.positive() };
    for &part in parts {
        let plain = VARIETIES.iter().find(|own| own.0 == part).and_then(|own| section.get(own.1));
        let field = section.get(part).or(plain).ok_or_else(|| {
            Error::bad_input(format!("the {what} lack `{part}`; write 0 if it is not to count"))
                .at(&name)
        })?;
        let figures = match field.entries() {
            Ok(rates) => rates
                .map(|(rate, own)| Ok((Some(own.blame(rate.parse())?), figure(own)?)))
                .collect::<Result<_>>()?,
            Err(_) => vec![(None, figure(field)?)],
        };
        list.insert(part, figures);
    }
    Ok(list)
}
