//! A place of the user's own in a directory that all users share.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

/// `iop-UID` in `shared`, made if it is missing. One that another user has made or can enter is refused.
pub fn own_directory_in(shared: &str) -> io::Result<PathBuf> {
    let uid = rustix::process::geteuid().as_raw();
    let path = fs::canonicalize(shared)?.join(format!("iop-{uid}"));
    // Whether it was made now or earlier, the check decides.
    let _ = DirBuilder::new().mode(0o700).create(&path);
    let found = fs::symlink_metadata(&path)?;
    if found.is_dir() && found.uid() == uid && found.mode() & 0o077 == 0 {
        return Ok(path);
    }
    let cause = format!("{} is not yours alone", path.display());
    Err(io::Error::new(io::ErrorKind::PermissionDenied, cause))
}
