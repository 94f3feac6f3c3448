//! The changes that a journal records. Serving a request and replaying apply the same records.

use serde::{Deserialize, Serialize};

use crate::stat::Time;

/// A file's or directory's number in a view. Pinned ones have their index in the snapshot; those
/// that the task creates count on from there.
pub type InodeId = u32;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct InodeAttributes {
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

impl InodeAttributes {
    pub fn is_dir(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFDIR
    }
}

/// Where written bytes are.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ExtentPlace {
    /// In the journal, at this position. In a record, counted from the start of its frame's data.
    Journal(u64),
    /// In the file's own sparse file, at the same offset.
    Own,
    Zeros,
    /// In a pack of the store.
    Stored {
        pack: u64,
        offset: u64,
    },
}

/// Variants are stored by position: add new ones at the end.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum LayerRecord<'a> {
    /// Creates a node, or replaces its attributes.
    Node {
        id: InodeId,
        attributes: InodeAttributes,
    },
    /// Binds a name, or unbinds it. `had_dir`: a directory was there at some time.
    Name {
        dir: InodeId,
        name: &'a [u8],
        to: Option<InodeId>,
        had_dir: bool,
    },
    Write {
        id: InodeId,
        offset: u64,
        length: u64,
        place: ExtentPlace,
    },
    Resize {
        id: InodeId,
        size: u64,
    },
    Xattr {
        id: InodeId,
        name: &'a [u8],
        value: Option<&'a [u8]>,
    },
    /// Replaces a node with this encoded one, and touches no other.
    Whole {
        id: InodeId,
        node: &'a [u8],
    },
}
