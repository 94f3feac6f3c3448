//! Checkpoints as users meet them: rewinds, forks, interrupted commands, and what a finished task keeps.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Instant;

use rustix::process::{Pid, Signal};

use crate::project::{Project, Ran, eventually, lines};

const ISOLATIONS: [&str; 3] = ["overlay", "clone", "worktree"];

fn project() -> Project {
    Project::new(&[("f", &lines(30)), ("g", "g\n"), (".gitignore", "/out\n/notes\n.env\n")])
}

fn iop(project: &Project, line: &str) -> Ran {
    project.iop(&Vec::from_iter(line.split(' ')))
}

#[track_caller]
fn says(project: &Project, id: &str, script: &str) -> String {
    project.exec(id, script).exits(0).stdout
}

fn names(project: &Project, id: &str) -> Vec<String> {
    let shown = project.iop(&["task", "show", id, "--json"]).exits(0).json();
    let shown = shown.get("task").unwrap_or(&shown)["checkpoints"].as_array().unwrap().clone();
    shown.iter().map(|it| it["name"].as_str().unwrap().into()).collect()
}

/// The files of the state that hold a text. A mounted view is no part of that.
fn holders(project: &Project, text: &str) -> String {
    project.sh(&format!("find $ROOT/state -xdev -type f -exec grep -laF {text} {{}} + || true"))
}

#[test]
fn a_rewind_brings_back_source_git_and_ignored_files_and_can_be_rewound() {
    for isolation in ISOLATIONS {
        let project = project();
        iop(&project, &format!("task new --isolation {isolation} t")).exits(0);
        let look = "cat g out/* new; stat -c %y g out/a; git log --format=%s; git status --short";
        says(
            &project,
            "t",
            "echo 1 >g; git commit -qam one; mkdir out; echo a >out/a; echo 1 >new; git add new",
        );
        let first = says(&project, "t", look);
        iop(&project, "task checkpoint t good").exits(0).says("good");
        says(
            &project,
            "t",
            "echo 2 >g; git commit -qam two; echo b >out/b; echo c >>out/a; rm f; echo 2 >new",
        );
        let second = says(&project, "t", look);

        let diff = iop(&project, "task diff t --since good").exits(0).stdout;
        assert!(diff.contains("-1\n+2\n") && diff.contains("-line 30"), "{isolation}: {diff}");
        iop(&project, "task rewind t good").exits(0).says("before-rewind-1");
        assert_eq!(says(&project, "t", look), first, "{isolation}");
        iop(&project, "task rewind t before-rewind-1").exits(0);
        assert_eq!(says(&project, "t", look), second, "{isolation}");
        assert_eq!(names(&project, "t"), ["good", "before-rewind-1", "before-rewind-2"]);

        iop(&project, "task rewind t good").exits(0);
        project.sh("iop-agent gc --older-than 0s; iop-agent task submit t; iop-agent integrate");
        assert_eq!(
            project.read("g") + &project.read("new") + &project.read("f"),
            format!("1\n1\n{}", lines(30))
        );
    }
}

#[test]
fn a_mistake_changes_nothing() {
    let project = project();
    let view = project.task("t");
    iop(&project, "task checkpoint t one").exits(0);
    fs::write(view.join("g"), "edited\n").unwrap();
    for (line, cause) in [
        ("task rewind t nope", "it has one"),
        ("task fork t u --at nope", "no checkpoint nope"),
        ("task diff t --since nope", "no checkpoint nope"),
        ("task fork nope u", "no task"),
        ("task fork t t", "already"),
        ("task fork t u u", "twice"),
        ("task checkpoint t one", "already"),
        ("task checkpoint t a/b", "cannot name"),
    ] {
        assert_ne!(iop(&project, line).says(cause).code, 0, "{line}");
    }
    let open = fs::File::open(view.join("g")).unwrap();
    assert_ne!(iop(&project, "task rewind t one").says("in use").code, 0);
    drop(open);
    assert_eq!(
        (says(&project, "t", "cat g"), names(&project, "t")),
        ("edited\n".into(), vec!["one".into()])
    );
}

#[test]
fn a_checkpoint_of_a_busy_view_is_one_moment_of_it() {
    let project = project();
    let view = project.task("t");
    let script = "exec 3>>log; n=0; until [ -e $ROOT/stop ]; do n=$((n + 1)); echo $n >&3; echo $n >next; mv next last; done";
    let mut writer =
        project.command("sh").args(["-ec", script]).current_dir(&view).spawn().unwrap();
    eventually("it writes", || view.join("last").exists());
    for number in 0..4 {
        iop(&project, &format!("task fork t f{number}")).exits(0);
    }
    project.sh("touch $ROOT/stop");
    assert!(writer.wait().unwrap().success());
    for id in ["f0", "f1", "f2", "f3", "t"] {
        says(&project, id, "n=$(wc -l <log); seq $n | cmp - log; test $((n - $(cat last))) -le 1");
    }
}

