//! The three sides of a merge, from a history and a change set, over every repository.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use bstr::BString;
use iop_overlay::path::{self, below};
use iop_overlay::{
    ChangeSet, ContentRef, Contents, Error, Hash, Operation, RepoPath, Result, Snapshot, Version,
};
use parking_lot::Mutex;

use super::copy::WorkspaceCopy;
use super::expected::History;
use crate::merge::{Conflict, MergeBase, RepositoryMerge};
use crate::operations::{self, compose};

pub struct MergeInputs<'a> {
    history: &'a History<'a>,
    theirs: &'a [Operation],
    contents: &'a dyn Contents,
    /// What leads from the snapshot to the tree that theirs was made on.
    inherited: Option<&'a ChangeSet>,
    /// Content of operations that the history only assumes.
    pub assumed: Vec<&'a MergedChanges>,
    /// A path that holds each pinned content that the merge has been told of.
    places: Mutex<HashMap<Hash, RepoPath>>,
}

/// From the workspace to the candidate, with every content that this names.
#[derive(Debug, Clone, Default)]
pub struct MergedChanges {
    pub operations: Vec<Operation>,
    pub conflicts: Vec<Conflict>,
    contents: HashMap<Hash, ContentRef>,
}

impl MergedChanges {
    /// A change set that needs no merge.
    pub fn of(change_set: &ChangeSet) -> Self {
        let versions = change_set.operations.iter().flat_map(|it| [it.old, it.new]).flatten();
        let contents =
            versions.filter_map(|it| Some((it.hash, change_set.find(it.hash)?))).collect();
        Self { operations: change_set.operations.clone(), conflicts: Vec::new(), contents }
    }

    /// Appends a later merge.
    pub fn then(&mut self, later: &Self) {
        compose(&mut self.operations, &later.operations);
        self.contents.extend(later.contents.clone());
    }

    /// Appends one later operation, with the content that it names.
    pub fn then_write(
        &mut self,
        operation: Operation,
        contents: impl IntoIterator<Item = (Hash, ContentRef)>,
    ) {
        compose(&mut self.operations, &[operation]);
        self.contents.extend(contents);
    }
}

impl Contents for MergedChanges {
    fn locate(&self, hash: Hash) -> Result<ContentRef> {
        self.contents.get(&hash).cloned().ok_or_else(|| Error::new("the merge lacks a content"))
    }
}

impl<'a> MergeInputs<'a> {
    pub fn new(
        history: &'a History<'a>,
        theirs: &'a [Operation],
        contents: &'a dyn Contents,
    ) -> Self {
        Self {
            history,
            theirs,
            contents,
            inherited: None,
            assumed: Vec::new(),
            places: Mutex::default(),
        }
    }

    pub fn on(self, inherited: Option<&'a ChangeSet>) -> Self {
        Self { inherited, ..self }
    }

    /// The base is the snapshot, but where theirs starts from something else: an undo does, and so
    /// does work on top of work that has landed. These lead from the base back to the snapshot.
    fn departures(&self) -> Vec<Operation> {
        let to_snapshot = |it: &Operation| {
            Operation::new(it.at.clone(), it.old, self.history.base.version(&it.at))
        };
        let inherited = self.inherited.iter().flat_map(|it| &it.operations);
        let elsewhere = inherited.filter(|it| operations::find(self.theirs, &it.at).is_none());
        let all = self
            .theirs
            .iter()
            .map(to_snapshot)
            .chain(elsewhere.map(|it| to_snapshot(&it.inverse())));
        let mut departures: Vec<_> = all.filter(|it| it.old != it.new).collect();
        departures.sort_by(|a, b| a.at.cmp(&b.at));
        departures
    }

