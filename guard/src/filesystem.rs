//! Tries the two system calls that a landing cannot do without.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags, RenameFlags, ResolveFlags, openat2, renameat_with};

use iop_base::{Context, Error, Result};

/// Fails if the filesystem of `directory` cannot exchange two files, or lacks `openat2`. It takes a
/// few system calls, and leaves nothing. Where nothing can be written there is nothing to try: the
/// write that matters will fail by itself.
pub fn try_filesystem(directory: &Path) -> Result<()> {
    // Watchers and build tools pay no heed to what happens in `.git`.
    let device = |path: &Path| path.metadata().ok().filter(|it| it.is_dir()).map(|it| it.dev());
    let git = Some(directory.join(".git")).filter(|it| device(it) == device(directory));
    let place = git.as_deref().unwrap_or(directory);
    let Ok(trial) = tempfile::Builder::new().prefix(".iop-trial-").tempdir_in(place) else {
        return Ok(());
    };
    // The first keeps a pin that runs meanwhile from taking the others for source.
    let files = [(".gitignore", "*"), ("a", "a"), ("b", "b")];
    if files.iter().any(|(name, text)| fs::write(trial.path().join(name), text).is_err()) {
        return Ok(());
    }
    attempt(trial.path())
        .context(|| format!("the filesystem of {} will not do", directory.display()))
        .map_err(|error| {
            error.hint(
            "keep the workspace and IOP_STATE_DIR on a Linux filesystem such as ext4, XFS, Btrfs \
             or ZFS 2.2: in WSL not below /mnt/c, in Docker Desktop on a volume, and not on \
             ecryptfs or under gVisor",
        )
        })
}

fn attempt(trial: &Path) -> Result<()> {
    let directory = File::open(trial)?;
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    openat2(&directory, "a", OFlags::CLOEXEC, Mode::empty(), resolve)
        .context(|| "openat2 fails")?;
    renameat_with(&directory, "a", &directory, "b", RenameFlags::EXCHANGE)
        .context(|| "RENAME_EXCHANGE fails")?;
    match ["a", "b"].map(|name| fs::read_to_string(trial.join(name)).unwrap_or_default())
        == ["b", "a"]
    {
        true => Ok(()),
        false => Err(Error::new("RENAME_EXCHANGE reports success, and does not exchange")),
    }
}
