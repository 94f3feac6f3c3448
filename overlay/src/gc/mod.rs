//! Deleting what is in the state and that nothing refers to. The caller holds the workspace lock.

mod remains;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, DirEntry, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::fs::FallocateFlags;
use serde::Serialize;

use crate::disk::{disk_use, entries, is_older, remove_tree};
use crate::layer::Layer;
use crate::{Context, Hash, Result, Snapshot, State, View};

/// What is newer than this may be in the making.
const GRACE: Duration = Duration::from_secs(3600);

/// What was freed, or would be: a count and bytes for each kind of thing.
#[derive(Debug, Serialize)]
pub struct Sweep {
    pub dry_run: bool,
    pub freed: BTreeMap<&'static str, Freed>,
}

#[derive(Debug, Default, Serialize)]
pub struct Freed {
    pub count: u64,
    pub bytes: u64,
}

fn hash_named(entry: &DirEntry) -> Option<Hash> {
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

pub fn snapshots(state: &State) -> Result<Vec<Hash>> {
    Ok(entries(&state.snapshots())?.iter().filter_map(hash_named).collect())
}

/// The snapshots that no process has open.
pub fn unheld_snapshots(state: &State) -> Result<Vec<Hash>> {
    let is_unheld = |id: &Hash| {
        let file = File::open(Snapshot::path(state, *id));
        file.is_ok_and(|file| file.try_lock().is_ok() && file.unlock().is_ok())
    };
    Ok(snapshots(state)?.into_iter().filter(is_unheld).collect())
}

impl Sweep {
    pub fn new(dry_run: bool) -> Self {
        Self { dry_run, freed: BTreeMap::new() }
    }

    pub fn count(&mut self, kind: &'static str, bytes: u64) {
        let freed = self.freed.entry(kind).or_default();
        (freed.count, freed.bytes) = (freed.count + 1, freed.bytes + bytes);
    }

    pub fn remove(&mut self, kind: &'static str, path: &Path) -> Result<()> {
        let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
        self.count(kind, disk_use(path));
        match metadata.is_dir() {
            _ if self.dry_run => Ok(()),
            true => remove_tree(path),
            false => fs::remove_file(path).at("remove", path),
        }
    }

    /// Frees each unheld snapshot that is neither needed nor the latest, and then the content that
    /// no other has. Returns how many snapshots are left.
    pub fn store(
        &mut self,
        state: &State,
        unheld: Vec<Hash>,
        needed: &HashSet<Hash>,
    ) -> Result<usize> {
        let latest = Snapshot::latest(state);
        let mut live = HashMap::<u64, Vec<(u64, u64)>>::new();
        let mut survivors = 0;
        for entry in entries(&state.snapshots())?.iter().filter(|it| it.file_name() != "latest") {
            let keeps =
                |id: &Hash| needed.contains(id) || Some(*id) == latest || !unheld.contains(id);
            let Some(id) = hash_named(entry).filter(keeps) else {
                self.remove("snapshots", &entry.path())?;
                continue;
            };
            survivors += 1;
            for blob in Snapshot::open(state, id)?.entries().iter().map(|it| it.blob) {
                let ranges = live.entry(blob.pack).or_default();
                match ranges.last_mut() {
                    Some(last) if last.1 == blob.offset => last.1 += blob.size,
                    _ => ranges.push((blob.offset, blob.offset + blob.size)),
                }
            }
        }
        // A snapshot that came back after a power cut would name content that is gone.
        crate::durable::sync(&state.snapshots())?;
        for entry in entries(&state.store())? {
            let pack =
                entry.file_name().to_str().and_then(|name| u64::from_str_radix(name, 16).ok());
            match pack.and_then(|pack| live.remove(&pack)) {
                Some(ranges) => self.punch(&entry.path(), ranges).at("trim", entry.path())?,
                None => self.remove("packs", &entry.path())?,
            }
        }
        Ok(survivors)
    }

    /// Frees the dead ranges of a pack, when they are worth it. What stays does not move.
    fn punch(&mut self, path: &Path, mut live: Vec<(u64, u64)>) -> std::io::Result<()> {
        let metadata = path.metadata()?;
        live.sort_unstable();
        live.push((metadata.len(), metadata.len()));
        let (mut gaps, mut end) = (Vec::new(), 0u64);
        for (start, stop) in live {
            let gap = (end.next_multiple_of(4096), start / 4096 * 4096);
            gaps.extend(Some(gap).filter(|gap| gap.0 < gap.1));
            end = end.max(stop);
        }
        let kept = metadata.len() - gaps.iter().map(|gap| gap.1 - gap.0).sum::<u64>();
        let dead = (metadata.blocks() * 512).saturating_sub(kept);
        if dead < (1 << 20) + kept / 16 || metadata.nlink() > 1 {
            return Ok(());
        }
        self.count("packs", dead);
        if self.dry_run {
            return Ok(());
        }
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        let file = File::options().write(true).open(path)?;
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        gaps.into_iter()
            .try_for_each(|gap| Ok(rustix::fs::fallocate(&file, hole, gap.0, gap.1 - gap.0)?))
    }

    /// Frees the layers and scratch directories of views that are gone.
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
        Ok(())
    }

    pub fn change_sets(&mut self, state: &State, needed: &HashSet<Hash>) -> Result<()> {
        for entry in entries(&state.change_sets())? {
            if hash_named(&entry).is_none_or(|hash| !needed.contains(&hash)) {
                self.remove("change sets", &entry.path())?;
            }
        }
        Ok(())
    }
}
