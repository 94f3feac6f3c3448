//! Roles, prompts, `next`, and seeing what goes on.

use std::fs;

use crate::project::{Project, lines};

#[test]
fn attempts_feed_each_failure_back() {
    let plan = r#"[[task]]
id = 'a'
attempts = 3
run = 'cat ${IOP_FEEDBACK_FILE:-/dev/null} >> $ROOT/told; echo x >> tries'
selfcheck = 'test $(wc -l < tries) -ge 2 || { echo too few; false; }'
review = 'grep -q "^+x" $IOP_DIFF_FILE && test ${#IOP_CHANGE_SET} = 64 && test $(wc -l < tries) = 3 || { echo again; false; }'
"#;
    let project = Project::new(&[("iop.toml", plan)]);
    project.iop(&["run"]).exits(0);
    assert_eq!(
        project.sh("grep . $ROOT/told"),
        "selfcheck exited 1\ntoo few\nreview exited 1\nagain\n"
    );
    assert_eq!(
        (project.read("tries"), &project.status("a")["ordinal"]),
        ("x\nx\nx\n".into(), &1.into())
    );
}

#[test]
fn a_source_edit_voids_an_approval() {
    let project = Project::new(&[("iop.toml", "review = 'manual'"), (".gitignore", "*.log")]);
    project.iop(&["run", "-t", "echo 1 > a"]).exits(1).says("task approve t1");
    project.iop(&["task", "reject", "t1", "--reason", "use 2"]).exits(0);
    assert!(project.iop(&["next"]).stdout.contains("use 2"));
    project.exec("t1", "echo 2 > a").exits(0);
    project.iop(&["task", "approve", "t1"]).exits(3).says("edited after");
    project.iop(&["task", "submit", "t1"]).exits(0);
    project.iop(&["task", "approve", "t1", "--change-set", "nothex"]).exits(3);
    project.iop(&["task", "approve", "t1"]).exits(0);
    project.exec("t1", "echo 3 > a").exits(0);
    project.iop(&["integrate"]).exits(1).says("voids an approval");
    project.sh("iop-agent task submit t1; iop-agent task approve t1; iop-agent task exec t1 -- touch x.log; iop-agent integrate");
    assert_eq!(project.read("a"), "3\n");

    let project = Project::new(&[("iop.toml", "review = 'echo sneaky > b'")]);
    project.iop(&["run", "-t", "touch a"]).exits(1).says("voids an approval");
}

#[test]
fn a_change_outside_its_paths_is_a_scope_blocker_that_retry_does_not_lift() {
    let project = Project::new(&[("iop.toml", "paths = ['src']"), ("src/a", "")]);
    project
        .iop(&["run", "-t", "echo > src/a; touch stray"])
        .exits(1)
        .says("outside its paths: stray");
    project.iop(&["integrate", "retry", "t1"]).exits(1);
    project.sh("iop-agent task exec t1 -- rm stray; iop-agent task submit t1; iop-agent integrate");
    assert!(!project.has("stray") && project.read("src/a") == "\n");
}

#[test]
fn resolve_settles_conflicts_and_failed_checks_a_bounded_number_of_times() {
    let settings = "verify = '! test -e bad'\nreview = 'echo >> $ROOT/reviews'\n\
        resolve = 'test $IOP_ROLE = resolver && test -s $IOP_FEEDBACK_FILE && sed -i \"/^[<=>]/d\" a && rm -f bad'";
    let project = Project::new(&[("iop.toml", settings), ("a", "")]);
    let ran = project.iop(&[
        "run",
        "-t",
        "echo 1 > a",
        "-t",
        "echo 2 > a",
        "-t",
        "touch bad ok",
        "-t",
        "echo 3 > a",
    ]);
    ran.exits(0);
    assert!(project.has("ok") && !project.has("bad"));
    assert_eq!(
        (project.read("a"), project.sh("wc -l < $ROOT/reviews")),
        ("1\n2\n3\n".into(), "7\n".into())
    );

    let settings =
        "verify = '! test -e bad'\nresolve = 'echo >> $ROOT/tries'\nresolve_attempts = 2";
    let project = Project::new(&[("iop.toml", settings), ("a", "")]);
    project.iop(&["run", "-t", "touch bad"]).exits(1).says("verify exited 1");
    assert_eq!(project.sh("wc -l < $ROOT/tries"), "2\n");
    project
        .iop(&["run", "-t", "echo 1 > a", "-t", "echo 2 > a"])
        .exits(1)
        .says("markers are left in a");
    assert_eq!(project.read("a"), "1\n");
}

