//! A short name for a task's scratch directory, because a unix socket's path has 108 bytes at most.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use iop_base::path::as_bytes;
use iop_base::{Context, Result};

/// A path of up to this many bytes leaves room enough for sockets.
const SHORT: usize = 32;
/// The extension of a [`mount_point`].
const MOUNT_POINT: &str = "d";

/// Sixteen characters that stand for the task, on the whole machine.
pub(crate) fn key(scratch: &Path) -> String {
    blake3::hash(as_bytes(scratch)).to_hex()[..16].into()
}

/// A path to `scratch` that is the same for each command of the task and works outside the guard
/// too. It is `scratch` itself if that is short, or if `/tmp` has no safe place for a link.
pub(crate) fn short_name(scratch: &Path) -> PathBuf {
    let link = (as_bytes(scratch).len() > SHORT).then(|| link(scratch).ok());
    link.flatten().unwrap_or_else(|| scratch.into())
}

fn link(scratch: &Path) -> io::Result<PathBuf> {
    let links = private_directory()?;
    let link = links.join(key(scratch));
    // A relative link still resolves while a nested sandbox builds its new root.
    let up = links.iter().skip(1).map(|_| "..".as_ref());
    let target: PathBuf = up.chain(scratch.iter().skip(1)).collect();
    match symlink(&target, &link) {
        Err(error) if fs::read_link(&link)? != target => Err(error),
        _ => Ok(link),
    }
}

/// A directory beside the link `short`, on which a namespace is to show the scratch directory. Its
/// `tmp` is then reached through no symlink, as tests expect that compare a path with its real one.
/// Outside the namespace, `tmp` in it is a link.
pub(crate) fn mount_point(short: &Path) -> io::Result<PathBuf> {
    let point = short.with_extension(MOUNT_POINT);
    let _ = fs::create_dir(&point);
    if !point.symlink_metadata()?.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    let target = Path::new("..").join(short.file_name().unwrap_or_default()).join("tmp");
    match symlink(target, point.join("tmp")) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(point),
    }
}

fn remove_link(link: &Path) {
    let point = link.with_extension(MOUNT_POINT);
    if !point.is_symlink() {
        let _ = fs::remove_file(point.join("tmp")).and_then(|()| fs::remove_dir(point));
    }
    let _ = fs::remove_file(link);
}

/// This user's place for what all their workspaces share. It lasts until the machine restarts.
pub(crate) fn private_directory() -> io::Result<PathBuf> {
    iop_base::own_directory_in("/tmp")
}

/// Writes a private file that always gets this same text. Other commands of the task may be reading
/// or writing it too, so it is never truncated.
pub(crate) fn write_once(path: &Path, text: &[u8]) -> Result<()> {
    if path.metadata().is_ok_and(|it| it.len() == text.len() as u64) {
        return Ok(());
    }
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(text)).at("write", path)
}

/// Removes the link to a scratch directory that is being deleted.
pub fn unlink(scratch: &Path) {
    let _ = private_directory().map(|links| remove_link(&links.join(key(scratch))));
}

/// Removes the links into state that is gone. A missing scratch directory is no sign of that: this
/// may be running inside a task, where those of other tasks are hidden.
pub fn sweep() {
    let Ok(links) = private_directory() else { return };
    for link in fs::read_dir(&links).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let Ok(target) = fs::read_link(&link) else { continue };
        let state = target.ancestors().nth(2).map(|state| links.join(state));
        if state.is_some_and(|state| matches!(state.try_exists(), Ok(false))) {
            remove_link(&link);
        }
    }
}