#[test]
fn forks_are_alike_down_to_inode_numbers_and_go_their_own_ways() {
    let project = project();
    project.task("t");
    says(&project, "t", "echo 1 >g; mkdir out; head -c 3000000 /dev/urandom >out/big");
    let paths = iop(&project, "task fork t a b").exits(0).stdout;
    let paths = Vec::from_iter(paths.lines().map(PathBuf::from));
    let look = "stat -c '%n %i %s %y %z' f g out out/big; cksum out/big";
    assert_eq!(project.sh_in(&paths[1], look), says(&project, "t", look));
    assert_eq!(
        (&project.status("a")["state"], &project.status("a")["ordinal"]),
        (&"open".into(), &().into())
    );

    says(&project, "a", "echo a >>g; echo x >out/big");
    project.sh(
        "iop-agent task discard --yes t; iop-agent gc --older-than 0s; iop-agent task unmount b",
    );
    assert_eq!(says(&project, "b", "cat g; wc -c <out/big"), "1\n3000000\n");
    project.sh("iop-agent task submit a; iop-agent integrate");
    assert_eq!(project.read("g"), "1\na\n");
}

#[test]
fn a_fork_of_a_landed_task_lands_only_what_it_adds() {
    let project = project();
    project.iop(&["run", "-t", "echo task >>g; mkdir out; echo built >out/a"]).exits(0);
    project.sh("echo user >>g");
    iop(&project, "task fork t1 more").exits(0);
    says(&project, "more", "grep built out/a; echo new >new");
    project.sh("iop-agent task submit more; iop-agent integrate");
    assert_eq!(project.read("g") + &project.read("new"), "g\ntask\nuser\nnew\n");
}

#[test]
fn each_role_has_a_checkpoint_before_it() {
    let project = project();
    project.write(
        "iop.toml",
        "[[task]]\nid = 't'\nsetup = 'mkdir out'\nrun = 'echo x >>g'\nselfcheck = 'false'\nattempts = 2",
    );
    iop(&project, "run").exits(1);
    assert_eq!(
        names(&project, "t"),
        ["setup-1", "worker-1", "selfcheck-1", "worker-2", "selfcheck-2"]
    );
    iop(&project, "task rewind t worker-2").exits(0);
    assert_eq!(says(&project, "t", "cat g; ls -d out"), "g\nx\nout\n");
    project.iop(&["task", "show", "t"]).exits(0).says("worker-2");
}

/// Starts a task that appends a line and then hangs, the first time, and ends its run with a signal.
fn interrupt(isolation: &str, signal: Signal) -> Project {
    let project = project();
    let script = "echo line >>g; [ -e $ROOT/go ] || { touch $ROOT/go; sleep 600; }";
    project.write(
        "iop.toml",
        &format!("isolation = '{isolation}'\nguard = 'off'\n[[task]]\nid = 't'\nrun = '{script}'"),
    );
    let mut run = project.command(crate::project::BINARY);
    let mut run = run.arg("run").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the task runs", || project.root.join("go").exists());
    rustix::process::kill_process(Pid::from_child(&run), signal).unwrap();
    run.wait().unwrap();
    project.sh("flock $ROOT/state/*/tasks/t/lease true");
    project
}

#[test]
fn an_interrupted_command_is_applied_once() {
    for (isolation, signal) in
        [("overlay", Signal::TERM), ("overlay", Signal::KILL), ("clone", Signal::KILL)]
    {
        let project = interrupt(isolation, signal);
        says(&project, "t", "git status");
        iop(&project, "run").exits(0).says("worker-1-interrupted");
        assert_eq!(project.read("g"), "g\nline\n");
    }
}

#[test]
fn an_interrupted_command_whose_view_was_edited_since_is_blocked() {
    for signal in [Signal::TERM, Signal::KILL] {
        let project = interrupt("overlay", signal);
        says(&project, "t", "echo mine >>f");
        iop(&project, "run").exits(1).says("edited since: f");
        assert_eq!(says(&project, "t", "tail -qn1 f g"), "mine\nline\n");
        project.sh("iop-agent task rewind t worker-1; iop-agent integrate retry t; iop-agent run");
        assert_eq!(project.read("g") + &project.read("f"), format!("g\nline\n{}", lines(30)));
    }
}

