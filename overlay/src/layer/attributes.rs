//! Changing a file's attributes, and its extended ones.

use rustix::fs::XattrFlags;
use rustix::io::Errno;

use super::filesystem::{Filesystem, FsResult, Inode};
use super::record::{InodeAttributes, InodeId, LayerRecord};
use crate::stat::{self, Time};

/// What `chmod`, `chown`, `truncate` and `utimensat` ask for.
#[derive(Debug, Clone, Copy, Default)]
pub struct AttributeChanges {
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
    pub fn change(&mut self, id: InodeId, changes: AttributeChanges) -> FsResult<Inode> {
        let (old, now) = (self.writable(id)?, stat::now());
        let mut mode = changes.permissions.map_or(old.mode, |bits| old.mode & libc::S_IFMT | bits);
        if changes.drop_privileges && !old.is_dir() {
            mode &= !libc::S_ISUID;
            if mode & libc::S_IXGRP != 0 {
                mode &= !libc::S_ISGID;
            }
        }
        let attributes = InodeAttributes {
            mode,
            uid: changes.uid.unwrap_or(old.uid),
            gid: changes.gid.unwrap_or(old.gid),
            atime: changes.atime.unwrap_or(old.atime),
            mtime: changes.mtime.or(changes.size.and(Some(now))).unwrap_or(old.mtime),
            ctime: now,
            ..old
        };
        let node = LayerRecord::Node { id, attributes };
        match changes.size {
            Some(size) => self.resize(id, size, now, node)?,
            None => self.commit(now, &[node], &[])?,
        }
        self.inode(id)
    }

    /// Before content changes: clears set-user-id and set-group-id, if the caller may not keep them.
    pub fn prepare_edit(&mut self, id: InodeId, drop_privileges: bool) -> FsResult<()> {
        if drop_privileges && self.writable(id)?.mode & (libc::S_ISUID | libc::S_ISGID) != 0 {
            self.change(id, AttributeChanges { drop_privileges, ..AttributeChanges::default() })?;
        }
        Ok(())
    }

    pub fn xattr(&self, id: InodeId, name: &[u8]) -> FsResult<Vec<u8>> {
        let value = self.tree.exists(id).then(|| self.tree.xattrs(id).remove(name));
        Ok(value.flatten().ok_or(Errno::NODATA)?)
    }

    /// The names, each ending in NUL. Only root is told of `trusted.` ones.
    pub fn xattr_names(&self, id: InodeId, is_root: bool) -> Vec<u8> {
        let xattrs = if self.tree.exists(id) { self.tree.xattrs(id) } else { Default::default() };
        let shown = xattrs.into_keys().filter(|name| is_root || !name.starts_with(b"trusted."));
        shown.flat_map(|name| name.into_iter().chain([0])).collect()
    }

    /// `None` removes the attribute.
    pub fn set_xattr(
        &mut self,
        id: InodeId,
        name: &[u8],
        value: Option<&[u8]>,
        flags: XattrFlags,
    ) -> FsResult<()> {
        self.writable(id)?;
        // An ACL would be stored but not obeyed. Refused, tools fall back to chmod.
        if !["user.", "trusted.", "security."].iter().any(|it| name.starts_with(it.as_bytes())) {
            return Err(Errno::OPNOTSUPP.into());
        }
        match self.xattr(id, name) {
            Ok(_) if flags.contains(XattrFlags::CREATE) => Err(Errno::EXIST.into()),
            Err(error) if flags.contains(XattrFlags::REPLACE) || value.is_none() => Err(error),
            _ => self.commit(stat::now(), &[LayerRecord::Xattr { id, name, value }], &[]),
        }
    }
}
