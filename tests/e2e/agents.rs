//! Coding agents as workers, reviewers and resolvers, on their recorded output.

use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::fake_agent::{AGENTS, FakeAgent};
use crate::project::{BINARY, Project, eventually};

const HANG: &str = "echo 1 >a; sleep 600";

/// AGENT in `settings` is the agent's table. Each task's prompt is "Do ID."
fn planned(name: &str, settings: &str, ids: &[&str]) -> (Project, FakeAgent) {
    let mut project = Project::new(&[("f", "start\n")]);
    let agent = FakeAgent::install(&mut project, name);
    let tasks = ids.iter().map(|id| format!("[[task]]\nid = '{id}'\nprompt = 'Do {id}.'\n"));
    let plan = format!("agent = AGENT\n{settings}\n{}", String::from_iter(tasks));
    project.write("iop.toml", &plan.replace("AGENT", &agent.table));
    project.sh("git add -A && git commit -qm plan");
    (project, agent)
}

fn conversation(project: &Project, id: &str) -> String {
    project.status(id)["agent"]["conversation"].as_str().unwrap().into()
}

fn start(project: &Project) -> Child {
    project.command(BINARY).arg("run").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

fn await_activity(project: &Project, id: &str, start: &str) {
    eventually(start, || {
        let shown = project.iop(&["task", "show", id, "--json"]);
        shown.code == 0
            && shown.json()["agent"]["activity"].as_str().is_some_and(|it| it.starts_with(start))
    });
}

#[test]
fn every_agent_mends_its_work_in_one_conversation_until_a_reviewer_approves() {
    for name in AGENTS {
        let (project, agent) = planned(name, "attempts = 2\nreview = AGENT", &["a"]);
        agent.turn("a", "edit", "echo first >a");
        agent.turn("a", "reject", "");
        agent.turn("a", "mend", "echo second >b");
        agent.turn("a", "approve", "");
        project.iop(&["run"]).exits(0);
        assert_eq!(project.read("a") + &project.read("b"), "first\nsecond\n");
        let (id, mending) = (conversation(&project, "a"), agent.given("a", 3));
        assert!(mending.contains(&id) && mending.contains("It lacks a test."), "{name}: {mending}");
        let review = agent.given("a", 4);
        assert!(review.contains("+second") && !review.contains(&id), "{name}: {review}");
        // The mock model charges 10,500 tokens a request.
        assert_eq!(project.status("a")["agent"]["tokens"], 7 * 10_500, "{name}");
        project.iop(&["task", "log", "a"]).says("  editing a.txt\n").says("  > Add a file\n");
        project.iop(&["branch", "out"]).exits(0);
        assert_eq!(project.sh("git log -1 --format=%s out"), "a: Add another file\n");
    }
}

#[test]
fn a_failed_login_stops_the_run_once_and_blames_no_task() {
    for name in AGENTS {
        let (project, agent) = planned(name, "jobs = 1", &["a", "b"]);
        agent.turn("a", "login", "");
        let run = project.iop(&["run"]).exits(3);
        assert_eq!(run.stderr.matches("could not log in").count(), 1, "{run:?}");
        assert!(project.status("a")["blocker"].is_null() && agent.given("b", 1).is_empty());
        agent.turn("a", "edit", "echo 1 >a");
        agent.turn("b", "edit", "echo 1 >b");
        project.iop(&["run"]).exits(0);
        assert!(agent.given("a", 2).contains("Do a."));
    }
}

#[test]
fn a_rate_limit_spends_no_attempt_and_holds_back_other_starts() {
    let setup =
        r#"setup = '[ $IOP_TASK = a ] || until [ -e $ROOT/turns/a.2.given ]; do sleep .1; done'"#;
    let (project, agent) = planned("claude", setup, &["a", "b"]);
    agent.turn("a", "limit", "");
    agent.turn("a", "limit", "until [ -e $ROOT/go ]; do sleep .1; done");
    agent.turn("a", "edit", "echo 1 >a");
    agent.turn("b", "edit", "echo 1 >b");
    let mut run = start(&project);
    await_activity(&project, "b", "waiting until");
    project.iop(&["status"]).says("5-hour limit");
    assert_eq!(agent.given("b", 1), "");
    project.sh("touch $ROOT/go");
    assert!(run.wait().unwrap().success());
    assert!(project.has("a") && project.has("b"));
}

#[test]
fn a_wait_for_a_limit_can_be_stopped() {
    let (project, agent) = planned("codex", "", &["a"]);
    (0..4).for_each(|_| agent.turn("a", "limit", ""));
    let mut run = start(&project);
    await_activity(&project, "a", "waiting until");
    project.iop(&["task", "stop", "a"]);
    assert_eq!(run.wait().unwrap().code(), Some(1));
}

#[test]
fn a_killed_run_goes_on_with_its_conversation() {
    let (project, agent) = planned("claude", "", &["a"]);
    agent.turn("a", "edit", HANG);
    agent.turn("a", "mend", "echo 1 >b");
    let mut run = start(&project);
    await_activity(&project, "a", "Add a file");
    project.iop(&["task", "tell", "a", "Hurry."]).exits(3).says("task stop a");
    kill_process(Pid::from_child(&run), Signal::KILL).unwrap();
    run.wait().unwrap();
    let id = conversation(&project, "a");
    project.iop(&["run"]).exits(0);
    assert!(agent.given("a", 2).contains(&format!("--resume={id}")));
}

#[test]
fn a_question_is_answered_by_tell_and_a_rewind_leaves_the_conversation() {
    let (project, agent) = planned("claude", "", &["a"]);
    agent.turn("a", "question", "");
    project.iop(&["run"]).exits(1).says("Which table?").says("task tell a");
    let id = conversation(&project, "a");

    agent.turn("a", "question", "");
    project.iop(&["task", "attach", "a"]).exits(0);
    assert_eq!(agent.given("a", 2), format!("--resume {id}\n"));

    let text = "--users; $(touch x) {id}";
    agent.turn("a", "question", "");
    project.iop(&["task", "tell", "a", text]).exits(1);
    assert!(agent.given("a", 3).contains(&id) && agent.given("a", 3).contains(text));

    project.iop(&["task", "rewind", "a", "worker-1"]);
    agent.turn("a", "edit", "echo 1 >a");
    project.iop(&["task", "tell", "a", "The orders."]).exits(0);
    let given = agent.given("a", 4);
    assert!(given.contains("Do a.") && given.contains("The orders."), "{given}");
    assert!(!given.contains(&id) && !given.contains(text), "{given}");
    project.iop(&["run"]).exits(0);

    agent.turn("a", "mend", "echo 2 >a");
    project.iop(&["task", "tell", "a", "Once more."]).exits(0);
    project.iop(&["run"]).exits(0);
    assert_eq!(project.read("a"), "2\n");
}

#[test]
fn no_verdict_is_no_approval_and_costs_the_worker_nothing() {
    let (project, agent) = planned("claude", "attempts = 3\nreview = AGENT", &["a"]);
    agent.turn("a", "edit", "echo 1 >a");
    agent.turn("a", "question", "");
    project.iop(&["run"]).exits(1).says("claude gave no verdict");
    assert_eq!(agent.given("a", 3), "");
}

#[test]
fn a_resolver_is_told_of_both_tasks_and_of_what_was_tried() {
    let settings = "resolve = AGENT\nresolve_attempts = 2\nverify = '! grep wrong f'";
    let (project, agent) = planned("claude", settings, &["a", "b"]);
    agent.turn("a", "question", "echo a >f");
    agent.turn("b", "edit", "echo b >f");
    agent.turn("b", "mend", "echo wrong >f");
    agent.turn("b", "mend", "echo a b >f");
    project.iop(&["run"]).exits(0);
    assert_eq!(project.read("f"), "a b\n");
    let id = conversation(&project, "b");
    for text in ["Do a.", "Which table?", "Do b.", "It was missing.", &id] {
        assert!(agent.given("b", 2).contains(text), "{text}: {}", agent.given("b", 2));
    }
    assert!(agent.given("b", 3).contains("Its resolver then said: Add another file"));
    assert_eq!(project.status("b")["agent"]["last_message"], "Add a file\n\nIt was missing.");
}

#[test]
fn max_cost_ends_the_attempts_until_it_is_raised() {
    let (project, agent) =
        planned("claude", "attempts = 9\nselfcheck = 'ls b'\nmax_cost = 0.075", &["a"]);
    agent.turn("a", "edit", "echo 1 >a");
    project.iop(&["run"]).exits(1).says("max_cost").says("$0.0");
    project.write("iop.toml", &project.read("iop.toml").replace("0.075", "1"));
    agent.turn("a", "mend", "echo 1 >b");
    project.iop(&["integrate", "retry", "a"]);
    project.iop(&["run"]).exits(0);
    assert!(agent.given("a", 2).contains("--max-budget-usd=0.92"));
    assert_eq!(project.status("a")["agent"]["cost"], 0.125);
}

#[test]
fn prompts_need_no_plan_and_only_the_checks_are_allowed() {
    let mut project = Project::new(&[]);
    let agent = FakeAgent::install(&mut project, "claude");
    project.iop(&["run", "-p", "One."]).exits(2).says("--agent claude");
    for id in ["t1", "t2"] {
        agent.turn(id, "edit", "echo 1 >$IOP_TASK");
    }
    let line =
        ["run", "--json", "--agent", "claude", "--verify", "ls t1", "-p", "One.", "-p", "Two."];
    project.iop(&line).exits(0).says(r#""activity":"editing a.txt""#);
    let given = agent.given("t2", 1);
    assert!(given.contains("acceptEdits --allowedTools=Bash(ls t1 *)\nTwo.\n"), "{given}");
    assert!(project.has("t2") && !given.contains("resume"));
    project.iop(&["init"]).exits(0).says("claude");
    assert!(project.read("iop.toml").contains("agent = { use = \"claude\" }"));
}

#[test]
fn a_missing_or_miswritten_agent_is_refused_before_the_pin() {
    for (setting, said) in [
        ("resolve = { acp = 'no-such-agent --acp' }", "no-such-agent is not installed"),
        ("review = { use = 'clod' }", "claude, codex or opencode"),
        ("review = { use = 'claude', args = ['--continue'] }", "`--continue`"),
        ("review = { model = 'x' }", "exactly one of `use` and `acp`"),
        ("review = { acp = 'x', model = 'x' }", "`model` does not go with `acp`"),
        ("max_cost = nan", "a number of dollars"),
    ] {
        let run = planned("claude", setting, &["a"]).0.iop(&["run"]).exits(2).says(said);
        assert!(!run.stderr.contains("pinned"), "{run:?}");
    }
}

#[test]
fn attach_gives_opencode_its_settings_on_no_command_line() {
    let (mut project, agent) = planned("opencode", "", &["a"]);
    agent.turn("a", "question", "");
    project.iop(&["run"]).exits(1);
    project.env.push(("OPENCODE_CONFIG_CONTENT".into(), r#"{"key":"hunter2"}"#.into()));
    let note = "echo $OPENCODE_CONFIG_CONTENT >$ROOT/settings; ps -eww -o args >$ROOT/lines";
    agent.turn("a", "question", note);
    project.iop(&["task", "attach", "a"]).exits(0);
    project.sh("grep hunter2 ../settings | grep '.snapshot.:false'");
    assert!(!project.read("../lines").contains("OPENCODE_CONFIG_CONTENT={"));
}
