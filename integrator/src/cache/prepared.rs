//! What `prepare` made for each dispatch, and so what a task's new view starts with.

use std::time::Duration;

use iop_overlay::layer::{Checkpoint, CheckpointId};
use iop_overlay::stat::Time;
use iop_overlay::{Hash, Result, Snapshot, View};
use serde::{Deserialize, Serialize};

use super::files::{CachedFiles, WarmStart};
use super::generations::{self, VerifyCache};
use crate::ledger::{Ledger, Rows, Survive};
use crate::resources::Resources;
use crate::task::{Blocker, Task, now};

const PREPARATIONS: &str = "preparations";
/// Among the setups that have passed in a view, `prepare`. No repository has such an id.
pub const PREPARED: &str = "(prepare)";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Preparation {
    pub key: Hash,
    /// That of the tasks' pin.
    pub landing: u64,
    pub ended: Time,
    pub result: Result<Option<CachedFiles>, Blocker>,
}

/// Those that a task still waits for.
fn preparations(rows: &Rows) -> Result<Vec<Preparation>> {
    let mut all: Vec<Preparation> = rows.setting(PREPARATIONS)?;
    if !all.is_empty() {
        let awaited = generations::awaited(rows)?;
        all.retain(|it| awaited.contains(&it.landing));
    }
    Ok(all)
}

/// Whether a task's first view may start on files that were made in another. Installed programs
/// hold the path that they were installed at, so both must show at the workspace's.
fn can_share(res: &Resources, task: &Task) -> Result<bool> {
    let is_plain = task.revision().is_none() && task.inherited.is_none() && task.start.is_none();
    let wants =
        !task.predecessors.is_empty() || task.spec.prepare.is_some() || task.spec.can_skip_setup();
    Ok(is_plain && wants && !task.spec.unguarded && res.host.starts_at_workspace(&task.spec)?)
}

impl Preparation {
    /// The same for all tasks that share one. `None` for a task that has no use for any.
    pub fn key(res: &Resources, task: &Task) -> Result<Option<Hash>> {
        let spec = &task.spec;
        let is_wanted = (spec.prepare.is_some() || spec.can_skip_setup())
            && can_share(res, task)?
            // What is installed there is in no checkpoint.
            && !iop_guard::has_outside_environment(&res.root);
        let commands = (&spec.prepare, &spec.setup, &spec.setup_inputs, &spec.repositories);
        let inputs =
            serde_json::to_vec(&(task.dispatched, task.predecessors.is_empty(), commands))?;
        Ok(is_wanted.then(|| Hash::of(&inputs)))
    }

    pub fn find(ledger: &Ledger, key: Hash) -> Result<Option<Self>> {
        let all: Vec<Self> = ledger.read(|rows| rows.setting(PREPARATIONS))?;
        Ok(all.into_iter().find(|it| it.key == key))
    }

    pub fn save(self, ledger: &Ledger) -> Result<()> {
        ledger.write(Survive::Crash, |rows| {
            let mut kept = preparations(rows)?;
            kept.retain(|it| it.key != self.key);
            kept.push(self);
            rows.set(PREPARATIONS, &kept)
        })
    }

    /// `None` if it failed, or gc has freed its files.
    pub fn start(&self, res: &Resources, snapshot: &Snapshot) -> Option<WarmStart> {
        match self.result.as_ref().ok()? {
            Some(files) => WarmStart::on(&res.storage, files, snapshot),
            None => Some(WarmStart::default()),
        }
    }
}

/// How a task's new view starts.
pub struct TaskStart {
    pub files: WarmStart,
    /// The setups that need not run in it.
    pub passed: Vec<String>,
}

impl TaskStart {
    /// On its preparation, if that is done, and else as [`Self::unprepared`].
    pub fn of(res: &Resources, task: &Task, snapshot: &Snapshot) -> Result<Self> {
        let found = Preparation::key(res, task)?.map(|key| Preparation::find(&res.ledger, key));
        let Some(files) = found.transpose()?.flatten().and_then(|it| it.start(res, snapshot))
        else {
            return Self::unprepared(res, task, snapshot);
        };
        let mut start = Self::on(files, task, snapshot)?;
        start.passed.extend(task.spec.prepare.as_ref().map(|_| PREPARED.into()));
        Ok(start)
    }

    /// A dependent starts on the verify cache.
    pub fn unprepared(res: &Resources, task: &Task, snapshot: &Snapshot) -> Result<Self> {
        let files = match can_share(res, task)? {
            true => VerifyCache::for_dependent(&res.ledger, task, snapshot)?,
            false => None,
        };
        let files = files.and_then(|files| WarmStart::on(&res.storage, &files, snapshot));
        Self::on(files.unwrap_or_default(), task, snapshot)
    }

    /// Readies the view that was made on it. One with no such files stays just as it was pinned.
    pub fn settle(&self, view: &View, snapshot: &Snapshot) -> Result<()> {
        self.files.foundation().grafts.map_or(Ok(()), |_| self.files.settle(view, snapshot, &[]))
    }

    fn on(files: WarmStart, task: &Task, snapshot: &Snapshot) -> Result<Self> {
        let passed =
            Vec::from_iter(files.skips_setup(&task.spec, snapshot, &[])?.then(String::new));
        Ok(Self { files, passed })
    }
}

/// The checkpoints that gc is to keep for views to start on: those younger than `kept_for` that hold
/// nothing which is hidden now. Without the others, views only start colder.
pub fn checkpoints(
    res: &Resources,
    kept_for: Duration,
    hide: &[String],
) -> Result<Vec<CheckpointId>> {
    let mut all = res.ledger.read(generations::files)?;
    all.extend(res.ledger.read(preparations)?.into_iter().filter_map(|it| it.result.ok()?));
    let hides_all = |id: &CheckpointId| {
        let checkpoint = Checkpoint::open(&res.storage.state, *id);
        let snapshot = checkpoint.and_then(|it| res.storage.snapshot(it.snapshot()));
        snapshot.is_ok_and(|it| hide.iter().all(|pattern| it.about.hide.contains(pattern)))
    };
    all.retain(|it| now().saturating_sub(it.made) < kept_for.as_secs());
    Ok(all.iter().map(|it| it.checkpoint).filter(hides_all).collect())
}
