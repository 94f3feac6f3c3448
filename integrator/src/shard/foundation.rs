//! What a dependent builds on when its predecessors have not landed: their work, merged.

use std::collections::HashSet;
use std::path::Path;

use iop_overlay::{ChangeSet, ContentRef, Contents, Error, Hash, Result};

use crate::history::{History, MergeInputs};
use crate::resources::Resources;
use crate::task::{Blocker, BlockerKind, Pin, TaskKey, some_of};

/// A predecessor's own work.
pub struct PredecessorWork {
    pub id: String,
    pub after: Vec<String>,
    pub change_set: ChangeSet,
    /// What its own predecessors gave it to build on.
    pub inherited: Option<ChangeSet>,
}

/// The parts of all direct and indirect predecessors, each after its own. `find` gives `None` for
/// one whose work is in the snapshot.
pub fn ancestors(
    after: Vec<String>,
    find: impl Fn(&str) -> Result<Option<PredecessorWork>>,
) -> Result<Vec<PredecessorWork>> {
    let (mut ordered, mut seen) = (Vec::new(), HashSet::new());
    let mut path = vec![(None, after.into_iter())];
    while let Some((_, rest)) = path.last_mut() {
        match rest.next() {
            Some(id) if !seen.insert(id.clone()) => {}
            Some(id) => {
                if let Some(part) = find(&id)? {
                    let rest = part.after.clone().into_iter();
                    path.push((Some(part), rest));
                }
            }
            None => ordered.extend(path.pop().and_then(|it| it.0)),
        }
    }
    Ok(ordered)
}

/// A snapshot with some parts on it.
pub struct ShardFoundation<'a> {
    pub history: History<'a>,
    holders: PredecessorContents,
}

struct PredecessorContents(Vec<Box<dyn Contents>>);

impl Contents for PredecessorContents {
    fn locate(&self, hash: Hash) -> Result<ContentRef> {
        let found = self.0.iter().rev().find_map(|holder| holder.locate(hash).ok());
        found.ok_or_else(|| Error::new("the predecessors' change sets lack a content"))
    }
}

impl<'a> ShardFoundation<'a> {
    /// Merges the parts as the queue would. A conflict among them is the dependent's blocker.
    pub fn lay(
        res: &'a Resources,
        pin: Pin,
        parts: Vec<PredecessorWork>,
    ) -> Result<Result<Self, Blocker>> {
        let mut history = History::between(&res.ledger, &res.storage, pin, pin)?;
        let mut holders = PredecessorContents(Vec::new());
        // The parts so far that no other builds on.
        let mut tips = Vec::<TaskKey>::new();
        for PredecessorWork { id, after, change_set, inherited } in parts {
            tips.retain(|tip| !after.iter().any(|it| it == tip.as_str()));
            let id = TaskKey::new(id);
            holders.0.push(Box::new(change_set.clone()));
            if tips.is_empty() && change_set.base == history.base.fingerprint() {
                history.assume(&change_set.operations);
            } else {
                let merged = MergeInputs::new(&history, &change_set.operations, &holders)
                    .on(inherited.as_ref())
                    .merge(&id.id())?;
                if !merged.conflicts.is_empty() {
                    let Blocker { paths, evidence, .. } =
                        Blocker::conflict(&merged.conflicts, Vec::new());
                    let what = format!("its predecessor {id} conflicts with {} in", some_of(&tips));
                    let blocker = Blocker::on(BlockerKind::Conflict, &what, paths);
                    return Ok(Err(Blocker { evidence, retry: true, ..blocker }));
                }
                history.assume(&merged.operations);
                holders.0.push(Box::new(merged));
            }
            tips.push(id);
        }
        Ok(Ok(Self { history, holders }))
    }

    /// Writes it into `dir` as one change set.
    pub fn store(&self, dir: &Path) -> Result<ChangeSet> {
        let (history, base) = (&self.history, self.history.base.fingerprint());
        let contents = MergeInputs::new(history, &[], &self.holders);
        ChangeSet::create(dir, base, history.operations.clone(), &contents)
    }
}
