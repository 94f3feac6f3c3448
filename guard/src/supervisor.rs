//! The supervisor: sets the guard up, runs the command, and ends all that the command started.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, exit};
use std::time::{Duration, Instant, SystemTime};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions, getppid, pidfd_open, setsid, wait};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use crate::log_relay::LogRelay;
use crate::sandbox::{HELPER, SETUP_FAILED, Sandbox};
use crate::{choose, half_written, processes, setup};
use iop_base::{Context, Error, Result, log, sys};

/// The time from SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

/// The time between rounds of SIGKILL: a process may fork just before it is hit.
const ROUND: Duration = Duration::from_millis(50);

/// The status of a command that was cut short. Its own could be 0, and pass for success.
const STOPPED: i32 = 128 + SIGTERM;

/// Returns at once, unless this process was started as the guard's helper: then it never returns.
/// Call it first in `main`, before there is a second thread.
pub fn helper() {
    let mut args = std::env::args_os().skip(1);
    if args.next().is_none_or(|first| first != HELPER) {
        return;
    }
    let status = match &args.collect::<Vec<_>>()[..] {
        [verb, guard] if verb == "try" => match choose::trial(&guard.to_string_lossy()) {
            Ok(()) => 0,
            Err(error) => {
                let _ = writeln!(io::stdout(), "{error}");
                SETUP_FAILED
            }
        },
        [verb, caller, sandbox, program, args @ ..] if verb == "run" => {
            let mut command = Command::new(program);
            command.args(args);
            let status = run(caller, sandbox, command);
            status.context(|| "the command did not run").unwrap_or_else(|e| fail(e, SETUP_FAILED))
        }
        _ => fail(Error::usage(format!("{HELPER} is for iop-agent's own use")), SETUP_FAILED),
    };
    exit(status)
}

/// The helper is a program of its own, and its stderr is the task's log.
fn fail(error: Error, status: i32) -> i32 {
    let hint = error.hint.as_ref().map(|hint| format!("hint: {hint}\n")).unwrap_or_default();
    let _ = write!(io::stderr(), "iop-agent: {error}\n{hint}");
    status
}

fn run(caller: &OsStr, sandbox: &OsStr, mut command: Command) -> Result<i32> {
    let sandbox: Sandbox = serde_json::from_slice(sandbox.as_encoded_bytes())?;
    let _ = rustix::thread::set_name(processes::SUPERVISOR);
    if !sandbox.interactive {
        // This fails only for the leader of a group, which the terminal does not signal either.
        let _ = setsid();
        // A group of its own, so that the command's `kill 0` spares the supervisor.
        command.process_group(0);
    }
    // The lease before the look at the caller: whoever finds the caller dead and the lease free
    // then knows that the command will never start.
    let lease = sandbox.lease.as_deref().map(take_lease).transpose()?;
    let Some(caller) = watch_caller(caller)? else { return Ok(STOPPED) };
    fs::create_dir_all(&sandbox.scratch).at("create", &sandbox.scratch)?;
    start_tracing(&sandbox)?;
    let _span = tracing::debug_span!("supervisor", pid = std::process::id()).entered();
    tracing::debug!(guard = %sandbox.guard, cwd = ?sandbox.cwd, sandbox.port, "setting up");
    let _surroundings = setup::enter(&sandbox, &mut command)?;

    let relay = if sandbox.interactive { LogRelay::NONE } else { LogRelay::new(&mut command)? };
    let events = Wakers::new(caller, relay)?;
    sys::end_with_parent(&mut command);
    match command.spawn() {
        Ok(child) => {
            let status = supervise(&sandbox, Pid::from_child(&child), events);
            let _ = lease.as_ref().map(|it| it.set_modified(SystemTime::now()));
            Ok(status)
        }
        Err(error) => {
            let status = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
            let program = Path::new(command.get_program()).display();
            Ok(fail(Error::new(format!("cannot run {program}: {error}")), status))
        }
    }
}

/// To a file of its own, because this process's stderr is the task's output.
fn start_tracing(sandbox: &Sandbox) -> Result<()> {
    if std::env::var_os(log::VARIABLE).is_none_or(|it| it.is_empty()) {
        return Ok(());
    }
    let path = sandbox.scratch.join("supervisor.log");
    log::start_in(File::options().append(true).create(true).open(&path).at("open", &path)?)
}

