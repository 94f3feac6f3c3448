//! `run`: plans, order, dependencies, failures, and stopping.

use std::fs;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::project::{BINARY, Project, eventually, lines, source};

#[test]
fn edits_of_one_file_merge_and_land_uncommitted() {
    let project = Project::new(&[("a.txt", &lines(30))]);
    project.sh("sed -i 's/line 15$/user/' a.txt");
    let git = "git rev-parse HEAD; git ls-files -s; git for-each-ref";
    let before = project.sh(git);
    let ran =
        project.iop(&["run", "-t", "sed -i 1cA a.txt", "-t", "sed -i 30cB a.txt", "-t", "true"]);
    assert_eq!(
        ran.exits(0).stdout,
        "  1  t1  landed    1 file   +1 -1\n  2  t2  landed    1 file   +1 -1\n  \
         3  t3  landed    no changes\n3 landed, uncommitted\n"
    );
    assert_eq!(project.sh("sed -n '1p;15p;30p' a.txt"), "A\nuser\nB\n");
    assert_eq!(project.sh(git), before);
    assert!(project.mounts().is_empty());
    assert_eq!(project.sh("find $ROOT/state/*/layers $ROOT/state/*/views -mindepth 1"), "");
    project.iop(&["run", "-t", "true"]).exits(0).says("  4  t1  landed");
}

#[test]
fn finishing_order_and_jobs_change_nothing() {
    for seed in 0..3 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let tasks: Vec<_> = (0..9)
            .map(|task| {
                let (file, line) = (*rng.choice(&["a", "b"]).unwrap(), rng.usize(1..4) * 5);
                let edit = match rng.u8(..10) {
                    0 => "exit 1".into(),
                    1 => format!("mv {file} moved{task}"),
                    2 => format!("echo BAD > new{task}"),
                    3 => format!("cat a b > copy{task}"),
                    _ => format!("sed -i {line}c{task} {file}"),
                };
                let after =
                    (task > 0 && rng.u8(..3) == 0).then(|| format!("'t{}'", rng.usize(..task)));
                (edit, after.unwrap_or_default())
            })
            .collect();
        let mut outcomes = ["1", "3", "9", "9"].into_iter().map(|jobs| {
            let project = Project::new(&[("a", &lines(20)), ("b", &lines(20).replace("line", "row"))]);
            let mut plan = String::from("verify = '! grep -rq BAD --exclude-dir=.git .'\n");
            for (task, (edit, after)) in tasks.iter().enumerate() {
                let delay = rng.u8(..25);
                plan += &format!("[[task]]\nid = 't{task}'\nrun = 'sleep 0.{delay:02}; {edit}'\nafter = [{after}]\n");
            }
            fs::write(project.root.join("plan.toml"), plan).unwrap();
            project.iop(&["run", "../plan.toml", "-j", jobs]);
            let status = project.iop(&["status", "--json"]).json();
            let facts = |it: &serde_json::Value| ["id", "state", "ordinal", "blocker"].map(|key| it[key].clone());
            (source(&project.workspace), status["tasks"].as_array().unwrap().iter().map(facts).collect::<Vec<_>>())
        });
        let first = outcomes.next().unwrap();
        for state in ["landed", "blocked"] {
            assert!(first.1.iter().any(|task| task[1] == state), "seed {seed} has none {state}");
        }
        outcomes.for_each(|outcome| assert_eq!(outcome, first, "seed {seed}"));
    }
}

