//! What iop-agent has written into the workspace. Anything else that changed there is drift.

use std::collections::BTreeMap;

use iop_overlay::{Hash, Operation, RepoPath, Result};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::rows::Rows;
use crate::task::TaskKey;

/// One landing. It is also the tag of its journal, so that recovery can record it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LandingRecord {
    /// Counts from 1, once it is recorded.
    #[serde(default)]
    pub number: u64,
    /// Makes recording it twice harmless.
    pub nonce: String,
    pub task: TaskKey,
    /// What was written: from the workspace as it was to the candidate.
    pub change_set: Hash,
    /// Sorted: where the workspace held the new version already. Those edits are the user's.
    #[serde(default)]
    pub skipped: Vec<RepoPath>,
    /// It took the task's earlier landing back.
    pub undo: bool,
    /// The landing whose work the user had taken out, and which this one makes again.
    #[serde(default)]
    pub replaces: Option<u64>,
    /// The commit that HEAD was at, in each repository that was written.
    pub heads: BTreeMap<String, Option<String>>,
    pub time: u64,
}

impl LandingRecord {
    /// The tag of the journal that these land under: one record, or a batch's in order.
    pub fn tag(records: &[Self]) -> Result<String> {
        let lines = records.iter().map(serde_json::to_string);
        Ok(lines.collect::<Result<Vec<_>, _>>()?.join("\n"))
    }

    pub fn in_tag(tag: &str) -> Result<Vec<Self>> {
        Ok(serde_json::Deserializer::from_str(tag).into_iter().collect::<Result<_, _>>()?)
    }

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
    pub fn record(&self, landed: &LandingRecord, operations: &[Operation]) -> Result<bool> {
        let (json, operations) =
            (serde_json::to_string(landed)?, serde_json::to_string(operations)?);
        landed.replaces.map(|number| self.forget_landing(number)).transpose()?;
        let sql =
            "INSERT OR IGNORE INTO landings (nonce, task, json, operations) VALUES (?, ?, ?, ?)";
        Ok(self.execute(sql, [&landed.nonce, landed.task.as_str(), &json, &operations])? > 0)
    }

    pub fn last_landing(&self) -> Result<u64> {
        Ok(self.number("SELECT seq FROM sqlite_sequence WHERE name = 'landings'", [])?.unwrap_or(0))
    }

    /// The landings after a given one, in order.
    pub fn landings(&self, after: u64) -> Result<Vec<LandingRecord>> {
        self.all(&format!("{LANDED} WHERE number > ? ORDER BY number"), [after as i64])
    }

    pub fn landings_of(&self, task: &TaskKey) -> Result<Vec<LandingRecord>> {
        self.all(&format!("{LANDED} WHERE task = ? ORDER BY number"), [task.as_str()])
    }

    pub fn standing(&self, task: &TaskKey) -> Result<Vec<LandingRecord>> {
        Ok(LandingRecord::standing(self.landings_of(task)?))
    }

    pub fn operations(&self, landed: &LandingRecord) -> Result<Vec<Operation>> {
        let sql = "SELECT operations FROM landings WHERE number = ?";
        Ok(self.all(sql, params![landed.number as i64])?.pop().unwrap_or_default())
    }

    /// The landings after a given one that wrote a path, in order.
    pub fn writes_to(&self, at: &RepoPath, after: u64) -> Result<Vec<(LandingRecord, Operation)>> {
        let sql = format!("{LANDED} WHERE number > ? AND instr(operations, ?) ORDER BY number");
        let mut writes = Vec::new();
        // An operation's own fields follow those of its path, in the same object.
        let place = serde_json::to_string(at)?;
        for landed in self.all(&sql, params![after as i64, place.trim_end_matches('}')])? {
            let operation = self.operations(&landed)?.into_iter().find(|it| it.at == *at);
            writes.extend(operation.map(|operation| (landed, operation)));
        }
        Ok(writes)
    }

    pub fn first_operation(&self, landed: &LandingRecord) -> Result<Option<Operation>> {
        let sql = "SELECT coalesce(operations -> 0, 'null') FROM landings WHERE number = ?";
        Ok(self.all(sql, [landed.number as i64])?.pop().flatten())
    }

    pub fn forget_landing(&self, number: u64) -> Result<()> {
        self.execute("DELETE FROM landings WHERE number = ?", [number as i64]).map(drop)
    }
}
