//! Keeping verify off the servers of tasks. A check that looks for its own server on a fixed port
//! would find a worker's, and pass on that task's code.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::RecvTimeoutError::Timeout;
use std::sync::mpsc::channel;
use std::time::Duration;

use super::candidate::CANDIDATE;
use crate::resources::Resources;
use crate::task::{Task, TaskKey};

const TICK: Duration = Duration::from_millis(100);
/// After this many ticks, sockets that have not changed are looked into again.
const LOOK_AGAIN: u64 = 10;

/// Whether a task's commands listen on a fixed port outside its range. The user is told which.
pub fn any_listens(res: &Resources) -> bool {
    let mut found = crate::teardown::free_fixed_ports(res);
    for listener in iop_guard::fixed_ports(&res.storage.state.dir) {
        let view = listener.scratch.file_name().unwrap_or_default().to_string_lossy();
        if !view.starts_with(CANDIDATE) {
            let (task, program, port) = (TaskKey::new(view), &listener.program, listener.port);
            res.observer.notice(format!(
                "verify waits while {program} of {task} listens on port {port}, since it could \
                 pass on that server (a server on $IOP_PORT holds nothing up)"
            ));
            found = true;
        }
    }
    found
}

/// Waits until no task listens. Returns false if it was stopped first.
pub fn wait_for_none(res: &Resources, task: &Task, stop: &AtomicBool) -> bool {
    while !res.host.is_stopped() && !stop.load(Relaxed) && !crate::role::is_halted(res, task) {
        if !any_listens(res) {
            return true;
        }
        std::thread::sleep(TICK);
    }
    false
}

/// Runs `work`, whose flag is set as soon as `stop` is, or a task listens.
pub fn watch<T>(res: &Resources, stop: &AtomicBool, work: impl FnOnce(&AtomicBool) -> T) -> T {
    let halt = &AtomicBool::new(false);
    std::thread::scope(|threads| {
        let (_working, ended) = channel::<()>();
        threads.spawn(move || {
            let (mut seen, mut same_for) = (None, 0);
            while ended.recv_timeout(TICK) == Err(Timeout) {
                // Finding whose they are reads all of `/proc`, which would take the checks' time.
                let sockets = Some(iop_guard::listening_sockets());
                (same_for, seen) = (if sockets == seen { same_for + 1 } else { 0 }, sockets);
                // A server that is just moving to the background can be missed.
                let is_due = same_for % LOOK_AGAIN == 0 || same_for < 3;
                if stop.load(Relaxed) || is_due && any_listens(res) {
                    return halt.store(true, Relaxed);
                }
            }
        });
        work(halt)
    })
}
