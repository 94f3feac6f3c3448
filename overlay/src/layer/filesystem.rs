//! The filesystem of one view: opening it, attributes, and the life of inodes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::XattrFlags;
use rustix::io::Errno;

use super::Layer;
use super::data::OwnFiles;
use super::journal::{Journal, Reserve};
use super::record::{Attributes, Id, Record};
use super::tree::Tree;
use crate::stat::{self, Time};
use crate::{Context, Result, Snapshot};

pub type Outcome<T> = io::Result<T>;

/// Ids from here on are reports: files that are made when looked up, and never stored.
pub(super) const REPORTS: Id = 1 << 31;

pub struct Filesystem {
    pub(super) layer: Layer,
    pub(super) tree: Tree,
    pub(super) journal: Journal,
    pub(super) files: OwnFiles,
    /// How often the kernel has been told of each id, less what it has forgotten.
    pub(super) lookups: FxHashMap<Id, u32>,
    pub(super) reports: FxHashMap<Id, Vec<u8>>,
    pub(super) next_report: Id,
    /// Own files that no fsync has vouched for, and that can go without flushing the journal.
    pub(super) unsynced: FxHashSet<Id>,
    /// The journal length at which to look for garbage next.
    pub(super) compact_at: u64,
    /// The journal length at which the disk was last found full.
    pub(super) full_at: u64,
    /// Whether the names that lead to the journal have been flushed.
    pub(super) anchored: Arc<AtomicBool>,
}

/// What `stat` shows.
#[derive(Debug, Clone, Copy)]
pub struct Inode {
    pub id: Id,
    pub number: u64,
    pub size: u64,
    pub nlink: u32,
    pub attributes: Attributes,
}

impl Inode {
    /// A report is stale at once, so its name must not be cached.
    pub fn is_report(&self) -> bool {
        self.id >= REPORTS
    }
}

/// What `chmod`, `chown`, `truncate` and `utimensat` ask for.
#[derive(Debug, Clone, Copy, Default)]
pub struct Changes {
    pub permissions: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub atime: Option<Time>,
    pub mtime: Option<Time>,
    /// Clear set-user-id, and set-group-id if the group may execute.
    pub drop_privileges: bool,
}

impl Filesystem {
    /// The caller holds the layer's lock.
    pub fn open(snapshot: Snapshot, layer: Layer) -> Result<Self> {
        let mut tree = Tree::new(snapshot);
        let path = layer.journal();
        let journal = Journal::open(&path, tree.snapshot.id, |time, records, data| {
            tree.apply(time, records, data);
        })
        .at("read", &path)?;
        tree.nodes.retain(|_, node| node.attributes.links > 0);
        let is_used = |id| tree.content(id).is_some_and(|it| it.own);
        let files = OwnFiles::open(&layer.dir, &journal.file, is_used).at("read", &layer.dir)?;
        let _ = std::fs::remove_file(layer.dir.join(super::compact::UNFINISHED));
        let (lookups, reports, unsynced, next_report, compact_at, full_at, anchored) =
            Default::default();
        Ok(Self {
            layer,
            tree,
            journal,
            files,
            lookups,
            reports,
            next_report,
            unsynced,
            compact_at,
            full_at,
            anchored,
        })
    }

    pub fn layer(&self) -> &Layer {
        &self.layer
    }

    /// An inode number is the id in its high half and, in its low half, the low half of the pinned
    /// file's number, which is what git's index compares.
    pub fn id_of(number: u64) -> Id {
        (number >> 32) as Id
    }

    pub fn inode(&self, id: Id) -> Outcome<Inode> {
        let tree = &self.tree;
        let low = match id {
            0 => 1,
            id if id < tree.pinned => tree.snapshot.entry(id).stat.inode as u32,
            id => !id,
        };
        let number = u64::from(id) << 32 | u64::from(low);
        if !tree.exists(id) {
            let size = self.reports.get(&id).ok_or(Errno::STALE)?.len() as u64;
            let attributes = Attributes { mode: libc::S_IFREG | 0o444, ..tree.attributes(0) };
            return Ok(Inode { id, number, size, nlink: 1, attributes });
        }
        let attributes = tree.attributes(id);
        let nlink = match attributes.links {
            1.. if attributes.is_dir() => 2 + tree.subdirectories(id),
            links => links,
        };
        Ok(Inode { id, number, size: tree.size(id), nlink, attributes })
    }

    /// The attributes of something that may be changed.
    pub(super) fn writable(&self, id: Id) -> Outcome<Attributes> {
        match self.tree.exists(id) {
            true => Ok(self.tree.attributes(id)),
            false if id >= REPORTS => Err(Errno::PERM.into()),
            false => Err(Errno::STALE.into()),
        }
    }

