//! What a task's view starts with: the result of `prepare`, and the verify cache.

use std::process::Stdio;

use super::with_tasks;
use crate::project::{BINARY, Project, eventually};

fn project(settings: &str) -> Project {
    Project::new(&[("iop.toml", settings), (".gitignore", "out/\nvendor/\n"), ("deps", "one\n")])
}

#[test]
fn prepare_runs_once_for_each_dispatch_and_reaches_no_candidate() {
    let plan = "prepare = 'echo $IOP_ROLE >> $ROOT/runs; mkdir -p out; echo * > out/saw'
        verify = '! test -e out'
        run = 'cp out/saw $IOP_TASK; echo spoilt > out/saw'
        task = [{ id = 'a' }, { id = 'b' }, { id = 'c', after = ['a', 'b'] }, { id = 'd', after = ['a', 'b'] }]";
    let variants =
        [("", 2), ("isolation = 'clone'", 2), ("isolation = 'worktree'", 2), ("guard = 'off'", 4)];
    for (settings, runs) in variants {
        let project = project(&format!("{settings}\n{plan}"));
        project.iop(&["run"]).exits(0);
        assert_eq!(project.sh("cat $ROOT/runs"), "prepare\n".repeat(runs), "{settings}");
        assert_eq!(project.sh("cat b d"), "deps iop.toml out\na b deps iop.toml out\n");
        assert!(!project.has("out") && project.mounts().is_empty());
    }
}

#[test]
fn open_tasks_are_prepared_too() {
    let project = project("prepare = 'echo >> $ROOT/runs; mkdir out; touch out/ready'");
    project.iop(&["task", "new", "a", "b"]).exits(0);
    project.exec("b", "test -e out/ready && test -z \"$(git status --porcelain)\"").exits(0);
    assert_eq!(project.sh("cat $ROOT/runs"), "\n");
}

#[test]
fn a_prepare_that_fails_or_writes_source_blocks_until_it_is_mended() {
    let faults = [
        ("echo oops; exit 7", "prepare exited 7"),
        ("echo two >> deps", "prepare changed the source in deps"),
    ];
    for (fault, summary) in faults {
        let project =
            project(&format!("prepare = 'mkdir out; test -e $ROOT/mended || {{ {fault}; }}'"));
        let run = with_tasks(&["run"], &["ls out > a", "ls out > b"]);
        project.iop(&run).exits(1).says(summary).says("2 blocked");
        project
            .sh("touch $ROOT/mended; iop-agent integrate retry t1; iop-agent integrate retry t2");
        project.iop(&run).exits(0);
        assert!(project.has("a") && project.has("b") && project.read("deps") == "one\n");
    }
}

#[test]
fn a_dependent_starts_on_the_verify_cache_and_shares_its_setup() {
    let project = project(
        "setup = 'echo >> $ROOT/installs; mkdir -p vendor; cd vendor; xargs touch < ../deps'
        setup_inputs = ['deps']
        verify = 'mkdir -p out; touch out/$IOP_TASK'
        task = [
            { id = 'a', run = 'test -e vendor/one && echo two >> deps' },
            { id = 'b', run = 'test -e vendor/one && ! test -e out && touch b' },
            { id = 'c', run = 'echo out/* vendor/* > c', after = ['a'] },
        ]",
    );
    project.iop(&["run"]).exits(0);
    assert_eq!(project.read("c"), "out/a vendor/one vendor/two\n");
    // Once for the first two views, and once for the candidate that changes the inputs.
    assert_eq!(project.sh("wc -l < $ROOT/installs"), "2\n");
}

#[test]
fn a_prepare_that_was_killed_leaves_no_view_and_runs_again() {
    let wait = "touch $ROOT/started; until test -e $ROOT/go; do sleep 0.02; done";
    let project = project(&format!("prepare = 'mkdir out; {wait}'"));
    let run = ["run", "-t", "ls -d out > a"];
    let mut killed = project.command(BINARY);
    let mut killed = killed.args(run).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("prepare starts", || project.root.join("started").exists());
    killed.kill().unwrap();
    killed.wait().unwrap();
    project.sh("touch $ROOT/go");
    eventually("gc removes its view", || {
        project.iop(&["gc"]).code == 0 && project.mounts().is_empty()
    });
    project.iop(&run).exits(0);
    assert_eq!(project.read("a"), "out\n");
}
