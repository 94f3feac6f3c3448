//! One turn: a prompt, and all that the agent does until it answers.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::agent::{Agent, AgentProgram};
use crate::event::{RateLimit, Usage};

#[derive(Debug, Clone)]
pub struct Turn {
    pub agent: Agent,
    /// All that a new conversation must be told.
    pub prompt: String,
    /// The conversation to continue, and what is new to it. One that cannot be continued is
    /// replaced by a new one, which gets `prompt`.
    pub continues: Option<(Conversation, String)>,
    pub permissions: Permissions,
    /// Where the agent starts, by the path that it sees.
    pub directory: PathBuf,
    /// Other directories that it may use.
    pub other_directories: Vec<PathBuf>,
    /// A directory, outside its own, for files that it is to read.
    pub files: PathBuf,
    /// The dollars that this turn may cost.
    pub budget: Option<f64>,
    /// Time spent waiting for the model's limits does not count.
    pub timeout: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Permissions {
    /// Edit files, and run these shell scripts.
    Work { checks: Vec<String> },
    /// Read files, and answer with a verdict.
    Review,
}

/// An agent's own history of one task.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub program: AgentProgram,
    pub id: String,
    /// An agent may go back to the directory that a conversation began in, so it is continued only there.
    #[serde(with = "iop_base::path::os_text")]
    pub directory: PathBuf,
    /// Most agents report totals, from which this is taken away.
    pub used: Usage,
}

#[derive(Debug, Clone, PartialEq)]
pub enum TurnEnd {
    /// With the agent's last message.
    Done(String),
    Limited(RateLimit),
    /// The account was refused. Waiting will not help, and the task is not at fault.
    LoginFailed(String),
    OverBudget,
    TimedOut,
    Stopped,
    Failed(String),
}

impl Turn {
    pub(crate) fn conversation(&self) -> Option<&Conversation> {
        self.continues.as_ref().map(|(conversation, _)| conversation)
    }

    pub(crate) fn used_before(&self) -> Usage {
        self.conversation().map(|it| it.used).unwrap_or_default()
    }

    /// What the agent is told now.
    pub(crate) fn message(&self) -> &str {
        self.continues.as_ref().map_or(&self.prompt, |(_, news)| news)
    }
}
