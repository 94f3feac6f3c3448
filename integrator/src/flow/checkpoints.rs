//! Taking a task's checkpoints, and going back to one.

use std::time::UNIX_EPOCH;

use iop_overlay::layer::Checkpoint;
use iop_overlay::stat::{self, SECOND, Stat, Time};
use iop_overlay::view::Backing;
use iop_overlay::{Error, Fault, Result, View, path};

use crate::kept::describe;
use crate::ledger::Survive;
use crate::resources::Resources;
use crate::task::{Blocker, BlockerKind, Role, Task, TaskCheckpoint, TaskEvent, TaskKey, some_of};
use crate::workspace_lock::WorkspaceLock;
use crate::{teardown, views};

const NAME_LIMIT: usize = 64;

/// Seals a task's view, and records that under a name. The result keeps gc away from it.
pub fn take(
    res: &Resources,
    task: &Task,
    view: &View,
    name: String,
) -> Result<(TaskCheckpoint, Checkpoint)> {
    let sealed = view.seal()?;
    let taken = describe(task, view, name, &sealed)?;
    res.ledger.append(
        &task.key,
        Survive::PowerCut,
        TaskEvent::Checkpointed(taken.clone().into()),
    )?;
    Ok((taken, sealed))
}

/// A checkpoint on the user's word. The view may be in use, also by a role.
pub fn by_hand(res: &Resources, task: &Task, name: Option<&str>) -> Result<TaskCheckpoint> {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
    if let Some(name) = name.filter(|it| {
        !it.chars().all(is_plain) || !(1..=NAME_LIMIT).contains(&it.len()) || it.starts_with('-')
    }) {
        return Err(Error::usage(format!("{name:?} cannot name a checkpoint"))
            .hint(format!("use up to {NAME_LIMIT} letters, digits, `.`, `_` and `-`")));
    }
    refuse_finished(task)?;
    let view = views::enter(res, &task.key)?;
    let task = res.ledger.task(&task.key)?;
    let name = name.map_or_else(|| task.numbered_checkpoint("checkpoint"), Into::into);
    take(res, &task, &view, name).map(|it| it.0)
}

fn refuse_finished(task: &Task) -> Result<()> {
    let hint =
        format!("`iop-agent task fork {} NEW` makes an open task of what it kept", task.id());
    if task.is_finished() { Err(task.refusal("has finished").hint(hint)) } else { Ok(()) }
}

/// The checkpoint before a role's command, or before a turn of its agent.
pub fn before(res: &Resources, key: &TaskKey, view: &View, role: Role) -> Result<()> {
    let sealed = match view.record.backing {
        Backing::Overlay => view.seal()?,
        _ => {
            let snapshot = res.storage.snapshot(view.record.snapshot)?;
            let frozen = view.freeze(&snapshot)?;
            let mut caches = frozen.caches(&snapshot);
            let source = frozen.operations.iter().map(|it| snapshot.scope().tree_path(&it.at));
            let source = source.collect::<Result<Vec<_>>>()?;
            caches.retain(|root| source.iter().all(|it| path::below(root, it).is_none()));
            view.seal_without(&caches, frozen.walked)?
        }
    };
    let task = res.ledger.task(key)?;
    let name = task.numbered_checkpoint(&role.to_string());
    let taken = TaskCheckpoint { role: Some(role), ..describe(&task, view, name, &sealed)? };
    res.ledger.append(key, Survive::Crash, TaskEvent::Checkpointed(taken.into())).map(drop)
}

/// As [`before`], for a worker or a resolver. An interrupted command has been taken back to its own.
pub fn before_work(res: &Resources, task: &Task, view: &View, role: Role) -> Result<()> {
    if task.has_started() && restart_point(task).is_some() {
        return Ok(());
    } else if task.has_started() {
        let id = task.id();
        res.observer
            .notice(format!("{id} was interrupted: its {role} starts again in the same view"));
    }
    before(res, &task.key, view, role)
}

/// An agent has none: it is told of its interruption, and goes on.
fn restart_point(task: &Task) -> Option<&TaskCheckpoint> {
    let is_work = |it: &&TaskCheckpoint| matches!(it.role, Some(Role::Worker | Role::Resolver));
    task.checkpoints.iter().rfind(is_work).filter(|_| task.spec.prompt.is_none())
}

pub fn named<'a>(task: &'a Task, name: &str) -> Result<&'a TaskCheckpoint> {
    task.checkpoint(name).ok_or_else(|| {
        let names = Vec::from_iter(task.checkpoints.iter().map(|it| &*it.name)).join(", ");
        let (id, name) = (task.id(), path::printable(name.as_bytes()));
        Error::of(Fault::NotFound, format!("{id} has no checkpoint {name}")).hint(match &*names {
            "" => format!("it has none; `iop-agent task checkpoint {id}` makes one"),
            names => format!("it has {names}"),
        })
    })
}

