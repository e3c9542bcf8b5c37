//! What the program carries within it: examples, models and schemas.

use include_dir::{Dir, include_dir};
use serde_json::json;

use super::Options;
use super::inputs::catalog;
use crate::base::error::{Result, choose, folded, unknown};
use crate::{
    Accuracy, Baseline, Calibration, Checked, Description, Diagnosis, Models, Prediction, Report,
    Search, Sweep,
};

static SCENARIOS: Dir = include_dir!("$CARGO_MANIFEST_DIR/scenarios");

/// The text of a shipped scenario, such as `starter` or `reference-site`.
pub fn example(name: &str) -> Result<&'static str> {
    let files = SCENARIOS.files().chain(SCENARIOS.dirs().flat_map(Dir::files));
    let all: Vec<(&str, &str)> = files
        .filter_map(|file| {
            Some((file.path().file_name()?.to_str()?.strip_suffix(".toml")?, file.contents_utf8()?))
        })
        .collect();
    let found = all.iter().find(|own| folded(own.0) == folded(name));
    found.map(|own| own.1).ok_or_else(|| unknown("example", name, all.iter().map(|own| own.0)))
}

/// The known devices of one kind, or whose name holds `wanted`; else all.
pub fn models(wanted: Option<&str>, options: &Options) -> Result<Models> {
    catalog(options)?.listing(wanted)
}

/// The JSON Schema of a `scenario`, or of a command's JSON.
pub fn schema(subject: &str, options: &Options) -> Result<String> {
    type Make = fn() -> schemars::Schema;
    let answers: [(&str, Option<Make>); 14] = [
        ("scenario", None),
        ("predict", Some(|| schemars::schema_for!(Report<Prediction>))),
        ("check", Some(|| schemars::schema_for!(Report<Checked>))),
        ("baseline", Some(|| schemars::schema_for!(Baseline))),
        ("suite", Some(|| schemars::schema_for!(crate::Suite))),
        ("accept", Some(|| schemars::schema_for!(crate::Acceptance))),
        ("sweep", Some(|| schemars::schema_for!(Sweep))),
        ("search", Some(|| schemars::schema_for!(Search))),
        ("step", Some(|| schemars::schema_for!(crate::Step))),
        ("diagnose", Some(|| schemars::schema_for!(Diagnosis))),
        ("compare", Some(|| schemars::schema_for!(crate::Changes))),
        ("calibrate", Some(|| schemars::schema_for!(Calibration))),
        ("describe", Some(|| schemars::schema_for!(Description))),
        ("accuracy", Some(|| schemars::schema_for!(Accuracy))),
    ];
    let schema = match choose("schema", subject, &answers)? {
        None => crate::model::scenario::schema(&*catalog(options)?),
        Some(make) => {
            let mut schema = make().to_value();
            schema["properties"]["format"] = json!({ "const": 1 });
            schema
        }
    };
    Ok(format!("{schema:#}\n"))
}
