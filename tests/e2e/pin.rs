//! What a pin takes, what it leaves out, and what later edits cannot change.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use iop_overlay::pin::{self, Options};
use iop_overlay::view::{Backing, Recipe};
use iop_overlay::{Hash, Scope, Snapshot, State, View};

use crate::git::{DIRTY, changes, random_edit, sample, with_submodule};
use crate::project::{BINARY, Project, Ran, eventually, source};

pub fn options(project: &Project) -> Options {
    Options::new(Scope::single(&project.workspace))
}

fn state(project: &Project) -> State {
    let state = State { dir: project.root.join("state/own") };
    state.create(&project.workspace).unwrap();
    state
}

fn pin(project: &Project, options: &Options) -> Snapshot {
    pin::pin(&state(project), options, &Default::default()).unwrap()
}

/// Pins, and makes a view that needs no server.
pub fn view(project: &Project, options: &Options, name: &str, backing: Backing) -> View {
    let snapshot = pin(project, options).into();
    let recipe = Recipe { snapshot, mark: 0, backing, allow_other: false };
    View::create(&state(project), name, &recipe).unwrap()
}

fn left_out(snapshot: &Snapshot) -> Vec<String> {
    snapshot.about.left_out.iter().map(|it| format!("{}: {}", it.path, it.reason)).collect()
}

#[test]
fn a_fifo_is_named_and_a_repository_with_no_commit_is_taken() {
    let project = sample();
    project.sh("mkfifo pipe; git init -q nested; echo n >nested/n");
    let snapshot = pin(&project, &options(&project));
    assert_eq!(left_out(&snapshot), ["pipe: a FIFO, socket or device"]);
    assert!(snapshot.source(b"nested/n").is_some());
}

#[test]
fn an_unreadable_file_is_named_and_is_no_deletion() {
    let project = sample();
    // A copy, since the user may not be able to reach the build directory.
    project.sh(&format!("chmod 0 a o; cp '{BINARY}' ../iop-agent"));
    let copy = &format!("{}/iop-agent", project.root.display());
    let as_user = |program: &str, arguments: &[&str]| {
        let mut command = project.command(program);
        if rustix::process::geteuid().is_root() {
            project.sh("chown -R 65534:65534 $ROOT");
            command.uid(65534).gid(65534);
        }
        Ran::of(command.args(arguments)).exits(0)
    };
    let ran = as_user(copy, &["task", "new", "--isolation", "clone", "t"]).says("unreadable");
    let view = ran.stdout.trim_end();
    assert_eq!(as_user("git", &["-C", view, "status", "-s"]).stdout, "");
    assert_eq!(as_user("ls", &[view]).stdout, "d\nd.x\n");
    as_user(copy, &["task", "submit", "t"]);
    as_user(copy, &["integrate"]);
    assert!(project.has("a") && project.has("o"));
}

#[test]
fn appending_after_the_pin_does_not_show() {
    let project = sample();
    project.sh("head -c 3000000 /dev/urandom >big");
    let view = project.task("t");
    project.sh("echo more | tee -a a >>big");
    assert_eq!(project.sh_in(&view, "cat a; wc -c <big"), "a\n3000000\n");
}

#[test]
fn an_edit_right_after_a_pin_is_seen_though_size_and_mtime_stay() {
    let project = sample();
    let (options, path) = (options(&project), project.workspace.join("a"));
    let mtime = path.metadata().unwrap().modified().unwrap();
    for text in (10..30).map(|number| number.to_string()) {
        fs::write(&path, &text).unwrap();
        fs::File::open(&path).unwrap().set_modified(mtime).unwrap();
        assert_eq!(
            pin(&project, &options).source(b"a").unwrap().blob.hash,
            Hash::of(text.as_bytes())
        );
    }
}

#[test]
fn an_unchanged_workspace_pins_to_the_same_snapshot_and_stores_nothing() {
    let project = sample();
    project.sh(DIRTY);
    let id = || pin(&project, &options(&project)).id;
    let is_racy =
        |entry: &iop_overlay::snapshot::Entry| entry.flags & iop_overlay::snapshot::RACY != 0;
    eventually("the files age", || {
        !pin(&project, &options(&project)).entries().iter().any(is_racy)
    });
    let packs = || fs::read_dir(state(&project).store()).unwrap().count();
    let before = (id(), packs());
    project.sh("git status");
    assert_eq!((id(), packs()), before);
}

