//! The mount point. Whatever were written there while the view is not mounted, the next mount would
//! hide. So such a write fails, or else the mount does.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::path::{as_bytes, printable};
use crate::{Context, Error, Result, disk};

/// Where the symlink leads that stands in for an unmounted view. Nobody can make anything there.
const NOWHERE: &str = "/dev/null/not mounted; run iop-agent task mount";

/// Makes the empty directory to mount on.
pub(super) fn prepare(point: &Path) -> Result<()> {
    clear(point)?;
    fs::create_dir(point).at("create", point)
}

/// Closes the directory under a mount to writers, for when a reboot or `umount` lays it bare.
pub(super) fn close(covered: &File) {
    let _ = covered.set_permissions(Permissions::from_mode(0o500));
}

/// Takes a view that was just unmounted out of every task's namespace, by removing its mount point.
/// **Call this after each unmount, before waiting for the server to exit.**
///
/// A namespace starts with a copy of every mount, and an ordinary user cannot unmount those. The
/// host's unmount reaches them only where mounts are shared, as under systemd and not in Docker.
/// Removing the mount point detaches them everywhere.
pub(super) fn release(point: &Path) -> Result<()> {
    if !point.is_symlink() {
        clear(point)?;
        // It fails on a full disk, and where the view is gone.
        let _ = symlink(NOWHERE, point);
    }
    Ok(())
}

fn clear(point: &Path) -> Result<()> {
    let removed = if point.is_symlink() { fs::remove_file(point) } else { fs::remove_dir(point) };
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
            let _ = fs::set_permissions(point, Permissions::from_mode(0o700));
            let paths = disk::entries(point)?.into_iter().take(5).map(|entry| entry.path());
            let paths = Vec::from_iter(paths.map(|it| printable(as_bytes(&it)))).join(", ");
            Err(Error::new(format!("written while the view was not mounted: {paths}"))
                .hint("move that away, run this again, and then copy it into the view"))
        }
        removed => removed.at("remove", point),
    }
}
