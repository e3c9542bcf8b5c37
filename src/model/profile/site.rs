//! Reads and checks a site's profile, which its owner may have edited.

use std::collections::BTreeSet;

use toml::de::DeTable;

use super::{Band, FORMAT, Profile};
use crate::base::error::{Error, Result, excerpt, unknown};
use crate::model::catalog::{Catalog, FittedPer};

/// `under` is the profile that it will be laid over.
pub fn read(text: &str, under: &Profile, catalog: &Catalog) -> Result<Profile> {
    // Pasted text brings no-break and full-width spaces.
    let text = text.replace(|c: char| c.is_whitespace() && !c.is_ascii(), " ");
    let placed = |offset: Option<usize>, why: &str| {
        let line = offset.map_or(String::new(), |offset| {
            let breaks = text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            format!("line {}: ", breaks + 1)
        });
        Error::bad_input(line + why)
    };
    let invalid = |error: toml::de::Error| {
        let why = format!("it is not a profile: {}", excerpt(error.message()));
        placed(error.span().map(|span| span.start), &why)
    };
    // A later format may have keys that this one lacks, so its number is looked at first.
    check_format(&text.parse().map_err(invalid)?)?;
    let mut own: Profile = toml::from_str(&text).map_err(invalid)?;
    drop_retired(&mut own, catalog);
    let at_key = |table: &str, key: &str, error: Error| {
        placed(offset_of(&text, table, key), error.message())
    };
    for (table, values) in [("values", &own.values), ("operation_values", &own.operation_values)] {
        for (key, &value) in values {
            check_value(key, value, catalog).map_err(|error| at_key(table, key, error))?;
        }
    }
    for (key, &band) in &own.bands {
        check_band(key, band, under).map_err(|error| at_key("bands", key, error))?;
    }
    Ok(own)
}

/// An earlier release may have written parameters that the model no longer has.
fn drop_retired(profile: &mut Profile, catalog: &Catalog) {
    let mut dropped = BTreeSet::new();
    for values in [&mut profile.values, &mut profile.operation_values] {
        values.retain(|key, _| {
            let name = key.split('.').next().unwrap_or(key);
            let is_retired = catalog.retired_parameters.iter().any(|own| own == name);
            dropped.extend(is_retired.then(|| name.to_owned()));
            !is_retired
        });
    }
    if !dropped.is_empty() {
        profile.notes.push(format!(
            "the profile sets parameters that the model no longer has, and those are ignored ({}); run `railcast calibrate` again",
            Vec::from_iter(dropped).join(", ")
        ));
    }
}

fn offset_of(text: &str, table: &str, key: &str) -> Option<usize> {
    let root = DeTable::parse(text).ok()?;
    Some(root.get_ref().get(table)?.get_ref().get(key)?.span().start)
}

fn check_format(table: &toml::Table) -> Result<()> {
    match table.get("format").and_then(toml::Value::as_integer) {
        Some(format) if format == i64::from(FORMAT) => Ok(()),
        Some(later) if later > i64::from(FORMAT) => Err(Error::bad_input(format!(
            "the profile has format {later}, but this railcast reads {FORMAT}; install a newer one"
        ))),
        _ => Err(Error::bad_input(format!("it is not a profile: it has no `format = {FORMAT}`"))),
    }
}

fn check_value(key: &str, value: f64, catalog: &Catalog) -> Result<()> {
    let (name, class) = key.split_once('.').map_or((key, None), |(name, own)| (name, Some(own)));
    let known = catalog.parameter.keys().map(String::as_str);
    let parameter = catalog.parameter.get(name).ok_or_else(|| unknown("parameter", name, known))?;
    let (what, mut classes): (&str, Vec<&str>) = match parameter.per {
        FittedPer::Gpu => ("GPU", catalog.gpu.keys().map(String::as_str).collect()),
        FittedPer::Family => ("GPU family", catalog.gpu.values().map(|gpu| &*gpu.family).collect()),
        FittedPer::Link => ("link", catalog.link.keys().map(String::as_str).collect()),
        FittedPer::All => ("", Vec::new()),
    };
    classes.sort_unstable();
    classes.dedup();
    // The value of a misspelt class would never be looked up.
    if let Some(class) = class.filter(|class| !classes.contains(class)) {
        return Err(match parameter.per {
            FittedPer::All => Error::bad_input(format!("`{name}` has one value for all hardware")),
            _ => unknown(what, class, classes),
        });
    }
    let [least, most] = parameter.site_bounds(name);
    // A value at its limit was rounded when it was written.
    match (least * 0.999..=most * 1.001).contains(&value) {
        true => Ok(()),
        false => Err(Error::bad_input(format!(
            "`{}` is {value}, outside its limits of {least} to {most}",
            excerpt(key)
        ))),
    }
}

fn check_band(key: &str, [low, high]: Band, under: &Profile) -> Result<()> {
    if !under.bands.contains_key(key) {
        Err(unknown("band", key, under.bands.keys().map(String::as_str)))
    } else if !((1e-3..=1.0).contains(&low) && (1.0..=1e3).contains(&high)) {
        Err(Error::bad_input(format!("the band `{key}` must run from below 1 to above 1")))
    } else {
        Ok(())
    }
}
