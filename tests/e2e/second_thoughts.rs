//! Work that is taken back, landed again, or meets what the workspace ignores.

use crate::integrating::queue;
use crate::project::{Project, lines};

#[test]
fn a_cache_of_an_edit_that_was_taken_back_is_stale_in_the_candidate() {
    for isolation in ["overlay", "clone", "worktree"] {
        let project = Project::new(&[("a", "bad\n"), (".gitignore", "out\n")]);
        let worker = "sleep 0.05; echo good > a; cp a out; sleep 0.05; git checkout a; touch new";
        let verify = "if ! test out -nt a; then cp a out; fi; grep good out";
        let arguments = ["run", "--isolation", isolation, "--verify", verify, "-t", worker];
        project.iop(&arguments).exits(1).says("verify exited 1");
    }
}

#[test]
fn a_change_shared_with_a_reverted_landing_is_not_dropped() {
    let project = Project::new(&[("deps", ""), ("gone", "g\n")]);
    project.iop(&["task", "new", "a", "b"]).exits(0);
    for id in ["a", "b"] {
        project.exec(id, "echo dep > deps; rm gone; echo $IOP_TASK > $IOP_TASK").exits(0);
    }
    project.sh("iop-agent task submit a; iop-agent integrate; git checkout .; rm a");
    project.iop(&["task", "submit", "b"]).exits(0);
    project.iop(&["integrate"]).exits(1).says("drift in deps, gone");
    project.sh("iop-agent integrate retry b; iop-agent integrate");
    assert!(project.read("deps") == "dep\n" && project.has("b") && !project.has("gone"));
}

#[test]
fn an_ignored_file_in_the_way_is_named_since_retry_cannot_accept_it() {
    for script in ["echo task > d/x.log; git add -f d/x.log", "rm -r d; echo task > d"] {
        let project = Project::new(&[("d/f", ""), (".gitignore", "*.log\n")]);
        queue(&project, "a", script);
        project.write("d/x.log", "user\n");
        project.sh("! iop-agent integrate; iop-agent integrate retry a");
        project.iop(&["integrate"]).exits(1).says("an ignored file is in the way");
        project
            .sh("mv d/x.log ..; iop-agent integrate retry a; iop-agent integrate; grep -r task d");
    }
}

#[test]
fn a_sync_does_not_drop_work_on_a_file_that_is_now_ignored() {
    let project = Project::new(&[(".gitignore", "*.log\n")]);
    project.sh_in(&project.task("a"), "echo task > x.log; git add -f x.log");
    project.write("x.log", "user\n");
    project.iop(&["task", "sync", "a"]).exits(3).says("git add -f");
    project.sh("git add -f x.log");
    project.iop(&["task", "sync", "a"]).exits(0).says("conflict in x.log");
}

#[test]
fn undo_spares_newer_edits_and_takes_back_one_landing_at_a_time() {
    let project = Project::new(&[("a", &lines(20))]);
    queue(&project, "a", "sed -i 1cfirst a");
    project.exec("a", "sed -i 20csecond a").exits(0);
    project.iop(&["integrate"]).exits(0).says("newer edits");
    project.iop(&["integrate", "undo", "a"]).exits(3).says("task discard a");
    project.sh("iop-agent gc; iop-agent task submit a; iop-agent integrate; grep second a");

    project.iop(&["integrate", "undo", "a"]).exits(0).says("an earlier landing of a remains");
    assert_eq!(project.read("a"), lines(20).replacen("line 1\n", "first\n", 1));
    assert_eq!(project.status("a")["state"], "landed");
    project.iop(&["integrate", "undo", "a"]).exits(0).says("undone");
    assert_eq!(project.read("a"), lines(20));
}

