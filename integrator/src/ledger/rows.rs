//! The ledger within one transaction, and the queries that all its tables share.

use std::cell::RefCell;

use iop_overlay::{Context, Error, RepoPath, Result};
use rusqlite::{Connection, OptionalExtension, Params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::task::Task;

pub struct Rows<'a> {
    pub(super) connection: &'a Connection,
    /// Each task as its latest event left it, to announce once the transaction is committed.
    pub(super) changed: RefCell<Vec<Task>>,
    /// Those of them that have come to need the user.
    pub(super) calling: RefCell<Vec<Task>>,
}

pub(super) fn cannot_write(error: rusqlite::Error) -> Error {
    Error::new(format!("cannot write the ledger: {error}"))
        .hint("see that the state directory's disk has room, then run this again")
}

impl<'a> Rows<'a> {
    pub(super) fn new(connection: &'a Connection) -> Self {
        Self { connection, changed: RefCell::default(), calling: RefCell::default() }
    }

    pub(super) fn execute(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        self.connection.prepare_cached(sql)?.execute(parameters).map_err(cannot_write)
    }

    pub(super) fn number(&self, sql: &str, parameters: impl Params) -> Result<Option<u64>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let found = statement.query_row(parameters, |row| row.get(0)).optional()?;
        Ok(found.flatten().map(|number: i64| number as u64))
    }

    /// The rows of a query whose one column is JSON.
    pub(super) fn all<T: DeserializeOwned>(
        &self,
        sql: &str,
        parameters: impl Params,
    ) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let rows = statement.query_map(parameters, |row| row.get::<_, String>(0))?;
        rows.map(|json| serde_json::from_str(&json?).context(|| "cannot read the ledger")).collect()
    }

    pub fn setting<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        Ok(self.all("SELECT json FROM settings WHERE name = ?", [name])?.pop().unwrap_or_default())
    }

    pub fn set(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string(value)?;
        self.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", [name, &json]).map(drop)
    }

    pub fn is_paused(&self) -> Result<bool> {
        self.setting("paused")
    }

    /// The files that the queue waits for the user's word on.
    pub fn unreconciled(&self) -> Result<Vec<RepoPath>> {
        self.setting("unreconciled")
    }
}