    /// `task` names their side in markers.
    pub fn merge(&self, task: &str) -> Result<MergedChanges> {
        let (snapshot, departures) = (&*self.history.base, self.departures());
        let mut ours = Cow::Borrowed(&self.history.operations);
        if !departures.is_empty() {
            let later = std::mem::replace(ours.to_mut(), departures.clone());
            compose(ours.to_mut(), &later);
        }
        let (mut merged, copy) = (MergedChanges::default(), OnceCell::new());
        for repository in &snapshot.scope().repositories {
            let (id, theirs) = (&repository.id, operations::within(self.theirs, &repository.id));
            if theirs.is_empty() {
                continue;
            }
            let departures = operations::within(&departures, id);
            let base =
                PinnedBase { inputs: self, snapshot, id, root: &repository.root, departures };
            let merge = RepositoryMerge {
                repository: id,
                root: &snapshot.scope().real(&repository.root),
                base: &base,
                ours: operations::within(&ours, id),
                theirs,
                contents: self,
                labels: ("workspace", task),
            };
            let result = merge.run(&|| {
                let History { storage, base, pins, operations, .. } = self.history;
                let copy = match copy.get() {
                    Some(copy) => copy,
                    None => {
                        let made =
                            WorkspaceCopy::make(storage, base, pins.0.landing, operations, self)?;
                        copy.get_or_init(|| made)
                    }
                };
                Ok(path::under(&copy.view.root(), &repository.root))
            })?;
            merged.operations.extend(result.operations);
            merged.conflicts.extend(result.conflicts);
            merged.contents.extend(result.contents.into_iter().map(|(hash, it)| (hash, it.into())));
        }
        merged.operations.sort_by(|a, b| a.at.cmp(&b.at));
        let written = merged.operations.iter().flat_map(|it| [it.old, it.new]);
        let staged = merged.conflicts.iter().flat_map(|it| &it.stages).flat_map(|it| it.1);
        for Version { hash, .. } in written.chain(staged).flatten() {
            if let Entry::Vacant(place) = merged.contents.entry(hash) {
                place.insert(self.locate(hash)?);
            }
        }
        Ok(merged)
    }
}

impl Contents for MergeInputs<'_> {
    fn locate(&self, hash: Hash) -> Result<ContentRef> {
        let lacking = match self.contents.locate(hash) {
            Ok(content) => return Ok(content),
            Err(error) => error,
        };
        let assumed = self.assumed.iter().find_map(|merged| merged.contents.get(&hash).cloned());
        let assumed = assumed.or_else(|| self.inherited?.find(hash));
        if let Some(content) = assumed.map(Ok).or(self.history.landed_content(hash).transpose()) {
            return content;
        }
        let mut places = self.places.lock();
        if !places.contains_key(&hash) {
            for operation in &self.history.operations {
                let versions = [operation.old, operation.new].into_iter().flatten();
                places.extend(versions.map(|version| (version.hash, operation.at.clone())));
            }
        }
        self.history.pinned_content(places.get(&hash).ok_or(lacking)?, hash)
    }
}

/// One repository at the merge base.
struct PinnedBase<'a> {
    inputs: &'a MergeInputs<'a>,
    snapshot: &'a Snapshot,
    id: &'a str,
    root: &'a [u8],
    departures: &'a [Operation],
}

impl PinnedBase<'_> {
    fn remember(&self, path: &[u8], version: Option<Version>) -> Option<Version> {
        let mut places = self.inputs.places.lock();
        places.entry(version?.hash).or_insert_with(|| RepoPath::new(self.id, path));
        version
    }
}

impl MergeBase for PinnedBase<'_> {
    fn list(&self, dir: &[u8]) -> Result<Vec<(BString, Option<Version>)>> {
        let snapshot = self.snapshot;
        let mut entries = BTreeMap::<BString, Option<Version>>::new();
        let children = snapshot.find(&path::join(self.root, dir)).map(|it| snapshot.children(it));
        for entry in children.into_iter().flatten().map(|it| snapshot.entry(it)) {
            let name = snapshot.name(entry);
            if entry.is_source() {
                entries.insert(name.into(), self.remember(&path::join(dir, name), entry.version()));
            }
        }
        for departure in self.departures {
            let mut names = path::names(below(dir, &departure.at.path).unwrap_or_default());
            match (names.next(), names.next(), departure.old) {
                (Some(name), None, Some(version)) => _ = entries.insert(name.into(), Some(version)),
                (Some(name), Some(_), Some(_)) => _ = entries.insert(name.into(), None),
                (Some(name), None, None) if entries.get(name).is_some_and(Option::is_some) => {
                    entries.remove(name);
                }
                _ => {}
            }
        }
        Ok(entries.into_iter().collect())
    }

    fn version(&self, path: &[u8]) -> Result<Option<Version>> {
        let at = RepoPath::new(self.id, path);
        Ok(match operations::find(self.departures, &at) {
            Some(departure) => departure.old,
            None => self.remember(path, self.snapshot.version(&at)),
        })
    }
}
