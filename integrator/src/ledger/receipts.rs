//! What each check said of each tree.

use std::collections::BTreeMap;
use std::path::PathBuf;

use iop_overlay::{Hash, Result};
use serde::{Deserialize, Serialize};

use super::rows::Rows;
use crate::task::TaskKey;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub check: String,
    pub command: String,
    /// Of the whole candidate.
    pub fingerprint: Hash,
    /// The fingerprints of the repositories that the check depends on.
    pub repositories: BTreeMap<String, Hash>,
    /// `None` if it timed out, or its view's server died.
    pub exit_status: Option<i32>,
    pub milliseconds: u64,
    #[serde(with = "iop_overlay::path::os_text")]
    pub log: PathBuf,
    /// It ran without the task's change set, to see whether that is the cause of a failure.
    pub baseline: bool,
}

impl Receipt {
    pub fn passed(&self) -> bool {
        self.exit_status == Some(0)
    }
}

impl Rows<'_> {
    /// `key` stands for the command and all that it depends on.
    pub fn add_receipt(&self, key: Hash, task: &TaskKey, receipt: &Receipt) -> Result<()> {
        let row = [&key.to_string(), task.as_str(), &serde_json::to_string(receipt)?];
        self.execute("INSERT INTO receipts (key, task, json) VALUES (?, ?, ?)", row).map(drop)
    }

    /// The last receipt with this key, if it passed.
    pub fn passed(&self, key: Hash) -> Result<Option<Receipt>> {
        let sql = "SELECT json FROM receipts WHERE key = ? ORDER BY number DESC LIMIT 1";
        Ok(self.all(sql, [key.to_string()])?.pop().filter(Receipt::passed))
    }

    pub fn receipts_of(&self, task: &TaskKey) -> Result<Vec<Receipt>> {
        self.all("SELECT json FROM receipts WHERE task = ? ORDER BY number", [task.as_str()])
    }

    pub fn forget_receipts(&self, task: &TaskKey) -> Result<()> {
        self.execute("DELETE FROM receipts WHERE task = ?", [task.as_str()]).map(drop)
    }
}
