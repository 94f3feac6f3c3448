//! Following references: from roots to checkpoints, to snapshots, and to ranges of packs.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::Path;
use std::str::FromStr;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::sweep::{Sweep, named};
use crate::disk::entries;
use crate::layer::{Checkpoint, CheckpointId, Layer};
use crate::snapshot::Index;
use crate::store::Blob;
use crate::{Context, Hash, Result, Snapshot, State, durable};

fn all<T: FromStr>(dir: &Path) -> Result<Vec<T>> {
    Ok(entries(dir)?.iter().filter(|it| it.path().is_file()).filter_map(named).collect())
}

fn is_unheld(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock().is_ok() && file.unlock().is_ok())
}

pub fn snapshots(state: &State) -> Result<Vec<Hash>> {
    all(&state.snapshots())
}

/// The snapshots that no process has open.
pub fn unheld_snapshots(state: &State) -> Result<Vec<Hash>> {
    Ok(snapshots(state)?.into_iter().filter(|id| is_unheld(&Snapshot::path(state, *id))).collect())
}

/// The checkpoints that no process has open. Ask before reading the roots: whoever is about to
/// record a checkpoint holds it open.
pub fn unheld_checkpoints(state: &State) -> Result<Vec<CheckpointId>> {
    let _no_makers = exclude_makers(state)?;
    let ids = all(&Checkpoint::dir(state))?.into_iter();
    Ok(ids.filter(|id| is_unheld(&Checkpoint::path(state, *id))).collect())
}

/// Waits for the seals that are under way, and holds off others.
fn exclude_makers(state: &State) -> Result<File> {
    let dir = state.store();
    File::open(&dir).and_then(|file| file.lock().map(|()| file)).at("lock", &dir)
}

#[derive(Default)]
struct LiveRanges(FxHashMap<u64, Vec<(u64, u64)>>);

impl LiveRanges {
    fn add(&mut self, blob: Blob) {
        let ranges = self.0.entry(blob.pack).or_default();
        match ranges.last_mut() {
            Some(last) if last.1 == blob.offset => last.1 += blob.size,
            _ => ranges.push((blob.offset, blob.offset + blob.size)),
        }
    }
}

impl Sweep {
    /// Frees each unheld checkpoint that is no root, and that no view stands on or has grafts
    /// from. Call [`Self::store`] next, which frees their content.
    pub fn checkpoints(
        &mut self,
        state: &State,
        unheld: Vec<CheckpointId>,
        roots: &HashSet<CheckpointId>,
    ) -> Result<()> {
        let _no_makers = exclude_makers(state)?;
        let mut unneeded: HashSet<_> =
            unheld.into_iter().filter(|id| !roots.contains(id)).collect();
        for entry in entries(&state.layers())? {
            Layer { dir: entry.path() }
                .checkpoints()?
                .iter()
                .for_each(|id| _ = unneeded.remove(id));
        }
        let dir = Checkpoint::dir(state);
        for entry in entries(&dir)? {
            let id = named(&entry).filter(|id| entry.path() == Checkpoint::path(state, *id));
            if id.is_none_or(|id| unneeded.contains(&id) && is_unheld(&entry.path())) {
                self.remove("checkpoints", &entry.path())?;
                self.freed_checkpoints.extend(id);
            }
        }
        // One that came back after a power cut would name content that is gone.
        if dir.exists() { durable::sync(&dir) } else { Ok(()) }
    }

    /// Frees each unheld snapshot that is neither needed, nor the latest, nor a checkpoint's, and
    /// then the content that nothing has. Returns how many snapshots are left.
    pub fn store(
        &mut self,
        state: &State,
        unheld: Vec<Hash>,
        needed: &HashSet<Hash>,
    ) -> Result<usize> {
        let _no_makers = exclude_makers(state)?;
        let mut checkpoints: Vec<CheckpointId> = all(&Checkpoint::dir(state))?;
        checkpoints.retain(|id| {
            !self.freed_checkpoints.contains(id) && Checkpoint::path(state, *id).exists()
        });
        let uses = checkpoints.par_iter().map(|id| {
            let checkpoint = Checkpoint::open(state, *id)?;
            Ok((checkpoint.snapshot(), checkpoint.written(), checkpoint.unneeded()?))
        });
        // For each snapshot of a checkpoint, the entries that all its checkpoints have shed.
        let (mut live, mut shed) =
            (LiveRanges::default(), HashMap::<Hash, FxHashSet<Index>>::new());
        for (snapshot, written, unneeded) in uses.collect::<Result<Vec<_>>>()? {
            written.into_iter().for_each(|blob| live.add(blob));
            (shed.entry(snapshot))
                .and_modify(|shed| shed.retain(|index| unneeded.contains(index)))
                .or_insert(unneeded);
        }

        let (latest, mut survivors) = (Snapshot::latest(state), 0);
        let is_whole =
            |id: &Hash| needed.contains(id) || Some(*id) == latest || !unheld.contains(id);
        for entry in entries(&state.snapshots())?.iter().filter(|it| it.file_name() != "latest") {
            let Some(id) = named(entry).filter(|id| is_whole(id) || shed.contains_key(id)) else {
                self.remove("snapshots", &entry.path())?;
                continue;
            };
            survivors += 1;
            let shed = shed.get(&id).filter(|_| !is_whole(&id));
            for (index, entry) in (0..).zip(Snapshot::open(state, id)?.entries()) {
                if shed.is_none_or(|shed| !shed.contains(&index)) {
                    live.add(entry.blob);
                }
            }
        }
        // A snapshot that came back after a power cut would name content that is gone.
        durable::sync(&state.snapshots())?;
        for entry in entries(&state.store())? {
            let pack =
                entry.file_name().to_str().and_then(|name| u64::from_str_radix(name, 16).ok());
            match pack.and_then(|pack| live.0.remove(&pack)) {
                Some(ranges) => self.punch(&entry.path(), ranges).at("trim", entry.path())?,
                None => self.remove("packs", &entry.path())?,
            }
        }
        Ok(survivors)
    }
}
