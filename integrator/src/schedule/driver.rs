//! The loop that runs the scheduler's steps.
//!
//! No wake-up carries news. Each round reads what has changed in the ledger and asks the scheduler
//! afresh, and the loop ends only when a round with nothing under way gets no step. So whatever
//! happens between a reading and the wait is seen by the next round.

use std::collections::{BTreeSet, HashSet};
use std::sync::mpsc::channel;
use std::time::Duration;

use iop_overlay::gc::Sweep;
use iop_overlay::{Error, Result};

use super::situation::Situation;
use super::steps::{Capacity, Goal, Step};
use super::survey;
use crate::advance;
use crate::flow::{dispatch, retire};
use crate::ledger::Survive;
use crate::queue::drain::Integrator;
use crate::queue::landing_plan::CallChecks;
use crate::resources::Resources;
use crate::shard::export;
use crate::task::{TaskEvent, TaskKey, TaskState, now};
use crate::views;
use crate::workspace_lock::WorkspaceLock;

/// How many views that wait for something may stay mounted. Others are mounted on demand.
const KEPT_MOUNTED: usize = 16;
/// The longest that another command's change goes unseen.
const TICK: Duration = Duration::from_millis(200);

enum Completion {
    /// A task's commands are done for now. `false`: another command has claimed it.
    Advanced(TaskKey, Result<bool>),
    /// The integrator has landed a task, or turned it away.
    Integrated(TaskKey),
    Drained(Result<()>),
}

pub struct Driver<'a> {
    res: &'a Resources,
    goal: Goal,
    jobs: usize,
    only: Option<HashSet<TaskKey>>,
    situation: Situation,
    /// The ledger's version that `situation` has.
    version: Option<u64>,
    running: HashSet<TaskKey>,
    mounted: Vec<TaskKey>,
    /// The tasks that it has started, landed or blocked.
    pub handled: BTreeSet<TaskKey>,
}

impl<'a> Driver<'a> {
    /// `only`: the tasks that it may start. It lands any.
    pub fn new(
        res: &'a Resources,
        goal: Goal,
        jobs: usize,
        only: Option<HashSet<TaskKey>>,
    ) -> Self {
        let (situation, running, mounted, handled) = Default::default();
        Self { res, goal, jobs, only, situation, version: None, running, mounted, handled }
    }

    /// Goes on until nothing more can be started or landed.
    pub fn run(&mut self, checks: CallChecks) -> Result<()> {
        let (res, jobs) = (self.res, self.jobs);
        let ((sender, completions), (kick, kicks)) = (channel(), channel::<()>());
        let (mut failure, mut integrating) = (None::<Error>, false);
        std::thread::scope(|threads| {
            let done = sender.clone();
            threads.spawn(move || {
                let mut integrator = Integrator::new(res, checks, jobs);
                for () in kicks {
                    let result =
                        integrator.drain(&mut |key| drop(done.send(Completion::Integrated(key))));
                    let _ = done.send(Completion::Drained(result));
                }
            });
            loop {
                let halted = res.host.is_stopped() || failure.is_some();
                let steps = if halted { Ok(Vec::new()) } else { self.steps(integrating) };
                let steps = steps.map_err(|error| failure = Some(error)).unwrap_or_default();
                let mut waits = true;
                for step in steps {
                    tracing::debug!(?step, "starting");
                    match step {
                        Step::Integrate => integrating = kick.send(()).is_ok(),
                        Step::Advance(key) => {
                            self.running.insert(key.clone());
                            self.situation.claimed.insert(key.clone());
                            let done = sender.clone();
                            threads.spawn(move || {
                                let result = claim_and_advance(res, &key);
                                done.send(Completion::Advanced(key, result))
                            });
                        }
                        step => {
                            failure = failure.take().or(self.dispatch(step).err());
                            waits = false;
                        }
                    }
                }
                let is_patient =
                    !halted && self.goal == Goal::Land && self.situation.patience_ends().is_some();
                if waits && self.running.is_empty() && !integrating && !is_patient {
                    break;
                }
                let first = waits.then(|| completions.recv_timeout(TICK).ok()).flatten();
                for completion in first.into_iter().chain(completions.try_iter()) {
                    integrating &= !matches!(completion, Completion::Drained(_));
                    failure = failure.take().or(self.complete(completion).err());
                }
            }
            drop(kick);
        });
        failure.map_or(Ok(()), Err)
    }

