//! Sealing a view, and making views of its checkpoints.

use std::fs;
use std::sync::Arc;

use bstr::BString;

use super::checkout;
use super::life::{Foundation, Recipe};
use super::record::{Backing, SealedView, View};
use crate::git::Notes;
use crate::layer::{Checkpoint, Filesystem, Layer};
use crate::scope::is_outside;
use crate::{Context, Result, Snapshot, State, disk, fuse, path, pin};

/// Before a view's name, the name of the view that is being built to take its place.
pub const REPLACING: &str = ".sync-";

impl View {
    /// Makes a checkpoint of the whole view, which may be in use, and need not be mounted. It
    /// survives a power cut. Record its id before dropping it, or gc may free it.
    pub fn seal(&self) -> Result<Checkpoint> {
        self.seal_without(&[], None)
    }

    /// As [`Self::seal`], but a fallback, which has to copy, leaves these tree paths as they were
    /// pinned. An overlay keeps them, since that costs nothing. `walked` is what a freeze has
    /// just found touched, and saves looking again.
    pub fn seal_without(
        &self,
        costly: &[BString],
        walked: Option<Vec<BString>>,
    ) -> Result<Checkpoint> {
        let _span = tracing::debug_span!("seal", view = self.name).entered();
        let (mut record, worktrees) = (self.record.clone(), checkout::save_worktrees(self)?);
        // So that a fork which has not changed gives the checkpoint that it stands on.
        record.layer = record.origin.take().unwrap_or(record.layer);
        let is_whole = costly.is_empty() || record.backing == Backing::Overlay;
        let label = serde_json::to_string(&SealedView { record, is_whole, worktrees })?;
        let Some(mount) = self.mount() else { return self.seal_copy(&label, costly, walked) };
        let (layer, lock) = (self.layer(), mount.exclusively()?);
        self.require_current()?;
        let was_mounted = mount.server().is_some();
        if was_mounted {
            mount.flush()?;
            // Here, so that neither the view nor gc stands still for it.
            layer.flush_files()?;
            let _until_opened = Checkpoint::keep_gc_away(&self.state)?;
            if let Some(id) = fuse::ask_to_seal(&layer, &label)? {
                return Checkpoint::open(&self.state, id);
            }
        }
        // Either there is no server, or it has no socket.
        mount.unmount_under(&lock)?;
        let sealed = Filesystem::open(&self.state, self.record.snapshot, layer)?.seal(&label)?;
        drop(lock);
        was_mounted.then(|| self.ready()).transpose().map(|_| sealed)
    }

    fn seal_copy(
        &self,
        label: &str,
        costly: &[BString],
        walked: Option<Vec<BString>>,
    ) -> Result<Checkpoint> {
        let snapshot = self.snapshot()?;
        let linked = snapshot.about.repositories.iter().filter(|it| checkout::is_linked(self, it));
        let mut left = Vec::from_iter(linked.map(|it| path::join(&it.root, b".git")));
        left.extend_from_slice(costly);
        let mut touched = walked.map_or_else(|| self.touched(&snapshot), Ok)?;
        touched.retain(|it| left.iter().all(|root| path::below(root, it).is_none()));
        let layer = Layer::named(&self.state, &format!("{:016x}", crate::unique()));
        fs::create_dir(&layer.dir).at("create", &layer.dir)?;
        let sealed =
            Filesystem::open(&self.state, snapshot.id, layer.clone()).and_then(|mut it| {
                it.copy_in(&self.root(), &touched)?;
                it.seal(label)
            });
        disk::remove_tree(&layer.dir).and(sealed)
    }

    /// Makes a view, mounted and ready, that starts as a checkpoint's view was.
    pub fn fork(state: &State, name: &str, checkpoint: &Checkpoint) -> Result<Self> {
        let foundation = Foundation { base: Some(checkpoint), grafts: None };
        Self::create_on(state, name, &checkpoint.recipe(state)?, foundation)
    }

    /// Makes the view as a checkpoint's view was, in one rename, and ready. What it held is gone:
    /// seal it first. Refuses a view that is in use.
    pub fn rewind(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let _span = tracing::debug_span!("rewind", view = self.name, to = %checkpoint.id).entered();
        self.unmount()?;
        let (state, name) = (self.state.clone(), format!("{REPLACING}{}", self.name));
        Self::open(&state, &name)?.map(|left| left.remove()).transpose()?;
        let foundation = Foundation { base: Some(checkpoint), grafts: None };
        let mut other = Self::make(&state, &name, &checkpoint.recipe(&state)?, foundation, false)?;
        let exchanged = self.exchange(&mut other);
        exchanged.and(other.remove()).and(self.ready())
    }
}

impl Checkpoint {
    /// As [`Self::without`], for what these `hide` patterns match.
    pub fn without_hidden(&self, patterns: &[String]) -> Result<Option<Self>> {
        let snapshot = Snapshot::open(&self.state, self.snapshot())?;
        let hidden = pin::hidden(snapshot.scope(), patterns);
        // The pin has left out what these patterns match, so only a touched path can.
        let may_be_hidden = |tree_path: &BString| {
            let mut upwards = [&tree_path[..]].into_iter().chain(path::ancestors(tree_path));
            hidden.ignores(tree_path, false) || upwards.any(|it| hidden.ignores(it, true))
        };
        let touched = || self.touched().map(|all| all.into_iter().filter(|it| !is_outside(it)));
        if snapshot.about.hide == patterns && !touched()?.any(|it| may_be_hidden(&it)) {
            return Ok(None);
        }
        self.without(|tree_path, is_dir| {
            !is_outside(tree_path) && hidden.ignores(tree_path, is_dir)
        })
    }

    /// A file that these patterns hide and that was untracked source at the pin. The view's history
    /// has it too, so no shedding can take it out.
    pub fn hidden_in_history(&self, patterns: &[String]) -> Result<Option<BString>> {
        let snapshot = Snapshot::open(&self.state, self.snapshot())?;
        let hidden = pin::hidden(snapshot.scope(), patterns);
        for pinned in snapshot.about.repositories.iter().filter(|it| !it.ignored) {
            for (file, committed) in Notes::read(&snapshot, pinned)?.dirty {
                let file = path::join(&pinned.root, &file);
                let is_hidden = hidden.ignores(&file, false)
                    || path::ancestors(&file).any(|dir| hidden.ignores(dir, true));
                if committed.is_none() && is_hidden {
                    return Ok(Some(file));
                }
            }
        }
        Ok(None)
    }

    /// How its view was made.
    pub fn recipe(&self, state: &State) -> Result<Recipe> {
        let record = SealedView::of(self)?.record;
        let snapshot = Arc::new(Snapshot::open(state, self.snapshot())?);
        let (mark, backing, allow_other) = (record.mark, record.backing, record.allow_other);
        Ok(Recipe { snapshot, mark, backing, allow_other })
    }

    /// False if a fallback left paths out of it, to save copying them.
    pub fn is_whole(&self) -> Result<bool> {
        Ok(SealedView::of(self)?.is_whole)
    }
}
