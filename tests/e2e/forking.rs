//! Stopping, patience, stacked tasks and tries.

use std::process::{Child, Stdio};

use crate::project::{BINARY, Project, eventually};

/// Holds a command until the test lets it go, and only the first time.
const HOLD: &str = "touch $ROOT/held; until [ -e $ROOT/go ]; do sleep .05; done";

fn with_plan(plan: &str) -> Project {
    Project::new(&[("f", "0\n"), ("iop.toml", &plan.replace("HOLD", HOLD))])
}

fn start_run(project: &Project) -> Child {
    let mut run = project.command(BINARY);
    let run = run.arg("run").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("a command is held", || project.root.join("held").exists());
    run
}

#[test]
fn a_stopped_task_is_blocked_and_goes_on_from_there_while_the_run_goes_on() {
    for role in [
        "run = 'echo a >> f; HOLD'",
        "run = 'echo a >> f', selfcheck = 'HOLD'",
        "run = 'echo a >> f', verify = 'HOLD'",
    ] {
        let project =
            with_plan(&format!("task = [{{id = 'a', {role}}}, {{id = 'b', run = 'touch b'}}]"));
        let mut run = start_run(&project);
        project.iop(&["task", "stop", "a"]).exits(0).says("stopped by you");
        assert_eq!(run.wait().unwrap().code(), Some(1));
        assert!(project.has("b"));
        project.sh("touch $ROOT/go; iop-agent integrate retry --all; iop-agent run");
        assert_eq!(project.read("f"), "0\na\n", "{role}");
    }
}

#[test]
fn commands_take_several_tasks_and_one_failure_stops_no_other() {
    let project = with_plan("review = 'manual'");
    project.sh("for view in $(iop-agent task new a b c); do mktemp -p $view new.XXXXXX; done");
    project.iop(&["task", "submit", "a", "nothing"]).exits(2);
    assert_eq!(project.status("a")["state"], "open");
    project.iop(&["task", "submit", "a", "b"]).exits(0).says("2 reviewing");
    project.iop(&["task", "approve", "c", "a"]).exits(2).says("c is not up for review");
    project.iop(&["task", "approve", "--all"]).exits(0).says("1 queued");
    project.iop(&["integrate"]).exits(0);
    project.iop(&["task", "discard", "--all"]).exits(1).says("unlanded work");
    project.iop(&["task", "discard", "--all", "--yes"]).exits(0);
    assert_eq!(project.sh("ls new.* | wc -l; iop-agent next"), "2\nCOMPLETE\n");
}

#[test]
fn patience_lets_finished_work_by() {
    let project = with_plan(
        "patience = '1s'\ntask = [{id = 'slow', run = 'touch slow; HOLD'}, {id = 'b', run = 'touch b'}]",
    );
    let mut run = start_run(&project);
    eventually("the second lands", || project.has("b"));
    project.sh("touch $ROOT/go");
    assert!(run.wait().unwrap().success() && project.has("slow"));
}

#[test]
fn a_stack_starts_on_unlanded_work_and_each_lands_only_its_own() {
    for isolation in ["overlay", "clone", "worktree"] {
        let project = with_plan(&format!(
            "isolation = '{isolation}'\ntask = [
            {{id = 'c', on = 'b', run = 'echo c >> f; touch $ROOT/go'}},
            {{id = 'a', run = 'echo a >> f; echo warm > cache', verify = 'HOLD'}},
            {{id = 'b', on = 'a', run = 'test -z \"$(git status --porcelain)\" && cat cache >> f'}}]"
        ));
        project.sh("echo cache > .git/info/exclude");
        project.iop(&["run"]).exits(0);
        assert_eq!(project.read("f"), "0\na\nwarm\nc\n");
        assert_eq!(project.status("c")["totals"]["added"], 1);
    }
}

#[test]
fn a_stacked_task_follows_a_revision_below_and_outlives_a_discard() {
    let project = Project::new(&[]);
    project.sh("echo 1 > $(iop-agent task new a)/a");
    project.iop(&["task", "new", "b", "--on", "a"]).exits(2).says("no frozen work");
    project.iop(&["task", "new", "b", "--on", "nothing"]).exits(2).says("no task");
    project.sh("iop-agent task submit a; cd $(iop-agent task new b --on a); cp a b; iop-agent task submit b");
    project.sh("echo 2 > $(iop-agent task path a)/a; iop-agent task submit a");
    project
        .iop(&["integrate", "retry", "b"])
        .exits(1)
        .says("a, which was revised")
        .says("task sync b");
    project.iop(&["task", "sync", "b"]).exits(0);
    assert_eq!(
        project.exec("b", "cat a b; git status --porcelain").exits(0).stdout,
        "2\n1\n?? b\n"
    );
    project.sh("iop-agent task submit b; iop-agent task discard a --yes");
    project.iop(&["status"]).says("a, which was discarded");
    project.sh("iop-agent task sync b; iop-agent task submit b; iop-agent gc; iop-agent integrate");
    assert_eq!(project.sh("ls"), "b\n");
}

