//! A task's keys, from its defaults to its `Spec`.

use std::collections::HashSet;
use std::time::Duration;

use iop_integrator::paths::Paths;
use iop_integrator::spec::{Review, Spec};
use iop_overlay::Result;

use super::layers;
use super::order::{self, Node};
use super::scope::Scope;
use super::source::{Place, Word};
use super::table::{Entry, Table};

pub const MAX_TASKS: usize = 100_000;

/// The keys that only a task can have.
pub const OWN_KEYS: &[&str] = &["id", "after"];
/// The keys of a task that are also defaults, at the top level.
pub const DEFAULT_KEYS: &[&str] = &[
    "run",
    "prompt",
    "agent",
    "kind",
    "setup",
    "selfcheck",
    "review",
    "verify",
    "verify_timeout",
    "resolve",
    "resolve_attempts",
    "paths",
    "repositories",
    "isolation",
    "guard",
    "drift",
    "allow_other",
    "timeout",
    "attempts",
];

/// Task keys as written. The fields beside `spec` are those that need the whole plan to settle.
#[derive(Clone, Default)]
pub struct Draft<'a> {
    pub spec: Spec,
    pub agent: Option<String>,
    /// `agent` was set nearer to the task than `run` was.
    agent_wins: bool,
    pub verify: Option<Word<'a>>,
    verify_timeout: Option<Duration>,
    pub repositories: Vec<Word<'a>>,
}

/// A task of a plan.
pub struct Task<'a> {
    pub id: Word<'a>,
    pub after: Vec<Word<'a>>,
    pub done: bool,
    pub draft: Draft<'a>,
}

impl<'a> Draft<'a> {
    pub fn new() -> Self {
        Self {
            spec: Spec { attempts: 1, resolve_attempts: 1, ..Spec::default() },
            ..Self::default()
        }
    }

    /// Takes over those of [`DEFAULT_KEYS`] that the table has.
    pub fn apply(&mut self, table: &Table<'a>) -> Result<()> {
        if table.get("run").or(table.get("agent")).is_some() {
            self.agent_wins = table.get("run").is_none();
        }
        table.entries.iter().try_for_each(|entry| self.set(entry))
    }

    fn set(&mut self, entry: &Entry<'a>) -> Result<()> {
        let spec = &mut self.spec;
        let command = || entry.optional(Entry::command);
        match entry.key.as_str() {
            "run" => spec.run = command()?,
            "prompt" => spec.prompt = entry.optional(Entry::text)?,
            "agent" => self.agent = command()?,
            "kind" => spec.kind = entry.optional(Entry::text)?,
            "setup" => spec.setup = command()?,
            "selfcheck" => spec.selfcheck = command()?,
            "review" => spec.review = command()?.map(review),
            "verify" => self.verify = command()?.map(|text| Word { text, place: entry.place }),
            "verify_timeout" => self.verify_timeout = entry.optional(Entry::duration)?,
            "resolve" => spec.resolve = command()?,
            "resolve_attempts" => spec.resolve_attempts = entry.count()?,
            "paths" => spec.paths = globs(entry.words()?)?,
            "repositories" => self.repositories = entry.words()?,
            "isolation" => {
                spec.isolation = entry.choice(&["auto", "overlay", "clone", "worktree"])?
            }
            "guard" => spec.guard = entry.choice(&["auto", "namespace", "landlock", "off"])?,
            "drift" => spec.drift = entry.choice(&["paths", "any"])?,
            "allow_other" => spec.allow_other = entry.flag()?,
            "timeout" => spec.timeout = entry.optional(Entry::duration)?,
            "attempts" => spec.attempts = entry.count()?,
            _ => {}
        }
        Ok(())
    }

    pub fn finish(self, scope: &Scope) -> Result<Spec> {
        let mut spec = self.spec;
        if spec.prompt.is_some() && (self.agent_wins || spec.run.is_none()) {
            spec.run = self.agent;
        }
        scope.narrow(&mut spec, &self.repositories, self.verify.as_ref())?;
        for check in &mut spec.checks {
            check.timeout = check.timeout.or(self.verify_timeout);
        }
        Ok(spec)
    }
}

fn review(command: String) -> Review {
    match command.trim().eq_ignore_ascii_case("manual") {
        true => Review::Manual,
        false => Review::Command(command),
    }
}

pub fn globs(words: Vec<Word>) -> Result<Vec<String>> {
    let checked = |Word { text, place }| match Paths::check(&text) {
        Ok(()) => Ok(text),
        Err(error) => Err(place.locate(error)),
    };
    words.into_iter().map(checked).collect()
}

/// Refuses a plan of `count` tasks if that is too many.
pub fn check_count(count: usize, place: Place) -> Result<()> {
    if count > MAX_TASKS {
        let cause = format!("the plan has more than {MAX_TASKS} tasks");
        return Err(place.error(cause, "split it into several files"));
    }
    Ok(())
}

/// The `[[task]]` tables of a file.
pub fn read<'a>(file: &Table<'a>, defaults: &Draft<'a>) -> Result<Vec<Task<'a>>> {
    let Some(entry) = file.get("task") else { return Ok(Vec::new()) };
    let tables = entry.tables()?;
    check_count(tables.len(), entry.place)?;
    let known = [OWN_KEYS, DEFAULT_KEYS].concat();
    let task = |table: Table<'a>| {
        if let Some(entry) = table.get("repository") {
            return Err(entry.error("is not a task's key", "did you mean `repositories`?"));
        }
        table.allow(&known, layers::KEYS, layers::MISPLACED)?;
        let id = table.require("id", "task")?.id()?;
        let mut draft = defaults.clone();
        draft.apply(&table)?;
        let after = table.get("after").map_or(Ok(Vec::new()), Entry::words)?;
        Ok(Task { id, after, done: false, draft })
    };
    tables.into_iter().map(task).collect()
}

/// Checks the tasks against each other. Returns those to do, and the ids of those that are done.
pub fn finish_all(
    tasks: Vec<Task>,
    scope: &Scope,
    known: &dyn Fn(&str) -> bool,
) -> Result<(Vec<Spec>, Vec<String>)> {
    let nodes = tasks.iter().map(|task| Node { id: &task.id, after: &task.after });
    order::sort("task", &nodes.collect::<Vec<_>>(), known)?;

    let (done, to_do): (Vec<_>, Vec<_>) = tasks.into_iter().partition(|task| task.done);
    let done: Vec<String> = done.into_iter().map(|task| task.id.text).collect();
    let is_done: HashSet<&String> = done.iter().collect();
    let spec = |task: Task| {
        let mut seen = HashSet::new();
        let after = task.after.iter().map(|word| &word.text);
        let after = after.filter(|id| !is_done.contains(id) && seen.insert(*id)).cloned().collect();
        Ok(Spec { id: task.id.text, after, ..task.draft.finish(scope)? })
    };
    Ok((to_do.into_iter().map(spec).collect::<Result<_>>()?, done))
}
