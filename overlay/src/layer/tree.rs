//! A view's tree in memory: the snapshot, and a node for each thing that differs from it.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::content::{Content, Extent};
use super::record::{Attributes, Id, Place, Record};
use crate::Snapshot;
use crate::stat::{Time, Xattrs};

#[derive(Debug, Clone, Copy, Default)]
pub struct Slot {
    pub to: Option<Id>,
    pub had_dir: bool,
}

#[derive(Debug, Default)]
pub struct Dir {
    pub parent: Id,
    pub subdirectories: u32,
    /// Every name that was ever bound or unbound here. None is removed, so its position is a stable
    /// readdir cookie, and the list says which paths may differ from the snapshot.
    pub slots: IndexMap<Box<[u8]>, Slot, FxBuildHasher>,
}

#[derive(Debug)]
pub enum Body {
    Dir(Box<Dir>),
    /// Also a symlink's target. Empty for a special file.
    Content(Content),
}

#[derive(Debug)]
pub struct Node {
    pub attributes: Attributes,
    /// `None`: as pinned.
    pub xattrs: Option<Box<Xattrs>>,
    pub body: Body,
}

pub struct Tree {
    pub snapshot: Snapshot,
    pub nodes: FxHashMap<Id, Node>,
    /// The number of pinned entries: the first id of the task's own.
    pub pinned: Id,
    pub next: Id,
}

impl Tree {
    pub fn new(snapshot: Snapshot) -> Self {
        let pinned = snapshot.entries().len() as Id;
        Self { snapshot, nodes: FxHashMap::default(), pinned, next: pinned }
    }

    pub fn exists(&self, id: Id) -> bool {
        id < self.pinned || self.nodes.contains_key(&id)
    }

    pub fn attributes(&self, id: Id) -> Attributes {
        self.nodes.get(&id).map_or_else(|| self.pinned_attributes(id), |node| node.attributes)
    }

    fn pinned_attributes(&self, id: Id) -> Attributes {
        let entry = self.snapshot.entry(id);
        let crate::stat::Stat { mode, uid, gid, mtime, ctime, .. } = entry.stat;
        let links = if entry.stat.is_dir() { 1 } else { entry.links };
        Attributes { mode, uid, gid, rdev: 0, links, atime: mtime, mtime, ctime }
    }

    pub fn dir(&self, id: Id) -> Option<&Dir> {
        match &self.nodes.get(&id)?.body {
            Body::Dir(dir) => Some(dir),
            Body::Content(_) => None,
        }
    }

    pub fn content(&self, id: Id) -> Option<&Content> {
        match &self.nodes.get(&id)?.body {
            Body::Content(content) => Some(content),
            Body::Dir(_) => None,
        }
    }

    pub fn size(&self, id: Id) -> u64 {
        match self.content(id) {
            Some(content) => content.size,
            None if id < self.pinned => self.snapshot.entry(id).stat.size,
            None => 4096,
        }
    }

    pub fn parent(&self, id: Id) -> Id {
        self.dir(id).map_or_else(|| self.snapshot.entry(id).parent, |dir| dir.parent)
    }

    pub fn subdirectories(&self, id: Id) -> u32 {
        self.dir(id).map_or_else(|| self.snapshot.entry(id).links, |dir| dir.subdirectories)
    }

    pub fn xattrs(&self, id: Id) -> Xattrs {
        match self.nodes.get(&id).and_then(|node| node.xattrs.as_deref()) {
            Some(xattrs) => xattrs.clone(),
            None if id < self.pinned => self.snapshot.xattrs(self.snapshot.entry(id)),
            None => Xattrs::new(),
        }
    }

    /// The id of a pinned entry: all hard links of a file share one.
    fn canonical(&self, index: Id) -> Id {
        let entry = self.snapshot.entry(index);
        if entry.stat.is_dir() { index } else { entry.first }
    }

    pub fn pinned_child(&self, dir: Id, name: &[u8]) -> Option<Id> {
        (dir < self.pinned).then(|| self.snapshot.child(dir, name))?
    }

    pub fn lookup(&self, dir: Id, name: &[u8]) -> Option<Id> {
        match self.dir(dir).and_then(|dir| dir.slots.get(name)) {
            Some(slot) => slot.to,
            None => self.pinned_child(dir, name).map(|index| self.canonical(index)),
        }
    }

    /// How many positions a listing of the directory has, vacant ones included.
    pub fn positions(&self, dir: Id) -> usize {
        let pinned = if dir < self.pinned { self.snapshot.children(dir).len() } else { 0 };
        pinned + self.dir(dir).map_or(0, |dir| dir.slots.len())
    }

