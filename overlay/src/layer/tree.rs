//! A view's tree in memory: the snapshot, and a node for each thing that differs from it.

use bstr::BString;
use rustc_hash::{FxHashMap, FxHashSet};

use super::checkpoint::Checkpoint;
use super::content::{Extent, FileContent};
use super::lower::{BaseNodes, DonorNodes};
use super::node::{DirNode, LayerNode, NameSlot, NodeBody, pinned_attributes, pinned_id};
use super::record::{ExtentPlace, InodeAttributes, InodeId, LayerRecord};
use crate::stat::{Time, Xattrs};
use crate::{Result, Snapshot, path};

pub struct LayerTree {
    pub snapshot: Snapshot,
    pub base: Option<BaseNodes>,
    pub donor: Option<DonorNodes>,
    /// What has changed since the layer began or was last sealed.
    pub nodes: FxHashMap<InodeId, LayerNode>,
    /// The number of pinned entries: the first id of the task's own.
    pub pinned: InodeId,
    pub next: InodeId,
}

impl LayerTree {
    pub fn new(
        snapshot: Snapshot,
        base: Option<Checkpoint>,
        donor: Option<Checkpoint>,
    ) -> Result<Self> {
        let pinned = snapshot.entries().len() as InodeId;
        let next = base.as_ref().map_or(pinned, |base| base.summary.next);
        let donor = donor.map(|donor| DonorNodes::new(donor, next)).transpose()?;
        let (base, next) = (base.map(BaseNodes::new), donor.as_ref().map_or(next, DonorNodes::end));
        Ok(Self { snapshot, base, donor, nodes: FxHashMap::default(), pinned, next })
    }

