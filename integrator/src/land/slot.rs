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
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::BString;
use iop_overlay::{ChangeSet, Context, Error, Kind, Result, durable, path};
use rustix::fs::{self, AtFlags, RenameFlags};
use rustix::io::Errno;
use tempfile::NamedTempFile;

use super::flush::ChangedDirectories;
use super::journal::{self, JournalHeader};
use super::plan::PlannedOperation;
use super::steps::StepHook;
use super::tree::{self, OnDisk, WorkTree, WorkTrees};

/// A journalled landing, with its trees open.
pub struct LandingSite<'a> {
    /// The journal's directory.
    pub dir: &'a Path,
    pub header: &'a JournalHeader,
    pub trees: Arc<WorkTrees>,
    pub steps: StepHook<'a>,
    change_set: OnceCell<Result<ChangeSet>>,
}

impl<'a> LandingSite<'a> {
    pub fn new(
        dir: &'a Path,
        header: &'a JournalHeader,
        trees: WorkTrees,
        steps: StepHook<'a>,
    ) -> Self {
        Self { dir, header, trees: trees.into(), steps, change_set: OnceCell::new() }
    }

    pub fn reopen(dir: &'a Path, header: &'a JournalHeader, steps: StepHook<'a>) -> Result<Self> {
        let trees = WorkTrees::open(&header.roots()).map_err(|error| {
            error.hint(
                "a landing there is not settled: put the repository back, then run this again",
            )
        })?;
        Ok(Self::new(dir, header, trees, steps))
    }

    pub fn slot(&self, index: usize) -> FileSlot<'_> {
        let entry = &self.header.entries[index];
        FileSlot { site: self, index, entry, tree: &self.trees[entry.root] }
    }

    /// Those that write, in landing order.
    pub fn slots(&self) -> impl DoubleEndedIterator<Item = FileSlot<'_>> {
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

    pub fn flush<'e>(&self, entries: impl IntoIterator<Item = &'e PlannedOperation>) -> Result<()> {
        self.steps.before("sync directories");
        ChangedDirectories::of(entries).flush(&self.trees)
    }

    fn saved_dir(&self) -> PathBuf {
        self.dir.join("saved").join(&self.header.token)
    }

    /// The files that [`FileSlot::save`] wrote, each with its entry's index.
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

pub struct FileSlot<'a> {
    pub site: &'a LandingSite<'a>,
    pub index: usize,
    pub entry: &'a PlannedOperation,
    pub tree: &'a WorkTree,
}

impl FileSlot<'_> {
    pub fn name(&self, role: &str) -> Vec<u8> {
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

    pub fn make_dir(&self, path: &[u8]) -> io::Result<OwnedFd> {
        self.tree.make_dir(path, |dir| {
            self.site.steps.before("make directory");
            self.entry.operation.directory_permissions(dir)
        })
    }

    pub fn target(&self) -> io::Result<OnDisk> {
        self.tree.look(self.entry.path())
    }

    /// The target, or `Busy` if a process has it open for writing.
    pub fn closed_target(&self) -> io::Result<OnDisk> {
        let (parent, name) = path::split(self.entry.path());
        self.closed(parent, name)
    }

    pub fn spare(&self) -> io::Result<OnDisk> {
        self.closed(self.entry.home(), &self.name("spare"))
    }

    fn closed(&self, dir: &[u8], name: &[u8]) -> io::Result<OnDisk> {
        self.tree.dir(dir)?.map_or(Ok(OnDisk::Absent), |dir| tree::look_closed(&dir, name))
    }

    /// Whether a spare can go without loss.
    pub fn is_ours(&self, spare: OnDisk) -> bool {
        let operation = &self.entry.operation;
        spare != OnDisk::Directory
            && [None, operation.old, operation.new].into_iter().any(|version| spare.is(version))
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

    /// Moves the directory at the target aside. It should hold only directories by now.
    pub fn move_aside(&self) -> io::Result<()> {
        let (target, aside) = (self.entry.path(), self.aside());
        match self.move_directory(target, &aside) {
            // overlayfs cannot rename a directory of a lower layer. So it is copied, then removed.
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                self.tree.copy_dirs(target, &aside, || self.site.steps.before("make directory"))?;
                self.remove_dirs(self.tree.walk(target)?.0.iter().rev().map(|it| it.as_slice()));
                self.tree.mode(target).map_or(Ok(()), |_| Err(Errno::EXIST.into()))
            }
            moved => moved,
        }
    }

    /// Takes back [`Self::move_aside`], from wherever it stopped.
    pub fn move_back(&self) -> io::Result<()> {
        let (target, aside) = (self.entry.path(), self.aside());
        match self.move_directory(&aside, target) {
            Err(error) if is_race(&error) && self.tree.dir(target)?.is_some() => {
                self.tree.copy_dirs(&aside, target, || self.site.steps.before("make directory"))
            }
            moved => moved,
        }
    }

    /// Both paths are in the home.
    fn move_directory(&self, from: &[u8], to: &[u8]) -> io::Result<()> {
        let (home, from, to) = (self.home()?, path::split(from).1, path::split(to).1);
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
    pub fn clear_spare(&self, spare: OnDisk) -> Result<()> {
        if !self.is_ours(spare) {
            self.save(spare)?;
        }
        Ok(self.remove_spare()?)
    }

    /// Copies the spare's content, or a symlink's target, into the state.
    fn save(&self, spare: OnDisk) -> Result<()> {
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