#[test]
fn ignored_directories_are_kept_smallest_first_within_store_limit() {
    let project = Project::new(&[(".gitignore", "/small\n/large\n")]);
    project.sh(
        "mkdir small large; seq 100 >small/f; seq 100 >large/f; seq 9000 | tee source >large/g",
    );
    let snapshot = pin(&project, &Options { store_limit: 1000, ..options(&project) });
    assert_eq!(left_out(&snapshot), ["large: 1 MiB, beyond store_limit"]);
    let has = |path: &str| snapshot.find(path.as_bytes()).is_some();
    assert_eq!(["small/f", "source", "large"].map(has), [true, true, false]);
}

#[test]
fn hidden_paths_are_absent_and_no_deletions() {
    let project = sample();
    project.sh("echo secret >key.pem; echo secret >key.o");
    let options = Options { hide: vec!["key.*".into(), "/d/".into()], ..options(&project) };
    let view = view(&project, &options, "t", Backing::Clone).path();
    let script =
        "ls; git status -s; git cat-file --batch-all-objects --batch | grep -ac secret || true";
    assert_eq!(project.sh_in(&view, script), "a\nd.x\no\n0\n");
    assert_eq!(changes(&view), [""; 0]);
}

#[test]
fn a_shared_path_is_live_and_read_only_and_must_be_ignored() {
    let project = sample();
    project.sh("mkdir target; echo 1 >target/data; echo 'share = [\"target\"]' >iop.toml");
    let view = project.task("t");
    project.sh("echo 2 >target/data");
    let ran = project.exec("t", "cat target/data; git status -s; ! touch target/new").exits(0);
    assert_eq!((&*ran.stdout, changes(&view).len()), ("2\n", 0));
    project.sh("echo 'share = [\"d\"]' >iop.toml");
    project.iop(&["task", "new", "u"]).exits(2).says("cannot share d");
}

#[test]
fn state_inside_the_workspace_is_refused() {
    let mut project = sample();
    project.sh("ln -s repo/d ../way");
    project.env = vec![("IOP_STATE_DIR".into(), format!("{}/way/state", project.root.display()))];
    project.iop(&["task", "new", "t"]).exits(2).says("is inside").says("IOP_STATE_DIR");
    assert!(!project.has("d/state"));
}

#[test]
fn fingerprint_after_and_diff_agree_with_a_real_pin() {
    let (project, mut rng) = (sample(), fastrand::Rng::with_seed(7));
    // Ignore rules stay as they are: a change to them alters what is source with no operation.
    let mut edit =
        || std::iter::repeat_with(|| random_edit(&mut rng)).find(|it| !it.contains(".gitignore"));
    project.sh("git rm -q .gitignore");
    let (options, mut operations) = (options(&project), 0);
    for round in 0..20 {
        let script = (0..6).filter_map(|_| edit()).collect::<Vec<_>>().join("\n");
        let view = view(&project, &options, "t", Backing::Clone);
        for dir in [&view.path(), &project.workspace] {
            Ran::of(project.command("sh").args(["-c", &script]).current_dir(dir));
        }
        let (before, after) = (view.snapshot().unwrap(), pin(&project, &options));
        let mut done = view.freeze(&before).unwrap().operations;
        assert_eq!(before.fingerprint_after(b"", &done).unwrap(), after.fingerprint(), "{round}");
        done.iter_mut().for_each(|operation| operation.permissions = None);
        assert_eq!(before.diff(&after), done, "{round}");
        operations += done.len();
        view.remove().unwrap();
    }
    assert!(operations > 40, "{operations}");
}

