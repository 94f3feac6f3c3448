//! Verifying the head of the queue and, with `verify_mode = "parallel"`, later candidates beside it,
//! on the guess that earlier ones pass.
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

use iop_overlay::{Error, Hash, Result};

use super::candidate::CandidateBase;
use super::forecast::Forecast;
use super::landing_plan::{CallChecks, LandingPlan};
use super::verify::{self, Candidate, Verified, fingerprint};
use crate::history::MergedChanges;
use crate::resources::Resources;
use crate::spec::{Check, Spec, VerifyMode};
use crate::task::Task;
use crate::workspace_lock::WorkspaceLock;

/// How often the queue is looked at for newcomers while a verify runs.
const TICK: Duration = Duration::from_millis(50);

struct Speculation {
    ordinal: u64,
    /// What this task would write: nothing, if it is expected to be blocked.
    merged: MergedChanges,
    /// The tree, the checks and the verify cache's epoch, if they are being run.
    subject: Option<(Hash, Arc<[Check]>, u64)>,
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
        base: &CandidateBase,
        call: &CallChecks,
    ) -> Result<Verified> {
        let ordinal = plan.task.ordinal.unwrap_or(0);
        self.running.retain(|speculation| speculation.ordinal >= ordinal);
        let subject = Some((
            fingerprint(&base.snapshot, plan.operations())?,
            plan.spec.checks.clone(),
            base.cache.epoch,
        ));
        if self.running.front().is_none_or(|it| it.ordinal != ordinal || it.subject != subject) {
            self.abandon();
            self.start(&plan.task, plan.spec.clone(), plan.merged.clone(), base)?;
        }
        // Now, when no landing waits for it.
        WorkspaceLock::take(self.res)?.collect_if_due();
        let mut guessing = !plan.is_undo() && plan.spec.verify_mode == VerifyMode::Parallel;
        loop {
            // A guess that cannot be made is only a chance lost: its error comes again in its turn.
            guessing = guessing && self.look_ahead(&plan.task, base, call).is_ok();
            let result = match self.running[0].result.as_ref().map(|it| it.recv_timeout(TICK)) {
                Some(Ok(result)) => result,
                Some(Err(RecvTimeoutError::Timeout)) => continue,
                _ => Err(Error::new("the verification ended without a result")),
            };
            let crowded = self.running.pop_front().is_some_and(|it| it.crowded.load(Relaxed));
            if matches!(result, Ok(Verified::Passed(_))) {
                return result;
            }
            self.abandon();
            if !crowded || matches!(result, Ok(Verified::Stopped)) {
                return result;
            }
            guessing = false;
            self.start(&plan.task, plan.spec.clone(), plan.merged.clone(), base)?;
        }
    }

    pub fn abandon(&mut self) {
        self.running.iter().for_each(|speculation| speculation.stop.store(true, Relaxed));
        self.running.clear();
    }

    fn look_ahead(&mut self, head: &Task, base: &CandidateBase, call: &CallChecks) -> Result<()> {
        while self.running.len() < self.jobs {
            let last = self.running.back().map_or(0, |speculation| speculation.ordinal);
            let next = self.res.ledger.read(|rows| rows.line(last, 1))?.pop();
            let next = next.filter(|it| it.spec.verify_mode == VerifyMode::Parallel);
            let Some(task) = next.filter(|it| it.is_queued() && it.options == head.options) else {
                break;
            };
            let forecast = Forecast::of(self.res, &task, &base.snapshot, &self.before())?;
            let merged = forecast.map(|it| it.merged).unwrap_or_default();
            self.start(&task, call.spec_of(&task), merged, base)?;
        }
        Ok(())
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
        base: &CandidateBase,
    ) -> Result<()> {
        let (ordinal, stop) = (task.ordinal.unwrap_or(0), Arc::<AtomicBool>::default());
        let (subject, result, crowded) = Default::default();
        let mut speculation =
            Speculation { ordinal, merged, subject, result, stop: stop.clone(), crowded };
        if !speculation.merged.operations.is_empty() && !spec.checks.is_empty() {
            let before = self.before();
            let mut after = before.clone();
            after.then(&speculation.merged);
            speculation.subject = Some((
                fingerprint(&base.snapshot, &after.operations)?,
                spec.checks.clone(),
                base.cache.epoch,
            ));
            for other in self.running.iter().filter(|it| it.result.is_some()) {
                other.crowded.store(true, Relaxed);
                speculation.crowded.store(true, Relaxed);
            }
            let (task, others, base) = (task.clone(), Vec::new(), base.clone());
            let (own, crowded) = (speculation.merged.clone(), speculation.crowded.clone());
            let spent = Default::default();
            let candidate =
                Candidate { task, others, spec, base, before, own, stop, crowded, spent };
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
