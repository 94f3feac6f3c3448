//! The end of a view: after its landing, or on the user's word.

use iop_overlay::gc::Sweep;
use iop_overlay::{Error, Fault, Operation, Result, View};

use super::changes::ViewChanges;
use super::gate::keep_evidence;
use super::sync::SYNCING;
use crate::collect::is_older;
use crate::ledger::Survive;
use crate::presence::Presence;
use crate::resources::Resources;
use crate::task::{Stage, Task, TaskEvent, TaskKey};
use crate::workspace_lock::WorkspaceLock;
use crate::{teardown, views};

/// What discarding a task would lose.
#[derive(Debug, Default)]
pub struct Loss {
    pub operations: Vec<Operation>,
    /// Waiting tasks that could then never start.
    pub dependents: Vec<String>,
}

/// Deletes a landed task's view, unless it is in use or holds newer source edits.
pub fn retire(res: &Resources, key: &TaskKey) -> Result<()> {
    let storage = &res.storage;
    // The claim also keeps a sync away, so the record holds whoever owns the view.
    let (Some(_claim), Some(view)) = (storage.claim(key)?, views::find(storage, key)?) else {
        return Ok(());
    };
    let task = res.ledger.task(key)?;
    if !task.has_landed() {
        return Ok(());
    }
    let owned = views::own(storage, key, views::BRIEFLY).ok().flatten();
    if owned.is_some() && !task.has_newer_edits() {
        teardown::run(res, &task, &view);
    }
    let in_use = owned.is_none() || view.unmount().is_err();
    let mut frozen_at = task.revision().and_then(|revision| revision.generation);
    if frozen_at.is_none() || view.layer().generation() != frozen_at {
        view.ready()?;
        let changes = ViewChanges::read(storage, &task, &view)?;
        keep_evidence(storage, key, &view, &changes)?;
        let newer_edits = !changes.operations.is_empty();
        if newer_edits != task.has_newer_edits() {
            res.ledger.append(key, Survive::Crash, TaskEvent::NewerEdits(newer_edits))?;
        }
        if newer_edits {
            return Ok(());
        }
        frozen_at = changes.generation;
    }
    if in_use || view.unmount().is_err() || view.layer().generation() != frozen_at {
        res.observer
            .notice(format!("the view of {key} is in use; `iop-agent gc` removes it later"));
        return view.ready();
    }
    views::remove(&view)
}

pub fn loss(res: &Resources, task: &Task) -> Result<Loss> {
    let (storage, key) = (&res.storage, &task.key);
    let dependents = res.ledger.read(|rows| rows.dependents(key))?;
    let operations = match (views::find(storage, key)?, task.revision()) {
        (Some(_), _) => ViewChanges::read(storage, task, &*views::enter(res, key)?)?.operations,
        (None, Some(it)) if !task.is_finished() => storage.change_set(it.change_set)?.operations,
        (None, _) => Vec::new(),
    };
    Ok(Loss { operations, dependents: dependents.iter().map(|it| it.id().into()).collect() })
}

/// Deletes a task's view with all that is in it but evidence. A landed task stays landed, unless
/// the workspace no longer has its work.
pub fn discard(res: &Resources, key: &TaskKey) -> Result<Task> {
    let (storage, _claim) = (&res.storage, res.storage.require_claim(key)?);
    if views::find(storage, key)?.is_some() {
        // No `Loss` shows a stash or another branch. A broken view must still be able to go.
        let kept = views::enter(res, key).and_then(|view| {
            let changes = ViewChanges::read(storage, &res.ledger.task(key)?, &view)?;
            keep_evidence(storage, key, &view, &changes)
        });
        if let Err(error) = kept {
            res.observer
                .notice(format!("cannot keep the commits and ignored files of {key}: {error}"));
        }
    }
    teardown::in_own_view(res, key)?;
    let locked = WorkspaceLock::take(res)?;
    locked.require_reconciled()?;
    let (owned, task) = (views::own(storage, key, views::PATIENT)?, res.ledger.task(key)?);
    let absent = Presence::new(&res.ledger).absent_landing(&task)?;
    if owned.is_none() && task.has_landed() && absent.is_none() {
        return Err(Error::of(Fault::Refused, format!("{key} has landed"))
            .hint(format!("`iop-agent integrate undo {key}` takes it back")));
    }
    owned.as_ref().map(|owned| owned.view.unmount()).transpose()?;
    let task = res.ledger.write(Survive::PowerCut, |rows| match absent {
        Some(landing) => {
            rows.forget_landing(landing.number)?;
            rows.append(key, TaskEvent::WrittenOff)
        }
        None => rows.append(key, TaskEvent::Discarded),
    })?;
    drop(locked);
    owned.map(|owned| views::remove(&owned.view)).transpose()?;
    Ok(task)
}

