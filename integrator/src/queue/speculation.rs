//! Verifying later candidates while the first is verified, on the guess that earlier ones pass.
//!
//! A result counts only for the exact tree that it ran on. When the guess is wrong the fingerprint
//! differs, and the candidate is verified again. A failure counts only if the checks ran alone, since
//! they may have met on a port or been starved of time. So the outcome is that of one by one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread::Scope;
use std::time::Duration;

use iop_overlay::{Error, Hash, Result, Snapshot};

use super::landing_plan::{CallChecks, LandingPlan, revision_of};
use super::verify::{self, Candidate, Verified, fingerprint};
use crate::flow::changes;
use crate::history::MergedChanges;
use crate::history::{History, MergeInputs};
use crate::operations;
use crate::resources::Resources;
use crate::spec::{Check, Spec};
use crate::task::{Pin, Task};

/// How often the queue is looked at for newcomers while a verify runs.
const TICK: Duration = Duration::from_millis(50);

struct Speculation {
    ordinal: u64,
    /// What this task would write: nothing, if it is expected to be blocked.
    merged: MergedChanges,
    /// The tree and the checks, if they are being run.
    subject: Option<(Hash, Arc<[Check]>)>,
    result: Option<Receiver<Result<Verified>>>,
    stop: Arc<AtomicBool>,
    crowded: Arc<AtomicBool>,
}

impl Drop for Speculation {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        // Waiting keeps the number of candidates within the number of jobs.
        self.result.take().map(|result| result.recv());
    }
}

pub struct SpeculativeVerifier<'scope, 'env> {
    res: &'env Resources,
    threads: &'scope Scope<'scope, 'env>,
    jobs: usize,
    /// In queue order, from the head on.
    running: VecDeque<Speculation>,
}

impl<'scope, 'env> SpeculativeVerifier<'scope, 'env> {
    pub fn new(res: &'env Resources, threads: &'scope Scope<'scope, 'env>, jobs: usize) -> Self {
        Self { res, threads, jobs, running: VecDeque::new() }
    }

    /// Verifies the head's plan. `call` gives a later task the checks that it would land by.
    pub fn verify(
        &mut self,
        plan: &LandingPlan,
        present: &(Pin, Arc<Snapshot>),
        call: &CallChecks,
    ) -> Result<Verified> {
        let ordinal = plan.task.ordinal.unwrap_or(0);
        self.running.retain(|speculation| speculation.ordinal >= ordinal);
        let subject = Some((fingerprint(&present.1, plan.operations())?, plan.spec.checks.clone()));
        if self.running.front().is_none_or(|it| it.ordinal != ordinal || it.subject != subject) {
            self.abandon();
            self.start(&plan.task, plan.spec.clone(), plan.merged.clone(), present)?;
        }
        let mut guessing = !plan.is_undo();
        loop {
            // A guess that cannot be made is only a chance lost: its error comes again in its turn.
            guessing = guessing && self.look_ahead(&plan.task, present, call).is_ok();
            let result = match self.running[0].result.as_ref().map(|it| it.recv_timeout(TICK)) {
                Some(Ok(result)) => result,
                Some(Err(RecvTimeoutError::Timeout)) => continue,
                _ => Err(Error::new("the verification ended without a result")),
            };
            let crowded = self.running.pop_front().is_some_and(|it| it.crowded.load(Relaxed));
            if matches!(result, Ok(Verified::Passed)) {
                return result;
            }
            self.abandon();
            if !crowded || matches!(result, Ok(Verified::Stopped)) {
                return result;
            }
            guessing = false;
            self.start(&plan.task, plan.spec.clone(), plan.merged.clone(), present)?;
        }
    }

    pub fn abandon(&mut self) {
        self.running.iter().for_each(|speculation| speculation.stop.store(true, Relaxed));
        self.running.clear();
    }

    fn look_ahead(
        &mut self,
        head: &Task,
        present: &(Pin, Arc<Snapshot>),
        call: &CallChecks,
    ) -> Result<()> {
        while self.running.len() < self.jobs {
            let last = self.running.back().map_or(0, |speculation| speculation.ordinal);
            let next = self.res.ledger.read(|rows| rows.line(last, 1))?.pop();
            let Some(task) = next.filter(|it| it.is_queued() && it.options == head.options) else {
                break;
            };
            let merged = self.predict(&task, &present.1)?;
            self.start(&task, call.spec_of(&task), merged, present)?;
        }
        Ok(())
    }

    /// What a task would write if all before it landed.
    fn predict(&self, task: &Task, present: &Snapshot) -> Result<MergedChanges> {
        let (revision, before) = (revision_of(task)?, self.before());
        let mut history =
            History::between(&self.res.ledger, &self.res.storage, revision.base, revision.seen)?;
        history.catch_up()?;
        history.assume(&before.operations);
        let change_set = self.res.storage.change_set(revision.change_set)?;
        let inherited = changes::inherited(&self.res.storage, task)?;
        let mut inputs =
            MergeInputs::new(&history, &change_set.operations, &change_set).on(inherited.as_ref());
        inputs.assumed.push(&before);
        let merged = inputs.merge(task.id())?;
        let fits = merged.operations.iter().all(|operation| {
            let earlier = operations::find(&before.operations, &operation.at);
            earlier.map_or_else(|| present.version(&operation.at), |it| it.new) == operation.old
        });
        Ok(if fits && merged.conflicts.is_empty() { merged } else { MergedChanges::default() })
    }

    fn before(&self) -> MergedChanges {
        let mut before = MergedChanges::default();
        self.running.iter().for_each(|speculation| before.then(&speculation.merged));
        before
    }

    fn start(
        &mut self,
        task: &Task,
        spec: Spec,
        merged: MergedChanges,
        present: &(Pin, Arc<Snapshot>),
    ) -> Result<()> {
        let (ordinal, stop) = (task.ordinal.unwrap_or(0), Arc::<AtomicBool>::default());
        let (subject, result, crowded) = Default::default();
        let mut speculation =
            Speculation { ordinal, merged, subject, result, stop: stop.clone(), crowded };
        if !speculation.merged.operations.is_empty() && !spec.checks.is_empty() {
            let before = self.before();
            let mut after = before.clone();
            after.then(&speculation.merged);
            speculation.subject =
                Some((fingerprint(&present.1, &after.operations)?, spec.checks.clone()));
            for other in self.running.iter().filter(|it| it.result.is_some()) {
                other.crowded.store(true, Relaxed);
                speculation.crowded.store(true, Relaxed);
            }
            let (task, present, crowded) =
                (task.clone(), present.clone(), speculation.crowded.clone());
            let candidate = Candidate { task, spec, present, before, after, stop, crowded };
            let (res, (sender, receiver)) = (self.res, channel());
            self.threads.spawn(move || sender.send(verify::verify(res, &candidate)));
            speculation.result = Some(receiver);
        }
        self.running.push_back(speculation);
        Ok(())
    }
}

impl Drop for SpeculativeVerifier<'_, '_> {
    fn drop(&mut self) {
        self.abandon();
    }
}
