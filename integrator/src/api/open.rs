//! Opening a workspace's state.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use iop_overlay::{Result, State};

use super::agents::AgentApi;
use super::checkpoints::CheckpointApi;
use super::queue::QueueApi;
use super::reports::ReportApi;
use super::runs::RunApi;
use super::tasks::TaskApi;
use crate::host::Host;
use crate::ledger::{Ledger, Survive};
use crate::lock::Lock;
use crate::observer::Observer;
use crate::resources::Resources;
use crate::settings::{PlanReader, Preferences, Rulebook};
use crate::storage::{SharedLock, Storage};
use crate::task::TaskEvent;
use crate::views;
use crate::workspace_lock::{SettledLanding, WorkspaceLock};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OpenMode {
    /// Makes the state if there is none.
    Create,
    /// Without state, there are no tasks.
    Change,
    /// As `Change`, and leaves every view as it is.
    Report,
    /// From inside a task, where the state cannot be written.
    ReadOnly,
}

pub struct OpenOptions {
    pub mode: OpenMode,
    pub observer: Arc<Observer>,
    pub plans: Box<dyn PlanReader>,
    pub preferences: Preferences,
    /// A program that calls the guard's helper first thing.
    pub program: PathBuf,
}

pub struct Api {
    res: Resources,
    /// The landing that opening found interrupted.
    pub recovered: Option<SettledLanding>,
}

impl Api {
    /// Also settles an interrupted landing, so that nobody reports on half of one. It waits for no
    /// other command, since whoever holds the lock has done that.
    pub fn open(root: &Path, state: State, options: OpenOptions) -> Result<Self> {
        let OpenOptions { mode, observer, plans, preferences, program } = options;
        let path = state.dir.join("ledger.sqlite");
        let (exists, read_only) =
            (mode == OpenMode::Create || path.exists(), mode == OpenMode::ReadOnly);
        // Inside a task the workspace's path shows the view.
        let orphaned = !read_only && !state.belongs_to(root);
        let ledger = if exists && read_only {
            Ledger::open(&path, true, observer.clone())?
        } else if exists {
            state.create(root)?;
            // SQLite's switch to WAL does not wait for a second creator.
            let _lock = Lock::wait(&state.dir.join("open.lock"))?;
            let ledger = Ledger::open(&path, false, observer.clone())?;
            if !orphaned {
                state.settle_at(root, || follow_move(&ledger, root))?;
            }
            ledger
        } else {
            Ledger::empty(observer.clone())?
        };
        let res = Resources {
            root: root.into(),
            orphaned,
            rate_limits: Default::default(),
            ledger,
            storage: Storage::new(state, exists && !read_only),
            host: Host::new(program, observer.clone()),
            rulebook: Rulebook { reader: plans, preferences, read: Default::default() },
            observer,
        };
        let mut recovered = None;
        if res.storage.writable && !Lock::is_held(&res.storage.lock_path(SharedLock::Workspace)) {
            recovered = WorkspaceLock::take(&res)?.recovered;
        }
        if res.storage.writable && mode != OpenMode::Report {
            views::repair(&res)?;
        }
        if !read_only && !orphaned {
            name_orphans(&res);
        }
        Ok(Self { res, recovered })
    }

    /// Starting and resuming runs.
    pub fn runs(&self) -> RunApi<'_> {
        RunApi(&self.res)
    }

    /// What can be done to one task.
    pub fn tasks(&self) -> TaskApi<'_> {
        TaskApi(&self.res)
    }

    /// A task's checkpoints, and forks.
    pub fn checkpoints(&self) -> CheckpointApi<'_> {
        CheckpointApi(&self.res)
    }

    /// Talking to a task's agent.
    pub fn agents(&self) -> AgentApi<'_> {
        AgentApi(&self.res)
    }

    /// Landing, and the user's hand on the queue.
    pub fn queue(&self) -> QueueApi<'_> {
        QueueApi(&self.res)
    }

    /// Reading.
    pub fn reports(&self) -> ReportApi<'_> {
        ReportApi(&self.res)
    }

    pub fn root(&self) -> &Path {
        &self.res.root
    }

    pub fn state(&self) -> &State {
        &self.res.storage.state
    }

    /// Once set, commands are stopped and no more are started.
    pub fn stop_flag(&self) -> &Arc<AtomicBool> {
        &self.res.host.stop
    }

    /// For a plan that has settings of its own.
    pub fn prefer(&mut self, preferences: Preferences) {
        self.res.rulebook.preferences = preferences;
    }
}

/// Tells every task where its workspace now is.
fn follow_move(ledger: &Ledger, root: &Path) -> Result<()> {
    ledger.write(Survive::PowerCut, |rows| {
        let last = rows.last_run()?;
        for task in rows.tasks()? {
            let scope = task.scope().moved_to(root);
            let options = iop_overlay::pin::Options { scope, ..task.options.clone() };
            rows.append(&task.key, TaskEvent::Repinned(options.into()))?;
        }
        // That is no news of finished tasks.
        if last.number == 0 { Ok(()) } else { rows.enter_run(&rows.run(last.number)?) }
    })
}

/// Names the unlanded work of working trees that were at this path before.
fn name_orphans(res: &Resources) {
    for state in res.storage.state.predecessors_at(&res.root) {
        let ledger = Ledger::open(&state.dir.join("ledger.sqlite"), false, res.observer.clone());
        let tasks = ledger.and_then(|it| it.read(|rows| rows.current(Default::default())));
        let mut tasks = tasks.unwrap_or_default();
        tasks.retain(|it| it.has_newer_edits() || !it.is_finished() && it.dispatched.is_some());
        if !tasks.is_empty() {
            let ids = crate::task::some_of(&tasks.iter().map(|it| it.id()).collect::<Vec<_>>());
            res.observer.notice(format!(
                "an earlier working tree at this path left unlanded work, which is kept: {ids}; \
                 `iop-agent -C {} task diff ID` prints it, and `task discard` there drops it",
                state.dir.display()
            ));
        }
    }
}
