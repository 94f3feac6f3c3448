//! Landing all that can land now.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::ScopedJoinHandle;

use iop_overlay::scope::Access;
use iop_overlay::{Error, Hash, Operation, Result, Snapshot, View};

use super::Card;
use super::card::revision_of;
use super::flights::Flights;
use super::verify::{CANDIDATE, Verified};
use crate::history::History;
use crate::ledger::Survive;
use crate::lock::Lock;
use crate::spec::Drift;
use crate::task::{Blocker, BlockerKind, Resolution, State, Task};
use crate::workspace::{Locked, Workspace};

/// How often a candidate is verified again because a read repository moved meanwhile.
const REVERIFICATIONS: u32 = 3;

/// Why draining ended.
#[derive(Debug, Clone, PartialEq)]
pub enum Drained {
    Empty,
    /// This unfinished task is at the head of the queue.
    HeldBy(String),
    Paused,
    Unreconciled,
    Stopped,
}

pub struct Integrator<'a> {
    pub(super) workspace: &'a Workspace,
    /// Replaces each task's `verify` command.
    pub verify: Option<String>,
    /// How many candidates are verified at once.
    pub jobs: usize,
    /// The tasks that this integrator has landed or blocked.
    pub handled: Vec<String>,
    /// Called after each of those.
    pub notify: Box<dyn Fn() + Send + 'a>,
    /// Kept from one task to the next, since most share their pin.
    history: Option<History<'a>>,
    swept: bool,
}

/// What became of a card.
pub(super) enum Fate {
    Landed,
    Blocked(Blocker),
    /// The queue was paused or stopped, or the task changed, during its verify.
    Undecided,
}

impl Workspace {
    pub(crate) fn queue_lock_path(&self) -> std::path::PathBuf {
        self.state.dir.join("queue.lock")
    }

    /// Whether some command is draining the queue just now.
    pub fn is_draining(&self) -> bool {
        Lock::is_held(&self.queue_lock_path())
    }

    /// Removes the candidates that a killed integrator left. The caller holds the queue lock.
    pub(crate) fn sweep_candidates(&self) -> Result<()> {
        for view in View::all(&self.state)?.iter().filter(|it| it.name.starts_with(CANDIDATE)) {
            // Its check may still be ending. The next sweep gets it then.
            let _ = view.remove();
        }
        Ok(())
    }
}

impl<'a> Integrator<'a> {
    pub fn new(workspace: &'a Workspace, jobs: usize) -> Self {
        let (handled, notify) = (Vec::new(), Box::new(|| {}));
        Self { workspace, verify: None, jobs, handled, notify, history: None, swept: false }
    }

    /// One integrator works at a time. `None` if this one was stopped while it waited.
    pub(super) fn take_turn(&mut self) -> Result<Option<Lock>> {
        let workspace = self.workspace;
        while !workspace.stop.load(Relaxed) {
            if let Some(lock) = Lock::take(&workspace.queue_lock_path())? {
                if !std::mem::replace(&mut self.swept, true) {
                    workspace.sweep_candidates()?;
                }
                return Ok(Some(lock));
            }
            workspace.notice("waiting for another iop-agent, which is integrating".into());
        }
        Ok(None)
    }

    pub fn drain(&mut self) -> Result<Drained> {
        let workspace = self.workspace;
        if !workspace.writable {
            return Ok(Drained::Empty);
        }
        let Some(_turn) = self.take_turn()? else { return Ok(Drained::Stopped) };
        std::thread::scope(|threads| {
            let mut flights = Flights::new(workspace, threads, self.jobs);
            let mut retiring = VecDeque::<ScopedJoinHandle<()>>::new();
            loop {
                let locked = workspace.lock()?;
                let task = match head(&locked)? {
                    Ok(task) => task,
                    Err(drained) => return Ok(drained),
                };
                let id = task.id().to_owned();
                let fate = self.integrate(locked, task, &mut flights);
                match fate.or_else(|error| self.blame(&id, error))? {
                    Fate::Undecided => continue,
                    Fate::Blocked(blocker) => self.block(&id, blocker)?,
                    Fate::Landed => {
                        // An unmount takes longer than a landing, and the next need not wait.
                        if retiring.len() >= self.jobs {
                            retiring.pop_front().map(ScopedJoinHandle::join);
                        }
                        let id = id.clone();
                        retiring.push_back(threads.spawn(move || {
                            if let Err(error) = workspace.retire(&id) {
                                workspace.notice(format!("the view of {id} stays: {error}"));
                            }
                        }));
                    }
                }
                self.handled.push(id);
                (self.notify)();
            }
        })
    }

    /// An error in one task's landing blocks that task alone, once recovery has cleared up.
    fn blame(&mut self, id: &str, error: Error) -> Result<Fate> {
        self.history = None;
        let locked = self.workspace.lock()?;
        if locked.task(id)?.state == State::Landed {
            return Err(error);
        } else if !locked.unreconciled()?.is_empty() {
            return Ok(Fate::Undecided);
        }
        let evidence = error.hint.clone().unwrap_or_default();
        Ok(Fate::Blocked(Blocker { evidence, ..Blocker::new(BlockerKind::Land, error) }))
    }

