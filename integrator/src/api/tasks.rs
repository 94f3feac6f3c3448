//! What can be done to one task.

use std::ffi::OsString;
use std::path::PathBuf;

use iop_overlay::{Context, Error, Fault, Result, pin};

use super::choices::{self, BulkVerb};
use crate::advance;
use crate::flow::retire::{self, Loss};
use crate::flow::{dispatch, review, start, sync};
use crate::flow::{stop, tries};
use crate::ledger::Survive;
use crate::resources::Resources;
use crate::role::{RoleCommand, exit_code};
use crate::spec::{Overrides, Spec};
use crate::task::{Role, Task, TaskEvent, TaskKey, TaskState};
use crate::views;
use crate::workspace_lock::WorkspaceLock;

pub struct TaskApi<'a>(pub(super) &'a Resources);

impl TaskApi<'_> {
    fn key(&self, name: &str) -> Result<TaskKey> {
        Ok(self.0.ledger.read(|rows| rows.named(name))?.key.clone())
    }

    /// Makes open tasks on one snapshot, `jobs` views at a time, and gives each with its view's path.
    /// `deferred` ones take no place in the queue until they are submitted.
    pub fn create(
        &self,
        specs: Vec<Spec>,
        overrides: &Overrides,
        options: &pin::Options,
        deferred: bool,
        jobs: usize,
    ) -> Result<Vec<(Task, PathBuf)>> {
        let res = self.0;
        let ids: Vec<_> = specs.iter().map(|spec| spec.id.clone()).collect();
        let locked = WorkspaceLock::take(res)?;
        for name in specs.iter().filter_map(|spec| spec.on.as_ref()) {
            let below = res.ledger.read(|rows| rows.named(name))?;
            if !below.has_landed() && below.exportable().is_none() {
                return Err(below
                    .refusal("has no frozen work to stand on")
                    .hint(format!("run `iop-agent task submit {name}` first")));
            }
        }
        let run = res.ledger.read(|rows| start::by_hand(rows, &ids))?;
        let keys = dispatch::add(&locked, &run, specs, overrides, options, deferred, |_| Ok(()))?;
        dispatch::ready(&locked)?;
        for key in keys.iter().filter(|_| deferred) {
            res.ledger.write(Survive::Crash, |rows| match rows.task(key)?.ordinal {
                Some(_) => rows.append(key, TaskEvent::Deferred).map(drop),
                None => Ok(()),
            })?;
        }
        drop(locked);
        let made = advance::open_views(res, &keys, jobs);
        // A task without a view has no work to lose, and would hold up the queue.
        for key in keys.iter().filter(|_| made.is_err()) {
            if views::find(&res.storage, key)?.is_none() {
                res.ledger.append(key, Survive::Crash, TaskEvent::Discarded)?;
            }
        }
        made
    }

    /// The first of `stem`, `stem-2` and so on that no task has or that is an open task's, and which.
    pub fn place_for(&self, stem: &str) -> Result<(String, bool)> {
        let ids = [stem.into()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        for id in ids {
            match self.0.ledger.read(|rows| rows.namesakes(&id))?.first() {
                Some(task) if task.state != TaskState::Open => {}
                task => return Ok((id, task.is_some())),
            }
        }
        unreachable!("numbers do not end")
    }

    /// Mounts a task's view, making it if need be, and gives its path. An open task's setup runs.
    pub fn mount(&self, name: &str) -> Result<(Task, PathBuf)> {
        advance::open_view(self.0, &self.key(name)?).map(|(task, view)| (task, view.path()))
    }

    pub fn unmount(&self, name: &str) -> Result<()> {
        let (storage, key) = (&self.0.storage, &self.key(name)?);
        let _claim = storage.require_claim(key)?;
        views::unmount(storage, key, views::PATIENT)
    }

    /// Runs a program in a task's view, on this terminal, and gives its exit status.
    pub fn exec(&self, name: &str, argv: &[OsString]) -> Result<i32> {
        self.exec_with(name, argv, &[])
    }

    pub(super) fn exec_with(
        &self,
        name: &str,
        argv: &[OsString],
        variables: &[(&str, String)],
    ) -> Result<i32> {
        let (task, view) = advance::open_view(self.0, &self.key(name)?)?;
        let role = if task.synced.is_some() { Role::Resolver } else { Role::Worker };
        let snapshot = self.0.storage.snapshot(view.record.snapshot)?;
        let mut command = RoleCommand::new(self.0, &task, role, &view, &snapshot)?;
        (command.sandbox.interactive, command.sandbox.lease) = (true, None);
        let server = view.server();
        let status = command.command(argv)?.envs(variables.iter().cloned()).status();
        let status = status.context(|| "cannot start the command")?;
        if view.server() != server {
            view.ready()?;
            return Err(Error::new(
                "the view's server died while the command ran, so its result is void",
            )
            .hint("the view is mounted again, with every closed file: run the command again"));
        }
        Ok(exit_code(status))
    }

    /// Hands in what the view holds: selfcheck, freeze, review, and into the queue.
    pub fn submit(&self, name: &str) -> Result<Task> {
        advance::submit(self.0, &self.key(name)?)
    }

    /// `seen` is the start of the hash that the reviewer read, if they give it.
    pub fn approve(
        &self,
        name: &str,
        by: &str,
        reason: Option<String>,
        seen: Option<&str>,
    ) -> Result<Task> {
        review::approve(self.0, &self.key(name)?, by, reason, seen)
    }

    pub fn reject(&self, name: &str, by: &str, reason: &str) -> Result<Task> {
        review::reject(self.0, &self.key(name)?, by, reason)
    }

    /// Moves the view onto the present workspace. The task is then open, until it is submitted.
    pub fn sync(&self, name: &str) -> Result<Task> {
        let (res, key) = (self.0, &self.key(name)?);
        let claim = res.storage.require_claim(key)?;
        let task = res.ledger.task(key)?;
        if task.state == (TaskState::Running { started: false }) && task.synced.is_none() {
            return Err(task.refusal("has not run yet").hint("run `iop-agent run`"));
        }
        sync::sync(res, key, true)?;
        drop(claim);
        advance::open_view(res, key).map(|(task, _)| task)
    }

    /// Ends a task's role, or its verify, and blocks it. A retry goes on from there.
    pub fn stop(&self, name: &str) -> Result<Task> {
        stop::stop(self.0, &self.key(name)?)
    }

    /// Chooses one of a task's tries that have passed, counted from 1.
    pub fn pick(&self, name: &str, number: u32) -> Result<Task> {
        let (res, key) = (self.0, &self.key(name)?);
        let (_claim, locked) = (res.storage.require_claim(key)?, WorkspaceLock::take(res)?);
        let task = res.ledger.task(key)?;
        if !task.is_tried() {
            return Err(task.refusal("has no tries to pick from"));
        }
        let picked = tries::take_over(&locked, &task, &tries::eligible(res, &task, number)?)?;
        drop(locked);
        task.tries.iter().try_for_each(|key| stop::end_try(res, key))?;
        Ok(picked)
    }

    /// A task's tries, in order.
    pub fn tries(&self, name: &str) -> Result<Vec<Task>> {
        tries::all(self.0, &self.0.ledger.read(|rows| rows.named(name))?)
    }

    /// One of them, counted from 1.
    pub fn one_try(&self, name: &str, number: u32) -> Result<Task> {
        tries::numbered(self.0, &self.0.ledger.read(|rows| rows.named(name))?, number)
    }

    /// The named tasks or, with no name, all that the verb suits. A name that fits no task is an error.
    pub fn choose(&self, verb: BulkVerb, names: &[String]) -> Result<Vec<Task>> {
        choices::choose(self.0, verb, names)
    }

    /// What [`Self::discard`] would lose.
    pub fn loss(&self, name: &str) -> Result<Loss> {
        retire::loss(self.0, &self.0.ledger.read(|rows| rows.named(name))?)
    }

    pub fn discard(&self, name: &str) -> Result<Task> {
        retire::discard(self.0, &self.key(name)?)
    }

    /// Ends the view of this name if it holds no unlanded work, and otherwise says why it stays.
    pub fn release_view(&self, view: &str) -> Result<()> {
        let (res, key) = (self.0, &TaskKey::new(view));
        res.ledger.task(key)?;
        match views::find(&res.storage, key)?.map(|_| retire::release(res, key)) {
            Some(Err(why)) if why.fault != Fault::Stopped => {
                let hint = why.hint.as_deref().unwrap_or("`iop-agent status` says what it needs");
                res.observer.notice(format!("kept {key}: {why}; {hint}"));
                Ok(())
            }
            released => released.unwrap_or(Ok(())),
        }
    }
}
