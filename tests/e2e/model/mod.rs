//! Random operations on a view and on a plain directory, which must stay the same.

mod operation;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use fastrand::Rng;
use iop_overlay::Hash;
use rustix::process::{Pid, Signal};

use crate::faults::kill_server;
use crate::project::{BINARY, Project, eventually, source};
use operation::{Operation, Side};

/// Few names, so that operations collide, and mostly meet what was pinned.
const TREE: &str = "mkdir -p a/a/a a/b b/a b/c/d c/e
    for file in a/a/a/a a/a/b a/b/a a/b/c a/c b/a/a b/b b/c/a b/c/d/e c/a; do seq 2000 >$file; done
    seq 400000 >d; seq 70000 >a/d; : >b/d; chmod 755 a/c; chmod 444 c/a
    ln d b/c/b; ln a/c b/e; ln a/c c/c; ln -s a/c e; ln -s nowhere c/b";
const ROUNDS: usize = 8;
const OPERATIONS: usize = 50;

#[derive(Debug, PartialEq)]
struct Seen {
    mode: u32,
    nlink: u64,
    /// The first path of the same inode.
    same_as: PathBuf,
    content: Option<(u64, Hash)>,
    xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
    /// Only a time that was set, since the others are the clock's.
    mtime: Option<(i64, i64)>,
}

