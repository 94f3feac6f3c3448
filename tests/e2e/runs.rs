//! Runs and identity: which work a command means, and whether the workspace really has it.

use std::process::Stdio;

use crate::project::{BINARY, Project, Ran, eventually};

fn plan(project: &Project, name: &str, text: &str) -> String {
    let path = project.root.join(name);
    std::fs::write(&path, text).unwrap();
    path.to_str().unwrap().into()
}

fn task(id: &str, run: &str) -> String {
    format!("[[task]]\nid = '{id}'\nrun = '{run}'\n")
}

fn listed(project: &Project, arguments: &[&str]) -> Vec<String> {
    let status = project.iop(&[&["status", "--json"], arguments].concat()).exits(0).json();
    let row = |it: &serde_json::Value| {
        format!("{}/{} {}", it["run"], it["id"], it["state"]).replace('"', "")
    };
    status["tasks"].as_array().unwrap().iter().map(row).collect()
}

fn iop_in(project: &Project, dir: &str, arguments: &[&str]) -> Ran {
    Ran::of(project.command(BINARY).current_dir(project.root.join(dir)).args(arguments))
}

#[test]
fn a_plan_resumes_its_run_and_another_plan_has_its_own() {
    let project = Project::new(&[]);
    let first = plan(&project, "1.toml", &task("a", "echo 1 >> log"));
    for _ in 0..2 {
        project.iop(&["run", &first]).exits(0);
    }
    project.iop(&["run", &plan(&project, "2.toml", &task("a", "echo 2 >> log"))]).exits(0);
    assert_eq!(listed(&project, &[]), ["2/a landed"]);
    project.iop(&["task", "diff", "1/a"]).exits(0).says("+1");
    project.iop(&["task", "diff", "a"]).exits(0).says("+2");
    plan(
        &project,
        "1.toml",
        &(task("a", "echo 1 >> log") + &task("b", "echo 3 >> log") + "after = 'a'"),
    );
    project.iop(&["run", &first]).exits(0).says("1/a");
    project.iop(&["run", "--new", &first]).exits(0);
    assert_eq!(project.read("log"), "1\n2\n3\n1\n3\n");
    assert_eq!(listed(&project, &["--all"]).len(), 5);
}

#[test]
fn where_work_might_be_skipped_or_done_twice_the_user_chooses() {
    let project = Project::new(&[("iop.toml", &task("a", "echo 1 >> log"))]);
    project.iop(&["run"]).exits(0);
    let copy = plan(&project, "copy.toml", &task("a", "echo 1 >> log"));
    project.iop(&["run", &copy]).exits(2).says("1/a").says("--new").says("--resume");
    project.write("iop.toml", &task("a", "echo 2 >> log"));
    project.iop(&["run"]).exits(2).says("has changed since it landed");
    project.iop(&["next"]).says("run --new");
    project.iop(&["run", "--resume"]).exits(0);
    project.iop(&["run"]).exits(0);
    assert_eq!(
        (project.read("log"), project.iop(&["next"]).stdout),
        ("1\n".into(), "COMPLETE\n".into())
    );
}

#[test]
fn a_new_run_keeps_the_old_ones_work_and_does_not_land_it() {
    let project = Project::new(&[("iop.toml", &task("a", "mktemp note.XXXXXX"))]);
    project.iop(&["run", "--no-integrate"]).exits(0);
    project.iop(&["run", "--new", "--no-integrate"]).exits(0);
    project.iop(&["task", "show", "a"]).exits(2).says("1/a or 2/a");
    project.iop(&["integrate"]).exits(0).says("task discard a");
    assert_eq!(project.sh("ls note.* | wc -l"), "1\n");
    project.iop(&["task", "diff", "1/a"]).exits(0).says("note.");
}

#[test]
fn a_command_line_resumes_until_it_is_finished() {
    let project = Project::new(&[]);
    let line = ["run", "-t", "mktemp note.XXXXXX"];
    project.iop(&[&line[..], &["--no-integrate"]].concat()).exits(0);
    project.iop(&["run", "--no-integrate", "-t", "true"]).exits(0).says("t2");
    project.iop(&line).exits(0);
    assert_eq!(project.sh("ls | wc -l"), "1\n");
    project.iop(&line).exits(0).says("t1");
    assert_eq!(project.sh("ls | wc -l"), "2\n");
}

