//! How each file stood when it was written out, and the walk that finds those that differ.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use bstr::BString;
use parking_lot::Mutex;
use rayon::prelude::*;
use rustix::fs::CWD;
use rustix::io::Errno;
use zerocopy::{FromZeros, IntoBytes};

use crate::path::{self, as_bytes};
use crate::pin::{is_git_object, list, open_dir};
use crate::scope::is_outside;
use crate::snapshot::{Index, ROOT};
use crate::stat::Stat;
use crate::{Context, Error, Result, Snapshot, View, durable};

/// By the index of the snapshot's entry. All zeros for one that was not written.
pub struct Stamps(Vec<Stat>);

/// The name carries the format.
fn file(view: &View) -> PathBuf {
    view.layer().dir.join("stamps-1")
}

impl Stamps {
    pub fn new(snapshot: &Snapshot) -> Self {
        Self(vec![Stat::new_zeroed(); snapshot.entries().len()])
    }

    pub fn get(&self, index: Index) -> Option<Stat> {
        Some(self.0[index as usize]).filter(|stat| stat.mode != 0)
    }

    pub fn set(&mut self, index: Index, stat: Stat) {
        self.0[index as usize] = stat;
    }

    pub fn renew(&mut self, snapshot: &Snapshot, root: &Path, tree_path: &[u8]) -> Result<()> {
        let real = path::under(root, tree_path);
        if let Some(index) = snapshot.find(tree_path) {
            self.set(index, Stat::at(CWD, as_bytes(&real)).at("read", &real)?);
        }
        Ok(())
    }

    /// Also waits out the filesystem's clock tick, so that any later write changes a ctime.
    pub fn save(&self, view: &View) -> Result<()> {
        let path = file(view);
        durable::write(&path, self.0.as_bytes())?;
        let newest = self.0.iter().map(|stat| stat.ctime).max().unwrap_or_default();
        let (file, started) = (File::open(&path).at("open", &path)?, Instant::now());
        // The limit is for a clock that was set back.
        while Stat::at(&file, b"")?.ctime <= newest && started.elapsed() < Duration::from_secs(3) {
            std::thread::sleep(Duration::from_millis(1));
            file.set_modified(SystemTime::now()).at("write", &path)?;
        }
        Ok(())
    }

    fn read(view: &View, snapshot: &Snapshot) -> Result<Self> {
        let (path, mut stamps) = (file(view), Self::new(snapshot));
        let bytes = fs::read(&path).at("read", &path)?;
        if bytes.len() != stamps.0.as_bytes().len() {
            return Err(Error::new(format!("{} is damaged", path.display())));
        }
        stamps.0.as_mut_bytes().copy_from_slice(&bytes);
        Ok(stamps)
    }
}

/// The tree paths that may differ from the snapshot, sorted: on both sides, and all below them.
pub(crate) fn touched(view: &View, snapshot: &Snapshot) -> Result<Vec<BString>> {
    let (root, stamps) = (view.root(), Stamps::read(view, snapshot)?);
    let dir = open_dir(CWD, as_bytes(&root)).at("read", &root)?;
    let walk = StampWalk { snapshot, root, stamps, touched: Mutex::default() };
    walk.dir(&dir, Some(ROOT), b"")?;
    let mut touched = walk.touched.into_inner();
    touched.retain(|it| !is_outside(it));
    touched.sort_unstable();
    touched.dedup();
    Ok(touched)
}

struct StampWalk<'a> {
    snapshot: &'a Snapshot,
    root: PathBuf,
    stamps: Stamps,
    touched: Mutex<Vec<BString>>,
}

impl StampWalk<'_> {
    fn dir(&self, dir: &OwnedFd, pinned: Option<Index>, prefix: &[u8]) -> Result<()> {
        let names = list(dir).at("list", path::under(&self.root, prefix))?;
        for child in pinned.into_iter().flat_map(|dir| self.snapshot.children(dir)) {
            let name = self.snapshot.name(self.snapshot.entry(child));
            if names.binary_search_by(|it| it[..].cmp(name)).is_err() {
                self.add(path::join(prefix, name), Some(child));
            }
        }
        names.par_iter().try_for_each(|name| {
            let child = pinned.and_then(|dir| self.snapshot.child(dir, name));
            self.child(dir.as_fd(), name, child, path::join(prefix, name))
        })
    }

    fn child(
        &self,
        dir: BorrowedFd,
        name: &[u8],
        pinned: Option<Index>,
        path: BString,
    ) -> Result<()> {
        let real = || path::under(&self.root, &path);
        let stat = match Stat::at(dir, name) {
            Err(Errno::NOENT) => Stat::default(),
            stat => stat.or_else(|errno| Err(errno).at("read", real()))?,
        };
        let stamp = pinned.and_then(|index| self.stamps.get(index));
        if stat.is_dir() {
            let pinned_dir = pinned.filter(|_| stamp.is_some_and(|stamp| stamp.is_dir()));
            if pinned_dir.is_none() {
                self.add(path.clone(), pinned);
            }
            let unreadable = |error: Error| error.hint("make it readable, or remove it");
            let dir = open_dir(dir, name).at("read", real()).map_err(unreadable)?;
            return self.dir(&dir, pinned_dir, &path);
        }
        let Some(stamp) = stamp else {
            self.add(path, pinned);
            return Ok(());
        };
        let same_file = (stat.inode, stat.mode) == (stamp.inode, stamp.mode);
        let same_times = (stat.mtime, stat.ctime) == (stamp.mtime, stamp.ctime);
        if same_file && same_times && stat.size != stamp.size {
            return Err(Error::new(format!("{} was cut short by a crash", real().display()))
                .hint("copy what you need out of this view, and discard the task"));
        }
        // An object's times change with each of its other links.
        if !same_file || stat.size != stamp.size || !(same_times || is_git_object(&path)) {
            self.add(path, pinned);
        }
        Ok(())
    }

    /// Adds a path, and all that was written below it.
    fn add(&self, path: BString, pinned: Option<Index>) {
        let mut touched = self.touched.lock();
        if let Some(index) = pinned.filter(|index| self.stamps.get(*index).is_some()) {
            self.snapshot.walk(index, &path, &mut |path, _| touched.push(path.clone()));
        }
        touched.push(path);
    }
}
