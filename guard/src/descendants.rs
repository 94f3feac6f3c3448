//! Finds the processes below this one. As it is a subreaper, none of them can get away.

use std::collections::HashMap;
use std::fs;

use bstr::ByteSlice;
use rustix::process::{Pid, Signal, getpid, kill_process};

/// Sends each signal to every descendant, parents first.
pub(crate) fn signal(signals: &[Signal]) {
    let mut children = children_by_parent();
    let mut found = children.remove(&getpid()).unwrap_or_default();
    while let Some(pid) = found.pop() {
        for &signal in signals {
            // It may have just ended. One that belongs to another user can only be waited for.
            let _ = kill_process(pid, signal);
        }
        found.extend(children.remove(&pid).unwrap_or_default());
    }
}

/// Reads all of `/proc`, because many kernels are built without its `children` files.
fn children_by_parent() -> HashMap<Pid, Vec<Pid>> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(parse) else { continue };
        let stat = fs::read(entry.path().join("stat")).unwrap_or_default();
        if let Some(parent) = parent(&stat) {
            children.entry(parent).or_default().push(pid);
        }
    }
    children
}

/// `stat` reads `pid (name) state parent ...`, and the name may hold any bytes.
fn parent(stat: &[u8]) -> Option<Pid> {
    let (_, rest) = stat.rsplit_once_str(")")?;
    parse(rest.to_str().ok()?.split_whitespace().nth(1)?)
}

pub(crate) fn parse(pid: &str) -> Option<Pid> {
    Pid::from_raw(pid.parse().ok().filter(|&pid| pid > 0)?)
}
