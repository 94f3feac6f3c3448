//! What is known of the agents that worked on a task.

use iop_agents::{AgentProgram, Conversation, Usage};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentRecord {
    /// One for each program, since a resolver may be another than the worker. The last is the latest.
    pub conversations: Vec<Conversation>,
    /// By all its roles.
    pub used: Usage,
    /// The worker's, which describes the work.
    pub last_message: Option<String>,
    /// All that the user has told it, and how many of those messages it has answered.
    pub told: Vec<String>,
    pub answered: usize,
}

/// What a turn, or its start, adds to an [`AgentRecord`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentReport {
    pub conversation: Option<Conversation>,
    pub added: Usage,
    /// The last message of a turn that came to its end.
    pub answer: Option<String>,
}

impl AgentRecord {
    pub fn conversation_with(&self, program: &AgentProgram) -> Option<&Conversation> {
        self.conversations.iter().find(|it| it.program == *program)
    }

    pub fn unanswered(&self) -> &[String] {
        &self.told[self.answered..]
    }

    /// For a view that is no longer the one that its agent remembers. What was spent stays spent.
    pub(super) fn forget(&mut self) {
        *self = Self { used: self.used, ..Self::default() };
    }

    pub(super) fn take(&mut self, report: AgentReport, is_worker: bool) {
        self.used = self.used + report.added;
        if let Some(conversation) = report.conversation {
            self.conversations.retain(|it| it.program != conversation.program);
            self.conversations.push(conversation);
        }
        if let Some(answer) = report.answer.filter(|it| is_worker && !it.trim().is_empty()) {
            self.last_message = Some(answer);
        }
    }
}