#[test]
fn a_cycle_of_on_and_a_shard_of_forks_are_refused() {
    with_plan("task = [{id = 'a', on = 'b'}, {id = 'b', on = 'a'}]")
        .iop(&["run"])
        .exits(2)
        .says("cycle");
    let project = with_plan("");
    project
        .iop(&["run", "--tries", "2", "-t", "true", "--export", "../out"])
        .exits(2)
        .says("a shard cannot");
    project.iop(&["run", "--tries", "65", "-t", "true"]).exits(2);
}

#[test]
fn the_first_try_that_passes_wins_and_later_ones_are_stopped() {
    for isolation in ["overlay", "clone"] {
        // The third ends first, and the fourth never would.
        let work = "echo $IOP_TASK $IOP_TRY > f; case $IOP_TRY in
            1|2) until [ -e $ROOT/third ]; do sleep .05; done;; 3) touch $ROOT/third;; 4) sleep 600;; esac";
        let project = with_plan("verify = '! grep 1$ f'");
        project
            .iop(&["run", "--isolation", isolation, "--tries", "4", "-t", work])
            .exits(0)
            .says("1 landed");
        assert_eq!(project.read("f"), "t1 2\n");
        project.iop(&["task", "diff", "t1", "--try", "1"]).exits(0).says("+t1 1");
        project.iop(&["task", "show", "t1"]).exits(0).says("picked").says("verify exited 1");
        assert!(project.mounts().is_empty());
    }
}

#[test]
fn a_person_or_a_command_picks_among_the_tries_that_pass() {
    let plan = |pick: &str| {
        let agents =
            "agent = ['echo 1 > f', 'echo bad > f', 'echo 3 > f']\nverify = '! grep bad f'";
        with_plan(&format!(
            "{agents}\ntask = [{{id = 'a', prompt = 'Do it', pick = '{pick}'}}, {{id = 'b', run = 'touch b'}}]"
        ))
    };
    let project = plan("manual");
    project.iop(&["run"]).exits(1).says("task pick a 1");
    assert!(project.has("b"));
    project.iop(&["task", "pick", "a", "2"]).exits(2).says("has not passed");
    project.iop(&["task", "pick", "a", "9"]).exits(2).says("no try 9");
    project.sh("iop-agent gc; iop-agent task pick a 3; iop-agent integrate");
    assert_eq!(project.read("f"), "3\n");

    let project = plan(r#"grep -q "try-3.diff" $IOP_TRIES_FILE && echo 3"#);
    project.iop(&["run"]).exits(0);
    assert_eq!(project.read("f"), "3\n");
    plan("echo 2").iop(&["run"]).exits(1).says("waits for you to pick");
}

#[test]
fn a_task_whose_tries_all_fail_has_the_furthest_ones_work_and_blocker() {
    let project = with_plan("verify = '! grep 2 f'");
    let work = "echo $IOP_TRY > f; test $IOP_TRY = 2";
    project.iop(&["run", "--tries", "2", "-t", work]).exits(1).says("task sync t1");
    assert_eq!(project.exec("t1", "cat f").exits(0).stdout, "2\n");
}

#[test]
fn a_task_that_is_stopped_keeps_its_tries_and_lands_none_of_them() {
    let work = "echo $IOP_TRY >> f; test $IOP_TRY = 2 || { HOLD; }";
    let project = with_plan(&format!("task = [{{id = 'a', tries = 2, run = '{work}'}}]"));
    let mut run = start_run(&project);
    eventually("the second is done", || project.status("a+2")["state"] == "queued");
    project.iop(&["task", "tell", "a", "Hurry."]).exits(2);
    project.iop(&["task", "stop", "a"]).exits(0).says("stopped by you");
    assert_eq!(run.wait().unwrap().code(), Some(1));
    project.iop(&["task", "submit", "a"]).exits(2).says("done by its tries");
    assert_eq!(project.read("f"), "0\n");
    project.sh("touch $ROOT/go; iop-agent integrate retry a; iop-agent run");
    assert_eq!(project.read("f"), "0\n1\n");
}

#[test]
fn tries_are_judged_after_drift_and_conflicts_are_settled_and_never_picked_unasked() {
    let plan = |settings: &str| {
        let work = r#"sed -i "1a\    $IOP_TRY," list.py; HOLD"#;
        let project = with_plan(&format!(
            "{settings}\nverify = '! grep 1, list.py'\ntask = [{{id = 'a', tries = 2, run = '{work}'}}]"
        ));
        project.write("list.py", "L = [\n    0,\n]\n");
        let mut run = start_run(&project);
        project.sh(r"sed -i '1a\    7,' list.py; touch $ROOT/go");
        (run.wait().unwrap().success(), project)
    };
    let (landed, project) = plan("drift = 'merge'\nfine_merge = true");
    assert!(landed);
    assert_eq!(project.read("list.py"), "L = [\n    7,\n    2,\n    0,\n]\n");

    let (landed, project) = plan("pick = 'manual'");
    assert!(!landed);
    project.iop(&["next"]).says("task pick a 1");
    project.sh("iop-agent task pick a 2; sed -i /7/d list.py; iop-agent integrate");
    assert_eq!(project.read("list.py"), "L = [\n    2,\n    0,\n]\n");
}

#[test]
fn stacked_tries_wait_for_a_blocked_task_below() {
    let project = with_plan(
        "task = [{id = 'a', run = 'touch a', verify = 'until [ -e $ROOT/tried ]; do sleep .05; done; test -e $ROOT/go'},
         {id = 'b', on = 'a', tries = 2, run = 'echo $IOP_TRY > b; touch $ROOT/tried', verify = 'test -e a && grep 2 b'}]",
    );
    project.iop(&["run"]).exits(1).says("task sync a");
    project.sh("touch $ROOT/go; iop-agent integrate retry a; iop-agent run");
    assert_eq!(project.read("b"), "2\n");
}

