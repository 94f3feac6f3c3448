//! Reading a snapshot's index.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bstr::BString;
use bytes::Bytes;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::repository::Pinned;
use crate::stat::{Stat, Xattrs};
use crate::store::{Blob, Store};
use crate::{Context, Error, Hash, Result, Scope, State, path};

pub(super) const MAGIC: [u8; 12] = *b"iop-snapshot";
pub(super) const FORMAT: u32 = 1;

/// An entry's place in the index.
pub type Index = u32;
pub const ROOT: Index = 0;

/// A source file, or a directory that holds some.
pub const SOURCE: u16 = 1;
/// As new as the pin, so equal stat data at the next pin prove nothing.
pub const RACY: u16 = 2;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Header {
    pub magic: [u8; 12],
    pub format: u32,
    pub about_length: u64,
    pub entries: u64,
}

#[derive(Debug, Clone, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Entry {
    /// As the workspace had it.
    pub stat: Stat,
    /// For a directory only `hash` is set: the fingerprint of the source below it.
    pub blob: Blob,
    pub parent: Index,
    /// A directory's first child. For a file, the first of its hard links, which stands for all.
    pub first: Index,
    /// A directory's number of children. For a file, its next hard link, or 0.
    pub next: u32,
    /// A file's names in this snapshot, or a directory's subdirectories.
    pub links: u32,
    pub(super) name: u32,
    /// The length of the xattrs, which follow the name.
    pub(super) xattrs: u32,
    pub(super) name_length: u16,
    pub flags: u16,
    /// The directory's nth entry says here how many entries on from it is the one listed nth.
    pub(super) listed: i32,
}

impl Entry {
    pub fn is_source(&self) -> bool {
        self.flags & SOURCE != 0
    }
}

/// A path that is not in a snapshot or a change set, and why.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LeftOut {
    #[serde(with = "path::text")]
    pub path: BString,
    pub reason: String,
}

impl std::fmt::Display for LeftOut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", path::printable(&self.path), self.reason)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct About {
    pub scope: Scope,
    /// Every git repository in the tree that is not ignored, declared or not.
    pub repositories: Vec<Pinned>,
    pub left_out: Vec<LeftOut>,
    /// Tree paths that hold a placeholder for a live, read-only path.
    pub shares: Vec<String>,
    /// The gitignore-style patterns that were left out.
    pub hide: Vec<String>,
    /// The real paths of the directories elsewhere that were to be pinned with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outside: Vec<String>,
    /// Source files.
    pub files: u64,
}

impl About {
    /// Renews the real paths, if the workspace has moved since the pin.
    fn follow(&mut self, workspace: &Path) {
        let moved = self.scope.moved_to(workspace);
        let before = std::mem::replace(&mut self.scope, moved).base;
        for pinned in self.repositories.iter_mut().filter(|_| before != self.scope.base) {
            for dir in [&mut pinned.git_dir, &mut pinned.common_dir] {
                if let Ok(rest) = dir.strip_prefix(&before) {
                    *dir = self.scope.base.join(rest);
                }
            }
        }
    }

    /// The innermost pinned repository that holds a tree path, and the path there.
    pub fn holder<'a>(&self, tree_path: &'a [u8]) -> Option<(&Pinned, &'a [u8])> {
        let all = self.repositories.iter();
        let holders = all.filter_map(|it| Some((it, path::below(&it.root, tree_path)?)));
        holders.filter(|(_, path)| !path.is_empty()).min_by_key(|(_, path)| path.len())
    }
}

#[derive(Debug)]
pub struct Snapshot {
    /// The hash of the index, stat data and all. Compare source with [`Self::fingerprint`].
    pub id: Hash,
    pub about: About,
    pub store: Store,
    entries: Bytes,
    strings: Bytes,
    /// Locked shared, which keeps gc away.
    _file: File,
}

impl Snapshot {
    pub fn path(state: &State, id: Hash) -> PathBuf {
        state.snapshots().join(id.to_string())
    }

