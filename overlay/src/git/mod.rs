//! What a pin and a freeze need of git: which paths are source, and private metadata for views.

mod clean;
mod command;
mod commit;
mod config;
mod evidence;
mod ignore;
mod index;
mod metadata;
mod monitor;
mod notes;
mod objects;
mod reftable;
mod repository;
mod stage;
mod trees;

use std::path::{Path, PathBuf};

use bstr::BString;
use serde::{Deserialize, Serialize};

pub use clean::{ATTRIBUTES, Cleaner};
pub use command::run;
pub use evidence::{moved_submodules, reverted, save_commits};
pub use ignore::Rules;
pub(crate) use index::restat;
pub(crate) use monitor::{forget_located, locate, without_monitor};
pub(crate) use notes::Notes;
pub use repository::Repository;
pub(crate) use repository::Tracked;
pub use stage::{commit_prior, keep_as_source};

use crate::{Hash, path};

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
    /// The commit that a view starts on: the synthetic one, or else the real HEAD.
    pub start: Option<String>,
    #[serde(with = "path::os_text")]
    pub(crate) git_dir: PathBuf,
    /// What the linked worktrees of the repository share. For the main one, `git_dir`.
    #[serde(with = "path::os_text")]
    pub(crate) common_dir: PathBuf,
    sha256: bool,
    pub(crate) reftable: bool,
    has_submodules: bool,
    /// The hash of all that the synthetic commit and the index were made from.
    inputs: Hash,
    git: command::Installed,
    location: Option<monitor::Location>,
}

impl Pinned {
    /// Its real git directories.
    pub fn git_dirs(&self) -> Vec<PathBuf> {
        let own = (!self.git_dir.starts_with(&self.common_dir)).then_some(&self.git_dir);
        own.into_iter().chain([&self.common_dir]).cloned().collect()
    }

    pub(crate) fn ids(&self) -> gix::hash::Kind {
        if self.sha256 { gix::hash::Kind::Sha256 } else { gix::hash::Kind::Sha1 }
    }

    /// The tree path of something in its private metadata.
    pub(crate) fn private(&self, path: impl AsRef<[u8]>) -> BString {
        path::join(&path::join(&self.root, b".git"), path.as_ref())
    }
}

/// The work tree that holds `dir`.
pub fn discover(dir: &Path) -> Option<PathBuf> {
    let is_git = |git: PathBuf| git.is_file() || git.join("HEAD").exists();
    dir.ancestors().find(|dir| is_git(dir.join(".git"))).map(Path::to_owned)
}
