//! The points of a sweep: every variant, under every combination of the varied keys.

use serde_json::{Map, Value};

use crate::ask::step::DescribedJob;
use crate::base::error::{Error, Result, excerpt, folded, unknown};
use crate::base::units::trimmed;
use crate::model::scenario::{Case, Scenario, Variant, parse_size};
use crate::sim::predict::Model;

const MAX_POINTS: usize = 1_000_000;
/// The one key that is not the scenario's.
const SEED: &str = "seed";

/// A key, and its values as they were typed.
#[derive(Clone, Debug)]
pub struct VariedKey {
    pub key: String,
    pub values: Vec<String>,
}

pub struct SweepGrid<'a> {
    pub job: DescribedJob<'a>,
    pub scenario: &'a Scenario,
    pub variants: Vec<&'a Variant>,
    pub axes: Vec<VariedKey>,
}

/// One point, before it is run.
#[derive(Default)]
pub struct PointSetting<'a> {
    pub variant: Option<&'a Variant>,
    varied: Vec<(&'a str, &'a str)>,
}

fn too_many() -> Error {
    Error::bad_input(format!("the sweep is past the limit of {MAX_POINTS} points"))
}

impl VariedKey {
    /// Reads `KEY=A,B,...`, where each entry is a value or a range.
    fn parse(text: &str) -> Result<Self> {
        let place = format!("--vary {}", excerpt(text));
        let Some((key, list)) = text.split_once('=').filter(|(key, _)| !key.trim().is_empty())
        else {
            return Err(Error::bad_input(
                "it is not KEY=A,B,... as in rails.count=4,8 or case.nodes=2..64:x2",
            )
            .at(&place));
        };
        let key = key.trim();
        let mut values = Vec::new();
        for entry in entries(list) {
            match entry.split_once("..").filter(|_| entry.starts_with(|c: char| c.is_ascii_digit()))
            {
                Some((first, rest)) => {
                    range(key, first, rest, &mut values).map_err(|error| error.at(&place))?
                }
                None => values.push(entry.into()),
            }
        }
        match values.is_empty() {
            true => Err(Error::bad_input("it lists no value").at(&place)),
            false => Ok(Self { key: key.into(), values }),
        }
    }
}

/// Splits at the commas that are outside brackets and quotes.
fn entries(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let mut quote = None;
    let splits = move |c: char| {
        match (quote, c) {
            (Some(open), _) => quote = (open != c).then_some(open),
            (None, '"' | '\'') => quote = Some(c),
            (None, '[' | '{') => depth += 1,
            (None, ']' | '}') => depth -= 1,
            _ => {}
        }
        c == ',' && depth == 0 && quote.is_none()
    };
    list.split(splits).map(str::trim).filter(|entry| !entry.is_empty())
}

/// Adds `FIRST..LAST`, `FIRST..LAST:STEP` or `FIRST..LAST:xFACTOR`, both ends included. Sizes and rates double by default.
fn range(key: &str, first: &str, rest: &str, values: &mut Vec<String>) -> Result<()> {
    let is_size = folded(key).starts_with("casesize");
    let (last, step) = rest.trim_start_matches('=').split_once(':').unwrap_or((
        rest.trim_start_matches('='),
        if is_size || folded(key).ends_with("rate") { "x2" } else { "1" },
    ));
    let wrong = || {
        Error::bad_input(
            "a range must rise in one unit, by a step above 0 or from above 0 by a factor: 1..8, 2..16:2, 100G..800G:x2",
        )
    };
    let read = |text: &'_ str| -> Result<(f64, String)> {
        if is_size {
            return Ok((parse_size(text)?.as_f64(), String::new()));
        }
        let (number, unit) = text.trim().split_at(
            text.trim().find(|c: char| c.is_alphabetic() || c == '%').unwrap_or(text.trim().len()),
        );
        Ok((number.trim().parse().map_err(|_| wrong())?, unit.into()))
    };
    let (first, unit) = read(first)?;
    let (last, last_unit) = read(last)?;
    let factor = step
        .trim()
        .strip_prefix(['x', 'X', '*'])
        .map(|factor| factor.parse::<f64>().map_err(|_| wrong()))
        .transpose()?;
    let (step, step_unit) = if factor.is_some() { (0.0, String::new()) } else { read(step)? };
    let steps = factor.map_or((last - first) / step, |factor| (last / first).ln() / factor.ln());
    if unit != last_unit
        || !(step_unit.is_empty() || step_unit == unit)
        || first > last
        || factor.map_or(step <= 0.0, |factor| factor <= 1.0 || first <= 0.0)
        || steps.is_nan()
    {
        return Err(wrong());
    } else if values.len() as f64 + steps >= MAX_POINTS as f64 {
        return Err(too_many());
    }
    let value = |index: i32| {
        factor.map_or(first + f64::from(index) * step, |factor| first * factor.powi(index))
    };
    values.extend(
        (0..=(steps + 1e-9) as i32)
            .map(|index| trimmed(value(index), if is_size { 0 } else { 9 }) + &unit),
    );
    Ok(())
}

