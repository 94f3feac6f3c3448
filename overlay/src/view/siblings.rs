//! Makes `../sibling` lead from a view to where it leads from the workspace.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::{Context, Result};

/// Puts a symlink next to `view` for each neighbour of `workspace` whose name is free there.
/// Call it once the view's directory exists. `.git` is left out: git would take it for the view's.
pub fn link_siblings(view: &Path, workspace: &Path) -> Result<()> {
    let (Some(beside), Some(parent)) = (view.parent(), workspace.parent()) else { return Ok(()) };
    // A parent that cannot be listed, such as a shared `/home`, has no neighbours to offer.
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name() == ".git" || entry.path() == workspace {
            continue;
        }
        let link = beside.join(entry.file_name());
        match symlink(entry.path(), &link) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => result.at("create", &link)?,
        }
    }
    Ok(())
}
