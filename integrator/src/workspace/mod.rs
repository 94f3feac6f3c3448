//! A workspace with its state: the handle that every operation starts from.

mod settle;

use std::collections::BTreeSet;
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::Duration;

use iop_guard::Guard;
use iop_overlay::pin::{self, Progress};
use iop_overlay::{ChangeSet, Context, Error, Hash, Result, Snapshot, State, View};
use parking_lot::Mutex;

pub use settle::Settled;

use crate::ledger::{Ledger, Rows, Survive};
use crate::lock::Lock;
use crate::prompt::Templates;
use crate::task::{Pin, Task};

/// What happens, as it happens, for the caller to show.
pub enum Event<'a> {
    Pinning(&'a Arc<Progress>),
    /// `None` if the pin failed.
    Pinned(Option<&'a Snapshot>, Duration),
    Changed(&'a Task),
    /// Something that the user should know, and that stops nothing.
    Notice(&'a str),
}

/// What comes from the present settings, not from a task's dispatch.
#[derive(Debug, Clone, Default)]
pub struct Preferences {
    pub hide: Vec<String>,
    pub templates: Templates,
    /// How long blocked and open work is kept.
    pub retention: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Creates the state if there is none.
    Create,
    /// Without state, there are no tasks.
    Existing,
    /// From inside a task.
    ReadOnly,
}

pub struct Workspace {
    pub root: PathBuf,
    pub state: State,
    pub ledger: Ledger,
    pub preferences: Preferences,
    pub observer: Box<dyn Fn(Event) + Send + Sync>,
    /// Once set, commands are stopped and no more are started.
    pub stop: Arc<AtomicBool>,
    /// Whether the state exists and may be written.
    pub writable: bool,
    /// What each wanted guard comes to on this machine.
    pub(crate) guards: Mutex<Vec<(Guard, Guard)>>,
    pub(crate) cannot_mount: AtomicBool,
    snapshots: Mutex<Vec<Weak<Snapshot>>>,
    noticed: Mutex<BTreeSet<String>>,
}

/// A workspace whose lock is held, and whose last landing is settled.
pub struct Locked<'a> {
    workspace: &'a Workspace,
    /// What recovery found.
    pub recovered: Option<Settled>,
    _lock: Lock,
}

impl Deref for Locked<'_> {
    type Target = Workspace;

    fn deref(&self) -> &Workspace {
        self.workspace
    }
}

impl Workspace {
    pub fn open(root: &Path, state: State, mode: Mode) -> Result<Self> {
        let path = state.dir.join("ledger.sqlite");
        let exists = path.exists();
        let ledger = if exists || mode == Mode::Create {
            state.create(root)?;
            // SQLite's switch to WAL does not wait for a second creator.
            let _lock = (mode != Mode::ReadOnly).then(|| Lock::wait(&state.dir.join("open.lock")));
            Ledger::open(&path, mode == Mode::ReadOnly)?
        } else {
            Ledger::empty()?
        };
        Ok(Self {
            root: root.into(),
            state,
            ledger,
            preferences: Preferences::default(),
            observer: Box::new(|_| {}),
            stop: Arc::default(),
            writable: mode == Mode::Create || (exists && mode == Mode::Existing),
            guards: Mutex::default(),
            cannot_mount: AtomicBool::new(false),
            snapshots: Mutex::default(),
            noticed: Mutex::default(),
        })
    }

    /// Takes the workspace lock, and recovers.
    pub fn lock(&self) -> Result<Locked<'_>> {
        let lock = Lock::wait(&self.state.dir.join("workspace.lock"))?;
        let mut locked = Locked { workspace: self, recovered: None, _lock: lock };
        locked.recovered = locked.recover()?;
        Ok(locked)
    }

    /// What every command does first: settles an interrupted landing and repairs dead mounts. It
    /// waits for nobody, since whoever holds the lock has recovered.
    pub fn mend(&self) -> Result<Option<Settled>> {
        if !self.writable {
            return Ok(None);
        }
        let free = !Lock::is_held(&self.state.dir.join("workspace.lock"));
        let recovered = if free { self.lock()?.recovered } else { None };
        for view in View::all(&self.state)?.iter().filter(|view| view.is_stale()) {
            // A running role repairs its own view, and notices the death by doing so.
            let mended = match view.name.starts_with('.') || self.is_claimed(&view.name) {
                true => continue,
                false => view.ready(),
            };
            self.notice(match mended {
                Ok(()) => format!("mounted the view of {} again: its server had died", view.name),
                Err(error) => error.to_string(),
            });
        }
        Ok(recovered)
    }

    /// Tells the observer, once for each text.
    pub fn notice(&self, text: String) {
        if self.noticed.lock().insert(text.clone()) {
            (self.observer)(Event::Notice(&text));
        }
    }

    pub fn task(&self, id: &str) -> Result<Task> {
        self.ledger.read(|rows| rows.task(id))
    }

    /// Changes one task in one transaction, and returns it as it now is.
    pub fn update(
        &self,
        id: &str,
        survive: Survive,
        change: impl FnOnce(&mut Task, &Rows) -> Result<()>,
    ) -> Result<Task> {
        let task = self.ledger.write(survive, |rows| {
            let mut task = rows.task(id)?;
            change(&mut task, rows)?;
            rows.save(&mut task).map(|()| task)
        })?;
        (self.observer)(Event::Changed(&task));
        Ok(task)
    }

    /// Where a task's log and evidence are.
    pub fn task_dir(&self, id: &str) -> PathBuf {
        self.state.tasks().join(id)
    }

    pub fn log_path(&self, id: &str) -> PathBuf {
        self.task_dir(id).join("log")
    }

    /// The sole right to move a task on. It waits out the processes of a claimant that was killed.
    pub fn claim(&self, id: &str) -> Result<Option<Lock>> {
        let dir = self.task_dir(id);
        fs::create_dir_all(&dir).at("create", &dir)?;
        let claim = Lock::take(&dir.join("claim"))?;
        if claim.is_some() {
            Lock::wait(&dir.join("lease"))?;
        }
        Ok(claim)
    }

    /// The claim on a task that exists, for a command that cannot do without.
    pub fn require_claim(&self, id: &str) -> Result<Lock> {
        self.task(id)?;
        self.claim(id)?.ok_or_else(|| {
            Error::new(format!("another iop-agent is working on {id}"))
                .hint("wait for it with `iop-agent next --wait`, or stop it")
        })
    }

    pub fn is_claimed(&self, id: &str) -> bool {
        Lock::is_held(&self.task_dir(id).join("claim"))
    }

    /// Held by each `run`, so that other commands know to wait for it.
    pub fn announce_scheduling(&self) -> Result<Lock> {
        Lock::share(&self.state.dir.join("run.lock"))
    }

    pub fn is_scheduling(&self) -> bool {
        Lock::is_shared(&self.state.dir.join("run.lock"))
    }

    pub fn snapshot(&self, id: Hash) -> Result<Arc<Snapshot>> {
        let mut open = self.snapshots.lock();
        open.retain(|snapshot| snapshot.strong_count() > 0);
        if let Some(snapshot) = open.iter().filter_map(Weak::upgrade).find(|it| it.id == id) {
            return Ok(snapshot);
        }
        let snapshot = Arc::new(Snapshot::open(&self.state, id)?);
        open.push(Arc::downgrade(&snapshot));
        Ok(snapshot)
    }

    pub fn change_set(&self, hash: Hash) -> Result<ChangeSet> {
        ChangeSet::open(&self.change_set_path(hash))
    }

    pub fn change_set_path(&self, hash: Hash) -> PathBuf {
        ChangeSet::path(&self.state.change_sets(), hash)
    }
}

impl Locked<'_> {
    /// Pins the workspace as it is now. The snapshot is safe from gc while it is held.
    pub fn pin(&self, options: &pin::Options) -> Result<(Pin, Arc<Snapshot>)> {
        self.require_reconciled()?;
        let mut options = options.clone();
        let newly_hidden = self.preferences.hide.iter().filter(|it| !options.hide.contains(it));
        options.hide.extend(newly_hidden.cloned().collect::<Vec<_>>());

        let (progress, started) = (Arc::default(), std::time::Instant::now());
        (self.observer)(Event::Pinning(&progress));
        let pinned = pin::pin(&self.state, &options, &progress);
        (self.observer)(Event::Pinned(pinned.as_ref().ok(), started.elapsed()));
        let snapshot = Arc::new(pinned?);
        self.snapshots.lock().push(Arc::downgrade(&snapshot));
        if let Err(error) = self.collect_if_due() {
            self.notice(format!("cannot free old state: {error}"));
        }
        let landing = self.ledger.read(|rows| rows.last_landing())?;
        Ok((Pin { snapshot: snapshot.id, landing }, snapshot))
    }
}
