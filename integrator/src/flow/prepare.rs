//! Running `setup` and `prepare` once for all the tasks of a dispatch.

use iop_overlay::{Hash, Operation, Result, Snapshot, State, View, stat};

use crate::cache::{self, PREPARED, Preparation, SealedFiles, TaskStart, WarmStart};
use crate::ledger::Survive;
use crate::lock::Lock;
use crate::resources::Resources;
use crate::role::{CommandEnd, RoleCommand, setup_name};
use crate::task::{Blocker, BlockerKind, Role, Task, TaskEvent};
use crate::{teardown, views};

/// The name of the view that is prepared in. One command at a time does so.
const PREPARING: &str = "--prepare";
const LOCK: &str = "prepare.lock";

/// How preparing ended, if not well.
enum Unprepared {
    Failed(Blocker),
    Stopped,
}

/// Sees that what a task's first view is to stand on is there. Returns whether it is; if not, the
/// task is blocked, or this command was stopped.
pub fn before_view(res: &Resources, task: &Task) -> Result<bool> {
    let Some(pin) = task.dispatched.filter(|_| task.backing.is_none()) else { return Ok(true) };
    let Some(key) = Preparation::key(res, task)? else { return Ok(true) };
    let (asked, snapshot) = (stat::now(), res.storage.snapshot(pin.snapshot)?);
    let _turn = Lock::wait(&res.storage.state.dir.join(LOCK))?;
    let ended = match Preparation::find(&res.ledger, key)? {
        Some(found) if found.start(res, &snapshot).is_some() => Ok(()),
        // A failure holds for the tasks that waited for it. A retry runs it again.
        Some(Preparation { result: Err(blocker), ended, .. }) if ended >= asked => {
            Err(Unprepared::Failed(blocker))
        }
        _ if res.host.is_stopped() => Err(Unprepared::Stopped),
        _ => prepare(res, task, key)?,
    };
    conclude(res, task, ended)
}

/// Removes the view that a command left when it was killed while it prepared.
pub fn sweep(state: &State) -> Result<()> {
    if View::open(state, PREPARING)?.is_some()
        && let Some(_turn) = Lock::take(&state.dir.join(LOCK))?
    {
        // Its command may still be ending. The next sweep gets it then.
        let _ = View::open(state, PREPARING)?.as_ref().map(views::remove);
    }
    Ok(())
}

/// Runs `prepare` in a task's own view, if that does not stand on its result.
pub fn in_own_view(res: &Resources, task: Task, view: &View, snapshot: &Snapshot) -> Result<Task> {
    let Some(script) = task.spec.prepare.clone().filter(|_| is_due(&task)) else { return Ok(task) };
    let (before, start) = (view.freeze(snapshot)?.operations, WarmStart::default());
    let command = RoleCommand::new(res, &task, Role::Prepare, view, snapshot)?;
    let ended = run(&command, "prepare", &script, (snapshot, &before, &start))?;
    if conclude(res, &task, ended)? {
        let event = TaskEvent::SetupPassed { name: PREPARED.into() };
        res.ledger.append(&task.key, Survive::Crash, event)?;
    }
    res.ledger.task(&task.key)
}

/// Whether the task's view has yet to be prepared.
pub fn is_due(task: &Task) -> bool {
    let is_new = task.revision().is_none() && task.synced.is_none() && task.blocker().is_none();
    is_new && task.spec.prepare.is_some() && !task.set_up.iter().any(|it| it == PREPARED)
}

fn conclude(res: &Resources, task: &Task, ended: Result<(), Unprepared>) -> Result<bool> {
    if let Err(Unprepared::Failed(blocker)) = &ended {
        let blocker = Blocker { retry: true, ..blocker.clone() };
        res.ledger.append(&task.key, Survive::Crash, TaskEvent::Blocked(blocker))?;
    }
    Ok(ended.is_ok())
}

fn prepare(res: &Resources, task: &Task, key: Hash) -> Result<Result<(), Unprepared>> {
    let _span = tracing::debug_span!("prepare").entered();
    let pin = task.dispatched.ok_or_else(|| task.refusal("has not begun"))?;
    let snapshot = res.storage.snapshot(pin.snapshot)?;
    View::open(&res.storage.state, PREPARING)?.as_ref().map(views::remove).transpose()?;
    let start = TaskStart::unprepared(res, task, &snapshot)?;
    let (spec, foundation) = (task.spec.for_throwaway_view(), start.files.foundation());
    let view = views::make_on(res, PREPARING, &spec, pin, &snapshot, foundation)?;
    let sealed = run_all(res, task, &view, &snapshot, &start);
    teardown::run(res, task, &view);
    views::remove(&view)?;
    let sealed = sealed?;
    let result = match &sealed {
        Ok(sealed) => Ok(sealed.as_ref().map(|it| it.files.clone())),
        Err(Unprepared::Failed(blocker)) => Err(blocker.clone()),
        Err(Unprepared::Stopped) => return Ok(Err(Unprepared::Stopped)),
    };
    Preparation { key, landing: pin.landing, ended: stat::now(), result }.save(&res.ledger)?;
    Ok(sealed.map(drop))
}

fn run_all(
    res: &Resources,
    task: &Task,
    view: &View,
    snapshot: &Snapshot,
    start: &TaskStart,
) -> Result<Result<Option<SealedFiles>, Unprepared>> {
    start.settle(view, snapshot)?;
    let mut command = RoleCommand::new(res, task, Role::Setup, view, snapshot)?;
    // The task has had no view yet, and so may have no directory.
    command.log = res.storage.task_file(&task.key, "log")?;
    let setups = command.setups().into_iter().filter(|it| !start.passed.contains(&it.0));
    let mut steps =
        Vec::from_iter(setups.map(|(id, cwd, it)| (Role::Setup, setup_name(&id), cwd, it)));
    let prepare = task.spec.prepare.clone();
    steps.extend(
        prepare.map(|it| (Role::Prepare, "prepare".into(), command.sandbox.cwd.clone(), it)),
    );
    for (role, name, cwd, script) in steps {
        (command.role, command.sandbox.cwd) = (role, cwd);
        if let Err(ended) = run(&command, &name, &script, (snapshot, &[], &start.files))? {
            return Ok(Err(ended));
        }
    }
    let frozen = view.freeze(snapshot)?;
    SealedFiles::of(view, snapshot, &frozen, None, task.spec.can_skip_setup()).map(Ok)
}

/// Runs a command that may write only ignored files, in a view that is to differ from its snapshot
/// by these operations alone.
fn run(
    command: &RoleCommand,
    name: &str,
    script: &str,
    (snapshot, expected, start): (&Snapshot, &[Operation], &WarmStart),
) -> Result<Result<(), Unprepared>> {
    let ran = command.run(script)?;
    let blocker = match ran.failure(BlockerKind::Worker, name) {
        _ if ran.end == CommandEnd::Stopped => return Ok(Err(Unprepared::Stopped)),
        Some(blocker) => blocker,
        None => match cache::unexpected_source(
            &command.view.freeze(snapshot)?,
            expected,
            start,
            snapshot,
        ) {
            paths if paths.is_empty() => return Ok(Ok(())),
            paths => Blocker::changed_source(BlockerKind::Worker, name, paths),
        },
    };
    Ok(Err(Unprepared::Failed(blocker)))
}
