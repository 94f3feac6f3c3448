//! Landing what would otherwise wait for a person: conflicts that the task's rules can settle, and
//! drift that it may merge with.

mod regenerate;
mod trial;

use iop_overlay::{Operation, Result};

use self::trial::SettlementTrial;
use super::landing::Fate;
use super::landing_plan::{CallChecks, LandingPlan};
use super::verify::Verified;
use crate::history::History;
use crate::resources::Resources;
use crate::spec::Drift;
use crate::task::{Blocker, BlockerKind, Settlement, Task, TaskEvent};
use crate::workspace_lock::WorkspaceLock;

/// How often one revision takes in drift. A workspace that never holds still must not hold the queue.
const DRIFT_MERGES: u32 = 5;

/// Settles the plan's conflict if it can, and gives the plan to `land`.
pub fn carry_out<'a>(
    locked: WorkspaceLock<'a>,
    mut plan: LandingPlan,
    history: &History,
    theirs: &[Operation],
    call: &CallChecks,
    land: impl FnOnce(WorkspaceLock<'a>, LandingPlan) -> Result<Fate>,
) -> Result<Fate> {
    let (res, task) = (locked.res, plan.task.clone());
    plan.spec = call.spec_of(&task);
    plan.settle(history, theirs)?;
    let fate = match plan.settled.clone().filter(|_| plan.blocker.is_none()) {
        None if task.settlement.is_none() => land(locked, plan)?,
        None => {
            plan.task = res.ledger.offer(&task.key, TaskEvent::Settled(None))?;
            land(locked, plan)?
        }
        Some(settled) => match try_settled(locked, plan, &settled.settlement, land)? {
            Fate::Blocked(failure) if is_about_the_result(&failure) => {
                Fate::Blocked(settled.give_up(&failure))
            }
            fate => fate,
        },
    };
    match fate {
        Fate::Blocked(blocker) if may_take_in(&task, &blocker) => take_in_drift(res, &task),
        fate => Ok(fate),
    }
}

fn is_about_the_result(failure: &Blocker) -> bool {
    matches!(failure.kind, BlockerKind::Verify | BlockerKind::Conflict)
}

fn try_settled<'a>(
    locked: WorkspaceLock<'a>,
    mut plan: LandingPlan,
    settlement: &Settlement,
    land: impl FnOnce(WorkspaceLock<'a>, LandingPlan) -> Result<Fate>,
) -> Result<Fate> {
    let (res, task) = (locked.res, plan.task.clone());
    let awaits_approval = plan.awaits_approval();
    let event = TaskEvent::Settled(Some(Settlement { awaits_approval, ..settlement.clone() }));
    let present = locked.pin(&task.options)?;
    let before = res.ledger.offer(&task.key, TaskEvent::VerifyStarted)?;
    drop(locked);
    let trial = SettlementTrial { res, task: &task, settlement, present: &present };
    let result = trial.run(&mut plan.merged)?;
    let locked = WorkspaceLock::take(res)?;
    let undisturbed =
        res.ledger.task(&task.key)? == before && !res.ledger.read(|rows| rows.is_paused())?;
    match result {
        Verified::Passed(_) if undisturbed => plan.task = res.ledger.offer(&task.key, event)?,
        Verified::Failed(failure) if undisturbed => {
            return Ok(Fate::Blocked(Blocker { kind: BlockerKind::Conflict, ..failure }));
        }
        _ => {
            return res
                .ledger
                .offer(&task.key, TaskEvent::VerifyAbandoned)
                .map(|_| Fate::Undecided);
        }
    }
    if awaits_approval { Ok(Fate::Undecided) } else { land(locked, plan) }
}

fn may_take_in(task: &Task, blocker: &Blocker) -> bool {
    task.spec.drift == Drift::Merge
        && blocker.is_drift_in_files()
        && task.drift_merges < DRIFT_MERGES
}

/// The task keeps its place, and is merged again with the workspace as it is.
fn take_in_drift(res: &Resources, task: &Task) -> Result<Fate> {
    let locked = WorkspaceLock::take(res)?;
    let seen = locked.pin(&task.options)?.0;
    res.ledger.offer(&task.key, TaskEvent::DriftTakenIn { seen }).map(|_| Fate::Undecided)
}
