//! For a program that stays open: when to look again, and what it should then make of a situation.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use iop_overlay::{Context, Result, State};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use crate::schedule::{Goal, Situation};
use crate::task::{Role, Task, TaskKey};

/// Sleeps until some command has written to the ledger or let go of a lock, as one that is killed
/// does too. A write shows before it is committed, so look once more a moment later.
pub struct ChangeWatch(OwnedFd);

impl ChangeWatch {
    pub fn new(state: &State) -> Result<Self> {
        let watch = || {
            let events = inotify::init(CreateFlags::CLOEXEC)?;
            // Probing a lock opens it only to read, so that looking wakes nobody.
            inotify::add_watch(&events, &state.dir, WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE)?;
            Ok::<_, Errno>(Self(events))
        };
        watch().at("watch", &state.dir).map_err(|error| {
            error.hint("raise the sysctls fs.inotify.max_user_instances and max_user_watches")
        })
    }

    pub fn wait(&self) -> Result<()> {
        let mut events = [MaybeUninit::uninit(); 4096];
        rustix::io::retry_on_intr(|| rustix::io::read(&self.0, &mut events).map(drop))?;
        Ok(())
    }
}

impl Situation {
    /// Whether it stays as it is until a person, or an outside agent, does something to it.
    pub fn needs_user(&self, task: &Task) -> bool {
        let waits_its_turn = task.is_queued() || self.holder(task).is_some();
        !waits_its_turn && self.action(task).is_some_and(|it| it.role != Role::Integrator)
    }

    /// Whether some command is moving tasks on.
    pub fn is_moving(&self) -> bool {
        self.scheduling || self.draining || !self.claimed.is_empty()
    }

    /// The tasks that a run would move on now, and that no command is seeing to.
    pub fn unattended(&self, goal: Goal) -> Vec<TaskKey> {
        let is_attended = |it: &Task| {
            self.scheduling || self.claimed.contains(&it.key) || self.draining && !it.is_automatic()
        };
        let due = self.tasks().iter().filter(|it| self.step_for(it, goal).is_some());
        let impatient = self.patience_ends().filter(|_| goal == Goal::Land).map(|it| it.0);
        due.chain(impatient).filter(|it| !is_attended(it)).map(|it| it.key.clone()).collect()
    }
}
