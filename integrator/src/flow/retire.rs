//! The end of a view: after its landing, or on the user's word.

use std::fs;

use iop_overlay::path;
use iop_overlay::{Context, Error, Operation, Result, View, freeze};

use super::Changes;
use crate::ledger::Survive;
use crate::task::{State, Task};
use crate::workspace::Workspace;

/// What discarding a task would lose.
#[derive(Debug, Default)]
pub struct Loss {
    pub operations: Vec<Operation>,
    /// Waiting tasks that could then never start.
    pub dependents: Vec<String>,
}

impl Workspace {
    /// Copies out what will not land and cannot be built again: commits made in the view, and
    /// ignored files that lie outside ignored directories.
    pub fn keep_evidence(&self, task: &Task, view: &View, changes: &Changes) -> Result<()> {
        let dir = self.task_dir(task.id());
        freeze::save_commits(view, &changes.snapshot, &changes.frozen, &dir)?;
        for left_out in &changes.frozen.left_out {
            let source = path::under(&view.root(), &left_out.path);
            if source.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() > 0) {
                let kept = path::under(&dir.join("ignored"), &left_out.path);
                let _ = fs::remove_file(&kept);
                fs::create_dir_all(kept.parent().unwrap_or(&dir))
                    .and_then(|()| fs::copy(&source, &kept))
                    .at("keep", &source)?;
            }
        }
        Ok(())
    }

    /// Deletes a landed task's view, unless it is in use or holds newer source edits.
    pub fn retire(&self, id: &str) -> Result<()> {
        let (Some(_claim), Some(view)) = (self.claim(id)?, self.view(id)?) else { return Ok(()) };
        let task = self.task(id)?;
        if task.state != State::Landed {
            return Ok(());
        }
        let in_use = view.unmount().is_err();
        let mut frozen_at = task.revision().and_then(|revision| revision.generation);
        if frozen_at.is_none() || view.layer().generation() != frozen_at {
            view.ready()?;
            let changes = self.changes(&task, &view)?;
            self.keep_evidence(&task, &view, &changes)?;
            let newer_edits = !changes.operations.is_empty();
            if newer_edits != task.newer_edits {
                self.update(id, Survive::Crash, |task, _| {
                    task.newer_edits = newer_edits;
                    Ok(())
                })?;
            }
            if newer_edits {
                return Ok(());
            }
            frozen_at = changes.generation;
        }
        if in_use || view.unmount().is_err() || view.layer().generation() != frozen_at {
            self.notice(format!("the view of {id} is in use; `iop-agent gc` removes it later"));
            return view.ready();
        }
        view.remove()
    }

    pub fn loss(&self, id: &str) -> Result<Loss> {
        let task = self.task(id)?;
        let dependents = self.ledger.read(|rows| rows.dependents(id))?;
        let operations = match (self.view(id)?, task.revision()) {
            (Some(_), _) => self.changes(&task, &self.ready_view(&task)?)?.operations,
            (None, Some(it)) if !task.state.is_finished() => {
                self.change_set(it.change_set)?.operations
            }
            (None, _) => Vec::new(),
        };
        Ok(Loss { operations, dependents: dependents.iter().map(|it| it.id().into()).collect() })
    }

    /// Deletes a task's view with all that is in it but evidence. A landed task stays landed.
    pub fn discard(&self, id: &str) -> Result<Task> {
        let _claim = self.require_claim(id)?;
        if let Some(view) = self.view(id)? {
            // No `Loss` shows a stash or another branch. A broken view must still be able to go.
            let task = self.task(id)?;
            let changes = view.ready().and_then(|()| self.changes(&task, &view));
            if let Err(error) = changes.and_then(|it| self.keep_evidence(&task, &view, &it)) {
                self.notice(format!("cannot keep the commits and ignored files of {id}: {error}"));
            }
        }
        let (locked, view) = (self.lock()?, self.view(id)?);
        locked.require_reconciled()?;
        if view.is_none() && self.task(id)?.state == State::Landed {
            return Err(Error::usage(format!("{id} has landed"))
                .hint(format!("`iop-agent integrate undo {id}` takes it back")));
        }
        view.as_ref().map(View::unmount).transpose()?;
        let task = self.update(id, Survive::PowerCut, |task, _| {
            if task.state != State::Landed {
                task.enter(State::Discarded);
            }
            task.newer_edits = false;
            Ok(())
        })?;
        drop(locked);
        view.as_ref().map(View::remove).transpose()?;
        Ok(task)
    }
}
