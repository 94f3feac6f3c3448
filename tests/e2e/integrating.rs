//! Merging, drift, and control of the queue.

use std::fs;
use std::process::Stdio;

use crate::project::{BINARY, Project, lines, source};

/// Makes a task, edits its view and submits it.
pub fn queue(project: &Project, id: &str, script: &str) {
    project.sh_in(&project.task(id), script);
    project.iop(&["task", "submit", id]).exits(0);
}

#[test]
fn a_conflict_names_its_rival_and_is_settled_in_the_view() {
    for isolation in ["overlay", "clone", "worktree"] {
        let project = Project::new(&[("a", &lines(20)), (".gitignore", "cache/\n")]);
        let tasks = [
            "sed -i 1cA a",
            "sed -i 20cB a",
            "sed -i 1cC a; mkdir cache; echo warm > cache/c; touch c",
            "touch d",
        ];
        let mut arguments = vec!["run", "--isolation", isolation];
        arguments.extend(tasks.iter().flat_map(|it| ["-t", it]));
        project.iop(&arguments).exits(1).says("conflict with t1 in a").says(">>>>>>> t3");
        assert!(project.has("d") && !project.has("c") && !project.read("a").contains("<<<"));
        assert_eq!(project.status("t3")["next"]["command"], "iop-agent task sync t3");

        project.iop(&["task", "sync", "t3"]).exits(0).says("conflict in a");
        project
            .exec("t3", "cat cache/c d; tail -1 a; git status --porcelain")
            .exits(0)
            .says("warm\nB\nUU a\n?? c\n");
        project.iop(&["task", "submit", "t3"]).exits(3).says("conflict markers in a");
        project.exec("t3", "sed -i '/^[<=>]/d' a").exits(0);
        project.iop(&["task", "submit", "t3"]).exits(0);
        assert_eq!(
            (&project.status("t3")["revision"], &project.status("t3")["ordinal"]),
            (&2.into(), &5.into())
        );
        project.iop(&["integrate"]).exits(0);
        assert!(project.read("a").starts_with("A\nC\nline 2\n") && project.has("c"));
        project.iop(&["task", "diff", "t3", "--revision", "1"]).exits(0).says("-line 1\n+C\n");
    }
}

#[test]
fn renames_and_directories_merge_as_in_git() {
    let outcome = |first: &str, second: &str| {
        let project = Project::new(&[("a", &lines(20)), ("d/f", "f\n")]);
        project.iop(&["run", "-t", first, "-t", second]);
        assert_eq!(project.status("t1")["state"], "landed");
        (project.status("t2")["blocker"].clone(), project)
    };
    let (blocker, project) = outcome("mv a b", "sed -i 1cB a");
    assert!(blocker.is_null() && project.read("b").starts_with("B\n") && !project.has("a"));
    assert_eq!(outcome("mv a b", "rm a").0["paths"], serde_json::json!(["a", "b"]));
    assert_eq!(outcome("rm -r d; echo > d", "echo > d/new").0["kind"], "conflict");
    assert!(outcome("echo same > n", "echo same > n").0.is_null());
}

#[test]
fn a_binary_conflict_cannot_be_submitted_unsettled() {
    let project = Project::new(&[("b", "\0")]);
    project.iop(&["run", "-t", r"printf '\0a' > b", "-t", r"printf '\0b' > b"]).exits(1);
    project.iop(&["task", "sync", "t2"]).exits(0);
    project.iop(&["task", "submit", "t2"]).exits(3).says("b~t2");
    project.exec("t2", "mv b~t2 b").exits(0);
    project.sh("iop-agent task submit t2; iop-agent integrate");
    assert_eq!(project.read("b"), "\0b");
}

#[test]
fn a_sync_that_fails_leaves_the_view_as_it_was() {
    let project = Project::new(&[("a", "a\n")]);
    let view = project.task("a");
    project.sh_in(&view, "echo mine > a");
    project.write("a", "theirs\n");
    let _busy = fs::File::open(view.join("a")).unwrap();
    project.iop(&["task", "sync", "a"]).exits(3).says("leave the view");
    assert_eq!(fs::read_to_string(view.join("a")).unwrap(), "mine\n");
    assert_eq!((project.mounts().len(), &project.status("a")["ordinal"]), (1, &1.into()));
}

