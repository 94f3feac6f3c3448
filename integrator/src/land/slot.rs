//! One entry's names in the workspace, and every move between them.
//!
//! | name | holds |
//! | --- | --- |
//! | target | the entry's path |
//! | draft | a file being written: always ours, and safe to delete |
//! | spare | a whole, durable version on its way in, or whatever it displaced |
//! | aside | a directory that made way for the file |
//!
//! The last three are in the entry's home. A spare is deleted only once it is known to be the old
//! or the new version, or has been saved.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::BString;
use iop_overlay::{ChangeSet, Context, Error, Kind, Result, Version, durable, path};
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, RenameFlags, Timespec, Timestamps, Uid};
use rustix::io::Errno;
use tempfile::NamedTempFile;

use super::Steps;
use super::flush::Directories;
use super::journal::{self, Header};
use super::plan::Entry;
use super::tree::{self, Found, Tree, Trees};

/// A journalled landing, with its trees open.
pub struct Site<'a> {
    /// The journal's directory.
    pub dir: &'a Path,
    pub header: &'a Header,
    pub trees: Arc<Trees>,
    pub steps: Steps<'a>,
    change_set: OnceCell<Result<ChangeSet>>,
}

impl<'a> Site<'a> {
    pub fn new(dir: &'a Path, header: &'a Header, trees: Trees, steps: Steps<'a>) -> Self {
        Self { dir, header, trees: trees.into(), steps, change_set: OnceCell::new() }
    }

    pub fn reopen(dir: &'a Path, header: &'a Header, steps: Steps<'a>) -> Result<Self> {
        let trees = Trees::open(&header.roots()).map_err(|error| {
            error.hint(
                "a landing there is not settled: put the repository back, then run this again",
            )
        })?;
        Ok(Self::new(dir, header, trees, steps))
    }

    pub fn slot(&self, index: usize) -> Slot<'_> {
        let entry = &self.header.entries[index];
        Slot { site: self, index, entry, tree: &self.trees[entry.root] }
    }

    /// Those that write, in landing order.
    pub fn slots(&self) -> impl DoubleEndedIterator<Item = Slot<'_>> {
        (0..self.header.entries.len()).map(|it| self.slot(it)).filter(|slot| !slot.entry.skipped)
    }

    /// Opened only when an old version has to be written anew.
    pub fn change_set(&self) -> Result<&ChangeSet> {
        let open = || {
            let change_set = ChangeSet::open(&self.header.change_set)?;
            change_set.verify().at("read", &self.header.change_set).map(|()| change_set)
        };
        self.change_set.get_or_init(open).as_ref().map_err(Error::clone)
    }

    pub fn flush<'e>(&self, entries: impl IntoIterator<Item = &'e Entry>) -> Result<()> {
        self.steps.before("sync directories");
        Directories::of(entries).flush(&self.trees)
    }

    fn saved_dir(&self) -> PathBuf {
        self.dir.join("saved").join(&self.header.token)
    }

    /// The files that [`Slot::save`] wrote, each with its entry's index.
    pub fn saved(&self) -> Result<Vec<(usize, PathBuf)>> {
        let dir = self.saved_dir();
        let files = match std::fs::read_dir(&dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            files => files.at("read", &dir)?,
        };
        let mut saved = Vec::new();
        for file in files {
            let file = file.at("read", &dir)?;
            let name = file.file_name();
            let index = name.to_str().and_then(|name| name.split_once('-')?.0.parse().ok());
            let index = index.filter(|&index| index < self.header.entries.len());
            saved.extend(index.map(|index: usize| (index, file.path())));
        }
        saved.sort();
        Ok(saved)
    }
}

pub struct Slot<'a> {
    site: &'a Site<'a>,
    pub index: usize,
    pub entry: &'a Entry,
    pub tree: &'a Tree,
}

