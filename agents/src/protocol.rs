//! What an adapter is: the start of a process, and a reader of its lines.

use std::ffi::OsString;

use serde_json::Value;

use crate::event::{Action, AgentEvent};
use crate::turn::TurnEnd;

/// How to start an agent.
#[derive(Debug, Default)]
pub struct Launch {
    pub argv: Vec<OsString>,
    pub variables: Vec<(&'static str, String)>,
    /// Written to its stdin first.
    pub input: String,
    /// Stdin stays open, for replies, until the turn ends.
    pub converses: bool,
}

impl Launch {
    pub fn push<T: Into<OsString>>(&mut self, words: impl IntoIterator<Item = T>) {
        self.argv.extend(words.into_iter().map(Into::into));
    }
}

/// What follows from some of an agent's output.
#[derive(Debug, Default)]
pub struct Heard {
    pub events: Vec<AgentEvent>,
    /// For its stdin.
    pub replies: String,
    pub end: Option<TurnEnd>,
    /// It does not have the conversation that it was to continue.
    pub forgotten: bool,
}

pub trait AgentReader {
    /// Takes one JSON line of stdout. False if it is of no known kind.
    fn read(&mut self, message: &Value, heard: &mut Heard) -> bool;

    /// Takes one line of stderr. False if it is only for the log.
    fn read_stderr(&mut self, _line: &str, _heard: &mut Heard) -> bool {
        false
    }

    /// The turn's end, for an agent that says it only by exiting 0.
    fn exited(&mut self) -> Option<TurnEnd> {
        None
    }
}

/// A string, or nothing.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An array's items, or none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The total of some counts in an object.
pub fn sum(object: &Value, names: &[&str]) -> u64 {
    names.iter().filter_map(|name| object[name].as_u64()).fold(0, u64::saturating_add)
}

/// The use of a tool by Claude Code or opencode, whose names differ only in spelling.
pub fn tool_use(name: &str, input: &Value) -> AgentEvent {
    let action = match name.to_lowercase().as_str() {
        "read" => Action::Read,
        "write" | "edit" | "multiedit" | "notebookedit" => Action::Edit,
        "grep" | "glob" | "websearch" => Action::Search,
        "bash" | "shell" => Action::Run,
        "webfetch" => Action::Fetch,
        _ => return AgentEvent::Acted(Action::Use, name.into()),
    };
    let keys =
        ["command", "pattern", "query", "url", "file_path", "filePath", "notebook_path", "path"];
    AgentEvent::Acted(action, keys.iter().find_map(|it| input[it].as_str()).unwrap_or(name).into())
}
