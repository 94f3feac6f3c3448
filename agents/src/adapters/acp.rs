//! Any other agent, through the Agent Client Protocol: JSON-RPC, one message a line.
//!
//! The client offers no files and no terminal, so the agent's tools run in its own process, under
//! the task's guard.

use std::collections::HashMap;
use std::mem::take;
use std::path::{Component, Path};

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1 as acp;
use iop_base::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::checks::AllowedChecks;
use crate::event::{Action, AgentEvent, Usage};
use crate::protocol::{AgentReader, Heard, Launch, text};
use crate::refusal::classify;
use crate::turn::{Permissions, Turn, TurnEnd};

/// The ids of our three requests, which follow each other.
const INITIALIZE: u64 = 1;
const OPEN: u64 = 2;
const PROMPT: u64 = 3;

fn request(id: u64, method: &str, params: impl Serialize) -> serde_json::Result<String> {
    let params = serde_json::to_value(params)?;
    Ok(format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})))
}

fn parse<T: DeserializeOwned>(value: &Value) -> serde_json::Result<T> {
    T::deserialize(value)
}

pub fn launch(turn: &Turn, command: &str) -> Result<Launch> {
    let input =
        request(INITIALIZE, "initialize", acp::InitializeRequest::new(ProtocolVersion::V1))?;
    let mut launch = Launch { input, converses: true, ..Launch::default() };
    let args = shlex::try_join(turn.agent.args.iter().map(String::as_str))?;
    launch.push(["sh", "-c", "--", &format!("{} {args}", command.trim())]);
    Ok(launch)
}

pub struct AcpClient<'a> {
    turn: &'a Turn,
    checks: &'a AllowedChecks,
    /// Known once the prompt is sent. What comes before that is the history, played back.
    session: Option<acp::SessionId>,
    calls: HashMap<acp::ToolCallId, acp::ToolCall>,
    /// The pieces of a message that is still coming.
    saying: String,
    last_message: String,
    used: Usage,
}

pub fn reader<'a>(turn: &'a Turn, checks: &'a AllowedChecks) -> AcpClient<'a> {
    let (calls, saying, last_message) = Default::default();
    AcpClient { turn, checks, session: None, calls, saying, last_message, used: turn.used_before() }
}

impl AgentReader for AcpClient<'_> {
    fn read(&mut self, message: &Value, heard: &mut Heard) -> bool {
        let (id, params) = (&message["id"], &message["params"]);
        let (field, answer) = match message["method"].as_str() {
            None if !matches!(id.as_u64(), Some(INITIALIZE..=PROMPT)) => return false,
            None => {
                if let Err(error) = self.answered(message, heard) {
                    heard.end = Some(TurnEnd::Failed(format!("its answer is not ACP: {error}")));
                }
                return true;
            }
            Some("session/update") => {
                return parse(params).map(|it| self.update(it, heard)).is_ok();
            }
            Some(_) if id.is_null() => return false,
            Some("session/request_permission") => match parse(params) {
                Ok(asked) => ("result", json!(self.permission(asked, heard))),
                Err(_) => ("error", json!(acp::Error::invalid_params())),
            },
            Some(_) => ("error", json!(acp::Error::method_not_found())),
        };
        heard.replies += &format!("{}\n", json!({"jsonrpc": "2.0", "id": id, field: answer}));
        field == "result"
    }
}

