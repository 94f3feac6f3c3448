//! All that is known of a landing before it. `integrate check` prints it as a card, and the landing
//! runs on it.

use iop_overlay::{ChangeSet, Contents, Operation, Result, Snapshot};

use super::drift::{self, Heads};
use super::settle::{SettledConflict, settle};
use crate::flow::{changes, review};
use crate::history::{History, MergeInputs, MergedChanges};
use crate::presence::Presence;
use crate::resources::Resources;
use crate::rules;
use crate::spec::{Check, Drift, Review, Spec};
use crate::task::{Blocker, BlockerKind, Revision, Settlement, Task, TaskKey, some_of};
use crate::workspace_lock::WorkspaceLock;

/// What one command's `--verify` does to the checks of all that it lands.
#[derive(Debug, Clone, Default)]
pub enum CallChecks {
    #[default]
    AsTheyAre,
    /// This takes the place of each task's `verify`.
    Replace(String),
    /// This must pass too.
    Also(String),
}

impl CallChecks {
    pub fn spec_of(&self, task: &Task) -> Spec {
        let mut spec = task.spec.clone();
        match self {
            Self::AsTheyAre => {}
            Self::Replace(command) => spec.set_verify(command),
            Self::Also(command) => spec.add_checks(&[Check::verify(command)]),
        }
        spec
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Lands a queued revision.
    Land,
    /// Finds out whether a try could land, and writes nothing.
    Trial,
    /// Takes the task's last landing back.
    Undo,
    /// Lands it again after an undo or, given the landing, after the user took that out.
    Again(Option<u64>),
}

#[derive(Debug)]
pub struct LandingPlan {
    pub task: Task,
    /// The task's, with the checks that this landing must pass.
    pub spec: Spec,
    /// What would be written. Each operation's `old` is compared with the disk before its write.
    pub(super) merged: MergedChanges,
    /// The conflict that `merged` has settled. Files that are to be regenerated are not in it yet.
    pub(super) settled: Option<SettledConflict>,
    pub heads: Heads,
    /// Why it cannot land as things stand.
    pub blocker: Option<Blocker>,
    pub(super) purpose: Purpose,
}

impl LandingPlan {
    /// Merges, and compares the result with the disk. Writes nothing.
    pub(super) fn draw(
        task: &Task,
        history: &History,
        theirs: &[Operation],
        contents: &dyn Contents,
        inherited: Option<&ChangeSet>,
    ) -> Result<Self> {
        let merge = |history: &History| {
            MergeInputs::new(history, theirs, contents).on(inherited).merge(task.id())
        };
        let mut plan = Self {
            task: task.clone(),
            spec: task.spec.clone(),
            merged: merge(history)?,
            settled: None,
            heads: Heads::new(),
            blocker: None,
            purpose: Purpose::Land,
        };
        plan.compare(history, theirs)?;
        if let (None, conflicts @ [_, ..]) = (&plan.blocker, &plan.merged.conflicts[..]) {
            let measure = |history: &History| {
                let conflicts = merge(history)?.conflicts;
                Ok(conflicts.iter().map(|it| it.hunks.matches("<<<<<<<").count().max(1)).sum())
            };
            let mut with = history.rivals(&Blocker::conflict(conflicts, vec![]).paths, measure)?;
            with.retain(|other| other != task.id());
            plan.blocker = Some(Blocker::conflict(conflicts, with));
        }
        Ok(plan)
    }

    /// The plan of a task's last revision, which is `change_set`.
    pub(super) fn of_revision(
        res: &Resources,
        task: &Task,
        history: &History,
        change_set: &ChangeSet,
    ) -> Result<Self> {
        let inherited = changes::inherited(&res.storage, task)?;
        let mut plan =
            Self::draw(task, history, &change_set.operations, change_set, inherited.as_ref())?;
        let absent = Presence::new(&res.ledger).absent_predecessors(task)?;
        if !absent.is_empty() {
            let summary = format!("the workspace no longer has the work of {}", some_of(&absent));
            plan.blocker = Some(Blocker::new(BlockerKind::Drift, summary));
        } else if task.is_queued() && res.storage.writable {
            plan.blocker = review::voided(res, task)?.or(plan.blocker);
        }
        Ok(plan)
    }

