//! What a checkpoint holds in the store, and taking paths out of it.

use std::collections::BTreeSet;

use bstr::BString;
use rustc_hash::FxHashSet;

use super::checkpoint::{Checkpoint, CheckpointSummary};
use super::record::{ExtentPlace, InodeId, LayerRecord};
use super::seal::{encode, sorted};
use super::tree::LayerTree;
use crate::store::Blob;
use crate::{Hash, Result, path};

impl Checkpoint {
    /// A new checkpoint that lacks each path for which `unwanted(tree path, is a directory)` holds,
    /// or `None` if there is none. Pinned source and git's data stay. Once nothing else refers to
    /// the content, gc frees it, the snapshot's copy too.
    pub fn without(&self, mut unwanted: impl FnMut(&[u8], bool) -> bool) -> Result<Option<Self>> {
        let mut tree = LayerTree::of(self)?;
        let snapshot = &tree.snapshot;
        let is_source =
            |it: &[u8]| snapshot.find(it).is_some_and(|it| snapshot.entry(it).is_source());
        let mut found = BTreeSet::new();
        let mut enter = |tree_path: &BString, is_dir: bool| {
            let is_git = path::split(tree_path).1 == b".git";
            let goes = !is_git && unwanted(tree_path, is_dir) && !is_source(tree_path);
            found.extend(goes.then(|| tree_path.clone()));
            is_dir && !is_git && !goes
        };
        tree.walk(0, b"", |tree_path, id| enter(tree_path, tree.attributes(id).is_dir()));
        // What the task has deleted or replaced is still in the snapshot.
        let mut pending = vec![(BString::default(), 0)];
        while let Some((prefix, dir)) = pending.pop() {
            for (index, entry) in snapshot.children(dir).map(|it| (it, snapshot.entry(it))) {
                let tree_path = path::join(&prefix, snapshot.name(entry));
                pending
                    .extend(enter(&tree_path, entry.stat.is_dir()).then_some((tree_path, index)));
            }
        }
        found.retain(|it| !self.shed().contains(it) || tree.find(0, it).is_some());
        if found.is_empty() {
            return Ok(None);
        }
        for (parent, name) in found.iter().map(|it| path::split(it)) {
            if let Some(dir) = tree.find(0, parent).filter(|it| tree.lookup(*it, name).is_some()) {
                let kept = LayerRecord::Node { id: dir, attributes: tree.attributes(dir) };
                let gone = LayerRecord::Name { dir, name, to: None, had_dir: false };
                tree.apply(crate::stat::now(), &[gone, kept], 0);
            }
        }
        found.extend(self.shed().iter().cloned());
        let summary = CheckpointSummary { shed: Vec::from_iter(found), ..self.summary.clone() };
        let (rows, nodes) = encode(&tree, sorted(tree.reachable(0)), |_| false, |_, _, it| it);
        let _making = Self::keep_gc_away(&self.state)?;
        Self::create(&self.state, &summary, &rows, &nodes).map(Some)
    }

    /// Every tree path that may differ from its snapshot, sorted.
    pub fn touched(&self) -> Result<Vec<BString>> {
        Ok(LayerTree::of(self)?.touched(|_| true).into_keys().collect())
    }

    /// The bytes of the files at or below each tree path, but for those that `is_shared` says the
    /// store keeps anyway. It is asked about pinned content, by its hash.
    pub fn sizes(&self, paths: &[BString], is_shared: impl Fn(Hash) -> bool) -> Result<Vec<u64>> {
        let tree = LayerTree::of(self)?;
        let bytes = |id: InodeId| {
            let blob = (id < tree.pinned).then(|| tree.snapshot.entry(id).blob);
            let pinned = blob.filter(|it| !is_shared(it.hash)).map_or(0, |it| it.size);
            let extents = tree.content(id).into_iter().flat_map(|content| &content.extents);
            let written =
                extents.filter(|it| it.place != ExtentPlace::Zeros).map(|it| it.end - it.start);
            pinned + written.sum::<u64>()
        };
        let below = |root| tree.reachable(root).into_iter().map(bytes).sum();
        Ok(paths.iter().map(|it| tree.find(0, it).map_or(0, below)).collect())
    }

    /// The ranges of packs that it has written, or has taken in by a graft.
    pub(crate) fn written(&self) -> Vec<Blob> {
        let mut blobs = Vec::new();
        for node in (0..self.rows().len()).map(|position| self.node(position)) {
            for extent in node.content().into_iter().flat_map(|content| &content.extents) {
                if let ExtentPlace::Stored { pack, offset } = extent.place {
                    let size = extent.end - extent.start;
                    blobs.push(Blob { pack, offset, size, ..Blob::default() });
                }
            }
        }
        blobs
    }

    /// The entries of its snapshot whose content it has shed.
    pub(crate) fn unneeded(&self) -> Result<FxHashSet<InodeId>> {
        let mut unneeded = FxHashSet::default();
        if self.shed().is_empty() {
            return Ok(unneeded);
        }
        let tree = LayerTree::of(self)?;
        let (snapshot, reachable) = (&tree.snapshot, tree.reachable(0));
        let mut pending: Vec<_> = self.shed().iter().filter_map(|it| snapshot.find(it)).collect();
        while let Some(index) = pending.pop() {
            pending.extend(snapshot.children(index));
            let entry = snapshot.entry(index);
            if !entry.stat.is_dir() && !reachable.contains(&entry.first) {
                unneeded.insert(index);
            }
        }
        Ok(unneeded)
    }
}
