//! Opening the ledger, and its transactions.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use iop_overlay::{Context, Error, Result};
use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::migrate;
use super::rows::{Rows, cannot_write};
use crate::alert::Alert;
use crate::observer::{Observer, Update};
use crate::task::{Task, TaskEvent, TaskKey};

const FORMAT: u32 = 2;

/// A task's events are the truth, and its `json` is what they add up to. In the other tables `json`
/// is the truth. The remaining columns repeat parts of it, to search by.
const TASK_TABLES: &str = "
CREATE TABLE runs (number INTEGER PRIMARY KEY, origin TEXT NOT NULL, json TEXT NOT NULL);
CREATE INDEX runs_by_origin ON runs (origin);
CREATE TABLE tasks (
    number INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, run INTEGER NOT NULL, id TEXT NOT NULL,
    state TEXT NOT NULL, finished INTEGER NOT NULL, line INTEGER UNIQUE, version INTEGER NOT NULL,
    anchor TEXT, json TEXT NOT NULL, UNIQUE (run, id));
CREATE INDEX tasks_by_anchor ON tasks (anchor, state) WHERE anchor NOT NULL;
CREATE INDEX tasks_by_id ON tasks (id);
CREATE INDEX tasks_by_state ON tasks (finished, state);
CREATE INDEX tasks_by_version ON tasks (version);
CREATE TABLE events (
    version INTEGER PRIMARY KEY AUTOINCREMENT, task TEXT NOT NULL, json TEXT NOT NULL);
CREATE INDEX events_by_task ON events (task);
CREATE TABLE awaited (task TEXT NOT NULL, predecessor TEXT NOT NULL, PRIMARY KEY (task, predecessor))
    WITHOUT ROWID;
CREATE INDEX awaited_by_predecessor ON awaited (predecessor);
";
const OTHER_TABLES: &str = "
CREATE TABLE landings (
    number INTEGER PRIMARY KEY AUTOINCREMENT, nonce TEXT NOT NULL UNIQUE, task TEXT NOT NULL,
    json TEXT NOT NULL, operations TEXT NOT NULL);
CREATE INDEX landings_by_task ON landings (task);
CREATE TABLE receipts (number INTEGER PRIMARY KEY, key TEXT NOT NULL, task TEXT NOT NULL, json TEXT NOT NULL);
CREATE INDEX receipts_by_key ON receipts (key);
CREATE INDEX receipts_by_task ON receipts (task);
CREATE TABLE settings (name TEXT PRIMARY KEY, json TEXT NOT NULL) WITHOUT ROWID;
";

pub struct Ledger {
    connection: Mutex<Connection>,
    observer: Arc<Observer>,
}

/// What a write must survive.
#[derive(Clone, Copy, PartialEq)]
pub enum Survive {
    Crash,
    PowerCut,
}

impl Ledger {
    /// Migrates a ledger of an earlier format.
    pub fn open(path: &Path, read_only: bool, observer: Arc<Observer>) -> Result<Self> {
        let flags = if read_only { OpenFlags::SQLITE_OPEN_READ_ONLY } else { OpenFlags::default() };
        let open = || Self::prepare(Connection::open_with_flags(path, flags)?, observer);
        open().at("open the ledger", path)
    }

    /// For reporting on a workspace that has no state yet.
    pub fn empty(observer: Arc<Observer>) -> Result<Self> {
        Self::prepare(Connection::open_in_memory()?, observer)
    }

    fn prepare(mut connection: Connection, observer: Arc<Observer>) -> Result<Self> {
        connection.busy_timeout(Duration::from_secs(60))?;
        // Keeps the write-ahead log, without which a task could not read the read-only state.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 128")?;
        connection.set_prepared_statement_cache_capacity(64);
        let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if format > FORMAT {
            return Err(Error::newer_format("it", format, FORMAT));
        } else if format < FORMAT {
            connection.pragma_update(None, "journal_mode", "WAL")?;
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate);
            let transaction = transaction.map_err(cannot_write)?;
            match format {
                0 => transaction.execute_batch(&[TASK_TABLES, OTHER_TABLES].concat())?,
                _ => migrate::from_format_1(&Rows::new(&transaction), TASK_TABLES)?,
            }
            transaction.pragma_update(None, "user_version", FORMAT)?;
            transaction.commit().map_err(cannot_write)?;
        }
        Ok(Self { connection: Mutex::new(connection), observer })
    }

    pub fn read<T>(&self, read: impl FnOnce(&Rows) -> Result<T>) -> Result<T> {
        let mut connection = self.connection.lock();
        read(&Rows::new(&*connection.transaction()?))
    }

    /// One transaction. The observer then hears of each task that it changed.
    pub fn write<T>(&self, survive: Survive, write: impl FnOnce(&Rows) -> Result<T>) -> Result<T> {
        let mut connection = self.connection.lock();
        let level = if survive == Survive::PowerCut { "FULL" } else { "NORMAL" };
        connection.pragma_update(None, "synchronous", level)?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate);
        let transaction = transaction.map_err(cannot_write)?;
        let rows = Rows::new(&transaction);
        let (result, changed) = (write(&rows)?, rows.changed.into_inner());
        let calling = rows.calling.into_inner();
        transaction.commit().map_err(cannot_write)?;
        drop(connection);
        changed.iter().for_each(|task| self.observer.tell(Update::Changed(task)));
        calling.iter().for_each(|task| self.observer.tell(Update::Alert(Alert::NeedsUser(task))));
        Ok(result)
    }

    pub fn task(&self, key: &TaskKey) -> Result<Task> {
        self.read(|rows| rows.task(key))
    }

    /// Appends one event, and returns the task as it now is.
    pub fn append(&self, key: &TaskKey, survive: Survive, event: TaskEvent) -> Result<Task> {
        self.write(survive, |rows| rows.append(key, event))
    }

    /// As [`Self::append`], for an event that is void if another command has moved the task on.
    pub fn offer(&self, key: &TaskKey, event: TaskEvent) -> Result<Task> {
        self.write(Survive::Crash, |rows| match rows.task(key)? {
            task if task.permits(&event).is_err() => Ok(task),
            _ => rows.append(key, event),
        })
    }
}
