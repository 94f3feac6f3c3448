//! Which workspace a command is about, and which repositories that has.

use std::path::{Path, PathBuf};

use iop_overlay::path::{ROOT_REPOSITORY, as_bytes};
use iop_overlay::scope::{Access, ScopedRepository};
use iop_overlay::{Error, Result, Scope, State, git, pin};

use crate::plan::{self, Settings};

pub struct Located {
    pub root: PathBuf,
    pub state: State,
    /// This process is one of that workspace's tasks.
    pub inside_task: bool,
}

/// `dir` is canonical. In a view, this finds the workspace that owns the view.
pub fn workspace(dir: &Path) -> Result<Located> {
    let (state, root) = match State::holding(dir) {
        Some(owner) => owner,
        None => {
            let root = root_of(dir)?;
            (State::of(&root)?, root)
        }
    };
    let inside_task = std::env::var_os("IOP_WORKSPACE").is_some_and(|owner| root == owner);
    Ok(Located { root, state, inside_task })
}

/// The git work tree that holds `dir`, unless a project further up declares it a repository.
fn root_of(dir: &Path) -> Result<PathBuf> {
    let work_tree = git::discover(dir);
    let is_own = |root: &Path| work_tree.as_deref() == Some(root);
    let projects = dir.ancestors().filter(|it| !is_own(it) && it.join(plan::FILE_NAME).is_file());
    for project in projects {
        let is_inner = work_tree.as_ref().is_some_and(|it| it.starts_with(project));
        let declared = match plan::settings(project) {
            Ok(settings) => settings.repositories,
            Err(error) if work_tree.is_none() => return Err(error),
            Err(_) => continue,
        };
        if declared.iter().any(|it| !is_inner || is_own(&project.join(&it.path))) {
            return Ok(project.into());
        }
    }
    work_tree.ok_or_else(|| {
        Error::usage(format!("{} is not in a git repository", dir.display()))
            .hint("go to one, name one with `-C DIR`, or make one with `git init`")
    })
}

/// How the workspace is pinned under these settings. Each declared repository is checked.
pub fn pin_options(root: &Path, settings: &Settings) -> Result<pin::Options> {
    let mut repositories: Vec<ScopedRepository> = Vec::new();
    for declared in &settings.repositories {
        let (id, path) = (&declared.id, declared.path.display());
        let refuse = |why: &str, hint: &str| {
            Error::usage(format!("repository {id}: {path} {why}")).hint(hint)
        };
        let real = root.join(&declared.path).canonicalize();
        let real =
            real.map_err(|_| refuse("does not exist", "clone it there, or correct its `path`"))?;
        if git::discover(&real).as_ref() != Some(&real) {
            return Err(refuse(
                "is not the top of a git repository",
                "correct its `path`, or run `git init` there",
            ));
        } else if !real.starts_with(root) && !declared.outside_root {
            return Err(refuse(
                "leads outside the workspace",
                "allow that with `outside_root = true`",
            ));
        } else if real != root && root.starts_with(&real) {
            return Err(refuse(
                "holds the workspace",
                "move iop.toml up there, and declare this one in it",
            ));
        } else if let Some(same) = repositories.iter().find(|it| it.root == as_bytes(&real)) {
            return Err(refuse(&format!("is repository {} again", same.id), "declare it once"));
        }
        let (root, setup) = (as_bytes(&real).into(), declared.setup.clone());
        repositories.push(ScopedRepository { id: id.clone(), root, access: declared.mode, setup });
    }
    if git::discover(root).as_deref() == Some(root)
        && repositories.iter().all(|it| it.root != as_bytes(root))
    {
        let (id, root) = (ROOT_REPOSITORY.into(), as_bytes(root).into());
        repositories.push(ScopedRepository { id, root, access: Access::Write, setup: None });
    }
    let Settings { store_limit, hide, share, .. } = settings.clone();
    Ok(pin::Options {
        scope: Scope::new(root, repositories),
        store_limit,
        hide,
        share,
        outside: Default::default(),
    })
}
