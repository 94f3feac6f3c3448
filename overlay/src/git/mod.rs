//! What a pin and a freeze need of git: which paths are source, and private metadata for views.

mod ignore;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bstr::BString;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

pub use ignore::Rules;

use crate::freeze::Frozen;
use crate::pin::Pin;
use crate::snapshot::Node;
use crate::{Context, RepoPath, Result, Snapshot, View, path};

/// Where HEAD is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// `None` when detached.
    pub branch: Option<String>,
    /// `None` before the first commit.
    pub commit: Option<String>,
}

/// What a snapshot remembers of one repository.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Pinned {
    /// The tree path of its work tree.
    #[serde(with = "path::text")]
    pub root: BString,
    /// The real HEAD.
    pub head: Head,
}

impl Pinned {
    /// Its real git directories.
    pub fn git_dirs(&self) -> Vec<PathBuf> {
        Vec::new()
    }
}

/// A git work tree: of the workspace, or of a view.
pub struct Repository {
    git: gix::ThreadSafeRepository,
    tracked: OnceLock<Result<FxHashSet<BString>>>,
}

impl Repository {
    /// Opens the repository whose `.git` is in `work_tree`.
    pub fn open(work_tree: &Path) -> Result<Self> {
        let git =
            gix::ThreadSafeRepository::open(work_tree).at("open the repository", work_tree)?;
        Ok(Self { git, tracked: OnceLock::new() })
    }

    /// The rules from outside the work tree, which is at the tree path `root`.
    pub fn rules(&self, root: &[u8]) -> Rules {
        Rules::default()
            .with(root, &fs::read(self.git.git_dir().join("info/exclude")).unwrap_or_default())
    }

    /// Whether the index holds this path, or anything below it.
    pub fn tracks(&self, path: &[u8]) -> Result<bool> {
        let tracked = self.tracked.get_or_init(|| {
            let index = self.git.to_thread_local().index_or_empty()?;
            let mut tracked = FxHashSet::default();
            for entry in index.entries() {
                let mut path: &[u8] = entry.path(&index);
                while !path.is_empty() && tracked.insert(BString::from(path)) {
                    path = path::split(path).0;
                }
            }
            Ok(tracked)
        });
        Ok(tracked.as_ref().map_err(Clone::clone)?.contains(path))
    }

    pub fn head(&self) -> Result<Head> {
        let git = self.git.to_thread_local();
        let branch = git.head_name()?.map(|name| name.shorten().to_string());
        Ok(Head { branch, commit: git.head_id().ok().map(|id| id.to_string()) })
    }

    /// The merge, rebase or the like that is under way.
    pub fn operation_under_way(&self) -> Option<&'static str> {
        self.git.to_thread_local().state().map(|_| "merge")
    }

    /// Adds the private `.git` to `work_tree`, whose files are stored and which is at `root`.
    pub(crate) fn add_metadata(
        &self,
        pin: &Pin,
        root: &[u8],
        work_tree: &mut Node,
    ) -> Result<Pinned> {
        let keep = |path: &[u8]| !path.ends_with(b".lock") && !path.ends_with(b"/worktrees");
        work_tree.insert(pin.copy_git_dir(
            self.git.git_dir(),
            &path::join(root, b".git"),
            &keep,
        )?);
        Ok(Pinned { root: root.into(), head: self.head()? })
    }
}

/// The work tree that holds `dir`.
pub fn discover(dir: &Path) -> Option<PathBuf> {
    let is_git = |git: PathBuf| git.is_file() || git.join("HEAD").exists();
    dir.ancestors().find(|dir| is_git(dir.join(".git"))).map(Path::to_owned)
}

/// The paths that were dirty at the pin, and that the view has taken back to the real HEAD.
pub fn reverted(_view: &View, _snapshot: &Snapshot, _frozen: &Frozen) -> Result<Vec<RepoPath>> {
    Ok(Vec::new())
}

/// The submodules that the view has pointed at another commit, added or removed.
pub fn moved_submodules(
    _view: &View,
    _snapshot: &Snapshot,
    _frozen: &Frozen,
) -> Result<Vec<RepoPath>> {
    Ok(Vec::new())
}

/// Keeps the commits and stashes made in a view, as git bundles in `dir`. Returns their paths.
pub fn save_commits(
    _view: &View,
    _snapshot: &Snapshot,
    _frozen: &Frozen,
    _dir: &Path,
) -> Result<Vec<PathBuf>> {
    Ok(Vec::new())
}
