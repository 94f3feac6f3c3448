//! Telling one working tree from another, wherever it is, without writing in it.

use std::path::Path;

use bstr::ByteSlice;
use rustix::fs::{AtFlags, CWD, StatxFlags};
use serde::{Deserialize, Serialize};

use crate::path::as_path;

/// What git makes with a repository or a linked worktree, and then leaves alone.
const UNTOUCHED: [&str; 3] = ["description", "commondir", "objects/info"];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TreeIdentity {
    /// The inode and birth time of its git directory. A move within one filesystem keeps these, and
    /// no copy has them.
    birth: Option<(u64, i64, u32)>,
    /// The mtimes of [`UNTOUCHED`]. A move to another disk or a restored backup keeps these, as
    /// `cp -a` does, and a fresh clone has its own.
    times: [Option<(i64, u32)>; 3],
}

impl TreeIdentity {
    pub fn of(work_tree: &Path) -> Self {
        let mut dir = work_tree.join(".git");
        if let Ok(text) = std::fs::read(&dir) {
            dir = work_tree.join(as_path(text.strip_prefix(b"gitdir:").unwrap_or_default().trim()));
        } else if !dir.exists() {
            dir = work_tree.into();
        }
        let wanted = StatxFlags::INO | StatxFlags::BTIME | StatxFlags::MTIME;
        let stat = |path: &Path| rustix::fs::statx(CWD, path, AtFlags::empty(), wanted).ok();
        let time =
            |name| stat(&dir.join(name)).map(|it| (it.stx_mtime.tv_sec, it.stx_mtime.tv_nsec));
        Self {
            birth: stat(&dir).map(|it| (it.stx_ino, it.stx_btime.tv_sec, it.stx_btime.tv_nsec)),
            times: UNTOUCHED.map(time),
        }
    }

    /// Whether this is that very directory. Without a birth time, an inode number proves nothing:
    /// other filesystems have it too, and it is used again.
    pub fn is(&self, other: &Self) -> bool {
        self.birth.is_some_and(|it| it.1 != 0) && self.birth == other.birth
    }

    /// Whether this is that working tree, or a faithful copy of it.
    pub fn resembles(&self, other: &Self) -> bool {
        let mut pairs = self.times.iter().zip(&other.times);
        self.is(other) || self == other || pairs.any(|(it, other)| it.is_some() && it == other)
    }

    /// As [`Self::resembles`], but not by whole seconds, which archives and images give to many trees.
    pub fn descends_from(&self, other: &Self) -> bool {
        let mut pairs = self.times.iter().zip(&other.times);
        self.is(other) || pairs.any(|(it, other)| it.is_some_and(|it| it.1 != 0) && it == other)
    }
}
