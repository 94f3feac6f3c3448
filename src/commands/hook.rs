//! `iop-agent hook …`

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use iop_overlay::{Error, Hash, Result, State};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::task::new::New;
use crate::output::{self, progress::Show};
use crate::session::{DONE, Exit, Global, Intent};

/// How much of a name goes into an id, which leaves room for a hash and a number.
const STEM_BYTES: usize = 48;

#[derive(clap::Subcommand)]
pub enum HookCommand {
    /// Make a deferred open task, and print its view's path; reads JSON with `name` and `cwd`
    WorktreeCreate,
    /// Discard a task unless it has unlanded work; reads JSON with `worktree_path`
    WorktreeRemove,
}

#[derive(Deserialize)]
struct Create {
    name: String,
    cwd: PathBuf,
}

#[derive(Deserialize)]
struct Remove {
    worktree_path: PathBuf,
}

impl HookCommand {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let within = |dir: &Path| Global {
            directory: Some(global.directory.clone().unwrap_or_default().join(dir)),
            ..global.clone()
        };
        match self {
            Self::WorktreeCreate => {
                let Create { name, cwd } = input(r#"{"name": "fix-login", "cwd": "/my/repo"}"#)?;
                create(&within(&cwd), &name)?;
            }
            Self::WorktreeRemove => {
                let Remove { worktree_path } = input(r#"{"worktree_path": "/path/of/the/view"}"#)?;
                let (root, id) = owner(&worktree_path)?;
                remove(&within(&root), &id)?;
            }
        }
        Ok(DONE)
    }
}

fn input<T: DeserializeOwned>(example: &str) -> Result<T> {
    let stdin = std::io::stdin().lock();
    let read = match stdin.is_terminal() {
        true => Err("stdin is a terminal".into()),
        false => serde_json::from_reader(stdin).map_err(|error| error.to_string()),
    };
    read.map_err(|cause| {
        Error::usage(format!("cannot read the hook's input: {cause}"))
            .hint(format!("give it JSON on stdin, such as {example}"))
    })
}

fn create(global: &Global, name: &str) -> Result<()> {
    let stem = stem(name)?;
    let session = global.open(Intent::Start)?;
    let (task, view) = match session.api.tasks().place_for(&stem)? {
        (id, true) => {
            session.supervise(Show::Little)?;
            session.api.tasks().mount(&id)?
        }
        (id, false) => {
            New { ids: vec![id], isolation: None, defer: true }.make(&session)?.remove(0)
        }
    };
    if let Some(blocker) = task.blocker() {
        let id = task.id();
        return Err(Error::new(format!("{id} is blocked: {}", blocker.detail()))
            .hint(format!("mend `setup`, and run `iop-agent integrate retry {id}`")));
    }
    output::path(&view);
    Ok(())
}

/// The name, if it is an id. Otherwise its safe part and a hash, so that no two names share a view.
fn stem(name: &str) -> Result<String> {
    if name.trim().is_empty() {
        return Err(Error::usage("the hook's `name` is empty").hint("name the worktree"));
    } else if name.len() <= STEM_BYTES && crate::plan::check_id(name).is_ok() {
        return Ok(name.into());
    }
    let words = name.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let mut stem: String = words.flat_map(|word| [word, "-"]).collect();
    stem.truncate(STEM_BYTES);
    Ok(stem + &Hash::of(name.as_bytes()).short().to_string())
}

/// The workspace and the task that a view's path belongs to. The view may be gone.
fn owner(path: &Path) -> Result<(PathBuf, String)> {
    let path = &path.canonicalize().unwrap_or_else(|_| path.into());
    let owner = State::holding(path).and_then(|(state, root)| {
        let id = path.strip_prefix(state.views()).ok()?.iter().next()?.to_str()?;
        Some((root, id.to_owned()))
    });
    owner.ok_or_else(|| {
        Error::usage(format!("{} is not a view, so nothing was removed", path.display()))
            .hint("give the path that `iop-agent hook worktree-create` printed")
    })
}

fn remove(global: &Global, view: &str) -> Result<()> {
    let session = global.open(Intent::Change)?;
    // This process must not be what keeps the view busy.
    std::env::set_current_dir("/")?;
    session.api.tasks().release_view(view)
}
