//! The verify gate.

use std::fs;
use std::process::Stdio;

use crate::integrating::queue;
use crate::project::{BINARY, Project, eventually, lines, source};

#[test]
fn a_clean_merge_that_fails_verify_is_blocked_with_a_receipt() {
    let project = Project::new(&[("lock", &lines(20))]);
    let verify = "! sort lock | uniq -d | grep .";
    let ran = project.iop(&[
        "run",
        "--verify",
        verify,
        "-t",
        "sed -i 2adep lock",
        "-t",
        "sed -i 15adep lock",
    ]);
    ran.exits(1).says("verify exited 1; it passes without this change set");
    assert_eq!(project.sh("grep -c dep lock"), "1\n");
    let receipt = &project.iop(&["task", "show", "t2", "--json"]).json()["receipts"][0];
    assert_eq!((&receipt["command"], &receipt["exit_status"]), (&verify.into(), &1.into()));
    assert!(fs::read_to_string(receipt["log"].as_str().unwrap()).unwrap().ends_with("dep\n"));
    project.iop(&["task", "log", "t2"]).says("--- verify");
    project.iop(&["run", "--verify", "false", "-t", "touch x"]).exits(1).says("also fails without");
}

#[test]
fn the_candidate_has_the_tasks_caches_and_shows_at_both_paths() {
    for isolation in ["overlay", "clone", "worktree"] {
        let project = Project::new(&[("a", "old\n"), ("b", "old\n"), (".gitignore", "out/\n")]);
        let worker =
            "sleep 0.1; echo new > b; mkdir out; echo $PWD > out/view; sleep 0.05; touch out/stamp";
        let verify = "test $IOP_TASK = t1 && exit; set -ex; touch litter; grep new $(cat out/view)/a $ROOT/repo/a
            grep new $ROOT/repo/b; test a -nt out/stamp; test .gitignore -ot out/stamp";
        let arguments = [
            "run",
            "--isolation",
            isolation,
            "--verify",
            verify,
            "-t",
            "echo new > a",
            "-t",
            worker,
        ];
        project.iop(&arguments).exits(0);
        assert!(!project.has("litter") && !project.has("out") && project.mounts().is_empty());
    }
}

#[test]
fn the_command_comes_from_the_dispatch_and_has_setup_and_a_timeout() {
    let settings = "setup = 'touch ready.log'\nverify = 'test -e ready.log && sleep 100'\nverify_timeout = '300ms'\n";
    let project = Project::new(&[("iop.toml", settings), (".gitignore", "*.log")]);
    let ran = project.iop(&["run", "-t", "rm ready.log; echo \"verify = 'true'\" > iop.toml"]);
    ran.exits(1).says("verify timed out after 300ms");
    assert_eq!(project.read("iop.toml"), settings);
}

#[test]
fn an_edit_during_verify_is_drift_only_on_the_same_path() {
    for (edited, state) in [("a", "blocked"), ("other", "landed")] {
        let project = Project::new(&[("a", "a\n")]);
        queue(&project, "a", "echo task > a");
        let verify = "touch $ROOT/started; until test -e $ROOT/go; do sleep 0.02; done";
        let mut integrate = project.command(BINARY);
        let mut integrate = integrate
            .args(["integrate", "--verify", verify])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        eventually("verify starts", || project.root.join("started").exists());
        assert_eq!(project.status("a")["state"], "verifying");
        project.task("meanwhile");
        project.sh(&format!("echo user > {edited}; touch $ROOT/go"));
        integrate.wait().unwrap();
        assert_eq!(
            (project.read(edited), &project.status("a")["state"]),
            ("user\n".into(), &state.into())
        );
    }
}

#[test]
fn later_candidates_are_verified_at_the_same_time_and_only_once() {
    let project = Project::new(&[]);
    project
        .iop(&[
            "run",
            "--no-integrate",
            "-t",
            "touch 1",
            "-t",
            "touch 2",
            "-t",
            "touch 3",
            "-t",
            "touch 4",
        ])
        .exits(0);
    let verify = "echo $(ls) >> $ROOT/seen; for i in $(seq 2000); do test $(wc -l < $ROOT/seen) = 4 && exit; sleep 0.02; done; false";
    project.iop(&["integrate", "--verify", verify]).exits(0);
    assert_eq!(project.sh("sort $ROOT/seen"), "1\n1 2\n1 2 3\n1 2 3 4\n");
}

#[test]
fn any_mix_of_failures_ends_as_one_by_one() {
    for seed in 0..4 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let edits = [
            "touch bad$IOP_TASK",
            "echo > pair$IOP_TASK",
            "sed -i 1c$IOP_TASK a",
            "echo > $IOP_TASK",
        ];
        let scripts: Vec<_> = (0..7).map(|_| *rng.choice(&edits).unwrap()).collect();
        let [serial, parallel] = ["1", "8"].map(|jobs| {
            let project = Project::new(&[("a", "a\n")]);
            let mut arguments = vec!["run", "--no-integrate"];
            arguments.extend(scripts.iter().flat_map(|it| ["-t", it]));
            project.iop(&arguments).exits(0);
            let verify = "! ls | grep bad && test $(ls | grep -c pair) -lt 2";
            (
                project.iop(&["integrate", "-j", jobs, "--verify", verify]).stdout,
                source(&project.workspace),
            )
        });
        assert_eq!(serial, parallel, "seed {seed}");
    }
}

#[test]
fn checks_that_fail_only_side_by_side_block_nobody() {
    let project = Project::new(&[]);
    project
        .iop(&["run", "--no-integrate", "-t", "touch 1", "-t", "touch 2", "-t", "touch 3"])
        .exits(0);
    project
        .iop(&["integrate", "--verify", "flock -n $ROOT/port sleep 0.3"])
        .exits(0)
        .says("3 landed");
}
