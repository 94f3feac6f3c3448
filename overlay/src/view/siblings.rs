//! Makes `../sibling` lead from a view to where it leads from the workspace.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::{Context, Result};

/// Puts a symlink next to `view` for each neighbour of `workspace` whose name is free there.
/// `.git` is left out: git would take it for the view's. All views share the symlinks in `models`,
/// because a hard link costs far less to make and to delete than a file does.
pub fn link_siblings(view: &Path, workspace: &Path, models: &Path) -> Result<()> {
    let (Some(beside), Some(parent)) = (view.parent(), workspace.parent()) else { return Ok(()) };
    // A parent that cannot be listed, such as a shared `/home`, has no neighbours to offer.
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name() == ".git" || entry.path() == workspace {
            continue;
        }
        let [link, model] = [beside, models].map(|dir| dir.join(entry.file_name()));
        if model.read_link().ok() != Some(entry.path()) {
            let _ =
                (fs::create_dir(models), fs::remove_file(&model), symlink(entry.path(), &model));
        }
        match fs::hard_link(&model, &link).or_else(|_| symlink(entry.path(), &link)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => result.at("create", &link)?,
        }
    }
    Ok(())
}
