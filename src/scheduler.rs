//! Running tasks side by side, and the integrator beside them.
//!
//! It decides only when things start. What they start on, and in which order they land, was fixed
//! at dispatch.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use iop_integrator::queue::Integrator;
use iop_integrator::task::{Resolution, State};
use iop_integrator::{Task, Workspace};
use iop_overlay::gc::Sweep;
use iop_overlay::{Result, View};

/// How many views that wait for something may stay mounted. Others are mounted on demand.
const KEPT_MOUNTED: usize = 16;
/// How often the ledger is searched for work that another command has made.
const TICK: Duration = Duration::from_secs(1);

enum Message {
    /// A task's commands are done for now.
    Advanced(String, Result<()>),
    /// The integrator has landed or blocked a task.
    Integrated,
    Drained(Result<()>),
}

/// How far a command takes its tasks.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Land,
    Queue,
    /// As `Queue`, but dependents start on their predecessors' unlanded work.
    Export,
}

impl Goal {
    pub fn is_met(self, task: &Task) -> bool {
        match self {
            Self::Land => task.state.is_finished(),
            Self::Queue => task.state.is_finished() || task.state == State::Queued,
            Self::Export => task.state == State::Landed || task.exportable().is_some(),
        }
    }
}

pub struct Scheduler<'a> {
    workspace: &'a Workspace,
    jobs: usize,
    /// The tasks that it may start. `None`: all.
    only: Option<HashSet<String>>,
    pending: VecDeque<String>,
    /// Pending, running, or left to another command.
    taken: HashSet<String>,
    running: usize,
    /// The last ordinal that it has looked at.
    cursor: u64,
    mounted: Vec<String>,
    /// The tasks that it has started, landed or blocked.
    pub handled: BTreeSet<String>,
}

impl<'a> Scheduler<'a> {
    pub fn new(workspace: &'a Workspace, jobs: usize, only: Option<HashSet<String>>) -> Self {
        let (pending, taken, mounted, handled) = Default::default();
        Self { workspace, jobs, only, pending, taken, running: 0, cursor: 0, mounted, handled }
    }

    /// Goes on until nothing more can be started or landed.
    pub fn run(&mut self, goal: Goal) -> Result<()> {
        let (workspace, jobs, integrate) = (self.workspace, self.jobs, goal == Goal::Land);
        let ((sender, messages), (kick, kicks)) = (channel(), channel::<()>());
        let mut failure = Ok(());
        if goal == Goal::Export {
            self.dispatch_unlanded(workspace.ledger.read(|rows| rows.unfinished())?)?;
        }
        self.search()?;
        std::thread::scope(|threads| {
            let (integrated, drained) = (sender.clone(), sender.clone());
            let integrator = threads.spawn(move || {
                let mut integrator = Integrator::new(workspace, jobs);
                integrator.notify = Box::new(move || drop(integrated.send(Message::Integrated)));
                for () in kicks {
                    let _ = drained.send(Message::Drained(integrator.drain().map(drop)));
                }
                integrator.handled
            });
            let (mut draining, mut must_drain) = (false, integrate);
            loop {
                let halted = workspace.stop.load(Relaxed) || failure.is_err();
                while !halted
                    && self.running < jobs
                    && let Some(id) = self.pending.pop_front()
                {
                    self.running += 1;
                    let sender = sender.clone();
                    threads.spawn(move || advance(workspace, id, &sender));
                }
                if !halted && !draining && std::mem::take(&mut must_drain) {
                    draining = kick.send(()).is_ok();
                }
                let idle = self.running == 0 && !draining;
                let result = match (!idle).then(|| messages.recv_timeout(TICK)) {
                    Some(Ok(Message::Advanced(id, result))) => {
                        (self.running, must_drain) = (self.running - 1, integrate);
                        result.and_then(|()| self.advanced(id, goal))
                    }
                    Some(Ok(Message::Integrated)) => self.take_newcomers(),
                    Some(Ok(Message::Drained(result))) => {
                        draining = false;
                        result.and_then(|()| self.take_newcomers())
                    }
                    Some(Err(_)) => {
                        must_drain = integrate;
                        self.search()
                    }
                    None => self.search(),
                };
                failure = std::mem::replace(&mut failure, Ok(())).and(result);
                if idle && (halted || self.pending.is_empty()) {
                    break;
                }
            }
            drop(kick);
            self.handled.extend(integrator.join().expect("it does not panic"));
        });
        failure
    }

