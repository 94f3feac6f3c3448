//! The verify gate.

mod batches;
mod cache;
mod preparing;
mod promise;
mod rebuilds;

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

const PARALLEL: (&str, &str) = ("iop.toml", "verify_mode = 'parallel'");

/// Arguments for `run` that give these commands as tasks.
fn with_tasks<'a>(first: &[&'a str], tasks: &[&'a str]) -> Vec<&'a str> {
    first.iter().copied().chain(tasks.iter().flat_map(|it| ["-t", it])).collect()
}

#[test]
fn a_candidate_has_nothing_that_a_worker_left_ignored() {
    for isolation in ["overlay", "clone", "worktree"] {
        let project = Project::new(&[("a", ":\n"), (".gitignore", "lib/\n")]);
        let tasks = ["mkdir lib; echo : > lib/m; echo . ./lib/m > a", "touch b"];
        let run = ["run", "--isolation", isolation, "--verify", "touch litter; sh a"];
        let ran = project.iop(&with_tasks(&run, &tasks)).exits(1);
        ran.says("if it needs lib, which stayed in the view, set `setup`");
        assert_eq!(project.read("a"), ":\n");
        assert!(project.has("b") && !project.has("litter") && !project.has("lib"));
    }
}

#[test]
fn git_in_a_candidate_knows_just_its_change_set() {
    for mode in ["serial", "parallel"] {
        let settings = format!("verify_mode = '{mode}'");
        let project = Project::new(&[("edited", ""), ("gone", "x"), ("iop.toml", &settings)]);
        project.write("mine", "");
        let tasks = ["echo 1 > other", "echo 1 > edited; echo new > new; rm gone"];
        project.iop(&with_tasks(&["run", "--no-integrate"], &tasks)).exits(0);
        let verify = "test $(git rev-parse HEAD) = $IOP_BASE &&
            echo $(git diff --name-only $IOP_BASE) / $(git ls-files) > $ROOT/$IOP_TASK";
        project.iop(&["integrate", "--verify", verify]).exits(0);
        assert_eq!(
            project.sh("cat $ROOT/t2"),
            "edited gone new / edited iop.toml mine new other\n"
        );
    }
}

#[test]
fn one_candidate_is_verified_at_a_time_by_default() {
    let project = Project::new(&[]);
    project
        .iop(&with_tasks(&["run", "--no-integrate"], &["touch 1", "touch 2", "touch 3"]))
        .exits(0);
    let verify = "echo in >> $ROOT/seen; sleep 0.2; echo out >> $ROOT/seen";
    project.iop(&["integrate", "-j", "8", "--verify", verify]).exits(0);
    assert_eq!(project.sh("cat $ROOT/seen"), "in\nout\n".repeat(3));
}

#[test]
fn verify_does_not_pass_on_a_workers_server() {
    // It serves its file `f` on a free port below those that the kernel hands out, until told to end.
    let server = "import os, socket, time
root, server = os.environ['ROOT'], socket.socket()
for port in range(3000 + os.getpid() % 5000, 10000):
    try: server.bind(('127.0.0.1', port)); break
    except OSError: pass
server.listen()
open(root + '/page', 'w').write(open('f').read())
while not os.path.exists(root + '/end'): time.sleep(0.02)
os.remove(root + '/page')";
    let wait_for = |name: &str| format!("until test -e $ROOT/{name}; do sleep 0.02; done");
    let verify = format!(
        "touch $ROOT/verifying; test -e $ROOT/end || {{ {}; grep ok $ROOT/page; exit; }}; grep ok f",
        wait_for("page")
    );
    // The server is up before the verify starts, or comes up while it runs.
    for [breaker, worker] in [[wait_for("page"), ":".into()], [":".into(), wait_for("verifying")]] {
        let project = Project::new(&[("f", "ok\n"), ("server.py", server)]);
        let tasks =
            [format!("{breaker}; echo bad > f"), format!("{worker}; python3 server.py; touch g")];
        let (log, mut run) = (project.root.join("log"), project.command(BINARY));
        run.args(with_tasks(&["run", "--verify", &verify], &[&tasks[0], &tasks[1]]));
        let mut run =
            run.stdout(Stdio::null()).stderr(fs::File::create(&log).unwrap()).spawn().unwrap();
        let says_why = || fs::read_to_string(&log).unwrap().contains("of t2 listens on port");
        eventually("verify waits", says_why);
        project.sh("touch $ROOT/end");
        assert_eq!(run.wait().unwrap().code(), Some(1));
        assert!(project.read("f") == "ok\n" && project.has("g"));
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
    let project = Project::new(&[PARALLEL]);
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
    let verify = "echo $(ls ?) >> $ROOT/seen; for i in $(seq 2000); do test $(wc -l < $ROOT/seen) = 4 && exit; sleep 0.02; done; false";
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
            let project = Project::new(&[("a", "a\n"), PARALLEL]);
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
    let project = Project::new(&[PARALLEL]);
    project
        .iop(&["run", "--no-integrate", "-t", "touch 1", "-t", "touch 2", "-t", "touch 3"])
        .exits(0);
    project
        .iop(&["integrate", "--verify", "flock -n $ROOT/port sleep 0.3"])
        .exits(0)
        .says("3 landed");
}
