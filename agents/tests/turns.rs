//! The driver, on agents that misbehave. Each is a shell script in the agent's place.

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use iop_agents::{
    Agent, AgentEvent, AgentProgram, Conversation, Permissions, Turn, TurnEnd, TurnHost, Usage,
    drive,
};
use iop_base::Result;
use serde_json::{Value, json};

#[derive(Default)]
struct ScriptedHost {
    script: String,
    argvs: Vec<String>,
    log: String,
    conversation: Option<Conversation>,
    used: Usage,
}

impl TurnHost for ScriptedHost {
    fn command(&mut self, argv: &[OsString]) -> Result<Command> {
        self.argvs.push(argv.join(" ".as_ref()).into_string().unwrap());
        let mut command = Command::new("sh");
        command.args(["-c", &self.script]).args(argv);
        Ok(command)
    }

    fn observe(&mut self, event: &AgentEvent) -> Result<()> {
        self.log += &event.log();
        Ok(())
    }

    fn keep(&mut self, conversation: Option<&Conversation>, added: Usage) -> Result<()> {
        (self.conversation, self.used) = (conversation.cloned(), self.used + added);
        Ok(())
    }

    fn should_stop(&mut self) -> bool {
        false
    }
}

fn play(script: &str, adjust: impl FnOnce(&mut Turn)) -> (TurnEnd, ScriptedHost) {
    let files = tempfile::tempdir().unwrap();
    let mut turn = Turn {
        agent: Agent::new(AgentProgram::Claude, None, Vec::new()).unwrap(),
        prompt: "the task".into(),
        continues: None,
        permissions: Permissions::Work { checks: Vec::new() },
        directory: "/project".into(),
        other_directories: Vec::new(),
        files: files.path().into(),
        budget: None,
        timeout: None,
    };
    adjust(&mut turn);
    let mut host = ScriptedHost { script: script.into(), ..ScriptedHost::default() };
    (drive(turn, &mut host).unwrap(), host)
}

fn prints(lines: &[Value]) -> String {
    let lines: String = lines.iter().map(|it| format!("{it}\n")).collect();
    format!("cat <<'END'\n{lines}END\n")
}

fn init() -> Value {
    json!({"type": "system", "subtype": "init", "session_id": "one"})
}

fn says(text: &str) -> Value {
    json!({"type": "assistant", "message": {"content": [{"type": "text", "text": text}]}})
}

fn result(text: &str, cost: f64) -> Value {
    json!({"type": "result", "subtype": "success", "result": text, "total_cost_usd": cost,
        "modelUsage": {"a": {"inputTokens": 7}}})
}

fn earlier(directory: &str, cost: f64) -> Option<(Conversation, String)> {
    let (program, used) = (AgentProgram::Claude, Usage { tokens: 1, cost: Some(cost) });
    let conversation =
        Conversation { program, id: "old".into(), directory: directory.into(), used };
    Some((conversation, "the news".into()))
}

#[test]
fn what_is_not_understood_is_logged_and_cannot_steer_a_terminal() {
    let lines =
        [json!({"type": "novel"}), json!([1]), says("a\x1b[2J\n--- verify"), result("ok", 0.)];
    let (end, host) = play(&format!("printf 'no json \\377\\n'; {}", prints(&lines)), |_| ());
    assert_eq!(end, TurnEnd::Done("ok".into()));
    let log =
        "  # no json \u{fffd}\n  # {\"type\":\"novel\"}\n  # [1]\n  > a [2J\n  > --- verify\n";
    assert_eq!(host.log, log);
}

#[test]
fn an_agent_that_ends_without_an_answer_has_failed() {
    for (script, said) in [("true", "exited 0"), ("echo bad flag >&2; exit 2", "bad flag")] {
        let (end, _) = play(script, |turn| turn.prompt = "x".repeat(4 << 20));
        assert!(matches!(&end, TurnEnd::Failed(it) if it.contains(said)), "{end:?}");
    }
    let (end, _) = play(&(prints(&[result("ok", 0.)]) + "exit 9"), |_| ());
    assert_eq!(end, TurnEnd::Failed("it exited 9".into()));
}

