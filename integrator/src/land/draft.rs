//! A new file as it is to land: its content, its modes and its mtime.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use iop_overlay::path::{self, ancestors};
use iop_overlay::{ContentRef, Error, Kind, Version};
use rustix::fs::{self, AtFlags, Mode, OFlags, Timespec, Timestamps};
use rustix::time::{ClockId, clock_gettime};

use super::plan::PlannedOperation;
use super::slot::FileSlot;
use super::{attributes, tree};

/// More than the kernel takes for a symlink, so that it refuses what is cut here.
const LONGEST_TARGET: u64 = 8192;

impl FileSlot<'_> {
    /// Writes the draft. The caller flushes the file that this returns, then calls [`Self::promote`].
    pub fn draft(&self, version: Version, content: &ContentRef) -> io::Result<Option<File>> {
        let (home, name) = (self.make_dir(self.entry.home())?, self.name("draft"));
        self.site.steps.before("create draft");
        let unread = |error: Error| io::Error::other(error.message);
        if version.kind == Kind::Symlink {
            let target = content.slice(0, LONGEST_TARGET).bytes().map_err(unread)?;
            fs::symlinkat(&target[..], &home, name)?;
            return Ok(None);
        }
        let (permissions, allowed) = self.permissions(version);
        let default = if version.kind == Kind::Executable { 0o777 } else { 0o666 };
        let mode = Mode::from_raw_mode(permissions.map_or(default & allowed, |_| 0o600));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(&home, name, flags, mode)?);
        self.site.steps.before("write draft");
        if content.copy_to(&mut file).map_err(unread)? != version.hash {
            return Err(io::Error::other("its content in the change set is damaged"));
        }
        if let Some(replaced) = self.replaced_file() {
            attributes::copy(&replaced, &file)?;
        }
        if let Some(permissions) = permissions {
            fs::fchmod(&file, Mode::from_raw_mode(permissions & allowed))?;
        }
        let stat = fs::fstat(&file)?;
        if Kind::of(stat.st_mode) != Some(version.kind) {
            return Err(io::Error::other("the filesystem or the umask drops its executable bit"));
        }
        if let Some(old) = self.entry.access
            && (old.uid, old.gid) != (stat.st_uid, stat.st_gid)
        {
            tree::give_away(&file, old.uid, old.gid);
        }
        Ok(Some(file))
    }

    /// The regular file at the target, if the operation expects one there.
    fn replaced_file(&self) -> Option<File> {
        self.entry.operation.old.filter(|old| old.kind != Kind::Symlink)?;
        let (parent, name) = path::split(self.entry.path());
        tree::open_file(&self.tree.dir(parent).ok()??, name).ok()
    }

    /// A version's permission bits, unless they are left to the umask, and a mask for them.
    fn permissions(&self, version: Version) -> (Option<u32>, u32) {
        let PlannedOperation { operation, access, .. } = self.entry;
        let replaced = access.filter(|_| operation.old.is_some_and(|it| it.kind != Kind::Symlink));
        let replaced = replaced.map(|it| it.permissions);
        if Some(version) == operation.old {
            return (replaced, 0o777);
        }
        // A landing changes no existing directory's mode. Where one is more open than the task had
        // it, the file itself keeps those users out.
        let dirs = || ancestors(self.entry.path()).take(operation.directories.len());
        let wanted = dirs().fold(0o011, |all, dir| all & operation.directory_permissions(dir));
        let dirs = ancestors(self.entry.path()).filter(|_| wanted != 0o011);
        let present = dirs.fold(0o011, |all, dir| {
            let existing = self.tree.mode(dir).filter(|_| dir.len() <= self.entry.home);
            all & existing.unwrap_or_else(|| operation.directory_permissions(dir))
        });
        (operation.file_permissions(version.kind, replaced), 0o777 & !((present & !wanted) * 0o7))
    }

    /// Gives the target a new mtime, as far as this user may: a build may have seen its predecessor.
    pub fn touch(&self) {
        let (parent, name) = path::split(self.entry.path());
        let Ok(Some(parent)) = self.tree.dir(parent) else { return };
        let set = |time| {
            let times = Timestamps { last_access: time, last_modification: time };
            fs::utimensat(&parent, name, &times, AtFlags::SYMLINK_NOFOLLOW)
        };
        // The kernel stamps files from a clock that ticks every few milliseconds, so its own "now"
        // could tie with the output of a build. Only a file's owner may give a time.
        let _ = set(clock_gettime(ClockId::Realtime))
            .or_else(|_| set(Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW }));
    }

    /// Waits, if need be, until a new version of `length` bytes cannot pass for the old one. Python
    /// and Ruby keep their bytecode while a file's size and its mtime in whole seconds are the same.
    pub fn outwait_bytecode(&self, length: u64) {
        let path = self.entry.path();
        if !path.ends_with(b".py") && !path.ends_with(b".rb") {
            return;
        }
        let now = clock_gettime(ClockId::Realtime);
        let old = self.absolute(path).symlink_metadata();
        if old.is_ok_and(|old| old.len() == length && old.mtime() == now.tv_sec) {
            std::thread::sleep(Duration::from_secs(1) - Duration::from_nanos(now.tv_nsec as u64));
        }
    }
}
