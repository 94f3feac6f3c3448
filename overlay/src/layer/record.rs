//! The changes that a journal records. Serving a request and replaying apply the same records.

use serde::{Deserialize, Serialize};

use crate::stat::Time;

/// A file's or directory's number in a view. Pinned ones have their index in the snapshot; those
/// that the task creates count on from there.
pub type Id = u32;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub rdev: u32,
    /// How many names it has.
    pub links: u32,
    pub atime: Time,
    pub mtime: Time,
    pub ctime: Time,
}

impl Attributes {
    pub fn is_dir(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFDIR
    }
}

/// Where written bytes are.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Place {
    /// In the journal, at this position. In a record, counted from the start of its frame's data.
    Journal(u64),
    /// In the file's own sparse file, at the same offset.
    Own,
    Zeros,
}

/// Variants are stored by position: add new ones at the end.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Record<'a> {
    /// Creates a node, or replaces its attributes.
    Node {
        id: Id,
        attributes: Attributes,
    },
    /// Binds a name, or unbinds it. `had_dir`: a directory was there at some time.
    Name {
        dir: Id,
        name: &'a [u8],
        to: Option<Id>,
        had_dir: bool,
    },
    Write {
        id: Id,
        offset: u64,
        length: u64,
        place: Place,
    },
    Resize {
        id: Id,
        size: u64,
    },
    Xattr {
        id: Id,
        name: &'a [u8],
        value: Option<&'a [u8]>,
    },
}