    pub fn open(state: &State, id: Hash) -> Result<Self> {
        let path = Self::path(state, id);
        let file = File::open(&path).at("open the snapshot", &path)?;
        file.lock_shared().at("lock", &path)?;
        let mut bytes = crate::durable::map(&file).at("read", &path)?;
        let damaged = || Error::new(format!("the snapshot {} is damaged", path.display()));
        let (header, _) = Header::read_from_prefix(&bytes).map_err(|_| damaged())?;
        if header.magic == MAGIC && header.format != FORMAT {
            return Err(Error::newer_format(path.display(), header.format, FORMAT));
        }
        let mut take = |length: u64| match length <= bytes.len() as u64 && header.magic == MAGIC {
            true => Ok(bytes.split_to(length as usize)),
            false => Err(damaged()),
        };
        take(size_of::<Header>() as u64)?;
        let mut about: About =
            serde_json::from_slice(&take(header.about_length)?).at("read", &path)?;
        if let Some(workspace) = state.workspace() {
            about.follow(&workspace);
        }
        let entries = take(header.entries.saturating_mul(size_of::<Entry>() as u64))?;
        <[Entry]>::ref_from_bytes(&entries).map_err(|_| damaged())?;
        let store = Store::new(state.store());
        Ok(Self { id, about, store, entries, strings: bytes, _file: file })
    }

    /// The id of the newest snapshot, which the next pin compares with.
    pub fn latest(state: &State) -> Option<Hash> {
        fs::read_link(state.snapshots().join("latest")).ok()?.to_str()?.parse().ok()
    }

    pub fn scope(&self) -> &Scope {
        &self.about.scope
    }

    pub fn entries(&self) -> &[Entry] {
        <[Entry]>::ref_from_bytes(&self.entries).expect("checked when opened")
    }

    pub fn entry(&self, index: Index) -> &Entry {
        &self.entries()[index as usize]
    }

    pub fn name(&self, entry: &Entry) -> &[u8] {
        &self.strings[entry.name as usize..][..entry.name_length.into()]
    }

    pub fn xattrs(&self, entry: &Entry) -> Xattrs {
        postcard::from_bytes(self.encoded_xattrs(entry)).unwrap_or_default()
    }

    pub(crate) fn encoded_xattrs(&self, entry: &Entry) -> &[u8] {
        let start = entry.name as usize + usize::from(entry.name_length);
        &self.strings[start..][..entry.xattrs as usize]
    }

    /// Empty for anything but a directory.
    pub fn children(&self, dir: Index) -> Range<Index> {
        match self.entry(dir) {
            entry if entry.stat.is_dir() => entry.first..entry.first + entry.next,
            _ => 0..0,
        }
    }

    /// The child that the workspace's filesystem listed at a position. Build tools see that order:
    /// cargo, for one, notes the first of the newest files.
    pub fn listed(&self, dir: Index, position: usize) -> Option<Index> {
        let index = self.children(dir).nth(position)?;
        index.checked_add_signed(self.entry(index).listed)
    }

    pub fn child(&self, dir: Index, name: &[u8]) -> Option<Index> {
        let range = self.children(dir);
        let children = &self.entries()[range.start as usize..range.end as usize];
        let found = children.binary_search_by(|entry| self.name(entry).cmp(name)).ok()?;
        Some(range.start + found as Index)
    }

    pub fn find(&self, tree_path: &[u8]) -> Option<Index> {
        path::names(tree_path).try_fold(ROOT, |dir, name| self.child(dir, name))
    }

    pub fn tree_path(&self, mut index: Index) -> BString {
        let mut names = Vec::new();
        while index != ROOT {
            let entry = self.entry(index);
            names.push(self.name(entry));
            index = entry.parent;
        }
        names.reverse();
        names.join(&b'/').into()
    }

    /// Calls `visit` for everything below `dir`, whose path is `prefix`.
    pub fn walk(&self, dir: Index, prefix: &[u8], visit: &mut dyn FnMut(&BString, &Entry)) {
        for index in self.children(dir) {
            let entry = self.entry(index);
            let path = path::join(prefix, self.name(entry));
            visit(&path, entry);
            self.walk(index, &path, visit);
        }
    }

    pub fn read(&self, entry: &Entry) -> Result<Bytes> {
        self.store.read(&entry.blob).at("read", self.store.pack_path(entry.blob.pack))
    }

    /// The content of the file at a tree path, source or not.
    pub fn read_at(&self, tree_path: &[u8]) -> Result<Option<Bytes>> {
        let entry = self.find(tree_path).map(|index| self.entry(index));
        entry.filter(|it| it.stat.is_file()).map(|entry| self.read(entry)).transpose()
    }

    /// Every content, by hash.
    pub fn blobs(&self) -> FxHashMap<Hash, Blob> {
        let files = self.entries().iter().filter(|entry| !entry.stat.is_dir());
        files.map(|entry| (entry.blob.hash, entry.blob)).collect()
    }
}