    fn steps(&mut self, integrating: bool) -> Result<Vec<Step>> {
        let (res, situation) = (self.res, &mut self.situation);
        self.version = Some(res.ledger.read(|rows| {
            let tasks =
                self.version.map_or_else(|| rows.unfinished(), |it| rows.changed_since(it))?;
            // Only a dispatch looks at the disk, so a task that has changed is looked at again.
            tasks.iter().for_each(|task| _ = situation.absent.remove(&task.key));
            survey::take_in(rows, situation, tasks)?;
            rows.version()
        })?);
        situation.claimed.retain(|key| self.running.contains(key) || res.storage.is_claimed(key));
        let (goal, slots) = (self.goal, self.jobs - self.running.len());
        Ok(situation.steps(&Capacity {
            goal,
            slots,
            only: self.only.as_ref(),
            integrating,
            now: now(),
        }))
    }

    fn dispatch(&mut self, step: Step) -> Result<()> {
        match step {
            Step::DispatchOnUnlanded(key) => export::dispatch_on_unlanded(self.res, &key)?,
            Step::Defer(key) => lose_patience(self.res, &key)?,
            _ => self.situation.absent = dispatch::ready(&WorkspaceLock::take(self.res)?)?,
        }
        Ok(())
    }

    fn complete(&mut self, completion: Completion) -> Result<()> {
        match completion {
            Completion::Drained(result) => return result,
            Completion::Integrated(key) => _ = self.handled.insert(key),
            Completion::Advanced(key, result) => {
                self.running.remove(&key);
                if result? {
                    self.limit_mounts(&key)?;
                    self.handled.insert(key);
                }
            }
        }
        Ok(())
    }

    fn limit_mounts(&mut self, key: &TaskKey) -> Result<()> {
        let (storage, task) = (&self.res.storage, self.res.ledger.task(key)?);
        self.mounted.retain(|it| it != key && storage.state.views().join(it.as_str()).exists());
        if self.mounted.len() < KEPT_MOUNTED {
            self.mounted.push(key.clone());
        } else if !task.is_automatic() && task.state != TaskState::Verifying {
            let _ = views::unmount(storage, key, Duration::ZERO);
        }
        Ok(())
    }
}

/// Defers a task that has held up a finished one for too long, unless it has just got there itself.
pub fn lose_patience(res: &Resources, key: &TaskKey) -> Result<()> {
    let _locked = WorkspaceLock::take(res)?;
    let deferred = res.ledger.write(Survive::Crash, |rows| match rows.task(key)? {
        task if task.is_in_line() && !task.is_queued() => {
            rows.append(key, TaskEvent::Deferred).map(Some)
        }
        _ => Ok(None),
    })?;
    deferred.inspect(|_| {
        res.observer
            .notice(format!("deferred {key}: it held up the queue for longer than `patience`"))
    });
    Ok(())
}

/// `false` for a task that another command has claimed, which is left to it.
fn claim_and_advance(res: &Resources, key: &TaskKey) -> Result<bool> {
    let Some(_claim) = res.storage.claim(key)? else { return Ok(false) };
    if let Err(error) = advance::advance(res, key) {
        advance::block_on_error(res, key, &error).map_err(|_| error)?;
    }
    Ok(true)
}

/// Ends the views of finished tasks. Of these tasks' other views it leaves the first few ready for
/// people, or with `unmount` none.
pub fn leave_views(res: &Resources, keys: &[TaskKey], unmount: bool) -> Result<()> {
    if res.storage.writable {
        retire::end_views(res, &mut Sweep::new(false))?;
    }
    let tasks = res.ledger.read(|rows| keys.iter().map(|key| rows.task(key)).collect());
    let mut tasks: Vec<crate::Task> = tasks?;
    tasks.sort_by_key(|task| task.number);
    tasks.retain(|it| it.dispatched.is_some() || it.backing.is_some());
    tasks.retain(|it| (unmount || !it.is_finished()) && !res.storage.is_claimed(&it.key));
    for (at, task) in tasks.iter().enumerate() {
        let left = if !unmount && at < KEPT_MOUNTED && !task.is_automatic() {
            advance::open_view(res, &task.key).map(drop)
        } else if unmount || task.spec.run.is_some() {
            views::unmount(&res.storage, &task.key, views::BRIEFLY)
        } else {
            Ok(())
        };
        if let Err(error) = left {
            res.observer.notice(format!("the view of {} stays as it is: {error}", task.id()));
        }
    }
    Ok(())
}