    /// The plan of a task's last revision, against the workspace as it is now. With `drift = "any"`
    /// it pins, which writes only to the store.
    pub(crate) fn preview(res: &Resources, key: &TaskKey) -> Result<Self> {
        let mut task = res.ledger.task(key)?;
        let revision = revision_of(&task)?.clone();
        if task.is_finished() {
            let hint = format!("`iop-agent task show {key}` says what became of it");
            return Err(task.refusal("has nothing to check").hint(hint));
        } else if res.ledger.read(|rows| rows.is_early(&task))? {
            let hint = "land its predecessors first: `iop-agent next` says how";
            return Err(task.refusal("is built on work that has not landed").hint(hint));
        }
        let locked = res.storage.writable.then(|| WorkspaceLock::take(res)).transpose()?;
        if let Some(locked) = &locked {
            task = rules::refresh_locked(locked, task)?;
        }
        let mut history =
            History::between(&res.ledger, &res.storage, revision.base, revision.seen)?;
        history.catch_up()?;
        let change_set = res.storage.change_set(revision.change_set)?;
        let mut plan = Self::of_revision(res, &task, &history, &change_set)?;
        plan.settle(&history, &change_set.operations)?;
        let has_drifted = plan.blocker.as_ref().is_some_and(Blocker::is_drift_in_files);
        match (locked, task.spec.drift) {
            (Some(locked), Drift::Any) => plan.compare_all(&history, &locked.pin(&task.options)?.1),
            (Some(locked), Drift::Merge) if has_drifted => {
                let seen = locked.pin(&task.options)?.0;
                let history = History::between(&res.ledger, &res.storage, revision.base, seen)?;
                plan = Self::of_revision(res, &task, &history, &change_set)?;
                plan.settle(&history, &change_set.operations)?;
            }
            _ => {}
        }
        Ok(plan)
    }

    /// Replaces a conflict by what the task's rules make of it, if they settle all of it.
    pub(super) fn settle(&mut self, history: &History, theirs: &[Operation]) -> Result<()> {
        let Some(conflict) = self.blocker.take_if(|it| it.kind == BlockerKind::Conflict) else {
            return Ok(());
        };
        match settle(&self.task, !self.spec.checks.is_empty(), &mut self.merged, conflict)? {
            Ok(settled) => {
                self.settled = Some(settled);
                self.compare(history, theirs)?;
            }
            Err(conflict) => self.blocker = Some(conflict),
        }
        Ok(())
    }

    /// Whether a person has yet to approve what was settled.
    pub fn awaits_approval(&self) -> bool {
        let approved = self.task.settlement.as_ref().filter(|it| !it.awaits_approval);
        self.spec.review == Some(Review::Manual)
            && self
                .settlement()
                .is_some_and(|now| approved.is_none_or(|it| it.digest != now.digest))
    }

    pub fn settlement(&self) -> Option<&Settlement> {
        self.settled.as_ref().map(|it| &it.settlement)
    }

    /// Looks for drift. The merge stands while no other landing comes between.
    pub(super) fn compare(&mut self, history: &History, theirs: &[Operation]) -> Result<()> {
        self.blocker = drift::in_git(&history.seen, theirs, &mut self.heads)?;
        if self.blocker.is_none() && self.merged.conflicts.is_empty() {
            self.blocker = drift::on_paths(history, theirs, self.operations())?;
        }
        Ok(())
    }

    /// Adds what only a walk of the whole workspace can show, if the task asks for that.
    pub(super) fn compare_all(&mut self, history: &History, present: &Snapshot) {
        if self.blocker.is_none() && self.spec.drift == Drift::Any && !self.is_undo() {
            self.blocker = drift::anywhere(history, present);
        }
    }

    pub fn operations(&self) -> &[Operation] {
        &self.merged.operations
    }

    pub(super) fn is_undo(&self) -> bool {
        self.purpose == Purpose::Undo
    }
}

pub(super) fn revision_of(task: &Task) -> Result<&Revision> {
    task.revision().ok_or_else(|| task.refusal("has no change set yet"))
}