    /// The entries from a position on, each with its own. A name keeps its position for good.
    pub fn list(&self, dir: Id, from: usize) -> impl Iterator<Item = (usize, &[u8], Id)> {
        let pinned = if dir < self.pinned { self.snapshot.children(dir) } else { 0..0 };
        let slots = self.dir(dir).map(|dir| &dir.slots);
        (from..self.positions(dir)).filter_map(move |position| {
            if let Some(index) = pinned.clone().nth(position) {
                let name = self.snapshot.name(self.snapshot.entry(index));
                let slot = slots.and_then(|slots| slots.get(name));
                return Some((
                    position,
                    name,
                    slot.map_or(Some(self.canonical(index)), |it| it.to)?,
                ));
            }
            let (name, slot) = slots?.get_index(position - pinned.len())?;
            let to = slot.to.filter(|_| self.pinned_child(dir, name).is_none())?;
            Some((position, &name[..], to))
        })
    }

    /// The node of an existing id, made from the snapshot on first use.
    pub fn node_mut(&mut self, id: Id) -> &mut Node {
        if !self.nodes.contains_key(&id) {
            let entry = self.snapshot.entry(id);
            let body = if entry.stat.is_dir() {
                let (parent, subdirectories) = (entry.parent, entry.links);
                Body::Dir(Box::new(Dir { parent, subdirectories, ..Dir::default() }))
            } else {
                let size = entry.stat.size;
                Body::Content(Content { size, pinned: size, ..Content::default() })
            };
            self.nodes
                .insert(id, Node { attributes: self.pinned_attributes(id), xattrs: None, body });
        }
        self.nodes.get_mut(&id).expect("present or just inserted")
    }

    /// `data` is the journal position of the frame's data.
    pub fn apply(&mut self, time: Time, records: &[Record], data: u64) {
        for record in records {
            match *record {
                Record::Node { id, attributes } => self.set_attributes(id, attributes),
                Record::Name { dir, name, to, had_dir } => {
                    self.bind(time, dir, name, Slot { to, had_dir });
                }
                Record::Write { id, offset, length, place } => {
                    let place = match place {
                        Place::Journal(position) => Place::Journal(data + position),
                        place => place,
                    };
                    let extent = Extent { start: offset, end: offset + length, place };
                    self.edit(time, id, |content| content.write(extent));
                }
                Record::Resize { id, size } => self.edit(time, id, |content| content.resize(size)),
                Record::Xattr { id, name, value } => {
                    let mut xattrs = self.xattrs(id);
                    match value {
                        Some(value) => xattrs.insert(name.to_vec(), value.to_vec()),
                        None => xattrs.remove(name),
                    };
                    let node = self.node_mut(id);
                    (node.xattrs, node.attributes.ctime) = (Some(Box::new(xattrs)), time);
                }
            }
        }
    }

    fn set_attributes(&mut self, id: Id, attributes: Attributes) {
        if self.exists(id) {
            self.node_mut(id).attributes = attributes;
            return;
        }
        let body = match attributes.is_dir() {
            true => Body::Dir(Box::default()),
            false => Body::Content(Content::default()),
        };
        self.nodes.insert(id, Node { attributes, xattrs: None, body });
        self.next = self.next.max(id + 1);
    }

    fn edit(&mut self, time: Time, id: Id, edit: impl FnOnce(&mut Content)) {
        let node = self.node_mut(id);
        if let Body::Content(content) = &mut node.body {
            edit(content);
            (node.attributes.mtime, node.attributes.ctime) = (time, time);
        }
    }

    fn bind(&mut self, time: Time, dir: Id, name: &[u8], slot: Slot) {
        let (mut subdirectories, mut had_dir) = (0, slot.had_dir);
        for (id, step) in [(self.lookup(dir, name), -1), (slot.to, 1)] {
            let Some(node) = id.map(|id| self.node_mut(id)) else { continue };
            node.attributes.links = node.attributes.links.saturating_add_signed(step);
            node.attributes.ctime = time;
            if let Body::Dir(child) = &mut node.body {
                (subdirectories, had_dir) = (subdirectories + step, true);
                if step > 0 {
                    child.parent = dir;
                }
            }
        }
        let node = self.node_mut(dir);
        (node.attributes.mtime, node.attributes.ctime) = (time, time);
        if let Body::Dir(dir) = &mut node.body {
            dir.subdirectories = dir.subdirectories.saturating_add_signed(subdirectories);
            let kept = dir.slots.entry(name.into()).or_default();
            *kept = Slot { to: slot.to, had_dir: kept.had_dir || had_dir };
        }
    }
}
