//! A view: a snapshot plus one task's writes, as a directory.
//!
//! ```text
//! views/NAME/.iop-view         what the view is made of
//! views/NAME/<workspace name>  the view
//! views/NAME/<neighbour>       a symlink for each neighbour of the workspace
//! ```

pub(crate) mod checkout;
mod siblings;
mod stage;
pub(crate) mod write;

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use rustix::fs::{CWD, RenameFlags};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

pub use siblings::link_siblings;
pub use stage::{commit_prior, keep_as_source};

use crate::fuse::Mount;
use crate::layer::{Layer, TOUCHED};
use crate::pin::metadata;
use crate::{Context, Error, Hash, Result, Snapshot, State, disk, durable, path};

pub(crate) const RECORD: &str = ".iop-view";
const FORMAT: u32 = 1;

/// What keeps a view apart from the workspace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backing {
    Overlay,
    Clone,
    Worktree,
}

/// It lives in the view's directory, so one rename replaces a view and its record together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    format: u32,
    pub snapshot: Hash,
    /// The maker's own mark of when the snapshot was pinned.
    pub mark: u64,
    pub backing: Backing,
    pub layer: String,
    pub allow_other: bool,
    /// The view's name in its directory.
    #[serde(with = "path::text")]
    root: BString,
    /// The workspace's tree path.
    #[serde(with = "path::text")]
    workspace: BString,
}

#[derive(Debug, Clone)]
pub struct View {
    pub state: State,
    pub name: String,
    pub record: Record,
}

/// How to make a view.
#[derive(Debug, Clone)]
pub struct Recipe {
    pub snapshot: Arc<Snapshot>,
    pub mark: u64,
    pub backing: Backing,
    pub allow_other: bool,
}

impl View {
    /// Makes a view, mounted and ready. After an error there is none.
    pub fn create(state: &State, name: &str, recipe: &Recipe) -> Result<Self> {
        let Recipe { ref snapshot, mark, backing, allow_other } = *recipe;
        let scope = snapshot.scope();
        let root =
            path::as_bytes(scope.base.file_name().unwrap_or("root".as_ref()).as_ref()).into();
        let (layer, workspace) = (format!("{:016x}", crate::unique()), scope.workspace.clone());
        let record = Record {
            format: FORMAT,
            snapshot: snapshot.id,
            mark,
            backing,
            layer,
            allow_other,
            root,
            workspace,
        };
        let view = Self { state: state.clone(), name: name.into(), record };
        if view.dir().join(RECORD).exists() {
            return Err(Error::new(format!("there is a view {name} already")));
        }
        let _making = keep_sweeps_away(state)?;
        // Without a record, whatever is there is what an interrupted attempt left.
        if view.dir().exists() {
            view.remove()?;
        }
        view.build(snapshot).inspect_err(|_| drop(view.remove()))?;
        Ok(view)
    }

    fn build(&self, snapshot: &Snapshot) -> Result<()> {
        for dir in [self.layer().dir, self.root()] {
            fs::create_dir_all(&dir).at("create", &dir)?;
        }
        link_siblings(&self.root(), &snapshot.scope().base)?;
        let write_record =
            || durable::write(&self.dir().join(RECORD), &serde_json::to_vec(&self.record)?);
        match self.record.backing {
            Backing::Overlay => std::thread::scope(|threads| {
                let written = threads.spawn(write_record);
                let ready = self.ready().and_then(|()| metadata::locate(&self.root(), snapshot));
                ready.and(written.join().expect("it does not panic"))
            }),
            _ => checkout::create(self, snapshot).and_then(|()| write_record()),
        }
    }

