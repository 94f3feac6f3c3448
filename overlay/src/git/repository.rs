//! Reading a git repository: its HEAD, its index and its ignore rules.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bstr::ByteSlice;
use gix::ObjectId;
use gix::index::entry::Flags;
use gix::sec::Permission;
use rustix::fs::CWD;

use super::{Rules, reftable};
use crate::path::{self, as_bytes};
use crate::snapshot::Head;
use crate::stat::Stat;
use crate::{Context, Result};

/// In a view's `info/exclude`, the line before one that only keeps `git status` quiet.
pub(crate) const NESTED: &str = "# iop-agent: a nested repository";

/// A git work tree: of the workspace, or of a view.
pub struct Repository {
    git: gix::ThreadSafeRepository,
    pub(crate) work_tree: PathBuf,
    pub(crate) reftable: bool,
    index: OnceLock<Result<Index>>,
}

pub(crate) struct Index {
    pub state: gix::index::State,
    /// Of the file, from before it was read.
    pub stat: Stat,
}

/// The index entries below one directory, so that a walk searches few of them for each name.
#[derive(Clone, Default)]
pub struct Tracked {
    /// `None` is all of them.
    entries: Option<Range<usize>>,
    /// The length of the directory's path, with its slash.
    prefix: usize,
}

impl Tracked {
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.as_ref().is_some_and(Range::is_empty)
    }
}

impl Repository {
    /// Opens the repository whose `.git` is in `work_tree`, whatever `GIT_DIR` and its kin say.
    pub fn open(work_tree: &Path) -> Result<Self> {
        let mut permissions = gix::open::Permissions::all();
        (permissions.config.env, permissions.env.objects) = (false, Permission::Deny);
        let options = gix::open::Options::default().permissions(permissions).open_path_as_is(true);
        let git = gix::ThreadSafeRepository::open_opts(work_tree.join(".git"), options)
            .at("open the repository", work_tree)?;
        let storage = git.to_thread_local().config_snapshot().string("extensions.refStorage");
        let reftable = storage.is_some_and(|storage| storage != "files");
        Ok(Self { git, work_tree: work_tree.into(), reftable, index: OnceLock::new() })
    }

    pub fn local(&self) -> gix::Repository {
        let mut git = self.git.to_thread_local();
        git.clear_namespace();
        git.objects.ignore_replacements = true;
        git
    }

    /// Its own git directory, and the one that it shares with its linked worktrees.
    pub(crate) fn dirs(&self) -> Result<(PathBuf, PathBuf)> {
        let (git, resolve) = (self.local(), |dir: &Path| dir.canonicalize().at("resolve", dir));
        Ok((resolve(git.git_dir())?, resolve(git.common_dir())?))
    }

    /// The text of `core.excludesFile`, if there is such a file.
    pub(crate) fn user_excludes(&self) -> Option<Vec<u8>> {
        let git = self.local();
        let default = || gix::path::env::xdg_config("ignore", &mut |name| std::env::var_os(name));
        let config = git.config_snapshot();
        let path = match config.string("core.excludesFile") {
            Some(_) => config.trusted_path("core.excludesFile").ok()??,
            None => default()?,
        };
        fs::read(self.work_tree.join(path)).ok()
    }

    /// The text of a file in `info/`, or none.
    pub(crate) fn info(&self, name: &str) -> Vec<u8> {
        fs::read(self.local().common_dir().join("info").join(name)).unwrap_or_default()
    }

    /// The rules from outside the work tree, which is at the tree path `root`.
    pub fn rules(&self, root: &[u8]) -> Rules {
        let exclude = self.info("exclude").replace(format!("{NESTED}\n"), "#");
        Rules::default().with(root, &self.user_excludes().unwrap_or_default()).with(root, &exclude)
    }

    pub(crate) fn index(&self) -> Result<&Index> {
        let path = self.git.git_dir().join("index");
        let read = || -> Result<Index> {
            let (git, stat) = (self.local(), Stat::at(CWD, as_bytes(&path)).unwrap_or_default());
            let (ids, options) = (git.object_hash(), Default::default());
            let mut state = gix::index::File::at_or_default(&path, ids, true, options)?.into();
            expand(&git, &mut state)?;
            Ok(Index { state, stat })
        };
        self.index.get_or_init(|| read().at("read", &path)).as_ref().map_err(Clone::clone)
    }

