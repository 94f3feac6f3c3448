//! Moving a task's work onto the present workspace, with conflict markers where the two collide.

use std::collections::BTreeSet;

use iop_overlay::view::Backing;
use iop_overlay::{Error, Operation, Result, Snapshot, View, view};

use super::views::pin_of;
use crate::history::{History, Sides};
use crate::ledger::Survive;
use crate::spec::{Isolation, Spec};
use crate::task::{Blocker, Resolution, State, Task, some_of};
use crate::workspace::Workspace;

/// Before a task's id, the name of the view that a sync is building.
pub const SYNCING: &str = ".sync-";

impl Workspace {
    /// Afterwards the task is open and out of the queue, until it is submitted.
    pub fn sync(&self, id: &str) -> Result<Task> {
        let _claim = self.require_claim(id)?;
        let task = self.task(id)?;
        if task.state == State::Running && task.resolution.is_none() && !task.started {
            return Err(Error::usage(format!("{id} has not run yet")).hint("run `iop-agent run`"));
        }
        self.sync_view(&task, |task| {
            task.enter(State::Open);
            task.ordinal = None;
        })?;
        self.open_view(id).map(|(task, _)| task)
    }

    /// The new view is built beside the old one, and takes its place in one rename. So after an
    /// error the view is as it was.
    pub(super) fn sync_view(&self, task: &Task, then: impl FnOnce(&mut Task)) -> Result<Task> {
        let (id, mut view) = (task.id(), self.ready_view(task)?);
        // Held throughout, so that this task does not land meanwhile.
        let locked = self.lock()?;
        let task = self.task(id)?;
        let changes = self.changes(&task, &view)?;
        self.keep_evidence(&task, &view, &changes)?;
        let (pin, present) = locked.pin(&task.options)?;
        let history = History::between(self, pin_of(&view), pin)?;
        let merged = Sides::new(&history, &changes.operations, &changes)
            .on(changes.prior.as_ref())
            .merge(id)?;
        refuse_ignored(id, &present, changes.operations.iter().chain(&merged.operations))?;

        let name = format!("{SYNCING}{id}");
        View::open(&self.state, &name)?.map(|left| left.remove()).transpose()?;
        let isolation = match view.record.backing {
            Backing::Overlay => Isolation::Overlay,
            Backing::Clone => Isolation::Clone,
            Backing::Worktree => Isolation::Worktree,
        };
        let mut synced =
            self.make_view(&name, &Spec { isolation, ..task.spec.clone() }, pin, &present)?;
        let swapped = (|| {
            synced.carry(&present, &view, &changes.snapshot, &changes.frozen)?;
            synced.apply(&present, &merged.operations, &merged)?;
            view::keep_as_source(&synced, &present, &merged.operations)?;
            synced.sync_to_disk()?;
            view.unmount()?;
            let unchanged =
                changes.generation.is_some() && view.layer().generation() == changes.generation;
            if !unchanged && self.changes(&task, &self.ready_view(&task)?)?.hash() != changes.hash()
            {
                return Err(Error::new(format!("the view of {id} changed during the sync"))
                    .hint("stop what writes to it, then sync again"));
            }
            // Before the swap, so that no crash can leave markers that nothing looks for.
            let conflicts = Blocker::conflict(&merged.conflicts, Vec::new()).paths;
            self.update(id, Survive::PowerCut, |task, _| {
                let unsettled = match task.resolution.take() {
                    Some(Resolution::Synced(paths)) => paths,
                    _ => Vec::new(),
                };
                let unsettled = unsettled.into_iter().filter(|it| !conflicts.contains(it));
                task.resolution =
                    Some(Resolution::Synced(unsettled.chain(conflicts.clone()).collect()));
                task.set_up.clear();
                (task.approval, task.newer_edits) = (None, false);
                then(task);
                Ok(())
            })?;
            view.exchange(&mut synced)
        })();
        let (removed, mounted) = (synced.remove(), view.ready());
        swapped.and(removed).and(mounted)?;
        self.task(id)
    }
}

/// A file that is ignored at a pin never lands from a view of it, so a sync would drop such work.
fn refuse_ignored<'a>(
    id: &str,
    present: &Snapshot,
    operations: impl Iterator<Item = &'a Operation>,
) -> Result<()> {
    let mut ignored = BTreeSet::new();
    for Operation { at, new, .. } in operations {
        let entry = present.find(&present.scope().tree_path(at)?).map(|it| present.entry(it));
        let entry = entry.filter(|it| !it.is_source() && !it.stat.is_dir());
        if entry.is_some_and(|entry| new.is_none_or(|new| new.hash != entry.blob.hash)) {
            ignored.insert(at);
        }
    }
    if ignored.is_empty() {
        return Ok(());
    }
    let paths = some_of(&Vec::from_iter(ignored));
    Err(Error::new(format!("{id} changes {paths}, which the workspace has as an ignored file"))
        .hint("move it away there, or make it source with `git add -f`; then sync again"))
}
