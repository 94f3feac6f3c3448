//! Writing a snapshot's files out, in parallel.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use parking_lot::Mutex;
use rayon::prelude::*;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps, XattrFlags};

use super::stamps::Stamps;
use crate::path::{self, as_bytes};
use crate::pin::{is_git_object, open_dir};
use crate::snapshot::{Entry, Index, ROOT};
use crate::stat::{SECOND, Stat};
use crate::store::LARGE;
use crate::{Context, Result, Snapshot};

struct Writing<'a> {
    snapshot: &'a Snapshot,
    root: &'a Path,
    skipped: &'a [Index],
    stamps: Mutex<Stamps>,
    /// The further names of files that have several.
    links: Mutex<Vec<Index>>,
}

/// Writes all but the `skipped` entries below `root`. Directories stay writable.
pub fn files(snapshot: &Snapshot, root: &Path, skipped: &[Index]) -> Result<Stamps> {
    let (stamps, links) = (Mutex::new(Stamps::new(snapshot)), Mutex::default());
    let writing = Writing { snapshot, root, skipped, stamps, links };
    let dir = open_dir(CWD, as_bytes(root)).at("open", root)?;
    writing.stamps.lock().set(ROOT, Stat::at(&dir, b"")?);
    writing.fill(dir.as_fd(), ROOT)?;

    let (mut stamps, links) = (writing.stamps.into_inner(), writing.links.into_inner());
    let real = |index| path::under(root, &snapshot.tree_path(index));
    let first = |index| snapshot.entry(index).first;
    for &index in &links {
        match stamps.get(first(index)) {
            Some(_) => fs::hard_link(real(first(index)), real(index)),
            None => write_file(snapshot, CWD, as_bytes(&real(index)), index).map(drop),
        }
        .at("write", real(index))?;
    }
    for index in links.iter().flat_map(|&index| [index, first(index)]) {
        stamps.set(index, Stat::at(CWD, as_bytes(&real(index))).unwrap_or_default());
    }
    Ok(stamps)
}

impl Writing<'_> {
    /// One thread writes a directory's files: creating them takes the directory's lock anyway.
    fn fill(&self, dir: BorrowedFd, index: Index) -> Result<()> {
        let snapshot = self.snapshot;
        let failed = |index| move || format!("cannot write {}", self.real(index));
        let children = snapshot.children(index).filter(|child| !self.skipped.contains(child));
        let (dirs, files): (Vec<_>, Vec<_>) =
            children.partition(|&child| snapshot.entry(child).stat.is_dir());
        for child in files {
            let entry = snapshot.entry(child);
            if entry.first != child {
                self.links.lock().push(child);
                continue;
            }
            let stat =
                write_file(snapshot, dir, snapshot.name(entry), child).context(failed(child))?;
            self.stamps.lock().set(child, stat);
        }
        dirs.into_par_iter().try_for_each(|child| {
            let name = snapshot.name(snapshot.entry(child));
            let made =
                rustix::fs::mkdirat(dir, name, Mode::RWXU).and_then(|()| open_dir(dir, name));
            let made = made.context(failed(child))?;
            let stat = Stat::at(&made, b"").context(failed(child))?;
            self.stamps.lock().set(child, stat);
            self.fill(made.as_fd(), child)
        })
    }

    fn real(&self, index: Index) -> String {
        path::under(self.root, &self.snapshot.tree_path(index)).display().to_string()
    }
}

fn write_file(snapshot: &Snapshot, dir: BorrowedFd, name: &[u8], index: Index) -> io::Result<Stat> {
    let (entry, store) = (snapshot.entry(index), &snapshot.store);
    if entry.stat.is_symlink() {
        rustix::fs::symlinkat(&store.read(&entry.blob)?[..], dir, name)?;
        rustix::fs::utimensat(dir, name, &times(entry), AtFlags::SYMLINK_NOFOLLOW)?;
        return Ok(Stat::at(dir, name)?);
    }
    let pack = (entry.blob.size >= LARGE).then(|| store.pack_path(entry.blob.pack));
    let pack = pack.filter(|pack| pack.metadata().is_ok_and(|it| it.len() == entry.blob.size));
    if let Some(pack) = &pack
        && is_git_object(&snapshot.tree_path(index))
        && rustix::fs::linkat(CWD, pack, dir, name, AtFlags::empty()).is_ok()
    {
        return Ok(Stat::at(dir, name)?);
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(dir, name, flags, Mode::RUSR | Mode::WUSR)?);
    match pack {
        Some(pack) if rustix::fs::ioctl_ficlone(&file, File::open(&pack)?).is_ok() => {}
        Some(_) => write_sparse(&file, &store.read(&entry.blob)?)?,
        None => file.write_all(&store.read(&entry.blob)?)?,
    }
    for (name, value) in snapshot.xattrs(entry) {
        // Not every filesystem has them.
        let _ = rustix::fs::fsetxattr(&file, name, &value, XattrFlags::empty());
    }
    rustix::fs::fchmod(&file, Mode::from_raw_mode(entry.stat.mode))?;
    rustix::fs::futimens(&file, &times(entry))?;
    Ok(Stat::at(&file, b"")?)
}

/// Runs of zeros stay holes.
fn write_sparse(file: &File, content: &[u8]) -> io::Result<()> {
    static ZEROS: [u8; 256 << 10] = [0; 256 << 10];
    let chunks = content.chunks(ZEROS.len()).zip((0..).step_by(ZEROS.len()));
    for (chunk, offset) in chunks.filter(|(chunk, _)| !ZEROS.starts_with(chunk)) {
        file.write_all_at(chunk, offset)?;
    }
    file.set_len(content.len() as u64)
}

/// Gives each directory that was written its pinned mode and mtime, the deepest first.
pub fn finish_dirs(snapshot: &Snapshot, root: &Path, stamps: &Stamps) -> Result<()> {
    for index in (0..snapshot.entries().len() as Index).rev() {
        let entry = snapshot.entry(index);
        if entry.stat.is_dir() && stamps.get(index).is_some() {
            let real = path::under(root, &snapshot.tree_path(index));
            rustix::fs::utimensat(CWD, &real, &times(entry), AtFlags::empty())
                .and_then(|()| {
                    rustix::fs::chmod(&real, Mode::from_raw_mode(entry.stat.mode | 0o500))
                })
                .at("write", &real)?;
        }
    }
    Ok(())
}

fn times(entry: &Entry) -> Timestamps {
    let mtime = entry.stat.mtime;
    let time = Timespec { tv_sec: mtime.div_euclid(SECOND), tv_nsec: mtime.rem_euclid(SECOND) };
    Timestamps { last_access: time, last_modification: time }
}

/// The content at a tree path; none if there is no such file.
pub fn read(snapshot: &Snapshot, tree_path: &[u8]) -> Result<bytes::Bytes> {
    let entry = snapshot.find(tree_path).map(|index| snapshot.entry(index));
    Ok(entry.map(|entry| snapshot.read(entry)).transpose()?.unwrap_or_default())
}
