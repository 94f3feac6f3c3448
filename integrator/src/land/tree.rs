//! A repository's work tree, reached from its descriptor and never through a symlink.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::BString;
use iop_overlay::path::ancestors;
use iop_overlay::{Context, Error, Kind, Result, Version, path, sys};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// Each repository's id and work tree, in landing order.
pub type Roots = [(String, PathBuf)];

const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
/// A process that is saving a file gets this many pauses to close it.
const WRITER_PAUSES: u32 = 50;
const WRITER_PAUSE: Duration = Duration::from_millis(5);

/// What a file's successor takes over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileAccess {
    pub permissions: u32,
    pub uid: u32,
    pub gid: u32,
}

/// What a name holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnDisk {
    Absent,
    Directory,
    Special,
    /// A file that a process has open for writing. Only [`look_closed`] tells.
    Busy,
    File(Version, FileAccess),
}

impl OnDisk {
    pub fn version(self) -> Option<Version> {
        match self {
            Self::File(version, _) => Some(version),
            _ => None,
        }
    }

    /// Whether it is this version. ChangedDirectories are implied, so one counts as no file.
    pub fn is(self, version: Option<Version>) -> bool {
        !matches!(self, Self::Special | Self::Busy) && self.version() == version
    }

    /// How it differs from what was expected, in words that follow its path.
    pub fn against(self, expected: Option<Version>) -> &'static str {
        match (self, expected) {
            (Self::Absent, _) => "was deleted",
            (Self::Directory, _) => "is now a directory",
            (Self::Special, _) => "is now a special file",
            (Self::Busy, _) => "is open for writing in another process",
            (Self::File(..), None) => "was created",
            (Self::File(found, _), Some(it)) if found.hash == it.hash => "has another mode",
            (Self::File(..), Some(_)) => "was edited",
        }
    }
}

pub fn look(dir: &OwnedFd, name: &[u8]) -> io::Result<OnDisk> {
    read(dir, name, false)
}

/// As [`look`], for a file that is to go: what a process wrote to it later would be lost.
pub fn look_closed(dir: &OwnedFd, name: &[u8]) -> io::Result<OnDisk> {
    read(dir, name, true)
}

fn read(dir: &OwnedFd, name: &[u8], closed: bool) -> io::Result<OnDisk> {
    let stat = match fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => return Ok(OnDisk::Absent),
        stat => stat?,
    };
    let version = match Kind::of(stat.st_mode) {
        None if FileType::from_raw_mode(stat.st_mode).is_dir() => return Ok(OnDisk::Directory),
        None => return Ok(OnDisk::Special),
        Some(Kind::Symlink) => {
            Version::of(Kind::Symlink, fs::readlinkat(dir, name, Vec::new())?.as_bytes())
        }
        Some(kind) => {
            let file = open_file(dir, name)?;
            if closed && stays_open_for_writing(&file) {
                return Ok(OnDisk::Busy);
            }
            Version { kind, hash: blake3::Hasher::new().update_reader(file)?.finalize().into() }
        }
    };
    let access =
        FileAccess { permissions: stat.st_mode & 0o777, uid: stat.st_uid, gid: stat.st_gid };
    Ok(OnDisk::File(version, access))
}

pub fn open_file(dir: &OwnedFd, name: &[u8]) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(fs::openat(dir, name, flags, Mode::empty())?.into())
}

/// Sets an owner and a group, as far as this user may.
pub fn give_away(file: &impl AsFd, uid: u32, gid: u32) {
    let _ = fs::fchown(file, None, Some(Gid::from_raw(gid)));
    let _ = fs::fchown(file, Some(Uid::from_raw(uid)), None);
}

fn stays_open_for_writing(file: &File) -> bool {
    (0..WRITER_PAUSES).all(|_| {
        let busy = sys::is_open_for_writing(file);
        if busy {
            std::thread::sleep(WRITER_PAUSE);
        }
        busy
    })
}

pub struct WorkTree {
    root: OwnedFd,
    pub path: PathBuf,
}

impl WorkTree {
    pub fn open(path: &Path) -> Result<Self> {
        let root = fs::open(path, DIRECTORY, Mode::empty()).at("open", path)?;
        Ok(Self { root, path: path.into() })
    }

