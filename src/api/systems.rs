//! The verbs that take many measured systems, and not one scenario.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use include_dir::{Dir, include_dir};

use super::files::{decode, read_text, toml_files};
use super::inputs::{Inputs, catalog};
use super::{Options, model};
use crate::ask::accuracy::{self, Accuracy, System};
use crate::ask::step::{self, StepAccuracy};
use crate::base::error::{Error, ErrorKind, Result};
use crate::model::catalog::Catalog;
use crate::model::scenario;

static HEALTHY_SYSTEMS: Dir = include_dir!("$CARGO_MANIFEST_DIR/validation/measured/healthy");

/// Compares steps with a table of published runs, which has the columns of `validation/steps.csv`.
pub fn step_accuracy(table: &Path, options: &Options) -> Result<StepAccuracy> {
    let inputs = Inputs::of(options)?;
    let catalog = inputs.catalog()?;
    let profile = inputs.profile(&catalog)?;
    step::accuracy(&read_text(table)?, &catalog, model(&catalog, &profile, options))
        .map_err(|error| error.at(&table.display()))
}

/// Compares predictions with the measured scenarios in a folder, or else with the shipped ones.
pub fn accuracy(folder: Option<&Path>, options: &Options) -> Result<Accuracy> {
    let inputs = Inputs::of(options)?;
    let catalog = inputs.catalog()?;
    let systems = systems(folder, &catalog, options)?;
    let profile = inputs.profile(&catalog)?;
    let model = model(&catalog, &profile, options);
    let accuracy = accuracy::accuracy(&systems, model).and_then(|calls| {
        let steps =
            folder.is_none().then(|| step::shipped_accuracy(&catalog, model)).transpose()?;
        Ok(Accuracy { steps, ..calls })
    });
    model.check_in().and(accuracy)
}

/// Fits the model's parameters to the measured scenarios in a folder, or else to the shipped ones, and
/// returns the text of `models/fit.toml`. `progress` is told the name of each step.
pub fn fit(folder: Option<&Path>, options: &Options, progress: &dyn Fn(&str)) -> Result<String> {
    const HEADER: &str = "# Written by `railcast fit`. Every figure here is fitted, to validation/measured/healthy.\n\
                          # parameters.toml gives the meaning and the unit of each parameter.\n\n";
    let catalog = catalog(options)?;
    let profile = crate::ask::fit::fit(&systems(folder, &catalog, options)?, &catalog, progress)?;
    Ok(HEADER.to_owned() + &toml::to_string(&profile).expect("a profile is plain data"))
}

fn systems(
    folder: Option<&Path>,
    catalog: &Arc<Catalog>,
    options: &Options,
) -> Result<Vec<System>> {
    let mut files: Vec<(PathBuf, String)> = match folder {
        Some(folder) => toml_files(folder)?
            .into_iter()
            .map(|path| read_text(&path).map(|text| (path, text)))
            .collect::<Result<_>>()?,
        None => HEALTHY_SYSTEMS
            .files()
            .map(|file| (file.path().into(), decode(file.contents())))
            .collect(),
    };
    files.sort();
    let system = |(path, text): (PathBuf, String)| {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        if text.parse::<toml::Table>().is_ok_and(|table| table.contains_key("test")) {
            return Ok((name, Err(Error::unsupported("a perftest sweep"))));
        }
        match scenario::Scenario::read(
            &path.display().to_string(),
            &text,
            &options.overrides,
            catalog.clone(),
        ) {
            Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
            scenario => Ok((name, scenario)),
        }
    };
    files.into_iter().map(system).collect()
}
