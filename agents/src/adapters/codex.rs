//! Codex, through `exec --json`.

use std::fs;

use iop_base::{Context, Result};
use serde_json::Value;

use crate::event::{Action, AgentEvent, Usage};
use crate::protocol::{AgentReader, Heard, Launch, items, sum, text};
use crate::refusal::classify;
use crate::turn::{Permissions, Turn, TurnEnd};
use crate::verdict::SCHEMA;

/// Codex refuses `--sandbox` beside any of these.
const SANDBOX_OPTIONS: [&str; 5] =
    ["-s", "--sandbox", "--approve-for-me", "--dangerously-bypass-approvals-and-sandbox", "--yolo"];

/// Any command may run inside its sandbox, so the checks need no rule.
pub fn launch(turn: &Turn) -> Result<Launch> {
    let mut launch = Launch { input: turn.message().into(), ..Launch::default() };
    launch.push(["codex", "--no-daemon", "exec", "--json", "--skip-git-repo-check"]);
    launch.push(turn.agent.model.iter().map(|it| format!("--model={it}")));
    let sandbox = match turn.permissions {
        Permissions::Work { .. } => {
            for directory in &turn.other_directories {
                launch.push(["--add-dir".as_ref(), directory.as_os_str()]);
            }
            "--sandbox=workspace-write"
        }
        Permissions::Review => {
            let file = turn.files.join("verdict.schema.json");
            fs::write(&file, SCHEMA).at("write", &file)?;
            launch.push(["--output-schema".as_ref(), file.as_os_str()]);
            // AGENTS.md is the worker's to edit.
            launch.push(["--config=project_doc_max_bytes=0"]);
            "--sandbox=read-only"
        }
    };
    if !SANDBOX_OPTIONS.iter().any(|it| turn.agent.has_option(it)) {
        launch.push([sandbox]);
    }
    launch.push(&turn.agent.args);
    launch.push(turn.conversation().iter().flat_map(|it| ["resume", &it.id]));
    launch.push(["-"]);
    Ok(launch)
}

pub struct CodexReader {
    before: Usage,
    last_message: String,
}

pub fn reader(turn: &Turn) -> CodexReader {
    CodexReader { before: turn.used_before(), last_message: String::new() }
}

impl AgentReader for CodexReader {
    fn read(&mut self, message: &Value, heard: &mut Heard) -> bool {
        let (item, events) = (&message["item"], &mut heard.events);
        let acted = |action, target: &Value| AgentEvent::Acted(action, text(target).into());
        match (text(&message["type"]), text(&item["type"])) {
            ("thread.started", _) => {
                events.push(AgentEvent::Identified(text(&message["thread_id"]).into()));
            }
            ("item.started", "command_execution") => {
                events.push(AgentEvent::Acted(Action::Run, unwrapped(text(&item["command"]))));
            }
            ("item.completed", "command_execution") => {
                events.push(AgentEvent::Saw(text(&item["aggregated_output"]).into()));
            }
            ("item.completed", "file_change") => {
                events.extend(
                    items(&item["changes"]).iter().map(|it| acted(Action::Edit, &it["path"])),
                );
            }
            ("item.started", "mcp_tool_call") => events.push(acted(Action::Use, &item["tool"])),
            ("item.completed", "web_search") => events.push(acted(Action::Search, &item["query"])),
            ("item.completed", "agent_message") => {
                self.last_message = text(&item["text"]).into();
                events.push(AgentEvent::Said(self.last_message.clone()));
            }
            ("item.completed", "error") => {
                events.push(AgentEvent::Other(text(&item["message"]).into()))
            }
            ("turn.started" | "item.started" | "item.updated", _)
            | ("item.completed", "reasoning" | "todo_list" | "mcp_tool_call") => {}
            ("error", _) => {
                let said = text(&message["message"]);
                events.push(match classify(None, said) {
                    TurnEnd::Limited(limit) if said.starts_with("Reconnecting") => {
                        AgentEvent::Waiting(limit)
                    }
                    _ => AgentEvent::Other(said.into()),
                });
            }
            ("turn.completed", _) => {
                let tokens = sum(&message["usage"], &["input_tokens", "output_tokens"]);
                events.push(AgentEvent::Used(self.before.then_total(Usage { tokens, cost: None })));
                heard.end = Some(TurnEnd::Done(self.last_message.clone()));
            }
            ("turn.failed", _) => {
                heard.end = Some(classify(None, text(&message["error"]["message"])))
            }
            _ => return false,
        }
        true
    }

    fn read_stderr(&mut self, line: &str, heard: &mut Heard) -> bool {
        heard.forgotten = line.contains("no rollout found for thread");
        // Advice on approvals, which it prints on every turn.
        line.starts_with("WARNING: This thread is configured") || line.starts_with("- To ")
    }
}

/// The command inside `/bin/bash -lc '…'`.
fn unwrapped(command: &str) -> String {
    match shlex::split(command).as_deref() {
        Some([_, flag, inner]) if flag == "-lc" || flag == "-c" => inner.clone(),
        _ => command.into(),
    }
}
