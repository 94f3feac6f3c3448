//! Files that are whole or absent after a power cut.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::{Context, Result};

/// Flushes a file or a directory to disk.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at("sync", path)
}

/// Gives a finished temporary file its name, which is in the same directory.
pub fn persist(file: NamedTempFile, path: &Path) -> Result<()> {
    file.as_file().sync_all().at("write", path)?;
    file.persist(path).map_err(|error| error.error).at("write", path)?;
    sync(parent(path))
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    write_parts(path, &[bytes])
}

pub fn write_parts(path: &Path, parts: &[&[u8]]) -> Result<()> {
    let mut file = NamedTempFile::new_in(parent(path)).at("write", path)?;
    parts.iter().try_for_each(|part| file.write_all(part)).at("write", path)?;
    persist(file, path)
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Maps a pack, a snapshot's index or a change set.
#[allow(unsafe_code)]
pub(crate) fn map(file: &std::fs::File) -> std::io::Result<bytes::Bytes> {
    // SAFETY: these files are written once and only ever unlinked, and the ranges that gc punches
    // out of a pack belong to no snapshot, so no byte that is read changes under the mapping.
    unsafe { crate::sys::map(file) }
}
