//! What every command starts with: its workspace's API, and a reporter.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use iop_integrator::api::{Observer, OpenMode, OpenOptions, Preferences, Selection, Update};
use iop_integrator::{Api, Task};
use iop_overlay::{Context, Error, Fault, Result, Scope, pin};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::locate::{self, Located};
use crate::notify::Notifier;
use crate::output::progress::{Reporter, Show};
use crate::output::{self, rows};
use crate::plan::{self, Settings};
use crate::plan_reader::PlanFileReader;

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
    pub api: Api,
    pub reporter: Arc<Reporter>,
    pub settings: Settings,
    pub json: bool,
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
        self.open_with(intent, Reporter::observe)
    }

    /// For a face that has its own use for stdout and stderr.
    pub fn open_quietly(
        &self,
        intent: Intent,
        listen: impl Fn(Update) + Send + Sync + 'static,
    ) -> Result<Session> {
        self.open_with(intent, move |_, update| listen(update))
    }

    fn open_with(
        &self,
        intent: Intent,
        listen: impl Fn(&Reporter, Update) + Send + Sync + 'static,
    ) -> Result<Session> {
        let Located { root, state, inside_task } = self.locate()?;
        let mode = match intent {
            Intent::Report if inside_task => OpenMode::ReadOnly,
            _ if inside_task => {
                return Err(Error::usage("this command cannot run inside a task")
                    .hint("run it outside; in here, `status`, `next` and `task diff` work"));
            }
            Intent::Report => OpenMode::Report,
            Intent::Change => OpenMode::Change,
            Intent::Start => OpenMode::Create,
        };
        let reporter = Arc::new(Reporter::new(state.tasks()));
        let listener = reporter.clone();
        let listen = Arc::new(move |update: Update| listen(&listener, update));
        let complain = listen.clone();
        let notifier = Notifier::new(&root, move |text| complain(Update::Notice(text)));
        let observer = Observer::new(move |update| match update {
            Update::Alert(alert) => notifier.send(&alert),
            update => listen(update),
        });
        // Tasks keep their last rules, so a broken settings file stops only what would add some.
        let settings = match plan::settings(&root) {
            Err(error) if intent == Intent::Start => return Err(error),
            Err(error) => {
                observer.notice(format!("going on without settings: {error}"));
                Settings::default()
            }
            Ok(settings) => settings,
        };
        pin::refuse_state_inside(&state, &Scope::single(&root))?;
        let (plans, preferences) = (Box::new(PlanFileReader(root.clone())), preferences(&settings));
        // The running program, even after an upgrade has replaced its file.
        let program = "/proc/self/exe".into();
        let api =
            Api::open(&root, state, OpenOptions { mode, observer, plans, preferences, program })?;
        Ok(Session { api, reporter, settings, json: self.json })
    }
}

/// Who a review is recorded under.
pub fn user_name() -> String {
    std::env::var("USER").unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()))
}

fn preferences(settings: &Settings) -> Preferences {
    let (hide, templates) = (settings.hide.clone(), settings.templates.clone());
    Preferences { hide, templates, retention: settings.retention, keep_limit: settings.keep_limit }
}

impl Session {
    /// Takes over a plan's own settings.
    pub fn adopt(&mut self, settings: Settings) {
        self.api.prefer(preferences(&settings));
        self.settings = settings;
    }

    /// `path`, or the workspace's own plan.
    pub fn load_plan(&self, path: Option<&Path>) -> Result<plan::Plan> {
        plan::load(self.api.root(), path, &|id| self.api.reports().knows(id))
    }

    pub fn default_plan(&self) -> PathBuf {
        self.api.root().join(plan::FILE_NAME)
    }

    /// Checked against the disk.
    pub fn pin_options(&self) -> Result<pin::Options> {
        let options = locate::pin_options(self.api.root(), &self.settings)?;
        pin::refuse_state_inside(self.api.state(), &options.scope)?;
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
        signal_hook::flag::register_conditional_default(SIGINT, self.api.stop_flag().clone())?;
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            if !iop_overlay::sys::is_ignored(signal) {
                signal_hook::flag::register(signal, self.api.stop_flag().clone())?;
            }
        }
        Ok(())
    }

    pub fn fail_if_stopped(&self, resume: &str) -> Result<()> {
        match self.api.stop_flag().load(std::sync::atomic::Ordering::Relaxed) {
            true => Err(Error::of(Fault::Stopped, "stopped by a signal")
                .hint(format!("`iop-agent {resume}` resumes"))),
            false => Ok(()),
        }
    }

    /// Prints where a task now stands and what it needs next.
    pub fn conclude(&self, task: &Task) -> Result<Exit> {
        self.fail_if_stopped("run")?;
        self.reporter.clear();
        let reports = self.api.reports();
        let situation = reports.situation(Selection::Current(std::slice::from_ref(&task.key)))?;
        let task = situation.task(&task.key).unwrap_or(task);
        if self.json {
            output::json(&output::json::task(&self.api, &situation, task));
        } else {
            rows::table(&self.api, &situation, &[task]);
            rows::left_out(&[task]);
            output::excerpt(task);
            rows::next(situation.action(task).or(situation.next().map(|next| next.1)).as_ref());
        }
        Ok(if task.blocker().is_some() { UNFINISHED } else { DONE })
    }
}