    /// Whether the index holds this path, or anything below it.
    pub fn tracks(&self, path: &[u8]) -> Result<bool> {
        Ok(self.find(&Tracked::default(), path)?.0)
    }

    /// As [`Self::tracks`], for a path in the directory of `within`. Also gives what is below it.
    pub(crate) fn find(&self, within: &Tracked, path: &[u8]) -> Result<(bool, Tracked)> {
        let state = &self.index()?.state;
        let range = within.entries.clone().unwrap_or(0..state.entries().len());
        let entries = &state.entries()[range.clone()];
        let rest = |entry: &gix::index::Entry| &entry.path(state).as_bytes()[within.prefix..];
        let first = entries.partition_point(|entry| rest(entry) < path);
        let exact = entries.get(first).is_some_and(|entry| rest(entry) == path);
        let mut below = first..first;
        if !exact {
            let dir = [path, b"/"].concat();
            below.start = entries.partition_point(|entry| rest(entry) < &dir[..]);
            below.end = below.start
                + entries[below.start..].partition_point(|entry| rest(entry).starts_with(&dir));
        }
        let entries = Some(range.start + below.start..range.start + below.end);
        Ok((
            exact || !below.is_empty(),
            Tracked { entries, prefix: within.prefix + path.len() + 1 },
        ))
    }

    /// The full name of the branch, and the commit.
    pub(crate) fn head_ref(&self) -> Result<(Option<gix::refs::FullName>, Option<ObjectId>)> {
        if self.reftable {
            return reftable::head(&self.work_tree);
        }
        let git = self.local();
        let head = git.head().at("read HEAD in", &self.work_tree)?;
        let commit = match head.id() {
            None if !head.is_unborn() => Some(git.head_id()?),
            id => id,
        };
        Ok((head.referent_name().map(ToOwned::to_owned), commit.map(gix::Id::detach)))
    }

    pub fn head(&self) -> Result<Head> {
        Ok(Head::of(&self.head_ref()?))
    }

    /// The merge, rebase or the like that is under way.
    pub fn operation_under_way(&self) -> Option<&'static str> {
        const MARKS: [(&str, &str); 6] = [
            ("rebase-apply/applying", "am"),
            ("rebase-apply", "rebase"),
            ("rebase-merge", "rebase"),
            ("MERGE_HEAD", "merge"),
            ("CHERRY_PICK_HEAD", "cherry-pick"),
            ("REVERT_HEAD", "revert"),
        ];
        let dir = self.git.git_dir();
        let refs = self.reftable.then(|| reftable::list(&self.work_tree, "*_HEAD").ok()).flatten();
        let is_ref = |mark: &str| refs.iter().flatten().any(|it| it.name == mark);
        let marked = MARKS.iter().find(|(mark, _)| dir.join(mark).exists() || is_ref(mark));
        // Between two commits of a sequence, only its list is left.
        marked.map(|(_, name)| *name).or_else(|| {
            match fs::read(dir.join("sequencer/todo")).ok()?.first()? {
                b'r' => Some("revert"),
                _ => Some("cherry-pick"),
            }
        })
    }
}

impl Head {
    pub(crate) fn of((name, commit): &(Option<gix::refs::FullName>, Option<ObjectId>)) -> Self {
        let branch = name.as_ref().map(|name| name.shorten().to_string());
        Self { branch, commit: commit.map(|id| id.to_string()) }
    }
}

/// Replaces each directory entry of a sparse index with the files in it.
fn expand(git: &gix::Repository, state: &mut gix::index::State) -> Result<()> {
    let sparse = state.entries().iter().filter(|entry| entry.mode.is_sparse());
    let dirs: Vec<_> = sparse.map(|entry| (entry.path(state).to_owned(), entry.id)).collect();
    if dirs.is_empty() {
        return Ok(());
    }
    state.remove_entries(|_, _, entry| entry.mode.is_sparse());
    for (dir, id) in dirs {
        let below = git.index_from_tree(&id)?;
        for entry in below.entries() {
            let path = path::join(dir.trim_end_with(|it| it == '/'), entry.path(&below));
            let flags = Flags::SKIP_WORKTREE | Flags::EXTENDED;
            state.dangerously_push_entry(entry.stat, entry.id, flags, entry.mode, path.as_ref());
        }
    }
    state.sort_entries();
    Ok(())
}