#[test]
fn a_dependent_sees_its_predecessors_and_waits_on_a_blocked_one() {
    let plan = "[[task]]\nid = 'a'\nrun = 'echo a > a'\n[[task]]\nid = 'b'\nrun = 'cat a > b'\nafter = 'a'\n\
        [[task]]\nid = 'bad'\nrun = 'echo half > h; echo oops; exit 7'\n[[task]]\nid = 'c'\nrun = 'cp h c'\nafter = 'bad'\n";
    let project = Project::new(&[("iop.toml", plan)]);
    project.iop(&["run"]).exits(1).says("worker exited 7").says("oops").says("after bad");
    assert_eq!(project.read("b"), "a\n");
    let (bad, waiting) = (project.status("bad"), project.status("c"));
    assert_eq!(bad["blocker"]["kind"], "worker");
    assert_eq!(
        fs::read_to_string(format!("{}/h", bad["view"].as_str().unwrap())).unwrap(),
        "half\n"
    );
    assert!(waiting["ordinal"].is_null() && waiting["view"].is_null() && !project.has("h"));

    project.iop(&["task", "submit", "bad"]).exits(0);
    project.iop(&["run"]).exits(0);
    assert_eq!(project.read("c"), "half\n");
    project.iop(&["run"]).exits(0).says("4 landed");
}

#[test]
fn commands_get_their_variables_and_no_stdin() {
    let project = Project::new(&[]);
    let script = "echo $IOP_TASK $IOP_ORDINAL $IOP_ROLE $(cat) > out; test $IOP_WORKSPACE = $PWD -a $IOP_VIEW/out -ef out -a $IOP_PORT -gt 1024";
    project.iop(&["run", "-t", script]).exits(0);
    assert_eq!(project.read("out"), "t1 1 worker\n");
}

#[test]
fn a_timeout_blocks_that_task_alone() {
    let plan = "[[task]]\nid = 'slow'\nrun = 'sleep 100'\ntimeout = '200ms'\n[[task]]\nid = 'ok'\nrun = 'touch ok'\n";
    let project = Project::new(&[("iop.toml", plan)]);
    project.iop(&["run"]).exits(1).says("worker timed out after 200ms");
    assert!(project.has("ok"));
}

#[test]
fn a_stopped_or_killed_run_resumes_with_one_worker() {
    for signal in [Signal::INT, Signal::KILL] {
        let project = Project::new(&[]);
        let worker = "echo $$ >> $ROOT/pids; test -e $ROOT/go || exec sleep 100; touch done";
        let mut run = project.command(BINARY);
        run.args(["run", "-t", worker, "-t", "touch quick"])
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut run = run.spawn().unwrap();
        let pids = || fs::read_to_string(project.root.join("pids")).unwrap_or_default();
        eventually("the worker starts", || pids().ends_with('\n'));
        eventually("t2 is queued", || project.status("t2")["state"] == "queued");
        project.iop(&["run"]).exits(1).says("held by t1");
        assert_eq!(pids().lines().count(), 1);

        kill_process(Pid::from_child(&run), signal).unwrap();
        assert!(!run.wait().unwrap().success());
        let worker = std::path::PathBuf::from(format!("/proc/{}", pids().trim()));
        eventually("the worker ends", || !worker.exists());
        assert_eq!(project.status("t1")["next"]["command"], "iop-agent run");

        fs::write(project.root.join("go"), "").unwrap();
        project.iop(&["run"]).exits(0);
        assert!(project.has("done") && project.has("quick") && project.mounts().is_empty());
    }
}

#[test]
fn bad_input_is_refused_before_anything_starts() {
    let task =
        |id: &str, more: &str| format!("[[task]]\nid = '{id}'\nrun = 'touch $ROOT/ran'\n{more}\n");
    for (plan, cause) in [
        (task("a", "tmieout = '1s'"), "tmieout"),
        (task("a", "") + &task("a", ""), "a"),
        (task("../a", ""), "../a"),
        (task("a", "after = 'ghost'"), "ghost"),
        (task("a", "after = 'b'") + &task("b", "after = 'a'"), "cycle"),
    ] {
        let project = Project::new(&[("iop.toml", &plan)]);
        project.iop(&["run"]).exits(2).says(cause).says("hint:");
        assert!(!project.root.join("ran").exists());
        project.iop(&["status"]).exits(0).says("no tasks");
    }
    Project::new(&[]).iop(&["run"]).exits(2).says("nothing to run");
    Project::new(&[]).iop(&["run", "-t", " "]).exits(2);
    Project::new(&[]).iop(&["task", "diff", "ghost"]).exits(2).says("no task");
    Project::bare().iop(&["run", "-t", "true"]).exits(2).says("not in a git repository");
}

