//! What this machine can do, found out once, and whether this process has been told to stop.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use iop_guard::Guard;
use iop_overlay::Result;
use parking_lot::Mutex;

use crate::observer::Observer;

pub struct Host {
    /// The program that calls the guard's helper.
    pub program: PathBuf,
    /// Once set, commands are stopped and no more are started.
    pub stop: Arc<AtomicBool>,
    pub cannot_mount: AtomicBool,
    /// What each wanted guard comes to.
    guards: Mutex<Vec<(Guard, Guard)>>,
    observer: Arc<Observer>,
}

impl Host {
    pub fn new(program: PathBuf, observer: Arc<Observer>) -> Self {
        let (stop, cannot_mount, guards) = Default::default();
        Self { program, stop, cannot_mount, guards, observer }
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.load(Relaxed)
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
