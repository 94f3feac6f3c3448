//! Moving a task through its roles: setup, worker or resolver, selfcheck, the gate, review.
//!
//! Each step is stored before the next starts, so any later command can take up where this stopped.

use std::sync::atomic::Ordering::Relaxed;

use iop_overlay::{Error, Result, Snapshot, View};

use crate::ledger::Survive;
use crate::role::{End, Ran, setup_name};
use crate::task::{Blocker, BlockerKind, Resolution, Role, State, Task, some_of};
use crate::workspace::Workspace;

/// Names this start of the machine.
fn boot() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

impl Workspace {
    /// Runs a task's commands until it is queued or blocked, needs a person, or is stopped. The
    /// caller holds its claim.
    pub fn advance(&self, id: &str) -> Result<Task> {
        let mut task = self.task(id)?;
        while task.is_automatic() && !self.stop.load(Relaxed) {
            if task.resolution == Some(Resolution::Due) {
                if self.ledger.read(|rows| rows.head())?.is_none_or(|head| head.id() != id) {
                    break;
                }
                task = self.sync_view(&task, |task| task.enter(State::Running))?;
            }
            task = self.step(task)?;
        }
        Ok(task)
    }

    fn step(&self, task: Task) -> Result<Task> {
        let view = self.ready_view(&task)?;
        let snapshot = self.snapshot(view.record.snapshot)?;
        let task = self.set_up(task.id(), &view, &snapshot)?;
        match task.state {
            _ if self.stop.load(Relaxed) => Ok(task),
            State::Running => self.work(task, &view, &snapshot),
            State::Checking => self.check(task, &view, &snapshot),
            State::Reviewing => self.review(task, &view, &snapshot),
            _ => Ok(task),
        }
    }

    /// Runs each setup that has not passed in this view yet. A failure blocks the task.
    pub(crate) fn set_up(&self, id: &str, view: &View, snapshot: &Snapshot) -> Result<Task> {
        let task = self.task(id)?;
        if task.spec.setup.is_none()
            && task.scope().repositories.iter().all(|it| it.setup.is_none())
        {
            return Ok(task);
        }
        let mut job = self.job(&task, Role::Setup, view, snapshot)?;
        for (name, cwd, command) in
            job.setups().into_iter().filter(|it| !task.set_up.contains(&it.0))
        {
            job.sandbox.cwd = cwd;
            let ran = job.run(self, &command)?;
            let failure = ran.failure(BlockerKind::Worker, &setup_name(&name));
            let passed = failure.is_none();
            self.conclude(&task, &ran, |task| match failure {
                None => task.set_up.push(name),
                Some(blocker) => task.block(Blocker { retry: true, ..blocker }),
            })?;
            if !passed {
                break;
            }
        }
        self.task(id)
    }

    /// Makes an open task's view, and runs its setups.
    pub fn open_view(&self, id: &str) -> Result<(Task, View)> {
        let task = self.task(id)?;
        let view = self.ready_view(&task)?;
        let claim = if task.state == State::Open && self.writable { self.claim(id)? } else { None };
        match claim {
            Some(_claim) => {
                Ok((self.set_up(id, &view, &*self.snapshot(view.record.snapshot)?)?, view))
            }
            None => Ok((task, view)),
        }
    }

