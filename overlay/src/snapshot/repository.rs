//! What a snapshot remembers of each git repository in it.

use std::path::PathBuf;

use bstr::BString;
use serde::{Deserialize, Serialize};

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
    /// It has no source: it is in an ignored directory, or another checkout of a repository around it.
    #[serde(default)]
    pub ignored: bool,
    pub(crate) sha256: bool,
    pub(crate) reftable: bool,
    pub(crate) has_submodules: bool,
    /// The hash of all that the synthetic commit and the index were made from.
    pub(crate) inputs: Hash,
    pub(crate) git: InstalledGit,
    pub(crate) location: Option<CacheLocation>,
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

/// The git on `PATH`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct InstalledGit {
    /// The program's inode and ctime.
    pub(crate) file: (u64, i64),
    pub can_monitor: bool,
}

/// Where an index has room for its work tree's path.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CacheLocation {
    pub(crate) offset: usize,
    /// The state of the checksum there, so that a view hashes only the rest.
    pub(crate) checksum: String,
}
