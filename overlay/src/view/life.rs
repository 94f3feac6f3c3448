//! A view's life: making, mounting, replacing and removing it.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use rustix::fs::{CWD, RenameFlags};
use rustix::process::Pid;

use super::checkout;
use super::record::{Backing, RECORD, SealedView, View, ViewRecord};
use super::siblings::link_siblings;
use crate::fuse::{self, Mount};
use crate::layer::{Checkpoint, Filesystem, Layer, TOUCHED};
use crate::pin::metadata;
use crate::scope::is_outside;
use crate::{Context, Error, Result, Snapshot, State, disk, durable, path};

/// How to make a view.
#[derive(Debug, Clone)]
pub struct Recipe {
    pub snapshot: Arc<Snapshot>,
    pub mark: u64,
    pub backing: Backing,
    pub allow_other: bool,
}

/// What a new view has besides its snapshot.
#[derive(Debug, Clone, Copy, Default)]
pub struct Foundation<'a> {
    /// The checkpoint that it stands on, which is of the same snapshot.
    pub base: Option<&'a Checkpoint>,
    /// A checkpoint of any snapshot, and the ignored tree paths that come wholly from it. One that
    /// the checkpoint lacks is absent. What is source in either snapshot is left alone.
    pub grafts: Option<(&'a Checkpoint, &'a [BString])>,
}

impl View {
    /// Makes a view, mounted and ready. After an error there is none.
    pub fn create(state: &State, name: &str, recipe: &Recipe) -> Result<Self> {
        Self::create_on(state, name, recipe, Foundation::default())
    }

    /// The same, with what checkpoints hold. An overlay copies none of that.
    pub fn create_on(state: &State, name: &str, recipe: &Recipe, on: Foundation) -> Result<Self> {
        Self::make(state, name, recipe, on, true)
    }

    pub(super) fn make(
        state: &State,
        name: &str,
        recipe: &Recipe,
        on: Foundation,
        mount: bool,
    ) -> Result<Self> {
        let Recipe { ref snapshot, mark, backing, allow_other } = *recipe;
        let _span = tracing::debug_span!("create", view = name, ?backing).entered();
        let mut record = ViewRecord::new(snapshot, mark, backing, allow_other);
        if let Some(base) = on.base {
            if base.snapshot() != snapshot.id {
                return Err(Error::new(format!(
                    "the checkpoint {} is of another snapshot",
                    base.id
                )));
            }
            record.origin = Some(SealedView::of(base)?.record.origin().into());
        }
        let view = Self { state: state.clone(), name: name.into(), record };
        if view.dir().join(RECORD).exists() {
            return Err(Error::new(format!("there is a view {name} already")));
        }
        let _making = keep_sweeps_away(state)?;
        // Without a record, whatever is there is what an interrupted attempt left.
        if view.dir().is_dir() {
            view.remove()?;
        }
        disk::remove_tree(&view.dir())?;
        view.build(snapshot, on, mount).inspect_err(|_| drop(view.remove()))?;
        Ok(view)
    }

    fn build(&self, snapshot: &Snapshot, on: Foundation, mount_now: bool) -> Result<()> {
        for dir in [self.layer().dir, self.dir()] {
            fs::create_dir_all(&dir).at("create", &dir)?;
        }
        self.make_surroundings(snapshot)?;
        let write_record =
            || durable::write(&self.dir().join(RECORD), &serde_json::to_vec(&self.record)?);
        let is_plain = on.base.is_none() && on.grafts.is_none();
        let Some(mount) = self.mount() else {
            fs::create_dir(self.root()).at("create", self.root())?;
            checkout::create(self, snapshot, on.base.map_or(&[], Checkpoint::shed))?;
            if !is_plain {
                self.copy_foundation(on)?;
            }
            return write_record();
        };
        if !is_plain {
            self.lay(self.layer(), on)?;
        }
        std::thread::scope(|threads| {
            let written = threads.spawn(|| {
                // Without its journal, the view would pass for the bare snapshot.
                (!is_plain).then(|| self.layer().flush()).transpose()?;
                write_record()
            });
            let ready = match (mount_now, on.base) {
                (false, _) => Ok(()),
                (true, Some(_)) => mount.ensure(|| Ok(())).map(drop),
                (true, None) => {
                    mount.ensure(|| Ok(())).and_then(|_| metadata::locate(&self.root(), snapshot))
                }
            };
            ready.and(written.join().expect("it does not panic"))
        })
    }

    fn make_surroundings(&self, snapshot: &Snapshot) -> Result<()> {
        if self.record.backing == Backing::Overlay {
            self.state.make_mounts()?;
        }
        fs::create_dir_all(self.surroundings()).at("create", self.surroundings())?;
        link_siblings(&self.root(), &snapshot.scope().base, &self.state.siblings())
    }

