//! Outputs that are written to and never replaced: pipes, devices and open descriptors.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

pub fn is_stream(path: &Path) -> bool {
    let is_special = fs::metadata(path).is_ok_and(|about| !about.is_file() && !about.is_dir());
    is_special || is_descriptor(path)
}

/// `/dev/stdout` and its like may lead to a plain file, which the shell has opened for us.
fn is_descriptor(path: &Path) -> bool {
    let Ok(mut path) = std::path::absolute(path) else { return false };
    for _ in 0..MAX_LINKS {
        let Some(Ok(folder)) = path.parent().map(Path::canonicalize) else { return false };
        if folder == Path::new("/dev/fd") || (folder.starts_with("/proc") && folder.ends_with("fd"))
        {
            return true;
        }
        let Ok(target) = fs::read_link(&path) else { return false };
        path = folder.join(target);
    }
    false
}

pub fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Opening the file anew would give it a second offset, and what is printed next would overwrite this.
    let written = if is_same_file(path, Path::new("/dev/stdout")) {
        io::stdout().write_all(bytes).and_then(|()| io::stdout().flush())
    } else if is_same_file(path, Path::new("/dev/stderr")) {
        io::stderr().write_all(bytes)
    } else {
        File::options().append(true).open(path)?.write_all(bytes)
    };
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

#[cfg(unix)]
fn is_same_file(one: &Path, other: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |path: &Path| fs::metadata(path).ok().map(|about| (about.dev(), about.ino()));
    identity(one).is_some() && identity(one) == identity(other)
}

#[cfg(not(unix))]
fn is_same_file(_: &Path, _: &Path) -> bool {
    false
}
