//! The mounts that a process sees.

use std::fmt::Display;
use std::fs;
use std::path::PathBuf;

use bstr::ByteSlice;

use iop_base::path::as_path;
use iop_base::{Context, Result};

pub(crate) struct MountEntry {
    /// `major:minor`
    pub device: String,
    pub point: PathBuf,
    /// It takes part in propagation, so other namespaces may have it too.
    pub propagates: bool,
    pub is_fuse: bool,
    pub allows_others: bool,
}

/// `process` is an id, or `self`.
pub(crate) fn of(process: impl Display) -> Result<Vec<MountEntry>> {
    let table = format!("/proc/{process}/mountinfo");
    Ok(fs::read(&table).at("read", &table)?.lines().filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<MountEntry> {
    let (mount, filesystem) = line.split_once_str(" - ")?;
    let fields: Vec<_> = mount.split_str(" ").collect();
    // The octal escapes of a mount point are also git's.
    let quoted = [b"\"", &fields.get(4)?.replace("\"", "\\\"")[..], b"\""].concat();
    let (point, _) = gix_quote::ansi_c::undo(quoted.as_bstr()).ok()?;
    let is_peer = |it: &&[u8]| it.starts_with(b"shared:") || it.starts_with(b"master:");
    Some(MountEntry {
        device: fields[2].to_str_lossy().into(),
        point: as_path(&point).into(),
        propagates: fields.iter().any(is_peer),
        is_fuse: filesystem.starts_with(b"fuse.") || filesystem.starts_with(b"fuse "),
        allows_others: filesystem.contains_str(",allow_other"),
    })
}