/// Takes a view back, or forward, to a checkpoint. Gives the name under which what it held is kept.
pub fn rewind(res: &Resources, key: &TaskKey, name: &str) -> Result<String> {
    let _claim = res.storage.require_claim(key)?;
    let task = res.ledger.task(key)?;
    refuse_finished(&task)?;
    let target = named(&task, name)?.clone();
    teardown::in_own_view(res, key)?;
    // So that the task does not land meanwhile.
    let _locked = WorkspaceLock::take(res)?;
    let task = res.ledger.task(key)?;
    refuse_finished(&task)?;
    let left = task.numbered_checkpoint("before-rewind");
    replace(res, &task, &target, left.clone(), false).map(|()| left)
}

/// The caller holds the task's claim.
fn replace(
    res: &Resources,
    task: &Task,
    target: &TaskCheckpoint,
    left: String,
    restart: bool,
) -> Result<()> {
    let checkpoint = Checkpoint::open(&res.storage.state, target.id)?;
    let owned = views::own(&res.storage, &task.key, views::PATIENT)?;
    let mut owned = owned.ok_or_else(|| task.refusal("has no view"))?;
    owned.view.unmount()?;
    let rewound = take(res, task, &owned.view, left).and_then(|_| {
        let event = TaskEvent::Rewound { to: target.name.clone(), restart };
        res.ledger.append(&task.key, Survive::PowerCut, event)?;
        // They are newer than the source that comes back, and would pass for its builds.
        iop_guard::remove_build_outputs(&owned.view.scratch())?;
        owned.view.rewind(&checkpoint)
    });
    rewound.and(owned.view.ready())
}

/// Takes back what an interrupted command wrote, so that starting it again applies it once. The
/// caller holds the task's claim.
pub fn undo_interrupted(res: &Resources, task: Task) -> Result<Task> {
    let Some(start) = restart_point(&task).filter(|_| task.has_started()) else {
        return Ok(task);
    };
    let (id, name) = (task.id(), &start.name);
    let edited = match interrupted_at(res, &task.key, start.made) {
        Some(moment) => edited_since(res, &task.key, moment)?,
        None => Vec::new(),
    };
    if !edited.is_empty() {
        let summary =
            format!("it was interrupted, and its view was edited since: {}", some_of(&edited));
        let evidence = format!(
            "Running its command again could apply it twice. To finish by hand, run `iop-agent task \
             submit {id}`. To start again, run `iop-agent task rewind {id} {name}`, which keeps the \
             edits in a checkpoint, and then `iop-agent integrate retry {id}`."
        );
        let blocker = Blocker { evidence, ..Blocker::new(BlockerKind::Worker, summary) };
        return res.ledger.append(&task.key, Survive::Crash, TaskEvent::Blocked(blocker));
    }
    let left = format!("{name}-interrupted");
    let left =
        if task.checkpoint(&left).is_some() { task.numbered_checkpoint(&left) } else { left };
    teardown::in_own_view(res, &task.key)?;
    replace(res, &task, start, left.clone(), true)?;
    res.observer.notice(format!(
        "{id} was interrupted, and starts again from checkpoint {name}; what it had written is \
         kept as {left}"
    ));
    res.ledger.task(&task.key)
}

/// A role's supervisor stamps the lease as it ends.
pub fn last_role_ended(res: &Resources, key: &TaskKey) -> Option<Time> {
    let stamp = res.storage.task_dir(key).join("lease").metadata().and_then(|it| it.modified());
    Some(stamp.ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos() as Time)
}

/// A moment after the last write of a command that began at `started`: its end, or else the
/// machine's restart. `None` if its supervisor was killed too.
fn interrupted_at(res: &Resources, key: &TaskKey, started: Time) -> Option<Time> {
    let uptime = std::fs::read_to_string("/proc/uptime").unwrap_or_default();
    let uptime = uptime.split('.').next().and_then(|it| it.parse::<Time>().ok());
    let moments = [last_role_ended(res, key), uptime.map(|it| stat::now() - it * SECOND)];
    moments.into_iter().flatten().find(|moment| *moment > started)
}

/// The source paths and loose ignored files that have changed since. Editors and language servers
/// write in ignored directories and in git's all the time.
fn edited_since(res: &Resources, key: &TaskKey, moment: Time) -> Result<Vec<String>> {
    let view = views::enter(res, key)?;
    let snapshot = res.storage.snapshot(view.record.snapshot)?;
    let (frozen, root) = (view.freeze(&snapshot)?, std::fs::File::open(view.root())?);
    let stat = |tree_path: &[u8]| Stat::at(&root, tree_path).ok();
    let source = frozen.operations.iter().map(|it| snapshot.scope().tree_path(&it.at));
    let mut paths = source.collect::<Result<Vec<_>>>()?;
    paths.extend(frozen.restored);
    let ignored = frozen.left_out.into_iter().map(|it| it.path);
    paths.extend(ignored.filter(|it| stat(it).is_some_and(|stat| stat.is_file())));
    // A deletion shows in the nearest directory that is left.
    let changed = |mut tree_path: &[u8]| loop {
        match stat(tree_path) {
            None if !tree_path.is_empty() => tree_path = path::split(tree_path).0,
            stat => return stat.is_some_and(|stat| stat.ctime > moment),
        }
    };
    Ok(paths.iter().filter(|it| changed(it)).map(|it| path::printable(it)).collect())
}
