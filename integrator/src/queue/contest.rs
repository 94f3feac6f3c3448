//! The turn of a task that has tries: they are verified on one base, and one is picked.

use iop_overlay::{Fault, Result};

use super::landing::{self, Fate};
use super::landing_plan::{CallChecks, LandingPlan, Purpose, revision_of};
use super::speculation::SpeculativeVerifier;
use crate::flow::{stop, tries};
use crate::history::History;
use crate::resources::Resources;
use crate::rules;
use crate::spec::Pick;
use crate::task::{Blocker, BlockerKind, Contest, Task, TaskEvent, TaskState};
use crate::workspace_lock::WorkspaceLock;

pub fn standing(res: &Resources, task: &Task) -> Result<(Contest, Vec<Task>)> {
    let tries = tries::all(res, task)?;
    Ok((Contest::of(&task.spec.pick, &tries.iter().collect::<Vec<_>>()), tries))
}

/// Takes one step towards the pick. The task heads the queue, so nothing lands between two steps.
pub fn take_turn(locked: WorkspaceLock, task: &Task, checks: &CallChecks) -> Result<()> {
    let (res, (contest, all)) = (locked.res, standing(locked.res, task)?);
    let await_person = || res.ledger.offer(&task.key, TaskEvent::PickAwaited).map(drop);
    let (locked, chosen) = match (contest, &task.spec.pick) {
        (Contest::Undecided, _) => return Ok(()),
        (Contest::Verify(at), _) => {
            let fate = verify(locked, all[at].clone(), checks);
            let event = match fate {
                Ok(Fate::Landed) => TaskEvent::TryPassed,
                Ok(Fate::Undecided) => return Ok(()),
                Ok(Fate::Blocked(blocker)) => TaskEvent::Blocked(blocker),
                Err(error) if error.fault == Fault::Stopped => return Err(error),
                Err(error) => TaskEvent::Blocked(Blocker::of_error(BlockerKind::Land, &error)),
            };
            return res.ledger.offer(&all[at].key, event).map(drop);
        }
        (Contest::Won(at) | Contest::Lost(at), _) => (locked, all[at].clone()),
        (Contest::Choose, Pick::Command(script)) => {
            drop(locked);
            match tries::ask(res, task, script) {
                Ok(Some(chosen)) => (WorkspaceLock::take(res)?, chosen),
                Ok(None) => return Ok(()),
                Err(error) => {
                    res.observer
                        .notice(format!("{} waits for you to pick a try: {error}", task.id()));
                    return await_person();
                }
            }
        }
        (Contest::Choose, _) => return await_person(),
    };
    let task = res.ledger.task(&task.key)?;
    if task.state != TaskState::Trying {
        return Ok(());
    } else if let Err(error) = tries::take_over(&locked, &task, &chosen) {
        let blocker = Blocker { retry: true, ..Blocker::of_error(BlockerKind::Worker, &error) };
        return res.ledger.offer(&task.key, TaskEvent::Blocked(blocker)).map(drop);
    }
    drop(locked);
    for key in &task.tries {
        if let Err(error) = stop::end_try(res, key) {
            res.observer.notice(format!("the view of {key} stays: {error}"));
        }
    }
    Ok(())
}

/// [`Fate::Landed`] says that it would have.
fn verify(locked: WorkspaceLock, one: Task, checks: &CallChecks) -> Result<Fate> {
    let (res, one) = (locked.res, rules::refresh_locked(&locked, one)?);
    let revision = revision_of(&one)?;
    let mut history = History::between(&res.ledger, &res.storage, revision.base, revision.seen)?;
    history.catch_up()?;
    let change_set = res.storage.change_set(revision.change_set)?;
    let mut plan = LandingPlan::of_revision(res, &one, &history, &change_set)?;
    plan.purpose = Purpose::Trial;
    std::thread::scope(|threads| {
        let verifier = &mut SpeculativeVerifier::new(res, threads, 1);
        let theirs = &change_set.operations;
        let land =
            |locked, plan| landing::carry_out(locked, plan, &history, theirs, verifier, checks);
        super::unattended::carry_out(locked, plan, &history, theirs, checks, land)
    })
}
