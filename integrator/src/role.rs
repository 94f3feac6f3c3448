//! Running one role's command in a view, under its guard.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use iop_guard::Sandbox;
use iop_overlay::path::{self, as_bytes};
use iop_overlay::{Context, Result, Snapshot, View};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags, Signal};

use crate::resources::Resources;
use crate::spec::{StartPlace, VerifyMode};
use crate::task::{Blocker, BlockerKind, Role, Task, TaskEvent};

/// The variables that a command must not inherit from an outer task.
const VARIABLES: [&str; 6] = [
    "IOP_TRY",
    "IOP_TRIES_FILE",
    "IOP_FEEDBACK_FILE",
    "IOP_PROMPT_FILE",
    "IOP_DIFF_FILE",
    "IOP_CHANGE_SET",
];
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// One command to run.
pub struct RoleCommand<'a> {
    res: &'a Resources,
    pub task: &'a Task,
    pub role: Role,
    pub view: &'a View,
    pub sandbox: Sandbox,
    pub timeout: Option<Duration>,
    pub log: PathBuf,
    /// Given on stdin, and in a file.
    pub prompt: Option<String>,
    pub variables: Vec<(&'static str, OsString)>,
    /// Stops this command alone.
    pub stop: Option<&'a AtomicBool>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CommandEnd {
    Exited(i32),
    TimedOut(Duration),
    /// Whatever the command says, it may have seen or written half a tree.
    ServerDied,
    Stopped,
}

pub struct CommandResult {
    pub end: CommandEnd,
    pub duration: Duration,
    log: PathBuf,
    /// Where this command's output starts in the log.
    start: u64,
}

impl CommandResult {
    /// The blocker of a command that did not pass. `what` names it.
    pub fn failure(&self, kind: BlockerKind, what: &str) -> Option<Blocker> {
        let summary = match self.end {
            CommandEnd::Exited(0) => return None,
            CommandEnd::Exited(status) => format!("{what} exited {status}"),
            CommandEnd::TimedOut(limit) => {
                format!("{what} timed out after {}", humantime::format_duration(limit))
            }
            CommandEnd::ServerDied => format!("the view's server died while {what} ran"),
            CommandEnd::Stopped => format!("{what} was stopped"),
        };
        Some(Blocker {
            evidence: tail(&self.log, self.start, 16 << 10),
            ..Blocker::new(kind, summary)
        })
    }
}

/// As a shell gives it: the code, or 128 plus the signal.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0))
}

/// At most the last `most` bytes of a file from `start` on, as text.
pub fn tail(path: &Path, start: u64, most: u64) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(start.max(file.metadata()?.len().saturating_sub(most))))?;
        file.take(most).read_to_end(&mut bytes)
    });
    String::from_utf8_lossy(&bytes).into_owned()
}

fn write_repositories(task: &Task, view: &View, snapshot: &Snapshot) -> Result<PathBuf> {
    let mut repositories = BTreeMap::new();
    for repository in &snapshot.scope().repositories {
        let Some(access) = task.access(&repository.id) else { continue };
        let pinned = snapshot.about.repositories.iter().find(|it| it.root == repository.root);
        let path = path::exact(as_bytes(&path::under(&view.root(), &repository.root)));
        let commit = pinned.and_then(|it| it.head.commit.as_ref());
        let entry = serde_json::json!({"path": path, "access": access, "base_commit": commit});
        repositories.insert(&repository.id, entry);
    }
    let json = serde_json::json!({"schema": 1, "repositories": repositories}).to_string();
    let file = view.dir().join(".iop-repositories.json");
    // Commands that are running may be reading it.
    if fs::read(&file).ok().as_deref() != Some(json.as_bytes()) {
        fs::write(&file, json).at("write", &file)?;
    }
    Ok(file)
}

