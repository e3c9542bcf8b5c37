//! Typed reading of a document, with errors that name the key and point at its line.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::document::{Item, ItemTable, Origin, Value};
use super::keys::{TABLES, TableKeys};
use crate::base::error::{Error, Result, choose, excerpt, unknown};
use crate::base::units::{Bytes, Picos, Rate, expand_hosts};

pub const MAX_SIZE: Bytes = Bytes(1 << 40);

/// A table whose keys are all known. It may be absent, and is then empty.
#[derive(Clone, Copy)]
pub struct Section<'a> {
    name: &'static str,
    entries: Option<&'a ItemTable>,
}

impl<'a> Section<'a> {
    pub fn open(item: Option<&'a Item>, keys: &TableKeys) -> Result<Self> {
        let name = keys.table;
        let entries = item.map(|item| Field::top(name, item).table()).transpose()?;
        for (key, item) in entries.into_iter().flatten() {
            let field = Field { table: name, key, item };
            if !keys.known.contains(&key.as_str()) {
                return Err(unknown_key(&field, keys).at(&item.origin));
            }
        }
        Ok(Self { name, entries })
    }

    pub fn section(self, keys: &TableKeys) -> Result<Self> {
        Self::open(self.get(keys.table).map(|field| field.item), keys)
    }

    pub fn is_present(self) -> bool {
        self.entries.is_some()
    }

    pub fn get(self, key: &'a str) -> Option<Field<'a>> {
        Some(Field { table: self.name, key, item: self.entries?.get(key)? })
    }

    pub fn read<T>(
        self,
        key: &'a str,
        read: impl FnOnce(Field<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// Reads a key, or takes the default and records that it did.
    pub fn read_or<T>(
        self,
        key: &'a str,
        default: T,
        assumed: &mut Vec<String>,
        read: impl FnOnce(Field<'a>) -> Result<T>,
    ) -> Result<T> {
        Ok(self.read(key, read)?.unwrap_or_else(|| {
            assumed.push(format!("{}.{key}", self.name));
            default
        }))
    }
}

fn unknown_key(field: &Field, keys: &TableKeys) -> Error {
    match TABLES.iter().find(|other| other.known.contains(&field.key)) {
        Some(home) => Error::bad_input(format!(
            "unknown key `{}`; did you mean `{}.{}`?",
            field.name(),
            home.table,
            field.key
        )),
        None => {
            let what =
                if keys.table.is_empty() { "key".into() } else { format!("[{}] key", keys.table) };
            unknown(&what, field.key, keys.known.iter().copied())
        }
    }
}

#[derive(Clone, Copy)]
pub struct Field<'a> {
    table: &'a str,
    key: &'a str,
    pub item: &'a Item,
}

impl<'a> Field<'a> {
    pub fn top(key: &'a str, item: &'a Item) -> Self {
        Self { table: "", key, item }
    }

    pub fn name(&self) -> String {
        excerpt(format!("{}.{}", self.table, self.key).trim_start_matches('.'))
    }

    pub fn key(&self) -> &str {
        self.key
    }

    pub fn origin(&self) -> &'a Origin {
        &self.item.origin
    }

    pub fn error(&self, complaint: impl Display) -> Error {
        Error::bad_input(format!("`{}` {complaint}", self.name())).at(self.origin())
    }

    pub fn unsupported(&self) -> Error {
        Error::unsupported(format!("`{} = {}`", self.name(), self.shown())).at(self.origin())
    }

    /// Names this field in an error that came from reading its value.
    pub fn blame<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|e| {
            Error::bad_input(format!("{}: {}", self.name(), e.message())).at(self.origin())
        })
    }

    fn shown(&self) -> String {
        match &self.item.value {
            Value::Text(text) if text.parse::<f64>().is_err() => format!("\"{}\"", excerpt(text)),
            Value::List(_) => "a list".into(),
            Value::Table(_) => "a table".into(),
            _ => excerpt(&self.text().unwrap_or_default()),
        }
    }

    fn expected(&self, what: impl Display) -> Error {
        self.error(format!("must be {what}, not {}", self.shown()))
    }

