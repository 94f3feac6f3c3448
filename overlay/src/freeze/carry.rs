//! Carrying a task's caches from its view into a view of a later snapshot.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use bstr::BString;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};

use super::frozen::Frozen;
use crate::View;
use crate::path::{self, as_bytes, as_path};
use crate::snapshot::{Entry, LeftOut};
use crate::stat::{SECOND, Stat};
use crate::view::write::clear;
use crate::{Context, Result, Snapshot};

fn set_mtime(path: &Path, tv_sec: i64, tv_nsec: i64) -> rustix::io::Result<()> {
    let time = Timespec { tv_sec, tv_nsec };
    let times = Timestamps { last_access: time, last_modification: time };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)
}

impl View {
    /// Makes each ignored path that the task wrote in exactly as its view `from` has it; a mix of
    /// two builds would be valid for neither. Then gives a new mtime to each source file that those
    /// caches may have seen otherwise. Call it before [`Self::apply`].
    pub fn carry(
        &self,
        snapshot: &Snapshot,
        from: &View,
        earlier: &Snapshot,
        frozen: &Frozen,
    ) -> Result<()> {
        let mut paths: BTreeSet<BString> = frozen.ignored.iter().cloned().collect();
        if paths.is_empty() {
            return Ok(());
        }
        for LeftOut { path: root, .. } in &frozen.left_out {
            let dirs = (earlier.find(root), snapshot.find(root));
            earlier.compare(snapshot, dirs, root, &mut |path, old, new| {
                let is_source = |it: Option<&Entry>| it.is_some_and(Entry::is_source);
                let state =
                    |it: Option<&Entry>| it.map(|it| (it.stat.mode, it.stat.mtime, it.blob.hash));
                if state(old) != state(new) && !is_source(old) && !is_source(new) {
                    paths.insert(path.clone());
                }
                true
            });
        }
        // What the workspace has since made source is not the task's to replace.
        paths.retain(|it| snapshot.find(it).is_none_or(|index| !snapshot.entry(index).is_source()));
        for tree_path in &paths {
            self.copy(from, tree_path).at("carry over", path::under(&from.root(), tree_path))?;
        }
        let mut stale = frozen.restored.clone();
        for operation in earlier.diff(snapshot).iter().chain(&frozen.operations) {
            stale.push(earlier.scope().tree_path(&operation.at)?);
        }
        for real in stale.iter().filter_map(|tree_path| self.reach(tree_path)) {
            let _ = set_mtime(&real, 0, UTIME_NOW);
        }
        Ok(())
    }

    fn copy(&self, from: &View, tree_path: &[u8]) -> io::Result<()> {
        let source = from.reach(tree_path);
        let found = source.and_then(|it| Some((Stat::at(CWD, as_bytes(&it)).ok()?, it)));
        let Some((stat, source)) = found else {
            return self.reach(tree_path).map_or(Ok(()), |real| clear(&real));
        };
        if stat.is_dir() {
            return self.make_dirs(tree_path).map(drop);
        }
        let (dir, name) = path::split(tree_path);
        let real = self.make_dirs(dir)?.join(as_path(name));
        clear(&real)?;
        if stat.is_symlink() {
            symlink(fs::read_link(&source)?, &real)?;
        } else if stat.is_file() && stat.mode & 0o400 != 0 {
            fs::copy(&source, &real)?;
        } else {
            return Ok(());
        }
        Ok(set_mtime(&real, stat.mtime.div_euclid(SECOND), stat.mtime.rem_euclid(SECOND))?)
    }
}