impl Slot<'_> {
    fn name(&self, role: &str) -> Vec<u8> {
        format!(".iop-{}-{}.{role}", self.site.header.token, self.index).into()
    }

    /// The aside's path in the repository.
    pub fn aside(&self) -> BString {
        path::join(self.entry.home(), &self.name("aside"))
    }

    pub fn absolute(&self, path: &[u8]) -> PathBuf {
        self.tree.path.join(path::as_path(path))
    }

    fn home(&self) -> io::Result<OwnedFd> {
        self.tree.dir(self.entry.home())?.ok_or_else(|| Errno::NOENT.into())
    }

    fn make_dir(&self, path: &[u8]) -> io::Result<OwnedFd> {
        self.tree.make_dir(path, || self.site.steps.before("make directory"))
    }

    pub fn target(&self) -> io::Result<Found> {
        self.tree.look(self.entry.path())
    }

    /// The target, or `Busy` if a process has it open for writing.
    pub fn closed_target(&self) -> io::Result<Found> {
        let (parent, name) = path::split(self.entry.path());
        self.closed(parent, name)
    }

    pub fn spare(&self) -> io::Result<Found> {
        self.closed(self.entry.home(), &self.name("spare"))
    }

    fn closed(&self, dir: &[u8], name: &[u8]) -> io::Result<Found> {
        self.tree.dir(dir)?.map_or(Ok(Found::Absent), |dir| tree::look_closed(&dir, name))
    }

    /// Whether a spare can go without loss.
    pub fn is_ours(&self, spare: Found) -> bool {
        let operation = &self.entry.operation;
        spare != Found::Directory
            && [None, operation.old, operation.new].into_iter().any(|version| spare.is(version))
    }

    /// Writes the draft. The caller flushes the file that this returns, then calls [`Self::promote`].
    pub fn draft(&self, version: Version, content: &[u8]) -> io::Result<Option<File>> {
        let (home, name) = (self.make_dir(self.entry.home())?, self.name("draft"));
        self.site.steps.before("create draft");
        if version.kind == Kind::Symlink {
            fs::symlinkat(content, &home, name)?;
            return Ok(None);
        }
        let permissions = self.permissions(version.kind);
        let default = if version.kind == Kind::Executable { 0o777 } else { 0o666 };
        let mode = Mode::from_raw_mode(permissions.map_or(default, |_| 0o600));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(&home, name, flags, mode)?);
        self.site.steps.before("write draft");
        file.write_all(content)?;
        if let Some(permissions) = permissions {
            fs::fchmod(&file, Mode::from_raw_mode(permissions))?;
        }
        let stat = fs::fstat(&file)?;
        if Kind::of(stat.st_mode) != Some(version.kind) {
            return Err(io::Error::other("the filesystem or the umask drops its executable bit"));
        }
        if let Some(old) = self.entry.access
            && (old.uid, old.gid) != (stat.st_uid, stat.st_gid)
        {
            // As far as this user may give a file away.
            let _ = fs::fchown(&file, None, Some(Gid::from_raw(old.gid)));
            let _ = fs::fchown(&file, Some(Uid::from_raw(old.uid)), None);
        }
        Ok(Some(file))
    }

    /// `None` leaves them to the umask.
    fn permissions(&self, kind: Kind) -> Option<u32> {
        let Entry { operation, access, .. } = self.entry;
        let inherited = access.filter(|_| operation.old.is_some_and(|it| it.kind != Kind::Symlink));
        // The owner must be able to read it back.
        let bits = inherited.map(|it| it.permissions).or(operation.permissions.map(u32::from))?;
        let bits = bits | 0o400;
        Some(match (kind == Kind::Executable, bits & 0o100 != 0) {
            (true, false) => bits | (bits & 0o444) >> 2,
            (false, true) => bits & !0o111,
            _ => bits,
        })
    }

    /// Makes the flushed draft the spare.
    pub fn promote(&self) -> io::Result<()> {
        let home = self.home()?;
        self.site.steps.before("promote draft");
        let (draft, spare) = (self.name("draft"), self.name("spare"));
        Ok(fs::renameat_with(&home, draft, &home, spare, RenameFlags::NOREPLACE)?)
    }

    /// Trades the spare and the target in one step, given which of them should be there. If that
    /// has changed, it fails and overwrites nothing.
    pub fn swap(&self, has_spare: bool, has_target: bool) -> io::Result<()> {
        let (home, spare) = (self.home()?, self.name("spare"));
        let (parent, name) = path::split(self.entry.path());
        let parent = match has_target {
            true => self.tree.dir(parent)?.ok_or(Errno::NOENT)?,
            false => self.make_dir(parent)?,
        };
        self.site.steps.before("swap");
        Ok(match (has_spare, has_target) {
            (true, true) => fs::renameat_with(home, spare, parent, name, RenameFlags::EXCHANGE),
            (true, false) => fs::renameat_with(home, spare, parent, name, RenameFlags::NOREPLACE),
            (false, _) => fs::renameat_with(parent, name, home, spare, RenameFlags::NOREPLACE),
        }?)
    }

    /// Gives the target a new mtime, as far as this user may: a build may have seen its predecessor.
    pub fn touch(&self) {
        let time = |tv_nsec| Timespec { tv_sec: 0, tv_nsec };
        let now =
            Timestamps { last_access: time(fs::UTIME_NOW), last_modification: time(fs::UTIME_NOW) };
        let (parent, name) = path::split(self.entry.path());
        if let Ok(Some(parent)) = self.tree.dir(parent) {
            let _ = fs::utimensat(parent, name, &now, AtFlags::SYMLINK_NOFOLLOW);
        }
    }

    /// Moves the directory at the target aside, or with `back`, the other way.
    pub fn move_directory(&self, back: bool) -> io::Result<()> {
        let (home, aside) = (self.home()?, self.name("aside"));
        let name = path::split(self.entry.path()).1;
        let (from, to) = if back { (&aside[..], name) } else { (name, &aside[..]) };
        self.site.steps.before("move directory");
        Ok(fs::renameat_with(&home, from, &home, to, RenameFlags::NOREPLACE)?)
    }

    /// Removes the aside if it holds only directories.
    pub fn remove_aside(&self) -> io::Result<()> {
        if self.entry.replaces_directory {
            let (dirs, _) = self.tree.walk(&self.aside())?;
            self.remove_dirs(dirs.iter().rev().map(|dir| dir.as_slice()));
        }
        Ok(())
    }

    /// Where the aside is, if it is still there: a process that works in it can have added a file.
    pub fn left_aside(&self) -> Option<PathBuf> {
        let is_there = || self.tree.dir(&self.aside()).is_ok_and(|dir| dir.is_some());
        (self.entry.replaces_directory && is_there()).then(|| self.absolute(&self.aside()))
    }

    /// Removes empty directories, up to the first one that stays.
    pub fn remove_dirs<'p>(&self, dirs: impl Iterator<Item = &'p [u8]>) {
        for dir in dirs {
            self.site.steps.before("remove directory");
            if !self.tree.remove_dir(dir) {
                break;
            }
        }
    }

    pub fn remove_draft(&self) -> io::Result<()> {
        self.remove(&self.name("draft"))
    }

    pub fn remove_spare(&self) -> io::Result<()> {
        self.remove(&self.name("spare"))
    }

    fn remove(&self, name: &[u8]) -> io::Result<()> {
        let Some(home) = self.tree.dir(self.entry.home())? else { return Ok(()) };
        if fs::statat(&home, name, AtFlags::SYMLINK_NOFOLLOW).err() == Some(Errno::NOENT) {
            return Ok(());
        }
        self.site.steps.before("remove file");
        match fs::unlinkat(&home, name, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        }
    }

    /// Removes the spare, after saving it in the state if it is the user's.
    pub fn clear_spare(&self, spare: Found) -> Result<()> {
        if !self.is_ours(spare) {
            self.save(spare)?;
        }
        Ok(self.remove_spare()?)
    }

    /// Copies the spare's content, or a symlink's target, into the state.
    fn save(&self, spare: Found) -> Result<()> {
        let (home, name) = (self.home()?, self.name("spare"));
        let Some(version) = spare.version() else {
            let path = self.absolute(&path::join(self.entry.home(), &name));
            let what = spare.against(None);
            return Err(Error::new(format!("what it held is at {}, which {what}", path.display()))
                .hint("move that away, then run `iop-agent integrate recover`"));
        };
        let dir = self.site.saved_dir();
        self.site.steps.before("save");
        journal::make_dir(&dir)?;
        let mut copy = NamedTempFile::new_in(&dir).at("write in", &dir)?;
        match version.kind {
            Kind::Symlink => copy.write_all(fs::readlinkat(&home, name, Vec::new())?.as_bytes()),
            _ => io::copy(&mut tree::open_file(&home, &name)?, &mut copy).map(drop),
        }
        .at("write in", &dir)?;
        durable::persist(copy, &dir.join(format!("{}-{}", self.index, version.hash.short())))
    }
}

/// Whether a move failed because a name was not as it had just been seen.
pub fn is_race(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::AlreadyExists | ErrorKind::NotADirectory
    )
}
