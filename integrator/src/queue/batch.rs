//! Verifying the queued tasks that have the same checks as one candidate.
//!
//! A batch that fails blocks nobody. Its first half is tried next, and so on, until the first task
//! that fails is verified alone, as without batches. So only a tree that has passed ever lands.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use iop_overlay::{Result, Snapshot};

use super::arrival::{self, Arrival};
use super::candidate::CandidateBase;
use super::drift::{self, Heads};
use super::forecast::Forecast;
use super::landing::read_fingerprints;
use super::landing_plan::{CallChecks, Purpose};
use super::verify::{self, Candidate, Verified};
use crate::flow::review;
use crate::history::MergedChanges;
use crate::presence::Presence;
use crate::resources::Resources;
use crate::rules;
use crate::spec::{Drift, Spec, VerifyMode};
use crate::task::{Task, TaskEvent, TaskKey, TaskState, some_of};
use crate::workspace_lock::WorkspaceLock;

/// The most tasks in one batch.
const LARGEST: u32 = 100;
/// How long a batch waits for the next task in line, which is still at work.
const LINGER: Duration = Duration::from_secs(5);

/// What came of looking for a batch at the head of the queue.
pub enum BatchTurn<'a> {
    /// There is none, and the head lands alone.
    Alone(WorkspaceLock<'a>),
    /// These have landed. If none has, the queue is to be looked at again.
    Tried(Vec<TaskKey>),
}

struct BatchMember<'a> {
    task: Task,
    forecast: Forecast<'a>,
    heads: Heads,
}

#[derive(Default)]
pub struct Batches {
    /// The last ordinal of the last batch that failed. The fault is at or before it.
    failed_through: Option<u64>,
}

fn can_batch(spec: &Spec) -> bool {
    spec.verify_mode == VerifyMode::Batch && !spec.checks.is_empty() && spec.drift != Drift::Any
}

/// Whether one candidate, made and checked by the rules of the first, does for the second too.
fn have_same_checks(first: &Spec, second: &Spec) -> bool {
    let rules = |it: &Spec| {
        let commands =
            (it.checks.clone(), it.setup.clone(), it.setup_inputs.clone(), it.teardown.clone());
        (commands, it.repositories.clone(), it.guard, it.cwd, it.timeout)
    };
    can_batch(second) && rules(first) == rules(second)
}

impl Batches {
    /// A task was blocked, so the search for the fault is over.
    pub fn found_fault(&mut self) {
        self.failed_through = None;
    }

    /// Gives the tasks that are still at work a moment to join the next batch. Tasks that start
    /// together often end together, and the first would otherwise be verified alone.
    pub fn linger(&self, res: &Resources, call: &CallChecks) -> Result<()> {
        let joins = |task: &Task| can_batch(&call.spec_of(task));
        let head = res.ledger.read(|rows| rows.head())?;
        let Some(head) = head.filter(|it| it.is_queued() && joins(it)) else { return Ok(()) };
        let (mut last, mut count, mut since) = (head.ordinal.unwrap_or(0), 1, Instant::now());
        let is_searching = self.failed_through.is_some_and(|it| last <= it);
        while !is_searching && count < LARGEST && since.elapsed() < LINGER && !res.host.is_stopped()
        {
            match res.ledger.read(|rows| rows.line(last, 1))?.pop().filter(joins) {
                Some(next) if next.is_queued() => {
                    (last, count, since) =
                        (next.ordinal.unwrap_or(last), count + 1, Instant::now());
                }
                Some(next) if next.is_automatic() && next.state != TaskState::AwaitingResolver => {
                    std::thread::sleep(Duration::from_millis(20));
                }
                _ => break,
            }
        }
        Ok(())
    }

