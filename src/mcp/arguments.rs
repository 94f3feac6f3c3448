//! What the tools take. The comments are what the calling model reads.

use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StartArguments {
    /// They land in this order.
    #[schemars(length(min = 1, max = 100))]
    pub tasks: Vec<TaskArguments>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct TaskArguments {
    /// A short name of letters, digits, `-` and `_`. Default: the task's first words.
    pub id: Option<String>,
    /// What a coding agent is to do. It sees the repository, but nothing of your conversation.
    pub prompt: Option<String>,
    /// A shell command to run, in place of a prompt.
    pub command: Option<String>,
    /// For a prompt: claude, codex or opencode. Default: the project's `agent` setting.
    pub agent: Option<String>,
    /// Ids of earlier tasks that must land before this one starts. Only where it needs their result.
    #[serde(default)]
    pub after: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StatusArguments {
    /// A task's id, to get all about that task in place of the list.
    pub task: Option<String>,
    /// The `next_offset` of the list's previous page.
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitArguments {
    /// Return as soon as these tasks have come to rest. Default: all tasks.
    #[serde(default)]
    pub tasks: Vec<String>,
    /// The longest to wait. Default 25; keep it below your client's timeout.
    #[schemars(range(max = 600))]
    pub seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DiffArguments {
    /// The task's id.
    pub task: String,
    /// Only this file or directory, relative to the workspace.
    pub path: Option<String>,
    /// The `next_offset` of the previous page.
    #[serde(default)]
    pub offset: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogArguments {
    /// The task's id.
    pub task: String,
    /// One of the `logs` that an earlier call listed, such as a check's. Default: the task's own.
    pub log: Option<String>,
    /// The byte to start at. Default: the last page.
    pub offset: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TellArguments {
    /// The task's id.
    pub task: String,
    /// What its agent is to change.
    pub message: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReviewArguments {
    /// The task's id.
    pub task: String,
    pub verdict: ReviewDecision,
    /// Needed to reject: what must change.
    pub reason: Option<String>,
    /// Needed to approve: the `change_set` that `diff` gave, so that only what you read is approved.
    pub change_set: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum ReviewDecision {
    Approve,
    Reject,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ControlArguments {
    /// The task's id.
    pub task: String,
    pub action: ControlAction,
    /// For pick: the number of the try, from 1.
    pub number: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum ControlAction {
    Stop,
    Pick,
    Retry,
    Sync,
    Submit,
    Defer,
}
