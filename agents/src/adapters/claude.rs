//! Claude Code, through `--output-format stream-json`.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::checks::AllowedChecks;
use crate::event::{Action, AgentEvent, RateLimit, Usage};
use crate::protocol::{AgentReader, Heard, Launch, items, sum, text, tool_use};
use crate::refusal::classify;
use crate::turn::{Permissions, Turn, TurnEnd};
use crate::verdict::SCHEMA;

/// It retries a refused login for minutes. The first retries may be a token being renewed.
const LOGIN_TRIES: u64 = 3;

pub fn launch(turn: &Turn, checks: &AllowedChecks) -> Launch {
    let mut launch = Launch { input: turn.message().into(), ..Launch::default() };
    launch.push(["claude", "--print", "--verbose", "--output-format=stream-json"]);
    launch.push(turn.conversation().map(|it| format!("--resume={}", it.id)));
    launch.push(turn.agent.model.iter().map(|it| format!("--model={it}")));
    launch.push(turn.budget.map(|it| format!("--max-budget-usd={it}")));
    for directory in turn.other_directories.iter().chain([&turn.files]) {
        launch.push(["--add-dir".as_ref(), directory.as_os_str()]);
    }
    match turn.permissions {
        Permissions::Work { .. } => {
            launch.push(["--permission-mode=acceptEdits"]);
            launch.push(checks.commands().map(|it| format!("--allowedTools=Bash({it} *)")));
        }
        // The project's settings are the worker's to edit, and their hooks could answer for it.
        Permissions::Review => launch.push([
            "--permission-mode=dontAsk",
            "--tools=Read,Grep,Glob",
            "--setting-sources=user",
            "--strict-mcp-config",
            "--json-schema",
            SCHEMA,
        ]),
    }
    launch.push(&turn.agent.args);
    launch
}

pub struct ClaudeReader {
    before: Usage,
    used: Usage,
    /// Each block of a message repeats its usage.
    counted_message: String,
    /// The tool calls whose output is worth a place in the log.
    commands: Vec<String>,
    reset: Option<SystemTime>,
    /// Its name for the last error of the API.
    error: String,
}

pub fn reader(turn: &Turn) -> ClaudeReader {
    let (before, used) = (turn.used_before(), turn.used_before());
    let (counted_message, error) = Default::default();
    ClaudeReader { before, used, counted_message, commands: Vec::new(), reset: None, error }
}

impl AgentReader for ClaudeReader {
    fn read(&mut self, message: &Value, heard: &mut Heard) -> bool {
        match (text(&message["type"]), text(&message["subtype"])) {
            ("system", "init") => {
                heard.events.push(AgentEvent::Identified(text(&message["session_id"]).into()));
            }
            ("system", "api_retry") => retry(message, heard),
            ("system", "permission_denied") | ("tool_progress" | "stream_event", _) => {}
            ("rate_limit_event", _) => {
                let info = &message["rate_limit_info"];
                let reset = info["resetsAt"].as_u64().filter(|_| info["status"] == "rejected");
                self.reset = reset
                    .and_then(|it| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(it)));
            }
            ("assistant", _) if message["error"].is_string() => {
                self.error = text(&message["error"]).into();
            }
            ("assistant", _) => self.assistant(&message["message"], heard),
            ("user", _) => {
                for block in items(&message["message"]["content"]) {
                    let is_command = self.commands.iter().any(|id| block["tool_use_id"] == *id);
                    if is_command || block["is_error"] == true {
                        heard.events.push(AgentEvent::Saw(text(&block["content"]).into()));
                    }
                }
            }
            ("result", _) => self.result(message, heard),
            _ => return false,
        }
        true
    }

    fn read_stderr(&mut self, line: &str, heard: &mut Heard) -> bool {
        heard.forgotten = line.starts_with("No conversation found");
        false
    }
}

fn retry(message: &Value, heard: &mut Heard) {
    let (error, status) = (text(&message["error"]).replace('_', " "), &message["error_status"]);
    let said = status.as_u64().map_or("no connection".into(), |it| format!("{error} ({it})"));
    if status != 401 {
        let delay = message["retry_delay_ms"].as_f64().map(|it| Duration::from_millis(it as u64));
        let until = delay.and_then(|it| SystemTime::now().checked_add(it));
        heard.events.push(AgentEvent::Waiting(RateLimit { message: said, until }));
    } else if message["attempt"].as_u64() >= Some(LOGIN_TRIES) {
        heard.end = Some(TurnEnd::LoginFailed(said));
    }
}

impl ClaudeReader {
    fn assistant(&mut self, message: &Value, heard: &mut Heard) {
        self.error.clear();
        for block in items(&message["content"]) {
            let event = match text(&block["type"]) {
                "text" => AgentEvent::Said(text(&block["text"]).into()),
                "tool_use" => tool_use(text(&block["name"]), &block["input"]),
                _ => continue,
            };
            if matches!(event, AgentEvent::Acted(Action::Run, _)) {
                self.commands.push(text(&block["id"]).into());
            }
            heard.events.push(event);
        }
        if message["id"] != self.counted_message {
            self.counted_message = text(&message["id"]).into();
            // Output is counted only at the end.
            let names = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
            self.used = self.used + Usage { tokens: sum(&message["usage"], &names), cost: None };
            heard.events.push(AgentEvent::Used(self.used));
        }
    }

    fn result(&mut self, result: &Value, heard: &mut Heard) {
        let names =
            ["inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];
        let models = result["modelUsage"].as_object().into_iter().flatten();
        let tokens = models.map(|(_, it)| sum(it, &names)).fold(0, u64::saturating_add);
        if tokens > 0 {
            let total = Usage { tokens, cost: result["total_cost_usd"].as_f64() };
            self.used = self.before.then_total(total);
            heard.events.push(AgentEvent::Used(self.used));
        }
        let errors: Vec<_> = items(&result["errors"]).iter().map(text).collect();
        let said = result["result"].as_str().map_or_else(|| errors.join("\n"), Into::into);
        heard.forgotten = errors.iter().any(|it| it.starts_with("No conversation found"));
        heard.end = Some(match (text(&result["subtype"]), self.error.as_str()) {
            ("success", _) if result["is_error"] != true => match &result["structured_output"] {
                Value::Null => TurnEnd::Done(said),
                verdict => TurnEnd::Done(verdict.to_string()),
            },
            ("error_max_budget_usd", _) => TurnEnd::OverBudget,
            (_, "authentication_failed" | "billing_error") => TurnEnd::LoginFailed(said),
            (_, error) => {
                // It gives this name also to a connection that failed.
                let status = if error == "server_error" { Some(503) } else { None };
                match classify(status.or(result["api_error_status"].as_i64()), &said) {
                    TurnEnd::Limited(limit) => {
                        TurnEnd::Limited(RateLimit { until: self.reset.or(limit.until), ..limit })
                    }
                    end => end,
                }
            }
        });
    }
}