impl<'a> RoleCommand<'a> {
    /// A role in the task's own view, or in a candidate of its.
    pub fn new(
        res: &'a Resources,
        task: &'a Task,
        role: Role,
        view: &'a View,
        snapshot: &Snapshot,
    ) -> Result<Self> {
        let (guard, is_own) = (res.host.guard(task.spec.guard)?, view.name == task.key.as_str());
        let start = match task.spec.unguarded && is_own {
            true => StartPlace::View,
            false => res.host.start_place(guard, task.spec.cwd),
        };
        crate::sandbox::tell_git(view, snapshot, start == StartPlace::Workspace)?;
        let mut sandbox = crate::sandbox::of(view, snapshot, guard, start)?;
        // Every landing waits for the commands in other views, such as candidates. The tasks that
        // land next come next, so that their verify runs while the others still work. A batch's
        // tasks had better finish together.
        if is_own {
            let first = res.ledger.read(|rows| rows.line(0, 2))?;
            let place = first.iter().position(|it| it.key == task.key);
            let place = place.filter(|_| task.spec.verify_mode != VerifyMode::Batch);
            sandbox.niceness = 5 * place.unwrap_or(2) as u8;
        }
        sandbox.lease = Some(res.storage.task_dir(&task.key).join("lease"));
        let repositories = write_repositories(task, view, snapshot)?;
        let mut variables = vec![("IOP_REPOSITORIES_FILE", repositories.into())];
        variables.extend(view.push_refusal(snapshot)?.map(|it| ("GIT_CONFIG_PARAMETERS", it)));
        Ok(Self {
            res,
            task,
            role,
            view,
            sandbox,
            timeout: task.spec.timeout,
            log: res.storage.log_path(&task.key),
            prompt: None,
            variables,
            stop: None,
        })
    }

    /// Writes a file for the command to read.
    pub fn hand_over(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        let file = self.res.storage.task_file(&self.task.key, name)?;
        fs::write(&file, bytes).at("write", &file).map(|()| file)
    }

    /// The supervisor of `argv`, with the task's variables.
    pub fn command(&self, argv: &[OsString]) -> Result<Command> {
        let mut command = self.sandbox.command_with(&self.res.host.program, argv)?;
        let state = &self.res.storage.state.dir;
        for name in VARIABLES {
            command.env_remove(name);
        }
        let tried =
            self.task.try_of.as_ref().map(|it| self.res.ledger.task(&it.task)).transpose()?;
        let task = tried.as_ref().unwrap_or(self.task);
        let number = self.task.try_of.as_ref().map(|it| it.number).or(task.picked);
        command
            .envs(number.map(|it| ("IOP_TRY", it.to_string())))
            .env("IOP_TASK", task.id())
            .env("IOP_ORDINAL", task.ordinal.map(|it| it.to_string()).unwrap_or_default())
            .env("IOP_ROLE", self.role.to_string())
            .env("IOP_VIEW", self.view.path())
            .env("IOP_WORKSPACE", &self.res.root)
            .env("IOP_STATE_DIR", state.parent().unwrap_or(state))
            .envs(self.variables.iter().cloned());
        if let Some(feedback) = self.task.feedback.as_ref().filter(|_| self.role != Role::Verify) {
            let file = self.hand_over("feedback", format!("{feedback}\n").as_bytes())?;
            command.env("IOP_FEEDBACK_FILE", file);
        }
        if let Some(prompt) = &self.prompt {
            let file = self.hand_over("prompt", prompt.as_bytes())?;
            command.stdin(File::open(&file)?).env("IOP_PROMPT_FILE", file);
        }
        Ok(command)
    }

    /// Stores what follows from a result, unless the command was stopped: then it is still to run.
    pub fn conclude(&self, result: &CommandResult, event: TaskEvent) -> Result<Task> {
        match result.end {
            CommandEnd::Stopped => self.res.ledger.task(&self.task.key),
            _ => self.res.ledger.offer(&self.task.key, event),
        }
    }

