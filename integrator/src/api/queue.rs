//! Landing, and the user's hand on the queue and on the state.

use std::time::Duration;

use iop_overlay::gc::Sweep;
use iop_overlay::{RepoPath, Result};

use crate::advance;
use crate::branch::{self, NewBranch};
use crate::collect;
use crate::flow::{retire, tries};
use crate::land::Choice;
use crate::ledger::Survive;
use crate::lock::Lock;
use crate::queue::drain::Integrator;
use crate::queue::landing_plan::CallChecks;
use crate::queue::{candidate, undo};
use crate::resources::Resources;
use crate::rules;
use crate::schedule::driver;
use crate::schedule::survey::{Selection, survey};
use crate::storage::SharedLock;
use crate::task::{Blocker, Stage, Task, TaskEvent, TaskKey};
use crate::workspace_lock::{SettledLanding, WorkspaceLock};

pub struct QueueApi<'a>(pub(super) &'a Resources);

/// What `integrate` did, and left.
pub struct Drained {
    /// The tasks that it landed or turned away, and those that still wait to land.
    pub asked: Vec<TaskKey>,
    /// Those, and the task that holds them up.
    pub involved: Vec<TaskKey>,
    pub ended: Result<()>,
}

fn replacing(verify: Option<String>) -> CallChecks {
    verify.map(CallChecks::Replace).unwrap_or_default()
}

impl QueueApi<'_> {
    fn named(&self, name: &str) -> Result<Task> {
        self.0.ledger.read(|rows| rows.named(name))
    }

    /// Lands all that can land now. `verify` replaces each task's own. With `unmount`, the tasks
    /// involved are left with no mounted view.
    pub fn drain(&self, verify: Option<String>, jobs: usize, unmount: bool) -> Result<Drained> {
        let (res, mut asked) = (self.0, Vec::new());
        let situation = survey(&res.ledger, &res.storage, Selection::Current(&[]))?;
        if let Some((head, _)) = situation.patience_ends().filter(|it| it.1 < crate::task::now()) {
            driver::lose_patience(res, &head.key)?;
        }
        let mut ended =
            Integrator::new(res, replacing(verify), jobs).drain(&mut |key| asked.push(key));
        let (unfinished, head) = res.ledger.read(|rows| Ok((rows.unfinished()?, rows.head()?)))?;
        let waits =
            |it: &&Task| it.is_queued() || it.stage() == Stage::Waiting && it.revision().is_some();
        asked.extend(unfinished.iter().filter(waits).map(|task| task.key.clone()));
        let mut involved = [asked.clone(), Vec::from_iter(head.map(|it| it.key.clone()))].concat();
        involved.sort();
        involved.dedup();
        if unmount {
            ended = ended.and(driver::leave_views(res, &involved, true));
        }
        super::alerts::runs_ended(res, &asked, &ended, true);
        Ok(Drained { asked, involved, ended })
    }

    /// A landing that is under way finishes first.
    pub fn set_paused(&self, paused: bool) -> Result<()> {
        let _locked = WorkspaceLock::take(self.0)?;
        self.0.ledger.write(Survive::PowerCut, |rows| rows.set("paused", &paused))
    }

    /// Takes an unfinished task's ordinal away until it is submitted, and sends a queued one to the
    /// back of the queue.
    pub fn defer(&self, name: &str) -> Result<Task> {
        let (task, _locked) = (self.named(name)?, WorkspaceLock::take(self.0)?);
        self.0.ledger.append(&task.key, Survive::Crash, TaskEvent::Deferred)
    }

    /// Gives a blocked task another go, at the back of the queue; what that means follows from what
    /// blocked it. A finished task whose work is undone or absent lands again, unless something
    /// stops that, which is given too.
    pub fn retry(&self, name: &str, verify: Option<String>) -> Result<(Task, Option<Blocker>)> {
        let (res, task) = (self.0, self.named(name)?);
        let key = &task.key;
        if task.is_undone() || crate::presence::Presence::new(&res.ledger).is_absent(&task)? {
            let blocker = undo::invert(res, key, false, true, &replacing(verify))?;
            return Ok((res.ledger.task(key)?, blocker));
        }
        let (_claim, locked) = (res.storage.require_claim(key)?, WorkspaceLock::take(res)?);
        let task = res.ledger.task(key)?;
        task.permits(&TaskEvent::Retried { seen: None })?;
        let task = rules::refresh_locked(&locked, task)?;
        let present = task.was_turned_away().then(|| locked.pin(&task.options)).transpose()?;
        let event = TaskEvent::Retried { seen: present.as_ref().map(|it| it.0) };
        tries::resume(res, &task)?;
        let task = res.ledger.append(key, Survive::PowerCut, event)?;
        drop(locked);
        Ok((if task.stage() == Stage::Checking { advance::advance(res, key)? } else { task }, None))
    }

    /// Takes a task's last landing back, unless something stops that, which is given too.
    pub fn undo(
        &self,
        name: &str,
        accept_drift: bool,
        verify: Option<String>,
    ) -> Result<(Task, Option<Blocker>)> {
        let key = &self.named(name)?.key;
        let blocker = undo::invert(self.0, key, true, accept_drift, &replacing(verify))?;
        Ok((self.0.ledger.task(key)?, blocker))
    }

    /// Takes the user's word on reconcile-required files, and says where that leaves the landing.
    pub fn reconcile(&self, choices: &[(RepoPath, Choice)]) -> Result<Option<SettledLanding>> {
        if !self.0.storage.writable {
            return Ok(None);
        }
        let mut locked = WorkspaceLock::take(self.0)?;
        locked.reconcile(choices).map(|()| locked.recovered)
    }

    /// Makes a branch in each repository whose HEAD lacks landed work, or in none.
    pub fn branch(&self, name: &str) -> Result<Vec<NewBranch>> {
        branch::write(self.0, name)
    }

    /// Frees all that nothing needs. `kept_for` is how long finished tasks keep anything.
    pub fn gc(&self, kept_for: Duration, dry_run: bool) -> Result<Sweep> {
        let (res, storage, mut sweep) = (self.0, &self.0.storage, Sweep::new(dry_run));
        if !storage.writable {
            return Ok(sweep);
        }
        retire::end_views(res, &mut sweep)?;
        if !dry_run {
            crate::history::sweep_copies(storage)?;
        }
        if !dry_run && let Some(_turn) = Lock::take(&storage.lock_path(SharedLock::Queue))? {
            candidate::sweep_candidates(&storage.state)?;
        }
        let locked = WorkspaceLock::take(res)?;
        if !dry_run
            && collect::latest_shows_hidden(res)
            && let Some(task) = res.ledger.read(|rows| rows.tasks())?.last()
            && let Err(error) = locked.pin(&task.options)
        {
            res.observer.notice(format!(
                "the last snapshot keeps hidden files until the next pin: {error}"
            ));
        }
        collect::collect(res, collect::Thoroughness::Asked(kept_for), &mut sweep).map(|()| sweep)
    }
}
