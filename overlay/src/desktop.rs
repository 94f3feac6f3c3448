//! What keeps a desktop's file manager from listing views as drives.
//!
//! gvfs lists each mount in the home directory, unless a name on its path starts with a dot or it
//! has the option [`HIDE`].

use std::path::Path;
use std::process::Command;

use bstr::ByteSlice;

use crate::path::as_bytes;

pub const HIDE: &str = "x-gvfs-hide";
/// In a data directory. It announces the service that makes the list.
const MONITOR: &str = "gvfs/remote-volume-monitors/udisks2.monitor";
/// Earlier releases of fusermount3 refuse the option.
const HIDES_SINCE: (u32, u32) = (3, 17);

/// Whether a file manager on this machine would list a mount at `point`.
pub fn lists(point: &Path) -> bool {
    let dirs = std::env::var_os("XDG_DATA_DIRS").filter(|it| !it.is_empty());
    let dirs = dirs.unwrap_or_else(|| "/usr/local/share:/usr/share".into());
    let home = std::env::home_dir().and_then(|it| it.canonicalize().ok());
    home.is_some_and(|home| point.starts_with(home))
        && !as_bytes(point).contains_str("/.")
        && std::env::split_paths(&dirs).any(|dir| dir.join(MONITOR).exists())
}

/// Whether a mount of this user's can have the option. Root asks the kernel, which refuses it.
pub fn can_hide() -> bool {
    let version = || {
        let text = Command::new("fusermount3").arg("-V").output().ok()?.stdout;
        let mut numbers = text.to_str().ok()?.split([' ', '.']).flat_map(|it| it.trim().parse());
        numbers.next().zip(numbers.next())
    };
    !rustix::process::geteuid().is_root() && version() >= Some(HIDES_SINCE)
}

/// Whether only a mount outside the home directory goes unlisted. Where AppArmor confines
/// fusermount3, such a mount would fail.
pub fn must_mount_elsewhere() -> bool {
    !Path::new("/etc/apparmor.d/fusermount3").exists() && !can_hide()
}