    /// Any single value, as text: `version = 2.27` and `NCCL_PXN_DISABLE = 1` need no quotes.
    pub fn text(self) -> Result<String> {
        match &self.item.value {
            Value::Text(text) => Ok(text.trim().into()),
            Value::Integer(int) => Ok(int.to_string()),
            Value::Flag(flag) => Ok(flag.to_string()),
            Value::List(_) | Value::Table(_) => Err(self.expected("a single value")),
        }
    }

    pub fn flag(self) -> Result<bool> {
        match self.text()?.to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(self.expected("true or false")),
        }
    }

    pub fn positive(self) -> Result<f64> {
        let number = self.text()?.parse::<f64>().ok().filter(|n| n.is_normal() && *n > 0.0);
        number.ok_or_else(|| self.expected("a finite number above 0"))
    }

    pub fn count(self, range: RangeInclusive<usize>) -> Result<usize> {
        let least = *range.start();
        let most = *range.end();
        match self.text()?.trim_end_matches(".0").parse::<i128>() {
            Ok(count) if count < least as i128 => Err(self.expected(format!("at least {least}"))),
            Ok(count) if count > most as i128 => {
                Err(self.error(format!("is {count}, past the limit of {most}")))
            }
            Ok(count) => Ok(count as usize),
            Err(_) => Err(self.expected("a whole number")),
        }
    }

    pub fn size(self) -> Result<Bytes> {
        self.blame(parse_size(&self.text()?))
    }

    pub fn rate(self) -> Result<Rate> {
        self.blame(self.text()?.parse())
    }

    /// A PCIe link; a width alone is of the `usual` generation.
    pub fn pcie(self, usual: Rate) -> Result<Rate> {
        self.blame(Rate::of_pcie(&self.text()?, usual))
    }

    pub fn time(self) -> Result<Picos> {
        self.blame(self.text()?.parse())
    }

    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        self.blame(choose("value", &self.text()?, choices))
    }

    /// The elements of a list. A single value is a list of one.
    pub fn list<T>(self, read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        let items = match &self.item.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self.item),
        };
        items.iter().map(|item| Self { item, ..self }).map(read).collect()
    }

    /// Of a list that runs from the leaves up. Its last value holds for all higher tiers.
    pub fn of_tier(self, tier: usize) -> Result<Self> {
        let listed = self.list(Ok)?;
        listed.get(tier).or(listed.last()).copied().ok_or_else(|| self.error("is an empty list"))
    }

    pub fn bit_error_rate(self) -> Result<f64> {
        let rate = self.chance()?;
        (rate <= 1e-4).then_some(rate).ok_or_else(|| {
            self.error("must be at most 1e-4, past which no packet gets through; a dead link is a `link-down`")
        })
    }

    /// A chance, from 0 to 1.
    pub fn chance(self) -> Result<f64> {
        let number = self.text()?.parse::<f64>().ok().filter(|n| (0.0..=1.0).contains(n));
        number.ok_or_else(|| self.expected("a number from 0 to 1"))
    }

    /// `[[bytes, microseconds], ...]`.
    pub fn timed_sizes(self) -> Result<Vec<(Bytes, f64)>> {
        self.list(|row| match row.list(Ok)?[..] {
            [size, time] => Ok((size.size()?, time.positive()?)),
            _ => Err(row.error("must list [bytes, microseconds] pairs")),
        })
    }

    /// Names of hosts, each of which may stand for several: `n[01-04]`.
    pub fn hosts(self) -> Result<Vec<String>> {
        let mut hosts = Vec::new();
        self.list(|entry| {
            entry
                .blame(expand_hosts(&entry.text()?, super::MAX_GPUS - hosts.len()))
                .map(|more| hosts.extend(more))
        })?;
        Ok(hosts)
    }

    pub fn table(self) -> Result<&'a ItemTable> {
        match &self.item.value {
            Value::Table(table) => Ok(table),
            _ => Err(self.expected("a table")),
        }
    }

    pub fn entries(self) -> Result<impl Iterator<Item = (&'a str, Self)>> {
        let table = self.key;
        Ok(self.table()?.iter().map(move |(key, item)| (key.as_str(), Self { table, key, item })))
    }
}

/// Reads a message size, and refuses one past the limit.
pub fn parse_size(text: &str) -> Result<Bytes> {
    let size: Bytes = text.parse()?;
    if size > MAX_SIZE {
        let message = format!("the size `{}` is past the limit of {MAX_SIZE}", excerpt(text));
        return Err(Error::bad_input(message));
    }
    Ok(size)
}