#[test]
fn a_finished_task_opens_again_with_all_that_it_wrote() {
    for isolation in ["overlay", "clone"] {
        let project = project();
        let work = "mkdir notes; echo plan >notes/plan; echo stashed >g; git stash -q
            echo draft >g; git commit -qam draft; echo final >g";
        project.iop(&["run", "--isolation", isolation, "-t", work]).exits(0);
        assert_eq!((project.mounts().len(), names(&project, "t1")), (0, vec!["final".into()]));
        project.sh("git commit -qa --amend -m other; git reflog expire --expire=now --all; git gc -q --prune=now
            iop-agent run -t 'echo >new'; iop-agent gc");
        let look = "cat notes/plan; git show stash:g HEAD:g";
        assert_eq!(says(&project, "1/t1", look), "plan\nstashed\ndraft\n");

        says(&project, "1/t1", "echo later >>notes/plan");
        iop(&project, "gc").exits(0);
        assert!(project.mounts().is_empty());
        assert_eq!(says(&project, "1/t1", "cat notes/plan"), "plan\nlater\n");
        iop(&project, "gc --older-than 0s").exits(0);
        assert_ne!(project.exec("1/t1", "true").code, 0);
        assert_eq!(holders(&project, "later"), "");
    }
}

#[test]
fn discard_counts_ignored_files_and_stashes_as_work_and_keeps_them() {
    let project = project();
    iop(&project, "task new idle notes stash").exits(0);
    says(&project, "idle", "git status");
    says(&project, "notes", "mkdir notes; echo plan >notes/plan");
    says(&project, "stash", "echo stashed >g; git stash -q");
    iop(&project, "task discard idle").exits(0);
    iop(&project, "task discard notes").exits(1).says("notes");
    iop(&project, "task discard stash").exits(1).says("stash@{0}");
    iop(&project, "task discard --yes notes").exits(0);
    assert_eq!(says(&project, "notes", "cat notes/plan"), "plan\n");
}

#[test]
fn large_ignored_directories_go_first_and_oldest_first() {
    let project = project();
    project.write("iop.toml", "keep_limit = '30MiB'");
    for id in ["old", "new"] {
        project.task(id);
        says(
            &project,
            id,
            &format!(
                "mkdir out notes; yes built-by-{id} | head -c 20M >out/big; echo {id} | tee notes/n >{id}"
            ),
        );
        project.sh(&format!("iop-agent task submit {id}; iop-agent integrate"));
    }
    iop(&project, "gc").exits(0);
    assert_eq!(holders(&project, "built-by-old"), "");
    iop(&project, "task show old").exits(0).says("out (to make room)");
    assert_eq!(
        says(&project, "old", "cat notes/n old; ls -d out 2>/dev/null || true"),
        "old\nold\n"
    );
    assert_eq!(says(&project, "new", "head -1 out/big"), "built-by-new\n");
}

#[test]
fn the_users_own_builds_stay_with_a_finished_task_only_while_they_are_current() {
    let project = project();
    let build = |name: &str| project.sh(&format!("mkdir -p out; yes {name} | head -c 2M >out/a"));
    build("first-build");
    project.sh(
        "iop-agent run -t 'echo 1 >g' -t 'echo mine >out/note'; iop-agent task new x; iop-agent gc",
    );
    assert_eq!(says(&project, "t1", "head -1 out/a"), "first-build\n");
    build("second-build");
    project.sh("iop-agent task discard x; iop-agent task new y; iop-agent gc");
    iop(&project, "task show t1").exits(0).says("out (an outdated copy");
    assert_eq!(says(&project, "t2", "cat out/note"), "mine\n");
}

#[test]
fn gc_erases_hidden_content_and_keeps_the_rest() {
    for isolation in ["overlay", "clone"] {
        let project = project();
        project.write(".env", "pinned-secret\n");
        let work = "mkdir notes; echo plan >notes/plan; tr a-z A-Z <.env >notes/.env; echo 1 >g";
        project.iop(&["run", "--isolation", isolation, "-t", work]).exits(0);
        assert!(
            !holders(&project, "pinned-secret").is_empty()
                && !holders(&project, "PINNED-SECRET").is_empty()
        );
        project.write("iop.toml", "hide = ['.env']");
        iop(&project, "gc").exits(0);
        assert_eq!(holders(&project, "-e pinned-secret -e PINNED-SECRET"), "");
        assert_eq!(says(&project, "t1", "cat g notes/plan; find . -name .env"), "1\nplan\n");
    }
}

#[test]
fn a_sync_keeps_caches_stashes_branches_and_commits_and_can_be_rewound() {
    for isolation in ["overlay", "clone"] {
        let project = project();
        iop(&project, &format!("task new --isolation {isolation} t")).exits(0);
        let work = "git init -q out/lib; git -C out/lib commit -q --allow-empty -m dependency
            for n in 1 2; do echo stash $n >g; git stash push -qm s$n; done
            git switch -qc side; echo side >g; git commit -qam side; git switch -q main
            sed -i 1ctask f; git commit -qam own";
        says(&project, "t", work);
        for round in 1..=2 {
            project.sh(&format!("sed -i 30cuser{round} f"));
            iop(&project, "task sync t").exits(0);
        }
        let look = "git -C out/lib log --format=%s; git show stash:g stash@{1}:g side:g
            git log -1 --format=%s before-sync/1; sed -n '1p;30p' f; test f -nt out/lib/.git/HEAD";
        assert_eq!(
            says(&project, "t", look),
            "dependency\nstash 2\nstash 1\nside\nown\ntask\nuser2\n"
        );

        project.sh("iop-agent gc --older-than 0s; iop-agent task rewind t before-sync-1");
        assert_eq!(says(&project, "t", "sed -n '1p;30p' f"), "task\nline 30\n");
        project.sh("iop-agent task sync t; iop-agent task submit t; iop-agent integrate");
        assert_eq!(project.sh("sed -n '1p;30p' f"), "task\nuser2\n");
    }
}

/// Runs a script with the state on a disk of this many MiB, which only the script can see. So it has
/// links to scratch directories of its own: other tests would take them for dead.
fn on_small_disk(project: &Project, size: u32, script: &str) -> Ran {
    let script = format!(
        "mkdir -p -m 700 $ROOT/state /tmp/iop-0; mount -t tmpfs -o mode=700 tmpfs /tmp/iop-0
        mount -t tmpfs -o size={size}m tmpfs $ROOT/state; trap 'umount -l $ROOT/state' EXIT; {script}"
    );
    Ran::of(project.command("unshare").args(["-Urm", "sh", "-ec", &script]))
}

#[test]
fn discard_and_gc_work_on_a_full_disk() {
    let project = project();
    let script = r#"fill() { iop-agent task exec $1 -- sh -c 'cat /dev/zero >junk; cat /dev/zero >$TMPDIR/junk' || true; }
        iop-agent task new a; fill a; iop-agent task discard a --yes
        iop-agent run -t 'echo 1 >g; mkdir notes; head -c 15M /dev/zero >notes/n'
        cat /dev/zero >$ROOT/state/other || true
        iop-agent gc --older-than 0s; iop-agent run -t 'echo 2 >>g'"#;
    on_small_disk(&project, 40, script).exits(0);
    assert_eq!(project.read("g"), "1\n2\n");
}

#[test]
fn what_finished_tasks_keep_goes_before_a_pin_would_leave_something_out() {
    let project = project();
    let script = r#"iop-agent run -t 'echo 1 >g; mkdir notes; yes | head -c 20M >notes/big'
        mkdir out; yes no | head -c 33M >out/built
        iop-agent run -t 'test -e out/built && echo 2 >g'; iop-agent task show 1/t1"#;
    let ran = on_small_disk(&project, 80, script);
    ran.exits(0).says("notes (to make room)");
}

#[test]
fn git_sees_every_change_inside_a_grafted_directory() {
    let project = project();
    project.task("t");
    says(&project, "t", "mkdir -p out/a/b/c; echo 1 >out/a/b/c/one");
    project.sh("echo user >>g; iop-agent task sync t");
    let script = "git status -s; git add -f out/a/b/c/one; git commit -qm one; git status -s
        echo 2 >>out/a/b/c/one; git status -s; : >.gitignore; git status -s -- out
        echo >out/a/b/c/two; git status -s -- out";
    let one = " M out/a/b/c/one\n";
    assert_eq!(says(&project, "t", script), format!("{one}{one}{one}?? out/a/b/c/two\n"));
}

#[test]
fn a_command_that_is_killed_at_any_point_loses_neither_side() {
    let (project, mut rng) = (project(), fastrand::Rng::with_seed(1));
    project.task("t");
    let look = "cat g; head -1 out/big; wc -c <out/big";
    let states = ["one", "two"].map(|name| {
        says(
            &project,
            "t",
            &format!("echo {name} >g; mkdir -p out; yes {name} | head -c 400000 >out/big"),
        );
        iop(&project, &format!("task checkpoint t {name}")).exits(0);
        says(&project, "t", look)
    });
    let started = Instant::now();
    iop(&project, "task rewind t one").exits(0);
    let whole = started.elapsed();
    for round in 0..12 {
        let fork = format!("task fork t f{round}");
        let line = *rng
            .choice(&["task rewind t one", "task rewind t two", "task sync t", "gc", &fork])
            .unwrap();
        let mut command = project.command(crate::project::BINARY);
        let command = command.args(line.split(' ')).stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        std::thread::sleep(whole.mul_f64(rng.f64()));
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(states.contains(&says(&project, "t", look)), "after {line}, round {round}");
    }
    iop(&project, "gc --older-than 0s").exits(0);
    for (name, state) in ["one", "two"].iter().zip(&states) {
        iop(&project, &format!("task rewind t {name}")).exits(0);
        assert_eq!(&says(&project, "t", look), state);
    }
}
