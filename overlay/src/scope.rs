//! Which repositories a snapshot covers, and where each lies in its tree.
//!
//! A snapshot is one tree, rooted at `base`. That is the workspace itself, unless a declared
//! repository lies outside it: then it is their common ancestor, so that relative paths between
//! them work in a view. A *tree path* is relative to `base`.

use std::path::{Path, PathBuf};

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::path::{self, ROOT_REPOSITORY, as_bytes, as_path, below};
use crate::{Error, Hash, RepoPath, Result};

/// The tree path that holds the pinned directories which lie elsewhere, such as a virtualenv. Only
/// an overlay has it, and does not list it.
pub(crate) const OUTSIDE: &str = ".iop-outside";

/// The tree path of such a directory.
pub fn outside_path(real: &Path) -> BString {
    format!("{OUTSIDE}/{}", &Hash::of(as_bytes(real)).to_string()[..16]).into()
}

pub fn is_outside(tree_path: &[u8]) -> bool {
    below(OUTSIDE.as_bytes(), tree_path).is_some()
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    #[default]
    Write,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScopedRepository {
    pub id: String,
    /// A tree path.
    #[serde(with = "path::text")]
    pub root: BString,
    pub access: Access,
    /// Runs in this repository, in each new view.
    pub setup: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    #[serde(with = "path::os_text")]
    pub base: PathBuf,
    /// A tree path.
    #[serde(with = "path::text")]
    pub workspace: BString,
    /// In landing order.
    pub repositories: Vec<ScopedRepository>,
}

impl Scope {
    /// A workspace that declares no repository.
    pub fn single(workspace: &Path) -> Self {
        let root = ScopedRepository {
            id: ROOT_REPOSITORY.into(),
            root: as_bytes(workspace).into(),
            access: Access::Write,
            setup: None,
        };
        Self::new(workspace, vec![root])
    }

    /// The workspace and each repository's `root` are given as canonical absolute paths.
    pub fn new(workspace: &Path, mut repositories: Vec<ScopedRepository>) -> Self {
        let holds_all =
            |dir: &&Path| repositories.iter().all(|it| as_path(&it.root).starts_with(dir));
        let base = workspace.ancestors().find(holds_all).unwrap_or(workspace).to_owned();
        let relative = |path: &Path| as_bytes(path.strip_prefix(&base).unwrap_or(path)).to_owned();
        for repository in &mut repositories {
            repository.root = relative(as_path(&repository.root));
        }
        Self { workspace: relative(workspace), base, repositories }
    }

    /// The same scope after the workspace has moved, with the repositories around it.
    #[must_use]
    pub fn moved_to(&self, workspace: &Path) -> Self {
        let base = workspace.ancestors().nth(path::names(&self.workspace).count());
        Self { base: base.unwrap_or(&self.base).into(), ..self.clone() }
    }

    pub fn repository(&self, id: &str) -> Result<&ScopedRepository> {
        self.repositories.iter().find(|repository| repository.id == id).ok_or_else(|| {
            Error::usage(format!("repository {id:?} is not declared"))
                .hint("`iop-agent repos` lists those that are")
        })
    }

    /// The innermost declared repository that holds a tree path, and the path there.
    pub fn locate(&self, tree_path: &[u8]) -> Option<RepoPath> {
        let holders =
            self.repositories.iter().filter_map(|it| Some((it, below(&it.root, tree_path)?)));
        let (repository, path) = holders.min_by_key(|(_, path)| path.len())?;
        Some(RepoPath::new(&repository.id, path))
    }

    pub fn tree_path(&self, at: &RepoPath) -> Result<BString> {
        Ok(path::join(&self.repository(&at.repository)?.root, &at.path))
    }

    /// A place as seen from the workspace, with `..` for a repository outside it.
    pub fn workspace_path(&self, at: &RepoPath) -> Result<BString> {
        Ok(self.seen_from_workspace(&self.tree_path(at)?))
    }

    /// A tree path as seen from the workspace.
    pub fn seen_from_workspace(&self, tree_path: &[u8]) -> BString {
        let dirs = [&self.workspace[..]].into_iter().chain(path::ancestors(&self.workspace));
        let mut found = dirs.enumerate().filter_map(|(up, dir)| Some((up, below(dir, tree_path)?)));
        let (up, rest) = found.next().unwrap_or((0, tree_path));
        path::join(vec![".."; up].join("/").as_bytes(), rest)
    }

    /// The tree path of a path that is relative to the workspace.
    pub fn resolve(&self, relative: &[u8]) -> BString {
        path::names(relative).fold(self.workspace.clone(), |dir, name| match name {
            b"." => dir,
            b".." => path::split(&dir).0.into(),
            _ => path::join(&dir, name),
        })
    }

    /// Where a tree path is on the real disk.
    pub fn real(&self, tree_path: &[u8]) -> PathBuf {
        path::under(&self.base, tree_path)
    }

    /// Each repository's id and real work tree, in landing order.
    pub fn roots(&self) -> Vec<(String, PathBuf)> {
        self.repositories.iter().map(|it| (it.id.clone(), self.real(&it.root))).collect()
    }

    /// The trees that are pinned whole: the workspace, and the repositories outside it.
    pub fn outermost(&self) -> Vec<&[u8]> {
        let mut roots: Vec<&[u8]> = self.repositories.iter().map(|it| &it.root[..]).collect();
        roots.push(&self.workspace);
        roots.sort_unstable();
        roots.dedup();
        let nested = |root: &[u8]| roots.iter().any(|it| *it != root && below(it, root).is_some());
        roots.iter().copied().filter(|root| !nested(root)).collect()
    }
}
