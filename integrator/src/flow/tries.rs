//! Tries: forks of a task that each do its work, and of which it takes one over.

use std::fs::File;

use iop_overlay::{Context, Error, Fault, Result, View};

use super::checkpoints;
use crate::ledger::Survive;
use crate::resources::Resources;
use crate::role::RoleCommand;
use crate::task::{
    AgentRecord, Blocker, BlockerKind, Contest, Revision, Role, Task, TaskEvent, TaskState,
};
use crate::workspace_lock::WorkspaceLock;
use crate::{kept, views};

pub fn are_due(task: &Task) -> bool {
    let is_fresh = task.state == TaskState::Running { started: false } && task.revisions.is_empty();
    task.spec.tries > 1
        && task.spec.run.is_some()
        && task.tries.is_empty()
        && task.try_of.is_none()
        && is_fresh
}

/// Forks a task's view, in which its setup has run.
pub fn spawn(res: &Resources, task: &Task, view: &View) -> Result<Task> {
    let sealed = view.seal()?;
    let mut start = kept::describe(task, view, "fork".into(), &sealed)?;
    if iop_guard::has_outside_environment(&res.root) {
        start.set_up.clear();
    }
    res.ledger.write(Survive::PowerCut, |rows| {
        let add = |number| {
            let key = rows.add_try(task, number, task.spec.of_try(number))?.key.clone();
            rows.append(
                &key,
                TaskEvent::Dispatched { pin: start.pin, deferred: true, inherited: None },
            )?;
            let (from, checkpoint) = (task.full_name(), start.clone().into());
            rows.append(&key, TaskEvent::Forked { from, checkpoint }).map(|_| key)
        };
        let tries = (1..=task.spec.tries).map(add).collect::<Result<_>>()?;
        rows.append(&task.key, TaskEvent::Tried { tries })
    })
}

pub fn all(res: &Resources, task: &Task) -> Result<Vec<Task>> {
    res.ledger.read(|rows| task.tries.iter().map(|key| rows.task(key)).collect())
}

/// Lets the tries go on that were stopped with their task.
pub fn resume(res: &Resources, task: &Task) -> Result<()> {
    let mut stopped = all(res, task)?.into_iter().filter(|it| it.stopped_in.is_some());
    let event = || TaskEvent::Retried { seen: None };
    stopped.try_for_each(|it| res.ledger.offer(&it.key, event()).map(drop))
}

/// Try `number`, counted from 1.
pub fn numbered(res: &Resources, task: &Task, number: u32) -> Result<Task> {
    let key = task.tries.get((number as usize).wrapping_sub(1)).ok_or_else(|| {
        Error::of(Fault::NotFound, format!("{} has no try {number}", task.id()))
            .hint(format!("`iop-agent task show {}` lists its tries", task.id()))
    })?;
    res.ledger.task(key)
}

/// Refuses a try that may not be picked.
pub fn eligible(res: &Resources, task: &Task, number: u32) -> Result<Task> {
    let chosen = numbered(res, task, number)?;
    match Contest::eligible(&all(res, task)?).contains(&(number as usize - 1)) {
        true => Ok(chosen),
        false => Err(chosen
            .refusal("has not passed")
            .hint(format!("`iop-agent task show {}` says which have", task.id()))),
    }
}

/// Gives a task the view, the revision and the log of one of its tries, and whatever blocked that.
/// The other tries end with it, and each keeps a checkpoint.
pub fn take_over(locked: &WorkspaceLock, task: &Task, chosen: &Task) -> Result<Task> {
    let (res, number) = (locked.res, chosen.try_of.as_ref().map_or(0, |it| it.number));
    let used = all(res, task)?.iter().fold(task.agent.used, |sum, it| sum + it.agent.used);
    let event = TaskEvent::Picked {
        agent: AgentRecord { used, ..chosen.agent.clone() }.into(),
        number,
        // The generation is of the try's own layer.
        revision: chosen.revision().map(|it| Revision { generation: None, ..it.clone() }),
        approval: chosen.approval.clone(),
        blocker: chosen.blocker().filter(|_| !chosen.is_unjudged()).cloned().or_else(|| {
            let discarded = Blocker::new(BlockerKind::Worker, "all its tries were discarded");
            chosen.is_finished().then_some(discarded)
        }),
    };
    task.permits(&event)?;
    let sealed = views::enter(res, &chosen.key)?.seal()?;
    let owned = views::own(&res.storage, &task.key, views::PATIENT)?;
    let mut owned = owned.ok_or_else(|| task.refusal("has no view"))?;
    owned.view.unmount()?;
    checkpoints::take(res, task, &owned.view, task.numbered_checkpoint("before-pick"))?;
    owned.view.rewind(&sealed)?;
    drop(owned);
    let log = res.storage.log_path(&task.key);
    if let Ok(mut written) = File::open(res.storage.log_path(&chosen.key)) {
        let own = File::options().create(true).append(true).open(&log);
        own.and_then(|mut own| std::io::copy(&mut written, &mut own)).at("write", &log)?;
    }
    res.ledger.append(&task.key, Survive::PowerCut, event)
}

/// Runs the `pick` command in the task's own view, and gives the try whose number it prints last.
/// `None` if it was stopped.
pub fn ask(res: &Resources, task: &Task, script: &str) -> Result<Option<Task>> {
    let (view, mut listed) = (views::enter(res, &task.key)?, Vec::new());
    let snapshot = res.storage.snapshot(view.record.snapshot)?;
    let mut command = RoleCommand::new(res, task, Role::Picker, &view, &snapshot)?;
    let tries = all(res, task)?;
    for at in Contest::eligible(&tries) {
        let (one, number) = (&tries[at], at + 1);
        let Some(revision) = one.revision() else { continue };
        let change_set = res.storage.change_set(revision.change_set)?;
        let diff = res.storage.task_file(&task.key, &format!("try-{number}.diff"))?;
        let patch = crate::patch::Patch::new(task.scope(), &change_set.operations, &change_set);
        std::fs::write(&diff, patch.bytes()?).at("write", &diff)?;
        listed.push(serde_json::json!({"try": number, "diff": diff, "totals": revision.totals, "last_message": one.agent.last_message}));
    }
    let file = command
        .hand_over("tries.json", serde_json::json!({"tries": listed}).to_string().as_bytes())?;
    command.variables.push(("IOP_TRIES_FILE", file.into()));
    let start = command.log.metadata().map_or(0, |it| it.len());
    let result = command.run(script)?;
    if result.end == crate::role::CommandEnd::Stopped {
        return Ok(None);
    } else if let Some(failure) = result.failure(BlockerKind::Review, "pick") {
        return Err(Error::new(failure.summary));
    }
    let said = crate::role::tail(&command.log, start, 1024);
    let number =
        said.lines().rev().find(|it| !it.trim().is_empty()).and_then(|it| it.trim().parse().ok());
    eligible(res, task, number.ok_or_else(|| Error::new("pick printed no number"))?).map(Some)
}
