//! What a task's agent is doing. It changes too often for the ledger, so it is a file.

use std::fs;
use std::path::PathBuf;

use iop_agents::Usage;
use iop_overlay::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::storage::Storage;
use crate::task::{Task, TaskKey};

/// A turn that is under way.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LiveTurn {
    pub activity: String,
    /// The task's usage, with what the ledger does not have yet.
    pub used: Usage,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct AgentStatus {
    pub conversation: Option<String>,
    /// While a turn is under way.
    pub activity: Option<String>,
    pub tokens: u64,
    /// In dollars, where the agent reports it.
    pub cost: Option<f64>,
    pub last_message: Option<String>,
}

impl LiveTurn {
    fn path(storage: &Storage, key: &TaskKey) -> PathBuf {
        storage.task_dir(key).join("turn")
    }

    /// Also one that a killed process left.
    pub fn read(storage: &Storage, key: &TaskKey) -> Option<Self> {
        serde_json::from_slice(&fs::read(Self::path(storage, key)).ok()?).ok()
    }

    pub fn write(&self, storage: &Storage, key: &TaskKey) -> Result<()> {
        let path = Self::path(storage, key);
        let new = path.with_extension("new");
        let written = fs::write(&new, serde_json::to_vec(self)?);
        written.and_then(|()| fs::rename(new, &path)).at("write", &path)
    }

    pub fn remove(storage: &Storage, key: &TaskKey) {
        let _ = fs::remove_file(Self::path(storage, key));
    }
}

impl AgentStatus {
    /// `None` for a task that no agent has worked on.
    pub fn new(task: &Task, live: Option<LiveTurn>) -> Option<Self> {
        let record = &task.agent;
        let used = live.as_ref().map_or(record.used, |it| it.used);
        (live.is_some() || !record.conversations.is_empty() || used.tokens > 0).then(|| Self {
            conversation: record.conversations.last().map(|it| it.id.clone()),
            activity: live.map(|it| it.activity),
            tokens: used.tokens,
            // Sums of floats drift in the last digits.
            cost: used.cost.map(|it| (it * 1e6).round() / 1e6),
            last_message: record.last_message.clone(),
        })
    }

    pub fn read(storage: &Storage, task: &Task) -> Option<Self> {
        let live = task.is_automatic().then(|| LiveTurn::read(storage, &task.key)).flatten();
        Self::new(task, live.filter(|_| storage.is_claimed(&task.key)))
    }
}
