//! What a settled conflict needs before its verify: the `[regenerate]` commands, and the task's
//! review once more. Both run in a throwaway view of the merged result.

use std::sync::Arc;

use iop_overlay::{ChangeSet, Result, Snapshot, View};

use crate::flow::review;
use crate::history::MergedChanges;
use crate::patch::Patch;
use crate::queue::candidate::CANDIDATE;
use crate::queue::verify::Verified;
use crate::resources::Resources;
use crate::role::{RoleCommand, setup_name};
use crate::spec::Review;
use crate::task::{Blocker, BlockerKind, Pin, Role, Settlement, Task};
use crate::{teardown, views};

pub struct SettlementTrial<'a> {
    pub res: &'a Resources,
    pub task: &'a Task,
    pub settlement: &'a Settlement,
    pub present: &'a (Pin, Arc<Snapshot>),
}

impl SettlementTrial<'_> {
    /// Adds the regenerated files to `merged`.
    pub fn run(&self, merged: &mut MergedChanges) -> Result<Verified> {
        let Self { res, task, present: present @ (_, snapshot), .. } = *self;
        let is_reviewed = task.spec.review.as_ref().is_some_and(|it| *it != Review::Manual);
        if !is_reviewed && self.commands().is_empty() {
            return Ok(Verified::PASSED);
        }
        self.in_view(present, |view| {
            view.apply(snapshot, &merged.operations, merged)?;
            iop_overlay::view::keep_as_source(view, snapshot, &merged.operations)?;
            let failure = match self.regenerate(view, merged)? {
                None if is_reviewed => self.review(view, merged)?,
                failure => failure,
            };
            Ok(match failure {
                Some(_) if res.host.is_stopped() => Verified::Stopped,
                failure => failure.map_or(Verified::PASSED, Verified::Failed),
            })
        })
    }

    /// Gives `work` a throwaway view.
    pub(super) fn in_view<T>(
        &self,
        (pin, snapshot): &(Pin, Arc<Snapshot>),
        work: impl FnOnce(&View) -> Result<T>,
    ) -> Result<T> {
        let (res, name) = (self.res, format!("{CANDIDATE}{:x}", iop_overlay::unique()));
        let view = views::make(res, &name, &self.task.spec.for_throwaway_view(), *pin, snapshot)?;
        let result = work(&view);
        teardown::run(res, self.task, &view);
        if let Err(error) = views::remove(&view) {
            res.observer.notice(error.to_string());
        }
        result
    }

    pub(super) fn command<'a>(
        &'a self,
        view: &'a View,
        snapshot: &Snapshot,
    ) -> Result<RoleCommand<'a>> {
        let mut command = RoleCommand::new(self.res, self.task, Role::Setup, view, snapshot)?;
        command.sandbox.lease = None;
        Ok(command)
    }

    fn review(&self, view: &View, merged: &MergedChanges) -> Result<Option<Blocker>> {
        let (task, snapshot) = (self.task, &self.present.1);
        let mut command = self.command(view, snapshot)?;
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
