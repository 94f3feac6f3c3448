//! Top-level keys, each file's laid over those of the files before it.

use std::path::Path;

use iop_integrator::spec::Spec;
use iop_overlay::{RepoPath, Result};

use super::Settings;
use super::scope::{self, Scope};
use super::source::{Word, quote, texts};
use super::table::{Entry, Table};
use super::task::{self, Draft};

/// The top-level keys that are not defaults for tasks.
pub const KEYS: &[&str] = &[
    "jobs",
    "store_limit",
    "hide",
    "share",
    "retention",
    "templates",
    "repository",
    "check",
    "task",
];
pub const MISPLACED: &str =
    "it is a top-level key: move it above the first line in [brackets] or [[brackets]]";

const DEFAULT_STORE_LIMIT: u64 = 20 << 30;

pub struct Layers<'a> {
    workspace: &'a Path,
    settings: Settings,
    pub defaults: Draft<'a>,
    repositories: Vec<Table<'a>>,
    checks: Vec<Table<'a>>,
}

impl<'a> Layers<'a> {
    pub fn new(workspace: &'a Path) -> Self {
        Self {
            workspace,
            settings: Settings { store_limit: DEFAULT_STORE_LIMIT, ..Settings::default() },
            defaults: Draft::new(),
            repositories: Vec::new(),
            checks: Vec::new(),
        }
    }

    pub fn add_user(&mut self, table: &Table<'a>) -> Result<()> {
        match table.get("task").or(table.get("repository")) {
            Some(entry) => Err(entry.error("belongs to one project", "move it to its iop.toml")),
            None => self.add(table),
        }
    }

    pub fn add(&mut self, table: &Table<'a>) -> Result<()> {
        let known = [KEYS, task::DEFAULT_KEYS].concat();
        table.allow(
            &known,
            task::OWN_KEYS,
            "it belongs to one task: put it below a [[task]] line",
        )?;
        for entry in &table.entries {
            let settings = &mut self.settings;
            match entry.key.as_str() {
                "jobs" => settings.jobs = entry.optional(Entry::count)?.map(|jobs| jobs as usize),
                "store_limit" => settings.store_limit = entry.size()?,
                "hide" => settings.hide = texts(&entry.words()?),
                "share" => {
                    settings.share = entry.words()?.iter().map(shared).collect::<Result<_>>()?;
                }
                "retention" => settings.retention = entry.optional(Entry::duration)?,
                "templates" => self.add_templates(&entry.table()?)?,
                "repository" => self.repositories = entry.tables()?,
                "check" => self.checks = entry.tables()?,
                _ => {}
            }
        }
        self.defaults.apply(table)
    }

    fn add_templates(&mut self, table: &Table) -> Result<()> {
        allow_inner(table, &["worker", "reviewer", "resolver"])?;
        let templates = &mut self.settings.templates;
        for entry in &table.entries {
            let template = match entry.key.as_str() {
                "worker" => &mut templates.worker,
                "reviewer" => &mut templates.reviewer,
                _ => &mut templates.resolver,
            };
            *template = entry.optional(Entry::text)?;
        }
        Ok(())
    }

    pub fn scope(&self) -> Result<Scope<'a>> {
        Scope::read(self.workspace, &self.repositories, &self.checks, self.defaults.verify.as_ref())
    }

    pub fn settings(&self, scope: &Scope) -> Result<Settings> {
        Ok(Settings {
            defaults: Spec { run: None, prompt: None, ..self.defaults.clone().finish(scope)? },
            agent: self.defaults.agent.clone(),
            repositories: scope.repositories.clone(),
            ..self.settings.clone()
        })
    }
}

/// Refuses unknown keys below a header, where TOML also puts top-level keys written too late.
pub fn allow_inner(table: &Table, known: &[&str]) -> Result<()> {
    table.allow(known, &[KEYS, task::DEFAULT_KEYS].concat(), MISPLACED)
}

fn shared(word: &Word) -> Result<String> {
    let path = scope::normalize(Path::new(&word.text)).to_string_lossy().into_owned();
    if RepoPath::new("", &path).is_safe() {
        return Ok(path);
    }
    Err(word.place.error(
        format!(
            "cannot share {}: it is not a working path inside the workspace",
            quote(&word.text)
        ),
        "name an ignored file or directory relative to the workspace, such as \"data\"",
    ))
}
