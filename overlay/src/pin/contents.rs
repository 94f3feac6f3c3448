//! Reading new and changed files into the store.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;

use super::context::Pinning;
use super::scan::{Keep, is_git_object, open_dir};
use crate::path::{self, as_bytes, as_path};
use crate::snapshot::{Node, RACY};
use crate::stat::{Stat, Xattrs};
use crate::store::{Blob, LARGE};
use crate::{Context, Result};

/// How often a file that keeps changing is read.
const READS: u32 = 8;
/// How often a git directory that keeps losing files is scanned.
const SCANS: u32 = 4;

enum ReadFailure {
    /// The workspace's file cannot be had: it is left out.
    Read(io::Error),
    Restless,
    Store(io::Error),
}

impl From<Errno> for ReadFailure {
    fn from(errno: Errno) -> Self {
        Self::Read(errno.into())
    }
}

fn is_pending(node: &Node) -> bool {
    if node.stat.is_dir() { node.children.iter().any(is_pending) } else { node.blob.is_none() }
}

impl Pinning<'_> {
    /// Scans and stores a directory of git's, which the snapshot will have at `tree_path`. `keep`
    /// is asked of each tree path below it.
    pub fn copy_git_dir(&self, real: &Path, tree_path: &[u8], keep: Keep) -> Result<Node> {
        let mut scans = 0;
        loop {
            let vanished = self.vanished.load(Relaxed);
            let mut node = self.scan_plain(real, tree_path, keep)?;
            self.store_contents(&mut node, real, tree_path)?;
            scans += 1;
            // What `git gc` takes away under the scan is in a pack that the scan may have missed.
            if self.vanished.load(Relaxed) == vanished || scans == SCANS {
                return Ok(node);
            }
        }
    }

    /// Stores every file below `node` that has no blob yet. `real` is where it was scanned.
    pub(super) fn store_contents(&self, node: &mut Node, real: &Path, path: &[u8]) -> Result<()> {
        let dir = open_dir(CWD, as_bytes(&real.join("."))).at("read", real)?;
        self.store_below(dir.as_fd(), node, real, path)
    }

    fn store_below(
        &self,
        dir: BorrowedFd,
        node: &mut Node,
        real: &Path,
        path: &[u8],
    ) -> Result<()> {
        node.children.par_iter_mut().filter(|child| is_pending(child)).try_for_each(|child| {
            let (real, path) = (real.join(as_path(&child.name)), path::join(path, &child.name));
            let size = child.stat.size;
            let stored = match child.stat.is_dir() {
                true => match open_dir(dir, &child.name) {
                    Ok(dir) => return self.store_below(dir.as_fd(), child, &real, &path),
                    Err(errno) => Err(errno.into()),
                },
                false => self.store_file(dir, child, &real, &path),
            };
            self.progress.done.fetch_add(size, Relaxed);
            match stored {
                Ok(()) => {}
                Err(ReadFailure::Store(error)) => return Err(error).at("store", &real),
                Err(ReadFailure::Restless) => self.leave_out(&path, "keeps changing"),
                Err(ReadFailure::Read(error)) if error.kind() == io::ErrorKind::NotFound => {
                    self.vanished.fetch_add(1, Relaxed);
                }
                Err(ReadFailure::Read(error)) => {
                    self.leave_out(&path, format!("unreadable: {}", error.kind()));
                }
            }
            Ok(())
        })?;
        node.children.retain(|child| !is_pending(child));
        Ok(())
    }

    fn store_file(
        &self,
        dir: BorrowedFd,
        node: &mut Node,
        real: &Path,
        path: &[u8],
    ) -> Result<(), ReadFailure> {
        if node.stat.size >= LARGE
            && !node.is_source()
            && is_git_object(path)
            && let Ok(blob) = self.writer.link(real, node.stat.size)
        {
            node.blob = Some(blob);
            return Ok(());
        }
        for attempt in 1..=READS {
            let (blob, after) = self.read(dir, node)?;
            // A log that only grows is as good as any cut of it.
            let grew = attempt > 1 && after.size > node.stat.size;
            if (after == node.stat && blob.size == after.size) || grew {
                (node.stat.size, node.blob) = (blob.size, Some(blob));
                if grew || node.stat.is_as_new_as(self.started) {
                    node.flags |= RACY;
                }
                return Ok(());
            }
            if !after.is_file() && !after.is_symlink() {
                break;
            }
            node.stat = after;
        }
        Err(ReadFailure::Restless)
    }

    /// Stores a file once, and says how it stood afterwards.
    fn read(&self, dir: BorrowedFd, node: &mut Node) -> Result<(Blob, Stat), ReadFailure> {
        if node.stat.is_symlink() {
            let target = rustix::fs::readlinkat(dir, &node.name[..], Vec::new())?;
            let blob = self.writer.add(target.as_bytes()).map_err(ReadFailure::Store)?;
            return Ok((blob, Stat::at(dir, &node.name)?));
        }
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::openat(dir, &node.name[..], flags, Mode::empty())?);
        let blob = if node.stat.size >= LARGE {
            if !Stat::at(&file, b"")?.is_file() {
                return Err(ReadFailure::Restless);
            }
            self.writer.add_large(&file)
        } else {
            let mut content = Vec::with_capacity(node.stat.size as usize);
            (&file).take(node.stat.size).read_to_end(&mut content).map_err(ReadFailure::Read)?;
            self.writer.add(&content)
        };
        node.xattrs = user_xattrs(&file);
        Ok((blob.map_err(ReadFailure::Store)?, Stat::at(&file, b"")?))
    }
}

/// The `user.` attributes of a file, encoded. The others belong to the filesystem that it is on.
fn user_xattrs(file: &File) -> Vec<u8> {
    if rustix::fs::flistxattr(file, &mut [0u8; 1]) != Err(Errno::RANGE) {
        return Vec::new();
    }
    let (mut names, mut value) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let length = rustix::fs::flistxattr(file, &mut names).unwrap_or(0);
    let names = names[..length].split(|&byte| byte == 0).filter(|name| name.starts_with(b"user."));
    let xattrs: Xattrs = names
        .filter_map(|name| {
            let length = rustix::fs::fgetxattr(file, name, &mut value).ok()?;
            Some((name.to_vec(), value[..length].to_vec()))
        })
        .collect();
    if xattrs.is_empty() { Vec::new() } else { postcard::to_vec(&xattrs).unwrap_or_default() }
}
