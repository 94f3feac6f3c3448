//! Putting another commit's source in place of the workspace's, in a tree that is being pinned.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use gix::ObjectId;
use gix::index::entry::{Flags, Mode};

use super::context::Pinning;
use super::metadata::{git_stat, is_unchanged};
use super::scan::FoundRepository;
use crate::git::command::{run, run_on_index};
use crate::git::ignore::GITIGNORE;
use crate::path::{self, below};
use crate::snapshot::{Node, SOURCE};
use crate::{Context, Error, Kind, Result};

impl Pinning<'_> {
    /// `found` is sorted, so a superproject comes before its submodules. One that is checked out in
    /// the workspace goes to the commit that the revision records.
    pub(super) fn check_out(
        &self,
        revision: &str,
        root: &mut Node,
        found: &mut [FoundRepository],
    ) -> Result<()> {
        let scope = &self.options.scope;
        let workspace = scope.real(&scope.workspace);
        let name = format!("{revision}^{{commit}}");
        let said = run(&workspace, &[&"rev-parse", &"--verify", &"--quiet", &name], b"");
        let commit = said.ok().and_then(|id| ObjectId::from_hex(id.trim()).ok());
        let is_repository = found.iter().any(|it| it.root == scope.workspace);
        let commit =
            commit.filter(|_| is_repository && !revision.starts_with('-')).ok_or_else(|| {
                Error::usage(format!("{revision:?} names no commit in {}", workspace.display()))
                    .hint("give a branch, a tag or a commit id; `git fetch` brings a remote's")
            })?;
        let mut commits = BTreeMap::from([(scope.workspace.clone(), commit)]);
        let roots: Vec<_> = found.iter().map(|it| it.root.clone()).collect();
        for found in found {
            let Some(commit) = commits.get(&found.root).copied() else { continue };
            let Some(work_tree) = root.find_mut(&found.root) else { continue };
            if !found.repository.local().has_object(commit)? {
                let real = found.repository.work_tree.display();
                return Err(Error::usage(format!("{real} lacks {commit}, which {revision} needs"))
                    .hint("run `git fetch` there"));
            }
            let inner = roots.iter().filter_map(|it| below(&found.root, it));
            let inner: Vec<_> = inner.filter(|it| !it.is_empty()).collect();
            commits.extend(self.replace_source(found, commit, work_tree, &inner)?);
        }
        Ok(())
    }

    /// Returns the commit of each submodule. A file that stays the same keeps its mtime, and any
    /// other gets a new one, so a build does what it would after `git checkout`.
    fn replace_source(
        &self,
        found: &mut FoundRepository,
        commit: ObjectId,
        work_tree: &mut Node,
        inner: &[&[u8]],
    ) -> Result<Vec<(BString, ObjectId)>> {
        let (repository, store) = (found.repository.clone(), self.writer.store);
        let scratch = tempfile::tempdir_in(store.dir()).at("write in", store.dir())?;
        let (index, files) = (scratch.path().join("index"), scratch.path().join("files/"));
        let git = |arguments: &[&OsStr], input: &[u8]| {
            run_on_index(&repository.work_tree, &index, arguments, input)
        };
        git(&["read-tree".as_ref(), commit.to_string().as_ref()], b"")?;
        let ids = commit.kind();
        let mut state: gix::index::State =
            gix::index::File::at(&index, ids, true, Default::default())?.into();

        // The revision's rules may not cover what the workspace has built.
        self.writer.flush()?;
        if let Some(blob) = work_tree.find(GITIGNORE).and_then(|it| it.blob) {
            found.excludes = [&store.read(&blob)?[..], b"\n"].concat();
        }
        let mut old = BTreeMap::new();
        take_source(work_tree, b"", inner, &mut old);
        let (staged, mut wanted, mut submodules) = (repository.index()?, Vec::new(), Vec::new());
        let (mut kept, like) = (Vec::new(), work_tree.stat);
        for (entry, path) in state.entries_mut_with_paths() {
            let tree_path = path::join(&found.root, path);
            let was = staged.state.entry_by_path(path);
            let is_hidden = self.hidden.ignores(&tree_path, false)
                || path::ancestors(&tree_path).any(|dir| self.hidden.ignores(dir, true));
            let is_same = |node: &Node| {
                Kind::of(node.stat.mode).is_some_and(|it| it.git_mode() == entry.mode.bits())
                    && was.is_some_and(|it| {
                        it.id == entry.id && is_unchanged(it, &node.stat, &staged.stat)
                    })
            };
            if is_hidden {
            } else if entry.mode == Mode::COMMIT {
                work_tree.make_dirs(path, &like);
                submodules.push((tree_path, entry.id));
            } else if old.get(path).is_some_and(is_same) {
                kept.push(path.to_owned());
            } else if was.is_some_and(|it| it.flags.contains(Flags::SKIP_WORKTREE))
                && !old.contains_key(path)
            {
                entry.flags |= Flags::SKIP_WORKTREE | Flags::EXTENDED;
            } else {
                wanted.push(path.to_owned());
            }
        }

        std::fs::create_dir(&files).at("create", &files)?;
        let list: Vec<u8> = wanted.iter().flat_map(|it| [&it[..], b"\0"].concat()).collect();
        let words = ["checkout-index", "-z", "--stdin", "--prefix"].map(OsStr::new);
        git(&[&words[..], &[files.as_os_str()]].concat(), &list)?;
        let mut written =
            self.copy_git_dir(&files, &path::join(&found.root, b".git/none"), &|_| true)?;
        for path in wanted.iter().chain(&kept) {
            let differs = |old: &Node, new: &Node| {
                let version = |it: &Node| (Kind::of(it.stat.mode), it.blob.map(|blob| blob.hash));
                version(old) != version(new)
            };
            let node = match (old.remove(path), written.find_mut(path).map(|it| it.clone())) {
                (Some(old), Some(new)) if differs(&old, &new) => Node { listed: old.listed, ..new },
                (Some(node), _) | (None, Some(node)) => node,
                (None, None) => return Err(Error::new(format!("git did not check out {path:?}"))),
            };
            work_tree.make_dirs(path::split(path).0, &like).insert(Node { flags: SOURCE, ..node });
        }
        settle_dirs(work_tree, b"", &old);
        for (entry, path) in state.entries_mut_with_paths() {
            entry.stat = work_tree.find(path).map(|it| git_stat(&it.stat)).unwrap_or_default();
        }
        found.repository = Arc::new(repository.at_revision(commit, state));
        Ok(submodules)
    }
}

