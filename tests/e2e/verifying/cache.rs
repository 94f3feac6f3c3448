//! The verify cache, and `setup` in candidates.

use super::with_tasks;
use crate::integrating::queue;
use crate::project::Project;

/// Each verify notes what the cache held for it, and adds its own task.
const TRACE: &str =
    "mkdir -p out; echo $IOP_TASK: $(ls out) >> $ROOT/seen; touch out/$IOP_TASK; ! test -e bad";
const INSTALL: &str =
    "echo $IOP_TASK >> $ROOT/installs; mkdir -p vendor; cd vendor; xargs touch < ../deps";

fn traced(settings: &str) -> Project {
    let settings = format!("verify = '{TRACE}'\n{settings}");
    Project::new(&[("iop.toml", &settings), (".gitignore", "out/\n*.log\n")])
}

/// Lands a task that makes one file, and returns what its verify found in the cache.
fn land(project: &Project, id: &str) -> String {
    queue(project, id, &format!("touch {id}"));
    project.iop(&["integrate"]).exits(0);
    project.sh("tail -n 1 $ROOT/seen | cut -d: -f2").trim().into()
}

fn with_dependencies(settings: &str) -> Project {
    let settings = format!("verify = 'cd vendor && xargs ls < ../deps'\n{settings}");
    let files = [
        ("iop.toml", &*settings),
        (".gitignore", "vendor/\n*.env\n"),
        ("deps", "one\n"),
        ("install", INSTALL),
    ];
    let project = Project::new(&files);
    project.sh("sh install; rm $ROOT/installs");
    project
}

#[test]
fn only_a_candidate_that_landed_advances_the_cache() {
    for settings in ["", "isolation = 'clone'", "guard = 'off'", "cwd = 'view'"] {
        let project = traced(settings);
        project.iop(&with_tasks(&["run"], &["touch a", "touch bad", "touch c"])).exits(1);
        assert_eq!(project.sh("tail -n 1 $ROOT/seen"), "t3: t1\n", "{settings}");
        project.iop(&["gc"]).exits(0);
        assert_eq!(land(&project, "d"), "t1 t3");
        assert!(!project.has("out"));
    }
}

#[test]
fn every_candidate_shows_at_one_path() {
    for settings in ["", "guard = 'off'"] {
        let project = Project::new(&[("iop.toml", settings)]);
        let run = ["run", "--verify", "pwd -P >> $ROOT/paths"];
        project.iop(&with_tasks(&run, &["touch a", "touch b"])).exits(0);
        assert_eq!(project.sh("uniq -c $ROOT/paths | wc -l; wc -l < $ROOT/paths"), "1\n2\n");
    }
}

#[test]
fn the_cache_is_reset_when_it_would_mislead() {
    let changes = [
        ("touch notes elsewhere.log; git add -A; git commit -qm x", "a"),
        ("mkdir out; touch out/mine", "mine"),
        ("echo \"setup = 'true'\" >> iop.toml", ""),
        ("echo \"hide = ['*.pem']\" >> iop.toml", ""),
        ("iop-agent integrate undo a", ""),
        ("iop-agent gc --older-than 0s", ""),
    ];
    for (change, found) in changes {
        let project = traced("");
        land(&project, "a");
        project.sh(change);
        assert_eq!(land(&project, "b"), found, "{change}");
    }
}

#[test]
fn a_reset_voids_passing_receipts() {
    let checks = "[[check]]\nname = 'gate'\nrun = 'test -e $ROOT/open || test ! -e b'";
    for (change, runs) in [(":", "1\n"), ("mkdir out", "2\n")] {
        let project = traced(checks);
        land(&project, "a");
        queue(&project, "b", "touch b");
        project.iop(&["integrate"]).exits(1);
        project.sh(&format!(
            "touch $ROOT/open; {change}; iop-agent integrate retry b; iop-agent integrate"
        ));
        assert_eq!(project.sh("grep -c ^b: $ROOT/seen"), runs, "{change}");
    }
}

#[test]
fn a_task_that_needs_an_install_is_the_one_blocked() {
    let (project, tasks) =
        (with_dependencies(""), ["echo two >> deps; sh install", "touch innocent"]);
    project.iop(&with_tasks(&["run"], &tasks)).exits(1).says("set `setup`");
    assert!(project.read("deps") == "one\n" && project.has("innocent"));

    let project = with_dependencies("");
    project.iop(&with_tasks(&["run", "--setup", "sh install"], &tasks)).exits(0);
    assert!(project.read("deps") == "one\ntwo\n" && !project.has("vendor/two"));
}