    pub fn open(state: &State, name: &str) -> Result<Option<Self>> {
        let path = state.views().join(name).join(RECORD);
        let json: serde_json::Value = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => serde_json::from_slice(&bytes.at("read", &path)?).at("read", &path)?,
        };
        if let Some(format) = json["format"].as_u64().filter(|it| *it != u64::from(FORMAT)) {
            return Err(Error::newer_format(path.display(), format as u32, FORMAT));
        }
        let record = serde_json::from_value(json).at("read", &path)?;
        Ok(Some(Self { state: state.clone(), name: name.into(), record }))
    }

    pub fn all(state: &State) -> Result<Vec<Self>> {
        let entries = fs::read_dir(state.views()).at("list", state.views())?.flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        names.filter_map(|name| Self::open(state, &name).transpose()).collect()
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        Snapshot::open(&self.state, self.record.snapshot)
    }

    pub fn dir(&self) -> PathBuf {
        self.state.views().join(&self.name)
    }

    /// Where the snapshot's root is. Tree paths are relative to this.
    pub fn root(&self) -> PathBuf {
        path::under(&self.dir(), &self.record.root)
    }

    /// Where the workspace is, and tasks start.
    pub fn path(&self) -> PathBuf {
        path::under(&self.root(), &self.record.workspace)
    }

    pub fn scratch(&self) -> PathBuf {
        self.state.scratch().join(&self.name)
    }

    pub fn layer(&self) -> Layer {
        Layer::named(&self.state, &self.record.layer)
    }

    fn mount(&self) -> Option<Mount> {
        let Record { snapshot, allow_other, ref layer, .. } = self.record;
        let (state, layer, point) = (self.state.clone(), layer.clone(), self.root());
        let mount = Mount { state, snapshot, layer, point, allow_other };
        (self.record.backing == Backing::Overlay).then_some(mount)
    }

    /// Mounts an overlay unless it is mounted, repairing a dead mount.
    pub fn ready(&self) -> Result<()> {
        self.mount().map_or(Ok(()), |mount| mount.ensure().map(drop))
    }

    /// The server of an overlay that is mounted and answers.
    pub fn server(&self) -> Option<Pid> {
        self.mount()?.server()
    }

    /// Whether the mount of a server that died is still there.
    pub fn is_stale(&self) -> bool {
        self.layer().server().is_none() && self.mount().is_some_and(|mount| mount.is_attached())
    }

    /// Refuses a view that is in use.
    pub fn unmount(&self) -> Result<()> {
        match self.mount() {
            Some(mount) => mount.unmount(),
            None => checkout::refuse_in_use(&self.root()),
        }
    }

    /// Deletes the view, with all that was written in it. Refuses one that is in use.
    pub fn remove(&self) -> Result<()> {
        self.unmount()?;
        checkout::forget_worktree(self)?;
        let _removing = keep_sweeps_away(&self.state)?;
        // The record goes first: half a view must never pass for a task's deletions.
        let _ = fs::remove_file(self.dir().join(RECORD));
        [self.dir(), self.layer().dir, self.scratch()]
            .iter()
            .try_for_each(|dir| disk::remove_tree(dir))
    }

    /// The bytes that it takes on disk.
    pub fn disk_use(&self) -> u64 {
        let files = (self.record.backing != Backing::Overlay).then(|| self.root());
        files
            .into_iter()
            .chain([self.layer().dir, self.scratch()])
            .map(|it| disk::disk_use(&it))
            .sum()
    }

    /// Whether nothing has been written in it for this long.
    pub fn is_idle_for(&self, age: std::time::Duration) -> bool {
        if self.record.backing == Backing::Overlay {
            return disk::is_older(&self.layer().dir.join("journal"), age);
        }
        let touched = self.snapshot().and_then(|snapshot| self.touched(&snapshot));
        let is_old = |real: PathBuf| real.symlink_metadata().is_err() || disk::is_older(&real, age);
        touched.is_ok_and(|paths| paths.iter().all(|it| is_old(path::under(&self.root(), it))))
    }

    /// Makes all that was written in it survive a power cut.
    pub fn sync_to_disk(&self) -> Result<()> {
        let dir = fs::File::open(self.layer().dir).at("open", self.layer().dir)?;
        if self.record.backing != Backing::Overlay {
            return rustix::fs::syncfs(dir).at("sync", self.root());
        }
        let files = fs::read_dir(self.layer().dir)?.flatten().map(|entry| entry.path());
        files.chain([self.layer().dir, self.state.layers()]).try_for_each(|it| durable::sync(&it))
    }

    /// Swaps two views, atomically. Both end up unmounted. Each name keeps its scratch directory.
    pub fn exchange(&mut self, other: &mut Self) -> Result<()> {
        self.unmount()?;
        other.unmount()?;
        rustix::fs::renameat_with(CWD, self.dir(), CWD, other.dir(), RenameFlags::EXCHANGE)
            .at("replace", self.dir())?;
        std::mem::swap(&mut self.record, &mut other.record);
        // A temporary view gives up its branch first, for the other to take the name.
        let mut views = [&*self, other];
        views.sort_by_key(|view| !view.name.starts_with('.'));
        for view in views.into_iter().filter(|it| it.record.backing == Backing::Worktree) {
            checkout::worktree_moved(view)?;
        }
        durable::sync(&self.state.views())
    }

    /// The tree paths that may differ from the snapshot, sorted. The view is ready.
    pub fn touched(&self, snapshot: &Snapshot) -> Result<Vec<BString>> {
        if self.record.backing != Backing::Overlay {
            return checkout::touched(self, snapshot);
        }
        self.mount().as_ref().map(Mount::flush).transpose()?;
        let root = self.root();
        let report = fs::read(root.join(TOUCHED)).at("read the changes in", &root)?;
        let paths = report.split_str("\0").filter(|path| !path.is_empty());
        let mut touched = paths.map(BString::from).collect();
        metadata::forget_located(&root, snapshot, &mut touched);
        Ok(touched)
    }
}

/// Held while a view has no record for a good reason.
fn keep_sweeps_away(state: &State) -> Result<fs::File> {
    let dir = state.views();
    fs::File::open(&dir).and_then(|file| file.lock_shared().map(|()| file)).at("lock", &dir)
}
