//! The tree that a pin gathers in memory, and how it becomes a snapshot's index.

use std::collections::VecDeque;
use std::fs;
use std::os::unix::fs::symlink;

use bstr::BString;
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::index::{About, Entry, FORMAT, Header, Index, MAGIC, SOURCE, Snapshot};
use super::source::Fingerprint;
use crate::stat::Stat;
use crate::store::Blob;
use crate::{Context, Hash, Kind, Result, State, durable, path};

#[derive(Debug, Clone, Default)]
pub struct Node {
    pub name: BString,
    pub stat: Stat,
    pub flags: u16,
    /// `None` for a directory, and for a file whose content is not stored yet.
    pub blob: Option<Blob>,
    /// Encoded with postcard; empty if there are none.
    pub xattrs: Vec<u8>,
    /// Its place in the listing of its real directory, from 1. With 0 it comes after those.
    pub listed: u32,
    /// Sorted by name.
    pub children: Vec<Node>,
}

impl Node {
    /// A node that the workspace does not have. It takes its owner from `like`.
    pub fn synthetic(name: &[u8], mode: u32, blob: Option<Blob>, like: &Stat) -> Self {
        let (size, Stat { uid, gid, mtime, ctime, .. }) = (blob.map_or(4096, |it| it.size), *like);
        let stat = Stat { mode, size, uid, gid, mtime, ctime, nlink: 1, device: 0, inode: 0 };
        Self { name: name.into(), stat, blob, ..Self::default() }
    }

    pub fn is_source(&self) -> bool {
        self.flags & SOURCE != 0
    }

    fn position(&self, name: &[u8]) -> Result<usize, usize> {
        self.children.binary_search_by(|child| child.name[..].cmp(name))
    }

    pub fn find(&self, path: &[u8]) -> Option<&Self> {
        path::names(path).try_fold(self, |dir, name| Some(&dir.children[dir.position(name).ok()?]))
    }

    pub fn find_mut(&mut self, path: &[u8]) -> Option<&mut Self> {
        path::names(path).try_fold(self, |dir, name| {
            let position = dir.position(name).ok()?;
            Some(&mut dir.children[position])
        })
    }

    /// Adds a child, in place of any of that name.
    pub fn insert(&mut self, child: Self) {
        match self.position(&child.name) {
            Ok(position) => self.children[position] = child,
            Err(position) => self.children.insert(position, child),
        }
    }

    /// The directory at a path, made where something else or nothing is.
    pub fn make_dirs(&mut self, path: &[u8], like: &Stat) -> &mut Self {
        path::names(path).fold(self, |dir, name| {
            if !dir.find(name).is_some_and(|child| child.stat.is_dir()) {
                dir.insert(Self::synthetic(name, libc::S_IFDIR | 0o755, None, like));
            }
            dir.find_mut(name).expect("it was just added")
        })
    }

    pub fn remove(&mut self, path: &[u8]) -> Option<Self> {
        let (dir, name) = path::split(path);
        let dir = self.find_mut(dir)?;
        Some(dir.children.remove(dir.position(name).ok()?))
    }
}

impl Snapshot {
    /// Writes the index of a tree whose contents are stored.
    pub(crate) fn create(state: &State, root: &Node, mut about: About) -> Result<Self> {
        let (mut entries, strings) = flatten(root);
        join_hard_links(&mut entries);
        fingerprint(&mut entries, &strings);
        let is_source_file = |entry: &&Entry| entry.is_source() && !entry.stat.is_dir();
        about.files = entries.iter().filter(is_source_file).count() as u64;

        let mut about = serde_json::to_vec(&about)?;
        about.resize(about.len().next_multiple_of(8), b' ');
        let header = Header {
            magic: MAGIC,
            format: FORMAT,
            about_length: about.len() as u64,
            entries: entries.len() as u64,
        };
        let parts = [header.as_bytes(), &about, entries.as_bytes(), &strings];
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(part);
        }
        let id: Hash = hasher.finalize().into();

        let path = Self::path(state, id);
        if !path.exists() {
            durable::write_parts(&path, &parts)?;
        }
        Self::open(state, id)
    }

    /// Makes it the one that the next pin compares with.
    pub(crate) fn make_latest(&self, state: &State) -> Result<()> {
        if Self::latest(state) == Some(self.id) {
            return Ok(());
        }
        let link = state.snapshots().join(format!("latest-{:x}", crate::unique()));
        symlink(self.id.to_string(), &link)
            .and_then(|()| fs::rename(&link, state.snapshots().join("latest")))
            .at("write", &link)
    }
}

fn flatten(root: &Node) -> (Vec<Entry>, Vec<u8>) {
    let (mut entries, mut strings) = (Vec::new(), Vec::new());
    let mut queue = VecDeque::from([(root, 0, 0)]);
    while let Some((node, parent, listed)) = queue.pop_front() {
        let index = entries.len() as Index;
        let subdirectories = node.children.iter().filter(|child| child.stat.is_dir()).count();
        let (first, links) = match node.stat.is_dir() {
            true => (index + 1 + queue.len() as Index, subdirectories as u32),
            false => (index, 1),
        };
        entries.push(Entry {
            stat: node.stat,
            blob: node.blob.unwrap_or_default(),
            parent,
            first,
            next: node.children.len() as u32,
            links,
            name: strings.len() as u32,
            xattrs: node.xattrs.len() as u32,
            name_length: node.name.len() as u16,
            flags: node.flags,
            listed,
        });
        strings.extend_from_slice(&node.name);
        strings.extend_from_slice(&node.xattrs);
        let mut order: Vec<i32> = (0..node.children.len() as i32).collect();
        order.sort_by_key(|at| node.children[*at as usize].listed.wrapping_sub(1));
        let children = node.children.iter().zip(order).zip(0..);
        queue.extend(children.map(|((child, listed), at)| (child, index, listed - at)));
    }
    (entries, strings)
}

/// Chains the names of one file, so that a view shows them as one inode.
fn join_hard_links(entries: &mut [Entry]) {
    let mut last = FxHashMap::default();
    for index in 0..entries.len() {
        let Entry { stat, blob, .. } = entries[index];
        if stat.is_dir() || stat.nlink < 2 {
            continue;
        }
        if let Some(previous) = last.insert((stat.device, stat.inode, stat.mode, blob.hash), index)
        {
            let first = entries[previous].first;
            entries[previous].next = index as Index;
            entries[index].first = first;
            entries[first as usize].links += 1;
        }
    }
}

/// Children come after their parents, so one backward pass hashes the whole tree.
fn fingerprint(entries: &mut [Entry], strings: &[u8]) {
    for index in (0..entries.len()).rev() {
        let Entry { stat, first, next, .. } = entries[index];
        if !stat.is_dir() {
            continue;
        }
        let mut fingerprint = Fingerprint::default();
        for child in entries[first as usize..][..next as usize].iter().filter(|it| it.is_source()) {
            let name = &strings[child.name as usize..][..child.name_length.into()];
            fingerprint.add(name, Kind::of(child.stat.mode), child.blob.hash);
        }
        let entry = &mut entries[index];
        entry.blob.hash = fingerprint.finish().unwrap_or_default();
        entry.flags &= !SOURCE;
        if entry.blob.hash != Hash::default() {
            entry.flags |= SOURCE;
        }
    }
}