    /// The tree that a checkpoint holds.
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let snapshot = Snapshot::open(&checkpoint.state, checkpoint.snapshot())?;
        Self::new(snapshot, Some(checkpoint.clone()), None)
    }

    fn lower(&self, id: InodeId) -> Option<&LayerNode> {
        let grafted = self.donor.as_ref().and_then(|donor| donor.get(id));
        grafted.or_else(|| self.base.as_ref()?.get(id))
    }

    /// `None` for what is as pinned.
    pub fn node(&self, id: InodeId) -> Option<&LayerNode> {
        self.nodes.get(&id).or_else(|| self.lower(id))
    }

    /// The ids of the nodes in the layer and in its base, below `limit`, sorted.
    pub fn changed(&self, limit: InodeId) -> Vec<InodeId> {
        let sealed = self.base.iter().flat_map(|base| base.checkpoint.rows()).map(|row| row.id);
        let own = self.nodes.keys().copied().filter(|id| *id < limit);
        let mut ids: Vec<_> = sealed.take_while(|id| *id < limit).chain(own).collect();
        ids.sort();
        ids.dedup();
        ids
    }

    /// Drops a node that has no name left. An empty one goes on hiding a checkpoint's.
    pub fn release(&mut self, id: InodeId) {
        if let Some(node) = self.nodes.remove(&id).filter(|_| self.lower(id).is_some()) {
            self.nodes.insert(id, LayerNode::new(node.attributes));
        }
    }

    pub fn exists(&self, id: InodeId) -> bool {
        id < self.pinned || self.node(id).is_some()
    }

    pub fn attributes(&self, id: InodeId) -> InodeAttributes {
        self.node(id).map_or_else(|| pinned_attributes(&self.snapshot, id), |node| node.attributes)
    }

    pub fn dir(&self, id: InodeId) -> Option<&DirNode> {
        self.node(id)?.dir()
    }

    pub fn content(&self, id: InodeId) -> Option<&FileContent> {
        self.node(id)?.content()
    }

    pub fn size(&self, id: InodeId) -> u64 {
        match self.content(id) {
            Some(content) => content.size,
            None if id < self.pinned => self.snapshot.entry(id).stat.size,
            None => 4096,
        }
    }

    pub fn parent(&self, id: InodeId) -> InodeId {
        self.dir(id).map_or_else(|| self.snapshot.entry(id).parent, |dir| dir.parent)
    }

    pub fn subdirectories(&self, id: InodeId) -> u32 {
        self.dir(id).map_or_else(|| self.snapshot.entry(id).links, |dir| dir.subdirectories)
    }

    pub fn xattrs(&self, id: InodeId) -> Xattrs {
        match self.node(id).and_then(|node| node.xattrs.as_deref()) {
            Some(xattrs) => xattrs.clone(),
            None if id < self.pinned => self.snapshot.xattrs(self.snapshot.entry(id)),
            None => Xattrs::new(),
        }
    }

    pub fn pinned_child(&self, dir: InodeId, name: &[u8]) -> Option<InodeId> {
        (dir < self.pinned).then(|| self.snapshot.child(dir, name))?
    }

    pub fn lookup(&self, dir: InodeId, name: &[u8]) -> Option<InodeId> {
        match self.dir(dir).and_then(|dir| dir.slots.get(name)) {
            Some(slot) => slot.to,
            None => self.pinned_child(dir, name).map(|index| pinned_id(&self.snapshot, index)),
        }
    }

    pub fn find(&self, root: InodeId, tree_path: &[u8]) -> Option<InodeId> {
        path::names(tree_path).try_fold(root, |dir, name| self.lookup(dir, name))
    }

    /// The entries from a position on, each with its own. A name keeps its position for good.
    pub fn list(&self, dir: InodeId, from: usize) -> impl Iterator<Item = (usize, &[u8], InodeId)> {
        let pinned = if dir < self.pinned { self.snapshot.children(dir).len() } else { 0 };
        let slots = self.dir(dir).map(|dir| &dir.slots);
        (from..pinned + slots.map_or(0, |slots| slots.len())).filter_map(move |position| {
            if position < pinned {
                let index = self.snapshot.listed(dir, position)?;
                let name = self.snapshot.name(self.snapshot.entry(index));
                let slot = slots.and_then(|slots| slots.get(name));
                let id = slot.map_or(Some(pinned_id(&self.snapshot, index)), |it| it.to)?;
                return Some((position, name, id));
            }
            let (name, slot) = slots?.get_index(position - pinned)?;
            let to = slot.to.filter(|_| self.pinned_child(dir, name).is_none())?;
            Some((position, &name[..], to))
        })
    }

    /// `root`, and all that has a name below it.
    pub fn reachable(&self, root: InodeId) -> FxHashSet<InodeId> {
        let (mut found, mut pending) = (FxHashSet::default(), vec![root]);
        while let Some(id) = pending.pop() {
            found.insert(id);
            pending.extend(self.list(id, 0).map(|(_, _, id)| id));
        }
        found
    }

    /// Calls `visit` with each tree path and its id, and enters a directory if that returns true.
    pub fn walk(
        &self,
        dir: InodeId,
        prefix: &[u8],
        mut visit: impl FnMut(&BString, InodeId) -> bool,
    ) {
        let mut pending = vec![(BString::from(prefix), dir)];
        while let Some((prefix, dir)) = pending.pop() {
            let children = self.list(dir, 0).map(|(_, name, id)| (path::join(&prefix, name), id));
            pending.extend(children.filter(|(path, id)| visit(path, *id)));
        }
    }

    /// The node of an existing id, made from what is below the layer on first use.
    pub fn node_mut(&mut self, id: InodeId) -> &mut LayerNode {
        if !self.nodes.contains_key(&id) {
            let node =
                self.lower(id).cloned().unwrap_or_else(|| LayerNode::pinned(&self.snapshot, id));
            self.nodes.insert(id, node);
        }
        self.nodes.get_mut(&id).expect("present or just inserted")
    }

    /// `data` is the journal position of the frame's data.
    pub fn apply(&mut self, time: Time, records: &[LayerRecord], data: u64) {
        let placed = |place| match place {
            ExtentPlace::Journal(position) => ExtentPlace::Journal(data + position),
            place => place,
        };
        for record in records {
            match *record {
                LayerRecord::Node { id, attributes } if self.exists(id) => {
                    self.node_mut(id).attributes = attributes;
                }
                LayerRecord::Node { id, attributes } => self.insert(id, LayerNode::new(attributes)),
                LayerRecord::Name { dir, name, to, had_dir } => {
                    self.bind(time, dir, name, NameSlot { to, had_dir });
                }
                LayerRecord::Write { id, offset, length, place } => {
                    let extent =
                        Extent { start: offset, end: offset + length, place: placed(place) };
                    self.edit(time, id, |content| content.write(extent));
                }
                LayerRecord::Resize { id, size } => {
                    self.edit(time, id, |content| content.resize(size))
                }
                LayerRecord::Xattr { id, name, value } => {
                    let mut xattrs = self.xattrs(id);
                    match value {
                        Some(value) => xattrs.insert(name.to_vec(), value.to_vec()),
                        None => xattrs.remove(name),
                    };
                    let node = self.node_mut(id);
                    (node.xattrs, node.attributes.ctime) = (Some(Box::new(xattrs)), time);
                }
                LayerRecord::Whole { id, node } => {
                    let mut node = LayerNode::decode(node);
                    let extents = node.content_mut().into_iter().flat_map(|it| &mut it.extents);
                    extents.for_each(|extent| extent.place = placed(extent.place));
                    self.insert(id, node);
                }
            }
        }
    }

    fn insert(&mut self, id: InodeId, node: LayerNode) {
        self.nodes.insert(id, node);
        self.next = self.next.max(id + 1);
    }

    fn edit(&mut self, time: Time, id: InodeId, edit: impl FnOnce(&mut FileContent)) {
        let node = self.node_mut(id);
        if let NodeBody::Content(content) = &mut node.body {
            edit(content);
            (node.attributes.mtime, node.attributes.ctime) = (time, time);
        }
    }

    fn bind(&mut self, time: Time, dir: InodeId, name: &[u8], slot: NameSlot) {
        let (mut subdirectories, mut had_dir) = (0, slot.had_dir);
        for (id, step) in [(self.lookup(dir, name), -1), (slot.to, 1)] {
            let Some(node) = id.map(|id| self.node_mut(id)) else { continue };
            node.attributes.links = node.attributes.links.saturating_add_signed(step);
            node.attributes.ctime = time;
            if let NodeBody::Dir(child) = &mut node.body {
                (subdirectories, had_dir) = (subdirectories + step, true);
                if step > 0 {
                    child.parent = dir;
                }
            }
        }
        let node = self.node_mut(dir);
        (node.attributes.mtime, node.attributes.ctime) = (time, time);
        if let NodeBody::Dir(dir) = &mut node.body {
            dir.subdirectories = dir.subdirectories.saturating_add_signed(subdirectories);
            let kept = dir.slots.entry(name.into()).or_default();
            *kept = NameSlot { to: slot.to, had_dir: kept.had_dir || had_dir };
        }
    }
}
