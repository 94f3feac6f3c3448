//! Copying between a layer and plain files, which is how the fallbacks have checkpoints.

use std::collections::hash_map::Entry;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};

use bstr::BString;
use rustc_hash::FxHashMap;
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use super::attributes::AttributeChanges;
use super::filesystem::{Filesystem, FsResult};
use super::names::Creation;
use super::record::{InodeId, LayerRecord};
use crate::path::{self, as_bytes, as_path};
use crate::stat::{self, SECOND, Stat};
use crate::{Context, Result, disk};

const CHUNK: usize = 1 << 20;

fn is_zeros(bytes: &[u8]) -> bool {
    bytes.chunks(4096).all(|page| page == &[0; 4096][..page.len()])
}

/// The real path of a tree path, if nothing but directories lead to it.
fn reach(root: &Path, tree_path: &[u8]) -> Option<PathBuf> {
    let real = path::under(root, tree_path);
    let mut parents = real.ancestors().skip(1).take_while(|dir| *dir != root);
    parents.all(|dir| dir.symlink_metadata().is_ok_and(|it| it.is_dir())).then_some(real)
}

impl Filesystem {
    /// Makes each of the sorted tree paths as it is below `root`.
    pub(crate) fn copy_in(&mut self, root: &Path, tree_paths: &[BString]) -> Result<()> {
        let (mut copied, mut dirs) = (FxHashMap::default(), Vec::new());
        for tree_path in tree_paths {
            let (parent, name) = path::split(tree_path);
            let dir = self.tree.find(0, parent).filter(|it| self.tree.attributes(*it).is_dir());
            let (Some(dir), Some(real)) = (dir, reach(root, tree_path)) else { continue };
            let stat = match Stat::at(CWD, as_bytes(&real)) {
                Err(Errno::NOENT) => None,
                stat => Some(stat.at("read", &real)?),
            };
            let old = self.tree.lookup(dir, name);
            let kept = old.filter(|it| self.tree.attributes(*it).is_dir());
            let kept = kept.filter(|_| stat.is_some_and(|it| it.is_dir()));
            if old != kept {
                let gone = LayerRecord::Name { dir, name, to: None, had_dir: false };
                self.commit(stat::now(), &[gone], &[])?;
            }
            let Some(stat) = stat else { continue };
            let id = match (kept, copied.get(&stat.inode)) {
                (Some(id), _) => Ok(id),
                (_, Some(id)) => self.link(*id, dir, name).map(|it| it.id),
                _ => self.read_in(&real, &stat, dir, name),
            };
            let id = id.at("copy", &real)?;
            copied.extend((!stat.is_dir() && stat.nlink > 1).then_some((stat.inode, id)));
            dirs.push((id, stat));
        }
        // Last, because filling a directory changes its mtime.
        for (id, stat) in dirs {
            let (permissions, mtime) = (Some(stat.mode & 0o7777), Some(stat.mtime));
            self.change(id, AttributeChanges { permissions, mtime, ..Default::default() })?;
        }
        Ok(())
    }

    fn read_in(
        &mut self,
        real: &Path,
        stat: &Stat,
        dir: InodeId,
        name: &[u8],
    ) -> FsResult<InodeId> {
        let target = stat.is_symlink().then(|| fs::read_link(real)).transpose()?;
        let content = target.as_deref().map_or(&[][..], |it| as_bytes(it));
        let new = Creation { mode: stat.mode, uid: stat.uid, gid: stat.gid, rdev: 0, content };
        let id = self.create(dir, Some(name), new)?.id;
        if stat.is_file() {
            let (mut file, mut chunk, mut size) = (File::open(real)?, Vec::new(), 0);
            while (&mut file).take(CHUNK as u64).read_to_end(&mut chunk)? > 0 {
                if !is_zeros(&chunk) {
                    self.write(id, size, &chunk)?;
                }
                size += chunk.len() as u64;
                chunk.clear();
            }
            self.change(id, AttributeChanges { size: Some(size), ..Default::default() })?;
            let mut buffer = vec![0; 64 << 10];
            let length = rustix::fs::flistxattr(&file, &mut buffer[..]).unwrap_or(0);
            let names = buffer[..length].to_vec();
            for name in names.split(|byte| *byte == 0).filter(|it| it.starts_with(b"user.")) {
                let length = rustix::fs::fgetxattr(&file, name, &mut buffer[..])?;
                self.set_xattr(id, name, Some(&buffer[..length]), XattrFlags::empty())?;
            }
        }
        Ok(id)
    }

    /// Makes each path that differs from the snapshot so below `root`, where the snapshot is.
    pub(crate) fn copy_out(&mut self, root: &Path) -> Result<()> {
        let (mut copied, mut dirs) = (FxHashMap::<InodeId, PathBuf>::default(), Vec::new());
        for tree_path in self.touched() {
            let Some(real) = reach(root, &tree_path) else { continue };
            let id = self.tree.find(0, &tree_path);
            let is_dir = id.is_some_and(|id| self.tree.attributes(id).is_dir());
            if !is_dir || !real.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                disk::remove_tree(&real)?;
            }
            let Some(id) = id else { continue };
            match copied.entry(id) {
                Entry::Occupied(first) => fs::hard_link(first.get(), &real),
                Entry::Vacant(first) => self.write_out(id, first.insert(real.clone())),
            }
            .at("write", &real)?;
            dirs.extend(is_dir.then_some((id, real)));
        }
        dirs.iter().rev().try_for_each(|(id, real)| self.finish(*id, real).at("write", real))
    }

    fn write_out(&mut self, id: InodeId, real: &Path) -> io::Result<()> {
        let (kind, size) =
            (FileType::from_raw_mode(self.tree.attributes(id).mode), self.tree.size(id));
        match kind {
            FileType::Directory => return fs::create_dir_all(real),
            FileType::Symlink => symlink(as_path(&self.read(id, 0, size)?), real)?,
            FileType::RegularFile => {
                let file = File::create_new(real)?;
                for offset in (0..size).step_by(CHUNK) {
                    let chunk = self.read(id, offset, CHUNK as u64)?;
                    if !is_zeros(&chunk) {
                        file.write_all_at(&chunk, offset)?;
                    }
                }
                file.set_len(size)?;
                for (name, value) in self.tree.xattrs(id) {
                    // Not every filesystem has them.
                    let _ = rustix::fs::fsetxattr(&file, name, &value, XattrFlags::empty());
                }
            }
            kind => rustix::fs::mknodat(CWD, real, kind, Mode::empty(), 0)?,
        }
        self.finish(id, real)
    }

    /// Sets the mode and the mtime.
    fn finish(&self, id: InodeId, real: &Path) -> io::Result<()> {
        let attributes = self.tree.attributes(id);
        if attributes.mode & libc::S_IFMT != libc::S_IFLNK {
            rustix::fs::chmod(real, Mode::from_raw_mode(attributes.mode))?;
        }
        let mtime = attributes.mtime;
        let time = Timespec { tv_sec: mtime.div_euclid(SECOND), tv_nsec: mtime.rem_euclid(SECOND) };
        let times = Timestamps { last_access: time, last_modification: time };
        Ok(rustix::fs::utimensat(CWD, real, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}
