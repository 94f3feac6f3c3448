//! Settings and plans, read from the user's file, the workspace's `iop.toml` and a plan file.

mod checklist;
mod id;
mod item;
mod layers;
mod order;
mod scope;
mod source;
mod starter;
mod table;
mod tag;
mod task;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use iop_integrator::spec::Spec;
use iop_overlay::Result;
use iop_overlay::scope::Access;

pub use id::check_id;
use layers::Layers;
use source::Source;
pub use starter::starter;
use table::Table;

/// The name of the workspace's settings file, which is also the default plan.
pub const FILE_NAME: &str = "iop.toml";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Settings {
    /// The top-level task keys, for tasks given on the command line: no id, `run` or `prompt`.
    pub defaults: Spec,
    pub agent: Option<String>,
    pub jobs: Option<usize>,
    /// In bytes.
    pub store_limit: u64,
    /// Patterns as in `.gitignore`.
    pub hide: Vec<String>,
    /// Normalized paths inside the workspace, relative to it.
    pub share: Vec<String>,
    /// How long blocked and open work is kept. Without one, until it is discarded.
    pub retention: Option<Duration>,
    /// In landing order.
    pub repositories: Vec<Repository>,
    pub templates: Templates,
}

/// A declared repository. Nothing here has been compared with the disk.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Repository {
    pub id: String,
    /// Normalized and relative to the workspace: `.` for the workspace, `../x` for a sibling.
    pub path: PathBuf,
    pub mode: Access,
    pub setup: Option<String>,
    /// Repositories that land before it.
    pub after: Vec<String>,
    pub outside_root: bool,
}

/// Text that replaces a role's built-in prompt template.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Templates {
    pub worker: Option<String>,
    pub reviewer: Option<String>,
    pub resolver: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Plan {
    pub settings: Settings,
    /// In plan order, with the defaults applied.
    pub tasks: Vec<Spec>,
    /// Ticked checklist items. They are in neither `tasks` nor any task's `after`.
    pub done: Vec<String>,
}

/// Reads the user's file, the workspace's `iop.toml` and `plan`; later ones override key by key.
/// Tasks come from `plan`, else from `iop.toml`. `known` says whether the ledger has a task.
pub fn load(workspace: &Path, plan: Option<&Path>, known: &dyn Fn(&str) -> bool) -> Result<Plan> {
    Files::read(user_file().as_deref(), workspace, plan)?.plan(known)
}

/// As [`load`], but tasks are not looked at, so a bad one stops nothing.
pub fn settings(workspace: &Path) -> Result<Settings> {
    Files::read(user_file().as_deref(), workspace, None)?.settings()
}

fn user_file() -> Option<PathBuf> {
    let base = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    Some(base.or_else(|| Some(env::home_dir()?.join(".config")))?.join("iop-agent/config.toml"))
}

struct Files<'a> {
    workspace: &'a Path,
    user: Option<Source>,
    /// The project's TOML files, weakest first.
    project: Vec<Source>,
    checklist: Option<Source>,
}

impl<'a> Files<'a> {
    fn read(user: Option<&Path>, workspace: &'a Path, plan: Option<&Path>) -> Result<Self> {
        let own = workspace.join(FILE_NAME);
        let user = user.map(|path| Source::optional(path, workspace)).transpose()?.flatten();
        let project = Source::optional(&own, workspace)?.into_iter().collect();
        let mut files = Self { workspace, user, project, checklist: None };
        match plan {
            Some(plan) if is_same_file(plan, &own) => {}
            Some(plan) if is_markdown(plan) => {
                let source = files.checklist.insert(Source::read(plan, workspace)?);
                // Text pasted from a web page has no-break spaces, which end no Markdown bullet.
                source.text = source.text.replace('\u{a0}', " ");
            }
            Some(plan) => files.project.push(Source::read(plan, workspace)?),
            None => {}
        }
        Ok(files)
    }

    /// The settings of all files, and the last project file's table, which has the tasks.
    fn layers(&self) -> Result<(Layers<'_>, Option<Table<'_>>)> {
        let mut layers = Layers::new(self.workspace);
        if let Some(user) = &self.user {
            layers.add_user(&Table::parse(user)?)?;
        }
        let mut last = None;
        for source in &self.project {
            layers.add(last.insert(Table::parse(source)?))?;
        }
        Ok((layers, last))
    }

    fn settings(&self) -> Result<Settings> {
        let (layers, _) = self.layers()?;
        layers.settings(&layers.scope()?)
    }

    fn plan(&self, known: &dyn Fn(&str) -> bool) -> Result<Plan> {
        let (layers, table) = self.layers()?;
        let scope = layers.scope()?;
        let settings = layers.settings(&scope)?;
        let drafts = match (&self.checklist, &table) {
            (Some(source), _) => checklist::read(source, &layers.defaults)?,
            (None, Some(table)) => task::read(table, &layers.defaults)?,
            (None, None) => Vec::new(),
        };
        let (tasks, done) = task::finish_all(drafts, &scope, known)?;
        Ok(Plan { settings, tasks, done })
    }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    matches!((fs::canonicalize(a), fs::canonicalize(b)), (Ok(a), Ok(b)) if a == b)
}

fn is_markdown(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    extension.eq_ignore_ascii_case("md") || extension.eq_ignore_ascii_case("markdown")
}
