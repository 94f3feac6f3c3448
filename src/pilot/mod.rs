//! What the dashboard and the MCP server share: they stay open, so they watch the state, carry out
//! orders in the background, and move tasks on while no `run` does.

mod jobs;
mod order;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use iop_integrator::Api;
use iop_integrator::api::{ChangeWatch, Goal, RunOptions, RunRequest, Selection, Situation};
use iop_integrator::task::TaskKey;
use iop_overlay::{Error, Result};
use parking_lot::Mutex;

use crate::session::{Global, Intent, Session};
use jobs::Jobs;
pub use jobs::Message;
pub use order::{NewWork, Order, TaskOrder};

/// How often logs and activity are read while something is at work.
const TICK: Duration = Duration::from_secs(1);
const LEAST_PAUSE: Duration = Duration::from_millis(50);

/// The workspace at one moment.
pub struct Overview {
    pub situation: Situation,
    /// Whether this process has work under way, which ends with it.
    pub is_working: bool,
    /// Whether another process is running the tasks.
    pub is_beside_run: bool,
    /// Why this process starts nothing, until [`Pilot::go_on`].
    pub halted: Option<Error>,
}

impl Overview {
    /// Whether anything will change by itself.
    pub fn is_moving(&self) -> bool {
        self.is_working || self.situation.is_moving()
    }
}

#[derive(Default)]
struct Driving {
    under_way: bool,
    /// What it last started on. A run that changed nothing is not started again.
    last: Option<(u64, Vec<TaskKey>)>,
    /// An error such as a failed login would only come again.
    halted: Option<Error>,
    /// From a request until nothing is left to do.
    is_wanted: bool,
}

pub struct Pilot {
    /// For reading. It stays open, since closing one counts as a change.
    pub api: Api,
    /// How far it takes tasks. `None`: it only watches.
    goal: Option<Goal>,
    /// Whether it starts tasks that nobody has asked it about. Where no person sees that, it would
    /// take up a run that they have just interrupted.
    is_eager: bool,
    jobs: Arc<Jobs>,
    driving: Mutex<Driving>,
    wake: SyncSender<()>,
}

impl Pilot {
    /// `show` gets an overview now, after each change, and every second while something is at work.
    pub fn start(
        global: &Global,
        goal: Option<Goal>,
        is_eager: bool,
        say: impl Fn(Message) + Send + Sync + 'static,
        show: impl Fn(&Api, Result<Overview>) + Send + 'static,
    ) -> Result<Arc<Self>> {
        let ((wake, wakes), place) = (sync_channel(1), global.locate()?);
        let jobs = Arc::new(Jobs::new(global.clone(), wake.clone(), say));
        let mut session = jobs.open(Intent::Report)?;
        if !place.inside_task && session.api.reports().version()? == 0 {
            // Only state that exists can be watched.
            session = jobs.open(Intent::Start)?;
        }
        let (watch, changed) = (ChangeWatch::new(session.api.state())?, wake.clone());
        std::thread::spawn(move || {
            while watch.wait().is_ok() {
                let _ = changed.try_send(());
                std::thread::sleep(LEAST_PAUSE);
            }
        });
        let (api, goal) = (session.api, goal.filter(|_| !place.inside_task));
        let pilot = Arc::new(Self { api, goal, is_eager, jobs, driving: Mutex::default(), wake });
        let follower = pilot.clone();
        std::thread::spawn(move || follower.follow(&wakes, show));
        Ok(pilot)
    }

    fn follow(self: &Arc<Self>, wakes: &Receiver<()>, show: impl Fn(&Api, Result<Overview>)) {
        let mut was_woken = true;
        loop {
            let (start, overview) = (Instant::now(), self.look(self.is_eager));
            let looks_again = was_woken || overview.as_ref().is_ok_and(Overview::is_moving);
            show(&self.api, overview);
            // However many tasks there are, looking takes a tenth of a core at most.
            std::thread::sleep(LEAST_PAUSE.max(start.elapsed() * 9).min(3 * TICK));
            was_woken =
                if looks_again { wakes.recv_timeout(TICK).is_ok() } else { wakes.recv().is_ok() };
        }
    }

    /// Asks for a new overview, for a change that no command has made.
    pub fn refresh(&self) {
        let _ = self.wake.try_send(());
    }

    /// Reads the workspace, and starts a run if one is due and wanted.
    pub fn look(self: &Arc<Self>, is_wanted: bool) -> Result<Overview> {
        // Both are read first, so that work that ends meanwhile still counts as under way.
        let (mut driving, was_working) = (self.driving.lock(), self.jobs.any());
        let reports = self.api.reports();
        let (version, situation) =
            (reports.version()?, reports.situation(Selection::Current(&[]))?);
        driving.is_wanted |= is_wanted;
        let may_start = driving.is_wanted && !driving.under_way && driving.halted.is_none();
        if let Some(goal) = self.goal.filter(|_| may_start) {
            let due = (version, situation.unattended(goal));
            driving.is_wanted = was_working || !due.1.is_empty();
            if !due.1.is_empty() && driving.last.as_ref() != Some(&due) {
                tracing::debug!(tasks = due.1.len(), "no run is under way, so this one starts");
                (driving.under_way, driving.last) = (true, Some(due));
                let pilot = self.clone();
                let ended = move |result: Result<()>| {
                    let mut driving = pilot.driving.lock();
                    (driving.under_way, driving.halted) = (false, result.err());
                };
                self.jobs.spawn(Intent::Change, move |session| drive(session, goal), ended);
            }
        }
        let is_working = was_working || driving.under_way;
        let is_beside_run = situation.scheduling && !driving.under_way;
        Ok(Overview { situation, is_working, is_beside_run, halted: driving.halted.clone() })
    }

    /// Lets tasks start again after an error.
    pub fn go_on(&self) {
        let mut driving = self.driving.lock();
        (driving.halted, driving.last, driving.is_wanted) = (None, None, true);
        self.refresh();
    }

    /// Returns at once. `done` gets a line that says what came of it.
    pub fn order(
        self: &Arc<Self>,
        order: Order,
        done: impl FnOnce(Result<String>) + Send + 'static,
    ) {
        let pilot = self.clone();
        let done = move |result| {
            pilot.go_on();
            done(result);
        };
        self.jobs.spawn(order.intent(), |session| order.carry_out(session), done);
    }

    /// A session of its own, for work on the caller's thread.
    pub fn open(&self, intent: Intent) -> Result<Session> {
        self.jobs.open(intent)
    }

    /// Ends this process's work as Ctrl-C ends a run, and says whether there was any.
    pub fn stop(&self) -> bool {
        self.jobs.stop()
    }
}

fn drive(session: &Session, goal: Goal) -> Result<()> {
    let request = RunRequest {
        plan: None,
        planned: Vec::new(),
        given: Vec::new(),
        choice: Default::default(),
        overrides: Default::default(),
        options: session.pin_options()?,
    };
    let (jobs, integrate) = (session.jobs(None), goal == Goal::Land);
    let options = RunOptions { jobs, integrate, export: None, unmount: false };
    session.api.runs().run(request, &options)?.ended
}