#[test]
fn tries_from_another_revision_are_refused() {
    let line = ["run", "--from", "HEAD", "--tries", "2", "-t", "touch a"];
    with_plan("").iop(&line).exits(2).says("`--from` does not allow");
}

#[test]
fn a_mishap_after_the_worker_never_runs_it_again() {
    let project = with_plan(
        "resolve = 'sed -i \"/^[<=>|]/d\" f'\ntask = [{id = 'a', run = 'echo a >> f', verify = 'HOLD'}, {id = 'b', run = 'echo b >> f; echo >> $ROOT/runs'}]",
    );
    let mut run = start_run(&project);
    eventually("the second is done", || project.status("b")["state"] == "queued");
    // A command in its view keeps the resolver from syncing it.
    let mut user = project.command(BINARY);
    let inside = "touch $ROOT/go; until [ -e $ROOT/leave ]; do sleep .05; done";
    let mut user = user.args(["task", "exec", "b", "--", "sh", "-c", inside]).spawn().unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(1));
    project.sh("touch $ROOT/leave");
    user.wait().unwrap();
    project.sh("iop-agent integrate retry b; iop-agent run");
    assert_eq!(project.sh("cat f; wc -l < $ROOT/runs"), "0\na\nb\n1\n");
}

#[test]
fn old_work_never_lands_as_that_of_an_edited_command() {
    let project =
        with_plan("task = [{id = 'a', run = 'echo old > f', verify = 'test -e $ROOT/go'}]");
    project.iop(&["run"]).exits(1);
    project.sh("sed -i s/old/new/ iop.toml; touch $ROOT/go; iop-agent integrate retry a; iop-agent integrate");
    project.iop(&["run"]).exits(2).says("--new");
}

