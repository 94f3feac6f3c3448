//! A task's keys, from its defaults to its `Spec`.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use iop_integrator::paths::Paths;
use iop_integrator::spec::{MOST_TRIES, Performer, Pick, Review, Spec};
use iop_overlay::Result;

use super::agent::performer;
use super::declarations::Declarations;
use super::keys;
use super::limits::PlanBudget;
use super::order::{self, Dependent};
use super::source::LocatedText;
use super::table::{TomlEntry, TomlTable};

/// Task keys as written. The fields beside `spec` are those that need the whole plan to settle.
#[derive(Clone, Default)]
pub struct TaskKeys<'a> {
    pub spec: Spec,
    pub agent: Option<Performer>,
    /// All of `agent`, which may be a list.
    agents: Vec<Performer>,
    /// `agent` was set nearer to the task than `run` was.
    agent_wins: bool,
    pub verify: Option<LocatedText<'a>>,
    verify_timeout: Option<Duration>,
    pub repositories: Vec<LocatedText<'a>>,
}

/// A task of a plan.
pub struct PlannedTask<'a> {
    pub id: LocatedText<'a>,
    pub after: Vec<LocatedText<'a>>,
    pub done: bool,
    pub draft: TaskKeys<'a>,
}

impl<'a> TaskKeys<'a> {
    pub fn new() -> Self {
        Self {
            spec: Spec { attempts: 1, resolve_attempts: 1, ..Spec::default() },
            ..Self::default()
        }
    }

    /// Takes over those of [`keys::TASK_DEFAULTS`] that the table has.
    pub fn apply(&mut self, table: &TomlTable<'a>) -> Result<()> {
        if table.get("run").or(table.get("agent")).is_some() {
            self.agent_wins = table.get("run").is_none();
        }
        if table.get("setup").is_some() {
            // The inherited inputs are those of another command.
            self.spec.setup_inputs.clear();
        }
        table.entries.iter().try_for_each(|entry| self.set(entry))
    }

    fn set(&mut self, entry: &TomlEntry<'a>) -> Result<()> {
        let spec = &mut self.spec;
        let command = || entry.optional(TomlEntry::command);
        match entry.key.as_str() {
            "run" => spec.run = command()?.map(Performer::Script),
            "prompt" => spec.prompt = entry.optional(TomlEntry::text)?,
            "agent" => {
                self.agents = entry.optional(performers)?.unwrap_or_default();
                self.agent = self.agents.first().cloned();
            }
            "tries" => {
                spec.tries = entry.count()?;
                if spec.tries > MOST_TRIES {
                    return Err(entry.error(format!("is more than {MOST_TRIES}"), "give fewer"));
                }
            }
            "pick" => spec.pick = command()?.map_or(Pick::First, pick),
            "kind" => spec.kind = entry.optional(TomlEntry::text)?,
            "setup" => spec.setup = command()?,
            "teardown" => spec.teardown = command()?,
            "notify" => spec.notify = command()?,
            "setup_inputs" => spec.setup_inputs = globs(entry.words()?)?,
            "prepare" => spec.prepare = command()?,
            "changes" => spec.changes = entry.choice(&["required", "optional"])?,
            "selfcheck" => spec.selfcheck = command()?,
            "review" => spec.review = entry.optional(performer)?.map(review),
            "verify" => {
                self.verify = command()?.map(|text| LocatedText { text, place: entry.place })
            }
            "verify_timeout" => self.verify_timeout = entry.optional(TomlEntry::duration)?,
            "resolve" => spec.resolve = entry.optional(performer)?,
            "verify_mode" => spec.verify_mode = entry.choice(&["serial", "parallel", "batch"])?,
            "resolve_attempts" => spec.resolve_attempts = entry.count()?,
            "paths" => spec.paths = globs(entry.words()?)?,
            "repositories" => self.repositories = entry.words()?,
            "isolation" => {
                spec.isolation = entry.choice(&["auto", "overlay", "clone", "worktree"])?
            }
            "guard" => spec.guard = entry.choice(&["auto", "namespace", "landlock", "off"])?,
            "cwd" => spec.cwd = entry.choice(&["workspace", "view"])?,
            "drift" => spec.drift = entry.choice(&["paths", "any", "merge"])?,
            "fine_merge" => spec.fine_merge = entry.flag()?,
            "regenerate" => match entry.optional(TomlEntry::table)? {
                Some(table) => regenerate(&table, &mut spec.regenerate)?,
                None => spec.regenerate.clear(),
            },
            "allow_other" => spec.allow_other = entry.flag()?,
            "timeout" => spec.timeout = entry.optional(TomlEntry::duration)?,
            "patience" => spec.patience = entry.optional(TomlEntry::duration)?,
            "max_cost" => spec.max_cost = entry.optional(TomlEntry::dollars)?,
            "attempts" => spec.attempts = entry.count()?,
            _ => {}
        }
        Ok(())
    }

    /// About how many bytes a copy takes beyond its fixed size.
    pub fn weight(&self) -> Result<usize> {
        let words = self.repositories.iter().chain(&self.verify).map(|word| &word.text);
        let texts = weigh(words.chain(&self.spec.paths));
        Ok(texts + serde_json::to_vec(&(&self.spec, &self.agents))?.len())
    }