impl AcpClient<'_> {
    fn answered(&mut self, message: &Value, heard: &mut Heard) -> serde_json::Result<()> {
        let (id, result, directory) = (&message["id"], &message["result"], &self.turn.directory);
        let earlier = self.turn.conversation().map(|it| acp::SessionId::new(it.id.as_str()));
        if let Some(error) = message.get("error").filter(|it| !it.is_null()) {
            self.finish_message(heard);
            let details = error.get("data").map(|it| format!(": {it}")).unwrap_or_default();
            let said = format!("{}{details}", text(&error["message"]));
            let end = match parse::<acp::Error>(error)?.code {
                acp::ErrorCode::AuthRequired => TurnEnd::LoginFailed(said),
                _ => classify(error["code"].as_i64(), &said),
            };
            heard.forgotten = id == OPEN && matches!(end, TurnEnd::Failed(_));
            heard.end = Some(end);
        } else if id == INITIALIZE {
            let can = parse::<acp::InitializeResponse>(result)?.agent_capabilities;
            heard.replies = match earlier {
                None => request(OPEN, "session/new", acp::NewSessionRequest::new(directory))?,
                Some(id) if can.session_capabilities.resume.is_some() => {
                    request(OPEN, "session/resume", acp::ResumeSessionRequest::new(id, directory))?
                }
                Some(id) => {
                    heard.forgotten = !can.load_session;
                    request(OPEN, "session/load", acp::LoadSessionRequest::new(id, directory))?
                }
            };
        } else if id == OPEN {
            let new = || parse::<acp::NewSessionResponse>(result).map(|it| it.session_id);
            let session = self.session.insert(earlier.map_or_else(new, Ok)?).clone();
            heard.events.push(AgentEvent::Identified(session.to_string()));
            let prompt = acp::PromptRequest::new(session, vec![self.turn.message().into()]);
            heard.replies = request(PROMPT, "session/prompt", prompt)?;
        } else {
            let response: acp::PromptResponse = parse(result)?;
            self.finish_message(heard);
            // The schema has no such field, but agents such as Gemini CLI send it.
            let tokens = result["usage"]["totalTokens"].as_u64().unwrap_or(0);
            heard.events.push(AgentEvent::Used(self.used + Usage { tokens, cost: None }));
            heard.end = Some(match response.stop_reason {
                acp::StopReason::EndTurn => TurnEnd::Done(take(&mut self.last_message)),
                _ => TurnEnd::Failed(format!("it stopped early: {}", text(&result["stopReason"]))),
            });
        }
        Ok(())
    }

    fn update(&mut self, notification: acp::SessionNotification, heard: &mut Heard) {
        if self.session.as_ref() != Some(&notification.session_id) {
            return;
        }
        match notification.update {
            acp::SessionUpdate::AgentMessageChunk(chunk) => self.saying += words(&chunk.content),
            acp::SessionUpdate::ToolCall(call) => {
                self.finish_message(heard);
                heard.events.push(describe(&call));
                self.calls.insert(call.tool_call_id.clone(), call);
            }
            acp::SessionUpdate::ToolCallUpdate(update) => {
                let call = self.updated(update);
                let failed = call.status == acp::ToolCallStatus::Failed;
                let completed = call.status == acp::ToolCallStatus::Completed;
                if failed || completed && call.kind == acp::ToolKind::Execute {
                    heard.events.extend(call.content.iter().filter_map(|it| match it {
                        acp::ToolCallContent::Content(it) => {
                            Some(AgentEvent::Saw(words(&it.content).into()))
                        }
                        _ => None,
                    }));
                }
            }
            acp::SessionUpdate::UsageUpdate(usage) => {
                if let Some(cost) = usage.cost.filter(|it| it.currency == "USD") {
                    let total = Usage { tokens: 0, cost: Some(cost.amount) };
                    self.used.cost = self.turn.used_before().then_total(total).cost;
                    heard.events.push(AgentEvent::Used(self.used));
                }
            }
            _ => {}
        }
    }

    fn finish_message(&mut self, heard: &mut Heard) {
        if !self.saying.trim().is_empty() {
            self.last_message = take(&mut self.saying);
            heard.events.push(AgentEvent::Said(self.last_message.clone()));
        }
    }

    /// An update holds only the fields that changed.
    fn updated(&mut self, update: acp::ToolCallUpdate) -> acp::ToolCall {
        let id = update.tool_call_id;
        let call = self.calls.entry(id.clone()).or_insert_with(|| acp::ToolCall::new(id, ""));
        call.update(update.fields);
        call.clone()
    }

    /// Never "always": the agent would save that in the user's settings.
    fn permission(
        &mut self,
        asked: acp::RequestPermissionRequest,
        heard: &mut Heard,
    ) -> acp::RequestPermissionResponse {
        let is_new = !self.calls.contains_key(&asked.tool_call.tool_call_id);
        let call = self.updated(asked.tool_call);
        self.finish_message(heard);
        heard.events.extend(is_new.then(|| describe(&call)));
        let wanted = if self.allows(&call) {
            acp::PermissionOptionKind::AllowOnce
        } else {
            heard.events.push(AgentEvent::Saw("refused: this needs your permission".into()));
            acp::PermissionOptionKind::RejectOnce
        };
        let option = asked.options.into_iter().find(|it| it.kind == wanted);
        acp::RequestPermissionResponse::new(option.map_or(
            acp::RequestPermissionOutcome::Cancelled,
            |it| {
                acp::RequestPermissionOutcome::Selected(acp::SelectedPermissionOutcome::new(
                    it.option_id,
                ))
            },
        ))
    }

    fn allows(&self, call: &acp::ToolCall) -> bool {
        use acp::ToolKind::{Delete, Edit, Execute, Move, Read, Search, Think};
        let turn = self.turn;
        let is_inside = |path: &Path| {
            let path = turn.directory.join(path);
            let mut allowed = turn.other_directories.iter().chain([&turn.directory, &turn.files]);
            allowed.any(|it| path.starts_with(it))
                && !path.components().any(|it| it == Component::ParentDir)
        };
        let diffs = call.content.iter().filter_map(|it| match it {
            acp::ToolCallContent::Diff(diff) => Some(&diff.path),
            _ => None,
        });
        let paths: Vec<_> = call.locations.iter().map(|it| &it.path).chain(diffs).collect();
        let is_own = !paths.is_empty() && paths.iter().all(|it| is_inside(it));
        match call.kind {
            Think => true,
            Read | Search => is_own,
            Edit | Delete | Move => is_own && turn.permissions != Permissions::Review,
            Execute => self.checks.allows(&command(call)),
            _ => false,
        }
    }
}

fn words(content: &acp::ContentBlock) -> &str {
    match content {
        acp::ContentBlock::Text(it) => &it.text,
        _ => "",
    }
}

/// The protocol has no field for it. Agents give it in the raw input, or as the title.
fn command(call: &acp::ToolCall) -> String {
    match call.raw_input.as_ref().and_then(|it| it.get("command")) {
        Some(Value::String(line)) => line.clone(),
        Some(argv) => match Vec::<String>::deserialize(argv).unwrap_or_default().as_slice() {
            [shell, flag, line] if shell.ends_with("sh") && flag.ends_with('c') => line.clone(),
            words => shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default(),
        },
        None => call.title.clone(),
    }
}

fn describe(call: &acp::ToolCall) -> AgentEvent {
    use acp::ToolKind::{Delete, Edit, Execute, Move, Read};
    let path = call.locations.first().map(|it| it.path.display().to_string());
    match (call.kind, path) {
        (Read, Some(path)) => AgentEvent::Acted(Action::Read, path),
        (Edit | Delete | Move, Some(path)) => AgentEvent::Acted(Action::Edit, path),
        (Execute, _) => AgentEvent::Acted(Action::Run, command(call)),
        _ => AgentEvent::Acted(Action::Use, call.title.clone()),
    }
}
