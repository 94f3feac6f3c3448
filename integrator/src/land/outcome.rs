//! What a landing reports.

use std::collections::HashMap;
use std::path::PathBuf;
use std::thread::JoinHandle;

use iop_overlay::{RepoPath, Result, durable, path};
use serde::{Deserialize, Serialize, Serializer};

use super::journal::{JournalEnd, JournalState, LandingJournal};
use super::obstacle::{Choice, Obstacle, ObstacleKind};
use super::plan::PlannedOperation;
use super::slot::LandingSite;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case", tag = "kind", content = "obstacles")]
pub enum Outcome {
    /// Durable, and read back.
    Landed,
    /// At least one obstacle is drift. Nothing of the change set remains.
    Drift(Vec<Obstacle>),
    /// Nothing of the change set remains.
    Failed(Vec<Obstacle>),
    /// It was interrupted, and nothing of it remains but what the user chose to keep. Land again.
    RolledBack,
    /// The rest is rolled back, and some items wait for [`super::reconcile`].
    ReconcileRequired,
}

impl Outcome {
    fn stopped_by(obstacles: Vec<Obstacle>) -> Self {
        if obstacles.is_empty() {
            Self::RolledBack
        } else if obstacles.iter().any(|obstacle| obstacle.kind == ObstacleKind::Drift) {
            Self::Drift(obstacles)
        } else {
            Self::Failed(obstacles)
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ItemState {
    /// Not written, or rolled back.
    Pending,
    Landed,
    /// It has an obstacle.
    Failed,
    /// Left as it was found.
    Skipped,
    ReconcileRequired,
}

impl ItemState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Landed => "landed",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::ReconcileRequired => "reconcile-required",
        }
    }
}

/// What became of one operation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Item {
    #[serde(flatten)]
    pub at: RepoPath,
    pub state: ItemState,
    pub note: Option<String>,
    /// Where the user's bytes are that had to leave this path. They are never deleted.
    #[serde(serialize_with = "exact_paths")]
    pub saved: Vec<PathBuf>,
}

fn exact_paths<S: Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|it| path::exact(path::as_bytes(it))))
}

#[derive(Debug, Serialize)]
#[must_use = "record the outcome, then call `finish`"]
pub struct Landing {
    pub tag: String,
    pub outcome: Outcome,
    /// One for each operation, in landing order.
    pub items: Vec<Item>,
    /// The journal's directory, if there is a journal.
    #[serde(skip)]
    dir: Option<PathBuf>,
    /// Flushes the removal of the temporary names while the caller writes its ledger.
    #[serde(skip)]
    pub(super) flushing: Option<JoinHandle<Result<()>>>,
}

impl Landing {
    /// A landing that met obstacles beforehand, or had nothing to write.
    pub(super) fn unwritten(
        tag: &str,
        entries: &[PlannedOperation],
        obstacles: Vec<Obstacle>,
    ) -> Self {
        let outcome =
            if obstacles.is_empty() { Outcome::Landed } else { Outcome::stopped_by(obstacles) };
        let items = items(entries, &outcome);
        Self { tag: tag.into(), outcome, items, dir: None, flushing: None }
    }

    pub(super) fn new(site: &LandingSite, state: &JournalState) -> Result<Self> {
        let outcome = match &state.end {
            Some(JournalEnd::Landed) => Outcome::Landed,
            Some(JournalEnd::RolledBack(obstacles)) => Outcome::stopped_by(obstacles.clone()),
            None => Outcome::ReconcileRequired,
        };
        let mut items = items(&site.header.entries, &outcome);
        let mut set = |index: usize, state, note: &str| {
            (items[index].state, items[index].note) = (state, Some(note.into()));
        };
        for (&index, reason) in state.waiting.iter().flatten() {
            set(index, ItemState::ReconcileRequired, reason);
        }
        for (&index, choice) in &state.decided {
            match choice {
                Choice::Keep => set(index, ItemState::Skipped, "kept as it was found"),
                Choice::Restore => set(index, ItemState::Pending, "restored"),
            }
        }
        for (index, saved) in site.saved()? {
            items[index].saved.push(saved);
        }
        for slot in site.slots().filter(|slot| !state.awaits(slot.index)) {
            items[slot.index].saved.extend(slot.left_aside());
        }
        let (tag, dir) = (site.header.tag.clone(), Some(site.dir.into()));
        Ok(Self { tag, outcome, items, dir, flushing: None })
    }

    /// Removes the journal, unless a file is reconcile-required. JournalRecord the outcome first: until
    /// now, [`super::recover`] gives it again. After a power cut it may give `Landed` once more.
    pub fn finish(self) -> Result<()> {
        if let Some(flushing) = self.flushing {
            flushing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        match (self.dir, self.outcome) {
            (None, _) | (_, Outcome::ReconcileRequired) => Ok(()),
            (Some(dir), Outcome::Landed) => LandingJournal::remove(&dir),
            (Some(dir), _) => LandingJournal::remove(&dir).and_then(|()| durable::sync(&dir)),
        }
    }
}

fn items(entries: &[PlannedOperation], outcome: &Outcome) -> Vec<Item> {
    let reasons: HashMap<_, _> = match outcome {
        Outcome::Drift(obstacles) | Outcome::Failed(obstacles) => {
            obstacles.iter().map(|obstacle| (&obstacle.at, obstacle.reason.as_str())).collect()
        }
        _ => HashMap::new(),
    };
    let item = |entry: &PlannedOperation| {
        let at = &entry.operation.at;
        let (state, note) = match reasons.get(at) {
            Some(&reason) => (ItemState::Failed, Some(reason)),
            None if entry.skipped => (ItemState::Skipped, Some("already the new version")),
            None if *outcome == Outcome::Landed => (ItemState::Landed, None),
            None => (ItemState::Pending, None),
        };
        Item { at: at.clone(), state, note: note.map(String::from), saved: Vec::new() }
    };
    entries.iter().map(item).collect()
}