#[test]
fn setup_runs_again_only_when_its_inputs_or_ignored_files_change() {
    let project = with_dependencies("setup = 'sh install'\nsetup_inputs = ['deps', 'install']");
    let installs_for = |id: &str, script: &str, users_change: &str| {
        queue(&project, id, script);
        project.sh(&format!(": > $ROOT/installs; {users_change}"));
        let ran = project.iop(&["integrate"]).exits(0);
        (
            project.sh("wc -l < $ROOT/installs") == "1\n",
            ran.stderr.contains("run your setup, `sh install`"),
        )
    };
    assert_eq!(installs_for("first", "touch a", ":"), (true, false));
    assert_eq!(installs_for("plain", "touch b", ":"), (false, false));
    assert_eq!(installs_for("adds", "echo two >> deps", ":"), (true, true));
    assert_eq!(installs_for("after", "touch c", "touch unrelated"), (false, false));
    assert_eq!(installs_for("input", "touch d", "echo three >> deps"), (true, false));
    assert_eq!(installs_for("removed", "touch e", "rm vendor/one"), (true, false));
    assert_eq!(installs_for("configured", "touch f", "touch my.env"), (true, false));
}

#[test]
fn a_setup_that_changes_source_in_a_candidate_is_a_blocker() {
    for change in ["echo two >> lock", "touch new", "rm lock", "git checkout -q deps"] {
        let setup = format!("setup = 'if grep -q two deps; then {change}; fi'\nverify = 'true'");
        let project = Project::new(&[("iop.toml", &setup), ("deps", "one\n"), ("lock", "one\n")]);
        let ran = project.iop(&with_tasks(&["run"], &["echo two >> deps", "touch b"])).exits(1);
        ran.says("setup for the candidate changed the source in").says("passes without");
        assert!(project.read("deps") == "one\n" && project.has("b"));
    }
}

#[test]
fn no_output_is_stale_whatever_the_timestamps() {
    let makefile = "out/%: %\n\tmkdir -p out; cp $< $@\n";
    let meanwhile = [
        // An edit that keeps the size and an old mtime, as `cp -p` or an archive gives.
        "echo 2 > a; touch -d 2001-01-01 a",
        // An output that the cache lacks, from a clock that ran ahead.
        "echo 0 > b.log; touch -d tomorrow b.log",
    ];
    for change in meanwhile {
        let verify = "verify = 'make -s out/a out/b && cmp a out/a && cmp b out/b &&\
            { test ! b.log -nt b || ! test -e b.log; }'";
        let files = [
            ("Makefile", makefile),
            ("iop.toml", verify),
            ("a", "1\n"),
            ("b", "1\n"),
            (".gitignore", "out/\n*.log"),
        ];
        let project = Project::new(&files);
        project.iop(&["run", "-t", "touch c"]).exits(0);
        project.sh(change);
        project.iop(&["run", "-t", "echo 2 > b"]).exits(0);
    }
}

#[test]
fn an_output_that_the_user_built_during_verify_is_not_taken_for_fresh() {
    let files = [("Makefile", "%.log: a\n\tcp a $@\n"), ("a", "old\n"), (".gitignore", "*.log")];
    let project = Project::new(&files);
    queue(&project, "edit", "echo new > a");
    // Unguarded, so that the check can stand in for the user, who builds from the old `a`.
    project.write("iop.toml", "guard = 'off'");
    let build = "make -s cached.log && sleep 0.05 && make -s -C $IOP_WORKSPACE users.log";
    project.iop(&["integrate", "--verify", build]).exits(0);
    assert_eq!(project.read("users.log"), "old\n");
    project
        .iop(&["run", "--verify", "make -s users.log && grep new users.log", "-t", "touch b"])
        .exits(0);
}

#[test]
fn bytecode_of_the_same_second_and_size_does_not_pass_verify() {
    let project = Project::new(&[("m.py", "x = 1\n"), (".gitignore", "__pycache__/")]);
    let verify = ["integrate", "--verify", "python3 -c 'import m; assert m.x < 3'"];
    let compile = "import os, py_compile, time; time.sleep(1.01 - time.time() % 1)
os.utime('m.py'); py_compile.compile('m.py')";
    // First the user's bytecode, and then that of the candidate before.
    queue(&project, "a", "echo 'x = 3' > m.py");
    project.sh(&format!("python3 -c \"{compile}\""));
    project.iop(&verify).exits(1);
    project.write("plan.toml", "[[task]]\nid = 'b'\nrun = 'sed -i s/1/2/ m.py'\n[[task]]\nid = 'c'\nrun = 'sed -i s/2/4/ m.py'\nafter = ['b']");
    project.iop(&["run", "plan.toml", verify[1], verify[2]]).exits(1);
    assert_eq!(project.read("m.py"), "x = 2\n");
}
