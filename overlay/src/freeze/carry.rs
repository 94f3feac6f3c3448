//! Carrying a task's caches and commits from its view into a view of a later snapshot.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use bstr::{BString, ByteSlice};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};

use super::frozen::Frozen;
use super::inspection::{Inspection, REFS, real_commits};
use crate::View;
use crate::git::run_in_view;
use crate::path::{self, as_bytes, as_path};
use crate::snapshot::{Entry, LeftOut};
use crate::stat::{SECOND, Stat};
use crate::view::checkout;
use crate::view::write::clear;
use crate::{Context, Result, Snapshot};

fn set_mtime(path: &Path, tv_sec: i64, tv_nsec: i64) -> rustix::io::Result<()> {
    let time = Timespec { tv_sec, tv_nsec };
    let times = Timestamps { last_access: time, last_modification: time };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)
}

/// Below this, a view keeps the history that each sync left behind.
const BEFORE_SYNC: &str = "refs/before-sync";

impl Frozen {
    /// The outermost tree paths that were written and will not land: what a graft is to take.
    pub fn caches(&self, snapshot: &Snapshot) -> Vec<BString> {
        let is_pinned = |root: &[u8]| {
            snapshot.about.repositories.iter().any(|it| it.root == root && !it.ignored)
        };
        let git_dirs = self.git.iter().filter_map(|tree_path| {
            let depth = path::names(tree_path).position(|name| name == b".git")?;
            let root = Vec::from_iter(path::names(tree_path).take(depth)).join(&b'/');
            (!is_pinned(&root)).then(|| path::join(&root, b".git"))
        });
        let roots = self.left_out.iter().map(|it| it.path.clone()).chain(git_dirs);
        Vec::from_iter(BTreeSet::from_iter(roots))
    }
}

impl View {
    /// After a graft from a view of `earlier`, gives a new mtime to each source file that its caches
    /// may have seen otherwise.
    pub fn outdate_caches(
        &self,
        snapshot: &Snapshot,
        earlier: &Snapshot,
        frozen: &Frozen,
    ) -> Result<()> {
        let mut stale = frozen.restored.clone();
        for operation in earlier.diff(snapshot).iter().chain(&frozen.operations) {
            stale.push(earlier.scope().tree_path(&operation.at)?);
        }
        for real in stale.iter().filter_map(|tree_path| self.reach(tree_path)) {
            let _ = set_mtime(&real, 0, UTIME_NOW);
        }
        Ok(())
    }

    /// Fetches the stashes, branches, tags and commits that the task made in its view `from`.
    /// Returns the name that its HEAD has here, if that had commits of its own.
    pub fn carry_commits(
        &self,
        from: &View,
        earlier: &Snapshot,
        frozen: &Frozen,
    ) -> Result<Option<String>> {
        let (inspection, mut named) = (Inspection::new(from, earlier, frozen), None);
        // A linked worktree's commits are in the real repository, on a branch that stays.
        for pinned in inspection.repositories().filter(|it| !checkout::is_linked(from, it)) {
            let Some(repository) = inspection.changed(pinned, &REFS) else { continue };
            let (old, new) = (&repository.work_tree, path::under(&self.root(), &pinned.root));
            if !new.join(".git").exists() {
                continue;
            }
            let list = ["for-each-ref", "--format=%(objectname) %(refname)"];
            let (theirs, ours) = (
                run_in_view(old, &list, b"")?.to_string(),
                run_in_view(&new, &list, b"")?.to_string(),
            );
            let ours =
                BTreeSet::from_iter(ours.lines().filter_map(|it| Some(it.split_once(' ')?.1)));
            let mut known = real_commits(earlier, pinned)?;
            known.extend(pinned.start.clone());
            let is_free = |number: &u32| !theirs.contains(&format!(" {BEFORE_SYNC}/{number}"));
            let place = format!("{BEFORE_SYNC}/{}", (1..).find(is_free).expect("it has no end"));
            let synthetic = pinned.start.as_ref().filter(|_| pinned.start != pinned.head.commit);
            let head = repository.head()?;
            let mut kept = Vec::from_iter(
                head.commit.filter(|id| !known.contains(id)).map(|id| (id, place.clone())),
            );
            named = named.or(kept.first().map(|_| place["refs/".len()..].to_owned()));
            for (id, name) in theirs.lines().filter_map(|it| it.split_once(' ')) {
                let short = name.strip_prefix("refs/heads/").or(name.strip_prefix("refs/tags/"));
                match short {
                    None if name.starts_with(BEFORE_SYNC) => kept.push((id.into(), name.into())),
                    Some(short) if !known.contains(id) && head.branch.as_deref() != Some(short) => {
                        // Where a synthetic commit is below it, `git push --all` must not find it.
                        let moves = ours.contains(name)
                            || synthetic.is_some_and(|start| {
                                run_in_view(old, &["merge-base", "--is-ancestor", start, id], b"")
                                    .is_ok()
                            });
                        kept.push((
                            id.into(),
                            if moves { format!("{place}-{short}") } else { name.into() },
                        ));
                    }
                    _ => {}
                }
            }
            let log = fs::read(old.join(".git/logs/refs/stash")).unwrap_or_default();
            let log = log.to_str_lossy();
            let stashes =
                log.lines().filter_map(|it| Some((it.split(' ').nth(1)?, it.split_once('\t')?.1)));
            let wanted = kept.iter().map(|(id, name)| format!("+{id}:{name}\n"));
            let wanted: String =
                wanted.chain(stashes.clone().map(|it| format!("{}\n", it.0))).collect();
            if wanted.is_empty() {
                continue;
            }
            let fetch = "-c protocol.version=2 -c protocol.file.allow=always -c fetch.fsckObjects=false \
                fetch -q --stdin --no-tags --no-write-fetch-head --no-auto-gc --no-recurse-submodules";
            let url = old.to_string_lossy();
            run_in_view(&new, &Vec::from_iter(fetch.split(' ').chain([&*url])), wanted.as_bytes())?;
            for (id, message) in stashes {
                run_in_view(
                    &new,
                    &["update-ref", "--create-reflog", "-m", message, "refs/stash", id],
                    b"",
                )?;
            }
        }
        Ok(named)
    }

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
        self.outdate_caches(snapshot, earlier, frozen)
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