#[test]
fn drift_blocks_only_where_a_merge_writes_and_retry_accepts_it() {
    let project = Project::new(&[("a", &lines(20)), ("b", "b\n"), ("gone", "g\n"), ("other", "")]);
    queue(&project, "edit", "sed -i 1cA a");
    queue(&project, "ghost", "echo > gone");
    queue(&project, "add", "echo task > new");
    queue(&project, "free", "echo > b");
    project.sh("sed -i 20cuser a; rm gone; echo user > new; echo user > other");
    project.iop(&["integrate"]).exits(1).says("1 landed, uncommitted; 3 blocked");
    for id in ["edit", "ghost", "add"] {
        assert_eq!(project.status(id)["blocker"]["kind"], "drift");
        project.iop(&["integrate", "retry", id]).exits(0);
    }
    project.iop(&["integrate"]).exits(1);
    assert_eq!(project.sh("sed -n '1p;$p' a; cat new other"), "A\nuser\nuser\nuser\n");
    assert_eq!(project.status("edit")["revision"], 2);
    assert!(!project.has("gone") && project.status("ghost")["blocker"]["kind"] == "conflict");
}

#[test]
fn committing_is_no_drift_but_a_switch_or_a_merge_is() {
    let project = Project::new(&[("a", &lines(20))]);
    project.iop(&["task", "new", "a", "b", "c", "d"]).exits(0);
    let land = |id: &str, line: u32| {
        project.exec(id, &format!("sed -i {line}c{id} a")).exits(0);
        project.iop(&["task", "submit", id]).exits(0);
        project.iop(&["integrate"]);
        project.status(id)["blocker"]["detail"].as_str().unwrap_or_default().to_owned()
    };
    assert_eq!(land("a", 1), "");
    project.sh("git commit -qam landed");
    assert_eq!(land("b", 5), "");
    project.sh("git rev-parse HEAD > .git/MERGE_HEAD");
    assert_eq!(land("c", 10), "a merge is under way");
    project.sh("rm .git/MERGE_HEAD; git switch -qc other");
    assert_eq!(land("d", 15), "the branch was switched from main to other");
    project.sh("iop-agent integrate retry d; iop-agent integrate; grep -x d a");
}

#[test]
fn drift_any_blocks_on_outside_source_and_not_on_landings() {
    let project = Project::new(&[("iop.toml", "drift = 'any'"), (".gitignore", "*.log")]);
    project
        .iop(&["run", "--no-integrate", "-t", "touch a", "-t", "touch b"])
        .exits(0)
        .says("2 queued");
    project.write("x.log", "");
    project.iop(&["integrate"]).exits(0);
    queue(&project, "c", "touch c");
    project.write("elsewhere", "");
    project.iop(&["integrate"]).exits(1).says("drift in elsewhere");
    project.sh("iop-agent integrate retry c; iop-agent integrate; test -e c");
    // The verify stands in for a user who edits meanwhile.
    project.write("iop.toml", "drift = 'any'\nguard = 'off'\nverify = 'touch $ROOT/repo/late'");
    project.iop(&["run", "-t", "touch d"]).exits(1).says("drift in late");
}

#[test]
fn an_unfinished_task_holds_later_ones_until_deferred() {
    let project = Project::new(&[]);
    project.task("slow");
    queue(&project, "quick", "touch quick");
    project.iop(&["integrate"]).exits(1).says("held by slow");
    project.iop(&["integrate", "defer", "slow"]).exits(0);
    project.iop(&["integrate", "pause"]).exits(0);
    project.iop(&["integrate"]).exits(1).says("integrate resume");
    assert!(!project.has("quick"));
    project.sh("iop-agent integrate resume; iop-agent integrate; test -e quick; iop-agent task submit slow");
    assert_eq!(project.iop(&["integrate", "list", "--json"]).json()["tasks"][0]["ordinal"], 3);
}

#[test]
fn undo_keeps_later_work_and_the_users_edits() {
    let project = Project::new(&[("a", &lines(20)), ("gone", "g\n")]);
    project
        .iop(&["run", "-t", "sed -i 1cA a; rm gone; mkdir d; touch d/new", "-t", "sed -i 10cB a"])
        .exits(0);
    project.iop(&["integrate", "undo", "t1"]).exits(0).says("undone");
    assert_eq!(project.read("a"), lines(20).replace("line 10\n", "B\n"));
    assert!(project.has("gone") && !project.has("d"));
    project.iop(&["integrate", "undo", "t1"]).exits(2);
    project.iop(&["integrate", "retry", "t1"]).exits(0);
    assert!(project.read("a").starts_with("A\n") && project.has("d/new"));

    project.sh("sed -i 20cuser a");
    project.iop(&["integrate", "undo", "t2"]).exits(1).says("drift in a");
    project.iop(&["integrate", "undo", "t2", "--accept-drift"]).exits(0);
    assert_eq!(project.sh("sed -n '1p;10p;20p' a"), "A\nline 10\nuser\n");
}

