//! Operations on directories. The kernel has already checked permissions and the kinds of files.

use rustix::io::Errno;

use super::filesystem::{Filesystem, FsResult, Inode, REPORTS};
use super::record::{ExtentPlace, InodeAttributes, InodeId, LayerRecord};
use crate::scope::OUTSIDE;
use crate::stat;

const NAME_LIMIT: usize = 255;

/// A file, directory, symlink or special file to make.
#[derive(Debug, Clone, Copy, Default)]
pub struct Creation<'a> {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub rdev: u32,
    /// A symlink's target.
    pub content: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rename {
    Replace,
    NoReplace,
    Exchange,
}

fn bind(dir: InodeId, name: &[u8], to: Option<InodeId>) -> LayerRecord<'_> {
    LayerRecord::Name { dir, name, to, had_dir: false }
}

impl Filesystem {
    fn find(&self, dir: InodeId, name: &[u8]) -> FsResult<Option<InodeId>> {
        match name.len() {
            ..=NAME_LIMIT if self.tree.exists(dir) => Ok(self.tree.lookup(dir, name)),
            ..=NAME_LIMIT => Err(Errno::STALE.into()),
            _ => Err(Errno::NAMETOOLONG.into()),
        }
    }

    fn require_free(&self, dir: InodeId, name: &[u8]) -> FsResult<()> {
        self.find(dir, name)?.map_or(Ok(()), |_| Err(Errno::EXIST.into()))
    }

    fn require_empty(&self, id: InodeId) -> FsResult<()> {
        self.tree.list(id, 0).next().map_or(Ok(()), |_| Err(Errno::NOTEMPTY.into()))
    }

    pub fn lookup(&mut self, dir: InodeId, name: &[u8]) -> FsResult<Option<Inode>> {
        let found = self.find(dir, name)?.or_else(|| self.report(dir, name));
        found.map(|id| self.remember(id)).transpose()
    }

    /// Gives `add` each entry after `cookie`, with its own cookie, until it says that it is full.
    /// Every entry but `.` and `..` counts as looked up.
    pub fn list(
        &mut self,
        dir: InodeId,
        cookie: u64,
        mut add: impl FnMut(u64, &[u8], &Inode) -> bool,
    ) -> FsResult<()> {
        self.writable(dir)?;
        for (own, name, id) in [(1, ".", dir), (2, "..", self.tree.parent(dir))] {
            if cookie < own && add(own, name.as_bytes(), &self.inode(id)?) {
                return Ok(());
            }
        }
        for (position, name, id) in self.tree.list(dir, cookie.saturating_sub(2) as usize) {
            if dir == 0 && name == OUTSIDE.as_bytes() {
                continue;
            }
            if add(position as u64 + 3, name, &self.inode(id)?) {
                break;
            }
            let count = self.lookups.entry(id).or_default();
            *count = count.wrapping_add(1);
        }
        Ok(())
    }

    pub fn has_lost_names(&self, dir: InodeId) -> bool {
        self.tree.dir(dir).is_some_and(|dir| dir.slots.values().any(|slot| slot.to.is_none()))
    }

    /// The inode number of the directory that a file was pinned in.
    pub fn pinned_parent(&self, id: InodeId) -> Option<u64> {
        let parent = (id < self.tree.pinned).then(|| self.tree.snapshot.entry(id).parent)?;
        self.inode(parent).ok().map(|inode| inode.number)
    }

    /// With no `name`, the file starts unlinked, as for `O_TMPFILE`.
    pub fn create(&mut self, dir: InodeId, name: Option<&[u8]>, new: Creation) -> FsResult<Inode> {
        name.map(|name| self.require_free(dir, name)).transpose()?;
        let (parent, id, now) = (self.writable(dir)?, self.tree.next, stat::now());
        if id >= REPORTS {
            return Err(Errno::NOSPC.into());
        }
        let Creation { mode, uid, gid, rdev, content } = new;
        let mut attributes =
            InodeAttributes { mode, uid, gid, rdev, links: 0, atime: now, mtime: now, ctime: now };
        if parent.mode & libc::S_ISGID != 0 {
            attributes.gid = parent.gid;
            attributes.mode |= if attributes.is_dir() { libc::S_ISGID } else { 0 };
        }
        let mut records = vec![LayerRecord::Node { id, attributes }];
        records.extend(name.map(|name| bind(dir, name, Some(id))));
        if let length @ 1.. = content.len() as u64 {
            records.push(LayerRecord::Write {
                id,
                offset: 0,
                length,
                place: ExtentPlace::Journal(0),
            });
        }
        self.commit(now, &records, content)?;
        self.remember(id)
    }

    pub fn link(&mut self, id: InodeId, dir: InodeId, name: &[u8]) -> FsResult<Inode> {
        self.writable(id)?;
        self.require_free(dir, name)?;
        self.commit(stat::now(), &[bind(dir, name, Some(id))], &[])?;
        self.remember(id)
    }

    /// `unlink` and `rmdir`.
    pub fn remove(&mut self, dir: InodeId, name: &[u8]) -> FsResult<()> {
        self.require_empty(self.find(dir, name)?.ok_or(Errno::NOENT)?)?;
        self.commit(stat::now(), &[bind(dir, name, None)], &[])
    }

    pub fn rename(
        &mut self,
        from: (InodeId, &[u8]),
        to: (InodeId, &[u8]),
        how: Rename,
    ) -> FsResult<()> {
        let moved = self.find(from.0, from.1)?.ok_or(Errno::NOENT)?;
        let left_behind = match (self.find(to.0, to.1)?, how) {
            (Some(_), Rename::NoReplace) => return Err(Errno::EXIST.into()),
            (Some(same), _) if same == moved => return Ok(()),
            (Some(displaced), Rename::Replace) => self.require_empty(displaced).map(|()| None)?,
            (None, Rename::Exchange) => return Err(Errno::NOENT.into()),
            (displaced, _) => displaced,
        };
        let records = [bind(to.0, to.1, Some(moved)), bind(from.0, from.1, left_behind)];
        self.commit(stat::now(), &records, &[])
    }
}
