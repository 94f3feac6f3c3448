//! A scratch repository with its own home and state, which cleans up all that a test started.
#![allow(dead_code)]

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_iop-agent");

pub struct Project {
    /// Holds the workspace, `home` and `state`. Tests may put more here.
    pub root: PathBuf,
    pub workspace: PathBuf,
    pub env: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let code = output.status.code().unwrap_or(-1);
        Self { code, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that stdout or stderr holds the text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let (out, err) = (&self.stdout, &self.stderr);
        assert!(out.contains(text) || err.contains(text), "no {text:?} in\n{out}{err}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

impl Project {
    /// An empty directory that is no repository yet.
    pub fn bare() -> Self {
        let root = tempfile::Builder::new().prefix("iop-test-").tempdir().unwrap().keep();
        let root = root.canonicalize().unwrap();
        let workspace = root.join("repo");
        for dir in [&workspace, &root.join("home")] {
            fs::create_dir(dir).unwrap();
        }
        let config = "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n\
            [protocol \"file\"]\nallow = always\n[gc]\nauto = 0\n[maintenance]\nauto = false\n";
        fs::write(root.join("home/.gitconfig"), config).unwrap();
        Self { root, workspace, env: Vec::new() }
    }

    /// A repository with these files committed.
    pub fn new(files: &[(&str, &str)]) -> Self {
        let project = Self::bare();
        for (path, text) in files {
            project.write(path, text);
        }
        project.sh("git init -q && git add -A && git commit -q --allow-empty -m start");
        project
    }

    /// Any program, in the workspace, in a sealed environment that has `iop-agent` on its `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let bin = Path::new(BINARY).parent().unwrap().display();
        let mut command = Command::new(program);
        command.env_clear().current_dir(&self.workspace).stdin(Stdio::null());
        command.env("PATH", format!("{bin}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"));
        command.env("HOME", self.root.join("home")).env("IOP_STATE_DIR", self.root.join("state"));
        command.env("GIT_CONFIG_NOSYSTEM", "1").env("LC_ALL", "C.UTF-8").env("ROOT", &self.root);
        // So that tests do not depend on whether the machine has a desktop.
        command.env("XDG_DATA_DIRS", self.root.join("share"));
        command.envs(self.env.iter().cloned());
        command
    }

    pub fn iop(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.command(BINARY).args(arguments))
    }

    /// Runs a script in the workspace, under `sh -e`, and returns its stdout. It must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.sh_in(&self.workspace, script)
    }

    #[track_caller]
    pub fn sh_in(&self, dir: &Path, script: &str) -> String {
        Ran::of(self.command("sh").args(["-ec", script]).current_dir(dir)).exits(0).stdout
    }

    /// Makes an open task, and returns its view.
    #[track_caller]
    pub fn task(&self, id: &str) -> PathBuf {
        self.iop(&["task", "new", id]).exits(0).stdout.trim_end().into()
    }

    /// Runs a script in a task's view, under its guard.
    pub fn exec(&self, id: &str, script: &str) -> Ran {
        self.iop(&["task", "exec", id, "--", "sh", "-ec", script])
    }

    /// A task's row of `status --json`.
    #[track_caller]
    pub fn status(&self, id: &str) -> Value {
        let status = self.iop(&["status", "--json"]).exits(0).json();
        let row = status["tasks"].as_array().unwrap().iter().find(|task| task["id"] == id);
        row.unwrap_or_else(|| panic!("no task {id} in {status}")).clone()
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.workspace.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.workspace.join(path)).unwrap()
    }

    pub fn has(&self, path: &str) -> bool {
        self.workspace.join(path).symlink_metadata().is_ok()
    }

    /// The mount points below the project, deepest first.
    pub fn mounts(&self) -> Vec<PathBuf> {
        mounts_below(&self.root)
    }
}

fn mounts_below(dir: &Path) -> Vec<PathBuf> {
    let table = fs::read("/proc/self/mounts").unwrap();
    let table = String::from_utf8_lossy(&table);
    let points = table.lines().filter_map(|line| line.split(' ').nth(1));
    let points = points.map(|point| PathBuf::from(point.replace("\\040", " ")));
    points.filter(|point| point.starts_with(dir)).rev().collect()
}

/// Unmounts all that is in a directory, and deletes it.
pub fn remove(dir: &Path) {
    for point in mounts_below(dir) {
        let _ = Command::new("fusermount3").arg("-uz").arg(&point).output();
        let _ = fs::remove_dir(point);
    }
    let _ = iop_overlay::disk::remove_tree(dir);
}

impl Drop for Project {
    fn drop(&mut self) {
        remove(&self.root);
    }
}

/// Every file and symlink below `dir` but for `.git`: whether it is executable, and its content.
pub fn source(dir: &Path) -> BTreeMap<PathBuf, (char, Vec<u8>)> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![dir.to_owned()]);
    while let Some(path) = pending.pop() {
        let (metadata, name) = (path.symlink_metadata().unwrap(), path.strip_prefix(dir).unwrap());
        if name.ends_with(".git") {
        } else if metadata.is_dir() {
            pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else if metadata.is_symlink() {
            let target = fs::read_link(&path).unwrap().into_os_string().into_encoded_bytes();
            found.insert(name.to_owned(), ('l', target));
        } else if metadata.is_file() {
            let kind = if metadata.permissions().mode() & 0o100 == 0 { 'f' } else { 'x' };
            found.insert(name.to_owned(), (kind, fs::read(&path).unwrap()));
        }
    }
    found
}

/// Waits for something that another process will do. The limit only keeps a failure from hanging.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Numbered lines, for merges.
pub fn lines(count: usize) -> String {
    (1..=count).map(|line| format!("line {line}\n")).collect()
}
