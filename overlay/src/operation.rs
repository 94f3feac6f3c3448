//! One path's change, and the modes that go with it.

use iop_base::path::{RepoPath, ancestors};
use serde::{Deserialize, Serialize};

use crate::hash::Hash;

/// The bits that let the group and others read.
const SHARED_READ: u32 = 0o044;
/// The bits that let the group and others list a directory and enter it.
const SHARED_ENTRY: u32 = 0o055;
/// Leaves a directory's mode to the umask.
const OPEN_DIRECTORY: u16 = 0o777;

/// The kinds of file that git, and so a change set, can tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    File,
    Executable,
    Symlink,
}

impl Kind {
    /// From `st_mode`. `None` for a directory or a special file.
    pub fn of(mode: u32) -> Option<Self> {
        match mode & libc::S_IFMT {
            libc::S_IFLNK => Some(Self::Symlink),
            libc::S_IFREG if mode & 0o100 != 0 => Some(Self::Executable),
            libc::S_IFREG => Some(Self::File),
            _ => None,
        }
    }

    pub fn git_mode(self) -> u32 {
        match self {
            Self::File => 0o100644,
            Self::Executable => 0o100755,
            Self::Symlink => 0o120000,
        }
    }
}

/// What a path holds. The content is the working tree's bytes, or a symlink's target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Version {
    pub kind: Kind,
    pub hash: Hash,
}

impl Version {
    pub fn of(kind: Kind, content: &[u8]) -> Self {
        Self { kind, hash: Hash::of(content) }
    }
}

/// One path's change. Directories are implied: a file that becomes a directory is one deletion and
/// some additions.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    #[serde(flatten)]
    pub at: RepoPath,
    pub old: Option<Version>,
    pub new: Option<Version>,
    /// Permission bits. A file with no predecessor gets them, and one that replaces another is no
    /// more open than they are. A deletion carries those that its undo gives back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permissions: Option<u16>,
    /// The permission bits of the directories above the file, nearest first, as far as the last one
    /// that is private. The others are [`OPEN_DIRECTORY`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub directories: Vec<u16>,
}

impl Operation {
    pub fn new(at: RepoPath, old: Option<Version>, new: Option<Version>) -> Self {
        Self { at, old, new, permissions: None, directories: Vec::new() }
    }

    /// `add`, `delete`, `change`, `mode`, `symlink` or `kind`.
    pub fn verb(&self) -> &'static str {
        let is_link = |version: Version| version.kind == Kind::Symlink;
        match (self.old, self.new) {
            (None, _) => "add",
            (_, None) => "delete",
            (Some(old), Some(new)) if is_link(old) != is_link(new) => "kind",
            (Some(old), _) if is_link(old) => "symlink",
            (Some(old), Some(new)) if old.hash == new.hash => "mode",
            _ => "change",
        }
    }

    pub fn inverse(&self) -> Self {
        Self { old: self.new, new: self.old, ..self.clone() }
    }

    /// Takes over the modes of the operation that this one is derived from.
    #[must_use]
    pub fn with_modes_of(self, other: &Self) -> Self {
        Self { permissions: other.permissions, directories: other.directories.clone(), ..self }
    }

    /// This operation and a later one on the same path, as one.
    #[must_use]
    pub fn then(&self, later: &Self) -> Self {
        let mut both = Self { old: self.old, ..later.clone() };
        if later.old.is_some() && later.new.is_some() {
            both.permissions = later.permissions.or(self.permissions);
            both.close_directories(&self.directories);
        }
        both
    }

    /// Records what keeps the new file private. `before` and `after` give the `st_mode` of a file or
    /// a directory, by its path in the repository, in the old tree and in the new one.
    pub fn record_modes(
        &mut self,
        before: impl Fn(&[u8]) -> Option<u32>,
        mut after: impl FnMut(&[u8]) -> Option<u32>,
    ) {
        let path = &self.at.path[..];
        let replaced = before(path).filter(|_| is_regular(self.old));
        let is_news = |mode: &u32| replaced.is_none_or(|old| old & !mode & SHARED_READ != 0);
        let mode = is_regular(self.new).then(|| after(path)).flatten();
        self.permissions = mode.filter(is_news).map(|mode| (mode & 0o777) as u16);

        let dirs = ancestors(path).filter(|dir| self.new.is_some() && !dir.is_empty());
        let directories = dirs.map(|dir| {
            // A new file may have to make its directories, so it records them all.
            let old = before(dir).filter(|_| self.old.is_some()).unwrap_or(0o777);
            let mode = after(dir).filter(|mode| old & !mode & SHARED_ENTRY != 0);
            mode.map_or(OPEN_DIRECTORY, |mode| (mode & 0o777) as u16)
        });
        let directories: Vec<_> = directories.collect();
        self.directories.clear();
        self.close_directories(&directories);
    }

    /// Records what keeps the old file private, for an undo that has to make it again. `mode` gives
    /// the `st_mode` of a path in the repository. A file that is open to all records nothing.
    pub fn record_old_modes(&mut self, mode: impl FnMut(&[u8]) -> Option<u32>) {
        let mut undo = Self::new(self.at.clone(), None, self.old);
        if self.old.is_none() || is_regular(self.new) {
            return;
        }
        undo.record_modes(|_| None, mode);
        let is_private = |bits: &u16| u32::from(*bits) & SHARED_READ != SHARED_READ;
        self.permissions = undo.permissions.filter(is_private).or(self.permissions);
        if self.new.is_none() {
            self.close_directories(&undo.directories);
        }
    }

    /// Makes each directory at least as private as `modes` has it.
    fn close_directories(&mut self, modes: &[u16]) {
        let length = modes.iter().rposition(|mode| *mode != OPEN_DIRECTORY).map_or(0, |it| it + 1);
        self.directories.resize(length.max(self.directories.len()), OPEN_DIRECTORY);
        self.directories.iter_mut().zip(modes).for_each(|(own, mode)| *own &= mode);
    }

    /// The permission bits to write a file of this kind with, given those of the regular file that
    /// it replaces. `None` leaves them to the umask.
    pub fn file_permissions(&self, kind: Kind, replaced: Option<u32>) -> Option<u32> {
        let bits = match (replaced, self.permissions.map(u32::from)) {
            (Some(replaced), Some(recorded)) => replaced & (recorded | 0o700),
            (replaced, recorded) => replaced.or(recorded)?,
        };
        // The owner must be able to read it back.
        let bits = bits & 0o777 | 0o400;
        Some(match (kind == Kind::Executable, bits & 0o100 != 0) {
            (true, false) => bits | (bits & 0o444) >> 2,
            (false, true) => bits & !0o111,
            _ => bits,
        })
    }

    /// The mode to make a directory above the file with, before the umask.
    pub fn directory_permissions(&self, dir: &[u8]) -> u32 {
        let found = ancestors(&self.at.path).zip(&self.directories).find(|it| it.0 == dir);
        found.map_or(OPEN_DIRECTORY, |it| it.1 & 0o777 | 0o700).into()
    }
}

fn is_regular(version: Option<Version>) -> bool {
    version.is_some_and(|it| it.kind != Kind::Symlink)
}
