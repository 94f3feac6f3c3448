//! The end of a view: after its landing, or on the user's word.

use iop_overlay::freeze::{self, FindingKind, Inspection};
use iop_overlay::gc::Sweep;
use iop_overlay::stat::Stat;
use iop_overlay::view::{Backing, REPLACING};
use iop_overlay::{Error, Fault, Operation, Result, View, disk, path};

use super::changes::ViewChanges;
use super::checkpoints::last_role_ended;
use super::gate::LISTED;
use crate::collect::{self, Thoroughness, is_older};
use crate::kept;
use crate::ledger::Survive;
use crate::presence::Presence;
use crate::resources::Resources;
use crate::task::{Role, Stage, Task, TaskEvent, TaskKey};
use crate::teardown;
use crate::views::{self, PassingView};
use crate::workspace_lock::WorkspaceLock;

/// What discarding a task would lose.
#[derive(Debug, Default)]
pub struct Loss {
    pub operations: Vec<Operation>,
    /// Ignored files and directories that it wrote, stashes, and branches with commits of its own.
    pub other: Vec<String>,
    /// Waiting tasks that could then never start.
    pub dependents: Vec<String>,
}

impl Loss {
    pub fn is_empty(&self) -> bool {
        self.operations.is_empty() && self.other.is_empty()
    }
}

/// Turns a landed task's view into its last checkpoint, unless the view is in use or holds newer
/// source edits.
pub fn retire(res: &Resources, key: &TaskKey) -> Result<()> {
    end_landed_view(res, key)?;
    hold_to_limit(res, false)
}

/// Collects if finished tasks keep too much, or if the disk is `full`.
fn hold_to_limit(res: &Resources, full: bool) -> Result<()> {
    if !full && !kept::allowance(res)?.1 {
        return Ok(());
    }
    let _locked = WorkspaceLock::take(res)?;
    let how = if full { Thoroughness::ForRoom } else { Thoroughness::Routine };
    collect::collect(res, how, &mut Sweep::new(false))
}

fn end_landed_view(res: &Resources, key: &TaskKey) -> Result<()> {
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
    // A revision's list of what it left out may be cut short.
    let mut frozen_at =
        task.revision().filter(|it| it.left_out.len() < LISTED).and_then(|it| it.generation);
    let mut frozen = None;
    if frozen_at.is_none() || view.layer().generation() != frozen_at {
        view.ready()?;
        let changes = ViewChanges::read(storage, &task, &view)?;
        let newer_edits = !changes.operations.is_empty();
        if newer_edits != task.has_newer_edits() {
            res.ledger.append(key, Survive::Crash, TaskEvent::NewerEdits(newer_edits))?;
        }
        if newer_edits {
            return Ok(());
        }
        (frozen_at, frozen) = (changes.generation, Some(changes.frozen));
    }
    if in_use || view.unmount().is_err() || view.layer().generation() != frozen_at {
        res.observer
            .notice(format!("the view of {key} is in use; `iop-agent gc` removes it later"));
        return view.ready();
    }
    match frozen {
        Some(it) => kept::keep(res, &task, &view, &it.left_out, &it.operations, it.walked)?,
        None => {
            let landed = task.inherited.as_ref().map(|it| storage.change_set(it.change_set));
            let source = landed.transpose()?.map(|it| it.operations).unwrap_or_default();
            let ignored = task.revision().map_or(&[][..], |it| &it.left_out);
            kept::keep(res, &task, &view, ignored, &source, None)?;
        }
    }
    views::remove(&view)
}

pub fn loss(res: &Resources, task: &Task) -> Result<Loss> {
    let (storage, key) = (&res.storage, &task.key);
    let dependents = res.ledger.read(|rows| rows.dependents(key))?;
    let dependents = dependents.iter().map(|it| it.id().into()).collect();
    let (operations, other) = match (views::find(storage, key)?, task.revision()) {
        (Some(_), _) => {
            let view = views::enter(res, key)?;
            let changes = ViewChanges::read(storage, task, &view)?;
            let other = other_work(res, task, &view, &changes)?;
            (changes.operations, other)
        }
        (None, Some(it)) if !task.is_finished() => {
            (storage.change_set(it.change_set)?.operations, Vec::new())
        }
        (None, _) => Default::default(),
    };
    Ok(Loss { operations, other, dependents })
}

