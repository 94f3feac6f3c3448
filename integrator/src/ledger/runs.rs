//! Runs, and which was the last.

use iop_overlay::{Error, Result};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::rows::Rows;
use crate::run::{Origin, Run};

/// The run that was last started or resumed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct LastRun {
    pub number: u64,
    /// The ledger's version just then.
    pub version: u64,
}

impl Rows<'_> {
    pub fn run(&self, number: u64) -> Result<Run> {
        let run = self.all("SELECT json FROM runs WHERE number = ?", [number as i64])?.pop();
        run.ok_or_else(|| Error::new(format!("the ledger lacks run {number}")))
    }

    pub fn newest_run(&self, origin: &Origin) -> Result<Option<Run>> {
        let sql = "SELECT json FROM runs WHERE origin = ? ORDER BY number DESC LIMIT 1";
        Ok(self.all(sql, [serde_json::to_string(origin)?])?.pop())
    }

    /// The run that would come next. It is not stored yet.
    pub fn next_run(&self, origin: Origin) -> Result<Run> {
        let number = self.number("SELECT max(number) FROM runs", [])?.unwrap_or(0) + 1;
        Ok(Run { number, origin, landing: self.last_landing()?, given: Vec::new() })
    }

    /// Stores a run, as the last one.
    pub fn enter_run(&self, run: &Run) -> Result<()> {
        let (origin, json) = (serde_json::to_string(&run.origin)?, serde_json::to_string(run)?);
        let sql = "INSERT OR REPLACE INTO runs VALUES (?, ?, ?)";
        self.execute(sql, params![run.number as i64, origin, json])?;
        self.set("last run", &LastRun { number: run.number, version: self.version()? })
    }

    pub fn last_run(&self) -> Result<LastRun> {
        self.setting("last run")
    }

    pub fn is_run_finished(&self, number: u64) -> Result<bool> {
        let sql = "SELECT number FROM tasks WHERE run = ? AND finished = 0 LIMIT 1";
        Ok(self.number(sql, [number as i64])?.is_none())
    }
}