/// Every path below `root` but for `.git`, sorted.
fn paths(root: &Path) -> Vec<(PathBuf, fs::Metadata)> {
    let (mut found, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(dir) = pending.pop() {
        let entries = fs::read_dir(root.join(&dir)).unwrap().map(Result::unwrap);
        for entry in entries.filter(|entry| entry.file_name() != ".git") {
            let (path, metadata) = (dir.join(entry.file_name()), entry.metadata().unwrap());
            assert_eq!(entry.file_type().unwrap(), metadata.file_type());
            pending.extend(metadata.is_dir().then(|| path.clone()));
            found.push((path, metadata));
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    found
}

fn xattrs(path: &Path) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let mut names = [0; 1024];
    let length = rustix::fs::llistxattr(path, &mut names).unwrap();
    let names = names[..length].split(|byte| *byte == 0).filter(|it| it.starts_with(b"user."));
    let with_value = |name: &[u8]| {
        let mut value = [0; 256];
        let length = rustix::fs::lgetxattr(path, name, &mut value).unwrap();
        (name.to_vec(), value[..length].to_vec())
    };
    names.map(with_value).collect()
}

fn look(root: &Path) -> BTreeMap<PathBuf, Seen> {
    let mut inodes = BTreeMap::new();
    let see = |(path, metadata): (PathBuf, fs::Metadata)| {
        let real = root.join(&path);
        let content = match metadata.is_file() {
            true => Some(fs::read(&real).unwrap()),
            false => fs::read_link(&real).ok().map(|it| it.as_os_str().as_bytes().to_vec()),
        };
        let seen = Seen {
            mode: metadata.mode(),
            nlink: metadata.nlink(),
            same_as: inodes.entry(metadata.ino()).or_insert(path.clone()).clone(),
            content: content.map(|bytes| (metadata.len(), Hash::of(&bytes))),
            xattrs: xattrs(&real),
            mtime: Some((metadata.mtime(), metadata.mtime_nsec())).filter(|it| it.0 < 1 << 30),
        };
        (path, seen)
    };
    paths(root).into_iter().map(see).collect()
}

#[track_caller]
fn assert_same(view: &Path, plain: &Path, context: &str) {
    let (view, plain) = (look(view), look(plain));
    for path in view.keys().chain(plain.keys()) {
        assert_eq!(view.get(path), plain.get(path), "{path:?}, {context}");
    }
}

fn plant(project: &Project, dir: &Path) {
    project.sh_in(dir, TREE);
    for path in ["a/c", "b/b", "d"] {
        let flags = rustix::fs::XattrFlags::empty();
        rustix::fs::setxattr(dir.join(path), "user.a", b"pinned", flags).unwrap();
    }
}

/// A plain directory's checkpoint.
fn copy(project: &Project, from: &str, to: &str) {
    iop_overlay::disk::remove_tree(&project.root.join(to)).unwrap();
    project.sh_in(&project.root, &format!("cp -a {from} {to}"));
}

/// Kills the server at some point of a checkpoint. Says whether the checkpoint was made.
fn checkpoint_or_die(project: &Project, rng: &mut Rng, name: &str) -> bool {
    let server = project.status("t")["server_pid"].as_i64().unwrap() as i32;
    let mut command = project.command(BINARY);
    let command = command.args(["task", "checkpoint", "t", name]).stdout(Stdio::null());
    let mut command = command.stderr(Stdio::null()).spawn().unwrap();
    std::thread::sleep(Duration::from_micros(rng.u64(..60_000)));
    let _ = rustix::process::kill_process(Pid::from_raw(server).unwrap(), Signal::KILL);
    let made = command.wait().unwrap().success();
    eventually("the view is back", || project.iop(&["task", "mount", "t"]).code == 0);
    made
}

fn agrees_and_lands(seed: u64) {
    let (project, mut rng) = (Project::bare(), Rng::with_seed(seed));
    let plain = project.root.join("plain");
    fs::create_dir(&plain).unwrap();
    plant(&project, &plain);
    plant(&project, &project.workspace);
    project.sh("git init -q && git add -A && git commit -qm start");
    let view = project.task("t");
    let mut checkpoints: Vec<String> = Vec::new();
    for round in 0..ROUNDS {
        let context = format!("seed {seed}, round {round}");
        let (mut ours, mut theirs) = (Side::new(&view), Side::new(&plain));
        for _ in 0..OPERATIONS {
            // With files open, some of which have no name.
            if rng.usize(..OPERATIONS) == 0 {
                let name = format!("c{}", checkpoints.len());
                project.iop(&["task", "checkpoint", "t", &name]).exits(0);
                copy(&project, "plain", &name);
                checkpoints.push(name);
            }
            let operation = Operation::random(&mut rng, &paths(&plain));
            assert_eq!(
                ours.apply(&operation),
                theirs.apply(&operation),
                "{operation:?}, {context}"
            );
        }
        assert_eq!(ours.close(), theirs.close(), "open files, {context}");
        assert_same(&view, &plain, &context);
        match (rng.u8(..6), rng.choice(&checkpoints).cloned()) {
            (0, Some(name)) => {
                project.iop(&["task", "rewind", "t", &name]).exits(0);
                copy(&project, &name, "plain");
            }
            (1, _) => {
                let name = format!("killed{round}");
                if checkpoint_or_die(&project, &mut rng, &name) {
                    copy(&project, "plain", &name);
                    checkpoints.push(name);
                }
            }
            (2 | 3, _) => kill_server(&project, "t"),
            _ => drop(project.iop(&["task", "unmount", "t"]).exits(0)),
        }
        project.iop(&["gc", "--older-than", "0s"]).exits(0);
        project.iop(&["task", "mount", "t"]).exits(0);
        // Some rounds start with nothing cached, so that the server and not the kernel answers.
        if rng.bool() || round + 1 == ROUNDS {
            assert_same(&view, &plain, &format!("{context}, remounted"));
        }
    }
    for name in &checkpoints {
        let fork = project.iop(&["task", "fork", "t", name, "--at", name]).exits(0).stdout;
        assert_same(
            fork.trim_end().as_ref(),
            &project.root.join(name),
            &format!("seed {seed}, {name}"),
        );
    }
    project.iop(&["task", "submit", "t"]).exits(0);
    project.iop(&["integrate"]).exits(0);
    let hashed = |dir| -> Vec<_> {
        source(dir).into_iter().map(|(path, it)| (path, it.0, Hash::of(&it.1))).collect()
    };
    assert_eq!(hashed(&project.workspace), hashed(&plain), "seed {seed}, landed");
}

/// `IOP_TEST_SEEDS` asks for more seeds.
#[test]
fn a_view_behaves_as_a_plain_directory_and_lands_as_it_is() {
    let seeds = std::env::var("IOP_TEST_SEEDS").map_or(6, |it| it.parse().unwrap());
    (0..seeds).for_each(agrees_and_lands);
}
