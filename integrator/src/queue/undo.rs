//! Taking a landing back, or making it again, through the same steps as landing it.

use iop_overlay::{Contents, Error, Fault, Operation, Result};

use super::drain::take_turn;
use super::landing::{self, Fate};
use super::landing_plan::{CallChecks, LandingPlan, Purpose};
use super::speculation::SpeculativeVerifier;
use crate::flow::retire;
use crate::history::History;
use crate::ledger::LandingRecord;
use crate::operations::{compose, find, inverse};
use crate::presence::Presence;
use crate::resources::Resources;
use crate::task::{Blocker, Pin, Task, TaskKey};
use crate::workspace_lock::WorkspaceLock;
use crate::{rules, views};

/// Lands the inverse of a task's last standing landing. Without `undo`, lands its work again, after
/// an undo or after the user took it out. With `accept_drift`, edits made since are merged with it.
/// Returns what stopped it, if anything.
pub fn invert(
    res: &Resources,
    key: &TaskKey,
    undo: bool,
    accept_drift: bool,
    checks: &CallChecks,
) -> Result<Option<Blocker>> {
    retire::retire(res, key)?;
    let (storage, _claim) = (&res.storage, res.storage.require_claim(key)?);
    let stopped =
        || Error::of(Fault::Stopped, format!("nothing of {key} was changed: this was stopped"));
    let _turn = take_turn(res)?.ok_or_else(stopped)?;
    let locked = WorkspaceLock::take(res)?;
    let task = res.ledger.task(key)?;
    let mut all = res.ledger.read(|rows| rows.landings_of(key))?;
    let mut standing = LandingRecord::standing(all.clone());
    let absent = Presence::new(&res.ledger).absent_landing(&task)?.filter(|_| !undo);
    match undo {
        true => require_undoable(res, &task, !standing.is_empty())?,
        false if absent.is_none() && !task.is_undone() => return Err(task.refusal("is not undone")),
        false => {}
    }
    let task = rules::refresh_locked(&locked, task)?;
    let landing = absent.clone().or_else(|| if undo { standing.pop() } else { all.pop() });
    let landing = landing.ok_or_else(|| {
        Error::new(format!("gc has freed the landing of {key}")).hint("take it back with git")
    })?;
    let landed = storage.change_set(landing.change_set)?;
    let mut theirs =
        if absent.is_some() { landed.operations.clone() } else { inverse(&landed.operations) };
    // What a landing skipped was the user's edit too. Its undo leaves that, and it is part of the
    // task again when the task lands again.
    theirs.retain(|it| !(undo && landing.has_skipped(&it.at)));
    let first = LandingRecord::standing(all).pop().filter(|_| landing.undo);
    let first =
        first.map(|it| storage.change_set(it.change_set).map(|set| (it, set))).transpose()?;
    let mut spared = Vec::new();
    if let Some((landing, change_set)) = &first {
        let is_spared =
            |it: &&Operation| landing.has_skipped(&it.at) && find(&theirs, &it.at).is_none();
        spared.extend(change_set.operations.iter().filter(is_spared).cloned());
    }
    compose(&mut theirs, &spared);
    let contents = |hash| {
        first.as_ref().and_then(|it| it.1.find(hash)).map_or_else(|| landed.locate(hash), Ok)
    };

    let (pin, present) = locked.pin(&task.options)?;
    let since = Pin { landing: landing.number, ..pin };
    let mut history = History::between(&res.ledger, storage, since, pin)?;
    if !accept_drift {
        // On these paths, expect what iop-agent last wrote, not what is there.
        history.catch_up_from(landing.number - 1, |it| find(&theirs, &it.at).is_some())?;
    }
    // Not merged away, so that the landing skips it again and records it.
    spared.retain(|it| present.version(&it.at) == it.new);
    history.assume(&inverse(&spared));
    let mut plan = LandingPlan::draw(&task, &history, &theirs, &contents, None)?;
    plan.purpose = if undo { Purpose::Undo } else { Purpose::Again(absent.map(|it| it.number)) };
    let fate = std::thread::scope(|threads| {
        let verifier = &mut SpeculativeVerifier::new(res, threads, 1);
        landing::carry_out(locked, plan, &history, &theirs, verifier, checks)
    });
    match fate? {
        Fate::Landed => {
            if undo && !standing.is_empty() {
                res.observer
                    .notice(format!("an earlier landing of {key} remains: undo again for that"));
            }
            Ok(None)
        }
        Fate::Blocked(blocker) => Ok(Some(blocker)),
        Fate::Undecided => {
            Err(stopped().hint("see that the queue is not paused, and run this again"))
        }
    }
}

fn require_undoable(res: &Resources, task: &Task, has_landing: bool) -> Result<()> {
    let id = task.id();
    // A task that was discarded on its way to a second landing still has its first.
    if !(task.has_landed() || task.is_finished() && has_landing) {
        let hint = format!("`iop-agent task discard {id}` drops unlanded work");
        return Err(task.refusal("has not landed").hint(hint));
    }
    // The view of an undone task would count as discarded, whatever was written in it since.
    if views::find(&res.storage, &task.key)?.is_some() {
        let why = if task.has_newer_edits() { "holds newer edits" } else { "is in use" };
        return Err(Error::new(format!("nothing was changed: the view of {id} {why}")).hint(format!(
            "leave it, and run `iop-agent task submit {id}` or `iop-agent task discard {id}` for any \
             edits; then undo again"
        )));
    }
    Ok(())
}
