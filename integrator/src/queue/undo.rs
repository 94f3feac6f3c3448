//! Taking a landing back, through the same steps as landing it.

use iop_overlay::{Contents, Error, Operation, Result};

use super::drain::Fate;
use super::flights::Flights;
use super::{Card, Integrator};
use crate::history::History;
use crate::ledger::Landed;
use crate::operations::{compose, find, inverse};
use crate::task::{Blocker, Pin, State};

impl Integrator<'_> {
    /// Lands the inverse of a task's last standing landing or, without `undo`, of its last undo.
    /// With `accept_drift`, edits made since are merged with it. Returns what stopped it, if
    /// anything.
    pub fn invert(&mut self, id: &str, undo: bool, accept_drift: bool) -> Result<Option<Blocker>> {
        let workspace = self.workspace;
        workspace.task(id)?;
        workspace.retire(id)?;
        let _claim = workspace.require_claim(id)?;
        let stopped = || Error::new(format!("nothing of {id} was changed: this was stopped"));
        let _turn = self.take_turn()?.ok_or_else(stopped)?;
        let locked = workspace.lock()?;
        let mut task = workspace.task(id)?;
        let mut all = workspace.ledger.read(|rows| rows.landings_of(id))?;
        let mut standing = Landed::standing(all.clone());
        // A task that was discarded on its way to a second landing still has its first.
        let has_landed =
            task.state == State::Landed || task.state.is_finished() && !standing.is_empty();
        if undo && !has_landed {
            return Err(Error::usage(format!("{id} has not landed: it is {}", task.state))
                .hint(format!("`iop-agent task discard {id}` drops unlanded work")));
        }
        if !undo && !task.undone {
            return Err(Error::usage(format!("{id} is not undone: it is {}", task.state))
                .hint("`iop-agent next` says what it needs"));
        }
        // The view of an undone task would count as discarded, whatever was written in it since.
        if undo && workspace.view(id)?.is_some() {
            let why = if task.newer_edits { "holds newer edits" } else { "is in use" };
            return Err(Error::new(format!("nothing was changed: the view of {id} {why}")).hint(format!(
                "leave it, and run `iop-agent task submit {id}` or `iop-agent task discard {id}` for any edits; then undo again"
            )));
        }
        let landing = if undo { standing.pop() } else { all.pop() }.ok_or_else(|| {
            Error::new(format!("gc has freed the landing of {id}")).hint("take it back with git")
        })?;
        let landed = workspace.change_set(landing.change_set)?;
        let mut theirs = inverse(&landed.operations);
        // What a landing skipped was the user's edit too. Its undo leaves that, and it is part of
        // the task again when the task lands again.
        theirs.retain(|it| !(undo && landing.has_skipped(&it.at)));
        let first = Landed::standing(all).pop().filter(|_| !undo);
        let first =
            first.map(|it| workspace.change_set(it.change_set).map(|set| (it, set))).transpose()?;
        let mut spared = Vec::new();
        if let Some((landing, change_set)) = &first {
            let is_spared =
                |it: &&Operation| landing.has_skipped(&it.at) && find(&theirs, &it.at).is_none();
            spared.extend(change_set.operations.iter().filter(is_spared).cloned());
        }
        compose(&mut theirs, &spared);
        let contents = |hash| {
            first.as_ref().and_then(|it| it.1.get(hash)).map_or_else(|| landed.content(hash), Ok)
        };

        let (pin, present) = locked.pin(&task.options)?;
        let since = Pin { landing: landing.number, ..pin };
        let mut history = History::between(workspace, since, pin)?;
        if !accept_drift {
            // On these paths, expect what iop-agent last wrote, not what is there.
            history.catch_up_from(landing.number - 1, |it| find(&theirs, &it.at).is_some())?;
        }
        // Not merged away, so that the landing skips it again and records it.
        spared.retain(|it| present.version(&it.at) == it.new);
        history.assume(&inverse(&spared));
        Self::prepare(&self.verify, &mut task);
        let card = Card { undo, ..Card::draw(&task, &history, &theirs, &contents, None)? };
        let fate = std::thread::scope(|threads| {
            self.carry_out(
                locked,
                card,
                &history,
                &theirs,
                &mut Flights::new(workspace, threads, 1),
            )
        });
        match fate? {
            Fate::Landed => {
                if undo && !standing.is_empty() {
                    workspace
                        .notice(format!("an earlier landing of {id} remains: undo again for that"));
                }
                Ok(None)
            }
            Fate::Blocked(blocker) => Ok(Some(blocker)),
            Fate::Undecided => {
                Err(stopped().hint("see that the queue is not paused, and run this again"))
            }
        }
    }
}
