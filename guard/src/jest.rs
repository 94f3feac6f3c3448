//! Jest keeps its cache in `TMPDIR`. With its own, a task would compile every file again.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::Path;

use rustix::process::getuid;

/// Links the user's cache into a task's `tmp`. Jest names what it compiled after the content, and
/// writes it atomically, so tasks can share it.
pub(crate) fn share_cache(project: &Path, tmp: &Path) {
    let uid = getuid().as_raw();
    let digits = std::iter::successors(Some(uid), |it| Some(it / 36).filter(|it| *it > 0));
    let mut digits = Vec::from_iter(digits.filter_map(|it| char::from_digit(it % 36, 36)));
    digits.reverse();
    let name = format!("jest_{}", String::from_iter(digits));
    let cache = std::env::temp_dir().join(&name);
    if project.join("node_modules/jest").exists() {
        let _ = DirBuilder::new().mode(0o700).create(&cache);
    }
    // Without the link, jest is only slower.
    if fs::symlink_metadata(&cache).is_ok_and(|it| it.is_dir() && it.uid() == uid) {
        let _ = symlink(&cache, tmp.join(name));
    }
}
