//! What the workspace should hold: a snapshot, plus what has happened since. It comes from the
//! ledger and not from the disk, so it costs nothing in a large tree.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use iop_overlay::path::below;
use iop_overlay::{
    ChangeSet, ContentRef, Error, Hash, Operation, RepoPath, Result, Snapshot, Version,
};
use parking_lot::Mutex;

use crate::ledger::{LandingRecord, Ledger};
use crate::operations::{self, compose};
use crate::storage::Storage;
use crate::task::Pin;

/// With more landings on a conflict's paths than this, all are named.
const SUSPECTS: usize = 32;

pub struct History<'a> {
    ledger: &'a Ledger,
    pub(super) storage: &'a Storage,
    pub pins: (Pin, Pin),
    pub base: Arc<Snapshot>,
    pub seen: Arc<Snapshot>,
    /// From `base` to the workspace.
    pub operations: Vec<Operation>,
    /// The last landing that is taken in.
    landing: u64,
    /// The change set that holds each landed content.
    landed: HashMap<Hash, Hash>,
    opened: Mutex<Option<ChangeSet>>,
}

impl<'a> History<'a> {
    /// From one pin to a later one, or to itself.
    pub fn between(ledger: &'a Ledger, storage: &'a Storage, base: Pin, seen: Pin) -> Result<Self> {
        let pins = (base, seen);
        let (base, seen) = (storage.snapshot(base.snapshot)?, storage.snapshot(seen.snapshot)?);
        let operations = if base.id == seen.id { Vec::new() } else { base.diff(&seen) };
        let (landing, landed, opened) = (pins.1.landing, HashMap::new(), Mutex::default());
        Ok(Self { ledger, storage, pins, base, seen, operations, landing, landed, opened })
    }

    /// Takes in the landings since the last call.
    pub fn catch_up(&mut self) -> Result<()> {
        self.catch_up_from(self.landing, |_| true)
    }

    /// Takes in some operations of the landings after a given one.
    pub fn catch_up_from(&mut self, after: u64, wanted: impl Fn(&Operation) -> bool) -> Result<()> {
        for (landing, mut operations) in self.landings(after)? {
            operations.retain(&wanted);
            self.take_in(&landing, &operations);
        }
        Ok(())
    }

    fn landings(&self, after: u64) -> Result<Vec<(LandingRecord, Vec<Operation>)>> {
        self.ledger.read(|rows| {
            let landings = rows.landings(after)?.into_iter();
            landings.map(|it| rows.operations(&it).map(|operations| (it, operations))).collect()
        })
    }

    fn take_in(&mut self, landing: &LandingRecord, operations: &[Operation]) {
        let versions = operations.iter().flat_map(|it| [it.old, it.new]).flatten();
        self.landed.extend(versions.map(|version| (version.hash, landing.change_set)));
        self.assume(operations);
        self.landing = landing.number;
    }

    /// Takes in operations that have landed, or are expected to.
    pub fn assume(&mut self, operations: &[Operation]) {
        let scope = self.base.scope();
        let known = operations.iter().filter(|it| scope.repository(&it.at.repository).is_ok());
        let from_base = known.map(|it| Operation { old: self.base.version(&it.at), ..it.clone() });
        compose(&mut self.operations, &from_base.collect::<Vec<_>>());
    }

    /// What the workspace should hold at a path.
    pub fn expected(&self, at: &RepoPath) -> Option<Version> {
        operations::find(&self.operations, at).map_or_else(|| self.base.version(at), |it| it.new)
    }

    /// A landed content. `None` if no landing had it.
    pub fn landed_content(&self, hash: Hash) -> Result<Option<ContentRef>> {
        let Some(holder) = self.landed.get(&hash) else { return Ok(None) };
        let mut opened = self.opened.lock();
        if opened.as_ref().is_none_or(|it| it.hash != *holder) {
            *opened = Some(self.storage.change_set(*holder)?);
        }
        Ok(opened.as_ref().and_then(|it| it.find(hash)))
    }

    /// A pinned content, which either snapshot has at this path.
    pub fn pinned_content(&self, at: &RepoPath, hash: Hash) -> Result<ContentRef> {
        for snapshot in [&self.base, &self.seen] {
            let entry = snapshot.source(&snapshot.scope().tree_path(at)?);
            if let Some(entry) = entry.filter(|entry| entry.blob.hash == hash) {
                return Ok(snapshot.store.locate(&entry.blob));
            }
        }
        Err(Error::new(format!("the state lacks a version of {at}")))
    }

    /// The tasks to blame for conflicts on these paths. Of those that have landed there, they are
    /// the ones whose landing raises `conflicts`, which measures a merge with a history.
    pub fn rivals(
        &self,
        paths: &[RepoPath],
        conflicts: impl Fn(&History) -> Result<usize>,
    ) -> Result<Vec<String>> {
        let overlaps = |a: &RepoPath, b: &RepoPath| {
            a.repository == b.repository
                && below(&a.path, &b.path).or(below(&b.path, &a.path)).is_some()
        };
        let is_there = |it: &Operation| paths.iter().take(100).any(|at| overlaps(&it.at, at));
        let mut landings = self.landings(self.pins.0.landing)?;
        landings.retain(|(_, operations)| operations.iter().any(is_there));

        let mut rivals = Vec::new();
        if (2..=SUSPECTS).contains(&landings.len()) {
            let (mut so_far, mut count) =
                (Self::between(self.ledger, self.storage, self.pins.0, self.pins.0)?, 0);
            for (landing, operations) in &landings {
                so_far.take_in(landing, operations);
                let before = std::mem::replace(&mut count, conflicts(&so_far)?);
                rivals.extend((count > before).then(|| landing.task.to_string()));
            }
        }
        if rivals.is_empty() {
            rivals.extend(landings.into_iter().map(|(landing, _)| landing.task.to_string()));
        }
        let mut named = BTreeSet::new();
        rivals.retain(|task| named.insert(task.clone()));
        Ok(rivals)
    }
}
