//! opencode 1 and 2, through `run --format json`.

use std::env;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use iop_base::{Context, Error, Result};
use serde_json::{Map, Value, json};

use crate::checks::AllowedChecks;
use crate::event::{Action, AgentEvent, Usage};
use crate::protocol::{AgentReader, Heard, Launch, sum, text, tool_use};
use crate::refusal::classify;
use crate::turn::{Permissions, Turn, TurnEnd};

const SETTINGS: &str = "OPENCODE_CONFIG_CONTENT";

/// Version 2 hands its work to a server outside the task unless it gets a flag, which 1 refuses.
pub fn has_shared_server() -> Result<bool> {
    static ANSWER: OnceLock<Result<bool>> = OnceLock::new();
    let ask = || {
        let output = Command::new("opencode").arg("--version").stdin(Stdio::null()).output();
        let output = output.context(|| "cannot run `opencode --version`")?;
        Ok(!output.stdout.trim_ascii().starts_with(b"1."))
    };
    ANSWER.get_or_init(ask).clone()
}

pub fn launch(turn: &Turn, checks: &AllowedChecks) -> Result<Launch> {
    let mut launch = Launch { input: turn.message().into(), ..Launch::default() };
    launch.push(["opencode", "run", "--format=json"]);
    if has_shared_server()? {
        launch.push(["--standalone"]);
        // It silently makes a conversation that it does not have, which would not know the task.
        launch.input = turn.prompt.clone();
    } else {
        // Only its log tells of a request that it will retry.
        launch.push(["--print-logs", "--log-level=ERROR"]);
    }
    launch.push(turn.conversation().map(|it| format!("--session={}", it.id)));
    launch.push(turn.agent.model.iter().map(|it| format!("--model={it}")));
    launch.push(&turn.agent.args);
    launch.variables.push((SETTINGS, settings(turn, checks)?.to_string()));
    if turn.permissions == Permissions::Review {
        // The project's settings are the worker's to edit, and their plugins could answer for it.
        launch.variables.push(("OPENCODE_DISABLE_PROJECT_CONFIG", "1".into()));
    }
    Ok(launch)
}

/// The variable for any opencode in a task. It can hold keys, so it stays off command lines.
pub fn attach_variable() -> Result<(&'static str, String)> {
    Ok((SETTINGS, Value::from(task_settings()?).to_string()))
}

fn task_settings() -> Result<Map<String, Value>> {
    let inherited = env::var(SETTINGS).ok().filter(|it| !it.trim().is_empty());
    let mut settings: Map<_, _> = serde_json::from_str(inherited.as_deref().unwrap_or("{}"))
        .map_err(|error| Error::new(format!("{SETTINGS} is no JSON object: {error}")))?;
    // Its undo history is keyed by path, so tasks would share one, with each other and the user.
    settings.insert("snapshot".into(), false.into());
    Ok(settings)
}

fn settings(turn: &Turn, checks: &AllowedChecks) -> Result<Value> {
    let mut settings = task_settings()?;
    let mut rules = match settings.remove("permission") {
        Some(Value::Object(rules)) => rules,
        all => all.map(|it| ("*".to_owned(), it)).into_iter().collect(),
    };
    let allow = |patterns: Vec<String>| {
        Value::Object(patterns.into_iter().map(|it| (it, json!("allow"))).collect())
    };
    // A plain name would replace the user's rule for that tool. A pattern is added after it.
    let directories = turn.other_directories.iter().chain([&turn.files]);
    let directories = directories.map(|it| format!("{}/*", it.display())).collect();
    rules.insert("external_directory*".into(), allow(directories));
    for tool in ["bash*", "shell*"] {
        rules.insert(tool.into(), allow(checks.commands().map(|it| format!("{it} *")).collect()));
    }
    if turn.permissions == Permissions::Review {
        let tools = ["bash*", "shell*", "execute*", "edit*", "task*", "subagent*"];
        rules.extend(tools.map(|it| (it.to_owned(), json!("deny"))));
    }
    settings.insert("permission".into(), rules.into());
    Ok(settings.into())
}

pub struct OpencodeReader {
    used: Usage,
    last_message: String,
    /// Why the last step ended.
    reason: Option<String>,
}

pub fn reader(turn: &Turn) -> OpencodeReader {
    OpencodeReader { used: turn.used_before(), last_message: String::new(), reason: None }
}

impl AgentReader for OpencodeReader {
    fn read(&mut self, message: &Value, heard: &mut Heard) -> bool {
        let (part, events) = (&message["part"], &mut heard.events);
        events.extend(message["sessionID"].as_str().map(|id| AgentEvent::Identified(id.into())));
        match text(&message["type"]) {
            "step_start" | "reasoning" => {}
            "text" => {
                self.last_message = text(&part["text"]).into();
                events.push(AgentEvent::Said(self.last_message.clone()));
            }
            "tool_use" => {
                let (state, used) =
                    (&part["state"], tool_use(text(&part["tool"]), &part["state"]["input"]));
                let output = matches!(used, AgentEvent::Acted(Action::Run, _))
                    .then(|| text(&state["output"]));
                events.push(used);
                events.extend(
                    state["error"].as_str().or(output).map(|it| AgentEvent::Saw(it.into())),
                );
            }
            "step_finish" => {
                let tokens = sum(&part["tokens"], &["input", "output", "reasoning"])
                    .saturating_add(sum(&part["tokens"]["cache"], &["read", "write"]));
                self.used = self.used + Usage { tokens, cost: part["cost"].as_f64() };
                self.reason = Some(text(&part["reason"]).into());
                events.push(AgentEvent::Used(self.used));
            }
            "error" => {
                let error = &message["error"];
                let details = error.get("data").unwrap_or(error);
                let status = details["statusCode"].as_i64().or(details["status"].as_i64());
                let said = details["message"].as_str().unwrap_or(text(&error["name"]));
                let is_login =
                    error["name"] == "ProviderAuthError" || error["type"] == "provider.auth";
                heard.end = Some(classify(if is_login { Some(401) } else { status }, said));
            }
            _ => return false,
        }
        true
    }

    fn read_stderr(&mut self, line: &str, heard: &mut Heard) -> bool {
        heard.forgotten = line.ends_with("Session not found");
        // The small model only makes up a title.
        let is_request = line.contains("message=\"stream error\"") && line.contains("small=false");
        let Some((_, error)) = line.split_once(" error.error=").filter(|_| is_request) else {
            return false;
        };
        let TurnEnd::Limited(limit) = classify(None, error.trim_matches('"')) else { return false };
        heard.events.push(AgentEvent::Waiting(limit));
        true
    }

    fn exited(&mut self) -> Option<TurnEnd> {
        Some(match self.reason.as_deref()? {
            // It exits 0 in the middle of its work when a tool is refused.
            "tool-calls" => {
                TurnEnd::Failed("it stopped at a tool that needs your permission".into())
            }
            "length" => TurnEnd::Failed("its answer was cut off at the model's limit".into()),
            _ => TurnEnd::Done(self.last_message.clone()),
        })
    }
}