#[test]
fn a_prompt_reaches_the_agent_as_text() {
    let project =
        Project::new(&[("iop.toml", "agent = 'cat > $IOP_TASK; cmp $IOP_TASK $IOP_PROMPT_FILE'")]);
    let checklist = "# Plan\n- [x] **T001** Done\n- [ ] **T002** Say $(touch pwned) {id}; 'quoted' [depends:T001]\n";
    fs::write(project.root.join("plan.md"), checklist).unwrap();
    project.iop(&["run", "../plan.md"]).exits(0);
    assert_eq!(project.read("T002"), "Say $(touch pwned) {id}; 'quoted'");
    assert!(!project.has("pwned") && !project.has("T001"));
}

#[test]
fn an_orchestrator_that_only_obeys_next_finishes_a_plan() {
    let mut plan = String::from(
        "review = 'manual'\nverify = '! test -e bad'\ntemplates.worker = 'DO {prompt}'\n",
    );
    for (id, more) in [
        ("a", "prompt = 'sed -i 1cA f'"),
        ("b", "prompt = 'sed -i 1cB f'"),
        ("c", "prompt = 'touch bad c'"),
        ("d", "prompt = 'head -2 f > d'\nafter = ['b']"),
        ("e", "run = 'cp d e'\nafter = ['d', 'c']"),
        ("f", "run = 'false'\nprompt = 'touch mended'"),
    ] {
        plan += &format!("[[task]]\nid = '{id}'\n{more}\n");
    }
    let project = Project::new(&[("iop.toml", &plan), ("f", &lines(5))]);
    let mut roles = std::collections::BTreeSet::new();
    for _ in 0..60 {
        let next = project.iop(&["next", "--wait", "--json"]).exits(0).json();
        let Some(role) = next["next"]["role"].as_str() else { break };
        let view = std::path::Path::new(next["view"].as_str().unwrap_or_default());
        match role {
            "worker" => project.sh_in(view, &next["prompt"].as_str().unwrap()[3..]),
            "resolver" => project.sh_in(view, "sed -i '/^[<=>]/d' f; rm -f bad"),
            _ => String::new(),
        };
        roles.insert(role.to_owned());
        project.sh(&format!("{} || test $? = 1", next["next"]["command"].as_str().unwrap()));
    }
    assert_eq!(project.iop(&["next"]).stdout, "COMPLETE\n");
    assert_eq!(project.read("e"), "A\nB\n");
    assert!(project.has("c") && project.has("mended") && !project.has("bad"));
    assert_eq!(Vec::from_iter(roles), ["integrator", "resolver", "reviewer", "worker"]);
}

#[test]
fn status_warns_of_two_tasks_on_one_file_and_log_follows() {
    let project = Project::new(&[("a", "")]);
    project.sh("for id in a b; do iop-agent task new --defer $id; iop-agent task exec $id -- sh -c 'echo > a'; done");
    project.iop(&["status"]).says("a, b have each changed a").says("of state on disk");
    let script = "iop-agent run -t 'echo first; until test -e $ROOT/go; do sleep 0.02; done; echo second' >/dev/null &
        until iop-agent status | grep -q 'running.*first'; do sleep 0.02; done
        iop-agent task log -f t1 | while read -r line; do echo \"$line\"; touch $ROOT/go; done; wait";
    assert!(project.sh(script).ends_with("first\nsecond\n"));
}

#[test]
fn init_writes_settings_that_run() {
    let project = Project::new(&[("Makefile", "test:\n\ttest ! -e bad\n")]);
    project.iop(&["init"]).exits(0);
    project.iop(&["init"]).exits(2).says("exists");
    project
        .iop(&["run", "-t", "touch good", "-t", "touch bad"])
        .exits(1)
        .says("1 landed, uncommitted; 1 blocked");
}
