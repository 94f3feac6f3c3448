//! The paths outside the workspace at which a task's namespace shows something of the task's own.

use std::path::{Path, PathBuf};

use crate::places::resolved;
use crate::sandbox::Sandbox;
use crate::scratch;

#[derive(Debug, Default, Clone)]
pub(crate) struct Substitutes {
    /// What is shown and where, in the order of mounting. Both exist.
    pub binds: Vec<(PathBuf, PathBuf)>,
    pub copied_on_write: Vec<CopyOnWrite>,
}

/// A directory whose changes only the task sees.
#[derive(Debug, Clone)]
pub(crate) struct CopyOnWrite {
    pub path: PathBuf,
    /// Holds the changes, from one command to the next.
    pub upper: PathBuf,
    /// For this command alone.
    pub work: PathBuf,
    /// A file in it that the task does not inherit.
    pub without: Option<&'static str>,
}

impl Substitutes {
    /// Passes over what is no directory, and what the view or an earlier call covers.
    pub fn copy_on_write(&mut self, sandbox: &Sandbox, path: &Path, without: Option<&'static str>) {
        let path = resolved(path);
        let is_covered = self.copied_on_write.iter().any(|it| path.starts_with(&it.path));
        if path.is_absolute() && path.is_dir() && !is_covered && !sandbox.overlaps(&path) {
            let upper = own_copy(sandbox, &path);
            let work = upper.with_extension(format!("work-{}", std::process::id()));
            self.copied_on_write.push(CopyOnWrite { path, upper, work, without });
        }
    }
}

/// Where the task keeps what stands in for `path`.
pub(crate) fn own_copy(sandbox: &Sandbox, path: &Path) -> PathBuf {
    sandbox.scratch.join("outside").join(scratch::key(path))
}
