//! A list of prices: `nic = 1500`, or `nic = { 200G = 900, 400G = 1500 }`.

use std::collections::BTreeMap;

use super::document;
use super::field::{Field, Section};
use super::keys::TableKeys;
use crate::base::error::{Error, Result};
use crate::base::units::Rate;

const PARTS: TableKeys = TableKeys { table: "prices", known: &["switch", "nic", "cable", "optic"] };

/// By part: each rate with its price. No rate stands for any.
pub type PriceList = BTreeMap<&'static str, Vec<(Option<Rate>, f64)>>;

pub fn read_prices(name: &str, text: &str) -> Result<PriceList> {
    let root = document::parse(name, text)?;
    let section = Section::open(Some(&root), &PARTS)?;
    let mut list = PriceList::new();
    let price =
        |field: Field| if field.text()?.parse() == Ok(0.0) { Ok(0.0) } else { field.positive() };
    for &part in PARTS.known {
        let field = section.get(part).ok_or_else(|| {
            Error::bad_input(format!("the prices lack `{part}`; write 0 if it is not to count"))
                .at(&name)
        })?;
        let prices = match field.entries() {
            Ok(rates) => rates
                .map(|(rate, own)| Ok((Some(own.blame(rate.parse())?), price(own)?)))
                .collect::<Result<_>>()?,
            Err(_) => vec![(None, price(field)?)],
        };
        list.insert(part, prices);
    }
    Ok(list)
}