    /// Verifies and lands the batch that starts with `head`, if there is one.
    pub fn take_turn<'a>(
        &mut self,
        locked: WorkspaceLock<'a>,
        head: &Task,
        call: &CallChecks,
    ) -> Result<BatchTurn<'a>> {
        let (res, spec) = (locked.res, call.spec_of(head));
        let tasks = self.choose(&locked, head, call)?;
        if tasks.len() < 2 {
            return Ok(BatchTurn::Alone(locked));
        }
        let present = locked.pin(&head.options)?;
        let (mut members, own) = merge(res, tasks, &present.1);
        if members.len() < 2 {
            return Ok(BatchTurn::Alone(locked));
        }
        let keys = Vec::from_iter(members.iter().map(|it| it.task.key.clone()));
        let _span = tracing::debug_span!("batch", tasks = keys.len()).entered();
        let base = CandidateBase::new(res, &spec, present)?;
        for member in &mut members {
            member.task = res.ledger.offer(&member.task.key, TaskEvent::VerifyStarted)?;
        }
        drop(locked);
        let candidate = Candidate {
            task: members[0].task.clone(),
            others: keys[1..].to_vec(),
            spec,
            base,
            before: MergedChanges::default(),
            own,
            stop: Arc::default(),
            crowded: Arc::new(AtomicBool::new(true)),
            spent: Default::default(),
        };
        let landed = verify_and_land(res, candidate, &mut members);
        if matches!(landed, Ok(Some(true))) {
            return Ok(BatchTurn::Tried(keys));
        }
        for key in &keys {
            res.ledger.offer(key, TaskEvent::VerifyAbandoned)?;
        }
        match landed {
            Ok(None) => {}
            Err(error) if res.ledger.task(&keys[0])?.has_landed() => return Err(error),
            // An error comes again when the task that causes it is alone.
            _ => {
                self.failed_through = members.last().and_then(|it| it.task.ordinal);
                res.observer.notice(format!(
                    "the batch of {} failed: trying its first half",
                    some_of(&keys)
                ));
            }
        }
        Ok(BatchTurn::Tried(Vec::new()))
    }

    /// The tasks from the head on that could share its candidate: after a failure, half the suspects.
    fn choose(
        &mut self,
        locked: &WorkspaceLock,
        head: &Task,
        call: &CallChecks,
    ) -> Result<Vec<Task>> {
        let (ledger, spec, mut tasks) = (&locked.res.ledger, call.spec_of(head), Vec::new());
        self.failed_through.take_if(|last| head.ordinal > Some(*last));
        if !can_batch(&spec) {
            return Ok(tasks);
        }
        for task in ledger.read(|rows| rows.line(0, LARGEST))? {
            if !task.is_queued()
                || self.failed_through.is_some_and(|last| task.ordinal > Some(last))
            {
                break;
            }
            let task = rules::refresh_locked(locked, task)?;
            if !task.is_queued()
                || task.options != head.options
                || !have_same_checks(&spec, &call.spec_of(&task))
                || ledger.read(|rows| rows.is_early(&task))?
            {
                break;
            }
            tasks.push(task);
        }
        tasks.truncate(if self.failed_through.is_some() {
            tasks.len().div_ceil(2)
        } else {
            tasks.len()
        });
        Ok(tasks)
    }
}

/// Merges each task onto those before it, up to the first that something stands in the way of.
/// That one meets its blocker, or its error, in its own turn.
fn merge<'a>(
    res: &'a Resources,
    tasks: Vec<Task>,
    present: &Snapshot,
) -> (Vec<BatchMember<'a>>, MergedChanges) {
    let (mut members, mut whole) = (Vec::new(), MergedChanges::default());
    for task in tasks {
        let Ok(Some(forecast)) = Forecast::of(res, &task, present, &whole) else { break };
        let mut member = BatchMember { task, forecast, heads: Heads::new() };
        if !member.may_land(res).unwrap_or(false) {
            break;
        }
        whole.then(&member.forecast.merged);
        members.push(member);
    }
    (members, whole)
}

impl BatchMember<'_> {
    fn may_land(&mut self, res: &Resources) -> Result<bool> {
        let Forecast { history, theirs, .. } = &self.forecast;
        Ok(drift::in_git(&history.seen, theirs, &mut self.heads)?.is_none()
            && Presence::new(&res.ledger).absent_predecessors(&self.task)?.is_empty()
            && review::voided(res, &self.task)?.is_none())
    }
}

/// Whether the batch has landed. `None` if it was stopped, or one of its tasks changed meanwhile.
fn verify_and_land(
    res: &Resources,
    candidate: Candidate,
    members: &mut [BatchMember],
) -> Result<Option<bool>> {
    let passed = match verify::verify(res, &candidate)? {
        Verified::Passed(passed) => passed,
        Verified::Failed(_) => return Ok(Some(false)),
        Verified::Stopped => return Ok(None),
    };
    let locked = WorkspaceLock::take(res)?;
    let (then, now) = (&candidate.base.snapshot, locked.pin(&candidate.task.options)?.1);
    if res.ledger.read(|rows| rows.is_paused())? {
        return Ok(None);
    }
    for member in members.iter_mut() {
        let Forecast { theirs, merged, .. } = &member.forecast;
        let mut paths = theirs.iter().chain(&merged.operations).map(|it| &it.at);
        if paths.any(|at| then.version(at) != now.version(at))
            || rules::refresh_locked(&locked, res.ledger.task(&member.task.key)?)? != member.task
            || !member.may_land(res)?
        {
            return Ok(None);
        }
    }
    if read_fingerprints(then)? != read_fingerprints(&now)? {
        return Ok(Some(false));
    }
    let parts = members.iter().map(|BatchMember { task, forecast, heads }| Arrival {
        task,
        merged: &forecast.merged,
        base: forecast.history.base.fingerprint(),
        heads,
        purpose: Purpose::Land,
    });
    let blocker = arrival::land(&locked, &Vec::from_iter(parts), Some((candidate.base, passed)))?;
    Ok(Some(blocker.is_none()))
}
