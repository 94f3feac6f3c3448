//! Making conflicted files again by their `[regenerate]` commands, and seeing that nothing is lost.

use std::collections::HashSet;

use bstr::ByteSlice;
use iop_overlay::{
    ChangeSet, ContentRef, Contents, Operation, RepoPath, Result, Snapshot, Version, View, path,
};

use super::trial::SettlementTrial;
use crate::flow::{changes, gate};
use crate::history::MergedChanges;
use crate::operations;
use crate::queue::landing_plan::revision_of;
use crate::queue::settle::regenerator;
use crate::role::CommandEnd;
use crate::task::{Blocker, BlockerKind, some_of};

/// A regenerated file is held in memory until it lands.
const REGENERATED_LIMIT: u64 = 64 << 20;

fn lines(content: Option<ContentRef>) -> Result<HashSet<Vec<u8>>> {
    let text = content.map(|it| it.slice(0, REGENERATED_LIMIT).bytes()).transpose()?;
    Ok(text.unwrap_or_default().lines().map(Into::into).collect())
}

impl SettlementTrial<'_> {
    /// Each once, in the order of their files.
    pub(super) fn commands(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        let all = self.settlement.files.iter().filter_map(|it| it.command.as_deref());
        all.filter(|it| seen.insert(*it)).collect()
    }

    pub(super) fn regenerate(
        &self,
        view: &View,
        merged: &mut MergedChanges,
    ) -> Result<Option<Blocker>> {
        let (task, snapshot, commands) = (self.task, &self.present.1, self.commands());
        if commands.is_empty() {
            return Ok(None);
        }
        let fail = |why: String| Ok(Some(Blocker::new(BlockerKind::Conflict, why)));
        let before = view.freeze(snapshot)?.operations;
        if let Some(failure) = self.run_commands(view, snapshot)? {
            return Ok(Some(failure));
        }
        let frozen = view.freeze(snapshot)?;
        let mut made = operations::inverse(&before);
        operations::compose(&mut made, &frozen.operations);
        if let Some(blocker) = gate::trespass(task, &made)? {
            return Ok(Some(blocker));
        }
        let mut others = Vec::new();
        for Operation { at, .. } in &made {
            if !regenerator(task, at)?.is_some_and(|it| commands.contains(&it)) {
                others.push(at);
            }
        }
        if !others.is_empty() {
            return fail(format!(
                "regenerating also changed {}, which its `[regenerate]` keys do not cover",
                some_of(&others)
            ));
        }
        for file in self.settlement.files.iter().filter(|it| it.command.is_some()) {
            let result = match operations::find(&made, &file.at).map(|it| it.new) {
                Some(None) => return fail(format!("regenerating deleted {}", file.at)),
                Some(Some(version)) => Some(frozen.locate(version.hash)?),
                None => None,
            };
            if self.lacks_tasks_change(&file.at, result)? {
                return fail(format!(
                    "regenerating left {} without the task's change to it",
                    file.at
                ));
            }
        }
        for operation in made {
            let mut contents = Vec::new();
            for Version { hash, .. } in [operation.old, operation.new].into_iter().flatten() {
                let content = merged.locate(hash).or_else(|_| frozen.locate(hash))?;
                if content.len() > REGENERATED_LIMIT {
                    return fail(format!(
                        "{} is too large to regenerate: over 64 MiB",
                        operation.at
                    ));
                }
                // The view is about to go, and its files with it.
                contents.push((hash, content.bytes()?.into()));
            }
            merged.then_write(operation, contents);
        }
        Ok(None)
    }

    fn run_commands(&self, view: &View, snapshot: &Snapshot) -> Result<Option<Blocker>> {
        for script in self.commands() {
            let result = self.command(view, snapshot)?.run(script)?;
            if result.end != CommandEnd::Exited(0) {
                return Ok(result.failure(BlockerKind::Conflict, &format!("`{}`", script.trim())));
            }
        }
        Ok(None)
    }

    /// Whether regenerating has dropped a change that no other file asks for, such as an upgrade in
    /// the lockfile alone. `result` is `None` if it left the workspace's file as it was.
    fn lacks_tasks_change(&self, at: &RepoPath, result: Option<ContentRef>) -> Result<bool> {
        let snapshot = &self.present.1;
        let change_set = self.res.storage.change_set(revision_of(self.task)?.change_set)?;
        let own = operations::find(&change_set.operations, at);
        let (Some(Operation { old, new: Some(new), .. }), Some(entry)) =
            (own, snapshot.source(&snapshot.scope().tree_path(at)?))
        else {
            return Ok(result.is_none());
        };
        let is_unchanged = result.is_none();
        let result = lines(result.or_else(|| Some(snapshot.store.locate(&entry.blob))))?;
        let old = lines(old.map(|it| change_set.locate(it.hash)).transpose()?)?;
        let new = lines(Some(change_set.locate(new.hash)?))?;
        let lacking = Vec::from_iter(new.difference(&old).filter(|it| !result.contains(*it)));
        if lacking.is_empty() || is_unchanged || old.is_subset(&new) {
            return Ok(!lacking.is_empty() && is_unchanged);
        }
        // A line may also be lacking because it sums up the file, or gives the time. The commands
        // replace such a line by themselves, and keep one that the task replaced by hand.
        let Some(replayed) = self.replay(at, &change_set)? else { return Ok(true) };
        Ok(lacking.iter().any(|it| !replayed.contains(*it))
            && old.difference(&new).any(|it| replayed.contains(it)))
    }

    /// The lines that the commands give a file from the task's other changes alone, on the task's own
    /// snapshot. `None` if they fail there.
    fn replay(&self, at: &RepoPath, own: &ChangeSet) -> Result<Option<HashSet<Vec<u8>>>> {
        let (storage, pin) = (&self.res.storage, revision_of(self.task)?.base);
        let snapshot = storage.snapshot(pin.snapshot)?;
        let others = Vec::from_iter(own.operations.iter().filter(|it| it.at != *at).cloned());
        self.in_view(&(pin, snapshot.clone()), |view| {
            if let Some(inherited) = changes::inherited(storage, self.task)? {
                view.apply(&snapshot, &inherited.operations, &inherited)?;
            }
            view.apply(&snapshot, &others, own)?;
            let file = path::under(&view.root(), &snapshot.scope().tree_path(at)?);
            match self.run_commands(view, &snapshot)? {
                None => lines(ContentRef::of_path(&file).ok()).map(Some),
                Some(_) => Ok(None),
            }
        })
    }
}
