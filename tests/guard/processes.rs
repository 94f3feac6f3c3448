//! Exit statuses, signals, and processes that end with their task.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use iop_guard::{Guard, Sandbox};
use rustix::process::{Pid, Signal, kill_process};

use crate::host::*;

/// Leaves a daemon in a session of its own, and prints its id once `setup` has run there.
fn daemon(setup: &str) -> String {
    format!(r#"echo $( (setsid sh -c '{setup}; echo $$; exec >&-; sleep 600 & wait' &) )"#)
}

fn is_running(pid: &str) -> bool {
    assert!(pid.parse::<u32>().is_ok(), "{pid:?}");
    Path::new("/proc").join(pid).exists()
}

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// This test again, in a process that stands for iop-agent and finds `sandbox` with [`as_caller`].
fn caller(sandbox: &Sandbox, shell: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", shell]).env("TESTS", env::current_exe().unwrap()).env("TEST", test_name());
    command.env("GUARD_TEST_SANDBOX", serde_json::to_string(sandbox).unwrap());
    command
}

fn as_caller(script: &str) -> Option<Command> {
    let sandbox: Sandbox = serde_json::from_str(&env::var("GUARD_TEST_SANDBOX").ok()?).unwrap();
    sandbox.command_with(&program(), &["sh".into(), "-c".into(), script.into()]).ok()
}

fn line_in(path: &Path) -> String {
    eventually(|| path.exists() && read(path).ends_with('\n'));
    read(path).trim().into()
}

#[test]
fn the_exit_status_is_passed_on() {
    as_each_user(|| {
        let host = Host::new();
        for sandbox in ALL.map(|guard| host.sandbox(guard, "a")) {
            for (script, status) in [("exit 7", 7), ("kill -9 $$", 137), ("kill -USR1 0", 138)] {
                assert_eq!(host.sh(&sandbox, script).status().unwrap().code(), Some(status));
            }
            for (name, status) in [("no-such-program", 127), ("/dev/null", 126)] {
                let mut command = sandbox.command_with(&program(), &[name.into()]).unwrap();
                let output = command.env("PATH", "/bin").output().unwrap();
                assert_eq!(output.status.code(), Some(status));
                assert!(String::from_utf8_lossy(&output.stderr).contains(name));
            }
        }
    });
}

#[test]
fn a_daemon_is_asked_to_end_with_the_command() {
    as_each_user(|| {
        for guard in ALL {
            let host = Host::new();
            let script = daemon(r#"trap "echo asked > file; exit" TERM"#);
            let pid = stdout(&mut host.sh(&host.sandbox(guard, "a"), &script));
            assert!(!is_running(pid.trim()));
            assert_eq!(read(host.view("a").join("file")), "asked\n");
        }
    });
}

#[test]
fn sigterm_ends_even_what_ignores_it_and_is_never_success() {
    as_each_user(|| {
        let host = Host::new();
        let mut sandbox = host.sandbox(Guard::Namespace, "a");
        sandbox.lease = Some(host.state.join("lease"));
        let script = format!("trap 'exit 0' TERM; {}; sleep 600 & wait", daemon(r#"trap "" TERM"#));
        let (mut supervisor, pid) = started(&mut host.sh(&sandbox, &script));
        let lease = File::open(host.state.join("lease")).unwrap();
        assert!(lease.try_lock().is_err());
        signal(&supervisor, Signal::TERM);
        lease.lock().unwrap();
        assert!(!is_running(&pid));
        assert_eq!(supervisor.wait().unwrap().code(), Some(143));
    });
}

#[test]
fn killing_the_caller_ends_every_process() {
    if let Some(mut command) = as_caller(&format!("{} > pid; sleep 600", daemon(":"))) {
        panic!("not killed: {:?}", command.status());
    }
    as_each_user(|| {
        for guard in ALL {
            let host = Host::new();
            let mut sandbox = host.sandbox(guard, "a");
            sandbox.lease = Some(host.state.join("lease"));
            let mut caller = caller(&sandbox, r#"exec "$TESTS" --exact "$TEST""#);
            let mut caller = caller.stdout(Stdio::null()).spawn().unwrap();
            let pid = line_in(&host.view("a").join("pid"));
            signal(&caller, Signal::KILL);
            caller.wait().unwrap();
            let lease = File::open(host.state.join("lease")).unwrap();
            eventually(|| lease.try_lock().is_ok());
            assert!(!is_running(&pid));
        }
    });
}

#[test]
fn killing_the_supervisor_kills_the_command() {
    as_each_user(|| {
        let host = Host::new();
        let mut command = host.sh(&host.sandbox(Guard::Namespace, "a"), "echo $$; exec sleep 600");
        let (mut supervisor, pid) = started(&mut command);
        signal(&supervisor, Signal::KILL);
        supervisor.wait().unwrap();
        // An orphan may stay a zombie, which has no program.
        eventually(|| !Path::new("/proc").join(&pid).join("exe").exists());
    });
}

#[test]
fn the_command_outlives_the_thread_that_spawned_it() {
    let host = Host::new();
    let script = "echo; until test -e go; do sleep 0.01; done";
    let mut command = host.sh(&host.sandbox(Guard::Namespace, "a"), script);
    let (mut supervisor, _) = thread::spawn(move || started(&mut command)).join().unwrap();
    write(host.view("a").join("go"), "");
    assert!(supervisor.wait().unwrap().success());
}

#[test]
fn ctrl_c_reaches_only_an_interactive_command() {
    let script = "trap 'echo command > got; exit 3' INT; test -t 0; echo $? > ready
        until test -e go; do sleep 0.01; done";
    if let Some(mut command) = as_caller(script) {
        let mut signals = signal_hook::iterator::Signals::new([Signal::INT.as_raw()]).unwrap();
        let mut supervisor = command.spawn().unwrap();
        signals.forever().next();
        write(env::var_os("GO").unwrap(), "");
        return println!("status {:?}", supervisor.wait().unwrap().code());
    }
    as_each_user(|| {
        for (interactive, no_terminal, status) in [(true, "0", 3), (false, "1", 0)] {
            let host = Host::new();
            let sandbox = Sandbox { interactive, ..host.sandbox(Guard::Namespace, "a") };
            let shell = r#"exec script -qec 'exec "$TESTS" --exact "$TEST" --nocapture' /dev/null"#;
            let mut command = caller(&sandbox, shell);
            command.env("SHELL", "/bin/sh").env("GO", host.view("a").join("go"));
            let mut terminal =
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            assert_eq!(line_in(&host.view("a").join("ready")), no_terminal);
            terminal.stdin.as_mut().unwrap().write_all(b"\x03").unwrap();
            let mut screen = String::new();
            terminal.stdout.as_mut().unwrap().read_to_string(&mut screen).unwrap();
            terminal.wait().unwrap();
            assert!(screen.contains(&format!("status Some({status})")), "{screen}");
            assert_eq!(host.view("a").join("got").exists(), interactive);
        }
    });
}
