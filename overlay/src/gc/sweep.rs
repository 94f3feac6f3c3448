//! The tally of one collection, and the parts of the state that refer to nothing further.

use std::collections::{BTreeMap, HashSet};
use std::fs::DirEntry;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use serde::Serialize;

use crate::disk::{disk_use, entries, is_older, remove_tree};
use crate::layer::{CheckpointId, Layer};
use crate::{Hash, Result, State, View, fuse};

/// What is newer than this may be in the making.
const GRACE: Duration = Duration::from_hours(1);
/// How long a server's log outlives its view.
const LOGS_KEPT_FOR: Duration = Duration::from_hours(3 * 24);

/// What was freed, or would be: a count and bytes for each kind of thing.
#[derive(Debug, Serialize)]
pub struct Sweep {
    pub dry_run: bool,
    pub freed: BTreeMap<&'static str, Freed>,
    /// Overwrite every dead byte in the store, and not only whole pages: it may be a secret.
    #[serde(skip)]
    pub erase: bool,
    #[serde(skip)]
    pub(super) freed_checkpoints: HashSet<CheckpointId>,
}

#[derive(Debug, Default, Serialize)]
pub struct Freed {
    pub count: u64,
    pub bytes: u64,
}

pub(super) fn named<T: FromStr>(entry: &DirEntry) -> Option<T> {
    entry.file_name().to_str()?.parse().ok()
}

/// The bytes that a workspace's whole state takes.
pub fn state_use(state: &State) -> u64 {
    let parts = entries(&state.dir).unwrap_or_default().into_iter().map(|entry| entry.path());
    let views = View::all(state).unwrap_or_default().into_iter();
    let checkouts = views.filter(|view| view.record.backing != crate::view::Backing::Overlay);
    parts
        .filter(|part| *part != state.views() && *part != state.scratch())
        .chain([state.scratch()])
        .chain(checkouts.map(|it| it.root()))
        .map(|it| disk_use(&it))
        .sum()
}

impl Sweep {
    pub fn new(dry_run: bool) -> Self {
        Self { dry_run, freed: BTreeMap::new(), erase: false, freed_checkpoints: HashSet::new() }
    }

    pub fn count(&mut self, kind: &'static str, bytes: u64) {
        let freed = self.freed.entry(kind).or_default();
        (freed.count, freed.bytes) = (freed.count + 1, freed.bytes + bytes);
    }

    pub fn remove(&mut self, kind: &'static str, path: &Path) -> Result<()> {
        if path.symlink_metadata().is_err() {
            return Ok(());
        }
        tracing::debug!(kind, path = %path.display(), self.dry_run, "freeing");
        self.count(kind, disk_use(path));
        if self.dry_run { Ok(()) } else { remove_tree(path) }
    }

    /// Frees the layers, scratch directories and server logs of views that are gone.
    pub fn layers(&mut self, state: &State, views: &[View]) -> Result<()> {
        let used: HashSet<_> =
            views.iter().flat_map(|view| [view.layer().dir, view.scratch()]).collect();
        for dir in
            entries(&state.layers())?.iter().chain(&entries(&state.scratch())?).map(DirEntry::path)
        {
            if !used.contains(&dir)
                && is_older(&dir, GRACE)
                && (Layer { dir: dir.clone() }).server().is_none()
            {
                self.remove("layers", &dir)?;
            }
        }
        for log in entries(&fuse::logs(state))?.iter().map(DirEntry::path) {
            let is_used = views.iter().any(|view| view.server_log() == log);
            if !is_used && is_older(&log, LOGS_KEPT_FOR) {
                self.remove("server logs", &log)?;
            }
        }
        Ok(())
    }

    pub fn change_sets(&mut self, state: &State, needed: &HashSet<Hash>) -> Result<()> {
        for entry in entries(&state.change_sets())? {
            if named(&entry).is_none_or(|hash| !needed.contains(&hash)) {
                self.remove("change sets", &entry.path())?;
            }
        }
        Ok(())
    }
}