#[test]
fn a_pin_works_beside_a_build_that_makes_deletes_and_appends() {
    let project = sample();
    project.sh("mkdir target");
    let (options, done) = (options(&project), AtomicBool::new(false));
    let pins = std::thread::scope(|threads| {
        threads.spawn(|| {
            let mut log = fs::File::create(project.workspace.join("build.log")).unwrap();
            for round in (0..).take_while(|_| !done.load(Relaxed)) {
                let dirs =
                    ["target", "d"].map(|it| project.workspace.join(format!("{it}/{}", round % 7)));
                for dir in dirs {
                    fs::create_dir_all(dir.join("sub")).unwrap();
                    fs::write(dir.join("sub/f"), "built").unwrap();
                    fs::remove_dir_all(&dir).unwrap();
                    fs::write(&dir, "a file now").and_then(|()| fs::remove_file(&dir)).unwrap();
                }
                log.write_all(b"a line\n").unwrap();
            }
        });
        let pin = |_| pin::pin(&state(&project), &options, &Default::default());
        let pins: Vec<_> = (0..40).map(pin).collect();
        done.store(true, Relaxed);
        pins
    });
    for snapshot in pins {
        assert!(snapshot.unwrap().source(b"d/e/c").is_some());
    }
}

#[test]
fn memory_follows_neither_file_size_nor_the_count_of_uncommitted_files() {
    let project = sample();
    project.sh("echo '* text=auto' >.gitattributes; truncate -s 96M image; mkdir many
        for n in $(seq 1500); do echo $n >many/$n; done");
    let peak = |command: &str| -> u64 {
        let measure = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL)
print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss >> 10)";
        project.sh(&format!("python3 -c '{measure}' iop-agent {command}")).trim().parse().unwrap()
    };
    assert!(peak("task new t") < 64);
    project
        .exec("t", "git cat-file -s HEAD:image; git show HEAD:many/1500; echo >>image")
        .says("100663296\n1500");
    assert!(peak("status") < 64);
}

#[test]
fn a_snapshot_keeps_the_order_of_each_listing() {
    let project = sample();
    project.sh("for n in $(seq 50); do touch d/$((n * 37 % 101)); done");
    let snapshot = pin(&project, &options(&project));
    let dir = snapshot.find(b"d").unwrap();
    let listed = (0..).map_while(|position| snapshot.listed(dir, position));
    let listed: Vec<_> = listed.map(|it| snapshot.name(snapshot.entry(it)).to_vec()).collect();
    let real = fs::read_dir(project.workspace.join("d")).unwrap();
    assert_eq!(listed, Vec::from_iter(real.map(|it| it.unwrap().file_name().into_encoded_bytes())));
}

#[test]
fn a_snapshot_of_a_revision_has_its_source_and_the_workspaces_ignored_files() {
    let project = with_submodule();
    project.sh("git switch -qc old; git -C lib checkout -q HEAD^; git rm -qr d .gitignore; echo file >d
        mkdir n; echo 'x eol=crlf' >n/.gitattributes; echo x >n/x; ln -s a l; chmod +x o/f
        git add -A; git commit -qm old; git clone -q --recurse-submodules . ../plain; rm ../plain/unused/*
        git switch -q main; git submodule -q update lib; find * -exec touch -hd 2020-01-01 {} +; git status
        echo mine >>a; mkdir new target; echo >new/file; echo built >target/out");
    let (state, options) = (state(&project), options(&project));
    let latest = pin(&project, &options).id;
    let at = |revision| pin::pin_revision(&state, &options, &Default::default(), revision);
    assert!(at("nowhere").unwrap_err().message.contains("names no commit"));
    let snapshot = at("old").unwrap();
    assert_eq!(Snapshot::latest(&state), Some(latest));
    let mtime = |path: &str| snapshot.source(path.as_bytes()).unwrap().stat.mtime / 1_000_000_000;
    assert!(mtime("d.x") < 1_600_000_000 && mtime("a") > 1_600_000_000);
    let recipe =
        Recipe { snapshot: snapshot.into(), mark: 0, backing: Backing::Clone, allow_other: false };
    let view = View::create(&state, "t", &recipe).unwrap().path();
    let script =
        "git status -sb; git log -1 --format=%s; cat target/out; rm -r target; test ! -e new";
    assert_eq!(project.sh_in(&view, script), "## HEAD (no branch)\nold\nbuilt\n");
    assert_eq!(source(&view), source(&project.root.join("plain")));
}
