//! Where an input comes from.

use std::path::{Path, PathBuf};

use super::{holds_scenario, is_scenario, name_of, read_text};
use crate::base::error::Result;

/// One input of a question.
#[derive(Clone, Debug)]
pub enum Source {
    /// A file or a folder, or `-` for standard input.
    Path(PathBuf),
    /// What a file would hold.
    Text {
        /// What messages call it.
        name: String,
        /// Its content.
        text: String,
    },
}

impl Source {
    /// Each as a [`Self::Path`].
    pub fn all(paths: &[PathBuf]) -> Vec<Self> {
        paths.iter().cloned().map(Self::Path).collect()
    }

    /// What messages call it.
    pub fn name(&self) -> String {
        match self {
            Self::Path(path) => name_of(path),
            Self::Text { name, .. } => name.clone(),
        }
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        match self {
            Self::Path(path) => Some(path),
            Self::Text { .. } => None,
        }
    }

    pub(crate) fn text(&self) -> Result<String> {
        match self {
            Self::Path(path) => read_text(path),
            Self::Text { name, text } => super::within_limit(text.as_bytes(), Path::new(name)),
        }
    }

    pub(crate) fn holds_scenario(&self) -> bool {
        match self {
            Self::Path(path) => holds_scenario(path),
            Self::Text { text, .. } => is_scenario(text),
        }
    }
}
