//! What a settled conflict needs before its verify: the `[regenerate]` commands, and the task's
//! review once more. Both run in a throwaway view of the merged result.

use std::collections::HashSet;
use std::sync::Arc;

use bstr::ByteSlice;
use iop_overlay::{
    ChangeSet, ContentRef, Contents, Operation, RepoPath, Result, Snapshot, Version, View,
};

use crate::flow::{gate, review};
use crate::history::MergedChanges;
use crate::patch::Patch;
use crate::queue::candidate::CANDIDATE;
use crate::queue::settle::regenerator;
use crate::queue::verify::Verified;
use crate::resources::Resources;
use crate::role::{CommandEnd, RoleCommand, setup_name};
use crate::spec::Review;
use crate::task::{Blocker, BlockerKind, Pin, Role, Settlement, Task, some_of};
use crate::{operations, teardown, views};

/// A regenerated file is held in memory until it lands.
const REGENERATED_LIMIT: u64 = 64 << 20;

pub struct SettlementTrial<'a> {
    pub res: &'a Resources,
    pub task: &'a Task,
    pub settlement: &'a Settlement,
    pub present: &'a (Pin, Arc<Snapshot>),
}

impl SettlementTrial<'_> {
    /// Adds the regenerated files to `merged`.
    pub fn run(&self, merged: &mut MergedChanges) -> Result<Verified> {
        let Self { res, task, present: (pin, snapshot), .. } = *self;
        let is_reviewed = task.spec.review.as_ref().is_some_and(|it| *it != Review::Manual);
        if !is_reviewed && self.commands().is_empty() {
            return Ok(Verified::PASSED);
        }
        let spec = task.spec.for_throwaway_view();
        let name = format!("{CANDIDATE}{:x}", iop_overlay::unique());
        let view = views::make(res, &name, &spec, *pin, snapshot)?;
        let result = (|| {
            view.apply(snapshot, &merged.operations, merged)?;
            iop_overlay::view::keep_as_source(&view, snapshot, &merged.operations)?;
            let failure = match self.regenerate(&view, merged)? {
                None if is_reviewed => self.review(&view, merged)?,
                failure => failure,
            };
            Ok(match failure {
                Some(_) if res.host.is_stopped() => Verified::Stopped,
                failure => failure.map_or(Verified::PASSED, Verified::Failed),
            })
        })();
        teardown::run(res, task, &view);
        if let Err(error) = views::remove(&view) {
            res.observer.notice(error.to_string());
        }
        result
    }

    /// Each once, in the order of their files.
    fn commands(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        let all = self.settlement.files.iter().filter_map(|it| it.command.as_deref());
        all.filter(|it| seen.insert(*it)).collect()
    }

    fn command<'a>(&'a self, view: &'a View) -> Result<RoleCommand<'a>> {
        let mut command =
            RoleCommand::new(self.res, self.task, Role::Setup, view, &self.present.1)?;
        command.sandbox.lease = None;
        Ok(command)
    }

    fn regenerate(&self, view: &View, merged: &mut MergedChanges) -> Result<Option<Blocker>> {
        let (task, snapshot, commands) = (self.task, &self.present.1, self.commands());
        if commands.is_empty() {
            return Ok(None);
        }
        let fail = |why: String| Ok(Some(Blocker::new(BlockerKind::Conflict, why)));
        let before = view.freeze(snapshot)?.operations;
        for script in &commands {
            let result = self.command(view)?.run(script)?;
            if result.end != CommandEnd::Exited(0) {
                return Ok(result.failure(BlockerKind::Conflict, &format!("`{}`", script.trim())));
            }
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

    /// Whether regenerating has dropped a change that no other file asks for, such as an upgrade in
    /// the lockfile alone. `result` is `None` if it left the workspace's file as it was.
    fn lacks_tasks_change(&self, at: &RepoPath, result: Option<ContentRef>) -> Result<bool> {
        let snapshot = &self.present.1;
        let revision = self.task.revision().map(|it| it.change_set).unwrap_or_default();
        let change_set = self.res.storage.change_set(revision)?;
        let own = operations::find(&change_set.operations, at);
        let (Some(Operation { old, new: Some(new), .. }), Some(entry)) =
            (own, snapshot.source(&snapshot.scope().tree_path(at)?))
        else {
            return Ok(result.is_none());
        };
        let has_run = result.is_some();
        let old = old.map(|it| change_set.locate(it.hash)).transpose()?;
        let result = result.unwrap_or_else(|| snapshot.store.locate(&entry.blob));
        let [old, new, result] =
            [old, Some(change_set.locate(new.hash)?), Some(result)].map(|it| {
                it.map_or(Ok(Default::default()), |it| it.slice(0, REGENERATED_LIMIT).bytes())
            });
        let texts = [old?, new?, result?];
        let [old, new, result] = texts.each_ref().map(|it| HashSet::<_>::from_iter(it.lines()));
        let lacks_added = new.difference(&old).any(|line| !result.contains(line));
        // A line that sums up the whole file is in neither version. An undone upgrade has the old one.
        let has_removed = old.difference(&new).any(|line| result.contains(line));
        Ok(lacks_added && (has_removed || !has_run))
    }

    fn review(&self, view: &View, merged: &MergedChanges) -> Result<Option<Blocker>> {
        let (task, snapshot) = (self.task, &self.present.1);
        let mut command = self.command(view)?;
        for (name, cwd, script) in command.setups() {
            command.sandbox.cwd = cwd;
            let failure = command.run(&script)?.failure(BlockerKind::Conflict, &setup_name(&name));
            if failure.is_some() {
                return Ok(failure);
            }
        }
        let patch = Patch::new(task.scope(), &merged.operations, merged).bytes()?;
        let hash = ChangeSet::name(snapshot.fingerprint(), &merged.operations);
        review::ask(self.res, task, view, snapshot, &patch, hash)
    }
}
