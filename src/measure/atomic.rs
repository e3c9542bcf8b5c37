//! A file that is there whole or not at all: a full disk or a kill leaves any earlier one as it was.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::{Builder, NamedTempFile};

/// Readers skip hidden files.
const DRAFT_PREFIX: &str = ".railcast-unfinished-";

/// It is written under another name in the same folder, and is removed unless it is committed.
pub struct AtomicFile {
    draft: NamedTempFile,
    path: PathBuf,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

impl AtomicFile {
    /// With the permissions of any new file.
    pub fn create(path: &Path) -> io::Result<Self> {
        let create = |draft: &Path| File::create_new(draft);
        let draft = Builder::new().prefix(DRAFT_PREFIX).make_in(folder_of(path), create)?;
        Ok(Self { draft, path: path.into() })
    }

    /// Only its owner can read it, from the start.
    #[cfg(feature = "rdma")]
    pub fn create_private(path: &Path) -> io::Result<Self> {
        let draft = Builder::new().prefix(DRAFT_PREFIX).tempfile_in(folder_of(path))?;
        Ok(Self { draft, path: path.into() })
    }

    pub fn file(&mut self) -> &mut File {
        self.draft.as_file_mut()
    }

    /// Where it is until it is committed.
    pub fn draft_path(&self) -> &Path {
        self.draft.path()
    }

    /// Takes the place of any earlier file.
    pub fn commit(self) -> io::Result<()> {
        self.draft.as_file().sync_all()?;
        Ok(self.draft.persist(self.path).map(drop)?)
    }

    /// Fails if a file of its name exists.
    pub fn commit_new(self) -> io::Result<()> {
        self.draft.as_file().sync_all()?;
        Ok(self.draft.persist_noclobber(self.path).map(drop)?)
    }
}
