//! Files in the view that a process still had open for writing when its command ended.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustix::fs::OFlags;

use crate::processes::Process;
use crate::sandbox::Sandbox;
use iop_base::path::{as_bytes, as_path};

/// In the scratch directory: a stamp, a space, a path and a zero byte for each file.
const RECORD: &str = "half-written";

/// The files whose writer was ended because the command that started it had exited, and that nobody
/// has written or touched since. They are given by way of the view's own path, which is mounted.
pub fn half_written(scratch: &Path) -> BTreeSet<PathBuf> {
    let record = fs::read(scratch.join(RECORD)).unwrap_or_default();
    let entries = record.split_str("\0").filter_map(|entry| entry.split_once_str(" "));
    let unchanged = entries
        .filter(|(then, path)| stamp(as_path(path)).is_some_and(|now| now.as_bytes() == *then));
    unchanged.map(|(_, path)| as_path(path).into()).collect()
}

pub(crate) fn open_for_writing(sandbox: &Sandbox, processes: &[Process]) -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::new();
    for process in processes {
        for (number, path) in process.descriptors() {
            let path = sandbox.in_view(&path).unwrap_or(path);
            if sandbox.shows.iter().any(|(view, _)| path.starts_with(view))
                && writes(process, &number)
            {
                found.insert(path);
            }
        }
    }
    found
}

fn writes(process: &Process, descriptor: &str) -> bool {
    let info = fs::read_to_string(process.file("fdinfo").join(descriptor)).unwrap_or_default();
    let flags = info
        .lines()
        .find_map(|line| u32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    flags.is_some_and(|it| OFlags::from_bits_retain(it).intersects(OFlags::WRONLY | OFlags::RDWR))
}

/// Call it once the writers have ended.
pub(crate) fn record(sandbox: &Sandbox, files: &BTreeSet<PathBuf>) -> std::io::Result<()> {
    let entry =
        |path: &PathBuf| Some([stamp(path)?.as_bytes(), b" ", as_bytes(path), b"\0"].concat());
    let entries = files.iter().filter_map(entry).collect::<Vec<_>>().concat();
    if entries.is_empty() {
        return Ok(());
    }
    tracing::debug!(?files, "left half written");
    File::options()
        .append(true)
        .create(true)
        .open(sandbox.scratch.join(RECORD))?
        .write_all(&entries)
}

fn stamp(path: &Path) -> Option<String> {
    let file = path.symlink_metadata().ok().filter(|it| it.is_file())?;
    Some(format!("{}@{}.{}", file.len(), file.mtime(), file.mtime_nsec()))
}