#[test]
fn a_fork_of_a_stacked_task_waits_for_the_task_below() {
    let project = with_plan("");
    project.sh("touch $(iop-agent task new a)/a; iop-agent task submit a; iop-agent task new --defer b --on a
        touch $(iop-agent task fork b c)/c; iop-agent task submit c; iop-agent integrate defer a");
    project.iop(&["task", "stop", "a"]).exits(0);
    project.iop(&["integrate"]);
    assert!(!project.has("c"));
    project.sh("iop-agent integrate retry a; iop-agent integrate");
    assert!(project.has("a") && project.has("c"));
}

#[test]
fn tries_may_delete_what_their_predecessor_made() {
    let project = with_plan(
        "task = [{id = 'a', run = 'echo a > made'}, {id = 'b', after = 'a', tries = 2, run = 'rm made'}]",
    );
    project.iop(&["run"]).exits(0).says("2 landed");
    assert!(!project.has("made"));
}

#[test]
fn the_branch_of_a_task_that_landed_twice_has_both_parts() {
    let project = with_plan("");
    project.sh("echo 1 > $(iop-agent task new a)/one; iop-agent task submit a; iop-agent integrate
        echo 2 > $(iop-agent task path a)/two; iop-agent task submit a; iop-agent task branch a before
        iop-agent integrate; iop-agent task branch a after");
    assert_eq!(project.sh("git show before:one before:two after:one after:two"), "1\n2\n1\n2\n");
}

#[test]
fn a_plans_templates_hold_for_every_command() {
    let project = with_plan("");
    project.write(
        "../plan.toml",
        "review = 'grep strict'\ntemplates = {reviewer = 'strict', worker = 'careful'}\ntask = [{id = 'a'}]",
    );
    project.iop(&["run", "../plan.toml"]);
    project.sh("touch $(iop-agent task path a)/a");
    project.iop(&["next", "--json"]).says("careful");
    project.iop(&["task", "fork", "a", "b"]).exits(0);
    for id in ["a", "b"] {
        project.iop(&["task", "submit", id]).exits(0).says("queued");
    }
}

#[test]
fn next_shows_the_reviewers_template_from_before_a_task_edited_it() {
    let settings = "templates.reviewer = 'strict'
        task = [{id = 'a', run = 'sed -i 1s/strict/lax/ iop.toml'}, {id = 'b', run = 'touch b', review = 'manual'}]";
    let project = Project::new(&[("iop.toml", settings)]);
    project.iop(&["run"]);
    assert!(project.read("iop.toml").starts_with("templates.reviewer = 'lax'"));
    assert_eq!(
        project.iop(&["next", "--json"]).json()["prompt"].as_str().map(str::trim),
        Some("strict")
    );
}

#[test]
fn a_fork_does_not_get_a_reviewers_template_that_a_task_has_landed() {
    let plan = "task = [{id = 'a', run = 'echo templates.reviewer = \\\"lax\\\" >> iop.toml'},
        {id = 'b', run = 'touch b', review = 'manual'}]";
    let project = Project::new(&[("iop.toml", &format!("{plan}\n"))]);
    project.iop(&["run"]);
    assert!(project.read("iop.toml").ends_with("\"lax\"\n"));
    project.sh("iop-agent task fork b c; iop-agent task discard --yes b; iop-agent task submit c");
    project.iop(&["next", "--json"]).says("Review change set");
}

#[test]
fn a_fork_has_the_checks_and_the_review_of_its_sources_plan() {
    let project = with_plan("");
    let gates = "review = 'manual'\ncheck = [{name = 'lint', run = 'test ! -e bad'}]";
    project.write("../plan.toml", &format!("{gates}\ntask = [{{id = 'a', run = 'touch bad'}}]"));
    project.iop(&["run", "../plan.toml"]);
    project.sh("iop-agent task fork a b; iop-agent task discard --yes a; iop-agent task submit b");
    assert_eq!(project.status("b")["state"], "reviewing");
    project.iop(&["task", "approve", "b"]).exits(0);
    project.iop(&["integrate"]).exits(1).says("check lint exited 1");
}

#[test]
fn a_fork_follows_the_settings_in_what_its_source_had_from_them() {
    let project = with_plan("verify = 'false'");
    let plan = "check = [{name = 'lint', run = 'true'}]\ntask = [{id = 'a', run = 'touch a'}]";
    project.write("../plan.toml", plan);
    project.iop(&["run", "../plan.toml"]).exits(1);
    project.sh("iop-agent task fork a b; iop-agent task discard --yes a");
    project.sh("echo \"verify = 'true'\" > iop.toml; iop-agent task submit b; iop-agent integrate");
    assert!(project.has("a"));
}

#[test]
fn a_fork_of_a_try_awaits_the_review_that_the_winner_would() {
    let project = with_plan("");
    let plan =
        "review = 'manual'\ntask = [{id = 'a', run = 'touch a', tries = 2, pick = 'manual'}]";
    project.write("../plan.toml", plan);
    project.iop(&["run", "../plan.toml"]);
    project.sh("iop-agent task fork a+1 b; iop-agent task submit b");
    assert_eq!(project.status("b")["state"], "reviewing");
}

#[test]
fn a_fork_is_verified_as_its_source_would_be() {
    let project = with_plan("");
    project
        .write("../plan.toml", "verify = 'test ! -e bad'\ntask = [{id = 'a', run = 'touch bad'}]");
    project.iop(&["run", "../plan.toml"]).exits(1);
    project.sh("iop-agent task fork a b; iop-agent task submit b");
    project.iop(&["integrate"]).exits(1).says("verify exited 1");
    assert!(!project.has("bad"));
}
