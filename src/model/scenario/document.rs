//! A TOML document in which every value remembers where it was written.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::base::error::{Error, Result, excerpt, printable};

#[derive(Debug)]
pub struct SourceFile {
    name: String,
    text: String,
}

/// Where a value came from.
#[derive(Clone, Debug)]
pub enum Origin {
    File {
        source: Arc<SourceFile>,
        offset: usize,
    },
    Override {
        flag: &'static str,
        text: Arc<str>,
    },
    Preset(Arc<str>),
    /// It was made by railcast, for this purpose.
    Generated(&'static str),
}

impl Origin {
    /// Where a path that was written here starts from.
    pub fn folder(&self) -> &Path {
        match self {
            Self::File { source, .. } => Path::new(&source.name).parent().unwrap_or(Path::new("")),
            _ => Path::new(""),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (source, offset) = match self {
            Self::Override { flag, text } => return write!(f, "{flag} {}", excerpt(text)),
            Self::Preset(name) => return write!(f, "the preset {}", excerpt(name)),
            Self::Generated(purpose) => return f.write_str(purpose),
            Self::File { source, offset } => (source, (*offset).min(source.text.len())),
        };
        let number = source.text.as_bytes()[..offset].iter().filter(|&&b| b == b'\n').count();
        let line = source.text.lines().nth(number).unwrap_or_default().trim();
        write!(f, "{}, line {}: {}", printable(&source.name), number + 1, excerpt(line))
    }
}

#[derive(Clone, Debug)]
pub enum Value {
    Text(String),
    Integer(i128),
    Flag(bool),
    /// Shared, because every case starts from a copy of the document.
    List(Arc<Vec<Item>>),
    Table(ItemTable),
}

/// Keys are in lower case.
pub type ItemTable = BTreeMap<String, Item>;

#[derive(Clone, Debug)]
pub struct Item {
    pub value: Value,
    pub origin: Origin,
}

impl Item {
    pub fn empty_table(origin: &Origin) -> Self {
        Self { value: Value::Table(ItemTable::new()), origin: origin.clone() }
    }

    pub fn from_json(value: &serde_json::Value, origin: &Origin) -> Self {
        use serde_json::Value as Json;
        let inner = |value: &Json| Self::from_json(value, origin);
        let value = match value {
            Json::Null => Value::Text(String::new()),
            Json::Bool(flag) => Value::Flag(*flag),
            Json::Number(number) => {
                number.as_i128().map_or_else(|| Value::Text(number.to_string()), Value::Integer)
            }
            Json::String(text) => Value::Text(text.clone()),
            Json::Array(items) => Value::List(Arc::new(items.iter().map(inner).collect())),
            Json::Object(table) => {
                Value::Table(table.iter().map(|(key, own)| (normal_key(key), inner(own))).collect())
            }
        };
        Self { value, origin: origin.clone() }
    }

    pub fn as_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Text(text) => text.as_str().into(),
            Value::Integer(int) => i64::try_from(*int).map_or(int.to_string().into(), Into::into),
            Value::Flag(flag) => (*flag).into(),
            Value::List(items) => items.iter().map(Self::as_json).collect(),
            Value::Table(table) => {
                table.iter().map(|(key, item)| (key.clone(), item.as_json())).collect()
            }
        }
    }

    pub fn table_mut(&mut self, name: &str) -> Result<&mut ItemTable> {
        match &mut self.value {
            Value::Table(table) => Ok(table),
            _ => {
                Err(Error::bad_input(format!("`{}` is not a table", excerpt(name)))
                    .at(&self.origin))
            }
        }
    }
}

pub fn normal_key(key: &str) -> String {
    key.trim().to_lowercase().replace('-', "_")
}

pub fn parse(name: &str, text: &str) -> Result<Item> {
    let text = text.trim_start_matches('\u{feff}');
    let is_odd_space = |c: char| c.is_whitespace() && !c.is_ascii();
    // Pasted text brings no-break and full-width spaces, which TOML allows only inside strings.
    parse_strictly(name, text.into()).or_else(|error| match text.contains(is_odd_space) {
        true => parse_strictly(name, text.replace(is_odd_space, " ")),
        false => Err(error),
    })
}

fn parse_strictly(name: &str, text: String) -> Result<Item> {
    let source = Arc::new(SourceFile { name: name.into(), text });
    let origin = |offset: usize| Origin::File { source: source.clone(), offset };
    let root = DeTable::parse(&source.text).map_err(|error| {
        let place = origin(error.span().map_or(0, |span| span.start));
        let hint =
            match place.to_string().contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}']) {
                true => "; replace the curly quotes with straight ones",
                false if error.message().contains("recurs") => "; the limit is 80 levels",
                false => "",
            };
        Error::bad_input(format!("not valid TOML: {}{hint}", excerpt(error.message()))).at(&place)
    })?;
    Ok(Item { value: convert_table(root.into_inner(), &origin)?, origin: origin(0) })
}

/// A value typed on the command line: TOML, or else a bare string.
pub fn parse_value(text: &str, origin: &Origin) -> Result<Item> {
    match DeValue::parse(text.trim()) {
        Ok(value) => convert(value, &|_| origin.clone()),
        Err(_) => Ok(Item { value: Value::Text(text.trim().into()), origin: origin.clone() }),
    }
}

fn convert(spanned: Spanned<DeValue>, origin_at: &dyn Fn(usize) -> Origin) -> Result<Item> {
    let origin = origin_at(spanned.span().start);
    let too_big = || Error::bad_input("the number is past any limit").at(&origin);
    let value = match spanned.into_inner() {
        DeValue::String(text) => Value::Text(text.into_owned()),
        DeValue::Datetime(date) => Value::Text(date.to_string()),
        DeValue::Boolean(flag) => Value::Flag(flag),
        // As written, so that `version = 2.30` keeps its zero.
        DeValue::Float(float) => Value::Text(float.as_str().into()),
        DeValue::Integer(int) => {
            Value::Integer(i128::from_str_radix(int.as_str(), int.radix()).map_err(|_| too_big())?)
        }
        DeValue::Array(items) => Value::List(
            items
                .into_iter()
                .map(|item| convert(item, origin_at))
                .collect::<Result<Vec<_>>>()?
                .into(),
        ),
        DeValue::Table(table) => convert_table(table, origin_at)?,
    };
    Ok(Item { value, origin })
}

fn convert_table(table: DeTable, origin_at: &dyn Fn(usize) -> Origin) -> Result<Value> {
    let mut entries = ItemTable::new();
    for (key, value) in table {
        if entries.insert(normal_key(key.get_ref()), convert(value, origin_at)?).is_some() {
            let message = format!("`{}` is given twice, in two spellings", excerpt(key.get_ref()));
            return Err(Error::bad_input(message).at(&origin_at(key.span().start)));
        }
    }
    Ok(Value::Table(entries))
}