    fn work(&self, task: Task, view: &View, snapshot: &Snapshot) -> Result<Task> {
        let (role, script) = match task.resolution {
            Some(_) => (Role::Resolver, task.spec.resolve.clone()),
            None => (Role::Worker, task.spec.run.clone()),
        };
        if task.started {
            self.notice(format!(
                "{} was interrupted: its {role} starts again in the same view",
                task.id()
            ));
        }
        let task = self.update(task.id(), Survive::Crash, |task, _| {
            if std::mem::replace(&mut task.started, true) {
                task.feedback
                    .get_or_insert("it was interrupted, and its view keeps what it wrote".into());
            }
            if script.is_none() {
                task.enter(State::Open);
            }
            Ok(())
        })?;
        let Some(script) = script else { return Ok(task) };
        let mut job = self.job(&task, role, view, snapshot)?;
        let (templates, path) = (&self.preferences.templates, view.path().display().to_string());
        job.prompt = match role {
            Role::Worker => templates.for_agent(&task, &path),
            _ => templates.fill(role, &task, &path),
        };
        let ran = job.run(self, &script)?;
        self.conclude(&task, &ran, |task| {
            match ran.failure(BlockerKind::Worker, &role.to_string()) {
                None => {
                    task.enter(State::Checking);
                    task.boot = boot();
                }
                Some(blocker) => task.fail(blocker),
            }
        })
    }

    fn check(&self, task: Task, view: &View, snapshot: &Snapshot) -> Result<Task> {
        if task.boot.is_some() && task.boot != boot() {
            let summary =
                "the machine restarted before its work was frozen, so some may be missing";
            return self.update(task.id(), Survive::Crash, |task, _| {
                task.fail(Blocker::new(BlockerKind::Worker, summary));
                Ok(())
            });
        }
        if let Some(script) = &task.spec.selfcheck {
            let ran = self.job(&task, Role::Selfcheck, view, snapshot)?.run(self, script)?;
            if let Some(blocker) = ran.failure(BlockerKind::Selfcheck, "selfcheck") {
                return self.conclude(&task, &ran, |task| task.fail(blocker));
            }
        }
        self.gate(&task, view)
    }

    /// Stores what follows from a command, unless it was stopped: then it is still to run.
    pub(super) fn conclude(
        &self,
        task: &Task,
        ran: &Ran,
        then: impl FnOnce(&mut Task),
    ) -> Result<Task> {
        if ran.end == End::Stopped {
            return Ok(task.clone());
        }
        self.update(task.id(), Survive::Crash, |task, _| {
            then(task);
            Ok(())
        })
    }

    /// Hands in what a view holds: selfcheck, freeze, review, and into the queue.
    pub fn submit(&self, id: &str) -> Result<Task> {
        let _claim = self.require_claim(id)?;
        let task = self.task(id)?;
        if task.state == State::Running && task.revision().is_none() && self.view(id)?.is_none() {
            return Err(Error::usage(format!("{id} has not run yet")).hint("run `iop-agent run`"));
        }
        let view = self.ready_view(&task)?;
        let marked = self.marked(&task, &view)?;
        if !marked.is_empty() {
            return Err(Error::new(format!(
                "{id} still has conflict markers in {}",
                some_of(&marked)
            ))
            .hint(format!(
                "settle them in {}, and move or delete any `FILE~{id}`; then submit again",
                view.path().display()
            )));
        }
        // Under the lock, so that this revision is not landing just now.
        let locked = self.lock()?;
        self.update(id, Survive::Crash, |task, rows| {
            if !task.is_in_line() {
                task.ordinal = Some(rows.take_ordinal()?);
            }
            // A person has taken over: a failure now is theirs to see.
            task.failures = task.failures.max(task.spec.attempts);
            task.resolution.take_if(|it| *it == Resolution::Due);
            (task.newer_edits, task.undone) = (false, false);
            task.enter(State::Checking);
            Ok(())
        })?;
        drop(locked);
        self.advance(id)
    }

    /// Turns an error of iop-agent's own, met while a task ran, into a blocker of that task alone.
    pub fn block_on_error(&self, id: &str, error: &Error) -> Result<Task> {
        self.update(id, Survive::Crash, |task, _| {
            let blocker = Blocker::new(BlockerKind::Worker, error);
            let (evidence, retry) =
                (error.hint.clone().unwrap_or_default(), task.state == State::Running);
            task.block(Blocker { evidence, retry, ..blocker });
            Ok(())
        })
    }
}
