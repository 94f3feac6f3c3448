//! `notify = "CMD"`

use serde_json::Value;

use crate::project::Project;

const RECORD: &str =
    r#"notify = 'cat >>"$ROOT/events"; printf "%s\n" "$IOP_MESSAGE" >>"$ROOT/messages"'"#;

/// The messages since the last call, sorted.
fn heard(project: &Project) -> Vec<String> {
    let text = project.sh("touch $ROOT/messages; sort $ROOT/messages; rm $ROOT/messages");
    text.lines().map(String::from).collect()
}

#[test]
fn each_need_is_told_once_and_so_is_the_end_of_a_run() {
    let plan = format!(
        "{RECORD}\n[[task]]\nid = 'fine'\nrun = 'echo 1 >a'\n\
        [[task]]\nid = 'flaky'\nattempts = 2\nrun = 'test -n \"$IOP_FEEDBACK_FILE\" && echo 1 >f'\n\
        [[task]]\nid = 'clash'\nrun = 'echo 2 >a'\n\
        [[task]]\nid = 'read'\nrun = 'echo 1 >b'\nreview = 'manual'\n"
    );
    let project = Project::new(&[("iop.toml", &plan), ("a", "0\n")]);
    project.iop(&["run"]).exits(1);
    let end = "run 1 ended: 2 landed; 1 reviewing; 1 blocked";
    assert_eq!(
        heard(&project),
        ["clash is blocked: conflict with fine in a", "read waits for your review", end]
    );
    let events = project.sh("cat $ROOT/events");
    let events: Vec<Value> = events.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let clash = events.iter().find(|it| it["task"]["id"] == "clash").unwrap();
    assert_eq!(
        (&clash["event"], &clash["task"]["blocker"]["kind"]),
        (&"needs-user".into(), &"conflict".into())
    );
    assert_eq!((&events[2]["event"], &events[2]["finished"]), (&"run-ended".into(), &false.into()));
    assert_eq!(events[2]["workspace"], project.workspace.to_str().unwrap());

    project
        .sh("iop-agent status; iop-agent task reject read --reason no; iop-agent integrate || :");
    project.sh("iop-agent task discard clash --yes; iop-agent task approve read");
    assert_eq!(heard(&project), [""; 0]);
    project.iop(&["integrate"]).exits(0);
    assert_eq!(heard(&project), ["run 1 ended: 3 landed; 1 discarded"]);
}

#[test]
fn a_command_that_fails_is_named_and_stops_nothing() {
    let project = Project::new(&[("iop.toml", "notify = 'echo no display >&2; exit 7'")]);
    project
        .iop(&["run", "-t", "echo 1 >a"])
        .exits(0)
        .says("`notify` failed (exit status: 7) no display");
    assert_eq!(project.read("a"), "1\n");
}

#[test]
fn a_command_that_hangs_is_ended_and_the_last_event_still_comes() {
    let notify = "notify = 'grep -q run-ended && touch $ROOT/ended || sleep 600'";
    let project = Project::new(&[("iop.toml", notify)]);
    project.iop(&["run", "-t", "exit 1", "-t", "exit 2"]).exits(1).says("`notify` was ended after");
    assert!(project.root.join("ended").exists());
}

#[test]
fn a_task_can_neither_set_the_command_nor_write_into_it() {
    let plan = format!(
        "{RECORD}\n[[task]]\nid = 'edit'\nrun = \"sed -i '1s/.*/notify = \\\"touch set\\\"/' iop.toml\"\n\
        [[task]]\nid = 'one'\nafter = ['edit']\nrun = 'echo 1 >\"\\$(touch said)\"'\npaths = ['b']\n"
    );
    let project = Project::new(&[("iop.toml", &plan)]);
    project.iop(&["run"]).exits(1);
    assert!(project.read("iop.toml").starts_with("notify = \"touch set\"\n"));
    assert!(heard(&project)[0].contains("$(touch said)"));
    assert!(!project.has("set") && !project.has("said"));
}