fn take_lease(path: &Path) -> Result<File> {
    let file = File::options().append(true).read(true).create(true).open(path).at("open", path)?;
    file.lock_shared().at("lock", path)?;
    Ok(file)
}

/// A descriptor that gets readable when the calling process dies, or `None` if it has died.
/// The parent-death signal would not do: it comes when the calling *thread* ends.
fn watch_caller(caller: &OsStr) -> Result<Option<OwnedFd>> {
    let pid = caller.to_str().and_then(processes::parse);
    let pid = pid.ok_or_else(|| Error::usage("the caller's process id is no number"))?;
    let watch = pidfd_open(pid, PidfdFlags::empty());
    if getppid() != Some(pid) {
        return Ok(None);
    }
    watch.map(Some).context(|| "cannot watch the calling process, which takes Linux 5.3")
}

/// Waits for the command or for a reason to stop it, then until no descendant is left.
fn supervise(sandbox: &Sandbox, command: Pid, mut events: Wakers) -> i32 {
    let status = loop {
        if let Some(status) = reap(command).status {
            break status;
        }
        if events.wait(None) {
            break STOPPED;
        }
    };
    // Once it is dead, the caller would wake every wait.
    events.caller = None;
    let left = if reap(command).remaining { processes::descendants() } else { Vec::new() };
    tracing::debug!(status, left = left.len(), "the command has ended");
    let open = half_written::open_for_writing(sandbox, &left);
    // A stopped process acts on SIGTERM only when it runs again.
    processes::signal(&left, &[Signal::TERM, Signal::CONT]);
    let deadline = Instant::now() + GRACE;
    while reap(command).remaining {
        let grace = deadline.checked_duration_since(Instant::now());
        if grace.is_none() {
            processes::signal(&processes::descendants(), &[Signal::KILL]);
        }
        events.wait(Some(grace.unwrap_or(ROUND)));
    }
    events.relay.copy();
    // A command that failed or was stopped is not taken for finished anyway.
    if status == 0
        && let Err(error) = half_written::record(sandbox, &open)
    {
        return fail(Error::new(format!("{open:?} may be half written: {error}")), 1);
    }
    status
}

struct Reaped {
    /// The command's exit status, if it was among them.
    status: Option<i32>,
    /// Whether any child is still alive.
    remaining: bool,
}

/// Collects every child that has ended.
fn reap(command: Pid) -> Reaped {
    let mut status = None;
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, end))) if pid == command => {
                status = end.exit_status().or(end.terminating_signal().map(|signal| 128 + signal));
            }
            Ok(Some(_)) => {}
            result => return Reaped { status, remaining: !matches!(result, Err(Errno::CHILD)) },
        }
    }
}

/// What wakes the supervisor.
struct Wakers {
    signals: SignalDelivery<UnixStream, SignalOnly>,
    caller: Option<OwnedFd>,
    relay: LogRelay,
}

impl Wakers {
    fn new(caller: OwnedFd, relay: LogRelay) -> Result<Self> {
        // The terminal's signals are for the command, and are caught only to outlive them. One that
        // is ignored, as under nohup, stays so for the command.
        let terminal = [SIGINT, SIGQUIT, SIGHUP].into_iter().filter(|&it| !sys::is_ignored(it));
        let (read, write) = UnixStream::pair()?;
        let caught = terminal.chain([SIGCHLD, SIGTERM]);
        let signals = SignalDelivery::with_pipe(read, write, SignalOnly, caught)?;
        sys::unblock_signals()?;
        Ok(Self { signals, caller: Some(caller), relay })
    }

    /// Sleeps until something happens. True if that is SIGTERM or the caller's death.
    fn wait(&mut self, timeout: Option<Duration>) -> bool {
        let mut watched = vec![PollFd::new(self.signals.get_read(), PollFlags::IN)];
        watched.extend(self.caller.as_ref().map(|caller| PollFd::new(caller, PollFlags::IN)));
        watched.extend(self.relay.pipes().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // An interrupted poll is one more way to wake.
        let _ = poll(&mut watched, timeout.as_ref());
        let orphaned = self.caller.is_some() && !watched[1].revents().is_empty();
        self.relay.copy();
        self.signals.pending().collect::<Vec<_>>().contains(&SIGTERM) || orphaned
    }
}
