//! Bringing the ledger into line with what a landing did.

use iop_overlay::{ChangeSet, Contents, Error, Hash, RepoPath, Result, View};

use super::{Event, Locked, Workspace};
use crate::land::{self, Choice, Item, ItemState, Landing, Outcome};
use crate::ledger::{Landed, Survive};
use crate::task::{Prior, State, Task, some_of};

/// What a landing, or its recovery, left.
#[derive(Debug, Clone, serde::Serialize)]
pub struct Settled {
    pub task: String,
    pub outcome: Outcome,
    pub items: Vec<Item>,
}

impl Locked<'_> {
    /// Settles the landing that a crash interrupted, if there is one.
    pub(crate) fn recover(&self) -> Result<Option<Settled>> {
        let Some(landing) = land::recover(&self.state.landing())? else { return Ok(None) };
        let landing = self.settle(landing)?;
        let task = &landing.task;
        self.notice(match landing.outcome {
            Outcome::Landed => format!("finished the interrupted landing of {task}"),
            Outcome::ReconcileRequired => {
                format!("the interrupted landing of {task} needs your word")
            }
            _ => format!("rolled back the interrupted landing of {task}"),
        });
        Ok(Some(landing))
    }

    /// Records a landing, and only then lets go of its journal.
    pub(crate) fn settle(&self, landing: Landing) -> Result<Settled> {
        let those = |state: ItemState| -> Vec<RepoPath> {
            landing.items.iter().filter(|it| it.state == state).map(|it| it.at.clone()).collect()
        };
        let (waiting, mut skipped) =
            (those(ItemState::ReconcileRequired), those(ItemState::Skipped));
        skipped.sort();
        let landed = Landed { skipped, ..serde_json::from_str(&landing.tag)? };
        let operations = match landing.outcome {
            Outcome::Landed => Some(self.change_set(landed.change_set)?.operations),
            _ => None,
        };
        // Worked out first, since it writes a change set.
        let prior = operations.as_ref().map(|_| self.prior_after_landing(&landed)).transpose()?;
        let task = self.ledger.write(Survive::PowerCut, |rows| {
            rows.set("unreconciled", &waiting)?;
            let Some(operations) = &operations else { return Ok(None) };
            if !rows.record(&landed, operations)? {
                return Ok(None);
            }
            let mut task = rows.task(&landed.task)?;
            let is_gone = landed.undo && rows.standing(&landed.task)?.is_empty();
            task.enter(if is_gone { State::Discarded } else { State::Landed });
            (task.undone, task.prior) = (landed.undo, prior.flatten());
            rows.save(&mut task).map(|()| Some(task))
        })?;
        task.inspect(|task| (self.observer)(Event::Changed(task)));
        for saved in landing.items.iter().flat_map(|item| &item.saved) {
            self.notice(format!("your version of a file is saved as {}", saved.display()));
        }
        let (outcome, items) = (landing.outcome.clone(), landing.items.clone());
        landing.finish().map(|()| Settled { task: landed.task, outcome, items })
    }

    /// What a task's view holds that has now landed, so that later edits there count from it.
    fn prior_after_landing(&self, landed: &Landed) -> Result<Option<Prior>> {
        let task = self.task(&landed.task)?;
        let Some(revision) = task.revision().filter(|_| !landed.undo) else { return Ok(None) };
        let view = self.view(task.id())?.filter(|it| it.record.snapshot == revision.base.snapshot);
        let Some(view) = view else { return Ok(None) };
        let change_set = match task.prior_in(&view) {
            None => revision.change_set,
            Some(earlier) => {
                let parts = [self.change_set(earlier)?, self.change_set(revision.change_set)?];
                let mut operations = parts[0].operations.clone();
                crate::operations::compose(&mut operations, &parts[1].operations);
                let contents = |hash| parts[0].get(hash).map_or_else(|| parts[1].content(hash), Ok);
                ChangeSet::create(&self.state.change_sets(), parts[0].base, operations, &contents)?
                    .hash
            }
        };
        Ok(Some(Prior { change_set, layer: Some(view.record.layer) }))
    }

    /// Refuses to go on while a file waits for the user's word.
    pub fn require_reconciled(&self) -> Result<()> {
        match self.unreconciled()? {
            waiting if waiting.is_empty() => Ok(()),
            waiting => {
                Err(Error::new(format!("a landing left {} reconcile-required", some_of(&waiting)))
                    .hint("run `iop-agent integrate recover`"))
            }
        }
    }

    /// Takes the user's word on some reconcile-required files, and recovers again.
    pub fn reconcile(&mut self, choices: &[(RepoPath, Choice)]) -> Result<()> {
        for (at, choice) in choices {
            land::reconcile(&self.state.landing(), at, *choice)?;
        }
        if !choices.is_empty() {
            self.recovered = self.recover()?;
        }
        Ok(())
    }
}

impl Workspace {
    /// The files that the queue waits for the user's word on.
    pub fn unreconciled(&self) -> Result<Vec<RepoPath>> {
        self.ledger.read(|rows| rows.setting("unreconciled"))
    }
}

impl Task {
    /// The change set that this view of the task holds already. A sync makes a view without one.
    pub(crate) fn prior_in(&self, view: &View) -> Option<Hash> {
        let is_in_view =
            |it: &&Prior| it.layer.as_ref().is_none_or(|layer| *layer == view.record.layer);
        self.prior.as_ref().filter(is_in_view).map(|prior| prior.change_set)
    }
}