#[test]
fn a_role_starts_with_the_plans_present_command() {
    let project = Project::new(&[]);
    let wait = "touch $ROOT/started; until [ -e $ROOT/go ]; do sleep .05; done";
    let text = |second| task("a", wait) + &task("b", second);
    let path = plan(&project, "plan.toml", &text("touch old"));
    let mut run = project.command(BINARY);
    let mut run = run
        .args(["run", "-j", "1", &path])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually("the first starts", || project.root.join("started").exists());
    plan(&project, "plan.toml", &text("touch newer"));
    project.sh("touch $ROOT/go");
    assert!(run.wait().unwrap().success());
    assert_eq!(project.sh("ls"), "newer\n");
}

#[test]
fn the_users_settings_decide_the_checks_and_a_landed_edit_cannot_weaken_them() {
    let settings = "verify = 'test ! -e bad'\n";
    let project = Project::new(&[("iop.toml", settings)]);
    let weaken = task("weaken", r#"echo "verify = \"true\"" > iop.toml"#);
    let path = plan(&project, "plan.toml", &(weaken.clone() + &task("a", "touch bad")));
    project.iop(&["run", &path]).exits(1);
    assert_eq!(project.read("iop.toml"), "verify = \"true\"\n");
    // Nor for a task that joins the run, after the user has edited another key.
    project.sh("echo 'attempts = 1' >> iop.toml");
    plan(&project, "plan.toml", &(weaken + &task("a", "touch bad") + &task("b", "touch bad")));
    project.iop(&["run", &path]).exits(1);
    assert_eq!(listed(&project, &[]), ["1/weaken landed", "1/a blocked", "1/b blocked"]);
    project.write("iop.toml", "verify = 'test -e bad'\n");
    project.sh("iop-agent integrate retry a; iop-agent integrate; test -e bad");
}

#[test]
fn run_verify_holds_for_all_that_it_lands_and_removes_no_check() {
    let project = Project::new(&[("iop.toml", "verify = 'test ! -e own'\n")]);
    for id in ["given", "own"] {
        project.sh(&format!("touch $(iop-agent task new {id})/{id}; iop-agent task submit {id}"));
    }
    project.iop(&["run", "--verify", "test ! -e given", "-t", "touch fine"]).exits(0);
    assert_eq!(project.sh("ls"), "fine\niop.toml\n");
}

#[test]
fn work_that_was_taken_out_is_absent_and_nothing_builds_on_it() {
    let project = Project::new(&[("f", "0\n")]);
    let chain = task("a", "echo 1 > f") + &task("b", "echo 2 > f") + "after = 'a'\n";
    let path = plan(&project, "plan.toml", &chain);
    project.iop(&["run", &path]).exits(0);
    project.write("f", "the user's\n");
    assert_eq!(project.iop(&["next"]).stdout, "COMPLETE\n");
    project.write("f", "0\n");
    plan(&project, "plan.toml", &(chain + &task("c", "cp f g") + "after = 'b'\n"));
    project.iop(&["run", &path]).exits(1).says("NEXT: iop-agent integrate retry a");
    assert_eq!(listed(&project, &[]), ["1/a absent", "1/b absent", "1/c waiting"]);
    project.iop(&["branch", "x"]).exits(0).says("no branch made");
    project.sh("iop-agent integrate retry a; iop-agent integrate retry b");
    project.iop(&["run", &path, "--no-integrate"]).exits(0);
    project.write("f", "1\n");
    project.iop(&["integrate"]).exits(1).says("no longer has the work of b");
    project.sh("iop-agent task discard b; iop-agent integrate retry c; iop-agent integrate");
    assert_eq!(listed(&project, &[]), ["1/a landed", "1/b discarded", "1/c landed"]);
}

#[test]
fn on_a_detached_head_a_checkout_is_drift_and_a_commit_is_not() {
    let project = Project::new(&[("f", "0\n")]);
    project.sh("git commit -q --allow-empty -m later; git checkout -q --detach HEAD~");
    let queue = |id: &str| {
        project.sh(&format!("echo {id} > $(iop-agent task new {id})/f; iop-agent task submit {id}"))
    };
    queue("a");
    project.sh("git checkout -q --detach main");
    project.iop(&["integrate"]).exits(1).says("another commit was checked out");
    project.sh("iop-agent integrate retry a; iop-agent integrate");
    queue("b");
    project.sh("git commit -qam mine; git commit -q --amend -m amended; iop-agent integrate");
    assert_eq!(project.read("f"), "b\n");
}

#[test]
fn state_follows_its_working_tree_and_no_other() {
    let mut project = Project::new(&[("f", "0\n")]);
    project.sh("echo 1 > $(iop-agent task new a)/f; iop-agent task submit a");
    project.sh("cp -a . ../copy; git worktree add -q ../linked; git clone -q . ../clone");
    for other in ["copy", "linked"] {
        assert_eq!(iop_in(&project, other, &["next"]).exits(0).stdout, "COMPLETE\n");
    }
    project.sh("cd ..; mv repo moved; mv clone repo");
    project.iop(&["run", "-t", "touch made"]).exits(0).says("left unlanded work, which is kept: a");
    assert_eq!(project.read("f"), "0\n");
    let old = project.sh("dirname $(dirname $ROOT/state/*/views/a)");
    project.iop(&["-C", old.trim(), "task", "diff", "a"]).exits(0).says("+1");
    project.iop(&["-C", old.trim(), "integrate"]).exits(2).says("has left");
    iop_in(&project, "moved", &["status"]).says("a  queued");
    // As a move to another disk is made.
    project.sh("cd ..; cp -a moved far; rm -r moved");
    project.workspace = project.root.join("far");
    project.iop(&["integrate", "--verify", "grep 1 f"]).exits(0);
    project.iop(&["integrate", "undo", "a"]).exits(0);
    assert_eq!(project.sh("cat f; ls ../repo"), "0\nf\nmade\n");
}

#[test]
fn reports_leave_views_alone() {
    let project = Project::new(&[]);
    project.sh("iop-agent task new a b; iop-agent task unmount a; iop-agent task unmount b");
    project.iop(&["status"]).exits(0);
    project.iop(&["next"]).exits(0).says("task mount a");
    assert!(project.mounts().is_empty());
}

#[test]
fn a_sync_beside_other_commands_keeps_the_users_edit() {
    let project = Project::new(&[("f", &crate::project::lines(30))]);
    project.sh("sed -i 1ctask $(iop-agent task new a)/f
        for i in 1 2 3; do until [ -e ../stop ]; do iop-agent task path a; done & done >/dev/null
        for i in 1 2 3 4 5; do sed -i 30cuser$i f; iop-agent task sync a || failed=1; done
        touch ../stop; wait; test -z \"$failed\"");
    assert_eq!(project.mounts().len(), 1);
    project.sh("iop-agent task submit a; iop-agent integrate");
    assert_eq!(project.sh("sed -n '1p;30p' f"), "task\nuser5\n");
}

#[test]
fn the_log_follows_a_task_and_a_bad_level_is_refused() {
    let mut project = Project::new(&[]);
    project.env.push(("IOP_LOG".into(), "debug".into()));
    project
        .iop(&["run", "-t", "touch a"])
        .exits(0)
        .says("task{key=\"t1\"}")
        .says("integrate{key=\"t1\"}");
    project.env.push(("IOP_LOG".into(), "a=b=c".into()));
    project.iop(&["status"]).exits(2).says("IOP_LOG");
}

#[test]
fn events_are_never_of_an_earlier_runs_finished_task() {
    let project = Project::new(&[("iop.toml", "")]);
    for round in 0..6 {
        let ran = project.iop(&["run", "--json", "-t", &format!("touch {round}")]).exits(0);
        let events = ran.stdout.lines().map(|it| it.parse::<serde_json::Value>().unwrap());
        assert!(events.filter(|it| it["event"] == "task").all(|it| it["run"] == round + 1));
        project.write("iop.toml", &format!("hide = ['hidden-{round}']"));
    }
}

#[test]
fn a_plan_runs_again_after_another_has_adopted_its_task() {
    for tries in [1, 2] {
        let project = Project::new(&[]);
        let plan = format!("task = [{{id = 'a', run = 'mktemp -p .', tries = {tries}}}]");
        ["../p.toml", "../q.toml"].iter().for_each(|it| project.write(it, &plan));
        project.sh("iop-agent run ../p.toml; iop-agent run --new ../p.toml");
        project.iop(&["run", "--resume", "../q.toml"]).exits(0);
        project.write("../p.toml", &plan.replace("-p .", "-p . other.XXX"));
        project.iop(&["run", "../p.toml"]).exits(0);
        assert_eq!(project.sh("ls | wc -l"), "3\n");
    }
}