    /// `None` unless every name along the path is a real directory.
    pub fn dir(&self, path: &[u8]) -> io::Result<Option<OwnedFd>> {
        let path = if path.is_empty() { b"." } else { path };
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        match fs::openat2(&self.root, path, DIRECTORY, Mode::empty(), resolve) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            dir => Ok(Some(dir?)),
        }
    }

    /// The directory at `path`, or else the nearest one above it.
    pub fn nearest<'a>(&self, path: &'a [u8]) -> io::Result<(&'a [u8], OwnedFd)> {
        for path in std::iter::once(path).chain(ancestors(path)) {
            if let Some(dir) = self.dir(path)? {
                return Ok((path, dir));
            }
        }
        Err(Errno::NOENT.into())
    }

    /// Opens a directory, making it and those above it as needed. `ENOTDIR` if a file is in the way.
    /// `mode` is asked just before each is made.
    pub fn make_dir(&self, path: &[u8], mode: impl Fn(&[u8]) -> u32) -> io::Result<OwnedFd> {
        let (found, mut dir) = self.nearest(path)?;
        let mut made = BString::from(found);
        for name in path::names(&path[found.len()..]) {
            made = path::join(&made, name);
            match fs::mkdirat(&dir, name, Mode::from_raw_mode(mode(&made))) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(errno) => return Err(errno.into()),
            }
            dir = fs::openat(&dir, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?;
        }
        Ok(dir)
    }

    /// Whether the directory is gone afterwards. One that holds something, or may not go, stays.
    pub fn remove_dir(&self, path: &[u8]) -> bool {
        let (parent, name) = path::split(path);
        self.dir(parent).is_ok_and(|parent| {
            let removed = parent.map(|parent| fs::unlinkat(parent, name, AtFlags::REMOVEDIR));
            matches!(removed, None | Some(Ok(()) | Err(Errno::NOENT)))
        })
    }

    /// The `st_mode` at a path that is reached through no symlink.
    pub fn mode(&self, path: &[u8]) -> Option<u32> {
        let (parent, name) = path::split(path);
        let stat = fs::statat(self.dir(parent).ok()??, name, AtFlags::SYMLINK_NOFOLLOW);
        Some(stat.ok()?.st_mode)
    }

    /// Makes, at and below `to`, each directory that is at or below `from` and is missing there.
    pub fn copy_dirs(&self, from: &[u8], to: &[u8], before_each: impl Fn()) -> io::Result<()> {
        for source in self.walk(from)?.0 {
            let copy = [to, &source[from.len()..]].concat();
            let (Some(source), None) = (self.dir(&source)?, self.mode(&copy)) else { continue };
            let stat = fs::fstat(source)?;
            before_each();
            let copy = self.make_dir(&copy, |_| stat.st_mode & 0o777)?;
            give_away(&copy, stat.st_uid, stat.st_gid);
            fs::fchmod(&copy, Mode::from_raw_mode(stat.st_mode))?;
        }
        Ok(())
    }

    pub fn is_current_dir(&self, path: &[u8]) -> bool {
        let identity = |dir, path: &[u8]| {
            fs::statat(dir, path, AtFlags::SYMLINK_NOFOLLOW).ok().map(|it| (it.st_dev, it.st_ino))
        };
        identity(self.root.as_fd(), path).is_some_and(|it| Some(it) == identity(fs::CWD, b"."))
    }

    pub fn look(&self, path: &[u8]) -> io::Result<OnDisk> {
        let (parent, name) = path::split(path);
        self.dir(parent)?.map_or(Ok(OnDisk::Absent), |parent| look(&parent, name))
    }

    /// A directory and those below it, parents first, and the paths of all else in them.
    pub fn walk(&self, top: &[u8]) -> io::Result<(Vec<BString>, Vec<BString>)> {
        let (mut dirs, mut files, mut queue) = (Vec::new(), Vec::new(), vec![BString::from(top)]);
        while let Some(path) = queue.pop() {
            let Some(dir) = self.dir(&path)? else { continue };
            for child in fs::Dir::read_from(&dir)? {
                let child = child?;
                let name = child.file_name().to_bytes();
                if !matches!(name, b"." | b"..") {
                    let mode = fs::statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
                    let is_dir = FileType::from_raw_mode(mode).is_dir();
                    if is_dir { &mut queue } else { &mut files }.push(path::join(&path, name));
                }
            }
            dirs.push(path);
        }
        Ok((dirs, files))
    }
}

/// Every repository's tree, in landing order.
pub struct WorkTrees(Vec<(String, WorkTree)>);

impl WorkTrees {
    pub fn open(roots: &Roots) -> Result<Self> {
        let open = |(id, path): &(String, PathBuf)| Ok((id.clone(), WorkTree::open(path)?));
        roots.iter().map(open).collect::<Result<_>>().map(Self)
    }

    /// A repository's place in the landing order.
    pub fn position(&self, repository: &str) -> Result<usize> {
        self.0.iter().position(|(id, _)| id == repository).ok_or_else(|| {
            Error::new(format!("the change set writes to the unknown repository {repository:?}"))
                .hint("declare it in iop.toml")
        })
    }
}

impl std::ops::Index<usize> for WorkTrees {
    type Output = WorkTree;

    fn index(&self, position: usize) -> &WorkTree {
        &self.0[position].1
    }
}
