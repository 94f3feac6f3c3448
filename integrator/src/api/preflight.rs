//! Judging a landing before it happens.

use iop_overlay::Result;
use serde::Serialize;

use crate::queue::landing_plan::LandingPlan;
use crate::resources::Resources;
use crate::schedule::survey::{Selection, survey};
use crate::schedule::{NextAction, Situation};
use crate::task::{BlockerKind, Moment, Role, Stage, TaskEvent, TaskKey, display_as_stored};

display_as_stored!(PreflightVerdict, Reversibility);

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum PreflightVerdict {
    Ready,
    ConfirmationRequired,
    Blocked,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reversibility {
    /// `integrate undo` puts every byte back.
    Reversible,
    /// Undo takes the files back, but not what dependents start to do once this has landed.
    CompensatingOnly,
    Irreversible,
}

pub struct Preflight {
    pub plan: LandingPlan,
    /// The ids of the tasks that start once it has landed, and of those ahead of it in the queue.
    pub dependents: Vec<String>,
    pub ahead: Vec<String>,
    pub reversibility: Reversibility,
    pub verdict: PreflightVerdict,
    pub next: Option<NextAction>,
}

pub(super) fn preflight(res: &Resources, key: &TaskKey) -> Result<Preflight> {
    let plan = LandingPlan::preview(res, key)?;
    let situation = survey(&res.ledger, &res.storage, Selection::Current(&[]))?;
    let dependents = res.ledger.read(|rows| rows.dependents(key))?;
    let dependents: Vec<_> = dependents.iter().map(|it| it.id().to_owned()).collect();
    let ahead =
        situation.tasks().iter().filter(|it| it.is_in_line() && it.ordinal < plan.task.ordinal);
    let ahead = ahead.map(|it| it.id().into()).collect();
    let reversibility = match dependents.is_empty() {
        true => Reversibility::Reversible,
        false => Reversibility::CompensatingOnly,
    };
    let (verdict, next) = judge(&plan, &situation)?;
    Ok(Preflight { plan, dependents, ahead, reversibility, verdict, next })
}

/// The next action is the one that the task would have if the plan's blocker were met now.
fn judge(
    plan: &LandingPlan,
    situation: &Situation,
) -> Result<(PreflightVerdict, Option<NextAction>)> {
    let mut task = plan.task.clone();
    if let Some(blocker) = plan.blocker.clone().filter(|_| task.is_queued()) {
        if blocker.retry {
            let reason = "it would be blocked; `integrate retry` then accepts that";
            let next = NextAction::new(Role::Integrator, "integrate", reason);
            return Ok((PreflightVerdict::Blocked, Some(next)));
        }
        task = task.apply(&TaskEvent::Blocked(blocker), Moment { time: 0, back: 0 })?;
    }
    let held =
        situation.holder(&task).is_some() || situation.paused || !situation.unreconciled.is_empty();
    let needs_word = task.blocker().is_some_and(|it| it.retry && it.kind == BlockerKind::Scope);
    let verdict = match task.stage() {
        _ if plan.blocker.is_some() => PreflightVerdict::Blocked,
        Stage::Queued if plan.awaits_approval() => PreflightVerdict::ConfirmationRequired,
        Stage::Queued | Stage::Verifying if !held => PreflightVerdict::Ready,
        Stage::Reviewing if !task.is_automatic() => PreflightVerdict::ConfirmationRequired,
        _ if needs_word => PreflightVerdict::ConfirmationRequired,
        _ => PreflightVerdict::Blocked,
    };
    Ok((verdict, situation.action(&task)))
}
