//! Moving a task's work onto the present workspace, with conflict markers where the two collide.

use std::collections::BTreeSet;

use iop_overlay::view::{Foundation, REPLACING};
use iop_overlay::{Error, Operation, Result, Snapshot, View, view};

use super::changes::ViewChanges;
use super::honesty::ViewFindings;
use super::stack::Footing;
use crate::cache;
use crate::history::{History, MergeInputs};
use crate::kept;
use crate::ledger::Survive;
use crate::resources::Resources;
use crate::spec::Spec;
use crate::task::{Blocker, Task, TaskEvent, TaskKey, some_of};
use crate::views::{self, pin_of};
use crate::workspace_lock::WorkspaceLock;
use iop_overlay::Contents;

/// The new view is built beside the old one, and takes its place in one rename. So after an error
/// the view is as it was. The caller holds the task's claim.
///
/// `by_hand`: afterwards the task is open and out of the queue, until it is submitted.
pub fn sync(res: &Resources, key: &TaskKey, by_hand: bool) -> Result<Task> {
    let (storage, _span) = (&res.storage, tracing::debug_span!("sync").entered());
    res.ledger.task(key)?.permits(&TaskEvent::Synced { conflicts: Vec::new(), by_hand })?;
    // An imported task has no view yet.
    drop(views::enter(res, key)?);
    crate::teardown::in_own_view(res, key)?;
    // Held throughout, so that this task does not land meanwhile.
    let locked = WorkspaceLock::take(res)?;
    let task = res.ledger.task(key)?;
    let owned = views::own(storage, key, views::PATIENT)?;
    let mut owned = owned.ok_or_else(|| task.refusal("has no view"))?;
    let view = &mut owned.view;
    view.ready()?;
    let mut sealed = view.seal()?;
    let generation = view.layer().generation();
    let changes = ViewChanges::read(storage, &task, view)?;
    // A stacked task moves onto the task below, for as long as that has not finished.
    let footing = Footing::of(res, &task)?;
    let (pin, present) = match &footing {
        Some(footing) => (footing.pin, storage.snapshot(footing.pin.snapshot)?),
        None => locked.pin(&task.options)?,
    };
    ViewFindings::read(res, &task, view, &changes)?.refuse_sync(&task, &changes, &present)?;
    let mut history = History::between(&res.ledger, storage, pin_of(view), pin)?;
    let below = footing.as_ref().map(|it| &it.work);
    below.inspect(|work| history.assume(&work.operations));
    let contents =
        |hash| below.and_then(|work| work.find(hash)).map_or_else(|| changes.locate(hash), Ok);
    let inputs =
        MergeInputs::new(&history, &changes.operations, &contents).on(changes.inherited.as_ref());
    let merged = inputs.merge(task.id())?;
    refuse_ignored(task.id(), &present, changes.operations.iter().chain(&merged.operations))?;

    let name = format!("{REPLACING}{}", key.as_str());
    View::open(&storage.state, &name)?.as_ref().map(views::remove).transpose()?;
    let hide = &present.about.hide;
    let shown = (*hide != changes.snapshot.about.hide).then(|| sealed.without_hidden(hide));
    let donor = shown.transpose()?.flatten().unwrap_or_else(|| sealed.clone());
    let caches = changes.frozen.caches(&changes.snapshot);
    let spec = Spec { isolation: view.record.backing.into(), ..task.spec.clone() };
    let on = Foundation { base: None, grafts: Some((&donor, &caches)) };
    let mut synced = views::make_on(res, &name, &spec, pin, &present, on)?;
    let swapped = (|| {
        crate::unguarded::untie(&task, &synced, &present, &caches)?;
        let written = below.iter().flat_map(|it| &it.operations).chain(&merged.operations);
        let snapshots = [&*changes.snapshot, &*present];
        let mtimes = cache::mtimes_after_sync(view, &changes.frozen, snapshots, written)?;
        mtimes.outdate(&synced, &present, &[], |it| cache::is_under(&caches, it))?;
        let commits = synced.carry_commits(view, &changes.snapshot, &changes.frozen)?;
        if let Some(work) = below {
            synced.apply(&present, &work.operations, work)?;
            view::commit_prior(&synced, &present, &work.operations)?;
        }
        synced.apply(&present, &merged.operations, &merged)?;
        mtimes.restore(&synced)?;
        view::keep_as_source(&synced, &present, &merged.operations)?;
        let stages: Vec<_> = merged.conflicts.iter().flat_map(|it| it.stages.clone()).collect();
        synced.stage_conflicts(&present, &stages, &inputs)?;
        synced.sync_to_disk()?;
        view.unmount()?;
        if generation.is_none() || view.layer().generation() != generation {
            view.ready()?;
            if ViewChanges::read(storage, &task, view)?.hash() != changes.hash() {
                return Err(Error::new(format!("the view of {key} changed during the sync"))
                    .hint("stop what writes to it, then sync again"));
            }
            if generation.is_some() {
                sealed = view.seal()?;
            }
        }
        let left = kept::describe(&task, view, task.numbered_checkpoint("before-sync"), &sealed)?;
        res.ledger.append(key, Survive::Crash, TaskEvent::Checkpointed(left.into()))?;
        // Before the swap, so that no crash can leave markers that nothing looks for.
        let conflicts = Blocker::conflict(&merged.conflicts, Vec::new()).paths;
        let event = TaskEvent::Synced { conflicts, by_hand };
        res.ledger.append(key, Survive::PowerCut, event.clone())?;
        view.exchange(&mut synced)?;
        if task.below().is_some() {
            // Only now, so that a task that is off its footing stays blocked across a crash.
            let stacked = footing.as_ref().map(|it| it.event(Some(view.record.origin().into())));
            res.ledger.write(Survive::PowerCut, |rows| {
                rows.append(
                    key,
                    stacked.unwrap_or(TaskEvent::Stacked { on: None, inherited: None }),
                )?;
                rows.append(key, event)
            })?;
        }
        if let Some(commits) = commits {
            res.observer.notice(format!("the commits of {key} are now at `{commits}` in its view"));
        }
        Ok(())
    })();
    let (removed, mounted) = (views::remove(&synced), view.ready());
    swapped.and(removed).and(mounted)?;
    res.ledger.task(key)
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
