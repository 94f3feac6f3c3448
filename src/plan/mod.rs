//! Settings and plans, read from the user's file, the workspace's `iop.toml` and a plan file.

mod agent;
mod checklist;
mod declarations;
mod id;
mod installers;
mod keys;
mod limits;
mod lockfiles;
mod order;
mod settings;
mod source;
mod starter;
mod table;
mod task;
#[cfg(test)]
mod tests;
mod top_level;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use iop_integrator::spec::Spec;
use iop_overlay::Result;

pub use id::check_id;
use limits::PlanBudget;
pub use settings::Settings;
use source::{PlanFile, read_bounded};
pub use starter::starter;
use table::TomlTable;
use top_level::TopLevelKeys;

/// The name of the workspace's settings file, which is also the default plan.
pub const FILE_NAME: &str = "iop.toml";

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
    PlanFiles::read(user_file().as_deref(), workspace, plan, &read_bounded)?.plan(known)
}

/// As [`load`], as if the file at `replaced.0` held these bytes, or with `None`, did not exist.
pub fn load_as(
    workspace: &Path,
    plan: Option<&Path>,
    known: &dyn Fn(&str) -> bool,
    replaced: (&Path, Option<&[u8]>),
) -> Result<Plan> {
    let read = |path: &Path| match path == replaced.0 || is_same_file(path, replaced.0) {
        true => replaced.1.map(<[u8]>::to_vec).ok_or_else(|| io::ErrorKind::NotFound.into()),
        false => read_bounded(path),
    };
    PlanFiles::read(user_file().as_deref(), workspace, plan, &read)?.plan(known)
}

/// The files that [`load`] reads if they exist, weakest first.
pub fn files(workspace: &Path, plan: Option<&Path>) -> Vec<PathBuf> {
    let own = workspace.join(FILE_NAME);
    let plan = plan.filter(|plan| !is_same_file(plan, &own)).map(Path::to_owned);
    [user_file(), Some(own), plan].into_iter().flatten().collect()
}

/// As [`load`], but tasks are not looked at, so a bad one stops nothing.
pub fn settings(workspace: &Path) -> Result<Settings> {
    PlanFiles::read(user_file().as_deref(), workspace, None, &read_bounded)?.settings()
}

fn user_file() -> Option<PathBuf> {
    let base = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    Some(base.or_else(|| Some(env::home_dir()?.join(".config")))?.join("iop-agent/config.toml"))
}

struct PlanFiles<'a> {
    workspace: &'a Path,
    user: Option<PlanFile>,
    /// The project's TOML files, weakest first.
    project: Vec<PlanFile>,
    checklist: Option<PlanFile>,
}

impl<'a> PlanFiles<'a> {
    fn read(
        user: Option<&Path>,
        workspace: &'a Path,
        plan: Option<&Path>,
        read: &dyn Fn(&Path) -> io::Result<Vec<u8>>,
    ) -> Result<Self> {
        let optional = |path: &Path| PlanFile::optional(path, workspace, read(path));
        let required = |path| PlanFile::decode(path, workspace, read(path));
        let own = workspace.join(FILE_NAME);
        let user = user.map(optional).transpose()?.flatten();
        let project = optional(&own)?.into_iter().collect();
        let mut files = Self { workspace, user, project, checklist: None };
        match plan {
            Some(plan) if is_same_file(plan, &own) => {}
            Some(plan) if is_markdown(plan) => {
                let source = files.checklist.insert(required(plan)?);
                // Text pasted from a web page has no-break spaces, which end no Markdown bullet.
                source.text = source.text.replace('\u{a0}', " ");
            }
            Some(plan) => files.project.push(required(plan)?),
            None => {}
        }
        Ok(files)
    }

    /// The settings of all files, and the last project file's table, which has the tasks.
    fn layers(&self) -> Result<(TopLevelKeys<'_>, Option<TomlTable<'_>>)> {
        let mut layers = TopLevelKeys::new(self.workspace);
        if let Some(user) = &self.user {
            layers.add_user(&TomlTable::parse(user)?)?;
        }
        let mut last = None;
        for source in &self.project {
            layers.add(last.insert(TomlTable::parse(source)?))?;
        }
        Ok((layers, last))
    }

    fn settings(&self) -> Result<Settings> {
        let (layers, _) = self.layers()?;
        layers.settings(&layers.declarations()?)
    }

    fn plan(&self, known: &dyn Fn(&str) -> bool) -> Result<Plan> {
        let (layers, table) = self.layers()?;
        let scope = layers.declarations()?;
        let settings = layers.settings(&scope)?;
        let budget = &mut PlanBudget::new(layers.defaults.weight()?);
        let drafts = match (&self.checklist, &table) {
            (Some(source), _) => checklist::read(source, &layers.defaults, known, budget)?,
            (None, Some(table)) => task::read(table, &layers.defaults, budget)?,
            (None, None) => Vec::new(),
        };
        let (tasks, done) = task::finish_all(drafts, &scope, known, budget)?;
        tracing::debug!(tasks = tasks.len(), done = done.len(), "read the plan");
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
