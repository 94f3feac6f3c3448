//! The machine's processes, as `/proc` shows them.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustix::process::{Pid, Signal, getpid, getppid, kill_process};

use crate::sandbox::{HELPER, Sandbox};

/// The name that a supervisor gives its process.
pub(crate) const SUPERVISOR: &std::ffi::CStr = c"iop-supervisor";

pub(crate) struct Process {
    pub pid: Pid,
    pub name: String,
}

impl Process {
    pub fn file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }

    /// The number of each open descriptor, and what it leads to.
    pub fn descriptors(&self) -> impl Iterator<Item = (String, PathBuf)> + use<> {
        let entries = fs::read_dir(self.file("fd")).into_iter().flatten().flatten();
        entries.filter_map(|it| {
            Some((it.file_name().into_string().ok()?, it.path().read_link().ok()?))
        })
    }
}

/// Every process, by its parent.
pub(crate) struct ProcessTree(HashMap<Option<Pid>, Vec<Process>>);

impl ProcessTree {
    /// Reads all of `/proc`, because many kernels are built without its `children` files.
    pub fn read() -> Self {
        let mut children = HashMap::<_, Vec<_>>::new();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) = entry.file_name().to_str().and_then(parse) else { continue };
            let stat = fs::read(entry.path().join("stat")).unwrap_or_default();
            if let Some((name, parent)) = name_and_parent(&stat) {
                children.entry(parent).or_default().push(Process { pid, name });
            }
        }
        Self(children)
    }

    /// Takes out all that is below a process, parents first. None gets away from a supervisor, as
    /// that is a subreaper.
    pub fn take_descendants(&mut self, pid: Pid) -> Vec<Process> {
        let (mut found, mut next) = (self.0.remove(&Some(pid)).unwrap_or_default(), 0);
        while let Some(process) = found.get(next) {
            found.extend(self.0.remove(&Some(process.pid)).unwrap_or_default());
            next += 1;
        }
        found
    }

    /// Each running supervisor, with the sandbox that its arguments describe.
    pub fn supervisors(&self) -> Vec<(Pid, Sandbox)> {
        let named =
            self.0.values().flatten().filter(|it| it.name.as_bytes() == SUPERVISOR.to_bytes());
        let described = named.filter_map(|process| {
            let line = fs::read(process.file("cmdline")).ok()?;
            let json = line.split_str("\0").skip_while(|it| *it != HELPER.as_bytes()).nth(3)?;
            Some((process.pid, serde_json::from_slice(json).ok()?))
        });
        described.collect()
    }
}

pub(crate) fn descendants() -> Vec<Process> {
    ProcessTree::read().take_descendants(getpid())
}

pub(crate) fn signal(processes: &[Process], signals: &[Signal]) {
    for process in processes {
        for &signal in signals {
            // It may have just ended. One that belongs to another user can only be waited for.
            let _ = kill_process(process.pid, signal);
        }
    }
}

/// `stat` reads `pid (name) state parent ...`, and the name may hold any bytes.
fn name_and_parent(stat: &[u8]) -> Option<(String, Option<Pid>)> {
    let (name, rest) = stat.split_once_str("(")?.1.rsplit_once_str(")")?;
    Some((name.to_str_lossy().into(), parse(rest.to_str().ok()?.split_whitespace().nth(1)?)))
}

pub(crate) fn parse(pid: &str) -> Option<Pid> {
    Pid::from_raw(pid.parse().ok().filter(|&pid| pid > 0)?)
}

/// The processes above this one whose working directory is in `directory`.
pub fn ancestors_inside(directory: &Path) -> Vec<i32> {
    let parent = |pid: &Pid| name_and_parent(&fs::read(format!("/proc/{pid}/stat")).ok()?)?.1;
    let is_inside = |pid: &Pid| {
        fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|it| it.starts_with(directory))
    };
    std::iter::successors(getppid(), parent).filter(is_inside).map(Pid::as_raw_pid).collect()
}
