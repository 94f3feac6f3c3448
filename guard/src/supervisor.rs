//! The supervisor: sets the guard up, runs the command, and ends all that the command started.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, exit};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, getpid, getppid, pidfd_open, set_child_subreaper, setsid,
    wait,
};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use super::{
    Guard, HELPER, SETUP_FAILED, Sandbox, choose, descendants, environment, landlock, namespace,
};
use iop_base::{Context, Error, Result, sys};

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
            let status = run(caller, sandbox, Command::new(program).args(args));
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

fn run(caller: &OsStr, sandbox: &OsStr, command: &mut Command) -> Result<i32> {
    let sandbox: Sandbox = serde_json::from_slice(sandbox.as_encoded_bytes())?;
    let _ = rustix::thread::set_name(c"iop-supervisor");
    if !sandbox.interactive {
        // This fails only for the leader of a group, which the terminal does not signal either.
        let _ = setsid();
        // A group of its own, so that the command's `kill 0` spares the supervisor.
        command.process_group(0);
    }
    // The lease before the look at the caller: whoever finds the caller dead and the lease free
    // then knows that the command will never start.
    let _lease = sandbox.lease.as_deref().map(take_lease).transpose()?;
    let Some(caller) = watch_caller(caller)? else { return Ok(STOPPED) };
    set_child_subreaper(Some(getpid())).context(|| "cannot adopt the command's processes")?;
    enter(&sandbox, command)?;

    let events = Events::new(caller)?;
    sys::end_with_parent(command);
    match command.spawn() {
        Ok(child) => Ok(supervise(Pid::from_child(&child), events)),
        Err(error) => {
            let status = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
            let program = Path::new(command.get_program()).display();
            Ok(fail(Error::new(format!("cannot run {program}: {error}")), status))
        }
    }
}

fn take_lease(path: &Path) -> Result<File> {
    let file = File::options().append(true).read(true).create(true).open(path).at("open", path)?;
    file.lock_shared().at("lock", path)?;
    Ok(file)
}

/// A descriptor that gets readable when the calling process dies, or `None` if it has died.
/// The parent-death signal would not do: it comes when the calling *thread* ends.
fn watch_caller(caller: &OsStr) -> Result<Option<OwnedFd>> {
    let pid = caller.to_str().and_then(descendants::parse);
    let pid = pid.ok_or_else(|| Error::usage("the caller's process id is no number"))?;
    let watch = pidfd_open(pid, PidfdFlags::empty());
    if getppid() != Some(pid) {
        return Ok(None);
    }
    watch.map(Some).context(|| "cannot watch the calling process, which takes Linux 5.3")
}

fn enter(sandbox: &Sandbox, command: &mut Command) -> Result<()> {
    for directory in sandbox.hidden.iter().chain([&sandbox.scratch]) {
        fs::create_dir_all(directory).at("create", directory)?;
    }
    let cwd = environment::set(sandbox, command)?;
    match sandbox.guard {
        Guard::Namespace => namespace::enter(sandbox)?,
        Guard::Landlock => landlock::enter(sandbox)?,
        Guard::Off => {}
        Guard::Auto => return Err(Error::new("no guard was chosen")),
    }
    std::env::set_current_dir(&cwd).at("enter", &cwd)
}

/// Waits for the command or for a reason to stop it, then until no descendant is left.
fn supervise(command: Pid, mut events: Events) -> i32 {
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
    if reap(command).remaining {
        // A stopped process acts on SIGTERM only when it runs again.
        descendants::signal(&[Signal::TERM, Signal::CONT]);
    }
    let deadline = Instant::now() + GRACE;
    while reap(command).remaining {
        let grace = deadline.checked_duration_since(Instant::now());
        if grace.is_none() {
            descendants::signal(&[Signal::KILL]);
        }
        events.wait(Some(grace.unwrap_or(ROUND)));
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
struct Events {
    signals: SignalDelivery<UnixStream, SignalOnly>,
    caller: Option<OwnedFd>,
}

impl Events {
    fn new(caller: OwnedFd) -> Result<Self> {
        // The terminal's signals are for the command, and are caught only to outlive them. One that
        // is ignored, as under nohup, stays so for the command.
        let terminal = [SIGINT, SIGQUIT, SIGHUP].into_iter().filter(|&it| !sys::is_ignored(it));
        let (read, write) = UnixStream::pair()?;
        let caught = terminal.chain([SIGCHLD, SIGTERM]);
        let signals = SignalDelivery::with_pipe(read, write, SignalOnly, caught)?;
        sys::unblock_signals()?;
        Ok(Self { signals, caller: Some(caller) })
    }

    /// Sleeps until something happens. True if that is SIGTERM or the caller's death.
    fn wait(&mut self, timeout: Option<Duration>) -> bool {
        let mut watched = vec![PollFd::new(self.signals.get_read(), PollFlags::IN)];
        watched.extend(self.caller.as_ref().map(|caller| PollFd::new(caller, PollFlags::IN)));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // An interrupted poll is one more way to wake.
        let _ = poll(&mut watched, timeout.as_ref());
        let orphaned = watched.get(1).is_some_and(|caller| !caller.revents().is_empty());
        self.signals.pending().collect::<Vec<_>>().contains(&SIGTERM) || orphaned
    }
}