#[test]
fn a_full_state_disk_is_named_before_anything_starts() {
    let project = Project::new(&[]);
    project.sh("head -c 4000000 /dev/urandom > big; mkdir $ROOT/state");
    let script =
        "mount -t tmpfs -o size=1m tmpfs $ROOT/state && iop-agent run -t 'touch $ROOT/ran'";
    let mut unshare = project.command("unshare");
    crate::project::Ran::of(unshare.args(["-Urm", "sh", "-c", script]))
        .exits(3)
        .says("no space left");
    assert!(!project.root.join("ran").exists());
}

#[test]
fn json_is_a_stream_of_events_that_ends_in_a_summary() {
    let ran = Project::new(&[]).iop(&["run", "--json", "-t", "touch a"]).exits(0);
    let events: Vec<serde_json::Value> =
        ran.stdout.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert_eq!(events[0]["event"], "pinned");
    assert!(events.iter().any(|it| it["event"] == "task" && it["state"] == "queued"));
    let summary = events.last().unwrap();
    assert_eq!(
        (&summary["event"], &summary["tasks"][0]["state"]),
        (&"summary".into(), &"landed".into())
    );
}

#[test]
fn a_closed_pipe_stops_no_work_and_output_cannot_steer_a_terminal() {
    let project = Project::new(&[]);
    project.sh(
        "iop-agent run -t 'sleep 0.2; touch a' 2>&1 | true; iop-agent status --watch | head -1",
    );
    assert!(project.has("a"));
    let ran =
        project.iop(&["run", "-t", r"printf '\033]0;x\007\033[2Jboo'; false"]).exits(1).says("boo");
    assert!(!ran.stdout.contains(['\x1b', '\x07']));
}

#[test]
fn git_variables_from_a_hook_are_not_obeyed() {
    let project = Project::new(&[("a", "a\n")]);
    let before = project.sh("cksum .git/index; git for-each-ref");
    project.sh("GIT_DIR=$PWD/.git GIT_INDEX_FILE=$PWD/.git/index iop-agent run -t 'echo b > a; git commit -qam b'");
    assert_eq!(
        (project.read("a"), project.sh("cksum .git/index; git for-each-ref")),
        ("b\n".into(), before)
    );
}

#[test]
fn inside_a_task_commands_report_and_do_not_change() {
    let project = Project::new(&[]);
    project.task("a");
    project
        .exec("a", "echo x > x; iop-agent status; iop-agent task diff a; iop-agent next")
        .exits(0)
        .says("+x");
    project.exec("a", "cd $IOP_WORKSPACE; iop-agent status").exits(0).says("open");
    for command in ["run -t true", "task new b", "integrate", "task submit a"] {
        project.exec("a", &format!("iop-agent {command}")).exits(2).says("inside a task");
    }
    project.exec("a", "exit 42").exits(42);
}

#[test]
fn a_task_cannot_reach_the_workspace_or_another_view() {
    let project = Project::new(&[("a", "a\n")]);
    project.sh("mkdir ../sibling; echo near > ../sibling/s");
    let (own, other) = (project.task("a"), project.task("b"));
    project.exec("a", "echo stray > $ROOT/repo/a; cat ../sibling/s").exits(0).says("near");
    assert_eq!(
        (project.read("a"), fs::read_to_string(own.join("a")).unwrap()),
        ("a\n".into(), "stray\n".into())
    );
    assert_ne!(project.exec("a", &format!("echo x > {}/a", other.display())).code, 0);
    assert_eq!(fs::read_to_string(other.join("a")).unwrap(), "a\n");
}