    /// Journals some records, then applies them. After an error nothing has changed.
    pub(super) fn commit(&mut self, time: Time, records: &[Record], data: &[u8]) -> Outcome<()> {
        let frees = match records {
            [Record::Name { to: None, .. }] => true,
            [Record::Resize { id, size }, ..] => *size < self.tree.size(*id),
            _ => false,
        };
        let reserve = if frees { Reserve::Spend } else { Reserve::Keep };
        let position = self.with_room(|it| it.journal.append(time, records, data, reserve))?;
        self.tree.apply(time, records, position);
        self.compact_if_worthwhile();
        Ok(())
    }

    /// Tries a write again if the disk was full and the journal could give some of it back.
    pub(super) fn with_room<T>(&mut self, write: impl Fn(&mut Self) -> Outcome<T>) -> Outcome<T> {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        match write(self) {
            Err(error)
                if matches!(error.kind(), StorageFull | QuotaExceeded)
                    && self.compact_for_room() =>
            {
                write(self)
            }
            outcome => outcome,
        }
    }

    /// An inode for a reply that the kernel will count.
    pub(super) fn remember(&mut self, id: Id) -> Outcome<Inode> {
        let count = self.lookups.entry(id).or_default();
        *count = count.wrapping_add(1);
        self.inode(id)
    }

    /// The kernel tells of no close, so a file without names lives until it is forgotten.
    pub fn forget(&mut self, id: Id, lookups: u64) {
        let Some(count) = self.lookups.get_mut(&id) else { return };
        *count = count.wrapping_sub(lookups as u32);
        if *count != 0 {
            return;
        }
        self.lookups.remove(&id);
        self.reports.remove(&id);
        if self.tree.nodes.get(&id).is_some_and(|node| node.attributes.links == 0) {
            if self.tree.content(id).is_some_and(|content| content.own) {
                self.shrink_own(id, None);
            }
            self.tree.nodes.remove(&id);
        }
    }

    pub fn change(&mut self, id: Id, changes: Changes) -> Outcome<Inode> {
        let (old, now) = (self.writable(id)?, stat::now());
        let mut mode = changes.permissions.map_or(old.mode, |bits| old.mode & libc::S_IFMT | bits);
        if changes.drop_privileges && !old.is_dir() {
            mode &= !libc::S_ISUID;
            if mode & libc::S_IXGRP != 0 {
                mode &= !libc::S_ISGID;
            }
        }
        let attributes = Attributes {
            mode,
            uid: changes.uid.unwrap_or(old.uid),
            gid: changes.gid.unwrap_or(old.gid),
            atime: changes.atime.unwrap_or(old.atime),
            mtime: changes.mtime.or(changes.size.and(Some(now))).unwrap_or(old.mtime),
            ctime: now,
            ..old
        };
        let node = Record::Node { id, attributes };
        match changes.size {
            Some(size) => self.resize(id, size, now, node)?,
            None => self.commit(now, &[node], &[])?,
        }
        self.inode(id)
    }

    /// Before content changes: clears set-user-id and set-group-id, if the caller may not keep them.
    pub fn prepare_edit(&mut self, id: Id, drop_privileges: bool) -> Outcome<()> {
        if drop_privileges && self.writable(id)?.mode & (libc::S_ISUID | libc::S_ISGID) != 0 {
            self.change(id, Changes { drop_privileges, ..Changes::default() })?;
        }
        Ok(())
    }

    pub fn xattr(&self, id: Id, name: &[u8]) -> Outcome<Vec<u8>> {
        let value = self.tree.exists(id).then(|| self.tree.xattrs(id).remove(name));
        Ok(value.flatten().ok_or(Errno::NODATA)?)
    }

    /// The names, each ending in NUL. Only root is told of `trusted.` ones.
    pub fn xattr_names(&self, id: Id, is_root: bool) -> Vec<u8> {
        let xattrs = if self.tree.exists(id) { self.tree.xattrs(id) } else { Default::default() };
        let shown = xattrs.into_keys().filter(|name| is_root || !name.starts_with(b"trusted."));
        shown.flat_map(|name| name.into_iter().chain([0])).collect()
    }

    /// `None` removes the attribute.
    pub fn set_xattr(
        &mut self,
        id: Id,
        name: &[u8],
        value: Option<&[u8]>,
        flags: XattrFlags,
    ) -> Outcome<()> {
        self.writable(id)?;
        // An ACL would be stored but not obeyed. Refused, tools fall back to chmod.
        if !["user.", "trusted.", "security."].iter().any(|it| name.starts_with(it.as_bytes())) {
            return Err(Errno::OPNOTSUPP.into());
        }
        match self.xattr(id, name) {
            Ok(_) if flags.contains(XattrFlags::CREATE) => Err(Errno::EXIST.into()),
            Err(error) if flags.contains(XattrFlags::REPLACE) || value.is_none() => Err(error),
            _ => self.commit(stat::now(), &[Record::Xattr { id, name, value }], &[]),
        }
    }
}