    fn block(&self, id: &str, blocker: Blocker) -> Result<()> {
        let update = self.workspace.update(id, Survive::Crash, |task, rows| {
            if !task.state.is_queued() {
                return Ok(());
            }
            let resolvable = matches!(blocker.kind, BlockerKind::Conflict | BlockerKind::Verify);
            task.approval.take_if(|_| blocker.kind == BlockerKind::Review);
            task.block(blocker);
            if resolvable
                && task.spec.resolve.is_some()
                && task.resolutions < task.spec.resolve_attempts.max(1)
            {
                task.enter(State::Running);
                task.resolutions += 1;
                (task.resolution, task.ordinal) =
                    (Some(Resolution::Due), Some(rows.take_ordinal()?));
            }
            Ok(())
        });
        update.map(drop)
    }

    pub(super) fn prepare(verify: &Option<String>, task: &mut Task) {
        verify.iter().for_each(|command| task.spec.set_verify(command));
    }

    fn integrate(
        &mut self,
        locked: Locked<'a>,
        mut task: Task,
        flights: &mut Flights,
    ) -> Result<Fate> {
        Self::prepare(&self.verify, &mut task);
        let revision = revision_of(&task)?;
        let pins = (revision.base, revision.seen);
        let mut history = match self.history.take().filter(|history| history.pins == pins) {
            Some(history) => history,
            None => History::between(self.workspace, pins.0, pins.1)?,
        };
        history.catch_up()?;
        let change_set = self.workspace.change_set(revision.change_set)?;
        let card = self.workspace.card_on(&task, &history, &change_set)?;
        let fate = self.carry_out(locked, card, &history, &change_set.operations, flights);
        self.history = Some(history);
        fate
    }

    /// Verifies a card without the workspace lock, then takes the lock again and lands it.
    pub(super) fn carry_out(
        &self,
        mut locked: Locked<'a>,
        mut card: Card,
        history: &History,
        theirs: &[Operation],
        flights: &mut Flights,
    ) -> Result<Fate> {
        let (workspace, id) = (self.workspace, card.task.id().to_owned());
        let verifies = !card.task.spec.checks.is_empty() && !card.operations().is_empty();
        let reads = card.task.scope().repositories.iter().any(|it| it.access == Access::Read);
        let (mut verified, mut rounds) = (None, 0);
        while card.blocker.is_none() {
            let must_look =
                card.task.spec.drift == Drift::Any || verifies && (rounds == 0 || reads);
            if !must_look {
                break;
            }
            let present = locked.pin(&card.task.options)?;
            if rounds == 0 {
                card.compare_all(history, &present.1);
            }
            let read_now = Some(read_fingerprints(&present.1)?);
            if card.blocker.is_some() || !verifies || verified == read_now {
                break;
            } else if rounds > REVERIFICATIONS {
                let summary = "a read repository moves during every verify";
                return Ok(Fate::Blocked(Blocker::new(BlockerKind::Drift, summary)));
            }
            (verified, rounds) = (read_now, rounds + 1);
            let before = self.mark(&id, State::Queued, State::Verifying)?;
            drop(locked);
            let result =
                flights.verify(&card, &present, &|task| Self::prepare(&self.verify, task))?;
            locked = workspace.lock()?;
            let undisturbed =
                workspace.task(&id)? == before && !workspace.ledger.read(|it| it.is_paused())?;
            match result {
                Verified::Passed if undisturbed => card.compare(history, theirs)?,
                Verified::Failed(blocker) if undisturbed => return Ok(Fate::Blocked(blocker)),
                _ => {
                    return self
                        .mark(&id, State::Verifying, State::Queued)
                        .map(|_| Fate::Undecided);
                }
            }
            if !card.undo {
                card.blocker = workspace.voided(&card.task)?.or(card.blocker);
            }
        }
        let blocker = match card.blocker.take() {
            None => locked.land(&card, history.base.fingerprint())?,
            blocker => blocker,
        };
        if blocker.is_none() {
            locked.dispatch_ready()?;
        }
        Ok(blocker.map_or(Fate::Landed, Fate::Blocked))
    }

    fn mark(&self, id: &str, from: State, to: State) -> Result<Task> {
        self.workspace.update(id, Survive::Crash, |task, _| {
            if task.state == from {
                task.enter(to);
            }
            Ok(())
        })
    }
}

/// The task to integrate next, or why there is none.
fn head(locked: &Locked) -> Result<Result<Task, Drained>> {
    if !locked.unreconciled()?.is_empty() {
        return Ok(Err(Drained::Unreconciled));
    } else if locked.stop.load(Relaxed) {
        return Ok(Err(Drained::Stopped));
    }
    locked.dispatch_ready()?;
    while let Some(task) = locked.ledger.read(|rows| rows.head())?
        && task.state.is_queued()
        && locked.ledger.read(|rows| rows.is_early(&task))?
    {
        locked.update(task.id(), Survive::Crash, |task, _| {
            task.enter(State::Waiting);
            task.ordinal = None;
            Ok(())
        })?;
    }
    locked.ledger.read(|rows| {
        Ok(match rows.head()? {
            None => Err(Drained::Empty),
            Some(_) if rows.is_paused()? => Err(Drained::Paused),
            Some(task) if task.state.is_queued() => Ok(task),
            Some(task) => Err(Drained::HeldBy(task.id().into())),
        })
    })
}

fn read_fingerprints(snapshot: &Arc<Snapshot>) -> Result<Vec<Hash>> {
    let read = snapshot.scope().repositories.iter().filter(|it| it.access == Access::Read);
    read.map(|repository| snapshot.fingerprint_after(&repository.root, &[])).collect()
}