#[test]
fn the_card_writes_nothing_and_says_what_the_landing_does() {
    let project = Project::new(&[("a", "a\n")]);
    queue(&project, "a", "echo b > a; touch new");
    let before = source(&project.workspace);
    let card = project.iop(&["integrate", "check", "a", "--json"]).exits(0).json();
    assert_eq!((&card["verdict"], &card["reversibility"]), (&"ready".into(), &"reversible".into()));
    assert_eq!(card["operations"][1]["operation"], "add");
    assert_eq!(source(&project.workspace), before);
    project.write("a", "user\n");
    project.iop(&["integrate", "check", "a"]).exits(1).says("drift in a").says("blocked");
    assert_eq!(project.status("a")["state"], "queued");
}

#[test]
fn discarding_unlanded_work_needs_confirming() {
    let project = Project::new(&[]);
    let view = project.task("a");
    project.sh_in(&view, "echo > work");
    project
        .iop(&["task", "discard", "a"])
        .exits(1)
        .says("add     work")
        .says("confirmation-required");
    assert!(view.join("work").exists());
    project.iop(&["task", "discard", "a", "--yes"]).exits(0);
    assert!(!view.exists() && project.mounts().is_empty());
    project.sh("iop-agent task new empty; iop-agent task discard empty");
}

#[test]
fn integrators_at_once_land_each_change_set_once() {
    let project = Project::new(&[("log", ""), (".gitattributes", "log merge=union\n")]);
    let scripts: Vec<_> = (0..8).map(|task| format!("echo {task} >> log")).collect();
    let mut arguments = vec!["run", "--no-integrate"];
    arguments.extend(scripts.iter().flat_map(|it| ["-t", it]));
    project.iop(&arguments).exits(0);
    project.sh("for i in 1 2 3 4; do iop-agent integrate & done; wait");
    assert_eq!(project.read("log"), "0\n1\n2\n3\n4\n5\n6\n7\n");
}

#[test]
fn a_destination_that_cannot_be_written_blocks_that_task_alone() {
    let project = Project::new(&[("a", "a\n"), ("locked/f", "f\n")]);
    queue(&project, "both", "echo b > a; echo g > locked/f");
    queue(&project, "later", "touch later");
    let script = "mount --bind -r locked locked && iop-agent integrate";
    project.sh("iop-agent task unmount both; iop-agent task unmount later");
    crate::project::Ran::of(project.command("unshare").args(["-Urm", "sh", "-c", script])).exits(1);
    assert_eq!(
        (project.read("a"), &project.status("both")["blocker"]["kind"]),
        ("a\n".into(), &"land".into())
    );
    assert!(project.has("later"));
    project.sh("iop-agent integrate retry both; iop-agent integrate; grep g locked/f");
}

/// Kills a real integrator once it has swapped its first file in.
fn kill_in_mid_landing() -> Project {
    for _ in 0..10 {
        let project = Project::new(&[]);
        project.sh("for i in $(seq 1000 1999); do echo old > f$i; done");
        queue(&project, "big", "for f in f*; do echo new > $f; done");
        let mut integrator = project
            .command(BINARY)
            .arg("integrate")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        while project.read("f1000") == "old\n" && integrator.try_wait().unwrap().is_none() {}
        integrator.kill().unwrap();
        integrator.wait().unwrap();
        if project.read("f1999") == "old\n" {
            return project;
        }
    }
    panic!("no landing was caught halfway");
}

#[test]
fn any_command_recovers_a_killed_landing_and_integrate_finishes_it() {
    let project = kill_in_mid_landing();
    project.iop(&["status"]).exits(0).says("rolled back");
    assert_eq!(project.sh("cat f* | uniq; ls -A | wc -l"), "old\n1001\n");
    project.iop(&["integrate"]).exits(0);
    assert_eq!(project.sh("cat f* | uniq"), "new\n");
}

#[test]
fn a_file_edited_after_a_crash_waits_for_the_users_word() {
    let project = kill_in_mid_landing();
    project.write("f1000", "user\n");
    project.iop(&["integrate"]).exits(1).says("integrate recover");
    project.iop(&["run", "-t", "true"]).exits(3).says("reconcile-required");
    project.iop(&["integrate", "recover"]).exits(1).says("reconcile-required  f1000");
    assert_eq!(project.sh("cat f* | uniq"), "user\nold\n");
    project.iop(&["integrate", "recover", "--restore", "f1000"]).exits(0).says("is saved as");
    project.iop(&["integrate"]).exits(0);
    assert_eq!(
        project.sh("cat f* | uniq; find $ROOT/state/*/landing -type f | xargs cat"),
        "new\nuser\n"
    );
}