impl<'a> SweepGrid<'a> {
    /// `variants` names those to run; all are run if it is absent.
    pub fn new(
        scenario: &'a Scenario,
        vary: &[String],
        variants: Option<&[String]>,
    ) -> Result<Self> {
        let named = |name: &String| {
            let known = scenario.variants.iter().map(|variant| variant.name.as_str());
            scenario
                .variants
                .iter()
                .find(|variant| variant.name.eq_ignore_ascii_case(name.trim()))
                .ok_or_else(|| unknown("variant", name, known))
        };
        let variants = variants.map_or(Ok(scenario.variants.iter().collect()), |names| {
            names.iter().map(named).collect()
        })?;
        let read_file =
            &|_: &_| Err(Error::bad_input("only `step`, `sweep` and `search` read a job's files"));
        let mut grid = Self {
            job: DescribedJob::new(scenario, read_file),
            scenario,
            variants,
            axes: Vec::new(),
        };
        for text in vary {
            let axis = VariedKey::parse(text)?;
            if grid.axes.iter().any(|earlier| folded(&earlier.key) == folded(&axis.key)) {
                return Err(Error::bad_input(format!(
                    "`{}` is varied twice; list its values once",
                    excerpt(&axis.key)
                )));
            } else if grid.count().saturating_mul(axis.values.len()) > MAX_POINTS {
                return Err(too_many());
            }
            grid.axes.push(axis);
        }
        if grid.axes.is_empty() && grid.variants.is_empty() {
            return Err(Error::bad_input(
                "there is nothing to vary; add --vary rails.count=4,8 or a [[variant]]",
            ));
        }
        // A misspelt key would spoil every point, so it is an error of the whole.
        match grid.cases(&PointSetting { variant: None, ..grid.setting(0) }) {
            Err(error) if error.is_unknown_key() => {
                Err(Error::bad_input(error.message()).at(&"--vary"))
            }
            _ => Ok(grid),
        }
    }

    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.values.len()).product::<usize>()
            * self.variants.len().max(1)
    }

    /// The last key varies fastest, and the variant slowest.
    pub fn setting(&self, mut index: usize) -> PointSetting<'_> {
        let mut varied = Vec::new();
        for axis in self.axes.iter().rev() {
            varied.insert(0, (axis.key.as_str(), axis.values[index % axis.values.len()].as_str()));
            index /= axis.values.len();
        }
        PointSetting { variant: self.variants.get(index).copied(), varied }
    }

    pub fn cases(&self, setting: &PointSetting) -> Result<Vec<Case>> {
        self.scenario.cases_under(setting.variant, &setting.overrides())
    }
}

impl<'a> PointSetting<'a> {
    /// With further keys and their values.
    pub fn and(mut self, keys: &'a [(String, String)]) -> Self {
        self.varied.extend(keys.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        self
    }

    pub fn overrides(&self) -> Vec<String> {
        self.varied
            .iter()
            .filter(|(key, _)| folded(key) != SEED)
            .map(|(key, value)| format!("{key}={value}"))
            .collect()
    }

    /// With this point's seed, if seeds are varied.
    pub fn seeded<'m>(&self, model: Model<'m>) -> Result<Model<'m>> {
        let read = |(_, seed): &(&str, &str)| {
            seed.parse().map_err(|_| {
                Error::bad_input(format!("the seed `{}` is not a whole number", excerpt(seed)))
            })
        };
        let seed = self.varied.iter().find(|(key, _)| folded(key) == SEED);
        Ok(Model { seed: seed.map_or(Ok(model.seed), read)?, ..model })
    }

    /// The variant's keys, and then the varied ones.
    pub fn keys(&self) -> Map<String, Value> {
        let typed = |text: &str| match text.parse::<toml::Value>() {
            // A version such as 2.30 must keep its zero.
            Ok(toml::Value::Float(number))
                if !number.is_finite() || (text.ends_with('0') && !text.ends_with(".0")) =>
            {
                text.into()
            }
            Ok(toml::Value::Datetime(_)) | Err(_) => text.into(),
            Ok(value) => serde_json::to_value(value).unwrap_or(text.into()),
        };
        let own = self.variant.into_iter().flat_map(Variant::keys);
        own.chain(self.varied.iter().map(|&(key, value)| (key.into(), typed(value)))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_ranges_give_their_values() {
        for (text, values) in [
            ("a=1..4", "1 2 3 4"),
            ("a= 1, 4..8:2 ,", "1 4 6 8"),
            ("a=100G..800G:x2", "100G 200G 400G 800G"),
            ("a=0.1..0.3:0.1", "0.1 0.2 0.3"),
            ("a=1us..3us:1us", "1us 2us 3us"),
            ("case.size=512..2K", "512 1024 2048"),
            ("a=[0,1],'x,y',2:1", "[0,1] 'x,y' 2:1"),
        ] {
            assert_eq!(VariedKey::parse(text).unwrap().values.join(" "), values);
        }
        for text in [
            "a",
            "a=",
            "a=4..1",
            "a=1..4:0",
            "a=0..8:x2",
            "a=1G..4T",
            "a=1us..3us:500ns",
            "a=1..4:x1",
            "a=1..99999999999",
            "a=1..4:xnan",
        ] {
            assert!(VariedKey::parse(text).is_err(), "{text}");
        }
    }
}
