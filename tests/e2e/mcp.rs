//! `iop-agent mcp`, over its real pipes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::project::{BINARY, Project, eventually};

/// Runs until `$ROOT/go` exists.
const HELD: &str = "echo began; until test -e $ROOT/go; do sleep 0.05; done";

struct McpClient {
    server: Child,
    answers: BufReader<ChildStdout>,
    calls: u64,
}

impl McpClient {
    fn new(project: &Project) -> Self {
        Self::start(project.command(BINARY).arg("mcp"))
    }

    fn start(command: &mut Command) -> Self {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(server.stdout.take().unwrap());
        let mut client = Self { server, answers, calls: 0 };
        let about = json!({"name": "test", "version": "1"});
        client.request(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about}),
        );
        client.send(json!({"method": "notifications/initialized"}));
        client
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.server.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    /// Also asserts that stdout carries nothing else.
    fn request(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        self.send(json!({"id": self.calls, "method": method, "params": params}));
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        assert!(line.len() < 50_000, "{} bytes", line.len());
        let answer: Value = serde_json::from_str(&line).expect(&line);
        assert_eq!(answer["id"], self.calls);
        answer["result"].clone()
    }

    /// The facts, with the text under `text`.
    #[track_caller]
    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let result = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        assert_eq!(result["isError"], false, "{result}");
        let mut facts: Value =
            serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
        facts["text"] = result["content"][1]["text"].clone();
        facts
    }

    #[track_caller]
    fn refuses(&mut self, tool: &str, arguments: Value, why: &str) {
        let result = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        let mut said = result["content"][0]["text"].to_string();
        // On a slow machine, a refusal outlasts its call.
        if said.contains("under way") {
            said += &self.call("wait", json!({"seconds": 120}))["messages"].to_string();
        } else {
            assert_eq!(result["isError"], true, "{result}");
        }
        assert!(said.contains(why), "{said}");
    }

    /// Once nothing is at work.
    fn settle(&mut self) -> String {
        loop {
            let facts = self.call("wait", json!({"seconds": 120}));
            assert!(!facts["result"].as_str().unwrap().contains("time is up"), "{facts}");
            if facts["result"] == "nothing is at work" {
                return facts["summary"].as_str().unwrap().into();
            }
        }
    }

    fn pages(&mut self, tool: &str, task: &str) -> String {
        let (mut text, mut offset) = (String::new(), json!(0));
        while !offset.is_null() {
            let page = self.call(tool, json!({"task": task, "offset": offset}));
            (text, offset) = (text + page["text"].as_str().unwrap(), page["next_offset"].clone());
        }
        text
    }
}

impl Drop for McpClient {
    fn drop(&mut self) {
        let _ = self.server.wait();
    }
}

#[test]
fn tasks_are_started_reviewed_and_landed_and_only_land_writes() {
    let project =
        Project::new(&[("a", "0\n"), ("iop.toml", "review = 'manual'\nverify = 'echo checked'")]);
    let mut client = McpClient::new(&project);
    let tasks = json!([{"id": "one", "command": "echo 1 >a"}, {"id": "two", "command": "echo 2 >a"},
        {"command": "cp a b", "after": ["one"]}]);
    client.call("start_tasks", json!({"tasks": tasks}));
    assert_eq!(client.settle(), "2 reviewing; 1 waiting");
    let approve = |client: &mut McpClient, task: &str| {
        let seen = client.call("diff", json!({"task": task}))["change_set"].clone();
        client.call("review", json!({"task": task, "verdict": "approve", "change_set": seen}));
        client.settle()
    };
    client.refuses("review", json!({"task": "one", "verdict": "approve"}), "needs a `change_set`");
    client.refuses(
        "review",
        json!({"task": "one", "verdict": "approve", "change_set": "zz"}),
        "is now at",
    );
    approve(&mut client, "one");
    assert_eq!(
        (approve(&mut client, "two"), project.read("a")),
        ("2 queued; 1 waiting".into(), "0\n".into())
    );

    client.call("land", json!({}));
    assert_eq!(client.settle(), "1 landed; 1 reviewing; 1 blocked");
    assert_eq!(client.call("status", json!({"task": "two"}))["blocker"]["kind"], "conflict");
    let log = client.call("log", json!({"task": "one"}))["logs"][1].clone();
    assert!(
        client.call("log", json!({"task": "one", "log": log}))["text"]
            .to_string()
            .contains("checked")
    );
    client.call("control", json!({"task": "two", "action": "sync"}));
    client.settle();
    let view = client.call("status", json!({"task": "two"}))["view"].clone();
    std::fs::write(format!("{}/a", view.as_str().unwrap()), "3\n").unwrap();
    client.call("control", json!({"task": "two", "action": "submit"}));
    client.settle();
    approve(&mut client, "two");
    approve(&mut client, "cp-b");
    client.call("land", json!({}));
    assert_eq!(
        (client.settle(), project.read("a") + &project.read("b")),
        ("3 landed".into(), "3\n1\n".into())
    );
}

