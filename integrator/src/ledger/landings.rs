//! What iop-agent has written into the workspace. Anything else that changed there is drift.

use std::collections::BTreeMap;

use iop_overlay::{Hash, Operation, RepoPath, Result};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::Rows;

/// One landing. It is also the tag of its journal, so that recovery can record it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Landed {
    /// Counts from 1, once it is recorded.
    #[serde(default)]
    pub number: u64,
    /// Makes recording it twice harmless.
    pub nonce: String,
    pub task: String,
    /// What was written: from the workspace as it was to the candidate.
    pub change_set: Hash,
    /// Sorted: where the workspace held the new version already. Those edits are the user's.
    #[serde(default)]
    pub skipped: Vec<RepoPath>,
    /// It took the task's earlier landing back.
    pub undo: bool,
    /// The commit that HEAD was at, in each repository that was written.
    pub heads: BTreeMap<String, Option<String>>,
    pub time: u64,
}

impl Landed {
    pub fn has_skipped(&self, at: &RepoPath) -> bool {
        self.skipped.binary_search(at).is_ok()
    }

    /// Of one task's landings in order, those that no undo among them has taken back.
    pub fn standing(landings: Vec<Self>) -> Vec<Self> {
        let mut standing = Vec::new();
        for landed in landings {
            if landed.undo { _ = standing.pop() } else { standing.push(landed) }
        }
        standing
    }
}

const LANDED: &str = "SELECT json_set(json, '$.number', number) FROM landings";

impl Rows<'_> {
    /// Returns whether it is new.
    pub fn record(&self, landed: &Landed, operations: &[Operation]) -> Result<bool> {
        let (json, operations) =
            (serde_json::to_string(landed)?, serde_json::to_string(operations)?);
        let sql =
            "INSERT OR IGNORE INTO landings (nonce, task, json, operations) VALUES (?, ?, ?, ?)";
        Ok(self.execute(sql, [&landed.nonce, &landed.task, &json, &operations])? > 0)
    }

    pub fn last_landing(&self) -> Result<u64> {
        Ok(self.number("SELECT seq FROM sqlite_sequence WHERE name = 'landings'", [])?.unwrap_or(0))
    }

    /// The landings after a given one, in order.
    pub fn landings(&self, after: u64) -> Result<Vec<Landed>> {
        self.all(&format!("{LANDED} WHERE number > ? ORDER BY number"), [after as i64])
    }

    pub fn landings_of(&self, task: &str) -> Result<Vec<Landed>> {
        self.all(&format!("{LANDED} WHERE task = ? ORDER BY number"), [task])
    }

    pub fn standing(&self, task: &str) -> Result<Vec<Landed>> {
        Ok(Landed::standing(self.landings_of(task)?))
    }

    pub fn operations(&self, landed: &Landed) -> Result<Vec<Operation>> {
        let sql = "SELECT operations FROM landings WHERE number = ?";
        Ok(self.all(sql, params![landed.number as i64])?.pop().unwrap_or_default())
    }

    pub fn forget_landing(&self, landed: &Landed) -> Result<()> {
        self.execute("DELETE FROM landings WHERE number = ?", [landed.number as i64]).map(drop)
    }
}
