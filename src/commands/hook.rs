//! `iop-agent hook …`

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use iop_integrator::Task;
use iop_integrator::spec::{Overrides, Spec};
use iop_overlay::{Context, Error, Hash, Result, State};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::output::{self, progress::Show};
use crate::session::{DONE, Exit, Global, Intent, Session};

/// Before a subagent's id, the name of its worktree.
const SUBAGENT: &str = "agent-";

/// How much of a name goes into an id, which leaves room for a hash and a number.
const STEM_BYTES: usize = 48;

#[derive(clap::Subcommand)]
pub enum HookCommand {
    /// Make a deferred open task, and print its view's path; reads JSON with `name` and `cwd`
    WorktreeCreate,
    /// Discard a task unless it has unlanded work; reads JSON with `worktree_path`
    WorktreeRemove,
    /// Do as `worktree-remove` once some processes have ended
    #[command(hide = true)]
    RemoveAfter { view: PathBuf, processes: Vec<i32> },
}

#[derive(Deserialize)]
struct CreateInput {
    name: String,
    cwd: PathBuf,
}

#[derive(Deserialize)]
struct RemoveInput {
    worktree_path: Option<PathBuf>,
    /// These two come with `SubagentStop`, which is all that Claude Code calls for a subagent.
    agent_id: Option<String>,
    cwd: Option<PathBuf>,
}

impl HookCommand {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let within = |dir: &Path| Global {
            directory: Some(global.directory.clone().unwrap_or_default().join(dir)),
            ..global.clone()
        };
        match self {
            Self::WorktreeCreate => {
                let CreateInput { name, cwd } =
                    input(r#"{"name": "fix-login", "cwd": "/my/repo"}"#)?;
                create(&within(&cwd), &name)?;
            }
            Self::WorktreeRemove => {
                let Some(view) = view_to_remove()? else { return Ok(DONE) };
                let (root, id) = owner(&view)?;
                remove(&within(&root), &id)?;
                // The shell that runs this hook starts in the view, and keeps it busy.
                let inside = iop_guard::ancestors_inside(&view);
                if !inside.is_empty() {
                    remove_after(&view, &inside)?;
                }
            }
            Self::RemoveAfter { view, processes } => {
                processes.into_iter().for_each(|process| outwait(process, &view));
                let (root, id) = owner(&view)?;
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
    if let Some(environment) = iop_guard::active_environment_on(session.api.root()) {
        return Err(Error::usage(format!(
            "the active environment {} imports the workspace's source, so commands in a view would test that",
            environment.display()
        ))
        .hint("deactivate it before you start Claude Code, and have `setup` make one in the view"));
    }
    let (task, view) = match session.api.tasks().place_for(&stem)? {
        (id, true) => {
            session.supervise(Show::Little)?;
            session.api.tasks().mount(&id)?
        }
        (id, false) => make(&session, id)?,
    };
    if let Some(blocker) = task.blocker() {
        let id = task.id();
        return Err(Error::new(format!("{id} is blocked: {}", blocker.detail()))
            .hint(format!("mend `setup`, and run `iop-agent integrate retry {id}`")));
    }
    // Claude Code never removes a subagent's worktree that a hook made.
    let session = std::env::var("CLAUDE_PID").ok().and_then(|it| it.parse().ok());
    if let Some(session) = session.filter(|_| name.starts_with(SUBAGENT)) {
        remove_after(&view, &[session])?;
    }
    output::path(&view);
    Ok(())
}

fn make(session: &Session, id: String) -> Result<(Task, PathBuf)> {
    let specs = vec![Spec { id, ..session.settings.defaults.clone() }];
    let (overrides, options) =
        (Overrides { unguarded: true, ..Overrides::default() }, session.pin_options()?);
    session.supervise(Show::Little)?;
    let made = session.api.tasks().create(specs, &overrides, &options, true, 1);
    Ok(session.fail_if_stopped("task path ID").and(made)?.remove(0))
}

/// `None` for a subagent that has no view of its own.
fn view_to_remove() -> Result<Option<PathBuf>> {
    const EXAMPLE: &str = r#"{"worktree_path": "/path/of/the/view"}"#;
    match input(EXAMPLE)? {
        RemoveInput { worktree_path: Some(view), .. } => {
            Ok(Some(view.canonicalize().unwrap_or(view)))
        }
        RemoveInput { agent_id: Some(agent), cwd: Some(cwd), .. } => {
            let is_its_own = owner(&cwd).is_ok_and(|(_, id)| id == format!("{SUBAGENT}{agent}"));
            Ok(is_its_own.then_some(cwd))
        }
        _ => Err(Error::usage("the hook's input has no `worktree_path`")
            .hint(format!("give it JSON on stdin, such as {EXAMPLE}"))),
    }
}

/// Leaves a process behind that removes the view, if it is unchanged, once these have ended.
fn remove_after(view: &Path, processes: &[i32]) -> Result<()> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("iop-agent").args(["hook", "remove-after"]).arg(view);
    command.args(processes.iter().map(i32::to_string)).current_dir("/").process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command.spawn().map(drop).context(|| "cannot start the view's removal")
}

/// Returns when the process has ended, or the view has gone by other means.
fn outwait(process: i32, view: &Path) {
    let pid = Pid::from_raw(process.max(0));
    let Some(process) = pid.and_then(|it| pidfd_open(it, PidfdFlags::empty()).ok()) else { return };
    let second = Timespec { tv_sec: 1, tv_nsec: 0 };
    // Only the directory around the view: a look into the view could make it busy.
    let around = view.ancestors().find(|it| it.parent().is_some_and(|it| it.ends_with("views")));
    while around.is_some_and(Path::exists)
        && poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&second)) != Ok(1)
    {}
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
        let mut places = state.mounts().into_iter().chain([state.views()]);
        let id = places.find_map(|it| path.strip_prefix(it).ok())?.iter().next()?.to_str()?;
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
