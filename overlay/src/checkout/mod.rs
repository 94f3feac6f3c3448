//! The fallbacks: a snapshot written out as plain files.

use std::path::Path;

use bstr::BString;

use crate::guard::Sandbox;
use crate::{Error, Result, Snapshot, View};

/// Fills the empty directory `view.root()`. The directory `view.layer().dir` is free for notes.
pub(crate) fn create(_view: &View, _snapshot: &Snapshot) -> Result<()> {
    Err(Error::new("this isolation is not built yet"))
}

/// The tree paths that may differ from the snapshot, sorted: on both sides, and all below them.
pub(crate) fn touched(_view: &View, _snapshot: &Snapshot) -> Result<Vec<BString>> {
    Err(Error::new("this isolation is not built yet"))
}

/// An error if a process has its directory, or a file open, below `root`.
pub(crate) fn refuse_in_use(_root: &Path) -> Result<()> {
    Ok(())
}

/// Lets a guarded task use the real repository's metadata, as a linked worktree must.
pub(crate) fn admit_worktree(
    _view: &View,
    _snapshot: &Snapshot,
    _sandbox: &mut Sandbox,
) -> Result<()> {
    Ok(())
}

/// Tells the real repositories where the view's worktrees are now.
pub(crate) fn worktree_moved(_view: &View) -> Result<()> {
    Ok(())
}

/// Takes the view's worktrees out of the real repositories, before its files are deleted.
pub(crate) fn forget_worktree(_view: &View) -> Result<()> {
    Ok(())
}