#[test]
fn by_default_no_dot_directory_leads_to_a_view() {
    for guard in ["namespace", "landlock"] {
        let mut project = Project::new(&[("iop.toml", &format!("guard = '{guard}'"))]);
        project.env.push(("IOP_STATE_DIR".into(), String::new()));
        let (view, other) = (project.task("a"), project.task("b"));
        assert!(view.starts_with(project.root.join("home/iop-views")));
        assert_eq!(project.sh("stat -c %a ~/.local/state/iop-agent/* ~/iop-views/*"), "700\n700\n");
        let paths =
            project.exec("a", "touch a; pwd -P; realpath $TMPDIR $XDG_RUNTIME_DIR").exits(0).stdout;
        assert!(!paths.contains("/."), "{paths}");
        project.exec("a", "iop-agent task diff a --stat").exits(0).says("1 file");
        assert_ne!(project.exec("a", &format!("touch {}/x", other.display())).code, 0);
        project.sh_in(&view, "iop-agent task submit a");
        let verify = r"test -e a && ! realpath $IOP_VIEW $TMPDIR $XDG_RUNTIME_DIR | grep '/\.'";
        project.iop(&["integrate", "--verify", verify]).exits(0);
        project.sh("iop-agent gc; iop-agent task discard b");
        assert!(project.has("a") && !view.exists());
    }
}

#[test]
fn work_that_was_not_frozen_before_a_restart_does_not_land_unseen() {
    let selfcheck = "selfcheck = 'touch $ROOT/checking; test -e $ROOT/go || sleep 100'";
    let project = Project::new(&[("iop.toml", selfcheck)]);
    project.sh("iop-agent run -t 'touch a' & until test -e $ROOT/checking; do sleep 0.02; done
        kill $!; wait; touch $ROOT/go; echo another > $ROOT/boot");
    let script =
        "mount --bind $ROOT/boot /proc/sys/kernel/random/boot_id && iop-agent run --unmount";
    let mut unshare = project.command("unshare");
    crate::project::Ran::of(unshare.args(["-Urm", "sh", "-c", script])).exits(1).says("restarted");
    assert!(!project.has("a"));
    project.sh("iop-agent task submit t1; iop-agent integrate; test -e a");
}

#[test]
fn an_iop_agent_inside_a_task_leaves_other_tasks_their_tmpdir() {
    let project = Project::new(&[]);
    project.iop(&["task", "new", "a", "b"]).exits(0);
    let tmpdir = std::path::PathBuf::from(project.exec("a", "printf $TMPDIR").exits(0).stdout);
    let nested = "git init -q $ROOT/inner; unset TMPDIR; export IOP_STATE_DIR=$ROOT/inner-state
        iop-agent -C $ROOT/inner run -t 'touch made'";
    project.exec("b", nested).exits(0);
    assert!(tmpdir.exists() && project.root.join("inner/made").exists());
    project.iop(&["task", "discard", "a"]).exits(0);
    assert!(tmpdir.parent().unwrap().symlink_metadata().is_err());
}

#[test]
fn no_command_gets_a_path_that_is_hidden_or_needs_escaping() {
    let note = "realpath $IOP_VIEW $XDG_RUNTIME_DIR >> $ROOT/paths";
    let project = Project::new(&[("iop.toml", &format!("prepare = '{note}'\nverify = '{note}'"))]);
    let work = format!("{note}; mktemp -p .");
    for tries in ["1", "1", "2"] {
        project.iop(&["run", "--tries", tries, "-t", &work]).exits(0).says("t1  landed");
    }
    let paths = project.sh("sed \"s|^$ROOT/state||\" ../paths | sort -u");
    // A view and a scratch directory of each task, of both tries, of `prepare` and of a candidate.
    assert_eq!(paths.lines().count(), 12, "{paths}");
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "/-.\n".contains(it);
    assert!(paths.chars().all(is_plain) && !paths.contains("/."), "{paths}");
}
