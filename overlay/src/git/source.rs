//! Which paths are source: those that git tracks, or would offer to. Pin and freeze both ask here,
//! a directory at a time.

use std::sync::Arc;

use super::ignore::IgnoreRules;
use super::repository::{Repository, TrackedRange};
use crate::{Result, path};

/// What decides for the names in one directory. By default nothing in it is source.
#[derive(Clone, Default)]
pub struct SourceRules {
    /// The innermost repository.
    repository: Option<Arc<Repository>>,
    rules: IgnoreRules,
    /// Of the directory itself.
    standing: Standing,
}

/// How one path stands with git.
#[derive(Clone, Default)]
pub struct Standing {
    /// A rule matches it, or a directory above it.
    pub ignored: bool,
    /// The index holds it, or something below it.
    pub tracked: bool,
    below: TrackedRange,
}

impl Standing {
    /// For a directory, whether it can hold source.
    pub fn is_source(&self) -> bool {
        self.tracked || !self.ignored
    }

    /// Whether the index holds this very path, which for a directory makes it a submodule.
    pub fn is_entry(&self) -> bool {
        self.tracked && self.below.is_empty()
    }

    pub fn never_source() -> Self {
        Self { ignored: true, tracked: false, below: TrackedRange::none() }
    }
}

impl SourceRules {
    /// For the top of a work tree. `rules` are those from outside it. Without `read_index`,
    /// nothing counts as tracked.
    pub fn new(repository: Arc<Repository>, rules: IgnoreRules, read_index: bool) -> Self {
        let below = if read_index { TrackedRange::default() } else { TrackedRange::none() };
        Self {
            repository: Some(repository),
            rules,
            standing: Standing { below, ..Standing::default() },
        }
    }

    pub fn repository(&self) -> Option<&Arc<Repository>> {
        self.repository.as_ref()
    }

    pub fn standing(&self) -> &Standing {
        &self.standing
    }

    /// Whether anything in this directory can be source, a repository's files among them.
    pub fn admits_source(&self) -> bool {
        self.repository.is_some() && self.standing.is_source()
    }

    /// Adds the directory's own ignore file, which is read only if it can matter.
    pub fn add_ignore_file(&mut self, dir: &[u8], read: impl FnOnce() -> Vec<u8>) {
        if self.repository.is_some() && !self.standing.ignored {
            self.rules = self.rules.with(dir, &read());
        }
    }

    /// How a path in this directory stands.
    pub fn judge(&self, tree_path: &[u8], is_dir: bool) -> Result<Standing> {
        let name = path::split(tree_path).1;
        let repository = self.repository.as_ref().filter(|_| self.standing.is_source());
        let Some(repository) = repository.filter(|_| !name.eq_ignore_ascii_case(b".git")) else {
            return Ok(Standing::never_source());
        };
        let (tracked, below) = repository.find(&self.standing.below, name)?;
        let ignored = (is_dir || !tracked)
            && (self.standing.ignored || self.rules.ignores(tree_path, is_dir));
        Ok(Standing { ignored, tracked, below })
    }

    /// The rules in a subdirectory, before its own ignore file.
    #[must_use]
    pub fn enter(&self, standing: Standing) -> Self {
        Self { repository: self.repository.clone(), rules: self.rules.clone(), standing }
    }
}
