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

use super::Card;
use super::card::revision_of;
use super::verify::{Candidate, Verified, fingerprint};
use crate::history::Merged;
use crate::history::{History, Sides};
use crate::operations;
use crate::spec::Check;
use crate::task::{Pin, Task};
use crate::workspace::Workspace;

/// How often the queue is looked at for newcomers while a verify runs.
const TICK: Duration = Duration::from_millis(50);

struct Flight {
    ordinal: u64,
    /// What this task would write: nothing, if it is expected to be blocked.
    merged: Merged,
    /// The tree and the checks, if they are being run.
    subject: Option<(Hash, Vec<Check>)>,
    result: Option<Receiver<Result<Verified>>>,
    stop: Arc<AtomicBool>,
    crowded: Arc<AtomicBool>,
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        // Waiting keeps the number of candidates within the number of jobs.
        self.result.take().map(|result| result.recv());
    }
}

pub struct Flights<'scope, 'env> {
    workspace: &'env Workspace,
    threads: &'scope Scope<'scope, 'env>,
    jobs: usize,
    /// In queue order, from the head on.
    flights: VecDeque<Flight>,
}

impl<'scope, 'env> Flights<'scope, 'env> {
    pub fn new(
        workspace: &'env Workspace,
        threads: &'scope Scope<'scope, 'env>,
        jobs: usize,
    ) -> Self {
        Self { workspace, threads, jobs, flights: VecDeque::new() }
    }

    /// Verifies the head's card. `prepare` gives a later task the checks that it would land by.
    pub fn verify(
        &mut self,
        card: &Card,
        present: &(Pin, Arc<Snapshot>),
        prepare: &dyn Fn(&mut Task),
    ) -> Result<Verified> {
        let ordinal = card.task.ordinal.unwrap_or(0);
        self.flights.retain(|flight| flight.ordinal >= ordinal);
        let subject =
            Some((fingerprint(&present.1, card.operations())?, card.task.spec.checks.clone()));
        if self.flights.front().is_none_or(|it| it.ordinal != ordinal || it.subject != subject) {
            self.abandon();
            self.start(&card.task, card.merged.clone(), present)?;
        }
        let mut guessing = !card.undo;
        loop {
            // A guess that cannot be made is only a chance lost: its error comes again in its turn.
            guessing = guessing && self.look_ahead(&card.task, present, prepare).is_ok();
            let result = match self.flights[0].result.as_ref().map(|it| it.recv_timeout(TICK)) {
                Some(Ok(result)) => result,
                Some(Err(RecvTimeoutError::Timeout)) => continue,
                _ => Err(Error::new("the verification ended without a result")),
            };
            let crowded = self.flights.pop_front().is_some_and(|it| it.crowded.load(Relaxed));
            if matches!(result, Ok(Verified::Passed)) {
                return result;
            }
            self.abandon();
            if !crowded || matches!(result, Ok(Verified::Stopped)) {
                return result;
            }
            guessing = false;
            self.start(&card.task, card.merged.clone(), present)?;
        }
    }

    pub fn abandon(&mut self) {
        self.flights.iter().for_each(|flight| flight.stop.store(true, Relaxed));
        self.flights.clear();
    }

    fn look_ahead(
        &mut self,
        head: &Task,
        present: &(Pin, Arc<Snapshot>),
        prepare: &dyn Fn(&mut Task),
    ) -> Result<()> {
        while self.flights.len() < self.jobs {
            let last = self.flights.back().map_or(0, |flight| flight.ordinal);
            let next = self.workspace.ledger.read(|rows| rows.line(last, 1))?.pop();
            let Some(mut task) =
                next.filter(|it| it.state.is_queued() && it.options == head.options)
            else {
                break;
            };
            prepare(&mut task);
            let merged = self.predict(&task, &present.1)?;
            self.start(&task, merged, present)?;
        }
        Ok(())
    }

    /// What a task would write if all before it landed.
    fn predict(&self, task: &Task, present: &Snapshot) -> Result<Merged> {
        let (revision, before) = (revision_of(task)?, self.before());
        let mut history = History::between(self.workspace, revision.base, revision.seen)?;
        history.catch_up()?;
        history.assume(&before.operations);
        let change_set = self.workspace.change_set(revision.change_set)?;
        let prior = self.workspace.prior_of(task)?;
        let mut sides =
            Sides::new(&history, &change_set.operations, &change_set).on(prior.as_ref());
        sides.assumed.push(&before);
        let merged = sides.merge(task.id())?;
        let fits = merged.operations.iter().all(|operation| {
            let earlier = operations::find(&before.operations, &operation.at);
            earlier.map_or_else(|| present.version(&operation.at), |it| it.new) == operation.old
        });
        Ok(if fits && merged.conflicts.is_empty() { merged } else { Merged::default() })
    }

    fn before(&self) -> Merged {
        let mut before = Merged::default();
        self.flights.iter().for_each(|flight| before.then(&flight.merged));
        before
    }

    fn start(&mut self, task: &Task, merged: Merged, present: &(Pin, Arc<Snapshot>)) -> Result<()> {
        let (ordinal, stop) = (task.ordinal.unwrap_or(0), Arc::<AtomicBool>::default());
        let (subject, result, crowded) = Default::default();
        let mut flight = Flight { ordinal, merged, subject, result, stop: stop.clone(), crowded };
        if !flight.merged.operations.is_empty() && !task.spec.checks.is_empty() {
            let before = self.before();
            let mut after = before.clone();
            after.then(&flight.merged);
            flight.subject =
                Some((fingerprint(&present.1, &after.operations)?, task.spec.checks.clone()));
            for other in self.flights.iter().filter(|it| it.result.is_some()) {
                other.crowded.store(true, Relaxed);
                flight.crowded.store(true, Relaxed);
            }
            let (task, present, crowded) = (task.clone(), present.clone(), flight.crowded.clone());
            let candidate = Candidate { task, present, before, after, stop, crowded };
            let (workspace, (sender, receiver)) = (self.workspace, channel());
            self.threads.spawn(move || sender.send(workspace.verify(&candidate)));
            flight.result = Some(receiver);
        }
        self.flights.push_back(flight);
        Ok(())
    }
}

impl Drop for Flights<'_, '_> {
    fn drop(&mut self) {
        self.abandon();
    }
}
