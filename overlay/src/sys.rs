//! Every `unsafe` block of the project: short wrappers, each with its safety argument.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use bytes::Bytes;

/// Maps a file that nobody rewrites: a pack, a snapshot index or a change set.
pub fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: these files are written once and only ever unlinked, and the ranges that gc punches
    // out of a pack belong to no snapshot, so no byte that is read changes under the mapping.
    let map = unsafe { memmap2::Mmap::map(file) }?;
    Ok(Bytes::from_owner(map))
}
