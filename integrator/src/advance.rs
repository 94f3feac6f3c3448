//! Moving a task through its roles: setup, worker or resolver, selfcheck, the gate, review.
//!
//! Each step is stored before the next starts, so any later command can take up where this stopped.

use std::path::PathBuf;

use iop_overlay::{Error, Fault, Result, Snapshot, View};

use crate::flow::tries;
use crate::flow::work::{boot, work};
use crate::flow::{checkpoints, gate, prepare, review, sync};
use crate::ledger::Survive;
use crate::resources::Resources;
use crate::role::{RoleCommand, setup_name};
use crate::rules;
use crate::task::{
    Blocker, BlockerKind, Role, Stage, Task, TaskEvent, TaskKey, TaskState, some_of,
};
use crate::views::{self, ViewInUse};
use crate::workspace_lock::WorkspaceLock;

/// Runs a task's commands until it is queued or blocked, needs a person, or is stopped. The caller
/// holds its claim.
pub fn advance(res: &Resources, key: &TaskKey) -> Result<Task> {
    let _span = tracing::debug_span!("task", key = key.as_str()).entered();
    let mut task = res.ledger.task(key)?;
    while task.is_automatic() && !res.host.is_stopped() {
        if task.state == TaskState::AwaitingResolver {
            if res.ledger.read(|rows| rows.head())?.is_none_or(|head| head.key != *key) {
                break;
            }
            task = sync::sync(res, key, false)?;
        }
        task = checkpoints::undo_interrupted(res, rules::refresh(res, task)?)?;
        task = match task.state {
            TaskState::Branching => crate::branching::finish(res, &task)?,
            _ => step(res, task)?,
        };
    }
    Ok(task)
}

fn step(res: &Resources, task: Task) -> Result<Task> {
    if !task.is_automatic() || !prepare::before_view(res, &task)? {
        return res.ledger.task(&task.key);
    }
    let view = views::enter(res, &task.key)?;
    let snapshot = res.storage.snapshot(view.record.snapshot)?;
    let task = set_up(res, &task.key, &view, &snapshot)?;
    match task.stage() {
        _ if res.host.is_stopped() => Ok(task),
        Stage::Running if tries::are_due(&task) => tries::spawn(res, &task, &view),
        Stage::Running => work(res, &task, &view, &snapshot),
        Stage::Checking => check(res, &task, &view, &snapshot),
        Stage::Reviewing => {
            checkpoints::before(res, &task.key, &view, Role::Reviewer)?;
            review::by_command(res, &task, &view, &snapshot)
        }
        _ => Ok(task),
    }
}

/// Opens these tasks' views, `at_once` at a time, and gives each task with its view's path.
pub fn open_views(
    res: &Resources,
    keys: &[TaskKey],
    at_once: usize,
) -> Result<Vec<(Task, PathBuf)>> {
    let open = |key| open_view(res, key).map(|(task, view)| (task, view.path()));
    let made = keys.chunks(at_once).flat_map(|keys| {
        std::thread::scope(|threads| {
            let opening = Vec::from_iter(keys.iter().map(|key| threads.spawn(move || open(key))));
            Vec::from_iter(opening.into_iter().map(|it| it.join().expect("it does not panic")))
        })
    });
    made.collect()
}

/// Runs each setup that has not passed in this view yet. A failure blocks the task.
fn set_up(res: &Resources, key: &TaskKey, view: &View, snapshot: &Snapshot) -> Result<Task> {
    let task = res.ledger.task(key)?;
    if task.spec.setup.is_none() && task.scope().repositories.iter().all(|it| it.setup.is_none()) {
        return prepare::in_own_view(res, task, view, snapshot);
    }
    let mut command = RoleCommand::new(res, &task, Role::Setup, view, snapshot)?;
    let due = command.setups().into_iter().filter(|it| !task.set_up.contains(&it.0));
    for (number, (name, cwd, script)) in due.enumerate() {
        if number == 0 {
            checkpoints::before(res, key, view, Role::Setup)?;
        }
        command.sandbox.cwd = cwd;
        let result = command.run(&script)?;
        match result.failure(BlockerKind::Worker, &setup_name(&name)) {
            None => command.conclude(&result, TaskEvent::SetupPassed { name })?,
            Some(blocker) => {
                let blocker = Blocker { retry: true, ..blocker };
                return command.conclude(&result, TaskEvent::Blocked(blocker));
            }
        };
    }
    prepare::in_own_view(res, res.ledger.task(key)?, view, snapshot)
}

