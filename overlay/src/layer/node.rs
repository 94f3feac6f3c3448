//! A file or directory that differs from the snapshot.

use bstr::BStr;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::content::FileContent;
use super::record::{InodeAttributes, InodeId};
use crate::Snapshot;
use crate::stat::{Stat, Xattrs};

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct NameSlot {
    pub to: Option<InodeId>,
    pub had_dir: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct DirNode {
    pub parent: InodeId,
    pub subdirectories: u32,
    /// Every name that was ever bound or unbound here. None is removed, so its position is a stable
    /// readdir cookie, and the list says which paths may differ from the snapshot.
    #[serde(serialize_with = "encode_slots", deserialize_with = "decode_slots")]
    pub slots: NameSlots,
}

type NameSlots = IndexMap<Box<[u8]>, NameSlot, FxBuildHasher>;

fn encode_slots<S: Serializer>(slots: &NameSlots, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(slots.iter().map(|(name, slot)| (BStr::new(name), slot)))
}

fn decode_slots<'de, D: Deserializer<'de>>(deserializer: D) -> Result<NameSlots, D::Error> {
    let slots = Vec::<(&[u8], NameSlot)>::deserialize(deserializer)?;
    Ok(slots.into_iter().map(|(name, slot)| (name.into(), slot)).collect())
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum NodeBody {
    Dir(Box<DirNode>),
    /// Also a symlink's target. Empty for a special file.
    Content(FileContent),
}

/// Checkpoints and journals store it field by field, so a change to it needs a new format of each.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LayerNode {
    pub attributes: InodeAttributes,
    /// `None`: as pinned.
    pub xattrs: Option<Box<Xattrs>>,
    pub body: NodeBody,
}

pub fn pinned_attributes(snapshot: &Snapshot, id: InodeId) -> InodeAttributes {
    let entry = snapshot.entry(id);
    let Stat { mode, uid, gid, mtime, ctime, .. } = entry.stat;
    let links = if entry.stat.is_dir() { 1 } else { entry.links };
    InodeAttributes { mode, uid, gid, rdev: 0, links, atime: mtime, mtime, ctime }
}

/// The id of a pinned entry: all hard links of a file share one.
pub fn pinned_id(snapshot: &Snapshot, index: InodeId) -> InodeId {
    let entry = snapshot.entry(index);
    if entry.stat.is_dir() { index } else { entry.first }
}

impl LayerNode {
    /// With nothing in it.
    pub fn new(attributes: InodeAttributes) -> Self {
        let body = match attributes.is_dir() {
            true => NodeBody::Dir(Box::default()),
            false => NodeBody::Content(FileContent::default()),
        };
        Self { attributes, xattrs: None, body }
    }

    /// One that does not differ from the snapshot yet.
    pub fn pinned(snapshot: &Snapshot, id: InodeId) -> Self {
        let entry = snapshot.entry(id);
        let body = if entry.stat.is_dir() {
            let (parent, subdirectories) = (entry.parent, entry.links);
            NodeBody::Dir(Box::new(DirNode { parent, subdirectories, ..DirNode::default() }))
        } else {
            let size = entry.stat.size;
            NodeBody::Content(FileContent { size, pinned: size, ..FileContent::default() })
        };
        Self { attributes: pinned_attributes(snapshot, id), xattrs: None, body }
    }

    pub fn dir(&self) -> Option<&DirNode> {
        match &self.body {
            NodeBody::Dir(dir) => Some(dir),
            NodeBody::Content(_) => None,
        }
    }

    pub fn content(&self) -> Option<&FileContent> {
        match &self.body {
            NodeBody::Content(content) => Some(content),
            NodeBody::Dir(_) => None,
        }
    }

    pub fn content_mut(&mut self) -> Option<&mut FileContent> {
        match &mut self.body {
            NodeBody::Content(content) => Some(content),
            NodeBody::Dir(_) => None,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        postcard::to_extend(self, out).expect("a vector has room");
    }

    pub fn decode(bytes: &[u8]) -> Self {
        postcard::from_bytes(bytes).expect("a stored node is whole")
    }
}