    /// Starts a layer on a foundation.
    fn lay(&self, layer: Layer, on: Foundation) -> Result<Filesystem> {
        let (donor, paths) = on.grafts.unzip();
        let mut paths = paths.unwrap_or_default().to_vec();
        paths.retain(|it| self.record.backing == Backing::Overlay || !is_outside(it));
        let donor = donor.filter(|_| !paths.is_empty());
        let mut filesystem =
            Filesystem::start(&self.state, self.record.snapshot, layer, [on.base, donor])?;
        filesystem.graft(&paths).at("graft into", self.root())?;
        Ok(filesystem)
    }

    fn copy_foundation(&self, on: Foundation) -> Result<()> {
        let layer = Layer { dir: self.layer().dir.join("foundation") };
        fs::create_dir(&layer.dir).at("create", &layer.dir)?;
        self.lay(layer.clone(), on)?.copy_out(&self.root())?;
        disk::remove_tree(&layer.dir)?;
        if let Some(base) = on.base {
            checkout::restore_worktrees(self, &SealedView::of(base)?.worktrees)?;
        }
        self.sync_to_disk()
    }

    /// Mounts an overlay unless it is mounted, repairing a dead mount.
    pub fn ready(&self) -> Result<()> {
        let before = || {
            self.require_current()?;
            match self.surroundings().is_dir() {
                true => Ok(()),
                false => self.make_surroundings(&self.snapshot()?),
            }
        };
        self.mount().map_or(Ok(()), |mount| mount.ensure(before).map(drop))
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
        tracing::debug!(view = self.name, "removing");
        // After an exchange its layer is another view's, whether or not this name still exists.
        if !self.dir().exists() {
            return Ok(());
        } else if self.dir().join(RECORD).exists() {
            self.require_current()?;
        }
        self.unmount()?;
        checkout::forget_worktree(self)?;
        let _removing = keep_sweeps_away(&self.state)?;
        // The record goes first: half a view must never pass for a task's deletions.
        let _ = fs::remove_file(self.dir().join(RECORD));
        let mut dirs =
            self.mount_dir().into_iter().chain([self.dir(), self.layer().dir, self.scratch()]);
        dirs.try_for_each(|dir| disk::remove_tree(&dir))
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
            return disk::is_older(&self.layer().journal(), age);
        }
        let touched = self.snapshot().and_then(|snapshot| self.touched(&snapshot));
        let is_old = |real: PathBuf| real.symlink_metadata().is_err() || disk::is_older(&real, age);
        touched.is_ok_and(|paths| paths.iter().all(|it| is_old(path::under(&self.root(), it))))
    }

    /// Makes all that was written in it survive a power cut.
    pub fn sync_to_disk(&self) -> Result<()> {
        match self.record.backing {
            Backing::Overlay => self.layer().flush(),
            _ => rustix::fs::syncfs(fs::File::open(self.layer().dir)?).at("sync", self.root()),
        }
    }

    /// Swaps two views, atomically. Both end up unmounted. Each name keeps its scratch directory.
    pub fn exchange(&mut self, other: &mut Self) -> Result<()> {
        // Held until the swap, so that neither is mounted again meanwhile.
        let mut locks = Vec::new();
        for view in [&*self, other] {
            let Some(mount) = view.mount() else {
                view.unmount()?;
                continue;
            };
            let lock = mount.exclusively()?;
            mount.unmount_under(&lock)?;
            locks.push(lock);
        }
        rustix::fs::renameat_with(CWD, self.dir(), CWD, other.dir(), RenameFlags::EXCHANGE)
            .at("replace", self.dir())?;
        std::mem::swap(&mut self.record, &mut other.record);
        if let Some(dir) = self.mount_dir() {
            // The new snapshot may have other neighbours.
            disk::remove_tree(&dir)?;
            let made = self.snapshot().and_then(|it| self.make_surroundings(&it));
            // After a failure, as on a full disk, the next mount makes it.
            let _ = made.map_or_else(
                |_| disk::remove_tree(&dir),
                |()| self.mount().map_or(Ok(()), |it| it.close_point()),
            );
        }
        // A temporary view gives up its branch first, for the other to take the name.
        let mut views = [&*self, other];
        views.sort_by_key(|view| !Self::is_throwaway(&view.name));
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

    /// For reports: the tree paths that a mounted overlay may have changed, ignored ones and git's
    /// among them, sorted. It asks the server, and neither enters, locks nor mounts the view.
    /// `None` if no server answers.
    pub fn peek_touched(&self) -> Option<Vec<BString>> {
        fuse::ask_what_is_touched(&self.layer())
    }
}

/// Held while a view has no record for a good reason.
fn keep_sweeps_away(state: &State) -> Result<fs::File> {
    let dir = state.views();
    fs::File::open(&dir).and_then(|file| file.lock_shared().map(|()| file)).at("lock", &dir)
}
