//! What this machine can do, found out once, and whether this process has been told to stop.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use iop_guard::Guard;
use iop_overlay::{Error, Fault, Result, Scope, State};
use parking_lot::Mutex;

use crate::observer::Observer;
use crate::spec::{Performer, Spec, StartPlace};

pub struct Host {
    /// The program that calls the guard's helper.
    pub program: PathBuf,
    /// Once set, commands are stopped and no more are started.
    pub stop: Arc<AtomicBool>,
    pub cannot_mount: AtomicBool,
    /// What each wanted guard comes to.
    guards: Mutex<Vec<(Guard, Guard)>>,
    has_remote_engine: OnceLock<bool>,
    observer: Arc<Observer>,
}

impl Host {
    pub fn new(program: PathBuf, observer: Arc<Observer>) -> Self {
        let (stop, cannot_mount, guards, has_remote_engine) = Default::default();
        Self { program, stop, cannot_mount, guards, has_remote_engine, observer }
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.load(Relaxed)
    }

    /// Refuses tasks that could not do their work here, or could not land it.
    pub fn admit(
        &self,
        specs: impl Iterator<Item = Spec>,
        scope: &Scope,
        state: &State,
    ) -> Result<()> {
        let trees = scope.outermost().into_iter().map(|root| scope.real(root));
        trees.chain([state.dir.clone()]).try_for_each(|dir| iop_guard::try_filesystem(&dir))?;
        for spec in specs {
            self.guard(spec.guard)?;
            spec.performers().try_for_each(|it| self.admit_performer(&spec, it))?;
        }
        Ok(())
    }

    /// Refuses a command that could not run under the guard that its task gets here. It is asked
    /// again as the command starts, since a task can be resumed under another guard.
    pub fn admit_performer(&self, spec: &Spec, performer: &Performer) -> Result<()> {
        if self.guard(spec.guard)? != Guard::Landlock
            || !iop_guard::needs_codex_sandbox(&performer.command_line())
        {
            return Ok(());
        }
        let cause = format!(
            "{} runs Codex, whose own sandbox cannot start under the Landlock guard",
            spec.id
        );
        Err(Error::of(Fault::Refused, cause).hint(
            "get the namespace guard, as `iop-agent doctor` explains; or give Codex \
             `--sandbox danger-full-access`, and rely on the guard alone",
        ))
    }

    /// Whether the commands of a task with this spec start at the workspace's path, in a candidate.
    pub fn starts_at_workspace(&self, spec: &Spec) -> Result<bool> {
        Ok(self.start_place(self.guard(spec.guard)?, spec.cwd) == StartPlace::Workspace)
    }

    /// Where commands can start safely, given where the user wants them to. A change is announced.
    pub fn start_place(&self, guard: Guard, wanted: StartPlace) -> StartPlace {
        let has_remote_engine = || {
            let remote = iop_guard::remote_engine().inspect(|engine| {
                self.observer.notice(format!(
                    "commands start in $IOP_VIEW: {engine}, and would take the workspace's path \
                     for the real tree"
                ));
            });
            remote.is_some()
        };
        let is_at_home = guard == Guard::Namespace
            && wanted == StartPlace::Workspace
            && !*self.has_remote_engine.get_or_init(has_remote_engine);
        if is_at_home { StartPlace::Workspace } else { StartPlace::View }
    }

    /// Whether the namespace guard works here. Nothing is announced.
    pub fn has_namespaces(&self) -> bool {
        let is_known = self.guards.lock().iter().any(|(_, it)| *it == Guard::Namespace);
        is_known || self.guard(Guard::Namespace).is_ok()
    }

    /// The guard that a wanted one comes to. A fallback is announced.
    pub fn guard(&self, wanted: Guard) -> Result<Guard> {
        let mut guards = self.guards.lock();
        if let Some((_, guard)) = guards.iter().find(|(it, _)| *it == wanted) {
            return Ok(*guard);
        }
        let choice = iop_guard::choose_with(&self.program, wanted)?;
        if let Some((_, cause)) = choice.refused.first() {
            let guard = choice.guard;
            self.observer
                .notice(format!("falling back to guard {guard}: {cause} (see `iop-agent doctor`)"));
        }
        guards.push((wanted, choice.guard));
        Ok(choice.guard)
    }
}
