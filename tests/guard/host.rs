//! A workspace and its state on disk, and the users that the tests run as.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use iop_guard::{Guard, Sandbox};
use tempfile::TempDir;

pub const GUARDS: [Guard; 2] = [Guard::Namespace, Guard::Landlock];
pub const ALL: [Guard; 3] = [Guard::Namespace, Guard::Landlock, Guard::Off];

pub fn program() -> PathBuf {
    env::var_os("GUARD_TEST_PROGRAM").map_or(env!("CARGO_BIN_EXE_iop-agent").into(), Into::into)
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Root runs the test again as `nobody`, in a mount namespace with a `/dev/fuse` that anyone may
/// open. The programs are bound there too, because root's build directory may be closed to others.
pub fn as_each_user(test: impl Fn()) {
    test();
    if is_root() {
        again_as_nobody("private");
    }
}

pub fn again_as_nobody(propagation: &str) {
    again_as(65534, propagation, "");
}

/// Root first runs `prepare` in that mount namespace.
pub fn again_as(user: u32, propagation: &str, prepare: &str) {
    let script = r#"set -e; cd "$1"; mount -t tmpfs -o mode=755 test .; cd "$1"
        mknod -m 666 fuse c 10 229; mount --bind fuse /dev/fuse
        touch tests program; mount --bind "$2" tests; mount --bind "$3" program
        (eval "$7"); mount --make-r$4 /
        exec setpriv --reuid $6 --regid $6 --clear-groups ./tests --exact "$5""#;
    let directory = TempDir::new_in("/tmp").unwrap();
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, "sh"]).arg(directory.path());
    command.arg(env::current_exe().unwrap()).arg(program()).args([propagation, &test_name()]);
    command.args([&user.to_string(), prepare]);
    command.env("GUARD_TEST_PROGRAM", directory.path().join("program"));
    assert!(stdout(&mut command).contains("1 passed"));
}

pub fn test_name() -> String {
    thread::current().name().unwrap().into()
}

#[track_caller]
pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{command:?}: {}\n{out}\n{err}", output.status);
    out.into()
}

/// Spawns a command, and waits for its first line.
pub fn started(command: &mut Command) -> (Child, String) {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(line.ends_with('\n'), "the command ended early");
    (child, line.trim().into())
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}

pub fn write(path: impl AsRef<Path>, text: &str) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

/// Written by another process: a descriptor of ours, forked away, could keep it busy.
pub fn write_program(path: &Path, script: &str) {
    let writer = r#"mkdir -p "${0%/*}"; printf '#!/bin/sh\n%s\n' "$1" > "$0"; chmod +x "$0""#;
    stdout(Command::new("sh").args(["-c", writer]).arg(path).arg(script));
}

pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

/// Tasks `a` and `b` on one workspace. The state's path is too long for a socket, and no UTF-8.
pub struct Host {
    _directory: TempDir,
    pub root: PathBuf,
    pub workspace: PathBuf,
    pub state: PathBuf,
}

impl Host {
    pub fn new() -> Self {
        Self::with_state(&Path::new(OsStr::from_bytes(b"st\xffte \"'\n")).join("x".repeat(120)))
    }

    pub fn with_state(state: &Path) -> Self {
        let directory = TempDir::new_in("/tmp").unwrap();
        let root = directory.path().canonicalize().unwrap();
        let state = root.join(state);
        let host = Self { _directory: directory, workspace: root.join("code/app"), state, root };
        write(host.workspace.join("file"), "workspace\n");
        write(host.state.join("ledger"), "ledger\n");
        write(host.state.join("layers/b/file"), "layer\n");
        write(host.root.join("home/.profile"), "");
        for task in ["a", "b"] {
            write(host.view(task).join("file"), &format!("{task}\n"));
        }
        host
    }

    pub fn view(&self, task: &str) -> PathBuf {
        self.state.join("views").join(task).join("app")
    }

    pub fn sandbox(&self, guard: Guard, task: &str) -> Sandbox {
        let scratch = self.state.join("tmp").join(task);
        Sandbox {
            guard,
            state: self.state.clone(),
            hidden: ["views", "layers", "tmp"].map(|name| self.state.join(name)).into(),
            own: vec![self.state.join("views").join(task), scratch.clone()],
            shows: vec![(self.view(task), self.workspace.clone())],
            shares: vec![],
            read_only: vec![],
            cwd: self.view(task),
            scratch,
            port: 21000,
            lease: None,
            interactive: false,
            niceness: 0,
            environments: Vec::new(),
            is_mounted: false,
        }
    }

    /// A task that starts at the workspace's path.
    pub fn at_home(&self, task: &str) -> Sandbox {
        Sandbox { cwd: self.workspace.clone(), ..self.sandbox(Guard::Namespace, task) }
    }

    /// `script` under `sh -e`, where `no COMMAND` asserts that the command fails.
    pub fn sh(&self, sandbox: &Sandbox, script: &str) -> Command {
        let no = r#"no() { if (eval "$*") 2>/dev/null; then echo "worked: $*" >&2; exit 9; fi; }"#;
        let argv = ["sh".into(), "-ec".into(), format!("{no}\n{script}").into()];
        let mut command = sandbox.command_with(&program(), &argv).unwrap();
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.root.join("home"));
        command.env("USER", "someone").env("XDG_RUNTIME_DIR", self.root.join("run"));
        command.env("IOP_R", &self.root).env("IOP_W", &self.workspace).env("IOP_S", &self.state);
        command
    }

    /// Makes the task's view a FUSE mount of the workspace.
    pub fn mount(&self, task: &str) -> Server {
        let [upper, work] = ["upper", "work"].map(|it| self.root.join("fuse").join(task).join(it));
        let point = self.view(task);
        let _ = fs::remove_file(point.join("file"));
        [&upper, &work, &point].iter().for_each(|it| fs::create_dir_all(it).unwrap());
        let [lower, upper, work] = [&self.workspace, &upper, &work].map(|it| it.display());
        let options = format!("lowerdir={lower},upperdir={upper},workdir={work}");
        let mut command = Command::new("fuse-overlayfs");
        command.args(["-f", "-o", &options]).arg(&point).stderr(Stdio::null());
        let server = Server { process: command.spawn().unwrap(), point };
        let device = |path: &Path| fs::metadata(path).unwrap().dev();
        eventually(|| device(&server.point) != device(&self.root));
        server
    }
}

pub struct Server {
    process: Child,
    pub point: PathBuf,
}

impl Server {
    pub fn unmount(&self) -> bool {
        let output = Command::new("fusermount3").arg("-uz").arg(&self.point).output();
        output.unwrap().status.success()
    }

    pub fn has_exited(&mut self) -> bool {
        self.process.try_wait().unwrap().is_some()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.unmount();
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
