//! The preflight card: all that is known of a landing before it. `integrate check` shows it, and
//! the landing runs on it.

use iop_overlay::{ChangeSet, Contents, Error, Operation, Result, Snapshot};
use serde::Serialize;

use super::drift::{self, Heads};
use crate::history::Merged;
use crate::history::{History, Sides};
use crate::spec::Drift;
use crate::task::{Blocker, BlockerKind, Revision, Task, display_as_stored};
use crate::workspace::Workspace;

display_as_stored!(Verdict, Reversibility);

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Ready,
    ConfirmationRequired,
    Blocked,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reversibility {
    /// `integrate undo` puts every byte back.
    Reversible,
    /// Undo takes the files back, but not what dependents start to do once this has landed.
    CompensatingOnly,
    Irreversible,
}

#[derive(Debug)]
pub struct Card {
    pub task: Task,
    /// What would be written. Each operation's `old` is compared with the disk before its write.
    pub merged: Merged,
    pub heads: Heads,
    /// Why it cannot land as things stand.
    pub blocker: Option<Blocker>,
    /// Whether it takes the task's landing back.
    pub undo: bool,
}

impl Card {
    /// Merges, and compares the result with the disk. Writes nothing.
    pub(super) fn draw(
        task: &Task,
        history: &History,
        theirs: &[Operation],
        contents: &dyn Contents,
        prior: Option<&ChangeSet>,
    ) -> Result<Self> {
        let merged = Sides::new(history, theirs, contents).on(prior).merge(task.id())?;
        let mut card =
            Self { task: task.clone(), merged, heads: Heads::new(), blocker: None, undo: false };
        card.compare(history, theirs)?;
        if let (None, conflicts @ [_, ..]) = (&card.blocker, &card.merged.conflicts[..]) {
            let measure = |history: &History| {
                let conflicts =
                    Sides::new(history, theirs, contents).on(prior).merge(task.id())?.conflicts;
                Ok(conflicts.iter().map(|it| it.hunks.matches("<<<<<<<").count().max(1)).sum())
            };
            let mut with = history.rivals(&Blocker::conflict(conflicts, vec![]).paths, measure)?;
            with.retain(|other| other != task.id());
            card.blocker = Some(Blocker::conflict(conflicts, with));
        }
        Ok(card)
    }

    /// Looks for drift. The merge stands while no other landing comes between.
    pub(super) fn compare(&mut self, history: &History, theirs: &[Operation]) -> Result<()> {
        self.blocker = drift::in_git(&history.seen, theirs, &mut self.heads)?;
        if self.blocker.is_none() && self.merged.conflicts.is_empty() {
            self.blocker = drift::on_paths(history, theirs, self.operations())?;
        }
        Ok(())
    }

    pub fn operations(&self) -> &[Operation] {
        &self.merged.operations
    }

    /// Adds what only a walk of the whole workspace can show, if the task asks for that.
    pub(super) fn compare_all(&mut self, history: &History, present: &Snapshot) {
        if self.blocker.is_none() && self.task.spec.drift == Drift::Any && !self.undo {
            self.blocker = drift::anywhere(history, present);
        }
    }
}

pub(super) fn revision_of(task: &Task) -> Result<&Revision> {
    task.revision().ok_or_else(|| {
        Error::usage(format!("{} has no change set yet: it is {}", task.id(), task.state))
            .hint("`iop-agent next` says what it needs")
    })
}

impl Workspace {
    /// The card of a task's last revision, against the workspace as it is now. With `drift = "any"`
    /// it pins, which writes only to the store.
    pub fn card(&self, id: &str) -> Result<Card> {
        let task = self.task(id)?;
        let revision = revision_of(&task)?;
        if task.state.is_finished() {
            return Err(Error::usage(format!("there is nothing to check: {id} is {}", task.state))
                .hint(format!("`iop-agent task show {id}` says what became of it")));
        }
        if self.ledger.read(|rows| rows.is_early(&task))? {
            return Err(Error::usage(format!("{id} is built on work that has not landed"))
                .hint("land its predecessors first: `iop-agent next` says how"));
        }
        let locked = self.writable.then(|| self.lock()).transpose()?;
        let mut history = History::between(self, revision.base, revision.seen)?;
        history.catch_up()?;
        let mut card = self.card_on(&task, &history, &self.change_set(revision.change_set)?)?;
        if let Some(locked) = locked.filter(|_| task.spec.drift == Drift::Any) {
            card.compare_all(&history, &locked.pin(&task.options)?.1);
        }
        Ok(card)
    }

    pub(super) fn card_on(
        &self,
        task: &Task,
        history: &History,
        change_set: &ChangeSet,
    ) -> Result<Card> {
        let prior = self.prior_of(task)?;
        let mut card =
            Card::draw(task, history, &change_set.operations, change_set, prior.as_ref())?;
        if task.state.is_queued() && !task.is_approved(change_set.hash) {
            card.blocker =
                Some(Blocker::new(BlockerKind::Review, "this change set is not approved"));
        } else if task.state.is_queued() && self.writable {
            card.blocker = self.voided(task)?.or(card.blocker);
        }
        Ok(card)
    }
}
