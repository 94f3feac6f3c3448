//! The checkpoints below a layer. Their nodes are decoded when first used, so opening them costs
//! next to nothing.

use std::sync::OnceLock;

use super::checkpoint::Checkpoint;
use super::content::{Extent, FileContent};
use super::node::{LayerNode, NameSlot, NodeBody, pinned_id};
use super::record::{ExtentPlace, InodeId};
use crate::{Result, Snapshot};

type Decoded = Vec<OnceLock<Box<LayerNode>>>;

/// The checkpoint that a layer stands on. Its ids are the layer's.
pub struct BaseNodes {
    pub checkpoint: Checkpoint,
    decoded: Decoded,
}

impl BaseNodes {
    pub fn new(checkpoint: Checkpoint) -> Self {
        Self { decoded: vec![OnceLock::new(); checkpoint.rows().len()], checkpoint }
    }

    pub fn get(&self, id: InodeId) -> Option<&LayerNode> {
        let position = self.checkpoint.position(id)?;
        Some(self.decoded[position].get_or_init(|| Box::new(self.checkpoint.node(position))))
    }
}

/// The checkpoint that a layer has grafts from. All that it shows gets an id in one range of the
/// layer's: first its snapshot's entries, then its rows. So ids do not grow along a chain of grafts.
pub struct DonorNodes {
    pub checkpoint: Checkpoint,
    pub snapshot: Snapshot,
    /// The id of its root.
    pub first: InodeId,
    pinned: InodeId,
    decoded: Decoded,
}

impl DonorNodes {
    pub fn new(checkpoint: Checkpoint, first: InodeId) -> Result<Self> {
        let snapshot = Snapshot::open(&checkpoint.state, checkpoint.snapshot())?;
        let pinned = snapshot.entries().len();
        let decoded = vec![OnceLock::new(); pinned + checkpoint.rows().len()];
        Ok(Self { checkpoint, snapshot, first, pinned: pinned as InodeId, decoded })
    }

    /// The first id after its range.
    pub fn end(&self) -> InodeId {
        self.first + self.decoded.len() as InodeId
    }

    pub fn get(&self, id: InodeId) -> Option<&LayerNode> {
        let offset = id.checked_sub(self.first)?;
        Some(self.decoded.get(offset as usize)?.get_or_init(|| Box::new(self.translate(offset))))
    }

    fn ours(&self, theirs: InodeId) -> Option<InodeId> {
        let row = || Some(self.pinned + self.checkpoint.position(theirs)? as InodeId);
        Some(self.first + if theirs < self.pinned { theirs } else { row()? })
    }

    /// Makes a node that needs the donor's snapshot no more.
    fn translate(&self, offset: InodeId) -> LayerNode {
        let snapshot = &self.snapshot;
        let pinned = (offset < self.pinned).then(|| snapshot.entry(offset));
        let position = match pinned {
            Some(_) => self.checkpoint.position(offset),
            None => Some((offset - self.pinned) as usize),
        };
        let mut node = position
            .map_or_else(|| LayerNode::pinned(snapshot, offset), |it| self.checkpoint.node(it));
        if node.xattrs.is_none() {
            let xattrs = pinned.map(|entry| snapshot.xattrs(entry));
            node.xattrs = xattrs.filter(|it| !it.is_empty()).map(Box::new);
        }
        match (&mut node.body, pinned) {
            (NodeBody::Dir(dir), _) => {
                let changed = std::mem::take(&mut dir.slots);
                for index in (0..).map_while(|at| snapshot.listed(pinned.and(Some(offset))?, at)) {
                    let slot = NameSlot { to: Some(pinned_id(snapshot, index)), had_dir: false };
                    dir.slots.insert(snapshot.name(snapshot.entry(index)).into(), slot);
                }
                dir.slots.extend(changed);
                dir.slots.retain(|_, slot| {
                    *slot = NameSlot { to: slot.to.and_then(|id| self.ours(id)), had_dir: false };
                    slot.to.is_some()
                });
                dir.parent = self.ours(dir.parent).unwrap_or(self.first);
            }
            (NodeBody::Content(content), Some(entry)) if content.pinned > 0 => {
                let place =
                    ExtentPlace::Stored { pack: entry.blob.pack, offset: entry.blob.offset };
                let mut whole = FileContent { size: content.size, ..FileContent::default() };
                whole.write(Extent { start: 0, end: content.pinned, place });
                content.extents.iter().for_each(|extent| whole.write(*extent));
                *content = whole;
            }
            (NodeBody::Content(_), _) => {}
        }
        node
    }
}