/// Enters a task's view. An open task's setups run first.
pub fn open_view(res: &Resources, key: &TaskKey) -> Result<(Task, ViewInUse)> {
    let task = res.ledger.task(key)?;
    let is_open = task.state == TaskState::Open && res.storage.writable;
    let is_open = is_open && prepare::before_view(res, &task)?;
    let view = views::enter(res, key)?;
    let task = res.ledger.task(key)?;
    let setups = task.scope().repositories.iter().filter(|it| it.setup.is_some());
    let mut names = setups.map(|it| &*it.id).chain(task.spec.setup.as_ref().map(|_| ""));
    // Without a setup to run there is no need for the claim, which a sync may be about to take.
    let is_due = is_open
        && (names.any(|name| !task.set_up.iter().any(|it| it == name)) || prepare::is_due(&task));
    match if is_due { res.storage.claim(key)? } else { None } {
        Some(_claim) => {
            let snapshot = res.storage.snapshot(view.record.snapshot)?;
            Ok((set_up(res, key, &view, &snapshot)?, view))
        }
        None => Ok((task, view)),
    }
}

fn check(res: &Resources, task: &Task, view: &View, snapshot: &Snapshot) -> Result<Task> {
    if matches!(&task.state, TaskState::Checking { boot: then @ Some(_) } if *then != boot()) {
        let summary = "the machine restarted before its work was frozen, so some may be missing";
        let blocker = Blocker::new(BlockerKind::Worker, summary);
        return res.ledger.append(&task.key, Survive::Crash, TaskEvent::Failed(blocker));
    }
    if let Some(script) = &task.spec.selfcheck {
        checkpoints::before(res, &task.key, view, Role::Selfcheck)?;
        let command = RoleCommand::new(res, task, Role::Selfcheck, view, snapshot)?;
        let result = command.run(script)?;
        if let Some(blocker) = result.failure(BlockerKind::Selfcheck, "selfcheck") {
            return command.conclude(&result, TaskEvent::Failed(blocker));
        }
    }
    gate::freeze(res, task, view)
}

/// Hands in what a view holds: selfcheck, freeze, review, and into the queue.
pub fn submit(res: &Resources, key: &TaskKey) -> Result<Task> {
    let _claim = res.storage.require_claim(key)?;
    let task = res.ledger.task(key)?;
    let is_unrun = task.stage() == Stage::Running && task.revision().is_none();
    if is_unrun && views::find(&res.storage, key)?.is_none() {
        return Err(task.refusal("has not run yet").hint("run `iop-agent run`"));
    }
    let view = views::enter(res, key)?;
    let (marked, path) = (gate::marked(res, &task, &view)?, view.path());
    drop(view);
    if !marked.is_empty() {
        let message = format!("{key} still has conflict markers in {}", some_of(&marked));
        return Err(Error::new(message).hint(format!(
            "settle them in {}, and move or delete any `FILE~{key}`; then submit again",
            path.display()
        )));
    }
    // Under the lock, so that this revision is not landing just now.
    let locked = WorkspaceLock::take(res)?;
    res.ledger.append(key, Survive::Crash, TaskEvent::Submitted)?;
    drop(locked);
    advance(res, key)
}

/// Turns an error of iop-agent's own, met while a task ran, into a blocker of that task alone.
pub fn block_on_error(res: &Resources, key: &TaskKey, error: &Error) -> Result<()> {
    // Such as a failed login, which is no task's fault.
    if error.fault == Fault::Stopped {
        return Err(error.clone());
    }
    res.ledger.write(Survive::Crash, |rows| match rows.task(key)? {
        task if task.is_automatic() => {
            let retry = task.stage() == Stage::Running;
            let blocker = Blocker { retry, ..Blocker::of_error(BlockerKind::Worker, error) };
            rows.append(key, TaskEvent::Blocked(blocker)).map(drop)
        }
        _ => Ok(()),
    })
}