    fn consider(&mut self, task: &Task, is_head: bool) {
        let id = task.id();
        let is_due = is_head || task.resolution != Some(Resolution::Due);
        if task.is_automatic() && is_due && self.is_ours(task) && self.taken.insert(id.into()) {
            if is_head {
                self.pending.push_front(id.into())
            } else {
                self.pending.push_back(id.into())
            }
        }
    }

    /// Takes up the tasks that have got an ordinal since the last look.
    fn take_newcomers(&mut self) -> Result<()> {
        let (head, line) =
            self.workspace.ledger.read(|it| Ok((it.head()?, it.line(self.cursor, u32::MAX)?)))?;
        head.inspect(|head| self.consider(head, true));
        for task in &line {
            self.consider(task, false);
            self.cursor = task.ordinal.unwrap_or(self.cursor);
        }
        Ok(())
    }

    /// Looks at every task, deferred ones too. With work in hand there is no need yet.
    fn search(&mut self) -> Result<()> {
        self.take_newcomers()?;
        if self.pending.is_empty() {
            let unfinished = self.workspace.ledger.read(|rows| rows.unfinished())?;
            unfinished.iter().for_each(|task| self.consider(task, false));
        }
        Ok(())
    }

    fn is_ours(&self, task: &Task) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(task.id()))
    }

    fn dispatch_unlanded(&self, tasks: Vec<Task>) -> Result<()> {
        let mut waiting = tasks.iter().filter(|it| it.state == State::Waiting && self.is_ours(it));
        waiting.try_for_each(|task| self.workspace.dispatch_unlanded(task.id()))
    }

    fn advanced(&mut self, id: String, goal: Goal) -> Result<()> {
        let workspace = self.workspace;
        if goal == Goal::Export {
            self.dispatch_unlanded(workspace.ledger.read(|rows| rows.dependents(&id))?)?;
        }
        let task = workspace.task(&id)?;
        if !task.is_automatic()
            || task.resolution == Some(Resolution::Due) && task.ordinal > Some(self.cursor)
        {
            self.taken.remove(&id);
        }
        self.mounted.retain(|other| *other != id && workspace.state.views().join(other).exists());
        if self.mounted.len() < KEPT_MOUNTED {
            self.mounted.push(id.clone());
        } else if !task.is_automatic()
            && task.state != State::Verifying
            && let Some(view) = workspace.view(&id)?
        {
            let _ = view.unmount();
        }
        self.handled.insert(id);
        self.take_newcomers()
    }
}

/// Ends the views of finished tasks. Of these tasks' other views it leaves the first few ready for
/// people, or with `unmount` none.
pub fn leave_views(workspace: &Workspace, ids: &HashSet<String>, unmount: bool) -> Result<()> {
    if workspace.writable {
        workspace.end_views(&mut Sweep::new(false))?;
    }
    let mut tasks = workspace.ledger.read(|rows| rows.tasks())?;
    tasks.retain(|it| ids.contains(it.id()) && (it.dispatched.is_some() || it.backing.is_some()));
    tasks.retain(|it| (unmount || !it.state.is_finished()) && !workspace.is_claimed(it.id()));
    for (at, task) in tasks.iter().enumerate() {
        let left = if !unmount && at < KEPT_MOUNTED && !task.is_automatic() {
            workspace.open_view(task.id()).map(drop)
        } else if unmount || task.spec.run.is_some() {
            workspace.view(task.id())?.as_ref().map_or(Ok(()), View::unmount)
        } else {
            Ok(())
        };
        if let Err(error) = left {
            workspace.notice(format!("the view of {} stays as it is: {error}", task.id()));
        }
    }
    Ok(())
}

/// A task that another command has claimed is left to it.
fn advance(workspace: &Workspace, id: String, sender: &Sender<Message>) {
    let result =
        workspace.claim(&id).and_then(|claim| match claim.map(|it| (workspace.advance(&id), it)) {
            Some((Err(error), _claim)) => {
                workspace.block_on_error(&id, &error).map(drop).map_err(|_| error)
            }
            _ => Ok(()),
        });
    let _ = sender.send(Message::Advanced(id, result));
}
