//! Tasks, their events, and the queue.

use iop_overlay::{Error, Fault, Result, pin};
use rusqlite::params;

use super::rows::Rows;
use super::runs::LastRun;
use crate::spec::{Overrides, Spec};
use crate::task::{
    Moment, NewTask, Task, TaskEvent, TaskKey, TaskState, TimelineEntry, TryOf, now,
};

fn no_task(name: &str) -> Error {
    Error::of(Fault::NotFound, format!("there is no task {name:?}"))
        .hint("`iop-agent status --all` lists the tasks")
}

impl Rows<'_> {
    pub fn find(&self, key: &TaskKey) -> Result<Option<Task>> {
        Ok(self.all("SELECT json FROM tasks WHERE key = ?", [key.as_str()])?.pop())
    }

    pub fn task(&self, key: &TaskKey) -> Result<Task> {
        self.find(key)?.ok_or_else(|| no_task(&key.id()))
    }

    pub fn in_run(&self, run: u64, id: &str) -> Result<Option<Task>> {
        let sql = "SELECT json FROM tasks WHERE run = ? AND id = ?";
        Ok(self.all(sql, params![run as i64, id])?.pop())
    }

    /// The tasks of all runs that have this id: the unfinished first, then the newest first.
    pub fn namesakes(&self, id: &str) -> Result<Vec<Task>> {
        self.all("SELECT json FROM tasks WHERE id = ? ORDER BY finished, number DESC", [id])
    }

    /// `RUN/ID` names any task. An id alone means its unfinished task, or else its newest.
    pub fn named(&self, name: &str) -> Result<Task> {
        if let Some((run, id)) = name.split_once('/') {
            let task = run.parse().ok().map(|run| self.in_run(run, id)).transpose()?;
            return task.flatten().ok_or_else(|| no_task(name));
        }
        let tasks = self.namesakes(name)?;
        let unfinished = tasks.iter().rev().filter(|it| !it.is_finished());
        match &unfinished.map(|it| it.full_name()).collect::<Vec<_>>()[..] {
            [] | [_] => tasks.into_iter().next().ok_or_else(|| no_task(name)),
            names => {
                Err(Error::of(Fault::Ambiguous, format!("{name} is unfinished in several runs"))
                    .hint(format!("say which: {}", names.join(" or "))))
            }
        }
    }

    /// What an id in `after` means: the run's own task, or else an earlier run's.
    pub fn predecessor(&self, run: u64, id: &str) -> Result<TaskKey> {
        Ok(self.in_run(run, id)?.map_or_else(|| self.named(id), Ok)?.key.clone())
    }

    /// The tasks that [`Self::named`] does not give for their id alone.
    pub fn shadowed(&self) -> Result<Vec<TaskKey>> {
        let sql = "SELECT json_quote(key) FROM tasks AS it WHERE EXISTS (SELECT 1 FROM tasks
            WHERE id = it.id AND number != it.number AND (NOT finished OR it.finished AND number > it.number))";
        self.all(sql, [])
    }

    /// In the order that they were added.
    pub fn tasks(&self) -> Result<Vec<Task>> {
        self.all("SELECT json FROM tasks ORDER BY number", [])
    }

    pub fn tasks_of(&self, run: u64) -> Result<Vec<Task>> {
        self.all("SELECT json FROM tasks WHERE run = ? ORDER BY number", [run as i64])
    }

    pub fn unfinished(&self) -> Result<Vec<Task>> {
        self.all("SELECT json FROM tasks WHERE finished = 0 ORDER BY number", [])
    }

    pub fn with_checkpoints(&self) -> Result<Vec<Task>> {
        self.all("SELECT json FROM tasks WHERE json_array_length(json, '$.checkpoints') > 0", [])
    }

    /// Counts the events of all tasks, so it grows with every change to one.
    pub fn version(&self) -> Result<u64> {
        Ok(self.number("SELECT seq FROM sqlite_sequence WHERE name = 'events'", [])?.unwrap_or(0))
    }

    pub fn changed_since(&self, version: u64) -> Result<Vec<Task>> {
        self.all("SELECT json FROM tasks WHERE version > ?", [version as i64])
    }

    /// The tasks that are unfinished or hold newer edits, belong to the last run, or have changed
    /// since that began.
    pub fn current(&self, last: LastRun) -> Result<Vec<Task>> {
        let sql = "SELECT json FROM tasks
            WHERE finished = 0 OR finished = 1 AND state = 'edited' OR run = ? OR version > ?";
        self.all(sql, [last.number as i64, last.version as i64])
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
    pub fn dependents(&self, predecessor: &TaskKey) -> Result<Vec<Task>> {
        let sql = "SELECT json FROM awaited JOIN tasks ON key = task WHERE predecessor = ?
            ORDER BY number";
        self.all(sql, [predecessor.as_str()])
    }

    pub fn predecessors(&self, task: &Task) -> Result<Vec<Task>> {
        task.predecessors.iter().map(|key| self.task(key)).collect()
    }

    pub fn unlanded_predecessors(&self, task: &Task) -> Result<Vec<Task>> {
        Ok(self.predecessors(task)?.into_iter().filter(|it| !it.has_landed()).collect())
    }

    /// Whether a task was made on predecessors' work that has not landed, as a shard's can be.
    pub fn is_early(&self, task: &Task) -> Result<bool> {
        Ok(task.inherited.is_some() && !self.unlanded_predecessors(task)?.is_empty())
    }

    /// The waiting tasks whose predecessors have all landed, in plan order.
    pub fn ready(&self) -> Result<Vec<Task>> {
        self.all(
            "SELECT json FROM tasks WHERE finished = 0 AND state = 'ready' ORDER BY number",
            [],
        )
    }

    pub fn timeline(&self, key: &TaskKey) -> Result<Vec<TimelineEntry>> {
        self.all("SELECT json_set(json, '$.version', version) FROM events WHERE task = ? ORDER BY version", [key.as_str()])
    }

    /// The key that a task has in a run, or will get there.
    pub fn key_in(&self, run: u64, id: &str) -> Result<TaskKey> {
        let sql = "SELECT json_quote(key) FROM tasks WHERE run = ? AND id = ?";
        if let Some(key) = self.all(sql, params![run as i64, id])?.pop() {
            return Ok(key);
        }
        let plain = (!id.contains('+')).then(|| TaskKey::new(id));
        // A task that another run has adopted keeps the key that it got in this one.
        let tagged = (0..).map(|more| TaskKey::tagged(&format!("{run}{}", "x".repeat(more)), id));
        for key in plain.into_iter().chain(tagged) {
            if self.number("SELECT number FROM tasks WHERE key = ?", [key.as_str()])?.is_none() {
                return Ok(key);
            }
        }
        unreachable!("there is no end of tags")
    }

    /// Adds a waiting try of a task.
    pub fn add_try(&self, of: &Task, number: u32, spec: Spec) -> Result<Task> {
        let new = NewTask {
            key: self.key_in(of.run, &spec.id)?,
            number: self.next_number()?,
            run: of.run,
            spec,
            overrides: of.overrides.clone(),
            predecessors: Vec::new(),
            options: of.options.clone(),
            try_of: Some(TryOf { task: of.key.clone(), number }),
        };
        self.begin(TaskEvent::Added(new.into()))
    }

    fn next_number(&self) -> Result<u64> {
        Ok(self.number("SELECT max(number) FROM tasks", [])?.unwrap_or(0) + 1)
    }

    /// The waiting tasks that are stacked on one that may have frozen work.
    pub fn stackable(&self) -> Result<Vec<Task>> {
        let sql = "SELECT it.json FROM tasks AS it JOIN tasks AS below ON below.key = it.anchor
            WHERE it.anchor NOT NULL AND it.finished = 0 AND it.state = 'waiting'
            AND below.state IN ('reviewing', 'queued', 'verifying') ORDER BY it.number";
        self.all(sql, [])
    }

    /// Whether a task has been blocked or discarded.
    pub fn is_halted(&self, key: &TaskKey) -> Result<bool> {
        let sql = "SELECT 1 FROM tasks WHERE key = ? AND state IN ('blocked', 'discarded')";
        Ok(self.number(sql, [key.as_str()])?.is_some())
    }

    /// Adds a waiting task to a run.
    pub fn add(
        &self,
        run: u64,
        spec: Spec,
        overrides: &Overrides,
        predecessors: Vec<TaskKey>,
        options: &pin::Options,
    ) -> Result<Task> {
        let number = self.next_number()?;
        let (key, spec) = (self.key_in(run, &spec.id)?, overrides.lay_over(spec));
        let (overrides, options) = (overrides.clone(), options.clone());
        let new =
            NewTask { key, number, run, spec, overrides, predecessors, options, try_of: None };
        self.begin(TaskEvent::Added(new.into()))
    }

    pub(super) fn begin(&self, event: TaskEvent) -> Result<Task> {
        let moment = self.moment()?;
        let task = Task::begin(&event, moment)?;
        self.follow_up(self.store(task, TimelineEntry { version: 0, moment, event })?)
    }

    /// Applies an event and stores it, unless the task refuses it. What that means for the tasks
    /// that stand on it or try for it is stored in the same transaction.
    pub fn append(&self, key: &TaskKey, event: TaskEvent) -> Result<Task> {
        self.follow_up(self.append_alone(&self.task(key)?, event)?)
    }

    fn append_alone(&self, task: &Task, event: TaskEvent) -> Result<Task> {
        let moment = self.moment()?;
        let after = task.apply(&event, moment)?;
        if crate::alert::calls_user(task, &event, &after) {
            self.calling.borrow_mut().push(after.clone());
        }
        self.store(after, TimelineEntry { version: 0, moment, event })
    }

    fn follow_up(&self, mut task: Task) -> Result<Task> {
        let settle = |task: &mut Task, anchor: &Task| -> Result<bool> {
            let mut changed = false;
            while let Some(event) = task.consequence(anchor) {
                (*task, changed) = (self.append_alone(task, event)?, true);
            }
            Ok(changed)
        };
        if let Some(anchor) = task.anchor().map(|key| self.find(key)).transpose()?.flatten() {
            settle(&mut task, &anchor)?;
        }
        // A queue of its own, since a stack may be as deep as the plan is long.
        let mut changed = std::collections::VecDeque::from([task.clone()]);
        while let Some(anchor) = changed.pop_front() {
            let sql = "SELECT json FROM tasks INDEXED BY tasks_by_anchor
                WHERE anchor = ? AND finished = 0 ORDER BY number";
            for mut other in self.all::<Task>(sql, [anchor.key.as_str()])? {
                if settle(&mut other, &anchor)? {
                    changed.push_back(other);
                }
            }
        }
        Ok(task)
    }

    fn moment(&self) -> Result<Moment> {
        Ok(Moment { time: now(), back: self.setting::<u64>("ordinal")? + 1 })
    }

    fn store(&self, task: Task, entry: TimelineEntry) -> Result<Task> {
        let key = task.key.as_str();
        tracing::debug!(task = key, state = %task.stage(), "{}", entry.event);
        if task.ordinal == Some(entry.moment.back) {
            self.set("ordinal", &entry.moment.back)?;
        }
        let event = serde_json::to_string(&entry)?;
        self.execute("INSERT INTO events (task, json) VALUES (?, ?)", [key, &event])?;
        let version = self.connection.last_insert_rowid();
        let line = task.ordinal.filter(|_| task.is_in_line()).map(|ordinal| ordinal as i64);
        let (state, json) = (self.index(&task)?, serde_json::to_string(&task)?);
        let anchor = task.anchor().map(TaskKey::as_str);
        let (number, run, finished) = (task.number as i64, task.run as i64, task.is_finished());
        self.execute(
            "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?10, ?9) ON CONFLICT (number)
                DO UPDATE SET run = ?3, state = ?5, finished = ?6, line = ?7, version = ?8, json = ?9,
                anchor = ?10",
            params![number, key, run, task.id(), state, finished, line, version, json, anchor],
        )?;
        if task.has_landed() {
            self.execute(
                "UPDATE tasks SET state = 'ready'
                    WHERE key IN (SELECT task FROM awaited WHERE predecessor = ?1)
                    AND NOT EXISTS (SELECT 1 FROM awaited WHERE task = key AND predecessor != ?1)",
                [key],
            )?;
            self.execute("DELETE FROM awaited WHERE predecessor = ?", [key])?;
        }
        // Tidying up after an earlier run's task is no news, and its id may be another's by now.
        if !matches!(
            entry.event,
            TaskEvent::Kept { .. } | TaskEvent::Shed { .. } | TaskEvent::CheckpointsDropped
        ) {
            self.changed.borrow_mut().push(task.clone());
        }
        Ok(task)
    }

    /// Notes what a task waits for, and returns the state that it is searched by.
    fn index(&self, task: &Task) -> Result<String> {
        let key = task.key.as_str();
        self.execute("DELETE FROM awaited WHERE task = ?", [key])?;
        if task.has_newer_edits() {
            return Ok("edited".into());
        } else if task.state == TaskState::Waiting {
            let sql = "INSERT OR IGNORE INTO awaited SELECT ?1, ?2 WHERE NOT EXISTS
                (SELECT 1 FROM tasks WHERE key = ?2 AND state IN ('landed', 'edited'))";
            let awaited = task.predecessors.iter().map(|it| self.execute(sql, [key, it.as_str()]));
            if awaited.sum::<Result<usize>>()? == 0 {
                return Ok("ready".into());
            }
        }
        Ok(task.stage().to_string())
    }
}
