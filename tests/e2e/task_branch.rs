//! One task as a branch, and tasks that start from another revision.

use crate::git::sample;
use crate::project::{Project, lines};

const STATE: &str = "git rev-parse HEAD; git status --porcelain; git diff";

#[test]
fn a_branch_has_the_tasks_commits_and_none_of_the_users_work() {
    let project = Project::new(&[("f", &lines(30)), (".gitignore", "*.key\n")]);
    project.sh("sed -i 1s/.*/hunter2/ f; echo hunter2 | tee diary >my.key");
    project.task("t");
    let script =
        "sed -i 30s/.*/task/ f; git add -f my.key; git commit -qam one --author 'A <a@example.com>'
        echo 2 >n; git add n; git commit -qm two; echo 3 >>n";
    project.exec("t", script).exits(0);
    let before = project.sh(STATE);
    project.iop(&["task", "branch", "t"]).exits(0).says("iop/t: 3 commits");
    let log = project.sh("git log --format=%an:%s --name-only main..iop/t | xargs");
    assert_eq!(log, "Test:t: work done in its view n Test:two n A:one f\n");
    assert_eq!(
        project.sh("git show iop/t:f | sed -n '1p;30p'; git show iop/t:n"),
        "line 1\ntask\n2\n3\n"
    );
    project.sh("git cat-file --batch-all-objects --batch >../all; ! grep -a hunter2 ../all");
    assert_eq!((project.sh(STATE), &project.status("t")["state"]), (before, &"open".into()));

    project.iop(&["task", "branch", "t"]).exits(0).says("iop/t: ");
    project.exec("t", "echo 4 >>n").exits(0);
    project.iop(&["task", "branch", "t"]).exits(0).says("iop/t-2: ");
    project.iop(&["task", "branch", "t", "main"]).exits(2).says("already");
    project.iop(&["task", "submit", "t"]).exits(0);
    project.iop(&["integrate"]).exits(0);
    project.iop(&["task", "branch", "t", "landed"]).exits(0).says("3 commits");
    project.sh("git diff --quiet landed iop/t-2");
}

#[test]
fn work_that_needs_uncommitted_work_is_refused_until_that_is_committed() {
    let project = sample();
    project.sh("echo mine >>a; echo hunter2 >diary");
    for (id, script, path) in [("edit", "echo t >>a", "a"), ("move", "mv diary moved", "moved")] {
        project.task(id);
        project.exec(id, script).exits(0);
        project.iop(&["task", "branch", id]).exits(2).says(&format!("uncommitted work in {path}"));
    }
    project.task("idle");
    project.iop(&["task", "branch", "idle"]).exits(2).says("no changes");
    assert_eq!(project.sh("git branch; git commit -qam mine"), "* main\n");
    project.iop(&["task", "branch", "edit", "out"]).exits(0);
    assert_eq!(project.sh("git show out:a"), "a\nmine\nt\n");
}

fn with_release() -> Project {
    let project = sample();
    project.sh("git branch release; echo later >a; git commit -qam later; echo mine >>d/b
        mkdir target; echo warm >target/out");
    project
}

#[test]
fn a_run_from_a_revision_is_verified_there_and_ends_as_a_branch() {
    let project = with_release();
    let before = project.sh(STATE);
    let run = ["run", "--from", "release", "--verify", "grep -qx a a && ! grep -q bad a"];
    let tasks = ["-t", "cat target/out d/b >>a", "-t", "echo bad >>a", "-t", "true"];
    project.iop(&[&run[..], &tasks].concat()).exits(1).says("iop/t1").says("task submit t2");
    let states = ["t1", "t2", "t3"].map(|id| project.status(id)["state"].to_string());
    assert_eq!(states.join(" "), r#""branched" "blocked" "branched""#);
    assert_eq!(
        project.sh("git show iop/t1:a; git rev-list --count release..iop/t1"),
        "a\nwarm\nb\n1\n"
    );
    project.iop(&["task", "sync", "t2"]).exits(2);
    project.exec("t2", "sed -i s/bad/good/ a").exits(0);
    project.iop(&["task", "submit", "t2"]).exits(0).says("iop/t2");
    for id in ["t1", "t2"] {
        project.iop(&["integrate", "retry", id]);
    }
    project.iop(&["integrate"]).exits(0);
    assert_eq!(project.sh(STATE), before);
    project.iop(&["task", "branch", "t1", "again"]).exits(0);
}

#[test]
fn an_open_task_from_a_revision_holds_nobody_and_a_bad_request_changes_nothing() {
    let project = with_release();
    project.iop(&["task", "new", "--from", "nowhere", "x"]).exits(2).says("names no commit");
    project.write(
        "../p.toml",
        "[[task]]\nid = 'a'\nrun = 'true'\n[[task]]\nid = 'b'\nrun = 'true'\nafter = ['a']\n",
    );
    project.iop(&["run", "../p.toml", "--from", "release"]).exits(2).says("`after`");
    assert_eq!(project.iop(&["status", "--json"]).json()["tasks"], serde_json::json!([]));

    project.iop(&["run", "../p.toml"]).exits(0);
    project.iop(&["run", "../p.toml", "--from", "release"]).exits(2).says("--new");
    project.iop(&["task", "new", "--from", "release", "fix"]).exits(0);
    project.exec("fix", "echo fixed >>a; git commit -qam fixed").exits(0);
    project.iop(&["run", "-t", "echo >n"]).exits(0);
    project.iop(&["task", "branch", "fix", "out"]).exits(0);
    assert_eq!(project.sh("git log --format=%s out; cat a"), "fixed\nstart\nlater\n");
    assert_eq!(project.status("fix")["state"], "branched");
}

#[test]
fn an_agents_last_message_describes_its_commit() {
    let mut project = sample();
    let result = r#"{"type":"result","subtype":"success","is_error":false,"session_id":"s","result":"Add login\\n\\nIt uses OAuth."}"#;
    project.write("../bin/claude", &format!("#!/bin/sh\necho login >n\nprintf '{result}\\n'"));
    project.sh("chmod +x ../bin/claude");
    project.env = vec![(
        "PATH".into(),
        format!("{}/bin:/usr/local/bin:/usr/bin:/bin", project.root.display()),
    )];
    project.iop(&["run", "--agent", "claude", "-p", "Do it"]).exits(0);
    project.iop(&["task", "branch", "t1", "one"]).exits(0);
    project.iop(&["branch", "all"]).exits(0);
    for branch in ["one", "all"] {
        let message = project.sh(&format!("git log -1 --format=%B {branch}"));
        assert!(
            message.starts_with("t1: Add login\n") && message.contains("It uses OAuth."),
            "{message}"
        );
    }
}
