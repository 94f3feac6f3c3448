//! Makes a view safe for commands that run in it without the guard.
//!
//! To those, the workspace's path is the real tree. A virtualenv or a build directory that was made
//! there holds that path, and would test or build the user's source in place of the task's.

use bstr::BString;
use iop_overlay::{Result, Snapshot, View, disk, path, scope};

use crate::task::Task;

/// What marks the top of such a directory.
const MARKS: [&str; 5] =
    ["pyvenv.cfg", "conda-meta", "CMakeCache.txt", "meson-private", "config.status"];
/// What a build among the source files has beside its mark.
const GENERATED: [&str; 3] = ["Makefile", "build.ninja", "CMakeFiles"];

/// Removes from a new view of an unguarded task the ignored directories that hold that path.
/// The `grafted` ones are the task's own already.
pub fn untie(task: &Task, view: &View, snapshot: &Snapshot, grafted: &[BString]) -> Result<()> {
    if !task.spec.unguarded {
        return Ok(());
    }
    let is_ignored = |tree_path: &[u8]| {
        snapshot.find(tree_path).is_some_and(|it| !snapshot.entry(it).is_source())
    };
    let mut tied = Vec::<BString>::new();
    for (index, entry) in (0..).zip(snapshot.entries()) {
        if entry.is_source() || !MARKS.iter().any(|mark| snapshot.name(entry) == mark.as_bytes()) {
            continue;
        }
        let mark = snapshot.tree_path(index);
        let dir = path::split(&mark).0;
        if scope::is_outside(dir) {
            continue;
        } else if !dir.is_empty() && is_ignored(dir) {
            tied.push(dir.into());
        } else {
            let beside = GENERATED.iter().map(|name| path::join(dir, name.as_bytes()));
            tied.extend(beside.filter(|it| is_ignored(it)).chain([mark.clone()]));
        }
    }
    tied.retain(|it| grafted.iter().all(|root| path::below(root, it).is_none()));
    for real in tied.iter().map(|it| path::under(&view.root(), it)) {
        match real.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => disk::remove_tree(&real)?,
            Ok(_) => std::fs::remove_file(&real)?,
            Err(_) => {}
        }
    }
    tracing::debug!(?tied, "left out of an unguarded view");
    Ok(())
}
