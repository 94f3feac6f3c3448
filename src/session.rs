//! What every command starts with: its workspace, opened and mended, and a reporter.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use iop_integrator::prompt::Templates;
use iop_integrator::workspace::Settled;
use iop_integrator::workspace::{Mode, Preferences};
use iop_integrator::{Task, Workspace};
use iop_overlay::{Context, Error, Result, Scope, pin};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::locate::{self, Located};
use crate::output::progress::{Reporter, Show};
use crate::output::{self, rows};
use crate::plan::{self, Settings};

/// A process's exit status.
pub type Exit = u8;
pub const DONE: Exit = 0;
/// A task of this call is blocked or held.
pub const UNFINISHED: Exit = 1;

/// The options that every command takes.
#[derive(clap::Args, Debug, Clone)]
pub struct Global {
    /// Work as if started in DIR
    #[arg(short = 'C', global = true, value_name = "DIR")]
    pub directory: Option<PathBuf>,
    /// Report as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

/// What a command does to the state.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Report,
    Change,
    /// A change that needs no task to exist, and so makes the state if there is none.
    Start,
}

pub struct Session {
    pub workspace: Workspace,
    pub reporter: Arc<Reporter>,
    pub settings: Settings,
    pub json: bool,
    /// The landing that this command found interrupted.
    pub recovered: Option<Settled>,
}

impl Global {
    /// The directory that relative paths start from.
    pub fn dir(&self) -> Result<PathBuf> {
        let dir = self.directory.as_deref().unwrap_or(Path::new("."));
        dir.canonicalize().at("enter", dir).map_err(|error| {
            Error::usage(error).hint("go to your repository, or name it with `-C DIR`")
        })
    }

    pub fn locate(&self) -> Result<Located> {
        locate::workspace(&self.dir()?)
    }

    pub fn open(&self, intent: Intent) -> Result<Session> {
        let Located { root, state, inside_task } = self.locate()?;
        let mode = match intent {
            Intent::Report if inside_task => Mode::ReadOnly,
            _ if inside_task => {
                return Err(Error::usage("this command cannot run inside a task")
                    .hint("run it outside; in here, `status`, `next` and `task diff` work"));
            }
            Intent::Start => Mode::Create,
            _ => Mode::Existing,
        };
        // Tasks carry their own rules, so a broken settings file stops only what would add some.
        let settings = match plan::settings(&root) {
            Err(error) if intent == Intent::Start => return Err(error),
            settings => settings,
        };
        pin::refuse_state_inside(&state, &Scope::single(&root))?;
        let reporter = Arc::new(Reporter::new(state.tasks()));
        let mut workspace = Workspace::open(&root, state, mode)?;
        let observer = reporter.clone();
        workspace.observer = Box::new(move |event| observer.observe(event));
        let settings = settings.unwrap_or_else(|error| {
            workspace.notice(format!("going on without settings: {error}"));
            Settings::default()
        });
        let recovered = workspace.mend()?;
        let mut session = Session {
            workspace,
            reporter,
            settings: Settings::default(),
            json: self.json,
            recovered,
        };
        session.adopt(settings);
        Ok(session)
    }
}

impl Session {
    pub fn adopt(&mut self, settings: Settings) {
        let plan::Templates { worker, reviewer, resolver } = settings.templates.clone();
        let templates = Templates { worker, reviewer, resolver };
        let (hide, retention) = (settings.hide.clone(), settings.retention);
        self.workspace.preferences = Preferences { hide, templates, retention };
        self.settings = settings;
    }

    /// Checked against the disk.
    pub fn pin_options(&self) -> Result<pin::Options> {
        let options = locate::pin_options(&self.workspace.root, &self.settings)?;
        pin::refuse_state_inside(&self.workspace.state, &options.scope)?;
        Ok(options)
    }

    /// Agents wait more than they compute, so the default is not held to the number of cores.
    pub fn jobs(&self, asked: Option<std::num::NonZeroUsize>) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        asked.map(usize::from).or(self.settings.jobs).unwrap_or(cores.max(8))
    }

    /// For a command that runs roles: shows their progress, and turns signals into an orderly stop.
    /// A second Ctrl-C ends the process at once, which loses nothing either.
    pub fn supervise(&self, show: Show) -> Result<()> {
        self.reporter.show(show);
        signal_hook::flag::register_conditional_default(SIGINT, self.workspace.stop.clone())?;
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            if !iop_overlay::sys::is_ignored(signal) {
                signal_hook::flag::register(signal, self.workspace.stop.clone())?;
            }
        }
        Ok(())
    }

    pub fn fail_if_stopped(&self, resume: &str) -> Result<()> {
        match self.workspace.stop.load(std::sync::atomic::Ordering::Relaxed) {
            true => {
                Err(Error::new("stopped by a signal").hint(format!("`iop-agent {resume}` resumes")))
            }
            false => Ok(()),
        }
    }

    /// Prints where a task now stands and what it needs next.
    pub fn conclude(&self, task: &Task) -> Result<Exit> {
        self.fail_if_stopped("run")?;
        self.reporter.clear();
        let situation = self.workspace.situation()?;
        let task = situation.task(task.id()).unwrap_or(task);
        if self.json {
            output::json(&output::json::task(&self.workspace, &situation, task));
        } else {
            rows::table(&self.workspace, &situation, &[task]);
            rows::left_out(&[task]);
            rows::evidence(task);
            rows::next(situation.action(task).or(situation.next().map(|next| next.1)).as_ref());
        }
        Ok(if task.blocker.is_some() { UNFINISHED } else { DONE })
    }
}
