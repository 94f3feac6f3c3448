//! Small questions about paths, and the user's usual directories.

use std::env;
use std::fs::DirBuilder;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use iop_base::{Context, Result};

/// `path` with its leading `from` replaced by `to`.
pub(crate) fn rebase(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.iter().chain(path.strip_prefix(from).ok()?).collect())
}

pub(crate) fn is_inside(path: &Path, directories: &[PathBuf]) -> bool {
    directories.iter().any(|directory| path.starts_with(directory))
}

/// `path` without symlinks, as far as it exists.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    let known = path.ancestors().find_map(|it| rebase(path, it, &it.canonicalize().ok()?));
    // Below what exists there is no symlink, so `..` undoes the name before it.
    let mut plain = PathBuf::new();
    for name in known.as_deref().unwrap_or(path) {
        if name != ".." || !plain.pop() {
            plain.push(name);
        }
    }
    plain
}

/// A short path to an open file, which leads there from any mount namespace.
pub(crate) fn by_descriptor(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Makes a directory for this user alone, as daemons demand of those that hold their sockets.
pub(crate) fn make_private(directory: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory).at("create", directory)
}

/// Where `PATH` has a program.
pub(crate) fn program(name: &str) -> Option<PathBuf> {
    // WSL adds dozens of Windows' directories, in each of which a look-up takes milliseconds.
    let path = env::var_os("PATH")?;
    let directories = env::split_paths(&path).filter(|it| !it.starts_with("/mnt/c"));
    directories.map(|it| it.join(name)).find(|it| it.is_file())
}

/// The absolute path in a variable.
pub(crate) fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Empty if there is none, so that all below it is relative.
pub(crate) fn home() -> PathBuf {
    env::home_dir().unwrap_or_default()
}

/// A variable's path, or its default in the home directory.
pub(crate) fn or_in_home(name: &str, default: &str) -> PathBuf {
    variable(name).unwrap_or_else(|| home().join(default))
}

pub(crate) fn config_home() -> PathBuf {
    or_in_home("XDG_CONFIG_HOME", ".config")
}

pub(crate) fn data_home() -> PathBuf {
    or_in_home("XDG_DATA_HOME", ".local/share")
}

pub(crate) fn cache_home() -> PathBuf {
    or_in_home("XDG_CACHE_HOME", ".cache")
}

pub(crate) fn state_home() -> PathBuf {
    or_in_home("XDG_STATE_HOME", ".local/state")
}

/// The user's own runtime directory, which may not exist.
pub(crate) fn runtime_directory() -> PathBuf {
    let usual = || format!("/run/user/{}", rustix::process::geteuid().as_raw()).into();
    variable("XDG_RUNTIME_DIR").unwrap_or_else(usual)
}

/// A path from a settings file, where `~` is the home directory.
pub(crate) fn expand_home(text: &str) -> PathBuf {
    rebase(text.as_ref(), "~".as_ref(), &home()).unwrap_or_else(|| text.into())
}