/// What an unfinished task has made that is no source. What its setup made is no work of its own.
fn other_work(
    res: &Resources,
    task: &Task,
    view: &View,
    changes: &ViewChanges,
) -> Result<Vec<String>> {
    if task.is_finished() {
        return Ok(Vec::new());
    }
    let (frozen, root) = (&changes.frozen, std::fs::File::open(view.root())?);
    let last_role = task.checkpoints.iter().rev().find_map(|it| it.role);
    let set_up_at = last_role_ended(res, &task.key).filter(|_| last_role == Some(Role::Setup));
    let is_work = |tree_path: &[u8]| {
        let is_new = |stat: Stat| set_up_at.is_none_or(|moment| stat.ctime > moment);
        Stat::at(&root, tree_path).is_ok_and(|stat| !stat.is_dir() && stat.size > 0 && is_new(stat))
    };
    let written = Vec::from_iter(
        frozen.ignored.iter().chain(&frozen.git).collect::<std::collections::BTreeSet<_>>(),
    );
    let mut work = Vec::new();
    for cache in frozen.caches(&changes.snapshot) {
        let from = written[written.partition_point(|it| **it < cache)..].iter();
        let mut inside = from
            .take_while(|it| it.starts_with(&cache))
            .filter(|it| path::below(&cache, it).is_some());
        if inside.any(|it| is_work(it)) {
            work.push(format!("ignored {}", path::printable(&cache)));
        }
    }
    for finding in freeze::findings(&Inspection::new(view, &changes.snapshot, frozen))? {
        let kind = match finding.kind {
            FindingKind::Stash => "stash",
            FindingKind::SideBranch => "branch",
            _ => continue,
        };
        work.extend(
            finding.names.iter().map(|it| format!("{kind} {}", path::printable(it.as_bytes()))),
        );
    }
    Ok(work)
}

/// Ends a task, and turns its view into its last checkpoint if the disk has room for that. A landed
/// task stays landed, unless the workspace no longer has its work.
pub fn discard(res: &Resources, key: &TaskKey) -> Result<Task> {
    let (storage, claim) = (&res.storage, res.storage.require_claim(key)?);
    // A broken view must still be able to go.
    let frozen = views::find(storage, key)?.and_then(|_| {
        let view = views::enter(res, key).ok()?;
        view.freeze(&*storage.snapshot(view.record.snapshot).ok()?).ok()
    });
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
    let Some(owned) = owned else { return Ok(task) };
    let (view, frozen) = (&owned.view, frozen.unwrap_or_default());
    // Sealing an overlay copies nothing.
    let copied = if view.record.backing == Backing::Overlay { 0 } else { view.disk_use() };
    let is_full = disk::free_space(&storage.state.dir) < copied.max(kept::LARGE);
    let kept = match is_full {
        true => Err(Error::new("the disk is nearly full")),
        false => kept::keep(res, &task, view, &frozen.left_out, &frozen.operations, None),
    };
    views::remove(view)?;
    if let Err(error) = kept {
        res.observer.notice(format!("the view of {key} is not kept: {error}"));
    }
    // What a finished task kept before it was opened again stays.
    if is_full && task.kept.is_none() {
        res.ledger.append(key, Survive::PowerCut, TaskEvent::CheckpointsDropped)?;
    }
    drop((owned, claim));
    hold_to_limit(res, is_full)?;
    res.ledger.task(key)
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
    if let other @ [_, ..] = &other_work(res, &task, view, &changes)?[..] {
        return Err(Error::new(format!(
            "it has work that will not land: {}",
            crate::task::some_of(other)
        ))
        .hint(format!(
            "`iop-agent task path {key}` shows where, and `iop-agent task discard {key}` drops it"
        )));
    }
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
        if PassingView::is_left(&view) && !sweep.dry_run {
            let _ = view.remove();
        }
        let key = &TaskKey::new(view.name.strip_prefix(REPLACING).unwrap_or(&view.name));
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
