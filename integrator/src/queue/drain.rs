//! Landing all that can land now.

use std::collections::VecDeque;
use std::thread::ScopedJoinHandle;

use iop_overlay::{Error, Fault, Result};

use super::batch::{BatchTurn, Batches};
use super::landing::{self, Fate};
use super::landing_plan::{CallChecks, LandingPlan, revision_of};
use super::speculation::SpeculativeVerifier;
use super::{candidate, contest};
use crate::flow::{dispatch, retire};
use crate::history::History;
use crate::ledger::Survive;
use crate::lock::Lock;
use crate::resources::Resources;
use crate::rules;
use crate::storage::SharedLock;
use crate::task::{Blocker, BlockerKind, Contest, Task, TaskEvent, TaskKey, TaskState};
use crate::workspace_lock::WorkspaceLock;

pub struct Integrator<'a> {
    res: &'a Resources,
    checks: CallChecks,
    /// How many candidates are verified at once, in parallel mode.
    jobs: usize,
    /// Kept from one task to the next, since most share their pin.
    history: Option<History<'a>>,
    batches: Batches,
}

/// The queue's lock: one command integrates at a time. `None` if this one was stopped meanwhile.
pub fn take_turn(res: &Resources) -> Result<Option<Lock>> {
    while !res.host.is_stopped() {
        if let Some(lock) = Lock::take(&res.storage.lock_path(SharedLock::Queue))? {
            return Ok(Some(lock));
        }
        res.observer.notice("waiting for another iop-agent, which is integrating");
    }
    Ok(None)
}

impl<'a> Integrator<'a> {
    pub fn new(res: &'a Resources, checks: CallChecks, jobs: usize) -> Self {
        Self { res, checks, jobs, history: None, batches: Batches::default() }
    }

    /// Goes on until the queue is empty, paused or held, or this is stopped. `handled` hears of each
    /// task that has landed or been turned away.
    pub fn drain(&mut self, handled: &mut dyn FnMut(TaskKey)) -> Result<()> {
        let res = self.res;
        let turn = res.storage.writable.then(|| take_turn(res)).transpose()?;
        let Some(_turn) = turn.flatten() else { return Ok(()) };
        if self.history.is_none() {
            candidate::sweep_candidates(&res.storage.state)?;
        }
        std::thread::scope(|threads| {
            let mut verifier = SpeculativeVerifier::new(res, threads, self.jobs);
            let (mut retiring, jobs) = (VecDeque::<ScopedJoinHandle<()>>::new(), self.jobs);
            // An unmount takes longer than a landing, and the next need not wait.
            let mut retire = |key: &TaskKey| {
                if retiring.len() >= jobs {
                    retiring.pop_front().map(ScopedJoinHandle::join);
                }
                let key = key.clone();
                retiring.push_back(threads.spawn(move || {
                    if let Err(error) = retire::retire(res, &key) {
                        res.observer.notice(format!("the view of {key} stays: {error}"));
                    }
                }));
            };
            loop {
                self.batches.linger(res, &self.checks)?;
                let locked = WorkspaceLock::take(res)?;
                let Some(task) = next_to_land(&locked)? else { return Ok(()) };
                let key = task.key.clone();
                let _span = tracing::debug_span!("integrate", key = key.as_str()).entered();
                if task.state == TaskState::Trying {
                    contest::take_turn(locked, &task, &self.checks)?;
                    handled(key);
                    continue;
                }
                let fate = match self.batches.take_turn(locked, &task, &self.checks) {
                    Ok(BatchTurn::Alone(locked)) => self.integrate(locked, &task, &mut verifier),
                    Ok(BatchTurn::Tried(landed)) => {
                        landed.iter().for_each(&mut retire);
                        landed.into_iter().for_each(&mut *handled);
                        continue;
                    }
                    Err(error) => Err(error),
                };
                match fate.or_else(|error| self.blame(&key, error))? {
                    Fate::Undecided => continue,
                    Fate::Blocked(blocker) => {
                        self.batches.found_fault();
                        res.ledger.offer(&key, TaskEvent::TurnedAway(blocker))?;
                    }
                    Fate::Landed => retire(&key),
                }
                handled(key);
            }
        })
    }

    /// An error in one task's landing blocks that task alone, once recovery has cleared up.
    fn blame(&mut self, key: &TaskKey, error: Error) -> Result<Fate> {
        self.history = None;
        let (ledger, _locked) = (&self.res.ledger, WorkspaceLock::take(self.res)?);
        if ledger.task(key)?.has_landed() {
            return Err(error);
        } else if error.fault == Fault::Stopped {
            // Such as a failed login, which is no task's fault.
            return ledger.offer(key, TaskEvent::VerifyAbandoned).and(Err(error));
        } else if !ledger.read(|rows| rows.unreconciled())?.is_empty() {
            return Ok(Fate::Undecided);
        }
        Ok(Fate::Blocked(Blocker::of_error(BlockerKind::Land, &error)))
    }

    fn integrate(
        &mut self,
        locked: WorkspaceLock<'a>,
        task: &Task,
        verifier: &mut SpeculativeVerifier,
    ) -> Result<Fate> {
        let (res, revision) = (self.res, revision_of(task)?);
        let pins = (revision.base, revision.seen);
        let mut history = match self.history.take().filter(|history| history.pins == pins) {
            Some(history) => history,
            None => History::between(&res.ledger, &res.storage, pins.0, pins.1)?,
        };
        history.catch_up()?;
        let change_set = res.storage.change_set(revision.change_set)?;
        let plan = LandingPlan::of_revision(res, task, &history, &change_set)?;
        let theirs = &change_set.operations;
        let land = |locked, plan| {
            landing::carry_out(locked, plan, &history, theirs, verifier, &self.checks)
        };
        let fate = super::unattended::carry_out(locked, plan, &history, theirs, &self.checks, land);
        self.history = Some(history);
        fate
    }
}

/// The head of the queue, with its present rules, if it may be integrated now.
fn next_to_land(locked: &WorkspaceLock) -> Result<Option<Task>> {
    let (res, ledger) = (locked.res, &locked.res.ledger);
    locked.require_own_tree()?;
    if res.host.is_stopped() || !ledger.read(|rows| rows.unreconciled())?.is_empty() {
        return Ok(None);
    }
    dispatch::ready(locked)?;
    while let Some(task) = ledger.read(|rows| rows.head())? {
        if !task.is_queued() && task.state != TaskState::Trying {
            break;
        } else if ledger.read(|rows| rows.is_early(&task))? {
            ledger.append(&task.key, Survive::Crash, TaskEvent::HeldBack)?;
            continue;
        }
        let task = rules::refresh_locked(locked, task)?;
        let is_due = match task.state {
            TaskState::Trying => contest::standing(res, &task)?.0 != Contest::Undecided,
            _ => task.is_queued(),
        };
        return Ok((is_due && !ledger.read(|rows| rows.is_paused())?).then_some(task));
    }
    Ok(None)
}