/// Ends a view that holds no unlanded work. The error says why it stays.
pub fn release(res: &Resources, key: &TaskKey) -> Result<()> {
    let (storage, task) = (&res.storage, res.ledger.task(key)?);
    let unlanded = || {
        Error::new("it has unlanded work").hint(format!(
            "`iop-agent task submit {key}` hands it in, and `iop-agent task discard {key}` drops it"
        ))
    };
    match task.stage() {
        Stage::Landed => {
            retire(res, key)?;
            return if res.ledger.task(key)?.has_newer_edits() { Err(unlanded()) } else { Ok(()) };
        }
        Stage::Open | Stage::Blocked => {}
        stage => return Err(Error::new(format!("it is {stage}"))),
    }
    let Some(owned) = views::own(storage, key, views::PATIENT)? else { return Ok(()) };
    let view = &owned.view;
    view.ready()?;
    let changes = ViewChanges::read(storage, &task, view)?;
    if !changes.operations.is_empty() {
        return Err(unlanded());
    }
    keep_evidence(storage, key, view, &changes)?;
    view.unmount()?;
    if view.layer().generation() != changes.generation {
        view.ready()?;
        return Err(Error::new("something still writes in its view"));
    }
    drop(owned);
    discard(res, key).map(drop)
}

/// Ends the views of finished tasks, and of those that have outstayed `retention`.
pub fn end_views(res: &Resources, sweep: &mut Sweep) -> Result<()> {
    let storage = &res.storage;
    if let Err(error) = View::sweep_remains(&storage.state, sweep) {
        res.observer.notice(error);
    }
    for view in View::all(&storage.state)? {
        let key = &TaskKey::new(view.name.strip_prefix(SYNCING).unwrap_or(&view.name));
        let Some(task) = res.ledger.read(|rows| rows.find(key))? else { continue };
        let idle = matches!(task.stage(), Stage::Blocked | Stage::Open) || task.has_newer_edits();
        let is_past = |age| is_older(&task, age) && view.is_idle_for(age);
        let expired = idle && res.rulebook.preferences.retention.is_some_and(is_past);
        let left_by_sync = key.as_str() != view.name;
        if storage.is_claimed(key) || !(expired || task.is_finished() || left_by_sync) {
            continue;
        }
        let size = view.disk_use();
        let ended = match () {
            () if sweep.dry_run => Ok(()),
            () if left_by_sync => {
                storage.claim(key).and_then(|it| it.map_or(Ok(()), |_claim| views::remove(&view)))
            }
            () if task.has_landed() && !expired => retire(res, key),
            () => discard(res, key).map(drop),
        };
        match ended {
            Err(error) => res.observer.notice(format!("the view of {key} stays: {error}")),
            Ok(()) if sweep.dry_run && task.has_newer_edits() && !expired => {}
            Ok(()) if sweep.dry_run || !view.dir().exists() => sweep.count("views", size),
            Ok(()) => {}
        }
        if expired && !sweep.dry_run && !view.dir().exists() {
            res.observer
                .notice(format!("discarded {key}: it was untouched for longer than `retention`"));
        }
    }
    Ok(())
}