#[test]
fn undo_leaves_what_the_user_had_changed_the_same_way() {
    let project = Project::new(&[("both", "old\n"), ("gone", "old\n"), ("own", "old\n")]);
    let shared = "echo new > both; echo new > added; rm gone";
    queue(&project, "a", &format!("{shared}; echo new > own"));
    queue(&project, "b", "echo new > later");
    project.sh(shared);
    project.iop(&["integrate"]).exits(0);

    project.iop(&["integrate", "undo", "a"]).exits(0);
    assert_eq!(project.sh("git status --porcelain"), " M both\n D gone\n?? added\n?? later\n");
    assert_eq!(on_a_branch(&project, "undone"), "later\n");

    project.sh("git checkout both");
    project.iop(&["integrate", "retry", "a"]).exits(0);
    assert_eq!(project.sh("cat own both added"), "new\nnew\nnew\n");
    assert_eq!(on_a_branch(&project, "again"), "added\nboth\ngone\nlater\nown\n");
    project.iop(&["integrate", "undo", "a"]).exits(0);
    assert_eq!(project.sh("git status --porcelain"), " D gone\n?? added\n?? later\n");
}

#[test]
fn a_branch_lacks_an_undone_task_whose_every_edit_the_user_had_made() {
    let project = Project::new(&[("both", "old\n")]);
    queue(&project, "a", "echo new > both");
    queue(&project, "b", "echo new > later");
    project.sh("echo new > both; iop-agent integrate; iop-agent integrate undo a");
    assert_eq!(project.read("both"), "new\n");
    assert_eq!(on_a_branch(&project, "undone"), "later\n");
}

/// The paths that a new branch of the landed work changes.
fn on_a_branch(project: &Project, name: &str) -> String {
    project.iop(&["branch", name]).exits(0);
    project.sh(&format!("git diff --no-renames --name-only HEAD {name}"))
}

#[test]
fn next_does_not_ask_for_a_resolver_that_a_paused_queue_holds() {
    let project = Project::new(&[("iop.toml", "resolve = 'sed -i \"/^[<=>]/d\" a'"), ("a", "")]);
    project.iop(&["run", "--no-integrate", "-t", "echo 1 > a", "-t", "echo 2 > a"]).exits(0);
    let view = project.task("late");
    project.iop(&["integrate"]).exits(1);
    project.sh_in(&view, "touch late");
    project.sh("iop-agent task submit late; iop-agent integrate pause");
    assert_eq!(project.status("t2")["state"], "running");
    project.iop(&["next"]).says("NEXT: iop-agent integrate resume");
}

#[test]
fn next_moves_on_from_a_review_that_an_edit_has_voided() {
    let project = Project::new(&[("iop.toml", "review = 'manual'")]);
    queue(&project, "a", "touch a");
    project.exec("a", "touch b").exits(0);
    project.iop(&["task", "approve", "a"]).exits(3);
    project.iop(&["next"]).says("NEXT: iop-agent task submit a");
}

#[test]
fn a_verify_option_outlasts_resuming_without_it() {
    let plan =
        "[[task]]\nid = 'a'\nrun = 'touch a'\n[[task]]\nid = 'b'\nrun = 'touch bad'\nafter = ['a']";
    let project = Project::new(&[("iop.toml", plan)]);
    project.iop(&["run", "--no-integrate", "--verify", "! test -e bad"]);
    project.iop(&["run"]).exits(1).says("verify exited 1");
    project.sh("! iop-agent run; iop-agent integrate retry b; ! iop-agent run");
    assert!(project.has("a") && !project.has("bad"));
    project.sh("iop-agent integrate retry b; iop-agent run --verify true; test -e bad");
}

#[test]
fn a_task_whose_worker_has_not_run_cannot_be_submitted_untouched() {
    let plan =
        "[[task]]\nid = 'a'\nrun = 'touch a'\n[[task]]\nid = 'b'\nrun = 'touch b'\nafter = ['a']";
    let project = Project::new(&[("iop.toml", plan)]);
    project.iop(&["run", "--no-integrate"]);
    project.iop(&["integrate"]);
    project.iop(&["task", "submit", "b"]).exits(2).says("b has not run yet");
    project.sh("iop-agent run; test -e b");
}

#[test]
fn discarding_keeps_commits_that_the_view_is_not_on() {
    let project = Project::new(&[]);
    let script =
        "git switch -qc side; echo work > f; git add f; git commit -qm side; git switch -q -";
    project.sh_in(&project.task("a"), script);
    project.iop(&["task", "discard", "a"]).exits(1).says("branch side");
    project.iop(&["task", "discard", "a", "--yes"]).exits(0);
    assert_eq!(project.exec("a", "git show side:f").exits(0).stdout, "work\n");
}
