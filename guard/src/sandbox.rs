//! The description of where a command runs, and the way to start its supervisor.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use crate::paths;
use crate::places::rebase;
use iop_base::{Error, GIT_VARIABLES, Result};

/// How many ports each task has. The last one is for its sccache server.
pub const PORTS: u16 = 20;

/// The supervisor's exit status when it could not set the guard up. The command did not run.
pub const SETUP_FAILED: i32 = 125;

/// The first argument that makes this program the guard's helper.
pub(crate) const HELPER: &str = "__guard";

/// The running program, even after an upgrade has replaced its file.
pub(crate) const THIS_PROGRAM: &str = "/proc/self/exe";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Guard {
    #[default]
    Auto,
    Namespace,
    Landlock,
    Off,
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Where a task's command runs. Every path is absolute and free of symlinks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sandbox {
    /// As [`crate::choose()`] gave it: never `Auto`.
    pub guard: Guard,
    /// The workspace's state directory, which the task can read and not write. SQLite reads a WAL
    /// database there only if its `-wal` and `-shm` files exist, so writers must leave them.
    #[serde(with = "paths")]
    pub state: PathBuf,
    /// Directories in the state that the task cannot see into.
    #[serde(with = "paths")]
    pub hidden: Vec<PathBuf>,
    /// Directories inside `hidden` that stay visible and writable, with their submounts.
    #[serde(with = "paths")]
    pub own: Vec<PathBuf>,
    /// A directory in the view, and a path that shows it in the namespace, in the order of
    /// mounting. A path inside `hidden` need not exist. Landlock denies these paths instead.
    #[serde(with = "paths")]
    pub shows: Vec<(PathBuf, PathBuf)>,
    /// A real path to show live and read-only, and its placeholder in the view: a file or a
    /// directory, as the real one is, in the namespace; else a symlink to the real path.
    #[serde(with = "paths")]
    pub shares: Vec<(PathBuf, PathBuf)>,
    /// The view's copy of an environment outside the workspace, and the real path that shows it in
    /// the namespace.
    #[serde(with = "paths")]
    pub environments: Vec<(PathBuf, PathBuf)>,
    /// Real paths outside the workspace that the task must not write. One inside `hidden` stays
    /// visible.
    #[serde(with = "paths")]
    pub read_only: Vec<PathBuf>,
    /// Where the command starts: in the view, or in a path that shows it.
    #[serde(with = "paths")]
    pub cwd: PathBuf,
    /// Holds the task's `TMPDIR`, build outputs and daemon addresses. Made if it is missing.
    #[serde(with = "paths")]
    pub scratch: PathBuf,
    /// The first of the task's [`PORTS`] ports.
    pub port: u16,
    /// A file that the supervisor holds under a shared `flock` until the last process has ended.
    /// It waits for the lock, so the caller must not keep an exclusive one. Its mtime then tells
    /// when that was.
    #[serde(with = "paths")]
    pub lease: Option<PathBuf>,
    /// The command keeps stdin, the terminal and the caller's process group. So Ctrl-C reaches the
    /// caller too, which has to catch it: the caller's death ends the command.
    pub interactive: bool,
    /// How much nicer the command is, unless it is interactive. Its I/O priority follows from that.
    pub niceness: u8,
    /// The view is a FUSE mount. The command never starts in the bare directory below it.
    pub is_mounted: bool,
}

impl Sandbox {
    /// The supervisor of `argv`. The caller adds variables and stdio, and spawns it from any thread.
    ///
    /// Its exit status is the command's, or 128 plus the signal that ended the command. SIGTERM
    /// ends the command and gives 143, whatever the command then exits with.
    pub fn command(&self, argv: &[OsString]) -> Result<Command> {
        self.command_with(Path::new(THIS_PROGRAM), argv)
    }

    /// As [`Self::command`], where `program` is the one that calls [`crate::helper`].
    pub fn command_with(&self, program: &Path, argv: &[OsString]) -> Result<Command> {
        if argv.is_empty() {
            return Err(Error::usage("there is no command to run"));
        }
        self.check()?;
        let mut command = helper_command(program, "run");
        command.arg(std::process::id().to_string()).arg(serde_json::to_string(self)?).args(argv);
        for name in GIT_VARIABLES {
            command.env_remove(name);
        }
        if !self.interactive {
            command.stdin(Stdio::null());
        }
        Ok(command)
    }

    fn check(&self) -> Result<()> {
        if self.port.checked_add(PORTS - 1).is_none() {
            return Err(Error::new(format!("there are no {PORTS} ports from {} on", self.port)));
        }
        match self.shows.iter().find(|(_, shown)| self.state.starts_with(shown)) {
            Some((_, shown)) => Err(Error::usage(format!(
                "the state directory {} is inside {}",
                self.state.display(),
                shown.display()
            ))
            .hint("set IOP_STATE_DIR to a directory outside the workspace")),
            None => Ok(()),
        }
    }

    /// `path` by way of the view's own path, if it lies in a path that shows the view.
    pub(crate) fn in_view(&self, path: &Path) -> Option<PathBuf> {
        self.shows.iter().rev().find_map(|(view, shown)| rebase(path, shown, view))
    }

    pub(crate) fn has_port(&self, port: u16) -> bool {
        port.checked_sub(self.port).is_some_and(|it| it < PORTS)
    }

    /// Where the command starts, by way of the view's own path.
    pub(crate) fn cwd_in_view(&self) -> PathBuf {
        self.in_view(&self.cwd).unwrap_or_else(|| self.cwd.clone())
    }

    /// Whether `path` is, holds or lies in the state, a view, or a path that shows one.
    pub(crate) fn overlaps(&self, path: &Path) -> bool {
        let shown = self.shows.iter().map(|(_, shown)| shown);
        let mut ours = shown.chain(&self.hidden).chain([&self.state]);
        ours.any(|it| it.starts_with(path) || path.starts_with(it))
    }
}

pub(crate) fn helper_command(program: &Path, verb: &str) -> Command {
    let mut command = Command::new(program);
    command.arg0("iop-agent").args([HELPER, verb]);
    command
}
