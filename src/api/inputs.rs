//! The texts that a scenario is made of, once the user's files have been read.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::Options;
use super::files::{Source, findings, read_text, toml_files};
use crate::base::error::Result;
use crate::model::catalog::Catalog;
use crate::model::profile::Profile;

/// A file's name and its text.
type NamedText = (String, String);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    pub name: String,
    pub scenario: String,
    pub overrides: Vec<String>,
    models: Vec<NamedText>,
    profile: Option<NamedText>,
    without: Option<String>,
}

impl Inputs {
    /// All but the scenario itself.
    pub fn of(options: &Options) -> Result<Self> {
        let named = |path: &PathBuf| Ok((path.display().to_string(), read_text(path)?));
        let models = options.models.as_deref().map(toml_files).transpose()?.unwrap_or_default();
        Ok(Self {
            overrides: options.overrides.clone(),
            models: models.iter().map(named).collect::<Result<_>>()?,
            profile: options.profile.as_ref().map(named).transpose()?,
            without: options.without.clone(),
            ..Self::default()
        })
    }

    pub fn catalog(&self) -> Result<Arc<Catalog>> {
        static SHIPPED: LazyLock<Result<Arc<Catalog>>> =
            LazyLock::new(|| Catalog::with_overlays(&[]).map(Arc::new));
        if self.models.is_empty() {
            SHIPPED.clone()
        } else {
            Catalog::with_overlays(&self.models).map(Arc::new)
        }
    }

    pub fn profile(&self, catalog: &Catalog) -> Result<Arc<Profile>> {
        let mut profile = Profile::shipped();
        if let Some(system) = &self.without {
            profile = Arc::new(profile.without(system)?);
        }
        if let Some((name, text)) = &self.profile {
            profile = Arc::new(profile.under(text, catalog).map_err(|error| error.at(name))?);
        }
        Ok(profile)
    }
}

/// It leaves the profile unread, which may be a pipe.
pub fn catalog(options: &Options) -> Result<Arc<Catalog>> {
    Inputs::of(&Options { models: options.models.clone(), ..Options::default() })?.catalog()
}

/// Whether a file is among `files` or those of `options`, or is in such a folder and says something.
pub fn is_read(file: &Path, files: &[PathBuf], options: &Options) -> bool {
    let Some(file) = file.canonicalize().ok().filter(|file| file.is_file()) else { return false };
    let models = options.models.iter().flat_map(|folder| toml_files(folder)).flatten();
    let inputs = files
        .iter()
        .chain(&options.targets)
        .chain(&options.profile)
        .chain(&options.thresholds)
        .cloned()
        .chain(models);
    let says_something = || {
        let found = findings(&[Source::Path(file.clone())], &Default::default(), None);
        found.map_or(true, |found| found.iter().any(|own| own.is_usable()))
    };
    inputs
        .filter_map(|input| input.canonicalize().ok())
        .any(|input| input == file || (file.starts_with(input) && says_something()))
}