#[test]
fn long_work_blocks_no_call_and_resumes_in_the_next_server() {
    let project = Project::new(&[]);
    let mut client = McpClient::new(&project);
    client.call(
        "start_tasks",
        json!({"tasks": [{"id": "slow", "command": format!("{HELD}; echo 1 >a")}]}),
    );
    eventually("it began", || project.iop(&["task", "log", "slow"]).stdout.contains("\nbegan"));
    client.send(json!({"id": "w", "method": "tools/call", "params": {"name": "wait", "arguments": {"seconds": 600}}}));
    assert_eq!(client.call("status", json!({}))["summary"], "1 running");
    client.send(json!({"method": "notifications/cancelled", "params": {"requestId": "w"}}));
    assert!(
        client.call("wait", json!({"seconds": 0}))["result"].to_string().contains("time is up")
    );
    assert!(client.server.wait().unwrap().success());
    project.iop(&["status"]).says("interrupted");

    project.sh("touch $ROOT/go");
    assert_eq!(McpClient::new(&project).settle(), "1 queued");
}

#[test]
fn an_idle_server_leaves_an_interrupted_run_alone() {
    let project = Project::new(&[]);
    let mut client = McpClient::new(&project);
    client.call("wait", json!({"seconds": 0}));
    project.sh("iop-agent run -t 'echo >>$ROOT/starts; sleep 600' >/dev/null 2>&1 &
        until [ -e $ROOT/starts ]; do sleep .05; done; kill $!; ! wait $!; sleep 1.5");
    assert_eq!(project.sh("wc -l <$ROOT/starts"), "1\n");
}

#[test]
fn a_slow_landing_goes_on_after_its_call_and_a_later_one_has_its_result() {
    let project = Project::new(&[("iop.toml", &format!("verify = '{HELD}'"))]);
    let mut client = McpClient::new(&project);
    client.call("start_tasks", json!({"tasks": [{"command": "echo 1 >a"}]}));
    assert_eq!(client.settle(), "1 queued");
    assert!(client.call("land", json!({}))["result"].to_string().contains("under way"));
    project.sh("touch $ROOT/go");
    let facts = client.call("wait", json!({"seconds": 120}));
    assert!(facts["messages"].to_string().contains("1 landed"), "{facts}");
    assert_eq!(project.read("a"), "1\n");
}

#[test]
fn results_are_bounded_and_their_pages_add_up() {
    let project = Project::new(&[]);
    let mut client = McpClient::new(&project);
    let big = json!({"id": "big", "command": "seq 20000 | tee a; printf '\\033[2Jé\\n'; echo 1 >b; exit 1"});
    let waiting =
        (0..60).map(|at| json!({"id": format!("w{at}"), "command": "true", "after": ["big"]}));
    client.call("start_tasks", json!({"tasks": Vec::from_iter([big].into_iter().chain(waiting))}));
    assert_eq!(client.settle(), "1 blocked; 60 waiting");
    let first = client.call("status", json!({}));
    let second = client.call("status", json!({"offset": first["next_offset"]}));
    let count = |page: &Value| page["tasks"].as_array().unwrap().len();
    assert_eq!((count(&first), count(&second), &second["next_offset"]), (40, 21, &Value::Null));
    assert_eq!(client.pages("diff", "big"), project.iop(&["task", "diff", "big"]).stdout);
    let only = client.call("diff", json!({"task": "big", "path": "b"}));
    assert!(only["text"].as_str().unwrap().starts_with("diff --git a/b b/b"));
    let printed = project.iop(&["task", "log", "big"]).stdout;
    assert_eq!(client.pages("log", "big"), printed.replace("\x1b[2J", ""));
}

#[test]
fn a_bad_call_says_why_and_adds_nothing() {
    let project = Project::new(&[]);
    let mut client = McpClient::new(&project);
    assert_eq!(client.call("status", json!({}))["summary"], "no tasks");
    let fine = json!({"id": "a", "command": "true"});
    for (other, why) in [
        (json!({"id": "a", "command": "true"}), "given twice"),
        (json!({"id": "../x", "command": "true"}), "cannot be an id"),
        (json!({"id": "b", "command": "true", "after": ["b"]}), "not before it"),
        (json!({"command": "true", "after": ["nobody"]}), "no task"),
        (json!({"command": " "}), "either a prompt or a command"),
        (json!({"prompt": "do it"}), "agent"),
        (json!({"promt": "do it"}), "unknown field"),
    ] {
        client.refuses("start_tasks", json!({"tasks": [fine, other]}), why);
    }
    assert_eq!(client.settle(), "no tasks");
    client.refuses("diff", json!({"task": "a"}), "there is no task");

    let mut lost = McpClient::start(project.command(BINARY).arg("mcp").current_dir(&project.root));
    lost.refuses("status", json!({}), "is not in a git repository");
}

#[test]
fn inside_a_task_it_only_reports() {
    let project = Project::new(&[]);
    project.task("mine");
    project.exec("mine", "echo 1 >a").exits(0);
    let mut client = McpClient::start(project.command(BINARY).args([
        "task",
        "exec",
        "mine",
        "--",
        "iop-agent",
        "mcp",
    ]));
    let tools = client.request("tools/list", json!({}));
    let names: Vec<_> = tools["tools"].as_array().unwrap().iter().map(|it| &it["name"]).collect();
    assert_eq!(names, ["diff", "log", "status"]);
    assert_eq!(client.call("status", json!({}))["summary"], "1 open");
    assert!(client.pages("diff", "mine").ends_with("+1\n"));
    assert!(client.request("tools/call", json!({"name": "land"})).is_null());
}
