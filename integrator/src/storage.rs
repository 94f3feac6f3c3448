//! The files of the state directory: snapshots, change sets, logs, and the locks between commands.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use iop_overlay::{ChangeSet, Contents, Context, Error, Fault, Hash, Result, Snapshot, State};
use parking_lot::Mutex;

use crate::lock::Lock;
use crate::task::TaskKey;

pub struct Storage {
    pub state: State,
    /// Whether the state exists and may be written.
    pub writable: bool,
    snapshots: Mutex<Vec<Weak<Snapshot>>>,
}

/// The locks that belong to the whole workspace.
#[derive(Clone, Copy)]
pub enum SharedLock {
    /// Held to pin, land or collect.
    Workspace,
    /// Held by the one command that integrates.
    Queue,
    /// Shared by each `run`, so that other commands know to wait for it.
    Scheduling,
    /// Shared from the writing of a change set until the ledger knows of it, to keep gc off it. The
    /// workspace lock does that too.
    ChangeSets,
}

impl Storage {
    pub fn new(state: State, writable: bool) -> Self {
        Self { state, writable, snapshots: Mutex::default() }
    }

    pub fn lock_path(&self, lock: SharedLock) -> PathBuf {
        self.state.dir.join(match lock {
            SharedLock::Workspace => "workspace.lock",
            SharedLock::Queue => "queue.lock",
            SharedLock::Scheduling => "run.lock",
            SharedLock::ChangeSets => "changes.lock",
        })
    }

    /// Where a task's logs and locks are.
    pub fn task_dir(&self, key: &TaskKey) -> PathBuf {
        self.state.tasks().join(key.as_str())
    }

    /// A file in [`Self::task_dir`], which is made if need be.
    pub fn task_file(&self, key: &TaskKey, name: &str) -> Result<PathBuf> {
        let dir = self.task_dir(key);
        fs::create_dir_all(&dir).at("create", &dir).map(|()| dir.join(name))
    }

    pub fn log_path(&self, key: &TaskKey) -> PathBuf {
        self.task_dir(key).join("log")
    }

    /// The sole right to move a task on. It waits out the processes of a claimant that was killed.
    pub fn claim(&self, key: &TaskKey) -> Result<Option<Lock>> {
        let claim = Lock::take(&self.task_file(key, "claim")?)?;
        if claim.is_some() {
            Lock::wait(&self.task_dir(key).join("lease"))?;
        }
        Ok(claim)
    }

    /// The claim, for a command that cannot do without.
    pub fn require_claim(&self, key: &TaskKey) -> Result<Lock> {
        self.claim(key)?.ok_or_else(|| {
            Error::of(Fault::Busy, format!("another iop-agent is working on {key}"))
                .hint("wait for it with `iop-agent next --wait`, or stop it")
        })
    }

    pub fn is_claimed(&self, key: &TaskKey) -> bool {
        Lock::is_held(&self.task_dir(key).join("claim"))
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

    /// Lets [`Self::snapshot`] find one that was pinned just now.
    pub fn share(&self, snapshot: Snapshot) -> Arc<Snapshot> {
        let snapshot = Arc::new(snapshot);
        self.snapshots.lock().push(Arc::downgrade(&snapshot));
        snapshot
    }

    pub fn change_set(&self, hash: Hash) -> Result<ChangeSet> {
        ChangeSet::open(&self.change_set_path(hash))
    }

    /// Stores two change sets as one. The caller holds the workspace lock.
    pub fn composed(&self, earlier: Option<Hash>, later: Hash) -> Result<Hash> {
        let Some(earlier) = earlier else { return Ok(later) };
        let parts = [self.change_set(earlier)?, self.change_set(later)?];
        let mut operations = parts[0].operations.clone();
        crate::operations::compose(&mut operations, &parts[1].operations);
        let contents = |hash| parts[0].locate(hash).or_else(|_| parts[1].locate(hash));
        Ok(ChangeSet::create(&self.state.change_sets(), parts[0].base, operations, &contents)?.hash)
    }

    pub fn change_set_path(&self, hash: Hash) -> PathBuf {
        ChangeSet::path(&self.state.change_sets(), hash)
    }
}
