//! Tasks and the queue.

use iop_overlay::{Error, Result};
use rusqlite::params;

use super::Rows;
use crate::task::{State, Task};

impl Rows<'_> {
    pub fn find(&self, id: &str) -> Result<Option<Task>> {
        Ok(self.all("SELECT json FROM tasks WHERE id = ?", [id])?.pop())
    }

    pub fn has(&self, id: &str) -> Result<bool> {
        Ok(self.number("SELECT number FROM tasks WHERE id = ?", [id])?.is_some())
    }

    pub fn delete(&self, id: &str) -> Result<()> {
        self.execute("DELETE FROM tasks WHERE id = ?", [id]).map(drop)
    }

    pub fn task(&self, id: &str) -> Result<Task> {
        self.find(id)?.ok_or_else(|| {
            Error::usage(format!("there is no task {id:?}"))
                .hint("`iop-agent status` lists the tasks")
        })
    }

    /// In the order that they were added.
    pub fn tasks(&self) -> Result<Vec<Task>> {
        self.all("SELECT json FROM tasks ORDER BY number", [])
    }

    pub fn unfinished(&self) -> Result<Vec<Task>> {
        let sql =
            "SELECT json FROM tasks WHERE state NOT IN ('landed', 'discarded') ORDER BY number";
        self.all(sql, [])
    }

    /// The tasks in line behind an ordinal, in order.
    pub fn line(&self, behind: u64, most: u32) -> Result<Vec<Task>> {
        let sql = "SELECT json FROM tasks WHERE line > ? ORDER BY line LIMIT ?";
        self.all(sql, params![behind as i64, most])
    }

    /// The task that all others in line wait for.
    pub fn head(&self) -> Result<Option<Task>> {
        Ok(self.line(0, 1)?.pop())
    }

    /// The waiting tasks that `predecessor` has not landed for yet.
    pub fn dependents(&self, predecessor: &str) -> Result<Vec<Task>> {
        let sql = "SELECT json FROM awaited JOIN tasks ON id = task WHERE predecessor = ? ORDER BY number";
        self.all(sql, [predecessor])
    }

    pub fn unlanded_predecessors(&self, task: &Task) -> Result<Vec<Task>> {
        let mut all = task.spec.after.iter().map(|id| self.task(id)).collect::<Result<Vec<_>>>()?;
        all.retain(|it| it.state != State::Landed);
        Ok(all)
    }

    /// Whether a task was made on predecessors' work that has not landed, as a shard's can be.
    pub fn is_early(&self, task: &Task) -> Result<bool> {
        let sql = "SELECT number FROM tasks WHERE id = ? AND state = 'landed'";
        for id in task.spec.after.iter().filter(|_| task.prior.is_some()) {
            if self.number(sql, [id])?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The waiting tasks that wait for nothing any more, in plan order.
    pub fn ready(&self) -> Result<Vec<Task>> {
        self.all("SELECT json FROM tasks WHERE state = 'ready' ORDER BY number", [])
    }

    /// Adds a task, or replaces the one of its number.
    pub fn save(&self, task: &mut Task) -> Result<()> {
        if task.number == 0 {
            task.number = self.number("SELECT max(number) FROM tasks", [])?.unwrap_or(0) + 1;
        }
        // A deferred task rejoins the queue at the back.
        if task.state.is_queued() && task.ordinal.is_none() {
            task.ordinal = Some(self.take_ordinal()?);
        }
        self.execute("DELETE FROM awaited WHERE task = ?", [task.id()])?;
        let mut state = task.state.to_string();
        if task.state == State::Waiting {
            let sql = "INSERT OR IGNORE INTO awaited SELECT ?1, ?2
                WHERE NOT EXISTS (SELECT 1 FROM tasks WHERE id = ?2 AND state = 'landed')";
            let awaited = task.spec.after.iter().map(|it| self.execute(sql, [task.id(), it]));
            if awaited.sum::<Result<usize>>()? == 0 {
                state = "ready".into();
            }
        }
        let line = task.ordinal.filter(|_| task.is_in_line()).map(|ordinal| ordinal as i64);
        self.execute(
            "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5)
                ON CONFLICT (number) DO UPDATE SET state = ?3, line = ?4, json = ?5",
            params![task.number as i64, task.id(), state, line, serde_json::to_string(task)?],
        )?;
        if task.state == State::Landed {
            self.dependents(task.id())?.iter_mut().try_for_each(|it| self.save(it))?;
        }
        Ok(())
    }
}
