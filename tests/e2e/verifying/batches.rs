//! `verify_mode = "batch"`

use std::process::Stdio;

use super::with_tasks;
use crate::integrating::queue;
use crate::project::{BINARY, Project, eventually, lines, source};

const COUNT: &str = "echo >> $ROOT/verifies";

/// A project in which these commands have run as tasks, and are queued.
fn queued(mode: &str, tasks: &[&str]) -> Project {
    let project = Project::new(&[("a", &lines(20))]);
    project.sh(&format!(
        "echo iop.toml > .git/info/exclude; echo \"verify_mode = '{mode}'\" > iop.toml"
    ));
    project.iop(&with_tasks(&["run", "--no-integrate"], tasks)).exits(0);
    project
}

fn verifies(project: &Project) -> usize {
    project.sh("cat $ROOT/verifies").len()
}

fn states(project: &Project, count: usize) -> Vec<String> {
    let state = |number| project.status(&format!("t{number}"))["state"].as_str().unwrap().into();
    (1..=count).map(state).collect()
}

#[test]
fn a_batch_is_verified_once_and_stays_one_landing_for_each_task() {
    let project = queued("batch", &["sed -i 1cA a", "touch b", "sed -i 20cC a", "touch d"]);
    let verify = format!("{COUNT}; git diff --name-only $IOP_BASE | xargs > $ROOT/changed");
    project.iop(&["integrate", "--verify", &verify]).exits(0).says("4 landed");
    assert_eq!((verifies(&project), project.sh("cat $ROOT/changed")), (1, "a b d\n".into()));
    assert_eq!(
        project.iop(&["task", "show", "t3", "--json"]).json()["receipts"][0]["exit_status"],
        0
    );
    project.iop(&["branch", "work"]).exits(0);
    assert_eq!(project.sh("git log --format= --name-only main..work | xargs"), "d a b a\n");
    project.iop(&["integrate", "undo", "t1"]).exits(0);
    assert_eq!(project.sh("sed -n '1p;$p' a; ls"), "line 1\nC\na\nb\nd\niop.toml\n");
}

#[test]
fn a_run_gathers_its_tasks_into_one_batch() {
    let project = Project::new(&[("iop.toml", "verify_mode = 'batch'")]);
    let tasks =
        ["touch a $ROOT/a", "until test -e $ROOT/a; do sleep 0.02; done; sleep 0.3; touch b"];
    project.iop(&with_tasks(&["run", "--verify", COUNT], &tasks)).exits(0);
    assert_eq!(verifies(&project), 1);
}

#[test]
fn the_task_at_fault_is_found_by_halving() {
    let mut tasks = ["touch $IOP_TASK"; 16];
    tasks[10] = "touch bad";
    let project = queued("batch", &tasks);
    let ran = project.iop(&["integrate", "--verify", &format!("{COUNT}; ! test -e bad")]);
    ran.exits(1).says("15 landed").says("it passes without this change set");
    assert_eq!(project.status("t11")["state"], "blocked");
    // All, four halves, the culprit alone, and the rest.
    assert!(verifies(&project) <= 7, "{}", verifies(&project));
}

#[test]
fn any_mix_of_failures_and_conflicts_ends_as_one_by_one() {
    let edits = [
        "touch bad$IOP_TASK",
        "touch pair$IOP_TASK",
        "sed -i 1c$IOP_TASK a",
        "touch $IOP_TASK",
        "touch $IOP_TASK",
    ];
    for seed in 0..4 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let tasks: Vec<_> = (0..7).map(|_| *rng.choice(&edits).unwrap()).collect();
        let [serial, batch] = ["serial", "batch"].map(|mode| {
            let project = queued(mode, &tasks);
            let verify = "! ls | grep bad && test $(ls | grep -c pair) -lt 2";
            project.iop(&["integrate", "--verify", verify]);
            let states = states(&project, tasks.len());
            project.sh("rm iop.toml");
            (states, source(&project.workspace))
        });
        assert_eq!(serial, batch, "seed {seed}");
    }
}

#[test]
fn a_flaky_check_lands_only_trees_that_passed() {
    for flaky in ["1", "1|2", "1|3|4", "2|3"] {
        let project = queued("batch", &["touch $IOP_TASK"; 5]);
        let verify = format!(
            "{COUNT}; case $(wc -l < $ROOT/verifies) in {flaky}) exit 1; esac; echo t? >> $ROOT/passed"
        );
        project.iop(&["integrate", "--verify", &verify]);
        project.sh("grep -x \"$(echo t?)\" $ROOT/passed");
    }
}

#[test]
fn tasks_with_other_checks_are_not_in_the_batch() {
    let task = |id, more| format!("[[task]]\nid = '{id}'\nrun = 'touch {id}'\n{more}\n");
    let tasks = [task("a", ""), task("b", ""), task("c", "verify = 'false'"), task("d", "")];
    let plan = format!("verify_mode = 'batch'\nverify = 'true'\n{}", tasks.concat());
    let project = Project::new(&[("iop.toml", &plan)]);
    project.iop(&["run"]).exits(1).says("3 landed");
    assert!(!project.has("c"));
}

#[test]
fn an_edit_during_a_batchs_verify_blocks_only_the_task_that_it_meets() {
    let project = queued("batch", &["touch b", "sed -i 1cA a", "touch c"]);
    let verify = "touch $ROOT/started; until test -e $ROOT/go; do sleep 0.02; done";
    let mut integrate = project.command(BINARY);
    integrate.args(["integrate", "--verify", verify]).stdout(Stdio::null()).stderr(Stdio::null());
    let mut integrate = integrate.spawn().unwrap();
    eventually("verify starts", || project.root.join("started").exists());
    assert_eq!(states(&project, 3), ["verifying"; 3]);
    project.sh("echo user > a; touch $ROOT/go");
    integrate.wait().unwrap();
    assert_eq!(states(&project, 3), ["landed", "blocked", "landed"]);
    assert_eq!(project.read("a"), "user\n");
}

#[test]
fn a_batch_that_is_killed_while_it_lands_is_recovered_whole() {
    // Killed after the first file, and after the last.
    for awaited in ["a1", "z999"] {
        let project = Project::new(&[("iop.toml", "verify_mode = 'batch'\nverify = 'true'")]);
        queue(&project, "a", "touch $(seq -f a%g 999)");
        queue(&project, "z", "touch $(seq -f z%g 999)");
        let mut integrate = project.command(BINARY);
        integrate.arg("integrate").stdout(Stdio::null()).stderr(Stdio::null());
        let mut integrate = integrate.spawn().unwrap();
        while !project.has(awaited) && integrate.try_wait().unwrap().is_none() {}
        integrate.kill().unwrap();
        integrate.wait().unwrap();
        project.iop(&["integrate", "recover"]);
        let landed = ["a", "z"].map(|id| project.status(id)["state"] == "landed");
        let files = project.sh("ls -A | grep -cvx -e .git -e iop.toml || :");
        assert!(
            matches!((landed, &*files), ([true, true], "1998\n") | ([false, false], "0\n")),
            "{landed:?} {files}"
        );
        project.iop(&["integrate"]).exits(0);
        assert!(project.has("a1") && project.has("z999"));
    }
}
