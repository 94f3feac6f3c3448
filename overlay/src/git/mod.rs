//! Reading git repositories: which paths are source, where HEAD is, and how files are cleaned.

pub(crate) mod clean;
mod command;
mod ignore;
pub(crate) mod notes;
pub(crate) mod reftable;
pub(crate) mod repository;

use std::path::{Path, PathBuf};

pub use clean::{ATTRIBUTES, Cleaner};
pub use command::run;
pub use ignore::Rules;
pub(crate) use notes::Notes;
pub use repository::Repository;
pub(crate) use repository::Tracked;

/// The work tree that holds `dir`.
pub fn discover(dir: &Path) -> Option<PathBuf> {
    let is_git = |git: PathBuf| git.is_file() || git.join("HEAD").exists();
    dir.ancestors().find(|dir| is_git(dir.join(".git"))).map(Path::to_owned)
}
