//! Top-level keys, each file's laid over those of the files before it.

use std::path::Path;

use iop_integrator::spec::Spec;
use iop_overlay::{RepoPath, Result};

use super::declarations::{self, Declarations};
use super::keys::{self, allow_inner};
use super::settings::Settings;
use super::source::{LocatedText, quote, texts};
use super::table::{TomlEntry, TomlTable};
use super::task::TaskKeys;

const DEFAULT_STORE_LIMIT: u64 = 20 << 30;

pub struct TopLevelKeys<'a> {
    workspace: &'a Path,
    settings: Settings,
    pub defaults: TaskKeys<'a>,
    repositories: Vec<TomlTable<'a>>,
    checks: Vec<TomlTable<'a>>,
}

impl<'a> TopLevelKeys<'a> {
    pub fn new(workspace: &'a Path) -> Self {
        Self {
            workspace,
            settings: Settings { store_limit: DEFAULT_STORE_LIMIT, ..Settings::default() },
            defaults: TaskKeys::new(),
            repositories: Vec::new(),
            checks: Vec::new(),
        }
    }

    pub fn add_user(&mut self, table: &TomlTable<'a>) -> Result<()> {
        match table.get("task").or(table.get("repository")) {
            Some(entry) => Err(entry.error("belongs to one project", "move it to its iop.toml")),
            None => self.add(table),
        }
    }

    pub fn add(&mut self, table: &TomlTable<'a>) -> Result<()> {
        let known = [keys::SETTINGS, keys::TASK_DEFAULTS].concat();
        table.allow(
            &known,
            keys::TASK_ONLY,
            "it belongs to one task: put it below a [[task]] line",
        )?;
        for entry in &table.entries {
            let settings = &mut self.settings;
            match entry.key.as_str() {
                "jobs" => {
                    settings.jobs = entry.optional(TomlEntry::count)?.map(|jobs| jobs as usize)
                }
                "store_limit" => settings.store_limit = entry.size()?,
                "keep_limit" => settings.keep_limit = Some(entry.size()?),
                "hide" => settings.hide = texts(&entry.words()?),
                "share" => {
                    settings.share = entry.words()?.iter().map(shared).collect::<Result<_>>()?;
                }
                "retention" => settings.retention = entry.optional(TomlEntry::duration)?,
                "templates" => self.add_templates(&entry.table()?)?,
                "repository" => self.repositories = entry.tables()?,
                "check" => self.checks = entry.tables()?,
                _ => {}
            }
        }
        self.defaults.apply(table)
    }

    fn add_templates(&mut self, table: &TomlTable) -> Result<()> {
        allow_inner(table, &["worker", "reviewer", "resolver"])?;
        let templates = &mut self.settings.templates;
        for entry in &table.entries {
            let template = match entry.key.as_str() {
                "worker" => &mut templates.worker,
                "reviewer" => &mut templates.reviewer,
                _ => &mut templates.resolver,
            };
            *template = entry.optional(TomlEntry::text)?;
        }
        Ok(())
    }

    pub fn declarations(&self) -> Result<Declarations<'a>> {
        Declarations::read(
            self.workspace,
            &self.repositories,
            &self.checks,
            self.defaults.verify.as_ref(),
        )
    }

    pub fn settings(&self, scope: &Declarations) -> Result<Settings> {
        Ok(Settings {
            defaults: Spec { run: None, prompt: None, ..self.defaults.clone().finish(scope)? },
            agent: self.defaults.agent.clone(),
            repositories: scope.repositories.clone(),
            ..self.settings.clone()
        })
    }
}

fn shared(word: &LocatedText) -> Result<String> {
    let path = declarations::normalize(Path::new(&word.text)).to_string_lossy().into_owned();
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