/// Moves the source files out of a directory, but for those of the repositories at `inner`.
fn take_source(dir: &mut Node, at: &[u8], inner: &[&[u8]], taken: &mut BTreeMap<BString, Node>) {
    let files = dir.children.extract_if(.., |it| it.is_source() && !it.stat.is_dir());
    taken.extend(files.map(|node| (path::join(at, &node.name), node)));
    for child in dir.children.iter_mut().filter(|it| it.is_source()) {
        let path = path::join(at, &child.name);
        if !inner.contains(&&path[..]) {
            take_source(child, &path, inner, taken);
        }
    }
}

/// Marks the directories that hold source now, and drops those that only held files which are `gone`.
fn settle_dirs(dir: &mut Node, at: &[u8], gone: &BTreeMap<BString, Node>) {
    dir.children.retain_mut(|child| {
        if !child.stat.is_dir() {
            return true;
        }
        let inside = BString::from([&path::join(at, &child.name)[..], b"/"].concat());
        settle_dirs(child, &inside[..inside.len() - 1], gone);
        if child.children.iter().any(Node::is_source) {
            child.flags |= SOURCE;
        }
        let next = gone.range(inside.clone()..).next();
        !child.children.is_empty() || next.is_none_or(|(path, _)| !path.starts_with(&inside))
    });
}