    /// Runs `script` under `sh -c`, with its output in the log.
    pub fn run(&self, script: &str) -> Result<CommandResult> {
        self.logged(script.trim().lines().next().unwrap_or_default(), |log| {
            let mut command =
                self.command(&["sh".into(), "-c".into(), "--".into(), script.into()])?;
            let child = command.stdout(log.try_clone()?).stderr(log).spawn();
            drop(command);
            self.wait(child.context(|| "cannot start a command")?)
        })
    }

    /// Does something in the view under a title in the log, which it is given.
    pub fn logged(
        &self,
        title: &str,
        act: impl FnOnce(File) -> Result<CommandEnd>,
    ) -> Result<CommandResult> {
        let mut log =
            File::options().create(true).append(true).open(&self.log).at("open", &self.log)?;
        writeln!(log, "--- {}: {title}", self.role).at("write", &self.log)?;
        let (start, started) = (log.metadata()?.len(), Instant::now());

        self.view.ready()?;
        let server = self.view.server();
        let end = match act(log)? {
            CommandEnd::Exited(_) if self.view.server() != server => {
                self.view.ready()?;
                CommandEnd::ServerDied
            }
            end => end,
        };
        tracing::debug!(role = %self.role, ?end, took = ?started.elapsed(), "{title}");
        Ok(CommandResult { end, duration: started.elapsed(), log: self.log.clone(), start })
    }

    fn is_halted(&self) -> bool {
        self.role != Role::Teardown && is_halted(self.res, self.task)
    }

    pub fn is_stopped(&self) -> bool {
        self.is_interrupted() || self.is_halted()
    }

    fn is_interrupted(&self) -> bool {
        self.res.host.is_stopped() && self.role != Role::Teardown
            || self.stop.is_some_and(|it| it.load(Relaxed))
    }

    fn wait(&self, mut child: Child) -> Result<CommandEnd> {
        let process = rustix::process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
        let started = Instant::now();
        let end = loop {
            let _ = rustix::event::poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&TICK));
            let status = child.try_wait()?;
            // A signal to the whole process group may have ended the command too.
            let stopped = self.is_interrupted() || status.is_none() && self.is_halted();
            match (status, self.timeout) {
                (Some(status), _) if status.success() || !stopped => {
                    return Ok(CommandEnd::Exited(exit_code(status)));
                }
                _ if stopped => break CommandEnd::Stopped,
                (_, Some(limit)) if started.elapsed() >= limit => {
                    break CommandEnd::TimedOut(limit);
                }
                _ => {}
            }
        };
        let _ = rustix::process::pidfd_send_signal(&process, Signal::TERM);
        child.wait()?;
        Ok(end)
    }

    /// The setups that a new view needs, in order: an id for each, where it starts, and its command.
    pub fn setups(&self) -> Vec<(String, PathBuf, String)> {
        let repositories = self.task.scope().repositories.iter();
        let repositories = repositories.filter(|it| self.task.access(&it.id).is_some());
        let of_repositories = repositories
            .filter_map(|it| Some((it.id.clone(), self.cwd_in(&it.root), it.setup.clone()?)));
        let own =
            self.task.spec.setup.clone().map(|it| (String::new(), self.sandbox.cwd.clone(), it));
        of_repositories.chain(own).collect()
    }

    /// A tree path, by the same way into the view that the job's own directory takes.
    pub fn cwd_in(&self, tree_path: &[u8]) -> PathBuf {
        let depth = path::names(&self.task.scope().workspace).count();
        path::under(self.sandbox.cwd.ancestors().nth(depth).unwrap_or(&self.sandbox.cwd), tree_path)
    }
}

/// How a setup is named in a blocker.
pub fn setup_name(id: &str) -> String {
    if id.is_empty() { "setup".into() } else { format!("the setup of {id}") }
}

/// Whether another command has stopped the task since it was read, or ended its try.
pub fn is_halted(res: &Resources, task: &Task) -> bool {
    let could_be = !task.is_finished() && task.blocker().is_none();
    could_be && res.ledger.read(|rows| rows.is_halted(&task.key)).unwrap_or(false)
}