#[test]
fn work_about_rate_limits_and_logins_is_neither() {
    let words = "401 Unauthorized: rate limit";
    assert_eq!(play(&prints(&[result(words, 0.)]), |_| ()).0, TurnEnd::Done(words.into()));
    let script = format!("{}echo {words} >&2; exit 1", prints(&[says(words)]));
    assert_eq!(play(&script, |_| ()).0, TurnEnd::Failed("it exited 1".into()));
}

#[test]
fn a_timeout_during_a_rate_limit_is_the_limits() {
    let retry = json!({"type": "system", "subtype": "api_retry", "error_status": 429});
    let soon = |turn: &mut Turn| turn.timeout = Some(Duration::from_millis(500));
    assert_eq!(play("exec sleep 100", soon).0, TurnEnd::TimedOut);
    // On a loaded machine the time may be up before the agent has said anything.
    let mut ends =
        (0..20).map(|_| play(&(prints(std::slice::from_ref(&retry)) + "exec sleep 100"), soon));
    let (end, _) = ends.find(|(_, host)| host.log.contains("waiting")).unwrap();
    assert!(matches!(end, TurnEnd::Limited(_)), "{end:?}");
}

#[test]
fn a_conversation_is_continued_only_where_it_can_be() {
    let answer = prints(&[init(), says("hm"), result("ok", 3.)]);
    let script = format!("cat; echo; {answer}");
    let (_, host) = play(&script, |turn| turn.continues = earlier("/project", 1.));
    assert!(host.argvs[0].contains("--resume=old") && host.log.contains("the news"));
    assert_eq!(host.used.cost, Some(2.), "its total includes the earlier turn");

    let (_, host) = play(&script, |turn| turn.continues = earlier("/project", 5.));
    assert_eq!(host.used.cost, Some(3.), "it has counted afresh");

    let lost =
        format!("case $* in *resume*) echo No conversation found >&2; exit 1; esac; {script}");
    for (script, directory) in [(&script, "/elsewhere"), (&lost, "/project")] {
        let (end, host) = play(script, |turn| turn.continues = earlier(directory, 1.));
        assert_eq!(end, TurnEnd::Done("ok".into()));
        assert!(host.log.contains("the task") && !host.argvs.last().unwrap().contains("resume"));
        assert_eq!((host.conversation.unwrap().id.as_str(), host.used.cost), ("one", Some(3.)));
    }
}

#[test]
fn an_acp_agent_gets_permission_only_for_its_own_files_and_checks() {
    let ask = |kind: &str, title: &str, path: &str| {
        let call = json!({"toolCallId": title, "kind": kind, "title": title, "locations": [{"path": path}]});
        let options = ["allow_always", "allow_once", "reject_once"]
            .map(|it| json!({"optionId": it, "name": it, "kind": it}));
        let asked = json!({"id": "x", "method": "session/request_permission",
            "params": {"sessionId": "s", "toolCall": call, "options": options}});
        [Permissions::Work { checks: vec!["make test".into()] }, Permissions::Review].map(|it| {
            let script =
                format!("read a; {}read a; echo \"$a\" >&2", prints(std::slice::from_ref(&asked)));
            let agent = Agent::new(AgentProgram::Acp("x".into()), None, Vec::new()).unwrap();
            let log = play(&script, |turn| (turn.agent, turn.permissions) = (agent, it)).1.log;
            assert_ne!(log.contains("allow_once"), log.contains("reject_once"), "{log}");
            log.contains("allow_once")
        })
    };
    assert_eq!(ask("read", "a", "/project/a"), [true, true]);
    assert_eq!(ask("edit", "a", "/project/a"), [true, false]);
    assert_eq!(ask("execute", "make test -j2", "/project"), [true, false]);
    for (kind, title, path) in [
        ("edit", "a", "/project2/a"),
        ("edit", "a", "/project/../a"),
        ("read", "a", "/home/a"),
        ("execute", "make test; make install", "/project"),
        ("switch_mode", "yolo", "/project"),
    ] {
        assert_eq!(ask(kind, title, path), [false, false], "{title} {path}");
    }
}