    pub fn finish(self, scope: &Declarations) -> Result<Spec> {
        let mut spec = self.spec;
        if spec.prompt.is_some() && (self.agent_wins || spec.run.is_none()) {
            spec.run = self.agent;
            if self.agents.len() > 1 {
                spec.tries = if spec.tries == 0 { self.agents.len() as u32 } else { spec.tries };
                spec.try_agents = self.agents;
            }
        }
        let mut checks = scope.narrow(&mut spec, &self.repositories, self.verify.as_ref())?;
        for check in &mut checks {
            check.timeout = check.timeout.or(self.verify_timeout);
        }
        Ok(Spec { checks: checks.into(), ..spec })
    }
}

/// About how many bytes some texts take in memory.
fn weigh<'t>(texts: impl Iterator<Item = &'t String>) -> usize {
    texts.map(|text| 2 * size_of::<String>() + text.len()).sum()
}

fn performers(entry: &TomlEntry) -> Result<Vec<Performer>> {
    match entry.items() {
        items if (1..=MOST_TRIES as usize).contains(&items.len()) => {
            items.iter().map(performer).collect()
        }
        _ => Err(entry
            .error(format!("must list from 1 to {MOST_TRIES} agents"), "give one for each try")),
    }
}

fn pick(text: String) -> Pick {
    match &*text.trim().to_ascii_lowercase() {
        "first" => Pick::First,
        "manual" => Pick::Manual,
        _ => Pick::Command(text),
    }
}

fn review(reviewer: Performer) -> Review {
    match reviewer {
        Performer::Script(word) if word.trim().eq_ignore_ascii_case("manual") => Review::Manual,
        reviewer => Review::Command(reviewer),
    }
}

/// Adds a table's entries to those that an earlier file or the defaults gave.
fn regenerate(table: &TomlTable, commands: &mut BTreeMap<String, String>) -> Result<()> {
    for entry in &table.entries {
        if [keys::SETTINGS, keys::TASK_DEFAULTS].concat().contains(&entry.key.as_str()) {
            return Err(entry.error("does not belong under [regenerate]", keys::MISPLACED));
        } else if entry.table().is_ok() {
            return Err(entry
                .error("is a table", "put a name with a dot in quotes: \"Cargo.lock\" = \"...\""));
        }
        Paths::check(&entry.key).map_err(|error| entry.place.locate(error))?;
        match entry.optional(TomlEntry::command)? {
            Some(command) => commands.insert(entry.key.clone(), command),
            None => commands.remove(&entry.key),
        };
    }
    Ok(())
}

pub fn globs(words: Vec<LocatedText>) -> Result<Vec<String>> {
    let checked = |LocatedText { text, place }| match Paths::check(&text) {
        Ok(()) => Ok(text),
        Err(error) => Err(place.locate(error)),
    };
    words.into_iter().map(checked).collect()
}

/// The `[[task]]` tables of a file.
pub fn read<'a>(
    file: &TomlTable<'a>,
    defaults: &TaskKeys<'a>,
    budget: &mut PlanBudget,
) -> Result<Vec<PlannedTask<'a>>> {
    let Some(entry) = file.get("task") else { return Ok(Vec::new()) };
    let tables = entry.tables()?;
    let known = [keys::TASK_ONLY, keys::TASK_DEFAULTS].concat();
    let task = |table: TomlTable<'a>| {
        if let Some(entry) = table.get("repository") {
            return Err(entry.error("is not a task's key", "did you mean `repositories`?"));
        }
        table.allow(&known, keys::SETTINGS, keys::MISPLACED)?;
        let id = table.require("id", "task")?.id()?;
        budget.add_task(id.place)?;
        let mut draft = defaults.clone();
        draft.apply(&table)?;
        let mut after = table.get("after").map_or(Ok(Vec::new()), TomlEntry::words)?;
        if let Some(entry) = table.get("on") {
            if !after.is_empty() {
                let hint = "give the `after` to the task below, whose view this one starts on";
                return Err(entry.error("cannot be combined with `after`", hint));
            }
            // Checked with the other dependencies, for unknown ids and for cycles.
            after.push(entry.id()?);
            draft.spec.on = Some(after[0].text.clone());
        }
        Ok(PlannedTask { id, after, done: false, draft })
    };
    tables.into_iter().map(task).collect()
}

/// Checks the tasks against each other. Returns those to do, and the ids of those that are done.
pub fn finish_all(
    tasks: Vec<PlannedTask>,
    scope: &Declarations,
    known: &dyn Fn(&str) -> bool,
    budget: &mut PlanBudget,
) -> Result<(Vec<Spec>, Vec<String>)> {
    let nodes = tasks.iter().map(|task| Dependent { id: &task.id, after: &task.after });
    order::sort("task", &nodes.collect::<Vec<_>>(), known)?;

    let (done, to_do): (Vec<_>, Vec<_>) = tasks.into_iter().partition(|task| task.done);
    let done: Vec<String> = done.into_iter().map(|task| task.id.text).collect();
    let is_done: HashSet<&String> = done.iter().collect();
    let spec = |task: PlannedTask| {
        let mut seen = HashSet::new();
        let after =
            task.after.iter().map(|word| &word.text).filter(|_| task.draft.spec.on.is_none());
        let after = after.filter(|id| !is_done.contains(id) && seen.insert(*id)).cloned().collect();
        let spec = Spec { id: task.id.text, after, ..task.draft.finish(scope)? };
        let checks = spec.checks.iter().map(|check| {
            let named = check.repository.iter().chain(&check.reads).chain(&check.after);
            size_of_val(check) + weigh(named.chain([&check.name, &check.run]))
        });
        budget.add_bytes(checks.sum::<usize>() + weigh(spec.repositories.keys()), task.id.place)?;
        Ok(spec)
    };
    Ok((to_do.into_iter().map(spec).collect::<Result<_>>()?, done))
}
