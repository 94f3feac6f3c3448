//! What a pin notes in a private git directory, for the next pin and for freezes.

use std::collections::BTreeMap;

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::snapshot::Pinned;
use crate::{Context, Error, Result, Snapshot};

/// The name carries the format.
pub const NOTES: &str = "iop-agent-1";

/// Beside the notes: the text of the user's own ignore file at the pin.
pub const USER_EXCLUDES: &str = "iop-agent-excludes";

/// A git mode and an object id.
pub type StoredFile = (u32, Vec<u8>);

#[derive(Default, Serialize, Deserialize)]
pub struct Notes {
    /// What the synthetic commit needs in the git directory: loose objects and LFS files.
    pub objects: Vec<BString>,
    /// The paths that the synthetic commit changes, with what the real HEAD has there.
    pub(crate) dirty: BTreeMap<BString, Option<StoredFile>>,
    pub(crate) gitlinks: Vec<(Vec<u8>, Vec<u8>)>,
    /// The files that had to be read, by the hash of all that decides their id.
    pub(crate) hashed: BTreeMap<[u8; 32], HashedFile>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HashedFile {
    pub id: Vec<u8>,
    pub objects: Vec<BString>,
}

impl Notes {
    pub fn read(snapshot: &Snapshot, pinned: &Pinned) -> Result<Self> {
        let index = snapshot.find(&pinned.private(NOTES));
        let index =
            index.ok_or_else(|| Error::new("the snapshot has no notes on its git metadata"))?;
        postcard::from_bytes(&snapshot.read(snapshot.entry(index))?)
            .context(|| "cannot read the snapshot's notes on its git metadata")
    }
}
