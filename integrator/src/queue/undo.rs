//! Taking a landing back, through the same steps as landing it.

use iop_overlay::{Error, Result};

use super::drain::Fate;
use super::flights::Flights;
use super::{Card, History, Integrator};
use crate::operations::inverse;
use crate::task::{Blocker, Pin, State};

impl Integrator<'_> {
    /// Lands the inverse of a task's last landing; of an undo, that is the task again. With
    /// `accept_drift`, edits made since are merged with it. Returns what stopped it, if anything.
    pub fn invert(&mut self, id: &str, undo: bool, accept_drift: bool) -> Result<Option<Blocker>> {
        let workspace = self.workspace;
        let _claim = workspace.require_claim(id)?;
        let stopped = || Error::new(format!("nothing of {id} was changed: this was stopped"));
        let _turn = self.take_turn()?.ok_or_else(stopped)?;
        let locked = workspace.lock()?;
        let mut task = workspace.task(id)?;
        if undo && task.state != State::Landed {
            return Err(Error::usage(format!("{id} has not landed: it is {}", task.state))
                .hint(format!("`iop-agent task discard {id}` drops unlanded work")));
        }
        let landing =
            workspace.ledger.read(|rows| rows.landings_of(id))?.pop().ok_or_else(|| {
                Error::new(format!("gc has freed the landing of {id}"))
                    .hint("take it back with git")
            })?;
        let landed = workspace.change_set(landing.change_set)?;
        let theirs = inverse(&landed.operations);

        let (pin, _present) = locked.pin(&task.options)?;
        let since = Pin { landing: landing.number, ..pin };
        let mut history = History::between(workspace, since, pin)?;
        if !accept_drift {
            // On these paths, expect what iop-agent last wrote, not what is there.
            history.catch_up_from(landing.number - 1, |it| landed.operation(&it.at).is_some())?;
        }
        Self::prepare(&self.verify, &mut task);
        let card = Card { undo, ..Card::draw(&task, &history, &theirs, &landed, None)? };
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
            Fate::Landed => Ok(None),
            Fate::Blocked(blocker) => Ok(Some(blocker)),
            Fate::Undecided => {
                Err(stopped().hint("see that the queue is not paused, and run this again"))
            }
        }
    }
}
