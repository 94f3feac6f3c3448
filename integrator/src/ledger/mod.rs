//! The ledger: tasks, landings and receipts, in SQLite. Commands share state through it.

mod landings;
mod receipts;
mod tasks;

use std::path::Path;
use std::time::Duration;

use iop_overlay::{Context, Error, Result};
use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use landings::Landed;
pub use receipts::Receipt;

const FORMAT: u32 = 1;

/// Each row's `json` is the whole truth. The other columns repeat parts of it, to search by.
const SCHEMA: &str = "
CREATE TABLE tasks (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, state TEXT NOT NULL,
    line INTEGER UNIQUE, json TEXT NOT NULL);
CREATE INDEX tasks_by_state ON tasks (state);
CREATE TABLE awaited (task TEXT NOT NULL, predecessor TEXT NOT NULL, PRIMARY KEY (task, predecessor))
    WITHOUT ROWID;
CREATE INDEX awaited_by_predecessor ON awaited (predecessor);
CREATE TABLE landings (
    number INTEGER PRIMARY KEY AUTOINCREMENT, nonce TEXT NOT NULL UNIQUE, task TEXT NOT NULL,
    json TEXT NOT NULL, operations TEXT NOT NULL);
CREATE INDEX landings_by_task ON landings (task);
CREATE TABLE receipts (number INTEGER PRIMARY KEY, key TEXT NOT NULL, task TEXT NOT NULL, json TEXT NOT NULL);
CREATE INDEX receipts_by_key ON receipts (key);
CREATE INDEX receipts_by_task ON receipts (task);
CREATE TABLE settings (name TEXT PRIMARY KEY, json TEXT NOT NULL) WITHOUT ROWID;
";

pub struct Ledger(Mutex<Connection>);

/// The ledger, within one transaction.
pub struct Rows<'a>(&'a Connection);

/// What a write must survive.
#[derive(Clone, Copy, PartialEq)]
pub enum Survive {
    Crash,
    PowerCut,
}

impl Ledger {
    pub fn open(path: &Path, read_only: bool) -> Result<Self> {
        let flags = if read_only { OpenFlags::SQLITE_OPEN_READ_ONLY } else { OpenFlags::default() };
        let open = || Self::prepare(Connection::open_with_flags(path, flags)?);
        open().at("open the ledger", path)
    }

    /// For reporting on a workspace that has no state yet.
    pub fn empty() -> Result<Self> {
        Self::prepare(Connection::open_in_memory()?)
    }

    fn prepare(connection: Connection) -> Result<Self> {
        connection.busy_timeout(Duration::from_secs(60))?;
        // Keeps the write-ahead log, without which a task could not read the read-only state.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 128")?;
        connection.set_prepared_statement_cache_capacity(64);
        let format =
            |it: &Connection| it.pragma_query_value(None, "user_version", |row| row.get(0));
        match format(&connection)? {
            FORMAT => {}
            0 => {
                connection.pragma_update(None, "journal_mode", "WAL")?;
                let creation = format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT");
                connection.execute_batch(&creation)?;
            }
            newer => return Err(Error::newer_format("it", newer, FORMAT)),
        }
        Ok(Self(Mutex::new(connection)))
    }

    pub fn read<T>(&self, read: impl FnOnce(&Rows) -> Result<T>) -> Result<T> {
        let mut connection = self.0.lock();
        read(&Rows(&*connection.transaction()?))
    }

    pub fn write<T>(&self, survive: Survive, write: impl FnOnce(&Rows) -> Result<T>) -> Result<T> {
        let mut connection = self.0.lock();
        let level = if survive == Survive::PowerCut { "FULL" } else { "NORMAL" };
        connection.pragma_update(None, "synchronous", level)?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate);
        let transaction = transaction.map_err(cannot_write)?;
        let result = write(&Rows(&transaction))?;
        transaction.commit().map_err(cannot_write)?;
        Ok(result)
    }
}

fn cannot_write(error: rusqlite::Error) -> Error {
    Error::new(format!("cannot write the ledger: {error}"))
        .hint("see that the state directory's disk has room, then run this again")
}

impl Rows<'_> {
    fn execute(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        self.0.prepare_cached(sql)?.execute(parameters).map_err(cannot_write)
    }

    fn number(&self, sql: &str, parameters: impl Params) -> Result<Option<u64>> {
        let found =
            self.0.prepare_cached(sql)?.query_row(parameters, |row| row.get(0)).optional()?;
        Ok(found.flatten().map(|number: i64| number as u64))
    }

    /// The rows of a query whose one column is JSON.
    fn all<T: DeserializeOwned>(&self, sql: &str, parameters: impl Params) -> Result<Vec<T>> {
        let mut statement = self.0.prepare_cached(sql)?;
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

    /// The place at the back of the queue.
    pub fn take_ordinal(&self) -> Result<u64> {
        let ordinal = self.setting::<u64>("ordinal")? + 1;
        self.set("ordinal", &ordinal)?;
        Ok(ordinal)
    }
}
