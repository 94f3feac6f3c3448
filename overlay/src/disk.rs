//! Measuring and freeing disk space.

use std::fs::{self, DirEntry};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use crate::{Context, Result, State};

/// What a state directory keeps back, so that the commands which free space can record that.
const BALLAST: u64 = 512 << 10;

/// The bytes that can still be written on a directory's disk.
pub fn free_space(dir: &Path) -> u64 {
    rustix::fs::statvfs(dir).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Sets some space aside, unless that is done or there is little.
pub fn take_ballast(state: &State) {
    let path = state.dir.join("ballast.bin");
    if !path.exists()
        && free_space(&state.dir) > 4 * BALLAST
        && let Ok(file) = fs::File::create_new(path)
    {
        let _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, BALLAST);
    }
}

/// Gives that space back if the disk is full. For a command that is about to free more.
pub fn drop_ballast(state: &State) {
    if free_space(&state.dir) < BALLAST {
        let _ = fs::remove_file(state.dir.join("ballast.bin"));
    }
}

/// None, for a directory that has not been made yet.
pub(crate) fn entries(dir: &Path) -> Result<Vec<DirEntry>> {
    match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => Ok(entries.at("list", dir)?.flatten().collect()),
    }
}

pub(crate) fn is_older(path: &Path, age: Duration) -> bool {
    let modified = path.symlink_metadata().and_then(|it| it.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed >= age))
}

/// The bytes that deleting a file or a directory would free. Do not give it a mounted view.
pub fn disk_use(path: &Path) -> u64 {
    let Ok(metadata) = path.symlink_metadata() else { return 0 };
    let below = if metadata.is_dir() { entries(path).unwrap_or_default() } else { Vec::new() };
    let own = if metadata.is_dir() || metadata.nlink() == 1 { metadata.blocks() * 512 } else { 0 };
    own + below.iter().map(|entry| disk_use(&entry.path())).sum::<u64>()
}

/// `rm -rf`, also of read-only directories, such as Go's module cache has.
pub fn remove_tree(dir: &Path) -> Result<()> {
    fn make_writable(dir: &Path) {
        let _ = rustix::fs::chmod(dir, rustix::fs::Mode::RWXU);
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        let dirs = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        dirs.for_each(|entry| make_writable(&entry.path()));
    }
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::NotADirectory => {
            fs::remove_file(dir).at("remove", dir)
        }
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            make_writable(dir);
            fs::remove_dir_all(dir).at("remove", dir)
        }
        removed => removed.at("remove", dir),
    }
}
